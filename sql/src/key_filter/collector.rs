//! Picks the conditions on key columns out of a syntax tree.

use barrow_engine::{ColumnType, Role, Schema};
use sqlparser::ast::{BinaryOperator, Expr, Spanned};

use super::{Condition, Relation};
use crate::binder::Binder;
use crate::error::Result;
use crate::restriction::Comparison;
use crate::syntax::{self, column_named};
use crate::term::Term;

pub(crate) struct Collector<'a> {
    pub(super) schema: &'a Schema,
    qualifier: &'a str,
    binder: &'a mut Binder,
    /// If so, any operand that names no column is taken for a value.
    may_compute: bool,
    takes_arrays: bool,
    pub conditions: Vec<Condition>,
    pub(super) relations: Vec<Relation>,
}

impl<'a> Collector<'a> {
    pub fn new(
        schema: &'a Schema,
        qualifier: &'a str,
        binder: &'a mut Binder,
        may_compute: bool,
    ) -> Self {
        Self {
            schema,
            qualifier,
            binder,
            may_compute,
            takes_arrays: false,
            conditions: Vec::new(),
            relations: Vec::new(),
        }
    }

    /// Takes `= ANY(array)` for `IN`. An `UPDATE` must not, or it would make the rows that it names.
    pub fn taking_arrays(self, takes_arrays: bool) -> Self {
        Self { takes_arrays, ..self }
    }

    /// Returns false if the expression is anything but a condition on key columns.
    pub fn collect(&mut self, expr: &Expr) -> Result<bool> {
        match expr {
            Expr::BinaryOp { left, op, right } => {
                let comparison = match op {
                    BinaryOperator::Eq => Comparison::Equal,
                    BinaryOperator::Lt => Comparison::Less,
                    BinaryOperator::LtEq => Comparison::LessOrEqual,
                    BinaryOperator::Gt => Comparison::Greater,
                    BinaryOperator::GtEq => Comparison::GreaterOrEqual,
                    _ => return Ok(false),
                };
                Ok(self.add(left, comparison, [&**right])?
                    || self.add(right, comparison.flipped(), [&**left])?)
            }
            Expr::Between { expr, negated: false, low, high } => {
                Ok(self.add(expr, Comparison::GreaterOrEqual, [&**low])?
                    && self.add(expr, Comparison::LessOrEqual, [&**high])?)
            }
            Expr::InList { expr, list, negated: false } => self.add(expr, Comparison::Equal, list),
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. }
                if self.takes_arrays =>
            {
                self.add_array(left, right)
            }
            _ => Ok(false),
        }
    }

    fn position(&self, column: &Expr) -> Option<usize> {
        let index = column_named(column, self.schema, self.qualifier)?;
        if let Role::Key(position) = self.schema.columns[index].role {
            Some(position)
        } else {
            None
        }
    }

    fn operand(
        &mut self,
        value: &Expr,
        position: usize,
        comparison: Comparison,
    ) -> Result<Option<Term>> {
        let column_type = &self.schema.key[position].column_type;
        let checked = self.binder.try_bind(value, column_type).and_then(|term| match &term {
            Some(Term::Constant(constant)) => {
                constant.compared_with(column_type, comparison).map(drop).map(|()| term)
            }
            _ => Ok(term),
        });
        let is_computable = || {
            self.may_compute
                && !syntax::has_random_values(value)
                && !syntax::mentions_columns(value)
        };
        Ok(match checked.map_err(|error| error.at(value.span().start))? {
            None if is_computable() => Some(self.binder.compute(value)),
            term => term,
        })
    }

    fn add<'e>(
        &mut self,
        column: &Expr,
        comparison: Comparison,
        values: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<bool> {
        if let Expr::Tuple(columns) = column {
            return self.add_relation(columns, comparison, values);
        }
        let Some(position) = self.position(column) else { return Ok(false) };
        let terms = values.into_iter().map(|value| self.operand(value, position, comparison));
        let Some(terms) = terms.collect::<Result<_>>()? else { return Ok(false) };
        self.conditions.push(Condition { position, comparison, terms, is_array: false });
        Ok(true)
    }

    fn add_array(&mut self, column: &Expr, array: &Expr) -> Result<bool> {
        let Some(position) = self.position(column) else { return Ok(false) };
        let array_type = ColumnType::list_of(self.schema.key[position].column_type.clone());
        // A cast would refuse NULL among the elements, as a stored list does.
        let term = match self.binder.try_bind(array, &array_type) {
            Ok(Some(Term::Cast(parameter, target))) => match *parameter {
                Term::Parameter(index)
                    if self.binder.parameter_types[index].as_ref() == Some(&target) =>
                {
                    *parameter
                }
                _ => return Ok(false),
            },
            Ok(Some(term)) => term,
            Ok(None) | Err(_) => return Ok(false),
        };
        let (comparison, terms) = (Comparison::Equal, vec![term]);
        self.conditions.push(Condition { position, comparison, terms, is_array: true });
        Ok(true)
    }

    fn add_relation<'e>(
        &mut self,
        columns: &[Expr],
        comparison: Comparison,
        values: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<bool> {
        let Some(positions) =
            columns.iter().map(|column| self.position(column)).collect::<Option<Vec<_>>>()
        else {
            return Ok(false);
        };
        let mut bind_row = |row: &Expr| match row {
            Expr::Tuple(row) if row.len() == positions.len() => row
                .iter()
                .zip(&positions)
                .map(|(value, position)| self.operand(value, *position, comparison))
                .collect(),
            _ => Ok(None),
        };
        let Some(mut rows) =
            values.into_iter().map(&mut bind_row).collect::<Result<Option<Vec<Vec<_>>>>>()?
        else {
            return Ok(false);
        };
        if comparison == Comparison::Equal && rows.len() == 1 {
            let each = positions.into_iter().zip(rows.remove(0));
            self.conditions.extend(each.map(|(position, term)| Condition {
                position,
                comparison,
                terms: vec![term],
                is_array: false,
            }));
        } else {
            self.relations.push(Relation { positions, comparison, rows });
        }
        Ok(true)
    }
}
