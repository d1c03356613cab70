//! The commit log, shared by all tables.
//!
//! A commit passes three marks: it is *appended* (in the log and its memtable, where later
//! writers see it), *durable* (synced), and *visible* (in new snapshots). One sync makes
//! everything appended before it durable, however many connections wait.

mod record;

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use record::Replay;
pub(crate) use record::{PREFIX_BYTES, Record};

use crate::directory::{Directory, FileId, FileKind, HEADER_BYTES};
use crate::error::{At, Error, Result};
use crate::fs::WriteFile;
use crate::time::{SeqNo, ServerTime, Timestamp};

pub(crate) struct Log {
    directory: Arc<Directory>,
    tail: Mutex<Tail>,
    /// Files that take no more records, oldest first.
    sealed: Mutex<VecDeque<SealedFile>>,
    /// What the manifest says.
    recorded_end: Mutex<LogEnd>,
    appended: AtomicU64,
    durable: AtomicU64,
    visible: AtomicU64,
    syncing: Mutex<()>,
    waiters: Mutex<Vec<(SeqNo, Waker)>>,
    has_waiters: Condvar,
    stopped: OnceLock<Stop>,
}

enum Stop {
    Closed,
    ReadOnly,
    Failed(String),
}

/// The tail of a log that is only read.
struct NoFile;

impl WriteFile for NoFile {
    fn append(&self, _: &[u8]) -> io::Result<()> {
        self.sync()
    }

    fn sync(&self) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }
}

struct Tail {
    id: FileId,
    path: PathBuf,
    file: Arc<dyn WriteFile>,
    len: usize,
    first: Option<FirstCommit>,
}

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

/// Writes a log that holds no commit, and says that all through `last` are whole.
pub(crate) fn write_end(directory: &Directory, last: SeqNo) -> Result<LogEnd> {
    Tail::create(directory, last).map(|tail| LogEnd { file: tail.id, seq: last })
}

impl Tail {
    /// All commits through `last` must be durable: the new file's first record says so.
    fn create(directory: &Directory, last: SeqNo) -> Result<Self> {
        let id = directory.new_file_id();
        let path = directory.path(FileKind::Log, id);
        let file: Arc<dyn WriteFile> = directory.fs.create_log(&path).at(&path)?.into();
        let mut tail = Self { id, path, file, len: HEADER_BYTES, first: None };
        let started = (tail.file.append(&FileKind::Log.header()).at(&tail.path))
            .and_then(|()| tail.mark_synced(last))
            // Without this, a crash could lose the file's name and every commit in it.
            .and_then(|()| directory.sync());
        started.map(|()| tail).inspect_err(|_| directory.discard(FileKind::Log, id))
    }

    fn append(
        &mut self,
        record: &mut [u8],
        seq: SeqNo,
        synced: SeqNo,
        timestamp: Timestamp,
    ) -> Result<()> {
        record::seal(record, self.len, seq, synced, timestamp);
        self.file.append(record).at(&self.path)?;
        self.len += record.len();
        Ok(())
    }

    fn mark_synced(&mut self, last: SeqNo) -> Result<()> {
        self.append(&mut [0; PREFIX_BYTES], last, last, Timestamp::MIN)?;
        self.file.sync().at(&self.path)
    }
}

impl Log {
    /// Calls `apply` with each commit after `flushed`, then starts a new file unless `read_only`.
    /// Fails if the logs stop short of `end`.
    pub fn recover(
        directory: &Arc<Directory>,
        (flushed, end): (SeqNo, LogEnd),
        read_only: bool,
        mut apply: impl FnMut(&Record) -> Result<()>,
    ) -> Result<Self> {
        let (mut replay, mut sealed) = (Replay::after(flushed), VecDeque::new());
        let (mut last_file, mut torn) = (LogEnd::BEFORE_ANY.file, Vec::new());
        for (_, id) in directory.list()?.into_iter().filter(|(kind, _)| *kind == FileKind::Log) {
            let (path, mut first) = (directory.path(FileKind::Log, id), None);
            let bytes = directory.fs.open(&path).and_then(|file| file.read_all()).at(&path)?;
            let dropped_bytes = replay.file(&bytes, &path, |record| {
                // The file may have earlier commits, which are in segments by now.
                first.get_or_insert(FirstCommit::new(SeqNo::default(), record.timestamp));
                apply(record)
            })?;
            if bytes.iter().skip(HEADER_BYTES).any(|byte| *byte != 0) {
                last_file = id;
            }
            if read_only {
                continue;
            }
            torn.extend((dropped_bytes > 0).then(|| (path.clone(), dropped_bytes)));
            // After a mere process crash, what was replayed may still be only in the OS's cache.
            directory.fs.sync_file(&path).at(&path)?;
            sealed.push_back(SealedFile { id, last_seq: replay.last, len: bytes.len(), first });
        }
        let last = replay.last;
        if last < end.seq || last_file < end.file {
            let lost = || {
                Error::corrupt(
                    &directory.path(FileKind::Log, end.file),
                    "it is missing or cut short",
                )
            };
            return Err(replay.damage().unwrap_or_else(lost));
        }
        for (path, bytes) in torn {
            tracing::warn!("{}: dropped {bytes} bytes of unfinished commits", path.display());
        }
        let (tail, stopped) = match read_only {
            true => (
                Tail {
                    id: FileId(0),
                    path: PathBuf::new(),
                    file: Arc::new(NoFile),
                    len: 0,
                    first: None,
                },
                Stop::ReadOnly.into(),
            ),
            false => (Tail::create(directory, last)?, OnceLock::new()),
        };
        Ok(Self {
            directory: directory.clone(),
            tail: Mutex::new(tail),
            sealed: Mutex::new(sealed),
            recorded_end: Mutex::new(end),
            appended: last.0.into(),
            durable: last.0.into(),
            visible: last.0.into(),
            syncing: Mutex::default(),
            waiters: Mutex::default(),
            has_waiters: Condvar::new(),
            stopped,
        })
    }

