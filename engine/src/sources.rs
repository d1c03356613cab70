//! The memtables and segments that one reader merges, and how it walks them.
//!
//! A walk cuts its key range into *windows*. In a window each segment has at most one block, and
//! each memtable a bounded number of keys, so any window is small enough to merge at once:
//!
//! ```text
//! segment A   [-- block --)[-- block --)[-- block --)
//! segment B         [------ block ------------)
//! memtable      x    x                            x
//! windows     [-----------)[-----------)[-----)[----)
//! ```

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::byte_list::ByteList;
use crate::cell::{Cells, Deletion};
use crate::changes::NewSegment;
use crate::error::Result;
use crate::key::{self, KeyRange};
use crate::memtable::{MemRows, Memtable, MemtableView};
use crate::reconcile::reconcile;
use crate::row;
use crate::schema::Schema;
use crate::segment::{self, Block, BlockInfo, Segment};
use crate::span::{Covers, Span};
use crate::table::Table;
use crate::time::{SeqNo, Timestamp};

#[derive(Clone)]
pub(crate) struct Sources {
    pub schema: Arc<Schema>,
    pub memtables: SmallVec<[MemtableView; 1]>,
    /// Newest first.
    pub segments: Arc<[Arc<Segment>]>,
    /// How many of the last memtables, and whether any segments, hold what is not committed.
    uncommitted: (usize, bool),
    /// How many keys a window takes from one source, unless the reader expects to need fewer.
    pub window_keys: usize,
}

pub enum Stored<'r, 'a> {
    Row { key: &'r [u8], cells: &'r mut Cells<'a> },
    Span(Span),
}

impl Stored<'_, '_> {
    pub(crate) fn max_timestamp(&self) -> Timestamp {
        match self {
            Self::Row { cells, .. } => {
                cells.iter().map(|cell| cell.timestamp).fold(Timestamp::MIN, Ord::max)
            }
            Self::Span(span) => span.deletion.timestamp,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Read,
    /// Sees every write, also those that a read may skip, and leaves the cache alone.
    Rewrite,
}

/// A position in a walk over some sources.
pub(crate) struct Walk {
    pub remaining: KeyRange,
    pub reversed: bool,
    purpose: Purpose,
    /// By segment, the block last opened outside the cache; it may serve several windows.
    uncached: Vec<Option<Block>>,
    /// By segment, the block that the last window had. The next seldom needs a search.
    last_blocks: SmallVec<[usize; 4]>,
}

/// All that the sources hold in one window.
pub(crate) struct Gathered {
    pub range: KeyRange,
    pub memtables: SmallVec<[(MemRows, Range<usize>); 1]>,
    pub blocks: SmallVec<[BlockSlice; 2]>,
    /// Those that reach the range, as each source has them.
    pub spans: Vec<Span>,
}

pub(crate) struct BlockSlice {
    /// An index into [`Sources::segments`].
    pub segment: usize,
    pub block: Block,
    pub entries: Range<usize>,
}

/// Where one source holds a key: an index into a window's memtables or blocks, and an entry there.
#[derive(Clone, Copy)]
pub(crate) enum Holder {
    Memtable(usize, usize),
    Block(usize, usize),
}

pub(crate) enum Stretch<'a> {
    /// Entries of one block that no other source has a key among.
    Alone { block: usize, entries: Range<usize> },
    /// One key, with its holders from the newest source to the oldest.
    Key { key: &'a [u8], holders: &'a [Holder] },
}

impl Walk {
    pub fn new(remaining: KeyRange, reversed: bool, purpose: Purpose) -> Self {
        Self { remaining, reversed, purpose, uncached: Vec::new(), last_blocks: SmallVec::new() }
    }

    /// Moves on to the far side of `range`.
    pub fn pass(&mut self, range: &KeyRange) {
        match self.reversed {
            false => self.remaining.start_no_earlier_than(&range.end),
            true => self.remaining.end_no_later_than(&range.start),
        }
    }

