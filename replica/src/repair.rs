//! Repair, and why purged data cannot come back.
//!
//! The leader runs a *round*:
//!
//! 1. Every member promises to accept nothing more at or before some time, the horizon.
//! 2. The leader pulls from each, and each then pulls from the leader. All now have every tombstone
//!    up to the horizon. Each notes that it has *completed* the round, and sends off its hints.
//! 3. Raft *settles* the round, and only from then on may those tombstones be purged.
//!
//! Whatever a node sends names the last round that it had completed when it read the data. Data
//! that names this round was read beside those tombstones, and so is either not hidden by them or
//! brings them along. Data that names an earlier one is refused wherever this one has settled. That
//! one rule covers late messages, hints, removed nodes and old backups.

use std::sync::Arc;
use std::time::Duration;

use barrow_engine::replication::{Layer, Portion, Remnants, Repaired};
use barrow_engine::{ServerTime, Table, TableId};
use futures::future::try_join_all;
use tokio::time::Instant;

use crate::consensus::Command;
use crate::error::{Error, Result};
use crate::message::{LeaderRequest, Request};
use crate::node::Node;
use crate::peer::Peer;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Hints and slow commits get this long, before a node pulls what it lacks.
const CATCH_UP_WAIT: Duration = Duration::from_secs(5);

fn blaming(peer: &Peer) -> impl FnOnce(Error) -> Error {
    |error| Error::Unavailable(format!("a repair needs every replica ({})", peer.blame(&error)))
}

impl Node {
    /// Makes all members agree on these tables, or on all, and lets them purge.
    pub async fn repair(&self, tables: Option<Vec<TableId>>) -> Result<Vec<Repaired>> {
        let roster = self.roster();
        try_join_all(
            roster.peers.values().map(async |peer| peer.refresh().await.map_err(blaming(peer))),
        )
        .await?;
        self.ask_leader(LeaderRequest::Repair(tables)).await
    }

    /// On the leader.
    pub(crate) async fn lead_round(&self, only: Option<Vec<TableId>>) -> Result<Vec<Repaired>> {
        let _one_at_a_time = self.repairing.lock().await;
        let (round, _) = self.propose(Command::BeginRound).await?;
        self.applied(round).await?;
        let roster = self.roster();
        let peers = || roster.peers.values();
        let all = || self.engine.catalog().bases().map(|table| table.id).collect();
        let tables = only.clone().unwrap_or_else(all);

        // The fastest clock, so that the round takes in all that any member has accepted so far.
        let statuses =
            try_join_all(peers().map(async |peer| peer.ask_status().await.map_err(blaming(peer))));
        let clocks = statuses.await?.into_iter().map(|status| status.accepting_at);
        let through = clocks.fold(self.engine.accepting_at(), Ord::max);
        let full_at = only.is_none().then_some(through);
        let closed = try_join_all(peers().map(async |peer| {
            let asked =
                self.dialer.ask::<ServerTime>(&peer.address, Request::Close { round, through });
            asked.await.map_err(blaming(peer))
        }));
        let through = closed.await?.into_iter().fold(self.close(round, through).await?, Ord::min);

        let mut own = Repaired { address: self.config.address.clone(), ..Repaired::default() };
        for peer in peers() {
            let pulled = self.sweep(&peer.address, only.as_deref()).await.map_err(blaming(peer))?;
            (own.entries, own.bytes) = (own.entries + pulled.entries, own.bytes + pulled.bytes);
        }
        self.note_completed(round).await?;
        let completed = try_join_all(peers().map(async |peer| {
            let asked =
                self.dialer.ask(&peer.address, Request::Complete { round, tables: only.clone() });
            asked.await.map_err(blaming(peer))
        }));
        let mut repaired: Vec<Repaired> = completed.await?;

        let settle = Command::SettleRound { round, tables, through, full_at };
        let (index, has_settled) = self.propose(settle).await?;
        if !has_settled {
            return Err(Error::Unavailable(
                "the members changed during the repair; run it again".into(),
            ));
        }
        self.applied_everywhere(index).await?;
        repaired.push(own);
        repaired.sort_by(|left, right| left.address.cmp(&right.address));
        Ok(repaired)
    }

    /// A node that is outdated finds that out here, before it can complete a later round.
    pub(crate) async fn close(&self, round: u64, through: ServerTime) -> Result<ServerTime> {
        self.applied(round).await?;
        Ok(self.engine.blocking(|| self.engine.close_through(through))?)
    }

    pub(crate) async fn complete(
        &self,
        leader: &str,
        round: u64,
        tables: Option<&[TableId]>,
    ) -> Result<Repaired> {
        self.applied(round).await?;
        let repaired = self.sweep(leader, tables).await?;
        self.note_completed(round).await.map(|()| repaired)
    }

