//! The commit log, shared by all tables.
//!
//! A commit passes three marks: it is *appended* (in the log and its memtable, where later
//! writers see it), *durable* (synced), and *visible* (in new snapshots). One sync makes
//! everything appended before it durable, however many connections wait.

mod record;
mod replay;
mod tail;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use self::record::Start;
pub(crate) use self::record::{PREFIX_BYTES, Record, START_BYTES};
pub(crate) use self::replay::Replay;
pub use self::replay::TornEnd;
use self::tail::Tail;
use crate::directory::{Directory, FileId, FileKind};
use crate::error::{At, Error, Result};
use crate::fs::LogFile;
use crate::time::{SeqNo, ServerTime, Timestamp};

pub(crate) struct Log {
    directory: Arc<Directory>,
    /// Absent if the log is only read.
    tail: Option<Mutex<Tail>>,
    /// Files that take no more records, oldest first.
    sealed: Mutex<VecDeque<SealedFile>>,
    /// What the manifest says.
    recorded_end: Mutex<LogEnd>,
    appended: AtomicU64,
    durable: AtomicU64,
    visible: AtomicU64,
    /// Taken before `tail`.
    syncing: Mutex<()>,
    waiters: Mutex<Vec<(SeqNo, Waker)>>,
    has_waiters: Condvar,
    is_closed: AtomicBool,
}

#[derive(Clone, Copy)]
struct SealedFile {
    id: FileId,
    last_seq: SeqNo,
    len: usize,
    first: Option<FirstCommit>,
}

/// No commit in a file is older.
#[derive(Clone, Copy)]
pub(crate) struct FirstCommit {
    pub seq: SeqNo,
    pub at: ServerTime,
}

impl FirstCommit {
    /// Default timestamps follow the clock, and so tell the time across a restart too.
    fn new(seq: SeqNo, timestamp: Timestamp) -> Self {
        Self { seq, at: ServerTime(timestamp.0) }
    }
}

/// How far the logs are known to go. The manifest records it, since no log can tell of its own loss.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct LogEnd {
    pub file: FileId,
    /// The last commit that was synced.
    pub seq: SeqNo,
}

impl LogEnd {
    pub const BEFORE_ANY: Self = Self { file: FileId(0), seq: SeqNo::FIRST };
}

/// The bytes of a log that holds no commit, and says that all through `last` are whole.
pub(crate) fn ending_at(last: SeqNo) -> Vec<u8> {
    Start { size: START_BYTES, synced: last, next: None, is_sealed: true }.encode()
}

impl Log {
    /// One that refuses all writes. The manifest has recorded `end`.
    pub fn read_only(directory: &Arc<Directory>, replay: &Replay, end: LogEnd) -> Self {
        Self {
            directory: directory.clone(),
            tail: None,
            sealed: Mutex::default(),
            recorded_end: Mutex::new(end),
            appended: replay.last.0.into(),
            durable: replay.last.0.into(),
            visible: replay.last.0.into(),
            syncing: Mutex::default(),
            waiters: Mutex::default(),
            has_waiters: Condvar::new(),
            is_closed: false.into(),
        }
    }

    /// One that goes on in a new file.
    pub fn resume(directory: &Arc<Directory>, replay: &Replay, end: LogEnd) -> Result<Self> {
        let (tail, sealed) = replay.resume(directory)?;
        let (tail, sealed) = (Some(Mutex::new(tail)), Mutex::new(sealed));
        Ok(Self { tail, sealed, ..Self::read_only(directory, replay, end) })
    }

