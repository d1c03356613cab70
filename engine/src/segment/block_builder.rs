//! Turns rows into the chunks of one block.

use super::marks::{self, StoredMarks, TombstoneBitmap};
use super::{BlockInfo, ColumnChunk, Summary, encoding, filter};
use crate::arrays::ValueBuffer;
use crate::bounds::Bounds;
use crate::byte_list::ByteList;
use crate::cell::{Cell, Life};
use crate::chunk_file::ChunkWriter;
use crate::error::Result;
use crate::key::{self, Key, KeyRange};
use crate::row::Base;
use crate::scalar::{Datum, ScalarType};
use crate::schema::{ColumnId, Schema};

/// A slice decodes its columns for the whole block, so large values make for short blocks.
const CHUNK_BYTES_MAX: usize = 256 << 10;
const BLOCK_BYTES_MAX: usize = 4 << 20;

pub(super) struct BlockBuilder {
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
        let chunks = chunks.chain([self.keys.bytes.len() / 4, self.exception_bytes]);
        let (largest, total) =
            chunks.fold((0, 0), |(max, sum), bytes| (bytes.max(max), sum + bytes));
        largest > CHUNK_BYTES_MAX || total > BLOCK_BYTES_MAX
    }

    /// `row` is reconciled and not empty.
    pub fn push(&mut self, schema: &Schema, key: &[u8], row: &[Cell]) {
        let entry = self.len();
        let mut flags = self.push_key(schema, key);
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

    fn push_key(&mut self, schema: &Schema, key: &[u8]) -> u8 {
        let previous = self.keys.iter().next_back();
        let mut flags = 0;
        assert!(previous.is_none_or(|previous| previous < key), "segment keys must ascend");
        if !previous.is_some_and(|previous| key.starts_with(&previous[..self.partition_bytes])) {
            self.partition_bytes = schema.partition_of(key).len();
            flags |= marks::STARTS_PARTITION;
            if schema.has_clustering() && self.partition_bytes == key.len() {
                flags |= marks::STATIC;
            }
        }
        self.keys.push(key);
        flags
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

    pub fn write(mut self, file: &mut ChunkWriter) -> Result<BlockInfo> {
        let entries = self.len();
        self.marks.bitmaps.iter_mut().for_each(|map| map.bits.resize(entries.div_ceil(8), 0));
        let mut chunk = |encode: &dyn Fn(&mut Vec<u8>)| {
            self.scratch.clear();
            encode(&mut self.scratch);
            file.write(&self.scratch)
        };
        let range = KeyRange {
            start: Key::from_slice(self.keys.get(0)),
            end: key::after(self.keys.get(entries - 1)),
        };
        let keys = chunk(&|out| encoding::encode_keys(&self.keys, out))?;
        let filter = chunk(&|out| *out = filter::build(&self.keys))?;
        let marks =
            chunk(&|out| *out = postcard::to_stdvec(&self.marks).expect("marks are plain data"))?;
        let times = chunk(&|out| {
            for integers in [&self.timestamps, &self.lags, &self.ttls] {
                encoding::encode_integers(integers, out);
            }
        })?;
        let mut values = Vec::with_capacity(self.columns.len());
        for column in &self.columns {
            values.push(ColumnChunk {
                extent: encoding::write_values(&column.values, file)?,
                bounds: column.bounds(),
            });
        }
        Ok(BlockInfo { range, summary: self.summary, keys, filter, marks, times, values })
    }
}
