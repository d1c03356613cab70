//! Scalar types, and values as the engine stores them.

use std::fmt;

use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalUnit, TimeUnit, i256};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::codec::{Decoded, Reader};
use crate::error::Malformed;

/// Enough digits to hold every `rust_decimal` value at one scale.
pub const DECIMAL_PRECISION: u8 = 57;
pub const DECIMAL_SCALE: u8 = 28;
/// In Arrow an address is its bytes, padded to 16, and then their number.
pub const INET_ARROW_BYTES: i32 = 17;
pub(crate) const TIME_ZONE: &str = "+00:00";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
    Ascii,
    Varint,
    TimeUuid,
    Counter,
    /// 4 or 16 bytes.
    Inet,
    Duration,
}

impl ScalarType {
    /// The type whose stored and Arrow forms it has.
    #[inline]
    pub fn representation(self) -> Self {
        match self {
            Self::Ascii => Self::Text,
            Self::Varint => Self::Numeric { precision: 29, scale: 0 },
            Self::TimeUuid => Self::Uuid,
            Self::Counter => Self::BigInt,
            own => own,
        }
    }

    /// The width in bytes of a type stored as [`Datum::Word`].
    pub(crate) fn word_bytes(self) -> Option<usize> {
        match self {
            Self::Boolean | Self::TinyInt => Some(1),
            Self::SmallInt => Some(2),
            Self::Int | Self::Real | Self::Date => Some(4),
            Self::BigInt | Self::Counter | Self::Double | Self::Timestamp | Self::Time => Some(8),
            _ => None,
        }
    }

    /// Whether the Arrow array is the stored values under another name.
    pub(crate) fn shares_stored_buffers(self) -> bool {
        self.word_bytes().is_some() && self != Self::Boolean
            || matches!(self, Self::Text | Self::Ascii | Self::Blob)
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
            Self::Inet => DataType::FixedSizeBinary(INET_ARROW_BYTES),
            Self::Duration => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Ascii | Self::Varint | Self::TimeUuid | Self::Counter => {
                self.representation().arrow()
            }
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
    pub fn word(self) -> i64 {
        if let Self::Word(word) = self { word } else { 0 }
    }

    pub fn bytes(self) -> &'a [u8] {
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

/// The mantissa and the scale.
pub fn decimal_parts(bytes: &[u8]) -> Decoded<(i128, u32)> {
    let (scale, digits) = bytes.split_first_chunk().ok_or(Malformed)?;
    let sign = i128::from(*digits.first().ok_or(Malformed)? as i8 >> 7);
    let mantissa = digits.iter().fold(sign, |mantissa, byte| mantissa << 8 | i128::from(*byte));
    Ok((mantissa, u32::from_be_bytes(*scale)))
}

/// An encoded decimal, times ten to the power of `scale`.
pub(crate) fn scaled_decimal(bytes: &[u8], scale: u8) -> Decoded<i256> {
    let (mantissa, own_scale) = decimal_parts(bytes)?;
    let exponent = u32::from(scale).checked_sub(own_scale).ok_or(Malformed)?;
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

/// Appends months, days and nanoseconds as Cassandra does: each zigzag-coded and big-endian, after
/// as many one bits as it has further bytes.
pub fn encode_duration(duration: IntervalMonthDayNano, out: &mut Vec<u8>) {
    for part in [duration.months.into(), duration.days.into(), duration.nanoseconds] {
        let zigzag = ((part << 1) ^ (part >> 63)).cast_unsigned();
        let further = ((zigzag | 1).ilog2() / 7).min(8) as usize;
        let start = out.len();
        out.extend_from_slice(&u128::from(zigzag).to_be_bytes()[15 - further..]);
        out[start] |= (0xff00u16 >> further) as u8;
    }
}

pub fn decode_duration(bytes: &[u8]) -> Decoded<IntervalMonthDayNano> {
    let mut reader = Reader(bytes);
    let mut part = || {
        let first = reader.byte()?;
        let further = first.leading_ones();
        let rest = reader.take(further as usize)?.iter();
        let zigzag =
            rest.fold(u64::from(first) & 0xff >> further, |all, byte| all << 8 | u64::from(*byte));
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    };
    Ok(IntervalMonthDayNano::new(part()? as i32, part()? as i32, part()?))
}
