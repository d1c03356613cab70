//! Raft's types in forms of our own, for the manifest and for messages. openraft's own layout
//! changes between its releases, so it is built without serde, and none can get in by mistake.
//!
//! A field of such a type takes `#[serde(with = "plain")]`.

use std::collections::{BTreeMap, BTreeSet};

use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, StoredMembershipOf, VoteOf};
use openraft::{BasicNode, EntryPayload, Membership};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Command, Types};
use crate::error::{Error, Result};
use crate::message::NodeId;

pub(crate) trait Plain: Sized {
    type Form: Serialize + DeserializeOwned + Send + Sync;

    fn to_form(&self) -> Self::Form;

    fn from_form(form: Self::Form) -> Result<Self>;
}

pub(crate) fn serialize<S: Serializer>(value: &impl Plain, to: S) -> Result<S::Ok, S::Error> {
    value.to_form().serialize(to)
}

pub(crate) fn deserialize<'de, T: Plain, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    T::from_form(Deserialize::deserialize(from)?).map_err(serde::de::Error::custom)
}

impl<T: Plain> Plain for Option<T> {
    type Form = Option<T::Form>;

    fn to_form(&self) -> Self::Form {
        self.as_ref().map(T::to_form)
    }

    fn from_form(form: Self::Form) -> Result<Self> {
        form.map(T::from_form).transpose()
    }
}

impl<T: Plain> Plain for Vec<T> {
    type Form = Vec<T::Form>;

    fn to_form(&self) -> Self::Form {
        self.iter().map(T::to_form).collect()
    }

    fn from_form(form: Self::Form) -> Result<Self> {
        form.into_iter().map(T::from_form).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Vote {
    term: u64,
    leader: NodeId,
    /// Whether a majority has granted it.
    is_committed: bool,
}

impl Plain for VoteOf<Types> {
    type Form = Vote;

    fn to_form(&self) -> Vote {
        let LeaderId { term, node_id: leader } = self.leader_id;
        Vote { term, leader, is_committed: self.committed }
    }

    fn from_form(Vote { term, leader, is_committed }: Vote) -> Result<Self> {
        Ok(Self { leader_id: LeaderId { term, node_id: leader }, committed: is_committed })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct EntryId {
    term: u64,
    leader: NodeId,
    index: u64,
}

impl Plain for LogIdOf<Types> {
    type Form = EntryId;

    fn to_form(&self) -> EntryId {
        EntryId { term: self.leader_id.term, leader: self.leader_id.node_id, index: self.index }
    }

    fn from_form(EntryId { term, leader, index }: EntryId) -> Result<Self> {
        Ok(Self::new(LeaderId { term, node_id: leader }, index))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Members {
    /// Two sets while the members change, and a majority of each must then agree.
    voters: Vec<BTreeSet<NodeId>>,
    /// Also of those that are joining, and have no vote yet.
    addresses: BTreeMap<NodeId, String>,
}

impl Plain for Membership<NodeId, BasicNode> {
    type Form = Members;

    fn to_form(&self) -> Members {
        let addresses = self.nodes().map(|(id, node)| (*id, node.addr.clone())).collect();
        Members { voters: self.get_joint_config().clone(), addresses }
    }

    fn from_form(Members { voters, addresses }: Members) -> Result<Self> {
        let nodes = addresses.into_iter().map(|(id, addr)| (id, BasicNode { addr }));
        Self::new(voters, BTreeMap::from_iter(nodes)).map_err(Error::failed)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct MembersSince {
    since: Option<EntryId>,
    members: Members,
}

impl Plain for StoredMembershipOf<Types> {
    type Form = MembersSince;

    fn to_form(&self) -> MembersSince {
        MembersSince { since: self.log_id().to_form(), members: self.membership().to_form() }
    }

    fn from_form(MembersSince { since, members }: MembersSince) -> Result<Self> {
        Ok(Self::new(Plain::from_form(since)?, Plain::from_form(members)?))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    id: EntryId,
    content: Content,
}

#[derive(Serialize, Deserialize)]
enum Content {
    /// A new leader's first.
    Blank,
    Members(Members),
    Command(Command),
}

impl Plain for EntryOf<Types> {
    type Form = Entry;

    fn to_form(&self) -> Entry {
        let content = match &self.payload {
            EntryPayload::Blank => Content::Blank,
            EntryPayload::Membership(members) => Content::Members(members.to_form()),
            EntryPayload::Normal(command) => Content::Command(command.clone()),
        };
        Entry { id: self.log_id.to_form(), content }
    }

    fn from_form(Entry { id, content }: Entry) -> Result<Self> {
        let payload = match content {
            Content::Blank => EntryPayload::Blank,
            Content::Members(members) => EntryPayload::Membership(Plain::from_form(members)?),
            Content::Command(command) => EntryPayload::Normal(command),
        };
        Ok(Self { log_id: Plain::from_form(id)?, payload })
    }
}
