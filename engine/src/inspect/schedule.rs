//! When a table's dead data comes out of grace.

use std::sync::Arc;

use crate::schema::TableOptions;
use crate::time::ServerTime;

/// The grace period from now on is cut into this many slots.
const SLOTS: usize = 100;

pub struct Schedule {
    options: Arc<TableOptions>,
    now: ServerTime,
    slot_micros: i64,
    /// When the grace of the oldest thing in it began.
    oldest: ServerTime,
    /// The first is for all that may go already.
    slots: Vec<Slot>,
}

#[derive(Clone, Copy)]
pub struct Slot {
    /// When grace is over for everything in it.
    pub purgeable_at: ServerTime,
    pub tombstones: u64,
    bytes: f64,
}

impl Slot {
    pub fn bytes(&self) -> u64 {
        self.bytes.round() as u64
    }
}

impl TableOptions {
    /// The deadline for what was deleted, or expired, at `since`.
    pub(super) fn purge_due_at(&self, since: ServerTime) -> ServerTime {
        self.grace_ends_at(since).plus_seconds(self.purge_deadline_seconds)
    }
}

impl Schedule {
    pub(super) fn new(options: Arc<TableOptions>, now: ServerTime) -> Self {
        let grace_micros = now.plus_seconds(options.gc_grace_seconds).0 - now.0;
        let slots = vec![Slot { purgeable_at: now, tombstones: 0, bytes: 0.0 }; 1 + SLOTS];
        Self {
            options,
            now,
            oldest: ServerTime::NEVER,
            slot_micros: (grace_micros / SLOTS as i64).max(1),
            slots,
        }
    }

    /// Adds what has been in grace `since` then, or needs none. Returns whether it may go already.
    #[inline]
    pub(super) fn add(&mut self, since: Option<ServerTime>, tombstones: u64, bytes: f64) -> bool {
        self.note_age(since.unwrap_or(ServerTime::NEVER));
        let ends_at = since.map_or(self.now, |since| self.options.grace_ends_at(since));
        let index = match ends_at.0.saturating_sub(self.now.0) {
            ..=0 => 0,
            wait => SLOTS.min(1 + (wait / self.slot_micros) as usize),
        };
        let slot = &mut self.slots[index];
        slot.purgeable_at = slot.purgeable_at.max(ends_at);
        slot.tombstones += tombstones;
        slot.bytes += bytes;
        index == 0
    }

    #[inline]
    pub(super) fn note_age(&mut self, since: ServerTime) {
        self.oldest = self.oldest.min(since);
    }

    /// When the oldest thing in it should be gone.
    pub fn due_at(&self) -> Option<ServerTime> {
        Some(self.options.purge_due_at(self.oldest)).filter(|at| *at < ServerTime::NEVER)
    }

    /// Those that hold anything, in order of time.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.slots.iter().copied().filter(|slot| slot.tombstones > 0 || slot.bytes() > 0)
    }
}
