//! Values out of anyone's Arrow arrays, for a column that is to hold them without loss.

use std::fmt::Display;

use arrow::array::{Array, AsArray, StructArray, downcast_dictionary_array, downcast_run_array};
use arrow::datatypes::{
    self as types, ArrowNativeType, DataType, IntervalMonthDayNano, IntervalUnit, TimeUnit, i256,
};
use barrow_engine::{ColumnType, INET_ARROW_BYTES, ScalarType};
use rust_decimal::Decimal;

use super::coerce::out_of_range;
use super::{MICROS_PER_DAY, Value, field_position};
use crate::error::{Error, Result, code};

/// Of a struct that stands for a duration, since Parquet's own intervals lack signs and nanoseconds.
pub(crate) const DURATION_FIELDS: [&str; 3] = ["months", "days", "nanoseconds"];

const NANOS_PER_DAY: i128 = MICROS_PER_DAY as i128 * 1000;

fn too_precise(value: impl Display, target: ScalarType) -> Error {
    Error::new(code::OUT_OF_RANGE, format!("{value} has more digits than type {target} holds"))
        .with_hint("Barrow never rounds; round or cast the column first.")
}

fn mismatch(array: &dyn Array, target: &ColumnType) -> Error {
    let problem = format!("Arrow's {} does not convert to type {target}", array.data_type());
    Error::new(code::TYPE_MISMATCH, problem)
}

fn nanos(count: impl Into<i128>, unit: &TimeUnit) -> i128 {
    count.into()
        * match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1000,
            TimeUnit::Nanosecond => 1,
        }
}

fn timestamp(nanos: i128) -> Result<Value> {
    let micros = i64::try_from(nanos.div_euclid(1000)).map_err(|_| {
        out_of_range(
            format_args!("{} seconds after 1970", nanos / 1_000_000_000),
            ScalarType::Timestamp,
        )
    })?;
    match nanos.rem_euclid(1000) {
        0 => Ok(Value::Timestamp(micros)),
        rest => Err(too_precise(
            format_args!("{} and {rest} ns", Value::Timestamp(micros)),
            ScalarType::Timestamp,
        )),
    }
}

fn time(nanos: i128) -> Result<Value> {
    let within_day = Some(nanos).filter(|nanos| (0..NANOS_PER_DAY).contains(nanos));
    let beyond = || out_of_range(format_args!("{nanos} ns"), ScalarType::Time);
    within_day.map(|nanos| Value::Time(nanos as i64)).ok_or_else(beyond)
}

/// In days and the rest, as the time between two instants is.
fn duration(nanos: i128) -> Result<Value> {
    let (days, nanos) = (nanos / NANOS_PER_DAY, (nanos % NANOS_PER_DAY) as i64);
    let beyond = |_| out_of_range(format_args!("{days} days"), ScalarType::Duration);
    Ok(Value::Interval { months: 0, days: days.try_into().map_err(beyond)?, nanos })
}

fn decimal(mantissa: i256, scale: i8, target: ScalarType) -> Result<Value> {
    let as_written = || {
        let as_numeric = matches!(target, ScalarType::Numeric { .. });
        let (mantissa, scale) = (mantissa.to_i128()?, u32::try_from(scale).ok()?);
        Decimal::try_from_i128_with_scale(mantissa, scale).ok().filter(|_| as_numeric)
    };
    // The scale of an Arrow column says nothing of how each value was written.
    let shortest = || match u8::try_from(scale) {
        Ok(scale) => barrow_engine::unscaled_decimal(mantissa, scale),
        Err(_) => {
            let power = i256::from_i128(10).checked_pow(scale.unsigned_abs().into())?;
            barrow_engine::unscaled_decimal(mantissa.checked_mul(power)?, 0)
        }
    };
    let text = || format!("{mantissa}e{}", -i16::from(scale));
    as_written().or_else(shortest).map(Value::Decimal).ok_or_else(|| too_precise(text(), target))
}

/// Whether a float is the same number as `source`, or is at least written the same, as 0.1 is.
fn keeps_digits(float: &Value, source: &Value) -> bool {
    let number = match *float {
        Value::Real(number) => number.into(),
        Value::Double(number) => number,
        _ => return true,
    };
    let reads_back =
        |of: ScalarType| Value::parse(&float.to_string(), &of.into()).as_ref() == Ok(source);
    match *source {
        Value::Int(source) => number as i128 == i128::from(source),
        Value::Double(source) => {
            number == source || source.is_nan() || reads_back(ScalarType::Double)
        }
        Value::Decimal(_) => reads_back(ScalarType::Decimal),
        _ => true,
    }
}

