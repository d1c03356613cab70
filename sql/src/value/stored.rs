//! Values to and from the engine's forms of them.

use std::net::IpAddr;

use arrow::datatypes::IntervalMonthDayNano;
use barrow_engine::{self as engine, ColumnType, Datum, Key, KeyPart, Malformed, ScalarType};
use rust_decimal::Decimal;
use uuid::Uuid;

use super::Value;

impl Value {
    /// Calls `take` with the stored form of a value that already has this type.
    #[inline(always)]
    pub(crate) fn with_datum<T>(
        &self,
        column_type: &ColumnType,
        take: impl FnOnce(Datum) -> T,
    ) -> T {
        let mut bytes = Vec::new();
        take(match self {
            Self::Boolean(value) => Datum::Word((*value).into()),
            Self::Int(word) | Self::Timestamp(word) | Self::Time(word) => Datum::Word(*word),
            Self::Date(days) => Datum::Word((*days).into()),
            // A NaN with its sign bit set would sort below every number.
            Self::Real(value) if value.is_nan() => Datum::Word(f32::NAN.to_bits().into()),
            Self::Double(value) if value.is_nan() => Datum::Word(f64::NAN.to_bits().cast_signed()),
            Self::Real(value) => Datum::Word(value.to_bits().cast_signed().into()),
            Self::Double(value) => Datum::Word(value.to_bits().cast_signed()),
            Self::Text(text) => Datum::Bytes(text.as_bytes()),
            Self::Blob(bytes) => Datum::Bytes(bytes),
            Self::Uuid(uuid) => Datum::Bytes(uuid.as_bytes()),
            Self::Null | Self::Unset => Datum::Empty,
            _ => {
                self.encode(column_type, &mut bytes);
                Datum::Bytes(&bytes)
            }
        })
    }

    fn encode(&self, column_type: &ColumnType, out: &mut Vec<u8>) {
        match *self {
            Self::Decimal(decimal) => engine::encode_decimal(decimal, out),
            Self::Inet(IpAddr::V4(address)) => out.extend(address.octets()),
            Self::Inet(IpAddr::V6(address)) => out.extend(address.octets()),
            Self::Interval { months, days, nanos } => {
                engine::encode_duration(IntervalMonthDayNano::new(months, days, nanos), out)
            }
            _ => {
                column_type.begin_frozen(self.items().count(), out);
                let types = (0..).map_while(|index| column_type.item_type(index));
                for (item, item_type) in self.items().zip(types) {
                    item.with_datum(item_type, |datum| {
                        item_type.put_item(Some(datum).filter(|datum| *datum != Datum::Empty), out)
                    });
                }
            }
        }
    }

    pub(crate) fn from_datum(datum: Datum, column_type: &ColumnType) -> Result<Self, Malformed> {
        let (word, bytes) = (datum.word(), datum.bytes());
        let Some(scalar_type) = column_type.scalar() else {
            let decode = |item: Result<(_, Option<Datum>), _>| {
                let (item_type, item) = item?;
                item.map_or(Ok(Self::Null), |item| Self::from_datum(item, item_type))
            };
            let items = column_type.items(bytes).map(decode).collect::<Result<_, _>>()?;
            return Ok(Self::from_items(items, column_type));
        };
        Ok(match scalar_type.representation() {
            ScalarType::Boolean => Self::Boolean(word != 0),
            ScalarType::Real => Self::Real(f32::from_bits(word as u32)),
            ScalarType::Double => Self::Double(f64::from_bits(word.cast_unsigned())),
            ScalarType::Timestamp => Self::Timestamp(word),
            ScalarType::Date => Self::Date(word as i32),
            ScalarType::Time => Self::Time(word),
            ScalarType::Text => str::from_utf8(bytes).map_err(|_| Malformed)?.into(),
            ScalarType::Blob => bytes.into(),
            ScalarType::Uuid => Uuid::from_slice(bytes).map_err(|_| Malformed)?.into(),
            ScalarType::Decimal | ScalarType::Numeric { .. } => {
                let (mantissa, scale) = engine::decimal_parts(bytes)?;
                Decimal::try_from_i128_with_scale(mantissa, scale).map_err(|_| Malformed)?.into()
            }
            ScalarType::Inet => match <[u8; 4]>::try_from(bytes) {
                Ok(octets) => Self::Inet(octets.into()),
                Err(_) => Self::Inet(<[u8; 16]>::try_from(bytes).map_err(|_| Malformed)?.into()),
            },
            ScalarType::Duration => engine::decode_duration(bytes)?.into(),
            _ => Self::Int(word),
        })
    }

    /// Appends a value that already has the part's type to a key.
    #[inline]
    pub(crate) fn encode_key(&self, part: &KeyPart, key: &mut Key) {
        self.with_datum(&part.column_type, |datum| part.encode(datum, key));
    }

    /// Bytes that sort as values of this type do. They are also the path of an element.
    #[inline]
    pub(crate) fn sort_key(&self, column_type: &ColumnType) -> Key {
        let mut key = Key::new();
        self.with_datum(column_type, |datum| column_type.encode_key(datum, &mut key));
        key
    }

    pub(crate) fn from_sort_key(key: &[u8], column_type: &ColumnType) -> Result<Self, Malformed> {
        Self::from_datum(column_type.decode_key(key, &mut Vec::new())?, column_type)
    }

    /// The values of as many parts as a key or bound has.
    pub(crate) fn all_in_key(mut key: &[u8], parts: &[KeyPart]) -> Result<Vec<Self>, Malformed> {
        let (mut values, mut scratch) = (Vec::new(), Vec::new());
        for part in parts {
            let Some(datum) = part.decode(&mut key, &mut scratch)? else { break };
            values.push(Self::from_datum(datum, &part.column_type)?);
        }
        Ok(values)
    }
}
