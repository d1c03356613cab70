//! Runs to sorted places.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use super::gather::{Job, Shape};
use super::piece::{Piece, Place};
use crate::chunk_file::UnlistedFile;
use crate::directory::{Directory, FileKind};
use crate::error::Result;
use crate::segment::{BLOCK_BYTES_MAX, RunReader, SegmentWriter};

/// Rows in key order, each key once.
pub(super) struct Run {
    pub kind: FileKind,
    /// Absent while it is being written.
    file: Option<UnlistedFile>,
    /// The most that a block takes in memory, and a row on average in any block.
    pub block_bytes: usize,
    row_bytes: usize,
}

impl Run {
    pub fn new(kind: FileKind) -> Self {
        Self { kind, file: None, block_bytes: 0, row_bytes: 0 }
    }

    pub fn note(&mut self, job: &Job) {
        self.block_bytes = self.block_bytes.max(job.bytes);
        self.row_bytes = self.row_bytes.max(job.bytes / job.places.len());
    }

    pub fn written_by(self, writer: SegmentWriter) -> Result<Self> {
        Ok(Self { file: writer.finish()?, ..self })
    }
}

pub(super) struct Merge {
    cursors: BinaryHeap<Box<Cursor>>,
    columns: usize,
    block_rows: usize,
    jobs: usize,
    pub repeats: u64,
}

/// The next row of a run.
struct Cursor {
    /// Of the run, from the oldest.
    number: usize,
    run: Arc<RunReader>,
    block: usize,
    piece: Arc<Piece>,
    row: usize,
    /// The last job that took a row of the piece, and where that job has the piece.
    listed: Option<(usize, usize)>,
}

impl Cursor {
    #[inline]
    fn key(&self) -> &[u8] {
        self.piece.keys.get(self.row)
    }
}

/// The greatest has the least key and, of equal keys, the latest row.
impl Ord for Cursor {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.key().cmp(self.key()).then(self.number.cmp(&other.number))
    }
}

impl PartialOrd for Cursor {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor {}

impl Merge {
    /// The runs are oldest first.
    pub fn new(directory: &Directory, runs: &[Run], shape: &Shape) -> Result<Self> {
        let (mut cursors, columns) = (BinaryHeap::new(), shape.columns.len());
        for (number, Run { kind, file, row_bytes, .. }) in runs.iter().enumerate() {
            let Some(file) = file else { continue };
            let run = Arc::new(RunReader::open(directory, *kind, file.id)?);
            let first = Piece::of_run(&run, 0, columns, *row_bytes)?;
            let cursor = |piece| Cursor { number, run, block: 0, piece, row: 0, listed: None };
            cursors.extend(first.map(cursor).map(Box::new));
        }
        Ok(Self { cursors, columns, block_rows: shape.table.block_rows, jobs: 0, repeats: 0 })
    }

    pub fn next_job(&mut self) -> Result<Option<Job>> {
        let (mut pieces, mut places, mut bytes) = (Vec::new(), Vec::<Place>::new(), 0);
        self.jobs += 1;
        while let Some(mut cursor) = self.cursors.peek_mut() {
            if places.last().is_some_and(|last| last.key(&pieces) == cursor.key()) {
                self.repeats += 1;
            } else if places.len() == self.block_rows || bytes >= BLOCK_BYTES_MAX {
                break;
            } else {
                let index = match cursor.listed {
                    Some((job, index)) if job == self.jobs => index,
                    _ => {
                        pieces.push(cursor.piece.clone());
                        cursor.listed.insert((self.jobs, pieces.len() - 1)).1
                    }
                };
                places.push(Place::new(index, cursor.row));
                bytes += cursor.piece.row_bytes;
            }
            cursor.row += 1;
            if cursor.row == cursor.piece.keys.len() {
                let block = cursor.block + 1;
                match Piece::of_run(&cursor.run, block, self.columns, cursor.piece.row_bytes)? {
                    Some(piece) => {
                        (cursor.piece, cursor.block) = (piece, block);
                        (cursor.row, cursor.listed) = (0, None);
                    }
                    None => drop(PeekMut::pop(cursor)),
                }
            }
        }
        Ok((!places.is_empty()).then(|| Job { pieces: pieces.into(), places, bytes }))
    }
}
