//! Keys and key ranges as people read them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewBuilder};
use barrow_engine::{KeyRange, Schema};

use crate::value::{TextColumn, Value};

const SEPARATOR: &str = ", ";

/// The values that a key or bound has of these parts, such as `UA, 7`.
pub(crate) fn text(schema: &Schema, key: &[u8], parts: Range<usize>) -> Option<String> {
    let values = Value::all_in_key(key, &schema.key[..parts.end]).ok()?;
    let values: Vec<_> = values.iter().skip(parts.start).map(Value::to_string).collect();
    (!values.is_empty()).then(|| values.join(SEPARATOR))
}

/// The same for many keys, given the values of each part.
pub(crate) fn column(parts: &[ArrayRef]) -> ArrayRef {
    let rows = parts[0].len();
    let parts: Vec<_> = parts.iter().map(|part| TextColumn::new(part)).collect();
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(rows), Vec::new());
    for row in 0..rows {
        text.clear();
        for part in &parts {
            part.write(row, &mut text);
            text.extend_from_slice(SEPARATOR.as_bytes());
        }
        texts.append_value(String::from_utf8_lossy(&text[..text.len() - SEPARATOR.len()]));
    }
    Arc::new(texts.finish())
}

pub(crate) fn partition(schema: &Schema, key: &[u8]) -> String {
    text(schema, key, 0..schema.partition_parts).unwrap_or_default()
}

/// These parts of a range, in key order: `[2 .. 8)` includes 2 and not 8, and `*` is no bound.
pub(crate) fn interval(schema: &Schema, range: &KeyRange, parts: Range<usize>) -> String {
    let (start, end) = (text(schema, &range.start, parts.clone()), text(schema, &range.end, parts));
    let opening = if start.is_none() || schema.bound_shape(&range.start).1 { '(' } else { '[' };
    let closing = if end.is_some() && schema.bound_shape(&range.end).1 { ']' } else { ')' };
    format!(
        "{opening}{} .. {}{closing}",
        start.as_deref().unwrap_or("*"),
        end.as_deref().unwrap_or("*")
    )
}
