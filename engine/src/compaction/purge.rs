//! The one rule for what may be purged.
//!
//! Invariant: a tombstone or an expired cell goes only when its grace is over, every replica
//! has it, and nothing older lies at its keys outside the compaction, be that in a memtable, a segment or a transaction that
//! may yet commit. Otherwise what it hid would come back. Snapshots need no thought here, since
//! each keeps the files it began with.

use crate::cell::{Cell, Cells, Life};
use crate::changes::Changes;
use crate::error::Result;
use crate::key::{Key, KeyRange};
use crate::mutation::{self, Mutation};
use crate::row;
use crate::schema::TableOptions;
use crate::segment::Summary;
use crate::sources::{Purpose, Sources, Walk};
use crate::span::{self, Span};
use crate::table::Table;
use crate::time::{ServerTime, Timestamp};

const LATE_KEYS_MAX: usize = 1 << 16;

/// Grace is over for what was deleted, or expired, at or before these times.
#[derive(Clone, Copy)]
pub(super) struct Horizon {
    pub deleted: ServerTime,
    pub expired: ServerTime,
}

impl Horizon {
    pub fn at(options: &TableOptions, now: ServerTime) -> Self {
        Self::of_grace(options, now).repaired(options)
    }

    /// What it would be if no replica held it back.
    pub fn of_grace(options: &TableOptions, now: ServerTime) -> Self {
        let horizon = options.grace_horizon(now);
        Self { deleted: horizon, expired: horizon }
    }

    /// With no grace at all, even for a delete from before the clock stepped back.
    pub fn without_grace(options: &TableOptions, now: ServerTime) -> Self {
        Self { deleted: ServerTime(ServerTime::NEVER.0 - 1), expired: now }.repaired(options)
    }

    fn repaired(self, options: &TableOptions) -> Self {
        let through = options.repaired_through;
        Self { deleted: self.deleted.min(through), expired: self.expired.min(through) }
    }

    pub fn has_passed(self, life: Life) -> bool {
        match life {
            Life::Permanent => false,
            Life::Expiring { expires_at, .. } => expires_at <= self.expired,
            Life::Deleted { at, .. } => at <= self.deleted,
        }
    }

    pub fn has_passed_some(self, summary: &Summary) -> bool {
        summary.first_deletion <= self.deleted || summary.first_expiry <= self.expired
    }

    pub fn has_passed_all(self, summary: &Summary) -> bool {
        summary.last_deletion <= self.deleted && summary.last_expiry <= self.expired
    }
}

impl Table {
    /// What was dead by this time may be purged.
    pub fn purge_horizon(&self, now: ServerTime) -> ServerTime {
        Horizon::at(&self.retention(), now).deleted
    }

    /// Whether some file has dead data that is past grace, and waits only for a repair.
    pub fn awaits_repair(&self, now: ServerTime) -> bool {
        let options = self.retention();
        let (grace, horizon) = (Horizon::of_grace(&options, now), Horizon::at(&options, now));
        let waits =
            |summary: &Summary| grace.has_passed_some(summary) && !horizon.has_passed_some(summary);
        self.files().segments.iter().any(|segment| waits(&segment.summary))
    }
}

pub(super) struct Purge {
    pub horizon: Horizon,
    outside: Sources,
    /// Where open transactions have backdated writes, each piece with the oldest timestamp.
    pending: Vec<Span>,
}

impl Purge {
    pub fn new(horizon: Horizon, inputs: &Sources, outside: &Sources, pending: Vec<Span>) -> Self {
        let most = inputs.max_timestamp();
        let outside = outside.filtered(|timestamps| *timestamps.start() <= most);
        Self { horizon, outside, pending }
    }

    /// Whether anything outside is old enough to hold a purge up.
    pub fn may_be_blocked(&self) -> bool {
        !self.outside.is_empty() || !self.pending.is_empty()
    }

    /// The same for a range of keys, as far as indexes tell.
    pub fn may_be_blocked_in(&self, range: &KeyRange) -> bool {
        !self.outside.memtables.is_empty()
            || self.outside.segments.iter().any(|segment| !segment.blocks_in(range).is_empty())
            || self.oldest_pending(range).is_some()
    }

    fn oldest_pending(&self, range: &KeyRange) -> Option<Timestamp> {
        let pieces = span::reaching(&self.pending, range).iter();
        let pieces = pieces.filter(|piece| piece.range.overlaps(range));
        pieces.map(|piece| piece.deletion.timestamp).min()
    }

