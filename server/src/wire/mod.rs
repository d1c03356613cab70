//! The PostgreSQL protocol. `pgwire` encodes and decodes its messages; the loop is our own, so
//! that a whole pipeline is answered with one sync of the log and one write to the socket.

mod connection;
mod copy;
mod extended;
mod results;
mod server;
mod socket;
mod startup;
mod transport;

pub use self::server::Server;
pub(crate) use self::server::next_client;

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