    /// Narrows `range` so that it stops at the far side of `boundary`.
    fn stop_after(&self, range: &mut KeyRange, boundary: &KeyRange) {
        match self.reversed {
            false => range.end_no_later_than(&boundary.end),
            true => range.start_no_earlier_than(&boundary.start),
        }
    }

    /// Of sorted, disjoint `parts`, the first in this direction that overlaps `range`.
    fn first_of<T>(
        &self,
        parts: &[T],
        range: &KeyRange,
        extent: impl Fn(&T) -> &KeyRange,
    ) -> Option<usize> {
        let index = match self.reversed {
            false => parts.partition_point(|part| extent(part).end <= range.start),
            true => parts.partition_point(|part| extent(part).start < range.end).checked_sub(1)?,
        };
        extent(parts.get(index)?).overlaps(range).then_some(index)
    }

    /// Narrows `range` to one block and one page of spans of each segment, and returns the blocks.
    pub fn bound(
        &mut self,
        sources: &Sources,
        range: &mut KeyRange,
    ) -> SmallVec<[(usize, usize); 4]> {
        let mut blocks = SmallVec::new();
        self.last_blocks.resize(sources.segments.len(), 0);
        for (number, segment) in sources.segments.iter().enumerate() {
            let last = self.last_blocks[number];
            let is_next = |pair: &[BlockInfo]| {
                pair[0].range.end == range.start && pair[1].range.overlaps(range)
            };
            let index =
                match !self.reversed && segment.blocks.get(last..last + 2).is_some_and(is_next) {
                    true => Some(last + 1),
                    false => self.first_of(&segment.blocks, range, |block| &block.range),
                };
            if let Some(index) = index {
                self.stop_after(range, &segment.blocks[index].range);
                blocks.push((number, index));
                self.last_blocks[number] = index;
            }
            for pages in &segment.span_pages {
                if let Some(index) = self.first_of(pages, range, |page| &page.range) {
                    self.stop_after(range, &pages[index].range);
                }
            }
        }
        blocks
    }

    fn open(&mut self, sources: &Sources, segment: usize, index: usize) -> Block {
        if self.purpose == Purpose::Read {
            return Block::open(&sources.segments[segment], index, true);
        }
        self.uncached.resize(sources.segments.len(), None);
        let last = &mut self.uncached[segment];
        last.take_if(|block| block.index != index);
        last.get_or_insert_with(|| Block::open(&sources.segments[segment], index, false)).clone()
    }

    /// Gathers a window that starts where `range` does, with the `blocks` that [`Self::bound`]
    /// gave, and takes about `limit` keys from each source at most.
    pub fn gather(
        &mut self,
        sources: &Sources,
        mut range: KeyRange,
        blocks: &[(usize, usize)],
        limit: usize,
    ) -> Result<Gathered> {
        let mut slices = SmallVec::<[BlockSlice; 2]>::new();
        for &(segment, index) in blocks {
            if !sources.segments[segment].blocks[index].range.overlaps(&range) {
                continue;
            }
            let mut block = self.open(sources, segment, index);
            if self.purpose == Purpose::Read
                && blocks.len() == 1
                && limit >= block.len()
                && range.includes(&block.info().range)
            {
                block = block.in_passing();
            }
            let entries = block.entries_in(&range)?;
            if entries.len() > limit {
                match self.reversed {
                    false => range.end_no_later_than(block.key(entries.start + limit)?),
                    true => range.start_no_earlier_than(block.key(entries.end - limit)?),
                }
            }
            slices.push(BlockSlice { segment, block, entries });
        }
        let mut memtables = SmallVec::<[(MemRows, Range<usize>); 1]>::new();
        for view in sources.memtables.iter().filter(|view| view.memtable.seqs().is_some()) {
            view.limit_spans(&mut range, self.reversed, limit);
            let rows =
                view.read(&mut range, self.reversed, limit, self.purpose == Purpose::Rewrite);
            let entries = 0..rows.keys.len();
            memtables.push((rows, entries));
        }

        // A later source may have narrowed the window.
        for (rows, entries) in &mut memtables {
            *entries = rows.keys.trim(entries.clone(), &range);
        }
        for BlockSlice { block, entries, .. } in &mut slices {
            if !range.includes(&block.info().range) {
                *entries = block.keys()?.trim(entries.clone(), &range);
            }
        }
        memtables.retain(|(_, entries)| entries.start < entries.end);
        slices.retain(|slice| !slice.entries.is_empty());
        Ok(Gathered { spans: sources.spans_reaching(&range)?, range, memtables, blocks: slices })
    }

