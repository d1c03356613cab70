//! Sending this node's commits to the others, and waiting until enough have them.
//!
//! Each peer has a queue, and one batch on its way at a time, which it answers after one sync.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use barrow_engine::replication::{Bulk, Consistency, Delivery, Outgoing, Shipment};
use futures::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use crate::error::{Error, Result};
use crate::members::Roster;
use crate::message::{NodeId, Request};
use crate::node::Node;
use crate::peer::Peer;
use crate::receive::{Commit, Kept, Label, Lane};
use crate::transport::{ANSWER_WAIT, Line};

const BATCH_BYTES: usize = 512 << 10;
/// A peer that is further behind misses commits, and pulls them later.
const QUEUE_BYTES_MAX: usize = 32 << 20;
/// What a commit takes in a queue beyond its mutations.
const PARCEL_BYTES: usize = 256;
const HINT_WAIT: Duration = Duration::from_millis(500);
const REPLAY_INTERVAL: Duration = Duration::from_millis(250);

/// Where to tell what became of a commit at one peer.
#[derive(Clone)]
struct Receipt {
    outcomes: mpsc::UnboundedSender<(NodeId, Result<Kept>)>,
    _in_flight: watch::Receiver<()>,
}

pub(crate) struct Parcel {
    commit: Arc<Commit>,
    receipt: Receipt,
}

struct Pending {
    roster: Arc<Roster>,
    outcomes: mpsc::UnboundedReceiver<(NodeId, Result<Kept>)>,
    is_bulk: bool,
}

impl Receipt {
    fn tell(self, peer: &Peer, outcome: Result<Kept>) {
        let _ = self.outcomes.send((peer.id, outcome));
    }
}

fn queued_bytes(commit: &Commit) -> usize {
    commit.mutations.len() + PARCEL_BYTES
}

impl Peer {
    fn enqueue(&self, lane: Lane, parcel: Parcel) {
        if self.queued_bytes.load(Ordering::Relaxed) > QUEUE_BYTES_MAX {
            return parcel.receipt.tell(self, Err(Error::failed("it is too far behind")));
        }
        self.queued_bytes.fetch_add(queued_bytes(&parcel.commit), Ordering::Relaxed);
        let _ = self.queues[lane as usize].send(parcel);
    }
}

impl Node {
    pub(crate) fn send_commit(
        &self,
        Outgoing { revision, last_timestamp, shipment }: Outgoing,
    ) -> Delivery {
        let (roster, (sender, outcomes)) = (self.roster(), mpsc::unbounded_channel());
        // A repair waits for every commit that has the round before it.
        let receipt = Receipt { outcomes: sender, _in_flight: self.in_flight.lock().subscribe() };
        let number = self.last_number.fetch_add(1, Ordering::Relaxed) + 1;
        let label = Label { number, round: self.completed_round(), revision, last_timestamp };
        self.holdings.send_modify(|holdings| holdings.marks.add(self.id, (number, number)));
        let is_bulk = matches!(shipment, Shipment::Bulk(_));
        match shipment {
            Shipment::Mutations(mutations) => {
                let commit = Arc::new(Commit { label, mutations });
                for peer in roster.peers.values() {
                    peer.enqueue(
                        Lane::Quick,
                        Parcel { commit: commit.clone(), receipt: receipt.clone() },
                    );
                }
            }
            Shipment::Bulk(bulk) => {
                for peer in roster.peers.values() {
                    let (node, peer, bulk, receipt) =
                        (self.shared(), peer.clone(), bulk.clone(), receipt.clone());
                    self.runtime.spawn(async move {
                        receipt.tell(&peer, node.send_bulk(&peer, label, &bulk).await)
                    });
                }
            }
        }
        Box::new(Pending { roster, outcomes, is_bulk })
    }

    async fn send_bulk(&self, peer: &Peer, label: Label, bulk: &Bulk) -> Result<Kept> {
        peer.refresh().await?;
        let request = Request::Bulk(label, bulk.tables.clone());
        let (mut conversation, mut parts) =
            (self.dialer.open(&peer.address, request).await?, bulk.parts());
        loop {
            let part = self.engine.blocking(|| parts.next()).transpose()?;
            // If it has ended the conversation, its last message says why.
            if conversation.send(&part).await.is_err() || part.is_none() {
                return conversation.receive().await;
            }
        }
    }

    pub(crate) async fn deliver_to(
        self: Arc<Self>,
        peer: Arc<Peer>,
        lane: Lane,
        mut queue: mpsc::UnboundedReceiver<Parcel>,
    ) {
        let mut line = Line::new(Request::Commits(lane));
        while let Some(first) = queue.recv().await {
            let (mut bytes, mut commits, mut receipts) = (0, Vec::new(), Vec::new());
            let mut next = Some(first);
            while let Some(Parcel { commit, receipt }) = next {
                bytes += queued_bytes(&commit);
                commits.push(commit);
                receipts.push(receipt);
                next = (bytes < BATCH_BYTES).then(|| queue.try_recv().ok()).flatten();
            }
            let outcomes = match peer.problem() {
                None => line.exchange(&self.dialer, &peer.address, &commits).await,
                Some(problem) => Err(problem),
            };
            let outcomes: Vec<Result<Kept>> = outcomes.unwrap_or_else(|error| {
                self.keep_hints(&peer, &commits);
                vec![Err(error); commits.len()]
            });
            peer.queued_bytes.fetch_sub(bytes, Ordering::Relaxed);
            for ((commit, receipt), outcome) in commits.into_iter().zip(receipts).zip(outcomes) {
                match outcome {
                    Err(Error::Busy) => peer.enqueue(Lane::Slow, Parcel { commit, receipt }),
                    outcome => receipt.tell(&peer, outcome),
                }
            }
        }
    }

