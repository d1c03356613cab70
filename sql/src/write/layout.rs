//! How the columns that an `INSERT` or `COPY` names make up a row.

use std::sync::Arc;

use barrow_engine::{Cell, Column, Key, Role, Table};

use super::RowWriter;
use crate::error::{Error, Result, code};
use crate::value::Value;

/// Where one input row's values come from, by their position in it.
pub(crate) trait RowSource {
    /// Calls `take` with the value, in the type of `column`.
    fn with_value<T>(
        &mut self,
        position: usize,
        column: &Column,
        take: impl FnOnce(&Value) -> T,
    ) -> Result<T>;

    /// Writes the value without making a [`Value`] of it, if that is worth it, and says whether it did.
    #[inline]
    fn write_directly(&mut self, _position: usize, _column: &Column, _row: &mut RowWriter) -> bool {
        false
    }
}

pub(crate) struct Layout {
    pub table: Arc<Table>,
    /// The input position of each key part. Only the partition key's, for a row of statics alone.
    key_positions: Vec<usize>,
    /// The other columns' indexes and input positions, in the order in which they are stored.
    values: Vec<(usize, usize)>,
    has_statics: bool,
}

fn missing_key(column: &Column) -> Error {
    Error::new(code::NULL_NOT_ALLOWED, format!("key column \"{}\" needs a value", column.name))
}

impl Layout {
    /// `columns` has the schema's index of each input position.
    pub fn new(table: Arc<Table>, columns: &[usize]) -> Result<Self> {
        let schema = &table.schema;
        let mut values: Vec<_> = columns
            .iter()
            .copied()
            .zip(0..)
            .filter(|(index, _)| !schema.columns[*index].is_key())
            .collect();
        values.sort_unstable();
        let statics =
            values.iter().filter(|(index, _)| schema.columns[*index].role == Role::Static).count();
        let is_statics_alone = statics > 0 && statics + schema.partition_parts == columns.len();
        let parts =
            &schema.key[..if is_statics_alone { schema.partition_parts } else { schema.key.len() }];
        let position_of = |index: usize| {
            columns
                .iter()
                .position(|column| *column == index)
                .ok_or_else(|| missing_key(&schema.columns[index]))
        };
        let key_positions =
            parts.iter().map(|part| position_of(part.column)).collect::<Result<_>>()?;
        Ok(Self { key_positions, values, has_statics: statics > 0, table })
    }

    /// Builds one input row and hands `put` its static cells, if any, and then the rest.
    #[inline]
    pub fn write_row(
        &self,
        source: &mut impl RowSource,
        row: &mut RowWriter,
        skip_nulls: bool,
        mut put: impl FnMut(&[u8], &[Cell]) -> barrow_engine::Result<()>,
    ) -> Result<()> {
        let schema = &*self.table.schema;
        let (mut key, mut partition_bytes) = (Key::new(), 0);
        for (number, (part, position)) in schema.key.iter().zip(&self.key_positions).enumerate() {
            let column = &schema.columns[part.column];
            source.with_value(*position, column, |value| match value {
                Value::Null | Value::Unset => Err(missing_key(column)),
                value => {
                    value.encode_key(part, &mut key);
                    Ok(())
                }
            })??;
            if number < schema.partition_parts {
                partition_bytes = key.len();
            }
        }
        row.clear();
        if self.key_positions.len() == schema.key.len() {
            row.mark_row();
        }
        for &(index, position) in &self.values {
            let column = &schema.columns[index];
            if !source.write_directly(position, column, row) {
                source.with_value(position, column, |value| {
                    if !(skip_nulls && value.is_null()) {
                        row.assign(column, value);
                    }
                })?;
            }
        }
        if self.has_statics {
            put(&key[..partition_bytes], &row.cells(true))?;
        }
        Ok(put(&key, &row.cells(false))?)
    }
}
