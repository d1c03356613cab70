//! What each kind of assignment writes. These are Cassandra's rules.

use std::ops::Range;

use barrow_engine::{
    Base, Cause, Cell, Cells, Column, ColumnId, ColumnType, Datum, Deletion, Life, Role, Timestamp,
};
use smallvec::SmallVec;

use crate::error::{Error, Result, code};
use crate::value::{Value, timeuuid};

/// Collects the cells of one row and of its partition's static row.
pub(crate) struct RowWriter {
    pub base: Base,
    ttl_seconds: u32,
    /// List elements are ordered by this and then by a counter, so it rises with each statement.
    list_epoch: Timestamp,
    list_positions: u64,
    drafts: SmallVec<[Draft; 6]>,
    /// Paths and values.
    bytes: SmallVec<[u8; 256]>,
}

struct Draft {
    column: ColumnId,
    is_static: bool,
    path: Range<usize>,
    timestamp: Timestamp,
    life: Life,
    value: DraftValue,
}

enum DraftValue {
    Empty,
    Word(i64),
    Bytes(Range<usize>),
}

#[inline]
pub(super) fn check_constraints(column: &Column, value: &Value) -> Result<()> {
    let error = match value {
        Value::Null if column.not_null => Error::new(code::NULL_NOT_ALLOWED, "it cannot be NULL"),
        Value::Text(text)
            if let Some(chars) = column.chars_max
                && text.chars().count() > chars as usize =>
        {
            Error::new(
                code::TEXT_TOO_LONG,
                format!("the value is too long for type varchar({chars})"),
            )
        }
        _ => return Ok(()),
    };
    Err(super::in_column(error, column))
}

impl RowWriter {
    pub fn new(base: Base, ttl_seconds: u32, list_epoch: Timestamp) -> Self {
        Self {
            base,
            ttl_seconds,
            list_epoch,
            list_positions: 0,
            drafts: SmallVec::new(),
            bytes: SmallVec::new(),
        }
    }

    pub fn clear(&mut self) {
        self.drafts.clear();
        self.bytes.clear();
        self.list_positions = 0;
    }

    #[inline]
    fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    #[inline(always)]
    pub fn push_cell(
        &mut self,
        Cell { column, path, timestamp, life, value }: Cell,
        is_static: bool,
    ) {
        let path = if path.is_empty() { 0..0 } else { self.keep(path) };
        let value = match value {
            Datum::Empty => DraftValue::Empty,
            Datum::Word(word) => DraftValue::Word(word),
            Datum::Bytes(bytes) => DraftValue::Bytes(self.keep(bytes)),
        };
        self.drafts.push(Draft { column, is_static, path, timestamp, life, value });
    }

    #[inline(always)]
    fn push(&mut self, column: ColumnId, role: Role, path: &[u8], life: Life, value: Datum) {
        self.push_cell(
            Cell { column, path, timestamp: self.base.timestamp, life, value },
            role == Role::Static,
        );
    }

    fn deleted(&self, cause: Cause) -> Life {
        Life::Deleted { cause, at: self.base.written_at }
    }

    #[inline]
    pub fn put(&mut self, column: &Column, path: &[u8], value: Datum) {
        self.push(
            column.id,
            column.role,
            path,
            Life::with_ttl(self.ttl_seconds, self.base.written_at),
            value,
        );
    }

    /// Keeps the row alive even with no values, as `INSERT` does and `UPDATE` does not.
    pub fn mark_row(&mut self) {
        self.push(
            ColumnId::MARKER,
            Role::Regular,
            &[],
            Life::with_ttl(self.ttl_seconds, self.base.written_at),
            Datum::Empty,
        );
    }

    pub fn delete_row(&mut self, timestamp_offset: i64) {
        let deletion = Deletion {
            timestamp: self.base.timestamp.offset(timestamp_offset),
            at: self.base.written_at,
            cause: Cause::Delete,
        };
        self.push_cell(Cell::tombstone(ColumnId::ROW, &[], deletion), false);
    }

    /// With an empty path, deletes the whole column.
    pub fn delete(&mut self, column: &Column, path: &[u8], cause: Cause) {
        self.push(column.id, column.role, path, self.deleted(cause), Datum::Empty);
    }

    /// Sets a column of one cell, or one element or field. The value has its type already.
    #[inline]
    pub fn set_cell(&mut self, column: &Column, path: &[u8], value: &Value) {
        match value {
            Value::Unset => {}
            Value::Null => self.delete(column, path, Cause::Null),
            value => value.with_datum(column.column_type.cell_type(path), |datum| {
                self.put(column, path, datum)
            }),
        }
    }

    /// `column = value`. The value has its type already.
    #[inline]
    pub fn assign(&mut self, column: &Column, value: &Value) -> Result<()> {
        check_constraints(column, value)?;
        if !column.is_multi_cell || matches!(value, Value::Unset) {
            self.set_cell(column, &[], value);
            return Ok(());
        }
        self.delete(column, &[], if value.is_null() { Cause::Null } else { Cause::Overwrite });
        // One below the write, so that it hides the old elements and not the new.
        let last = self.drafts.len() - 1;
        self.drafts[last].timestamp = self.base.timestamp.offset(-1);
        self.add(column, value, false);
        Ok(())
    }

    /// Adds the elements of a collection, to a list at its end or `at_front`.
    pub fn add(&mut self, column: &Column, value: &Value, at_front: bool) {
        let path_type = column.column_type.path_type();
        match (&column.column_type, value) {
            (ColumnType::Set(of), Value::List(elements)) => elements
                .iter()
                .for_each(|element| self.put(column, &element.sort_key(of), Datum::Empty)),
            (_, Value::Map(entries)) => entries
                .iter()
                .for_each(|(key, value)| self.set_cell(column, &key.sort_key(path_type), value)),
            (_, Value::Record(fields)) => {
                for (position, (_, value)) in
                    (0..).zip(fields).filter(|(_, (_, value))| !value.is_null())
                {
                    self.set_cell(column, &Value::Int(position).sort_key(path_type), value);
                }
            }
            (_, Value::List(elements)) => {
                // As in Cassandra, a path is a timeuuid. Those at the front go back in time as the clock goes on.
                let count = elements.len() as u64;
                let (micros, first_rank) = match at_front {
                    true => (-self.list_epoch.0, u64::MAX - self.list_positions - count),
                    false => (self.list_epoch.0, self.list_positions),
                };
                self.list_positions += count;
                for (element, rank) in elements.iter().zip(first_rank..first_rank + count) {
                    let time = Value::Uuid(
                        timeuuid::ranked(micros, rank).expect("the clock is before the year 2357"),
                    );
                    self.set_cell(column, &time.sort_key(path_type), element);
                }
            }
            _ => {}
        }
    }

    /// The cells of the row, or of the static row.
    #[inline]
    pub fn cells(&self, of_static_row: bool) -> Cells<'_> {
        let mut cells = Cells::new();
        for Draft { column, path, timestamp, life, value, .. } in
            self.drafts.iter().filter(|draft| draft.is_static == of_static_row)
        {
            let value = match value {
                DraftValue::Empty => Datum::Empty,
                DraftValue::Word(word) => Datum::Word(*word),
                DraftValue::Bytes(range) => Datum::Bytes(&self.bytes[range.clone()]),
            };
            cells.push(Cell {
                column: *column,
                path: &self.bytes[path.clone()],
                timestamp: *timestamp,
                life: *life,
                value,
            });
        }
        cells
    }
}
