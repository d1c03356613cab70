//! From conditions on key columns to the key ranges that a statement reads or deletes.
//! The direct path, DataFusion and writes all come through here, so they agree on the ranges.

use std::cmp::Ordering;

use barrow_engine::{Key, KeyRange, Schema};
use smallvec::{SmallVec, smallvec};

use crate::error::Result;
use crate::value::Value;

/// `IN` lists multiply; past this many combinations, later columns are filtered and not sought.
pub(crate) const COMBINATIONS_MAX: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// The same without equality.
    pub fn strict(self) -> Self {
        match self {
            Self::LessOrEqual => Self::Less,
            Self::GreaterOrEqual => Self::Greater,
            other => other,
        }
    }

    pub fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        }
    }

    /// The same with its sides swapped.
    pub fn flipped(self) -> Self {
        match self {
            Self::Equal => Self::Equal,
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
        }
    }
}

/// What the conditions allow of one key column, in its encoded form.
#[derive(Clone, Debug, Default)]
struct Allowed {
    /// Sorted.
    values: Option<SmallVec<[Key; 1]>>,
    bounds: Option<KeyRange>,
}

pub(crate) type Ranges = SmallVec<[KeyRange; 1]>;

#[derive(Clone, Debug)]
pub(crate) struct Restrictions(SmallVec<[Allowed; 2]>);

/// Key ranges, and the conditions that made them.
pub(crate) struct KeySelection {
    /// Sorted and disjoint.
    pub ranges: Ranges,
    /// How many leading key columns have one value in each range.
    pub fixed_parts: usize,
    /// How many leading key columns have all their conditions met by the ranges.
    pub used_parts: usize,
}

impl Restrictions {
    pub fn new(schema: &Schema) -> Self {
        Self(smallvec![Allowed::default(); schema.key.len()])
    }

