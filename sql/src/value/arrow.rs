//! Values and types to and from Arrow.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    self as types, DataType, DecimalType, Field, FieldRef, IntervalMonthDayNano, IntervalUnit, i256,
};
use barrow_engine::{
    ArrayBuilder, ColumnType, Datum, INET_ARROW_BYTES, SET_ITEM_NAME, ScalarType, TableName,
    UserType,
};
use datafusion::common::ScalarValue;
use rust_decimal::Decimal;
use uuid::Uuid;

use super::{MICROS_PER_DAY, Value};
use crate::error::Result;

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

fn scalar_type_of(data_type: &DataType) -> Option<ScalarType> {
    Some(match data_type {
        DataType::Boolean => ScalarType::Boolean,
        DataType::Int8 => ScalarType::TinyInt,
        DataType::Int16 | DataType::UInt8 => ScalarType::SmallInt,
        DataType::Int32 | DataType::UInt16 => ScalarType::Int,
        DataType::Int64 | DataType::UInt32 | DataType::UInt64 => ScalarType::BigInt,
        DataType::Float16 | DataType::Float32 => ScalarType::Real,
        DataType::Float64 => ScalarType::Double,
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => ScalarType::Text,
        DataType::FixedSizeBinary(16) => ScalarType::Uuid,
        DataType::FixedSizeBinary(INET_ARROW_BYTES) => ScalarType::Inet,
        DataType::Duration(_) | DataType::Interval(_) => ScalarType::Duration,
        DataType::Binary
        | DataType::LargeBinary
        | DataType::BinaryView
        | DataType::FixedSizeBinary(_) => ScalarType::Blob,
        DataType::Timestamp(..) => ScalarType::Timestamp,
        DataType::Date32 | DataType::Date64 => ScalarType::Date,
        DataType::Time32(_) | DataType::Time64(_) => ScalarType::Time,
        DataType::Decimal128(precision, scale @ 0..) => {
            ScalarType::Numeric { precision: *precision, scale: *scale as u8 }
        }
        DataType::Decimal32(..)
        | DataType::Decimal64(..)
        | DataType::Decimal128(..)
        | DataType::Decimal256(..) => ScalarType::Decimal,
        DataType::Dictionary(_, values) => return scalar_type_of(values),
        _ => return None,
    })
}

/// The column type that holds such values, if there is one.
pub fn column_type_of(data_type: &DataType) -> Option<ColumnType> {
    let part = |field: &FieldRef| match field.data_type() {
        DataType::Null => Some(ScalarType::Text.into()),
        known => column_type_of(known),
    };
    Some(match data_type {
        DataType::List(element) if element.name() == SET_ITEM_NAME => {
            ColumnType::Set(part(element)?.into())
        }
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::FixedSizeList(element, _) => ColumnType::list_of(part(element)?),
        DataType::Map(entries, _) => {
            let DataType::Struct(fields) = entries.data_type() else { return None };
            ColumnType::Map(part(&fields[0])?.into(), part(&fields[1])?.into())
        }
        DataType::Struct(fields) if fields.first()?.name() == "1" => {
            ColumnType::Tuple(fields.iter().map(part).collect::<Option<_>>()?)
        }
        DataType::Struct(fields) => record_type(
            fields
                .iter()
                .map(|field| Some((field.name().clone(), part(field)?)))
                .collect::<Option<_>>()?,
        ),
        scalar => scalar_type_of(scalar)?.into(),
    })
}

/// A user type without a name.
pub(crate) fn record_type(fields: Vec<(String, ColumnType)>) -> ColumnType {
    let name = TableName { keyspace: String::new(), table: "record".into() };
    ColumnType::User(Arc::new(UserType { name, fields }))
}

/// Results use one Arrow type for each SQL type, whatever a function happened to return.
pub(crate) fn canonical_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Null => DataType::Utf8View,
        DataType::Decimal256(..) => data_type.clone(),

        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::FixedSizeList(element, _) => DataType::List(Arc::new(Field::new(
            if element.name() == SET_ITEM_NAME {
                SET_ITEM_NAME
            } else {
                Field::LIST_FIELD_DEFAULT_NAME
            },
            canonical_type(element.data_type()),
            true,
        ))),
        _ => scalar_type_of(data_type).map_or_else(|| data_type.clone(), ScalarType::arrow),
    }
}

