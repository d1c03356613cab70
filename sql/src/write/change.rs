//! One item of an `UPDATE`'s `SET` list, or of a `DELETE`'s column list.

use barrow_engine::{
    Cause, Cells, Column, ColumnType, Datum, Key, Role, ScalarType, Schema, TableWrite,
};
use sqlparser::ast::{BinaryOperator, Expr};

use super::row::{self, RowWriter};
use super::run::Context;
use super::{defaults, in_column};
use crate::binder::Binder;
use crate::error::{Error, Result, code};
use crate::planner::Subject;
use crate::scope;
use crate::syntax::{Part, Target, column_named};
use crate::term::{Inputs, Term};
use crate::value::{Value, field_position};

const DELTA_TYPE: ColumnType = ColumnType::Scalar(ScalarType::BigInt);

pub(super) struct Change {
    pub column: usize,
    action: Action,
}

enum Action {
    Assign(Term),
    /// Of a counter or, to spare the planner, of an integer.
    Increment {
        delta: Term,
        is_negated: bool,
    },
    Add {
        elements: Term,
        at_front: bool,
    },
    Remove(Term),
    /// Without a value, deletes the element or field.
    SetPart {
        selector: Selector,
        value: Option<Term>,
    },
    Delete,
}

/// Picks a part of a value: an element by itself or by its key, or by its index from zero, or a field.
pub(super) struct Selector {
    term: Term,
    selector_type: ColumnType,
    pub part_type: ColumnType,
}

impl Selector {
    pub fn bind(part: &Part, column: &Column, binder: &mut Binder) -> Result<Self> {
        let whole = &column.column_type;
        let selector_type = if let ColumnType::List(_) = whole {
            ScalarType::Int.into()
        } else {
            whole.path_type().clone()
        };
        let (term, part_type) = match (part, whole) {
            (
                Part::Element(selector),
                ColumnType::Set(of) | ColumnType::List(of) | ColumnType::Map(_, of),
            ) => (binder.bind(selector, &selector_type)?, &**of),
            (Part::Field(name), ColumnType::User(user_type)) => {
                let position =
                    field_position(user_type, &name.text).map_err(|error| error.at(name.at))?;
                (Term::Constant(Value::Int(position as i64)), &user_type.fields[position].1)
            }
            (Part::Element(_), _) => return Err(super::invalid("it is not a collection")),
            (Part::Field(_), _) => return Err(super::invalid("it has no fields")),
        };
        Ok(Self { term, selector_type, part_type: part_type.clone() })
    }

    pub fn evaluate(&self, inputs: &Inputs) -> Result<Value> {
        match self.term.evaluate_as(&self.selector_type, inputs)?.into_owned() {
            Value::Null | Value::Unset => {
                Err(Error::new(code::NULL_NOT_ALLOWED, "the subscript needs a value"))
            }
            selector => Ok(selector),
        }
    }
}

/// What `c - ...` takes: elements, or a map's keys.
fn removal_type(column_type: &ColumnType) -> ColumnType {
    if let ColumnType::Map(key, _) = column_type {
        ColumnType::Set(key.clone())
    } else {
        column_type.clone()
    }
}

