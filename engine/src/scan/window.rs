//! One window, merged.
//!
//! Most entries of a block are touched by nothing else and are referred to in place, in runs.
//! Only a key that several sources hold, or that is partly expired or covered, is taken apart
//! into cells and reconciled.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::bounds::Bounds;
use crate::byte_list::ByteList;
use crate::cell::{self, Cells, Deletion};
use crate::error::Result;
use crate::key::{self, KeyRange};
use crate::reconcile::reconcile;
use crate::row;
use crate::schema::{ColumnId, Schema};
use crate::segment::{Block, marks};
use crate::sources::{BlockSlice, Gathered, Holder, Sources, Stretch};
use crate::span::{Covers, Span};
use crate::tally::TallyMemo;
use crate::time::{ServerTime, Timestamp};

pub(super) struct Window {
    pub range: KeyRange,
    /// Segment and block numbers. Holding the blocks themselves would pin them in memory.
    blocks: SmallVec<[(usize, usize); 2]>,
    /// Those of `blocks` that have live rows in some [`Run::Stored`].
    pub giving_blocks: SmallVec<[u16; 4]>,
    pub runs: SmallVec<[Run; 1]>,
    /// The keys and reconciled cells that [`Run::Merged`] refers to.
    pub merged_keys: ByteList,
    pub merged_rows: ByteList,
    pub pieces: Vec<Span>,
    pub live_rows: usize,
    pub has_live_static: bool,
    /// The times at which it is right: from when it was built until something in it expires.
    pub valid: Range<ServerTime>,
    pub tallies: TallyMemo,
    /// Columns already assembled, by their index in the schema. Only a cached window keeps any.
    pub arrays: Mutex<Vec<(usize, ArrayRef)>>,
    /// Likewise, the bounds of the merged rows.
    pub merged_bounds: Mutex<Vec<(usize, Bounds)>>,
}

#[derive(Clone, Debug)]
pub(super) enum Run {
    /// Entries that count as they are stored, of which those with values are live.
    Stored {
        block: u16,
        entries: Range<u16>,
        rows: Range<u16>,
    },
    /// Entries that have each wholly expired.
    Expired {
        block: u16,
        entries: Range<u16>,
    },
    Merged {
        index: u32,
        is_output: bool,
        is_static: bool,
        has_tombstones: bool,
    },
}

impl Run {
    pub fn live_rows(&self) -> usize {
        match self {
            Self::Stored { rows, .. } => rows.len(),
            Self::Expired { .. } => 0,
            Self::Merged { is_output, .. } => usize::from(*is_output),
        }
    }
}

pub(super) fn widen(range: &Range<u16>) -> Range<usize> {
    range.start.into()..range.end.into()
}

fn narrow(range: &Range<usize>) -> Range<u16> {
    range.start as u16..range.end as u16
}

pub(super) type Blocks = SmallVec<[Block; 2]>;

impl Window {
    pub fn merge(
        gathered: &Gathered,
        schema: &Schema,
        has_statics: bool,
        now: ServerTime,
    ) -> Result<Self> {
        let window = Self {
            range: gathered.range.clone(),
            blocks: gathered
                .blocks
                .iter()
                .map(|slice| (slice.segment, slice.block.index))
                .collect(),
            runs: SmallVec::new(),
            merged_keys: ByteList::default(),
            merged_rows: ByteList::default(),
            pieces: Vec::new(),
            live_rows: 0,
            has_live_static: false,
            valid: now..ServerTime::NEVER,
            tallies: TallyMemo::default(),
            arrays: Mutex::default(),
            merged_bounds: Mutex::default(),
            giving_blocks: SmallVec::new(),
        };
        let covers = Covers::new(&gathered.spans, &gathered.range);
        let mut merger = Merger { gathered, schema, has_statics, covers: &covers, window };
        gathered.for_each_stretch(|stretch| match stretch {
            Stretch::Alone { block, entries } => merger.push_stored(block, entries),
            Stretch::Key { key, holders } => merger.push_key(key, holders),
        })?;
        let mut window = merger.window;
        window.pieces = covers.pieces;
        window.live_rows = window.runs.iter().map(Run::live_rows).sum();
        Ok(window)
    }

