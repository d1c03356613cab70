//! The open connections, and what they share.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use barrow_sql::{Client, Database, Error, Interrupt, code};
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

use super::Failure;
use super::connection::Connection;
use super::transport::Transport;

const ACCEPT_RETRY_WAIT: Duration = Duration::from_millis(100);
const STARTUP_WAIT: Duration = Duration::from_secs(60);
const FAREWELL_WAIT: Duration = Duration::from_secs(5);
/// However few may be connected, cancel requests and refusals need a connection too.
const STARTING_MAX_MIN: usize = 64;
const CLOSE_CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// Serves each client on a task of its own, in a multi-threaded runtime.
pub struct Server {
    pub(super) database: Database,
    pub(super) tls: Option<TlsAcceptor>,
    /// The directory under which clients may name files, without symbolic links.
    pub(super) files: Option<PathBuf>,
    /// By process id.
    connections: Mutex<HashMap<i32, Handle>>,
    /// Those not yet let in, oldest first. Dropping one ends it.
    starting: Mutex<BTreeMap<u64, oneshot::Sender<()>>>,
}

struct Handle {
    secret: i32,
    interrupt: Interrupt,
    /// Dropping it ends the connection.
    keep_open: Option<oneshot::Sender<()>>,
}

/// Takes a connection off the list, also if its task panics.
struct Listed<'a>(&'a Server, i32);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.connections.lock().remove(&self.1);
    }
}

/// Waits out failures, such as a lack of file handles.
pub(crate) async fn next_client(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(client) => return client,
            Err(error) => tracing::warn!("could not accept a connection: {error}"),
        }
        tokio::time::sleep(ACCEPT_RETRY_WAIT).await;
    }
}

impl Server {
    pub fn new(database: Database, tls: Option<TlsAcceptor>, files: Option<PathBuf>) -> Arc<Self> {
        Arc::new(Self {
            database,
            tls,
            files,
            connections: Mutex::default(),
            starting: Mutex::default(),
        })
    }

    pub(crate) fn connection_count(&self) -> usize {
        self.connections.lock().len()
    }

    pub async fn accept(self: Arc<Self>, listener: TcpListener) {
        for number in 0.. {
            let (socket, peer) = next_client(&listener).await;
            let evicted = self.note_starting(number);
            tokio::spawn(self.clone().serve_client(socket, peer, number, evicted));
        }
    }

    /// Clients that never finish their start-up must not keep others out, so the oldest gives way.
    fn note_starting(&self, number: u64) -> oneshot::Receiver<()> {
        let (mut starting, (keep_open, evicted)) = (self.starting.lock(), oneshot::channel());
        if starting.len() >= self.database.config().max_connections().max(STARTING_MAX_MIN) {
            starting.pop_first();
        }
        starting.insert(number, keep_open);
        evicted
    }

    fn list(&self, process_id: i32, handle: Handle) -> Result<Listed<'_>, Error> {
        let mut connections = self.connections.lock();
        if connections.len() >= self.database.config().max_connections() {
            return Err(Error::new(code::TOO_MANY_CONNECTIONS, "too many connections")
                .with_hint("Close some, or start the server with a higher max_connections."));
        }
        connections.insert(process_id, handle);
        Ok(Listed(self, process_id))
    }

    /// Cancels every statement, tells every client, and returns once all have gone.
    pub(crate) async fn close_connections(&self) {
        while self.connection_count() > 0 {
            for handle in self.connections.lock().values_mut() {
                handle.keep_open = None;
                handle.interrupt.cancel();
            }
            tokio::time::sleep(CLOSE_CHECK_INTERVAL).await;
        }
    }

    pub(super) fn cancel(&self, process_id: i32, secret: Option<i32>) {
        if let Some(handle) =
            self.connections.lock().get(&process_id).filter(|handle| Some(handle.secret) == secret)
        {
            handle.interrupt.cancel();
        }
    }

    async fn serve_client(
        self: Arc<Self>,
        socket: TcpStream,
        peer: SocketAddr,
        number: u64,
        evicted: oneshot::Receiver<()>,
    ) {
        // Replies are already gathered into as few writes as can be.
        let _ = socket.set_nodelay(true);
        // Or a client whose machine has gone would keep its place and its rows for ever.
        let _ = SockRef::from(&socket).set_keepalive(true);
        let mut transport = Transport::new(socket, self.database.statement_memory().clone());
        let admitted = tokio::select! {
            admitted = self.admit(&mut transport, peer.ip()) => admitted,
            _ = tokio::time::timeout(STARTUP_WAIT, evicted) => Err(Failure::Disconnected),
        };
        self.starting.lock().remove(&number);
        let (mut transport, failure) = match admitted {
            Ok((client, parameters)) => self.serve_session(transport, client, &parameters).await,
            Err(failure) => (transport, failure),
        };
        let farewell = async {
            if let Failure::Fatal(error) | Failure::Statement(error) = failure {
                // Only the code: a message may hold a name that was meant as a password.
                tracing::warn!(%peer, sqlstate = error.code, "closed a connection");
                transport.send_fatal(&error).await;
            }
            transport.socket.close().await;
        };
        let _ = tokio::time::timeout(FAREWELL_WAIT, farewell).await;
    }

    async fn serve_session(
        &self,
        transport: Transport,
        client: Client,
        parameters: &super::startup::Parameters,
    ) -> (Transport, Failure) {
        let (secret, (keep_open, closed)) = (rand::random(), oneshot::channel());
        let mut connection = Connection::new(transport, self.database.session_for(client.clone()));
        let handle = Handle {
            secret,
            interrupt: connection.session.interrupt().clone(),
            keep_open: Some(keep_open),
        };
        let _listed = match self.list(client.process_id, handle) {
            Ok(listed) => listed,
            Err(error) => return (connection.transport, Failure::Fatal(error)),
        };
        let serve = async {
            let ended = match connection.greet(&client, secret, parameters) {
                Ok(()) => connection.serve().await,
                Err(failure) => Err(failure),
            };
            // What came before a bad message is still answered.
            if !matches!(ended, Err(Failure::Disconnected)) {
                connection.flush().await?;
            }
            ended
        };
        let Err(failure) = tokio::select! {
            biased;
            _ = closed => Err(Failure::Disconnected),
            failure = serve => failure,
        };
        if self.connections.lock()[&client.process_id].keep_open.is_none() {
            // A client must hear of what it committed.
            let _ = connection.flush().await;
            connection
                .transport
                .send_fatal(&Error::new(code::SHUTDOWN, "the server is shutting down"))
                .await;
            return (connection.transport, Failure::Disconnected);
        }
        (connection.transport, failure)
    }
}