    /// Adds `key column <comparison> value` or, for equality with several values, `IN`.
    pub fn add<'v>(
        &mut self,
        schema: &Schema,
        position: usize,
        comparison: Comparison,
        values: impl IntoIterator<Item = &'v Value>,
    ) -> Result<()> {
        let (part, allowed) = (&schema.key[position], &mut self.0[position]);
        let mut equal = SmallVec::<[Key; 1]>::new();
        for value in values.into_iter().filter(|value| !matches!(value, Value::Null | Value::Unset))
        {
            let (restated, value) = value.compared_with(&part.column_type, comparison)?;
            let mut encoded = Key::new();
            value.encode_key(part, &mut encoded);
            if comparison == Comparison::Equal {
                equal.extend((restated == comparison).then_some(encoded));
                continue;
            }
            let (at, bounds) = (
                KeyRange::with_prefix(&encoded),
                allowed.bounds.get_or_insert_with(|| KeyRange::below(&[])),
            );
            match if part.descending { restated.flipped() } else { restated } {
                Comparison::Less => bounds.end_no_later_than(&at.start),
                Comparison::LessOrEqual => bounds.end_no_later_than(&at.end),
                Comparison::Greater => bounds.start_no_earlier_than(&at.end),
                Comparison::GreaterOrEqual | Comparison::Equal => {
                    bounds.start_no_earlier_than(&at.start)
                }
            }
            return Ok(());
        }
        equal.sort_unstable();
        equal.dedup();
        if let Some(earlier) = &allowed.values {
            equal.retain(|value| earlier.binary_search(value).is_ok());
        }
        allowed.values = Some(equal);
        Ok(())
    }

    pub fn select(&self, schema: &Schema) -> KeySelection {
        let mut prefixes: SmallVec<[Key; 1]> = smallvec![Key::new()];
        let mut fixed_parts = 0;
        for Allowed { values, bounds } in &self.0 {
            let Some(values) =
                values.as_ref().filter(|values| prefixes.len() * values.len() <= COMBINATIONS_MAX)
            else {
                break;
            };
            let values = values
                .iter()
                .filter(|value| bounds.as_ref().is_none_or(|bounds| bounds.contains(value)));
            prefixes = prefixes
                .iter()
                .flat_map(|prefix| values.clone().map(|value| joined(prefix, value)))
                .collect();
            fixed_parts += 1;
        }
        let bounds = self
            .0
            .get(fixed_parts)
            .filter(|next| next.values.is_none())
            .and_then(|next| next.bounds.as_ref());
        let range_of = |prefix: &Key| {
            let mut range = KeyRange::with_prefix(prefix);
            if let Some(bounds) = bounds {
                range.end = joined(prefix, &bounds.end);
                // With no lower bound, start where a condition on the prefix alone would, except
                // that a slice leaves out the static row.
                if bounds.start.len() > 1 || fixed_parts == schema.partition_parts {
                    range.start = joined(prefix, &bounds.start);
                }
            }
            range
        };
        let ranges = prefixes.iter().map(range_of).filter(|range| !range.is_empty()).collect();
        KeySelection {
            ranges,
            fixed_parts,
            used_parts: fixed_parts + usize::from(bounds.is_some()),
        }
    }

    /// The keys that any of these allows. The numbers of parts are the least among them.
    pub fn select_any(alternatives: &[Self], schema: &Schema) -> KeySelection {
        let parts = schema.key.len();
        let mut all = KeySelection { ranges: Ranges::new(), fixed_parts: parts, used_parts: parts };
        for one in alternatives.iter().map(|alternative| alternative.select(schema)) {
            all.ranges.extend(one.ranges);
            (all.fixed_parts, all.used_parts) =
                (all.fixed_parts.min(one.fixed_parts), all.used_parts.min(one.used_parts));
        }
        all.ranges.sort_unstable_by(|left, right| {
            left.start.cmp(&right.start).then(right.end.cmp(&left.end))
        });
        // A range holds whole partitions or lies within one, so slices do not join what follows them.
        let is_slice = |range: &KeyRange| {
            let partition = schema.partition_of(&range.start);
            schema.bound_shape(partition).0 == schema.partition_parts
                && KeyRange::below(partition).includes(range)
        };
        let are_keys = all.fixed_parts == parts;
        all.ranges.dedup_by(|next, kept| {
            let joins = next.start < kept.end
                || next.start == kept.end && !are_keys && is_slice(next) == is_slice(kept);
            if joins && next.end > kept.end {
                kept.end.clone_from(&next.end);
            }
            joins
        });
        all
    }

    /// The ranges of one encoded part that its conditions allow.
    pub fn allowed(&self, position: usize) -> Vec<KeyRange> {
        let Allowed { values, bounds } = &self.0[position];
        let bounds = bounds.clone().unwrap_or_else(KeyRange::all);
        match values {
            Some(values) => values
                .iter()
                .filter(|value| bounds.contains(value))
                .map(|value| KeyRange::with_prefix(value))
                .collect(),
            None => vec![bounds],
        }
    }

    pub fn has_one_value(&self, position: usize) -> bool {
        self.0[position].values.as_ref().is_some_and(|values| values.len() <= 1)
    }
}

fn joined(prefix: &[u8], rest: &[u8]) -> Key {
    let mut key = Key::from_slice(prefix);
    key.extend_from_slice(rest);
    key
}

/// If a scan gives the order asked for, whether it must run in reverse. `order` has the position
/// of each key column and whether it is to descend.
pub(crate) fn scan_direction(
    schema: &Schema,
    order: impl IntoIterator<Item = (usize, bool)>,
    has_one_value: impl Fn(usize) -> bool,
) -> Option<bool> {
    let mut varying = (0..schema.key.len()).filter(|position| !has_one_value(*position));
    let (mut reversed, mut of_ties) = (None, None);
    for (position, descending) in order {
        let against_key = descending != schema.key[position].descending;
        if has_one_value(position) {
            // Any order would do for SQL, but Cassandra reverses the clustering columns after it.
            of_ties = of_ties.or((position >= schema.partition_parts).then_some(against_key));
        } else if varying.next() != Some(position)
            || *reversed.get_or_insert(against_key) != against_key
        {
            return None;
        }
    }
    Some(reversed.or(of_ties).unwrap_or(false))
}
