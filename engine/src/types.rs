//! The types of columns: scalars, and what is made of them.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::scalar::ScalarType;
use crate::schema::TableName;

const DEPTH_MAX: usize = 16;
/// User types that each hold the last one twice would otherwise grow exponentially.
const SCALARS_MAX: usize = 10_000;

/// Arrow has no sets, so a list whose items have this name stands for one.
pub const SET_ITEM_NAME: &str = "element";

/// Whether a value is frozen is a matter of its column. Within another value it always is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ColumnType {
    Scalar(ScalarType),
    Set(Arc<Self>),
    List(Arc<Self>),
    Map(Arc<Self>, Arc<Self>),
    Tuple(Arc<[Self]>),
    User(Arc<UserType>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UserType {
    pub name: TableName,
    /// Stored values know a field by its position, so fields are only ever added at the end.
    pub fields: Vec<(String, ColumnType)>,
}

impl From<ScalarType> for ColumnType {
    fn from(scalar_type: ScalarType) -> Self {
        Self::Scalar(scalar_type)
    }
}

impl ColumnType {
    pub fn list_of(element: impl Into<Self>) -> Self {
        Self::List(Arc::new(element.into()))
    }

    #[inline]
    pub fn scalar(&self) -> Option<ScalarType> {
        if let Self::Scalar(scalar) = self { Some(*scalar) } else { None }
    }

    pub fn is_collection(&self) -> bool {
        matches!(self, Self::Set(_) | Self::List(_) | Self::Map(..))
    }

    #[inline]
    pub(crate) fn word_bytes(&self) -> Option<usize> {
        self.scalar()?.word_bytes()
    }

    /// The types that it is directly made of.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        let count = match self {
            Self::Scalar(_) => 0,
            Self::Set(_) | Self::List(_) => 1,
            Self::Map(..) => 2,
            Self::Tuple(fields) => fields.len(),
            Self::User(user_type) => user_type.fields.len(),
        };
        (0..count).filter_map(|index| self.item_type(index))
    }

    /// The type of a value's item number `index`. A map's items are keys and values in turn.
    #[inline]
    pub fn item_type(&self, index: usize) -> Option<&Self> {
        match self {
            Self::Scalar(_) => None,
            Self::Set(element) | Self::List(element) => Some(element),
            Self::Map(key, value) => Some(if index.is_multiple_of(2) { key } else { value }),
            Self::Tuple(fields) => fields.get(index),
            Self::User(user_type) => user_type.fields.get(index).map(|(_, field)| field),
        }
    }

    /// Whether `matches` takes this type or any within it.
    pub fn has(&self, matches: &impl Fn(&Self) -> bool) -> bool {
        matches(self) || self.parts().any(|part| part.has(matches))
    }

    pub fn has_scalar(&self, scalar_type: ScalarType) -> bool {
        self.has(&|part| part.scalar() == Some(scalar_type))
    }

    /// The type of what tells apart the cells of a value that is not frozen: a set's element, a
    /// map's key, the time at which a list's element was added, or a field's position.
    pub fn path_type(&self) -> &Self {
        match self {
            Self::Set(path) | Self::Map(path, _) => path,
            Self::List(_) => &Self::Scalar(ScalarType::TimeUuid),
            _ => &Self::Scalar(ScalarType::SmallInt),
        }
    }

    /// The type of the value in the cell at `path`.
    pub fn cell_type(&self, path: &[u8]) -> &Self {
        match self {
            _ if path.is_empty() => self,
            Self::Set(value) | Self::List(value) | Self::Map(_, value) => value,
            _ => self.item_type(crate::key_part::field_position(path)).unwrap_or(self),
        }
    }

    pub fn check_limits(&self) -> Result<()> {
        fn fits(column_type: &ColumnType, depth: usize, scalars: &mut usize) -> bool {
            *scalars += usize::from(column_type.scalar().is_some());
            depth <= DEPTH_MAX
                && *scalars <= SCALARS_MAX
                && column_type.parts().all(|part| fits(part, depth + 1, scalars))
        }
        let message =
            || format!("a type nests at most {DEPTH_MAX} deep, with {SCALARS_MAX} fields in all");
        fits(self, 0, &mut 0).then_some(()).ok_or_else(|| Error::LimitExceeded(message()))
    }

    /// The fields of a tuple are named by their positions, from 1.
    pub fn arrow(&self) -> DataType {
        let field = |name: &str, of: &Self| Field::new(name, of.arrow(), true);
        match self {
            Self::Scalar(scalar) => scalar.arrow(),
            Self::Set(element) => DataType::List(field(SET_ITEM_NAME, element).into()),
            Self::List(element) => DataType::new_list(element.arrow(), true),
            Self::Map(key, value) => {
                let entry = vec![field("key", key).with_nullable(false), field("value", value)];
                DataType::Map(Field::new_struct("entries", entry, false).into(), false)
            }
            Self::Tuple(fields) => DataType::Struct(
                (1..).zip(&**fields).map(|(n, of): (u32, _)| field(&n.to_string(), of)).collect(),
            ),
            Self::User(user_type) => DataType::Struct(Fields::from_iter(
                user_type.fields.iter().map(|(name, of)| field(name, of)),
            )),
        }
    }
}

/// As CQL writes it, given how to write the name of a user type.
pub struct TypeText<'a>(pub &'a ColumnType, pub fn(&str) -> String);

impl fmt::Display for TypeText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self(column_type, quoted) = *self;
        let word = match column_type {
            ColumnType::Scalar(scalar) => return scalar.fmt(f),
            ColumnType::User(user_type) => return f.write_str(&quoted(&user_type.name.table)),
            ColumnType::Set(_) => "set",
            ColumnType::List(_) => "list",
            ColumnType::Map(..) => "map",
            ColumnType::Tuple(_) => "tuple",
        };
        let parts = column_type.parts().map(|part| match part {
            ColumnType::Scalar(scalar) => scalar.to_string(),
            _ => format!("frozen<{}>", TypeText(part, quoted)),
        });
        write!(f, "{word}<{}>", parts.collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        TypeText(self, str::to_owned).fmt(f)
    }
}
