//! Values and types to and from Arrow.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_empty_array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    self as types, DataType, DecimalType, Field, IntervalMonthDayNano, IntervalUnit, i256,
};
use barrow_engine::{ColumnType, ScalarType};
use datafusion::common::ScalarValue;
use rust_decimal::Decimal;
use uuid::Uuid;

use super::Value;
use super::coerce::MICROS_PER_DAY;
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
    match data_type {
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::FixedSizeList(element, _) => {
            scalar_type_of(element.data_type()).map(ColumnType::List)
        }
        DataType::Map(entries, _) => {
            let DataType::Struct(fields) = entries.data_type() else { return None };
            Some(ColumnType::Map(
                scalar_type_of(fields[0].data_type())?,
                scalar_type_of(fields[1].data_type())?,
            ))
        }
        scalar => scalar_type_of(scalar).map(ColumnType::Scalar),
    }
}

/// Results use one Arrow type for each SQL type, whatever a function happened to return.
pub(crate) fn canonical_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Null => DataType::Utf8View,
        DataType::Decimal256(..) => data_type.clone(),
        DataType::Duration(_) | DataType::Interval(_) => INTERVAL,
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::FixedSizeList(element, _) => DataType::List(Arc::new(Field::new_list_field(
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
            &INTERVAL => {
                let IntervalMonthDayNano { months, days, nanoseconds } =
                    primitive!(IntervalMonthDayNanoType);
                Self::Interval { months, days, nanos: nanoseconds }
            }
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
                Self::Map(
                    fields.iter().map(|field| field.name().as_str().into()).zip(values).collect(),
                )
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
        let of = |value: Option<&Self>| {
            value.and_then(|value| value.natural_type().scalar()).unwrap_or(ScalarType::Text)
        };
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
            Self::Uuid(_) => ScalarType::Uuid,
            Self::List(values) => {
                return ColumnType::List(of(values.iter().find(|value| !value.is_null())));
            }
            Self::Map(entries) => {
                return ColumnType::Map(
                    of(entries.first().map(|e| &e.0)),
                    of(entries.first().map(|e| &e.1)),
                );
            }
            Self::Null | Self::Unset | Self::Text(_) | Self::Interval { .. } => ScalarType::Text,
        })
    }

    pub(crate) fn to_scalar(&self, target: ColumnType) -> Result<ScalarValue> {
        let array_of = |values: &mut dyn Iterator<Item = &Self>,
                        scalar_type: ScalarType|
         -> Result<ArrayRef> {
            let scalars = values
                .map(|value| value.to_scalar(ColumnType::Scalar(scalar_type)))
                .collect::<Result<Vec<_>>>()?;
            Ok(if scalars.is_empty() {
                new_empty_array(&scalar_type.arrow())
            } else {
                ScalarValue::iter_to_array(scalars)?
            })
        };
        let data_type = target.arrow();
        // An expression, unlike a column, may have nulls in a list.
        if let (Self::List(values), DataType::List(field)) = (self, &data_type) {
            let (offsets, values) = (
                OffsetBuffer::from_lengths([values.len()]),
                array_of(&mut values.iter(), target.cell_type())?,
            );
            return Ok(ScalarValue::List(Arc::new(ListArray::new(
                field.clone(),
                offsets,
                values,
                None,
            ))));
        }
        if let Self::Interval { months, days, nanos } = *self {
            return Ok(ScalarValue::new_interval_mdn(months, days, nanos));
        }
        let exact = match (self.coerce(target)?.into_owned(), target, &data_type) {
            (Self::Null | Self::Unset, ..) => {
                return Ok(ScalarValue::try_from_array(&new_null_array(&data_type, 1), 0)?);
            }
            (list @ Self::List(_), ..) => return list.to_scalar(target),
            (
                Self::Map(entries),
                ColumnType::Map(key_type, value_type),
                DataType::Map(field, _),
            ) => {
                let DataType::Struct(fields) = field.data_type() else {
                    unreachable!("map entries are structs")
                };
                let keys = array_of(&mut entries.iter().map(|(key, _)| key), key_type)?;
                let values = array_of(&mut entries.iter().map(|(_, value)| value), value_type)?;
                let (offsets, entries) = (
                    OffsetBuffer::from_lengths([entries.len()]),
                    StructArray::new(fields.clone(), vec![keys, values], None),
                );
                ScalarValue::Map(Arc::new(MapArray::new(
                    field.clone(),
                    offsets,
                    entries,
                    None,
                    false,
                )))
            }
            (Self::Boolean(value), ..) => value.into(),
            (Self::Int(word) | Self::Timestamp(word) | Self::Time(word), ..) => word.into(),
            (Self::Date(days), ..) => days.into(),
            (Self::Real(value), ..) => value.into(),
            (Self::Double(value), ..) => value.into(),
            (Self::Decimal(value), ..) => {
                ScalarValue::Decimal128(Some(value.mantissa()), 29, value.scale() as i8)
            }
            (Self::Blob(bytes), ..) => ScalarValue::BinaryView(Some(bytes)),
            (Self::Uuid(uuid), ..) => ScalarValue::FixedSizeBinary(16, Some(uuid.into())),
            (other, ..) => ScalarValue::Utf8View(Some(other.to_string())),
        };
        Ok(exact.cast_to(&data_type)?)
    }
}
