//! All that a node keeps on disk of its set, but for hints. It is small and seldom changes, so it
//! is written whole into the engine's manifest.

use std::collections::BTreeSet;
use std::sync::Arc;

use barrow_engine::{Definitions, Engine, ServerTime};
use openraft::type_config::alias::{EntryOf, LogIdOf, StoredMembershipOf, VoteOf};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::consensus::Types;
use crate::error::{Error, Result};
use crate::message::{NodeId, SetId};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    pub set: SetId,
    pub node: NodeId,
    pub address: String,
    pub is_founder: bool,
    /// Whether it has copied all that the set had acknowledged when it joined.
    pub is_ready: bool,
    /// Whether it is from a backup, whose age no other member has judged yet.
    pub is_restored: bool,
    /// The numbers of its commits were above this one since it last started.
    pub numbers_after: u64,
    /// The last repair that it has all the data of. Absent until it has been admitted.
    pub completed_round: Option<u64>,
    pub vote: Option<VoteOf<Types>>,
    pub purged: Option<LogIdOf<Types>>,
    pub log: Vec<EntryOf<Types>>,
    pub agreed: Agreed,
    /// What follows from the last applied entry, until the engine has adopted it.
    pub unadopted: Option<Definitions>,
}

/// The state of Raft's machine, but for the definitions, which the engine has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Agreed {
    pub applied: Option<LogIdOf<Types>>,
    pub members: StoredMembershipOf<Types>,
    pub removed: BTreeSet<NodeId>,
    /// The repair that may still settle. A round has the index of the entry that began it.
    pub open_round: Option<u64>,
    pub settled_round: u64,
    /// Of all tables.
    pub last_repair_at: Option<ServerTime>,
}

impl Record {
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
