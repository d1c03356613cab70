//! Flushes and compactions: the same rewrite, of a memtable or of segments.

mod policy;
mod purge;
mod rewrite;

use std::sync::Arc;

use parking_lot::MutexGuard;

pub(crate) use purge::LateWrites;
pub use rewrite::Outcome;

use self::purge::Purge;
use self::rewrite::{Rewrite, Rewritten};
use crate::catalog::FileChange;
use crate::directory::FileId;
use crate::engine::{Core, Engine};
use crate::error::Result;
use crate::history::{self, Hidden, HistoryWriter};

use crate::schema::TableOptions;
use crate::sources::Sources;
use crate::table::{Table, Writer};
use crate::time::ServerTime;

/// After this many races with backdated writes, a compaction leaves purging to a later one.
const PURGE_ATTEMPTS: usize = 3;
const HISTORY_FILES_MAX: usize = 64;

/// What was hidden at or before this time need not be kept.
fn history_horizon(options: &TableOptions, now: ServerTime) -> ServerTime {
    if options.undelete { options.grace_horizon(now) } else { ServerTime::NEVER }
}

impl Engine {
    /// Writes the table's memtable to a segment.
    pub fn flush(&self, table: &Arc<Table>) -> Result<()> {
        self.core.flush(table)
    }