    pub fn next_window(&mut self, sources: &Sources) -> Result<Option<Gathered>> {
        if self.remaining.is_empty() {
            return Ok(None);
        }
        let mut range = self.remaining.clone();
        let blocks = self.bound(sources, &mut range);
        let gathered = self.gather(sources, range, &blocks, sources.window_keys)?;
        self.pass(&gathered.range);
        Ok(Some(gathered))
    }
}

impl Sources {
    pub fn of_segments(table: &Table, segments: Arc<[Arc<Segment>]>) -> Self {
        Self {
            schema: table.schema.clone(),
            memtables: SmallVec::new(),
            segments,
            uncommitted: (0, false),
            window_keys: table.block_rows,
        }
    }

    pub fn of_memtable(table: &Table, view: MemtableView) -> Self {
        Self { memtables: [view].into(), ..Self::of_segments(table, [].into()) }
    }

    pub fn uncommitted(table: &Table, memtable: &Arc<Memtable>, segments: &[NewSegment]) -> Self {
        let view = memtable
            .view(memtable.last_seq(), memtable.last_seq())
            .expect("it has no later writes");
        let own =
            Self::of_segments(table, segments.iter().map(|new| new.segment.clone()).collect());
        Self { memtables: [view].into(), uncommitted: (1, !segments.is_empty()), ..own }
    }

    /// The segments that are `taken`, and all other sources.
    pub fn split(&self, taken: impl Fn(&Segment) -> bool) -> (Self, Self) {
        let (taken, left): (Vec<_>, Vec<_>) =
            self.segments.iter().cloned().partition(|it| taken(it));
        (
            Self { memtables: SmallVec::new(), segments: taken.into(), ..self.clone() },
            Self { segments: left.into(), ..self.clone() },
        )
    }

    /// Those that are not empty and whose span of timestamps is `wanted`.
    pub fn filtered(&self, wanted: impl Fn(RangeInclusive<Timestamp>) -> bool) -> Self {
        let (_, mut filtered) = self.split(|Segment { summary, .. }| {
            !wanted(summary.min_timestamp..=summary.max_timestamp)
        });
        filtered.memtables.retain(|MemtableView { memtable, .. }| {
            memtable.seqs().is_some() && wanted(memtable.min_timestamp()..=memtable.max_timestamp())
        });
        filtered
    }

    pub fn is_empty(&self) -> bool {
        self.memtables.is_empty() && self.segments.is_empty()
    }

    /// Adds sources that are all uncommitted.
    pub fn add(&mut self, own: Self) {
        self.uncommitted =
            (self.uncommitted.0 + own.uncommitted.0, self.uncommitted.1 || own.uncommitted.1);
        self.memtables.extend(own.memtables);
        if !own.segments.is_empty() {
            self.segments = own.segments.iter().chain(self.segments.iter()).cloned().collect();
        }
    }

    pub fn is_committed(&self) -> bool {
        self.uncommitted == (0, false)
    }

    /// Whether a read of `range` surely finds only what others would.
    pub fn is_committed_in(&self, range: &KeyRange) -> bool {
        let mut own = self.memtables.iter().rev().take(self.uncommitted.0);
        !self.uncommitted.1 && own.all(|view| view.memtable.is_unchanged(range, SeqNo::default()))
    }

    /// Visits each key with all versions of its cells, and the span that lies over it.
    pub fn for_each_version(
        &self,
        range: KeyRange,
        mut visit: impl FnMut(&[u8], &mut Cells, Option<Deletion>) -> Result<()>,
    ) -> Result<()> {
        let mut walk = Walk::new(range, false, Purpose::Rewrite);
        while let Some(gathered) = walk.next_window(self)? {
            let covers = Covers::new(&gathered.spans, &gathered.range);
            gathered.for_each_row(|key, cells| visit(key, cells, covers.at(key)))?;
        }
        Ok(())
    }

