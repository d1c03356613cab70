//! Dates, instants and intervals as PostgreSQL computes with them, where DataFusion differs.

use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use barrow_engine::ScalarType;
use datafusion::common::{DFSchema, Result as DataFusionResult};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, binary_expr, cast, lit};
use sqlparser::ast::BinaryOperator;

use super::functions;
use crate::error::{Error, Result, code};
use crate::value::{MICROS_PER_DAY, Value};

/// Longer patterns come before those that they start with.
const DATE_PATTERNS: [(&str, &str); 16] = [
    ("YYYY", "%Y"),
    ("YY", "%y"),
    ("MM", "%m"),
    ("Mon", "%b"),
    ("FMMonth", "%B"),
    ("DDD", "%j"),
    ("DD", "%d"),
    ("Dy", "%a"),
    ("FMDay", "%A"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("MI", "%M"),
    ("SS", "%S"),
    ("MS", "%3f"),
    ("US", "%6f"),
    ("AM", "%p"),
];

fn is_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
}

/// DataFusion's own choice is nanoseconds, which end in the year 2262.
fn instant(expr: &Expr) -> Expr {
    cast(expr.clone(), ScalarType::Timestamp.arrow())
}

fn text_of(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

fn chrono_format(mut pattern: &str) -> Result<String> {
    let mut format = String::new();
    while let Some(first) = pattern.chars().next() {
        let known = DATE_PATTERNS
            .iter()
            .find(|(known, _)| pattern.starts_with(known) && !pattern.starts_with("Month"));
        let (written, used) =
            match (known, pattern.strip_prefix('"').and_then(|rest| rest.split_once('"'))) {
                (Some((known, equivalent)), _) => (equivalent.to_string(), known.len()),
                (None, Some((quoted, _))) => (quoted.replace('%', "%%"), quoted.len() + 2),
                _ if !first.is_alphanumeric() => {
                    (first.to_string().replace('%', "%%"), first.len_utf8())
                }
                _ => {
                    let known = DATE_PATTERNS.map(|(known, _)| known).join(", ");
                    return Err(Error::unsupported(
                        format_args!("the pattern \"{pattern}\" in to_char()"),
                        format!("It takes {known} and quoted text."),
                    ));
                }
            };
        format += &written;
        pattern = &pattern[used..];
    }
    Ok(format)
}

/// Plans an interval times or over a number, which DataFusion refuses before any rewrite sees it.
#[derive(Debug)]
pub(super) struct Planner;

impl ExprPlanner for Planner {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> DataFusionResult<PlannerResult<RawBinaryExpr>> {
        let is_length = |side: &Expr| side.get_type(schema).is_ok_and(|side| is_interval(&side));
        let divides = expr.op == BinaryOperator::Divide;
        let (interval, factor) = match expr.op {
            BinaryOperator::Multiply | BinaryOperator::Divide if is_length(&expr.left) => {
                (expr.left, expr.right)
            }
            BinaryOperator::Multiply if is_length(&expr.right) => (expr.right, expr.left),
            _ => return Ok(PlannerResult::Original(expr)),
        };
        let factor = cast(factor, DataType::Float64);
        Ok(PlannerResult::Planned(functions::scaled_interval(interval, factor, divides)))
    }
}

/// What is left of a month goes to the days, at 30 each, and what is left of a day to the time.
pub(super) fn scale(interval: &Value, factor: &Value, divides: bool) -> Result<Value> {
    let (&Value::Interval { months, days, nanos }, &Value::Double(factor)) = (interval, factor)
    else {
        return Ok(Value::Null);
    };
    if divides && factor == 0.0 {
        return Err(ArrowError::DivideByZero.into());
    }
    let scale = |part: f64| if divides { part / factor } else { part * factor };
    // Rounded as in PostgreSQL, so that a third of a month is ten days and not just short of it.
    let months = scale(months.into());
    let days = scale(days.into()) + (months.fract() * 30e6).round() / 1e6;
    let micros = (scale(nanos as f64 / 1e3) + days.fract() * MICROS_PER_DAY as f64).round();
    let fits =
        months.abs().max(days.abs()) < i32::MAX.into() && micros.abs() < (i64::MAX / 1000) as f64;
    fits.then(|| Value::Interval {
        months: months as i32,
        days: days as i32,
        nanos: micros as i64 * 1000,
    })
    .ok_or_else(|| Error::new(code::OUT_OF_RANGE, "the interval is out of range"))
}

fn operator(BinaryExpr { left, op, right }: &BinaryExpr, schema: &DFSchema) -> Option<Expr> {
    let right_type = right.get_type(schema).ok().filter(DataType::is_temporal)?;
    let (left_type, is_sum) =
        (left.get_type(schema).ok()?, matches!(op, Operator::Plus | Operator::Minus));
    let is_timed = |data_type: &DataType| {
        matches!(data_type, DataType::Timestamp(..)) || is_interval(data_type)
    };
    let (left, right) = match (&left_type, &right_type) {
        (DataType::Date32, other) if is_timed(other) => (instant(left), (**right).clone()),
        (text, other) if text.is_string() && is_interval(other) && is_sum => (
            functions::convert(ScalarType::Timestamp.arrow()).call(vec![(**left).clone()]),
            (**right).clone(),
        ),
        (other, DataType::Date32) if is_timed(other) => ((**left).clone(), instant(right)),
        // DataFusion compares months, then days, then the rest, so that 1 day is more than 25 hours.
        _ if is_interval(&left_type)
            && is_interval(&right_type)
            && !is_sum
            && !op.is_numerical_operators() =>
        {
            (
                functions::interval_length((**left).clone()),
                functions::interval_length((**right).clone()),
            )
        }
        _ => return None,
    };
    Some(binary_expr(left, *op, right))
}

pub(super) fn rewrite(expr: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let call = match expr {
        Expr::BinaryExpr(binary) => return Ok(operator(binary, schema)),
        Expr::ScalarFunction(call) => call,
        _ => return Ok(None),
    };
    let with = |arguments: [Expr; 2]| {
        Expr::ScalarFunction(ScalarFunction::new_udf(call.func.clone(), arguments.into()))
    };
    Ok(match (call.name(), call.args.as_slice()) {
        ("now" | "to_local_time", _) => Some(instant(expr)),
        ("date_part", [part, time])
            if text_of(part).is_some_and(|part| {
                part.trim_end_matches(['s', 'S']).eq_ignore_ascii_case("second")
            }) =>
        {
            Some(cast(with([lit("microsecond"), time.clone()]), DataType::Float64) / lit(1e6))
        }
        ("to_char", [time, pattern]) => {
            let pattern = pattern.as_literal().ok_or_else(|| {
                Error::unsupported("a computed pattern in to_char()", "Write it as a literal.")
            })?;
            pattern
                .try_as_str()
                .flatten()
                .map(chrono_format)
                .transpose()?
                .map(|format| with([time.clone(), lit(format)]))
        }
        _ => None,
    })
}
