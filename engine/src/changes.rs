//! What a commit will do to one table: a log record while that is small, and else segments.

use std::sync::Arc;

use crate::cell::{Cell, Cells};
use crate::chunk_file::UnlistedFile;
use crate::engine::Core;
use crate::error::{Error, Result};
use crate::key::{KEY_BYTES_MAX, KeyRange};
use crate::log::PREFIX_BYTES;
use crate::memtable::Memtable;
use crate::mutation::{self, Mutation};
use crate::reconcile::take_deleted;
use crate::row::{self, Base};
use crate::segment::{Segment, SegmentEntry, SegmentWriter};
use crate::sorter::Sorter;
use crate::sources::Sources;
use crate::span::{Covers, Span};
use crate::table::Table;
use crate::tally::Counts;
use crate::time::{SeqNo, Timestamp};

pub(crate) struct Changes<'a> {
    pub core: &'a Arc<Core>,
    pub table: &'a Arc<Table>,
    /// Mutations, after room for the log's prefix.
    pub record: Vec<u8>,
    /// Of the record.
    pub min_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    pub mutations: usize,
    pub tombstones: Counts,
    /// What no longer fitted in the record.
    overflow: Option<Box<Overflow>>,
    pub segments: Vec<NewSegment>,
    /// Whether other members have agreed to the cause of these changes to a view, so that it cannot
    /// be refused. A row whose key would be too long is then left out.
    pub is_agreed: bool,
}

pub(crate) struct Overflow {
    rows: Sorter,
    spans: Vec<Span>,
}

/// A segment that the manifest does not list yet.
pub(crate) struct NewSegment {
    pub file: UnlistedFile,
    pub segment: Arc<Segment>,
}

impl NewSegment {
    pub fn open(core: &Core, table: &Table, file: UnlistedFile, time_offset: Base) -> Result<Self> {
        let entry = SegmentEntry { id: file.id, time_offset, supersedes_since: None };
        Self::open_as(core, table, file, entry)
    }

    pub fn open_as(
        core: &Core,
        table: &Table,
        file: UnlistedFile,
        entry: SegmentEntry,
    ) -> Result<Self> {
        let segment = Segment::open(&core.directory, entry, &table.schema, &core.cache)?;
        Ok(Self { file, segment })
    }
}

pub(crate) fn check_key(key: &[u8]) -> Result<()> {
    match key.len() {
        ..=KEY_BYTES_MAX => Ok(()),
        len => Err(Error::LimitExceeded(format!(
            "the primary key takes {len} bytes; the limit is {KEY_BYTES_MAX}"
        ))),
    }
}

impl<'a> Changes<'a> {
    /// Only the capacity of `record` is used.
    pub fn new(core: &'a Arc<Core>, table: &'a Arc<Table>, mut record: Vec<u8>) -> Self {
        record.clear();
        record.resize(PREFIX_BYTES, 0);
        Self {
            core,
            table,
            record,
            min_timestamp: Timestamp::MAX,
            max_timestamp: Timestamp::MIN,
            mutations: 0,
            tombstones: Counts::default(),
            overflow: None,
            segments: Vec::new(),
            is_agreed: false,
        }
    }

    pub fn body(&self) -> &[u8] {
        &self.record[PREFIX_BYTES..]
    }

    /// No cell or span in it has a lower timestamp.
    pub fn oldest(&self) -> Timestamp {
        let stored = self.segments.iter().map(|new| new.segment.summary.min_timestamp);
        stored.fold(self.min_timestamp, Timestamp::min)
    }

    pub fn fits_log(&self) -> bool {
        self.overflow.is_none() && self.segments.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.fits_log() && self.body().is_empty()
    }

    #[inline]
    pub fn put(&mut self, key: &[u8], cells: &[Cell]) -> Result<()> {
        check_key(key)?;
        if cells.is_empty() {
            return Ok(());
        }
        self.tombstones.add_written(&self.table.schema, cells);
        mutation::encode_row(self.table.id, key, cells, &mut self.record);
        self.note_mutation(cells.iter().map(|cell| cell.timestamp))
    }

    pub fn put_span(&mut self, span: &Span) -> Result<()> {
        check_key(&span.range.start)?;
        self.tombstones.add(span.level.kind(), Some(span.deletion.cause), 1);
        mutation::encode_span(self.table.id, span, &mut self.record);
        self.note_mutation([span.deletion.timestamp])
    }

    #[inline]
    fn note_mutation(&mut self, timestamps: impl IntoIterator<Item = Timestamp>) -> Result<()> {
        self.mutations += 1;
        for timestamp in timestamps {
            self.min_timestamp = self.min_timestamp.min(timestamp);
            self.max_timestamp = self.max_timestamp.max(timestamp);
        }
        if self.body().len() > self.core.budget.logged_commit_bytes {
            self.move_to_overflow()?;
        }
        Ok(())
    }

