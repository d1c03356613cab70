//! Aggregating before a join.
//!
//! In `SELECT d.region, sum(e.amount) FROM events e JOIN devices d ON e.device = d.id GROUP BY 1`,
//! all events of a device meet the same rows. If `device` leads a longer key, there are many of
//! them, and adding them up first leaves the join one row for each.

use std::sync::Arc;

use arrow::datatypes::DataType;
use barrow_engine::KeyRange;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::expr::{AggregateFunction, AggregateFunctionParams};
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, Join, LogicalPlan, col};

use crate::query::Context;
use crate::query::key_order::trace;
use crate::query::provider::Provider;
use crate::query::sum::checked_sum;

/// How many times more rows the aggregated table must have than the other.
const SIZE_RATIO_MIN: u64 = 8;

pub(in crate::query) fn aggregate_first(
    plan: LogicalPlan,
    context: &Context,
) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|plan| {
        let LogicalPlan::Aggregate(aggregate) = &plan else { return Ok(Transformed::no(plan)) };
        let rewritten = [0, 1].into_iter().find_map(|side| rewrite(aggregate, side, context));
        let is_the_same_shape = |rewritten: &LogicalPlan| {
            rewritten.schema().logically_equivalent_names_and_types(plan.schema())
        };
        Ok(rewritten.filter(is_the_same_shape).map_or(Transformed::no(plan), Transformed::yes))
    });
    rewritten.data()
}

fn join_under(plan: &LogicalPlan) -> Option<(&LogicalPlan, &Join)> {
    match plan {
        LogicalPlan::Projection(projection)
            if projection.expr.iter().all(|expr| expr.try_as_col().is_some()) =>
        {
            join_under(&projection.input)
        }
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner && join.filter.is_none() => {
            Some((plan, join))
        }
        _ => None,
    }
}

/// The estimated rows of the table that `key` is a column of, and whether it leads a longer key.
fn table_of(plan: &LogicalPlan, key: &Expr, context: &Context) -> Option<(u64, bool)> {
    let (scan, name) = trace(plan, key.try_as_col()?)?;
    let table = Provider::of(scan)?.table;
    let leads_key = table.schema.key.len() > 1
        && table.schema.position(name) == Some(table.schema.key[0].column);
    Some((context.snapshot(&table).estimate_rows(&[KeyRange::all()]), leads_key))
}

/// The aggregate that combines the results of `partial`, found in `column`.
fn combining(partial: &Expr, column: Expr, input: &LogicalPlan) -> Option<Expr> {
    let Expr::AggregateFunction(AggregateFunction { func, params }) = partial else { return None };
    let AggregateFunctionParams { args, distinct: false, filter: None, order_by, .. } = params
    else {
        return None;
    };
    // A computed argument might fail on a row that the join would have dropped.
    let is_plain = |argument: &Expr| match argument {
        Expr::Cast(cast)
            if cast.expr.get_type(input.schema()).is_ok_and(|from| from.is_integer())
                && cast.field.data_type() == &DataType::Int64 =>
        {
            cast.expr.try_as_col().is_some()
        }
        argument => argument.try_as_col().is_some() || argument.as_literal().is_some(),
    };
    match (func.name(), partial.get_type(input.schema()).ok()?) {
        _ if !order_by.is_empty() || !args.iter().all(is_plain) => None,
        ("count" | "checked_sum", _) => Some(checked_sum().call(vec![column])),
        ("min" | "max" | "own_min" | "own_max", _) | ("sum", DataType::Float64) => {
            Some(func.call(vec![column]))
        }
        _ => None,
    }
}

/// Aggregates input number `side` of the join first, if that gives the same result and should pay.
fn rewrite(aggregate: &Aggregate, side: usize, context: &Context) -> Option<LogicalPlan> {
    let (join_plan, Join { left, right, on, .. }) = join_under(&aggregate.input)?;
    let [(left_key, right_key)] = on.as_slice() else { return None };
    let (mut inputs, keys) =
        ([left, right].map(|input| LogicalPlan::clone(input)), [left_key, right_key]);
    let (facts, others) = (&inputs[side], &inputs[1 - side]);
    let ((fact_rows, leads_key), (other_rows, _)) =
        (table_of(facts, keys[side], context)?, table_of(others, keys[1 - side], context)?);
    let reads_only = |exprs: &[Expr], plan: &LogicalPlan| {
        exprs.iter().flat_map(Expr::column_refs).all(|column| plan.schema().has_column(column))
    };
    // Without groups, a count of no rows would come out as NULL.
    let has_plain_groups = !aggregate.group_expr.is_empty()
        && !matches!(aggregate.group_expr[0], Expr::GroupingSet(_));
    if !(leads_key && fact_rows >= SIZE_RATIO_MIN * other_rows && has_plain_groups)
        || aggregate.group_expr.iter().any(Expr::is_volatile)
        || !(reads_only(&aggregate.aggr_expr, facts) && reads_only(&aggregate.group_expr, others))
    {
        return None;
    }

    let (mut partials, mut totals) = (Vec::new(), Vec::new());
    for (index, function) in aggregate.aggr_expr.iter().enumerate() {
        let (partial, name) = (function.clone().unalias(), format!("partial_{index}"));
        totals.push(
            combining(&partial, col(&name), facts)?.alias(function.schema_name().to_string()),
        );
        partials.push(partial.alias(name));
    }
    inputs[side] = LogicalPlan::Aggregate(
        Aggregate::try_new(Arc::new(facts.clone()), vec![keys[side].clone()], partials).ok()?,
    );
    let join = join_plan.with_new_exprs(join_plan.expressions(), inputs.into()).ok()?;
    Aggregate::try_new(Arc::new(join), aggregate.group_expr.clone(), totals)
        .ok()
        .map(LogicalPlan::Aggregate)
}
