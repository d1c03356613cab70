//! One window of several sources, visited in key order.

use std::ops::Range;

use smallvec::SmallVec;

use crate::byte_list::ByteList;
use crate::cell::Cells;
use crate::error::Result;
use crate::key::KeyRange;
use crate::memtable::MemRows;
use crate::row;
use crate::segment::Block;
use crate::span::Span;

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
