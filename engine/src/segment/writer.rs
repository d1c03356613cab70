use std::sync::Arc;

use super::block_builder::{BlockBuilder, PackedBlock};
use super::{Footer, SpanPage, Summary};
use crate::cell::Cell;
use crate::chunk_file::{ChunkWriter, UnlistedFile};
use crate::directory::{Directory, FileKind};
use crate::error::Result;
use crate::key::KeyRange;
use crate::schema::Schema;
use crate::span::{Level, Span};

const PAGE_SPANS_MAX: usize = 512;

/// Writes one segment. Rows come in key order, and so do the spans of each level.
pub(crate) struct SegmentWriter {
    file: ChunkWriter,
    schema: Arc<Schema>,
    block_rows: usize,
    block: BlockBuilder,
    spans: [Vec<Span>; Level::COUNT],
    footer: Footer,
}

impl SegmentWriter {
    pub fn create(
        directory: &Arc<Directory>,
        schema: &Arc<Schema>,
        block_rows: usize,
    ) -> Result<Self> {
        Self::create_as(FileKind::Segment, directory, schema, block_rows)
    }

    /// A run of a sort has the same form, and is never synced.
    pub fn create_as(
        kind: FileKind,
        directory: &Arc<Directory>,
        schema: &Arc<Schema>,
        block_rows: usize,
    ) -> Result<Self> {
        let block = BlockBuilder::new(schema);
        Ok(Self {
            file: ChunkWriter::create(directory, kind)?,
            schema: schema.clone(),
            block_rows,
            footer: Footer { columns: block.column_ids(), ..Footer::default() },
            block,
            spans: Default::default(),
        })
    }

    pub fn push_row(&mut self, key: &[u8], row: &[Cell]) -> Result<()> {
        self.block.push(&self.schema, key, row);
        if self.block.len() >= self.block_rows || self.block.is_large() {
            self.end_block()?;
        }
        Ok(())
    }

    /// In place of [`Self::push_row`].
    pub fn push_block(&mut self, block: PackedBlock) -> Result<()> {
        block.write(&mut self.file).map(|block| self.footer.blocks.push(block))
    }

    /// Of the blocks that have been written.
    pub fn summary(&self) -> Summary {
        self.footer.blocks.iter().map(|block| &block.summary).fold(Summary::EMPTY, Summary::merge)
    }

    /// Whether `key` lies after every block that has been written.
    pub fn can_go_on_with(&self, key: &[u8]) -> bool {
        self.footer.blocks.last().is_none_or(|last| *last.range.end <= *key)
    }

    pub fn push_span(&mut self, span: Span) -> Result<()> {
        let level = span.level as usize;
        self.spans[level].push(span);
        if self.spans[level].len() >= self.block_rows.min(PAGE_SPANS_MAX) {
            self.end_page(level)?;
        }
        Ok(())
    }

    fn end_block(&mut self) -> Result<()> {
        if self.block.len() > 0 {
            let block = std::mem::replace(&mut self.block, BlockBuilder::new(&self.schema));
            self.push_block(block.pack()?)?;
        }
        Ok(())
    }

    fn end_page(&mut self, level: usize) -> Result<()> {
        let spans = std::mem::take(&mut self.spans[level]);
        let (Some(first), Some(last)) = (spans.first(), spans.last()) else { return Ok(()) };
        let mut summary = Summary::EMPTY;
        for span in &spans {
            summary.add_cell(&Cell::over_row(span.deletion));
        }
        let range = KeyRange { start: first.range.start.clone(), end: last.range.end.clone() };
        let extent =
            self.file.write(&postcard::to_stdvec(&spans).expect("spans are plain data"))?;
        self.footer.span_pages[level].push(SpanPage { range, summary, extent });
        Ok(())
    }

    /// Returns nothing, and leaves no file, if nothing was pushed.
    pub fn finish(mut self) -> Result<Option<UnlistedFile>> {
        self.end_block()?;
        (0..Level::COUNT).try_for_each(|level| self.end_page(level))?;
        let is_empty =
            self.footer.blocks.is_empty() && self.footer.span_pages.iter().all(Vec::is_empty);
        (!is_empty).then(|| self.file.finish(&self.footer)).transpose()
    }
}
