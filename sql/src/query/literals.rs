//! Literals and casts mean in DataFusion what they mean in a write and on the direct path.

use arrow::datatypes::DataType;
use barrow_engine::{ColumnType, ScalarType};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result as DataFusionResult, ScalarValue};
use datafusion::functions::math::round;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{
    Between, BinaryExpr, Cast, Expr, ExprSchemable, Operator, binary_expr, lit,
};

use super::{collections, ordering};
use super::{decimals, functions, refusals, times};
use crate::builtin::Builtin;
use crate::error::Result;
use crate::restriction::Comparison;
use crate::value::{Value, column_type_of};

const OPERATORS: [(Operator, Comparison); 5] = [
    (Operator::Eq, Comparison::Equal),
    (Operator::Lt, Comparison::Less),
    (Operator::LtEq, Comparison::LessOrEqual),
    (Operator::Gt, Comparison::Greater),
    (Operator::GtEq, Comparison::GreaterOrEqual),
];

pub(super) fn comparison_of(operator: Operator) -> Option<Comparison> {
    OPERATORS.iter().find(|(known, _)| *known == operator).map(|(_, comparison)| *comparison)
}

pub(super) fn is_comparison(operator: Operator) -> bool {
    comparison_of(operator).is_some()
        || matches!(
            operator,
            Operator::NotEq | Operator::IsDistinctFrom | Operator::IsNotDistinctFrom
        )
}

fn operator_of(comparison: Comparison) -> Operator {
    OPERATORS
        .iter()
        .find(|(_, known)| *known == comparison)
        .map_or(Operator::Eq, |(operator, _)| *operator)
}

/// The type of an expression, if it is exactly one of Barrow's.
fn scalar_type(expr: &Expr, schema: &DFSchema) -> Option<ScalarType> {
    let data_type = expr.get_type(schema).ok()?;
    column_type_of(&data_type)?
        .scalar()
        .filter(|scalar_type| scalar_type.arrow() == data_type && expr.as_literal().is_none())
}

/// Restates `expr <comparison> literal` with a literal of the expression's type.
fn restate(
    target: ScalarType,
    comparison: Comparison,
    literal: &Expr,
) -> Result<Option<(Comparison, Expr)>> {
    let Some(value) = functions::constant(literal)? else { return Ok(None) };
    if !value.is_number() && !matches!(value, Value::Text(_) | Value::Null) {
        return Ok(None);
    }
    let (comparison, value) = value.compared_with(&target.into(), comparison)?;
    // A numeric can be compared with more digits than it holds.
    let scalar =
        value.to_scalar(&target.into()).or_else(|_| value.to_scalar(&value.natural_type()))?;
    Ok(Some((comparison, lit(scalar))))
}

fn compare(
    left: &Expr,
    operator: Operator,
    right: &Expr,
    schema: &DFSchema,
) -> Result<Option<Expr>> {
    let Some(target) = scalar_type(left, schema) else { return Ok(None) };
    let compared = |operator, literal| binary_expr(left.clone(), operator, literal);
    // A parameter that is sent as text means what a string in its place would.
    if let Expr::Placeholder(_) = right
        && target != ScalarType::Text
        && right.get_type(schema)?.is_string()
    {
        return Ok(Some(compared(
            operator,
            functions::convert(target.arrow()).call(vec![right.clone()]),
        )));
    }
    Ok(match (operator, right.as_literal()) {
        (Operator::NotEq, _) => compare(left, Operator::Eq, right, schema)?.map(|equal| !equal),
        (Operator::IsDistinctFrom | Operator::IsNotDistinctFrom, _) => {
            match restate(target, Comparison::Equal, right)? {
                Some((Comparison::Equal, literal)) => Some(compared(operator, literal)),
                _ => None,
            }
        }
        _ => match comparison_of(operator) {
            Some(comparison) => restate(target, comparison, right)?
                .map(|(comparison, literal)| compared(operator_of(comparison), literal)),
            None => None,
        },
    })
}

/// Whether Barrow's text for this type differs from DataFusion's.
fn has_own_text(data_type: &DataType) -> bool {
    !(data_type.is_string()
        || data_type.is_integer()
        || data_type.is_null()
        || *data_type == DataType::Boolean)
}

/// An operand of `||` or `concat`, if it needs converting.
fn as_text(operand: &Expr, schema: &DFSchema) -> Option<Expr> {
    let is_converted = operand
        .get_type(schema)
        .is_ok_and(|data_type| has_own_text(&data_type) && !data_type.is_nested());
    is_converted.then(|| functions::convert(DataType::Utf8View).call(vec![operand.clone()]))
}

/// `x = ANY(array)`, where the array is a parameter or a string.
fn any_of(arguments: &[Expr], schema: &DFSchema) -> DataFusionResult<Expr> {
    let (value, array) =
        (&arguments[0], arguments[1].as_literal().map(Value::from_scalar).transpose()?);
    let element_type = functions::type_of(&value.get_type(schema)?);
    let elements = match array.unwrap_or(Value::Null) {
        Value::Text(text) => Value::parse_elements(&text, &ColumnType::list_of(element_type))?,
        array => array,
    };
    let Value::List(elements) = elements else { return Ok(lit(ScalarValue::Boolean(None))) };
    let literals = elements
        .iter()
        .map(|element| element.to_scalar(&element.natural_type()).map(lit))
        .collect::<Result<Vec<_>>>()?;
    if literals.is_empty() {
        Ok(lit(false))
    } else {
        Ok(rewrite(value.clone().in_list(literals, false), schema)?.data)
    }
}

