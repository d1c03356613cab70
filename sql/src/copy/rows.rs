//! Rows as the protocol and binary `COPY` both have them: a count, and each value after its length.

use arrow::array::RecordBatch;
use arrow::buffer::NullBuffer;
use smallvec::SmallVec;

use crate::postgres::{BinaryColumn, with_length};
use crate::value::TextColumn;

/// Writes straight from the Arrow arrays.
pub struct RowEncoder<'a>(SmallVec<[(Option<&'a NullBuffer>, Column<'a>); 8]>);

enum Column<'a> {
    Text(TextColumn<'a>),
    Binary(BinaryColumn<'a>),
}

impl<'a> RowEncoder<'a> {
    #[inline]
    pub fn new(batch: &'a RecordBatch, is_binary: impl Fn(usize) -> bool) -> Self {
        let columns =
            batch.columns().iter().enumerate().map(|(index, array)| match is_binary(index) {
                true => (
                    array.nulls(),
                    Column::Binary(BinaryColumn::new(array, batch.schema_ref().field(index))),
                ),
                false => (array.nulls(), Column::Text(TextColumn::new(array))),
            });
        Self(columns.collect())
    }

    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.0.len() as u16).to_be_bytes());
        for (nulls, column) in &self.0 {
            match column {
                _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => {
                    out.extend_from_slice(&(-1i32).to_be_bytes())
                }
                Column::Text(column) => with_length(out, 0, |out| column.write(row, out)),
                Column::Binary(column) => with_length(out, 0, |out| column.write(row, out)),
            }
        }
    }
}
