//! One commit to one table.

use std::sync::Arc;

use parking_lot::MutexGuard;

use crate::catalog::FileChange;
use crate::cell::{self, Cause, Cell, Cells, Deletion};
use crate::chunk_file::UnlistedFile;
use crate::engine::Core;
use crate::error::{Error, Result};
use crate::key::{KEY_BYTES_MAX, KeyRange};
use crate::log::PREFIX_BYTES;
use crate::memtable::Memtable;
use crate::mutation::{self, Mutation};
use crate::reconcile::reconcile;
use crate::row::{self, Base};
use crate::scan::{self, Hint};
use crate::schema::{ColumnId, ColumnSet, Schema};
use crate::segment::{SegmentEntry, SegmentWriter};
use crate::snapshot::Snapshot;
use crate::sorter::Sorter;
use crate::sources::{Purpose, Walk};
use crate::span::{Covers, Level, Span};
use crate::table::{Table, Writer};
use crate::tally::Counts;
use crate::time::{SeqNo, Timestamp};

const KEPT_RECORD_BYTES_MAX: usize = 64 << 10;

/// Collects changes and applies them all or, if dropped, none. No other write to the table can
/// begin meanwhile, so what this one reads stays true until it commits.
pub struct Write<'a> {
    core: &'a Arc<Core>,
    table: &'a Arc<Table>,
    pub(crate) writer: MutexGuard<'a, Writer>,
    /// The default timestamp and the server time of this commit.
    pub base: Base,
    before: Option<Snapshot>,
    max_timestamp: Timestamp,
    written: Counts,
    mutations: usize,
    /// What no longer fitted in a log record.
    overflow: Option<Box<Overflow>>,
}

struct Overflow {
    rows: Sorter,
    spans: Vec<Span>,
}

/// A commit that is applied but may not yet be durable.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Commit {
    pub seq: SeqNo,
    pub tombstones: Counts,
}

pub(crate) fn check_key(key: &[u8]) -> Result<()> {
    match key.len() {
        ..=KEY_BYTES_MAX => Ok(()),
        len => Err(Error::LimitExceeded(format!(
            "the primary key takes {len} bytes; the limit is {KEY_BYTES_MAX}"
        ))),
    }
}

impl<'a> Write<'a> {
    pub(crate) fn begin(core: &'a Arc<Core>, table: &'a Arc<Table>) -> Result<Self> {
        core.wait_for_room(table)?;
        let mut writer =
            table.writer.try_lock().unwrap_or_else(|| core.blocking(|| table.writer.lock()));
        table.check_exists(&writer)?;
        writer.record.clear();
        writer.record.resize(PREFIX_BYTES, 0);
        let base = core.next_base();
        Ok(Self {
            core,
            table,
            writer,
            base,
            before: None,
            max_timestamp: Timestamp::MIN,
            written: Counts::default(),
            mutations: 0,
            overflow: None,
        })
    }

    /// The table with every earlier commit, durable yet or not, and without this one.
    pub fn snapshot(&mut self) -> &Snapshot {
        let Self { core, table, base, .. } = self;
        self.before
            .get_or_insert_with(|| core.snapshot_at(table, core.log.appended(), base.written_at))
    }

    pub fn put(&mut self, key: &[u8], cells: &[Cell]) -> Result<()> {
        check_key(key)?;
        let timestamps = || cells.iter().map(|cell| cell.timestamp);
        let Some(max_timestamp) = timestamps().max() else { return Ok(()) };
        self.max_timestamp = self.max_timestamp.max(max_timestamp);
        if let Some(late_writes) = &mut self.writer.late_writes {
            late_writes.note(key, timestamps().fold(max_timestamp, Timestamp::min));
        }
        self.written.add_written(&self.table.schema, cells);
        mutation::encode_row(self.table.id, key, cells, &mut self.writer.record);
        self.note_mutation()
    }