    /// Draining is not for safety. It spares commits that are on their way from being refused.
    async fn note_completed(&self, round: u64) -> Result<()> {
        self.engine.synced(self.engine.last_commit()).await?;
        self.store
            .change(|record| record.completed_round = record.completed_round.max(Some(round)))?;
        self.drain().await
    }

    async fn sweep(&self, address: &str, tables: Option<&[TableId]>) -> Result<Repaired> {
        let (_one_at_a_time, catalog) = (self.sweeping.lock().await, self.engine.catalog());
        let whole = |id: &TableId| Some(Portion::whole(catalog.table(*id)?));
        let portions: Option<Vec<_>> = tables.map(|ids| ids.iter().filter_map(whole).collect());
        self.pull(address, portions.as_deref(), Layer::Stored).await
    }

    /// `PURGE`, but for this node's own files.
    pub(crate) async fn erase_elsewhere(&self, table: &Table) -> Result<Vec<Remnants>> {
        self.repair(Some(vec![Portion::whole(table).table])).await?;
        let roster = self.roster();
        let erase = async |peer: &Arc<Peer>| {
            let erased = self.dialer.ask(&peer.address, Request::Erase(table.id)).await;
            erased.map_err(|error| {
                Error::Unconfirmed(format!("not every replica has purged ({})", peer.blame(&error)))
            })
        };
        try_join_all(roster.peers.values().map(erase)).await
    }

    pub(crate) fn erase(&self, table: TableId) -> Result<Remnants> {
        let table = self.engine.catalog().table(table).cloned().ok_or(Error::TableGone)?;
        let erased = self.engine.blocking(|| self.engine.erase(&table, &|| Ok(())))?;
        let mut holders: Vec<_> =
            erased.iter().flat_map(|it| &it.holders).map(ToString::to_string).collect();
        holders.sort_unstable();
        holders.dedup();
        let (address, backups) =
            (self.config.address.clone(), self.engine.catalog().backups.clone());
        Ok(Remnants { address, holders, backups })
    }

    fn repairs_unasked(&self) -> bool {
        self.config.settings.repair_interval_seconds > 0
    }

    /// The tables to repair now; `Some(None)` for all.
    fn due(&self, since_last: Duration) -> Option<Option<Vec<TableId>>> {
        let (now, interval) = (self.engine.now(), self.config.settings.repair_interval_seconds);
        if self
            .store
            .record()
            .agreed
            .last_repair_at
            .is_none_or(|at| at.plus_seconds(interval) <= now)
        {
            return Some(None);
        }
        // With all members up, waiting for the interval must not cost a table its purge deadline.
        let is_due = |table: &&Arc<Table>| {
            let pause = Duration::from_secs(table.options().purge_deadline_seconds.into()) / 4;
            table.awaits_repair(now) && since_last >= pause
        };
        let tables: Vec<_> =
            self.engine.catalog().bases().filter(is_due).map(|table| table.id).collect();
        (!tables.is_empty()).then_some(Some(tables))
    }

    /// Each repair is followed by a rest as long, so that one that is always due leaves room.
    pub(crate) async fn repair_on_schedule(self: Arc<Self>) {
        let (mut rest, mut last) = (CHECK_INTERVAL, None::<Instant>);
        while self.repairs_unasked() {
            tokio::time::sleep(rest.max(CHECK_INTERVAL)).await;
            let (started, roster) = (Instant::now(), self.roster());
            let are_all_there = roster
                .peers
                .values()
                .all(|peer| peer.problem().is_none() && peer.health.lock().is_ready);
            if self.raft.is_leader()
                && are_all_there
                && let Some(tables) = self.due(last.map_or(Duration::MAX, |last| last.elapsed()))
            {
                match self.lead_round(tables).await {
                    Ok(_) => last = Some(started),
                    Err(error) => tracing::warn!(
                        "a scheduled repair failed, and will be tried again: {error}"
                    ),
                }
            }
            rest = started.elapsed();
        }
    }

    /// Pulls everything from a member that has commits which will not come by themselves.
    pub(crate) async fn catch_up_with(self: Arc<Self>, peer: Arc<Peer>) {
        let mut rest = CHECK_INTERVAL;
        while self.repairs_unasked() {
            tokio::time::sleep(rest.max(CHECK_INTERVAL)).await;
            let started = Instant::now();
            if peer.problem().is_none()
                && self.store.record().is_ready
                && peer.ahead_since(&self).is_some_and(|since| since.elapsed() >= CATCH_UP_WAIT)
                && let Ok(_one_at_a_time) = self.sweeping.try_lock()
                && let Err(error) = self.pull(&peer.address, None, Layer::Stored).await
            {
                tracing::warn!("could not catch up with {}", peer.blame(&error));
            }
            rest = started.elapsed();
        }
    }
}
