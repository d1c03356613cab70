//! One walk over a table that tells the live from the dead, by partition and by segment.
//!
//! It counts the tombstones that a read of every column would count. Bytes are estimates, since
//! rows are compressed together: the entries of a block share its size equally, and the cells of an
//! entry share that by their lengths.

use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::schedule::Schedule;
use super::stats::{Ledger, PartitionStats, Share, Source, TableStats};
use crate::cell::{Cell, Cells, Kind};
use crate::directory::FileId;
use crate::error::Result;
use crate::key::KeyRange;
use crate::reconcile::reconcile;
use crate::scalar::Datum;
use crate::segment::{Segment, marks};
use crate::snapshot::Snapshot;
use crate::sources::{BlockSlice, Gathered, Holder, Purpose, Sources, Stretch, Walk};
use crate::span::{Covers, Level, Span};
use crate::tally::tombstones_of;
use crate::time::ServerTime;

/// What a span takes in the log, besides its bounds.
const SPAN_BYTES: usize = 24;

pub struct Census {
    sources: Sources,
    now: ServerTime,
    /// By segment.
    sizes: Vec<Sizes>,
    walk: Walk,
    ledger: Ledger,
}

#[derive(Clone, Copy)]
struct Sizes {
    /// Spreads the footer over all else, so that the parts add up to the file.
    scale: f64,
    span_bytes: f64,
}

impl Sizes {
    fn of(segment: &Segment) -> Self {
        let (mut block_bytes, mut spans) = (0, segment.summary.tombstones);
        for block in &segment.blocks {
            let (key_bytes, value_bytes) = block.stored_bytes();
            block_bytes += key_bytes + value_bytes;
            spans -= block.summary.tombstones;
        }
        let span_bytes: u64 =
            segment.span_pages.iter().flatten().map(|page| page.stored_bytes()).sum();
        let scale = segment.file.size_bytes as f64 / (block_bytes + span_bytes) as f64;
        Self { scale, span_bytes: scale * span_bytes as f64 / spans.max(1) as f64 }
    }
}

impl Snapshot {
    pub fn census(&self) -> Census {
        let mut census = Census::new(self, self.sources.clone());
        for file in self.files.history.entries() {
            census.ledger.add_history_file(file);
        }
        census
    }

    /// Of one segment as if it were the whole table, unless it has no tombstones.
    pub fn census_of(&self, segment: FileId) -> Option<Census> {
        let segment = self.sources.segments.iter().find(|known| known.entry.id == segment)?;
        segment.summary.has_tombstones_at(self.now).then(|| {
            Census::new(self, Sources::of_segments(&self.table, Arc::new([segment.clone()])))
        })
    }
}

impl Census {
    fn new(snapshot: &Snapshot, sources: Sources) -> Self {
        let schedule = Schedule::new(snapshot.table.retention(), snapshot.now);
        let ids = sources.segments.iter().map(|segment| segment.entry.id).collect();
        Self {
            now: snapshot.now,
            sizes: sources.segments.iter().map(|segment| Sizes::of(segment)).collect(),
            walk: Walk::new(KeyRange::all(), false, Purpose::Rewrite),
            ledger: Ledger::new(sources.schema.clone(), ids, schedule),
            sources,
        }
    }

    /// Does a bounded amount of work, and returns the partitions that ended in it.
    pub fn step(&mut self) -> Result<Option<Vec<PartitionStats>>> {
        let Some(gathered) = self.walk.next_window(&self.sources)? else { return Ok(None) };
        let covers = Covers::new(&gathered.spans, &gathered.range);
        self.ledger.ended.reserve(gathered.entry_count() + covers.pieces.len());
        let stored = self.stored_spans(&gathered)?;
        let mut spans: Vec<_> = (covers.pieces.iter().map(|piece| (piece, None)))
            .chain(stored.iter().map(|(span, source)| (span, Some(*source))))
            .filter(|(span, _)| gathered.range.contains(&span.range.start))
            .collect();
        spans.sort_by(|(left, _), (right, _)| left.range.start.cmp(&right.range.start));

        let mut counter = Counter {
            census: self,
            gathered: &gathered,
            covers: &covers,
            spans: spans.into_iter().peekable(),
            versions: Cells::new(),
            standing: Cells::new(),
        };
        gathered.for_each_stretch(|stretch| match stretch {
            Stretch::Alone { block, entries } => counter.count_entries(block, entries),
            Stretch::Key { key, holders } => {
                counter.enter(key);
                counter.count_cells(key, holders)
            }
        })?;
        counter.count_spans_through(&gathered.range.end);
        drop(counter);
        if self.walk.remaining.is_empty() {
            self.ledger.leave();
        }
        Ok(Some(std::mem::take(&mut self.ledger.ended)))
    }

