use std::sync::Arc;

use crate::cell::{self, Cell};
use crate::error::Result;
use crate::holders::Pin;
use crate::key::KeyRange;
use crate::reconcile::reconcile;
use crate::scan::{Hint, Scan};
use crate::schema::{ColumnSet, Schema};
use crate::sources::{Sources, Stored};
use crate::table::{Contents, Files, Table};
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
    /// Of a view.
    pub(crate) base: Option<Box<Snapshot>>,
    pub(crate) pin: Option<Pin>,
}

impl Snapshot {
    /// Returns nothing if the table has moved past `seq`; the caller then takes a newer one.
    pub(crate) fn capture(
        table: &Arc<Table>,
        seq: SeqNo,
        visible: SeqNo,
        now: ServerTime,
    ) -> Option<Self> {
        match table.base {
            None => Self::of(table, &table.contents.read(), seq, visible, now),
            Some(_) => Self::capture_all(std::slice::from_ref(table), seq, visible, now)?.pop(),
        }
    }

    /// A commit of segments changes several tables under all their locks, so this takes them all.
    pub(crate) fn capture_all(
        tables: &[Arc<Table>],
        seq: SeqNo,
        visible: SeqNo,
        now: ServerTime,
    ) -> Option<Vec<Self>> {
        let mut all: Vec<_> =
            tables.iter().flat_map(|table| [table].into_iter().chain(&table.base)).collect();
        let order = |table: &&Arc<Table>| (table.lock_rank(), Arc::as_ptr(table));
        all.sort_by_key(order);
        all.dedup_by(|left, right| Arc::ptr_eq(left, right));
        let contents: Vec<_> = all.iter().map(|table| table.contents.read()).collect();
        let of = |table: &Arc<Table>| {
            let index = all.binary_search_by_key(&order(&table), order).ok()?;
            Self::of(table, &contents[index], seq, visible, now)
        };
        let with_base = |table: &Arc<Table>| match &table.base {
            Some(base) => Some(Self { base: Some(of(base)?.into()), ..of(table)? }),
            None => of(table),
        };
        tables.iter().map(with_base).collect()
    }

    #[inline]
    fn of(
        table: &Arc<Table>,
        contents: &Contents,
        seq: SeqNo,
        visible: SeqNo,
        now: ServerTime,
    ) -> Option<Self> {
        let files = Some(contents.files.clone()).filter(|files| files.visible_from <= seq)?;
        let mut sources = Sources::of_segments(table, files.segments.clone());
        for memtable in contents.memtables() {
            sources.memtables.push(memtable.view(seq, visible)?);
        }
        Some(Self { table: table.clone(), now, seq, files, sources, base: None, pin: None })
    }

    pub fn schema(&self) -> &Schema {
        &self.table.schema
    }

    /// Calls `inspect` with the cells that stand at `key`, dead or alive.
    pub fn with_row<T>(&self, key: &[u8], inspect: impl FnOnce(&[Cell]) -> T) -> Result<T> {
        self.sources.with_row(key, |cells, _| inspect(cells))
    }

    /// Whether a row, or a static row, is live at `key`.
    #[inline]
    pub fn is_live(&self, key: &[u8]) -> Result<bool> {
        match self.read_plain_row(key, &self.table.no_columns)? {
            Some(found) if !self.schema().is_static_key(key) => Ok(found.rows > 0),
            _ => self.with_row(key, |row| cell::is_live(row, self.now)),
        }
    }

    /// Visits each key in `range` with the cells that stand there, dead or alive.
    pub fn for_each_row(
        &self,
        range: KeyRange,
        mut visit: impl FnMut(&[u8], &[Cell]) -> Result<()>,
    ) -> Result<()> {
        self.sources.for_each_version(range, |key, cells, cover| {
            reconcile(cells, cover, self.schema());
            if cells.is_empty() { Ok(()) } else { visit(key, cells) }
        })
    }

    /// Visits every row and span that stands, in key order. A span comes before the rows in it, and
    /// may come in several touching parts.
    pub fn for_each_stored(&self, visit: impl FnMut(Stored) -> Result<()>) -> Result<()> {
        self.sources.for_each_stored(visit)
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

    /// Whether `ranges` hold too little to be worth sharing among threads.
    pub fn is_short(&self, ranges: &[KeyRange]) -> bool {
        self.estimate_rows(ranges) <= 2 * self.sources.window_keys as u64
    }

    /// A scan that returns no columns.
    pub(crate) fn keys_in(&self, range: KeyRange) -> Scan {
        Scan::new(self.clone(), self.table.no_columns.clone(), [range])
    }

    pub(crate) fn has_rows_in(&self, range: KeyRange) -> Result<bool> {
        Ok(self.keys_in(range).ordered(false, Some(1)).count_rows()? > 0)
    }

    /// Whether a partition's live statics, for want of any other row, make a row of their own.
    pub fn shows_static_row(&self, partition: &[u8]) -> Result<bool> {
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
        (applies && self.sources.is_committed_in(&hint.range)).then(|| hint.clone())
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
            && self.sources.is_committed()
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
