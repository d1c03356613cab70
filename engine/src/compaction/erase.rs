//! `PURGE TABLE`: ending the grace now, in segments, history and logs.

use std::sync::Arc;
use std::time::Duration;

use super::{Goal, Job, Outcome, PURGE_ATTEMPTS, yielding};
use crate::engine::{Core, Engine};
use crate::error::{At, Result};
use crate::holders::Holder;
use crate::table::Table;

const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// What an erasure did to one table or view.
pub struct Erased {
    pub table: Arc<Table>,
    /// Tombstones are kept only while a backdated write that is under way needs them.
    pub outcome: Outcome,
    pub bytes_before: u64,
    pub bytes_after: u64,
    /// Who can still read what went.
    pub holders: Vec<Holder>,
}

impl Engine {
    /// Erases all that is deleted or expired in a table and its views. Once this returns, no file
    /// in the data directory holds any of it, even after a crash.
    pub fn erase(
        &self,
        table: &Arc<Table>,
        go_on: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<Vec<Erased>> {
        let (core, catalog) = (&self.core, self.catalog());
        core.log.check_running()?;
        core.peers()?;
        let tables = std::iter::once(table).chain(catalog.views_of(table));
        let mut erased: Vec<_> =
            yielding(|| tables.map(|table| core.erase(table, go_on)).collect::<Result<_>>())?;
        core.release_logs()?;
        core.directory.remove_leftovers()?;
        core.directory.sync()?;

        let root = &core.directory.root;
        let is_read_elsewhere = core.directory.fs.is_shared(root).at(root)?;
        for Erased { table, holders, .. } in &mut erased {
            holders.extend(table.readers_behind().into_iter().map(|(reader, _)| reader));
            holders.extend(table.has_transaction_behind().then_some(Holder::Transaction));
            holders.extend(is_read_elsewhere.then_some(Holder::Process));
            holders.sort_unstable();
            holders.dedup();
        }
        Ok(erased)
    }
}

impl Core {
    fn erase(&self, table: &Arc<Table>, go_on: &(dyn Fn() -> Result<()> + Sync)) -> Result<Erased> {
        let _one_at_a_time = loop {
            go_on()?;
            if let Some(held) = table.compacting.try_lock_for(CANCEL_CHECK_INTERVAL) {
                break held;
            }
        };
        self.flush(table)?;
        let (bytes_before, mut outcome) = (table.file_bytes(), Outcome::default());
        for _ in 0..PURGE_ATTEMPTS {
            let round = self.compact(table, &Job { goal: Goal::Erase, segments: None, go_on })?;
            outcome.purged += round.purged;
            outcome.kept = round.kept;
            // In a replica set, what was deleted since the repair stays however often this is tried.
            if round.kept.total() == 0 || self.set.is_member() {
                break;
            }
            // A backdated write came meanwhile, and the next round takes it in.
            self.flush(table)?;
        }
        let (table, bytes_after) = (table.clone(), table.file_bytes());
        Ok(Erased { table, outcome, bytes_before, bytes_after, holders: Vec::new() })
    }
}
