//! A member that has been restored from a backup takes its place again.
//!
//! It has forgotten the votes that it gave since and the entries that it confirmed, so with it a
//! minority could undo what a majority had agreed. Each of those is known to some other member, so
//! before its Raft starts it asks them all, and takes the highest vote and the latest log.

use std::collections::BTreeSet;
use std::time::Duration;

use barrow_engine::Definitions;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::message::Request;
use crate::node::{Node, Unfit};
use crate::record::{Record, Store};
use crate::transport::{Dialer, in_time};

const RETRY_WAIT: Duration = Duration::from_millis(200);

/// All that one member knows of Raft.
#[derive(Serialize, Deserialize)]
pub(crate) struct Knowledge {
    record: Record,
    /// As of the record's last applied entry.
    definitions: Definitions,
}

impl Node {
    pub(crate) fn knowledge(&self) -> Result<Knowledge> {
        let record = self.store.record();
        let definitions = Definitions::of(&self.engine.catalog());
        let is_settled = record.unadopted.is_none()
            && self.store.record().agreed.applied == record.agreed.applied;
        let knowledge = Knowledge { record: Record::clone(&record), definitions };
        is_settled.then_some(knowledge).ok_or(Error::Busy)
    }
}

impl Record {
    fn learn(&mut self, Knowledge { record: other, definitions }: Knowledge) {
        if other.vote > self.vote {
            self.vote = other.vote;
        }
        if other.last_entry() > self.last_entry() {
            (self.purged, self.log) = (other.purged, other.log);
        }
        if other.agreed.applied > self.agreed.applied {
            (self.agreed, self.unadopted) = (other.agreed, Some(definitions));
        }
    }
}

/// A backup that may not rejoin is left as it is.
pub(crate) async fn recall(store: &Store, dialer: &Dialer) -> Result<()> {
    let mut record = Record::clone(&store.record());
    let (mut heard, mut blamed) = (BTreeSet::from([record.node]), BTreeSet::new());
    loop {
        // Any that answers can tell that one which does not has been removed.
        let members = record.agreed.members.nodes().filter(|(id, _)| !heard.contains(id));
        let unheard = Vec::from_iter(members.map(|(id, node)| (*id, node.addr.clone())));
        if unheard.is_empty() {
            store.change(|saved| *saved = record)?;
            return store.adopt();
        }
        for (id, address) in unheard {
            match in_time(dialer.ask::<Knowledge>(&address, Request::Knowledge)).await {
                Ok(knowledge) => {
                    heard.insert(knowledge.record.node);
                    record.learn(knowledge);
                }
                Err(Error::Removed) => return Err(Error::Refused(Unfit::Removed.advice(store))),
                Err(error) if blamed.insert(id) => tracing::info!(
                    "this is a backup, which must hear from every member; waiting for {address}: {error}"
                ),
                Err(_) => {}
            }
            if record.is_outdated_by(record.agreed.settled_round) {
                return Err(Error::Refused(Unfit::Outdated.advice(store)));
            } else if !heard.contains(&id) {
                tokio::time::sleep(RETRY_WAIT).await;
            }
        }
    }
}