    /// Fails unless it takes writes.
    #[inline]
    fn tail(&self) -> Result<MutexGuard<'_, Tail>> {
        let tail = self.tail.as_ref().map(Mutex::lock);
        self.check_running()?;
        Ok(tail.expect("a log that takes writes has a tail"))
    }

    pub fn appended(&self) -> SeqNo {
        SeqNo(self.appended.load(Ordering::Acquire))
    }

    pub fn end(&self) -> LogEnd {
        let tail = self.tail.as_ref().map(Mutex::lock);
        LogEnd {
            file: tail.as_ref().map_or(self.recorded_end().file, |tail| tail.id),
            seq: self.durable(),
        }
    }

    pub fn recorded_end(&self) -> LogEnd {
        *self.recorded_end.lock()
    }

    pub fn durable(&self) -> SeqNo {
        SeqNo(self.durable.load(Ordering::Acquire))
    }

    pub fn visible(&self) -> SeqNo {
        SeqNo(self.visible.load(Ordering::Acquire))
    }

    pub fn make_visible(&self, seq: SeqNo) {
        self.visible.fetch_max(seq.0, Ordering::AcqRel);
    }

    #[inline]
    pub fn check_running(&self) -> Result<()> {
        if self.tail.is_none() {
            Err(Error::ReadOnly)
        } else if self.is_closed.load(Ordering::Acquire) {
            Err(Error::Closed)
        } else {
            self.directory.check_running()
        }
    }

    /// Appends a commit whose body follows [`PREFIX_BYTES`] spare bytes in `record`, and calls
    /// `apply` with it before any later commit.
    pub fn append(
        &self,
        record: &mut [u8],
        timestamp: Timestamp,
        apply: impl FnOnce(SeqNo, &[u8]) -> Result<()>,
    ) -> Result<SeqNo> {
        let mut tail = self.tail()?;
        tail.make_room(&self.directory, record.len())?;
        let seq = self.appended().next();
        tail.first.get_or_insert(FirstCommit::new(seq, timestamp));
        // A commit that is half applied can be neither finished nor taken back.
        self.directory.stopping_on_panic(|| {
            tail.append(record, seq, self.durable(), timestamp)
                .and_then(|()| apply(seq, &record[PREFIX_BYTES..]))
                .map_err(|error| self.directory.stop(error))
        })?;
        self.appended.store(seq.0, Ordering::Release);
        Ok(seq)
    }

    /// Returns once `seq` is durable and visible.
    pub fn sync_through(&self, seq: SeqNo) -> Result<()> {
        if self.durable() >= seq {
            return Ok(());
        }
        let _one_at_a_time = self.syncing.lock();
        if self.durable() >= seq {
            return Ok(());
        }
        let (mut tail, appended) = (self.tail()?, self.appended());
        let stop = |error| self.directory.stop(error);
        tail.tell_synced(&self.directory, appended, self.durable()).map_err(stop)?;
        let (file, id) = (tail.file.clone(), tail.id);
        let new_size = Some(tail.size).filter(|size| *size > tail.told_size);
        drop(tail);
        self.sync(&*file, id, appended)?;
        if let Some((size, tail)) = new_size.zip(self.tail.as_ref()) {
            // The commits are durable whatever becomes of this.
            let _ = tail.lock().tell_size(size, appended).map_err(stop);
        }
        Ok(())
    }

    /// The caller holds `syncing`. A sync that is retried after a failure can succeed without
    /// having written anything, so the first failure is final.
    fn sync(&self, file: &dyn LogFile, id: FileId, appended: SeqNo) -> Result<()> {
        file.sync().or_else(|error| {
            let failed = Err(error).at(&self.directory.path(FileKind::Log, id));
            failed.map_err(|error| self.directory.stop(error))
        })?;
        self.make_visible(appended);
        self.durable.store(appended.0, Ordering::Release);
        self.wake(appended);
        Ok(())
    }

    fn wake(&self, through: SeqNo) {
        let done: Vec<_> = self.waiters.lock().extract_if(.., |(seq, _)| *seq <= through).collect();
        done.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// Like [`Self::sync_through`], but leaves the sync to whoever calls [`Self::serve_waiters`].
    pub fn poll_durable(&self, seq: SeqNo, context: &Context) -> Poll<Result<()>> {
        let mut waiters = self.waiters.lock();
        if self.durable() >= seq {
            return Poll::Ready(Ok(()));
        }
        self.check_running()?;
        waiters.push((seq, context.waker().clone()));
        self.has_waiters.notify_one();
        Poll::Pending
    }

    /// Syncs once somebody waits, or else after `interval`, for commits that nobody waits for.
    /// Goes on until the log is closed or writes are stopped, and returns why.
    pub fn serve_waiters(&self, interval: Duration) -> Error {
        loop {
            let mut waiters = self.waiters.lock();
            if waiters.is_empty() && self.check_running().is_ok() {
                self.has_waiters.wait_for(&mut waiters, interval);
            }
            drop(waiters);
            // A failure to sync shows in the check.
            let _ = self.sync_through(self.appended());
            if let Err(reason) = self.check_running() {
                self.wake(SeqNo::MAX);
                return reason;
            }
        }
    }

    /// Starts a new file if the current one holds commits and is at least `min_bytes` long.
    pub fn roll(&self, min_bytes: usize) -> Result<()> {
        let is_due = |tail: &Tail| !tail.is_empty() && tail.len >= min_bytes;
        if !is_due(&*self.tail()?) {
            return Ok(());
        }
        // Do most of the syncing before commits are held up.
        self.sync_through(self.appended())?;
        let _one_at_a_time = self.syncing.lock();
        let (mut tail, last_seq) = (self.tail()?, self.appended());
        self.sync(&*tail.file, tail.id, last_seq)?;
        let old = std::mem::replace(&mut *tail, Tail::create(&self.directory, last_seq)?);
        let sealed = old.seal(last_seq, Some(tail.id));
        self.sealed.lock().push_back(old.as_sealed(last_seq));
        drop(tail);
        sealed.map_err(|error| self.directory.stop(error))?;
        // No commit in the new file is acknowledged before its loss could be told.
        self.sync(&*old.file, old.id, last_seq)
    }

    /// The oldest commit that any file holds. Those from after `now`, by a clock that has stepped
    /// back, count from now on.
    pub fn first_commit(&self, now: ServerTime) -> Option<FirstCommit> {
        let (mut tail, mut sealed) = (self.tail.as_ref()?.lock(), self.sealed.lock());
        let firsts = sealed.iter_mut().map(|file| &mut file.first).chain([&mut tail.first]);
        let firsts = firsts.flatten().map(|first| {
            first.at = first.at.min(now);
            *first
        });
        firsts.min_by_key(|first| first.seq)
    }

    /// Seals every file that was begun by `time`, and returns the last commit in them.
    pub fn seal_through(&self, time: ServerTime) -> Result<SeqNo> {
        let is_old = |first: Option<FirstCommit>| first.is_some_and(|first| first.at <= time);
        if is_old(self.tail()?.first) {
            self.roll(0)?;
        }
        let sealed = self.sealed.lock();
        Ok(sealed.iter().rfind(|file| is_old(file.first)).map_or(SeqNo(0), |file| file.last_seq))
    }

    /// Oldest first, each with its last commit.
    pub fn sealed_files(&self) -> Vec<(FileId, SeqNo)> {
        self.sealed.lock().iter().map(|file| (file.id, file.last_seq)).collect()
    }

    /// The last commit of the oldest sealed file, and the size of them all.
    pub fn backlog(&self) -> Option<(SeqNo, usize)> {
        let sealed = self.sealed.lock();
        Some((sealed.front()?.last_seq, sealed.iter().map(|file| file.len).sum()))
    }

    /// Takes note of the current manifest, and removes the files that it no longer needs.
    pub fn trim(&self, (flushed, end): (SeqNo, LogEnd)) {
        *self.recorded_end.lock() = end;
        while let Some(file) = self.sealed.lock().pop_front_if(|file| file.last_seq <= flushed) {
            self.directory.discard(FileKind::Log, file.id);
        }
    }

    /// Syncs, and seals the file: damage to the last commits is then not taken for a crash.
    pub fn close(&self) -> Result<()> {
        let _one_at_a_time = self.syncing.lock();
        let (tail, last_seq) = (self.tail()?, self.appended());
        self.sync(&*tail.file, tail.id, last_seq)?;
        self.is_closed.store(true, Ordering::Release);
        drop(self.waiters.lock());
        self.has_waiters.notify_all();
        tail.seal(last_seq, None).and_then(|()| self.sync(&*tail.file, tail.id, last_seq))
    }
}
