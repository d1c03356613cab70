//! The node as sessions use it: from a thread that waits.

use std::sync::Arc;
use std::time::Duration;

use barrow_engine::replication::{
    Consistency, Delivery, GoOn, Outgoing, Peers, Portion, Remnants, Repaired, Replica,
    ReplicaState,
};
use barrow_engine::{Definitions, Result, Table, TableId};

use crate::node::Node;

const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

impl Node {
    fn wait<T>(&self, work: impl Future<Output = crate::Result<T>>, go_on: GoOn) -> Result<T> {
        let waiting = async {
            let mut work = std::pin::pin!(work);
            loop {
                match tokio::time::timeout(CANCEL_CHECK_INTERVAL, &mut work).await {
                    Ok(done) => return Ok(done?),
                    Err(_) => go_on()?,
                }
            }
        };
        self.engine.blocking(|| self.runtime.block_on(waiting))
    }
}

impl Peers for Node {
    fn send(&self, commit: Outgoing) -> Delivery {
        self.send_commit(commit)
    }

    fn admit(&self, consistency: Consistency) -> Result<()> {
        if self.check_current().is_ok() && self.roster().shortage(consistency).is_none() {
            return Ok(());
        }
        self.wait(self.admit_write(consistency), &|| Ok(()))
    }

    /// It cannot be canceled, since a canceled statement is taken to have changed nothing.
    fn confirm(&self, delivery: Delivery, consistency: Consistency) -> Result<()> {
        self.wait(self.confirm(delivery, consistency), &|| Ok(()))
    }

    fn prepare_read(
        &self,
        consistency: Consistency,
        portions: &dyn Fn() -> Result<Vec<Portion>>,
        go_on: GoOn,
    ) -> Result<()> {
        if consistency == Consistency::One {
            return Ok(self.check_current()?);
        }
        let gaps = self.wait(self.consult(consistency), go_on)?;
        if gaps.is_empty() { Ok(()) } else { self.wait(self.mend(gaps, &portions()?), go_on) }
    }

    fn gather_hidden(&self, consistency: Consistency, portion: Portion, go_on: GoOn) -> Result<()> {
        self.wait(self.gather_hidden(consistency, portion), go_on)
    }

    fn define(&self, definitions: Definitions) -> Result<()> {
        self.wait(self.define(definitions), &|| Ok(()))
    }

    fn repair(&self, tables: Option<Vec<TableId>>, go_on: GoOn) -> Result<Vec<Repaired>> {
        self.wait(self.repair(tables), go_on)
    }

    fn erase(&self, table: &Arc<Table>, go_on: GoOn) -> Result<Vec<Remnants>> {
        self.wait(self.erase_elsewhere(table), go_on)
    }

    fn remove(&self, address: &str) -> Result<Option<String>> {
        Ok(self.wait(self.remove(address), &|| Ok(()))?.map(|error| error.to_string()))
    }

    fn replicas(&self) -> Vec<Replica> {
        let (roster, record) = (self.roster(), self.store.record());
        let state_of = |is_ready| if is_ready { ReplicaState::Up } else { ReplicaState::Joining };
        let local = Replica {
            address: self.config.address.clone(),
            is_local: true,
            state: state_of(record.is_ready),
            problem: None,
            last_heard_at: Some(self.engine.now()),
            pending_hints: 0,
            pending_hint_bytes: 0,
            last_repair_at: record.agreed.last_repair_at,
        };
        let others = roster.peers.values().map(|peer| {
            let (problem, (pending_hints, pending_hint_bytes)) =
                (peer.problem(), peer.hints.pending());
            let health = peer.health.lock();
            Replica {
                address: peer.address.clone(),
                is_local: false,
                state: if problem.is_some() {
                    ReplicaState::Down
                } else {
                    state_of(health.is_ready)
                },
                problem: problem.map(|problem| problem.to_string()),
                last_heard_at: health.heard_at,
                pending_hints,
                pending_hint_bytes,
                last_repair_at: local.last_repair_at,
            }
        });
        let mut all: Vec<_> = others.chain([local.clone()]).collect();
        all.sort_by(|left, right| left.address.cmp(&right.address));
        all
    }
}
