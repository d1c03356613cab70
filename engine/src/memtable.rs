//! Recent writes, in memory. Nothing here is ever changed or removed: each write is a new
//! version with its commit's number, and a snapshot ignores those after its own.

use std::collections::{BTreeMap, btree_map};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};

use crate::byte_list::ByteList;
use crate::cell::Cells;
use crate::codec::Decoded;
use crate::key::{self, Abbreviation, KeyRange};
use crate::mutation::Mutation;
use crate::reconcile::reconcile;
use crate::row;
use crate::schema::Schema;
use crate::span::{Level, Span, SpanMap};
use crate::time::{SeqNo, Timestamp};

const PAGE_BYTES_MAX: usize = 256 << 10;
/// A key's entry in the index, with the slack of half-full nodes.
const INDEX_BYTES_PER_KEY: usize = 80;
const VERSIONS_BETWEEN_SUMMARIES: u16 = 8;

pub(crate) struct Memtable {
    rows: RwLock<Rows>,
    spans: Mutex<Spans>,
    has_spans: AtomicBool,
    bytes: AtomicUsize,
    first_seq: AtomicU64,
    last_seq: AtomicU64,
    min_timestamp: AtomicI64,
    max_timestamp: AtomicI64,
}

#[derive(Default)]
struct Rows {
    /// Each key's newest version.
    index: BTreeMap<IndexKey, u32>,
    /// In order of arrival.
    versions: Vec<Version>,
    pages: Vec<Vec<u8>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct IndexKey(Abbreviation, Option<Box<[u8]>>);

impl IndexKey {
    #[inline]
    fn new(key: &[u8]) -> Self {
        let abbreviation = Abbreviation::new(key);
        Self(abbreviation, abbreviation.is_partial().then(|| key[Abbreviation::BYTES..].into()))
    }
}

#[derive(Clone, Copy)]
struct Version {
    seq: SeqNo,
    older: Option<std::num::NonZeroU32>,
    page: u32,
    offset: u32,
    row_len: u32,
    key_len: u16,
    /// How many writes came since the last summary. A summary has zero: it is all older versions
    /// reconciled, so that a key written again and again stays cheap to read.
    depth: u16,
}

#[derive(Default)]
struct Spans {
    /// Every span as it was written.
    written: Vec<(SeqNo, Span)>,
    /// The first `folded` of them, flattened.
    pieces: Arc<[SpanMap; Level::COUNT]>,
    folded: usize,
}

/// Some keys of a memtable, in order, each with the versions that make up its row.
#[derive(Default)]
pub(crate) struct MemRows {
    pub keys: ByteList,
    versions: ByteList,
    version_ends: Vec<usize>,
}

impl MemRows {
    #[inline]
    pub fn versions(&self, index: usize) -> impl ExactSizeIterator<Item = &[u8]> {
        let start = index.checked_sub(1).map_or(0, |previous| self.version_ends[previous]);
        (start..self.version_ends[index]).map(|version| self.versions.get(version))
    }
}

/// A memtable as one snapshot sees it.
#[derive(Clone)]
pub(crate) struct MemtableView {
    pub memtable: Arc<Memtable>,
    seq: SeqNo,
    pieces: Option<Arc<[SpanMap; Level::COUNT]>>,
    /// Spans that this snapshot sees and others may not yet.
    unfolded: Vec<Span>,
}

impl Rows {
    fn key(&self, version: &Version) -> &[u8] {
        &self.pages[version.page as usize][version.offset as usize..][..version.key_len.into()]
    }

    fn row(&self, version: &Version) -> &[u8] {
        let start = version.offset as usize + usize::from(version.key_len);
        &self.pages[version.page as usize][start..][..version.row_len as usize]
    }

    /// Versions are numbered from 1.
    fn chain(&self, newest: u32) -> impl Iterator<Item = &Version> {
        let get = |number: u32| &self.versions[number as usize - 1];
        std::iter::successors(Some(get(newest)), move |version| {
            version.older.map(|older| get(older.get()))
        })
    }

