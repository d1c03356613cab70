use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering};
use std::thread::JoinHandle;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::background::{self, Maintenance};
use crate::cache::Cache;
use crate::catalog::Catalog;
use crate::claims::Claims;
use crate::directory::Directory;
use crate::error::Result;
use crate::fs::Fs;
use crate::load::Load;
use crate::log::Log;
use crate::options::{Budget, Options};
use crate::recovery;
use crate::replication::SetState;
use crate::reserve::Reserve;
use crate::row::Base;
use crate::scan::Scan;
use crate::snapshot::Snapshot;
use crate::table::Table;
use crate::time::{SeqNo, ServerTime, Timestamp};
use crate::transaction::Transaction;
use crate::write::Write;

/// An open data directory. Dropping it syncs the log, stops its threads and releases the lock.
pub struct Engine {
    pub(crate) core: Arc<Core>,
    threads: Vec<JoinHandle<()>>,
}

/// What the handle shares with the background threads.
pub(crate) struct Core {
    pub options: Options,
    pub budget: Budget,
    pub directory: Arc<Directory>,
    pub cache: Arc<Cache>,
    pub log: Log,
    pub reserve: Reserve,
    pub catalog: ArcSwap<Catalog>,
    pub catalog_version: AtomicU64,
    /// Taken before any table's locks.
    pub defining: Mutex<()>,
    /// Held while a member adopts definitions, which can take several steps. Taken after `defining`.
    pub adopting: Mutex<()>,
    pub manifest_lock: Mutex<()>,
    pub claims: Claims,
    pub set: SetState,
    pub transactions: AtomicU64,
    pub last_timestamp: AtomicI64,
    pub maintenance: Maintenance,
    /// How many sorters share [`Budget::sort_bytes`].
    pub large_sorts: AtomicUsize,
    /// Here, so that it is held while anything can still make a file.
    pub _directory_lock: Box<dyn Send + Sync>,
}

impl Engine {
    /// Opens the database in `path`, creating it if there is none.
    pub fn open(path: &Path, options: Options) -> Result<Self> {
        let core = recovery::open(path, options)?;
        let mut engine = Self { core: Arc::new(core), threads: Vec::new() };
        if engine.core.options.background && !engine.core.options.read_only {
            background::start(&engine.core, &mut engine.threads)?;
        }
        Ok(engine)
    }

    pub fn now(&self) -> ServerTime {
        self.core.options.clock.now()
    }

    /// The disk and the directory that it is in.
    pub fn location(&self) -> (&Arc<dyn Fs>, &Path) {
        (&self.core.directory.fs, &self.core.directory.root)
    }

    /// Fails if no write can succeed before it is opened again, as after a failed sync.
    pub fn check_writable(&self) -> Result<()> {
        self.core.maintenance.check_running().and(self.core.log.check_running())
    }

    /// The last commit so far, durable yet or not.
    pub fn last_commit(&self) -> SeqNo {
        self.core.log.appended()
    }

    /// A fresh default timestamp, above all given out before.
    pub fn next_timestamp(&self) -> Timestamp {
        self.core.next_base(1).timestamp
    }

    /// Shows every durable commit, and those through `own` in any case. Fails if the table has been
    /// altered or dropped, since it then holds nothing.
    #[inline]
    pub fn snapshot(&self, table: &Arc<Table>, own: SeqNo) -> Result<Snapshot> {
        let snapshot = self.core.snapshot_at(table, own, self.now());
        table.check_current().map(|()| snapshot)
    }

    /// The same for several tables at one moment.
    pub fn snapshots(&self, tables: &[Arc<Table>], own: SeqNo) -> Result<Vec<Snapshot>> {
        let now = self.now();
        let snapshots =
            self.core.capture(own, |seq, visible| Snapshot::capture_all(tables, seq, visible, now));
        tables.iter().try_for_each(|table| table.check_current()).map(|()| snapshots)
    }

