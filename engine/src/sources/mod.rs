//! The memtables and segments that one reader merges.

mod gathered;
mod walk;

use std::ops::RangeInclusive;
use std::sync::Arc;

use smallvec::SmallVec;

pub(crate) use self::gathered::{BlockSlice, Gathered, Holder, Stretch};
pub(crate) use self::walk::{Purpose, Walk};
use crate::cell::{Cells, Deletion};
use crate::changes::NewSegment;
use crate::error::Result;
use crate::key::{self, KeyRange};
use crate::memtable::{Memtable, MemtableView};
use crate::reconcile::reconcile;
use crate::schema::Schema;
use crate::segment::{self, Block, Segment};
use crate::span::{Covers, Span};
use crate::table::Table;
use crate::time::{SeqNo, Timestamp};

#[derive(Clone)]
pub(crate) struct Sources {
    pub schema: Arc<Schema>,
    pub memtables: SmallVec<[MemtableView; 1]>,
    /// Newest first.
    pub segments: Arc<[Arc<Segment>]>,
    /// How many of the last memtables, and whether any segments, hold what is not committed.
    uncommitted: (usize, bool),
    /// How many keys a window takes from one source, unless the reader expects to need fewer.
    pub window_keys: usize,
}

pub enum Stored<'r, 'a> {
    Row { key: &'r [u8], cells: &'r mut Cells<'a> },
    Span(Span),
}

impl Stored<'_, '_> {
    pub(crate) fn max_timestamp(&self) -> Timestamp {
        match self {
            Self::Row { cells, .. } => {
                cells.iter().map(|cell| cell.timestamp).fold(Timestamp::MIN, Ord::max)
            }
            Self::Span(span) => span.deletion.timestamp,
        }
    }
}

impl Sources {
    pub fn of_segments(table: &Table, segments: Arc<[Arc<Segment>]>) -> Self {
        Self {
            schema: table.schema.clone(),
            memtables: SmallVec::new(),
            segments,
            uncommitted: (0, false),
            window_keys: table.block_rows,
        }
    }

    pub fn of_memtable(table: &Table, view: MemtableView) -> Self {
        Self { memtables: [view].into(), ..Self::of_segments(table, [].into()) }
    }

    pub fn uncommitted(table: &Table, memtable: &Arc<Memtable>, segments: &[NewSegment]) -> Self {
        let view = memtable
            .view(memtable.last_seq(), memtable.last_seq())
            .expect("it has no later writes");
        let own =
            Self::of_segments(table, segments.iter().map(|new| new.segment.clone()).collect());
        Self { memtables: [view].into(), uncommitted: (1, !segments.is_empty()), ..own }
    }

    /// The segments that are `taken`, and all other sources.
    pub fn split(&self, taken: impl Fn(&Segment) -> bool) -> (Self, Self) {
        let (taken, left): (Vec<_>, Vec<_>) =
            self.segments.iter().cloned().partition(|it| taken(it));
        (
            Self { memtables: SmallVec::new(), segments: taken.into(), ..self.clone() },
            Self { segments: left.into(), ..self.clone() },
        )
    }

    /// Those that are not empty and whose span of timestamps is `wanted`.
    pub fn filtered(&self, wanted: impl Fn(RangeInclusive<Timestamp>) -> bool) -> Self {
        let (_, mut filtered) = self.split(|Segment { summary, .. }| {
            !wanted(summary.min_timestamp..=summary.max_timestamp)
        });
        filtered.memtables.retain(|MemtableView { memtable, .. }| {
            memtable.seqs().is_some() && wanted(memtable.min_timestamp()..=memtable.max_timestamp())
        });
        filtered
    }

    pub fn is_empty(&self) -> bool {
        self.memtables.is_empty() && self.segments.is_empty()
    }

    /// Adds sources that are all uncommitted.
    pub fn add(&mut self, own: Self) {
        self.uncommitted =
            (self.uncommitted.0 + own.uncommitted.0, self.uncommitted.1 || own.uncommitted.1);
        self.memtables.extend(own.memtables);
        if !own.segments.is_empty() {
            self.segments = own.segments.iter().chain(self.segments.iter()).cloned().collect();
        }
    }

    pub fn is_committed(&self) -> bool {
        self.uncommitted == (0, false)
    }

