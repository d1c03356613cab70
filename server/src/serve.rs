//! `barrow serve`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use barrow_sql::{Config, Database, THREAD_STACK_BYTES};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::logging::{self, LogFormat};
use crate::{explain_error, metrics, wire};

/// How long a statement that is still running may hold up a shutdown.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_WAIT: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct ServeOptions {
    /// The data directory. It is created if need be.
    #[arg(long, value_name = "DIR", default_value = "barrow-data")]
    data: PathBuf,
    /// An address and port. Any but a loopback one needs passwords and TLS.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5442")]
    listen: String,
    /// A loopback address and port for Prometheus metrics.
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    #[arg(long, value_enum, default_value = "text")]
    log_format: LogFormat,
}

/// Serves until SIGINT or SIGTERM.
pub fn serve(options: &ServeOptions, mut config: Config) -> anyhow::Result<()> {
    let ServeOptions { data, listen, .. } = options;
    let addresses: Vec<SocketAddr> = listen
        .to_socket_addrs()
        .with_context(|| format!("--listen takes HOST:PORT, not \"{listen}\""))?
        .collect();
    ensure!(
        addresses.iter().all(|address| address.ip().is_loopback()),
        "{listen} is not a loopback address. Barrow has no passwords or TLS, so anyone who could reach it would be an admin; use 127.0.0.1 and a tunnel."
    );
    logging::to_stderr(&["barrow_engine", "barrow_sql", "barrow_server"], options.log_format);
    // Every segment and every connection keeps a file open.
    let open_files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("barrow-wire")
        .thread_stack_size(THREAD_STACK_BYTES)
        .enable_all()
        .build()?;
    let listener = runtime
        .block_on(TcpListener::bind(&*addresses))
        .with_context(|| format!("could not listen on {listen}"))?;
    config.engine.run_blocking = |work| tokio::task::block_in_place(work);
    let database = Database::open_with(data, config).map_err(explain_error)?;
    let serve_metrics = |address| metrics::serve(address, database.clone(), || 0);
    let _metrics = options.metrics.as_deref().map(serve_metrics).transpose()?;
    let served = runtime.block_on(async {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        tracing::info!("serving {} on {}", data.display(), listener.local_addr()?);
        tokio::spawn(accept_connections(listener, database.clone()));
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        tracing::info!("shutting down");
        anyhow::Ok(())
    });
    runtime.shutdown_timeout(SHUTDOWN_WAIT);
    served
}

/// Serves each client of `listener` on a task of its own, in a multi-threaded runtime.
pub async fn accept_connections(listener: TcpListener, database: Database) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(wire::serve_client(socket, database.session()))),
            Err(error) => {
                tracing::warn!("could not accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY_WAIT).await;
            }
        }
    }
}
