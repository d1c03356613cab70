//! This member: starting it, and what all its tasks share.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use barrow_engine::Engine;
use barrow_engine::replication::{Peers, Settings};
use futures::future;
use openraft::async_runtime::WatchReceiver;
use parking_lot::{Mutex, RwLock};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::consensus::{self, Raft};
use crate::error::{Error, Result};
use crate::marks::Holdings;
use crate::members::{self, Roster};
use crate::message::NodeId;
use crate::peer::LAG_MAX;
use crate::record::Store;
use crate::rejoin;
use crate::transport::{Dialer, Network};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// At one time. Each can hold two stretches in memory.
const READ_REPAIRS_MAX: usize = 6;
/// Numbers for so many commits are set aside for each second that passes, and for each start.
const NUMBERS_PER_START: u64 = 1 << 32;

#[derive(Clone)]
pub struct Config {
    /// Where the others reach this node.
    pub address: String,
    /// Any member, for a node that is none yet. Without it, such a node founds a set.
    pub join: Option<String>,
    pub settings: Settings,
    /// Whether the server lets only those with the shared secret through to the node.
    pub are_callers_checked: bool,
    /// For ids and digests. It must be new at each start.
    pub seed: u64,
    /// Only a test turns this off, to show that deleted data would then come back.
    pub purge_waits_for_replicas: bool,
}

pub struct Node {
    pub(crate) id: NodeId,
    pub(crate) config: Config,
    pub(crate) engine: Arc<Engine>,
    pub(crate) store: Arc<Store>,
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) raft: Raft,
    pub(crate) runtime: Handle,
    this: Weak<Self>,
    pub(crate) roster: RwLock<Arc<Roster>>,
    pub(crate) holdings: watch::Sender<Holdings>,
    pub(crate) last_number: AtomicU64,
    /// Each commit on its way out holds a receiver, so that a repair can wait for them.
    pub(crate) in_flight: Mutex<watch::Sender<()>>,
    /// Held by the one pull of whole tables that may run.
    pub(crate) sweeping: tokio::sync::Mutex<()>,
    pub(crate) read_repairs: Semaphore,
    /// Held, on the leader, by the one repair that may run.
    pub(crate) repairing: tokio::sync::Mutex<()>,
    /// Held, on the leader, by the one change of members that may run.
    pub(crate) admitting: tokio::sync::Mutex<()>,
    rng: Mutex<StdRng>,
    /// Why it may no longer serve.
    stop: watch::Sender<Option<String>>,
}

/// Why a directory may never serve its set again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unfit {
    Removed,
    Outdated,
    FromWhenAlone,
    Impostor,
}

impl Unfit {
    pub fn advice(self, store: &Store) -> String {
        let cause = match self {
            Self::Removed => &Error::Removed.to_string(),
            Self::Outdated => {
                "this node's data is older than its replica set's purge horizon, and could bring deleted rows back"
            }
            Self::FromWhenAlone => {
                "this node's data is from before its replica set had other members, and could bring deleted rows back"
            }
            Self::Impostor => {
                "another replica set has a member at this address, and this directory is not that member's. If this is the data to keep, give it another --peer-listen by way of a backup"
            }
        };
        let removal =
            format!("run REMOVE REPLICA '{}' on another member, ", store.record().address);
        format!(
            "{cause}.\nTo rebuild it, {}empty the directory {}, and start it again with --join and the address of a member.",
            if self == Self::Removed { "" } else { &removal },
            store.engine.location().1.display(),
        )
    }
}

