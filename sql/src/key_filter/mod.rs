//! The part of a `WHERE` clause that key ranges express exactly, so that it needs no query planner.

mod collector;

use barrow_engine::{ColumnType, Key, KeyRange, Schema};
use smallvec::SmallVec;
use sqlparser::ast::Expr;

pub(crate) use self::collector::Collector;
use crate::error::{Error, Result, code};
use crate::restriction::{COMBINATIONS_MAX, Comparison, Ranges, Restrictions};
use crate::syntax;
use crate::term::{Inputs, Term};
use crate::value::Value;

#[derive(Debug)]
pub(crate) struct KeyFilter {
    /// Sorted by position.
    conditions: Vec<Condition>,
    pub relations: Vec<Relation>,
    /// How many leading key columns have `=` or `IN`.
    pub fixed_parts: usize,
    /// Whether the next one has an inequality.
    pub has_bounds: bool,
    /// Whether there is one `=` on each of the fixed parts, and nothing else.
    pub is_one_prefix: bool,
}

#[derive(Debug)]
pub(crate) struct Condition {
    pub position: usize,
    comparison: Comparison,
    pub terms: Vec<Term>,
    /// Whether the one term is an array of the values.
    is_array: bool,
}

/// `(a, b) > (1, 2)` or, for equality with several rows, `(a, b) IN (...)`.
#[derive(Debug)]
pub(crate) struct Relation {
    positions: Vec<usize>,
    comparison: Comparison,
    rows: Vec<Vec<Term>>,
}

impl Condition {
    fn has_one_value(&self) -> bool {
        self.comparison == Comparison::Equal && self.terms.len() == 1 && !self.is_array
    }

    #[inline]
    pub fn restrict(
        &self,
        restrictions: &mut Restrictions,
        schema: &Schema,
        inputs: &Inputs,
    ) -> Result<()> {
        if self.is_array {
            let array_type = ColumnType::list_of(schema.key[self.position].column_type.clone());
            let array = match self.terms[0].evaluate(inputs)?.into_owned() {
                Value::Text(text) => Value::parse_elements(&text, &array_type)?,
                array @ (Value::List(_) | Value::Null) => array,
                other => other.coerce(&array_type)?.into_owned(),
            };
            return restrictions.add(schema, self.position, self.comparison, array.items());
        }
        let values = self
            .terms
            .iter()
            .map(|term| term.evaluate(inputs))
            .collect::<Result<SmallVec<[_; 1]>>>()?;
        restrictions.add(schema, self.position, self.comparison, values.iter().map(AsRef::as_ref))
    }
}

impl Relation {
    /// The ways to meet it and `within` too: `(a, b) > (1, 2)` is `a > 1`, or `a = 1 AND b > 2`.
    fn alternatives(
        &self,
        within: &Restrictions,
        schema: &Schema,
        inputs: &Inputs,
        into: &mut Vec<Restrictions>,
    ) -> Result<()> {
        for row in &self.rows {
            let mut equal_so_far = within.clone();
            for (number, (position, term)) in (1..).zip(self.positions.iter().zip(row)) {
                let (value, is_last) = (term.evaluate(inputs)?, number == row.len());
                if is_last || self.comparison != Comparison::Equal {
                    let comparison =
                        if is_last { self.comparison } else { self.comparison.strict() };
                    let mut alternative = equal_so_far.clone();
                    alternative.add(schema, *position, comparison, [&*value])?;
                    into.push(alternative);
                }
                equal_so_far.add(schema, *position, Comparison::Equal, [&*value])?;
            }
        }
        if into.len() > COMBINATIONS_MAX { Err(too_many_combinations()) } else { Ok(()) }
    }
}

fn too_many_combinations() -> Error {
    Error::new(code::LIMIT_EXCEEDED, "the IN lists make more than a million combinations")
}

impl KeyFilter {
    /// Also returns the conditions that are not on the key. Returns nothing if key ranges cannot
    /// express those that are.
    pub fn bind<'e>(
        selection: Option<&'e Expr>,
        mut collector: Collector,
    ) -> Result<Option<(Self, Vec<&'e Expr>)>> {
        let mut rest = Vec::new();
        for conjunct in syntax::conjuncts(selection) {
            if !collector.collect(conjunct)? {
                rest.push(conjunct);
            }
        }
        let Collector { schema, mut conditions, relations, .. } = collector;
        conditions.sort_by_key(|condition| condition.position);
        let is_fixed = |position: &usize| {
            conditions
                .iter()
                .any(|only| only.position == *position && only.comparison == Comparison::Equal)
                || relations.iter().any(|only| {
                    only.positions.contains(position) && only.comparison == Comparison::Equal
                })
        };
        let fixed_parts = (0..schema.key.len()).take_while(is_fixed).count();
        let last_position = conditions.last().map(|condition| condition.position);
        let goes_further = |relation: &&Relation| {
            relation.positions.iter().any(|position| *position >= fixed_parts)
        };
        let is_slice = |relation: &Relation| {
            relation.comparison != Comparison::Equal
                && relation.positions[0] <= fixed_parts
                && relation.positions.is_sorted_by(|left, right| left + 1 == *right)
        };
        let is_exact = last_position <= Some(fixed_parts)
            && relations.iter().filter(goes_further).all(is_slice);
        let filter = Self {
            fixed_parts,
            has_bounds: last_position == Some(fixed_parts)
                || relations.iter().any(|relation| goes_further(&relation)),
            is_one_prefix: relations.is_empty()
                && conditions.len() == fixed_parts
                && conditions.iter().all(Condition::has_one_value),
            conditions,
            relations,
        };
        Ok(is_exact.then_some((filter, rest)))
    }

    pub fn is_one_key(&self, schema: &Schema) -> bool {
        self.is_one_prefix && self.fixed_parts == schema.key.len()
    }

    pub fn has_one_value(&self, position: usize) -> bool {
        self.conditions.iter().any(|only| only.position == position && only.has_one_value())
    }

    #[inline]
    pub fn ranges(&self, schema: &Schema, inputs: &Inputs) -> Result<Ranges> {
        if self.is_one_prefix {
            return Ok(self
                .only_prefix(schema, inputs)?
                .iter()
                .map(|prefix| KeyRange::with_prefix(prefix))
                .collect());
        }
        let mut restrictions = Restrictions::new(schema);
        self.conditions
            .iter()
            .try_for_each(|condition| condition.restrict(&mut restrictions, schema, inputs))?;
        let selection = if self.relations.is_empty() {
            restrictions.select(schema)
        } else {
            let mut alternatives = vec![restrictions];
            for relation in &self.relations {
                for within in std::mem::take(&mut alternatives) {
                    relation.alternatives(&within, schema, inputs, &mut alternatives)?;
                }
            }
            Restrictions::select_any(&alternatives, schema)
        };
        if selection.fixed_parts < self.fixed_parts {
            Err(too_many_combinations())
        } else {
            Ok(selection.ranges)
        }
    }

    /// The commonest case, without the bookkeeping of the general one.
    #[inline]
    pub fn only_prefix(&self, schema: &Schema, inputs: &Inputs) -> Result<Option<Key>> {
        let mut key = Key::new();
        for (condition, part) in self.conditions.iter().zip(&schema.key) {
            let value = condition.terms[0].evaluate(inputs)?;
            match value.compared_with(&part.column_type, Comparison::Equal)? {
                (Comparison::Equal, value) if !matches!(*value, Value::Null | Value::Unset) => {
                    value.encode_key(part, &mut key)
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(key))
    }
}