/// `target` is the [`canonical_type`] of the array's own.
pub(crate) fn cast_to_canonical(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    if !matches!(array.data_type(), DataType::Duration(_)) {
        return Ok(cast_with_options(array, target, &exactly)?);
    }
    // PostgreSQL gives the time between two instants in days and the rest.
    let micros =
        cast_with_options(array, &DataType::Duration(types::TimeUnit::Microsecond), &exactly)?;
    let interval = |micros: i64| {
        IntervalMonthDayNano::new(
            0,
            (micros / MICROS_PER_DAY) as i32,
            micros % MICROS_PER_DAY * 1000,
        )
    };
    Ok(Arc::new(
        micros
            .as_primitive::<types::DurationMicrosecondType>()
            .unary::<_, types::IntervalMonthDayNanoType>(interval),
    ))
}

/// What `rust_decimal` cannot hold comes as exact text.
fn decimal(held: Option<Decimal>, text: impl FnOnce() -> String) -> Value {
    held.map_or_else(|| Value::Text(text()), Value::Decimal)
}

impl Value {
    /// One value of a result column.
    pub fn from_array(array: &dyn Array, row: usize) -> Self {
        macro_rules! primitive {
            ($arrow_type:ident) => {
                array.as_primitive::<types::$arrow_type>().value(row)
            };
        }
        let all = |array: &dyn Array| {
            (0..array.len()).map(|row| Self::from_array(array, row)).collect::<Vec<_>>()
        };
        match array.data_type() {
            data_type if array.is_null(row) || data_type.is_null() => Self::Null,
            DataType::Boolean => Self::Boolean(array.as_boolean().value(row)),
            DataType::Int8 => primitive!(Int8Type).into(),
            DataType::Int16 => primitive!(Int16Type).into(),
            DataType::Int32 => primitive!(Int32Type).into(),
            DataType::Int64 => primitive!(Int64Type).into(),
            DataType::Float32 => primitive!(Float32Type).into(),
            DataType::Float64 => primitive!(Float64Type).into(),
            DataType::Utf8View => array.as_string_view().value(row).into(),
            DataType::Utf8 => array.as_string::<i32>().value(row).into(),
            DataType::BinaryView => array.as_binary_view().value(row).into(),
            DataType::FixedSizeBinary(16) => Self::Uuid(
                Uuid::from_slice(array.as_fixed_size_binary().value(row)).unwrap_or_default(),
            ),
            DataType::Timestamp(types::TimeUnit::Microsecond, _) => {
                Self::Timestamp(primitive!(TimestampMicrosecondType))
            }
            DataType::Date32 => Self::Date(primitive!(Date32Type)),
            DataType::Time64(types::TimeUnit::Nanosecond) => {
                Self::Time(primitive!(Time64NanosecondType))
            }
            DataType::FixedSizeBinary(INET_ARROW_BYTES) => {
                let padded = array.as_fixed_size_binary().value(row);
                let address = padded.get(..padded[16].into()).unwrap_or(padded);
                Self::from_datum(Datum::Bytes(address), &ScalarType::Inet.into())
                    .unwrap_or_else(|_| padded.into())
            }
            &INTERVAL => primitive!(IntervalMonthDayNanoType).into(),
            &DataType::Decimal128(precision, scale @ 0..) => {
                let mantissa = primitive!(Decimal128Type);
                let held = Decimal::try_from_i128_with_scale(mantissa, scale as u32).ok();
                decimal(held, || types::Decimal128Type::format_decimal(mantissa, precision, scale))
            }
            &DataType::Decimal256(precision, scale @ 0..) => {
                let mantissa: i256 = primitive!(Decimal256Type);
                let held = barrow_engine::unscaled_decimal(mantissa, scale as u8);
                decimal(held, || types::Decimal256Type::format_decimal(mantissa, precision, scale))
            }
            DataType::List(_) => Self::List(all(&array.as_list::<i32>().value(row))),
            DataType::Map(..) => {
                let entries = array.as_map().value(row);
                Self::Map(all(entries.column(0)).into_iter().zip(all(entries.column(1))).collect())
            }
            DataType::Struct(fields) => {
                let values =
                    array.as_struct().columns().iter().map(|column| Self::from_array(column, row));
                match fields.first().is_some_and(|field| field.name() == "1") {
                    true => Self::Tuple(values.collect()),
                    false => Self::Record(
                        fields.iter().map(|field| field.name().clone()).zip(values).collect(),
                    ),
                }
            }
            other => {
                let target = Some(canonical_type(other)).filter(|canonical| canonical != other);
                match target
                    .and_then(|target| cast_to_canonical(&array.slice(row, 1), &target).ok())
                {
                    Some(canonical) if canonical.is_valid(0) => Self::from_array(&canonical, 0),
                    _ => arrow::util::display::array_value_to_string(array, row).ok().into(),
                }
            }
        }
    }

