//! Turns rows into the chunks of one block.

use super::marks::{self, StoredMarks, TombstoneBitmap};
use super::values::PackedValues;
use super::{BlockInfo, ColumnChunk, Summary, filter, integers, keys, values};
use crate::arrays::ValueBuffer;
use crate::bounds::Bounds;
use crate::byte_list::ByteList;
use crate::cell::{Cause, Cell, Deletion, Life};
use crate::chunk_file::{ChunkWriter, Packed};
use crate::error::Result;
use crate::key::{self, Key, KeyRange};
use crate::row::Base;
use crate::scalar::{Datum, ScalarType};
use crate::schema::{ColumnId, Schema};
use crate::time::{ServerTime, Timestamp};

/// A slice decodes its columns for the whole block, so large values make for short blocks.
pub(crate) const CHUNK_BYTES_MAX: usize = 256 << 10;
pub(crate) const KEY_CHUNK_BYTES_MAX: usize = 4 * CHUNK_BYTES_MAX;
pub(crate) const BLOCK_BYTES_MAX: usize = 4 << 20;

pub(crate) struct BlockBuilder {
    keys: ByteList,
    partition_bytes: usize,
    marks: StoredMarks,
    exception_bytes: usize,
    timestamps: Vec<i64>,
    /// How far each entry's server time lies from its timestamp.
    lags: Vec<i64>,
    ttls: Vec<i64>,
    columns: Vec<StoredColumn>,
    summary: Summary,
    scratch: Vec<u8>,
}

struct StoredColumn {
    id: ColumnId,
    /// A collection is stored as the encoded cells of its elements.
    is_collection: bool,
    scalar_type: Option<ScalarType>,
    values: ValueBuffer,
}

impl StoredColumn {
    fn bounds(&self) -> Option<Bounds> {
        let ValueBuffer { word_bytes, words, present, .. } = &self.values;
        let value =
            |(row, word): (usize, &i64)| present.is_valid(row).then_some(Datum::Word(*word));
        word_bytes.and(self.scalar_type).map(|scalar_type| {
            words
                .iter()
                .enumerate()
                .map(value)
                .fold(Bounds::OF_NO_ROWS, |bounds, value| bounds.with(value, scalar_type))
        })
    }
}

/// `partition_bytes` is the length of the previous key's partition key, and becomes this one's.
#[inline]
fn key_flags(
    schema: &Schema,
    previous: Option<&[u8]>,
    key: &[u8],
    partition_bytes: &mut usize,
) -> u8 {
    if let Some(previous) = previous {
        let shared = keys::common_prefix(previous, key);
        assert!(previous.get(shared) < key.get(shared), "segment keys must ascend");
        if shared >= *partition_bytes {
            return 0;
        }
    }
    *partition_bytes =
        if schema.has_clustering() { schema.partition_of(key).len() } else { key.len() };
    let is_static = schema.has_clustering() && *partition_bytes == key.len();
    marks::STARTS_PARTITION | if is_static { marks::STATIC } else { 0 }
}

impl BlockBuilder {
    pub fn new(schema: &Schema) -> Self {
        let columns =
            schema.columns.iter().filter(|column| !column.is_key()).map(|column| StoredColumn {
                id: column.id,
                is_collection: column.is_multi_cell,
                scalar_type: column.column_type.scalar(),
                values: ValueBuffer::new(column.column_type.word_bytes()),
            });
        Self {
            keys: ByteList::default(),
            partition_bytes: 0,
            marks: StoredMarks::default(),
            exception_bytes: 0,
            timestamps: Vec::new(),
            lags: Vec::new(),
            ttls: Vec::new(),
            columns: columns.collect(),
            summary: Summary::EMPTY,
            scratch: Vec::new(),
        }
    }