    /// Reads a log that was opened to be read once more, for damage that cost no commit.
    pub fn check_files(&self) -> Result<()> {
        let mut logs =
            self.directory.list()?.into_iter().filter(|(kind, _)| *kind == FileKind::Log);
        logs.try_for_each(|(kind, id)| {
            let path = self.directory.path(kind, id);
            let bytes = self.directory.fs.open(&path).and_then(|file| file.read_all()).at(&path)?;
            record::check(&bytes, &path, self.appended())
        })
    }

    pub fn appended(&self) -> SeqNo {
        SeqNo(self.appended.load(Ordering::Acquire))
    }

    pub fn end(&self) -> LogEnd {
        let tail = self.tail.lock();
        LogEnd { file: tail.id, seq: self.durable() }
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

    pub fn check_running(&self) -> Result<()> {
        match self.stopped.get() {
            None => Ok(()),
            Some(Stop::Closed) => Err(Error::Closed),
            Some(Stop::ReadOnly) => Err(Error::ReadOnly),
            Some(Stop::Failed(reason)) => Err(Error::Stopped(reason.clone())),
        }
    }

    /// Refuses all further writes, because of `error`.
    pub fn stop(&self, error: Error) -> Error {
        tracing::error!("writes are stopped: {error}");
        let _ = self.stopped.set(Stop::Failed(error.to_string()));
        self.wake(SeqNo::MAX);
        error
    }

    /// Appends a commit whose body follows [`PREFIX_BYTES`] spare bytes in `record`, and calls
    /// `apply` with it before any later commit.
    pub fn append(
        &self,
        record: &mut [u8],
        timestamp: Timestamp,
        apply: impl FnOnce(SeqNo, &[u8]) -> Result<()>,
    ) -> Result<SeqNo> {
        let mut tail = self.tail.lock();
        self.check_running()?;
        let seq = self.appended().next();
        tail.append(record, seq, self.durable(), timestamp)?;
        tail.first.get_or_insert(FirstCommit::new(seq, timestamp));
        apply(seq, &record[PREFIX_BYTES..]).map_err(|error| self.stop(error))?;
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
        self.check_running()?;
        let tail = self.tail.lock();
        let (file, id, appended) = (tail.file.clone(), tail.id, self.appended());
        drop(tail);
        self.sync(&*file, id, appended)
    }

    /// The caller holds `syncing`. A sync that is retried after a failure can succeed without
    /// having written anything, so the first failure is final.
    fn sync(&self, file: &dyn WriteFile, id: FileId, appended: SeqNo) -> Result<()> {
        if let Err(source) = file.sync() {
            return Err(
                self.stop(Error::Io { path: self.directory.path(FileKind::Log, id), source })
            );
        }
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
    pub fn serve_waiters(&self, interval: Duration) -> Result<()> {
        let mut waiters = self.waiters.lock();
        self.check_running()?;
        if waiters.is_empty() {
            self.has_waiters.wait_for(&mut waiters, interval);
        }
        drop(waiters);
        self.sync_through(self.appended())
    }

    /// Starts a new file if the current one holds commits and is at least `min_bytes` long.
    pub fn roll(&self, min_bytes: usize) -> Result<()> {
        if self.tail.lock().len < min_bytes.max(HEADER_BYTES + PREFIX_BYTES + 1) {
            return Ok(());
        }
        // Do most of the syncing before commits are held up.
        self.sync_through(self.appended())?;
        let _one_at_a_time = self.syncing.lock();
        let mut tail = self.tail.lock();
        self.check_running()?;
        let last_seq = self.appended();
        self.sync(&*tail.file, tail.id, last_seq)?;
        let Tail { id, len, first, .. } =
            std::mem::replace(&mut *tail, Tail::create(&self.directory, last_seq)?);
        self.sealed.lock().push_back(SealedFile { id, last_seq, len, first });
        Ok(())
    }

    /// The oldest commit that any file holds. Those from after `now`, by a clock that has stepped
    /// back, count from now on.
    pub fn first_commit(&self, now: ServerTime) -> Option<FirstCommit> {
        let (mut tail, mut sealed) = (self.tail.lock(), self.sealed.lock());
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
        if is_old(self.tail.lock().first) {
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

    /// Syncs, and records that it did: damage to the last commits is then not taken for a crash.
    pub fn close(&self) -> Result<()> {
        let _one_at_a_time = self.syncing.lock();
        let mut tail = self.tail.lock();
        self.check_running()?;
        self.sync(&*tail.file, tail.id, self.appended())?;
        let _ = self.stopped.set(Stop::Closed);
        let _waiters = self.waiters.lock();
        self.has_waiters.notify_all();
        tail.mark_synced(self.appended())
    }
}
