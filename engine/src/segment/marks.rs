//! What a block says of each entry besides its key, times and values: whether it has values,
//! and which tombstones it holds. That is all that counting needs.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::byte_list::ByteList;
use crate::cell::{Cause, Cells};
use crate::codec::Decoded;
use crate::error::Malformed;
use crate::row::Base;
use crate::schema::ColumnId;

/// The entry has a position in the value columns. Entries of tombstones alone have none.
pub(crate) const HAS_VALUES: u8 = 1;
/// It has a row marker with the entry's own times.
pub(super) const MARKER: u8 = 2;
/// Some cell has other times than the entry, or is a tombstone that no bitmap describes.
pub(crate) const IRREGULAR: u8 = 4;
pub(super) const STARTS_PARTITION: u8 = 8;
pub(crate) const STATIC: u8 = 16;

/// The entries that hold a tombstone of one column and cause, written at the entry's own times.
#[derive(Serialize, Deserialize)]
pub(crate) struct TombstoneBitmap {
    pub column: ColumnId,
    pub cause: Cause,
    /// -1 for the tombstone of a collection that was assigned.
    pub(super) timestamp_offset: i8,
    pub(super) bits: Vec<u8>,
}

impl TombstoneBitmap {
    #[inline]
    pub fn contains(&self, entry: usize) -> bool {
        self.bits[entry / 8] >> (entry % 8) & 1 == 1
    }

    #[inline]
    pub fn count(&self, entries: &Range<usize>) -> u64 {
        if entries.len() < 8 {
            return entries.clone().filter(|entry| self.contains(*entry)).count() as u64;
        }
        arrow::util::bit_chunk_iterator::UnalignedBitChunk::new(
            &self.bits,
            entries.start,
            entries.len(),
        )
        .count_ones() as u64
    }
}

#[derive(Default, Serialize)]
pub(super) struct StoredMarks {
    pub flags: Vec<u8>,
    /// Sorted by column.
    pub bitmaps: Vec<TombstoneBitmap>,
    /// By entry, its cells that the rest cannot describe. A value among them stays in its column.
    pub exceptions: Vec<(u16, Vec<u8>)>,
}

/// The same, as it is read.
#[derive(Deserialize)]
struct ReadMarks<'a> {
    flags: &'a [u8],
    bitmaps: Vec<TombstoneBitmap>,
    #[serde(borrow)]
    exceptions: Vec<(u16, &'a [u8])>,
}

pub(crate) struct ExceptionalTombstone {
    pub entry: u16,
    pub column: ColumnId,
    pub has_path: bool,
    pub cause: Cause,
}

pub(crate) struct Marks {
    pub flags: Vec<u8>,
    pub bitmaps: Vec<TombstoneBitmap>,
    /// The entries that have some, and theirs.
    exceptions: (Vec<u16>, ByteList),
    exceptional_tombstones: Vec<ExceptionalTombstone>,
    pub(super) partition_starts: Vec<u16>,
    /// For each entry and for the end, how many entries before it have values. Empty if all do.
    rows_before: Vec<u16>,
}

impl Marks {
    pub(super) fn decode(bytes: &[u8], entries: usize, rows: usize) -> Decoded<Self> {
        let ReadMarks { flags, bitmaps, exceptions } =
            postcard::from_bytes(bytes).map_err(|_| Malformed)?;
        let is_sound = flags.len() == entries
            && flags.iter().map(|flags| usize::from(flags & HAS_VALUES)).sum::<usize>() == rows
            && flags.first().is_some_and(|flags| flags & STARTS_PARTITION != 0)
            && bitmaps.iter().all(|map| map.bits.len() == entries.div_ceil(8));
        if !is_sound {
            return Err(Malformed);
        }
        let (mut exceptional_tombstones, mut cells) = (Vec::new(), Cells::new());
        for (entry, bytes) in &exceptions {
            cells.clear();
            Base::default().decode_cells(bytes, &mut cells)?;
            exceptional_tombstones.extend(cells.iter().filter_map(|cell| {
                let (cause, has_path) = (cell.deletion()?.cause, !cell.path.is_empty());
                Some(ExceptionalTombstone { entry: *entry, column: cell.column, has_path, cause })
            }));
        }
        let starts = (0..).zip(flags).filter(|(_, flags)| *flags & STARTS_PARTITION != 0);
        let partition_starts = starts.map(|(entry, _)| entry).collect();
        let mut rows_before = Vec::new();
        if rows < entries {
            let mut rows = 0;
            rows_before.push(rows);
            rows_before.extend(flags.iter().map(|flags| {
                rows += u16::from(flags & HAS_VALUES);
                rows
            }));
        }
        let (irregular, exceptions): (_, Vec<_>) = exceptions.into_iter().unzip();
        Ok(Self {
            flags: flags.into(),
            bitmaps,
            exceptions: (irregular, ByteList::of(&exceptions)),
            exceptional_tombstones,
            partition_starts,
            rows_before,
        })
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.flags.len() * (8 + self.bitmaps.len()) / 8
            + 2 * (self.partition_starts.len() + self.rows_before.len())
            + 2 * self.exceptions.0.len()
            + self.exceptions.1.memory_bytes()
            + size_of_val(self.exceptional_tombstones.as_slice())
    }

    /// The position in the value columns of the first entry from `entry` on that has values.
    #[inline]
    pub fn row_of(&self, entry: usize) -> usize {
        self.rows_before.get(entry).map_or(entry, |rows| usize::from(*rows))
    }

    pub fn entry_of(&self, row: usize) -> usize {
        match self.rows_before.partition_point(|rows| usize::from(*rows) <= row) {
            0 => row,
            after => after - 1,
        }
    }

    pub(super) fn exceptions_of(&self, entry: usize) -> &[u8] {
        let (entries, exceptions) = &self.exceptions;
        entries.binary_search(&(entry as u16)).map_or(&[], |index| exceptions.get(index))
    }

    /// The number, within the block, of an entry's partition.
    pub(super) fn partition_of(&self, entry: usize) -> usize {
        self.partition_starts.partition_point(|start| usize::from(*start) <= entry) - 1
    }

    pub fn exceptional_tombstones(&self, entries: &Range<usize>) -> &[ExceptionalTombstone] {
        let all = &self.exceptional_tombstones;
        let bound = |entry| all.partition_point(|tombstone| usize::from(tombstone.entry) < entry);
        &all[bound(entries.start)..bound(entries.end)]
    }

    pub fn has_tombstones(&self, entry: usize) -> bool {
        self.bitmaps.iter().any(|bitmap| bitmap.contains(entry))
            || !self.exceptional_tombstones(&(entry..entry + 1)).is_empty()
    }

    /// Cuts `entries` where a partition starts.
    pub fn by_partition(&self, entries: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let first = self.partition_of(entries.start) + 1;
        let starts = self.partition_starts[first..].iter().map(|start| usize::from(*start));
        let mut start = entries.start;
        let ends = starts.take_while(move |start| *start < entries.end).chain([entries.end]);
        ends.map(move |end| std::mem::replace(&mut start, end)..end)
    }
}