    /// No committed cell or span has a lower timestamp.
    pub fn min_timestamp(&self) -> Timestamp {
        let in_memory = self.memtables.iter().map(|view| view.memtable.min_timestamp());
        let on_disk = self.segments.iter().map(|segment| segment.summary.min_timestamp);
        in_memory.chain(on_disk).min().unwrap_or(Timestamp::MAX)
    }

    /// No cell or span has a higher timestamp.
    pub fn max_timestamp(&self) -> Timestamp {
        let in_memory = self.memtables.iter().map(|view| view.memtable.max_timestamp());
        let on_disk = self.segments.iter().map(|segment| segment.summary.max_timestamp);
        in_memory.chain(on_disk).max().unwrap_or(Timestamp::MIN)
    }

    pub fn has_spans(&self) -> bool {
        self.memtables.iter().any(MemtableView::has_spans)
            || self.segments.iter().any(|segment| segment.has_spans())
    }

    pub fn spans_reaching(&self, range: &KeyRange) -> Result<Vec<Span>> {
        let mut spans = Vec::new();

        self.memtables.iter().for_each(|view| view.spans_reaching(range, &mut spans));
        self.segments.iter().try_for_each(|segment| segment.spans_reaching(range, &mut spans))?;
        Ok(spans)
    }

    pub fn covers(&self, range: &KeyRange) -> Result<Covers> {
        Ok(Covers::new(&self.spans_reaching(range)?, range))
    }

    /// The window of one key, found through the filters.
    #[inline]
    pub fn gather_key(&self, key: &[u8]) -> Result<Gathered> {
        self.gather_key_with(key, false)
    }

    /// The same, with `every_write` that a memtable has of it or only those that a read needs.
    pub fn gather_key_with(&self, key: &[u8], every_write: bool) -> Result<Gathered> {
        let range = KeyRange { start: key.into(), end: key::after(key) };
        let spans = if self.has_spans() { self.spans_reaching(&range)? } else { Vec::new() };
        let mut gathered =
            Gathered { range, spans, memtables: SmallVec::new(), blocks: SmallVec::new() };
        let (Gathered { range, memtables, blocks, .. }, hash) =
            (&mut gathered, segment::key_hash(key));
        for rows in self.memtables.iter().filter_map(|view| view.read_key(key, every_write)) {
            memtables.push((rows, 0..1));
        }
        for (number, segment) in self.segments.iter().enumerate() {
            let index = segment.block_from(&range.start);
            if segment.blocks.get(index).is_some_and(|block| block.range.start <= range.start) {
                let block = Block::open(segment, index, true);
                if let Some(entry) = block.find(key, hash)? {
                    blocks.push(BlockSlice { segment: number, block, entries: entry..entry + 1 });
                }
            }
        }
        Ok(gathered)
    }

    /// Calls `inspect` with the reconciled row at `key` and the span that lies over it.
    pub fn with_row<T>(
        &self,
        key: &[u8],
        inspect: impl FnOnce(&Cells, Option<Deletion>) -> T,
    ) -> Result<T> {
        let gathered = self.gather_key(key)?;
        let mut cells = Cells::new();
        gathered.read_only_key(&mut cells)?;
        let cover = Covers::new(&gathered.spans, &gathered.range).at(key);
        reconcile(&mut cells, cover, &self.schema);
        Ok(inspect(&cells, cover))
    }
}

impl Gathered {
    /// The parts of its spans that lie in the window.
    pub fn clipped_spans(&self) -> impl Iterator<Item = Span> {
        let clip = |span: &Span| Span { range: span.range.intersection(&self.range), ..*span };
        self.spans.iter().map(clip).filter(|span| !span.range.is_empty())
    }

    pub fn entry_count(&self) -> usize {
        let in_memory = self.memtables.iter().map(|(_, entries)| entries.len());
        in_memory.chain(self.blocks.iter().map(|slice| slice.entries.len())).sum()
    }

