//! Single values: parameters, literals, and cells taken out of results.

mod arrow;
mod coerce;
mod format;
mod parse;

use barrow_engine::{ColumnType, Datum, Key, KeyPart};
use rust_decimal::Decimal;
use uuid::Uuid;

pub use self::arrow::column_type_of;
pub(crate) use self::arrow::{canonical_type, cast_to_canonical};
pub use self::format::TextColumn;
pub(crate) use self::parse::{parse_boolean, parse_scalar};

use crate::error::Result;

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
    /// A list or a set.
    List(Vec<Value>),
    Map(Vec<(Value, Value)>),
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
    Decimal => Decimal, String => Text, &str => Text, &[u8] => Blob, Uuid => Uuid,
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl Value {
    /// Reads a value of a type from its text, as `COPY` and text parameters give it.
    #[inline]
    pub fn parse(text: &str, column_type: ColumnType) -> Result<Self> {
        match column_type {
            ColumnType::Scalar(scalar_type) => parse_scalar(text, scalar_type),
            collection => Ok(Self::from(text).coerce(collection)?.into_owned()),
        }
    }

    /// The elements of a collection's text, each still as text or NULL.
    pub(crate) fn parse_elements(text: &str, column_type: ColumnType) -> Result<Self> {
        parse::parse_collection(text, column_type)
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Calls `take` with the stored form of a scalar that already has its column's type.
    #[inline(always)]
    pub(crate) fn with_datum<T>(&self, take: impl FnOnce(Datum) -> T) -> T {
        let mut decimal_bytes = Vec::new();
        take(match self {
            Self::Boolean(value) => Datum::Word((*value).into()),
            Self::Int(word) | Self::Timestamp(word) | Self::Time(word) => Datum::Word(*word),
            Self::Date(days) => Datum::Word((*days).into()),
            Self::Real(value) => Datum::Word(value.to_bits().cast_signed().into()),
            Self::Double(value) => Datum::Word(value.to_bits().cast_signed()),
            Self::Text(text) => Datum::Bytes(text.as_bytes()),
            Self::Blob(bytes) => Datum::Bytes(bytes),
            Self::Uuid(uuid) => Datum::Bytes(uuid.as_bytes()),
            Self::Decimal(decimal) => {
                barrow_engine::encode_decimal(*decimal, &mut decimal_bytes);
                Datum::Bytes(&decimal_bytes)
            }
            Self::Null | Self::Unset | Self::Interval { .. } | Self::List(_) | Self::Map(_) => {
                Datum::Empty
            }
        })
    }

    /// Appends a scalar that already has the part's type to a key.
    #[inline]
    pub(crate) fn encode_key(&self, part: &KeyPart, key: &mut Key) {
        // SQL takes the two zeros for one value, so they must be one key.
        let value = match self {
            Self::Double(zero) if *zero == 0.0 => &Self::Double(0.0),
            Self::Real(zero) if *zero == 0.0 => &Self::Real(0.0),
            value => value,
        };
        value.with_datum(|datum| part.encode(datum, key));
    }
}
