//! The PostgreSQL protocol. `pgwire` encodes and decodes its messages; the loop is our own, so
//! that a whole pipeline is answered with one sync of the log and one write to the socket.

mod connection;
mod extended;
mod results;
mod startup;
mod transport;

use barrow_sql::Session;
use tokio::net::TcpStream;

use self::connection::Connection;
use self::transport::Transport;

pub(crate) async fn serve_client(socket: TcpStream, mut session: Session) {
    // Replies are already gathered into as few writes as can be.
    let _ = socket.set_nodelay(true);
    session.defer_syncs();
    let mut connection = Connection::new(Transport::new(socket), session);
    if let Err(Failure::Fatal(error) | Failure::Statement(error)) = connection.serve().await {
        tracing::warn!("closed a connection: SQLSTATE {}", error.code);
        connection.transport.send_fatal(&error).await;
    }
}

enum Failure {
    /// The connection stays usable.
    Statement(barrow_sql::Error),
    Fatal(barrow_sql::Error),
    Disconnected,
}

impl From<barrow_sql::Error> for Failure {
    fn from(error: barrow_sql::Error) -> Self {
        Self::Statement(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(_: std::io::Error) -> Self {
        Self::Disconnected
    }
}

type Result<T, E = Failure> = std::result::Result<T, E>;

fn protocol_violation(message: impl ToString) -> barrow_sql::Error {
    barrow_sql::Error::new(barrow_sql::code::PROTOCOL_VIOLATION, message.to_string())
}
