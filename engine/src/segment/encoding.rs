//! How the chunks of a block are laid out before compression.

use std::collections::hash_map::Entry;

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use foldhash::HashMap;

use crate::arrays::{Data, ValueBuffer, Values};
use crate::byte_list::ByteList;
use crate::codec::{Decoded, Encode, Reader};
use crate::error::Malformed;

const DELTA: u8 = 0x10;
const HAS_NULLS: u8 = 1;
const DICTIONARY: u8 = 2;

/// The least value, and how many bytes the others need above it.
fn frame(values: impl Iterator<Item = i64>) -> (i64, u8) {
    let (min, max) = values.fold((i64::MAX, i64::MIN), |(min, max), v| (min.min(v), max.max(v)));
    if min > max {
        return (0, 0);
    }
    (min, (u64::BITS - max.abs_diff(min).leading_zeros()).div_ceil(8) as u8)
}

/// Stores the values, or their differences, as offsets from the least one: first the low byte of
/// each, then the next byte of each, and so on. Bytes that vary little then compress well.
pub(super) fn encode_integers(values: &[i64], out: &mut Vec<u8>) {
    let deltas = || values.iter().zip(values.iter().skip(1)).map(|(a, b)| b.wrapping_sub(*a));
    let (plain, delta) = (frame(values.iter().copied()), frame(deltas()));
    let differences: Vec<i64>;
    let ((base, width), stored) = if delta.1 < plain.1 {
        out.push(delta.1 | DELTA);
        out.put_signed(values[0]);
        differences = deltas().collect();
        (delta, differences.as_slice())
    } else {
        out.push(plain.1);
        (plain, values)
    };
    out.put_signed(base);
    for plane in 0..width {
        out.extend(stored.iter().map(|value| (value.wrapping_sub(base) >> (8 * plane)) as u8));
    }
}

pub(super) fn decode_integers(reader: &mut Reader, count: usize) -> Decoded<Vec<i64>> {
    let tag = reader.byte()?;
    let first = (tag & DELTA != 0).then(|| reader.signed()).transpose()?;
    let mut values = vec![reader.signed()?; count];
    let stored = values.get_mut(usize::from(first.is_some())..).ok_or(Malformed)?;
    for plane in 0..(tag & !DELTA).min(8) {
        let bytes = reader.take(stored.len())?;
        for (value, byte) in stored.iter_mut().zip(bytes) {
            *value = value.wrapping_add(i64::from(*byte) << (8 * plane));
        }
    }
    if let Some(mut sum) = first {
        values[0] = 0;
        for value in &mut values {
            sum = sum.wrapping_add(*value);
            *value = sum;
        }
    }
    Ok(values)
}

/// Each key as the length it shares with the one before, and the rest.
pub(super) fn encode_keys(keys: &ByteList, out: &mut Vec<u8>) {
    let (mut shared, mut lengths, mut suffixes) = (Vec::new(), Vec::new(), Vec::new());
    let mut previous: &[u8] = &[];
    for key in keys.iter() {
        let common = key.iter().zip(previous).take_while(|(left, right)| left == right).count();
        shared.push(common as i64);
        lengths.push(key.len() as i64);
        suffixes.extend_from_slice(&key[common..]);
        previous = key;
    }
    encode_integers(&shared, out);
    encode_integers(&lengths, out);
    out.extend_from_slice(&suffixes);
}

pub(super) fn decode_keys(bytes: &[u8], count: usize) -> Decoded<ByteList> {
    let mut reader = Reader(bytes);
    let shared = decode_integers(&mut reader, count)?;
    let lengths = decode_integers(&mut reader, count)?;
    if lengths.iter().any(|len| *len as usize > crate::key::KEY_BYTES_MAX) {
        return Err(Malformed);
    }
    let mut keys = ByteList::with_capacity(count, lengths.iter().sum::<i64>() as usize);
    let mut previous = 0..0;
    for (shared, len) in shared.into_iter().zip(lengths) {
        let (shared, len, start) = (shared as usize, len as usize, keys.bytes.len());
        if shared > previous.len().min(len) {
            return Err(Malformed);
        }
        keys.bytes.extend_from_within(previous.start..previous.start + shared);
        keys.push(reader.take(len - shared)?);
        previous = start..start + len;
    }
    Ok(keys)
}

/// The distinct items and each row's index among them, unless most are distinct.
fn dictionary(items: &ByteList) -> Option<(ByteList, Vec<i64>)> {
    let mut distinct = ByteList::default();
    let mut known = HashMap::default();
    let mut codes = Vec::with_capacity(items.len());
    for item in items.iter() {
        codes.push(match known.entry(item) {
            Entry::Occupied(code) => *code.get(),
            Entry::Vacant(_) if distinct.len() > items.len() / 3 => return None,
            Entry::Vacant(code) => {
                distinct.push(item);
                *code.insert(distinct.len() as i64 - 1)
            }
        });
    }
    Some((distinct, codes))
}

pub(super) fn encode_values(values: &ValueBuffer, out: &mut Vec<u8>) {
    let dictionary = values.word_bytes.is_none().then(|| dictionary(&values.items)).flatten();
    let present = values.present.as_slice();
    out.push(present.map_or(0, |_| HAS_NULLS) | dictionary.as_ref().map_or(0, |_| DICTIONARY));
    out.extend_from_slice(present.unwrap_or_default());
    if values.word_bytes.is_some() {
        return encode_integers(&values.words, out);
    }
    let mut items = &values.items;
    if let Some((distinct, codes)) = &dictionary {
        encode_integers(codes, out);
        out.put_varint(distinct.len() as u64);
        items = distinct;
    }
    encode_integers(&items.iter().map(|item| item.len() as i64).collect::<Vec<_>>(), out);
    out.extend_from_slice(&items.bytes);
}

pub(super) fn decode_values(
    bytes: Vec<u8>,
    rows: usize,
    word_bytes: Option<usize>,
) -> Decoded<Values> {
    let mut reader = Reader(&bytes);
    let flags = reader.byte()?;
    let present = (flags & HAS_NULLS != 0).then(|| reader.take(rows.div_ceil(8))).transpose()?;
    let nulls =
        present.map(|bits| NullBuffer::new(BooleanBuffer::new(Buffer::from(bits), 0, rows)));
    if let Some(width) = word_bytes {
        return Ok(Values {
            data: Data::from_words(decode_integers(&mut reader, rows)?, width),
            nulls,
        });
    }
    let codes =
        (flags & DICTIONARY != 0).then(|| decode_integers(&mut reader, rows)).transpose()?;
    let items = if codes.is_some() { reader.number::<u16>()?.into() } else { rows };
    let lengths = decode_integers(&mut reader, items)?.into_iter().map(|len| len as usize);
    let start = bytes.len() - reader.0.len();
    let data = Data::from_bytes(Buffer::from_vec(bytes).slice(start), lengths, codes.as_deref())?;
    Ok(Values { data, nulls })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_round_trip_and_regular_ones_take_no_space() {
        let ascending: Vec<i64> = (0..1000).map(|n| 1_700_000_000_000_000 + 2 * n).collect();
        let cases = [vec![], vec![7], vec![i64::MIN, i64::MAX, 0, -1], vec![-3, 300, 5], ascending];
        for values in cases {
            let mut bytes = Vec::new();
            encode_integers(&values, &mut bytes);
            assert_eq!(decode_integers(&mut Reader(&bytes), values.len()).unwrap(), values);
            assert!(bytes.len() < 50);
        }
    }
}
