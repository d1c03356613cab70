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

use arrow::datatypes::i256;
use serde::{Deserialize, Serialize};

use crate::codec::{Decoded, Reader};
use crate::error::Malformed;
pub use crate::key_bytes::Key;
use crate::schema::{KeyPart, Schema};
use crate::types::{self, DECIMAL_SCALE, Datum, ScalarType};

pub const KEY_BYTES_MAX: usize = 65_535;
const PART: u8 = 0x01;
const AFTER_ALL: u8 = 0xff;
/// Text and blobs end in `00 00`; a zero byte within them is written `00 FF`.
const ESCAPED_ZERO: u8 = 0xff;
const DECIMAL_BYTES: usize = 25;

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

    pub(crate) fn only(key: &[u8]) -> Self {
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
    pub(crate) fn includes(&self, other: &Self) -> bool {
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

/// Maps float bits to integers of the same order, and back.
#[inline]
pub(crate) fn sortable_word(word: i64, scalar_type: ScalarType) -> i64 {
    match scalar_type {
        ScalarType::Double if word < 0 => word ^ i64::MAX,
        ScalarType::Real if word < 0 => word ^ i64::from(i32::MAX),
        _ => word,
    }
}

impl KeyPart {
    /// How set elements and map keys are encoded as cell paths.
    pub fn for_path(scalar_type: ScalarType) -> Self {
        Self { column: 0, scalar_type, descending: false }
    }

    /// The bits that an encoded byte is flipped by.
    fn mask(&self) -> u8 {
        if self.descending { 0xff } else { 0 }
    }

    fn fixed_bytes(&self) -> Option<usize> {
        match self.scalar_type {
            ScalarType::Text | ScalarType::Blob => None,
            ScalarType::Uuid => Some(16),
            ScalarType::Decimal | ScalarType::Numeric { .. } => Some(DECIMAL_BYTES),
            word => word.word_bytes(),
        }
    }

    #[inline]
    pub fn encode(&self, value: Datum, key: &mut Key) {
        key.push(PART);
        let start = key.len();
        match (value, self.fixed_bytes()) {
            (Datum::Word(word), Some(width)) => {
                let bytes = ((sortable_word(word, self.scalar_type) << (64 - 8 * width))
                    ^ i64::MIN)
                    .to_be_bytes();
                // A copy of constant length is much the quicker.
                if width == 8 {
                    key.extend_from_slice(&bytes)
                } else {
                    key.extend_from_slice(&bytes[..width])
                }
            }
            (_, Some(DECIMAL_BYTES)) => {
                let scaled = types::scaled_decimal(value.bytes(), DECIMAL_SCALE);
                let scaled = scaled.expect("a decimal datum comes from encode_decimal");
                key.extend_from_slice(&scaled.to_be_bytes()[32 - DECIMAL_BYTES..]);
                key[start] ^= 0x80;
            }
            (_, Some(_)) => key.extend_from_slice(value.bytes()),
            (_, None) => {
                for stretch in value.bytes().split_inclusive(|byte| *byte == 0) {
                    key.extend_from_slice(stretch);
                    if stretch.ends_with(&[0]) {
                        key.push(ESCAPED_ZERO);
                    }
                }
                key.extend_from_slice(&[0, 0]);
            }
        }
        if self.descending {
            key[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }

    /// Splits this part's encoded value off the front of `key`, or nothing if it has no more.
    #[inline]
    fn split<'a>(&self, key: &mut &'a [u8]) -> Option<&'a [u8]> {
        let rest = key.strip_prefix(&[PART])?;
        let len = match self.fixed_bytes() {
            Some(len) => len,
            None => rest.windows(2).position(|pair| pair == [self.mask(); 2])? + 2,
        };
        let value;
        (value, *key) = rest.split_at_checked(len)?;
        Some(value)
    }

    /// Decodes the part at the front of `key`, if there is one.
    #[inline]
    pub(crate) fn decode<'s>(
        &self,
        key: &mut &[u8],
        scratch: &'s mut Vec<u8>,
    ) -> Decoded<Option<Datum<'s>>> {
        let Some(encoded) = self.split(key) else { return Ok(None) };
        let mask = self.mask();
        if self.scalar_type.word_bytes().is_some() {
            if let Ok(bytes) = encoded.try_into() {
                let word = i64::from_be_bytes(bytes) ^ i64::from(mask.cast_signed()) ^ i64::MIN;
                return Ok(Some(Datum::Word(sortable_word(word, self.scalar_type))));
            }
            let first = i64::from((encoded[0] ^ mask ^ 0x80) as i8);
            let word =
                encoded[1..].iter().fold(first, |word, byte| word << 8 | i64::from(byte ^ mask));
            return Ok(Some(Datum::Word(sortable_word(word, self.scalar_type))));
        }
        scratch.clear();
        scratch.extend(encoded.iter().map(|byte| byte ^ mask));
        match self.fixed_bytes() {
            Some(DECIMAL_BYTES) => {
                scratch[0] ^= 0x80;
                let mut bytes = [(scratch[0] as i8 >> 7) as u8; 32];
                bytes[32 - DECIMAL_BYTES..]
                    .copy_from_slice(&Reader(scratch).array::<DECIMAL_BYTES>()?);
                let decimal = types::unscaled_decimal(i256::from_be_bytes(bytes), DECIMAL_SCALE);
                scratch.clear();
                types::encode_decimal(decimal.ok_or(Malformed)?, scratch);
            }
            Some(_) => {}
            None => {
                scratch.truncate(scratch.len() - 2);
                if scratch.contains(&0) {
                    let mut after_zero = false;
                    scratch.retain(|byte| !std::mem::replace(&mut after_zero, *byte == 0));
                }
            }
        }
        Ok(Some(Datum::Bytes(scratch)))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_ascending(scalar_type: ScalarType, values: &[Datum]) {
        for descending in [false, true] {
            let part = KeyPart { column: 0, scalar_type, descending };
            let encode = |value: &Datum| {
                let mut key = Key::new();
                part.encode(*value, &mut key);
                let mut rest = &key[..];
                assert_eq!(part.decode(&mut rest, &mut Vec::new()).unwrap(), Some(*value));
                assert!(rest.is_empty());
                key
            };
            let mut keys: Vec<Key> = values.iter().map(encode).collect();
            if descending {
                keys.reverse();
            }
            for pair in keys.windows(2) {
                assert!(KeyRange::with_prefix(&pair[0]).end < pair[1], "{scalar_type}: {pair:?}");
                assert!(Abbreviation::new(&pair[0]) <= Abbreviation::new(&pair[1]));
            }
        }
    }

    #[test]
    fn keys_sort_as_their_values_and_decode_to_them() {
        assert_ascending(
            ScalarType::BigInt,
            &[i64::MIN, -1, 0, 255, 256, i64::MAX].map(Datum::Word),
        );
        assert_ascending(ScalarType::SmallInt, &[-32768, -1, 0, 32767].map(Datum::Word));
        let floats = [f64::NEG_INFINITY, -2.5, -1.0, 0.0, 0.5, f64::INFINITY, f64::NAN];
        assert_ascending(ScalarType::Double, &floats.map(|f| Datum::Word(f.to_bits() as i64)));
        let reals = floats.map(|f| Datum::Word(((f as f32).to_bits() as i32).into()));
        assert_ascending(ScalarType::Real, &reals);
        let blobs: [&[u8]; 8] = [b"", b"\0", b"\0\0", b"\0\xff", b"a", b"a\0", b"ab", b"\xff\xff"];
        assert_ascending(ScalarType::Blob, &blobs.map(Datum::Bytes));
        let decimals =
            ["-79228162514264337593543950335", "-1.5", "0", "0.001", "128", "1000"].map(|text| {
                let mut bytes = Vec::new();
                types::encode_decimal(text.parse().unwrap(), &mut bytes);
                bytes
            });
        assert_ascending(
            ScalarType::Decimal,
            &decimals.each_ref().map(|bytes| Datum::Bytes(bytes)),
        );
    }
}
