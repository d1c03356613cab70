//! `barrow worker`, and the gRPC by which a coordinator and its workers reach each other.

mod connections;
mod service;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use barrow_sql::{Config, THREAD_STACK_BYTES, Worker};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

pub use self::connections::Connections;
pub use self::service::serve_worker;
use crate::logging::{self, LogFormat};
use crate::{PeerOptions, explain_error};

const CONVERSE_PATH: &str = "/barrow.Worker/Converse";
/// Each side pings the other this often, and gives it up if no answer comes in time.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(clap::Args)]
pub struct WorkerOptions {
    /// An address and port. Any but a loopback one needs a shared secret and TLS.
    #[arg(long, value_name = "ADDR")]
    listen: String,
    #[command(flatten)]
    peer_security: PeerOptions,
    #[arg(long, value_enum, default_value = "text")]
    log_format: LogFormat,
}

/// Works until SIGINT or SIGTERM.
pub fn work(options: &WorkerOptions, config: Config) -> anyhow::Result<()> {
    let (WorkerOptions { listen, .. }, security) = (options, options.peer_security.load()?);
    let server = security.server(listen)?;
    logging::to_stderr(&["barrow_engine", "barrow_sql", "barrow_server"], options.log_format);
    crate::serve::allow_open_files();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("barrow-wire")
        .thread_stack_size(THREAD_STACK_BYTES)
        .enable_all()
        .build()?;
    let worked = runtime.block_on(async {
        let listener = TcpListener::bind(listen)
            .await
            .with_context(|| format!("could not listen on {listen}"))?;
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let connections = Arc::new(Connections::new(security.clone(), runtime.handle().clone()));
        let worker = Worker::new(config, connections).map_err(explain_error)?;
        tracing::info!("working on {}", listener.local_addr()?);
        tokio::select! {
            served = serve_worker(worker, server, listener, security) => served,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    });
    runtime.shutdown_background();
    worked
}