/// For what seldom has to be waited for.
pub(crate) async fn until(wait: Duration, is_done: impl Fn() -> bool) -> Result<()> {
    let deadline = Instant::now() + wait;
    while !is_done() {
        if Instant::now() >= deadline {
            return Err(Error::timed_out());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

impl Node {
    /// Its [`crate::Service`] must be served before [`Self::ready`] can return. Its tasks run
    /// until the runtime ends.
    pub async fn start(
        engine: Arc<Engine>,
        network: Arc<dyn Network>,
        config: Config,
    ) -> Result<Arc<Self>> {
        let mut rng = StdRng::seed_from_u64(config.seed);
        let known = Store::read(&engine)?;
        let is_empty = known.is_none() && engine.catalog().tables.is_empty();
        let record = members::identify(&engine, &network, &config, known, &mut rng).await?;
        let store = Store::new(engine.clone(), record);
        // The clock keeps a restored backup from using the numbers of the node that it copies.
        let by_clock = (engine.now().0.max(0) as u64 / 1_000_000) * NUMBERS_PER_START;
        store.change(|record| {
            record.numbers_after = by_clock.max(record.numbers_after + NUMBERS_PER_START)
        })?;
        store.adopt()?;

        let (record, mut holdings) = (store.record(), Holdings::default());
        if !is_empty {
            holdings.marks.add(record.node, (record.numbers_after, record.numbers_after));
        }
        let dialer = Arc::new(Dialer::new(&engine, &network, Some((record.set, record.node))));
        if record.is_restored {
            rejoin::recall(&store, &dialer).await?;
        }
        let raft = consensus::start(&store, &dialer, config.purge_waits_for_replicas).await?;
        let node = Arc::new_cyclic(|this| Self {
            id: record.node,
            config,
            engine,
            store,
            dialer,
            raft,
            runtime: Handle::current(),
            this: this.clone(),
            roster: RwLock::default(),
            holdings: watch::Sender::new(holdings),
            last_number: record.numbers_after.into(),
            in_flight: Mutex::default(),
            sweeping: Default::default(),
            read_repairs: Semaphore::new(READ_REPAIRS_MAX),
            repairing: Default::default(),
            admitting: Default::default(),
            rng: rng.into(),
            stop: watch::Sender::default(),
        });
        node.engine.attach(node.this.clone() as Weak<dyn Peers>);
        node.follow_members();
        tokio::spawn(node.clone().watch_record());
        tokio::spawn(node.clone().watch_raft());
        Ok(node)
    }

    /// Returns once it may serve clients: it has the data, and no member that it reaches refuses it.
    pub async fn ready(self: &Arc<Self>) -> Result<()> {
        let work = async {
            self.become_member().await?;
            let latest = self.greet().await?;
            // Without a majority it cannot catch up on definitions, and serves with those it has.
            let _ = self.reach_revision(latest).await;
            self.make_up_for_backup().await?;
            self.check_current()
        };
        tokio::select! {
            biased;
            reason = self.stopped() => return Err(Error::Refused(reason)),
            done = work => done?,
        }
        tokio::spawn(self.clone().repair_on_schedule());
        Ok(())
    }

    /// Returns the latest revision that any other member has.
    async fn greet(&self) -> Result<u64> {
        let roster = self.roster();
        let statuses = future::join_all(roster.peers.values().map(|peer| peer.ask_status())).await;
        self.check_current()?;
        Ok(statuses.into_iter().flatten().map(|status| status.revision).max().unwrap_or(0))
    }

    /// A backup lacks writes that this member had confirmed, and a quorum counts on.
    async fn make_up_for_backup(&self) -> Result<()> {
        while self.store.record().is_restored {
            match self.copy().await {
                Ok(()) => self.store.change(|record| record.is_restored = false)?,
                Err(error) => {
                    tracing::info!("waiting to copy what came after the backup: {error}");
                    tokio::time::sleep(LAG_MAX).await;
                }
            }
        }
        Ok(())
    }

    /// Returns, with the reason, if it must stop serving.
    pub async fn stopped(&self) -> String {
        let mut stop = self.stop.subscribe();
        let reason = stop.wait_for(Option::is_some).await.expect("this node has the sender");
        reason.clone().unwrap_or_default()
    }

    fn stop(&self, reason: String) {
        self.stop.send_if_modified(|known| known.is_none() && known.replace(reason).is_none());
    }

    /// Stops it for good.
    pub(crate) fn demand_rebuild(&self, unfit: Unfit) {
        self.stop(unfit.advice(&self.store));
    }

    /// Takes note of what some member knows to be agreed.
    pub(crate) fn judge_self(&self, is_removed: bool, settled_round: u64) {
        if is_removed {
            self.demand_rebuild(Unfit::Removed);
        } else if self.store.record().is_outdated_by(settled_round) {
            self.demand_rebuild(Unfit::Outdated);
        }
    }

    pub(crate) fn check_current(&self) -> Result<()> {
        let agreed = &self.store.record().agreed;
        self.judge_self(agreed.removed.contains(&self.id), agreed.settled_round);
        self.stop.borrow().clone().map_or(Ok(()), |reason| Err(Error::Refused(reason)))
    }

    async fn watch_record(self: Arc<Self>) {
        let mut changes = self.store.current.subscribe();
        while self.check_current().is_ok() {
            self.follow_members();
            let _ = changes.changed().await;
        }
    }

    async fn watch_raft(self: Arc<Self>) {
        let mut metrics = self.raft.metrics();
        while metrics.changed().await.is_ok() {}
        let cause = metrics.borrow_watched().running_state.clone().err();
        self.stop(cause.map_or_else(
            || "Raft has stopped".into(),
            |cause| format!("Raft has stopped: {cause}"),
        ));
    }

    pub(crate) fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("it is only ever in an Arc")
    }

    pub(crate) fn roster(&self) -> Arc<Roster> {
        self.roster.read().clone()
    }

    pub(crate) fn random(&self) -> u64 {
        self.rng.lock().random()
    }

    /// The last repair that it has all the data of.
    pub(crate) fn completed_round(&self) -> u64 {
        self.store.current.borrow().completed_round.unwrap_or(0)
    }
}
