//! Applying what has been agreed. Each change is first saved in the record, with the definitions
//! that follow from it, and the engine then adopts those.

use std::io;
use std::sync::Arc;

use barrow_engine::{Definitions, ServerTime};
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{
    EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf,
};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership};
use serde::{Deserialize, Serialize};

use super::{Command, Types};
use crate::record::{Agreed, Record, Store};

pub(crate) struct Machine {
    store: Arc<Store>,
    waits_for_replicas: bool,
    /// The machine itself is durable, so this need not be.
    snapshot: Option<State>,
}

/// All of the machine, at one entry.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct State {
    agreed: Agreed,
    definitions: Definitions,
}

impl State {
    pub(super) fn into_snapshot(self) -> SnapshotOf<Types, Self> {
        let Agreed { applied, members, .. } = &self.agreed;
        let meta = SnapshotMeta { last_log_id: *applied, last_membership: members.clone() };
        Snapshot { meta, snapshot: self }
    }
}

impl Machine {
    pub(super) fn new(store: Arc<Store>, waits_for_replicas: bool) -> Self {
        Self { store, waits_for_replicas, snapshot: None }
    }

    async fn switch(&self, agreed: Agreed, definitions: Option<Definitions>) -> io::Result<()> {
        let save = |record: &mut Record| {
            (record.agreed, record.unadopted) = (agreed.clone(), definitions.clone());
        };
        self.store.persist(|store| store.change(save)).await?;
        self.store.persist(Store::adopt).await
    }

    /// Returns whether it took effect.
    async fn apply_entry(&self, entry: EntryOf<Types>) -> io::Result<bool> {
        let (catalog, mut agreed) =
            (self.store.engine.catalog(), self.store.record().agreed.clone());
        let (mut next, mut takes_effect) = (None, true);
        agreed.applied = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                let earlier = agreed.members.nodes().map(|(id, _)| *id);
                agreed.removed.extend(earlier.filter(|id| members.get_node(id).is_none()));
                agreed.members = StoredMembership::new(agreed.applied, members);
                agreed.open_round = None;
            }
            EntryPayload::Normal(Command::Define(mut definitions)) => {
                for options in definitions.options_mut() {
                    if options.repaired_through == ServerTime::NEVER && self.waits_for_replicas {
                        options.repaired_through = ServerTime::MIN;
                    }
                }
                takes_effect = definitions.revision == catalog.revision + 1;
                next = takes_effect.then_some(definitions);
            }
            EntryPayload::Normal(Command::BeginRound) => {
                agreed.open_round = Some(entry.log_id.index)
            }
            EntryPayload::Normal(Command::SettleRound { round, tables, through, full_at }) => {
                takes_effect = agreed.open_round.take_if(|open| *open == round).is_some();
                if takes_effect {
                    let definitions = next.insert(Definitions::after(&catalog));
                    for table in tables.into_iter().filter_map(|id| catalog.table(id)) {
                        let (_, options) = definitions.edit(table);
                        options.repaired_through = options.repaired_through.max(through);
                    }
                    agreed.settled_round = round;
                    agreed.last_repair_at = agreed.last_repair_at.max(full_at);
                }
            }
        }
        self.switch(agreed, next).await.map(|()| takes_effect)
    }
}

impl RaftSnapshotBuilder<Types> for State {
    type SnapshotData = Self;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Self>> {
        Ok(self.clone().into_snapshot())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = State;
    type SnapshotBuilder = State;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let agreed = &self.store.record().agreed;
        Ok((agreed.applied, agreed.members.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let takes_effect = self.apply_entry(entry).await?;
            responder.into_iter().for_each(|responder| responder.send(takes_effect));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> State {
        let agreed = self.store.record().agreed.clone();
        let definitions = Definitions::of(&self.store.engine.catalog());
        self.snapshot.insert(State { agreed, definitions }).clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        state: State,
    ) -> io::Result<()> {
        self.snapshot = Some(state.clone());
        self.switch(state.agreed, Some(state.definitions)).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, State>>> {
        Ok(self.snapshot.clone().map(State::into_snapshot))
    }
}
