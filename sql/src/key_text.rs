//! Keys and key ranges as people read them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewBuilder};
use barrow_engine::{KeyRange, Schema};

use crate::value::{TextColumn, Value};

const SEPARATOR: &str = ", ";

/// The values that a key or bound has of these parts, such as `UA, 7`.
pub(crate) fn text(schema: &Schema, key: &[u8], parts: Range<usize>) -> Option<String> {
    joined(schema, key, parts.clone(), parts.len() == 1)
}

/// A text that stands alone is never quoted, so that a query can compare it with the value.
fn joined(schema: &Schema, key: &[u8], parts: Range<usize>, is_alone: bool) -> Option<String> {
    let spell = |value: &Value| match value {
        Value::Text(text) if !is_alone => unmistakable(text).into_owned(),
        other => other.to_string(),
    };
    let values = Value::all_in_key(key, &schema.key[..parts.end]).ok()?;
    let values: Vec<_> = values.iter().skip(parts.start).map(spell).collect();
    (!values.is_empty()).then(|| values.join(SEPARATOR))
}

/// In quotes, if it could be taken for something else among other parts or in a range.
fn unmistakable(text: &str) -> Cow<'_, str> {
    let is_plain = !matches!(text, "" | "*")
        && text.trim().len() == text.len()
        && !text.contains([',', '\''])
        && !text.contains("..");
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', "''")).into() }
}

/// The same as [`text`] for many keys, given the values of each part.
pub(crate) fn column(parts: &[ArrayRef]) -> ArrayRef {
    let (rows, is_alone) = (parts[0].len(), parts.len() == 1);
    let parts: Vec<_> = parts
        .iter()
        .map(|part| (TextColumn::new(part), part.as_string_view_opt().filter(|_| !is_alone)))
        .collect();
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(rows), Vec::new());
    for row in 0..rows {
        text.clear();
        for (part, strings) in &parts {
            match strings {
                Some(strings) => {
                    text.extend_from_slice(unmistakable(strings.value(row)).as_bytes())
                }
                None => part.write(row, &mut text),
            }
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
    let [start, end] =
        [&range.start, &range.end].map(|bound| joined(schema, bound, parts.clone(), false));
    let opening = if start.is_none() || schema.bound_shape(&range.start).1 { '(' } else { '[' };
    let closing = if end.is_some() && schema.bound_shape(&range.end).1 { ']' } else { ')' };
    format!(
        "{opening}{} .. {}{closing}",
        start.as_deref().unwrap_or("*"),
        end.as_deref().unwrap_or("*")
    )
}
