//! What an `UPDATE`, a `DELETE` or an `ON CONFLICT` does to one row.

use barrow_engine::{Cause, ColumnType, Role, Schema};
use sqlparser::ast::{BinaryOperator, Expr};

use super::change::Change;
use super::run::Context;
use crate::error::{Error, Result, code};
use crate::planner::{Planner, Subject};
use crate::query::{Formula, sql_tree};
use crate::syntax;
use crate::term::Inputs;
use crate::value::Value;

pub(super) struct Update {
    pub is_delete: bool,
    changes: Vec<Change>,
    /// What the row must meet besides having the key.
    guard: Option<Formula>,
    /// Gives the last computed terms, for each row.
    values: Option<Formula>,
}

/// A formula that is true if all the conditions are, and never NULL, unless there are none.
/// Returns nothing if they take a query.
pub(super) fn bind_guard(
    conditions: Vec<&Expr>,
    subject: Subject,
    planner: &mut Planner,
) -> Result<Option<Option<Formula>>> {
    let and = |left, right| syntax::binary(left, BinaryOperator::And, right);
    let Some(all) = conditions.into_iter().cloned().reduce(and) else { return Ok(Some(None)) };
    let items = sql_tree::items([Expr::IsTrue(Expr::Nested(all.into()).into())]);
    Ok(planner.formula(items, Some(subject))?.map(Some))
}

impl Update {
    /// Its computed terms are left with the binder.
    pub fn bind(
        changes: &[syntax::Change],
        is_delete: bool,
        is_by_key: bool,
        subject: Subject,
        planner: &mut Planner,
    ) -> Result<Self> {
        let mut bound: Vec<Change> = Vec::new();
        for (target, value) in changes {
            let change =
                Change::bind(subject, target, value.as_ref(), is_by_key, &mut planner.binder)?;
            if bound.iter().any(|other| {
                other.column == change.column && (other.is_exclusive() || change.is_exclusive())
            }) {
                let message = format!("column \"{}\" is assigned twice", target.column.text);
                return Err(Error::new(code::DUPLICATE_COLUMN, message).at(target.column.at));
            }
            bound.push(change);
        }
        Ok(Self { is_delete, changes: bound, guard: None, values: None })
    }

    /// For rows that are found by their keys. Returns nothing if that takes a query.
    pub fn bind_for_keys(
        changes: &[syntax::Change],
        is_delete: bool,
        guard: Vec<&Expr>,
        subject: Subject,
        planner: &mut Planner,
    ) -> Result<Option<Self>> {
        let first = planner.binder.computed.len();
        let mut update = Self::bind(changes, is_delete, true, subject, planner)?;
        let Some(guard) = bind_guard(guard, subject, planner)? else { return Ok(None) };
        update.guard = guard;
        let own = planner.binder.computed[first..].to_vec();
        if own.iter().any(|expr| syntax::mentions_columns(expr) || syntax::has_random_values(expr))
        {
            update.values = planner.formula(sql_tree::items(own), Some(subject))?;
            planner.binder.computed.truncate(first);
            return Ok(update.values.is_some().then_some(update));
        }
        Ok(Some(update))
    }

    pub fn deletes_rows(&self) -> bool {
        self.is_delete && self.changes.is_empty()
    }

    pub fn changes_only_statics(&self, schema: &Schema) -> bool {
        !self.changes.is_empty()
            && self.changes.iter().all(|change| schema.columns[change.column].role == Role::Static)
    }

    pub fn changes_static_list(&self, schema: &Schema) -> bool {
        let mut columns = self.changes.iter().map(|change| &schema.columns[change.column]);
        columns.any(|column| {
            column.role == Role::Static && matches!(column.column_type, ColumnType::List(_))
        })
    }

    pub fn reads_row(&self, schema: &Schema) -> bool {
        self.needs_row(schema) || self.changes.iter().any(|change| change.reads(schema))
    }

    /// Whether it applies only to a row that exists.
    pub fn needs_row(&self, schema: &Schema) -> bool {
        self.guard.is_some()
            || self.values.as_ref().is_some_and(|values| !values.outputs.is_empty())
            || self.changes.iter().any(|change| change.needs_row(schema))
    }

    /// Returns the number of rows that the command tag counts: updated, or hidden by a delete.
    #[inline]
    pub fn apply(
        &self,
        context: &mut Context,
        key: &[u8],
        inputs: &Inputs,
        is_known_live: bool,
    ) -> Result<u64> {
        let needs_row = self.needs_row(&context.statement.table.schema);
        if needs_row && !is_known_live && !context.write.snapshot()?.is_live(key)? {
            return Ok(0);
        }
        let mut evaluate = |formula: &Formula| match formula.outputs.as_slice() {
            [] => formula.values(Vec::new(), inputs),
            outputs => {
                formula.values(context.write.snapshot()?.read_rows([key], outputs)?.columns, inputs)
            }
        };
        if self
            .guard
            .as_ref()
            .map(&mut evaluate)
            .transpose()?
            .is_some_and(|holds| holds != [Value::Boolean(true)])
        {
            return Ok(0);
        }
        let computed = self
            .values
            .as_ref()
            .map(evaluate)
            .transpose()?
            .map(|own| [inputs.computed, &own].concat());
        let inputs = Inputs { computed: computed.as_deref().unwrap_or(inputs.computed), ..*inputs };
        self.write(context, key, &inputs, needs_row || is_known_live)
    }

    #[inline]
    fn write(
        &self,
        context: &mut Context,
        key: &[u8],
        inputs: &Inputs,
        is_live: bool,
    ) -> Result<u64> {
        let schema = &*context.statement.table.schema;
        let has_read = is_live || self.changes.iter().any(|change| change.reads(schema));
        let (mut row, is_static_key) =
            (context.row_writer(key, has_read, inputs)?, schema.is_static_key(key));
        if self.deletes_rows() && is_static_key {
            let statics = schema.columns.iter().filter(|column| column.role == Role::Static);
            statics.for_each(|column| row.delete(column, &[], Cause::Delete));
        } else if self.deletes_rows() {
            row.delete_row(if schema.has_clustering() { 0 } else { context.span_offset });
        }
        for change in &self.changes {
            change.apply(context, key, inputs, &mut row)?;
        }
        context.note_key(key);
        let (write, static_cells, cells) = (&mut *context.write, row.cells(true), row.cells(false));
        let own_cells = if is_static_key { &static_cells } else { &cells };
        if !is_static_key && !static_cells.is_empty() {
            write.put(schema.partition_of(key), &static_cells)?;
        }
        if self.is_delete && context.counts_rows {
            return Ok(write.delete(key, own_cells, is_live)?.into());
        }
        write.put(key, own_cells)?;
        Ok(u64::from(
            !is_static_key
                || self
                    .changes
                    .iter()
                    .any(|change| schema.columns[change.column].role == Role::Static),
        ))
    }
}
