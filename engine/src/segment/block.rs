//! Reads one block. Each chunk is decoded when first asked for.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, UInt32Array, new_null_array};
use arrow::compute::take;

use super::key_table::KeyTable;
use super::marks::{self, Marks};
use super::parts::{Part, Parts};
use super::times::Times;
use super::{BlockInfo, Segment, filter, keys, values};
use crate::array_builder::ArrayBuilder;
use crate::arrays::Values;
use crate::bounds::Bounds;
use crate::byte_list::ByteList;
use crate::cache::CacheKey;
use crate::cell::{Cell, Cells, Life};
use crate::error::{At, Result};
use crate::key::KeyRange;
use crate::row::Base;
use crate::scalar::Datum;
use crate::schema::{ColumnId, Role};
use crate::tally::TallyMemo;
use crate::types::ColumnType;

/// With the cache full, a block is decoded whole only after this many lookups. Until then each
/// reads just what it needs, which costs about a tenth as much.
const LOOKUPS_BEFORE_DECODING: usize = 32;

#[derive(Clone)]
pub(crate) struct Block {
    segment: Arc<Segment>,
    pub index: usize,
    parts: Arc<Parts>,
    is_cached: bool,
    /// What a reader that is only passing has decoded for itself.
    own_parts: Option<Arc<OnceLock<Box<Parts>>>>,
}

impl Block {
    /// With `keep` false, what is decoded does not displace anything in the cache.
    pub fn open(segment: &Arc<Segment>, index: usize, keep: bool) -> Self {
        let cached = keep.then(|| segment.cache.get(CacheKey::Block(segment.cache_owner, index)));
        let parts = cached.flatten().unwrap_or_else(|| Arc::new(Parts::new(segment)));
        Self { segment: segment.clone(), index, parts, is_cached: keep, own_parts: None }
    }

    /// For a scan that goes through all of it. The cache then keeps only what is wanted for a
    /// second time: filling fresh memory costs more than decoding, and many scans are not repeated.
    pub fn in_passing(self) -> Self {
        Self { own_parts: Some(Arc::default()), ..self }
    }

    #[inline]
    pub fn info(&self) -> &BlockInfo {
        &self.segment.blocks[self.index]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.info().summary.entries as usize
    }

    #[inline]
    pub fn has_dropped_columns(&self) -> bool {
        self.segment.has_dropped_columns
    }

    fn row_count(&self) -> usize {
        self.info().summary.rows as usize
    }

    pub fn tallies(&self) -> &TallyMemo {
        &self.parts.tallies
    }

    /// `decode` returns the part and the memory it takes.
    #[inline]
    fn part<'a, T>(
        &'a self,
        pick: impl Fn(&'a Parts) -> &'a Part<T>,
        decode: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<&'a T> {
        let shared = pick(&self.parts);
        if let Some(part) = shared.get().or_else(|| pick(self.own_parts.as_ref()?.get()?).get()) {
            return Ok(part);
        }
        let (part, bytes) = decode()?;
        Ok(match self.own_parts.as_ref().filter(|_| !shared.want()) {
            Some(own) => {
                let own = own.get_or_init(|| {
                    self.charge(0);
                    Parts::new(&self.segment).into()
                });
                pick(own).decoded.get_or_init(|| part)
            }
            None => shared.decoded.get_or_init(|| {
                self.charge(bytes);
                part
            }),
        })
    }

    fn charge(&self, bytes: usize) {
        let total = self.parts.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if self.is_cached {
            let key = CacheKey::Block(self.segment.cache_owner, self.index);
            self.segment.cache.insert(key, self.parts.clone(), total);
        }
    }

    fn decode_keys(
        &self,
        entries: impl ExactSizeIterator<Item = usize>,
    ) -> Result<(ByteList, usize)> {
        let decode = |bytes: Vec<u8>| keys::decode(&bytes, self.len(), entries);
        let keys = self.segment.file.decode(self.info().keys, decode)?;
        let bytes = keys.memory_bytes();
        Ok((keys, bytes))
    }

    #[inline]
    pub fn keys(&self) -> Result<&ByteList> {
        self.part(|parts| &parts.keys, || self.decode_keys(0..self.len()))
    }

    /// The first key of each partition.
    fn leading_keys(&self) -> Result<&ByteList> {
        let starts = &self.marks()?.partition_starts;
        if starts.len() == self.len() {
            return self.keys();
        }
        let entries = starts.iter().map(|start| usize::from(*start));
        self.part(|parts| &parts.leading_keys, || self.decode_keys(entries))
    }

    /// The key of `entry`, or an earlier one of its partition.
    #[inline]
    pub fn key_in_partition_of(&self, entry: usize) -> Result<&[u8]> {
        let marks = self.marks()?;
        match self.parts.keys.get().is_some() || marks.partition_starts.len() == self.len() {
            true => self.key(entry),
            false => Ok(self.leading_keys()?.get(marks.partition_of(entry))),
        }
    }