    pub fn open_blocks(&self, sources: &Sources) -> Blocks {
        self.blocks
            .iter()
            .map(|&(segment, index)| Block::open(&sources.segments[segment], index, true))
            .collect()
    }

    /// The block, if the window is all of it and nothing else.
    pub fn whole_block<'a>(&self, blocks: &'a [Block]) -> Option<&'a Block> {
        let [Run::Stored { block, entries, .. }] = &*self.runs else { return None };
        Some(&blocks[usize::from(*block)])
            .filter(|block| entries.len() == block.len() && self.pieces.is_empty())
    }

    /// Whether working something out again would cost clearly more than looking it up.
    pub fn is_costly(&self, window_keys: usize) -> bool {
        self.runs.len() + self.pieces.len() >= window_keys.min(16)
    }

    pub fn memory_bytes(&self) -> usize {
        let arrays = self.arrays.lock();
        size_of::<Self>()
            + self.runs.capacity() * size_of::<Run>()
            + size_of_val(self.pieces.as_slice())
            + self.merged_keys.memory_bytes()
            + self.merged_rows.memory_bytes()
            + arrays.iter().map(|(_, array)| array.get_array_memory_size()).sum::<usize>()
    }

    pub fn merged_cells(&self, index: u32) -> Result<Cells<'_>> {
        let mut cells = Cells::new();
        row::decode(self.merged_rows.get(index as usize), &mut cells)?;
        Ok(cells)
    }

    /// The key of live row number `row` of `run`.
    pub fn key_of<'a>(&'a self, blocks: &'a [Block], run: &Run, row: usize) -> Result<&'a [u8]> {
        match run {
            Run::Stored { block, rows, .. } => {
                let block = &blocks[usize::from(*block)];
                block.key(block.marks()?.entry_of(usize::from(rows.start) + row))
            }
            Run::Merged { index, .. } => Ok(self.merged_keys.get(*index as usize)),
            Run::Expired { .. } => unreachable!("an expired run has no live rows"),
        }
    }

    pub fn live_key<'a>(&'a self, blocks: &'a [Block], mut row: usize) -> Result<&'a [u8]> {
        for run in &self.runs {
            match row.checked_sub(run.live_rows()) {
                Some(later) => row = later,
                None => return self.key_of(blocks, run, row),
            }
        }
        unreachable!("the row is in the window")
    }

    /// A live static row is a row of the result only if its partition has no other. This hides
    /// the rest; `has_live_rows` looks into the part of a partition that lies past the window.
    pub fn settle_static_rows(
        &mut self,
        blocks: &[Block],
        may_output: bool,
        has_live_rows: impl Fn(KeyRange) -> Result<bool>,
    ) -> Result<()> {
        for position in 0..self.runs.len() {
            let Run::Merged { index, is_output: true, is_static: true, .. } = self.runs[position]
            else {
                continue;
            };
            let mut partition = KeyRange::below(self.merged_keys.get(index as usize));
            let is_hidden = match self.runs[position + 1..].iter().find(|run| run.live_rows() > 0) {
                _ if !may_output => true,
                Some(next) => partition.contains(self.key_of(blocks, next, 0)?),
                None => {
                    partition.start_no_earlier_than(&self.range.end);
                    !partition.is_empty() && has_live_rows(partition)?
                }
            };
            if let (true, Run::Merged { is_output, .. }) = (is_hidden, &mut self.runs[position]) {
                *is_output = false;
                self.live_rows -= 1;
            }
        }
        Ok(())
    }
}