    /// The fewest versions that add up to the row as of `seq`.
    fn needed(&self, newest: u32, seq: SeqNo) -> impl Iterator<Item = &Version> {
        let mut is_whole = false;
        let visible = self.chain(newest).skip_while(move |version| version.seq > seq);
        visible.take_while(move |version| !std::mem::replace(&mut is_whole, version.depth == 0))
    }

    /// Returns the new version's number, and the memory that it took.
    fn push(&mut self, seq: SeqNo, key: &[u8], row: &[u8], is_summary: bool) -> (u32, usize) {
        let len = key.len() + row.len();
        let mut bytes = size_of::<Version>() * 3 / 2;
        if self.pages.last().is_none_or(|page| page.capacity() - page.len() < len) {
            let capacity = self.pages.last().map_or(1 << 10, |page| 2 * page.capacity());
            self.pages.push(Vec::with_capacity(capacity.min(PAGE_BYTES_MAX).max(len)));
        }
        let page = self.pages.len() - 1;
        let offset = self.pages[page].len() as u32;
        self.pages[page].extend_from_slice(key);
        self.pages[page].extend_from_slice(row);

        let number = self.versions.len() as u32 + 1;
        let older = match self.index.entry(IndexKey::new(key)) {
            btree_map::Entry::Occupied(mut newest) => newest.insert(number),
            btree_map::Entry::Vacant(newest) => {
                bytes += INDEX_BYTES_PER_KEY + key.len().saturating_sub(Abbreviation::BYTES);
                newest.insert(number);
                0
            }
        };
        let older_depth =
            older.checked_sub(1).map_or(0, |older| self.versions[older as usize].depth);
        self.versions.push(Version {
            seq,
            older: older.try_into().ok(),
            page: page as u32,
            offset,
            row_len: row.len() as u32,
            key_len: key.len() as u16,
            depth: if is_summary { 0 } else { older_depth.checked_add(1).unwrap_or(1) },
        });
        (number, bytes + len)
    }

    /// A summary is due once the writes since the last one outweigh it, which keeps the cost of
    /// all summaries linear while a collection grows.
    fn summary_if_due(&self, newest: u32, schema: &Schema) -> Decoded<Option<Vec<u8>>> {
        let depth = self.versions[newest as usize - 1].depth;
        if depth < VERSIONS_BETWEEN_SUMMARIES || !depth.is_power_of_two() {
            return Ok(None);
        }
        let weight = |version: &Version| {
            i64::from(version.row_len) * if version.depth == 0 { -1 } else { 1 }
        };
        if self.needed(newest, SeqNo::MAX).map(weight).sum::<i64>() < 0 {
            return Ok(None);
        }
        let (mut cells, mut summary) = (Cells::new(), Vec::new());
        for version in self.needed(newest, SeqNo::MAX) {
            row::decode(self.row(version), &mut cells)?;
        }
        reconcile(&mut cells, None, schema);
        row::encode(&cells, &mut summary);
        Ok(Some(summary))
    }

    fn in_range(&self, range: &KeyRange) -> impl DoubleEndedIterator<Item = u32> {
        self.index
            .range(IndexKey::new(&range.start)..IndexKey::new(&range.end))
            .map(|(_, newest)| *newest)
    }

