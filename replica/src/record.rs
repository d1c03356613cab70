//! All that a node keeps on disk of its set, but for hints. It is small and seldom changes, so it
//! is written whole into the engine's manifest.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use barrow_engine::{Definitions, Engine, ServerTime};
use openraft::type_config::alias::{EntryOf, LogIdOf, StoredMembershipOf, VoteOf};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::consensus::{Types, plain};
use crate::error::{Error, Result};
use crate::message::{NodeId, SetId};

const SAVE_RETRY_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    pub set: SetId,
    pub node: NodeId,
    pub address: String,
    pub is_founder: bool,
    /// Whether it has copied all that the set had acknowledged when it joined.
    pub is_ready: bool,
    /// Whether it is from a backup, and has not caught up yet.
    pub is_restored: bool,
    /// The numbers of its commits were above this one since it last started.
    pub numbers_after: u64,
    /// The last repair that it has all the data of. Absent until it has been admitted.
    pub completed_round: Option<u64>,
    #[serde(with = "plain")]
    pub vote: Option<VoteOf<Types>>,
    #[serde(with = "plain")]
    pub purged: Option<LogIdOf<Types>>,
    #[serde(with = "plain")]
    pub log: Vec<EntryOf<Types>>,
    pub agreed: Agreed,
    /// What follows from the last applied entry, until the engine has adopted it.
    pub unadopted: Option<Definitions>,
}

/// The state of Raft's machine, but for the definitions, which the engine has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Agreed {
    #[serde(with = "plain")]
    pub applied: Option<LogIdOf<Types>>,
    #[serde(with = "plain")]
    pub members: StoredMembershipOf<Types>,
    pub removed: BTreeSet<NodeId>,
    /// The repair that may still settle. A round has the index of the entry that began it.
    pub open_round: Option<u64>,
    pub settled_round: u64,
    /// Of all tables.
    pub last_repair_at: Option<ServerTime>,
}

impl Record {
    pub fn last_entry(&self) -> Option<LogIdOf<Types>> {
        self.log.last().map(|entry| entry.log_id).or(self.purged)
    }

    pub fn has_applied(&self, index: u64) -> bool {
        let applied = self.agreed.applied.map(|id| id.index);
        applied > Some(index) || applied == Some(index) && self.unadopted.is_none()
    }

    /// Whether it may hold data whose tombstones the others have purged.
    pub fn is_outdated_by(&self, settled_round: u64) -> bool {
        self.completed_round.is_some_and(|round| round < settled_round)
    }

    pub fn is_alone(&self) -> bool {
        self.is_ready && self.agreed.members.nodes().count() == 1
    }
}

pub(crate) struct Store {
    pub engine: Arc<Engine>,
    saving: Mutex<()>,
    pub current: watch::Sender<Arc<Record>>,
}

impl Store {
    pub fn read(engine: &Engine) -> Result<Option<Record>> {
        let catalog = engine.catalog();
        let Some(membership) = &catalog.membership else { return Ok(None) };
        let record = Record::deserialize(&*membership.record).map_err(Error::failed)?;
        Ok(Some(Record { is_restored: membership.may_leave && !record.is_alone(), ..record }))
    }

    pub fn new(engine: Arc<Engine>, record: Record) -> Arc<Self> {
        Arc::new(Self {
            engine,
            saving: Mutex::default(),
            current: watch::Sender::new(record.into()),
        })
    }

    pub fn record(&self) -> Arc<Record> {
        self.current.borrow().clone()
    }

    /// Nobody sees the change before it is durable.
    pub fn change(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        self.engine.blocking(|| {
            let _one_at_a_time = self.saving.lock();
            let mut record = Record::clone(&self.record());
            change(&mut record);
            let value = serde_json::to_value(&record).map_err(Error::failed)?;
            self.engine.change_membership(|membership| {
                membership.settled_round = record.agreed.settled_round;
                membership.may_leave = record.is_alone() || record.is_restored;
                membership.record = value.into();
            })?;
            self.current.send_replace(record.into());
            Ok(())
        })
    }

    /// Raft stops at its first error, and the node with it, so a full disk is waited out.
    pub async fn persist(&self, attempt: impl Fn(&Self) -> Result<()>) -> io::Result<()> {
        loop {
            match attempt(self) {
                Err(error) if self.engine.check_writable().is_ok() => {
                    tracing::warn!(
                        "could not save what the set agreed, and will try again: {error}"
                    );
                    tokio::time::sleep(SAVE_RETRY_WAIT).await;
                }
                done => return done.map_err(io::Error::other),
            }
        }
    }

    /// If a crash comes before the next change, this is harmlessly done again.
    pub fn adopt(&self) -> Result<()> {
        let Some(definitions) = &self.record().unadopted else { return Ok(()) };
        self.engine.blocking(|| {
            self.engine.adopt(definitions)?;
            let _one_at_a_time = self.saving.lock();
            self.current.send_modify(|record| Arc::make_mut(record).unadopted = None);
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Data directories hold this layout for good.
    #[test]
    fn the_layout_of_format_1_is_read_and_written() {
        let id = |index| json!({"term": 3, "leader": 7, "index": index});
        let members = json!({"voters": [[7], [7, u64::MAX]], "addresses": {"7": "a:1", "18446744073709551615": "b:1"}});
        let definitions = json!({"revision": 2, "keyspaces": ["public"], "types": [], "roles": {}, "next_table_id": 5, "tables": {"4": null}});
        let settle = json!({"round": 12, "tables": [4], "through": 100, "full_at": null});
        let stored = json!({
            "set": 1, "node": 7, "address": "a:1",
            "is_founder": true, "is_ready": true, "is_restored": false,
            "numbers_after": 40, "completed_round": 6,
            "vote": {"term": 4, "leader": u64::MAX, "is_committed": true},
            "purged": id(8),
            "log": [
                {"id": id(9), "content": "Blank"},
                {"id": id(10), "content": {"Members": members}},
                {"id": id(11), "content": {"Command": {"Define": definitions}}},
                {"id": id(12), "content": {"Command": "BeginRound"}},
                {"id": id(13), "content": {"Command": {"SettleRound": settle}}},
            ],
            "agreed": {
                "applied": id(11), "members": {"since": id(10), "members": members}, "removed": [2],
                "open_round": null, "settled_round": 6, "last_repair_at": 90,
            },
            "unadopted": definitions,
        });
        let record = Record::deserialize(&stored).unwrap();
        assert_eq!(record.vote, Some(openraft::Vote::new_committed(4, u64::MAX)));
        let purged = record.purged.unwrap();
        assert_eq!((purged.leader_id.term, purged.leader_id.node_id, purged.index), (3, 7, 8));
        assert_eq!(record.agreed.members.get_node(&u64::MAX).unwrap().addr, "b:1");
        assert_eq!(serde_json::to_value(&record).unwrap(), stored);
    }
}
