//! `writetime(c)`, `maxwritetime(c)` and `ttl(c)` become extra columns of the scan that `c` comes
//! from. They are added after planning, so that `*` does not show them.

use std::collections::HashSet;
use std::sync::Arc;

use barrow_engine::Output;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::datasource::provider_as_source;
use datafusion::functions_nested::expr_fn::{array_max, map_values};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScanBuilder};

use super::collections::Operation;
use super::functions::{self, Kind};
use super::provider::Provider;
use super::rewrite_expressions;
use crate::direct::cell_property;
use crate::error::{Error, code};

pub(super) fn misuse(function: &str) -> Error {
    Error::new(code::INVALID_STATEMENT, format!("{function}() takes a column of a table"))
        .with_hint("The column must not be in the key, and its table must be in the FROM clause of the same SELECT.")
}

struct Call<'a> {
    function: &'a str,
    column: Option<&'a Column>,
    /// What picks a part of the column's value, and its operands.
    part: Option<(Operation, &'a [Expr])>,
}

impl<'a> Call<'a> {
    fn of(expr: &'a Expr) -> Option<Self> {
        let (Expr::ScalarFunction(call), (Kind::CellProperty, [argument])) =
            (expr, functions::as_call(expr)?)
        else {
            return None;
        };
        let (whole, part) = match (argument, functions::as_call(argument)) {
            (
                _,
                Some((
                    Kind::Collection(part @ (Operation::Element | Operation::Slice { .. })),
                    [whole, operands @ ..],
                )),
            ) => (whole, Some((*part, operands))),
            (Expr::ScalarFunction(field), _) if field.name() == "get_field" => {
                (&field.args[0], Some((Operation::Element, &field.args[1..])))
            }
            _ => (argument, None),
        };
        Some(Self { function: call.name(), column: whole.try_as_col(), part })
    }

    /// The function whose column it needs.
    fn source(&self) -> &'a str {
        if self.part.is_some() && self.function == "maxwritetime" {
            "writetime"
        } else {
            self.function
        }
    }

    fn restate(&self, schema: &DFSchema) -> Option<Expr> {
        let column = self.column?;
        let hidden =
            Column::new(column.relation.clone(), format!("{}({})", self.source(), column.name));
        let hidden = Expr::Column(Some(hidden).filter(|hidden| schema.has_column(hidden))?);
        let Some((operation, operands)) = self.part else { return Some(hidden) };
        let by_element = Operation::ByElement.call_on(vec![Expr::Column(column.clone()), hidden]);
        let part =
            operation.call_on([by_element].into_iter().chain(operands.iter().cloned()).collect());
        Some(match (operation, self.function) {
            (Operation::Element, _) => part,
            (_, "maxwritetime") => array_max(map_values(part)),
            _ => map_values(part),
        })
    }
}

pub(super) fn resolve(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut calls = HashSet::new();
    plan.apply_with_subqueries(|plan| {
        plan.apply_expressions(|expr| {
            expr.apply(|expr| {
                calls.extend(Call::of(expr).map(|call| {
                    (call.source().to_owned(), call.column.map(|column| column.name.clone()))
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
                cell_property(function, schema, schema.position(column.as_ref()?)?)
            };
            let mut extra: Vec<Output> = calls.iter().filter_map(output_of).collect();
            extra.sort();
            let source = provider_as_source(Arc::new(Provider::new(provider.table.clone(), extra)));
            Ok(Transformed::yes(LogicalPlan::TableScan(
                TableScanBuilder::new(scan.table_name, source).build()?,
            )))
        }
        plan => rewrite_expressions(plan, |expr, schema| match Call::of(&expr) {
            Some(call) => {
                Ok(Transformed::yes(call.restate(schema).ok_or_else(|| misuse(call.function))?))
            }
            None => Ok(Transformed::no(expr)),
        })?
        .map_data(LogicalPlan::recompute_schema),
    });
    resolved.data()
}
