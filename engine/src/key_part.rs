//! One value as self-delimiting bytes that sort as the values do: a part of a key, or a path.

use arrow::datatypes::i256;

use crate::codec::{Decoded, Reader};
use crate::error::Malformed;
use crate::key::Key;
use crate::scalar::{self, DECIMAL_SCALE, Datum, ScalarType};
use crate::schema::{KeyPart, Schema};
use crate::types::ColumnType;

/// The first byte of each part.
pub(crate) const PART: u8 = 0x01;
/// Stands for a null among the parts that make up a frozen value.
const NULL_ITEM: u8 = 0x00;
/// Values of varying length end in `00 00`; a zero byte within them is written `00 FF`.
const ESCAPED_ZERO: u8 = 0xff;
const DECIMAL_BYTES: usize = 25;
const UUID_BYTES: usize = 16;

/// Maps float bits to integers of the same order, and back.
#[inline]
pub(crate) fn sortable_word(word: i64, scalar_type: ScalarType) -> i64 {
    match scalar_type {
        ScalarType::Double if word < 0 => word ^ i64::MAX,
        ScalarType::Real if word < 0 => word ^ i64::from(i32::MAX),
        _ => word,
    }
}

/// SQL takes the two zeros for one value, so they must be one key.
#[inline]
fn without_negative_zero(word: i64, scalar_type: ScalarType) -> i64 {
    match scalar_type {
        ScalarType::Double if word == i64::MIN => 0,
        ScalarType::Real if word == i64::from(i32::MIN) => 0,
        _ => word,
    }
}

#[inline(always)]
fn decode_word(encoded: &[u8], mask: u8, scalar_type: ScalarType) -> i64 {
    let word = match encoded.try_into() {
        Ok(bytes) => i64::from_be_bytes(bytes) ^ i64::from(mask.cast_signed()) ^ i64::MIN,
        Err(_) => {
            let first = i64::from((encoded[0] ^ mask ^ 0x80) as i8);
            encoded[1..].iter().fold(first, |word, byte| word << 8 | i64::from(byte ^ mask))
        }
    };
    sortable_word(word, scalar_type)
}

const UUID_SIGN_BITS: u128 = 0x8080_8080_8080_8080;

/// Cassandra's order: by version, and version 1 by its time and then as signed bytes.
fn sortable_uuid(uuid: u128) -> u128 {
    let (high, low) = (uuid >> 64, uuid & u128::from(u64::MAX));
    match high >> 12 & 0xf {
        1 => {
            ((high & 0xffff) << 48 | (high & 0xffff_0000) << 16 | high >> 32) << 64
                | low ^ UUID_SIGN_BITS
        }
        version => (version << 60 | high >> 16 << 12 | high & 0xfff) << 64 | low,
    }
}

fn uuid_of_sortable(sortable: u128) -> u128 {
    let (high, low) = (sortable >> 64, sortable & u128::from(u64::MAX));
    match high >> 60 {
        1 => {
            ((high & 0xffff_ffff) << 32 | high >> 16 & 0xffff_0000 | high >> 48) << 64
                | low ^ UUID_SIGN_BITS
        }
        version => {
            ((high >> 12 & 0xffff_ffff_ffff) << 16 | version << 12 | high & 0xfff) << 64 | low
        }
    }
}

/// The position of the field of a user type that a path names.
pub(crate) fn field_position(path: &[u8]) -> usize {
    path.last_chunk().map_or(0, |bytes| usize::from(u16::from_be_bytes(*bytes) & 0x7fff))
}

fn push_escaped(bytes: &[u8], key: &mut Key) {
    for stretch in bytes.split_inclusive(|byte| *byte == 0) {
        key.extend_from_slice(stretch);
        if stretch.ends_with(&[0]) {
            key.push(ESCAPED_ZERO);
        }
    }
    key.extend_from_slice(&[0, 0]);
}

impl ColumnType {
    #[inline]
    fn key_bytes(&self) -> Option<usize> {
        match self.scalar()?.representation() {
            ScalarType::Uuid => Some(UUID_BYTES),
            ScalarType::Decimal | ScalarType::Numeric { .. } => Some(DECIMAL_BYTES),
            other => other.word_bytes(),
        }
    }

