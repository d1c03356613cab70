//! A `WHERE` clause that key ranges express exactly, so that it needs no query planner.

use barrow_engine::{ColumnType, Key, KeyRange, Role, Schema};
use sqlparser::ast::{BinaryOperator, Expr, Spanned};

use crate::error::{Error, Result, code};
use crate::restriction::{Comparison, KeySelection, Restrictions};
use crate::syntax;
use crate::term::{Binder, Inputs, Term, has_random_values};
use crate::value::Value;

#[derive(Debug)]
pub(crate) struct KeyFilter {
    /// Sorted by position.
    conditions: Vec<Condition>,
    /// How many leading key columns have `=` or `IN`.
    pub fixed_parts: usize,
    /// Whether the next one has an inequality.
    pub has_bounds: bool,
    /// Whether there is one `=` on each of the fixed parts, and nothing else.
    is_one_prefix: bool,
}

#[derive(Debug)]
struct Condition {
    position: usize,
    comparison: Comparison,
    terms: Vec<Term>,
}

/// The column that an expression names, given the name that the table goes by.
pub(crate) fn column_named(expr: &Expr, schema: &Schema, qualifier: &str) -> Option<usize> {
    match expr {
        Expr::Identifier(name) => schema.position(&syntax::normalize(name)),
        Expr::CompoundIdentifier(parts) => match parts.as_slice() {
            [table, name] if syntax::normalize(table) == qualifier => {
                schema.position(&syntax::normalize(name))
            }
            _ => None,
        },
        _ => None,
    }
}

struct Collector<'a> {
    schema: &'a Schema,
    qualifier: &'a str,
    binder: &'a mut Binder,
    may_compute: bool,
    conditions: Vec<Condition>,
}

impl Collector<'_> {
    /// Returns false if the expression is anything but conditions on key columns.
    fn collect(&mut self, expr: &Expr) -> Result<bool> {
        match expr {
            Expr::Nested(inner) => self.collect(inner),
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                Ok(self.collect(left)? && self.collect(right)?)
            }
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
            _ => Ok(false),
        }
    }

    fn add<'e>(
        &mut self,
        column: &Expr,
        comparison: Comparison,
        values: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<bool> {
        let role = column_named(column, self.schema, self.qualifier)
            .map(|index| self.schema.columns[index].role);
        let Some(Role::Key(position)) = role else { return Ok(false) };
        let scalar_type = self.schema.key[position].scalar_type;
        let mut terms = Vec::new();
        for value in values {
            let checked =
                self.binder.try_bind(value, ColumnType::Scalar(scalar_type)).and_then(|term| {
                    match &term {
                        Some(Term::Constant(constant)) => {
                            constant.compared_with(scalar_type, comparison).map(drop).map(|()| term)
                        }
                        _ => Ok(term),
                    }
                });
            match checked.map_err(|error| error.at(value.span().start))? {
                Some(term) => terms.push(term),
                None if self.may_compute && !has_random_values(value) => {
                    terms.push(self.binder.compute(value))
                }
                None => return Ok(false),
            }
        }
        self.conditions.push(Condition { position, comparison, terms });
        Ok(true)
    }
}

impl KeyFilter {
    /// Returns nothing if key ranges cannot express the clause. If it `may_compute`, any operand
    /// is taken for a value, and planning that value without a table shows whether it is one.
    pub fn bind(
        selection: Option<&Expr>,
        schema: &Schema,
        qualifier: &str,
        binder: &mut Binder,
        may_compute: bool,
    ) -> Result<Option<Self>> {
        let mut collector =
            Collector { schema, qualifier, binder, may_compute, conditions: Vec::new() };
        if !selection.map_or(Ok(true), |selection| collector.collect(selection))? {
            return Ok(None);
        }
        let mut conditions = collector.conditions;
        conditions.sort_by_key(|condition| condition.position);
        let is_fixed = |position: &usize| {
            conditions.iter().any(|condition| {
                condition.position == *position && condition.comparison == Comparison::Equal
            })
        };
        let fixed_parts = (0..schema.key.len()).take_while(is_fixed).count();
        let last_position = conditions.last().map(|condition| condition.position);
        let is_one_prefix = conditions.len() == fixed_parts
            && conditions.iter().all(|condition| condition.terms.len() == 1);
        let filter = Self {
            fixed_parts,
            has_bounds: last_position == Some(fixed_parts),
            is_one_prefix,
            conditions,
        };
        Ok((last_position <= Some(fixed_parts)).then_some(filter))
    }

    pub fn is_one_key(&self, schema: &Schema) -> bool {
        self.is_one_prefix && self.fixed_parts == schema.key.len()
    }

    pub fn has_one_value(&self, position: usize) -> bool {
        let mut conditions =
            self.conditions.iter().filter(|condition| condition.position == position);
        conditions.any(|condition| {
            condition.comparison == Comparison::Equal && condition.terms.len() == 1
        })
    }

    #[inline]
    pub fn ranges(&self, schema: &Schema, inputs: &Inputs) -> Result<crate::restriction::Ranges> {
        if self.is_one_prefix {
            return Ok(self
                .only_prefix(schema, inputs)?
                .iter()
                .map(|prefix| KeyRange::with_prefix(prefix))
                .collect());
        }
        let mut restrictions = Restrictions::new(schema);
        for Condition { position, comparison, terms } in &self.conditions {
            let values = terms
                .iter()
                .map(|term| term.evaluate(inputs))
                .collect::<Result<smallvec::SmallVec<[_; 1]>>>()?;
            restrictions.add(schema, *position, *comparison, values.iter().map(AsRef::as_ref))?;
        }
        let KeySelection { ranges, fixed_parts, .. } = restrictions.select(schema);
        if fixed_parts < self.fixed_parts {
            return Err(Error::new(
                code::LIMIT_EXCEEDED,
                "the IN lists make more than a million combinations",
            ));
        }
        Ok(ranges)
    }

    /// The commonest case, without the bookkeeping of the general one.
    #[inline]
    pub fn only_prefix(&self, schema: &Schema, inputs: &Inputs) -> Result<Option<Key>> {
        let mut key = Key::new();
        for (condition, part) in self.conditions.iter().zip(&schema.key) {
            let value = condition.terms[0].evaluate(inputs)?;
            match value.compared_with(part.scalar_type, Comparison::Equal)? {
                (Comparison::Equal, value) if !matches!(*value, Value::Null | Value::Unset) => {
                    value.encode_key(part, &mut key)
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(key))
    }
}
