use serde::{Deserialize, Serialize};

use crate::key_part::sortable_word;
use crate::scalar::{Datum, ScalarType};

/// What is known of a fixed-width column in some rows. Words are as [`Bounds::word_of`] gives them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    pub min: i64,
    pub max: i64,
    pub has_nulls: bool,
}

impl Bounds {
    pub(crate) const OF_NO_ROWS: Self = Self { min: i64::MAX, max: i64::MIN, has_nulls: false };

    /// A number that sorts as the value does, if the value has a fixed width.
    pub fn word_of(value: Datum, scalar_type: ScalarType) -> Option<i64> {
        if let Datum::Word(word) = value { Some(sortable_word(word, scalar_type)) } else { None }
    }

    #[inline]
    pub(crate) fn with(self, value: Option<Datum>, scalar_type: ScalarType) -> Self {
        match value.and_then(|value| Self::word_of(value, scalar_type)) {
            Some(word) => Self { min: self.min.min(word), max: self.max.max(word), ..self },
            None => Self { has_nulls: true, ..self },
        }
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self {
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            has_nulls: self.has_nulls || other.has_nulls,
        }
    }
}
