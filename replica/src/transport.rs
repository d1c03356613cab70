//! Conversations between nodes. Each is one gRPC call that streams both ways.
//!
//! Every message carries its sender's clock. Delay can only make that look behind, so one that is
//! too far ahead is surely wrong, and of two nodes the one behind notices.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use barrow_engine::{Engine, ServerTime};
use bytes::{Buf, BufMut, Bytes};
use futures::stream::{self, BoxStream, StreamExt};
use http::uri::PathAndQuery;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};

use crate::error::{Error, Result};
use crate::message::{Greeting, NodeId, Request, SetId};

pub(crate) const CLOCK_SKEW_MAX: Duration = Duration::from_secs(2);
/// For whatever needs no more than one sync at the other end.
pub(crate) const ANSWER_WAIT: Duration = Duration::from_secs(5);
const CONNECT_WAIT: Duration = Duration::from_secs(1);
/// Far more than one conversation may leave unread, so that it cannot hold up the others.
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
/// The version changes with the form of any message.
pub(crate) const SERVICE_NAME: &str = "barrow.replica.v1.Peer";
const PATH: &str = "/barrow.replica.v1.Peer/Converse";

/// How this node reaches others, and proves who it is.
pub trait Network: Send + Sync {
    fn endpoint(&self, address: &str) -> Result<Endpoint, String>;

    fn sign(&self, request: tonic::Request<()>) -> Result<tonic::Request<()>, Status>;

    fn connect(&self, endpoint: Endpoint) -> Channel {
        endpoint.connect_lazy()
    }
}

/// Passes messages on as they are.
#[derive(Clone, Copy)]
pub(crate) struct Frames;

impl Codec for Frames {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Frames {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, frame: Vec<u8>, out: &mut EncodeBuf) -> Result<(), Status> {
        out.put_slice(&frame);
        Ok(())
    }
}

impl Decoder for Frames {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, frame: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(frame.copy_to_bytes(frame.remaining())))
    }
}

pub(crate) struct Conversation {
    engine: Arc<Engine>,
    outgoing: mpsc::Sender<Vec<u8>>,
    incoming: Streaming<Bytes>,
    /// Sent and received so far.
    pub bytes: u64,
}

fn frame(engine: &Engine, message: Result<&impl Serialize, &Error>) -> Vec<u8> {
    postcard::to_stdvec(&(engine.now(), message)).expect("messages are plain data")
}

fn frames() -> (mpsc::Sender<Vec<u8>>, BoxStream<'static, Vec<u8>>) {
    let (sender, mut receiver) = mpsc::channel(2);
    (sender, stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
}

fn ended() -> Error {
    Error::Unreachable("it closed the connection".into())
}

impl Conversation {
    /// Also returns the stream to answer the call with.
    pub fn accept(
        engine: Arc<Engine>,
        incoming: Streaming<Bytes>,
    ) -> (Self, BoxStream<'static, Vec<u8>>) {
        let (outgoing, sent) = frames();
        (Self { engine, outgoing, incoming, bytes: 0 }, sent)
    }

    pub async fn reply<T: Serialize + Sync>(&mut self, message: Result<&T, &Error>) -> Result<()> {
        let frame = frame(&self.engine, message);
        self.bytes += frame.len() as u64;
        self.outgoing.send(frame).await.map_err(|_| ended())
    }

    pub async fn send<T: Serialize + Sync>(&mut self, message: &T) -> Result<()> {
        self.reply(Ok(message)).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let frame = self.incoming.message().await?.ok_or_else(ended)?;
        self.bytes += frame.len() as u64;
        let (sent_at, message): (ServerTime, Result<T>) =
            postcard::from_bytes(&frame).map_err(Error::failed)?;
        let ahead =
            Duration::from_micros(sent_at.0.saturating_sub(self.engine.now().0).max(0) as u64);
        if ahead > CLOCK_SKEW_MAX {
            Err(Error::Skewed { seconds: ahead.as_secs_f64() })
        } else {
            message
        }
    }
}

pub(crate) struct Dialer {
    engine: Arc<Engine>,
    network: Arc<dyn Network>,
    /// Absent while it only asks which set there is.
    identity: Option<(SetId, NodeId)>,
    channels: Mutex<BTreeMap<String, Channel>>,
}

impl Dialer {
    pub fn new(
        engine: &Arc<Engine>,
        network: &Arc<dyn Network>,
        identity: Option<(SetId, NodeId)>,
    ) -> Self {
        Self {
            engine: engine.clone(),
            network: network.clone(),
            identity,
            channels: Mutex::default(),
        }
    }

    fn channel(&self, address: &str) -> Result<Channel> {
        let mut channels = self.channels.lock();
        if !channels.contains_key(address) {
            // The pings end a long conversation whose other side has gone silent.
            let endpoint = (self.network.endpoint(address).map_err(Error::Refused)?)
                .connect_timeout(CONNECT_WAIT)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .http2_keep_alive_interval(ANSWER_WAIT / 2)
                .keep_alive_timeout(ANSWER_WAIT);
            channels.insert(address.into(), self.network.connect(endpoint));
        }
        Ok(channels[address].clone())
    }

    pub async fn open(&self, address: &str, request: Request) -> Result<Conversation> {
        let mut client =
            tonic::client::Grpc::new(self.channel(address)?).max_decoding_message_size(usize::MAX);
        let greeting = frame(&self.engine, Ok(&Greeting { from: self.identity, request }));
        let ((outgoing, sent), bytes) = (frames(), greeting.len() as u64);
        let call = self.network.sign(tonic::Request::new(()))?;
        let call = call.map(|()| stream::iter([greeting]).chain(sent).boxed());
        client.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let incoming = client.streaming(call, PathAndQuery::from_static(PATH), Frames).await?;
        Ok(Conversation {
            engine: self.engine.clone(),
            outgoing,
            incoming: incoming.into_inner(),
            bytes,
        })
    }

    pub async fn ask<T: DeserializeOwned>(&self, address: &str, request: Request) -> Result<T> {
        self.open(address, request).await?.receive().await
    }
}

pub(crate) async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(ANSWER_WAIT, work).await.unwrap_or_else(|_| Err(Error::timed_out()))
}

/// A conversation that is kept open for many exchanges, each of which may safely be repeated.
pub(crate) struct Line {
    request: Request,
    conversation: Option<Conversation>,
}

impl Line {
    pub fn new(request: Request) -> Self {
        Self { request, conversation: None }
    }

    pub async fn exchange<T: DeserializeOwned>(
        &mut self,
        dialer: &Dialer,
        address: &str,
        message: &(impl Serialize + Sync),
    ) -> Result<T> {
        in_time(async {
            loop {
                let is_new = self.conversation.is_none();
                let mut conversation = match self.conversation.take() {
                    Some(open) => open,
                    None => dialer.open(address, self.request.clone()).await?,
                };
                // If it has ended the conversation, its last message says why.
                let _ = conversation.send(message).await;
                match conversation.receive().await {
                    // The other side may have restarted since the last exchange.
                    Err(Error::Unreachable(_)) if !is_new => {}
                    answer => return answer.inspect(|_| self.conversation = Some(conversation)),
                }
            }
        })
        .await
    }
}
