//! What a data directory remembers of its replica set, and what it has promised.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Peers;
use crate::claims::TransactionId;
use crate::definitions::{Definition, Definitions};
use crate::engine::{Core, Engine};
use crate::error::{Error, Result};
use crate::time::{ServerTime, Timestamp};

/// It is in the manifest, so that it changes with the schema and goes into a backup.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Membership {
    /// No later write is accepted at an earlier time, whatever the clock does.
    pub(crate) promised_at: ServerTime,
    /// The last repair that every member completed. What a node sent before it had completed that
    /// one is refused, since the tombstones that would hide it may be gone.
    pub settled_round: u64,
    /// Whether it becomes a single server when it is written to as one.
    pub may_leave: bool,
    /// The rest, which only [`Peers`] understands.
    pub record: Arc<serde_json::Value>,
}

impl Membership {
    /// For a backup, which must open as a database of its own too.
    pub(crate) fn of_copy(self) -> Self {
        Self { may_leave: true, ..self }
    }
}

/// What every write needs to know of the set.
#[derive(Default)]
pub(crate) struct SetState {
    is_member: AtomicBool,
    peers: OnceLock<Weak<dyn Peers>>,
    promised_at: AtomicI64,
    /// This node's default timestamps leave the second as remainder when divided by the first.
    lanes: [AtomicU32; 2],
    /// When each open transaction first wrote.
    writing_since: Mutex<BTreeMap<TransactionId, ServerTime>>,
    /// The last view that was found to fit the rows of its base.
    pub rehearsed: Mutex<Option<Definition>>,
}

impl SetState {
    pub fn new(membership: Option<&Membership>) -> Self {
        let state = Self::default();
        state.note(membership);
        state
    }

    fn note(&self, membership: Option<&Membership>) {
        let promised_at = membership.map_or(ServerTime::MIN, |known| known.promised_at);
        self.promised_at.store(promised_at.0, Ordering::Relaxed);
        self.is_member.store(membership.is_some(), Ordering::Release);
    }

    #[inline]
    pub fn is_member(&self) -> bool {
        self.is_member.load(Ordering::Acquire)
    }

    #[inline]
    pub fn promised_at(&self) -> ServerTime {
        ServerTime(self.promised_at.load(Ordering::Relaxed))
    }

    /// The first timestamp from `least` on that no other member would begin a write with. Two
    /// writes with one timestamp would mix their cells, and overwrite each other's list elements.
    #[inline]
    pub fn own_timestamp(&self, least: i64) -> i64 {
        match self.lanes.each_ref().map(|part| i64::from(part.load(Ordering::Relaxed))) {
            [..=1, _] => least,
            [lanes, own] => least + (own - least).rem_euclid(lanes),
        }
    }

    pub fn note_writing(&self, transaction: TransactionId, at: ServerTime) {
        self.writing_since.lock().entry(transaction).or_insert(at);
    }

    pub fn note_ended(&self, transaction: TransactionId) {
        if self.is_member() {
            self.writing_since.lock().remove(&transaction);
        }
    }
}

impl Core {
    /// For whoever is about to change the database. A member that cannot reach out is refused.
    #[inline]
    pub(crate) fn peers(self: &Arc<Self>) -> Result<Option<Arc<dyn Peers>>> {
        match self.set.peers.get() {
            Some(peers) => peers.upgrade().ok_or(Error::Closed).map(Some),
            None if self.set.is_member() => self.leave_set().map(|()| None),
            None => Ok(None),
        }
    }

    #[cold]
    fn leave_set(self: &Arc<Self>) -> Result<()> {
        self.log.check_running()?;
        let catalog = self.catalog.load_full();
        if catalog.membership.as_ref().is_some_and(|membership| !membership.may_leave) {
            return Err(Error::Member(self.directory.root.clone()));
        }
        let mut definitions = Definitions::of(&catalog);
        definitions.options_mut().for_each(|options| options.repaired_through = ServerTime::NEVER);
        let tables = definitions
            .given()
            .filter_map(|(id, _, options)| Some((catalog.table(id)?, options.clone())));
        self.change_options(tables.collect())?;
        self.change_membership(|membership| *membership = None)
    }

    fn change_membership(&self, change: impl FnOnce(&mut Option<Membership>)) -> Result<()> {
        let _one_at_a_time = self.manifest_lock.lock();
        let mut catalog = self.catalog.load_full();
        change(&mut Arc::make_mut(&mut catalog).membership);
        self.switch_catalog(catalog.clone(), Vec::new())?;
        self.set.note(catalog.membership.as_ref());
        Ok(())
    }
}

impl Engine {
    /// From now on every commit and every definition goes through `peers`.
    pub fn attach(&self, peers: Weak<dyn Peers>) {
        assert!(self.core.set.peers.set(peers).is_ok(), "a database is in one set");
    }

    #[inline]
    pub fn peers(&self) -> Option<Arc<dyn Peers>> {
        self.core.set.peers.get()?.upgrade()
    }

    /// Fails unless it can be written to as a single server.
    pub fn stand_alone(&self) -> Result<()> {
        self.core.peers().map(drop)
    }

    /// Makes it a member, if it is none yet. The change is durable once this returns.
    pub fn change_membership(&self, change: impl FnOnce(&mut Membership)) -> Result<()> {
        self.core.change_membership(|membership| change(membership.get_or_insert_default()))
    }

    /// Gives this node lane number `own` of so many, for its default timestamps.
    pub fn set_lane(&self, own: u32, lanes: u32) {
        for (part, value) in self.core.set.lanes.iter().zip([lanes, own]) {
            part.store(value, Ordering::Relaxed);
        }
    }

    /// When a write would be accepted now.
    pub fn accepting_at(&self) -> ServerTime {
        self.now().max(self.core.set.promised_at())
    }

    pub fn last_timestamp(&self) -> Timestamp {
        self.core.last_timestamp()
    }

    /// Keeps later default timestamps above those that another member has given out.
    pub fn observe(&self, timestamp: Timestamp) {
        self.core.last_timestamp.fetch_max(timestamp.0, Ordering::Relaxed);
    }

    /// Accepts no more writes at or before `time`. Returns the time through which all that it did
    /// accept are committed, which an open transaction holds back.
    pub fn close_through(&self, time: ServerTime) -> Result<ServerTime> {
        self.change_membership(|membership| {
            membership.promised_at = membership.promised_at.max(ServerTime(time.0 + 1));
        })?;
        // A write reads the time while it holds its table.
        self.catalog().tables.values().for_each(|table| drop(table.writer.lock()));
        let open = self.core.set.writing_since.lock().values().min().copied();
        Ok(open.map_or(time, |since| time.min(ServerTime(since.0 - 1))))
    }
}
