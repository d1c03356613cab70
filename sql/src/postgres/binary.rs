//! Values in PostgreSQL's binary format.

use std::net::IpAddr;

use arrow::array::{Array, AsArray, StringViewArray};
use arrow::datatypes::{DataType, Field, Float64Type, Int32Type, Int64Type};
use postgres_types::{FromSql, Kind, Type};

use super::types;
use super::with_length;
use crate::{Error, ScalarType, Value, code};

/// PostgreSQL counts from 2000-01-01.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;
const JSONB_VERSION: u8 = 1;
const NUMERIC_NEGATIVE: u16 = 0x4000;

/// One column of a result. The commonest types are written without making a [`Value`].
pub enum BinaryColumn<'a> {
    Int(&'a [i32]),
    BigInt(&'a [i64]),
    Double(&'a [f64]),
    Text(&'a StringViewArray),
    Other(&'a dyn Array, Type),
}

impl<'a> BinaryColumn<'a> {
    pub fn new(array: &'a dyn Array, field: &Field) -> Self {
        match array.data_type() {
            _ if !field.metadata().is_empty() => Self::Other(array, types::of_field(field)),
            DataType::Int32 => Self::Int(array.as_primitive::<Int32Type>().values()),
            DataType::Int64 => Self::BigInt(array.as_primitive::<Int64Type>().values()),
            DataType::Float64 => Self::Double(array.as_primitive::<Float64Type>().values()),
            DataType::Utf8View => Self::Text(array.as_string_view()),
            _ => Self::Other(array, types::of_field(field)),
        }
    }

    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Int(values) => out.extend(values[row].to_be_bytes()),
            Self::BigInt(values) => out.extend(values[row].to_be_bytes()),
            Self::Double(values) => out.extend(values[row].to_be_bytes()),
            Self::Text(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Self::Other(array, wire_type) => {
                encode(&Value::from_array(*array, row), wire_type, out)
            }
        }
    }
}

fn encode(value: &Value, wire_type: &Type, out: &mut Vec<u8>) {
    match (value, wire_type) {
        (_, &Type::NUMERIC) => encode_numeric(&value.to_string(), out),
        (_, &Type::JSONB) => {
            out.push(JSONB_VERSION);
            value.write_json(out);
        }
        (Value::List(elements), _) if let Kind::Array(element_type) = wire_type.kind() => {
            encode_array(elements, element_type, 1, out)
        }
        // A vector is held as its text: numbers with spaces between.
        (Value::Text(text), _) if let Kind::Array(element_type) = wire_type.kind() => {
            let numbers = text.split_whitespace().map(|number| number.parse::<i64>().ok().into());
            encode_array(&numbers.collect::<Vec<_>>(), element_type, 0, out)
        }
        (Value::Text(text), &Type::CHAR) => out.push(text.bytes().next().unwrap_or(0)),
        (Value::Int(value), &Type::OID) => out.extend((*value as u32).to_be_bytes()),
        (Value::Boolean(value), _) => out.push((*value).into()),
        (Value::Int(value), &Type::INT2) => out.extend((*value as i16).to_be_bytes()),
        (Value::Int(value), &Type::INT4) => out.extend((*value as i32).to_be_bytes()),
        (Value::Int(value), _) => out.extend(value.to_be_bytes()),
        (Value::Real(value), _) => out.extend(value.to_be_bytes()),
        (Value::Double(value), _) => out.extend(value.to_be_bytes()),
        (Value::Blob(bytes), _) => out.extend_from_slice(bytes),
        (Value::Uuid(uuid), _) => out.extend(uuid.as_bytes()),
        // The family, the bits of the mask, that it is no network, and the length.
        (Value::Inet(IpAddr::V4(address)), _) => {
            out.extend([2, 32, 0, 4].into_iter().chain(address.octets()))
        }
        (Value::Inet(IpAddr::V6(address)), _) => {
            out.extend([3, 128, 0, 16].into_iter().chain(address.octets()))
        }
        (Value::Timestamp(micros), _) => {
            out.extend(micros.saturating_sub(EPOCH_MICROS).to_be_bytes())
        }
        (Value::Date(days), _) => out.extend(days.saturating_sub(EPOCH_DAYS).to_be_bytes()),
        (Value::Time(nanos), _) => out.extend((nanos / 1000).to_be_bytes()),
        (Value::Interval { months, days, nanos }, _) => {
            out.extend(
                (nanos / 1000)
                    .to_be_bytes()
                    .into_iter()
                    .chain(days.to_be_bytes())
                    .chain(months.to_be_bytes()),
            );
        }
        (text, _) => out.extend(text.to_string().into_bytes()),
    }
}

fn encode_array(elements: &[Value], element_type: &Type, lower_bound: u32, out: &mut Vec<u8>) {
    let (is_empty, has_nulls) = (elements.is_empty(), elements.iter().any(Value::is_null));
    let header = [
        u32::from(!is_empty),
        has_nulls.into(),
        element_type.oid(),
        elements.len() as u32,
        lower_bound,
    ];
    // An empty array has no dimension, and so no length and no lower bound.
    out.extend(header[..if is_empty { 3 } else { 5 }].iter().flat_map(|word| word.to_be_bytes()));
    for element in elements {
        match element {
            Value::Null => out.extend((-1i32).to_be_bytes()),
            element => with_length(out, 0, |out| encode(element, element_type, out)),
        }
    }
}

/// A numeric is its digits in groups of four, the power of the first group, a sign and a scale.
/// Going through text keeps every digit, where `rust_decimal`'s own conversions round.
fn encode_numeric(text: &str, out: &mut Vec<u8>) {
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (whole_width, fraction_width) =
        (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let digits = format!("{whole:0>whole_width$}{fraction:0<fraction_width$}");
    let groups = digits
        .as_bytes()
        .chunks(4)
        .map(|group| group.iter().fold(0, |value, digit| value * 10 + u16::from(digit - b'0')));
    let mut groups: Vec<u16> = groups.skip_while(|group| *group == 0).collect();
    let weight = groups.len() as i16 - (fraction_width / 4) as i16 - 1;
    while groups.pop_if(|group| *group == 0).is_some() {}
    let sign = if text.starts_with('-') { NUMERIC_NEGATIVE } else { 0 };
    let header = [
        groups.len() as u16,
        if groups.is_empty() { 0 } else { weight.cast_unsigned() },
        sign,
        fraction.len() as u16,
    ];
    out.extend(header.iter().chain(&groups).flat_map(|word| word.to_be_bytes()));
}

fn numeric_text(bytes: &[u8]) -> Option<String> {
    let words: Vec<u16> =
        bytes.as_chunks().0.iter().map(|word| u16::from_be_bytes(*word)).collect();
    let ([count, weight, sign @ (0 | NUMERIC_NEGATIVE), scale], groups) =
        words.split_first_chunk()?
    else {
        return None;
    };
    let (weight, scale) = (i32::from(weight.cast_signed()), usize::from(*scale));
    let group = |power: i32| {
        format!(
            "{:04}",
            usize::try_from(weight - power).ok().and_then(|index| groups.get(index)).unwrap_or(&0)
        )
    };
    let whole: String = (0..=weight.max(0)).rev().map(group).collect();
    let fraction: String = (1..=scale.div_ceil(4) as i32).map(|power| group(-power)).collect();
    let is_valid =
        groups.len() == usize::from(*count) && groups.iter().all(|group| *group < 10_000);
    let (sign, point) = (if *sign == 0 { "" } else { "-" }, if scale == 0 { "" } else { "." });
    is_valid.then(|| format!("{sign}{whole}{point}{}", &fraction[..scale]))
}

pub fn text(bytes: &[u8]) -> Result<&str, Error> {
    str::from_utf8(bytes).map_err(|_| Error::new(code::INVALID_ENCODING, "the text is not UTF-8"))
}

/// An element of an array, not yet decoded.
struct Element<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Element<'a> {
    fn from_sql(
        _: &Type,
        bytes: &'a [u8],
    ) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

#[inline]
pub fn decode(bytes: &[u8], wire_type: &Type) -> Result<Value, Error> {
    let invalid =
        || Error::new(code::INVALID_BINARY, format!("invalid binary value for type {wire_type}"));
    macro_rules! number {
        ($number:ty) => {
            <$number>::from_be_bytes(bytes.try_into().map_err(|_| invalid())?)
        };
    }
    Ok(match *wire_type {
        Type::INT8 => number!(i64).into(),
        Type::INT4 => number!(i32).into(),
        Type::INT2 => number!(i16).into(),
        Type::OID => i64::from(number!(u32)).into(),
        Type::CHAR => text(&[number!(u8)])?.trim_end_matches('\0').into(),
        Type::BOOL => (number!(u8) != 0).into(),
        Type::FLOAT4 => number!(f32).into(),
        Type::FLOAT8 => number!(f64).into(),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON => text(bytes)?.into(),
        Type::JSONB => text(bytes.strip_prefix(&[JSONB_VERSION]).ok_or_else(invalid)?)?.into(),
        Type::BYTEA => bytes.into(),
        Type::UUID => uuid::Uuid::from_u128(number!(u128)).into(),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            Value::Timestamp(number!(i64).saturating_add(EPOCH_MICROS))
        }
        Type::DATE => Value::Date(number!(i32).saturating_add(EPOCH_DAYS)),
        Type::TIME => Value::Time(number!(i64).saturating_mul(1000)),
        Type::NUMERIC => {
            Value::parse(&numeric_text(bytes).ok_or_else(invalid)?, &ScalarType::Decimal.into())?
        }
        Type::INET => match bytes.split_first_chunk() {
            Some(([2, 32, _, 4], octets)) => {
                IpAddr::from(<[u8; 4]>::try_from(octets).map_err(|_| invalid())?).into()
            }
            Some(([3, 128, _, 16], octets)) => {
                IpAddr::from(<[u8; 16]>::try_from(octets).map_err(|_| invalid())?)
                    .to_canonical()
                    .into()
            }
            _ => return Err(invalid().with_hint("An inet is one address, and not a network.")),
        },
        Type::INTERVAL => {
            let parts = number!(i128);
            let nanos = ((parts >> 64) as i64).checked_mul(1000).ok_or_else(invalid)?;
            Value::Interval { months: parts as i32, days: (parts >> 32) as i32, nanos }
        }
        _ => {
            let Kind::Array(element_type) = wire_type.kind() else {
                let error = Error::new(
                    code::NOT_SUPPORTED,
                    format!("type {wire_type} is not supported in binary"),
                );
                return Err(error.with_hint("Send the value as text."));
            };
            // The library would make room for as many elements as the value claims.
            let claimed = bytes
                .get(12..)
                .and_then(<[u8]>::first_chunk)
                .map_or(0, |count| u32::from_be_bytes(*count));
            if claimed as usize > bytes.len() / 4 {
                return Err(invalid());
            }
            crate::limits::check_element_count(claimed as usize)?;
            let elements =
                Vec::<Option<Element>>::from_sql(wire_type, bytes).map_err(|_| invalid())?;
            let decode = |element: Option<Element>| {
                element.map_or(Ok(Value::Null), |Element(bytes)| decode(bytes, element_type))
            };
            Value::List(elements.into_iter().map(decode).collect::<Result<_, _>>()?)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_catalogs_types_have_postgres_bytes() {
        let encoded = |value: Value, wire_type| {
            let field = types::field("", &wire_type);
            let (array, mut bytes) =
                (value.to_array(&types::holding(&wire_type)).unwrap(), Vec::new());
            BinaryColumn::new(&array, &field).write(0, &mut bytes);
            assert_eq!(types::of_field(&field), wire_type);
            bytes
        };
        let cases = [
            (Value::Int(4_000_000_000), Type::OID, "ee6b2800"),
            ("r".into(), Type::CHAR, "72"),
            ("".into(), Type::CHAR, "00"),
            (
                Value::List(vec![23.into()]),
                Type::OID_ARRAY,
                "00000001000000000000001a00000001000000010000000400000017",
            ),
        ];
        for (value, wire_type, bytes) in cases {
            assert_eq!(hex::encode(encoded(value.clone(), wire_type.clone())), bytes);
            assert_eq!(decode(&hex::decode(bytes).unwrap(), &wire_type), Ok(value));
        }
        assert_eq!(
            hex::encode(encoded("1 2".into(), Type::INT2_VECTOR)),
            "0000000100000000000000150000000200000000000000020001000000020002"
        );
    }

    #[test]
    fn numerics_have_postgres_bytes_and_come_back_exactly() {
        let encoded = |text| {
            let mut bytes = Vec::new();
            encode_numeric(text, &mut bytes);
            bytes
        };
        assert_eq!(encoded("-12345.60"), [0, 3, 0, 1, 0x40, 0, 0, 2, 0, 1, 0x09, 0x29, 0x17, 0x70]);
        for text in ["0", "0.00", "10000", "-0.00001", "12345.60", "79228162514264337593543950335"]
        {
            assert_eq!(decode(&encoded(text), &Type::NUMERIC).unwrap().to_string(), text);
        }
    }
}