    /// Like [`Self::put`], and returns whether the tombstones end a live row.
    pub fn delete(&mut self, key: &[u8], tombstones: &[Cell]) -> Result<bool> {
        self.put(key, tombstones)?;
        let snapshot = self.snapshot();
        if let [Cell { column: ColumnId::ROW, timestamp, .. }] = tombstones
            && *timestamp >= snapshot.max_timestamp()
            && let Some(found) = snapshot.read_plain_row(key, &snapshot.table.no_columns)?
        {
            return Ok(found.rows > 0);
        }
        let ends_row = snapshot.sources.with_row(key, |before, cover| {
            cell::is_live(before, snapshot.now) && {
                let mut after: Cells = before.iter().chain(tombstones).copied().collect();
                reconcile(&mut after, cover, snapshot.schema());
                !cell::is_live(&after, snapshot.now)
            }
        })?;
        Ok(ends_row && (!snapshot.schema().is_static_key(key) || snapshot.shows_static_row(key)?))
    }

    /// Returns how many live rows the tombstone hides.
    pub fn delete_span(
        &mut self,
        level: Level,
        range: KeyRange,
        timestamp: Timestamp,
    ) -> Result<u64> {
        if range.is_empty() {
            return Ok(0);
        }
        check_key(&range.start)?;
        let deletion = Deletion { timestamp, at: self.base.written_at, cause: Cause::Delete };
        let span = Span { level, range, deletion };
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.written.add(level.kind(), Some(deletion.cause), 1);
        mutation::encode_span(self.table.id, &span, &mut self.writer.record);
        self.note_mutation()?;

        let core = self.core;
        let snapshot = self.snapshot();
        let mut hidden = core.count_rows(snapshot.keys_in(span.range.clone()))?;
        if hidden > 0 && snapshot.max_timestamp() > timestamp {
            let mut after = snapshot.clone();
            let range = span.range.clone();
            after.sources.proposed = Some(Box::new(span));
            hidden = core.blocking(|| count_lost_rows(snapshot, &after, &range))?;
        }
        Ok(hidden)
    }

    /// The tombstones that a commit would make now.
    pub fn tombstones(&self) -> Counts {
        self.written
    }

    fn note_mutation(&mut self) -> Result<()> {
        self.mutations += 1;
        if self.writer.record.len() - PREFIX_BYTES > self.core.budget.logged_commit_bytes {
            self.move_to_overflow()
        } else {
            Ok(())
        }
    }

    fn move_to_overflow(&mut self) -> Result<()> {
        let overflow = self.overflow.get_or_insert_with(|| {
            Box::new(Overflow { rows: Sorter::new(self.core.clone()), spans: Vec::new() })
        });
        for mutation in mutation::decode(&self.writer.record[PREFIX_BYTES..]) {
            match mutation?.1 {
                Mutation::Row { key, row } => overflow.rows.push(key, row)?,
                Mutation::Span(span) => overflow.spans.push(span),
            }
        }
        self.writer.record.truncate(PREFIX_BYTES);
        Ok(())
    }

    fn commit_overflow(&mut self) -> Result<SeqNo> {
        self.move_to_overflow()?;
        let Overflow { rows, spans } = *self.overflow.take().expect("it was just filled");
        let (schema, covers) = (&self.table.schema, Covers::new(&spans, &KeyRange::all()));
        let mut segment =
            SegmentWriter::create(&self.core.directory, schema, self.table.block_rows)?;
        let join = |_: &[u8], row: &mut Vec<u8>, later: &[u8]| {
            let (earlier, mut cells) = (std::mem::take(row), Cells::new());
            row::decode(&earlier, &mut cells).and_then(|()| row::decode(later, &mut cells))?;
            reconcile(&mut cells, None, schema);
            row::encode(&cells, row);
            Ok(())
        };
        rows.finish(join, |key, row| {
            let mut cells = Cells::new();
            row::decode(row, &mut cells)?;
            reconcile(&mut cells, None, schema);
            segment.push_row(key, &cells)
        })?;
        covers.pieces.into_iter().try_for_each(|piece| segment.push_span(piece))?;
        self.commit_segment(segment.finish()?, Base::default())
    }

