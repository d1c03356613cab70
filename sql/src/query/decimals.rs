//! Keeps decimals exact, where DataFusion would cut off digits or bring in a float's binary noise.

use arrow::datatypes::DataType;
use barrow_engine::ScalarType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Operator, binary_expr, cast, lit,
};
use rust_decimal::Decimal;

use super::functions;

fn is_decimal(expr: &Expr, schema: &DFSchema) -> bool {
    expr.get_type(schema).is_ok_and(|data_type| data_type.is_decimal())
}

/// A float literal as the decimal that was written, if it meets a decimal.
fn exact_operand(operand: &Expr, other: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Some(ScalarValue::Float64(Some(value))) = operand.as_literal() else { return None };
    let decimal =
        Decimal::from_str_exact(&value.to_string()).ok().filter(|_| is_decimal(other, schema))?;
    let digits = decimal
        .mantissa()
        .unsigned_abs()
        .checked_ilog10()
        .map_or(1, |log| log + 1)
        .max(decimal.scale());
    Some(lit(ScalarValue::Decimal128(
        Some(decimal.mantissa()),
        digits as u8,
        decimal.scale() as i8,
    )))
}

fn widen_bigints(arguments: &mut [Expr], schema: &DFSchema) -> bool {
    let [only] = arguments else { return false };
    let is_bigint = only.get_type(schema).is_ok_and(|data_type| data_type == DataType::Int64);
    if is_bigint {
        *only = cast(only.clone(), DataType::Decimal128(19, 0));
    }
    is_bigint
}

/// Runs before type coercion.
pub(super) fn rewrite(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.is_numerical_operators() => {
            let (exact_left, exact_right) =
                (exact_operand(left, right, schema), exact_operand(right, left, schema));
            if exact_left.is_none() && exact_right.is_none() && *op != Operator::Divide {
                return None;
            }
            let sides = [
                exact_left.unwrap_or_else(|| (**left).clone()),
                exact_right.unwrap_or_else(|| (**right).clone()),
            ];
            let types = [sides[0].get_type(schema).ok()?, sides[1].get_type(schema).ok()?];
            let is_exact = types.iter().any(DataType::is_decimal)
                && types.iter().all(|side| side.is_decimal() || side.is_integer());
            let [left, right] = sides;
            Some(if is_exact && *op == Operator::Divide {
                functions::quotient(left, right)
            } else {
                binary_expr(left, *op, right)
            })
        }
        // These two sums would wrap round. As in PostgreSQL, they give a decimal.
        Expr::AggregateFunction(sum) if sum.func.name() == "sum" && sum.params.distinct => {
            let mut sum = sum.clone();
            widen_bigints(&mut sum.params.args, schema).then_some(Expr::AggregateFunction(sum))
        }
        Expr::WindowFunction(sum) if sum.fun.name() == "sum" => {
            let mut sum = sum.clone();
            widen_bigints(&mut sum.params.args, schema).then_some(Expr::WindowFunction(sum))
        }
        // An average has only four more places than its input.
        Expr::AggregateFunction(AggregateFunction { func, params })
            if func.name() == "avg"
                && params.args.iter().all(|argument| is_decimal(argument, schema)) =>
        {
            let mut params = params.clone();
            params.args = params
                .args
                .into_iter()
                .map(|argument| cast(argument, ScalarType::Decimal.arrow()))
                .collect();
            Some(Expr::AggregateFunction(AggregateFunction { func: func.clone(), params }))
        }
        _ => None,
    }
}

/// Runs after type coercion, which adds such casts: a float becomes the decimal that it prints as.
pub(super) fn cast_from_float(Cast { expr, field }: &Cast, schema: &DFSchema) -> Option<Expr> {
    let is_from_float = field.data_type().is_decimal() && expr.get_type(schema).ok()?.is_floating();
    is_from_float.then(|| {
        cast(
            functions::convert(ScalarType::Decimal.arrow()).call(vec![(**expr).clone()]),
            field.data_type().clone(),
        )
    })
}
