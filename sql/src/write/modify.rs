//! `UPDATE` and `DELETE`: find the keys, then write to each.

use std::sync::Arc;

use barrow_engine::{Base, Cause, ColumnType, Key, Level, Role, Table, Timestamp, Write};
use sqlparser::ast::Expr;

use super::change::Change;
use super::using::Using;
use super::{RowWriter, Written};
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::key_filter::KeyFilter;
use crate::query::Query;
use crate::response::row_values;
use crate::scope::Scope;
use crate::syntax::{self, TableRef, Target};
use crate::term::{Binder, Inputs};

pub(crate) struct Modify {
    pub table: Arc<Table>,
    pub is_delete: bool,
    /// Empty when whole rows are deleted.
    changes: Vec<Change>,
    using: Using,
    pub reach: Reach,
    /// Gives the computed terms: once, or after the key columns for each [`Reach::Selected`] row.
    pub query: Option<Query>,
}

pub(crate) enum Reach {
    /// The filter names whole keys, whether or not they exist.
    Keys(KeyFilter),
    /// The filter names stretches of keys, and each gets one tombstone.
    Spans(KeyFilter, Level),
    /// The rows that a query with the same predicate selects.
    Selected,
}

/// What the two statements have in common.
pub(crate) struct Clauses<'a> {
    pub table: &'a TableRef,
    pub is_delete: bool,
    pub changes: Vec<(&'a Target, Option<&'a Expr>)>,
    pub using: &'a syntax::Using,
    pub selection: Option<&'a Expr>,
}

impl Modify {
    /// If some expression `reads_row`, only rows that exist can be written.
    pub fn bind(
        clauses: &Clauses,
        reads_row: bool,
        scope: &Scope,
        binder: &mut Binder,
    ) -> Result<Self> {
        let table = scope.table(clauses.table)?;
        let (schema, name) = (&*table.schema, &table.name.table);
        let mut changes: Vec<Change> = Vec::new();
        for (target, value) in &clauses.changes {
            let change = Change::bind(&table, target, *value, binder)?;
            if changes.iter().any(|other| {
                other.column == change.column && (other.is_exclusive() || change.is_exclusive())
            }) {
                let message = format!("column \"{}\" is assigned twice", target.column.text);
                return Err(Error::new(code::DUPLICATE_COLUMN, message).at(target.column.at));
            }
            changes.push(change);
        }
        let using = Using::bind(clauses.using, binder)?;

        let computed_values = binder.computed.len();
        let filter = if reads_row {
            None
        } else {
            KeyFilter::bind(clauses.selection, schema, name, binder, true)?
        };
        let is_static = |change: &Change| schema.columns[change.column].role == Role::Static;
        let reach = match filter {
            Some(filter) if filter.fixed_parts == schema.key.len() => Reach::Keys(filter),
            Some(filter) if changes.is_empty() => match (filter.fixed_parts, filter.has_bounds) {
                (0, true) => Reach::Spans(filter, Level::Partitions),
                (parts, false) if parts == schema.partition_parts => {
                    Reach::Spans(filter, Level::Partition)
                }
                (parts, _) if parts >= schema.partition_parts => Reach::Spans(filter, Level::Rows),
                _ => Reach::Selected,
            },
            Some(filter)
                if (filter.fixed_parts, filter.has_bounds) == (schema.partition_parts, false)
                    && changes.iter().all(is_static) =>
            {
                Reach::Keys(filter)
            }
            _ => Reach::Selected,
        };
        if matches!(reach, Reach::Selected) {
            binder.computed.truncate(computed_values);
        }
        Ok(Self { is_delete: clauses.is_delete, changes, using, reach, query: None, table })
    }