impl Change {
    /// `target = value` or, without a value, `DELETE target`.
    pub fn bind(
        subject: Subject,
        target: &Target,
        value: Option<&Expr>,
        is_by_key: bool,
        binder: &mut Binder,
    ) -> Result<Self> {
        let index = scope::column(subject.table, &target.column)?;
        let column = &subject.table.schema.columns[index];
        let refuse = |message: &str, hint: &str| {
            Err(super::invalid(&format!("\"{}\" {message}", column.name))
                .with_hint(hint)
                .at(target.column.at))
        };
        let is_itself =
            |expr| column_named(expr, &subject.table.schema, subject.alias) == Some(index);
        let column_type = &column.column_type;
        // For `c = c + x` and the like: the operator, the other side, and whether that comes first.
        let relative = match value {
            Some(Expr::BinaryOp { left, op, right }) if is_itself(left) => {
                Some((op, &**right, false))
            }
            Some(Expr::BinaryOp { left, op, right }) if is_itself(right) => {
                Some((op, &**left, true))
            }
            _ => None,
        };
        let increment = relative.filter(|(op, _, is_first)| {
            **op == BinaryOperator::Plus || **op == BinaryOperator::Minus && !is_first
        });
        let bound = match (&target.part, value) {
            _ if column.is_key() => {
                return refuse("is a key column", "Delete the row and insert a new one.");
            }
            (Some(_), _) if column_type.scalar().is_none() && !column.is_multi_cell => {
                return refuse("is frozen", "Assign its whole value.");
            }
            (Some(_), Some(_)) if matches!(column_type, ColumnType::Set(_)) => {
                return refuse("is a set", "Add to it with s = s + {...}.");
            }
            (Some(part), value) => Selector::bind(part, column, binder).and_then(|selector| {
                let value =
                    value.map(|value| binder.bind(value, &selector.part_type)).transpose()?;
                Ok(Action::SetPart { selector, value })
            }),
            (None, None) => Ok(Action::Delete),
            (None, Some(_)) if column.is_counter() => match increment {
                Some((op, delta, _)) => binder.bind(delta, &DELTA_TYPE).map(|delta| {
                    Action::Increment { delta, is_negated: *op == BinaryOperator::Minus }
                }),
                None => return refuse("is a counter", "Use c = c + ... or c = c - ...."),
            },
            (None, _)
                if let Some((op, other, is_first)) =
                    relative.filter(|_| column.is_multi_cell && column_type.is_collection()) =>
            {
                match op {
                    BinaryOperator::Plus | BinaryOperator::StringConcat => binder
                        .bind(other, column_type)
                        .map(|elements| Action::Add { elements, at_front: is_first }),
                    BinaryOperator::Minus if !is_first => {
                        binder.bind(other, &removal_type(column_type)).map(Action::Remove)
                    }
                    _ => {
                        return refuse(
                            "is a collection",
                            "Use c = c + ..., c = ... + c or c = c - ....",
                        );
                    }
                }
            }
            (None, _)
                if let Some((op, delta, _)) =
                    increment.filter(|_| is_by_key && column_type.arrow().is_integer())
                    && let Ok(Some(
                        delta @ (Term::Constant(Value::Int(_))
                        | Term::Parameter(_)
                        | Term::Excluded(_)),
                    )) = binder.try_bind(delta, column_type) =>
            {
                Ok(Action::Increment { delta, is_negated: *op == BinaryOperator::Minus })
            }
            (None, Some(value)) => {
                binder.bind(&*defaults::expand(value, column)?, column_type).map(Action::Assign)
            }
        };
        Ok(Self {
            column: index,
            action: bound.map_err(|error| in_column(error, column).at(target.column.at))?,
        })
    }

    /// Whether it decides the whole column, so that no other change may name it.
    pub fn is_exclusive(&self) -> bool {
        matches!(self.action, Action::Assign(_))
    }

    pub fn needs_row(&self, schema: &Schema) -> bool {
        matches!(self.action, Action::Increment { .. }) && !schema.columns[self.column].is_counter()
    }

    /// Whether it must read the row first, as what changes a list by position or value does.
    pub fn reads(&self, schema: &Schema) -> bool {
        matches!(self.action, Action::Remove(_) | Action::SetPart { .. })
            && matches!(schema.columns[self.column].column_type, ColumnType::List(_))
    }

    #[inline]
    pub fn apply(
        &self,
        context: &mut Context,
        key: &[u8],
        inputs: &Inputs,
        row: &mut RowWriter,
    ) -> Result<()> {
        let schema = &*context.statement.table.schema;
        let column = &schema.columns[self.column];
        let key = if column.role == Role::Static { schema.partition_of(key) } else { key };
        let (column_type, write) = (&column.column_type, &mut *context.write);
        let in_this_column = |error| in_column(error, column);
        match &self.action {
            Action::Assign(value) => row
                .assign(column, &*value.evaluate_as(column_type, inputs).map_err(in_this_column)?),
            Action::Delete => row::check_constraints(column, &Value::Null)
                .map(|()| row.delete(column, &[], Cause::Delete)),
            Action::Add { elements, at_front } => elements
                .evaluate_as(column_type, inputs)
                .map(|elements| row.add(column, &elements, *at_front))
                .map_err(in_this_column),
            Action::Remove(elements) => {
                remove(elements, column, key, inputs, write, row).map_err(in_this_column)
            }
            Action::SetPart { selector, value } => {
                set_part(selector, value.as_ref(), column, (key, inputs, write), row)
                    .map_err(in_this_column)
            }
            Action::Increment { delta, is_negated } => {
                let delta = delta.evaluate_as(&DELTA_TYPE, inputs).map_err(in_this_column)?;
                self.increment(context, key, (&delta, *is_negated), row)
            }
        }
    }

