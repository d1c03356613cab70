//! Before a read above `one`: making sure that this node has what enough others have. The read is
//! then a local one, so its filters, limits and counts apply to reconciled rows.

use std::sync::Arc;

use barrow_engine::replication::{Consistency, Layer, Portion};
use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;

use crate::error::{Error, Result};
use crate::marks::{Holdings, Marks};
use crate::members::Roster;
use crate::message::Request;
use crate::node::Node;
use crate::peer::{LAG_MAX, Peer, Status};

const REFUSAL: &str = "nothing was read";

/// The members that a read counts on, and that may not have the same data as this one.
pub struct Gaps(Vec<(Arc<Peer>, Arc<Status>)>);

impl Gaps {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn refused(peer: &Peer, error: Error) -> Error {
    Error::Unavailable(format!("{REFUSAL}: {}", peer.blame(&error)))
}

impl Node {
    /// Waits for commits that are likely to be on their way, and returns whether they have come.
    /// Taking them whole, and not the rows that one read needs, keeps their transactions atomic.
    pub(crate) async fn await_marks(&self, peer: &Peer, marks: &Marks) -> bool {
        if self.holdings.borrow().covers(marks) {
            return true;
        }
        let deadline = peer.ahead_since(self).unwrap_or_else(Instant::now) + LAG_MAX;
        let mut holdings = self.holdings.subscribe();
        tokio::time::timeout_at(deadline, holdings.wait_for(|own| own.covers(marks))).await.is_ok()
    }

    pub async fn consult(&self, consistency: Consistency) -> Result<Gaps> {
        let mut counted = loop {
            self.require(consistency, REFUSAL).await?;
            let roster = self.roster();
            let Gaps(counted) = self.ask_enough(&roster, consistency).await?;
            let latest = counted.iter().map(|(_, status)| status.roster_index).max();
            let counts = self.may_count(&roster, latest.unwrap_or(0)).await;
            if counts.map_err(|error| Error::Unavailable(format!("{REFUSAL}: {error}")))? {
                break counted;
            }
        };
        for (_, status) in &counted {
            self.reach_revision(status.revision).await?;
        }
        counted.retain(|(_, status)| {
            status.is_behind || !self.holdings.borrow().marks.includes(&status.marks)
        });
        Ok(Gaps(counted))
    }

    /// Asks all that are up, and prefers those that turn out to have the same commits.
    async fn ask_enough(&self, roster: &Roster, consistency: Consistency) -> Result<Gaps> {
        let needed = roster.others_needed(consistency);
        let asked = roster.voting_peers().filter(|peer| needed > 0 && peer.problem().is_none());
        let ask = async |peer: Arc<Peer>| match peer.ask_status().await {
            Ok(status) if status.is_ready => {
                let is_level = self.await_marks(&peer, &status.marks).await && !status.is_behind;
                Ok((is_level, (peer, status)))
            }
            Ok(_) => Err(format!("{}: it is still joining", peer.address)),
            Err(error) => Err(peer.blame(&error)),
        };
        let mut answers: FuturesUnordered<_> = asked.cloned().map(ask).collect();
        let (mut level, mut uneven, mut blames) = (Vec::new(), Vec::new(), Vec::new());
        while level.len() < needed
            && let Some(answer) = answers.next().await
        {
            match answer {
                Ok((true, answer)) => level.push(answer),
                Ok((false, answer)) => uneven.push(answer),
                Err(blame) => blames.push(blame),
            }
        }
        let counted: Vec<_> = level.into_iter().chain(uneven).take(needed).collect();
        if counted.len() < needed {
            let too_few = roster.shortage(consistency);
            let too_few =
                too_few.unwrap_or_else(|| roster.too_few(consistency, counted.len(), blames));
            return Err(Error::Unavailable(format!("{REFUSAL}: {too_few}")));
        }
        Ok(Gaps(counted))
    }

    /// Read repair: this node and those members then agree on `portions`.
    pub async fn mend(&self, Gaps(gaps): Gaps, portions: &[Portion]) -> Result<()> {
        if portions.is_empty() {
            return Ok(());
        }
        let is_settled = |own: &Holdings| {
            let mut tables = own.arriving.iter().flat_map(|arrival| &arrival.tables);
            tables.all(|table| portions.iter().all(|portion| portion.table != *table))
        };
        for (peer, status) in &gaps {
            // Judged at one moment: a commit that began to arrive just after would pass for here.
            let mut holdings = self.holdings.subscribe();
            if !holdings.wait_for(is_settled).await.is_ok_and(|own| own.covers(&status.marks)) {
                let _turn = self.read_repairs.acquire().await;
                let pulled = self.pull(&peer.address, Some(portions), Layer::Stored).await;
                pulled.map_err(|error| refused(peer, error))?;
            }
        }
        // The read is right whether or not this succeeds.
        for (peer, _) in gaps.iter().filter(|(_, status)| status.is_behind) {
            let _ = self.dialer.ask::<()>(&peer.address, Request::Pull(portions.to_vec())).await;
        }
        Ok(())
    }

    /// A value that was deleted before this node heard of it is only in the others' history.
    pub async fn gather_hidden(&self, consistency: Consistency, portion: Portion) -> Result<()> {
        self.admit_write(consistency).await?;
        let (roster, portions) = (self.roster(), &[portion]);
        let pulls =
            roster.voting_peers().filter(|peer| peer.problem().is_none()).map(async |peer| {
                for layer in [Layer::Stored, Layer::Hidden] {
                    self.pull(&peer.address, Some(portions), layer)
                        .await
                        .map_err(|error| refused(peer, error))?;
                }
                Ok::<_, Error>(())
            });
        try_join_all(pulls).await.map(drop)
    }
}
