use std::sync::Arc;

use super::{Chunk, Footer, HistoryEntry, HistoryFile, NewHistory, Record, Series};
use crate::cell::Cells;
use crate::chunk_file::ChunkWriter;
use crate::codec::Decoded;
use crate::directory::{Directory, FileId, FileKind};
use crate::error::Result;
use crate::key::{self, KeyRange};
use crate::row;
use crate::span::Span;
use crate::time::{ServerTime, Timestamp};

const CHUNK_BYTES: usize = 128 << 10;
const CHUNK_SPANS: usize = 1024;

/// Writes one history file. The records of each series come in key order.
pub(super) struct HistoryWriter {
    directory: Arc<Directory>,
    /// Created with the first chunk.
    file: Option<ChunkWriter>,
    /// By series, the records of the open chunk and where the last one starts.
    rows: [(Vec<u8>, usize); Series::ALL.len()],
    spans: Vec<Span>,
    footer: Footer,
    entry: HistoryEntry,
}

impl HistoryEntry {
    pub(super) const EMPTY: Self = Self {
        id: FileId(0),
        size_bytes: 0,
        first_hidden_at: ServerTime::NEVER,
        last_hidden_at: ServerTime::MIN,
        max_timestamp: Timestamp::MIN,
    };

    fn add(&mut self, at: ServerTime, timestamp: Timestamp) {
        self.first_hidden_at = self.first_hidden_at.min(at);
        self.last_hidden_at = self.last_hidden_at.max(at);
        self.max_timestamp = self.max_timestamp.max(timestamp);
    }

    pub(super) fn add_span(&mut self, span: &Span) {
        self.add(span.deletion.at, span.deletion.timestamp);
    }

    pub(super) fn add_record(&mut self, series: Series, record: &Record) -> Decoded<()> {
        self.add(record.stamp.at, Timestamp::MIN);
        if series == Series::Tombstones {
            let mut cells = Cells::new();
            row::decode(record.row, &mut cells)?;
            cells.iter().for_each(|cell| self.add(record.stamp.at, cell.timestamp));
        }
        Ok(())
    }
}

impl HistoryWriter {
    pub fn new(directory: &Arc<Directory>) -> Self {
        Self {
            directory: directory.clone(),
            file: None,
            rows: Default::default(),
            spans: Vec::new(),
            footer: Footer::default(),
            entry: HistoryEntry::EMPTY,
        }
    }

    pub fn push(&mut self, series: Series, record: &Record) -> Result<()> {
        self.entry.add_record(series, record)?;
        let (records, last) = &mut self.rows[series as usize];
        *last = records.len();
        record.encode(records);
        if records.len() >= CHUNK_BYTES { self.end_rows(series) } else { Ok(()) }
    }

    pub fn push_span(&mut self, span: Span) -> Result<()> {
        self.entry.add_span(&span);
        self.spans.push(span);
        if self.spans.len() >= CHUNK_SPANS { self.end_spans() } else { Ok(()) }
    }

    fn write(&mut self, range: KeyRange, payload: &[u8]) -> Result<Chunk> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(ChunkWriter::create(&self.directory, FileKind::History)?),
        };
        Ok(Chunk { range, extent: file.write(payload)? })
    }

    fn end_rows(&mut self, series: Series) -> Result<()> {
        let (records, last) = std::mem::take(&mut self.rows[series as usize]);
        let record_at = |offset| Record::all_in(&records[offset..]).next().transpose();
        let Some((first, last)) = record_at(0)?.zip(record_at(last)?) else { return Ok(()) };
        let range = KeyRange { start: first.key.into(), end: key::after(last.key) };
        let chunk = self.write(range, &records)?;
        self.footer.rows[series as usize].push(chunk);
        Ok(())
    }

    fn end_spans(&mut self) -> Result<()> {
        let spans = std::mem::take(&mut self.spans);
        let Some(mut range) = spans.first().map(|span| span.range.clone()) else { return Ok(()) };
        spans.iter().for_each(|span| range.widen_to(&span.range));
        let chunk =
            self.write(range, &postcard::to_stdvec(&spans).expect("spans are plain data"))?;
        self.footer.spans.push(chunk);
        Ok(())
    }

    /// Returns nothing, and leaves no file, if nothing was pushed.
    pub fn finish(mut self) -> Result<Option<NewHistory>> {
        Series::ALL.into_iter().try_for_each(|series| self.end_rows(series))?;
        self.end_spans()?;
        let Some(file) = self.file else { return Ok(None) };
        let file = file.finish(&self.footer)?;
        let entry = HistoryEntry { id: file.id, size_bytes: file.size_bytes, ..self.entry };
        Ok(Some(NewHistory { history: HistoryFile::open(&self.directory, entry)?, file }))
    }
}
