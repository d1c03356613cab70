//! The commands of the `barrow` binary, and its Postgres wire server.

mod dump;
mod run;
mod serve;
mod wire;

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub use dump::{dump, load};
pub use run::{Format, ScriptSource, run};
pub use serve::{accept_connections, serve};

/// An error outside any statement, with its hint.
pub fn explain_error(error: barrow_sql::Error) -> anyhow::Error {
    match &error.hint {
        Some(hint) => anyhow::anyhow!("{error}. {hint}"),
        None => error.into(),
    }
}

fn log_to_stderr(targets: &[&'static str]) {
    let layer = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal());
    let filter = Targets::new().with_targets(targets.iter().map(|target| (*target, Level::INFO)));
    tracing_subscriber::registry().with(layer.with_writer(std::io::stderr)).with(filter).init();
}
