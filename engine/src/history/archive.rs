//! Takes what a rewrite drops, and keeps of it what `UNDELETE` may need.
//!
//! A value is stamped with the first statement that hid it, and its grace runs from then. So a
//! tombstone that loses matters only to values outside the rewrite, or backdated ones yet to come.
//! It is kept for them. While an older segment may hold one, the new segment notes that it
//! *supersedes* a tombstone, until a compaction has merged them all.

use smallvec::SmallVec;

use super::reader::HistoryReader;
use super::sweep::Sweep;
use super::trace::{Origin, Traced, Versions, by_arrival};
use super::writer::HistoryWriter;
use super::{NewHistory, Record, Series, Stamp};
use crate::cell::{Cause, Cell, Cells, Deletion};
use crate::engine::Core;
use crate::error::Result;
use crate::row;
use crate::scalar::Datum;
use crate::schema::ColumnId;
use crate::snapshot::Snapshot;
use crate::sources::{Gathered, Sources};
use crate::span::{self, Span};
use crate::time::{ServerTime, Timestamp};

const WHOLE_SPANS_MAX: usize = 64;

pub(crate) struct Archive {
    writer: HistoryWriter,
    /// The sources outside whose writes are interleaved with those being rewritten.
    beside: Sources,
    /// Tombstones that earlier rewrites superseded.
    earlier: HistoryReader,
    spans: Sweep,
    /// The highest timestamp in the sources outside that may hold something older.
    max_beneath: Timestamp,
    has_segments_beneath: bool,
    is_view: bool,
    horizon: ServerTime,
    now: ServerTime,
    archived: Archived,
    scratch: Vec<u8>,
}

pub(crate) struct Archived {
    pub history: Option<NewHistory>,
    pub forgotten_through: ServerTime,
    /// For the new segment.
    pub supersedes_since: Option<ServerTime>,
}

/// A cell on its way to history. Without one, it says that a live value was hidden.
type Entry<'a> = (Stamp, Option<Cell<'a>>);

impl Archive {
    /// `outside` is the snapshot's other sources. Unless it `keeps` anything, it only takes notes.
    pub fn new(
        core: &Core,
        snapshot: &Snapshot,
        (inputs, outside): (&Sources, &Sources),
        keeps: bool,
    ) -> Result<Self> {
        let Snapshot { table, files, now, .. } = snapshot;
        let horizon = super::horizon(&table.retention(), *now);
        let horizon = if keeps { horizon } else { ServerTime::NEVER };
        let keeps = horizon != ServerTime::NEVER;
        let (least, most) = (inputs.min_timestamp(), inputs.max_timestamp());
        let beneath = outside.filtered(|timestamps| *timestamps.start() <= most);
        let has_segments_beneath = !beneath.segments.is_empty();
        let inherited = inputs.segments.iter().filter_map(|segment| segment.entry.supersedes_since);
        let needs_earlier = keeps && files.supersedes_since().is_some();
        let earlier = files.history.files.iter().filter(|file| file.entry.max_timestamp >= least);
        let mut spans = Sweep::default();
        inputs.memtables.iter().for_each(|view| spans.add(view.spans_as_written()));
        Ok(Self {
            writer: HistoryWriter::new(&core.directory),
            beside: beneath.filtered(|timestamps| keeps && *timestamps.end() >= least),
            earlier: HistoryReader::new(earlier.filter(|_| needs_earlier), &[Series::Tombstones])?,
            spans,
            max_beneath: beneath.max_timestamp(),
            has_segments_beneath,
            is_view: table.view.is_some(),
            horizon,
            now: *now,
            archived: Archived {
                history: None,
                forgotten_through: ServerTime::MIN,
                supersedes_since: inherited.min().filter(|_| has_segments_beneath),
            },
            scratch: Vec::new(),
        })
    }

    pub fn enter(&mut self, window: &Gathered) {
        self.spans.add(window.clipped_spans());
        self.spans.move_to(&window.range.start);
    }

    /// Whether to keep something whose grace began `at`. What `supersedes` stays past its grace:
    /// without it, the values beneath would pass for having been hidden later.
    fn admits(&mut self, at: ServerTime, supersedes: bool) -> bool {
        let supersedes = supersedes && self.has_segments_beneath;
        let since = &mut self.archived.supersedes_since;
        *since = since.iter().copied().chain(supersedes.then_some(at)).min();
        let is_kept = at > self.horizon || supersedes && self.horizon != ServerTime::NEVER;
        if !is_kept {
            let through = super::forgotten_through(at, self.horizon, self.now);
            self.archived.forgotten_through = self.archived.forgotten_through.max(through);
        }
        is_kept
    }

    /// Takes spans that others cover, wholly or in part.
    pub fn drop_spans(&mut self, spans: Vec<Span>) -> Result<()> {
        // Of those above all that is outside, only the first over each key hid anything there. The
        // others matter only to backdated writes yet to come, which is not worth a queue's many.
        let (mut above, among): (Vec<_>, Vec<_>) =
            spans.into_iter().partition(|span| span.deletion.timestamp >= self.max_beneath);
        if above.len() > WHOLE_SPANS_MAX {
            above = span::flatten_to_oldest(above);
        }
        for span in above.into_iter().chain(among) {
            if self.admits(span.deletion.at, true) {
                self.writer.push_span(span)?;
            }
        }
        Ok(())
    }

