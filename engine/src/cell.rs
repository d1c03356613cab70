//! A row is a list of cells sorted by column and path. Its tombstone, its marker and the
//! tombstones of its collections are cells too, so one rule orders all their versions.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::scalar::{Datum, ScalarType};
use crate::schema::{ColumnId, Schema};
use crate::time::{ServerTime, Timestamp};

pub type Cells<'a> = SmallVec<[Cell<'a>; 12]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell<'a> {
    pub column: ColumnId,
    /// Names an element of a collection; empty in every other cell.
    pub path: &'a [u8],
    pub timestamp: Timestamp,
    pub life: Life,
    pub value: Datum<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Permanent,
    Expiring { ttl_seconds: u32, expires_at: ServerTime },
    Deleted { cause: Cause, at: ServerTime },
}

impl Life {
    /// The life of a value written at `now`. A TTL of zero means none.
    pub fn with_ttl(ttl_seconds: u32, now: ServerTime) -> Self {
        match ttl_seconds {
            0 => Self::Permanent,
            _ => Self::Expiring { ttl_seconds, expires_at: now.plus_seconds(ttl_seconds) },
        }
    }

    /// When the cell became, or will become, a tombstone. Grace runs from then.
    #[inline]
    pub fn ends_at(self) -> ServerTime {
        match self {
            Self::Permanent => ServerTime::NEVER,
            Self::Expiring { expires_at: at, .. } | Self::Deleted { at, .. } => at,
        }
    }

    /// The server time of the write, where it is recorded.
    pub fn written_at(self) -> Option<ServerTime> {
        match self {
            Self::Permanent => None,
            Self::Expiring { ttl_seconds, expires_at } => {
                Some(expires_at.minus_seconds(ttl_seconds))
            }
            Self::Deleted { at, .. } => Some(at),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    Overwrite,
    Null,
    Delete,
}

impl Cause {
    pub const ALL: [Self; 3] = [Self::Overwrite, Self::Null, Self::Delete];

    /// Whether ordinary data brings such tombstones along, with nobody asking for a delete.
    pub(crate) fn is_incidental(self) -> bool {
        self != Self::Delete
    }

    pub fn name(self) -> &'static str {
        ["overwrite", "null", "delete"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Partition,
    Row,
    Range,
    Cell,
    Collection,
    Ttl,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Partition, Self::Row, Self::Range, Self::Cell, Self::Collection, Self::Ttl];

    pub fn name(self) -> &'static str {
        ["partition", "row", "range", "cell", "collection", "ttl"][self as usize]
    }

    /// The kind of a deleted cell in `column`, which is an element if it `has_path`.
    pub(crate) fn of_deleted(schema: &Schema, column: ColumnId, has_path: bool) -> Self {
        match schema.column(column) {
            None if schema.has_clustering() => Self::Row,
            None => Self::Partition,
            Some(column) if column.is_multi_cell && !has_path => Self::Collection,
            Some(_) => Self::Cell,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A tombstone without its place. It hides what lies there at or below its timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Deletion {
    pub timestamp: Timestamp,
    pub at: ServerTime,
    pub cause: Cause,
}

impl<'a> Cell<'a> {
    pub fn tombstone(column: ColumnId, path: &'a [u8], deletion: Deletion) -> Self {
        let Deletion { timestamp, at, cause } = deletion;
        Self { column, path, timestamp, life: Life::Deleted { cause, at }, value: Datum::Empty }
    }

    /// What a span is to one row under it.
    pub(crate) fn over_row(deletion: Deletion) -> Self {
        Self::tombstone(ColumnId::ROW, &[], deletion)
    }

    #[inline]
    pub fn deletion(&self) -> Option<Deletion> {
        match self.life {
            Life::Deleted { cause, at } => Some(Deletion { timestamp: self.timestamp, at, cause }),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn is_deleted(&self) -> bool {
        matches!(self.life, Life::Deleted { .. })
    }

    #[inline]
    pub fn is_live(&self, now: ServerTime) -> bool {
        !self.is_deleted() && now < self.life.ends_at()
    }

    #[inline]
    pub(crate) fn cmp_slot(&self, other: &Self) -> Ordering {
        // Most paths are empty and point nowhere, which some `memcmp`s take 100 ns to find out.
        let by_path = || match self.path.is_empty() || other.path.is_empty() {
            true => self.path.len().cmp(&other.path.len()),
            false => self.path.cmp(other.path),
        };
        self.column.cmp(&other.column).then_with(by_path)
    }

    /// Orders two versions of one slot; the greater wins. These are Cassandra's tie-breaks. The
    /// order is total and ignores the clock, so neither merge order nor time changes a winner.
    pub(crate) fn cmp_precedence(&self, other: &Self, schema: &Schema) -> Ordering {
        let life_rank = |cell: &Self| match cell.life {
            Life::Permanent => (0, ServerTime::NEVER, 0),
            Life::Expiring { ttl_seconds, expires_at } => (1, expires_at, u32::MAX - ttl_seconds),
            Life::Deleted { cause, at } => (2, at, cause as u32),
        };
        let by_serialized_value = || match (self.value, other.value) {
            (Datum::Word(left), Datum::Word(right)) => {
                // Cassandra's bytes are two's complement, except that dates are offset.
                let column = schema.column(self.column);
                match column.and_then(|column| column.column_type.cell_type(self.path).scalar()) {
                    Some(ScalarType::Date) => left.cmp(&right),
                    _ => left.cast_unsigned().cmp(&right.cast_unsigned()),
                }
            }
            (left, right) => left.bytes().cmp(right.bytes()),
        };
        self.timestamp
            .cmp(&other.timestamp)
            .then_with(|| life_rank(self).cmp(&life_rank(other)))
            .then_with(by_serialized_value)
    }
}

/// The cells of one column in a sorted row.
#[inline]
pub fn cells_of<'r, 'a>(row: &'r [Cell<'a>], column: ColumnId) -> &'r [Cell<'a>] {
    let rest = &row[row.partition_point(|cell| cell.column < column)..];
    &rest[..rest.iter().take_while(|cell| cell.column == column).count()]
}

#[inline]
pub fn is_live(row: &[Cell], now: ServerTime) -> bool {
    row.iter().any(|cell| cell.is_live(now))
}

/// The cell with which a row will end, unless it has only tombstones.
pub(crate) fn longest_lived<'r, 'a>(row: &'r [Cell<'a>]) -> Option<&'r Cell<'a>> {
    row.iter().filter(|cell| !cell.is_deleted()).max_by_key(|cell| cell.life.ends_at())
}