fn cast(Cast { expr, field }: &Cast, schema: &DFSchema) -> Option<Expr> {
    let (source, target) = (expr.get_type(schema).ok()?, field.data_type());
    if (source.is_floating() || source.is_decimal()) && target.is_integer() {
        return Some(Expr::Cast(Cast {
            expr: round().call(vec![(**expr).clone()]).into(),
            field: field.clone(),
        }));
    }
    let target_type =
        column_type_of(target).filter(|column_type| column_type.arrow() == *target)?;
    let from_timeuuid = |builtin| Some(functions::builtin(builtin, (**expr).clone()));
    let is_ours = match target_type {
        ColumnType::Scalar(ScalarType::Timestamp) if source == ScalarType::Uuid.arrow() => {
            return from_timeuuid(Builtin::ToTimestamp);
        }
        ColumnType::Scalar(ScalarType::Date) if source == ScalarType::Uuid.arrow() => {
            return from_timeuuid(Builtin::ToDate);
        }
        ColumnType::Scalar(ScalarType::Text) => has_own_text(&source),
        ColumnType::Scalar(ScalarType::Timestamp) => source.is_string() || source.is_integer(),

        // A cast to a numeric is the way to round.
        ColumnType::Scalar(ScalarType::Numeric { .. }) => false,
        _ => source.is_string(),
    };
    is_ours.then(|| functions::convert(target.clone()).call(vec![(**expr).clone()]))
}

pub(super) fn rewrite(expr: Expr, schema: &DFSchema) -> DataFusionResult<Transformed<Expr>> {
    refusals::check_subquery(&expr)?;
    if let Some(rewritten) =
        times::rewrite(&expr, schema)?.or_else(|| decimals::rewrite(&expr, schema))
    {
        return Ok(Transformed::yes(rewritten));
    }
    if let Some(rewritten) =
        ordering::rewrite(&expr, schema)?.or(collections::lower(&expr, schema)?)
    {
        return Ok(Transformed::yes(rewritten));
    }
    let rewritten = match &expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ Operator::StringConcat, right }) => {
            let is_text =
                |side: &Expr| side.get_type(schema).is_ok_and(|data_type| data_type.is_string());
            (as_text(right, schema)
                .filter(|_| is_text(left))
                .map(|right| binary_expr((**left).clone(), *op, right)))
            .or_else(|| {
                as_text(left, schema)
                    .filter(|_| is_text(right))
                    .map(|left| binary_expr(left, *op, (**right).clone()))
            })
        }
        Expr::ScalarFunction(call) if matches!(call.name(), "concat" | "concat_ws") => Some(
            call.func.call(
                call.args
                    .iter()
                    .map(|argument| as_text(argument, schema).unwrap_or_else(|| argument.clone()))
                    .collect(),
            ),
        ),
        Expr::ScalarFunction(call)
            if call.name() == functions::ANY_OF && call.args[1].as_literal().is_some() =>
        {
            Some(any_of(&call.args, schema)?)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let is_given = |side: &Expr| {
                !side.any_column_refs()
                    && (functions::as_call(side).is_some()
                        || matches!(side, Expr::Literal(..) | Expr::Placeholder(_)))
            };
            match (is_given(left), is_given(right), op.swap()) {
                _ if !is_comparison(*op) => None,
                (_, true, _) => compare(left, *op, right, schema)?,
                (true, false, Some(swapped)) => compare(right, swapped, left, schema)?,
                _ => None,
            }
        }
        Expr::Between(Between { expr, negated, low, high }) => {
            let bound = |operator, limit: &Expr| {
                rewrite(binary_expr((**expr).clone(), operator, limit.clone()), schema)
                    .map(|bound| bound.data)
            };
            let within = bound(Operator::GtEq, low)?.and(bound(Operator::LtEq, high)?);
            Some(if *negated { !within } else { within })
        }
        Expr::InList(InList { expr, list, negated })
            if let Some(target) = scalar_type(expr, schema) =>
        {
            let (mut possible, mut never) = (Vec::new(), None);
            for item in list {
                match restate(target, Comparison::Equal, item)? {
                    Some((Comparison::Equal, literal)) => possible.push(literal),
                    Some((comparison, literal)) => {
                        never =
                            Some(binary_expr((**expr).clone(), operator_of(comparison), literal))
                    }
                    None => possible.push(item.clone()),
                }
            }
            match never.filter(|_| possible.is_empty()) {
                Some(never) => Some(if *negated { !never } else { never }),
                None => Some((**expr).clone().in_list(possible, *negated)),
            }
        }
        Expr::Cast(expr) => cast(expr, schema),
        _ => None,
    };
    Ok(rewritten.map_or(Transformed::no(expr), Transformed::yes))
}
