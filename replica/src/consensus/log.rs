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
    async fn change(&self, change: impl Fn(&mut Record)) -> io::Result<()> {
        self.0.persist(|store| store.change(&change)).await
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
        Ok(LogState { last_purged_log_id: record.purged, last_log_id: record.last_entry() })
    }

    async fn get_log_reader(&mut self) -> Self {
        Self(self.0.clone())
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.change(|record| record.vote = Some(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send,
    {
        let entries = Vec::from_iter(entries);
        self.change(|record| record.log.extend_from_slice(&entries)).await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let last = last.map(|id| id.index);
        self.change(|record| record.log.retain(|entry| Some(entry.log_id.index) <= last)).await
    }

    async fn purge(&mut self, through: LogIdOf<Types>) -> io::Result<()> {
        self.change(|record| {
            record.log.retain(|entry| entry.log_id.index > through.index);
            record.purged = Some(through);
        })
        .await
    }
}
