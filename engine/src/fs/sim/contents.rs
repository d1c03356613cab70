//! One simulated file: what the cache has of it, and what the disk has.

use std::collections::BTreeSet;
use std::ops::Range;

use rand::Rng;
use rand::rngs::StdRng;

/// A sector is written whole or not at all. Real ones are larger, and so tear less.
const SECTOR_BYTES: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Contents {
    pub bytes: Vec<u8>,
    durable: Vec<u8>,
    /// Runs of sectors that the next sync will write.
    dirty: Vec<Range<usize>>,
}

/// How one power loss treats what was not synced.
pub(super) struct Loss {
    pub rng: StdRng,
    /// The chance of each sector, and of each change to a name, to have reached the disk.
    pub survival: f64,
    /// Whether the new sectors of a file that did not reach it hold old bytes, and not zeros.
    pub leaves_garbage: bool,
}

impl Contents {
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let (within, beyond) = bytes.split_at(bytes.len().min(self.bytes.len() - offset));
        self.bytes[offset..][..within.len()].copy_from_slice(within);
        self.bytes.extend_from_slice(beyond);
        self.dirty.push(offset / SECTOR_BYTES..(offset + bytes.len()).div_ceil(SECTOR_BYTES));
    }

    fn copy(&self, sectors: &Range<usize>, disk: &mut [u8]) {
        let [start, end] = [sectors.start, sectors.end].map(|it| disk.len().min(it * SECTOR_BYTES));
        disk[start..end].copy_from_slice(&self.bytes[start..end]);
    }

    pub fn sync(&mut self) {
        let mut durable = std::mem::take(&mut self.durable);
        durable.extend_from_slice(&vec![0; self.bytes.len() - durable.len()]);
        self.dirty.iter().for_each(|sectors| self.copy(sectors, &mut durable));
        (self.durable, self.dirty) = (durable, Vec::new());
    }

    /// As in Linux, the bytes can still be read, but no later sync will write them.
    pub fn fail_sync(&mut self) {
        self.dirty.clear();
    }

    pub fn after(&self, Loss { rng, survival, leaves_garbage }: &mut Loss) -> Self {
        let (synced_len, len) = (self.durable.len(), self.bytes.len());
        let len = if rng.random_bool(*survival) { len } else { rng.random_range(synced_len..=len) };
        let mut bytes = [&*self.durable, &vec![0; len - synced_len]].concat();
        if *leaves_garbage {
            rng.fill(&mut bytes[len.min(synced_len.next_multiple_of(SECTOR_BYTES))..]);
        }
        for sector in self.dirty.iter().cloned().flatten().collect::<BTreeSet<_>>() {
            if rng.random_bool(*survival) {
                self.copy(&(sector..sector + 1), &mut bytes);
            }
        }
        Self { durable: bytes.clone(), bytes, dirty: Vec::new() }
    }
}
