//! Raft's messages, as conversations.

use std::fmt::Display;
use std::sync::Arc;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::{Deserialize, Serialize};

use super::machine::State;
use super::plain::{self, Entry, EntryId, Plain, Vote};
use super::{LEADER_RETRY_WAIT, Types};
use crate::error::{Error, Result};
use crate::message::{NodeId, Request};
use crate::node::Node;
use crate::transport::{Conversation, Dialer, in_time};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum RaftRequest {
    Append(#[serde(with = "plain")] AppendEntriesRequest<Types>),
    PreVote(#[serde(with = "plain")] VoteRequest<Types>),
    Vote(#[serde(with = "plain")] VoteRequest<Types>),
    Install(#[serde(with = "plain")] VoteOf<Types>, Box<State>),
}

impl Plain for AppendEntriesRequest<Types> {
    type Form = (Vote, Option<EntryId>, Vec<Entry>, Option<EntryId>);

    fn to_form(&self) -> Self::Form {
        let Self { vote, prev_log_id, entries, leader_commit } = self;
        (vote.to_form(), prev_log_id.to_form(), entries.to_form(), leader_commit.to_form())
    }

    fn from_form((vote, previous, entries, committed): Self::Form) -> Result<Self> {
        Ok(Self {
            vote: Plain::from_form(vote)?,
            prev_log_id: Plain::from_form(previous)?,
            entries: Plain::from_form(entries)?,
            leader_commit: Plain::from_form(committed)?,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Appended {
    Through(Option<EntryId>),
    Conflict(EntryId),
    HigherVote(Vote),
}

impl Plain for AppendResult<Types> {
    type Form = Appended;

    fn to_form(&self) -> Appended {
        match self {
            Ok(last) => Appended::Through(last.to_form()),
            Err(AppendError::Conflict { log_id, .. }) => Appended::Conflict(log_id.to_form()),
            Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote.to_form()),
        }
    }

    fn from_form(form: Appended) -> Result<Self> {
        Ok(match form {
            Appended::Through(last) => Ok(Plain::from_form(last)?),
            Appended::Conflict(id) => {
                Err(AppendError::Conflict { log_id: Plain::from_form(id)?, hint: None })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(Plain::from_form(vote)?)),
        })
    }
}

/// No leader here hands over to another, so no request says that one has.
impl Plain for VoteRequest<Types> {
    type Form = (Vote, Option<EntryId>);

    fn to_form(&self) -> Self::Form {
        (self.vote.to_form(), self.last_log_id.to_form())
    }

    fn from_form((vote, last): Self::Form) -> Result<Self> {
        Ok(Self::new(Plain::from_form(vote)?, Plain::from_form(last)?))
    }
}

impl Plain for VoteResponse<Types> {
    type Form = (Vote, Option<EntryId>, bool);

    fn to_form(&self) -> Self::Form {
        (self.vote.to_form(), self.last_log_id.to_form(), self.vote_granted)
    }

    fn from_form((vote, last, vote_granted): Self::Form) -> Result<Self> {
        let (vote, last_log_id) = (Plain::from_form(vote)?, Plain::from_form(last)?);
        Ok(Self { vote, last_log_id, vote_granted })
    }
}

pub(super) struct Factory(pub Arc<Dialer>);

pub(super) struct Client {
    dialer: Arc<Dialer>,
    address: String,
}

impl RaftNetworkFactory<Types> for Factory {
    type Network = Client;

    async fn new_client(&mut self, _: NodeId, node: &BasicNode) -> Client {
        Client { dialer: self.0.clone(), address: node.addr.clone() }
    }
}

impl Client {
    async fn ask<T: Plain>(&self, request: RaftRequest) -> Result<T, Unreachable<Types>> {
        let answer = in_time(self.dialer.ask(&self.address, Request::Raft(request))).await;
        answer.and_then(T::from_form).map_err(|error| Unreachable::new(&error))
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = State;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(self.ask(RaftRequest::Append(request)).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.ask(RaftRequest::PreVote(request)).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.ask(RaftRequest::Vote(request)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, State>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let vote = self.ask(RaftRequest::Install(vote, snapshot.snapshot.into())).await?;
        Ok(SnapshotResponse { vote })
    }

    /// A node that returns must not wait long for the definitions that it missed.
    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(4 * LEADER_RETRY_WAIT)))
    }
}

impl Node {
    pub(crate) async fn answer_raft(
        &self,
        request: RaftRequest,
        to: &mut Conversation,
    ) -> Result<()> {
        let raft = &self.raft;
        match request {
            RaftRequest::Append(request) => send(to, raft.append_entries(request).await).await,
            RaftRequest::PreVote(request) => send(to, raft.pre_vote(request).await).await,
            RaftRequest::Vote(request) => send(to, raft.vote(request).await).await,
            RaftRequest::Install(vote, state) => {
                let installed = raft.install_full_snapshot(vote, state.into_snapshot()).await;
                send(to, installed.map(|response| response.vote)).await
            }
        }
    }
}

async fn send(to: &mut Conversation, answer: Result<impl Plain, impl Display>) -> Result<()> {
    let form = answer.map_err(Error::failed)?.to_form();
    to.send(&form).await
}
