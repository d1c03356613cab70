//! One statement's changes, to one table or several.

use std::sync::Arc;

use parking_lot::MutexGuard;
use smallvec::SmallVec;

use crate::cell::{self, Cause, Cell, Cells, Deletion};
use crate::changes::{self, Changes};
use crate::claims::check_intervals;
use crate::commit;
use crate::engine::Core;
use crate::error::Result;
use crate::key::KeyRange;
use crate::load::SortedLoad;
use crate::reconcile::reconcile;
use crate::replication::{self, Delivery, Peers};
use crate::row::Base;
use crate::schema::ColumnId;
use crate::snapshot::Snapshot;
use crate::span::{Level, Span};
use crate::table::{Table, Writer};
use crate::tally::Counts;
use crate::time::{SeqNo, Timestamp};
use crate::transaction::Transaction;

const KEPT_RECORD_BYTES_MAX: usize = 64 << 10;

/// Collects changes and applies them all or, if dropped, none. No other write to its tables can
/// begin meanwhile, so what this one reads stays true until it commits.
pub struct Write<'a> {
    core: &'a Arc<Core>,
    transaction: Option<&'a Transaction>,
    tables: SmallVec<[TableWrite<'a>; 1]>,
    /// The last default timestamp that it was given.
    last_timestamp: Timestamp,
    peers: Option<Arc<dyn Peers>>,
}

/// A write's hold on one table.
pub struct TableWrite<'a> {
    pub(crate) changes: Changes<'a>,
    pub(crate) writer: MutexGuard<'a, Writer>,
    transaction: Option<&'a Transaction>,
    /// The default timestamp and the server time. In a transaction the timestamp is provisional.
    pub base: Base,
    /// A timestamp that no other write has, and never a provisional one.
    pub epoch: Timestamp,
    pub(crate) before: Option<Snapshot>,
    /// The highest timestamp that was committed before, once there is a snapshot.
    max_committed: Timestamp,
}

/// A commit that is applied but may not yet be durable.
#[derive(Default)]
#[must_use]
pub struct Commit {
    pub seq: SeqNo,
    pub tombstones: Counts,
    /// In a replica set, for [`Peers::confirm`].
    pub delivery: Option<Delivery>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Origin,
    Replica,
    Rehearsal,
}

impl<'a> Write<'a> {
    /// Reserves a default timestamp for each of so many `statements`.
    pub(crate) fn begin(
        core: &'a Arc<Core>,
        tables: impl IntoIterator<Item = &'a Arc<Table>>,
        transaction: Option<&'a Transaction>,
        statements: u64,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<Self> {
        let peers = core.peers()?;
        let mut tables: SmallVec<[_; 1]> = tables.into_iter().collect();
        tables.sort_unstable_by_key(|table| table.lock_rank());
        tables.dedup_by(|left, right| Arc::ptr_eq(left, right));
        tables.iter().try_for_each(|table| core.wait_for_room(table))?;
        let mut held = SmallVec::<[_; 1]>::new();
        for table in tables {
            held.push(TableWrite::hold(core, table, transaction, go_on)?);
        }
        let base = core.next_base(statements);
        if let Some(transaction) = transaction.filter(|_| peers.is_some()) {
            core.set.note_writing(transaction.id, base.written_at);
        }
        let timestamp = transaction.map_or(base.timestamp, Transaction::next_timestamp);
        for table in &mut held {
            (table.base, table.epoch) = (Base { timestamp, ..base }, base.timestamp);
        }
        let last_timestamp = base.timestamp.offset(2 * (statements as i64 - 1));
        Ok(Self { core, transaction, tables: held, last_timestamp, peers })
    }

    /// `table` is one of those that it began with.
    #[inline]
    pub fn of(&mut self, table: &Table) -> &mut TableWrite<'a> {
        let held = self.tables.iter_mut().find(|held| held.changes.table.id == table.id);
        held.expect("the write began with this table")
    }

    /// The tombstones that a commit would make now, apart from those in views.
    pub fn tombstones(&self) -> Counts {
        let mut counts = Counts::default();
        self.tables.iter().for_each(|table| counts += table.changes.tombstones);
        counts
    }

    /// Whether one of its tombstones hides one of its values.
    pub fn hides_own_value(&mut self) -> Result<bool> {
        let mut hides = false;
        for table in &mut self.tables {
            hides = hides || table.changes.hides_own_value()?;
        }
        Ok(hides)
    }