    /// Runs work that may take long, through [`Options::run_blocking`].
    pub fn blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        self.core.blocking(work)
    }

    /// Waits for other writes to these tables, for as long as `go_on` allows.
    #[inline]
    pub fn write<'a>(
        &'a self,
        tables: impl IntoIterator<Item = &'a Arc<Table>>,
        transaction: Option<&'a Transaction>,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<Write<'a>> {
        Write::begin(&self.core, tables, transaction, 1, go_on)
    }

    pub fn begin(&self) -> Transaction {
        Transaction::new(self.core.clone())
    }

    pub fn load(&self, table: &Arc<Table>) -> Load {
        Load::new(self.core.clone(), table.clone())
    }

    /// Returns once the commit is on disk and visible to all.
    pub fn sync(&self, seq: SeqNo) -> Result<()> {
        self.core.log.sync_through(seq)
    }

    /// Like [`Self::sync`], without blocking the thread.
    pub async fn synced(&self, seq: SeqNo) -> Result<()> {
        if !self.core.options.background {
            return self.sync(seq);
        }
        std::future::poll_fn(|context| self.core.log.poll_durable(seq, context)).await
    }

    /// Makes a commit visible at once. It survives the process, and is synced a moment later.
    pub fn publish_unsynced(&self, seq: SeqNo) {
        self.core.log.make_visible(seq);
    }
}

impl Core {
    pub fn last_timestamp(&self) -> Timestamp {
        Timestamp(self.last_timestamp.load(Ordering::Relaxed))
    }

    /// The first of so many default timestamps.
    #[inline]
    pub fn next_base(&self, count: u64) -> Base {
        let written_at = self.options.clock.now().max(self.set.promised_at());
        let next =
            |last: i64| self.set.own_timestamp(Timestamp(last).next_write().0.max(written_at.0));
        let mut first = 0;
        self.last_timestamp.update(Ordering::Relaxed, Ordering::Relaxed, |last| {
            first = next(last);
            first + 2 * (count as i64 - 1)
        });
        Base { timestamp: Timestamp(first), written_at }
    }

    /// `attempt` fails only if it raced with a later commit becoming visible, so this ends.
    fn capture<T>(&self, at_least: SeqNo, attempt: impl Fn(SeqNo, SeqNo) -> Option<T>) -> T {
        loop {
            let visible = self.log.visible();
            if let Some(captured) = attempt(visible.max(at_least), visible) {
                return captured;
            }
        }
    }

    pub fn snapshot_at(&self, table: &Arc<Table>, at_least: SeqNo, now: ServerTime) -> Snapshot {
        self.capture(at_least, |seq, visible| Snapshot::capture(table, seq, visible, now))
    }

    pub fn blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        let (mut work, mut result) = (Some(work), None);
        (self.options.run_blocking)(&mut || result = work.take().map(|work| work()));
        result.expect("run_blocking runs its work once")
    }

    /// Counts a few windows in place, and any more as blocking work.
    pub fn count_rows(&self, mut scan: Scan) -> Result<u64> {
        let mut rows = 0;
        for _ in 0..4 {
            let Some(batch) = scan.next_batch()? else { return Ok(rows) };
            rows += batch.rows as u64;
        }
        Ok(rows + self.blocking(|| scan.count_rows())?)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.core.options.read_only {
            return;
        }
        self.core.maintenance.shut_down();
        // Flushing now is quicker than replaying a long log at every open until it happens.
        let tables = self.catalog().tables.values().cloned().collect::<Vec<_>>();
        let flush_if_large = |table: &Arc<Table>| {
            let is_large =
                table.contents.read().active.bytes() > self.core.budget.memtable_bytes / 8;
            if is_large && self.core.options.background { self.flush(table) } else { Ok(()) }
        };
        let flushed = tables.iter().try_for_each(flush_if_large);
        // A manifest switch that is under way ends first, and no other begins.
        let closed = {
            let _one_at_a_time = self.core.manifest_lock.lock();
            self.core.record_log_end().and(self.core.log.close())
        };
        if let Err(error) = flushed.and(closed) {
            tracing::error!("while closing: {error}");
        }
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