    /// Whether a read of `range` surely finds only what others would.
    pub fn is_committed_in(&self, range: &KeyRange) -> bool {
        let mut own = self.memtables.iter().rev().take(self.uncommitted.0);
        !self.uncommitted.1 && own.all(|view| view.memtable.is_unchanged(range, SeqNo::default()))
    }

    /// Visits each key with all versions of its cells, and the span that lies over it.
    pub fn for_each_version(
        &self,
        range: KeyRange,
        mut visit: impl FnMut(&[u8], &mut Cells, Option<Deletion>) -> Result<()>,
    ) -> Result<()> {
        let mut walk = Walk::new(range, false, Purpose::Rewrite);
        while let Some(gathered) = walk.next_window(self)? {
            let covers = Covers::new(&gathered.spans, &gathered.range);
            gathered.for_each_row(|key, cells| visit(key, cells, covers.at(key)))?;
        }
        Ok(())
    }

    /// No committed cell or span has a lower timestamp.
    pub fn min_timestamp(&self) -> Timestamp {
        let in_memory = self.memtables.iter().map(|view| view.memtable.min_timestamp());
        let on_disk = self.segments.iter().map(|segment| segment.summary.min_timestamp);
        in_memory.chain(on_disk).min().unwrap_or(Timestamp::MAX)
    }

    /// No cell or span has a higher timestamp.
    pub fn max_timestamp(&self) -> Timestamp {
        let in_memory = self.memtables.iter().map(|view| view.memtable.max_timestamp());
        let on_disk = self.segments.iter().map(|segment| segment.summary.max_timestamp);
        in_memory.chain(on_disk).max().unwrap_or(Timestamp::MIN)
    }

    pub fn has_spans(&self) -> bool {
        self.memtables.iter().any(MemtableView::has_spans)
            || self.segments.iter().any(|segment| segment.has_spans())
    }

    pub fn spans_reaching(&self, range: &KeyRange) -> Result<Vec<Span>> {
        let mut spans = Vec::new();

        self.memtables.iter().for_each(|view| view.spans_reaching(range, &mut spans));
        self.segments.iter().try_for_each(|segment| segment.spans_reaching(range, &mut spans))?;
        Ok(spans)
    }

    pub fn covers(&self, range: &KeyRange) -> Result<Covers> {
        Ok(Covers::new(&self.spans_reaching(range)?, range))
    }

    /// The window of one key, found through the filters.
    #[inline]
    pub fn gather_key(&self, key: &[u8]) -> Result<Gathered> {
        self.gather_key_with(key, false)
    }

    /// The same, with `every_write` that a memtable has of it or only those that a read needs.
    pub fn gather_key_with(&self, key: &[u8], every_write: bool) -> Result<Gathered> {
        let range = KeyRange { start: key.into(), end: key::after(key) };
        let spans = if self.has_spans() { self.spans_reaching(&range)? } else { Vec::new() };
        let mut gathered =
            Gathered { range, spans, memtables: SmallVec::new(), blocks: SmallVec::new() };
        let (Gathered { range, memtables, blocks, .. }, hash) =
            (&mut gathered, segment::key_hash(key));
        for rows in self.memtables.iter().filter_map(|view| view.read_key(key, every_write)) {
            memtables.push((rows, 0..1));
        }
        for (number, segment) in self.segments.iter().enumerate() {
            let index = segment.block_from(&range.start);
            if segment.blocks.get(index).is_some_and(|block| block.range.start <= range.start) {
                let block = Block::open(segment, index, true);
                if let Some(entry) = block.find(key, hash)? {
                    blocks.push(BlockSlice { segment: number, block, entries: entry..entry + 1 });
                }
            }
        }
        Ok(gathered)
    }

    /// Calls `inspect` with the reconciled row at `key` and the span that lies over it.
    pub fn with_row<T>(
        &self,
        key: &[u8],
        inspect: impl FnOnce(&Cells, Option<Deletion>) -> T,
    ) -> Result<T> {
        let gathered = self.gather_key(key)?;
        let mut cells = Cells::new();
        gathered.read_only_key(&mut cells)?;
        let cover = Covers::new(&gathered.spans, &gathered.range).at(key);
        reconcile(&mut cells, cover, &self.schema);
        Ok(inspect(&cells, cover))
    }
}
