//! An open table: its definition, and the memtables and files that hold it now.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use parking_lot::{Mutex, RwLock};

use crate::cache::{Cache, Owner};
use crate::compaction::LateWrites;
use crate::compaction::deadline::Attempts;
use crate::error::{Error, Object, Result};
use crate::history::History;
use crate::holders::Holders;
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
    /// Held by the one compaction that may run.
    pub(crate) compacting: Mutex<Attempts>,
    /// Held by the one flush that may run.
    pub(crate) flushing: Mutex<()>,
    /// Held from a write's first read until it is in the memtable.
    pub(crate) writer: Mutex<Writer>,
    pub(crate) hints: Mutex<Hints>,
    pub(crate) contents: RwLock<Contents>,
    pub(crate) holders: Mutex<Holders>,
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

#[derive(Default)]
pub(crate) struct Files {
    /// Rises with every change.
    pub id: u64,
    /// Rises when the change can alter what a read finds or counts: a purge or a bulk load.
    pub epoch: u64,
    /// Newest first.
    pub segments: Arc<[Arc<Segment>]>,
    pub history: History,
    /// The last commit to this table that is in its segments.
    pub flushed: SeqNo,
    /// A snapshot from before this commit would see too much in the segments.
    pub visible_from: SeqNo,
    /// The sessions that have a snapshot of these, once for each.
    pub readers: Mutex<Vec<i32>>,
}

impl Files {
    /// The earliest [`crate::segment::SegmentEntry::supersedes_since`].
    pub fn supersedes_since(&self) -> Option<ServerTime> {
        self.segments.iter().filter_map(|segment| segment.entry.supersedes_since).min()
    }
}

impl Contents {
    pub fn of(files: Files) -> Self {
        Self { active: Memtable::new(), frozen: None, files: files.into() }
    }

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
        (segments, history): (Vec<Arc<Segment>>, History),
        base: Option<Arc<Table>>,
        cache: &Arc<Cache>,
        block_rows: usize,
    ) -> Self {
        let TableEntry { id, name, schema, view, options, flushed, .. } = entry;
        let files = Files { segments: segments.into(), history, flushed, ..Files::default() };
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
            contents: RwLock::new(Contents::of(files)),
            holders: Mutex::default(),
        }
    }

    pub fn options(&self) -> arc_swap::Guard<Arc<TableOptions>> {
        self.options.load()
    }

    /// The options that say how long deleted data stays. A view keeps none longer than its base.
    pub fn retention(&self) -> Arc<TableOptions> {
        let own = self.options.load_full();
        let Some(base) = self.base.as_ref().map(|base| base.options()) else { return own };
        Arc::new(TableOptions {
            gc_grace_seconds: own.gc_grace_seconds.min(base.gc_grace_seconds),
            purge_deadline_seconds: own.purge_deadline_seconds.min(base.purge_deadline_seconds),
            undelete: false,
            ..TableOptions::default()
        })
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
            history: files.history.listing(),
        }
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}", self.name)
    }
}
