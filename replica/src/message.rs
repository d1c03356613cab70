//! What begins a conversation. Each kind names the answer, or the function that has the rest.

use barrow_engine::replication::Portion;
use barrow_engine::{Definitions, ServerTime, TableId};
use serde::{Deserialize, Serialize};

use crate::consensus::RaftRequest;
use crate::pull::Wanted;
use crate::receive::{Label, Lane};

/// Both are random, so that neither a rebuilt node nor a new set is taken for the old one.
pub(crate) type NodeId = u64;
pub(crate) type SetId = u64;

#[derive(Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub from: Option<(SetId, NodeId)>,
    pub request: Request,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    /// A [`SetId`].
    WhichSet,
    /// A `Status` for each further message.
    Statuses,
    /// An outcome for each commit of each further message.
    Commits(Lane),
    /// `Node::receive_bulk`.
    Bulk(Label, Vec<TableId>),
    /// `Node::offer`.
    Offer(Wanted),
    /// Nothing, once it has pulled these from the sender.
    Pull(Vec<Portion>),
    /// Nothing, once it has applied this entry of the Raft log.
    Applied(u64),
    /// What `Engine::close_through` gives.
    Close {
        round: u64,
        through: ServerTime,
    },
    /// `Node::complete`.
    Complete {
        round: u64,
        tables: Option<Vec<TableId>>,
    },
    /// `Remnants`.
    Erase(TableId),
    /// `Node::knowledge`.
    Knowledge,
    Raft(RaftRequest),
    Lead(LeaderRequest),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum LeaderRequest {
    /// The index of its entry, and whether it was adopted.
    Define(Definitions),
    /// A `Repaired` for each member. Without tables, of all.
    Repair(Option<Vec<TableId>>),
    /// The last settled round, once the sender is a member with this address.
    Admit(String),
    /// The index of the entry that gives the sender its vote.
    Promote,
    /// The index of the entry that removes it.
    Remove(NodeId),
}
