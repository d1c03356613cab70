//! The calling side: one connection to each worker, made when it is first needed and after a failure.

use std::collections::HashMap;
use std::error::Error;

use async_trait::async_trait;
use barrow_sql::{Messages, Transport, WorkerChannel};
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::uri::PathAndQuery;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tonic::client::Grpc;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;
use tower::ServiceExt;

use super::{CONVERSE_PATH, PING_INTERVAL, PING_TIMEOUT};
use crate::PeerSecurity;

/// The most that HTTP/2 allows, so that streams whose readers pause cannot hold up the others.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

pub struct Connections {
    security: PeerSecurity,
    runtime: Handle,
    channels: Mutex<HashMap<String, BoxCloneSyncChannel>>,
}

impl Connections {
    pub fn new(security: PeerSecurity, runtime: Handle) -> Self {
        Self { security, runtime, channels: Mutex::default() }
    }

    fn channel(&self, address: &str) -> Result<BoxCloneSyncChannel, String> {
        let mut channels = self.channels.lock();
        if let Some(channel) = channels.get(address) {
            return Ok(channel.clone());
        }
        let _within = self.runtime.enter();
        let channel = (self.security.endpoint(address).map_err(|error| error.to_string())?)
            .connect_timeout(PING_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .connect_lazy();
        let signed = self.security.sign(Request::new(())).map_err(describe)?;
        let secret = signed.into_parts().0.into_headers();
        let channel =
            BoxCloneSyncChannel::new(channel.map_request(move |mut request: http::Request<_>| {
                request.headers_mut().extend(secret.clone());
                request
            }));
        Ok(channels.entry(address.into()).or_insert(channel).clone())
    }
}

fn describe(status: Status) -> String {
    let innermost = std::iter::successors(status.source(), |&cause| cause.source()).last();
    innermost.map_or_else(|| status.message().into(), ToString::to_string)
}

#[async_trait]
impl Transport for Connections {
    fn tasks(&self, address: &str) -> Result<Box<dyn WorkerChannel>, String> {
        self.channel(address).map(create_worker_client)
    }

    async fn converse(
        &self,
        address: &str,
        messages: Messages,
    ) -> Result<BoxStream<'static, Result<Vec<u8>, String>>, String> {
        let mut client = Grpc::new(self.channel(address)?).max_decoding_message_size(usize::MAX);
        client.ready().await.map_err(|error| describe(Status::from_error(error.into())))?;
        let path = PathAndQuery::from_static(CONVERSE_PATH);
        let replies =
            client.streaming(Request::new(messages), path, ProstCodec::default()).boxed().await;
        Ok(replies.map_err(describe)?.into_inner().map_err(describe).boxed())
    }
}