    /// The index holds the first and last key, so those decode nothing.
    #[inline]
    pub fn key(&self, entry: usize) -> Result<&[u8]> {
        let KeyRange { start, end } = &self.info().range;
        Ok(match self.parts.keys.get() {
            Some(keys) => keys.get(entry),
            None if entry == 0 => start,
            None if entry == self.len() - 1 => &end[..end.len() - 1],
            None => self.keys()?.get(entry),
        })
    }

    /// The first entry at or after `bound`.
    pub fn seek(&self, bound: &[u8]) -> Result<usize> {
        let KeyRange { start, end } = &self.info().range;
        Ok(if *bound <= **start {
            0
        } else if *bound >= **end {
            self.len()
        } else {
            self.keys()?.seek(bound, 0..self.len())
        })
    }

    pub fn entries_in(&self, range: &KeyRange) -> Result<Range<usize>> {
        Ok(self.seek(&range.start)?..self.seek(&range.end)?)
    }

    /// `hash` is the [`filter::key_hash`] of `key`.
    pub fn find(&self, key: &[u8], hash: u64) -> Result<Option<usize>> {
        if let Some((table, keys)) = self.parts.key_table.get().zip(self.parts.keys.get()) {
            return Ok(table.find(keys, key, hash));
        }
        let filter = self.part(
            |parts| &parts.filter,
            || {
                self.segment
                    .file
                    .decode(self.info().filter, |bytes| Ok((bytes.clone(), bytes.len())))
            },
        )?;
        if !filter::may_contain(filter, hash) {
            return Ok(None);
        }
        if self.parts.lookups.fetch_add(1, Ordering::Relaxed) < LOOKUPS_BEFORE_DECODING
            && !self.segment.cache.has_room()
        {
            return self
                .segment
                .file
                .decode(self.info().keys, |bytes| keys::search(&bytes, self.len(), key));
        }
        let keys = self.keys()?;
        let table = self.part(
            |parts| &parts.key_table,
            || {
                let table = KeyTable::new(keys);
                let bytes = table.memory_bytes();
                Ok((table, bytes))
            },
        )?;
        Ok(table.find(keys, key, hash))
    }

    /// One row of a column that is not a key, after [`Self::find`].
    #[inline]
    pub fn value_at(&self, index: usize, row: usize) -> Result<ArrayRef> {
        if self.parts.arrays[index].get().is_none() && self.parts.key_table.get().is_none() {
            return self.read_array(index, row..row + 1);
        }
        Ok(self.array(index)?.slice(row, 1))
    }

    #[inline]
    pub fn marks(&self) -> Result<&Marks> {
        self.part(
            |parts| &parts.marks,
            || {
                let marks = self.segment.file.decode(self.info().marks, |bytes| {
                    Marks::decode(&bytes, self.len(), self.row_count())
                })?;
                let bytes = marks.memory_bytes();
                Ok((marks, bytes))
            },
        )
    }

    /// The positions in the value columns of those `entries` that have values.
    #[inline]
    pub fn rows_of(&self, entries: &Range<usize>) -> Result<Range<usize>> {
        if self.row_count() == self.len() {
            return Ok(entries.clone());
        }
        if entries.len() == self.len() {
            return Ok(0..self.row_count());
        }
        let marks = self.marks()?;
        Ok(marks.row_of(entries.start)..marks.row_of(entries.end))
    }

    #[inline]
    pub fn times(&self) -> Result<&Times> {
        self.part(
            |parts| &parts.times,
            || {
                let decode = |bytes: Vec<u8>| {
                    Times::decode(&bytes, self.len(), self.segment.entry.time_offset)
                };
                let times = self.segment.file.decode(self.info().times, decode)?;
                let bytes = times.memory_bytes();
                Ok((times, bytes))
            },
        )
    }

    fn read_values(
        &self,
        stored: usize,
        column_type: &ColumnType,
        rows: Range<usize>,
    ) -> Result<Values> {
        let word_bytes = column_type.word_bytes();
        values::read(
            &self.segment.file,
            self.info().values[stored].extent,
            self.row_count(),
            word_bytes,
            rows,
        )
    }

    #[inline]
    fn values(&self, stored: usize, column_type: &ColumnType) -> Result<&Values> {
        self.part(
            |parts| &parts.values[stored],
            || {
                let values = self.read_values(stored, column_type, 0..self.row_count())?;
                let bytes = values.memory_bytes();
                Ok((values, bytes))
            },
        )
    }

    /// Of column number `index` of the schema, if known.
    pub fn bounds(&self, index: usize) -> Option<Bounds> {
        let stored =
            self.segment.columns.binary_search(&self.segment.schema.columns[index].id).ok()?;
        self.info().values[stored].bounds
    }

    /// Column number `index` of the schema, for the entries that have values, expired or not.
    #[inline]
    pub fn array(&self, index: usize) -> Result<&ArrayRef> {
        self.part(|parts| &parts.arrays[index], || self.build_array(index))
    }

