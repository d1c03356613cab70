//! What a table looks like.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::types::{ColumnType, ScalarType};

pub const COLUMNS_MAX: usize = 1600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub(crate) u64);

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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    pub column_type: ColumnType,
    pub role: Role,
}

impl Column {
    pub fn is_key(&self) -> bool {
        matches!(self.role, Role::Key(_))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KeyPart {
    /// An index into [`Schema::columns`].
    pub column: usize,
    pub scalar_type: ScalarType,
    pub descending: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schema {
    /// As declared, which is also in order of id.
    pub columns: Vec<Column>,
    /// The partition key, then the clustering columns.
    pub key: Vec<KeyPart>,
    pub partition_parts: usize,
}

pub struct ColumnDefinition {
    pub name: String,
    pub column_type: ColumnType,
    pub is_static: bool,
}

impl Schema {
    /// `key` lists indexes into `definitions`, each with whether it sorts descending.
    pub fn new(
        definitions: Vec<ColumnDefinition>,
        key: &[(usize, bool)],
        partition_parts: usize,
    ) -> Result<Self> {
        let invalid = |message: String| Err(Error::Invalid(message));
        if definitions.len() > COLUMNS_MAX {
            return Err(Error::LimitExceeded(format!("a table has at most {COLUMNS_MAX} columns")));
        }
        if partition_parts == 0 || partition_parts > key.len() {
            return invalid("a table needs a primary key".into());
        }
        let mut columns: Vec<Column> = Vec::new();
        for (ColumnDefinition { name, column_type, is_static }, id) in
            definitions.into_iter().zip(ColumnId::FIRST_DECLARED..)
        {
            if columns.iter().any(|column| column.name == name) {
                return invalid(format!("column \"{name}\" is declared twice"));
            }
            if is_static && key.len() == partition_parts {
                return invalid(format!("static column \"{name}\" needs a clustering column"));
            }
            let role = if is_static { Role::Static } else { Role::Regular };
            columns.push(Column { id: ColumnId(id), name, column_type, role });
        }
        let mut parts = Vec::new();
        for &(index, descending) in key {
            let Column { name, column_type, role, .. } = &mut columns[index];
            let scalar_type = match (*role, column_type.scalar()) {
                (Role::Regular, Some(scalar_type)) => scalar_type,
                (Role::Key(_), _) => return invalid(format!("\"{name}\" is in the key twice")),
                (Role::Static, _) => return invalid(format!("key column \"{name}\" is static")),
                (_, None) => return invalid(format!("key column \"{name}\" is a collection")),
            };
            *role = Role::Key(parts.len());
            parts.push(KeyPart { column: index, scalar_type, descending });
        }
        Ok(Self { columns, key: parts, partition_parts })
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn column(&self, id: ColumnId) -> Option<&Column> {
        self.index_of(id).map(|index| &self.columns[index])
    }

    #[inline]
    pub(crate) fn index_of(&self, id: ColumnId) -> Option<usize> {
        let index = id.0.checked_sub(ColumnId::FIRST_DECLARED)? as usize;
        (index < self.columns.len()).then_some(index)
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableOptions {
    pub gc_grace_seconds: u32,
    pub default_time_to_live: u32,
    pub purge_deadline_seconds: u32,
    /// Whether to keep what tombstones hide through the grace period.
    pub undelete: bool,
    pub tombstone_warn_threshold: Option<Threshold>,
    pub tombstone_failure_threshold: Option<Threshold>,
    pub comment: String,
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
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    pub keyspace: String,
    pub table: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.keyspace, self.table)
    }
}
