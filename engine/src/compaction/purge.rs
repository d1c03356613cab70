//! The one rule for what may be purged.
//!
//! Invariant: a tombstone or an expired cell goes only when its grace is over and it hides
//! nothing outside the compaction. Otherwise what it hid would come back. Snapshots need no
//! thought here, since each keeps the files it began with.

use crate::cell::{Cell, Cells};
use crate::error::Result;
use crate::key::Key;
use crate::reconcile::reconcile;
use crate::sources::{Purpose, Sources, Walk};
use crate::span::{Covers, Span};
use crate::time::{ServerTime, Timestamp};

const LATE_KEYS_MAX: usize = 1 << 16;

pub(super) struct Purge {
    /// Grace is over for what ended at or before this time.
    pub horizon: ServerTime,
    /// Both memtables and every segment that is not being compacted.
    pub outside: Sources,
}

impl Purge {
    fn is_past_grace(&self, cell: &Cell) -> bool {
        cell.life.ends_at() <= self.horizon
    }

    /// Takes the cells that may go out of a reconciled row.
    pub fn take_from_row<'a>(&self, key: &[u8], cells: &mut Cells<'a>) -> Result<Cells<'a>> {
        let mut purged = Cells::new();
        if cells.iter().any(|cell| self.is_past_grace(cell)) {
            let oldest_outside = self
                .outside
                .with_row(key, |cells, _| cells.iter().map(|cell| cell.timestamp).min())?;
            cells.retain(|cell| {
                let goes = self.is_past_grace(cell)
                    && oldest_outside.is_none_or(|oldest| cell.timestamp < oldest);
                purged.extend(goes.then_some(*cell));
                !goes
            });
        }
        Ok(purged)
    }

    pub fn allows_span(&self, piece: &Span) -> Result<bool> {
        let timestamp = piece.deletion.timestamp;
        let mut is_needed = piece.deletion.at > self.horizon;
        let mut walk = Walk::new(piece.range.clone(), false, Purpose::Read);
        while !is_needed && let Some(mut gathered) = walk.next_window(&self.outside)? {
            gathered.blocks.retain(|slice| slice.block.info().summary.min_timestamp <= timestamp);
            let covers = Covers::new(&gathered.spans, &gathered.range);
            gathered.for_each_row(|key, cells| {
                reconcile(cells, covers.at(key), &self.outside.schema);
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
            let was_hidden = inputs.with_row(key, |cells, _| {
                cells.iter().any(|cell| self.is_past_grace(cell) && cell.timestamp >= *timestamp)
            })?;
            let spans = inputs.spans_reaching(&crate::key::KeyRange::only(key))?;
            let mut deletions =
                spans.iter().filter(|span| span.range.contains(key)).map(|span| span.deletion);
            if was_hidden
                || deletions
                    .any(|deletion| deletion.at <= self.horizon && deletion.timestamp >= *timestamp)
            {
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

    pub fn note(&mut self, key: &[u8], timestamp: Timestamp) {
        if self.keys.len() == LATE_KEYS_MAX {
            self.note_unknown_keys(timestamp);
        } else if timestamp <= self.max_timestamp {
            self.keys.push((Key::from_slice(key), timestamp));
        }
    }

    pub fn note_unknown_keys(&mut self, timestamp: Timestamp) {
        self.oldest_of_unknown_keys = self.oldest_of_unknown_keys.min(timestamp);
    }
}
