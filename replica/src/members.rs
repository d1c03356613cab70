//! Who is in the set: founding it, joining it, and removing a member.
//!
//! A new node is first a learner, which is sent every write but counts for nothing. It copies the
//! data, gets its vote, and copies what it missed meanwhile. Only then does it answer reads, and
//! only then does another node get its vote, so every quorum has a member with every write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use barrow_engine::replication::{Consistency, Layer};
use barrow_engine::{Definitions, Engine};
use futures::future;
use openraft::{BasicNode, ChangeMembers, Membership};
use rand::Rng;
use rand::rngs::StdRng;
use tokio::time::Instant;

use crate::consensus::Command;
use crate::error::{Error, Result};
use crate::hints;
use crate::message::{LeaderRequest, NodeId, Request, SetId};
use crate::node::{Config, Node, until};
use crate::peer::Peer;
use crate::record::Record;
use crate::transport::{ANSWER_WAIT, Dialer, Network, in_time};

const RETRY_WAIT: Duration = Duration::from_millis(200);
/// The member to join may have been started at the same moment.
const FIRST_CONTACT_WAIT: Duration = Duration::from_secs(30);

/// The members, as of the last entry that this node has applied.
#[derive(Default)]
pub(crate) struct Roster {
    /// Of the Raft entry that made it.
    pub index: u64,
    /// This node too, once it has joined.
    pub voters: BTreeSet<NodeId>,
    pub peers: BTreeMap<NodeId, Arc<Peer>>,
}

impl Roster {
    pub fn voting_peers(&self) -> impl Iterator<Item = &Arc<Peer>> {
        self.peers.values().filter(|peer| self.voters.contains(&peer.id))
    }

    pub fn others_needed(&self, consistency: Consistency) -> usize {
        consistency.needs(self.voters.len()).saturating_sub(1)
    }

    /// Says who is missing, if too few are up.
    pub fn shortage(&self, consistency: Consistency) -> Option<String> {
        let up = self.voting_peers().filter(|peer| peer.problem().is_none()).count();
        (up < self.others_needed(consistency)).then(|| {
            let down = self.voting_peers().filter_map(|peer| Some(peer.blame(&peer.problem()?)));
            self.too_few(consistency, up, down)
        })
    }

    pub fn too_few(
        &self,
        consistency: Consistency,
        others: usize,
        blames: impl IntoIterator<Item = String>,
    ) -> String {
        format!(
            "consistency {} needs {} of {} replicas, and only {} answered ({})",
            consistency.name(),
            consistency.needs(self.voters.len()),
            self.voters.len(),
            others + 1,
            blames.into_iter().collect::<Vec<_>>().join("; "),
        )
    }
}

/// The record to start with.
pub(crate) async fn identify(
    engine: &Arc<Engine>,
    network: &Arc<dyn Network>,
    Config { address, join, .. }: &Config,
    known: Option<Record>,
    rng: &mut StdRng,
) -> Result<Record> {
    let (dialer, directory) = (Dialer::new(engine, network, None), engine.location().1.display());
    let join = join.as_ref().filter(|join| *join != address);
    let which_set = async |join| in_time(dialer.ask::<SetId>(join, Request::WhichSet)).await;
    let refuse = |problem: String| Err(Error::Refused(problem));
    if let Some(record) = known {
        if record.address != *address {
            return refuse(format!(
                "{directory} belongs to the member at {}. Give that as --peer-listen, or join with an empty directory.",
                record.address
            ));
        } else if let Some(join) = join.filter(|_| record.is_alone())
            && which_set(join).await.is_ok_and(|set| set != record.set)
        {
            return refuse(format!(
                "{directory} belongs to another replica set than {join}. Join with an empty directory."
            ));
        }
        return Ok(record);
    }
    let (catalog, deadline) = (engine.catalog(), Instant::now() + FIRST_CONTACT_WAIT);
    let set = match join {
        None => rng.random(),
        Some(_) if !catalog.tables.is_empty() => {
            return refuse(format!(
                "{directory} has tables of its own, which could bring deleted rows back. Join with an empty directory, and the node copies the set's data."
            ));
        }
        Some(join) => loop {
            match which_set(join).await {
                Err(Error::Unreachable(_)) if Instant::now() < deadline => {
                    tokio::time::sleep(RETRY_WAIT).await
                }
                answer => {
                    break answer.map_err(|error| {
                        Error::Refused(format!("could not join {join}: {error}"))
                    })?;
                }
            }
        },
    };
    let mut definitions = Definitions::of(&catalog);
    definitions.check_replicable().or_else(|error| {
        refuse(format!("{error}. Copy the table into one with a bigint, and drop it.")).map(drop)
    })?;
    // Every member counts revisions from the founding.
    definitions.revision = 0;
    engine.blocking(|| engine.adopt(&definitions))?;
    let is_founder = join.is_none();
    let completed_round = is_founder.then_some(0);
    Ok(Record {
        set,
        node: rng.random(),
        address: address.clone(),
        is_founder,
        completed_round,
        ..Record::default()
    })
}