    /// Commits, or adds the changes to the transaction. Fails with [`crate::Error::Claimed`], and
    /// changes nothing, if another transaction has read and written one of the same rows.
    #[inline]
    pub fn commit(mut self) -> Result<Commit> {
        let (core, tombstones) = (self.core, self.tombstones());
        self.tables.iter_mut().try_for_each(|table| table.changes.settle())?;
        let Some(transaction) = self.transaction else {
            for TableWrite { changes, .. } in &self.tables {
                let touched = changes::touched(changes.body(), &changes.segments);
                core.claims.check(changes.table.id, touched, None)?;
            }
            return self.apply();
        };
        for table in &mut self.tables {
            table.changes.note_pending(transaction);
            table.note_late_writes()?;
        }
        transaction.stage(&mut self.tables)?;
        // What this write read must be durable before its caller acts on it.
        let has_read = self.tables.iter().any(|table| table.before.is_some());
        Ok(Commit {
            seq: if has_read { core.log.appended() } else { SeqNo::default() },
            tombstones,
            delivery: None,
        })
    }

    /// Commits, with no regard for claims.
    #[inline]
    pub(crate) fn apply(self) -> Result<Commit> {
        self.apply_as(Role::Origin)
    }

    /// The same for changes that another member has accepted.
    pub(crate) fn apply_from_peer(self) -> Result<SeqNo> {
        self.apply_as(Role::Replica).map(|commit| commit.seq)
    }

    /// What a commit would report, views included. It changes nothing.
    pub fn rehearse(self) -> Result<Commit> {
        self.apply_as(Role::Rehearsal)
    }

    #[inline]
    fn apply_as(mut self, role: Role) -> Result<Commit> {
        let (core, last_timestamp) = (self.core, self.last_timestamp);
        let peers = self.peers.take().filter(|_| role == Role::Origin);
        let outgoing = match peers {
            Some(_) => replication::outgoing(&mut self.tables, last_timestamp)?,
            None => None,
        };
        let finish = |tables: &mut [TableWrite]| {
            let mut commit = Commit::default();
            tables.iter().for_each(|table| commit.tombstones += table.changes.tombstones);
            if role != Role::Rehearsal {
                commit.seq = commit::apply(core, tables, last_timestamp)?;
                commit.delivery = peers.zip(outgoing).map(|(peers, outgoing)| peers.send(outgoing));
            }
            Ok(commit)
        };
        if self.tables.iter().all(|table| !table.writer.has_views) {
            return finish(&mut self.tables);
        }
        let catalog = core.catalog.load_full();
        let mut tables: Vec<TableWrite> = self.tables.into_iter().collect();
        // Views are locked only under their base's lock, so in any order.
        for index in 0..tables.len() {
            let base = &mut tables[index];
            if base.writer.has_views && !base.changes.is_empty() {
                let (changes, time) = (base.changes.sources()?, base.base);
                let views = catalog.views_of(base.changes.table).iter();
                let views = views.map(|view| TableWrite::hold(core, view, None, &|| Ok(())));
                let mut views = views.collect::<Result<Vec<_>>>()?;
                let mut targets: Vec<_> = views.iter_mut().map(|view| &mut view.changes).collect();
                targets.iter_mut().for_each(|view| view.is_agreed = role == Role::Replica);
                crate::view::derive(base.snapshot()?, &changes, &mut targets, time)?;
                tables.append(&mut views);
            }
        }
        finish(&mut tables)
    }
}

impl<'a> TableWrite<'a> {
    #[inline]
    fn hold(
        core: &'a Arc<Core>,
        table: &'a Arc<Table>,
        transaction: Option<&'a Transaction>,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<Self> {
        let wait = || {
            let mut attempts =
                check_intervals().map(|interval| table.writer.try_lock_for(interval));
            attempts.find_map(|held| go_on().map(|()| held).transpose()).expect("they never end")
        };
        let mut writer = table.writer.try_lock().map_or_else(|| core.blocking(wait), Ok)?;
        table.check_current()?;
        Ok(Self {
            changes: Changes::new(core, table, std::mem::take(&mut writer.record)),
            writer,
            transaction,
            base: Base::default(),
            epoch: Timestamp::default(),
            before: None,
            max_committed: Timestamp::MIN,
        })
    }

    /// Tells a compaction that is running of these changes.
    #[inline]
    pub(crate) fn note_late_writes(&mut self) -> Result<()> {
        self.writer.late_writes.iter_mut().try_for_each(|late| late.note(&self.changes))
    }

    /// The table with every earlier commit, durable yet or not, and without this one.
    #[inline]
    pub fn snapshot(&mut self) -> Result<&Snapshot> {
        let Changes { core, table, .. } = self.changes;
        Ok(match &mut self.before {
            Some(before) => before,
            before => {
                let mut snapshot =
                    core.snapshot_at(table, core.log.appended(), self.base.written_at);
                self.max_committed = snapshot.max_timestamp();
                self.transaction.iter().try_for_each(|own| own.add_to(&mut snapshot))?;
                before.insert(snapshot)
            }
        })
    }