    /// Commits a segment in place of a log record.
    pub(crate) fn commit_segment(
        &mut self,
        file: Option<UnlistedFile>,
        time_offset: Base,
    ) -> Result<SeqNo> {
        // No crash may keep this and lose a commit from before it.
        let seq = self.core.log.appended();
        self.core.log.sync_through(seq)?;
        let segment = file.map(|file| (SegmentEntry { id: file.id, time_offset }, file));
        let change =
            FileChange { segment, changes_reads: true, visible_from: seq, ..FileChange::default() };
        self.core.change_files(self.table, change).map(|()| seq)
    }

    pub fn commit(mut self) -> Result<Commit> {
        let Self { core, table, max_timestamp, written: tombstones, .. } = self;
        if self.overflow.is_some() {
            return Ok(Commit { seq: core.blocking(|| self.commit_overflow())?, tombstones });
        }
        let record = &mut self.writer.record;
        if record.len() == PREFIX_BYTES {
            // What this write read must be durable before its caller acts on it.
            return Ok(Commit { seq: core.log.appended(), tombstones });
        }
        let covers_all = self.mutations == 1
            && self.before.take().is_some_and(|before| before.max_timestamp() < max_timestamp);
        let memtable = table.contents.read().active.clone();
        let bytes_before = memtable.bytes();
        let seq = core.log.append(record, self.base.timestamp, |seq, body| {
            memtable.begin_commit(seq, max_timestamp);
            for mutation in mutation::decode(body) {
                apply(&memtable, &table.schema, seq, mutation?.1)?;
            }
            update_hints(table, seq, body, covers_all)
        })?;
        core.note_memtable_growth(bytes_before, memtable.bytes());
        Ok(Commit { seq, tombstones })
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        if self.writer.record.capacity() > KEPT_RECORD_BYTES_MAX {
            self.writer.record = Vec::new();
        }
    }
}

/// How many rows in `range` a tombstone takes away, when some may outrank it.
fn count_lost_rows(before: &Snapshot, after: &Snapshot, range: &KeyRange) -> Result<u64> {
    let count = |snapshot: &Snapshot| snapshot.keys_in(range.clone()).count_rows();
    let mut lost = count(before)? - count(after)?;
    if before.schema().has_statics() {
        // A static row that shows once its partition's rows are gone is not one of them.
        let mut walk = Walk::new(range.clone(), false, Purpose::Read);
        while let Some(gathered) = walk.next_window(&before.sources)? {
            gathered.for_each_row(|key, _| {
                let shows = |snapshot: &Snapshot| snapshot.shows_static_row(key);
                lost += u64::from(
                    before.schema().is_static_key(key) && shows(after)? && !shows(before)?,
                );
                Ok(())
            })?;
        }
    }
    Ok(lost)
}

pub(crate) fn apply(
    memtable: &Memtable,
    schema: &Schema,
    seq: SeqNo,
    mutation: Mutation,
) -> Result<()> {
    match mutation {
        Mutation::Row { key, row } => memtable.insert_row(seq, key, row, schema)?,
        Mutation::Span(span) => memtable.insert_span(seq, span),
    }
    Ok(())
}

/// `covers_all` says that the commit is one mutation, with the highest timestamp in the table.
fn update_hints(table: &Table, seq: SeqNo, body: &[u8], covers_all: bool) -> Result<()> {
    let mut hints = table.hints.lock();
    for mutation in mutation::decode(if hints.is_empty() { &[] } else { body }) {
        match mutation?.1 {
            Mutation::Row { key, .. } => {
                hints.note_write(&KeyRange::only(key), false);
            }
            // Deleting ever longer prefixes of a queue would otherwise end its hint each time. A
            // partition tombstone is left out, since a wider piece can start at the same key.
            Mutation::Span(span) => {
                if hints.note_write(&span.range, true)
                    && covers_all
                    && span.level != Level::Partition
                {
                    let (range, tally) = (span.range.clone(), scan::tally_of(&span, &table.schema));
                    let hint =
                        Hint { core: range.clone(), range, tally, seq, time: span.deletion.at };
                    hints.insert(hint, &ColumnSet::default());
                }
            }
        }
    }
    Ok(())
}
