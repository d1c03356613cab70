//! Answering the other members.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use barrow_engine::replication::Layer;
use bytes::Bytes;
use futures::StreamExt;
use futures::future::{self, BoxFuture};
use tonic::body::Body;
use tonic::server::{Grpc, NamedService};
use tonic::transport::Server;
use tonic::{Status, Streaming};

use crate::consensus::Command;
use crate::error::{Error, Result};
use crate::message::{Greeting, LeaderRequest, NodeId, Request};
use crate::node::{Node, Unfit};
use crate::receive::Commit;
use crate::transport::{ANSWER_WAIT, CONNECTION_WINDOW_BYTES, Conversation, Frames, SERVICE_NAME};

/// For a tonic server, which must check who is calling.
#[derive(Clone)]
pub struct Service(pub Arc<Node>);

impl Service {
    /// The pings end a conversation whose caller has gone silent.
    pub fn prepare(server: Server) -> Server {
        server
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .http2_keepalive_interval(Some(ANSWER_WAIT / 2))
            .http2_keepalive_timeout(Some(ANSWER_WAIT))
    }
}

impl NamedService for Service {
    const NAME: &'static str = SERVICE_NAME;
}

impl tower::Service<http::Request<Body>> for Service {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let node = self.0.clone();
        let accept = tower::service_fn(move |call: tonic::Request<Streaming<Bytes>>| {
            let (conversation, sent) = Conversation::accept(node.engine.clone(), call.into_inner());
            // On a task of its own, so that a caller who leaves cuts no change short.
            tokio::spawn(node.clone().converse(conversation));
            future::ready(Ok::<_, Status>(tonic::Response::new(sent.map(Ok))))
        });
        let mut grpc = Grpc::new(Frames).max_decoding_message_size(usize::MAX);
        Box::pin(async move { Ok(grpc.streaming(accept, request).await) })
    }
}

impl Node {
    async fn converse(self: Arc<Self>, mut conversation: Conversation) {
        if let Err(error) = self.answer(&mut conversation).await {
            let _ = conversation.reply::<()>(Err(&error)).await;
        }
    }

    fn check_caller(&self, caller: NodeId) -> Result<()> {
        if self.store.current.borrow().agreed.removed.contains(&caller) {
            return Err(Error::Removed);
        }
        self.check_current().map_err(|_| Error::failed("it is stopping"))
    }

    fn address_of(&self, member: NodeId) -> Result<String> {
        let record = self.store.record();
        let node = record.agreed.members.get_node(&member);
        node.map(|node| node.addr.clone())
            .ok_or_else(|| Error::failed("it does not know this node yet"))
    }

    async fn answer(&self, to: &mut Conversation) -> Result<()> {
        let (Greeting { from, request }, record) = (to.receive().await?, self.store.record());
        let caller = match from {
            Some((set, caller)) if set == record.set => caller,
            // Whoever knows the set's id can join it, and so read everything without a password.
            _ if !self.config.are_callers_checked && self.engine.catalog().has_passwords() => {
                let problem = "the set has roles with passwords, so a new member needs a shared secret. Start all members with --peer-secret-file";
                return Err(Error::Refused(problem.into()));
            }
            None => return to.send(&record.set).await,
            _ => {
                if record.is_alone() {
                    self.demand_rebuild(Unfit::Impostor);
                }
                return Err(Error::OtherSet);
            }
        };
        // Alone, it would go on agreeing with itself, and make a second history of the set.
        if record.is_alone()
            && !matches!(request, Request::Lead(_))
            && !self.has_heard_of(caller)
            && !record.agreed.removed.contains(&caller)
        {
            self.demand_rebuild(Unfit::FromWhenAlone);
        }
        self.check_caller(caller)?;
        match request {
            Request::WhichSet => to.send(&record.set).await,
            Request::Statuses => loop {
                to.receive::<()>().await.and_then(|()| self.check_caller(caller))?;
                to.send(&self.status_for(caller)).await?;
            },
            Request::Commits(lane) => loop {
                let commits: Vec<Commit> = to.receive().await?;
                self.check_caller(caller)?;
                to.send(&self.receive(caller, &commits, lane).await?).await?;
            },
            Request::Bulk(label, tables) => {
                let kept = self.receive_bulk(caller, label, tables, to).await?;
                to.send(&kept).await
            }
            Request::Offer(wanted) => self.offer(wanted, to).await,
            Request::Pull(portions) => {
                let _turn = self.read_repairs.acquire().await;
                self.pull(&self.address_of(caller)?, Some(&portions), Layer::Stored).await?;
                to.send(&()).await
            }
            Request::Applied(index) => to.send(&self.applied(index).await?).await,
            Request::Close { round, through } => to.send(&self.close(round, through).await?).await,
            Request::Complete { round, tables } => {
                to.send(&self.complete(&self.address_of(caller)?, round, tables.as_deref()).await?)
                    .await
            }
            Request::Erase(table) => to.send(&self.erase(table)?).await,
            Request::Knowledge => to.send(&self.knowledge()?).await,
            Request::Raft(request) => self.answer_raft(request, to).await,
            Request::Lead(_) if !self.raft.is_leader() => {
                Err(Error::NotLeader(self.leader_address()))
            }
            Request::Lead(request) => match request {
                LeaderRequest::Define(definitions) => {
                    to.send(&self.propose(Command::Define(definitions)).await?).await
                }
                LeaderRequest::Repair(tables) => to.send(&self.lead_round(tables).await?).await,
                LeaderRequest::Admit(address) => to.send(&self.admit(caller, address).await?).await,
                LeaderRequest::Promote => to.send(&self.promote(caller).await?).await,
                LeaderRequest::Remove(member) => to.send(&self.expel(member).await?).await,
            },
        }
    }
}
