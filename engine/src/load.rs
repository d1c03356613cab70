//! Many rows in one commit, in any order and of any total size.
//!
//! Rows are sorted in memory, and spill to sorted runs when that is full. A large load commits
//! as a segment without passing through the log; a small one is an ordinary write.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use crate::catalog::FileChange;
use crate::cell::{Cell, Cells};
use crate::chunk_file::{ChunkReader, ChunkWriter, Extent, UnlistedFile};
use crate::codec::{Decoded, Encode, Reader};
use crate::directory::FileKind;
use crate::engine::Core;
use crate::error::Result;
use crate::key::{Abbreviation, Key};
use crate::reconcile::reconcile;
use crate::row::Base;
use crate::schema::Schema;
use crate::segment::{SegmentEntry, SegmentWriter};
use crate::table::Table;
use crate::tally::Counts;
use crate::time::Timestamp;
use crate::write::{self, Commit, Write};

const RUN_CHUNK_BYTES: usize = 64 << 10;
const READ_AHEAD_ROWS: usize = 64;

pub struct Load {
    core: Arc<Core>,
    table: Arc<Table>,
    /// Each row as its key and its cells, both with their lengths.
    rows: Vec<u8>,
    order: Vec<(Abbreviation, usize)>,
    /// Oldest first.
    runs: Vec<UnlistedFile>,
    repeats: u64,
    scratch: Vec<u8>,
}

fn read_row<'a>(reader: &mut Reader<'a>) -> Decoded<(&'a [u8], &'a [u8])> {
    Ok((reader.bytes()?, reader.bytes()?))
}

#[inline]
fn row_from<'a>(bytes: &'a [u8], base: Base, schema: &Schema) -> Decoded<Cells<'a>> {
    let mut cells = Cells::new();
    base.decode_cells(bytes, &mut cells)?;
    reconcile(&mut cells, None, schema);
    Ok(cells)
}

impl Load {
    pub(crate) fn new(core: Arc<Core>, table: Arc<Table>) -> Self {
        Self {
            core,
            table,
            rows: Vec::new(),
            order: Vec::new(),
            runs: Vec::new(),
            repeats: 0,
            scratch: Vec::new(),
        }
    }

    /// The cells' times are offsets from those of the commit, as if from `Base::default()`.
    /// A later row with the same key replaces this one whole.
    pub fn put(&mut self, key: &[u8], cells: &[Cell]) -> Result<()> {
        write::check_key(key)?;
        if cells.is_empty() {
            return Ok(());
        }
        self.scratch.clear();
        cells.iter().for_each(|cell| Base::default().encode_cell(cell, &mut self.scratch));
        // Growing by doubling would copy it all again and again. Only what is used takes memory.
        if self.rows.len() > self.core.budget.logged_load_bytes
            && self.rows.capacity() < self.core.budget.sort_bytes
        {
            self.rows.reserve_exact(self.core.budget.sort_bytes);
            self.order
                .reserve_exact(self.core.budget.sort_bytes / size_of::<(Abbreviation, usize)>());
        }
        self.order.push((Abbreviation::new(key), self.rows.len()));
        self.rows.put_bytes(key);
        self.rows.put_bytes(&self.scratch);
        if self.rows.len() + size_of_val(self.order.as_slice()) >= self.core.budget.sort_bytes {
            self.spill()?;
        }
        Ok(())
    }

    fn note_repeat(&mut self, key: &[u8]) {
        self.repeats += u64::from(!self.table.schema.is_static_key(key));
    }

