//! What the members must agree on, in one order: who they are, the definitions, and how far
//! tombstones may be purged. `openraft` does the agreeing.

mod log;
mod machine;
mod network;
pub(crate) mod plain;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use barrow_engine::replication::Consistency;
use barrow_engine::{Definitions, ServerTime, TableId};
use futures::future;
use openraft::SnapshotPolicy;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use self::machine::Machine;
pub(crate) use self::network::RaftRequest;
use crate::error::{Error, Result};
use crate::message::{LeaderRequest, NodeId, Request};
use crate::node::{Node, until};
use crate::record::Store;
use crate::transport::{ANSWER_WAIT, Dialer};

const HEARTBEAT_MILLIS: u64 = 250;
const ELECTION_MILLIS: u64 = 1000;
const ELECTION_WAIT: Duration = Duration::from_secs(10);
const LEADER_RETRY_WAIT: Duration = Duration::from_millis(50);
/// The log is in the manifest, and so is kept short.
const ENTRIES_PER_SNAPSHOT: u64 = 4;

openraft::declare_raft_types!(pub(crate) Types: D = Command, R = bool);

pub(crate) type Raft = openraft::Raft<Types, Machine>;

/// Applying one tells whether it took effect.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Command {
    /// Only if no other revision came first.
    Define(Definitions),
    BeginRound,
    /// Only if no other round began, and no member came or went, since this one began.
    SettleRound {
        round: u64,
        tables: Vec<TableId>,
        through: ServerTime,
        /// When it began, if it was of all tables.
        full_at: Option<ServerTime>,
    },
}

/// Definitions hold password verifiers, which no log may show.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Define(definitions) => write!(f, "revision {}", definitions.revision),
            Self::BeginRound => f.write_str("a repair begins"),
            Self::SettleRound { round, .. } => write!(f, "repair {round} settles"),
        }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) async fn start(
    store: &Arc<Store>,
    dialer: &Arc<Dialer>,
    waits_for_replicas: bool,
) -> Result<Raft> {
    let id = store.record().node;
    // Ids are random, so this spreads the elections, and a simulation can repeat them.
    let election_millis = ELECTION_MILLIS + id % ELECTION_MILLIS;
    let config = openraft::Config {
        heartbeat_interval: HEARTBEAT_MILLIS,
        election_timeout_min: election_millis,
        election_timeout_max: election_millis + 1,
        install_snapshot_timeout: ELECTION_WAIT.as_millis() as u64,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
        max_in_snapshot_log_to_keep: ENTRIES_PER_SNAPSHOT,
        enable_pre_vote: Some(true),
        // Else a member whose directory was put back by hand, unknown to `rejoin`, stops the leader.
        allow_log_reversion: Some(true),
        ..Default::default()
    };
    let config = Arc::new(config.validate().map_err(Error::failed)?);
    let (network, log) = (network::Factory(dialer.clone()), log::Log(store.clone()));
    let machine = Machine::new(store.clone(), waits_for_replicas);
    Raft::new(id, config, network, log, machine).await.map_err(Error::failed)
}

impl From<RaftError<Types, ClientWriteError<Types>>> for Error {
    fn from(error: RaftError<Types, ClientWriteError<Types>>) -> Self {
        match error {
            RaftError::APIError(ClientWriteError::ForwardToLeader(_)) => Self::NotLeader(None),
            other => Self::failed(other),
        }
    }
}

impl Node {
    pub(crate) fn leader_address(&self) -> Option<String> {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        Some(metrics.membership_config.get_node(&metrics.current_leader?)?.addr.clone())
    }

    /// Whether its log lists that member, applied yet or not.
    pub(crate) fn has_heard_of(&self, member: NodeId) -> bool {
        self.raft.server_metrics().borrow_watched().membership_config.get_node(&member).is_some()
    }

