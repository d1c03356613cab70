//! Reading several history files at once, in key order, with one chunk of each in memory.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use super::{Chunk, Footer, HistoryEntry, HistoryFile, Record, Series};
use crate::cell::Cells;
use crate::codec::Reader;
use crate::error::{At, Error, Malformed, Result};
use crate::key::Key;
use crate::row;
use crate::span::Span;

/// Goes through the keys once, in ascending order.
#[derive(Default)]
pub(super) struct HistoryReader {
    cursors: Vec<Cursor>,
    /// Those not read yet, with the one that starts first at the end.
    span_chunks: Vec<(Arc<HistoryFile>, Chunk)>,
}

/// A place in one series of one file.
struct Cursor {
    file: Arc<HistoryFile>,
    series: Series,
    unread: VecDeque<Chunk>,
    records: Vec<u8>,
    offset: usize,
}

impl Cursor {
    fn next_key(&self) -> Option<&[u8]> {
        let loaded = Reader(&self.records[self.offset..]).bytes().ok();
        loaded.or_else(|| self.unread.front().map(|chunk| &*chunk.range.start))
    }

    /// Moves to the first record at or after `bound`.
    fn seek(&mut self, bound: &[u8]) -> Result<()> {
        while self.next_key().is_some_and(|key| key < bound) {
            if self.offset < self.records.len()
                || self.unread.pop_front_if(|chunk| *chunk.range.end <= *bound).is_none()
            {
                self.pop()?;
            }
        }
        Ok(())
    }

    fn pop(&mut self) -> Result<Record<'_>> {
        if self.offset == self.records.len()
            && let Some(chunk) = self.unread.pop_front()
        {
            (self.records, self.offset) = (self.file.file.decode(chunk.extent, Ok)?, 0);
        }
        let mut reader = Reader(&self.records[self.offset..]);
        let record = Record::decode(&mut reader).at(self.file.file.path())?;
        self.offset = self.records.len() - reader.0.len();
        Ok(record)
    }
}

impl HistoryReader {
    /// Reads the spans, and the records of these series.
    pub fn new<'a>(
        files: impl IntoIterator<Item = &'a Arc<HistoryFile>>,
        wanted: &[Series],
    ) -> Result<Self> {
        let mut reader = Self::default();
        for file in files {
            let Footer { rows, spans } = file.file.footer()?;
            for (series, chunks) in Series::ALL.into_iter().zip(rows) {
                if wanted.contains(&series) && !chunks.is_empty() {
                    let (file, unread) = (file.clone(), chunks.into());
                    reader.cursors.push(Cursor {
                        file,
                        series,
                        unread,
                        records: vec![],
                        offset: 0,
                    });
                }
            }
            reader.span_chunks.extend(spans.into_iter().map(|chunk| (file.clone(), chunk)));
        }
        reader.span_chunks.sort_by_key(|(_, chunk)| Reverse(chunk.range.start.clone()));
        Ok(reader)
    }

    pub fn is_finished(&self) -> bool {
        self.span_chunks.is_empty() && self.cursors.iter().all(|cursor| cursor.next_key().is_none())
    }

    /// Passes over the records before `bound`.
    pub fn seek(&mut self, bound: &[u8]) -> Result<()> {
        self.cursors.iter_mut().try_for_each(|cursor| cursor.seek(bound))
    }

    /// The next key that has a record, if it lies before `bound`.
    pub fn key_before(&self, bound: &[u8]) -> Option<Key> {
        let least = self.cursors.iter().filter_map(Cursor::next_key).min();
        least.filter(|key| *key < bound).map(Key::from)
    }

    pub fn for_each_at(
        &mut self,
        key: &[u8],
        mut visit: impl FnMut(Series, &Record) -> Result<()>,
    ) -> Result<()> {
        for cursor in &mut self.cursors {
            cursor.seek(key)?;
            while cursor.next_key() == Some(key) {
                visit(cursor.series, &cursor.pop()?)?;
            }
        }
        Ok(())
    }

    /// Replaces `records` with those of `key`.
    pub fn copy_at(&mut self, key: &[u8], records: &mut Vec<u8>) -> Result<()> {
        records.clear();
        self.for_each_at(key, |_, record| {
            record.encode(records);
            Ok(())
        })
    }

    /// Some spans not read before. Once there are no more, all that lie over `key` have been read.
    pub fn spans_near(&mut self, key: &[u8]) -> Result<Option<Vec<Span>>> {
        while let Some((file, chunk)) =
            self.span_chunks.pop_if(|(_, chunk)| *chunk.range.start <= *key)
        {
            if *key < *chunk.range.end {
                return file.spans_of(&chunk).map(Some);
            }
        }
        Ok(None)
    }

    pub fn for_each_span(self, mut visit: impl FnMut(Span) -> Result<()>) -> Result<()> {
        let mut chunks = self.span_chunks.iter().rev();
        chunks.try_for_each(|(file, chunk)| {
            file.spans_of(chunk)?.into_iter().try_for_each(&mut visit)
        })
    }
}

impl HistoryFile {
    fn spans_of(&self, chunk: &Chunk) -> Result<Vec<Span>> {
        self.file.decode(chunk.extent, |bytes| postcard::from_bytes(&bytes).map_err(|_| Malformed))
    }

    /// Reads all of it, and holds it against its index and the manifest.
    pub fn check(&self, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        let (footer, path): (Footer, _) = (self.file.footer()?, self.file.path());
        let require =
            |holds: bool, problem| holds.then_some(()).ok_or(Error::corrupt(path, problem));
        let (id, size_bytes) = (self.entry.id, self.file.size_bytes);
        let mut found = HistoryEntry { id, size_bytes, ..HistoryEntry::EMPTY };
        for (series, chunks) in Series::ALL.into_iter().zip(&footer.rows) {
            let mut previous = Key::new();
            for chunk in chunks {
                go_on()?;
                let (records, mut is_in_order) = (self.file.decode(chunk.extent, Ok)?, true);
                for record in Record::all_in(&records) {
                    let record = record.at(path)?;
                    if !record.row.is_empty() {
                        row::decode(record.row, &mut Cells::new()).at(path)?;
                    }
                    found.add_record(series, &record).at(path)?;
                    is_in_order &= *previous <= *record.key && chunk.range.contains(record.key);
                    previous = record.key.into();
                }
                require(is_in_order, "its keys are out of order")?;
            }
        }
        for chunk in &footer.spans {
            let spans = self.spans_of(chunk)?;
            spans.iter().for_each(|span| found.add_span(span));
            let is_indexed = spans.iter().all(|span| chunk.range.includes(&span.range));
            require(is_indexed, "its index leaves out a range tombstone")?;
        }
        require(found == self.entry, "it is not the file that the manifest describes")
    }
}
