//! The log, on standard error.

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object on each line.
    Json,
}

pub(crate) fn to_stderr(targets: &[&'static str], _: LogFormat) {
    let layer = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal());
    let filter = Targets::new().with_targets(targets.iter().map(|target| (*target, Level::INFO)));
    tracing_subscriber::registry().with(layer.with_writer(std::io::stderr)).with(filter).init();
}
