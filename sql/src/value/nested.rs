//! Values made of other values: collections, tuples and user types.

use std::borrow::Cow;
use std::collections::BTreeMap;

use barrow_engine::{ColumnType, UserType};

use super::{Value, parse};
use crate::error::{Error, Result, code};

/// A name as CQL's JSON spells it: in quotes if its letter case matters.
pub(crate) fn json_name(spelled: &str) -> String {
    match spelled.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None => spelled.to_ascii_lowercase(),
    }
}

pub(crate) fn field_position(user_type: &UserType, name: &str) -> Result<usize> {
    let find = |name: &str| user_type.fields.iter().position(|(field, _)| field == name);
    find(name).or_else(|| find(&json_name(name))).ok_or_else(|| {
        let fields: Vec<_> = user_type.fields.iter().map(|(field, _)| field.as_str()).collect();
        Error::new(code::UNKNOWN_COLUMN, format!("there is no field \"{name}\""))
            .with_hint(format!("The fields are {}.", fields.join(", ")))
    })
}

impl Value {
    /// A map's items are its keys and values in turn.
    pub(crate) fn items(&self) -> Box<dyn Iterator<Item = &Self> + '_> {
        match self {
            Self::List(items) | Self::Tuple(items) => Box::new(items.iter()),
            Self::Map(entries) => Box::new(entries.iter().flat_map(|(key, value)| [key, value])),
            Self::Record(fields) => Box::new(fields.iter().map(|(_, value)| value)),
            _ => Box::new(std::iter::empty()),
        }
    }

    pub(crate) fn from_items(items: Vec<Self>, column_type: &ColumnType) -> Self {
        match column_type {
            ColumnType::Map(..) => {
                let mut items = items.into_iter();
                Self::Map(std::iter::from_fn(|| items.next().zip(items.next())).collect())
            }
            ColumnType::User(user_type) => Self::Record(
                user_type.fields.iter().map(|(name, _)| name.clone()).zip(items).collect(),
            ),
            ColumnType::Tuple(_) => Self::Tuple(items),
            _ => Self::List(items),
        }
    }

    pub(crate) fn is_nested(&self) -> bool {
        matches!(self, Self::List(_) | Self::Map(_) | Self::Tuple(_) | Self::Record(_))
    }

    /// Sets and maps come out sorted and without repeats; of equal keys the last is kept. Only in
    /// an expression, where it `allows_nulls`, can a list or a map's values have a null.
    pub(super) fn convert_nested(&self, target: &ColumnType, allows_nulls: bool) -> Result<Self> {
        let item = |value: &Self, of: &ColumnType, may_be_null: bool| match value {
            Self::Null | Self::Unset if may_be_null => Ok(Self::Null),
            Self::Null | Self::Unset => {
                Err(Error::new(code::NULL_NOT_ALLOWED, "a collection cannot hold NULL"))
            }
            _ if of.scalar().is_some() => value.coerce(of).map(Cow::into_owned),
            _ => value.convert_nested(of, allows_nulls),
        };
        let keyed = |key: &Self, of| item(key, of, false).map(|key| (key.sort_key(of), key));
        Ok(match (self, target) {
            (Self::Null | Self::Unset, _) => self.clone(),
            (Self::Text(text), _) => Self::of_nested_text(text, target, allows_nulls)?,
            (Self::List(values), ColumnType::List(of)) => Self::List(
                values.iter().map(|value| item(value, of, allows_nulls)).collect::<Result<_>>()?,
            ),
            (Self::List(values), ColumnType::Set(of)) => {
                let sorted = values.iter().map(|value| keyed(value, of));
                Self::List(sorted.collect::<Result<BTreeMap<_, _>>>()?.into_values().collect())
            }
            // `{}` is the empty set and the empty map.
            (Self::List(values), ColumnType::Map(..)) if values.is_empty() => Self::Map(Vec::new()),
            (Self::Map(entries), ColumnType::Map(key_type, value_type)) => {
                let entry = |(key, value): &(Self, Self)| {
                    let (order, key) = keyed(key, key_type)?;
                    Ok((order, (key, item(value, value_type, allows_nulls)?)))
                };
                Self::Map(
                    entries
                        .iter()
                        .map(entry)
                        .collect::<Result<BTreeMap<_, _>>>()?
                        .into_values()
                        .collect(),
                )
            }
            (Self::List(values) | Self::Tuple(values), ColumnType::Tuple(fields))
                if values.len() <= fields.len() =>
            {
                let padded = values.iter().chain(std::iter::repeat(&Self::Null));
                Self::Tuple(
                    padded
                        .zip(&**fields)
                        .map(|(value, of)| item(value, of, true))
                        .collect::<Result<_>>()?,
                )
            }
            (_, ColumnType::User(user_type)) => {
                let mut fields = vec![Self::Null; user_type.fields.len()];
                for (position, value) in
                    self.fields_of(user_type)?.ok_or_else(|| self.mismatch(target))?
                {
                    fields[position] = item(value, &user_type.fields[position].1, true)?;
                }
                Self::from_items(fields, target)
            }
            _ => return Err(self.mismatch(target)),
        })
    }

    pub(super) fn of_nested_text(
        text: &str,
        target: &ColumnType,
        allows_nulls: bool,
    ) -> Result<Self> {
        // Numbers are read at once, which spares a string for each.
        let number_type = target.item_type(0).and_then(ColumnType::scalar);
        let number_type = number_type.filter(|it| it.arrow().is_numeric());
        let bare = |text: &str| {
            let number = number_type.and_then(|it| parse::parse_scalar(text, it).ok());
            number.unwrap_or_else(|| text.into())
        };
        parse::parse_nested(text, target, bare)?.convert_nested(target, allows_nulls)
    }

    /// The values that it gives to fields, by their positions. SQL writes them as a row.
    fn fields_of(&self, user_type: &UserType) -> Result<Option<Vec<(usize, &Self)>>> {
        let named = |name: &str, value| Ok((field_position(user_type, name)?, value));
        match self {
            Self::Record(fields) => fields
                .iter()
                .map(|(name, value)| named(name, value))
                .collect::<Result<_>>()
                .map(Some),
            Self::Map(entries) => entries
                .iter()
                .map(|(name, value)| named(&name.to_string(), value))
                .collect::<Result<_>>()
                .map(Some),
            Self::Tuple(values) if values.len() == user_type.fields.len() => {
                Ok(Some(values.iter().enumerate().collect()))
            }
            _ => Ok(None),
        }
    }

    /// The element of a set, the value of a map or field, or a list's element counted from zero.
    /// `selector` has the type that [`ColumnType::path_type`] gives, or is an index.
    pub(crate) fn element(&self, selector: &Self, column_type: &ColumnType) -> &Self {
        let path_type = column_type.path_type();
        let is_it = |key: &Self| key.sort_key(path_type) == selector.sort_key(path_type);
        let found = match (self, column_type, selector) {
            (Self::List(elements), ColumnType::Set(_), _) => {
                elements.iter().find(|element| is_it(element))
            }
            (Self::Map(entries), ..) => {
                entries.iter().find(|(key, _)| is_it(key)).map(|(_, value)| value)
            }
            (.., Self::Int(index)) => {
                usize::try_from(*index).ok().and_then(|index| self.items().nth(index))
            }
            _ => None,
        };
        found.unwrap_or(&Self::Null)
    }

    /// Whether a collection's values, or its `keys`, include one that already has their type.
    pub(crate) fn contains(&self, wanted: &Self, of: &ColumnType, keys: bool) -> bool {
        let (wanted, is_map) = (wanted.sort_key(of), matches!(self, Self::Map(_)));
        let mut candidates =
            self.items().skip((is_map && !keys).into()).step_by(1 + usize::from(is_map));
        candidates.any(|candidate| !candidate.is_null() && candidate.sort_key(of) == wanted)
    }
}