    /// The totals, once [`Self::step`] has returned nothing.
    pub fn finish(self) -> TableStats {
        self.ledger.close()
    }

    fn stored_spans(&self, gathered: &Gathered) -> Result<Vec<(Span, Source)>> {
        let (mut stored, mut spans) = (Vec::with_capacity(gathered.spans.len()), Vec::new());
        for view in &self.sources.memtables {
            view.spans_reaching(&gathered.range, &mut spans);
        }
        stored.extend(spans.drain(..).map(|span| (span, None)));
        for (number, segment) in self.sources.segments.iter().enumerate() {
            segment.spans_reaching(&gathered.range, &mut spans)?;
            stored.extend(spans.drain(..).map(|span| (span, Some(number))));
        }
        Ok(stored)
    }
}

/// Counts one window.
struct Counter<'a> {
    census: &'a mut Census,
    gathered: &'a Gathered,
    covers: &'a Covers,
    /// By start. One with a source takes space there; one without is a piece that counts.
    spans: Peekable<std::vec::IntoIter<(&'a Span, Option<Source>)>>,
    /// Kept for their capacity.
    versions: Cells<'a>,
    standing: Cells<'a>,
}

impl<'a> Counter<'a> {
    #[inline]
    fn enter(&mut self, key: &[u8]) {
        self.count_spans_through(key);
        self.census.ledger.enter(key);
    }

    #[inline]
    fn count_spans_through(&mut self, key: &[u8]) {
        let Census { ledger, sizes, .. } = self.census;
        while let Some((span, stored)) = self.spans.next_if(|(span, _)| *span.range.start <= *key) {
            let Span { level, range, deletion } = span;
            let add = |ledger: &mut Ledger| match stored {
                None => ledger.add_tombstone(level.kind(), Some(deletion.cause), deletion.at),
                Some(source) => {
                    let logged = (range.start.len() + range.end.len() + SPAN_BYTES) as f64;
                    let dead_bytes = source.map_or(logged, |segment| sizes[segment].span_bytes);
                    let share = Share { source, entries: 1, live_bytes: 0.0, dead_bytes };
                    ledger.add_share(share, Some(deletion.at));
                }
            };
            if *level == Level::Partitions {
                ledger.outside_partitions(add);
            } else {
                ledger.enter(&range.start);
                add(ledger);
            }
        }
    }

    /// What an entry of a block takes without values, and with them.
    #[inline]
    fn entry_bytes(&self, BlockSlice { segment, block, .. }: &BlockSlice) -> [f64; 2] {
        let (summary, scale) = (&block.info().summary, self.census.sizes[*segment].scale);
        let (key_bytes, value_bytes) = block.info().stored_bytes();
        let share = |bytes: u64, count: u64| scale * bytes as f64 / count as f64;
        if summary.rows == 0 {
            return [share(key_bytes + value_bytes, summary.entries); 2];
        }
        let bare = share(key_bytes, summary.entries);
        [bare, bare + share(value_bytes, summary.rows)]
    }

    /// Entries that no other source holds. Most need only their marks, and no value is decoded.
    fn count_entries(&mut self, number: usize, entries: Range<usize>) -> Result<()> {
        let slice = &self.gathered.blocks[number];
        let (block, source, now) = (&slice.block, Some(slice.segment), self.census.now);
        let (marks, [bare_bytes, row_bytes]) = (block.marks()?, self.entry_bytes(slice));
        let is_all_live = !block.info().summary.has_tombstones_at(now)
            && self.covers.pieces.is_empty()
            && !block.has_dropped_columns();
        for mut partition in marks.by_partition(entries) {
            self.enter(block.key(partition.start)?);
            if marks.flags[partition.start] & marks::STATIC != 0 {
                let entry = partition.start;
                self.count_cells(block.key(entry)?, &[Holder::Block(number, entry)])?;
                partition.start += 1;
            }
            if is_all_live {
                let (entries, ledger) = (partition.len() as u64, &mut self.census.ledger);
                let live_bytes = row_bytes * entries as f64;
                ledger.add_rows(entries, true);
                ledger.add_share(Share { source, entries, live_bytes, dead_bytes: 0.0 }, None);
                continue;
            }
            let times = block.times()?;
            for entry in partition {
                let (flags, key) = (marks.flags[entry], block.key(entry)?);
                if flags & marks::IRREGULAR != 0
                    || block.has_dropped_columns()
                    || times.life(entry).ends_at() <= now
                    || self.covers.at(key).is_some()
                {
                    self.count_cells(key, &[Holder::Block(number, entry)])?;
                    continue;
                }
                let Census { ledger, sources, .. } = self.census;
                let (since, is_live) =
                    (times.base(entry).written_at, flags & marks::HAS_VALUES != 0);
                for bitmap in marks.bitmaps.iter().filter(|bitmap| bitmap.contains(entry)) {
                    let kind = Kind::of_deleted(&sources.schema, bitmap.column, false);
                    ledger.add_tombstone(kind, Some(bitmap.cause), since);
                }
                let (live_bytes, dead_bytes) =
                    if is_live { (row_bytes, 0.0) } else { (0.0, bare_bytes) };
                ledger.add_rows(1, is_live);
                ledger.add_share(Share { source, entries: 1, live_bytes, dead_bytes }, Some(since));
            }
        }
        Ok(())
    }

