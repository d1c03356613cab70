//! Keys and key ranges as people read them.

use std::ops::Range;

use arrow::array::ArrayRef;
use barrow_engine::{KeyRange, Schema};

use crate::error::Result;
use crate::value::TextColumn;

/// Some keys or bounds, decoded together.
pub(crate) struct DecodedKeys(Vec<ArrayRef>);

impl DecodedKeys {
    pub fn new<'k>(schema: &Schema, keys: impl Iterator<Item = &'k [u8]> + Clone) -> Result<Self> {
        Ok(Self(schema.decode_keys(keys)?))
    }

    /// The values that key number `row` has of these parts, such as `UA, 7`.
    pub fn text(&self, row: usize, parts: Range<usize>) -> Option<String> {
        let values: Vec<_> =
            self.0[parts].iter().filter_map(|column| TextColumn::new(column).get(row)).collect();
        (!values.is_empty()).then(|| values.join(", "))
    }
}

pub(crate) fn partition(schema: &Schema, key: &[u8]) -> String {
    let decoded = DecodedKeys::new(schema, [key].into_iter()).ok();
    decoded.and_then(|decoded| decoded.text(0, 0..schema.partition_parts)).unwrap_or_default()
}

/// These parts of a range, in key order: `[2 .. 8)` includes 2 and not 8, and `*` is no bound.
pub(crate) fn interval(schema: &Schema, range: &KeyRange, parts: Range<usize>) -> Result<String> {
    let bounds = DecodedKeys::new(schema, [&*range.start, &*range.end].into_iter())?;
    let (start, end) = (bounds.text(0, parts.clone()), bounds.text(1, parts));
    let opening = if start.is_none() || schema.bound_shape(&range.start).1 { '(' } else { '[' };
    let closing = if end.is_some() && schema.bound_shape(&range.end).1 { ']' } else { ')' };
    Ok(format!(
        "{opening}{} .. {}{closing}",
        start.as_deref().unwrap_or("*"),
        end.as_deref().unwrap_or("*")
    ))
}
