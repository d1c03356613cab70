//! Making the changes to some tables real at one moment: as one log record, or as segments in one
//! switch of the manifest.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::cell::{Cell, Cells};
use crate::changes::Changes;
use crate::engine::Core;
use crate::error::Result;
use crate::key::KeyRange;
use crate::log::PREFIX_BYTES;
use crate::memtable::Memtable;
use crate::mutation::{self, Mutation};
use crate::row;
use crate::scan::{self, Hint};
use crate::schema::ColumnSet;
use crate::span::Level;
use crate::switch::FileChange;
use crate::table::Table;
use crate::time::{SeqNo, Timestamp};
use crate::write::TableWrite;

#[inline]
pub(crate) fn apply(
    core: &Core,
    tables: &mut [TableWrite],
    last_timestamp: Timestamp,
) -> Result<SeqNo> {
    if tables.iter().all(|table| table.changes.is_empty()) {
        // What this write read must be durable before its caller acts on it.
        return Ok(core.log.appended());
    }
    let bytes: usize = tables.iter().map(|table| table.changes.body().len()).sum();
    if bytes <= core.budget.logged_commit_bytes
        && tables.iter().all(|table| table.changes.fits_log())
    {
        core.reserve.lend(|| {
            check_room(core, tables)?;
            as_record(core, tables, last_timestamp)
        })
    } else {
        core.blocking(|| as_segments(core, tables))
    }
}

#[inline]
fn check_room(core: &Core, tables: &[TableWrite]) -> Result<()> {
    match core.reserve.is_spent() {
        true => core.blocking(|| core.reserve.admit(only_deletes(tables))),
        false => Ok(()),
    }
}

fn only_deletes(tables: &[TableWrite]) -> bool {
    let is_delete = |mutation| match mutation {
        Mutation::Span(_) => true,
        Mutation::Row { row, .. } => {
            let mut cells = Cells::new();
            row::decode(row, &mut cells).is_ok() && cells.iter().all(Cell::is_deleted)
        }
    };
    let mut bases = tables.iter().map(|held| &held.changes).filter(|it| it.table.view.is_none());
    bases.all(|changes| {
        changes.segments.iter().all(|new| new.segment.summary.rows == 0)
            && mutation::decode(changes.body()).flatten().all(|(_, mutation)| is_delete(mutation))
    })
}

/// One table's share of a record.
struct Share<'a> {
    table: &'a Table,
    memtable: Arc<Memtable>,
    bytes_before: usize,
    len: usize,
    max_timestamp: Timestamp,
    /// Whether it is one mutation, with the highest timestamp in the table.
    covers_all: bool,
}

#[inline]
fn as_record(core: &Core, tables: &mut [TableWrite], last_timestamp: Timestamp) -> Result<SeqNo> {
    let mut shares = SmallVec::<[Share; 2]>::new();
    for held in tables.iter_mut().filter(|held| !held.changes.is_empty()) {
        let Changes { table, min_timestamp, max_timestamp, mutations, .. } = held.changes;
        held.note_late_writes()?;
        let memtable = table.contents.read().active.clone();
        memtable.note_min_timestamp(min_timestamp);
        let outranks = |before: crate::Snapshot| before.max_timestamp() < max_timestamp;
        shares.push(Share {
            table,
            bytes_before: memtable.bytes(),
            memtable,
            len: held.changes.body().len(),
            max_timestamp,
            covers_all: held.before.take().is_some_and(outranks) && mutations == 1,
        });
    }
    let (first, others) = tables.split_first_mut().expect("some table has changes");
    let record = &mut first.changes.record;
    let own_bytes = record.len();
    others.iter().for_each(|other| record.extend_from_slice(&other.changes.record[PREFIX_BYTES..]));
    let appended = core.log.append(record, last_timestamp, |seq, mut rest| {
        for Share { table, memtable, len, max_timestamp, covers_all, .. } in &shares {
            let body;
            (body, rest) = rest.split_at(*len);
            memtable.begin_commit(seq, *max_timestamp);
            for mutation in mutation::decode(body) {
                memtable.apply(seq, mutation?.1, &table.schema)?;
            }
            update_hints(table, seq, body, *covers_all)?;
        }
        Ok(())
    });
    // It may be tried again.
    let seq = appended.inspect_err(|_| record.truncate(own_bytes))?;
    for share in &shares {
        core.note_memtable_growth(share.bytes_before, share.memtable.bytes());
    }
    Ok(seq)
}

fn as_segments(core: &Core, tables: &mut [TableWrite]) -> Result<SeqNo> {
    tables.iter_mut().try_for_each(|held| held.changes.move_to_segment())?;
    check_room(core, tables)?;
    // No crash may keep this and lose a commit from before it.
    let seq = core.log.appended();
    core.log.sync_through(seq)?;
    let mut changes = Vec::new();
    for held in tables.iter_mut().filter(|held| !held.changes.is_empty()) {
        held.note_late_writes()?;
        let segments = std::mem::take(&mut held.changes.segments);
        let change = FileChange {
            segments,
            changes_reads: true,
            visible_from: seq,
            ..FileChange::default()
        };
        changes.push((held.changes.table, change));
    }
    core.change_files(changes).map(|()| seq)
}

#[inline]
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