    fn stored_bytes(&self, key: &[u8], holder: Holder) -> Result<(Source, f64)> {
        Ok(match holder {
            Holder::Memtable(index, entry) => {
                let versions = self.gathered.memtables[index].0.versions(entry);
                (None, versions.map(|row| key.len() + row.len()).sum::<usize>() as f64)
            }
            Holder::Block(index, entry) => {
                let slice = &self.gathered.blocks[index];
                let has_values = slice.block.marks()?.flags[entry] & marks::HAS_VALUES != 0;
                (Some(slice.segment), self.entry_bytes(slice)[usize::from(has_values)])
            }
        })
    }

    /// Reconciles one key, and then sees how much of each holder's entry is left alive.
    fn count_cells(&mut self, key: &[u8], holders: &[Holder]) -> Result<()> {
        let mut ends = SmallVec::<[usize; 4]>::new();
        self.versions.clear();
        for holder in holders {
            self.gathered.read_cells(*holder, &mut self.versions)?;
            ends.push(self.versions.len());
        }
        let Census { ledger, sources: Sources { schema, .. }, now, .. } = self.census;
        let (cover, is_static) = (self.covers.at(key), schema.is_static_key(key));
        self.standing.clear();
        self.standing.extend_from_slice(&self.versions);
        reconcile(&mut self.standing, cover, schema);
        let mut since = cover.map(|cover| cover.at);
        for tombstone in tombstones_of(schema, &self.standing, is_static, *now) {
            ledger.add_tombstone(tombstone.kind, tombstone.cause, tombstone.since);
            since = since.max(Some(tombstone.since));
        }
        self.standing.retain(|cell| cell.is_live(*now));
        match is_static {
            true => ledger.add_static_row(!self.standing.is_empty()),
            false => ledger.add_rows(1, !self.standing.is_empty()),
        }

        let is_all_live = self.standing.len() == self.versions.len();
        // Of equal copies of a cell, only the first is needed.
        let mut is_found = SmallVec::<[bool; 32]>::from_elem(false, self.standing.len());
        let mut stands = |cell: &&Cell<'a>| {
            let version = |cell: &Cell<'a>| (cell.timestamp, cell.life, cell.value);
            let found = self.standing.binary_search_by(|winner| winner.cmp_slot(cell));
            found.is_ok_and(|at| {
                version(&self.standing[at]) == version(cell)
                    && !std::mem::replace(&mut is_found[at], true)
            })
        };
        let mut start = 0;
        for (holder, end) in holders.iter().zip(ends) {
            let cells = &self.versions[std::mem::replace(&mut start, end)..end];
            let all: usize = cells.iter().map(weight).sum();
            let live =
                if is_all_live { all } else { cells.iter().filter(&mut stands).map(weight).sum() };
            let (source, bytes) = self.stored_bytes(key, *holder)?;
            let live_bytes = bytes * (live as f64 / all.max(1) as f64);
            let share = Share { source, entries: 1, live_bytes, dead_bytes: bytes - live_bytes };
            self.census.ledger.add_share(share, since);
        }
        Ok(())
    }
}

/// About what a cell takes before compression.
fn weight(cell: &Cell) -> usize {
    let value_bytes = match cell.value {
        Datum::Empty => 0,
        Datum::Word(_) => size_of::<i64>(),
        Datum::Bytes(bytes) => bytes.len(),
    };
    1 + cell.path.len() + value_bytes
}
