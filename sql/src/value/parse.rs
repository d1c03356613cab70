//! Values from text, as literals, parameters and files give them.

use std::net::IpAddr;

use arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use barrow_engine::{ColumnType, ScalarType};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use rust_decimal::Decimal;
use uuid::Uuid;

use super::coerce::{integer_limits, out_of_range};
use super::{MICROS_PER_DAY, Value, duration, json};
use crate::error::{Error, Result, code};

/// Only spellings that cannot be misread: `01/02/2024` is not among them.
const DATE_FORMATS: [&str; 8] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d-%b-%Y", "%d %B %Y", "%B %d, %Y", "%B %d %Y", "%Y%m%d"];
const TIME_FORMATS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

fn invalid(text: &str, target: impl std::fmt::Display) -> Error {
    let shown: String = text.chars().take(100).collect();
    Error::new(code::INVALID_TEXT, format!("invalid input for type {target}: \"{shown}\""))
}

#[inline]
pub(crate) fn parse_scalar(text: &str, target: ScalarType) -> Result<Value> {
    let trimmed = text.trim_ascii();
    // Too large or too small a number parses as infinity or as zero.
    let has_digits = || {
        trimmed
            .bytes()
            .take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'))
            .any(|byte| matches!(byte, b'1'..=b'9'))
    };
    let is_beyond = |value: f64| (value.is_infinite() || value == 0.0) && has_digits();
    let parsed = match target {
        ScalarType::Text => Some(Value::Text(text.into())),
        ScalarType::Ascii => text.is_ascii().then(|| text.into()),
        ScalarType::Inet => trimmed
            .trim_end_matches(if trimmed.contains(':') { "/128" } else { "/32" })
            .parse()
            .ok()
            .map(|address| IpAddr::to_canonical(&address).into()),
        // Cassandra writes a zero duration so.
        ScalarType::Duration if text.is_empty() => duration::parse("0s").map(Value::from),
        ScalarType::Duration => duration::parse(trimmed).map(Value::from),
        ScalarType::TimeUuid => Uuid::try_parse(trimmed)
            .ok()
            .filter(|uuid| uuid.get_version_num() == 1)
            .map(Value::Uuid),
        ScalarType::Boolean => parse_boolean(trimmed).map(Value::Boolean),
        ScalarType::TinyInt
        | ScalarType::SmallInt
        | ScalarType::Int
        | ScalarType::BigInt
        | ScalarType::Counter => {
            return parse_integer(trimmed, target);
        }
        ScalarType::Real => match trimmed.parse::<f32>() {
            Ok(value) if is_beyond(value.into()) => {
                return Err(out_of_range(text, target));
            }
            parsed => parsed.ok().map(Value::Real),
        },
        ScalarType::Double => match trimmed.parse::<f64>() {
            Ok(value) if is_beyond(value) => return Err(out_of_range(text, target)),
            parsed => parsed.ok().map(Value::Double),
        },
        ScalarType::Decimal => return parse_decimal(trimmed).map(Value::Decimal),
        ScalarType::Numeric { .. } | ScalarType::Varint => {
            return Value::Decimal(parse_decimal(trimmed)?).convert_scalar(target);
        }
        ScalarType::Blob => match text.strip_prefix("\\x").or(text.strip_prefix("0x")) {
            Some(digits) => hex::decode(digits).ok().map(Value::Blob),
            None => (!text.contains('\\')).then(|| Value::Blob(text.into())),
        },
        ScalarType::Uuid => Uuid::try_parse(trimmed).ok().map(Value::Uuid),
        ScalarType::Timestamp | ScalarType::Date | ScalarType::Time => {
            return parse_temporal(trimmed, target);
        }
    };
    parsed.ok_or_else(|| invalid(text, target))
}

pub(crate) fn parse_boolean(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let (is_true, is_false) =
        (["t", "true", "y", "yes", "on", "1"], ["f", "false", "n", "no", "off", "0"]);
    is_any(is_true).then_some(true).or(is_any(is_false).then_some(false))
}

#[inline]
fn parse_integer(text: &str, target: ScalarType) -> Result<Value> {
    let (min, max) = integer_limits(target).unwrap_or_default();
    match text.parse() {
        Ok(value) if (min..=max).contains(&value) => Ok(Value::Int(value)),
        // Spreadsheets and data frames write whole numbers as 5.0, but 5.000 may mean five thousand.
        Err(_)
            if let Some(whole) = text.strip_suffix(".0").filter(|whole| !whole.contains('.')) =>
        {
            parse_integer(whole, target)
        }
        _ if text.parse::<i128>().is_ok() => Err(out_of_range(text, target)),
        _ => Err(invalid(text, target)),
    }
}

fn parse_decimal(text: &str) -> Result<Decimal> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exact = || {
        let decimal = Decimal::from_str_exact(digits).ok()?;
        match u32::try_from(i64::from(decimal.scale()) - i64::from(exponent.parse::<i32>().ok()?)) {
            Ok(scale) => Decimal::try_from_i128_with_scale(decimal.mantissa(), scale).ok(),
            Err(_) => {
                let factor = 10i128.checked_pow(exponent.parse::<u32>().ok()? - decimal.scale())?;
                Decimal::try_from_i128_with_scale(decimal.mantissa().checked_mul(factor)?, 0).ok()
            }
        }
    };
    exact().ok_or_else(|| match text.parse::<f64>() {
        Ok(_) => out_of_range(text, ScalarType::Decimal)
            .with_hint("A decimal holds 28 digits, and is never rounded."),
        Err(_) => invalid(text, ScalarType::Decimal),
    })
}