    /// Visits the last row of each key in memory, in key order.
    fn drain(&mut self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let (mut rows, mut order) =
            (std::mem::take(&mut self.rows), std::mem::take(&mut self.order));
        let row_at =
            |offset: usize| read_row(&mut Reader(&rows[offset..])).expect("written by put");
        let cmp_keys = |left: &(Abbreviation, usize), right: &(Abbreviation, usize)| match left
            .0
            .cmp(&right.0)
        {
            std::cmp::Ordering::Equal if left.0.is_partial() => {
                row_at(left.1).0.cmp(row_at(right.1).0)
            }
            order => order,
        };
        order.sort_unstable_by_key(|(abbreviation, _)| *abbreviation);
        for alike in
            order.chunk_by_mut(|left, right| left.0 == right.0).filter(|alike| alike.len() > 1)
        {
            alike.sort_unstable_by(|left, right| cmp_keys(left, right).then(left.1.cmp(&right.1)));
        }
        for (index, entry) in order.iter().enumerate() {
            if index.is_multiple_of(READ_AHEAD_ROWS) {
                // Sorted rows lie scattered. Touching many at once overlaps the waits for memory.
                let ahead = order[index..].iter().take(READ_AHEAD_ROWS);
                std::hint::black_box(ahead.fold(0, |sum: u8, (_, offset)| {
                    sum ^ rows[*offset] ^ rows.get(offset + 63).unwrap_or(&0)
                }));
            }
            let (key, cells) = row_at(entry.1);
            match order.get(index + 1) {
                Some(next) if cmp_keys(entry, next).is_eq() => self.note_repeat(key),
                _ => visit(key, cells)?,
            }
        }
        rows.clear();
        order.clear();
        (self.rows, self.order) = (rows, order);
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let mut file = ChunkWriter::create(&self.core.directory, FileKind::Run)?;
        let (mut chunk, mut extents) = (Vec::new(), Vec::new());
        self.drain(|key, cells| {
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

    /// Visits the last row of each key in the whole load, in key order.
    fn merge(&mut self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        if self.runs.is_empty() {
            return self.drain(visit);
        }
        self.spill()?;
        (self.rows, self.order) = Default::default();
        let mut runs = Vec::new();
        // The least key is on top, and of equal keys the latest run.
        let mut heap = BinaryHeap::new();
        for (number, run) in self.runs.iter().enumerate() {
            let (file, extents): (_, Vec<Extent>) =
                ChunkReader::open(&self.core.directory, FileKind::Run, run.id)?;
            let mut run = Run { file, extents: extents.into_iter(), chunk: Vec::new(), offset: 0 };
            heap.extend(
                run.peek()?
                    .map(|key| (Reverse((Abbreviation::new(key), Key::from_slice(key))), number)),
            );
            runs.push(run);
        }
        let mut previous = Key::new();
        while let Some(mut top) = heap.peek_mut() {
            let run = &mut runs[top.1];
            let (key, cells) = run.pop()?;
            if *key == *previous {
                self.note_repeat(key);
            } else {
                visit(key, cells)?;
                previous = Key::from_slice(key);
            }
            match run.peek()? {
                Some(key) => top.0 = Reverse((Abbreviation::new(key), Key::from_slice(key))),
                None => drop(PeekMut::pop(top)),
            }
        }
        Ok(())
    }

    /// Gives up the load, and returns the tombstones that it would have made.
    pub fn preview(mut self) -> Result<Counts> {
        let (schema, mut tombstones) = (self.table.schema.clone(), Counts::default());
        self.merge(|_, bytes| {
            tombstones.add_written(&schema, &row_from(bytes, Base::default(), &schema)?);
            Ok(())
        })?;
        Ok(tombstones)
    }

    /// Stamps all rows with `timestamp`, or the default one. Also returns how many rows were
    /// replaced by a later one.
    pub fn commit(mut self, timestamp: Option<Timestamp>) -> Result<(Commit, u64)> {
        let (core, table) = (self.core.clone(), self.table.clone());
        let stamp = |base: Base| Base { timestamp: timestamp.unwrap_or(base.timestamp), ..base };
        if self.runs.is_empty() && self.rows.len() < core.budget.logged_load_bytes {
            let mut write = Write::begin(&core, &table)?;
            let base = stamp(write.base);
            self.merge(|key, bytes| write.put(key, &row_from(bytes, base, &table.schema)?))?;
            return Ok((write.commit()?, self.repeats));
        }

        let mut segment = SegmentWriter::create(&core.directory, &table.schema, table.block_rows)?;
        let mut tombstones = Counts::default();
        self.merge(|key, bytes| {
            let cells = row_from(bytes, Base::default(), &table.schema)?;
            tombstones.add_written(&table.schema, &cells);
            segment.push_row(key, &cells)
        })?;
        let file = segment.finish()?;

        let mut write = Write::begin(&core, &table)?;
        let time_offset = stamp(write.base);
        if let Some(late_writes) = &mut write.writer.late_writes {
            late_writes.note_unknown_keys(time_offset.timestamp.offset(-1));
        }
        // No crash may keep this load and lose a commit from before it.
        let seq = core.log.appended();
        core.log.sync_through(seq)?;
        let segment = file.map(|file| (SegmentEntry { id: file.id, time_offset }, file));
        core.change_files(
            &table,
            FileChange { segment, changes_reads: true, visible_from: seq, ..FileChange::default() },
        )?;
        Ok((Commit { seq, tombstones }, self.repeats))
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
    fn peek(&mut self) -> Result<Option<&[u8]>> {
        while self.offset == self.chunk.len() {
            let Some(extent) = self.extents.next() else { return Ok(None) };
            (self.chunk, self.offset) = (self.file.decode(extent, Ok)?, 0);
        }
        Ok(Some(Reader(&self.chunk[self.offset..]).bytes()?))
    }

    fn pop(&mut self) -> Decoded<(&[u8], &[u8])> {
        let mut reader = Reader(&self.chunk[self.offset..]);
        let row = read_row(&mut reader)?;
        self.offset = self.chunk.len() - reader.0.len();
        Ok(row)
    }
}