    pub fn run(&self, execution: &Execution, commits: bool) -> Result<Written> {
        let mut write = execution.engine().write(&self.table)?;
        let once = self.query.as_ref().filter(|_| !matches!(self.reach, Reach::Selected));
        let computed = execution.computed_values(once, || write.snapshot().seq)?;
        let inputs = Inputs {
            parameters: execution.parameters,
            computed: &computed,
            now: write.base.written_at,
        };
        let mut rows = 0;
        match &self.reach {
            Reach::Keys(filter) => {
                for range in filter.ranges(&self.table.schema, &inputs)? {
                    rows += self.write_key(&mut write, &range.start, &inputs)?;
                }
            }
            Reach::Spans(filter, level) => {
                let timestamp = self.using.timestamp(&inputs)?.unwrap_or(write.base.timestamp);
                for range in filter.ranges(&self.table.schema, &inputs)? {
                    rows += write.delete_span(*level, range, timestamp)?;
                }
            }
            Reach::Selected => rows = self.write_selected(execution, &mut write, inputs)?,
        }
        Written::finish(write, rows, commits)
    }

    /// The write holds the table meanwhile, so no update is lost between reading and writing.
    fn write_selected(
        &self,
        execution: &Execution,
        write: &mut Write,
        inputs: Inputs,
    ) -> Result<u64> {
        let (schema, query) =
            (&self.table.schema, self.query.as_ref().expect("a predicate has a query"));
        let mut rows = 0;
        let mut batches = execution.start(query, write.snapshot().seq)?;
        while let Some(batch) = batches.next_batch()? {
            for index in 0..batch.num_rows() {
                let values = row_values(&batch, index);
                let (key_values, computed) = values.split_at(schema.key.len());
                let mut key = Key::new();
                // The row of a partition that has only statics has no clustering values.
                for (part, value) in
                    schema.key.iter().zip(key_values).take_while(|(_, value)| !value.is_null())
                {
                    value.coerce(ColumnType::Scalar(part.scalar_type))?.encode_key(part, &mut key);
                }
                rows += self.write_key(write, &key, &Inputs { computed, ..inputs })?;
            }
        }
        Ok(rows)
    }

    /// A write that reads first must win over what it read, however far ahead that was stamped.
    fn default_timestamp(&self, write: &mut Write, key: &[u8]) -> Result<Timestamp> {
        let mut timestamp = write.base.timestamp;
        let reads = self.query.as_ref().is_some_and(|query| query.reads(&self.table))
            || self.changes.iter().any(|change| change.reads(&self.table));
        if reads && write.snapshot().max_timestamp().next_write() > timestamp {
            for key in [key, self.table.schema.partition_of(key)] {
                let newest = write
                    .snapshot()
                    .with_row(key, |row| row.iter().map(|cell| cell.timestamp).max())?;
                timestamp = newest.map_or(timestamp, |newest| timestamp.max(newest.next_write()));
            }
        }
        Ok(timestamp)
    }

    /// Returns the number of rows that the command tag counts: updated, or hidden by a delete.
    fn write_key(&self, write: &mut Write, key: &[u8], inputs: &Inputs) -> Result<u64> {
        let (table, schema) = (&*self.table, &*self.table.schema);
        let timestamp = match self.using.timestamp(inputs)? {
            Some(timestamp) => timestamp,
            None => self.default_timestamp(write, key)?,
        };
        let ttl_seconds = if self.is_delete { 0 } else { self.using.ttl_seconds(table, inputs)? };
        let mut row =
            RowWriter::new(Base { timestamp, ..write.base }, ttl_seconds, write.base.timestamp);
        let is_static_key = schema.is_static_key(key);
        if self.changes.is_empty() && is_static_key {
            let statics = schema.columns.iter().filter(|column| column.role == Role::Static);
            statics.for_each(|column| row.delete(column, &[], Cause::Delete));
        } else if self.changes.is_empty() {
            row.delete_row();
        }
        for change in &self.changes {
            change.apply(table, key, inputs, write, &mut row)?;
        }

        let (static_cells, cells) = (row.cells(true), row.cells(false));
        let own_cells = if is_static_key { &static_cells } else { &cells };
        if !is_static_key && !static_cells.is_empty() {
            write.put(schema.partition_of(key), &static_cells)?;
        }
        match self.is_delete {
            true => Ok(write.delete(key, own_cells)?.into()),
            false => Ok(write
                .put(key, own_cells)
                .map(|()| u64::from(!is_static_key || !own_cells.is_empty()))?),
        }
    }
}