impl Node {
    /// Makes the roster that of the record.
    pub(crate) fn follow_members(&self) {
        let mut roster = self.roster.write();
        let members = &self.store.record().agreed.members;
        let index = members.log_id().map_or(0, |id| id.index);
        if index == roster.index {
            return;
        }
        let node = self.shared();
        let peer = |(id, BasicNode { addr }): (&NodeId, &BasicNode)| {
            (*id, roster.peers.get(id).cloned().unwrap_or_else(|| Peer::start(&node, *id, addr)))
        };
        let peers: BTreeMap<_, _> =
            members.nodes().filter(|(id, _)| **id != self.id).map(peer).collect();
        roster
            .peers
            .values()
            .filter(|peer| !peers.contains_key(&peer.id))
            .for_each(|peer| peer.retire());
        hints::remove_all_but(&self.engine, |id| peers.contains_key(&id));
        let own = peers.keys().filter(|id| **id < self.id).count();
        self.engine.set_lane(own as u32, peers.len() as u32 + 1);
        *roster = Arc::new(Roster { index, voters: members.voter_ids().collect(), peers });
    }

    /// Returns whether answers from members with the roster of `index` count under `roster`. If
    /// not, this node has caught up, and must count again: a quorum from two changes ago need not
    /// meet one of today.
    pub(crate) async fn may_count(&self, roster: &Roster, index: u64) -> Result<bool> {
        if index <= roster.index {
            return Ok(true);
        }
        let behind = |_| Error::failed("the members have changed, and this node has not caught up");
        self.applied(index).await.map(|()| false).map_err(behind)
    }

    /// Fails, saying what `became` of the request, unless enough members are up.
    pub(crate) async fn require(&self, consistency: Consistency, became: &str) -> Result<()> {
        self.check_current()?;
        let roster = self.roster();
        if roster.shortage(consistency).is_some() {
            future::join_all(roster.voting_peers().map(|peer| peer.refresh())).await;
        }
        roster
            .shortage(consistency)
            .map_or(Ok(()), |shortage| Err(Error::Unavailable(format!("{became}: {shortage}"))))
    }

    pub(crate) async fn become_member(&self) -> Result<()> {
        let mut last_error = None;
        while !self.store.record().is_ready {
            match if self.store.record().is_founder {
                self.found().await
            } else {
                self.join().await
            } {
                Ok(()) => self.store.change(|record| record.is_ready = true)?,
                Err(Error::Removed) => self.judge_self(true, 0),
                Err(error @ (Error::Refused(_) | Error::Skewed { .. } | Error::OtherSet)) => {
                    return Err(Error::Refused(format!("could not join: {error}")));
                }
                Err(error) => {
                    if last_error.replace(error.clone()).as_ref() != Some(&error) {
                        tracing::info!("waiting to join: {error}");
                    }
                    tokio::time::sleep(RETRY_WAIT).await;
                }
            }
            self.check_current()?;
        }
        Ok(())
    }

    /// The first entry spells out what the founder had, for those who join by replaying the log.
    async fn found(&self) -> Result<()> {
        if !self.raft.is_initialized().await.map_err(Error::failed)? {
            let nodes = BTreeMap::from([(self.id, BasicNode::new(&self.config.address))]);
            self.raft.initialize(Membership::from(nodes)).await.map_err(Error::failed)?;
        }
        until(ANSWER_WAIT, || self.raft.is_leader()).await?;
        let mut definitions = Definitions::of(&self.engine.catalog());
        definitions.revision = 1;
        let (index, _) = self.propose(Command::Define(definitions)).await?;
        self.applied(index).await
    }

    async fn join(&self) -> Result<()> {
        let (index, settled_round) =
            self.ask_leader(LeaderRequest::Admit(self.config.address.clone())).await?;
        // It has no data yet that any round could have missed.
        self.store.change(|record| {
            record.completed_round = record.completed_round.or(Some(settled_round))
        })?;
        self.applied(index).await?;
        self.copy().await?;
        let index = self.ask_leader(LeaderRequest::Promote).await?;
        self.applied_everywhere(index).await?;
        self.copy().await
    }

