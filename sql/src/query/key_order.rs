//! Queries that a scan can answer in key order, with no sort and stopping at their limit.

use std::sync::Arc;

use barrow_engine::Role;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, Sort, TableScan};

use super::ordering;
use super::provider::Provider;
use super::pushdown;
use crate::restriction::scan_direction;

/// Whether nothing but a sort may change the order of the rows between the scan and the result.
pub(super) fn follows_scan_order(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(_) => true,
        LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Unnest(_) => follows_scan_order(plan.inputs()[0]),
        _ => false,
    }
}

/// The scan under some projections, and its column that `column` is.
pub(super) fn trace<'a>(
    plan: &'a LogicalPlan,
    column: &Column,
) -> Option<(&'a TableScan, &'a str)> {
    let index = plan.schema().maybe_index_of_column(column)?;
    match plan {
        LogicalPlan::TableScan(scan) => Some((scan, scan.projected_schema.field(index).name())),
        LogicalPlan::SubqueryAlias(alias) => {
            trace(&alias.input, &alias.input.schema().qualified_field(index).into())
        }
        LogicalPlan::Projection(projection) => {
            trace(&projection.input, projection.expr[index].clone().unalias().try_as_col()?)
        }
        _ => None,
    }
}

/// Whether the scan must run in reverse, if it can give the order of `sort`.
fn direction(sort: &Sort) -> Option<bool> {
    let traced = sort
        .expr
        .iter()
        .map(|item| trace(&sort.input, ordering::without_sort_key(&item.expr).try_as_col()?))
        .collect::<Option<Vec<_>>>()?;
    let scan = traced.first().map(|(scan, _)| *scan).filter(|scan| scan.fetch.is_none())?;
    let schema = Provider::of(scan)?.table.schema.clone();
    let position = |name| {
        if let Role::Key(position) = schema.columns[schema.position(name)?].role {
            Some(position)
        } else {
            None
        }
    };
    let order = traced
        .iter()
        .zip(&sort.expr)
        .map(|((_, name), item)| Some((position(name)?, !item.asc)))
        .collect::<Option<Vec<_>>>()?;
    let (restrictions, _) = pushdown::restrictions(&schema, &scan.filters);
    scan_direction(&schema, order, |position| restrictions.has_one_value(position))
}

fn without_sort(plan: LogicalPlan, needs_limit: bool) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Sort(sort) = &plan else { return Ok(Transformed::no(plan)) };
    let Some(reversed) = direction(sort).filter(|_| sort.fetch.is_some() || !needs_limit) else {
        return Ok(Transformed::no(plan));
    };
    LogicalPlan::clone(&sort.input).transform_up(|plan| match plan {
        LogicalPlan::TableScan(scan) if let Some(mut provider) = Provider::of(&scan) => {
            provider.reversed = reversed;
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan {
                source: provider_as_source(Arc::new(provider)),
                fetch: sort.fetch,
                ..scan
            })))
        }
        plan => Ok(Transformed::no(plan)),
    })
}

/// A scan with a limit is never split, so its order holds anywhere. One without is not split only
/// if the whole plan [`follows_scan_order`].
pub(super) fn remove_sorts(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(|plan| without_sort(plan, true)).data()?;
    let unsorted = plan.clone().transform_up(|plan| without_sort(plan, false)).data()?;
    Ok(if follows_scan_order(&unsorted) { unsorted } else { plan })
}
