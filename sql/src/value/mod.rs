//! Single values: parameters, literals, and cells taken out of results.

mod arrow;
mod blob;
mod coerce;
pub(crate) mod duration;
mod exact;
mod format;
pub(crate) mod json;
mod narrow;
mod nested;
mod parse;
mod stored;
pub(crate) mod timeuuid;

use std::net::IpAddr;

use ::arrow::datatypes::IntervalMonthDayNano;
use barrow_engine::ColumnType;
use rust_decimal::Decimal;
use uuid::Uuid;

pub use self::arrow::column_type_of;
pub(crate) use self::arrow::{canonical_type, cast_to_canonical, record_type};
pub(crate) use self::exact::DURATION_FIELDS;
pub use self::format::TextColumn;
pub use self::narrow::{Digits, narrow_decimals};
pub(crate) use self::nested::{field_position, json_name};
pub(crate) use self::parse::{parse_boolean, parse_scalar};
use crate::error::Result;

pub(crate) const MICROS_PER_DAY: i64 = 86_400_000_000;

/// A parameter, or one value of a result.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    /// Leaves a column as it is, and so writes no tombstone.
    Unset,
    Boolean(bool),
    /// Of any integer type.
    Int(i64),
    Real(f32),
    Double(f64),
    Decimal(Decimal),
    Text(String),
    Blob(Vec<u8>),
    /// Microseconds since 1970.
    Timestamp(i64),
    /// Days since 1970.
    Date(i32),
    /// Nanoseconds since midnight.
    Time(i64),
    Interval {
        months: i32,
        days: i32,
        nanos: i64,
    },
    Uuid(Uuid),
    Inet(IpAddr),
    /// A list or a set.
    List(Vec<Value>),
    Map(Vec<(Value, Value)>),
    Tuple(Vec<Value>),
    /// Of a user type.
    Record(Vec<(String, Value)>),
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),* $(,)?) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from! {
    bool => Boolean, i8 => Int, i16 => Int, i32 => Int, i64 => Int, f32 => Real, f64 => Double,
    Decimal => Decimal, String => Text, &str => Text, &[u8] => Blob, Uuid => Uuid, IpAddr => Inet,
}

impl From<IntervalMonthDayNano> for Value {
    fn from(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano) -> Self {
        Self::Interval { months, days, nanos: nanoseconds }
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl Value {
    /// Reads a value of a type from its text, as `COPY` and text parameters give it.
    #[inline]
    pub fn parse(text: &str, column_type: &ColumnType) -> Result<Self> {
        match column_type {
            ColumnType::Scalar(scalar_type) => parse_scalar(text, *scalar_type),
            collection => Self::of_nested_text(text, collection, false),
        }
    }

    /// The elements of a collection's text, each still as text or NULL.
    pub(crate) fn parse_elements(text: &str, column_type: &ColumnType) -> Result<Self> {
        parse::parse_nested(text, column_type, |element| element.into())
    }

    pub(crate) fn negated(&self) -> Option<Self> {
        Some(match *self {
            Self::Int(value) => Self::Int(value.checked_neg()?),
            Self::Double(value) => Self::Double(-value),
            Self::Decimal(value) => Self::Decimal(-value),
            Self::Interval { months, days, nanos } => {
                IntervalMonthDayNano::new(months, days, nanos).checked_neg()?.into()
            }
            _ => return None,
        })
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }
}
