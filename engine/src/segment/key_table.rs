use crate::byte_list::ByteList;

use super::key_hash;

/// A hash table over the decoded keys of a block that is looked into often. A binary search misses
/// the processor's cache a dozen times, and this two or three.
pub(super) struct KeyTable {
    /// Sixteen bits of a key's hash and then its entry plus one, or zero.
    slots: Box<[u32]>,
    /// The length of every key, if they have the same. That saves looking up where one starts.
    key_bytes: Option<usize>,
}

impl KeyTable {
    pub fn new(keys: &ByteList) -> Self {
        let key_bytes =
            Some(keys.get(0).len()).filter(|len| keys.iter().all(|key| key.len() == *len));
        let mut table =
            Self { slots: vec![0; (2 * keys.len()).next_power_of_two()].into(), key_bytes };
        for (key, entry_plus_one) in keys.iter().zip(1..) {
            let hash = key_hash(key);
            let free = table
                .probe(hash)
                .find(|slot| table.slots[*slot] == 0)
                .expect("the table is half empty");
            table.slots[free] = hash as u32 & 0xffff_0000 | entry_plus_one;
        }
        table
    }

    #[inline]
    fn probe(&self, hash: u64) -> impl Iterator<Item = usize> + use<> {
        let mask = self.slots.len() - 1;
        (hash as u16 as usize..).map(move |slot| slot & mask)
    }

    #[inline]
    pub fn find(&self, keys: &ByteList, key: &[u8], hash: u64) -> Option<usize> {
        let candidates =
            self.probe(hash).map(|slot| self.slots[slot]).take_while(|slot| *slot != 0);
        let mut entries = candidates
            .filter(|slot| slot >> 16 == hash as u32 >> 16)
            .map(|slot| (slot & 0xffff) as usize - 1);
        entries.find(|entry| {
            self.key_bytes.map_or_else(|| keys.get(*entry), |len| &keys.bytes[entry * len..][..len])
                == key
        })
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.slots)
    }
}
