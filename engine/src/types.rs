//! Column types, and values as the engine stores them.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit, i256};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::codec::Decoded;
use crate::error::Malformed;

/// Enough digits to hold every `rust_decimal` value at one scale.
pub const DECIMAL_PRECISION: u8 = 57;
pub const DECIMAL_SCALE: u8 = 28;
pub(crate) const TIME_ZONE: &str = "+00:00";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ScalarType {
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Real,
    Double,
    Text,
    Blob,
    /// Microseconds since 1970.
    Timestamp,
    /// Days since 1970.
    Date,
    /// Nanoseconds since midnight.
    Time,
    Uuid,
    Decimal,
    Numeric {
        precision: u8,
        scale: u8,
    },
}

impl ScalarType {
    /// The width in bytes of a type stored as [`Datum::Word`].
    pub(crate) fn word_bytes(self) -> Option<usize> {
        match self {
            Self::Boolean | Self::TinyInt => Some(1),
            Self::SmallInt => Some(2),
            Self::Int | Self::Real | Self::Date => Some(4),
            Self::BigInt | Self::Double | Self::Timestamp | Self::Time => Some(8),
            Self::Text | Self::Blob | Self::Uuid | Self::Decimal | Self::Numeric { .. } => None,
        }
    }

    /// Whether the Arrow array is the stored values under another name.
    pub(crate) fn shares_stored_buffers(self) -> bool {
        !matches!(self, Self::Boolean | Self::Uuid | Self::Decimal | Self::Numeric { .. })
    }

    pub fn arrow(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Real => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Text => DataType::Utf8View,
            Self::Blob => DataType::BinaryView,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(TIME_ZONE.into())),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Nanosecond),
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Decimal => DataType::Decimal256(DECIMAL_PRECISION, DECIMAL_SCALE as i8),
            Self::Numeric { precision, scale } => DataType::Decimal128(precision, scale as i8),
        }
    }
}

impl fmt::Display for ScalarType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Numeric { precision, scale } => write!(f, "numeric({precision}, {scale})"),
            named_by_variant => f.write_str(&format!("{named_by_variant:?}").to_lowercase()),
        }
    }
}

/// A collection stores one cell for each element, told apart by their paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnType {
    Scalar(ScalarType),
    /// The path is the element.
    Set(ScalarType),
    /// The path is a position.
    List(ScalarType),
    /// The path is the key.
    Map(ScalarType, ScalarType),
}

impl ColumnType {
    pub fn is_collection(self) -> bool {
        self.scalar().is_none()
    }

    pub fn scalar(self) -> Option<ScalarType> {
        match self {
            Self::Scalar(scalar) => Some(scalar),
            _ => None,
        }
    }

    /// The type of a cell's value.
    pub fn cell_type(self) -> ScalarType {
        let (Self::Scalar(value) | Self::Set(value) | Self::List(value) | Self::Map(_, value)) =
            self;
        value
    }

    pub fn arrow(self) -> DataType {
        match self {
            Self::Scalar(scalar) => scalar.arrow(),
            Self::Set(_) | Self::List(_) => DataType::List(self.element_field()),
            Self::Map(..) => DataType::Map(self.element_field(), false),
        }
    }

    pub(crate) fn element_field(self) -> FieldRef {
        let value = self.cell_type().arrow();
        Arc::new(match self {
            Self::Map(key, _) => {
                let entry =
                    [Field::new("key", key.arrow(), false), Field::new("value", value, true)];
                Field::new_struct("entries", entry.to_vec(), false)
            }
            _ => Field::new_list_field(value, true),
        })
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => scalar.fmt(f),
            Self::Set(element) => write!(f, "set<{element}>"),
            Self::List(element) => write!(f, "list<{element}>"),
            Self::Map(key, value) => write!(f, "map<{key}, {value}>"),
        }
    }
}

/// A stored value. Its column's type says how to read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Datum<'a> {
    /// What tombstones, row markers and set elements hold.
    Empty,
    /// A fixed-width value, sign-extended. Floats are their bits.
    Word(i64),
    Bytes(&'a [u8]),
}

impl<'a> Datum<'a> {
    pub(crate) fn word(self) -> i64 {
        if let Self::Word(word) = self { word } else { 0 }
    }

    pub(crate) fn bytes(self) -> &'a [u8] {
        if let Self::Bytes(bytes) = self { bytes } else { &[] }
    }
}

/// Appends the scale and then the shortest two's-complement mantissa, both big-endian.
/// That is Cassandra's form, on whose bytes a tie between timestamps is broken.
pub fn encode_decimal(decimal: Decimal, out: &mut Vec<u8>) {
    let mantissa = decimal.mantissa();
    let sign_bits = (mantissa ^ (mantissa >> 127)).leading_zeros() as usize;
    out.extend_from_slice(&decimal.scale().to_be_bytes());
    out.extend_from_slice(&mantissa.to_be_bytes()[(sign_bits - 1) / 8..]);
}

/// An encoded decimal, times ten to the power of `scale`.
pub(crate) fn scaled_decimal(bytes: &[u8], scale: u8) -> Decoded<i256> {
    let (own_scale, digits) = bytes.split_first_chunk().ok_or(Malformed)?;
    let sign = i128::from(*digits.first().ok_or(Malformed)? as i8 >> 7);
    let mantissa = digits.iter().fold(sign, |mantissa, byte| mantissa << 8 | i128::from(*byte));
    let exponent = u32::from(scale).checked_sub(u32::from_be_bytes(*own_scale)).ok_or(Malformed)?;
    Ok(i256::from_i128(mantissa).wrapping_mul(i256::from_i128(10i128.pow(exponent))))
}

/// The decimal `mantissa / 10^scale` without trailing zeros, if `rust_decimal` can hold it.
pub fn unscaled_decimal(mut mantissa: i256, mut scale: u8) -> Option<Decimal> {
    for digits in [16, 8, 4, 2, 1, 1] {
        let power = i256::from_i128(10i128.pow(digits.into()));
        while scale >= digits && mantissa.wrapping_rem(power) == i256::ZERO {
            mantissa = mantissa.wrapping_div(power);
            scale -= digits;
        }
    }
    Decimal::try_from_i128_with_scale(mantissa.to_i128()?, scale.into()).ok()
}