    pub fn column_ids(&self) -> Vec<ColumnId> {
        self.columns.iter().map(|column| column.id).collect()
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_large(&self) -> bool {
        let chunks = self.columns.iter().map(|column| column.values.items.bytes.len());
        let (largest, total) = chunks
            .chain([self.exception_bytes])
            .fold((0, self.keys.bytes.len()), |(max, sum), bytes| (bytes.max(max), sum + bytes));
        largest > CHUNK_BYTES_MAX
            || self.keys.bytes.len() > KEY_CHUNK_BYTES_MAX
            || total > BLOCK_BYTES_MAX
    }

    /// A block of whole rows that were all written at time zero. `values_of` gives the values of
    /// those columns that the rows assign, and a null among them is a tombstone if `nulls_delete`.
    pub fn of_columns(
        schema: &Schema,
        keys: ByteList,
        mut values_of: impl FnMut(ColumnId) -> Option<ValueBuffer>,
        ttl_seconds: u32,
        nulls_delete: bool,
    ) -> Self {
        let mut block = Self::new(schema);
        let (mut previous, mut partition_bytes) = (None, 0);
        block.marks.flags.extend(keys.iter().map(|key| {
            let flags = key_flags(schema, previous.replace(key), key, &mut partition_bytes);
            flags | marks::HAS_VALUES | marks::MARKER
        }));
        block.keys = keys;
        let (rows, timestamp, at) = (block.len(), Timestamp(0), ServerTime(0));
        (block.timestamps, block.lags) = (vec![0; rows], vec![0; rows]);
        block.ttls = vec![ttl_seconds.into(); rows];
        let (life, cause) = (Life::with_ttl(ttl_seconds, at), Cause::Null);
        let mut tombstones = 0;
        for StoredColumn { id, values, .. } in &mut block.columns {
            let Some(given) = values_of(*id) else {
                (0..rows).for_each(|_| values.push(None));
                continue;
            };
            *values = given;
            let present = values.present.finish_cloned();
            let Some(present) = present.filter(|present| nulls_delete && present.null_count() > 0)
            else {
                continue;
            };
            let mut bits = (!present.inner()).values()[..rows.div_ceil(8)].to_vec();
            bits[(rows - 1) / 8] &= u8::MAX >> (7 - (rows - 1) % 8);
            let bitmap = TombstoneBitmap { column: *id, cause, timestamp_offset: 0, bits };
            block.marks.bitmaps.push(bitmap);
            block.summary.add_cell(&Cell::tombstone(*id, &[], Deletion { timestamp, at, cause }));
            tombstones += present.null_count() as u64;
        }
        let (column, value) = (ColumnId::MARKER, Datum::Empty);
        block.summary.add_cell(&Cell { column, path: &[], timestamp, life, value });
        block.summary =
            Summary { entries: rows as u64, rows: rows as u64, tombstones, ..block.summary };
        block
    }

    /// `row` is reconciled and not empty.
    pub fn push(&mut self, schema: &Schema, key: &[u8], row: &[Cell]) {
        let entry = self.len();
        let previous = self.keys.iter().next_back();
        let mut flags = key_flags(schema, previous, key, &mut self.partition_bytes);
        self.keys.push(key);
        let base = Base::of(row);
        let ttl_seconds = match row.iter().find(|cell| !cell.is_deleted()).map(|cell| cell.life) {
            Some(Life::Expiring { ttl_seconds, .. }) => ttl_seconds,
            _ => 0,
        };
        let life = Life::with_ttl(ttl_seconds, base.written_at);
        self.timestamps.push(base.timestamp.0);
        self.lags.push(base.written_at.0.wrapping_sub(base.timestamp.0));
        self.ttls.push(ttl_seconds.into());

        let mut exceptions = Vec::new();
        for cell in row {
            self.summary.add_cell(cell);
            let is_regular = if cell.is_deleted() {
                self.set_tombstone_bit(entry, cell, base)
            } else {
                flags |= marks::HAS_VALUES;
                cell.timestamp == base.timestamp && cell.life == life
            };
            if !is_regular {
                flags |= marks::IRREGULAR;
                // Elements carry their times with them in their column.
                if cell.is_deleted() || cell.path.is_empty() {
                    base.encode_cell(&Cell { value: Datum::Empty, ..*cell }, &mut exceptions);
                }
            } else if cell.column == ColumnId::MARKER {
                flags |= marks::MARKER;
            }
        }
        if !exceptions.is_empty() {
            self.exception_bytes += exceptions.len();
            self.marks.exceptions.push((entry as u16, exceptions));
        }
        if flags & marks::HAS_VALUES != 0 {
            self.push_values(row, base);
            self.summary.rows += 1;
        }
        self.summary.entries += 1;
        self.marks.flags.push(flags);
    }

    /// Returns whether a bitmap can describe this tombstone.
    fn set_tombstone_bit(&mut self, entry: usize, cell: &Cell, base: Base) -> bool {
        let offset = cell.timestamp.0.wrapping_sub(base.timestamp.0);
        let Life::Deleted { cause, at } = cell.life else { return false };
        if !cell.path.is_empty() || at != base.written_at || !matches!(offset, -1 | 0) {
            return false;
        }
        let (column, timestamp_offset) = (cell.column, offset as i8);
        let bitmaps = &mut self.marks.bitmaps;
        let identity = |map: &TombstoneBitmap| (map.column, map.cause, map.timestamp_offset);
        let found = bitmaps.binary_search_by_key(&(column, cause, timestamp_offset), identity);
        let index = found.unwrap_or_else(|index| {
            bitmaps.insert(
                index,
                TombstoneBitmap { column, cause, timestamp_offset, bits: Vec::new() },
            );
            index
        });
        let bits = &mut bitmaps[index].bits;
        bits.resize(entry / 8 + 1, 0);
        bits[entry / 8] |= 1 << (entry % 8);
        true
    }

    fn push_values(&mut self, row: &[Cell], base: Base) {
        let mut cells =
            row.iter().filter(|cell| cell.column.is_declared() && !cell.is_deleted()).peekable();
        for StoredColumn { id, is_collection, values, .. } in &mut self.columns {
            let mut next = || cells.next_if(|cell| cell.column == *id);
            if !*is_collection {
                values.push(next().map(|cell| cell.value));
                continue;
            }
            self.scratch.clear();
            while let Some(element) = next() {
                base.encode_cell(element, &mut self.scratch);
            }
            values.push((!self.scratch.is_empty()).then_some(Datum::Bytes(&self.scratch)));
        }
    }

    pub fn pack(mut self) -> Result<PackedBlock> {
        let entries = self.len();
        self.marks.bitmaps.iter_mut().for_each(|map| map.bits.resize(entries.div_ceil(8), 0));
        let mut chunk = |encode: &dyn Fn(&mut Vec<u8>)| {
            self.scratch.clear();
            encode(&mut self.scratch);
            Packed::new(&self.scratch)
        };
        let values = |column: &StoredColumn| Ok((values::pack(&column.values)?, column.bounds()));
        Ok(PackedBlock {
            range: KeyRange {
                start: Key::from_slice(self.keys.get(0)),
                end: key::after(self.keys.get(entries - 1)),
            },
            summary: self.summary,
            keys: chunk(&|out| keys::encode(&self.keys, out))?,
            filter: chunk(&|out| *out = filter::build(&self.keys))?,
            marks: chunk(&|out| {
                *out = postcard::to_stdvec(&self.marks).expect("marks are plain data")
            })?,
            times: chunk(&|out| {
                for times in [&self.timestamps, &self.lags, &self.ttls] {
                    integers::encode(times, out);
                }
            })?,
            values: self.columns.iter().map(values).collect::<Result<_>>()?,
        })
    }
}

/// A block that lacks only its place in a file.
pub(crate) struct PackedBlock {
    range: KeyRange,
    summary: Summary,
    keys: Packed,
    filter: Packed,
    marks: Packed,
    times: Packed,
    values: Vec<(PackedValues, Option<Bounds>)>,
}

impl PackedBlock {
    pub(super) fn write(self, file: &mut ChunkWriter) -> Result<BlockInfo> {
        Ok(BlockInfo {
            range: self.range,
            summary: self.summary,
            keys: file.append(&self.keys)?,
            filter: file.append(&self.filter)?,
            marks: file.append(&self.marks)?,
            times: file.append(&self.times)?,
            values: (self.values.into_iter())
                .map(|(values, bounds)| Ok(ColumnChunk { extent: values.write(file)?, bounds }))
                .collect::<Result<_>>()?,
        })
    }
}
