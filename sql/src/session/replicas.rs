//! A session's dealings with the other members of a replica set.

use barrow_engine::replication::Peers;
use barrow_engine::{self as engine, Commit};

use super::Session;
use super::run::Run;
use crate::error::Result;
use crate::prepared::Plan;
use crate::replicas::Read;

impl Session {
    /// Comes before each plan runs.
    pub(super) fn consult(&mut self, peers: &dyn Peers, plan: &Plan, run: Run) -> Result<()> {
        let reads = plan.reads_in_set()?;
        if self.transaction.is_none() && plan.commits() {
            peers.admit(self.settings.consistency)?;
        }
        // The keys that `now()` selects must be those that were reconciled.
        self.consulted_at = Some(self.shared.engine.now());
        if reads.is_empty() { Ok(()) } else { self.prepare_reads(peers, &reads, run) }
    }

    pub(super) fn prepare_reads(&self, peers: &dyn Peers, reads: &[Read], run: Run) -> Result<()> {
        let catalog_version = self.shared.engine.catalog_version();
        let portions = || {
            let meter = self.fresh_meter(run.access);
            let execution = self.execution(&meter, run);
            let portions = reads.iter().map(|read| read.portions(&execution));
            Ok(portions.collect::<Result<Vec<_>>>()?.concat())
        };
        peers.prepare_read(self.settings.consistency, &portions, &|| {
            Ok(self.interrupt.check()?)
        })?;
        // This node may just have learnt of a definition that the plan must follow.
        match catalog_version == self.shared.engine.catalog_version() {
            true => Ok(()),
            false => Err(engine::Error::Redefined.into()),
        }
    }

    /// Refuses a commit that too few members could confirm.
    pub(super) fn admit_commit(&self) -> Result<()> {
        let peers = self.shared.engine.peers();
        Ok(peers.iter().try_for_each(|peers| peers.admit(self.settings.consistency))?)
    }

    /// Makes a commit as durable, and puts it on as many members, as the session asks for.
    #[inline]
    pub(super) fn confirm(&mut self, commit: &mut Commit) -> Result<()> {
        let confirmed = commit.delivery.take().map(|delivery| {
            let peers = self.shared.engine.peers().ok_or(engine::Error::Closed)?;
            peers.confirm(delivery, self.settings.consistency)
        });
        self.settle(commit.seq)?;
        Ok(confirmed.unwrap_or(Ok(()))?)
    }
}
