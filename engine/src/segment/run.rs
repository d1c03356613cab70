//! Reads back the blocks of a file that a sort has spilled.

use super::{BlockInfo, Footer, keys, values};
use crate::arrays::Values;
use crate::byte_list::ByteList;
use crate::chunk_file::ChunkReader;
use crate::directory::{Directory, FileId, FileKind};
use crate::error::Result;
use crate::schema::{Column, ColumnId};

/// Every entry of a run has values, and nothing of it is cached.
pub(crate) struct RunReader {
    file: ChunkReader,
    columns: Vec<ColumnId>,
    blocks: Vec<BlockInfo>,
}

impl RunReader {
    pub fn open(directory: &Directory, kind: FileKind, id: FileId) -> Result<Self> {
        let (file, Footer { columns, blocks, .. }) = ChunkReader::open(directory, kind, id)?;
        Ok(Self { file, columns, blocks })
    }

    /// Nothing past the last block.
    pub fn keys(&self, block: usize) -> Result<Option<ByteList>> {
        let Some(BlockInfo { keys, summary, .. }) = self.blocks.get(block) else { return Ok(None) };
        let rows = summary.rows as usize;
        self.file.decode(*keys, |bytes| keys::decode(&bytes, rows, 0..rows)).map(Some)
    }

    pub fn values(&self, block: usize, column: &Column) -> Result<Values> {
        let stored =
            self.columns.binary_search(&column.id).expect("the run has the load's columns");
        let BlockInfo { values, summary, .. } = &self.blocks[block];
        let (rows, word_bytes) = (summary.rows as usize, column.column_type.word_bytes());
        values::read(&self.file, values[stored].extent, rows, word_bytes, 0..rows)
    }
}
