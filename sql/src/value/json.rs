//! JSON in and out. Numbers are read as their text, so that none loses a digit.

use std::io::{Read, Write};

use struson::reader::{JsonReader, JsonStreamReader, ReaderError, ReaderSettings, ValueType};

use super::{Value, duration, format};
use crate::error::{Error, Result, code};
use crate::syntax;

pub(crate) fn reader<R: Read>(input: R) -> JsonStreamReader<R> {
    let settings = ReaderSettings {
        allow_multiple_top_level: true,
        track_path: false,
        restrict_number_values: false,
        ..ReaderSettings::default()
    };
    JsonStreamReader::new_custom(input, settings)
}

/// Strings and numbers come as text, arrays as lists and objects as maps, for a type to make sense of.
pub(crate) fn read(reader: &mut impl JsonReader) -> Result<Value, ReaderError> {
    Ok(match reader.peek()? {
        ValueType::Null => reader.next_null().map(|()| Value::Null)?,
        ValueType::Boolean => reader.next_bool()?.into(),
        ValueType::Number => reader.next_number_as_string()?.into(),
        ValueType::String => reader.next_string()?.into(),
        ValueType::Array => {
            let mut values = reader.begin_array().map(|()| Vec::new())?;
            while reader.has_next()? {
                values.push(read(reader)?);
            }
            reader.end_array().map(|()| Value::List(values))?
        }
        ValueType::Object => {
            let mut entries = reader.begin_object().map(|()| Vec::new())?;
            while reader.has_next()? {
                entries.push((reader.next_name_owned()?.into(), read(reader)?));
            }
            reader.end_object().map(|()| Value::Map(entries))?
        }
    })
}

pub(crate) fn parse(text: &str) -> Result<Value> {
    crate::limits::check_elements_in(text)?;
    let mut reader = reader(text.as_bytes());
    let value =
        read(&mut reader).and_then(|value| reader.consume_trailing_whitespace().map(|()| value));
    value.map_err(|error| {
        Error::new(code::INVALID_TEXT, "invalid JSON").with_detail(error.to_string())
    })
}

/// How scalars and the names of fields are spelled.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    /// Scalars that JSON lacks are their PostgreSQL text.
    Postgres,
    /// As Cassandra's `toJson`, which gives null for a float that is not finite.
    Cql,
    /// The same, but those floats are strings, so that nothing is lost.
    Dump,
}

pub(crate) fn write_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a Vec takes any write");
}

/// As Java writes one: always with a fraction, and with an exponent outside 0.001 to ten million.
fn java_float<F: Into<f64> + Copy + std::fmt::Display + std::fmt::UpperExp>(value: F) -> String {
    let size = value.into().abs();
    let text = if size == 0.0 || (1e-3..1e7).contains(&size) {
        value.to_string()
    } else {
        format!("{value:E}")
    };
    let (digits, exponent) = text.split_at(text.find('E').unwrap_or(text.len()));
    format!("{digits}{}{exponent}", if digits.contains('.') { "" } else { ".0" })
}

fn write_all<T>(
    items: &[T],
    brackets: &[u8; 2],
    out: &mut Vec<u8>,
    write: impl Fn(&T, &mut Vec<u8>),
) {
    out.push(brackets[0]);
    for (index, item) in items.iter().enumerate() {
        out.extend_from_slice(if index > 0 { b", " } else { b"" });
        write(item, out);
    }
    out.push(brackets[1]);
}

