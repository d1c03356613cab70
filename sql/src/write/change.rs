//! One item of an `UPDATE`'s `SET` list, or of a `DELETE`'s column list.

use barrow_engine::{Cause, Column, ColumnType, Key, Role, ScalarType, Table, Write};
use sqlparser::ast::{BinaryOperator, Expr};

use super::RowWriter;
use super::row::element_path;
use crate::error::{Error, Result, code};
use crate::key_filter::column_named;
use crate::scope;
use crate::syntax::Target;
use crate::term::{Binder, Inputs, Term};
use crate::value::Value;

pub(super) struct Change {
    pub column: usize,
    action: Action,
}

enum Action {
    Assign(Term),
    Add {
        elements: Term,
        at_front: bool,
    },
    Remove(Term),
    /// Without a value, deletes the element.
    SetElement {
        selector: Term,
        value: Option<Term>,
    },
    Delete,
}

/// What picks an element: itself, its key, or its index from zero.
fn selector_type(column_type: ColumnType) -> ScalarType {
    match column_type {
        ColumnType::Set(selector) | ColumnType::Map(selector, _) => selector,
        ColumnType::List(_) | ColumnType::Scalar(_) => ScalarType::Int,
    }
}

/// What `c - ...` takes: elements, or a map's keys.
fn removal_type(column_type: ColumnType) -> ColumnType {
    if let ColumnType::Map(key, _) = column_type { ColumnType::Set(key) } else { column_type }
}

impl Change {
    /// `target = value` or, without a value, `DELETE target`.
    pub fn bind(
        table: &Table,
        target: &Target,
        value: Option<&Expr>,
        binder: &mut Binder,
    ) -> Result<Self> {
        let index = scope::column(table, &target.column)?;
        let column = &table.schema.columns[index];
        let invalid = |message: &str| {
            Error::new(code::INVALID_STATEMENT, format!("\"{}\" {message}", column.name))
                .at(target.column.at)
        };
        let mut bind = |expr, target| {
            binder.bind(expr, target).map_err(|error| super::in_column(error, column))
        };
        let is_itself = |expr| column_named(expr, &table.schema, &table.name.table) == Some(index);
        let column_type = column.column_type;
        let action = match (&target.element, value, column_type) {
            _ if column.is_key() => {
                return Err(
                    invalid("is a key column").with_hint("Delete the row and insert a new one.")
                );
            }
            (Some(_), _, ColumnType::Scalar(_)) => return Err(invalid("is not a collection")),
            (Some(_), Some(_), ColumnType::Set(_)) => {
                return Err(invalid("is a set").with_hint("Add to it with s = s + {...}."));
            }
            (Some(selector), value, _) => Action::SetElement {
                selector: bind(selector, ColumnType::Scalar(selector_type(column_type)))?,
                value: value
                    .map(|value| bind(value, ColumnType::Scalar(column_type.cell_type())))
                    .transpose()?,
            },
            (None, None, _) => Action::Delete,
            (None, Some(Expr::BinaryOp { left, op, right }), _)
                if column_type.is_collection() && (is_itself(left) || is_itself(right)) =>
            {
                match (op, is_itself(left)) {
                    (BinaryOperator::Plus | BinaryOperator::StringConcat, at_end) => Action::Add {
                        elements: bind(if at_end { right } else { left }, column_type)?,
                        at_front: !at_end,
                    },
                    (BinaryOperator::Minus, true) => {
                        Action::Remove(bind(right, removal_type(column_type))?)
                    }
                    _ => {
                        return Err(invalid("is a collection")
                            .with_hint("Use c = c + ..., c = ... + c or c = c - ...."));
                    }
                }
            }
            (None, Some(value), _) => Action::Assign(bind(value, column_type)?),
        };
        Ok(Self { column: index, action })
    }

    /// Whether it decides the whole column, so that no other change may name it.
    pub fn is_exclusive(&self) -> bool {
        matches!(self.action, Action::Assign(_))
    }

    /// Whether it must read the row first, as what changes a list by position or value does.
    pub fn reads(&self, table: &Table) -> bool {
        matches!(table.schema.columns[self.column].column_type, ColumnType::List(_))
            && matches!(self.action, Action::Remove(_) | Action::SetElement { .. })
    }

    pub fn apply(
        &self,
        table: &Table,
        key: &[u8],
        inputs: &Inputs,
        write: &mut Write,
        row: &mut RowWriter,
    ) -> Result<()> {
        let column = &table.schema.columns[self.column];
        let key = if column.role == Role::Static { table.schema.partition_of(key) } else { key };
        self.apply_to(column, key, inputs, write, row)
            .map_err(|error| super::in_column(error, column))
    }

    fn apply_to(
        &self,
        column: &Column,
        key: &[u8],
        inputs: &Inputs,
        write: &mut Write,
        row: &mut RowWriter,
    ) -> Result<()> {
        let column_type = column.column_type;
        let is_list = matches!(column_type, ColumnType::List(_));
        match &self.action {
            Action::Assign(value) => row.assign(column, &*value.evaluate_as(column_type, inputs)?),
            Action::Delete => row.delete(column, &[], Cause::Delete),
            Action::Add { elements, at_front } => {
                row.add(column, &*elements.evaluate_as(column_type, inputs)?, *at_front)
            }
            Action::Remove(elements) => {
                let Value::List(elements) =
                    &*elements.evaluate_as(removal_type(column_type), inputs)?
                else {
                    return Ok(());
                };
                let paths = match is_list {
                    true => list_paths(write, key, column, |datum| {
                        elements.iter().any(|value| value.with_datum(|value| value == datum))
                    })?,
                    false => elements
                        .iter()
                        .map(|element| element_path(element, selector_type(column_type)))
                        .collect(),
                };
                paths.iter().for_each(|path| row.delete(column, path, Cause::Delete));
            }
            Action::SetElement { selector, value } => {
                let path = match &*selector
                    .evaluate_as(ColumnType::Scalar(selector_type(column_type)), inputs)?
                {
                    Value::Null | Value::Unset => {
                        return Err(Error::new(
                            code::NULL_NOT_ALLOWED,
                            "the subscript needs a value",
                        ));
                    }
                    Value::Int(index) if is_list => {
                        let paths = list_paths(write, key, column, |_| true)?;
                        usize::try_from(*index)
                            .ok()
                            .and_then(|index| paths.get(index))
                            .cloned()
                            .ok_or_else(|| {
                                let error = Error::new(
                                    code::INVALID_SUBSCRIPT,
                                    format!("index {index} is outside a list of {}", paths.len()),
                                );
                                error.with_hint(
                                    "In a write, as in Cassandra, the first element is number 0.",
                                )
                            })?
                    }
                    selector => element_path(selector, selector_type(column_type)),
                };
                match value {
                    Some(value) => row.set_cell(
                        column,
                        &path,
                        &*value.evaluate_as(ColumnType::Scalar(column_type.cell_type()), inputs)?,
                    ),
                    None => row.delete(column, &path, Cause::Delete),
                }
            }
        }
        Ok(())
    }
}

/// The paths of a list's live elements that `matches` takes.
fn list_paths(
    write: &mut Write,
    key: &[u8],
    column: &Column,
    matches: impl Fn(barrow_engine::Datum) -> bool,
) -> Result<Vec<Key>> {
    let snapshot = write.snapshot();
    Ok(snapshot.with_row(key, |row| {
        let elements = barrow_engine::cells_of(row, column.id)
            .iter()
            .filter(|cell| cell.is_live(snapshot.now) && matches(cell.value));
        elements.map(|cell| Key::from_slice(cell.path)).collect()
    })?)
}
