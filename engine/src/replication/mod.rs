//! The engine's part in a replica set: handing its commits on, taking in those of others,
//! digests of what it stores, and the promises that make purging safe. Whoever carries these
//! between nodes implements [`Peers`].

mod intake;
mod membership;
mod outgoing;
mod stretch;

use std::any::Any;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::intake::Intake;
pub use self::membership::Membership;
pub(crate) use self::membership::SetState;
pub(crate) use self::outgoing::outgoing;
pub use self::outgoing::{Bulk, Outgoing, Shipment};
pub use self::stretch::{Bucket, Layer, Stretch, Survey};
use crate::definitions::Definitions;
use crate::error::Result;
use crate::key::KeyRange;
use crate::schema::{Schema, TableId};
use crate::table::Table;
use crate::time::ServerTime;

#[derive(Clone, Debug)]
pub struct Settings {
    pub hinted_handoff: bool,
    /// No hints are kept for a member that has been away for longer.
    pub max_hint_window_seconds: u32,
    /// With zero, nothing is repaired unasked but what a read needs.
    pub repair_interval_seconds: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            hinted_handoff: true,
            max_hint_window_seconds: 10_800,
            repair_interval_seconds: 3600,
        }
    }
}

/// How many members must take part in a read or a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Consistency {
    One,
    #[default]
    Quorum,
    All,
}

impl Consistency {
    pub const ALL: [Self; 3] = [Self::One, Self::Quorum, Self::All];

    pub fn name(self) -> &'static str {
        ["one", "quorum", "all"][self as usize]
    }

    pub fn needs(self, members: usize) -> usize {
        [1, members / 2 + 1, members][self as usize]
    }
}

/// Sorted, disjoint ranges of a table that is not a view.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Portion {
    pub table: TableId,
    pub ranges: Vec<KeyRange>,
}

impl Portion {
    /// What a read of these ranges depends on. A view's rows can come from anywhere in its base.
    pub fn read_by(table: &Table, ranges: Vec<KeyRange>) -> Self {
        match &table.base {
            Some(base) => Self::whole(base),
            None if table.schema.has_statics() => {
                Self { table: table.id, ranges: whole_partitions(&table.schema, ranges) }
            }
            None => Self { table: table.id, ranges },
        }
    }

    pub fn whole(table: &Table) -> Self {
        let base = table.base.as_deref().unwrap_or(table);
        Self { table: base.id, ranges: vec![KeyRange::all()] }
    }
}

/// Each row shows its partition's static row, which in turn shows alone if there is no other.
fn whole_partitions(schema: &Schema, ranges: Vec<KeyRange>) -> Vec<KeyRange> {
    let mut whole: Vec<KeyRange> = Vec::new();
    for KeyRange { start, end } in ranges {
        let end = KeyRange::with_prefix(schema.partition_of(&end)).end;
        let range = KeyRange { start: schema.partition_of(&start).into(), end };
        match whole.last_mut().filter(|last| range.start <= last.end) {
            Some(last) => last.widen_to(&range),
            None => whole.push(range),
        }
    }
    whole
}

/// How a commit is faring at the other members. Only [`Peers`] can tell.
pub type Delivery = Box<dyn Any + Send + Sync>;

/// Asked now and then during a wait, which it ends by failing.
pub type GoOn<'a> = &'a dyn Fn() -> Result<()>;

/// The other members of the set, as this one reaches them.
pub trait Peers: Send + Sync {
    /// Is called while the commit's tables are held, and must not wait.
    fn send(&self, commit: Outgoing) -> Delivery;

    /// Fails if too few members are there, so that a write can be refused before it is made.
    fn admit(&self, consistency: Consistency) -> Result<()>;

    /// Returns once enough other members have the commit on disk.
    fn confirm(&self, delivery: Delivery, consistency: Consistency) -> Result<()>;

    /// Returns once this node has every write that enough members have, at least within what the
    /// read needs. `portions` tells that, and is called only if this node lacks something.
    fn prepare_read(
        &self,
        consistency: Consistency,
        portions: &dyn Fn() -> Result<Vec<Portion>>,
        go_on: GoOn,
    ) -> Result<()>;

    /// Fetches the deleted values that other members still have.
    fn gather_hidden(&self, consistency: Consistency, portion: Portion, go_on: GoOn) -> Result<()>;

    /// Has all members adopt the next revision.
    fn define(&self, definitions: Definitions) -> Result<()>;

    /// Without `tables`, of all.
    fn repair(&self, tables: Option<Vec<TableId>>, go_on: GoOn) -> Result<Vec<Repaired>>;

    /// Repairs a table, and has the other members erase what is deleted in it.
    fn erase(&self, table: &Arc<Table>, go_on: GoOn) -> Result<Vec<Remnants>>;

    /// Returns why the remaining members could not be repaired, if they could not.
    fn remove(&self, address: &str) -> Result<Option<String>>;

    /// This node too.
    fn replicas(&self) -> Vec<Replica>;
}

/// What a repair brought to one member.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Repaired {
    pub address: String,
    /// Rows and range tombstones that differed.
    pub entries: u64,
    /// Of all messages in both directions, digests included.
    pub bytes: u64,
}

/// What still holds erased data at another member.
#[derive(Serialize, Deserialize)]
pub struct Remnants {
    pub address: String,
    pub holders: Vec<String>,
    pub backups: crate::Backups,
}

#[derive(Clone, Debug)]
pub struct Replica {
    pub address: String,
    pub is_local: bool,
    pub state: ReplicaState,
    /// Why it is down.
    pub problem: Option<String>,
    pub last_heard_at: Option<ServerTime>,
    /// Commits that this node keeps for it.
    pub pending_hints: u64,
    pub pending_hint_bytes: u64,
    /// When the last repair of all tables began.
    pub last_repair_at: Option<ServerTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaState {
    Up,
    /// It takes writes, but counts for no consistency level until it has copied the data.
    Joining,
    Down,
}

impl ReplicaState {
    pub fn name(self) -> &'static str {
        ["up", "joining", "down"][self as usize]
    }
}