fn of_bytes(array: &dyn Array, bytes: &[u8], is_text: bool, target: &ColumnType) -> Result<Value> {
    let not_utf8 = |_| Error::new(code::INVALID_ENCODING, "the text is not UTF-8");
    match target.scalar().map(ScalarType::representation) {
        scalar if is_text || scalar == Some(ScalarType::Text) => {
            Value::parse(str::from_utf8(bytes).map_err(not_utf8)?, target)
        }
        Some(ScalarType::Blob) => Ok(bytes.into()),
        Some(ScalarType::Uuid) if let Ok(uuid) = uuid::Uuid::from_slice(bytes) => Ok(uuid.into()),
        _ => Err(mismatch(array, target)),
    }
}

impl Value {
    /// The value at `row`, as `target` holds it. Text is parsed as `COPY` parses it.
    pub(crate) fn exactly(array: &dyn Array, row: usize, target: &ColumnType) -> Result<Self> {
        let value = Self::read(array, row, target)?;
        match target.scalar() {
            Some(_) => Ok(value),
            None => value.convert_nested(target, false),
        }
    }

    /// Its scalars have their types, but its sets and maps are not yet sorted.
    fn read(array: &dyn Array, row: usize, target: &ColumnType) -> Result<Self> {
        macro_rules! primitive {
            ($arrow_type:ident) => {
                array.as_primitive::<types::$arrow_type>().value(row)
            };
        }
        macro_rules! in_unit {
            ($unit:expr, $($name:ident => $arrow_type:ident),*) => {
                nanos(match $unit { $(TimeUnit::$name => primitive!($arrow_type)),* }, $unit)
            };
        }
        let (text, blob) = (
            |text: &str| of_bytes(array, text.as_bytes(), true, target),
            |bytes| of_bytes(array, bytes, false, target),
        );
        let scalar = target.scalar().unwrap_or(ScalarType::Decimal);
        let value = match array.data_type() {
            data_type if array.is_null(row) || data_type.is_null() => return Ok(Self::Null),
            DataType::Dictionary(..) => downcast_dictionary_array!(
                array => return Self::read(array.values(), array.keys().value(row).as_usize(), target),
                _ => return Err(mismatch(array, target)),
            ),
            DataType::RunEndEncoded(..) => downcast_run_array!(
                array => return Self::read(array.values(), array.get_physical_index(row), target),
                _ => return Err(mismatch(array, target)),
            ),
            DataType::List(_) => return Self::of_items(&array.as_list::<i32>().value(row), target),
            DataType::LargeList(_) => {
                return Self::of_items(&array.as_list::<i64>().value(row), target);
            }
            DataType::ListView(_) => {
                return Self::of_items(&array.as_list_view::<i32>().value(row), target);
            }
            DataType::LargeListView(_) => {
                return Self::of_items(&array.as_list_view::<i64>().value(row), target);
            }
            DataType::FixedSizeList(..) => {
                return Self::of_items(&array.as_fixed_size_list().value(row), target);
            }
            DataType::Map(..) => return Self::of_items(&array.as_map().value(row), target),
            DataType::Struct(_) => return Self::of_fields(array.as_struct(), row, target),
            DataType::Utf8 => return text(array.as_string::<i32>().value(row)),
            DataType::LargeUtf8 => return text(array.as_string::<i64>().value(row)),
            DataType::Utf8View => return text(array.as_string_view().value(row)),
            DataType::Binary => blob(array.as_binary::<i32>().value(row))?,
            DataType::LargeBinary => blob(array.as_binary::<i64>().value(row))?,
            DataType::BinaryView => blob(array.as_binary_view().value(row))?,
            DataType::FixedSizeBinary(INET_ARROW_BYTES) if scalar == ScalarType::Inet => {
                Self::from_array(array, row)
            }
            DataType::FixedSizeBinary(_) => blob(array.as_fixed_size_binary().value(row))?,
            DataType::UInt8 => i64::from(primitive!(UInt8Type)).into(),
            DataType::UInt16 => i64::from(primitive!(UInt16Type)).into(),
            DataType::UInt32 => i64::from(primitive!(UInt32Type)).into(),
            DataType::UInt64 => {
                let number = primitive!(UInt64Type);
                i64::try_from(number).map_or_else(|_| Self::Decimal(number.into()), Self::Int)
            }
            DataType::Float16 => primitive!(Float16Type).to_f32().into(),
            DataType::Decimal32(_, scale) => {
                decimal(primitive!(Decimal32Type).into(), *scale, scalar)?
            }
            DataType::Decimal64(_, scale) => {
                decimal(primitive!(Decimal64Type).into(), *scale, scalar)?
            }
            DataType::Decimal128(_, scale) => {
                decimal(i256::from_i128(primitive!(Decimal128Type)), *scale, scalar)?
            }
            DataType::Decimal256(_, scale) => decimal(primitive!(Decimal256Type), *scale, scalar)?,
            DataType::Timestamp(unit, _) => timestamp(in_unit!(unit,
                Second => TimestampSecondType, Millisecond => TimestampMillisecondType,
                Microsecond => TimestampMicrosecondType, Nanosecond => TimestampNanosecondType))?,
            DataType::Duration(unit) => duration(in_unit!(unit,
                Second => DurationSecondType, Millisecond => DurationMillisecondType,
                Microsecond => DurationMicrosecondType, Nanosecond => DurationNanosecondType))?,
            DataType::Date64 => timestamp(nanos(primitive!(Date64Type), &TimeUnit::Millisecond))?,
            DataType::Time32(unit @ TimeUnit::Second) => {
                time(nanos(primitive!(Time32SecondType), unit))?
            }
            DataType::Time32(unit) => time(nanos(primitive!(Time32MillisecondType), unit))?,
            DataType::Time64(unit @ TimeUnit::Microsecond) => {
                time(nanos(primitive!(Time64MicrosecondType), unit))?
            }
            DataType::Time64(unit) => time(nanos(primitive!(Time64NanosecondType), unit))?,
            DataType::Interval(IntervalUnit::YearMonth) => {
                Self::Interval { months: primitive!(IntervalYearMonthType), days: 0, nanos: 0 }
            }
            DataType::Interval(IntervalUnit::DayTime) => {
                let types::IntervalDayTime { days, milliseconds } = primitive!(IntervalDayTimeType);
                Self::Interval { months: 0, days, nanos: i64::from(milliseconds) * 1_000_000 }
            }
            DataType::Union(..) => return Err(mismatch(array, target)),
            _ => Self::from_array(array, row),
        };
        // A statement may write these so, but here the unit or the UUID would be a guess.
        if let (Self::Int(_), ScalarType::Timestamp | ScalarType::Date | ScalarType::Time)
        | (Self::Timestamp(_), ScalarType::TimeUuid) = (&value, scalar)
        {
            return Err(mismatch(array, target));
        } else if value.fits(scalar) && target.scalar().is_some() {
            return Ok(value);
        }
        let converted = value.coerce(target)?.into_owned();
        if keeps_digits(&converted, &value) {
            Ok(converted)
        } else {
            Err(too_precise(value, scalar))
        }
    }

