//! Skipping the values of blocks that cannot match. Their tombstones are still counted.

use std::sync::Arc;

use barrow_engine::{Bounds, Output, Pruner};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNullExpr, Literal,
};

use super::literals::comparison_of;
use crate::restriction::Comparison;
use crate::value::{Value, column_type_of};

/// Predicates that every wanted row passes, each with the outputs that its columns are. Some
/// tighten as the query runs, such as the one that a top-k sort keeps.
#[derive(Clone, Default)]
pub(super) struct Predicates(pub Vec<(Arc<dyn PhysicalExpr>, Vec<Output>)>);

impl Pruner for Predicates {
    fn may_match(&self, bounds_of: &dyn Fn(usize) -> Option<Bounds>) -> bool {
        self.0.iter().all(|(predicate, outputs)| {
            may_hold(
                predicate,
                &|expr| match outputs.get(expr.downcast_ref::<Column>()?.index())? {
                    Output::Value(column) => bounds_of(*column),
                    _ => None,
                },
            )
        })
    }
}

type BoundsOf<'a> = &'a dyn Fn(&Arc<dyn PhysicalExpr>) -> Option<Bounds>;

fn word_of(expr: &Arc<dyn PhysicalExpr>) -> Option<i64> {
    let literal = expr.downcast_ref::<Literal>()?.value();
    match Value::from_scalar(literal).ok()? {
        // The two zeros are equal, and their words are not.
        Value::Double(0.0) | Value::Real(0.0) => None,
        value => {
            let of = column_type_of(&literal.data_type())?;
            value.with_datum(&of, |datum| Bounds::word_of(datum, of.scalar()?))
        }
    }
}

fn may_compare(
    column: &Arc<dyn PhysicalExpr>,
    comparison: Comparison,
    literal: &Arc<dyn PhysicalExpr>,
    bounds_of: BoundsOf,
) -> Option<bool> {
    let (Bounds { min, max, .. }, word) = (bounds_of(column)?, word_of(literal)?);
    Some(match comparison {
        Comparison::Equal => min <= word && word <= max,
        Comparison::Less => min < word,
        Comparison::LessOrEqual => min <= word,
        Comparison::Greater => max > word,
        Comparison::GreaterOrEqual => max >= word,
    })
}

/// False only if the predicate is true of no row.
fn may_hold(predicate: &Arc<dyn PhysicalExpr>, bounds_of: BoundsOf) -> bool {
    let verdict = if let Some(binary) = predicate.downcast_ref::<BinaryExpr>() {
        let (left, right) = (binary.left(), binary.right());
        match binary.op() {
            Operator::And => Some(may_hold(left, bounds_of) && may_hold(right, bounds_of)),
            Operator::Or => Some(may_hold(left, bounds_of) || may_hold(right, bounds_of)),
            operator => comparison_of(*operator)
                .and_then(|comparison| may_compare(left, comparison, right, bounds_of)),
        }
    } else if let Some(dynamic) = predicate.downcast_ref::<DynamicFilterPhysicalExpr>() {
        dynamic.current().ok().map(|current| may_hold(&current, bounds_of))
    } else if let Some(list) =
        predicate.downcast_ref::<InListExpr>().filter(|list| !list.negated() && list.len() <= 16)
    {
        Some(list.list().iter().any(|item| {
            may_compare(list.expr(), Comparison::Equal, item, bounds_of) != Some(false)
        }))
    } else {
        predicate
            .downcast_ref::<IsNullExpr>()
            .and_then(|test| bounds_of(test.arg()))
            .map(|bounds| bounds.has_nulls)
    };
    verdict.unwrap_or(true)
}