    /// On the leader. Returns the entry's index, and whether it took effect.
    pub(crate) async fn propose(&self, command: Command) -> Result<(u64, bool)> {
        let written =
            self.with_majority(async { Ok(self.raft.client_write(command).await?) }).await?;
        Ok((written.log_id.index, written.data))
    }

    /// Gives up on `work`, which may take long, once it cannot be agreed on.
    pub(crate) async fn with_majority<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let lost = async {
            while self.roster().shortage(Consistency::Quorum).is_none() {
                tokio::time::sleep(LEADER_RETRY_WAIT).await;
            }
        };
        tokio::select! {
            biased;
            done = work => done,
            () = lost => Err(Error::Unreachable("most members went down".into())),
        }
    }

    /// A request is sent only to a leader that has just answered, and only once, so that it is
    /// seldom in doubt and never done twice.
    pub(crate) async fn ask_leader<T: DeserializeOwned>(
        &self,
        request: LeaderRequest,
    ) -> Result<T> {
        let (deadline, mut named) = (Instant::now() + ELECTION_WAIT, None);
        while Instant::now() < deadline {
            let seed = || self.config.join.clone().filter(|_| !self.store.record().is_ready);
            if let Some(address) = named.take().or_else(|| self.leader_address()).or_else(seed)
                && self.is_reachable(&address).await
            {
                match self.dialer.ask(&address, Request::Lead(request.clone())).await {
                    Err(Error::NotLeader(leader)) => named = leader,
                    answer => return answer,
                }
            }
            tokio::time::sleep(LEADER_RETRY_WAIT).await;
        }
        Err(Error::Unavailable("the set has no leader; nothing was changed".into()))
    }

    async fn is_reachable(&self, address: &str) -> bool {
        let roster = self.roster();
        match roster.peers.values().find(|peer| peer.address == address) {
            Some(peer) => peer.ask_status().await.is_ok(),
            None => true,
        }
    }

    /// Has every member adopt the next revision. Those that are down do so when they return.
    pub async fn define(&self, definitions: Definitions) -> Result<()> {
        let doubt = |error| match error {
            Error::Unavailable(_) => error,
            _ => Error::Unconfirmed(format!("the change may or may not have been made: {error}")),
        };
        self.require(Consistency::Quorum, "nothing was changed").await?;
        let (index, is_adopted) =
            self.ask_leader(LeaderRequest::Define(definitions)).await.map_err(doubt)?;
        match is_adopted {
            true => self.applied_everywhere(index).await.map_err(doubt),
            false => self.applied(index).await.and(Err(Error::Redefined)),
        }
    }

    /// Waits for as long as this node is busy with some definition, and then a little more.
    pub(crate) async fn applied(&self, index: u64) -> Result<()> {
        while let Err(error) = until(ANSWER_WAIT, || self.store.record().has_applied(index)).await {
            if self.store.record().unadopted.is_none() {
                return Err(error);
            }
        }
        self.follow_members();
        self.check_current()
    }

    /// Waits for all that are up. They must be a majority, so that every later quorum has one.
    pub(crate) async fn applied_everywhere(&self, index: u64) -> Result<()> {
        self.applied(index).await?;
        let roster = self.roster();
        let answers = roster.peers.values().map(async |peer| {
            let applied = async {
                peer.refresh().await?;
                self.dialer.ask::<()>(&peer.address, Request::Applied(index)).await
            };
            applied.await.is_ok() && roster.voters.contains(&peer.id)
        });
        let others = future::join_all(answers).await.into_iter().filter(|counts| *counts).count();
        match others >= roster.others_needed(Consistency::Quorum) {
            true => Ok(()),
            false => Err(Error::Unreachable("too few members have applied it yet".into())),
        }
    }

    pub(crate) async fn reach_revision(&self, revision: u64) -> Result<()> {
        let reached = until(ANSWER_WAIT, || self.engine.catalog().revision >= revision).await;
        reached.map_err(|_| Error::Unavailable("a member lacks the latest definitions".into()))
    }
}
