//! Bringing hidden values back, as an ordinary write just above the tombstones that hide them.

use super::reader::HistoryReader;
use super::sweep::Sweep;
use super::trace::{Origin, Traced, Versions};
use super::{Record, Series};
use crate::cell::{Cause, Cell, Cells};
use crate::error::Result;
use crate::key::{Key, KeyRange};
use crate::snapshot::Snapshot;
use crate::sources::{Purpose, Walk};
use crate::time::ServerTime;
use crate::write::TableWrite;

const SAMPLE_KEYS: usize = 10;

/// Which deletes to take back.
pub struct Undo<'a> {
    /// Sorted and disjoint.
    pub ranges: &'a [KeyRange],
    /// All statements from this time on; or else only the latest that hid a live value.
    pub since: Option<ServerTime>,
    /// Asked now and then.
    pub go_on: &'a dyn Fn() -> Result<()>,
}

#[derive(Debug, Default)]
pub struct Restored {
    /// Those that get anything back. A static row counts only in place of its partition's rows.
    pub rows: u64,
    /// Without [`Undo::since`], when the statement was accepted, if there is one still in grace.
    pub deleted_at: Option<ServerTime>,
    /// Of the first few rows.
    pub keys: Vec<Key>,
}

/// A walk over the rows that have, or lie under, a tombstone.
struct Search<'s> {
    snapshot: &'s Snapshot,
    history: HistoryReader,
    spans: Sweep,
    records: Vec<u8>,
}

/// What is known of one of them.
struct Found<'f, 'a> {
    key: &'f [u8],
    versions: &'f mut Versions<'a>,
    spans: &'f Sweep,
    /// The last time of which history says no more than that a live value was hidden.
    last_stamp: Option<ServerTime>,
}

impl Search<'_> {
    fn run(
        snapshot: &Snapshot,
        undo: &Undo,
        visit: &mut impl FnMut(Found) -> Result<()>,
    ) -> Result<()> {
        let history = HistoryReader::new(&snapshot.files.history.files, &Series::ALL)?;
        let mut search = Search { snapshot, history, spans: Sweep::default(), records: Vec::new() };
        snapshot
            .sources
            .memtables
            .iter()
            .for_each(|view| search.spans.add(view.spans_as_written()));
        for range in undo.ranges {
            search.history.seek(&range.start)?;
            let mut walk = Walk::new(range.clone(), false, Purpose::Rewrite);
            while let Some(window) = walk.next_window(&snapshot.sources)? {
                (undo.go_on)()?;
                search.spans.add(window.clipped_spans());
                search.spans.move_with(&mut search.history, &window.range.start)?;
                // History may have a tombstone that a newer value replaced.
                if !window.spans.is_empty()
                    || !window.memtables.is_empty()
                    || window.blocks.iter().any(|slice| slice.block.info().summary.tombstones > 0)
                    || search.history.key_before(&window.range.end).is_some()
                {
                    window.for_each_row(|key, cells| {
                        search.visit_history_before(key, undo, visit)?;
                        search.visit_row(key, cells, visit)
                    })?;
                    search.visit_history_before(&window.range.end, undo, visit)?;
                }
            }
        }
        Ok(())
    }

    fn visit_history_before(
        &mut self,
        bound: &[u8],
        undo: &Undo,
        visit: &mut impl FnMut(Found) -> Result<()>,
    ) -> Result<()> {
        // A range tombstone makes one window of any number of these.
        let mut rows = 0;
        while let Some(key) = self.history.key_before(bound) {
            self.visit_row(&key, &[], visit)?;
            rows += 1;
            if rows % self.snapshot.sources.window_keys == 0 {
                (undo.go_on)()?;
            }
        }
        Ok(())
    }

    fn visit_row(
        &mut self,
        key: &[u8],
        stored: &[Cell],
        visit: &mut impl FnMut(Found) -> Result<()>,
    ) -> Result<()> {
        self.spans.move_with(&mut self.history, key)?;
        self.history.copy_at(key, &mut self.records)?;
        let spans = &self.spans;
        if self.records.is_empty()
            && spans.highest().is_none()
            && !stored.iter().any(Cell::is_deleted)
        {
            return Ok(());
        }
        let (mut versions, mut last_stamp) = (Versions::default(), None);
        versions.add(stored, Origin::Stored);
        for record in Record::all_in(&self.records) {
            let record = record?;
            if record.row.is_empty() {
                last_stamp = last_stamp.max(Some(record.stamp.at));
            } else {
                versions.add_record(&record, self.snapshot.schema())?;
            }
        }
        visit(Found { key, versions: &mut versions, spans, last_stamp })
    }
}

