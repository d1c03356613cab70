//! The memory that all running queries share.

use std::fmt;

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{
    MemoryLimit, MemoryPool, MemoryReservation, UnboundedMemoryPool,
};

const OVERDRAFT_BYTES: usize = 64 << 20;
/// Enough for an operator that spills to hold a batch, or to merge two files.
const WORKING_BYTES: usize = 8 << 20;
const SMALL_BYTES: usize = 256 << 10;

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

/// How far past the limit an operator of this size may go. Those that spill take all they can get,
/// and must starve neither each other, nor the merges that follow, nor a small query.
fn overdraft_bytes(consumer: &str, size: usize) -> usize {
    match consumer.split('[').next() {
        _ if size <= SMALL_BYTES => OVERDRAFT_BYTES,
        Some("ExternalSorter" | "ExternalSorterMerge" | "FinalHashAggregateStream")
            if size <= WORKING_BYTES =>
        {
            OVERDRAFT_BYTES
        }
        Some("ExternalSorterMerge") => OVERDRAFT_BYTES / 2,
        _ => 0,
    }
}

/// The last merge of a sort holds a batch or two of each input. It claims for each all the text
/// that they share, which is many times what it keeps.
fn is_counted(reservation: &MemoryReservation) -> bool {
    !reservation.consumer().name().starts_with("SortPreservingMergeExec")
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
        if is_counted(reservation) {
            self.all.grow(reservation, bytes);
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        if is_counted(reservation) {
            self.all.shrink(reservation, bytes);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        if !is_counted(reservation) {
            return Ok(());
        }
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
