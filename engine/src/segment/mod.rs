//! Segments: immutable, sorted, columnar files.
//!
//! A segment holds each key at most once, already reconciled, in blocks of a few thousand
//! entries. Its span tombstones lie apart, as disjoint pieces. The footer indexes both and stays
//! in memory; everything else is decoded on demand, one chunk at a time, into the cache.

mod block;
mod block_builder;
mod check;
mod filter;
mod integers;
mod key_table;
mod keys;
pub(crate) mod marks;
mod parts;
mod run;
mod times;
mod values;
mod writer;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use block::Block;
pub(crate) use block_builder::{
    BLOCK_BYTES_MAX, BlockBuilder, CHUNK_BYTES_MAX, KEY_CHUNK_BYTES_MAX, PackedBlock,
};
pub(crate) use filter::key_hash;
pub(crate) use run::RunReader;
pub(crate) use writer::SegmentWriter;

use crate::bounds::Bounds;
use crate::cache::{Cache, CacheKey, Owner};
use crate::chunk_file::{ChunkReader, Extent};
use crate::directory::{Directory, FileId, FileKind};
use crate::engine::Core;
use crate::error::{Error, Malformed, Result};
use crate::key::{Key, KeyRange};
use crate::row::Base;
use crate::schema::{ColumnId, Schema};
use crate::span::{self, Level, Span};
use crate::time::{ServerTime, Timestamp};

/// What the manifest says of a segment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SegmentEntry {
    pub id: FileId,
    /// Added to every time in the file. A bulk load learns its times only as it commits.
    pub time_offset: Base,
    /// When grace began for the oldest tombstone that one here covered or replaced, while another
    /// segment may still hold what it hid.
    pub supersedes_since: Option<ServerTime>,
}

pub(crate) struct Segment {
    pub entry: SegmentEntry,
    pub file: ChunkReader,
    pub schema: Arc<Schema>,
    /// The columns that each block has a chunk for, in order of id.
    columns: Vec<ColumnId>,
    pub blocks: Vec<BlockInfo>,
    pub span_pages: [Vec<SpanPage>; Level::COUNT],
    pub summary: Summary,
    /// If so, what its blocks say of their rows may not hold, and each is read cell by cell.
    pub has_dropped_columns: bool,
    cache: Arc<Cache>,
    cache_owner: Owner,
}

#[derive(Default, Serialize, Deserialize)]
struct Footer {
    columns: Vec<ColumnId>,
    blocks: Vec<BlockInfo>,
    span_pages: [Vec<SpanPage>; Level::COUNT],
}

