//! What a census finds, and the ledger in which it adds that up.

use std::ops::AddAssign;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::schedule::Schedule;
use crate::cell::{Cause, Kind};
use crate::directory::FileId;
use crate::error::Result;
use crate::history::HistoryEntry;
use crate::key::Key;
use crate::schema::Schema;
use crate::tally::Counts;
use crate::time::ServerTime;

/// The live and the dead in a partition, a segment or a table.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    pub live_rows: u64,
    /// Keys that are stored and have no live cell.
    pub dead_rows: u64,
    /// Keys and spans, each once for every source that holds it.
    pub entries: u64,
    pub tombstones: Counts,
    /// The tombstones whose grace is over.
    pub purgeable: u64,
    nulls: u64,
    /// Rows share compressed chunks, so each has a fraction of them.
    live_bytes: f64,
    dead_bytes: f64,
}

impl Stats {
    pub fn bytes(&self) -> u64 {
        (self.live_bytes + self.dead_bytes).round() as u64
    }

    /// What tombstones take, with all that is hidden, expired or overwritten.
    pub fn reclaimable_bytes(&self) -> u64 {
        self.dead_bytes.round() as u64
    }

    /// `None` stands for a TTL that ran out.
    pub fn caused_by(&self, cause: Option<Cause>) -> u64 {
        let counts = &self.tombstones;
        match cause {
            None => counts[Kind::Ttl],
            Some(Cause::Null) => self.nulls,
            Some(Cause::Overwrite) => counts.incidental - self.nulls,
            Some(Cause::Delete) => counts.total() - counts.incidental - counts[Kind::Ttl],
        }
    }

    /// Takes the tombstones, and nothing else, from `other`.
    pub fn with_tombstones_of(self, other: &Self) -> Self {
        let Self { tombstones, purgeable, nulls, .. } = *other;
        Self { tombstones, purgeable, nulls, ..self }
    }
}

impl AddAssign<&Self> for Stats {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        self.live_rows += other.live_rows;
        self.dead_rows += other.dead_rows;
        self.entries += other.entries;
        self.tombstones += other.tombstones;
        self.purgeable += other.purgeable;
        self.nulls += other.nulls;
        self.live_bytes += other.live_bytes;
        self.dead_bytes += other.dead_bytes;
    }
}

pub struct PartitionStats {
    key: Key,
    pub stats: Stats,
}

impl PartitionStats {
    /// The values that some partitions have in part number `position` of their key.
    pub fn key_part(partitions: &[Self], schema: &Schema, position: usize) -> Result<ArrayRef> {
        schema.decode_key_part(partitions.iter().map(|partition| &*partition.key), position)
    }
}

pub struct TableStats {
    /// Its bytes are those of segments, memtables and history files.
    pub stats: Stats,
    pub partitions: u64,
    pub unflushed_bytes: u64,
    pub history_bytes: u64,
    /// Each one's entries and bytes, and the live rows to which it gives a cell.
    pub segments: Vec<(FileId, Stats)>,
    pub schedule: Schedule,
}

/// An index into the segments, or `None` for a memtable.
pub(super) type Source = Option<usize>;

/// Some entries of one source.
pub(super) struct Share {
    pub source: Source,
    pub entries: u64,
    pub live_bytes: f64,
    pub dead_bytes: f64,
}

/// Takes findings partition by partition, in key order.
pub(super) struct Ledger {
    schema: Arc<Schema>,
    /// Empty while what is found belongs to no one partition.
    partition: Key,
    open: Stats,
    has_live_static: bool,
    /// The partitions that have ended since these were last taken.
    pub ended: Vec<PartitionStats>,
    unflushed: Stats,
    table: TableStats,
}

impl Ledger {
    pub fn new(schema: Arc<Schema>, segments: Vec<FileId>, schedule: Schedule) -> Self {
        Self {
            schema,
            partition: Key::new(),
            open: Stats::default(),
            has_live_static: false,
            ended: Vec::new(),
            unflushed: Stats::default(),
            table: TableStats {
                stats: Stats::default(),
                partitions: 0,
                unflushed_bytes: 0,
                history_bytes: 0,
                segments: segments.into_iter().map(|id| (id, Stats::default())).collect(),
                schedule,
            },
        }
    }

    /// What follows is found in the partition of this key or bound.
    #[inline]
    pub fn enter(&mut self, key: &[u8]) {
        if self.partition.is_empty() || !key.starts_with(&self.partition) {
            self.leave();
            self.partition = Key::from_slice(self.schema.partition_of(key));
        }
    }

    #[inline]
    pub fn leave(&mut self) {
        let (key, mut stats) =
            (std::mem::take(&mut self.partition), std::mem::take(&mut self.open));
        // Live static cells make a row of their own in a partition that has no other.
        stats.live_rows = stats.live_rows.max(std::mem::take(&mut self.has_live_static).into());
        self.table.stats += &stats;
        if !key.is_empty() {
            self.table.partitions += 1;
            self.ended.push(PartitionStats { key, stats });
        }
    }

    /// For what concerns the table and none of its partitions.
    pub fn outside_partitions(&mut self, add: impl FnOnce(&mut Self)) {
        let open = std::mem::take(&mut self.open);
        add(self);
        self.table.stats += &std::mem::replace(&mut self.open, open);
    }

    #[inline]
    pub fn add_rows(&mut self, count: u64, are_live: bool) {
        *if are_live { &mut self.open.live_rows } else { &mut self.open.dead_rows } += count;
    }

    pub fn add_static_row(&mut self, is_live: bool) {
        self.has_live_static = is_live;
    }

    #[inline]
    pub fn add_tombstone(&mut self, kind: Kind, cause: Option<Cause>, since: ServerTime) {
        self.open.tombstones.add(kind, cause, 1);
        self.open.nulls += u64::from(cause == Some(Cause::Null));
        self.open.purgeable += u64::from(self.table.schedule.add(Some(since), 1, 0.0));
    }

    /// The grace of its dead bytes began at `since`. Overwritten values have none.
    #[inline]
    pub fn add_share(&mut self, share: Share, since: Option<ServerTime>) {
        let Share { source, entries, live_bytes, dead_bytes } = share;
        let source = match source {
            Some(segment) => &mut self.table.segments[segment].1,
            None => &mut self.unflushed,
        };
        source.live_rows += if live_bytes > 0.0 { entries } else { 0 };
        for stats in [source, &mut self.open] {
            stats.entries += entries;
            stats.live_bytes += live_bytes;
            stats.dead_bytes += dead_bytes;
        }
        if dead_bytes > 0.0 {
            self.table.schedule.add(since, 0, dead_bytes);
        }
    }

    pub fn add_history_file(&mut self, file: HistoryEntry) {
        let HistoryEntry { size_bytes, first_hidden_at, last_hidden_at, .. } = file;
        self.table.schedule.note_age(first_hidden_at);
        self.table.history_bytes += size_bytes;
        self.table.stats.dead_bytes += size_bytes as f64;
        self.table.schedule.add(Some(last_hidden_at), 0, size_bytes as f64);
    }

    pub fn close(self) -> TableStats {
        TableStats { unflushed_bytes: self.unflushed.bytes(), ..self.table }
    }
}
