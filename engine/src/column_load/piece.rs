//! Some thousand rows, as their keys and columns.

use std::sync::{Arc, OnceLock};

use arrow::array::Array;
use parking_lot::Mutex;

use super::ColumnLoad;
use crate::arrays::Values;
use crate::byte_list::ByteList;
use crate::changes;
use crate::error::Result;
use crate::key::Key;
use crate::schema::{Column, Schema};
use crate::segment::RunReader;

/// What sorting takes for each row.
const ORDER_BYTES: usize = size_of::<u128>() + size_of::<Place>();

pub(super) struct Piece {
    pub keys: ByteList,
    /// On average.
    pub row_bytes: usize,
    columns: Vec<OnceLock<Values>>,
    /// The block of a run that the columns are decoded from, by whichever worker first needs them.
    block: Option<(Mutex<Arc<RunReader>>, usize)>,
}

/// A row of one of several pieces. Places sort in the order in which the rows came.
#[derive(Clone, Copy)]
pub(super) struct Place(pub u32);

impl Place {
    pub const PIECES_MAX: usize = u16::MAX as usize;

    #[inline]
    pub fn new(piece: usize, row: usize) -> Self {
        Self((piece << 16 | row) as u32)
    }

    #[inline]
    pub fn piece(self) -> usize {
        (self.0 >> 16) as usize
    }

    #[inline]
    pub fn row(self) -> usize {
        (self.0 & 0xffff) as usize
    }

    #[inline]
    pub fn key(self, pieces: &[Arc<Piece>]) -> &[u8] {
        pieces[self.piece()].keys.get(self.row())
    }
}

impl Piece {
    pub fn of_arrays(schema: &Schema, key: &[&dyn Array], values: &[&dyn Array]) -> Result<Self> {
        let rows = key[0].len();
        assert!((1..=ColumnLoad::ROWS_MAX).contains(&rows), "a piece has {rows} rows");
        let stored = |array: &&dyn Array| Values::of_array(*array).expect("it is as stored");
        let (parts, values): (Vec<_>, Vec<_>) =
            (key.iter().map(stored).collect(), values.iter().map(stored).collect());
        let mut keys =
            ByteList::with_capacity(rows, parts.iter().map(|part| rows + part.used_bytes()).sum());
        for row in 0..rows {
            let mut key = Key::new();
            for (part, values) in schema.key.iter().zip(&parts) {
                part.encode(values.slot(row), &mut key);
            }
            changes::check_key(&key)?;
            keys.push(&key);
        }
        let bytes = keys.memory_bytes() + values.iter().map(Values::used_bytes).sum::<usize>();
        let columns = values.into_iter().map(Into::into).collect();
        Ok(Self { keys, row_bytes: bytes.div_ceil(rows), columns, block: None })
    }

    /// Nothing past the run's last block.
    pub fn of_run(
        run: &Arc<RunReader>,
        block: usize,
        columns: usize,
        row_bytes: usize,
    ) -> Result<Option<Arc<Self>>> {
        Ok(run.keys(block)?.map(|keys| {
            let columns = (0..columns).map(|_| Default::default()).collect();
            Arc::new(Self { keys, row_bytes, columns, block: Some((run.clone().into(), block)) })
        }))
    }

    pub fn memory_bytes(&self) -> usize {
        // Each array has a few allocations of its own, which is most of what a tiny piece takes.
        const ARRAY_BYTES: usize = 256;
        self.keys.len() * (self.row_bytes + ORDER_BYTES) + (self.columns.len() + 1) * ARRAY_BYTES
    }

    /// `column` is the one at `position` among those that are loaded.
    #[inline]
    pub fn values(&self, position: usize, column: &Column) -> Result<&Values> {
        let slot = &self.columns[position];
        if let Some(values) = slot.get() {
            return Ok(values);
        }
        let (run, block) = self.block.as_ref().expect("a piece of arrays has all its columns");
        // Neighbouring jobs want the same block at the same time, and only one is to decode it.
        let run = run.lock();
        match slot.get() {
            Some(values) => Ok(values),
            None => run.values(*block, column).map(|values| slot.get_or_init(|| values)),
        }
    }
}