    /// Flushes, merges all segments into one, and purges what may go.
    pub fn compact(&self, table: &Arc<Table>) -> Result<Outcome> {
        let _one_at_a_time = table.compacting.lock();
        std::thread::scope(|scope| {
            let compaction = scope.spawn(|| {
                crate::yield_to_requests();
                self.core.compact_all(table)
            });
            compaction.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Merges just these segments, and purges what may go.
    pub fn compact_segments(&self, table: &Arc<Table>, segments: &[FileId]) -> Result<Outcome> {
        let _one_at_a_time = table.compacting.lock();
        self.core.compact(table, segments)
    }
}

impl Core {
    pub(crate) fn flush(&self, table: &Arc<Table>) -> Result<()> {
        self.flush_with(table, &mut table.flushing.lock(), || Some(table.writer.lock()))
    }

    /// Gives up, for now, if `lock_writer` does.
    pub(crate) fn flush_with<'a>(
        &self,
        table: &Arc<Table>,
        nonempty_since: &mut Option<ServerTime>,
        lock_writer: impl FnOnce() -> Option<MutexGuard<'a, Writer>>,
    ) -> Result<()> {
        // A flush that failed has left its memtable frozen.
        self.flush_frozen(table)?;
        let Some(writer) = lock_writer() else { return Ok(()) };
        table.check_current()?;
        table.freeze();
        drop(writer);
        *nonempty_since = None;
        self.flush_frozen(table)
    }

    pub(crate) fn flush_frozen(&self, table: &Arc<Table>) -> Result<()> {
        let Some(memtable) = table.contents.read().frozen.clone() else { return Ok(()) };
        let last_seq = memtable.last_seq();
        // A segment must not hold a commit that a crash could still take from the log. Starting a
        // new log file lets the old one go with this flush.
        self.log.sync_through(last_seq)?;
        self.log.roll(0)?;

        let view =
            memtable.view(last_seq, last_seq).expect("a frozen memtable has no later writes");
        let sources = Sources::of_memtable(table, view.clone());
        let mut rewrite = Rewrite::new(self, table, &sources, None, self.options.clock.now())?;
        for span in memtable.spans_as_written().iter().filter(|span| !view.keeps_whole(span)) {
            rewrite.hide(&Hidden::Span(span), span.deletion.at)?;
        }
        let change = rewrite.run(|| Ok(()))?.change;
        self.change_files(vec![(
            table,
            FileChange { flushed: Some(last_seq), visible_from: last_seq, ..change },
        )])
    }

    pub(crate) fn compact_if_due(&self, table: &Arc<Table>) -> Result<()> {
        let Some(mut last_deadline_run) = table.compacting.try_lock() else { return Ok(()) };
        let (files, now) = (table.files(), self.options.clock.now());
        if policy::deadline_is_near(&files, &table.options(), *last_deadline_run, now) {
            self.compact_all(table)?;
            *last_deadline_run = now;
        } else if let Some(segments) = policy::by_shape(&files) {
            self.compact(table, &segments)?;
        }
        self.trim_history(table, false)
    }

    fn compact_all(&self, table: &Arc<Table>) -> Result<Outcome> {
        self.flush(table)?;
        let outcome = self.compact(table, &table.segments())?;
        self.trim_history(table, true)?;
        Ok(outcome)
    }

    /// The caller holds [`Table::compacting`].
    fn compact(&self, table: &Arc<Table>, ids: &[FileId]) -> Result<Outcome> {
        let mut attempts = 0;
        loop {
            let attempt = self.try_compact(table, ids, attempts < PURGE_ATTEMPTS);
            table.writer.lock().late_writes = None;
            if let Some(outcome) = attempt? {
                return Ok(outcome);
            }
            attempts += 1;
        }
    }

    /// Returns nothing, having changed nothing, if a late write needs something that it purged.
    fn try_compact(
        &self,
        table: &Arc<Table>,
        ids: &[FileId],
        may_purge: bool,
    ) -> Result<Option<Outcome>> {
        let mut writer = table.writer.lock();
        let snapshot = self.snapshot_at(table, self.log.appended(), self.options.clock.now());
        let (inputs, others): (Vec<_>, Vec<_>) = snapshot
            .sources
            .segments
            .iter()
            .cloned()
            .partition(|segment| ids.contains(&segment.entry.id));
        let inputs = Sources::of_segments(table, inputs.into());
        if inputs.segments.is_empty() {
            return Ok(Some(Outcome::default()));
        }
        writer.late_writes = Some(LateWrites::new(inputs.max_timestamp()));
        drop(writer);
        // The purge may rely on a tombstone in the memtable, which a crash must then not take.
        self.log.sync_through(snapshot.seq)?;

        let horizon = table.options().grace_horizon(snapshot.now);
        let mut outside = snapshot.sources;
        outside.segments = others.into();
        let purge = Purge { horizon, outside };
        let rewrite =
            Rewrite::new(self, table, &inputs, may_purge.then_some(&purge), snapshot.now)?;
        let Rewritten { change, outcome, max_purged } =
            rewrite.run(|| self.maintenance.check_running())?;

        // Held through the switch: a backdated write lands before the check or after the purge.
        let writer = max_purged.map(|_| table.writer.lock());
        if let (Some(late), Some(max_purged)) =
            (writer.as_ref().and_then(|writer| writer.late_writes.as_ref()), max_purged)
            && purge.missed(late, &inputs, max_purged)?
        {
            return Ok(None);
        }
        // An older snapshot would not see the writes that this purge relied on.
        self.change_files(vec![(
            table,
            FileChange { removed: ids.to_vec(), visible_from: snapshot.seq, ..change },
        )])?;
        Ok(Some(outcome))
    }

    /// Drops history files that are wholly past grace and merges small ones. If `exactly`, also
    /// rewrites those that are partly past it.
    fn trim_history(&self, table: &Arc<Table>, exactly: bool) -> Result<()> {
        let horizon = history_horizon(&table.options(), self.options.clock.now());
        let mut files = table.files().history.clone();
        files.sort_by_key(|file| file.size_bytes);
        let merged = if files.len() > HISTORY_FILES_MAX { HISTORY_FILES_MAX / 2 } else { 0 };
        let (mut writer, mut removed) = (HistoryWriter::new(&self.directory), Vec::new());
        for (rank, file) in files.iter().enumerate() {
            if file.last_hidden_at <= horizon {
                removed.push(file.id);
            } else if rank < merged || exactly && file.first_hidden_at <= horizon {
                history::for_each(&self.directory, file.id, |hidden, hidden_at| {
                    if hidden_at > horizon { writer.push(hidden, hidden_at) } else { Ok(()) }
                })?;
                removed.push(file.id);
            }
        }
        if removed.is_empty() {
            return Ok(());
        }
        self.change_files(vec![(
            table,
            FileChange { history: writer.finish()?, removed, ..FileChange::default() },
        )])
    }
}