    fn move_to_overflow(&mut self) -> Result<()> {
        let overflow = self.overflow.get_or_insert_with(|| Overflow::new(self.core).into());
        overflow.add(&self.record[PREFIX_BYTES..])?;
        self.record.truncate(PREFIX_BYTES);
        Ok(())
    }

    /// Leaves nothing but the record and segments.
    #[inline]
    pub fn settle(&mut self) -> Result<()> {
        if self.overflow.is_some() { self.move_to_segment() } else { Ok(()) }
    }

    /// Leaves nothing but segments.
    pub fn move_to_segment(&mut self) -> Result<()> {
        if self.overflow.is_none() && self.body().is_empty() {
            return Ok(());
        }
        self.move_to_overflow()?;
        let overflow = self.overflow.take().expect("it was just filled");
        self.segments.extend(overflow.into_segments(self.core, self.table)?);
        Ok(())
    }

    /// The changes alone, to be read.
    pub fn sources(&mut self) -> Result<Sources> {
        self.settle()?;
        let memtable = Memtable::new();
        memtable.begin_commit(SeqNo::FIRST, self.max_timestamp);
        for mutation in mutation::decode(self.body()) {
            memtable.apply(SeqNo::FIRST, mutation?.1, &self.table.schema)?;
        }
        Ok(Sources::uncommitted(self.table, &memtable, &self.segments))
    }

    pub fn hides_own_value(&mut self) -> Result<bool> {
        let sources = self.sources()?;
        let mut hides = false;
        sources.for_each_version(KeyRange::all(), |_, cells, cover| {
            hides |=
                take_deleted(cells, cover, &sources.schema).iter().any(|cell| !cell.is_deleted());
            Ok(())
        })?;
        Ok(hides)
    }
}

impl Overflow {
    pub fn new(core: &Arc<Core>) -> Self {
        Self { rows: Sorter::new(core.clone()), spans: Vec::new() }
    }

    pub fn add(&mut self, mutations: &[u8]) -> Result<()> {
        for mutation in mutation::decode(mutations) {
            match mutation?.1 {
                Mutation::Row { key, row } => self.rows.push(key, row)?,
                Mutation::Span(span) => self.spans.push(span),
            }
        }
        Ok(())
    }

    pub fn into_segments(self, core: &Core, table: &Table) -> Result<Vec<NewSegment>> {
        let files = core.blocking(|| self.write(core, table))?.into_iter();
        files.map(|file| NewSegment::open(core, table, file, Base::default())).collect()
    }

    /// What the commit both writes and deletes goes in a second segment, for `UNDELETE` to find.
    fn write(self, core: &Core, table: &Table) -> Result<Vec<UnlistedFile>> {
        let Self { rows, spans } = self;
        let (schema, covers) = (&table.schema, Covers::new(&spans, &KeyRange::all()));
        let create = || SegmentWriter::create(&core.directory, schema, table.block_rows);
        let (mut segment, mut beneath) = (create()?, None);
        let join = |_: &[u8], row: &mut Vec<u8>, later: &[u8]| {
            let (earlier, mut cells) = (std::mem::take(row), Cells::new());
            row::decode(&earlier, &mut cells).and_then(|()| row::decode(later, &mut cells))?;
            let deleted = take_deleted(&mut cells, None, schema);
            cells.extend(deleted);
            row::encode(&cells, row);
            Ok(())
        };
        rows.finish(join, |key, row| {
            let mut cells = Cells::new();
            row::decode(row, &mut cells)?;
            let deleted = take_deleted(&mut cells, None, schema);
            if !deleted.is_empty() {
                match &mut beneath {
                    Some(beneath) => beneath,
                    None => beneath.insert(create()?),
                }
                .push_row(key, &deleted)?;
            }
            segment.push_row(key, &cells)
        })?;
        covers.pieces.into_iter().try_for_each(|piece| segment.push_span(piece))?;
        [segment].into_iter().chain(beneath).filter_map(|it| it.finish().transpose()).collect()
    }
}

/// The keys that some mutations and segments touch; for a segment, more than those.
pub(crate) fn touched<'a>(
    body: &'a [u8],
    segments: &'a [NewSegment],
) -> impl Iterator<Item = KeyRange> + 'a {
    let written = mutation::decode(body).flatten().map(|(_, mutation)| match mutation {
        Mutation::Row { key, .. } => KeyRange::only(key),
        Mutation::Span(span) => span.range,
    });
    let stored = segments.iter().flat_map(|NewSegment { segment, .. }| {
        let pages = segment.span_pages.iter().flatten().map(|page| page.range.clone());
        segment.blocks.iter().map(|block| block.range.clone()).chain(pages)
    });
    written.chain(stored)
}
