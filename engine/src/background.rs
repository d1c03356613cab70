//! The threads that sync, flush and compact, and the back-pressure on writers that outrun them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::engine::{Core, Engine};
use crate::error::{At, Error, Result};
use crate::table::Table;
use crate::time::{SeqNo, ServerTime};

/// The longest that a commit which nobody waits for stays unsynced.
const SYNC_INTERVAL: Duration = Duration::from_millis(200);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const WRITER_WAIT: Duration = Duration::from_millis(100);
/// Writers to a table wait while it has more segments, since every read pays for each.
const SEGMENTS_MAX: usize = 48;
const LOG_FILE_BYTES: usize = 32 << 20;
const LOG_SECONDS_MAX: u32 = 3600;

pub(crate) struct Maintenance {
    memtable_bytes: AtomicUsize,
    is_shutting_down: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Rises whenever there may be new work.
    events: u64,
    /// Why the last flush, and the last compaction, failed.
    failures: [Option<Error>; 2],
}

impl Maintenance {
    pub fn new(memtable_bytes: usize) -> Self {
        Self {
            memtable_bytes: memtable_bytes.into(),
            is_shutting_down: false.into(),
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    fn notify(&self) {
        self.state.lock().events += 1;
        self.changed.notify_all();
    }

    pub fn shut_down(&self) {
        self.is_shutting_down.store(true, Ordering::Relaxed);
        self.notify();
    }

    pub fn check_running(&self) -> Result<()> {
        if self.is_shutting_down.load(Ordering::Relaxed) { Err(Error::Closed) } else { Ok(()) }
    }
}

pub(crate) fn start(core: &Arc<Core>, threads: &mut Vec<JoinHandle<()>>) -> Result<()> {
    let mut spawn = |name: &str, work: fn(&Core)| {
        let shared = core.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || work(&shared));
        thread.at(&core.directory.root).map(|thread| threads.push(thread))
    };
    spawn("barrow-sync", |core| match core.log.serve_waiters(SYNC_INTERVAL) {
        Error::Closed => {}
        reason => tracing::error!("{reason}"),
    })?;
    spawn("barrow-flush", |core| core.repeat(0, Core::flush_what_is_due))?;
    let compact = |core: &Core| {
        yield_to_requests();
        core.repeat(1, Core::compact_what_is_due);
    };
    (0..core.options.compaction_threads).try_for_each(|_| spawn("barrow-compact", compact))
}

/// Lowers the calling thread's priority, so that it gives way to threads that answer clients.
pub fn yield_to_requests() {
    // Only on Linux does this apply to one thread and not the whole process.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}

impl Engine {
    /// Does once whatever the background threads would do now.
    pub fn maintain(&self) -> Result<()> {
        self.core.flush_what_is_due()?;
        self.core.compact_what_is_due()
    }
}

impl Core {
    fn repeat(&self, job: usize, work: fn(&Self) -> Result<()>) {
        let Maintenance { state, changed, .. } = &self.maintenance;
        while self.maintenance.check_running().and(self.log.check_running()).is_ok() {
            let events = state.lock().events;
            let done = self.directory.stopping_on_panic(|| work(self));
            let failure =
                done.err().filter(|error| !matches!(error, Error::Closed | Error::Stopped(_)));
            let mut state = state.lock();
            if let Some(failure) = failure.as_ref().filter(|_| state.failures[job].is_none()) {
                tracing::error!("background work failed and will be tried again: {failure}");
            }
            state.failures[job] = failure;
            if state.events == events && self.maintenance.check_running().is_ok() {
                changed.wait_for(&mut state, CHECK_INTERVAL);
            }
        }
    }

    /// Goes on past a table that fails or was dropped meanwhile, and returns the first failure.
    fn for_each_table(&self, work: impl Fn(&Arc<Table>) -> Result<()>) -> Result<()> {
        let results = self.catalog.load_full().tables.values().map(work).collect::<Vec<_>>();
        results.into_iter().filter(|result| !matches!(result, Err(Error::NotFound(_)))).collect()
    }

    fn flush_what_is_due(&self) -> Result<()> {
        self.log.roll(LOG_FILE_BYTES.min(self.budget.memtable_bytes))?;
        // Segments take less room than the logs that they free. And making room on a full disk
        // takes a flush, so what is left to flush must stay small.
        let memtable_bytes = self.maintenance.memtable_bytes.load(Ordering::Relaxed) as u64;
        let overdue = match self.reserve.renew() {
            Ok(()) if memtable_bytes <= self.directory.free_bytes() / 2 => {
                self.seal_overdue_logs()?
            }
            _ => self.reserve.lend(|| self.log.seal_through(ServerTime::NEVER))?,
        };
        let catalog = self.catalog.load_full();
        let is_due = |table: &Table| self.is_flush_due(table, catalog.tables.len(), overdue);
        self.flush_together(catalog.tables.values().filter(|table| is_due(table)));
        self.for_each_table(|table| {
            // This thread serves all tables, so it does not wait for a long statement on one.
            match table.flushing.try_lock().filter(|_| is_due(table)) {
                Some(_one_at_a_time) => {
                    self.flush_with(table, || table.writer.try_lock_for(WRITER_WAIT))
                }
                None => Ok(()),
            }
        })?;
        self.trim_logs(overdue)?;
        if self.log.end().file == self.log.recorded_end().file {
            return Ok(());
        }
        let _one_at_a_time = self.manifest_lock.lock();
        self.record_log_end()
    }

    fn is_flush_due(&self, table: &Table, table_count: usize, overdue: SeqNo) -> bool {
        let contents = table.contents.read().clone();
        let Some(first_unflushed) = contents.first_unflushed() else { return false };
        let total_bytes = self.maintenance.memtable_bytes.load(Ordering::Relaxed);
        let memory_is_short = total_bytes > self.budget.all_memtables_bytes / 2
            && contents.active.bytes() >= total_bytes / table_count.max(1);
        // A quiet table must not keep old logs.
        let pins_log = self.log.backlog().is_some_and(|(oldest_ends_at, bytes)| {
            first_unflushed <= oldest_ends_at && bytes > 2 * self.budget.memtable_bytes
        });
        let is_full =
            contents.frozen.is_some() || contents.active.bytes() >= self.budget.memtable_bytes;
        is_full || memory_is_short || pins_log || first_unflushed <= overdue
    }

    /// Returns the last commit that must now leave the log. A value there may be deleted at any
    /// moment, so the table that allows the least time for a purge sets the pace for all.
    fn seal_overdue_logs(&self) -> Result<SeqNo> {
        let (now, catalog) = (self.options.clock.now(), self.catalog.load_full());
        let Some(first) = self.log.first_commit(now) else { return Ok(SeqNo::default()) };
        let logged = catalog.tables.values().filter(|table| {
            let contents = table.contents.read();
            contents.first_unflushed().is_some() || contents.files.flushed >= first.seq
        });
        let limits = logged.map(|table| table.retention()).map(|options| {
            options.gc_grace_seconds.saturating_add(options.purge_deadline_seconds) / 4
        });
        let seconds = limits.fold(LOG_SECONDS_MAX, u32::min).max(1);
        if now < first.at.plus_seconds(seconds) {
            return Ok(SeqNo::default());
        }
        // Taking the younger ones along spares a second flush soon after.
        self.log.seal_through(now.minus_seconds(seconds / 2))
    }

    /// Removes the logs through commit `last`, unless some memtable still needs them. A flush does
    /// that too, but none follows the commits of a table that was dropped.
    fn trim_logs(&self, last: SeqNo) -> Result<()> {
        let Some((oldest_ends_at, _)) = self.log.backlog().filter(|(end, _)| *end <= last) else {
            return Ok(());
        };
        let is_needed = self.catalog.load().tables.values().any(|table| {
            table.contents.read().first_unflushed().is_some_and(|first| first <= oldest_ends_at)
        });
        if is_needed { Ok(()) } else { self.change_files(Vec::new()) }
    }

    /// Removes every commit so far from the logs.
    pub fn release_logs(&self) -> Result<()> {
        let last = self.reserve.lend(|| self.log.seal_through(ServerTime::NEVER))?;
        let is_held =
            || self.log.backlog().is_some_and(|(oldest_ends_at, _)| oldest_ends_at <= last);
        let holds = |table: &Table| {
            table.contents.read().first_unflushed().is_some_and(|first| first <= last)
        };
        // Once is enough, unless a table is altered meanwhile.
        while is_held() {
            self.flush_together(self.catalog.load_full().tables.values().filter(|it| holds(it)));
            self.for_each_table(|table| if holds(table) { self.flush(table) } else { Ok(()) })?;
            self.change_files(Vec::new())?;
        }
        // A switch that is under way may not have removed its files yet.
        drop(self.manifest_lock.lock());
        Ok(())
    }

    fn compact_what_is_due(&self) -> Result<()> {
        // Not being able to remove a file is no reason to refuse writes, and was logged at first.
        let _ = self.directory.remove_leftovers();
        self.for_each_table(|table| self.compact_if_due(table))
    }

    pub fn is_behind(&self, table: &Table) -> bool {
        self.maintenance.memtable_bytes.load(Ordering::Relaxed) > self.budget.all_memtables_bytes
            || table.contents.read().files.segments.len() > SEGMENTS_MAX
    }

    pub fn wait_for_room(&self, table: &Table) -> Result<()> {
        if !self.options.background || !self.is_behind(table) {
            return Ok(());
        }
        self.maintenance.notify();
        self.blocking(|| {
            let mut state = self.maintenance.state.lock();
            while self.is_behind(table) {
                table.check_current()?;
                self.maintenance.check_running()?;
                self.log.check_running()?;
                match state.failures.iter().flatten().next() {
                    Some(Error::DiskFull(path)) => return Err(Error::DiskFull(path.clone())),
                    Some(failure) => return Err(Error::Backlogged(failure.to_string())),
                    None => {}
                }
                self.maintenance.changed.wait_for(&mut state, CHECK_INTERVAL);
            }
            Ok(())
        })
    }

    pub fn note_memtable_growth(&self, from_bytes: usize, to_bytes: usize) {
        let grown = to_bytes - from_bytes;
        let total = self.maintenance.memtable_bytes.fetch_add(grown, Ordering::Relaxed);
        let crossed = |from: usize, limit: usize| from < limit && limit <= from + grown;
        if crossed(from_bytes, self.budget.memtable_bytes)
            || crossed(total, self.budget.all_memtables_bytes / 2 + 1)
        {
            self.maintenance.notify();
        }
    }

    pub fn note_files_changed(&self, freed_memtable_bytes: usize) {
        self.maintenance.memtable_bytes.fetch_sub(freed_memtable_bytes, Ordering::Relaxed);
        self.maintenance.notify();
    }
}
