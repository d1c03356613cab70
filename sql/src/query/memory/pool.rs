//! The memory that all running queries share.

use std::fmt;

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{
    MemoryLimit, MemoryPool, MemoryReservation, UnboundedMemoryPool,
};

const MERGE_OVERDRAFT_BYTES: usize = 32 << 20;
/// A grouping merges under the name that it groups under, and needs room for two files at least.
const GROUPING_MERGE_BYTES: usize = 8 << 20;

/// An operator grows only while a quarter of its own size stays free. So the largest is the first
/// to spill or fail, and leaves room for smaller queries and for its own merge.
#[derive(Debug)]
pub(super) struct Pool {
    all: UnboundedMemoryPool,
    bytes: usize,
}

impl Pool {
    pub fn new(bytes: usize) -> Self {
        Self { all: UnboundedMemoryPool::default(), bytes }
    }
}

/// A merge cannot spill, and comes after stages that take all they can get. So each stage of a
/// sort may go a little further past the limit than the one before.
fn overdraft_bytes(consumer: &str, size: usize) -> usize {
    match consumer.split('[').next() {
        Some("ExternalSorterMerge") => MERGE_OVERDRAFT_BYTES,
        Some("SortPreservingMergeExec") => 2 * MERGE_OVERDRAFT_BYTES,
        Some("FinalHashAggregateStream") if size <= GROUPING_MERGE_BYTES => MERGE_OVERDRAFT_BYTES,
        _ => 0,
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.all.fmt(f)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "barrow"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.all.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.all.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let (size, consumer) = (reservation.size().saturating_add(bytes), reservation.consumer());
        let limit = self.bytes + overdraft_bytes(consumer.name(), size);
        if bytes.saturating_add(size / 4) > limit.saturating_sub(self.reserved()) {
            return resources_err!("{} found no room for {size} bytes.", consumer.name());
        }
        self.all.try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.all.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.bytes)
    }
}