    /// Appends a value as an ascending part.
    #[inline]
    pub fn encode_key(&self, value: Datum, key: &mut Key) {
        key.push(PART);
        let Self::Scalar(scalar_type) = *self else { return self.encode_items(value.bytes(), key) };
        match (value, self.key_bytes()) {
            (Datum::Word(word), Some(width)) => {
                let word = sortable_word(without_negative_zero(word, scalar_type), scalar_type);
                let bytes = ((word << (64 - 8 * width)) ^ i64::MIN).to_be_bytes();
                // A copy of constant length is much the quicker.
                if width == 8 {
                    key.extend_from_slice(&bytes)
                } else {
                    key.extend_from_slice(&bytes[..width])
                }
            }
            (_, Some(DECIMAL_BYTES)) => {
                let scaled = scalar::scaled_decimal(value.bytes(), DECIMAL_SCALE);
                let mut bytes = scaled.expect("a decimal comes from encode_decimal").to_be_bytes();
                bytes[32 - DECIMAL_BYTES] ^= 0x80;
                key.extend_from_slice(&bytes[32 - DECIMAL_BYTES..]);
            }
            (_, Some(_)) => {
                let uuid = u128::from_be_bytes(value.bytes().try_into().unwrap_or_default());
                key.extend_from_slice(&sortable_uuid(uuid).to_be_bytes());
            }
            (_, None) => push_escaped(value.bytes(), key),
        }
    }

    /// Nulls at the end are left out, so that adding a field to a user type changes no key.
    fn encode_items(&self, frozen: &[u8], key: &mut Key) {
        let (mut parts, mut len) = (Key::new(), 0);
        for (item_type, item) in self.items(frozen).flatten() {
            match item {
                Some(item) => item_type.encode_key(item, &mut parts),
                None => parts.push(NULL_ITEM),
            }
            if item.is_some() || self.is_collection() {
                len = parts.len();
            }
        }
        push_escaped(&parts[..len], key);
    }

    /// Splits an encoded value off the front of `key`, or nothing if it has no more parts.
    #[inline]
    fn split_key<'a>(&self, key: &mut &'a [u8], mask: u8) -> Option<&'a [u8]> {
        let rest = key.strip_prefix(&[PART])?;
        let len = match self.key_bytes() {
            Some(len) => len,
            None => rest.windows(2).position(|pair| pair == [mask; 2])? + 2,
        };
        let value;
        (value, *key) = rest.split_at_checked(len)?;
        Some(value)
    }

    /// The value that [`Self::encode_key`] wrote.
    pub fn decode_key<'s>(&self, mut part: &[u8], scratch: &'s mut Vec<u8>) -> Decoded<Datum<'s>> {
        self.decode_part(self.split_key(&mut part, 0).ok_or(Malformed)?, 0, scratch)
    }

    /// `mask` has the bits that each encoded byte was flipped by.
    #[inline]
    fn decode_part<'s>(
        &self,
        encoded: &[u8],
        mask: u8,
        scratch: &'s mut Vec<u8>,
    ) -> Decoded<Datum<'s>> {
        if let Some(scalar_type) = self.scalar().filter(|scalar| scalar.word_bytes().is_some()) {
            return Ok(Datum::Word(decode_word(encoded, mask, scalar_type)));
        }
        scratch.clear();
        scratch.extend(encoded.iter().map(|byte| byte ^ mask));
        match self.key_bytes() {
            Some(DECIMAL_BYTES) => {
                scratch[0] ^= 0x80;
                let mut bytes = [(scratch[0] as i8 >> 7) as u8; 32];
                bytes[32 - DECIMAL_BYTES..].copy_from_slice(scratch);
                let decimal = scalar::unscaled_decimal(i256::from_be_bytes(bytes), DECIMAL_SCALE);
                scratch.clear();
                scalar::encode_decimal(decimal.ok_or(Malformed)?, scratch);
            }
            Some(_) => {
                let uuid = uuid_of_sortable(u128::from_be_bytes(Reader(scratch).array()?));
                scratch.copy_from_slice(&uuid.to_be_bytes());
            }
            None => {
                scratch.truncate(scratch.len() - 2);
                if scratch.contains(&0) {
                    let mut after_zero = false;
                    scratch.retain(|byte| !std::mem::replace(&mut after_zero, *byte == 0));
                }
                if self.scalar().is_none() {
                    *scratch = self.decode_items(scratch)?;
                }
            }
        }
        Ok(Datum::Bytes(scratch))
    }

    fn decode_items(&self, mut parts: &[u8]) -> Decoded<Vec<u8>> {
        let (mut items, mut count, mut scratch) = (Vec::new(), 0, Vec::new());
        while !parts.is_empty() {
            let item_type = self.item_type(count).ok_or(Malformed)?;
            let item = match item_type.split_key(&mut parts, 0) {
                Some(encoded) => Some(item_type.decode_part(encoded, 0, &mut scratch)?),
                None => parts.split_off_first().and(None),
            };
            item_type.put_item(item, &mut items);
            count += 1;
        }
        let mut frozen = Vec::new();
        self.begin_frozen(count, &mut frozen);
        frozen.append(&mut items);
        Ok(frozen)
    }
}