impl Value {
    /// As a client gets it for `jsonb`.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        self.write_json_as(Style::Postgres, out);
    }

    pub(crate) fn to_json(&self, style: Style) -> String {
        let mut json = Vec::new();
        self.write_json_as(style, &mut json);
        String::from_utf8(json).expect("JSON is made of strings")
    }

    pub(crate) fn write_json_as(&self, style: Style, out: &mut Vec<u8>) {
        let member = |name: &str, value: &Self, out: &mut Vec<u8>| {
            write_string(name, out);
            out.extend_from_slice(b": ");
            value.write_json_as(style, out);
        };
        let is_finite = self.is_finite();
        match self {
            Self::Null | Self::Unset => out.extend_from_slice(b"null"),
            _ if !is_finite && style == Style::Cql => out.extend_from_slice(b"null"),
            Self::Text(text) => write_string(text, out),
            Self::Boolean(_)
            | Self::Int(_)
            | Self::Decimal(_)
            | Self::Real(_)
            | Self::Double(_)
                if is_finite =>
            {
                match style == Style::Postgres && !matches!(self, Self::Boolean(_)) {
                    true => self.write_text(out),
                    false => out.extend_from_slice(self.cql_text().as_bytes()),
                }
            }
            Self::List(values) | Self::Tuple(values) => {
                write_all(values, b"[]", out, |value, out| value.write_json_as(style, out))
            }
            Self::Map(entries) => write_all(entries, b"{}", out, |(key, value), out| match style {
                _ if key.is_nested() => member(&key.to_json(style), value, out),
                Style::Postgres => member(&key.to_string(), value, out),
                Style::Cql if !key.is_finite() => member("null", value, out),
                _ => member(&key.cql_text(), value, out),
            }),
            Self::Record(fields) => {
                write_all(fields, b"{}", out, |(name, value), out| match style {
                    Style::Postgres => member(name, value, out),
                    // The name of a computed column, such as `ttl(v)`, is not one to quote.
                    _ if name.ends_with([')', '?']) => member(name, value, out),
                    _ => member(&syntax::spelled(name), value, out),
                })
            }
            _ if style == Style::Postgres => write_string(&self.to_string(), out),
            _ => write_string(&self.cql_text(), out),
        }
    }

    fn is_finite(&self) -> bool {
        match *self {
            Self::Real(value) => value.is_finite(),
            Self::Double(value) => value.is_finite(),
            _ => true,
        }
    }

    /// A scalar as Cassandra writes it in JSON, without quotes.
    pub(crate) fn cql_text(&self) -> String {
        let clock = |nanos: i64, digits: usize| {
            let (seconds, fraction) =
                (nanos / 1_000_000_000, format!("{:09}", nanos % 1_000_000_000));
            format!(
                "{:02}:{:02}:{:02}.{}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60,
                &fraction[..digits]
            )
        };
        match self {
            Self::Boolean(value) => value.to_string(),
            Self::Real(value) if value.is_finite() => java_float(*value),
            Self::Double(value) if value.is_finite() => java_float(*value),
            Self::Decimal(value)
                if value.scale()
                    > 6 + value.mantissa().unsigned_abs().checked_ilog10().unwrap_or(0) =>
            {
                let digits = value.mantissa().unsigned_abs().to_string();
                let (sign, point) = (
                    if value.is_sign_negative() { "-" } else { "" },
                    if digits.len() > 1 { "." } else { "" },
                );
                format!(
                    "{sign}{}{point}{}E-{}",
                    &digits[..1],
                    &digits[1..],
                    value.scale() as usize + 1 - digits.len()
                )
            }
            Self::Blob(bytes) => format!("0x{}", hex::encode(bytes)),
            Self::Time(nanos) => clock(*nanos, 9),
            Self::Timestamp(micros) => {
                let (mut text, digits) = (Vec::new(), if micros % 1000 == 0 { 3 } else { 6 });
                format::write_date(micros.div_euclid(super::MICROS_PER_DAY), &mut text, |text| {
                    let time = clock(micros.rem_euclid(super::MICROS_PER_DAY) * 1000, digits);
                    write!(text, " {time}Z").expect("a Vec takes any write");
                });
                String::from_utf8_lossy(&text).into()
            }
            Self::Interval { months, days, nanos } => {
                duration::cql_text(*months, *days, *nanos).unwrap_or_else(|| self.to_string())
            }
            Self::Inet(std::net::IpAddr::V6(address)) => {
                address.segments().map(|segment| format!("{segment:x}")).join(":")
            }
            other => other.to_string(),
        }
    }
}
