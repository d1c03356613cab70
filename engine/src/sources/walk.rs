//! A walk cuts its key range into *windows*. In a window each segment has at most one block, and
//! each memtable a bounded number of keys, so any window is small enough to merge at once:
//!
//! ```text
//! segment A   [-- block --)[-- block --)[-- block --)
//! segment B         [------ block ------------)
//! memtable      x    x                            x
//! windows     [-----------)[-----------)[-----)[----)
//! ```

use std::ops::Range;

use smallvec::SmallVec;

use super::{BlockSlice, Gathered, Sources};
use crate::error::Result;
use crate::key::KeyRange;
use crate::memtable::MemRows;
use crate::segment::{Block, BlockInfo};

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
