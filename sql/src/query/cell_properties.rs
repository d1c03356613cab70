//! `writetime(c)` and `ttl(c)` become extra columns of the scan that `c` comes from. They are
//! added after planning, so that `*` does not show them.

use std::collections::HashSet;
use std::sync::Arc;

use barrow_engine::Output;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScanBuilder};

use super::provider::Provider;
use super::rewrite_expressions;
use crate::direct::cell_property;
use crate::error::{Error, code};

pub(super) fn misuse(function: &str) -> Error {
    Error::new(code::INVALID_STATEMENT, format!("{function}() takes a column of a table"))
        .with_hint("The column must be neither a key nor a collection, and its table must be in the FROM clause of the same SELECT.")
}

/// The function and its column.
fn as_call(expr: &Expr) -> Option<(&str, Option<&Column>)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    matches!(call.name(), "writetime" | "ttl")
        .then(|| (call.name(), call.args.first().and_then(Expr::try_as_col)))
}

pub(super) fn resolve(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut calls = HashSet::new();
    plan.apply_with_subqueries(|plan| {
        plan.apply_expressions(|expr| {
            expr.apply(|expr| {
                calls.extend(as_call(expr).map(|(function, column)| {
                    (function.to_owned(), column.map(|column| column.name.clone()))
                }));
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    if calls.is_empty() {
        return Ok(plan);
    }
    let resolved = plan.transform_up_with_subqueries(|plan| match plan {
        LogicalPlan::TableScan(scan) if let Some(provider) = Provider::of(&scan) => {
            let schema = &provider.table.schema;
            let output_of = |(function, column): &(String, Option<String>)| {
                cell_property(function, schema, schema.position(column.as_ref()?)?)?.ok()
            };
            let mut extra: Vec<Output> = calls.iter().filter_map(output_of).collect();
            extra.sort_by_key(|output| (output.column(), matches!(output, Output::Ttl(_))));
            let source = provider_as_source(Arc::new(Provider::new(provider.table.clone(), extra)));
            Ok(Transformed::yes(LogicalPlan::TableScan(
                TableScanBuilder::new(scan.table_name, source).build()?,
            )))
        }
        plan => rewrite_expressions(plan, |expr, schema| {
            let Some((function, column)) = as_call(&expr) else { return Ok(Transformed::no(expr)) };
            let hidden = column.map(|column| {
                Column::new(column.relation.clone(), format!("{function}({})", column.name))
            });
            Ok(Transformed::yes(Expr::Column(
                hidden
                    .filter(|hidden| schema.has_column(hidden))
                    .ok_or_else(|| misuse(function))?,
            )))
        })?
        .map_data(LogicalPlan::recompute_schema),
    });
    resolved.data()
}
