use std::sync::Arc;

use crate::allowance::Allowance;
use crate::error::{Error, Result};
use crate::fs::{Fs, OsFs};
use crate::time::{Clock, SystemClock};

const BLOCK_ROWS_MAX: usize = 1 << 15;
const TIER_SEGMENTS_MAX: usize = 16;

#[derive(Clone)]
pub struct Options {
    pub fs: Arc<dyn Fs>,
    pub clock: Arc<dyn Clock>,
    /// Shared out among the cache, memtables, sorting and queries.
    pub memory_limit_bytes: usize,
    /// A memtable is flushed at this size, or sooner if memory is short.
    pub memtable_bytes: usize,
    /// Entries in a block, from 1 to 32,768.
    pub block_rows: usize,
    /// So many segments of a similar size are merged into one, from 2 to 16.
    pub tier_segments: usize,
    /// Disk space that is set aside for deleting and dropping once the disk is full.
    pub reserve_bytes: u64,
    /// The most parts that one query is split into.
    pub query_threads: usize,
    /// With two, a long compaction does not hold up the other tables'.
    pub compaction_threads: usize,
    /// Without background threads, flushes and compactions happen only when called for.
    pub background: bool,
    /// Shows the database as it is at the open, beside any process that writes to it.
    pub read_only: bool,
    /// Runs work that may wait long, so that an async caller can move off its thread first.
    pub run_blocking: fn(&mut dyn FnMut()),
}

impl Default for Options {
    fn default() -> Self {
        Self {
            fs: Arc::new(OsFs),
            clock: Arc::new(SystemClock),
            memory_limit_bytes: 4 << 30,
            memtable_bytes: 64 << 20,
            block_rows: 4096,
            tier_segments: 4,
            reserve_bytes: 1 << 20,
            query_threads: std::thread::available_parallelism().map_or(1, usize::from),
            compaction_threads: 2,
            background: true,
            read_only: false,
            run_blocking: |work| work(),
        }
    }
}

impl Options {
    pub(crate) fn check(&self) -> Result<()> {
        let problem = if !(1..=BLOCK_ROWS_MAX).contains(&self.block_rows) {
            format!("block_rows must be from 1 to {BLOCK_ROWS_MAX}")
        } else if !(2..=TIER_SEGMENTS_MAX).contains(&self.tier_segments) {
            format!("tier_segments must be from 2 to {TIER_SEGMENTS_MAX}")
        } else if self.query_threads == 0 || self.compaction_threads == 0 {
            "query_threads and compaction_threads must be at least 1".into()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }

    /// The part of the memory limit that the engine leaves to queries.
    pub fn query_memory_bytes(&self) -> usize {
        (self.memory_limit_bytes / 4).max(4 << 20)
    }
}

/// The engine's part of the memory limit.
pub(crate) struct Budget {
    pub cache_bytes: usize,
    /// Writers wait while all memtables together hold more.
    pub all_memtables_bytes: usize,
    pub memtable_bytes: usize,
    /// Shared by all that sort at one time.
    pub sort_bytes: usize,
    /// A larger commit becomes a segment of its own, so that none holds up the log or fills memory.
    pub logged_commit_bytes: usize,
    /// For the statements of all open transactions that are too small to become segments.
    pub transactions: Arc<Allowance>,
}

impl Budget {
    pub fn new(options: &Options) -> Self {
        let limit = options.memory_limit_bytes;
        let memtable_bytes = options.memtable_bytes.min(limit / 32);
        Self {
            cache_bytes: limit / 2,
            all_memtables_bytes: limit / 8,
            memtable_bytes,
            sort_bytes: limit / 8,
            logged_commit_bytes: memtable_bytes / 32,
            transactions: Allowance::new((limit / 4).max(4 << 20)),
        }
    }
}
