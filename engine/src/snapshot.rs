use std::sync::Arc;

use crate::cell::{self, Cell};
use crate::error::Result;
use crate::key::KeyRange;
use crate::scan::{Hint, Scan};
use crate::schema::{ColumnSet, Schema};
use crate::sources::Sources;
use crate::table::{Files, Table};
use crate::time::{SeqNo, ServerTime, Timestamp};

/// Commits wait while a new hint is checked against later writes, so past this many it is given up.
const LATER_WRITES_MAX: usize = 4096;

/// One table at one commit and one reading of the clock. No later write, expiry, flush or
/// compaction changes what it shows.
#[derive(Clone)]
pub struct Snapshot {
    pub table: Arc<Table>,
    pub now: ServerTime,
    pub seq: SeqNo,
    pub(crate) files: Arc<Files>,
    pub(crate) sources: Sources,
}

impl Snapshot {
    /// Returns nothing if the table has moved past `seq`; the caller then takes a newer one.
    pub(crate) fn capture(
        table: &Arc<Table>,
        seq: SeqNo,
        visible: SeqNo,
        now: ServerTime,
    ) -> Option<Self> {
        let contents = table.contents.read();
        let files = Some(contents.files.clone()).filter(|files| files.visible_from <= seq)?;
        let mut sources = Sources::of_segments(table, files.segments.clone());
        for memtable in contents.memtables() {
            sources.memtables.push(memtable.view(seq, visible)?);
        }
        Some(Self { table: table.clone(), now, seq, files, sources })
    }

    pub fn schema(&self) -> &Schema {
        &self.table.schema
    }

    /// Calls `inspect` with the cells that stand at `key`, dead or alive.
    pub fn with_row<T>(&self, key: &[u8], inspect: impl FnOnce(&[Cell]) -> T) -> Result<T> {
        self.sources.with_row(key, |cells, _| inspect(cells))
    }

    /// No stored cell or tombstone has a higher one.
    pub fn max_timestamp(&self) -> Timestamp {
        self.sources.max_timestamp()
    }

    /// About how many rows lie in `ranges`, for a planner.
    pub fn estimate_rows(&self, ranges: &[KeyRange]) -> u64 {
        let stored = self.sources.segments.iter().flat_map(|segment| {
            ranges
                .iter()
                .flat_map(|range| &segment.blocks[segment.blocks_in(range)])
                .map(|block| block.summary.rows)
        });
        stored.chain(self.sources.memtables.iter().map(|view| view.memtable.key_count())).sum()
    }

    /// A scan that returns no columns.
    pub(crate) fn keys_in(&self, range: KeyRange) -> Scan {
        Scan::new(self.clone(), self.table.no_columns.clone(), [range])
    }

    pub(crate) fn has_rows_in(&self, range: KeyRange) -> Result<bool> {
        Ok(self.keys_in(range).ordered(false, Some(1)).count_rows()? > 0)
    }

    /// Whether a partition's live statics, for want of any other row, make a row of their own.
    pub(crate) fn shows_static_row(&self, partition: &[u8]) -> Result<bool> {
        Ok(self.with_row(partition, |row| cell::is_live(row, self.now))?
            && !self.has_rows_in(KeyRange::below(partition))?)
    }

    pub(crate) fn first_hint(
        &self,
        range: &KeyRange,
        reversed: bool,
        columns: &ColumnSet,
    ) -> Option<Arc<Hint>> {
        let hints = self.table.hints.lock();
        let hint = hints.first_in(range, reversed, columns)?;
        let applies =
            hints.epoch() == self.files.epoch && hint.seq <= self.seq && hint.time <= self.now;
        applies.then(|| hint.clone())
    }

    pub(crate) fn leave_hint(&self, mut hint: Hint, columns: &ColumnSet) {
        let mut hints = self.table.hints.lock();
        // Writes since this snapshot did not know of the hint, so it is checked against them.
        let has_all_writes =
            Arc::ptr_eq(&self.table.contents.read().active, &self.sources.memtables[0].memtable);
        let mut checks = 0..LATER_WRITES_MAX;
        let mut survives =
            |written: &KeyRange, is_span| checks.next().is_some() && hint.absorb(written, is_span);
        let stands = has_all_writes
            && hints.epoch() == self.files.epoch
            && self.sources.proposed.is_none()
            && self
                .sources
                .memtables
                .iter()
                .all(|view| view.memtable.all_writes_after(self.seq, &mut survives));
        if stands {
            hints.insert(hint, columns);
        }
    }
}
