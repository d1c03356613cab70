//! Values as text, the way PostgreSQL writes them.

use std::fmt;
use std::io::Write;

use arrow::array::{Array, AsArray, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type};
use chrono::{DateTime, Datelike};

use super::{MICROS_PER_DAY, Value};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// One column of a result, ready to be written row by row.
pub struct TextColumn<'a> {
    array: &'a dyn Array,
    nulls: Option<&'a NullBuffer>,
    common: Common<'a>,
}

/// The types worth writing without making a [`Value`] first.
enum Common<'a> {
    Int(&'a [i32]),
    BigInt(&'a [i64]),
    Double(&'a [f64]),
    Text(&'a StringViewArray),
    /// A list of nested values is JSON even when it has none.
    Json,
    Other,
}

impl<'a> TextColumn<'a> {
    pub fn new(array: &'a dyn Array) -> Self {
        let common = match array.data_type() {
            DataType::Int32 => Common::Int(array.as_primitive::<Int32Type>().values()),
            DataType::Int64 => Common::BigInt(array.as_primitive::<Int64Type>().values()),
            DataType::Float64 => Common::Double(array.as_primitive::<Float64Type>().values()),
            DataType::Utf8View => Common::Text(array.as_string_view()),
            DataType::List(element) if element.data_type().is_nested() => Common::Json,
            _ => Common::Other,
        };
        Self { array, nulls: array.nulls(), common }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value that is not null.
    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        match self.common {
            Common::Int(values) => {
                out.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes())
            }
            Common::BigInt(values) => {
                out.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes())
            }
            Common::Double(values) => write_float(values[row], 1e15, out),
            Common::Text(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Common::Json => Value::from_array(self.array, row).write_json(out),
            Common::Other => Value::from_array(self.array, row).write_text(out),
        }
    }

    /// The text of a value, unless it is null.
    pub fn get(&self, row: usize) -> Option<String> {
        let mut text = Vec::new();
        (!self.is_null(row)).then(|| self.write(row, &mut text))?;
        String::from_utf8(text).ok()
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = Vec::new();
        self.write_text(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

fn write_display(value: impl fmt::Display, out: &mut Vec<u8>) {
    write!(out, "{value}").expect("a Vec takes any write");
}

/// The shortest digits that read back the same, with an exponent from `plain_below` up.
fn write_float<F: ryu::Float + Into<f64> + fmt::LowerExp>(
    value: F,
    plain_below: f64,
    out: &mut Vec<u8>,
) {
    let wide: f64 = value.into();
    if wide == 0.0 || (1e-4..plain_below).contains(&wide.abs()) {
        let mut buffer = ryu::Buffer::new();
        let digits = buffer.format_finite(value);
        out.extend_from_slice(digits.strip_suffix(".0").unwrap_or(digits).as_bytes());
    } else if let Some((mantissa, exponent)) = format!("{value:e}").split_once('e') {
        write_display(
            format_args!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or_default()),
            out,
        );
    } else {
        out.extend_from_slice(if wide.is_nan() {
            b"NaN"
        } else if wide > 0.0 {
            b"Infinity"
        } else {
            b"-Infinity"
        });
    }
}

fn write_padded(value: u64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}

fn write_time(nanos: u64, out: &mut Vec<u8>) {
    let (seconds, fraction) = (nanos / NANOS_PER_SECOND, nanos % NANOS_PER_SECOND);
    write_padded(seconds / 3600, 2, out);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        write_padded(part, 2, out);
    }
    if fraction > 0 {
        out.push(b'.');
        write_padded(fraction, 9, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

/// `then` writes what belongs between the date and its era.
pub(super) fn write_date(days: i64, out: &mut Vec<u8>, then: impl FnOnce(&mut Vec<u8>)) {
    let Some(date) = DateTime::from_timestamp(days * 86_400, 0).map(|instant| instant.date_naive())
    else {
        return out.extend_from_slice(if days < 0 { b"-infinity" } else { b"infinity" });
    };
    let (is_common_era, year) = date.year_ce();
    write_padded(year.into(), 4, out);
    for part in [date.month(), date.day()] {
        out.push(b'-');
        write_padded(part.into(), 2, out);
    }
    then(out);
    if !is_common_era {
        out.extend_from_slice(b" BC");
    }
}

fn write_interval(months: i32, days: i32, nanos: i64, out: &mut Vec<u8>) {
    let (start, mut follows_negative) = (out.len(), false);
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            let sign = if follows_negative && count > 0 { "+" } else { "" };
            write_display(
                format_args!("{sign}{count} {unit}{} ", if count == 1 { "" } else { "s" }),
                out,
            );
            follows_negative = count < 0;
        }
    }
    if nanos == 0 && out.len() > start {
        out.pop();
    } else {
        out.extend((nanos < 0).then_some(b'-').or(follows_negative.then_some(b'+')));
        write_time(nanos.unsigned_abs(), out);
    }
}

impl Value {
    pub(super) fn write_text(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"NULL"),
            Self::Unset => out.extend_from_slice(b"UNSET"),
            Self::Boolean(value) => out.push(if *value { b't' } else { b'f' }),
            Self::Int(value) => {
                out.extend_from_slice(itoa::Buffer::new().format(*value).as_bytes())
            }
            Self::Real(value) => write_float(*value, 1e6, out),
            Self::Double(value) => write_float(*value, 1e15, out),
            Self::Decimal(value) => write_display(value, out),
            Self::Text(text) => out.extend_from_slice(text.as_bytes()),
            Self::Blob(bytes) => write_display(format_args!("\\x{}", hex::encode(bytes)), out),
            Self::Timestamp(micros) => write_date(micros.div_euclid(MICROS_PER_DAY), out, |out| {
                out.push(b' ');
                write_time(micros.rem_euclid(MICROS_PER_DAY) as u64 * 1000, out);
                out.extend_from_slice(b"+00");
            }),
            Self::Date(days) => write_date((*days).into(), out, |_| {}),
            Self::Time(nanos) => write_time(nanos.unsigned_abs(), out),
            Self::Interval { months, days, nanos } => write_interval(*months, *days, *nanos, out),
            Self::Uuid(uuid) => {
                out.extend_from_slice(uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes())
            }
            Self::List(values) if !values.iter().any(Self::is_nested) => {
                out.push(b'{');
                for (index, value) in values.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    value.write_array_element(out);
                }
                out.push(b'}');
            }
            Self::Inet(address) => write_display(address, out),
            Self::List(_) | Self::Map(_) | Self::Tuple(_) | Self::Record(_) => self.write_json(out),
        }
    }

    fn write_array_element(&self, out: &mut Vec<u8>) {
        let start = out.len();
        self.write_text(out);
        let text = &out[start..];
        let is_special = |byte: &u8| b"{},\"\\".contains(byte) || byte.is_ascii_whitespace();
        if !self.is_null()
            && (text.is_empty()
                || text.eq_ignore_ascii_case(b"null")
                || text.iter().any(is_special))
        {
            let text = out.split_off(start);
            out.push(b'"');
            for byte in text {
                out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
                out.push(byte);
            }
            out.push(b'"');
        }
    }
}