    fn increment(
        &self,
        context: &mut Context,
        key: &[u8],
        (delta, is_negated): (&Value, bool),
        row: &mut RowWriter,
    ) -> Result<()> {
        let table = &context.statement.table;
        let column = &table.schema.columns[self.column];
        let snapshot = context.write.snapshot()?;
        let stored = snapshot.with_row(key, |cells| {
            barrow_engine::cells_of(cells, column.id)
                .iter()
                .find(|cell| cell.is_live(snapshot.now))
                .map(|cell| cell.value.word())
        })?;
        let sum = |value: i64, delta: i64| {
            let sum = if is_negated { value.checked_sub(delta) } else { value.checked_add(delta) };
            sum.ok_or_else(|| {
                in_column(Error::new(code::OUT_OF_RANGE, "number out of range"), column)
            })
        };
        match (delta, stored) {
            (Value::Unset, _) => Ok(()),
            (Value::Int(delta), _) if column.is_counter() => {
                let pending = context.shared.counters.entry((table.id, key.into(), self.column));
                let (_, value) = pending.or_insert_with(|| (table.clone(), stored.unwrap_or(0)));
                sum(*value, *delta).map(|sum| *value = sum)
            }
            _ if column.is_counter() => Err(in_column(
                Error::new(code::NULL_NOT_ALLOWED, "NULL cannot be added to a counter"),
                column,
            )),
            (Value::Int(delta), Some(stored)) => row.assign(
                column,
                &*Value::Int(sum(stored, *delta)?)
                    .coerce(&column.column_type)
                    .map_err(|error| in_column(error, column))?,
            ),
            _ => row.assign(column, &Value::Null),
        }
    }
}

fn remove(
    elements: &Term,
    column: &Column,
    key: &[u8],
    inputs: &Inputs,
    write: &mut TableWrite,
    row: &mut RowWriter,
) -> Result<()> {
    let removal_type = removal_type(&column.column_type);
    let (elements, of) = (
        elements.evaluate_as(&removal_type, inputs)?,
        removal_type.item_type(0).unwrap_or(&removal_type),
    );
    let mut paths: Vec<Key> = elements.items().map(|element| element.sort_key(of)).collect();
    if matches!(removal_type, ColumnType::List(_)) && !paths.is_empty() {
        paths.sort_unstable();
        paths = list_paths(write, key, column, row, |datum| {
            let mut element = Key::new();
            of.encode_key(datum, &mut element);
            paths.binary_search(&element).is_ok()
        })?;
    }
    paths.iter().for_each(|path| row.delete(column, path, Cause::Delete));
    Ok(())
}

fn set_part(
    selector: &Selector,
    value: Option<&Term>,
    column: &Column,
    (key, inputs, write): (&[u8], &Inputs, &mut TableWrite),
    row: &mut RowWriter,
) -> Result<()> {
    let path = match (selector.evaluate(inputs)?, &column.column_type) {
        (Value::Int(index), ColumnType::List(_)) => {
            let paths = list_paths(write, key, column, row, |_| true)?;
            usize::try_from(index).ok().and_then(|index| paths.get(index)).cloned().ok_or_else(
                || {
                    let error = Error::new(
                        code::INVALID_SUBSCRIPT,
                        format!("index {index} is outside a list of {}", paths.len()),
                    );
                    error.with_hint("In a write, as in Cassandra, the first element is number 0.")
                },
            )?
        }
        (part, whole) => part.sort_key(whole.path_type()),
    };
    match value {
        Some(value) => {
            row.set_cell(column, &path, &*value.evaluate_as(&selector.part_type, inputs)?)
        }
        None => row.delete(column, &path, Cause::Delete),
    }
    Ok(())
}

/// The paths of a list's elements that `matches` takes. As in Cassandra, the list has the changes
/// that the statement has made so far.
fn list_paths(
    write: &mut TableWrite,
    key: &[u8],
    column: &Column,
    row: &RowWriter,
    matches: impl Fn(Datum) -> bool,
) -> Result<Vec<Key>> {
    let (snapshot, pending) = (write.snapshot()?, row.cells(column.role == Role::Static));
    Ok(snapshot.with_row(key, |stored| {
        let live = stored.iter().filter(|cell| cell.is_live(snapshot.now));
        let mut cells: Cells = live
            .chain(pending.as_slice())
            .filter(|cell| cell.column == column.id)
            .copied()
            .collect();
        barrow_engine::reconcile(&mut cells, None, snapshot.schema());
        cells
            .iter()
            .filter(|cell| cell.deletion().is_none() && matches(cell.value))
            .map(|cell| Key::from_slice(cell.path))
            .collect()
    })?)
}
