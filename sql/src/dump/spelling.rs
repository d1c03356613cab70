//! How a dump spells times, and the values in partition keys and paths, which it has as strings.

use barrow_engine::{ColumnType, ScalarType};
use chrono::{DateTime, SecondsFormat};

use crate::error::{Error, Result, code};
use crate::value::Value;
use crate::value::json::{self, Style};

/// Outside the years 0 to 9999 it is a number, as with `sstabledump -t`.
pub(super) fn instant_text(micros: i64) -> String {
    let instant = DateTime::from_timestamp_micros(micros)
        .map(|instant| instant.to_rfc3339_opts(SecondsFormat::AutoSi, true));
    instant
        .filter(|text| text.starts_with(|c: char| c.is_ascii_digit()))
        .unwrap_or_else(|| micros.to_string())
}

/// A number counts in `unit_micros`.
pub(super) fn parse_instant(text: &str, unit_micros: i64) -> Result<i64> {
    let number = text.parse::<i64>().ok().and_then(|number| number.checked_mul(unit_micros));
    let instant =
        || DateTime::parse_from_rfc3339(text).ok().map(|instant| instant.timestamp_micros());
    number
        .or_else(instant)
        .ok_or_else(|| Error::new(code::INVALID_DATETIME, format!("\"{text}\" is not a time")))
}

fn key_text(value: &Value, column_type: &ColumnType) -> String {
    match value {
        Value::Blob(bytes) => hex::encode(bytes),
        Value::Timestamp(_) => value.cql_text().replace(' ', "T"),
        Value::List(_) | Value::Map(_) => hex::encode(value.to_blob(column_type)),
        Value::Tuple(_) | Value::Record(_) => {
            let fields = value.items().zip(column_type.parts()).map(|(field, of)| match field {
                Value::Null => "@".into(),
                _ => key_text(field, of).replace(':', "\\:").replace('@', "\\@"),
            });
            fields.collect::<Vec<_>>().join(":")
        }
        _ => value.cql_text(),
    }
}

/// Cassandra's string for a nested value can lose a part of it. Then this writes JSON.
pub(super) fn write_key(value: &Value, column_type: &ColumnType, out: &mut Vec<u8>) {
    let text = key_text(value, column_type);
    let reads_back = || {
        parse_text(&text, column_type)
            .is_ok_and(|read| read.sort_key(column_type) == value.sort_key(column_type))
    };
    if !value.is_nested() || reads_back() {
        json::write_string(&text, out)
    } else {
        value.write_json_as(Style::Dump, out)
    }
}

pub(super) fn parse_key(json: &Value, column_type: &ColumnType) -> Result<Value> {
    match json {
        Value::Text(text) => parse_text(text, column_type),
        other => Ok(other.coerce(column_type)?.into_owned()),
    }
}

fn parse_text(text: &str, column_type: &ColumnType) -> Result<Value> {
    let invalid =
        || Error::new(code::INVALID_TEXT, format!("\"{text}\" is not a key of type {column_type}"));
    match column_type {
        ColumnType::Scalar(ScalarType::Blob) => {
            hex::decode(text).map(Value::Blob).map_err(|_| invalid())
        }
        ColumnType::Scalar(_) => Value::parse(text, column_type),
        ColumnType::Tuple(_) | ColumnType::User(_) => {
            let mut is_escaped = false;
            let is_separator = |c| !std::mem::replace(&mut is_escaped, c == '\\') && c == ':';
            let field = |(index, field): (usize, &str)| match field {
                "@" => Ok(Value::Null),
                _ => parse_text(
                    &field.replace("\\:", ":").replace("\\@", "@"),
                    column_type.item_type(index).ok_or_else(invalid)?,
                ),
            };
            let fields = text.split(is_separator).enumerate().map(field).collect::<Result<_>>()?;
            Ok(Value::from_items(fields, column_type).coerce(column_type)?.into_owned())
        }
        _ => {
            let bytes = hex::decode(text).map_err(|_| invalid())?;
            Value::from_blob(&bytes, column_type).ok_or_else(invalid)
        }
    }
}
