//! An open table: its definition, and the memtables and files that hold it now.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use parking_lot::{Mutex, RwLock};

use crate::cache::{Cache, Owner};
use crate::compaction::LateWrites;
use crate::error::{Error, Object, Result};
use crate::history::HistoryEntry;
use crate::manifest::TableEntry;
use crate::memtable::Memtable;
use crate::scan::{Hints, Projection};
use crate::schema::{Schema, TableId, TableName, TableOptions};
use crate::segment::Segment;
use crate::time::{SeqNo, ServerTime};
use crate::view::View;

/// Locks are taken in the order of the fields, and the catalog's after `writer`.
pub struct Table {
    pub id: TableId,
    pub name: TableName,
    pub schema: Arc<Schema>,
    pub view: Option<View>,
    /// Of a view.
    pub base: Option<Arc<Table>>,
    /// Set, under the writer, once it is dropped or another has taken its place.
    pub(crate) is_retired: AtomicBool,
    pub(crate) cache_owner: Owner,
    pub(crate) options: ArcSwap<TableOptions>,
    pub(crate) cache: Arc<Cache>,
    pub(crate) block_rows: usize,
    /// For reads that only ask which rows are live.
    pub(crate) no_columns: Arc<Projection>,
    /// Held by the one compaction that may run. Holds when the last one for a deadline began.
    pub(crate) compacting: Mutex<ServerTime>,
    /// Held by the one flush that may run. Holds since when the memtable is known to have data.
    pub(crate) flushing: Mutex<Option<ServerTime>>,
    /// Held from a write's first read until it is in the memtable.
    pub(crate) writer: Mutex<Writer>,
    pub(crate) hints: Mutex<Hints>,
    pub(crate) contents: RwLock<Contents>,
}

#[derive(Default)]
pub(crate) struct Writer {
    pub has_views: bool,
    /// Present while a compaction that purges is running.
    pub late_writes: Option<LateWrites>,
    /// The log record being built, kept for its capacity.
    pub record: Vec<u8>,
}

#[derive(Clone)]
pub(crate) struct Contents {
    pub active: Arc<Memtable>,
    /// Being flushed.
    pub frozen: Option<Arc<Memtable>>,
    pub files: Arc<Files>,
}

#[derive(Clone, Default)]
pub(crate) struct Files {
    /// Rises with every change.
    pub id: u64,
    /// Rises when the change can alter what a read finds or counts: a purge or a bulk load.
    pub epoch: u64,
    /// Newest first.
    pub segments: Arc<[Arc<Segment>]>,
    pub history: Vec<HistoryEntry>,
    /// The last commit to this table that is in its segments.
    pub flushed: SeqNo,
    /// A snapshot from before this commit would see too much in the segments.
    pub visible_from: SeqNo,
}

impl Contents {
    /// Newest first.
    pub fn memtables(&self) -> impl Iterator<Item = &Arc<Memtable>> {
        std::iter::once(&self.active).chain(&self.frozen)
    }

    pub fn first_unflushed(&self) -> Option<SeqNo> {
        self.memtables().filter_map(|memtable| memtable.seqs()).map(|seqs| seqs.start).min()
    }
}

impl Table {
    pub(crate) fn new(
        entry: TableEntry,
        segments: Vec<Arc<Segment>>,
        base: Option<Arc<Table>>,
        cache: &Arc<Cache>,
        block_rows: usize,
    ) -> Self {
        let TableEntry { id, name, schema, view, options, flushed, history, .. } = entry;
        let files =
            Arc::new(Files { segments: segments.into(), history, flushed, ..Files::default() });
        Self {
            id,
            name,
            no_columns: Projection::new(&schema, Vec::new(), None),
            schema,
            view,
            base,
            is_retired: false.into(),
            cache_owner: Owner::new(),
            options: options.into(),
            cache: cache.clone(),
            block_rows,
            compacting: Mutex::default(),
            flushing: Mutex::default(),
            writer: Mutex::default(),
            hints: Mutex::default(),
            contents: RwLock::new(Contents { active: Memtable::new(), frozen: None, files }),
        }
    }

    pub fn options(&self) -> arc_swap::Guard<Arc<TableOptions>> {
        self.options.load()
    }

    pub(crate) fn files(&self) -> Arc<Files> {
        self.contents.read().files.clone()
    }

    pub(crate) fn not_found(&self) -> Error {
        Error::NotFound(Object::Table(self.name.to_string()))
    }

    #[inline]
    pub(crate) fn check_current(&self) -> Result<()> {
        if self.is_retired.load(Ordering::Acquire) { Err(self.not_found()) } else { Ok(()) }
    }

    /// Whoever holds the same lock of several tables takes them in this order.
    pub(crate) fn lock_rank(&self) -> (bool, TableId) {
        (self.view.is_some(), self.id)
    }

    /// Sets the memtable aside for a flush. The caller holds the writer, and nothing is frozen.
    pub(crate) fn freeze(&self) {
        let mut contents = self.contents.write();
        if contents.active.seqs().is_some() {
            contents.frozen = Some(std::mem::replace(&mut contents.active, Memtable::new()));
        }
    }

    pub(crate) fn manifest_entry(&self, files: &Files) -> TableEntry {
        TableEntry {
            id: self.id,
            name: self.name.clone(),
            schema: self.schema.clone(),
            view: self.view.clone(),
            options: self.options.load_full(),
            flushed: files.flushed,
            segments: files.segments.iter().map(|segment| segment.entry).collect(),
            history: files.history.clone(),
        }
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}", self.name)
    }
}
