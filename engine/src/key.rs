//! Primary keys as bytes that sort in key order.
//!
//! Each part is the byte `0x01` and then a self-delimiting value, inverted if it descends. So:
//!
//! ```text
//! p            the static row of partition p, which sorts first in it
//! p 01         the bound before its first row
//! p 01 c       a row
//! p 01 c 00    the bound just after that key
//! p 01 c FF    the bound after every key that starts so
//! p FF         the bound after the partition
//! ```

use serde::{Deserialize, Serialize};

pub use crate::key_bytes::Key;
use crate::key_part::PART;
use crate::schema::Schema;

pub(crate) const KEY_BYTES_MAX: usize = 65_535;
const AFTER_ALL: u8 = 0xff;

#[inline]
fn followed_by(prefix: &[u8], byte: u8) -> Key {
    let mut key = Key::from_slice(prefix);
    key.push(byte);
    key
}

/// The least bound above `key`.
#[inline]
pub(crate) fn after(key: &[u8]) -> Key {
    followed_by(key, 0)
}

/// The keys from `start` up to, but without, `end`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyRange {
    pub start: Key,
    pub end: Key,
}

impl KeyRange {
    pub fn all() -> Self {
        Self::with_prefix(&[])
    }

    /// Every key that starts with these whole parts.
    #[inline]
    pub fn with_prefix(prefix: &[u8]) -> Self {
        Self { start: Key::from_slice(prefix), end: followed_by(prefix, AFTER_ALL) }
    }

    /// The same without the prefix itself: of a partition, the rows but not the static row.
    pub fn below(prefix: &[u8]) -> Self {
        Self { start: followed_by(prefix, PART), end: followed_by(prefix, AFTER_ALL) }
    }

    pub fn only(key: &[u8]) -> Self {
        Self { start: Key::from_slice(key), end: after(key) }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && *key < *self.end
    }

    #[inline]
    pub fn includes(&self, other: &Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    #[inline]
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    pub fn start_no_earlier_than(&mut self, bound: &[u8]) {
        if *bound > *self.start {
            self.start = Key::from_slice(bound);
        }
    }

    pub fn end_no_later_than(&mut self, bound: &[u8]) {
        if *bound < *self.end {
            self.end = Key::from_slice(bound);
        }
    }

    pub(crate) fn widen_to(&mut self, other: &Self) {
        if other.start < self.start {
            self.start.clone_from(&other.start);
        }
        if other.end > self.end {
            self.end.clone_from(&other.end);
        }
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        let mut range = self.clone();
        range.start_no_earlier_than(&other.start);
        range.end_no_later_than(&other.end);
        range
    }
}

/// The first bytes of a key as numbers, which compare several times faster than bytes.
/// Equal abbreviations mean equal keys unless both are [`Abbreviation::is_partial`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Abbreviation(u64, u64, u64);

impl Abbreviation {
    pub const BYTES: usize = 23;

    #[inline]
    pub fn new(key: &[u8]) -> Self {
        let mut words = [[0; 8]; 3];
        let len = key.len().min(Self::BYTES);
        words.as_flattened_mut()[..len].copy_from_slice(&key[..len]);
        words[2][7] = key.len().min(Self::BYTES + 1) as u8;
        let [high, middle, low] = words.map(u64::from_be_bytes);
        Self(high, middle, low)
    }

    pub fn is_partial(self) -> bool {
        self.2 as u8 as usize > Self::BYTES
    }
}

impl Schema {
    /// What follows the first `parts` parts of a key or bound.
    #[inline]
    pub(crate) fn skip_parts<'a>(&self, mut key: &'a [u8], parts: usize) -> &'a [u8] {
        for part in &self.key[..parts] {
            part.split(&mut key);
        }
        key
    }

    pub fn partition_of<'a>(&self, key: &'a [u8]) -> &'a [u8] {
        &key[..key.len() - self.skip_parts(key, self.partition_parts).len()]
    }

    pub fn is_static_key(&self, key: &[u8]) -> bool {
        self.has_clustering() && self.skip_parts(key, self.partition_parts).is_empty()
    }

    /// How many whole parts a key or bound has, and whether it lies after all that start so.
    pub fn bound_shape(&self, mut bound: &[u8]) -> (usize, bool) {
        let parts = self.key.iter().take_while(|part| part.split(&mut bound).is_some()).count();
        (parts, bound == [AFTER_ALL])
    }
}
