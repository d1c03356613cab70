//! A Bloom filter over the keys of one block, with all of a key's bits in one 64-byte line.

use crate::byte_list::ByteList;

const BITS_PER_KEY: usize = 8;
const LINE_BYTES: usize = 64;
const PROBES: u32 = 5;

pub(crate) fn key_hash(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}

/// The byte and the bit within it, for each probe.
fn probes(hash: u64, filter_bytes: usize) -> impl Iterator<Item = (usize, u8)> {
    let line = ((hash >> 48) as usize * (filter_bytes / LINE_BYTES)) >> 16;
    (0..PROBES).map(move |probe| {
        let bit = (hash >> (9 * probe)) as usize % (8 * LINE_BYTES);
        (line * LINE_BYTES + bit / 8, 1 << (bit % 8))
    })
}

pub(super) fn build(keys: &ByteList) -> Vec<u8> {
    let mut filter = vec![0; (keys.len() * BITS_PER_KEY / 8).next_multiple_of(LINE_BYTES)];
    for key in keys.iter() {
        for (byte, bit) in probes(key_hash(key), filter.len()) {
            filter[byte] |= bit;
        }
    }
    filter
}

pub(super) fn may_contain(filter: &[u8], hash: u64) -> bool {
    probes(hash, filter.len())
        .all(|(byte, bit)| filter.get(byte).is_none_or(|bits| bits & bit != 0))
}
