//! Functions that Barrow adds to DataFusion's, worked out value by value.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::new_empty_array;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use barrow_engine::{ColumnType, ScalarType};
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};

use crate::error::{Error, Result, code};
use crate::restriction::Comparison;
use crate::settings::FIXED_SETTINGS;
use crate::syntax::{CONTAINS, CONTAINS_KEY, MAP_LITERAL, SET_LITERAL};
use crate::value::{Value, column_type_of};
use crate::write::element_path;

pub(super) const ANY_OF: &str = "equals_any";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Kind {
    /// A cast that reads or writes text as literals and results do.
    Convert(DataType),
    Set,
    Map,
    RandomUuid,
    Version,
    Sleep,
    Contains,
    ContainsKey,
    /// Of decimals, to as many digits as a decimal holds.
    Quotient,
    /// In microseconds, with a month of 30 days.
    IntervalLength,
    /// A boolean that the optimizer cannot see into.
    Opaque,
    /// `x = ANY($1)`, which becomes an `IN` list once the parameter is known.
    AnyOf,
    /// These two stand for a column of a scan, which replaces them before anything runs.
    WriteTime,
    Ttl,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    name: &'static str,
    kind: Kind,
    signature: Signature,
}

fn function(name: &'static str, kind: Kind) -> Arc<ScalarUDF> {
    let signature = match kind {
        Kind::RandomUuid => Signature::nullary(Volatility::Volatile),
        Kind::Version => Signature::nullary(Volatility::Immutable),
        Kind::Sleep => Signature::exact(vec![DataType::Float64], Volatility::Volatile),
        Kind::Set | Kind::Map => Signature::one_of(
            vec![TypeSignature::VariadicAny, TypeSignature::Nullary],
            Volatility::Immutable,
        ),
        Kind::Contains | Kind::ContainsKey | Kind::Quotient | Kind::AnyOf => {
            Signature::any(2, Volatility::Immutable)
        }
        Kind::Convert(_) | Kind::IntervalLength | Kind::Opaque | Kind::WriteTime | Kind::Ttl => {
            Signature::any(1, Volatility::Immutable)
        }
    };
    Arc::new(ScalarUDF::new_from_impl(Function { name, kind, signature }))
}

pub(super) fn all() -> Vec<Arc<ScalarUDF>> {
    vec![
        function("pg_sleep", Kind::Sleep),
        function(CONTAINS, Kind::Contains),
        function(CONTAINS_KEY, Kind::ContainsKey),
        function(ANY_OF, Kind::AnyOf),
        function(SET_LITERAL, Kind::Set),
        function(MAP_LITERAL, Kind::Map),
        function("uuid", Kind::RandomUuid),
        function("gen_random_uuid", Kind::RandomUuid),
        function("version", Kind::Version),
        function("writetime", Kind::WriteTime),
        function("ttl", Kind::Ttl),
    ]
}

pub(super) fn convert(target: DataType) -> Arc<ScalarUDF> {
    function("convert", Kind::Convert(target))
}

pub(super) fn quotient(dividend: Expr, divisor: Expr) -> Expr {
    function("divide", Kind::Quotient).call(vec![dividend, divisor])
}

pub(super) fn interval_length(interval: Expr) -> Expr {
    function("interval_length", Kind::IntervalLength).call(vec![interval])
}

pub(super) fn opaque(condition: Expr) -> Expr {
    function("exactly", Kind::Opaque).call(vec![condition])
}

fn divide(dividend: &Value, divisor: &Value) -> Result<Value> {
    let decimal =
        |value: &Value| value.coerce(ColumnType::Scalar(ScalarType::Decimal)).map(Cow::into_owned);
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

/// Whether the collection's values, or `keys`, include `wanted`.
fn contains(collection: Value, wanted: &Value, keys: bool) -> Result<Value> {
    let candidates: Vec<Value> = match collection {
        _ if wanted.is_null() => return Ok(Value::Null),
        Value::Null => return Ok(Value::Null),
        Value::List(elements) if !keys => elements,
        Value::Map(entries) => {
            entries.into_iter().map(|(key, value)| if keys { key } else { value }).collect()
        }
        _ => {
            return Err(Error::new(
                code::TYPE_MISMATCH,
                "CONTAINS takes a collection, and CONTAINS KEY a map",
            ));
        }
    };
    let Some(first) = candidates.iter().find(|candidate| !candidate.is_null()) else {
        return Ok(false.into());
    };
    let (comparison, wanted) =
        wanted.compared_with(first.natural_type().cell_type(), Comparison::Equal)?;
    Ok((comparison == Comparison::Equal && candidates.contains(&wanted)).into())
}

/// The type that holds all of these, as far as numbers go; otherwise that of the first.
fn element_type<'a>(types: impl Iterator<Item = &'a DataType>) -> ScalarType {
    let types = types.filter_map(|data_type| column_type_of(data_type)?.scalar());
    types
        .reduce(|known, next| if next == ScalarType::Double { next } else { known })
        .unwrap_or(ScalarType::Text)
}

