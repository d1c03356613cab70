//! Taking in the commits of another member. Each is applied whole, in one commit here.

use std::time::Duration;

use barrow_engine::replication::Intake;
use barrow_engine::{TableId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::marks::Arrival;
use crate::message::NodeId;
use crate::node::Node;
use crate::transport::Conversation;

const QUICK_WAIT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Label {
    /// Among the commits of its origin.
    pub number: u64,
    /// The last repair that its origin had completed.
    pub round: u64,
    pub revision: u64,
    pub last_timestamp: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Commit {
    pub label: Label,
    pub mutations: Vec<u8>,
}

/// A member's word that it has a commit on disk.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Kept {
    pub roster_index: u64,
}

/// A commit for a table that a long statement holds goes again in the slow lane, and waits there.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Lane {
    Quick,
    Slow,
}

/// Takes an arrival off the list, however it ends.
struct Arriving<'n>(&'n Node, Arrival);

impl Drop for Arriving<'_> {
    fn drop(&mut self) {
        self.0.holdings.send_modify(|holdings| holdings.arriving.retain(|other| *other != self.1));
    }
}

/// Its origin may not know yet, and must not report a write as kept.
fn unless_gone(is_whole: bool) -> Result<()> {
    if is_whole { Ok(()) } else { Err(Error::TableGone) }
}

impl Node {
    async fn expect(&self, label: &Label) -> Result<()> {
        self.engine.observe(label.last_timestamp);
        self.reach_revision(label.revision).await
    }

    pub(crate) async fn receive(
        &self,
        origin: NodeId,
        commits: &[Commit],
        lane: Lane,
    ) -> Result<Vec<Result<Kept>>> {
        for commit in commits {
            self.expect(&commit.label).await?;
        }
        let mut held = Vec::new();
        let (seq, outcomes) = loop {
            let settled_round = self.store.record().agreed.settled_round;
            let (mut intake, mut outcomes, mut round) =
                (self.engine.intake(), Vec::new(), u64::MAX);
            for Commit { label, mutations } in commits {
                outcomes.push(if label.round < settled_round {
                    Err(Error::Outdated)
                } else if held.iter().any(|table| Intake::concerns(mutations, *table)) {
                    Err(Error::Busy)
                } else {
                    round = round.min(label.round);
                    unless_gone(intake.add(mutations)?)
                });
            }
            if lane == Lane::Quick
                && let Some(table) = intake.held_table(QUICK_WAIT)
            {
                held.push(table);
                continue;
            }
            match intake.commit(round).map_err(Error::from) {
                Err(Error::Redefined | Error::Outdated) => tokio::task::yield_now().await,
                committed => break (committed?, outcomes),
            }
        };
        self.engine.synced(seq).await?;
        self.holdings.send_modify(|holdings| {
            for (Commit { label, .. }, outcome) in commits.iter().zip(&outcomes) {
                if matches!(outcome, Ok(()) | Err(Error::TableGone)) {
                    holdings.marks.add(origin, (label.number, label.number));
                }
            }
        });
        let kept = self.kept();
        Ok(outcomes.into_iter().map(|outcome| outcome.map(|()| kept)).collect())
    }

    fn kept(&self) -> Kept {
        Kept { roster_index: self.roster().index }
    }

    /// Its mutations follow in parts, and then `None`.
    pub(crate) async fn receive_bulk(
        &self,
        origin: NodeId,
        label: Label,
        tables: Vec<TableId>,
        from: &mut Conversation,
    ) -> Result<Kept> {
        let arriving = Arriving(self, Arrival { origin, number: label.number, tables });
        self.holdings.send_modify(|holdings| holdings.arriving.push(arriving.1.clone()));
        self.expect(&label).await?;
        let (mut intake, mut is_whole) = (self.engine.intake(), true);
        while let Some(part) = from.receive::<Option<Vec<u8>>>().await? {
            is_whole &= self.engine.blocking(|| intake.add(&part))?;
        }
        let seq = self.engine.blocking(|| intake.commit(label.round))?;
        self.engine.synced(seq).await?;
        self.holdings
            .send_modify(|holdings| holdings.marks.add(origin, (label.number, label.number)));
        unless_gone(is_whole).map(|()| self.kept())
    }
}