    pub(crate) fn from_scalar(scalar: &ScalarValue) -> Result<Self> {
        Ok(Self::from_array(&scalar.to_array()?, 0))
    }

    /// The type that a value has when nothing else gives it one.
    pub(crate) fn natural_type(&self) -> ColumnType {
        ColumnType::Scalar(match self {
            Self::Boolean(_) => ScalarType::Boolean,
            Self::Int(_) => ScalarType::BigInt,
            Self::Real(_) => ScalarType::Real,
            Self::Double(_) => ScalarType::Double,
            Self::Decimal(_) => ScalarType::Decimal,
            Self::Blob(_) => ScalarType::Blob,
            Self::Timestamp(_) => ScalarType::Timestamp,
            Self::Date(_) => ScalarType::Date,
            Self::Time(_) => ScalarType::Time,
            Self::Interval { .. } => ScalarType::Duration,
            Self::Uuid(_) => ScalarType::Uuid,
            Self::Inet(_) => ScalarType::Inet,
            Self::Null | Self::Unset | Self::Text(_) => ScalarType::Text,
            Self::List(values) => return ColumnType::list_of(Self::common_type(values)),
            Self::Tuple(values) => {
                return ColumnType::Tuple(values.iter().map(Self::natural_type).collect());
            }
            Self::Record(fields) => {
                return record_type(
                    fields
                        .iter()
                        .map(|(name, value)| (name.clone(), value.natural_type()))
                        .collect(),
                );
            }
            Self::Map(entries) => {
                let (keys, values) =
                    (entries.iter().map(|entry| &entry.0), entries.iter().map(|entry| &entry.1));
                return ColumnType::Map(
                    Self::common_type(keys).into(),
                    Self::common_type(values).into(),
                );
            }
        })
    }

    /// That of the first value that is not null.
    pub(crate) fn common_type<'a>(values: impl IntoIterator<Item = &'a Self>) -> ColumnType {
        values.into_iter().find(|value| !value.is_null()).unwrap_or(&Self::Null).natural_type()
    }

    /// Appends the value as `target` holds it in an expression, where a list may have nulls.
    pub(crate) fn append_to(&self, builder: &mut ArrayBuilder, target: &ColumnType) -> Result<()> {
        let value = match target.scalar() {
            Some(_) => self.coerce(target)?,
            None => Cow::Owned(self.convert_nested(target, true)?),
        };
        Ok(value.with_datum(target, |datum| {
            builder.push(Some(datum).filter(|datum| *datum != Datum::Empty))
        })?)
    }

    pub(crate) fn to_array(&self, target: &ColumnType) -> Result<ArrayRef> {
        let mut builder = ArrayBuilder::new(target);
        self.append_to(&mut builder, target)?;
        Ok(builder.finish()?)
    }

    pub(crate) fn to_scalar(&self, target: &ColumnType) -> Result<ScalarValue> {
        Ok(ScalarValue::try_from_array(&self.to_array(target)?, 0)?)
    }
}
