//! Rows of text or binary, gathered into columns. Those are sorted and encoded on every core, and
//! their values are never made into cells.

use std::sync::Arc;

use arrow::array::ArrayRef;
use barrow_engine::{ArrayBuilder, ColumnLoad, Datum, ServerTime, SortedLoad};

use crate::error::Result;
use crate::meter::Meter;
use crate::write::{Layout, RowSource};

/// A piece is handed on at either.
const PIECE_ROWS: usize = 4096;
const PIECE_BYTES: usize = 1 << 20;

pub(super) struct Columns {
    load: ColumnLoad,
    /// One for each position of the layout.
    builders: Vec<ArrayBuilder>,
    rows: usize,
    bytes: usize,
    meter: Arc<Meter>,
}

impl Columns {
    pub fn new(load: ColumnLoad, meter: Arc<Meter>) -> Self {
        Self { load, builders: Vec::new(), rows: 0, bytes: 0, meter }
    }

    /// After an error the columns are uneven, and it must not be used again.
    #[inline]
    pub fn put(
        &mut self,
        layout: &Layout,
        source: &mut impl RowSource,
        (now, skip_nulls): (ServerTime, bool),
    ) -> Result<()> {
        if self.rows == 0 {
            let columns = layout.columns.iter().map(|index| &layout.table.schema.columns[*index]);
            self.builders = columns.map(|it| ColumnLoad::builder(&it.column_type)).collect();
        }
        for (position, builder) in self.builders.iter_mut().enumerate() {
            layout.with_datum(source, position, (now, skip_nulls), |datum| {
                self.bytes += size_of::<u64>() + datum.bytes().len();
                builder.push(Some(datum).filter(|datum| *datum != Datum::Empty))
            })??;
        }
        self.rows += 1;
        if self.rows == PIECE_ROWS || self.bytes >= PIECE_BYTES { self.hand_on() } else { Ok(()) }
    }

    fn hand_on(&mut self) -> Result<()> {
        let arrays: Vec<_> =
            self.builders.drain(..).map(ArrayBuilder::finish).collect::<Result<_, _>>()?;
        (self.rows, self.bytes) = (0, 0);
        self.put_arrays(&arrays)
    }

    /// As [`ColumnLoad::put`] takes them.
    pub fn put_arrays(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        Ok(self.load.put(arrays, &|| Ok(self.meter.check_running()?))?)
    }

    pub fn sort(mut self) -> Result<SortedLoad> {
        if self.rows > 0 {
            self.hand_on()?;
        }
        Ok(self.load.sort(&|| Ok(self.meter.check_running()?))?)
    }
}