/// The least range that holds everything gathered, if there is anything.
pub(super) fn extent_of(gathered: &Gathered) -> Result<Option<KeyRange>> {
    let mut extent: Option<KeyRange> = None;
    let mut include =
        |range: KeyRange| extent.get_or_insert_with(|| range.clone()).widen_to(&range);
    let between =
        |first: &[u8], last: &[u8]| KeyRange { start: first.into(), end: key::after(last) };
    for (rows, entries) in &gathered.memtables {
        include(between(rows.keys.get(entries.start), rows.keys.get(entries.end - 1)));
    }
    for BlockSlice { block, entries, .. } in &gathered.blocks {
        include(between(block.key(entries.start)?, block.key(entries.end - 1)?));
    }
    for span in gathered.spans.iter().filter(|span| span.range.overlaps(&gathered.range)) {
        include(span.range.intersection(&gathered.range));
    }
    Ok(extent)
}

struct Merger<'a> {
    gathered: &'a Gathered,
    schema: &'a Schema,
    has_statics: bool,
    covers: &'a Covers,
    window: Window,
}

/// What becomes of one stored entry.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    AsStored,
    Expired,
    Covered,
    CellByCell,
}

impl Merger<'_> {
    fn now(&self) -> ServerTime {
        self.window.valid.start
    }

    fn note_expiry(&mut self, expires_at: ServerTime) {
        if expires_at > self.now() {
            self.window.valid.end = self.window.valid.end.min(expires_at);
        }
    }

    fn push_stored(&mut self, number: usize, mut entries: Range<usize>) -> Result<()> {
        let block = &self.gathered.blocks[number].block;
        let summary = &block.info().summary;
        self.note_expiry(summary.first_expiry);
        while !entries.is_empty() {
            let (mut cover, mut end) = (None, entries.end);
            if !self.covers.pieces.is_empty() {
                let (deletion, until) = self.covers.stretch_at(block.key(entries.start)?);
                cover = deletion.filter(|deletion| deletion.timestamp >= summary.min_timestamp);
                if let Some(until) = until.filter(|until| **until < block.info().range.end) {
                    end = block.keys()?.seek_near(until, entries.clone());
                }
            }
            let stretch = std::mem::replace(&mut entries.start, end)..end;
            match cover {
                Some(cover) if cover.timestamp >= summary.max_timestamp => {}
                _ if block.has_dropped_columns() => {
                    self.push_run(number, stretch, Fate::CellByCell)?
                }
                None if summary.first_expiry > self.now() && !self.has_statics => {
                    self.push_run(number, stretch, Fate::AsStored)?;
                }
                _ => self.push_each(number, stretch, cover)?,
            }
        }
        Ok(())
    }

    fn push_each(
        &mut self,
        number: usize,
        entries: Range<usize>,
        cover: Option<Deletion>,
    ) -> Result<()> {
        let block = &self.gathered.blocks[number].block;
        let (marks, times) = (block.marks()?, block.times()?);
        let any_expired = block.info().summary.first_expiry <= self.now();
        let covered_through = cover.map_or(Timestamp::MIN, |cover| cover.timestamp);
        let mut run = (entries.start, Fate::Covered);
        for entry in entries.clone() {
            let flags = marks.flags[entry];
            let (timestamp, expires_at) =
                (times.base(entry).timestamp, times.life(entry).ends_at());
            self.note_expiry(expires_at);
            let fate = if flags & marks::STATIC != 0
                || flags & marks::IRREGULAR != 0 && (any_expired || cover.is_some())
                // A collection's tombstone may lie one below the entry's timestamp.
                || cover.is_some() && timestamp == covered_through.offset(1)
            {
                Fate::CellByCell
            } else if cover.is_some() && timestamp <= covered_through {
                Fate::Covered
            } else if expires_at <= self.now() {
                Fate::Expired
            } else {
                Fate::AsStored
            };
            if fate != run.1 {
                self.push_run(number, run.0..entry, run.1)?;
                run = (entry, fate);
            }
        }
        self.push_run(number, run.0..entries.end, run.1)
    }

    fn push_run(&mut self, number: usize, entries: Range<usize>, fate: Fate) -> Result<()> {
        let block = &self.gathered.blocks[number].block;
        match fate {
            Fate::Covered => {}
            Fate::Expired => {
                self.window
                    .runs
                    .push(Run::Expired { block: number as u16, entries: narrow(&entries) });
            }
            Fate::AsStored => {
                let (new_rows, new_entries) = (narrow(&block.rows_of(&entries)?), narrow(&entries));
                if !new_rows.is_empty() && !self.window.giving_blocks.contains(&(number as u16)) {
                    self.window.giving_blocks.push(number as u16);
                }
                match self.window.runs.last_mut() {
                    Some(Run::Stored { block, entries, rows })
                        if usize::from(*block) == number && entries.end == new_entries.start =>
                    {
                        (entries.end, rows.end) = (new_entries.end, new_rows.end);
                    }
                    _ => {
                        let run = Run::Stored {
                            block: number as u16,
                            entries: new_entries,
                            rows: new_rows,
                        };
                        self.window.runs.push(run);
                    }
                }
            }
            Fate::CellByCell => {
                for entry in entries {
                    let mut cells = Cells::new();
                    block.read_cells(entry, &mut cells)?;
                    self.push_cells(block.key(entry)?, &mut cells);
                }
            }
        }
        Ok(())
    }

    fn push_key(&mut self, key: &[u8], holders: &[Holder]) -> Result<()> {
        let mut cells = Cells::new();
        let mut hidden_through = self.covers.at(key).map(|cover| cover.timestamp);
        let mut needed = SmallVec::<[Holder; 2]>::new();
        for &holder in holders {
            // Most keys that two sources hold were deleted, and their values need no decoding.
            if let (Holder::Block(number, _), Some(hidden_through)) = (holder, hidden_through)
                && self.gathered.blocks[number].block.info().summary.max_timestamp < hidden_through
            {
                continue;
            }
            needed.push(holder);
            let first = cells.len();
            self.gathered.read_cells(holder, &mut cells)?;
            let row_tombstone = cells.get(first).filter(|cell| cell.column == ColumnId::ROW);
            hidden_through = hidden_through.max(row_tombstone.map(|cell| cell.timestamp));
        }
        match *needed {
            [Holder::Block(number, entry)] => self.push_stored(number, entry..entry + 1)?,
            _ => self.push_cells(key, &mut cells),
        }
        Ok(())
    }

    fn push_cells(&mut self, key: &[u8], cells: &mut Cells) {
        reconcile(cells, self.covers.at(key), self.schema);
        if cells.is_empty() {
            return;
        }
        let now = self.now();
        let (is_live, is_static) =
            (cell::is_live(cells, now), self.has_statics && self.schema.is_static_key(key));
        cells
            .iter()
            .filter(|cell| !cell.is_deleted())
            .for_each(|cell| self.note_expiry(cell.life.ends_at()));
        let window = &mut self.window;
        window.has_live_static |= is_live && is_static;
        window.runs.push(Run::Merged {
            index: window.merged_keys.len() as u32,
            is_output: is_live,
            is_static,
            has_tombstones: cells.iter().any(|cell| !cell.is_live(now)),
        });
        window.merged_keys.push(key);
        row::encode(cells, &mut window.merged_rows.bytes);
        window.merged_rows.end_item();
    }
}

/// A window that a scan either built for itself or shares with the cache.
pub(super) enum WindowRef {
    Own(Box<Window>),
    Cached(Arc<super::memo::CachedWindow>),
}

impl std::ops::Deref for WindowRef {
    type Target = Window;

    fn deref(&self) -> &Window {
        match self {
            Self::Own(window) => window,
            Self::Cached(cached) => &cached.window,
        }
    }
}
