//! Raft's messages, as conversations.

use std::sync::Arc;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotOf, VoteOf};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::machine::State;
use super::{LEADER_RETRY_WAIT, Types};
use crate::error::{Error, Result};
use crate::message::{NodeId, Request};
use crate::node::Node;
use crate::transport::{Conversation, Dialer, in_time};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum RaftRequest {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Install(VoteOf<Types>, Box<State>),
}

/// An [`AppendResult`], which cannot be serialized itself.
#[derive(Serialize, Deserialize)]
enum Appended {
    Through(Option<LogIdOf<Types>>),
    Conflict(LogIdOf<Types>),
    HigherVote(VoteOf<Types>),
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
    async fn ask<T: DeserializeOwned>(
        &self,
        request: RaftRequest,
    ) -> Result<T, Unreachable<Types>> {
        let answer = in_time(self.dialer.ask(&self.address, Request::Raft(request))).await;
        answer.map_err(|error| Unreachable::new(&error))
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = State;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(match self.ask(RaftRequest::Append(request)).await? {
            Appended::Through(last) => Ok(last),
            Appended::Conflict(log_id) => Err(AppendError::Conflict { log_id, hint: None }),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        })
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
        Ok(self.ask(RaftRequest::Install(vote, snapshot.snapshot.into())).await?)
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
            RaftRequest::Append(request) => {
                let appended = match raft.append_entries(request).await.map_err(Error::failed)? {
                    Ok(last) => Appended::Through(last),
                    Err(AppendError::Conflict { log_id, .. }) => Appended::Conflict(log_id),
                    Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote),
                };
                to.send(&appended).await
            }
            RaftRequest::PreVote(request) => {
                to.send(&raft.pre_vote(request).await.map_err(Error::failed)?).await
            }
            RaftRequest::Vote(request) => {
                to.send(&raft.vote(request).await.map_err(Error::failed)?).await
            }
            RaftRequest::Install(vote, state) => {
                let installed = raft.install_full_snapshot(vote, state.into_snapshot()).await;
                to.send(&installed.map_err(Error::failed)?).await
            }
        }
    }
}
