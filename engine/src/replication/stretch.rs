//! Digests of what a table stores in a stretch of keys.
//!
//! They are made of merged rows and of spans in their disjoint pieces, so two nodes with the same
//! data agree whatever their files are. Each entry has a *place*, from its key, and a hash of its
//! contents. A bucket is the entries whose places start with the same bits, and its digest is the
//! sum of their hashes. Halving the buckets that differ leads to the entries that do.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cell::Cell;
use crate::error::{Error, Result};
use crate::key::{Key, KeyRange};
use crate::mutation::{self, Mutation};
use crate::snapshot::Snapshot;
use crate::sources::Stored;
use crate::span::{Level, Span};
use crate::time::ServerTime;

/// What two nodes agree on before they compare.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Survey {
    pub layer: Layer,
    /// What was dead by then is left out: every member has had it, and some may have purged it.
    pub spent_through: ServerTime,
    /// New each time, so that no two different entries are ever taken for one twice.
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Layer {
    Stored,
    /// The values that `UNDELETE` could bring back.
    Hidden,
}

#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    first: u64,
    last: u64,
}

impl Bucket {
    pub const ALL: Self = Self { first: 0, last: u64::MAX };

    pub fn halves(self) -> Option<[Self; 2]> {
        let middle = self.first.midpoint(self.last);
        (self.first < self.last)
            .then(|| [Self { last: middle, ..self }, Self { first: middle + 1, ..self }])
    }
}

pub struct Stretch {
    /// It may end before the range that was asked for.
    pub range: KeyRange,
    /// Of all entries.
    pub digest: u64,
    snapshot: Snapshot,
    seed: u64,
    entries: Vec<Entry>,
    mutations: Vec<u8>,
}

struct Entry {
    place: u64,
    /// Its own at first. Once the entries are sorted, the sum of all up to it.
    hash: u64,
    bytes: std::ops::Range<usize>,
}

impl Snapshot {
    /// Ends soon after it has taken `bytes_max` of memory.
    pub fn stretch(&self, range: KeyRange, survey: Survey, bytes_max: usize) -> Result<Stretch> {
        let mut stretch = Stretch {
            range,
            digest: 0,
            snapshot: self.clone(),
            seed: survey.seed,
            entries: Vec::new(),
            mutations: Vec::new(),
        };
        match survey.layer {
            Layer::Stored => stretch.add_stored(self, survey.spent_through, bytes_max)?,
            Layer::Hidden => stretch.add_hidden(self, bytes_max)?,
        }
        Ok(stretch)
    }
}

impl Stretch {
    fn memory_bytes(&self) -> usize {
        self.mutations.len() + size_of_val(self.entries.as_slice())
    }

    fn add(&mut self, key: &[u8], encode: impl FnOnce(&mut Vec<u8>)) {
        let start = self.mutations.len();
        encode(&mut self.mutations);
        let hash = xxh3_64_with_seed(&self.mutations[start..], self.seed);
        self.digest = self.digest.wrapping_add(hash);
        let place = xxh3_64_with_seed(key, self.seed);
        self.entries.push(Entry { place, hash, bytes: start..self.mutations.len() });
    }

    fn add_span(&mut self, span: &Span) {
        let table = self.snapshot.table.id;
        self.add(&span.range.start, |out| mutation::encode_span(table, span, out));
    }

    fn add_stored(
        &mut self,
        snapshot: &Snapshot,
        spent: ServerTime,
        bytes_max: usize,
    ) -> Result<()> {
        let (table, mut windows) = (snapshot.table.id, snapshot.stored_in(self.range.clone()));
        // By level, the piece that may go on in the next window.
        let mut open_pieces: [Option<Span>; Level::COUNT] = Default::default();
        while let Some(window) = windows.visit_next(|stored| {
            match stored {
                Stored::Row { key, cells } => {
                    cells.retain(|cell| cell.life.ends_at() > spent);
                    if !cells.is_empty() {
                        self.add(key, |out| mutation::encode_row(table, key, cells, out));
                    }
                }
                Stored::Span(piece) if piece.deletion.at <= spent => {}
                Stored::Span(piece) => {
                    let open = &mut open_pieces[piece.level as usize];
                    if !open.as_mut().is_some_and(|open| open.fuse(&piece)) {
                        open.replace(piece).iter().for_each(|closed| self.add_span(closed));
                    }
                }
            }
            Ok(())
        })? {
            if self.memory_bytes() >= bytes_max {
                self.range.end = window.end;
                break;
            }
        }
        open_pieces.iter().flatten().for_each(|piece| self.add_span(piece));
        Ok(())
    }

    /// Each value goes with the tombstone over it, so that it stays hidden wherever it arrives.
    fn add_hidden(&mut self, snapshot: &Snapshot, bytes_max: usize) -> Result<()> {
        let (table, range, mut cut) = (snapshot.table.id, self.range.clone(), None);
        let walked = snapshot.for_each_hidden(range, |key, values: &[Cell], tombstones| {
            if self.memory_bytes() >= bytes_max {
                cut = Some(Key::from_slice(key));
                return Err(Error::LimitExceeded("the stretch is full".into()));
            }
            self.add(key, |out| {
                mutation::encode_row(table, key, values, out);
                mutation::encode_row(table, key, tombstones, out);
            });
            Ok(())
        });
        cut.map(|end| self.range.end = end).map_or(walked, Ok)
    }

    /// Comes once, before any question about a bucket.
    pub fn sort(&mut self) {
        self.entries.sort_unstable_by_key(|entry| entry.place);
        let mut sum = 0u64;
        for entry in &mut self.entries {
            sum = sum.wrapping_add(entry.hash);
            entry.hash = sum;
        }
    }

    fn indexes(&self, bucket: Bucket) -> std::ops::Range<usize> {
        let start = self.entries.partition_point(|entry| entry.place < bucket.first);
        start..self.entries.partition_point(|entry| entry.place <= bucket.last)
    }

    pub fn count(&self, bucket: Bucket) -> usize {
        self.indexes(bucket).len()
    }

    pub fn digest_of(&self, bucket: Bucket) -> u64 {
        let sum_before = |end: usize| end.checked_sub(1).map_or(0, |last| self.entries[last].hash);
        let indexes = self.indexes(bucket);
        sum_before(indexes.end).wrapping_sub(sum_before(indexes.start))
    }

    /// Appends a bucket's entries as mutations. A span goes as it is stored, and not cut to the
    /// stretch: the part of a partition's tombstone would be a different tombstone.
    pub fn encode(&self, bucket: Bucket, out: &mut Vec<u8>) -> Result<()> {
        let mut entries: Vec<_> = self.entries[self.indexes(bucket)].iter().collect();
        entries.sort_unstable_by_key(|entry| entry.bytes.start);
        for bytes in entries.into_iter().map(|entry| &self.mutations[entry.bytes.clone()]) {
            let Some((table, Mutation::Span(piece))) =
                mutation::decode(bytes).next().transpose()?
            else {
                out.extend_from_slice(bytes);
                continue;
            };
            let is_source = |span: &&Span| {
                (span.level, span.deletion.timestamp) == (piece.level, piece.deletion.timestamp)
                    && span.range.overlaps(&piece.range)
            };
            let stored = self.snapshot.sources.spans_reaching(&piece.range)?;
            stored
                .iter()
                .filter(is_source)
                .for_each(|span| mutation::encode_span(table, span, out));
        }
        Ok(())
    }
}
