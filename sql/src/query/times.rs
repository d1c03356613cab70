//! Dates, instants and intervals as PostgreSQL computes with them, where DataFusion differs.

use arrow::datatypes::DataType;
use barrow_engine::ScalarType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, binary_expr, cast, lit};

use super::functions;
use crate::error::{Error, Result};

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