    /// Whether any of these is a tombstone whose work someone may want undone, or erased.
    fn has_deletes<'c, 'a: 'c>(&self, mut cells: impl Iterator<Item = &'c Cell<'a>>) -> bool {
        let counts = |cause| cause != Cause::Overwrite || self.is_view;
        self.spans.highest().is_some()
            || cells.any(|cell| cell.deletion().is_some_and(|deletion| counts(deletion.cause)))
    }

    fn may_have_tombstones_elsewhere(&self) -> bool {
        !self.earlier.is_finished()
            || !self.beside.memtables.is_empty()
            || self.beside.segments.iter().any(|segment| segment.summary.tombstones > 0)
    }

    /// Takes the versions of a row that lost to those `kept`.
    pub fn drop_cells(&mut self, key: &[u8], kept: &[Cell], dropped: &[Cell]) -> Result<()> {
        self.spans.move_with(&mut self.earlier, key)?;
        let is_all_here = self.beside.is_empty() && self.earlier.is_finished();
        if !self.may_have_tombstones_elsewhere() && !self.has_deletes(kept.iter().chain(dropped)) {
            return Ok(());
        } else if is_all_here && let Some(stamp) = self.sole_hider(kept, dropped) {
            return self.write_record(Series::Values, key, stamp, dropped);
        }
        let schema = self.beside.schema.clone();
        let (beside, mut records);
        let mut versions = Versions::default();
        versions.add(kept, Origin::Stored);
        versions.add(dropped, Origin::Dropped);
        if !is_all_here {
            (beside, records) = (self.beside.gather_key_with(key, true)?, Vec::new());
            let mut cells = Cells::new();
            beside.read_only_key(&mut cells)?;
            let spans = beside.clipped_spans();
            cells.extend(spans.map(|span| Cell::over_row(span.deletion)));
            versions.add(&cells, Origin::Stored);
            self.earlier.copy_at(key, &mut records)?;
            Record::all_in(&records)
                .try_for_each(|record| versions.add_record(&record?, &schema))?;
            if !self.has_deletes(versions.cells()) {
                return Ok(());
            }
        }

        let mut entries: [SmallVec<[Entry; 8]>; Series::ALL.len()] = Default::default();
        versions.trace(&self.spans, &schema, |traced| {
            if traced.origin == Origin::Dropped
                && let Some((series, entry)) = self.entry_for(&traced)
            {
                entries[series as usize].push(entry);
            }
        });
        let mut entries = Series::ALL.into_iter().zip(&mut entries);
        entries.try_for_each(|(series, entries)| self.write(series, key, entries))
    }

    /// Spares the tracing in the commonest case: one live write, deleted whole.
    fn sole_hider(&self, kept: &[Cell], dropped: &[Cell]) -> Option<Stamp> {
        let timestamp = dropped.first()?.timestamp;
        let of_row = match kept {
            [] => None,
            [only] if only.column == ColumnId::ROW => only.deletion(),
            _ => return None,
        };
        let hiders = of_row.into_iter().chain(self.spans.first_over(timestamp));
        let Deletion { at, cause, .. } = hiders.min_by_key(by_arrival)?;
        let is_one_write = dropped.is_sorted_by(|left, right| left.cmp_slot(right).is_lt())
            && dropped.iter().all(|cell| cell.timestamp == timestamp && cell.is_live(at));
        is_one_write.then_some(Stamp { at, cause })
    }

    fn entry_for<'a>(&self, traced: &Traced<'_, 'a>) -> Option<(Series, Entry<'a>)> {
        let cell = traced.cell;
        let Some(deletion) = cell.deletion() else {
            if let Some(stamp) = traced.deleted_by() {
                return Some((Series::Values, (stamp, traced.is_best_value.then_some(cell))));
            }
            // It had expired, and remains only to keep the values beneath it from coming back.
            let hider = traced.hidden_by.filter(|hider| hider.cause != Cause::Overwrite)?;
            let stamp = Stamp { at: cell.life.ends_at(), ..hider };
            return Some((Series::Tombstones, (stamp, Some(Cell { value: Datum::Empty, ..cell }))));
        };
        Some((Series::Tombstones, (Stamp { at: deletion.at, cause: deletion.cause }, Some(cell))))
    }

    fn write(&mut self, series: Series, key: &[u8], entries: &mut [Entry]) -> Result<()> {
        entries.sort_by_key(|(stamp, _)| *stamp);
        for group in entries.chunk_by(|left, right| left.0 == right.0) {
            let cells: Cells = group.iter().filter_map(|(_, cell)| *cell).collect();
            self.write_record(series, key, group[0].0, &cells)?;
        }
        Ok(())
    }

    fn write_record(
        &mut self,
        series: Series,
        key: &[u8],
        stamp: Stamp,
        cells: &[Cell],
    ) -> Result<()> {
        if !self.admits(stamp.at, series == Series::Tombstones) {
            return Ok(());
        }
        self.scratch.clear();
        if !cells.is_empty() {
            row::encode(cells, &mut self.scratch);
        }
        self.writer.push(series, &Record { key, stamp, row: &self.scratch })
    }

    pub fn finish(self) -> Result<Archived> {
        Ok(Archived { history: self.writer.finish()?, ..self.archived })
    }
}
