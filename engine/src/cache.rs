//! Decoded blocks and merged windows, within one memory budget. A single large scan does not
//! push out what is read often.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quick_cache::sync::DefaultLifecycle;
use quick_cache::{OptionsBuilder, Weighter};

const TYPICAL_ENTRY_BYTES: u64 = 16 << 10;
const SHARDS: usize = 8;

/// One opening of a segment or table. What was decoded under one schema is of no use under another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Owner(u64);

impl Owner {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum CacheKey {
    Block(Owner, usize),
    /// By level and then position.
    Spans(Owner, u8, usize),
    /// By a hash of where the window starts; whoever finds one checks that it fits.
    Window(Owner, u64),
}

type Entry = (Arc<dyn Any + Send + Sync>, usize);

#[derive(Clone)]
struct ByBytes;

impl Weighter<CacheKey, Entry> for ByBytes {
    fn weight(&self, _: &CacheKey, (_, bytes): &Entry) -> u64 {
        (*bytes).max(1) as u64
    }
}

pub(crate) struct Cache(
    quick_cache::sync::Cache<CacheKey, Entry, ByBytes, foldhash::fast::FixedState>,
);

impl Cache {
    pub fn new(capacity_bytes: u64) -> Self {
        let options = OptionsBuilder::new()
            .shards(SHARDS)
            .estimated_items_capacity((capacity_bytes / TYPICAL_ENTRY_BYTES).max(256) as usize)
            .weight_capacity(capacity_bytes)
            .build()
            .expect("both capacities are set");
        let (hasher, lifecycle) = (Default::default(), DefaultLifecycle::default());
        Self(quick_cache::sync::Cache::with_options(options, ByBytes, hasher, lifecycle))
    }

    pub fn get<T: Any + Send + Sync>(&self, key: CacheKey) -> Option<Arc<T>> {
        self.0.get(&key)?.0.downcast().ok()
    }

    /// Also how an entry that has grown is weighed again.
    pub fn insert<T: Any + Send + Sync>(&self, key: CacheKey, value: Arc<T>, bytes: usize) {
        self.0.insert(key, (value, bytes));
    }

    pub fn has_room(&self) -> bool {
        self.0.weight() < self.0.capacity() / 4 * 3
    }

    pub fn remove(&self, key: CacheKey) {
        self.0.remove(&key);
    }
}
