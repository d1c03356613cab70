//! What each kind of assignment writes. These are Cassandra's rules.

use std::ops::Range;

use barrow_engine::{
    Base, Cause, Cell, Cells, Column, ColumnId, ColumnType, Datum, Key, KeyPart, Life, Role,
    ScalarType, Timestamp,
};
use smallvec::SmallVec;

use crate::value::Value;

/// Collects the cells of one row and of its partition's static row.
pub(crate) struct RowWriter {
    pub base: Base,
    ttl_seconds: u32,
    /// List elements are ordered by this and then by a counter, so it rises with each statement.
    list_epoch: Timestamp,
    list_positions: u32,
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

/// The path of a set's element or a map's key.
pub(crate) fn element_path(value: &Value, scalar_type: ScalarType) -> Key {
    let mut path = Key::new();
    value.encode_key(&KeyPart::for_path(scalar_type), &mut path);
    path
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
    fn push(&mut self, column: ColumnId, role: Role, path: &[u8], life: Life, value: Datum) {
        let path = if path.is_empty() { 0..0 } else { self.keep(path) };
        let value = match value {
            Datum::Empty => DraftValue::Empty,
            Datum::Word(word) => DraftValue::Word(word),
            Datum::Bytes(bytes) => DraftValue::Bytes(self.keep(bytes)),
        };
        self.drafts.push(Draft {
            column,
            is_static: role == Role::Static,
            path,
            timestamp: self.base.timestamp,
            life,
            value,
        });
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

    pub fn delete_row(&mut self) {
        self.push(ColumnId::ROW, Role::Regular, &[], self.deleted(Cause::Delete), Datum::Empty);
    }

    /// With an empty path, deletes the whole column.
    pub fn delete(&mut self, column: &Column, path: &[u8], cause: Cause) {
        self.push(column.id, column.role, path, self.deleted(cause), Datum::Empty);
    }

    /// Sets a scalar column, or one element of a list or map. The value has its type already.
    #[inline]
    pub fn set_cell(&mut self, column: &Column, path: &[u8], value: &Value) {
        match value {
            Value::Unset => {}
            Value::Null => self.delete(column, path, Cause::Null),
            value => value.with_datum(|datum| self.put(column, path, datum)),
        }
    }

    /// `column = value`. The value has its type already.
    #[inline]
    pub fn assign(&mut self, column: &Column, value: &Value) {
        if !column.column_type.is_collection() || *value == Value::Unset {
            return self.set_cell(column, &[], value);
        }
        self.delete(column, &[], if value.is_null() { Cause::Null } else { Cause::Overwrite });
        // One below the write, so that it hides the old elements and not the new.
        let last = self.drafts.len() - 1;
        self.drafts[last].timestamp = self.base.timestamp.offset(-1);
        self.add(column, value, false);
    }

    /// Adds the elements of a collection, to a list at its end or `at_front`.
    pub fn add(&mut self, column: &Column, value: &Value, at_front: bool) {
        match (column.column_type, value) {
            (ColumnType::Set(of), Value::List(elements)) => {
                elements
                    .iter()
                    .for_each(|element| self.put(column, &element_path(element, of), Datum::Empty));
            }
            (ColumnType::Map(of, _), Value::Map(entries)) => {
                // Of a repeated key the last value counts, and not the one that wins a tie.
                let last: std::collections::BTreeMap<_, _> =
                    entries.iter().map(|(key, value)| (element_path(key, of), value)).collect();
                last.iter().for_each(|(path, value)| self.set_cell(column, path, value));
            }
            (ColumnType::List(_), Value::List(elements)) => {
                let epoch = if at_front { -self.list_epoch.0 } else { self.list_epoch.0 };
                let mut path = [0; 12];
                path[..8].copy_from_slice(&(epoch ^ i64::MIN).to_be_bytes());
                for element in elements {
                    path[8..].copy_from_slice(&self.list_positions.to_be_bytes());
                    self.list_positions += 1;
                    self.set_cell(column, &path, element);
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