/// Sorted and without repeats, as a stored collection is. Of equal keys the last is kept.
fn in_stored_order<T>(
    items: impl Iterator<Item = (Value, T)>,
    key_type: ScalarType,
) -> Result<Vec<(Value, T)>> {
    let keyed = items.map(|(key, item)| {
        let key = key.coerce(ColumnType::Scalar(key_type))?.into_owned();
        Ok((element_path(&key, key_type), (key, item)))
    });
    Ok(keyed.collect::<Result<std::collections::BTreeMap<_, _>>>()?.into_values().collect())
}

impl Function {
    fn call(&self, mut arguments: Vec<Value>, result: ColumnType) -> Result<Value> {
        Ok(match (&self.kind, result) {
            (Kind::Set | Kind::Map, _) if arguments.iter().any(Value::is_null) => {
                return Err(Error::new(code::NULL_NOT_ALLOWED, "a collection cannot hold NULL"));
            }
            (Kind::Convert(_), _) => match arguments.remove(0) {
                value if result == ColumnType::Scalar(ScalarType::Text) && !value.is_null() => {
                    Value::Text(value.to_string())
                }
                // A float's digits may run past a decimal's last place.
                Value::Double(value)
                    if result.cell_type() == ScalarType::Decimal && value.abs() < 1e-10 =>
                {
                    format!("{value:.28}").into()
                }
                value => value,
            },
            (Kind::Map, ColumnType::Map(key_type, _)) if arguments.len().is_multiple_of(2) => {
                Value::Map(in_stored_order(
                    arguments.chunks(2).map(|entry| (entry[0].clone(), entry[1].clone())),
                    key_type,
                )?)
            }
            (Kind::Map, _) => {
                return Err(Error::new(code::SYNTAX, "each key of a map needs a value"));
            }
            (Kind::Set, _) => {
                let elements = in_stored_order(
                    arguments.into_iter().map(|element| (element, ())),
                    result.cell_type(),
                )?;
                Value::List(elements.into_iter().map(|(element, ())| element).collect())
            }
            (Kind::Sleep, _) => {
                if let [Value::Double(seconds)] = arguments[..] {
                    // Other queries carry on, on another thread.
                    tokio::task::block_in_place(|| {
                        std::thread::sleep(Duration::try_from_secs_f64(seconds).unwrap_or_default())
                    });
                }
                "".into()
            }
            (Kind::Contains | Kind::ContainsKey, _) => {
                contains(arguments.remove(0), &arguments[0], self.kind == Kind::ContainsKey)?
            }
            (Kind::Quotient, _) => divide(&arguments[0], &arguments[1])?,
            (Kind::IntervalLength, _) => match arguments[0] {
                Value::Interval { months, days, nanos } => Value::Int(
                    (i64::from(months) * 30 + i64::from(days))
                        .saturating_mul(86_400_000_000)
                        .saturating_add(nanos / 1000),
                ),
                _ => Value::Null,
            },
            (Kind::Opaque | Kind::AnyOf, _) => {
                unreachable!("one is passed through whole, and the other replaced")
            }
            (Kind::RandomUuid, _) => Value::Uuid(uuid::Uuid::new_v4()),
            (Kind::Version, _) => format!(
                "PostgreSQL {} (Barrow {})",
                FIXED_SETTINGS[0].1[0],
                env!("CARGO_PKG_VERSION")
            )
            .into(),
            (Kind::WriteTime | Kind::Ttl, _) => {
                return Err(super::cell_properties::misuse(self.name));
            }
        })
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> DataFusionResult<DataType> {
        let every_second = |first: usize| element_type(arguments.iter().skip(first).step_by(2));
        Ok(match &self.kind {
            Kind::Convert(target) => target.clone(),
            Kind::Set => ColumnType::Set(element_type(arguments.iter())).arrow(),
            Kind::Map => ColumnType::Map(every_second(0), every_second(1)).arrow(),
            Kind::RandomUuid => ScalarType::Uuid.arrow(),
            Kind::Version | Kind::Sleep => DataType::Utf8View,
            Kind::WriteTime | Kind::IntervalLength => DataType::Int64,
            Kind::Contains | Kind::ContainsKey | Kind::Opaque | Kind::AnyOf => DataType::Boolean,
            Kind::Quotient => ScalarType::Decimal.arrow(),
            Kind::Ttl => DataType::Int32,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        if self.kind == Kind::Opaque {
            return call.args[0].cast_to(&DataType::Boolean, None);
        }
        let result =
            column_type_of(call.return_type()).expect("return_type gives only column types");
        let columns = call
            .args
            .iter()
            .map(|argument| argument.to_array(call.number_rows))
            .collect::<DataFusionResult<Vec<_>>>()?;
        let evaluate = |row| {
            self.call(
                columns.iter().map(|column| Value::from_array(column, row)).collect(),
                result,
            )?
            .to_scalar(result)
        };
        let values = (0..call.number_rows).map(evaluate).collect::<Result<Vec<_>>>()?;
        Ok(ColumnarValue::Array(if values.is_empty() {
            new_empty_array(call.return_type())
        } else {
            ScalarValue::iter_to_array(values)?
        }))
    }
}