    /// Copies the row of each key as of `seq`: every write to it, or only what a read needs.
    fn copy(
        &self,
        keys: impl ExactSizeIterator<Item = u32>,
        seq: SeqNo,
        every_write: bool,
    ) -> MemRows {
        let count = keys.len();
        let mut copy = MemRows {
            keys: ByteList::with_capacity(count, count * 24),
            versions: ByteList::with_capacity(count, count * 48),
            version_ends: Vec::with_capacity(count),
        };
        for newest in keys {
            let before = copy.versions.len();
            let push = |version: &Version| copy.versions.push(self.row(version));
            if every_write {
                self.chain(newest)
                    .filter(|version| version.seq <= seq && version.depth > 0)
                    .for_each(push);
            } else {
                self.needed(newest, seq).for_each(push);
            }
            if copy.versions.len() > before {
                copy.keys.push(self.key(&self.versions[newest as usize - 1]));
                copy.version_ends.push(copy.versions.len());
            }
        }
        copy
    }
}

impl Memtable {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            rows: RwLock::default(),
            spans: Mutex::default(),
            has_spans: false.into(),
            bytes: 0.into(),
            first_seq: SeqNo::MAX.0.into(),
            last_seq: 0.into(),
            min_timestamp: Timestamp::MAX.0.into(),
            max_timestamp: Timestamp::MIN.0.into(),
        })
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    pub fn key_count(&self) -> u64 {
        self.rows.read().index.len() as u64
    }

    /// The commits that wrote here, if any did.
    pub fn seqs(&self) -> Option<Range<SeqNo>> {
        let first = SeqNo(self.first_seq.load(Ordering::Acquire));
        (first != SeqNo::MAX).then(|| first..self.last_seq().next())
    }

    pub fn last_seq(&self) -> SeqNo {
        SeqNo(self.last_seq.load(Ordering::Acquire))
    }

    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(self.max_timestamp.load(Ordering::Relaxed))
    }

    /// Known only of a table's own memtables, which are told by [`Self::note_min_timestamp`].
    pub fn min_timestamp(&self) -> Timestamp {
        Timestamp(self.min_timestamp.load(Ordering::Relaxed))
    }

    pub fn note_min_timestamp(&self, timestamp: Timestamp) {
        self.min_timestamp.store(self.min_timestamp().min(timestamp).0, Ordering::Relaxed);
    }

    /// Comes before the inserts of each commit. Like them, it has one caller at a time.
    pub fn begin_commit(&self, seq: SeqNo, max_timestamp: Timestamp) {
        self.last_seq.store(seq.0, Ordering::Release);
        self.max_timestamp.store(self.max_timestamp().max(max_timestamp).0, Ordering::Relaxed);
        if self.seqs().is_none() {
            self.first_seq.store(seq.0, Ordering::Release);
        }
    }

    #[inline]
    pub fn apply(&self, seq: SeqNo, mutation: Mutation, schema: &Schema) -> Decoded<()> {
        match mutation {
            Mutation::Row { key, row } => self.insert_row(seq, key, row, schema)?,
            Mutation::Span(span) => self.insert_span(seq, span),
        }
        Ok(())
    }

    fn insert_row(&self, seq: SeqNo, key: &[u8], row: &[u8], schema: &Schema) -> Decoded<()> {
        let mut rows = self.rows.write();
        let (newest, mut bytes) = rows.push(seq, key, row, false);
        if let Some(summary) = rows.summary_if_due(newest, schema)? {
            bytes += rows.push(seq, key, &summary, true).1;
        }
        self.bytes.store(self.bytes() + bytes, Ordering::Relaxed);
        Ok(())
    }

    fn insert_span(&self, seq: SeqNo, span: Span) {
        let bytes = 3 * (size_of::<Span>() + span.range.start.len() + span.range.end.len());
        self.bytes.store(self.bytes() + bytes, Ordering::Relaxed);
        self.spans.lock().written.push((seq, span));
        self.has_spans.store(true, Ordering::Release);
    }

    /// The view at `seq`, given that every new snapshot sees at least `settled`. Returns nothing
    /// if a later snapshot got here first; the caller then starts again with a newer `seq`.
    pub fn view(self: &Arc<Self>, seq: SeqNo, settled: SeqNo) -> Option<MemtableView> {
        let mut view =
            MemtableView { memtable: self.clone(), seq, pieces: None, unfolded: Vec::new() };
        if self.has_spans.load(Ordering::Acquire) {
            let Spans { written, pieces, folded } = &mut *self.spans.lock();
            if written[..*folded].last().is_some_and(|(last, _)| *last > seq) {
                return None;
            }
            for (written_seq, span) in
                written[*folded..].iter().take_while(|(written, _)| *written <= seq)
            {
                if *written_seq <= settled {
                    Arc::make_mut(pieces)[span.level as usize].insert(span.clone());
                    *folded += 1;
                } else {
                    view.unfolded.push(span.clone());
                }
            }
            view.pieces = Some(pieces.clone());
        }
        Some(view)
    }

    /// Whether `holds` of each write after `seq`, given what it touched and whether it was a span.
    pub fn all_writes_after(
        &self,
        seq: SeqNo,
        mut holds: impl FnMut(&KeyRange, bool) -> bool,
    ) -> bool {
        let (rows, spans) = (self.rows.read(), self.spans.lock());
        let mut later_rows = rows.versions.iter().rev().take_while(|version| version.seq > seq);
        let mut later_spans = spans.written.iter().rev().take_while(|(written, _)| *written > seq);
        later_rows.all(|version| holds(&KeyRange::only(rows.key(version)), false))
            && later_spans.all(|(_, span)| holds(&span.range, true))
    }

    /// False if a write after `seq` may have changed what a read of `range` finds.
    pub fn is_unchanged(&self, range: &KeyRange, seq: SeqNo) -> bool {
        if self.last_seq() <= seq {
            return true;
        }
        if self.spans.lock().written.last().is_some_and(|(written, _)| *written > seq) {
            return false;
        }
        let rows = self.rows.read();
        let older = rows.versions.partition_point(|version| version.seq <= seq);
        rows.in_range(range).all(|newest| newest as usize <= older)
    }
}

