//! What tombstones hide, kept through the grace period in files that no ordinary read opens.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::cell::{Cell, Cells};
use crate::chunk_file::{ChunkReader, ChunkWriter, Extent, UnlistedFile};
use crate::codec::{Decoded, Encode, Reader};
use crate::directory::{Directory, FileId, FileKind};
use crate::error::{At, Malformed, Result};
use crate::key::{self, Key, KeyRange};
use crate::row;
use crate::span::Span;
use crate::time::ServerTime;

const CHUNK_BYTES: usize = 128 << 10;
const CELLS: u8 = 0;
const SPAN: u8 = 1;

/// What the manifest says of a history file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct HistoryEntry {
    pub id: FileId,
    pub size_bytes: u64,
    pub first_hidden_at: ServerTime,
    pub last_hidden_at: ServerTime,
}

/// Values that a tombstone hid, or tombstones that something covered or replaced.
#[derive(Debug)]
pub enum Hidden<'a> {
    Cells { key: &'a [u8], cells: &'a [Cell<'a>] },
    Span(&'a Span),
}

/// For each chunk, the keys that it concerns.
type Footer = Vec<(KeyRange, Extent)>;

pub(crate) struct HistoryWriter {
    directory: Arc<Directory>,
    /// Created with the first record.
    file: Option<ChunkWriter>,
    chunk: Vec<u8>,
    chunk_range: KeyRange,
    footer: Footer,
    first_hidden_at: ServerTime,
    last_hidden_at: ServerTime,
    scratch: Vec<u8>,
}

impl HistoryWriter {
    pub fn new(directory: &Arc<Directory>) -> Self {
        Self {
            directory: directory.clone(),
            file: None,
            chunk: Vec::new(),
            chunk_range: KeyRange::default(),
            footer: Vec::new(),
            first_hidden_at: ServerTime::NEVER,
            last_hidden_at: ServerTime(i64::MIN),
            scratch: Vec::new(),
        }
    }

    /// Grace runs from `hidden_at`.
    pub fn push(&mut self, hidden: &Hidden, hidden_at: ServerTime) -> Result<()> {
        let is_first = self.chunk.is_empty();
        self.chunk.extend_from_slice(&hidden_at.0.to_le_bytes());
        let range = match hidden {
            Hidden::Cells { key, cells } => {
                self.scratch.clear();
                row::encode(cells, &mut self.scratch);
                self.chunk.push(CELLS);
                self.chunk.put_bytes(key);
                self.chunk.put_bytes(&self.scratch);
                KeyRange { start: Key::from_slice(key), end: key::after(key) }
            }
            Hidden::Span(span) => {
                self.chunk.push(SPAN);
                self.chunk.put_bytes(&postcard::to_stdvec(span).expect("spans are plain data"));
                span.range.clone()
            }
        };
        if is_first {
            self.chunk_range = range;
        } else {
            self.chunk_range.widen_to(&range);
        }

        self.first_hidden_at = self.first_hidden_at.min(hidden_at);
        self.last_hidden_at = self.last_hidden_at.max(hidden_at);
        if self.chunk.len() >= CHUNK_BYTES { self.end_chunk() } else { Ok(()) }
    }

    fn end_chunk(&mut self) -> Result<()> {
        if self.chunk.is_empty() {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(ChunkWriter::create(&self.directory, FileKind::History)?),
        };
        self.footer.push((std::mem::take(&mut self.chunk_range), file.write(&self.chunk)?));
        self.chunk.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Option<(HistoryEntry, UnlistedFile)>> {
        self.end_chunk()?;
        let Some(file) = self.file else { return Ok(None) };
        let file = file.finish(&self.footer)?;
        let Self { first_hidden_at, last_hidden_at, .. } = self;
        Ok(Some((
            HistoryEntry {
                id: file.id,
                size_bytes: file.size_bytes,
                first_hidden_at,
                last_hidden_at,
            },
            file,
        )))
    }
}

pub(crate) fn for_each(
    directory: &Directory,
    id: FileId,
    mut visit: impl FnMut(&Hidden, ServerTime) -> Result<()>,
) -> Result<()> {
    let (file, footer): (_, Footer) = ChunkReader::open(directory, FileKind::History, id)?;
    for (_, extent) in footer {
        let chunk = file.decode(extent, Ok)?;
        let mut reader = Reader(&chunk);
        while !reader.is_empty() {
            visit_record(&mut reader, &mut visit).at(file.path())??;
        }
    }
    Ok(())
}

fn visit_record<T>(
    reader: &mut Reader,
    visit: impl FnOnce(&Hidden, ServerTime) -> T,
) -> Decoded<T> {
    let hidden_at = ServerTime(i64::from_le_bytes(reader.array()?));
    if reader.byte()? == SPAN {
        let span = postcard::from_bytes(reader.bytes()?).map_err(|_| Malformed)?;
        return Ok(visit(&Hidden::Span(&span), hidden_at));
    }
    let (key, mut cells) = (reader.bytes()?, Cells::new());
    row::decode(reader.bytes()?, &mut cells)?;
    Ok(visit(&Hidden::Cells { key, cells: &cells }, hidden_at))
}