    /// Takes the cells that may go out of a reconciled row.
    pub fn take_from_row<'a>(&self, key: &[u8], cells: &mut Cells<'a>) -> Result<Cells<'a>> {
        let mut purged = Cells::new();
        if cells.iter().any(|cell| self.horizon.has_passed(cell.life)) {
            let oldest = if self.may_be_blocked() { self.oldest_outside(key)? } else { None };
            cells.retain(|cell| {
                let goes = self.horizon.has_passed(cell.life)
                    && oldest.is_none_or(|oldest| cell.timestamp < oldest);
                purged.extend(goes.then_some(*cell));
                !goes
            });
        }
        Ok(purged)
    }

    fn oldest_outside(&self, key: &[u8]) -> Result<Option<Timestamp>> {
        let gathered = self.outside.gather_key(key)?;
        let mut cells = Cells::new();
        gathered.read_only_key(&mut cells)?;
        let timestamps = cells.iter().map(|cell| cell.timestamp);
        Ok(timestamps.chain(self.oldest_pending(&gathered.range)).min())
    }

    pub fn allows_span(&self, piece: &Span) -> Result<bool> {
        let timestamp = piece.deletion.timestamp;
        let mut is_needed = piece.deletion.at > self.horizon.deleted
            || self.oldest_pending(&piece.range).is_some_and(|oldest| oldest <= timestamp);
        let mut walk = Walk::new(piece.range.clone(), false, Purpose::Read);
        while !is_needed && let Some(mut gathered) = walk.next_window(&self.outside)? {
            gathered.blocks.retain(|slice| slice.block.info().summary.min_timestamp <= timestamp);
            gathered.for_each_row(|_, cells| {
                is_needed |= cells.iter().any(|cell| cell.timestamp <= timestamp);
                Ok(())
            })?;
        }
        Ok(!is_needed)
    }

    /// Whether a write that arrived during the compaction of `inputs` may have been hidden by
    /// something it purged.
    pub fn missed(
        &self,
        late: &LateWrites,
        inputs: &Sources,
        max_purged: Timestamp,
    ) -> Result<bool> {
        for (key, timestamp) in late.keys.iter().filter(|(_, timestamp)| *timestamp <= max_purged) {
            let gathered = inputs.gather_key(key)?;
            let mut cells = Cells::new();
            gathered.read_only_key(&mut cells)?;
            let spans = gathered.clipped_spans();
            cells.extend(spans.map(|span| Cell::over_row(span.deletion)));
            let hid =
                |cell: &Cell| self.horizon.has_passed(cell.life) && cell.timestamp >= *timestamp;
            if cells.iter().any(hid) {
                return Ok(true);
            }
        }
        Ok(late.oldest_of_unknown_keys <= max_purged)
    }
}

/// Backdated writes that arrive while a compaction runs, after it has looked outside itself.
pub(crate) struct LateWrites {
    /// Nothing in the compaction can hide a write above this.
    max_timestamp: Timestamp,
    keys: Vec<(Key, Timestamp)>,
    oldest_of_unknown_keys: Timestamp,
}

impl LateWrites {
    pub fn new(max_timestamp: Timestamp) -> Self {
        Self { max_timestamp, keys: Vec::new(), oldest_of_unknown_keys: Timestamp::MAX }
    }

    pub fn note(&mut self, changes: &Changes) -> Result<()> {
        for new in &changes.segments {
            self.note_unknown_keys(new.segment.summary.min_timestamp);
        }
        if changes.min_timestamp > self.max_timestamp {
            return Ok(());
        }
        for mutation in mutation::decode(changes.body()) {
            let (Mutation::Row { key, row }, mut cells) = (mutation?.1, Cells::new()) else {
                continue;
            };
            row::decode(row, &mut cells)?;
            let timestamp = cells.iter().map(|cell| cell.timestamp).fold(Timestamp::MAX, Ord::min);
            if self.keys.len() == LATE_KEYS_MAX {
                self.note_unknown_keys(timestamp);
            } else if timestamp <= self.max_timestamp {
                self.keys.push((Key::from_slice(key), timestamp));
            }
        }
        Ok(())
    }

    fn note_unknown_keys(&mut self, timestamp: Timestamp) {
        self.oldest_of_unknown_keys = self.oldest_of_unknown_keys.min(timestamp);
    }
}
