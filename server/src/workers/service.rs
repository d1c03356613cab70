//! The answering side: conversations at one path, and the library's tasks at all others.

use std::convert::Infallible;
use std::sync::Arc;

use barrow_sql::Worker;
use futures::{FutureExt, StreamExt};
use tokio::net::TcpListener;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::{ServiceExt, service_fn};

use super::{CONVERSE_PATH, PING_INTERVAL, PING_TIMEOUT};
use crate::{PeerSecurity, explain_error};

/// `server` comes from [`PeerSecurity::server`], for the listener's address.
pub async fn serve_worker(
    worker: Arc<Worker>,
    server: Server,
    listener: TcpListener,
    security: PeerSecurity,
) -> anyhow::Result<()> {
    let tasks = worker.tasks().map_err(explain_error)?.into_worker_server();
    let route = service_fn(move |request: http::Request<Body>| {
        if request.uri().path() == CONVERSE_PATH {
            return converse(worker.clone(), request).boxed();
        }
        let answer = worker.threads().spawn(tasks.clone().oneshot(request));
        let failed = |_| Ok(Status::internal("the task could not be started").into_http());
        answer.map(move |answer| answer.unwrap_or_else(failed)).boxed()
    });
    let checked = InterceptedService::new(route, move |request| security.check(request));
    let served = server
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        // Every statement that ends early resets its streams.
        .http2_max_pending_accept_reset_streams(Some(usize::MAX))
        .serve_with_incoming(checked, TcpIncoming::from(listener).with_nodelay(Some(true)));
    Ok(served.await?)
}

async fn converse(
    worker: Arc<Worker>,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Infallible> {
    let answer = service_fn(move |request: Request<Streaming<Vec<u8>>>| {
        let messages = request.into_inner().filter_map(|message| std::future::ready(message.ok()));
        let replies = worker.converse(messages.boxed()).map(Ok::<_, Status>);
        std::future::ready(Ok(Response::new(replies)))
    });
    Ok(Grpc::new(ProstCodec::default()).streaming(answer, request).await)
}
