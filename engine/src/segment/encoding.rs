//! How the chunks of a block are laid out before compression.

use std::cmp::Ordering;
use std::collections::hash_map::Entry;
use std::ops::Range;

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use foldhash::HashMap;

use crate::arrays::{Data, ValueBuffer, Values};
use crate::byte_list::ByteList;
use crate::chunk_file::{ChunkReader, ChunkWriter, Extent, Packed};
use crate::codec::{Decoded, Encode, Reader};
use crate::error::{At, Malformed, Result};

const DELTA: u8 = 0x10;
const HAS_NULLS: u8 = 1;
const DICTIONARY: u8 = 2;
const PAGED: u8 = 4;
/// More bytes of text than this go in chunks of their own, so that one value is cheap to read.
const PAGE_BYTES: usize = 16 << 10;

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
        let common = common_prefix(key, previous);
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

/// Finds a key without decoding the others.
pub(super) fn search_keys(bytes: &[u8], count: usize, key: &[u8]) -> Decoded<Option<usize>> {
    let mut reader = Reader(bytes);
    let shared = decode_integers(&mut reader, count)?;
    let lengths = decode_integers(&mut reader, count)?;
    // How much of `key` the entry before had. Every entry so far was less than it.
    let mut matched = 0;
    for (entry, (shared, len)) in shared.into_iter().zip(lengths).enumerate() {
        let suffix = reader.take(len.wrapping_sub(shared) as usize)?;
        match (shared as usize).cmp(&matched) {
            Ordering::Greater => {}
            Ordering::Less => break,
            Ordering::Equal => match suffix.cmp(&key[matched..]) {
                Ordering::Less => matched += common_prefix(suffix, &key[matched..]),
                Ordering::Equal => return Ok(Some(entry)),
                Ordering::Greater => break,
            },
        }
    }
    Ok(None)
}

#[inline]
pub(super) fn common_prefix(left: &[u8], right: &[u8]) -> usize {
    let len = left.len().min(right.len());
    let Some(last) = len.checked_sub(8) else {
        return left.iter().zip(right).take_while(|(left, right)| left == right).count();
    };
    let word =
        |bytes: &[u8], at: usize| u64::from_le_bytes(*bytes[at..].first_chunk().expect("in range"));
    let mut at = 0;
    loop {
        let difference = word(left, at) ^ word(right, at);
        if difference != 0 || at == last {
            return at + difference.trailing_zeros() as usize / 8;
        }
        at = last.min(at + 8);
    }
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

pub(super) enum PackedValues {
    Whole(Packed),
    /// The head ends with the extents of the pages, which are known only once those are written.
    Paged {
        head: Vec<u8>,
        pages: Vec<Packed>,
    },
}

impl PackedValues {
    pub fn write(self, file: &mut ChunkWriter) -> Result<Extent> {
        match self {
            Self::Whole(chunk) => file.append(&chunk),
            Self::Paged { mut head, pages } => {
                for page in pages {
                    file.append(&page)?.encode(&mut head);
                }
                file.write(&head)
            }
        }
    }
}

pub(super) fn pack_values(values: &ValueBuffer) -> Result<PackedValues> {
    let dictionary = values.word_bytes.is_none().then(|| dictionary(&values.items)).flatten();
    let items = dictionary.as_ref().map_or(&values.items, |(distinct, _)| distinct);
    let (present, is_paged) = (values.present.as_slice(), items.bytes.len() > PAGE_BYTES);
    let flags =
        [(HAS_NULLS, present.is_some()), (DICTIONARY, dictionary.is_some()), (PAGED, is_paged)];
    let mut out = vec![flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).sum()];
    out.extend_from_slice(present.unwrap_or_default());
    if values.word_bytes.is_some() {
        encode_integers(&values.words, &mut out);
        return Packed::new(&out).map(PackedValues::Whole);
    }
    if let Some((_, codes)) = &dictionary {
        encode_integers(codes, &mut out);
        out.put_varint(items.len() as u64);
    }
    encode_integers(&items.iter().map(|item| item.len() as i64).collect::<Vec<_>>(), &mut out);
    if is_paged {
        let pages = items.bytes.chunks(PAGE_BYTES).map(Packed::new).collect::<Result<_>>()?;
        return Ok(PackedValues::Paged { head: out, pages });
    }
    out.extend_from_slice(&items.bytes);
    Packed::new(&out).map(PackedValues::Whole)
}