    /// The table as it would be after a commit now.
    pub fn outcome(&mut self) -> Result<Snapshot> {
        let mut outcome = self.snapshot()?.clone();
        outcome.sources.add(self.changes.sources()?);
        Ok(outcome)
    }

    /// The default timestamp of a write that reads `key` first. It must win over what it read,
    /// however far ahead that was stamped.
    #[inline]
    pub fn timestamp_above(&mut self, key: &[u8]) -> Result<Timestamp> {
        self.snapshot()?;
        let (mut newest, epoch) = (Timestamp::MIN, self.epoch);
        if self.max_committed.next_write() > epoch {
            let sources = &self.snapshot()?.sources;
            for key in [key, sources.schema.partition_of(key)] {
                sources.with_row(key, |row, cover| {
                    let timestamps = row.iter().map(|cell| cell.timestamp);
                    let timestamps = timestamps.chain(cover.map(|cover| cover.timestamp));
                    newest = timestamps.filter(|at| !at.is_provisional()).fold(newest, Ord::max);
                })?;
            }
        }
        Ok(if newest.next_write() > epoch { newest.next_write() } else { self.base.timestamp })
    }

    #[inline]
    pub fn put(&mut self, key: &[u8], cells: &[Cell]) -> Result<()> {
        self.changes.put(key, cells)
    }

    /// An empty range makes no tombstone.
    pub fn put_span(&mut self, span: &Span) -> Result<()> {
        if span.range.is_empty() { Ok(()) } else { self.changes.put_span(span) }
    }

    /// Stamps all its rows with `timestamp`, and returns how many were replaced by a later one.
    pub fn put_load(&mut self, load: SortedLoad, timestamp: Timestamp) -> Result<u64> {
        load.add_to(&mut self.changes, Base { timestamp, ..self.base })
    }

    /// Like [`Self::put`], and returns whether the tombstones end a live row.
    #[inline]
    pub fn delete(&mut self, key: &[u8], tombstones: &[Cell], is_known_live: bool) -> Result<bool> {
        self.put(key, tombstones)?;
        let snapshot = self.snapshot()?;
        if let [Cell { column: ColumnId::ROW, timestamp, .. }] = tombstones
            && *timestamp >= snapshot.max_timestamp()
        {
            if is_known_live {
                return Ok(true);
            } else if let Some(found) = snapshot.read_plain_row(key, &snapshot.table.no_columns)? {
                return Ok(found.rows > 0);
            }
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

    pub fn span(&self, level: Level, range: KeyRange, timestamp: Timestamp) -> Span {
        let deletion = Deletion { timestamp, at: self.base.written_at, cause: Cause::Delete };
        Span { level, range, deletion }
    }

    /// Like [`Self::put_span`], and returns how many live rows the tombstone hides.
    pub fn delete_span(&mut self, span: &Span) -> Result<u64> {
        if span.range.is_empty() {
            return Ok(0);
        }
        self.put_span(span)?;
        let Changes { core, table, .. } = self.changes;
        let snapshot = self.snapshot()?;
        let hidden = core.count_rows(snapshot.keys_in(span.range.clone()))?;
        if hidden == 0 || snapshot.max_timestamp() <= span.deletion.timestamp {
            return Ok(hidden);
        }
        let (mut after, mut alone) = (snapshot.clone(), Changes::new(core, table, Vec::new()));
        alone.put_span(span)?;
        after.sources.add(alone.sources()?);
        core.blocking(|| count_lost_rows(snapshot, &after, &span.range))
    }
}

impl Drop for TableWrite<'_> {
    fn drop(&mut self) {
        if self.changes.record.capacity() <= KEPT_RECORD_BYTES_MAX {
            self.writer.record = std::mem::take(&mut self.changes.record);
        }
    }
}

/// How many rows in `range` a tombstone takes away, when some may outrank it.
fn count_lost_rows(before: &Snapshot, after: &Snapshot, range: &KeyRange) -> Result<u64> {
    let count = |snapshot: &Snapshot| snapshot.keys_in(range.clone()).count_rows();
    let mut lost = count(before)? - count(after)?;
    if before.schema().has_statics() {
        // A static row that shows once its partition's rows are gone is not one of them.
        before.for_each_row(range.clone(), |key, _| {
            let shows = |snapshot: &Snapshot| snapshot.shows_static_row(key);
            lost +=
                u64::from(before.schema().is_static_key(key) && shows(after)? && !shows(before)?);
            Ok(())
        })?;
    }
    Ok(lost)
}
