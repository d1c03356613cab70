//! Another member, as this one knows it: whether it is up, and which commits it has.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use barrow_engine::{ServerTime, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::delivery::Parcel;
use crate::error::{Error, Result};
use crate::hints::Hints;
use crate::marks::Marks;
use crate::message::{NodeId, Request};
use crate::node::Node;
use crate::receive::Lane;
use crate::transport::Line;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
/// How long one that was down gets to show that it is back, before a request is refused.
const REFRESH_WAIT: Duration = Duration::from_secs(1);
/// Commits that it has had for longer are taken to have missed this node.
pub(crate) const LAG_MAX: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(crate) struct Status {
    pub marks: Marks,
    pub revision: u64,
    pub roster_index: u64,
    pub settled_round: u64,
    pub last_timestamp: Timestamp,
    pub accepting_at: ServerTime,
    pub is_ready: bool,
    /// Whether it has missed commits that the one who asks has.
    pub is_behind: bool,
}

type Asker = oneshot::Sender<Result<Arc<Status>>>;

pub(crate) struct Peer {
    pub id: NodeId,
    pub address: String,
    /// By [`Lane`].
    pub queues: [mpsc::UnboundedSender<Parcel>; 2],
    pub queued_bytes: AtomicUsize,
    pub hints: Hints,
    pub health: Mutex<Health>,
    askers: mpsc::UnboundedSender<Asker>,
    tasks: Mutex<Vec<AbortHandle>>,
}

pub(crate) struct Health {
    problem: Option<Error>,
    pub is_ready: bool,
    /// Or when this node started.
    pub heard: Instant,
    pub heard_at: Option<ServerTime>,
    /// Commits that it had, and since when this node has been waiting for them.
    awaited: Option<(Marks, Instant)>,
}

impl Peer {
    pub fn start(node: &Arc<Node>, id: NodeId, address: &str) -> Arc<Self> {
        let [(quick, quick_queue), (slow, slow_queue)] =
            [(); 2].map(|()| mpsc::unbounded_channel());
        let (askers, asking) = mpsc::unbounded_channel();
        // Writes are tried before it has answered, so that a new member misses none.
        let health = Health {
            problem: None,
            is_ready: false,
            heard: Instant::now(),
            heard_at: None,
            awaited: None,
        };
        let peer = Arc::new(Self {
            id,
            address: address.into(),
            queues: [quick, slow],
            queued_bytes: 0.into(),
            hints: Hints::open(&node.engine, id),
            health: health.into(),
            askers,
            tasks: Mutex::default(),
        });
        let tasks = [
            node.runtime.spawn(node.clone().watch_peer(peer.clone(), asking)),
            node.runtime.spawn(node.clone().deliver_to(peer.clone(), Lane::Quick, quick_queue)),
            node.runtime.spawn(node.clone().deliver_to(peer.clone(), Lane::Slow, slow_queue)),
            node.runtime.spawn(node.clone().replay_hints_to(peer.clone())),
            node.runtime.spawn(node.clone().catch_up_with(peer.clone())),
        ];
        peer.tasks.lock().extend(tasks.map(|task| task.abort_handle()));
        peer
    }

    pub fn retire(&self) {
        self.tasks.lock().drain(..).for_each(|task| task.abort());
    }

    /// Why it is down.
    pub fn problem(&self) -> Option<Error> {
        self.health.lock().problem.clone()
    }

    pub fn blame(&self, error: &Error) -> String {
        format!("{}: {error}", self.address)
    }

    /// Its status from after this call. All who ask at one time share one exchange.
    pub async fn ask_status(&self) -> Result<Arc<Status>> {
        let ((asker, answer), problem) = (oneshot::channel(), self.problem());
        let _ = self.askers.send(asker);
        let answer =
            async { answer.await.unwrap_or_else(|_| Err(Error::failed("it has been removed"))) };
        match problem {
            Some(problem) => {
                tokio::time::timeout(REFRESH_WAIT, answer).await.unwrap_or(Err(problem))
            }
            None => answer.await,
        }
    }

    /// Fails if it is down. Unless it is known to be up, it is asked.
    pub async fn refresh(&self) -> Result<()> {
        let is_known_up = self.problem().is_none() && self.health.lock().heard_at.is_some();
        if is_known_up { Ok(()) } else { self.ask_status().await.map(drop) }
    }

    /// Since when this node has lacked commits that it has.
    pub fn ahead_since(&self, node: &Node) -> Option<Instant> {
        let health = self.health.lock();
        let (marks, since) = health.awaited.as_ref()?;
        (!node.holdings.borrow().covers(marks)).then_some(*since)
    }
}

impl Node {
    pub(crate) fn status_for(&self, asker: NodeId) -> Status {
        let ahead_since = self.roster().peers.get(&asker).and_then(|peer| peer.ahead_since(self));
        let (marks, record) = (self.holdings.borrow().marks.clone(), self.store.record());
        Status {
            marks,
            revision: self.engine.catalog().revision,
            roster_index: self.roster().index,
            settled_round: record.agreed.settled_round,
            last_timestamp: self.engine.last_timestamp(),
            accepting_at: self.engine.accepting_at(),
            is_ready: record.is_ready && !record.is_restored,
            is_behind: ahead_since.is_some_and(|since| since.elapsed() >= LAG_MAX),
        }
    }

    async fn watch_peer(
        self: Arc<Self>,
        peer: Arc<Peer>,
        mut asking: mpsc::UnboundedReceiver<Asker>,
    ) {
        let (mut line, mut askers) = (Line::new(Request::Statuses), Vec::new());
        loop {
            let _ =
                tokio::time::timeout(HEARTBEAT_INTERVAL, asking.recv_many(&mut askers, usize::MAX))
                    .await;
            let status = line.exchange(&self.dialer, &peer.address, &()).await.map(Arc::new);
            self.note_status(&peer, status.as_deref());
            askers.drain(..).for_each(|asker| drop(asker.send(status.clone())));
        }
    }

    fn note_status(&self, peer: &Peer, status: Result<&Status, &Error>) {
        let is_ahead = peer.ahead_since(self).is_some();
        let mut health = peer.health.lock();
        match (status, std::mem::replace(&mut health.problem, status.err().cloned())) {
            (Err(error), None) => tracing::warn!("replica {} is down: {error}", peer.address),
            (Ok(_), Some(_)) => tracing::info!("replica {} is up", peer.address),
            _ => {}
        }
        let Ok(status) = status else {
            return self.judge_self(status.err() == Some(&Error::Removed), 0);
        };
        (health.heard, health.heard_at) = (Instant::now(), Some(self.engine.now()));
        health.is_ready = status.is_ready;
        if !is_ahead {
            health.awaited = Some((status.marks.clone(), health.heard));
        }
        self.engine.observe(status.last_timestamp);
        self.judge_self(false, status.settled_round);
    }
}