/// Reads the `wanted` rows of a column that has `rows`.
pub(super) fn read_values(
    file: &ChunkReader,
    extent: Extent,
    rows: usize,
    word_bytes: Option<usize>,
    wanted: Range<usize>,
) -> Result<Values> {
    let (head, path) = (file.decode(extent, Ok)?, file.path());
    let mut reader = Reader(&head);
    let flags = reader.byte().at(path)?;
    let present =
        (flags & HAS_NULLS != 0).then(|| reader.take(rows.div_ceil(8))).transpose().at(path)?;
    let nulls = present.map(|bits| {
        NullBuffer::new(BooleanBuffer::new(Buffer::from(bits), wanted.start, wanted.len()))
    });
    if let Some(width) = word_bytes {
        let words = decode_integers(&mut reader, rows).at(path)?;
        return Ok(Values {
            data: Data::from_words(
                if wanted.len() == rows { words } else { words[wanted].to_vec() },
                width,
            ),
            nulls,
        });
    }

    let Items { codes, lengths, bytes } =
        Items::decode(&mut reader, flags, rows, wanted).at(path)?;
    let buffer = match flags & PAGED {
        0 => reader.0.get(bytes).ok_or(Malformed).at(path)?.to_vec(),
        _ => read_pages(file, reader, bytes)?,
    };
    let data = Data::from_bytes(
        Buffer::from_vec(buffer),
        lengths.iter().map(|len| *len as usize),
        codes.as_deref(),
    )
    .at(path)?;
    Ok(Values { data, nulls })
}

/// Checks the chunks of a column whose type is no longer known.
pub(super) fn check_dropped(file: &ChunkReader, extent: Extent, rows: usize) -> Result<()> {
    let is_paged = file.decode(extent, |head| Ok(Reader(&head).byte()? & PAGED != 0))?;
    if is_paged { read_values(file, extent, rows, None, 0..rows).map(drop) } else { Ok(()) }
}

/// The run of items that some rows need, and where their bytes lie among those of all.
struct Items {
    /// Into `lengths`, for each row.
    codes: Option<Vec<i64>>,
    lengths: Vec<i64>,
    bytes: Range<usize>,
}

impl Items {
    fn decode(reader: &mut Reader, flags: u8, rows: usize, wanted: Range<usize>) -> Decoded<Self> {
        let (mut codes, mut count, mut needed) = (None, rows, wanted.clone());
        if flags & DICTIONARY != 0 {
            let all = decode_integers(reader, rows)?;
            count = reader.number::<u16>()?.into();
            needed = if wanted.len() == 1 {
                all[wanted.start] as usize..all[wanted.start] as usize + 1
            } else {
                0..count
            };
            codes = Some(all[wanted].iter().map(|code| code - needed.start as i64).collect());
        }
        let lengths = decode_integers(reader, count)?;
        let total = |items: Range<usize>| {
            Ok(lengths.get(items).ok_or(Malformed)?.iter().sum::<i64>() as usize)
        };
        let start = total(0..needed.start)?;
        Ok(Self {
            codes,
            bytes: start..start + total(needed.clone())?,
            lengths: lengths[needed].to_vec(),
        })
    }
}

fn read_pages(file: &ChunkReader, mut extents: Reader, bytes: Range<usize>) -> Result<Vec<u8>> {
    let mut buffer = Vec::with_capacity(bytes.len());
    for page_start in (0..bytes.end).step_by(PAGE_BYTES) {
        let extent = Extent::decode(&mut extents).at(file.path())?;
        let within = bytes.start.saturating_sub(page_start)..PAGE_BYTES.min(bytes.end - page_start);
        if !within.is_empty() {
            file.decode(extent, |page| {
                page.get(within).map(|part| buffer.extend_from_slice(part)).ok_or(Malformed)
            })?;
        }
    }
    Ok(buffer)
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
