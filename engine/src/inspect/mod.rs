//! Ways to see what a table stores. None of them changes it.

mod census;
mod schedule;
mod stats;
mod stored;

pub use census::Census;
pub use schedule::{Schedule, Slot};
pub use stats::{PartitionStats, Stats, TableStats};
pub use stored::{StoredTombstone, StoredTombstones};

use crate::directory::{FileId, FileKind};
use crate::segment::Summary;
use crate::table::Table;
use crate::time::ServerTime;

/// What is known of a table without reading it.
pub struct Footprint {
    pub segments: usize,
    pub segment_bytes: u64,
    pub history_bytes: u64,
    pub memtable_bytes: usize,
    /// Those in segments, but for expired cells.
    pub flushed_tombstones: u64,
    /// When the oldest dead data in its files should be gone.
    pub purge_due_at: ServerTime,
}

impl Summary {
    fn has_tombstones_at(&self, now: ServerTime) -> bool {
        self.tombstones > 0 || self.first_expiry <= now
    }
}

impl FileId {
    pub fn segment_name(self) -> String {
        FileKind::Segment.file_name(self)
    }
}

impl Table {
    pub fn segments(&self) -> Vec<FileId> {
        self.files().segments.iter().map(|segment| segment.entry.id).collect()
    }

    /// The size of its segments and history files, which leaves out the log.
    pub fn file_bytes(&self) -> u64 {
        let Footprint { segment_bytes, history_bytes, .. } = self.footprint();
        segment_bytes + history_bytes
    }

    pub fn footprint(&self) -> Footprint {
        let (contents, options) = (self.contents.read().clone(), self.retention());
        let (segments, history) = (&contents.files.segments, &contents.files.history);
        let summary =
            segments.iter().map(|segment| &segment.summary).fold(Summary::EMPTY, Summary::merge);
        let first_hidden = history.entries().map(|file| file.first_hidden_at);
        let oldest = first_hidden.fold(summary.first_end(), Ord::min);
        Footprint {
            segments: segments.len(),
            segment_bytes: segments.iter().map(|segment| segment.file.size_bytes).sum(),
            history_bytes: history.entries().map(|file| file.size_bytes).sum(),
            memtable_bytes: contents.memtables().map(|memtable| memtable.bytes()).sum(),
            flushed_tombstones: summary.tombstones,
            purge_due_at: options.purge_due_at(oldest),
        }
    }
}
