//! What a table looks like.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::error::{Error, Object, Result};
use crate::scalar::ScalarType;
use crate::time::ServerTime;
use crate::types::ColumnType;

const COLUMNS_MAX: usize = 1600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub(crate) u64);

impl TableId {
    /// Never reused, so it can stand for the table outside the engine.
    pub fn number(self) -> u64 {
        self.0
    }
}

/// Files know columns by id alone, and ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnId(pub(crate) u32);

impl ColumnId {
    /// The pseudo-column that holds a row's tombstone. It sorts before all that it covers.
    pub const ROW: Self = Self(0);
    /// The pseudo-column by which an `INSERT` keeps a row alive with no values.
    pub const MARKER: Self = Self(1);
    const FIRST_DECLARED: u32 = 2;

    pub(crate) fn is_declared(self) -> bool {
        self.0 >= Self::FIRST_DECLARED
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ColumnSet(SmallVec<[u64; 2]>);

impl ColumnSet {
    pub fn contains(&self, column: ColumnId) -> bool {
        self.0.get(column.0 as usize / 64).is_some_and(|word| word >> (column.0 % 64) & 1 == 1)
    }
}

impl FromIterator<ColumnId> for ColumnSet {
    fn from_iter<I: IntoIterator<Item = ColumnId>>(columns: I) -> Self {
        let mut words = SmallVec::new();
        for ColumnId(id) in columns {
            let word = id as usize / 64;
            words.resize(words.len().max(word + 1), 0);
            words[word] |= 1 << (id % 64);
        }
        Self(words)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// With its position in the primary key.
    Key(usize),
    Static,
    Regular,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    pub column_type: ColumnType,
    pub role: Role,
    /// Whether each element or field is a cell of its own, as in a value that is not frozen.
    pub is_multi_cell: bool,
    pub not_null: bool,
    /// Of `varchar(n)`.
    pub chars_max: Option<u32>,
    /// An expression, as text.
    pub default: Option<String>,
}

impl Column {
    /// It gets its id from the schema that it joins.
    pub fn new(name: String, column_type: ColumnType, is_frozen: bool) -> Self {
        let is_divisible =
            column_type.is_collection() || matches!(column_type, ColumnType::User(_));
        let (id, role, is_multi_cell) = (ColumnId::ROW, Role::Regular, is_divisible && !is_frozen);
        Self {
            id,
            name,
            column_type,
            role,
            is_multi_cell,
            not_null: false,
            chars_max: None,
            default: None,
        }
    }

    pub fn is_key(&self) -> bool {
        matches!(self.role, Role::Key(_))
    }

    pub fn is_counter(&self) -> bool {
        self.column_type.scalar() == Some(ScalarType::Counter)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyPart {
    /// An index into [`Schema::columns`].
    pub column: usize,
    pub column_type: ColumnType,
    pub descending: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    /// As declared, which is also in order of id.
    pub columns: Vec<Column>,
    /// The partition key, then the clustering columns.
    pub key: Vec<KeyPart>,
    pub partition_parts: usize,
    next_column_id: u32,
}

fn invalid<T>(message: String) -> Result<T> {
    Err(Error::Invalid(message))
}

impl Schema {
    /// `key` lists indexes into `columns`, each with whether it sorts descending.
    pub fn new(
        columns: Vec<Column>,
        key: &[(usize, bool)],
        partition_parts: usize,
    ) -> Result<Self> {
        if partition_parts == 0 || partition_parts > key.len() {
            return invalid("a table needs a primary key".into());
        }
        let part = |&(column, descending): &(usize, bool)| KeyPart {
            column,
            column_type: columns[column].column_type.clone(),
            descending,
        };
        let (key, next_column_id) = (key.iter().map(part).collect(), ColumnId::FIRST_DECLARED);
        let mut schema = Self { columns: Vec::new(), key, partition_parts, next_column_id };
        columns.into_iter().try_for_each(|column| schema.add_column(column))?;
        for (position, part) in schema.key.iter().enumerate() {
            let column = &mut schema.columns[part.column];
            let problem = match column.role {
                Role::Key(_) => "is in the key twice",
                Role::Static => "is static",
                _ if column.is_multi_cell => "is not frozen",
                _ if column.is_counter() => "is a counter",
                _ if column.column_type.has_scalar(ScalarType::Duration) => {
                    "has a duration, and those have no order"
                }
                Role::Regular => {
                    column.role = Role::Key(position);
                    continue;
                }
            };
            return invalid(format!("key column \"{}\" {problem}", column.name));
        }
        Ok(schema)
    }

    pub fn add_column(&mut self, column: Column) -> Result<()> {
        if self.columns.len() == COLUMNS_MAX {
            return Err(Error::LimitExceeded(format!("a table has at most {COLUMNS_MAX} columns")));
        } else if self.position(&column.name).is_some() {
            return Err(Error::AlreadyExists(Object::Column(column.name)));
        } else if column.role == Role::Static && !self.has_clustering() {
            return invalid(format!("static column \"{}\" needs a clustering column", column.name));
        }
        self.columns.push(Column { id: ColumnId(self.next_column_id), ..column });
        self.next_column_id += 1;
        Ok(())
    }

    /// Its id is never used again, so what files still hold of it stays unread.
    pub fn drop_column(&mut self, index: usize) -> Result<()> {
        if self.columns[index].is_key() {
            return invalid(format!(
                "key column \"{}\" cannot be dropped",
                self.columns[index].name
            ));
        }
        self.columns.remove(index);
        self.key.iter_mut().for_each(|part| part.column -= usize::from(part.column > index));
        Ok(())
    }

    /// False for a column that was dropped.
    #[inline]
    pub(crate) fn has_column(&self, id: ColumnId) -> bool {
        !id.is_declared() || self.index_of(id).is_some()
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn column(&self, id: ColumnId) -> Option<&Column> {
        self.index_of(id).map(|index| &self.columns[index])
    }

    #[inline]
    pub fn index_of(&self, id: ColumnId) -> Option<usize> {
        let index = id.0.checked_sub(ColumnId::FIRST_DECLARED)? as usize;
        match self.columns.get(index) {
            Some(column) if column.id == id => Some(index),
            _ => self.columns.binary_search_by_key(&id, |column| column.id).ok(),
        }
    }

    pub fn has_clustering(&self) -> bool {
        self.key.len() > self.partition_parts
    }

    pub fn has_statics(&self) -> bool {
        self.columns.iter().any(|column| column.role == Role::Static)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Threshold {
    Off,
    Count(u64),
}

impl Threshold {
    pub fn is_exceeded_by(self, count: u64) -> bool {
        matches!(self, Self::Count(threshold) if count > threshold)
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Off => f.write_str("off"),
            Self::Count(count) => count.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableOptions {
    pub gc_grace_seconds: u32,
    pub default_time_to_live: u32,
    pub purge_deadline_seconds: u32,
    /// Whether to keep what tombstones hide through the grace period.
    pub undelete: bool,
    pub tombstone_warn_threshold: Option<Threshold>,
    pub tombstone_failure_threshold: Option<Threshold>,
    pub comment: String,
    /// Loads of dumps whose grace may not be over.
    pub loads: Vec<LoadedDump>,
    /// Every replica has all that was deleted, or expired, by this time. Without replicas, `NEVER`.
    pub repaired_through: ServerTime,
}

/// A dump keeps its tombstones' times, but their grace starts anew: what they hide may follow.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadedDump {
    pub loaded_at: ServerTime,
    pub oldest_tombstone: ServerTime,
}

impl TableOptions {
    /// When grace ends for what was deleted, or expired, at `since`.
    pub fn grace_ends_at(&self, since: ServerTime) -> ServerTime {
        let loads = self.loads.iter().filter(|load| load.oldest_tombstone <= since);
        loads.map(|load| load.loaded_at).fold(since, Ord::max).plus_seconds(self.gc_grace_seconds)
    }

    /// Grace is over for all that ended at or before this time.
    pub(crate) fn grace_horizon(&self, now: ServerTime) -> ServerTime {
        let horizon = now.minus_seconds(self.gc_grace_seconds);
        let loads = self.loads.iter().filter(|load| load.loaded_at > horizon);
        loads.map(|load| ServerTime(load.oldest_tombstone.0 - 1)).fold(horizon, Ord::min)
    }
}

impl Default for TableOptions {
    fn default() -> Self {
        Self {
            gc_grace_seconds: 864_000,
            default_time_to_live: 0,
            purge_deadline_seconds: 86_400,
            undelete: true,
            tombstone_warn_threshold: None,
            tombstone_failure_threshold: None,
            comment: String::new(),
            loads: Vec::new(),
            repaired_through: ServerTime::NEVER,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub keyspace: String,
    pub table: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.keyspace, self.table)
    }
}
