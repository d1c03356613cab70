//! How the columns that an `INSERT` or `COPY` names make up a row.

use std::sync::Arc;

use barrow_engine::{Cell, Column, Datum, Key, Role, ScalarType, ServerTime, Table};

use super::defaults::DefaultValue;
use super::row::{self, RowWriter};
use crate::error::{Error, Result, code};
use crate::planner::Planner;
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

    /// The text of a value, if it is at hand without making a [`Value`] of it.
    #[inline]
    fn text(&self, _position: usize) -> Option<&str> {
        None
    }

    /// Whether it has values for the columns that were left to their defaults too.
    #[inline]
    fn has_defaults(&self) -> bool {
        false
    }
}

/// The columns that have one, by their index.
pub(crate) type Defaults = Arc<[(usize, DefaultValue)]>;

pub(crate) struct Layout {
    pub table: Arc<Table>,
    /// The schema's index of each position: those of the input, and then those left to defaults.
    pub columns: Vec<usize>,
    given: usize,
    defaults: Defaults,
    /// The position of each key part. Only the partition key's, for a row of statics alone.
    key_positions: Vec<usize>,
    /// The other columns' indexes and positions, in the order in which they are stored.
    values: Vec<(usize, usize)>,
    has_statics: bool,
    /// A row of those lasts only as long as they do.
    has_counters: bool,
}

fn missing_key(column: &Column) -> Error {
    Error::new(code::NULL_NOT_ALLOWED, format!("key column \"{}\" needs a value", column.name))
}

impl Layout {
    pub fn defaults(table: &Table, planner: &Planner) -> Result<Defaults> {
        let bind = |(index, column)| {
            DefaultValue::bind(column, planner).map(|default| Some((index, default?))).transpose()
        };
        table.schema.columns.iter().enumerate().filter_map(bind).collect()
    }

    /// `given` has the schema's index of each input position.
    pub fn new(table: Arc<Table>, given: &[usize], defaults: Defaults) -> Result<Self> {
        let schema = &table.schema;
        let statics =
            given.iter().filter(|index| schema.columns[**index].role == Role::Static).count();
        let is_of_partition = |index: &usize| matches!(schema.columns[*index].role, Role::Key(position) if position < schema.partition_parts);
        let is_statics_alone = statics > 0
            && statics + given.iter().filter(|index| is_of_partition(index)).count() == given.len();
        let omitted = defaults.iter().map(|(index, _)| *index).filter(|index| {
            !given.contains(index) && (!is_statics_alone || is_of_partition(index))
        });
        let columns: Vec<_> = given.iter().copied().chain(omitted).collect();

        let mut values: Vec<_> = columns
            .iter()
            .copied()
            .zip(0..)
            .filter(|(index, _)| !schema.columns[*index].is_key())
            .collect();
        values.sort_unstable();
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
        let is_left_out = |(index, column): &(usize, &Column)| {
            column.not_null && column.role == Role::Regular && !columns.contains(index)
        };
        if !is_statics_alone
            && let Some((_, column)) = schema.columns.iter().enumerate().find(is_left_out)
        {
            let problem = format!("column \"{}\" is NOT NULL, and needs a value", column.name);
            return Err(Error::new(code::NULL_NOT_ALLOWED, problem)
                .with_hint("Give it one, or use UPDATE to change other columns of a row."));
        }
        Ok(Self {
            key_positions,
            values,
            has_statics: statics > 0,
            has_counters: super::has_counters(&table),
            columns,
            given: given.len(),
            defaults,
            table,
        })
    }

    pub fn default_of(&self, index: usize, now: ServerTime) -> Result<Option<Value>> {
        let default = self.defaults.iter().find(|(known, _)| *known == index);
        default
            .map(|(_, default)| default.evaluate(&self.table.schema.columns[index], now))
            .transpose()
    }

    #[inline(always)]
    fn with_value<T>(
        &self,
        source: &mut impl RowSource,
        position: usize,
        column: &Column,
        now: ServerTime,
        take: impl FnOnce(&Value) -> T,
    ) -> Result<T> {
        match position < self.given || source.has_defaults() {
            true => source.with_value(position, column, take),
            false => Ok(take(&self.default_of(self.columns[position], now)?.into())),
        }
    }

    /// The text at a position, if that is the stored value as it stands.
    #[inline(always)]
    fn plain_text<'s>(
        &self,
        source: &'s impl RowSource,
        position: usize,
        column: &Column,
    ) -> Option<Datum<'s>> {
        let is_plain = position < self.given
            && column.column_type.scalar() == Some(ScalarType::Text)
            && column.chars_max.is_none();
        Some(Datum::Bytes(is_plain.then(|| source.text(position))??.as_bytes()))
    }

    /// Calls `take` with the stored form of a value of one cell, which is empty for a null.
    #[inline]
    pub fn with_datum<T>(
        &self,
        source: &mut impl RowSource,
        position: usize,
        (now, skip_nulls): (ServerTime, bool),
        take: impl FnOnce(Datum) -> T,
    ) -> Result<T> {
        let column = &self.table.schema.columns[self.columns[position]];
        if let Some(text) = self.plain_text(source, position, column) {
            return Ok(take(text));
        }
        self.with_value(source, position, column, now, |value| {
            if !(skip_nulls && value.is_null()) {
                row::check_constraints(column, value)?;
            }
            Ok(value.with_datum(&column.column_type, take))
        })?
    }

    /// The value at each position.
    pub fn values(&self, source: &mut impl RowSource, now: ServerTime) -> Result<Vec<Value>> {
        let columns = self.columns.iter().map(|index| &self.table.schema.columns[*index]);
        columns
            .enumerate()
            .map(|(position, column)| self.with_value(source, position, column, now, Value::clone))
            .collect()
    }

    /// Also returns the length of its partition key.
    #[inline]
    pub fn key(&self, source: &mut impl RowSource, now: ServerTime) -> Result<(Key, usize)> {
        let (schema, mut key, mut partition_bytes) = (&*self.table.schema, Key::new(), 0);
        for (number, (part, position)) in schema.key.iter().zip(&self.key_positions).enumerate() {
            let column = &schema.columns[part.column];
            self.with_value(source, *position, column, now, |value| match value {
                Value::Null | Value::Unset => Err(missing_key(column)),
                value => {
                    row::check_constraints(column, value).map(|()| value.encode_key(part, &mut key))
                }
            })??;
            if number < schema.partition_parts {
                partition_bytes = key.len();
            }
        }
        Ok((key, partition_bytes))
    }

    /// Builds the row of a [`Self::key`], and hands `put` its static cells, if any, and then the rest.
    #[inline]
    pub fn write_row(
        &self,
        (key, partition_bytes): &(Key, usize),
        source: &mut impl RowSource,
        row: &mut RowWriter,
        (now, skip_nulls): (ServerTime, bool),
        mut put: impl FnMut(&[u8], &[Cell]) -> barrow_engine::Result<()>,
    ) -> Result<()> {
        let schema = &*self.table.schema;
        row.clear();
        if self.key_positions.len() == schema.key.len() && !self.has_counters {
            row.mark_row();
        }
        for &(index, position) in &self.values {
            let column = &schema.columns[index];
            match self.plain_text(source, position, column) {
                Some(text) => row.put(column, &[], text),
                None => self.with_value(source, position, column, now, |value| {
                    match skip_nulls && value.is_null() {
                        true => Ok(()),
                        false => row.assign(column, value),
                    }
                })??,
            }
        }
        if self.has_statics {
            put(&key[..*partition_bytes], &row.cells(true))?;
        }
        Ok(put(key, &row.cells(false))?)
    }
}