fn parse_temporal(text: &str, target: ScalarType) -> Result<Value> {
    let parsed = match target {
        ScalarType::Time => {
            // JDBC sends a zone, which PostgreSQL ignores.
            let zoned = text.rfind(['+', '-']).map(|sign| text.split_at(sign));
            let zoned = zoned
                .filter(|(_, zone)| parse_instant(&format!("1970-01-01 00:00{zone}")).is_some());
            let text = zoned.map_or(text, |(time, _)| time.trim_end());
            let loose = || {
                (NaiveTime::parse_from_str(text, "%H:%M:%S%.f").ok()? - NaiveTime::MIN)
                    .num_nanoseconds()
            };
            Some(text)
                .filter(|text| text.contains(':'))
                .and_then(|text| string_to_time_nanoseconds(text).ok())
                .or_else(loose)
                .map(Value::Time)
        }
        ScalarType::Timestamp => parse_instant(text).map(Value::Timestamp),
        // JDBC sends a date with a zone after it; as in PostgreSQL, the day as written counts.
        _ => parse_date(text)
            .filter(|(_, rest)| rest.is_empty() || parse_instant(text).is_some())
            .map(|(date, _)| {
                Value::Date(
                    (date.and_time(NaiveTime::MIN).and_utc().timestamp_micros() / MICROS_PER_DAY)
                        as i32,
                )
            }),
    };
    parsed.filter(|value| value.fits(target)).ok_or_else(|| {
        let example = match target {
            ScalarType::Time => "Write it as 14:30:00.",
            ScalarType::Date => "Write the year first, as in 2024-01-31; day and month could be mistaken otherwise.",
            _ => "Write the year first, as in 2024-01-31 14:30:00+00; day and month could be mistaken otherwise.",
        };
        Error::new(code::INVALID_DATETIME, invalid(text, target).message.clone()).with_hint(example)
    })
}

fn parse_date(text: &str) -> Option<(NaiveDate, &str)> {
    DATE_FORMATS.iter().find_map(|format| {
        let (date, rest) = NaiveDate::parse_and_remainder(text, format).ok()?;
        // chrono would take the 01 of 01/02/24 for a year.
        let has_full_year =
            text[..text.len() - rest.len()].contains(&date.format("%Y").to_string());
        has_full_year.then_some((date, rest))
    })
}

/// Without a zone, the time is in UTC.
fn parse_instant(text: &str) -> Option<i64> {
    if let Ok(instant) = string_to_datetime(&Utc, text) {
        return Some(instant.timestamp_micros());
    }
    let (date, rest) = parse_date(text)?;
    let rest = rest.trim_start_matches(['T', ' ', ',']);
    let time =
        TIME_FORMATS.iter().find_map(|format| NaiveTime::parse_and_remainder(rest, format).ok());
    let (time, zone) = time.unwrap_or((NaiveTime::MIN, rest));
    let (local, zone) = (NaiveDateTime::new(date, time), zone.trim_start());
    let offset_micros = match zone.trim_start_matches("GMT").trim_start_matches("UTC") {
        "" | "Z" => 0,
        _ if let Ok(named) = zone.parse::<chrono_tz::Tz>() => {
            return Some(local.and_local_timezone(named).earliest()?.timestamp_micros());
        }
        offset => DateTime::parse_from_str(&format!("1970-01-01 00:00 {offset}"), "%F %R %#z")
            .ok()?
            .timestamp_micros(),
    };
    Some(local.and_utc().timestamp_micros() + offset_micros)
}

/// A PostgreSQL array such as `{a,"b c"}`, or JSON. The elements are left as text, but for an
/// array's unquoted ones, which `bare` reads.
pub(super) fn parse_nested(
    text: &str,
    target: &ColumnType,
    bare: impl Fn(&str) -> Value,
) -> Result<Value> {
    crate::limits::check_elements_in(text)?;
    let is_array = matches!(target, ColumnType::List(_) | ColumnType::Set(_))
        && text.trim_start().starts_with('{');
    let parsed = if is_array {
        parse_array(text.trim(), bare).map(Value::List)
    } else {
        json::parse(text).ok().filter(Value::is_nested)
    };
    parsed.ok_or_else(|| {
        invalid(text, target)
            .with_hint("Write a list or set as {a,b} or as JSON, and anything else as JSON.")
    })
}

fn parse_array(text: &str, bare: impl Fn(&str) -> Value) -> Option<Vec<Value>> {
    let mut rest = text.strip_prefix('{')?.strip_suffix('}')?.trim_start();
    let mut values = Vec::new();
    while !rest.is_empty() {
        let (value, after) = match rest.strip_prefix('"') {
            Some(quoted) => {
                let (mut element, mut chars) = (String::new(), quoted.chars());
                loop {
                    match chars.next()? {
                        '"' => break (Value::Text(element), chars.as_str()),
                        '\\' => element.push(chars.next()?),
                        other => element.push(other),
                    }
                }
            }
            None => {
                let end =
                    rest.bytes().position(|it| matches!(it, b',' | b'{' | b'}' | b'"' | b'\\'));
                let (element, after) = rest.split_at(end.unwrap_or(rest.len()));
                match element.trim_end() {
                    "" => return None,
                    null if null.eq_ignore_ascii_case("null") => (Value::Null, after),
                    element => (bare(element), after),
                }
            }
        };
        values.push(value);
        rest = match after.trim_start() {
            "" => "",
            after => Some(after.strip_prefix(',')?.trim_start()).filter(|next| !next.is_empty())?,
        };
    }
    Some(values)
}