impl Footer {
    /// Readers index and add up by it, and a right checksum does not show that we wrote it.
    fn is_plausible(&self) -> bool {
        let has_sane_counts = |summary: &Summary| {
            summary.rows <= summary.entries
                && summary.entries.max(summary.tombstones).max(summary.deletes) <= u32::MAX.into()
        };
        let is_whole = |block: &BlockInfo| block.values.len() == self.columns.len();
        self.blocks.iter().all(|block| is_whole(block) && has_sane_counts(&block.summary))
            && self.span_pages.iter().flatten().all(|page| has_sane_counts(&page.summary))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct BlockInfo {
    /// From the first key to just after the last.
    pub range: KeyRange,
    pub summary: Summary,
    keys: Extent,
    filter: Extent,
    marks: Extent,
    times: Extent,
    values: Vec<ColumnChunk>,
}

impl BlockInfo {
    /// What the keys, marks and times of its entries take in the file, and what their values take.
    pub fn stored_bytes(&self) -> (u64, u64) {
        let times_end = self.times.bytes().end;
        let end = self.values.last().map_or(times_end, |column| column.extent.bytes().end);
        (times_end - self.keys.bytes().start, end - times_end)
    }
}

#[derive(Serialize, Deserialize)]
struct ColumnChunk {
    extent: Extent,
    /// Only of fixed-width types.
    bounds: Option<Bounds>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SpanPage {
    pub range: KeyRange,
    summary: Summary,
    extent: Extent,
}

impl SpanPage {
    pub fn stored_bytes(&self) -> u64 {
        let bytes = self.extent.bytes();
        bytes.end - bytes.start
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub entries: u64,
    /// Entries with values.
    pub rows: u64,
    /// Not counting expired cells.
    pub tombstones: u64,
    /// Those that a `DELETE` made.
    pub deletes: u64,
    pub min_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    pub first_expiry: ServerTime,
    /// Never, if some value has no TTL.
    pub last_expiry: ServerTime,
    pub first_deletion: ServerTime,
    pub last_deletion: ServerTime,
}

impl Summary {
    pub const EMPTY: Self = Self {
        entries: 0,
        rows: 0,
        tombstones: 0,
        deletes: 0,
        min_timestamp: Timestamp::MAX,
        max_timestamp: Timestamp::MIN,
        first_expiry: ServerTime::NEVER,
        last_expiry: ServerTime::MIN,
        first_deletion: ServerTime::NEVER,
        last_deletion: ServerTime::MIN,
    };

    /// When grace begins for the first of its cells.
    pub fn first_end(&self) -> ServerTime {
        self.first_expiry.min(self.first_deletion)
    }

    pub fn last_end(&self) -> ServerTime {
        self.last_expiry.max(self.last_deletion)
    }

    pub fn merge(self, other: &Self) -> Self {
        Self {
            entries: self.entries + other.entries,
            rows: self.rows + other.rows,
            tombstones: self.tombstones + other.tombstones,
            deletes: self.deletes + other.deletes,
            min_timestamp: self.min_timestamp.min(other.min_timestamp),
            max_timestamp: self.max_timestamp.max(other.max_timestamp),
            first_expiry: self.first_expiry.min(other.first_expiry),
            last_expiry: self.last_expiry.max(other.last_expiry),
            first_deletion: self.first_deletion.min(other.first_deletion),
            last_deletion: self.last_deletion.max(other.last_deletion),
        }
    }

    #[inline]
    pub fn add_cell(&mut self, cell: &crate::cell::Cell) {
        self.min_timestamp = self.min_timestamp.min(cell.timestamp);
        self.max_timestamp = self.max_timestamp.max(cell.timestamp);
        match cell.deletion() {
            Some(deletion) => {
                self.tombstones += 1;
                self.deletes += u64::from(!deletion.cause.is_incidental());
                self.first_deletion = self.first_deletion.min(deletion.at);
                self.last_deletion = self.last_deletion.max(deletion.at);
            }
            None => {
                self.first_expiry = self.first_expiry.min(cell.life.ends_at());
                self.last_expiry = self.last_expiry.max(cell.life.ends_at());
            }
        }
    }

    fn shift(&mut self, offset: Base) {
        self.min_timestamp = self.min_timestamp.offset(offset.timestamp.0);
        self.max_timestamp = self.max_timestamp.offset(offset.timestamp.0);
        let Self { first_expiry, last_expiry, first_deletion, last_deletion, .. } = self;
        for time in [first_expiry, last_expiry, first_deletion, last_deletion] {
            if ![ServerTime::MIN, ServerTime::NEVER].contains(time) {
                time.0 = time.0.saturating_add(offset.written_at.0);
            }
        }
    }
}

impl Segment {
    pub fn open(
        directory: &Directory,
        entry: SegmentEntry,
        schema: &Arc<Schema>,
        cache: &Arc<Cache>,
    ) -> Result<Arc<Self>> {
        let (file, footer) = ChunkReader::open(directory, FileKind::Segment, entry.id)?;
        if !Footer::is_plausible(&footer) {
            return Err(Error::corrupt(file.path(), "its index is not that of a segment"));
        }
        let Footer { columns, mut blocks, mut span_pages } = footer;
        span_pages.iter_mut().flatten().for_each(|page| page.summary.shift(entry.time_offset));
        blocks.iter_mut().for_each(|block| block.summary.shift(entry.time_offset));
        let summary = (blocks.iter().map(|block| &block.summary))
            .chain(span_pages.iter().flatten().map(|page| &page.summary))
            .fold(Summary::EMPTY, Summary::merge);
        let (schema, cache) = (schema.clone(), cache.clone());
        let has_dropped_columns = columns.iter().any(|column| !schema.has_column(*column));
        Ok(Arc::new(Self {
            entry,
            file,
            schema,
            columns,
            blocks,
            span_pages,
            summary,
            has_dropped_columns,
            cache,
            cache_owner: Owner::new(),
        }))
    }

    pub fn reopen(
        &self,
        core: &Core,
        schema: &Arc<Schema>,
        time_offset: Base,
    ) -> Result<Arc<Self>> {
        Self::open(&core.directory, SegmentEntry { time_offset, ..self.entry }, schema, &self.cache)
    }

    pub fn has_spans(&self) -> bool {
        self.span_pages.iter().any(|pages| !pages.is_empty())
    }

    /// The index of the first block that ends after `bound`.
    #[inline]
    pub fn block_from(&self, bound: &Key) -> usize {
        self.blocks.partition_point(|block| block.range.end <= *bound)
    }

    /// The indexes of the blocks that overlap `range`.
    pub fn blocks_in(&self, range: &KeyRange) -> std::ops::Range<usize> {
        let first = self.block_from(&range.start);
        first..first + self.blocks[first..].partition_point(|block| block.range.start < range.end)
    }

    /// Appends the spans that reach `range`.
    pub fn spans_reaching(&self, range: &KeyRange, spans: &mut Vec<Span>) -> Result<()> {
        for (level, pages) in (0..).zip(&self.span_pages) {
            let first = pages.partition_point(|page| page.range.end < range.start);
            for index in
                (first..pages.len()).take_while(|index| pages[*index].range.start < range.end)
            {
                spans.extend_from_slice(span::reaching(&self.span_page(level, index)?, range));
            }
        }
        Ok(())
    }

    fn span_page(&self, level: u8, index: usize) -> Result<Arc<Vec<Span>>> {
        let key = CacheKey::Spans(self.cache_owner, level, index);
        if let Some(spans) = self.cache.get(key) {
            return Ok(spans);
        }
        let extent = self.span_pages[usize::from(level)][index].extent;
        let (mut spans, bytes): (Vec<Span>, _) = self.file.decode(extent, |bytes| {
            Ok((postcard::from_bytes(&bytes).map_err(|_| Malformed)?, bytes.len()))
        })?;
        let Base { timestamp, written_at } = self.entry.time_offset;
        for Span { deletion, .. } in &mut spans {
            deletion.timestamp = deletion.timestamp.offset(timestamp.0);
            deletion.at.0 += written_at.0;
        }
        let bytes = bytes + size_of_val(spans.as_slice());
        let spans = Arc::new(spans);
        self.cache.insert(key, spans.clone(), bytes);
        Ok(spans)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        (0..self.blocks.len())
            .for_each(|index| self.cache.remove(CacheKey::Block(self.cache_owner, index)));
    }
}