impl MemtableView {
    /// Covered ones too.
    pub fn spans_as_written(&self) -> Vec<Span> {
        let spans = self.memtable.spans.lock();
        let visible = spans.written.iter().take_while(|(seq, _)| *seq <= self.seq);
        visible.map(|(_, span)| span.clone()).collect()
    }

    pub fn has_spans(&self) -> bool {
        self.pieces.is_some()
    }

    /// Copies the first `limit` keys of `range`, or the last, and narrows `range` to leave out
    /// the rest.
    pub fn read(
        &self,
        range: &mut KeyRange,
        reversed: bool,
        limit: usize,
        every_write: bool,
    ) -> MemRows {
        let rows = self.memtable.rows.read();
        let mut keys: smallvec::SmallVec<[u32; 32]> = match reversed {
            false => rows.in_range(range).take(limit + 1).collect(),
            true => rows.in_range(range).rev().take(limit + 1).collect(),
        };
        if let Some(left_out) = keys.get(limit) {
            let key = rows.key(&rows.versions[*left_out as usize - 1]);
            match reversed {
                false => range.end_no_later_than(key),
                true => range.start_no_earlier_than(&key::after(key)),
            }
            keys.pop();
        }
        if reversed {
            keys.reverse();
        }
        rows.copy(keys.iter().copied(), self.seq, every_write)
    }

    pub fn read_key(&self, key: &[u8], every_write: bool) -> Option<MemRows> {
        self.memtable.seqs()?;
        let rows = self.memtable.rows.read();
        let newest = *rows.index.get(&IndexKey::new(key))?;
        Some(rows.copy([newest].into_iter(), self.seq, every_write))
            .filter(|copy| copy.keys.len() > 0)
    }

    /// Narrows `range` to hold at most `limit` pieces of each level.
    pub fn limit_spans(&self, range: &mut KeyRange, reversed: bool, limit: usize) {
        for pieces in self.pieces.iter().flat_map(|levels| levels.iter()) {
            let within = range.clone();
            let mut overlapping =
                pieces.reaching(&within).filter(|piece| piece.range.overlaps(&within));
            if !reversed && let Some(left_out) = overlapping.nth(limit) {
                range.end_no_later_than(&left_out.range.start);
            } else if reversed && let Some(left_out) = overlapping.nth_back(limit) {
                range.start_no_earlier_than(&left_out.range.end);
            }
        }
    }

    /// Whether a span that was written here is still there, with no part of it covered.
    pub fn keeps_whole(&self, span: &Span) -> bool {
        let level = self.pieces.as_ref().map(|levels| &levels[span.level as usize]);
        level.is_some_and(|pieces| {
            pieces.reaching(&span.range).take(2).any(|piece| piece.includes(span))
        })
    }

    pub fn spans_reaching(&self, range: &KeyRange, spans: &mut Vec<Span>) {
        for pieces in self.pieces.iter().flat_map(|levels| levels.iter()) {
            spans.extend(pieces.reaching(range).cloned());
        }
        spans.extend(self.unfolded.iter().filter(|span| span.reaches(range)).cloned());
    }
}
