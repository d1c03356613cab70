//! Sorts encoded rows by key, in memory and, when that is full, through sorted runs on disk.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::chunk_file::{ChunkReader, ChunkWriter, Extent, UnlistedFile};
use crate::codec::{Decoded, Encode, Reader};
use crate::directory::FileKind;
use crate::engine::Core;
use crate::error::Result;
use crate::key::{Abbreviation, Key};

const RUN_CHUNK_BYTES: usize = 64 << 10;
const READ_AHEAD_ROWS: usize = 64;

pub(crate) struct Sorter {
    share: Share,
    /// Each row as its key and its cells, both with their lengths.
    rows: Vec<u8>,
    order: Vec<(Abbreviation, usize)>,
    /// Oldest first.
    runs: Vec<UnlistedFile>,
}

/// One sort's part of the memory for sorting.
pub(crate) struct Share {
    core: Arc<Core>,
    /// Whether it has outgrown the log, and so is among those that share the memory.
    pub is_large: bool,
}

impl Share {
    pub fn new(core: Arc<Core>) -> Self {
        Self { core, is_large: false }
    }

    /// How many bytes it may hold, unless `row_bytes` are too few to matter.
    #[inline]
    pub fn bytes_max(&mut self, row_bytes: usize) -> Option<usize> {
        let Core { budget, large_sorts, .. } = &*self.core;
        if row_bytes <= budget.logged_commit_bytes / 2 {
            return None;
        }
        if !std::mem::replace(&mut self.is_large, true) {
            large_sorts.fetch_add(1, Ordering::Relaxed);
        }
        Some(budget.sort_bytes / large_sorts.load(Ordering::Relaxed))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.core.large_sorts.fetch_sub(self.is_large.into(), Ordering::Relaxed);
    }
}

fn read_row<'a>(reader: &mut Reader<'a>) -> Decoded<(&'a [u8], &'a [u8])> {
    Ok((reader.bytes()?, reader.bytes()?))
}

impl Sorter {
    pub fn new(core: Arc<Core>) -> Self {
        Self { share: Share::new(core), rows: Vec::new(), order: Vec::new(), runs: Vec::new() }
    }

    pub fn is_large(&self) -> bool {
        self.share.is_large
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], cells: &[u8]) -> Result<()> {
        self.order.push((Abbreviation::new(key), self.rows.len()));
        self.rows.put_bytes(key);
        self.rows.put_bytes(cells);
        let Some(bytes_max) = self.share.bytes_max(self.rows.len()) else { return Ok(()) };
        if self.rows.len() + size_of_val(self.order.as_slice()) >= bytes_max {
            return self.spill();
        }
        // Growing by doubling would copy it all again and again. Only what is used takes memory.
        if self.rows.capacity() < bytes_max {
            self.rows.reserve_exact(bytes_max);
            self.order.reserve_exact(bytes_max / size_of::<(Abbreviation, usize)>());
        }
        Ok(())
    }

    fn drain_memory(&mut self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let (rows, mut order) = (std::mem::take(&mut self.rows), std::mem::take(&mut self.order));
        let row_at =
            |offset: usize| read_row(&mut Reader(&rows[offset..])).expect("written by push");
        order.sort_unstable_by_key(|(abbreviation, _)| *abbreviation);
        for alike in
            order.chunk_by_mut(|left, right| left.0 == right.0).filter(|alike| alike.len() > 1)
        {
            alike.sort_unstable_by_key(|(_, offset)| (row_at(*offset).0, *offset));
        }
        for group in order.chunks(READ_AHEAD_ROWS) {
            // Sorted rows lie scattered. Touching many at once overlaps the waits for memory.
            let touch = |sum: u8, (_, offset): &(_, usize)| {
                sum ^ rows[*offset] ^ rows.get(offset + 63).unwrap_or(&0)
            };
            std::hint::black_box(group.iter().fold(0, touch));
            group
                .iter()
                .map(|(_, offset)| row_at(*offset))
                .try_for_each(|(key, cells)| visit(key, cells))?;
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let mut file = ChunkWriter::create(&self.share.core.directory, FileKind::Run)?;
        let (mut chunk, mut extents) = (Vec::new(), Vec::new());
        self.drain_memory(|key, cells| {
            chunk.put_bytes(key);
            chunk.put_bytes(cells);
            if chunk.len() >= RUN_CHUNK_BYTES {
                extents.push(file.write(&chunk)?);
                chunk.clear();
            }
            Ok(())
        })?;
        extents.push(file.write(&chunk)?);
        self.runs.push(file.finish(&extents)?);
        Ok(())
    }

    fn drain_runs(&mut self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        self.spill()?;
        let (mut runs, mut heap) = (Vec::new(), BinaryHeap::new());
        for (number, run) in self.runs.iter().enumerate() {
            let (file, extents): (_, Vec<Extent>) =
                ChunkReader::open(&self.share.core.directory, FileKind::Run, run.id)?;
            let mut run = Run { file, extents: extents.into_iter(), chunk: Vec::new(), offset: 0 };
            heap.extend(run.peek()?.map(|key| Reverse((key, number))));
            runs.push(run);
        }
        while let Some(mut top) = heap.peek_mut() {
            let run = &mut runs[top.0.1];
            let (key, cells) = run.pop()?;
            visit(key, cells)?;
            match run.peek()? {
                Some(key) => top.0.0 = key,
                None => drop(PeekMut::pop(top)),
            }
        }
        Ok(())
    }

    /// Visits each key once, in order. Where several rows have it, `fold` takes the key and makes
    /// one of the row so far and the next that was pushed.
    pub fn finish(
        mut self,
        mut fold: impl FnMut(&[u8], &mut Vec<u8>, &[u8]) -> Decoded<()>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut held_key, mut held_row) = (Vec::new(), Vec::new());
        let take = |key: &[u8], row: &[u8]| {
            if key == held_key {
                return Ok(fold(key, &mut held_row, row)?);
            }
            if !held_key.is_empty() {
                visit(&held_key, &held_row)?;
            }
            key.clone_into(&mut held_key);
            row.clone_into(&mut held_row);
            Ok(())
        };
        if self.runs.is_empty() {
            self.drain_memory(take)?
        } else {
            self.drain_runs(take)?
        }
        if held_key.is_empty() { Ok(()) } else { visit(&held_key, &held_row) }
    }
}

struct Run {
    file: ChunkReader,
    extents: std::vec::IntoIter<Extent>,
    chunk: Vec<u8>,
    offset: usize,
}

impl Run {
    /// The next key.
    fn peek(&mut self) -> Result<Option<Key>> {
        while self.offset == self.chunk.len() {
            let Some(extent) = self.extents.next() else { return Ok(None) };
            (self.chunk, self.offset) = (self.file.decode(extent, Ok)?, 0);
        }
        Ok(Some(Reader(&self.chunk[self.offset..]).bytes()?.into()))
    }

    fn pop(&mut self) -> Decoded<(&[u8], &[u8])> {
        let mut reader = Reader(&self.chunk[self.offset..]);
        let row = read_row(&mut reader)?;
        self.offset = self.chunk.len() - reader.0.len();
        Ok(row)
    }
}