    /// Polars has no maps, and gives their entries as a list.
    fn of_items(items: &dyn Array, target: &ColumnType) -> Result<Self> {
        let rows = 0..items.len();
        let entries = items.as_struct_opt().filter(|entries| entries.num_columns() == 2);
        match (target, entries.map(StructArray::columns)) {
            (ColumnType::List(of) | ColumnType::Set(of), _) => {
                rows.map(|row| Self::read(items, row, of)).collect::<Result<_>>().map(Self::List)
            }
            (ColumnType::Map(key, value), Some([keys, values])) => rows
                .map(|row| Ok((Self::read(keys, row, key)?, Self::read(values, row, value)?)))
                .collect::<Result<_>>()
                .map(Self::Map),
            (ColumnType::Map(..), _) if items.is_empty() => Ok(Self::Map(Vec::new())),
            (ColumnType::Tuple(fields), _) if items.len() <= fields.len() => (rows.zip(&**fields))
                .map(|(row, of)| Self::read(items, row, of))
                .collect::<Result<_>>()
                .map(Self::Tuple),
            _ => Err(Error::new(
                code::TYPE_MISMATCH,
                format!("a list or map does not convert to type {target}"),
            )),
        }
    }

    fn of_fields(array: &StructArray, row: usize, target: &ColumnType) -> Result<Self> {
        let fields = array.column_names().into_iter().zip(array.columns());
        match target {
            ColumnType::User(user_type) => fields
                .map(|(name, values)| {
                    let (name, of) = &user_type.fields[field_position(user_type, name)?];
                    Ok((name.clone(), Self::read(values, row, of)?))
                })
                .collect::<Result<_>>()
                .map(Self::Record),
            ColumnType::Tuple(types) if array.num_columns() <= types.len() => (fields
                .zip(&**types))
            .map(|((_, values), of)| Self::read(values, row, of))
            .collect::<Result<_>>()
            .map(Self::Tuple),
            // pyarrow takes a column of dicts for a struct, with a null wherever one lacks a key.
            ColumnType::Map(key, value) => fields
                .map(|(name, values)| {
                    Ok((Self::parse(name, key)?, Self::read(values, row, value)?))
                })
                .filter(|entry| !matches!(entry, Ok((_, Self::Null))))
                .collect::<Result<_>>()
                .map(Self::Map),
            ColumnType::Scalar(ScalarType::Duration) if array.column_names() == DURATION_FIELDS => {
                let part = |index: usize, of: ScalarType| match Self::read(
                    array.column(index),
                    row,
                    &of.into(),
                )? {
                    Self::Int(part) => Ok(part),
                    _ => Err(Error::new(code::NULL_NOT_ALLOWED, "a part of the duration is NULL")),
                };
                let (months, days) = (part(0, ScalarType::Int)?, part(1, ScalarType::Int)?);
                Ok(IntervalMonthDayNano::new(
                    months as i32,
                    days as i32,
                    part(2, ScalarType::BigInt)?,
                )
                .into())
            }
            _ => Err(mismatch(array, target)),
        }
    }
}