impl KeyPart {
    fn mask(&self) -> u8 {
        if self.descending { 0xff } else { 0 }
    }

    #[inline]
    pub fn encode(&self, value: Datum, key: &mut Key) {
        let start = key.len() + 1;
        self.column_type.encode_key(value, key);
        if self.descending {
            key[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }

    /// Appends a value that [`Self::split`] took from a part of the same type.
    pub(crate) fn copy_from(&self, source: &Self, encoded: &[u8], key: &mut Key) {
        key.push(PART);
        let start = key.len();
        key.extend_from_slice(encoded);
        key[start..].iter_mut().for_each(|byte| *byte ^= self.mask() ^ source.mask());
    }

    /// Splits this part's encoded value off the front of `key`, or nothing if it has no more.
    #[inline]
    pub(crate) fn split<'a>(&self, key: &mut &'a [u8]) -> Option<&'a [u8]> {
        self.column_type.split_key(key, self.mask())
    }

    /// Decodes the part at the front of `key`, if there is one.
    #[inline]
    pub fn decode<'s>(
        &self,
        key: &mut &[u8],
        scratch: &'s mut Vec<u8>,
    ) -> Decoded<Option<Datum<'s>>> {
        let Some(encoded) = self.split(key) else { return Ok(None) };
        self.column_type.decode_part(encoded, self.mask(), scratch).map(Some)
    }
}

impl Schema {
    /// A quick way to decode part number `position` of any key, if that is a word at a fixed place.
    pub(crate) fn word_decoder(&self, position: usize) -> Option<impl Fn(&[u8]) -> Option<i64>> {
        let (part, earlier) = (&self.key[position], &self.key[..position]);
        let lengths = earlier.iter().map(|part| Some(1 + part.column_type.key_bytes()?));
        let (start, scalar_type) =
            (1 + lengths.sum::<Option<usize>>()?, part.column_type.scalar()?);
        let (end, mask) = (start + scalar_type.word_bytes()?, part.mask());
        Some(move |key: &[u8]| Some(decode_word(key.get(start..end)?, mask, scalar_type)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::{Abbreviation, KeyRange};

    fn assert_ascending(scalar_type: ScalarType, values: &[Datum]) {
        for descending in [false, true] {
            let part = KeyPart { column: 0, column_type: scalar_type.into(), descending };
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
        let uuids = [
            0xffffffff_ffff_0fff_ffff_ffffffffffff_u128,
            0xffffffff_0000_1000_8080_808080808080,
            0xffffffff_0000_1000_7f7f_7f7f7f7f7f7f,
            0x00000000_0001_1000_0000_000000000000,
            0x00000000_0000_1001_0000_000000000000,
            0x00000000_0000_4fff_0000_000000000000,
            0x00000001_0000_4000_0000_000000000000,
        ]
        .map(u128::to_be_bytes);
        assert_ascending(ScalarType::Uuid, &uuids.each_ref().map(|bytes| Datum::Bytes(bytes)));
        let decimals =
            ["-79228162514264337593543950335", "-1.5", "0", "0.001", "128", "1000"].map(|text| {
                let mut bytes = Vec::new();
                scalar::encode_decimal(text.parse().unwrap(), &mut bytes);
                bytes
            });
        assert_ascending(
            ScalarType::Decimal,
            &decimals.each_ref().map(|bytes| Datum::Bytes(bytes)),
        );
    }
}
