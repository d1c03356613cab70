//! Functions that Barrow adds to DataFusion's, worked out value by value.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use barrow_engine::{ArrayBuilder, ColumnType, ScalarType};
use datafusion::common::{Result as DataFusionResult, internal_err};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, TypeSignature, Volatility,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::collections;
use crate::builtin::Builtin;
use crate::error::{Error, Result, code};
use crate::restriction::Comparison;
use crate::syntax::{CONTAINS, CONTAINS_KEY, MAP_LITERAL, RECORD_LITERAL, SET_LITERAL, SLICE};
use crate::value::{Value, column_type_of};

pub(super) const ANY_OF: &str = "equals_any";
pub(super) const TUPLE_LITERAL: &str = "row";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Kind {
    /// A cast that reads or writes text as literals and results do.
    Convert(#[serde(serialize_with = "spell_type", deserialize_with = "parse_type")] DataType),
    Builtin(Builtin),
    Collection(collections::Operation),
    /// Bytes that sort as the value does in a key.
    SortKey,
    RandomUuid,
    Sleep,
    /// Of decimals, to as many digits as a decimal holds.
    Quotient,
    /// In microseconds, with a month of 30 days.
    IntervalLength,
    /// An interval times, or over, a float.
    ScaledInterval {
        divides: bool,
    },
    /// A boolean that the optimizer cannot see into.
    Opaque,
    /// `x = ANY($1)`, which becomes an `IN` list once the parameter is known.
    AnyOf,
    /// `writetime` and the like stand for a column of a scan, which replaces them before anything runs.
    CellProperty,
}

fn spell_type<S: Serializer>(data_type: &DataType, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(data_type)
}

fn parse_type<'a, D: Deserializer<'a>>(from: D) -> Result<DataType, D::Error> {
    String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    name: String,
    kind: Kind,
    signature: Signature,
}

/// Workers find a function by its name, so two kinds must not share one.
pub(super) fn function(name: &str, kind: Kind) -> Arc<ScalarUDF> {
    let signature = match kind {
        Kind::RandomUuid => Signature::nullary(Volatility::Volatile),
        Kind::Builtin(Builtin::NewTimeUuid) => Signature::any(1, Volatility::Volatile),
        Kind::Sleep => Signature::exact(vec![DataType::Float64], Volatility::Volatile),
        Kind::Collection(operation) => match operation.arguments() {
            Some(count) => Signature::any(count, Volatility::Immutable),
            None => Signature::one_of(
                vec![TypeSignature::VariadicAny, TypeSignature::Nullary],
                Volatility::Immutable,
            ),
        },
        Kind::Quotient | Kind::AnyOf | Kind::ScaledInterval { .. } => {
            Signature::any(2, Volatility::Immutable)
        }
        _ => Signature::any(1, Volatility::Immutable),
    };
    Arc::new(ScalarUDF::new_from_impl(Function { name: name.into(), kind, signature }))
}

/// A function that a query can name.
pub(super) fn named(name: &str) -> Option<Arc<ScalarUDF>> {
    use collections::Operation;
    let kind = match name {
        "pg_sleep" => Kind::Sleep,
        "uuid" | "gen_random_uuid" => Kind::RandomUuid,
        "writetime" | "maxwritetime" | "ttl" => Kind::CellProperty,
        ANY_OF => Kind::AnyOf,
        CONTAINS => Kind::Collection(Operation::Contains { keys: false }),
        CONTAINS_KEY => Kind::Collection(Operation::Contains { keys: true }),
        SET_LITERAL => Kind::Collection(Operation::Set),
        MAP_LITERAL => Kind::Collection(Operation::Map),
        RECORD_LITERAL => Kind::Collection(Operation::Record),
        TUPLE_LITERAL | SLICE => Kind::Collection(Operation::Tuple),
        _ => Kind::Builtin(Builtin::named(name)?),
    };
    Some(function(name, kind))
}

/// The kind and the arguments of a call to one of these functions.
pub(super) fn as_call(expr: &Expr) -> Option<(&Kind, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((kind_of(&call.func)?, &call.args))
}

pub(super) fn kind_of(function: &ScalarUDF) -> Option<&Kind> {
    Some(&function.inner().downcast_ref::<Function>()?.kind)
}

/// The value of a literal, or of literals put together, before anything has given it a type.
pub(super) fn constant(expr: &Expr) -> Result<Option<Value>> {
    let all =
        |arguments: &[Expr]| arguments.iter().map(constant).collect::<Result<Option<Vec<_>>>>();
    match (expr, as_call(expr)) {
        (Expr::Literal(scalar, _), _) => Value::from_scalar(scalar).map(Some),
        (Expr::Negative(inner), _) => Ok(constant(inner)?.and_then(|value| value.negated())),
        // A number that has too many digits for a float.
        (Expr::Cast(Cast { expr, field }), _)
            if *field.data_type() == ScalarType::Decimal.arrow()
                && let Some(Some(digits)) =
                    expr.as_literal().and_then(|text| text.try_as_str()) =>
        {
            Value::parse(digits, &ScalarType::Decimal.into()).map(Some)
        }
        (Expr::ScalarFunction(call), _) if call.name() == "make_array" => {
            Ok(all(&call.args)?.map(Value::List))
        }
        (_, Some((Kind::Collection(operation), arguments))) => {
            Ok(all(arguments)?.and_then(|values| operation.gather(values)))
        }
        (_, Some((Kind::Builtin(builtin), [argument]))) if *builtin != Builtin::NewTimeUuid => {
            constant(argument)?.map(|argument| builtin.call(&argument)).transpose()
        }
        (_, Some((Kind::Convert(target), [argument])))
            if let Some(target) = column_type_of(target) =>
        {
            constant(argument)?
                .map(|value| Ok(converted(value, &target).coerce(&target)?.into_owned()))
                .transpose()
        }
        _ => Ok(None),
    }
}

pub(super) fn convert(target: DataType) -> Arc<ScalarUDF> {
    function(&format!("convert<{target}>"), Kind::Convert(target))
}

pub(super) fn builtin(builtin: Builtin, argument: Expr) -> Expr {
    function(&format!("{builtin:?}"), Kind::Builtin(builtin)).call(vec![argument])
}

pub(super) fn sort_key(value: Expr) -> Expr {
    function("sort_key", Kind::SortKey).call(vec![value])
}

pub(super) fn quotient(dividend: Expr, divisor: Expr) -> Expr {
    function("divide", Kind::Quotient).call(vec![dividend, divisor])
}

pub(super) fn interval_length(interval: Expr) -> Expr {
    function("interval_length", Kind::IntervalLength).call(vec![interval])
}

pub(super) fn scaled_interval(interval: Expr, factor: Expr, divides: bool) -> Expr {
    let name = if divides { "interval_over" } else { "interval_times" };
    function(name, Kind::ScaledInterval { divides }).call(vec![interval, factor])
}

pub(super) fn opaque(condition: Expr) -> Expr {
    function("exactly", Kind::Opaque).call(vec![condition])
}

fn divide(dividend: &Value, divisor: &Value) -> Result<Value> {
    let decimal = |value: &Value| value.coerce(&ScalarType::Decimal.into()).map(Cow::into_owned);
    match (decimal(dividend)?, decimal(divisor)?) {
        (Value::Decimal(_), Value::Decimal(zero)) if zero.is_zero() => {
            Err(ArrowError::DivideByZero.into())
        }
        (Value::Decimal(dividend), Value::Decimal(divisor)) => dividend
            .checked_div(divisor)
            .map(Value::Decimal)
            .ok_or_else(|| ArrowError::ArithmeticOverflow("in a division".into()).into()),
        _ => Ok(Value::Null),
    }
}

fn converted(value: Value, target: &ColumnType) -> Value {
    match (value, target.scalar()) {
        (value, Some(ScalarType::Text)) if !value.is_null() => Value::Text(value.to_string()),
        // A float's digits may run past a decimal's last place.
        (Value::Double(value), Some(ScalarType::Decimal)) if value.abs() < 1e-10 => {
            format!("{value:.28}").into()
        }
        (value, _) => value,
    }
}

fn equals_any(value: &Value, of: &ColumnType, array: &Value) -> Result<Value> {
    let elements = match array {
        Value::Text(text) => &Value::parse_elements(text, &ColumnType::list_of(of.clone()))?,
        array => array,
    };
    let mut is_unknown = elements.is_null();
    for element in elements.items() {
        if value.is_null() || element.is_null() {
            is_unknown = true;
        } else if let (Comparison::Equal, element) = element.compared_with(of, Comparison::Equal)?
            && element.sort_key(of) == value.sort_key(of)
        {
            return Ok(true.into());
        }
    }
    Ok((!is_unknown).then_some(false).into())
}

pub(super) fn type_of(data_type: &DataType) -> ColumnType {
    column_type_of(data_type).unwrap_or(ScalarType::Text.into())
}

impl Function {
    fn call(
        &self,
        mut arguments: Vec<Value>,
        types: &[ColumnType],
        result: &ColumnType,
    ) -> Result<Value> {
        Ok(match &self.kind {
            Kind::Convert(_) => converted(arguments.remove(0), result),
            Kind::Builtin(builtin) => match builtin.call(&arguments[0])? {
                value if *builtin == Builtin::FromJson && value.is_nested() => arguments.remove(0),
                value if *builtin == Builtin::FromJson => converted(value, result),
                value => value,
            },
            Kind::Collection(operation) => operation.call(arguments, types)?,
            Kind::SortKey if arguments[0].is_null() => Value::Null,
            Kind::SortKey => Value::Blob(arguments[0].sort_key(&types[0]).to_vec()),
            Kind::Sleep => {
                if let [Value::Double(seconds)] = arguments[..] {
                    // Other queries carry on, on another thread.
                    tokio::task::block_in_place(|| {
                        std::thread::sleep(Duration::try_from_secs_f64(seconds).unwrap_or_default())
                    });
                }
                "".into()
            }
            Kind::Quotient => divide(&arguments[0], &arguments[1])?,
            Kind::IntervalLength => match arguments[0] {
                Value::Interval { months, days, nanos } => Value::Int(
                    (i64::from(months) * 30 + i64::from(days))
                        .saturating_mul(86_400_000_000)
                        .saturating_add(nanos / 1000),
                ),
                _ => Value::Null,
            },
            Kind::ScaledInterval { divides } => {
                super::times::scale(&arguments[0], &arguments[1], *divides)?
            }
            Kind::AnyOf => equals_any(&arguments[0], &types[0], &arguments[1])?,
            Kind::Opaque => unreachable!("it is passed through whole"),
            Kind::RandomUuid => Value::Uuid(uuid::Uuid::new_v4()),
            Kind::CellProperty => return Err(super::cell_properties::misuse(&self.name)),
        })
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        internal_err!("return_field_from_args gives the type")
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> DataFusionResult<FieldRef> {
        let first = || type_of(call.arg_fields[0].data_type());
        let data_type = match &self.kind {
            Kind::Convert(target) => target.clone(),
            Kind::Builtin(builtin) => builtin.result_type(&first()).arrow(),
            Kind::Collection(operation) => operation.result_type(&call)?.arrow(),
            Kind::SortKey => DataType::BinaryView,
            Kind::RandomUuid => ScalarType::Uuid.arrow(),
            Kind::Sleep => DataType::Utf8View,
            Kind::Opaque | Kind::AnyOf => DataType::Boolean,
            Kind::ScaledInterval { .. } => ScalarType::Duration.arrow(),
            Kind::Quotient => ScalarType::Decimal.arrow(),
            Kind::CellProperty if self.name == "ttl" => DataType::Int32,
            Kind::CellProperty | Kind::IntervalLength => DataType::Int64,
        };
        Ok(Field::new(&self.name, data_type, true).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        if self.kind == Kind::Opaque {
            return call.args[0].cast_to(&DataType::Boolean, None);
        }
        let columns = call
            .args
            .iter()
            .map(|argument| argument.to_array(1))
            .collect::<DataFusionResult<Vec<_>>>()?;
        let (result, types) = (
            type_of(call.return_type()),
            Vec::from_iter(columns.iter().map(|column| type_of(column.data_type()))),
        );
        let mut builder = ArrayBuilder::new(&result);
        for row in 0..call.number_rows {
            let arguments =
                columns.iter().map(|column| Value::from_array(column, row.min(column.len() - 1)));
            self.call(arguments.collect(), &types, &result)?.append_to(&mut builder, &result)?;
        }
        Ok(ColumnarValue::Array(builder.finish().map_err(Error::from)?))
    }
}

pub(super) fn mismatch(message: &str) -> Error {
    Error::new(code::TYPE_MISMATCH, message)
}