    fn keep_hints(&self, peer: &Peer, commits: &[Arc<Commit>]) {
        let (settings, away) = (&self.config.settings, peer.health.lock().heard.elapsed());
        if settings.hinted_handoff && away.as_secs() < settings.max_hint_window_seconds.into() {
            self.engine.blocking(|| peer.hints.append(commits));
        }
    }

    pub(crate) async fn replay_hints_to(self: Arc<Self>, peer: Arc<Peer>) {
        loop {
            tokio::time::sleep(REPLAY_INTERVAL).await;
            if peer.problem().is_none() {
                let _ = self.replay_hints(&peer).await;
            }
        }
    }

    /// Delivers those that there are now. One that it refuses is done with too.
    async fn replay_hints(&self, peer: &Peer) -> Result<()> {
        let (_one_at_a_time, mut line) =
            (peer.hints.replaying.lock().await, Line::new(Request::Commits(Lane::Slow)));
        for file in peer.hints.seal() {
            let mut commits = self.engine.blocking(|| peer.hints.read(file)).into_iter().peekable();
            while commits.peek().is_some() {
                let (mut batch, mut bytes) = (Vec::new(), 0);
                while let Some(commit) = commits.next_if(|_| bytes < BATCH_BYTES) {
                    bytes += queued_bytes(&commit);
                    batch.push(commit);
                }
                line.exchange::<Vec<Result<Kept>>>(&self.dialer, &peer.address, &batch).await?;
            }
            self.engine.blocking(|| peer.hints.remove(file))?;
        }
        Ok(())
    }

    /// Returns once no commit from before this call is on its way, or kept as a hint.
    pub(crate) async fn drain(&self) -> Result<()> {
        let earlier = std::mem::take(&mut *self.in_flight.lock());
        earlier.closed().await;
        for peer in self.roster().peers.values() {
            self.replay_hints(peer).await?;
        }
        Ok(())
    }

    /// Fails if too few members are up for a write to be confirmed.
    pub async fn admit_write(&self, consistency: Consistency) -> Result<()> {
        self.require(consistency, "the write was not applied").await
    }

    /// Returns once enough others have the commit on disk, and the hints for those that are down
    /// are on this one's. The caller still has to sync the commit here.
    pub async fn confirm(&self, delivery: Delivery, consistency: Consistency) -> Result<()> {
        let Pending { roster: sent_to, mut outcomes, is_bulk } =
            *delivery.downcast().expect("send_commit made it");
        // This starts the sync, so that it is not begun only once the others have answered.
        let _ = self.engine.synced(self.engine.last_commit()).now_or_never();
        let doubt = |why| Error::Unconfirmed(format!("the write may have been applied: {why}"));
        let (mut roster, deadline) = (sent_to.clone(), Instant::now() + ANSWER_WAIT);
        let mut told = BTreeMap::<NodeId, Result<Kept>>::new();
        loop {
            let kept = || roster.voters.iter().filter_map(|id| told.get(id)?.as_ref().ok());
            let (confirmed, needed) = (kept().count(), roster.others_needed(consistency));
            if confirmed >= needed {
                let latest = kept().map(|kept| kept.roster_index).max().unwrap_or(0);
                if self
                    .may_count(&roster, latest)
                    .await
                    .map_err(|error| doubt(error.to_string()))?
                {
                    break;
                }
                roster = self.roster();
                continue;
            }
            let is_awaited =
                |id: &&NodeId| sent_to.peers.contains_key(id) && !told.contains_key(id);
            let outcome =
                match confirmed + roster.voters.iter().filter(is_awaited).count() >= needed {
                    true if is_bulk => outcomes.recv().await,
                    true => tokio::time::timeout_at(deadline, outcomes.recv()).await.ok().flatten(),
                    false => None,
                };
            let Some((peer, outcome)) = outcome else {
                let blames = roster.voting_peers().filter_map(|peer| match told.remove(&peer.id) {
                    Some(outcome) => outcome.err().map(|error| peer.blame(&error)),
                    None => Some(format!("{}: no answer yet", peer.address)),
                });
                return Err(doubt(roster.too_few(consistency, confirmed, blames)));
            };
            told.insert(peer, outcome);
        }
        let deadline = Instant::now() + HINT_WAIT;
        while !is_bulk
            && sent_to
                .peers
                .values()
                .any(|peer| !told.contains_key(&peer.id) && peer.problem().is_some())
            && let Ok(Some((peer, outcome))) =
                tokio::time::timeout_at(deadline, outcomes.recv()).await
        {
            told.insert(peer, outcome);
        }
        Ok(())
    }
}
