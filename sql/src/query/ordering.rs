//! UUIDs and nested values compare and sort in expressions as they do in keys, which is not how
//! their Arrow forms do.

use arrow::datatypes::DataType;
use barrow_engine::ScalarType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result as DataFusionResult};
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::{AggregateFunction, InList};
use datafusion::logical_expr::{
    BinaryExpr, Distinct, Expr, ExprSchemable, LogicalPlan, Operator, SortExpr, binary_expr, lit,
};

use super::functions::{self, sort_key, type_of};
use super::literals::is_comparison;
use crate::builtin::Builtin;
use crate::error::{Error, Result};

/// The type of an expression, if its order is not that of its Arrow form.
fn own_order(expr: &Expr, schema: &DFSchema) -> Option<DataType> {
    expr.get_type(schema)
        .ok()
        .filter(|data_type| data_type.is_nested() || *data_type == ScalarType::Uuid.arrow())
}

fn sort_by_keys(sorts: &mut [SortExpr], schema: &DFSchema) -> bool {
    let sorts = sorts.iter_mut().filter(|sort| own_order(&sort.expr, schema).is_some());
    sorts.map(|sort| sort.expr = sort_key(sort.expr.clone())).count() > 0
}

/// An operand as the type that it is compared with.
fn conformed(operand: &Expr, target: &DataType, schema: &DFSchema) -> Result<Expr> {
    let own = operand.get_type(schema).ok();
    Ok(match functions::constant(operand)? {
        _ if matches!(own, Some(DataType::Timestamp(..))) && !target.is_nested() => {
            functions::builtin(Builtin::MaxTimeUuid, operand.clone())
        }
        Some(value) => lit(value.to_scalar(&type_of(target))?),
        None if own.as_ref() == Some(target) => operand.clone(),
        None => functions::convert(target.clone()).call(vec![operand.clone()]),
    })
}

fn compare(BinaryExpr { left, op, right }: &BinaryExpr, schema: &DFSchema) -> Result<Option<Expr>> {
    let is_equality = matches!(
        op,
        Operator::Eq | Operator::NotEq | Operator::IsDistinctFrom | Operator::IsNotDistinctFrom
    );
    if !is_comparison(*op) {
        return Ok(None);
    }
    // A literal takes the other side's type.
    let sides = if left.any_column_refs() { [left, right] } else { [right, left] };
    let Some(target) = sides.into_iter().find_map(|side| own_order(side, schema)) else {
        return Ok(None);
    };
    let side = |side: &Expr| {
        conformed(side, &target, schema)
            .map(|side| if is_equality && !target.is_nested() { side } else { sort_key(side) })
    };
    Ok(Some(binary_expr(side(left)?, *op, side(right)?)))
}

pub(super) fn rewrite(expr: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let is_extreme = |name: &str, arguments: &[Expr]| {
        matches!(name, "min" | "max" | "least" | "greatest")
            && arguments.iter().any(|argument| own_order(argument, schema).is_some())
    };
    let refuse = |name: &str| {
        Err(Error::unsupported(
            format_args!("this {name}() of UUIDs or nested values"),
            "Use ORDER BY, with first_value() or LIMIT 1.",
        ))
    };
    Ok(match expr {
        Expr::BinaryExpr(binary) => return compare(binary, schema),
        Expr::InList(InList { expr, list, negated })
            if let Some(target) = own_order(expr, schema).filter(DataType::is_nested) =>
        {
            let keys = list.iter().map(|item| conformed(item, &target, schema).map(sort_key));
            Some(sort_key((**expr).clone()).in_list(keys.collect::<Result<_>>()?, *negated))
        }
        Expr::AggregateFunction(AggregateFunction { func, params })
            if is_extreme(func.name(), &params.args) =>
        {
            let mut params = params.clone();
            params.order_by =
                vec![sort_key(params.args[0].clone()).sort(func.name() == "min", false)];
            params.distinct = false;
            Some(Expr::AggregateFunction(AggregateFunction { func: first_value_udaf(), params }))
        }
        Expr::AggregateFunction(aggregate) if !aggregate.params.distinct => {
            let mut aggregate = aggregate.clone();
            sort_by_keys(&mut aggregate.params.order_by, schema)
                .then_some(Expr::AggregateFunction(aggregate))
        }
        Expr::WindowFunction(window) if is_extreme(window.fun.name(), &window.params.args) => {
            return refuse(window.fun.name());
        }
        Expr::WindowFunction(window) => {
            let mut window = window.clone();
            sort_by_keys(&mut window.params.order_by, schema)
                .then_some(Expr::WindowFunction(window))
        }
        Expr::ScalarFunction(call) if is_extreme(call.name(), &call.args) => {
            return refuse(call.name());
        }
        _ => None,
    })
}

pub(super) fn rewrite_sorts(mut plan: LogicalPlan) -> DataFusionResult<Transformed<LogicalPlan>> {
    let changed = match &mut plan {
        LogicalPlan::Sort(sort) => sort_by_keys(&mut sort.expr, sort.input.schema()),
        LogicalPlan::Distinct(Distinct::On(on)) => {
            let within_groups =
                on.sort_expr.as_mut().and_then(|sorts| sorts.get_mut(on.on_expr.len()..));
            within_groups.is_some_and(|sorts| sort_by_keys(sorts, on.input.schema()))
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(plan, changed))
}

/// What a sort key is of, or else the expression itself.
pub(super) fn without_sort_key(expr: &Expr) -> &Expr {
    match functions::as_call(expr) {
        Some((functions::Kind::SortKey, [inner])) => inner,
        _ => expr,
    }
}
