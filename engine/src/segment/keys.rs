//! The keys of a block, each as the length that it shares with the one before, and the rest.

use std::cmp::Ordering;

use super::integers::{self, Integers};
use crate::byte_list::ByteList;
use crate::codec::{Decoded, Reader};
use crate::error::Malformed;
use crate::key::KEY_BYTES_MAX;

pub(super) fn encode(keys: &ByteList, out: &mut Vec<u8>) {
    let (mut shared, mut lengths, mut suffixes) = (Vec::new(), Vec::new(), Vec::new());
    let mut previous: &[u8] = &[];
    for key in keys.iter() {
        let common = common_prefix(key, previous);
        shared.push(common as i64);
        lengths.push(key.len() as i64);
        suffixes.extend_from_slice(&key[common..]);
        previous = key;
    }
    integers::encode(&shared, out);
    integers::encode(&lengths, out);
    out.extend_from_slice(&suffixes);
}

/// The keys of some `entries`, in order. What one shares with the key before it, it must also share
/// with the one before it among `entries`, as is so of all, and of those that start a partition.
pub(super) fn decode(
    bytes: &[u8],
    count: usize,
    entries: impl ExactSizeIterator<Item = usize>,
) -> Decoded<ByteList> {
    let mut reader = Reader(bytes);
    let shared = Integers::read(&mut reader, count)?.decode_all();
    let lengths = Integers::read(&mut reader, count)?.decode_all();
    let total = |values: &[i64]| values.iter().copied().fold(0, i64::wrapping_add) as usize;
    let typical_bytes = total(&lengths).div_ceil(count.max(1)).min(KEY_BYTES_MAX);
    let mut keys = ByteList::with_capacity(entries.len(), entries.len() * typical_bytes);
    let (mut previous, mut next) = (0..0, 0);
    for entry in entries {
        if entry > next {
            reader.take(total(&lengths[next..entry]).wrapping_sub(total(&shared[next..entry])))?;
        }
        let (shared, len, start) =
            (shared[entry] as usize, lengths[entry] as usize, keys.bytes.len());
        if shared > previous.len().min(len) || len > KEY_BYTES_MAX {
            return Err(Malformed);
        }
        keys.bytes.extend_from_within(previous.start..previous.start + shared);
        keys.push(reader.take(len - shared)?);
        (previous, next) = (start..start + len, entry + 1);
    }
    Ok(keys)
}

/// Finds a key without decoding the others.
pub(super) fn search(bytes: &[u8], count: usize, key: &[u8]) -> Decoded<Option<usize>> {
    let mut reader = Reader(bytes);
    let (shared, lengths) =
        (Integers::read(&mut reader, count)?, Integers::read(&mut reader, count)?);
    // How much of `key` the entry before had. Every entry so far was less than it.
    let (mut matched, mut entry) = (0, 0);
    while entry < count {
        let own_shared = shared.get(entry);
        let suffix = reader.take(lengths.get(entry).wrapping_sub(own_shared) as usize)?;
        match (own_shared as usize).cmp(&matched) {
            Ordering::Greater => {
                let alike = entry + 1..entry + 1 + leading_above(&shared, entry + 1, matched);
                entry += alike.len();
                reader.take(lengths.sum(alike.clone()).wrapping_sub(shared.sum(alike)) as usize)?;
            }
            Ordering::Less => break,
            Ordering::Equal => match suffix.cmp(&key[matched..]) {
                Ordering::Less => matched += common_prefix(suffix, &key[matched..]),
                Ordering::Equal => return Ok(Some(entry)),
                Ordering::Greater => break,
            },
        }
        entry += 1;
    }
    Ok(None)
}

/// At least so many of the integers from `start` on are above `limit`.
fn leading_above(integers: &Integers, start: usize, limit: usize) -> usize {
    const GROUP: usize = 16;
    let Some((base, bytes)) = integers.as_bytes() else { return 0 };
    let is_above = |byte: u8| base.wrapping_add(byte.into()) > limit as i64;
    let groups = bytes[start..].as_chunks::<GROUP>().0.iter();
    let whole = GROUP
        * groups.take_while(|group| is_above(group.iter().fold(255, |a, b| a.min(*b)))).count();
    whole + bytes[start + whole..].iter().take_while(|byte| is_above(**byte)).count()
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn a_search_finds_just_the_keys_that_were_encoded() {
        let mut rng = StdRng::seed_from_u64(1);
        for (prefix_bytes, letters) in [(0, 2), (3, 3), (300, 3), (1, 60)] {
            let mut random = || {
                let tail = (0..rng.random_range(1..7)).map(|_| rng.random_range(0..letters));
                std::iter::repeat_n(9, prefix_bytes).chain(tail).collect::<Vec<u8>>()
            };
            let sorted = Vec::from_iter((0..400).map(|_| random()).collect::<BTreeSet<_>>());
            let (mut bytes, count) = (Vec::new(), sorted.len());
            encode(&ByteList::of(&Vec::from_iter(sorted.iter().map(Vec::as_slice))), &mut bytes);
            assert!(decode(&bytes, count, 0..count).unwrap().iter().eq(&sorted));
            for key in (0..400).map(|_| random()).chain(sorted.clone()) {
                assert_eq!(search(&bytes, count, &key).unwrap(), sorted.binary_search(&key).ok());
            }
        }
    }
}
