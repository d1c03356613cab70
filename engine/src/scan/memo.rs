//! Keeps windows that took work to merge, so that scanning a table with fresh deletes and updates
//! again costs about what scanning a compacted one does.

use std::hash::BuildHasher;
use std::sync::Arc;

use super::window::Window;
use crate::cache::CacheKey;
use crate::key::KeyRange;
use crate::snapshot::Snapshot;
use crate::time::SeqNo;

pub(super) struct CachedWindow {
    pub window: Window,
    /// The range asked for, of which the window may be only the first part.
    request: (KeyRange, bool),
    files_id: u64,
    seq: SeqNo,
}

fn cache_key(snapshot: &Snapshot, range: &KeyRange, reversed: bool) -> CacheKey {
    let hash = foldhash::fast::FixedState::default().hash_one((range, reversed));
    CacheKey::Window(snapshot.table.cache_owner, hash)
}

impl CachedWindow {
    pub fn find(snapshot: &Snapshot, range: &KeyRange, reversed: bool) -> Option<Arc<Self>> {
        let cached: Arc<Self> = snapshot.table.cache.get(cache_key(snapshot, range, reversed))?;
        let mut memtables = snapshot.sources.memtables.iter();
        // A window from a later snapshot may show writes to a memtable that this one lacks.
        let fits = (&cached.request.0, cached.request.1) == (range, reversed)
            && cached.files_id == snapshot.files.id
            && cached.seq <= snapshot.seq
            && cached.window.valid.contains(&snapshot.now)
            && memtables.all(|view| view.memtable.is_unchanged(&cached.window.range, cached.seq));
        fits.then_some(cached)
    }

    pub fn new(
        snapshot: &Snapshot,
        range: KeyRange,
        reversed: bool,
        mut window: Window,
    ) -> Arc<Self> {
        window.runs.shrink_to_fit();
        let cached = Arc::new(Self {
            window,
            request: (range, reversed),
            files_id: snapshot.files.id,
            seq: snapshot.seq,
        });
        cached.store(snapshot);
        cached
    }

    /// Also called when the window has gained columns.
    pub fn store(self: &Arc<Self>, snapshot: &Snapshot) {
        let key = cache_key(snapshot, &self.request.0, self.request.1);
        snapshot.table.cache.insert(key, self.clone(), self.window.memory_bytes());
    }
}
