//! Raft's log and vote, in the node's record.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};

use super::Types;
use crate::record::{Record, Store};

pub(super) struct Log(pub Arc<Store>);

impl Log {
    fn change(&self, change: impl FnOnce(&mut Record)) -> io::Result<()> {
        self.0.change(change).map_err(io::Error::other)
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let record = self.0.record();
        Ok(record.log.iter().filter(|entry| range.contains(&entry.log_id.index)).cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.0.record().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let record = self.0.record();
        let last_log_id = record.log.last().map(|entry| entry.log_id).or(record.purged);
        Ok(LogState { last_purged_log_id: record.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        Self(self.0.clone())
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.change(|record| record.vote = Some(*vote))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send,
    {
        self.change(|record| record.log.extend(entries))?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let last = last.map(|id| id.index);
        self.change(|record| record.log.retain(|entry| Some(entry.log_id.index) <= last))
    }

    async fn purge(&mut self, through: LogIdOf<Types>) -> io::Result<()> {
        self.change(|record| {
            record.log.retain(|entry| entry.log_id.index > through.index);
            record.purged = Some(through);
        })
    }
}
