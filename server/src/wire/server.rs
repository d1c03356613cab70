//! The open connections, and what they share.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use barrow_sql::{Client, Database, Error, Interrupt, code};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

use super::Failure;
use super::connection::Connection;
use super::transport::Transport;

const ACCEPT_RETRY_WAIT: Duration = Duration::from_millis(100);
const STARTUP_WAIT: Duration = Duration::from_secs(60);
const CLOSE_CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// Serves each client on a task of its own, in a multi-threaded runtime.
pub struct Server {
    pub(super) database: Database,
    pub(super) tls: Option<TlsAcceptor>,
    /// The directory under which clients may name files, without symbolic links.
    pub(super) files: Option<PathBuf>,
    /// By process id.
    connections: Mutex<HashMap<i32, Handle>>,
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
        self.0.connections().remove(&self.1);
    }
}

impl Server {
    pub fn new(database: Database, tls: Option<TlsAcceptor>, files: Option<PathBuf>) -> Arc<Self> {
        Arc::new(Self { database, tls, files, connections: Mutex::default() })
    }

    fn connections(&self) -> MutexGuard<'_, HashMap<i32, Handle>> {
        self.connections.lock().expect("nothing panics while it holds the list")
    }

    pub fn connection_count(&self) -> usize {
        self.connections().len()
    }

    pub async fn accept(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((socket, peer)) => drop(tokio::spawn(self.clone().serve_client(socket, peer))),
                Err(error) => {
                    tracing::warn!("could not accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY_WAIT).await;
                }
            }
        }
    }

    /// Cancels every statement, tells every client, and returns once all have gone.
    pub async fn close_connections(&self) {
        while self.connection_count() > 0 {
            for handle in self.connections().values_mut() {
                handle.keep_open = None;
                handle.interrupt.cancel();
            }
            tokio::time::sleep(CLOSE_CHECK_INTERVAL).await;
        }
    }

    pub(super) fn cancel(&self, process_id: i32, secret: Option<i32>) {
        if let Some(handle) =
            self.connections().get(&process_id).filter(|handle| Some(handle.secret) == secret)
        {
            handle.interrupt.cancel();
        }
    }

    async fn serve_client(self: Arc<Self>, socket: TcpStream, peer: SocketAddr) {
        // Replies are already gathered into as few writes as can be.
        let _ = socket.set_nodelay(true);
        let mut transport = Transport::new(socket);
        let admitted =
            tokio::time::timeout(STARTUP_WAIT, self.admit(&mut transport, peer.ip())).await;
        let (mut transport, failure) = match admitted.unwrap_or(Err(Failure::Disconnected)) {
            Ok((client, parameters)) => self.serve_session(transport, client, &parameters).await,
            Err(failure) => (transport, failure),
        };
        if let Failure::Fatal(error) | Failure::Statement(error) = failure {
            // Only the code: a message may hold a name that was meant as a password.
            tracing::warn!(%peer, sqlstate = error.code, "closed a connection");
            transport.send_fatal(&error).await;
        }
        transport.socket.close().await;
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
        self.connections().insert(client.process_id, handle);
        let _listed = Listed(self, client.process_id);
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
        if self.connections()[&client.process_id].keep_open.is_none() {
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