impl Undo<'_> {
    /// When the latest statement that hid a live value was accepted.
    fn latest(&self, snapshot: &Snapshot) -> Result<Option<ServerTime>> {
        let mut latest = None;
        Search::run(snapshot, self, &mut |Found { versions, spans, last_stamp, .. }| {
            latest = latest.max(last_stamp);
            versions.trace(spans, snapshot.schema(), |traced| {
                latest = latest.max(traced.deleted_by().map(|stamp| stamp.at));
            });
            Ok(())
        })?;
        Ok(latest)
    }

    /// The write that brings a value back, if a statement from `since` on hid it and no later
    /// write has taken its place.
    fn restored<'a>(&self, traced: &Traced<'_, 'a>, since: ServerTime) -> Option<Cell<'a>> {
        let stamp =
            traced.deleted_by().filter(|stamp| stamp.at >= since && traced.is_best_value)?;
        let top = traced.top()?;
        // A NULL written after a DELETE is a later write, unless it too is being undone.
        let is_nulled =
            self.since.is_none() && (stamp.cause, top.cause) == (Cause::Delete, Cause::Null);
        let timestamp = top.timestamp.offset(1);
        (!is_nulled && !traced.is_overwritten()).then_some(Cell { timestamp, ..traced.cell })
    }

    fn run(
        &self,
        snapshot: &Snapshot,
        mut put: impl FnMut(&[u8], &[Cell]) -> Result<()>,
    ) -> Result<Restored> {
        let (schema, now) = (snapshot.schema(), snapshot.now);
        let first_in_grace = snapshot.first_in_grace();
        let mut restored = Restored::default();
        if self.since.is_none() {
            restored.deleted_at = self.latest(snapshot)?.filter(|at| *at >= first_in_grace);
        }
        let Some(since) = self.since.or(restored.deleted_at) else { return Ok(restored) };
        let since = since.max(first_in_grace);

        let mut static_key = None;
        Search::run(snapshot, self, &mut |Found { key, versions, spans, .. }| {
            let mut cells = Cells::new();
            versions.trace(spans, schema, |traced| {
                cells.extend(self.restored(&traced, since).filter(|cell| cell.is_live(now)));
            });
            if cells.is_empty() {
                return Ok(());
            }
            if let Some(partition) = static_key.take().filter(|known: &Key| key.starts_with(known))
            {
                restored.rows -= 1;
                restored.keys.pop_if(|last| *last == partition);
            }
            static_key = schema.is_static_key(key).then(|| key.into());
            restored.rows += 1;
            if restored.keys.len() < SAMPLE_KEYS {
                restored.keys.push(key.into());
            }
            put(key, &cells)
        })?;
        Ok(restored)
    }
}

impl TableWrite<'_> {
    pub fn undelete(&mut self, undo: &Undo) -> Result<Restored> {
        let snapshot = self.snapshot()?.clone();
        undo.run(&snapshot, |key, cells| self.put(key, cells))
    }
}

impl Snapshot {
    fn first_in_grace(&self) -> ServerTime {
        let horizon = self.table.retention().grace_horizon(self.now);
        ServerTime(horizon.max(self.files.history.forgotten_through).0 + 1)
    }

    /// Visits each row's values that some `UNDELETE` could restore, as they were written, and for
    /// each a tombstone as high as those over it.
    pub(crate) fn for_each_hidden(
        &self,
        range: KeyRange,
        mut visit: impl FnMut(&[u8], &[Cell], &[Cell]) -> Result<()>,
    ) -> Result<()> {
        let since = self.first_in_grace();
        let undo = Undo { ranges: &[range], since: Some(since), go_on: &|| Ok(()) };
        Search::run(self, &undo, &mut |Found { key, versions, spans, .. }| {
            let (mut values, mut tombstones) = (Cells::new(), Cells::new());
            versions.trace(spans, self.schema(), |traced| {
                if let Some(top) = undo.restored(&traced, since).and(traced.top()) {
                    values.push(traced.cell);
                    tombstones.push(Cell::tombstone(traced.cell.column, traced.cell.path, top));
                }
            });
            if values.is_empty() { Ok(()) } else { visit(key, &values, &tombstones) }
        })
    }

    /// What [`TableWrite::undelete`] would restore.
    pub fn preview(&self, undo: &Undo) -> Result<Restored> {
        undo.run(self, |_, _| Ok(()))
    }
}