    /// Gets all that a majority of the other voters have.
    pub(crate) async fn copy(&self) -> Result<()> {
        let (roster, mut sources) = (self.roster(), 0);
        for peer in roster.voting_peers() {
            let Ok(status) = peer.ask_status().await else { continue };
            self.await_marks(peer, &status.marks).await;
            if !self.holdings.borrow().marks.includes(&status.marks) {
                tracing::info!("copying from {}", peer.address);
                self.pull(&peer.address, None, Layer::Stored).await?;
            }
            sources += usize::from(status.is_ready);
        }
        match sources >= Consistency::Quorum.needs(roster.voting_peers().count()) {
            true => Ok(()),
            false => Err(Error::Unavailable("most members must be up".into())),
        }
    }

    /// On the leader. Returns the index of the change, and the last round that settled before it.
    pub(crate) async fn admit(&self, id: NodeId, address: String) -> Result<(u64, u64)> {
        let _one_at_a_time = self.admitting.lock().await;
        let record = self.store.record();
        if !record.is_ready {
            return Err(Error::Unavailable("the set is being founded".into()));
        } else if record
            .agreed
            .members
            .nodes()
            .any(|(other, node)| *other != id && node.addr == address)
        {
            return Err(Error::Refused(format!(
                "the set still has a member at {address}. Run REMOVE REPLICA '{address}' first."
            )));
        }
        // A learner that nobody can reach would hold up every purge.
        in_time(self.dialer.ask::<SetId>(&address, Request::WhichSet)).await.map_err(|error| {
            Error::Refused(format!("{} cannot reach {address}: {error}", self.config.address))
        })?;
        let index = self
            .change_members(ChangeMembers::AddNodes([(id, BasicNode::new(address))].into()))
            .await?;
        Ok((index, self.store.record().agreed.settled_round))
    }

    /// On the leader.
    pub(crate) async fn promote(&self, id: NodeId) -> Result<u64> {
        let _one_at_a_time = self.admitting.lock().await;
        for peer in self.roster().voting_peers().filter(|peer| peer.id != id) {
            if peer.ask_status().await.is_ok_and(|status| !status.is_ready) {
                return Err(Error::Unavailable(format!("{} is joining first", peer.address)));
            }
        }
        self.change_members(ChangeMembers::AddVoterIds([id].into())).await
    }

    /// On the leader.
    pub(crate) async fn expel(&self, id: NodeId) -> Result<u64> {
        let _one_at_a_time = self.admitting.lock().await;
        let change = match self.roster().voters.contains(&id) {
            true => ChangeMembers::RemoveVoters([id].into()),
            false => ChangeMembers::RemoveNodes([id].into()),
        };
        self.change_members(change).await
    }

    async fn change_members(&self, change: ChangeMembers<NodeId, BasicNode>) -> Result<u64> {
        let changed =
            self.with_majority(async { Ok(self.raft.change_membership(change, false).await?) });
        let index = changed.await?.log_id.index;
        self.follow_members();
        Ok(index)
    }

    /// Gives up on a member. Returns why the others could not be repaired then, if they could not.
    pub async fn remove(&self, address: &str) -> Result<Option<Error>> {
        let roster = self.roster();
        let Some(id) =
            roster.peers.values().find(|peer| peer.address == address).map(|peer| peer.id)
        else {
            return Err(Error::Refused(match address == self.config.address {
                true => "a member cannot remove itself; run this on another".into(),
                false => format!("no member is at \"{address}\"; system.replicas lists them"),
            }));
        };
        self.require(Consistency::Quorum, "nothing was changed").await?;
        let asked = self.ask_leader(LeaderRequest::Remove(id)).await;
        // A leader that is removed may stop before it answers.
        let index =
            match (asked, until(ANSWER_WAIT, || !self.roster().peers.contains_key(&id)).await) {
                (Ok(index), _) => index,
                (_, Ok(())) => {
                    self.store.record().agreed.applied.map_or(0, |applied| applied.index)
                }
                (Err(error @ Error::Unavailable(_)), _) => return Err(error),
                (Err(error), _) => {
                    return Err(Error::Unconfirmed(format!(
                        "it may or may not have been removed: {error}"
                    )));
                }
            };
        // What only it and a minority had must reach a majority of those that are left.
        let repaired = async { self.applied_everywhere(index).await.and(self.repair(None).await) };
        Ok(repaired.await.err())
    }
}
