//! Writing memtables to segments.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::rewrite::Rewrite;
use crate::engine::{Core, Engine};
use crate::error::Result;
use crate::history::Archive;
use crate::memtable::Memtable;
use crate::sources::Sources;
use crate::switch::FileChange;
use crate::table::{Table, Writer};

/// A larger memtable would keep the others in memory for too long.
const TOGETHER_BYTES_MAX: usize = 1 << 20;

impl Engine {
    /// Writes the table's memtable to a segment.
    pub fn flush(&self, table: &Arc<Table>) -> Result<()> {
        self.core.flush(table)
    }

    pub fn flush_all(&self, tables: &[Arc<Table>]) -> Result<()> {
        self.core.flush_together(tables);
        tables.iter().try_for_each(|table| self.core.flush(table))
    }
}

impl Core {
    pub(crate) fn flush(&self, table: &Arc<Table>) -> Result<()> {
        let _one_at_a_time = table.flushing.lock();
        self.flush_with(table, || Some(table.writer.lock()))
    }

    /// Gives up, for now, if `lock_writer` does. The caller holds [`Table::flushing`].
    pub(crate) fn flush_with<'a>(
        &self,
        table: &Arc<Table>,
        lock_writer: impl FnOnce() -> Option<MutexGuard<'a, Writer>>,
    ) -> Result<()> {
        // A flush that failed has left its memtable frozen.
        self.flush_frozen(table)?;
        let Some(writer) = lock_writer() else { return Ok(()) };
        table.check_current()?;
        table.freeze();
        drop(writer);
        self.flush_frozen(table)
    }

    /// Flushes small memtables in one switch of the manifest, whose size grows with the number of
    /// tables. It waits for no table, since it holds several. Whatever it skips or fails on is left
    /// to that table's own flush, which reports why.
    pub(crate) fn flush_together<'a>(&self, tables: impl IntoIterator<Item = &'a Arc<Table>>) {
        let is_small = |table: &Table| {
            let contents = table.contents.read();
            contents.frozen.is_none() && contents.active.bytes() <= TOGETHER_BYTES_MAX
        };
        let hold = |table: &'a Arc<Table>| {
            let (flushing, _writer) = (table.flushing.try_lock()?, table.writer.try_lock()?);
            is_small(table).then(|| table.freeze())?;
            Some((table, flushing))
        };
        let (tables, _flushing): (Vec<_>, Vec<_>) = tables.into_iter().filter_map(hold).unzip();
        let _ = self.try_flush_frozen(&tables);
    }

    pub(crate) fn flush_frozen(&self, table: &Arc<Table>) -> Result<()> {
        self.reserve.lend(|| self.try_flush_frozen(&[table]))
    }

    fn try_flush_frozen(&self, tables: &[&Arc<Table>]) -> Result<()> {
        let frozen =
            tables.iter().filter_map(|table| Some((*table, table.contents.read().frozen.clone()?)));
        let frozen = Vec::from_iter(frozen);
        if frozen.is_empty() {
            return Ok(());
        }
        // This syncs: a segment must not hold a commit that a crash could still take from the log.
        // And with a new log file, the old one can go with this flush.
        self.log.roll(0)?;
        let written = frozen.iter().map(|(table, it)| Ok((*table, self.write_out(table, it)?)));
        self.change_files(written.collect::<Result<_>>()?)
    }

    fn write_out(&self, table: &Arc<Table>, memtable: &Arc<Memtable>) -> Result<FileChange> {
        let last_seq = memtable.last_seq();
        let snapshot = self.snapshot_at(table, last_seq, self.options.clock.now());
        let view =
            memtable.view(last_seq, last_seq).expect("a frozen memtable has no later writes");
        let inputs = Sources::of_memtable(table, view);
        let outside = Sources::of_segments(table, snapshot.sources.segments.clone());
        let archive = Archive::new(self, &snapshot, (&inputs, &outside), true)?;
        let change = Rewrite::new(self, &snapshot, &inputs, None, archive)?.run(|| Ok(()))?.change;
        Ok(FileChange { flushed: Some(last_seq), visible_from: last_seq, ..change })
    }
}