    /// Appends the cells that one source has for a key.
    #[inline]
    pub fn read_cells<'a>(&'a self, holder: Holder, cells: &mut Cells<'a>) -> Result<()> {
        match holder {
            Holder::Memtable(index, entry) => Ok(self.memtables[index]
                .0
                .versions(entry)
                .try_for_each(|bytes| row::decode(bytes, cells))?),
            Holder::Block(index, entry) => self.blocks[index].block.read_cells(entry, cells),
        }
    }

    /// Appends the cells that all sources have, in the window of one key.
    pub fn read_only_key<'a>(&'a self, cells: &mut Cells<'a>) -> Result<()> {
        (0..self.memtables.len())
            .try_for_each(|index| self.read_cells(Holder::Memtable(index, 0), cells))?;
        self.blocks.iter().try_for_each(|slice| slice.block.read_cells(slice.entries.start, cells))
    }

    /// Visits all keys in order, comparing no more of them than it must.
    pub fn for_each_stretch<'a>(
        &'a self,
        mut visit: impl FnMut(Stretch<'_>) -> Result<()>,
    ) -> Result<()> {
        if let ([], [only]) = (&*self.memtables, &*self.blocks) {
            return visit(Stretch::Alone { block: 0, entries: only.entries.clone() });
        }
        let mut cursors = SmallVec::<[(&'a ByteList, Range<usize>); 4]>::new();
        cursors.extend(self.memtables.iter().map(|(rows, entries)| (&rows.keys, entries.clone())));
        for slice in &self.blocks {
            cursors.push((slice.block.keys()?, slice.entries.clone()));
        }
        let in_memory = self.memtables.len();
        let mut holders = SmallVec::<[Holder; 4]>::new();
        let mut leaders = SmallVec::<[usize; 4]>::new();
        loop {
            let (mut least, mut runner_up): (Option<&[u8]>, Option<&[u8]>) = (None, None);
            for (source, (keys, entries)) in
                cursors.iter().enumerate().filter(|(_, (_, e))| !e.is_empty())
            {
                let key = keys.get(entries.start);
                match least.map_or(std::cmp::Ordering::Less, |least| key.cmp(least)) {
                    std::cmp::Ordering::Less => {
                        runner_up = least.replace(key);
                        leaders.clear();
                        leaders.push(source);
                    }
                    std::cmp::Ordering::Equal => leaders.push(source),
                    std::cmp::Ordering::Greater => {
                        runner_up = Some(runner_up.map_or(key, |other| other.min(key)))
                    }
                }
            }
            let Some(key) = least else { return Ok(()) };
            if let [source] = *leaders
                && source >= in_memory
            {
                let (keys, entries) = &mut cursors[source];
                let start = entries.start;
                entries.start = runner_up
                    .map_or(entries.end, |bound| keys.seek_near(bound, start + 1..entries.end));
                visit(Stretch::Alone { block: source - in_memory, entries: start..entries.start })?;
                continue;
            }
            holders.clear();
            for &source in &leaders {
                let entries = &mut cursors[source].1;
                holders.push(match source.checked_sub(in_memory) {
                    None => Holder::Memtable(source, entries.start),
                    Some(block) => Holder::Block(block, entries.start),
                });
                entries.start += 1;
            }
            visit(Stretch::Key { key, holders: &holders })?;
        }
    }

    /// Visits each key with all versions of its cells, not yet reconciled.
    pub fn for_each_row<'a>(
        &'a self,
        mut visit: impl FnMut(&[u8], &mut Cells<'a>) -> Result<()>,
    ) -> Result<()> {
        let mut cells = Cells::new();
        self.for_each_stretch(|stretch| match stretch {
            Stretch::Alone { block, mut entries } => {
                let block = &self.blocks[block].block;
                let keys = block.keys()?;
                entries.try_for_each(|entry| {
                    cells.clear();
                    block.read_cells(entry, &mut cells)?;
                    visit(keys.get(entry), &mut cells)
                })
            }
            Stretch::Key { key, holders } => {
                cells.clear();
                holders.iter().try_for_each(|holder| self.read_cells(*holder, &mut cells))?;
                visit(key, &mut cells)
            }
        })
    }
}