    fn build_array(&self, index: usize) -> Result<(ArrayRef, usize)> {
        let column = &self.segment.schema.columns[index];
        let array = match (
            column.role,
            &column.column_type,
            self.segment.columns.binary_search(&column.id),
        ) {
            (Role::Key(position), ..) => self.key_array(position)?,
            (_, ColumnType::Scalar(scalar_type), Ok(stored))
                if scalar_type.shares_stored_buffers() =>
            {
                return Ok((self.values(stored, &column.column_type)?.to_array(*scalar_type)?, 0));
            }
            _ => self.read_array(index, 0..self.row_count())?,
        };
        let bytes = array.get_array_memory_size();
        Ok((array, bytes))
    }

    /// Keeps nothing.
    fn read_array(&self, index: usize, rows: Range<usize>) -> Result<ArrayRef> {
        let (column, count) = (&self.segment.schema.columns[index], rows.len());
        let Ok(stored) = self.segment.columns.binary_search(&column.id) else {
            return Ok(new_null_array(&column.column_type.arrow(), count));
        };
        let values = self.read_values(stored, &column.column_type, rows)?;
        if let ColumnType::Scalar(scalar_type) = column.column_type {
            return values.to_array(scalar_type);
        }
        let (mut builder, mut cells) = (ArrayBuilder::new(&column.column_type), Cells::new());
        for row in 0..count {
            if !column.is_multi_cell {
                builder.push(values.get(row)).at(self.segment.file.path())?;
                continue;
            }
            cells.clear();
            let elements = values.get(row).map_or(&[][..], Datum::bytes);
            Base::default().decode_cells(elements, &mut cells).at(self.segment.file.path())?;
            builder.push_cells(column, cells.iter()).at(self.segment.file.path())?;
        }
        builder.finish()
    }

    fn key_array(&self, position: usize) -> Result<ArrayRef> {
        let (schema, marks) = (&self.segment.schema, self.marks()?);
        if position < schema.partition_parts && marks.partition_starts.len() < self.len() {
            let of_partitions = schema.decode_key_part(self.leading_keys()?.iter(), position)?;
            let mut partitions = Vec::with_capacity(self.row_count());
            for (entries, number) in marks.by_partition(0..self.len()).zip(0..) {
                partitions.resize(marks.row_of(entries.end), number);
            }
            return Ok(take(&of_partitions, &UInt32Array::from(partitions), None)?);
        }
        // An analytic scan needs the column and not the keys, which are several times larger.
        let decoded;
        let keys = match self.parts.keys.get() {
            Some(keys) => keys,
            None => {
                decoded = self.decode_keys(0..self.len())?.0;
                &decoded
            }
        };
        let with_values =
            keys.iter().zip(&marks.flags).filter(|(_, flags)| *flags & marks::HAS_VALUES != 0);
        schema.decode_key_part(with_values.map(|(key, _)| key), position)
    }

    /// Appends all cells of an entry.
    pub fn read_cells<'a>(&'a self, entry: usize, cells: &mut Cells<'a>) -> Result<()> {
        let (marks, times) = (self.marks()?, self.times()?);
        let (flags, base, life) = (marks.flags[entry], times.base(entry), times.life(entry));
        let value =
            |column, value| Cell { column, path: &[], timestamp: base.timestamp, life, value };
        let first = cells.len();
        let mut tombstones = marks.bitmaps.iter().filter(|map| map.contains(entry)).peekable();
        let mut push_tombstones_through = |column: ColumnId, cells: &mut Cells<'a>| {
            while let Some(map) = tombstones.next_if(|map| map.column <= column) {
                let timestamp = base.timestamp.offset(map.timestamp_offset.into());
                let life = Life::Deleted { cause: map.cause, at: base.written_at };
                cells.push(Cell { timestamp, life, ..value(map.column, Datum::Empty) });
            }
        };

        push_tombstones_through(ColumnId::ROW, cells);
        if flags & marks::MARKER != 0 {
            cells.push(value(ColumnId::MARKER, Datum::Empty));
        }
        let row = (flags & marks::HAS_VALUES != 0).then(|| marks.row_of(entry));
        for (stored, &id) in self.segment.columns.iter().enumerate() {
            push_tombstones_through(id, cells);
            let (Some(row), Some(column)) = (row, self.segment.schema.column(id)) else { continue };
            match self.values(stored, &column.column_type)?.get(row) {
                Some(elements) if column.is_multi_cell => {
                    base.decode_cells(elements.bytes(), cells).at(self.segment.file.path())?;
                }
                Some(datum) => cells.push(value(id, datum)),
                None => {}
            }
        }

        if flags & marks::IRREGULAR != 0 {
            let mut exceptions = Cells::new();
            base.decode_cells(marks.exceptions_of(entry), &mut exceptions)
                .at(self.segment.file.path())?;
            let regular = first..cells.len();
            for exception in exceptions {
                match cells[regular.clone()].binary_search_by(|cell| cell.cmp_slot(&exception)) {
                    Ok(at) => {
                        cells[first + at] = Cell { value: cells[first + at].value, ..exception }
                    }
                    Err(_) => cells.push(exception),
                }
            }
            cells[first..].sort_by(Cell::cmp_slot);
        }
        if self.has_dropped_columns() {
            cells.retain(|cell| self.segment.schema.has_column(cell.column));
        }
        Ok(())
    }
}
