//! The commands of the `barrow` binary, and its Postgres wire server.

mod dump;
mod logging;
mod metrics;
mod peer_security;
mod replica;
mod report;
mod restore;
mod run;
mod serve;
mod verify;
mod wire;
mod workers;

pub use dump::{dump, load};
pub use peer_security::{PeerOptions, PeerSecurity};
pub use report::report;
pub use restore::restore;
pub use run::{Format, ScriptSource, run};
pub use serve::{ServeOptions, serve};
pub use verify::verify;
pub use wire::Server;
pub use workers::{Connections, WorkerOptions, serve_worker, work};

/// An error outside any statement, with its hint.
pub fn explain_error(error: barrow_sql::Error) -> anyhow::Error {
    let hint = error.hint.as_ref().map(|hint| format!(". {hint}")).unwrap_or_default();
    anyhow::anyhow!("{}", run::visible(&format!("{error}{hint}")))
}
