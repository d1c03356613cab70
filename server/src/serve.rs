//! `barrow serve`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use barrow_sql::{Config, Database, Location, THREAD_STACK_BYTES};
use futures::future::OptionFuture;
use rand::distr::{Alphanumeric, SampleString};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::logging::{self, LogFormat};
use crate::replica::ReplicaOptions;
use crate::wire::Server;
use crate::{Connections, PeerOptions, explain_error, metrics};

/// How long a statement that cannot be canceled may hold up a shutdown.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(10);
/// Each client that waits for a row takes one, and the row's holder must still get its own.
const BLOCKING_THREADS_MAX: usize = 1 << 16;

#[derive(clap::Args)]
pub struct ServeOptions {
    /// The data directory. It is created if need be.
    #[arg(long, value_name = "DIR", default_value = "barrow-data")]
    data: PathBuf,
    /// Only read the data, which may then be a backup's URL, such as s3://bucket/prefix.
    #[arg(long)]
    read_only: bool,
    /// An address and port. Any but a loopback one needs passwords and TLS.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5442")]
    listen: String,
    /// The server's certificate and then those of its chain, in PEM form.
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM form.
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The directory under which clients may name files for COPY and BACKUP, or an S3 URL for BACKUP.
    #[arg(long, value_name = "PREFIX")]
    files: Option<PathBuf>,
    /// A loopback address and port for Prometheus metrics.
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// Processes started with barrow worker, to spread queries over.
    #[arg(long, value_name = "ADDR,...", value_delimiter = ',', requires = "read_only")]
    workers: Vec<String>,
    #[command(flatten)]
    replica: ReplicaOptions,
    #[command(flatten)]
    peer_security: PeerOptions,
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
    let tls = options
        .tls_cert
        .as_deref()
        .zip(options.tls_key.as_deref())
        .map(tls_acceptor)
        .transpose()?;
    let peer_security = options.peer_security.load()?;
    for worker in &options.workers {
        peer_security.endpoint(worker).context("--workers")?;
    }
    let membership = options.replica.check(&peer_security)?;
    logging::to_stderr(
        &["barrow_engine", "barrow_replica", "barrow_sql", "barrow_server"],
        options.log_format,
    );
    allow_open_files();
    fit_connections(&mut config)?;

    config.engine.run_blocking = |work| tokio::task::block_in_place(work);
    config.engine.read_only = options.read_only;
    let is_exposed = addresses.iter().any(|address| !address.ip().is_loopback());
    let directory = match Location::parse(data).map_err(explain_error)? {
        Location::Directory(directory) => Some(directory),
        Location::S3(_) => None,
    };
    // A node that joins gets its roles from the set.
    let is_joining = options.replica.is_joining();
    if is_exposed && !options.read_only && directory.as_ref().is_some_and(|it| !it.exists()) {
        check_locked(options, is_joining)?;
    }
    let database = Database::open_with(data, config).map_err(explain_error)?;
    if is_exposed {
        check_locked(options, is_joining || database.has_passwords())?;
    }
    if membership.is_none() && !options.read_only {
        database.engine().stand_alone().map_err(|error| explain_error(error.into()))?;
    }
    let files =
        options.files.as_deref().map(|files| shared_prefix(files, directory)).transpose()?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("barrow-wire")
        .thread_stack_size(THREAD_STACK_BYTES)
        .max_blocking_threads(BLOCKING_THREADS_MAX)
        .enable_all()
        .build()?;
    if !options.workers.is_empty() {
        let connections = Connections::new(peer_security, runtime.handle().clone());
        database
            .use_workers(data, &options.workers, Arc::new(connections))
            .map_err(explain_error)?;
    }
    let server = Server::new(database.clone(), tls, files);
    let served = runtime.block_on(async {
        if let Some(address) = &options.metrics {
            let listener = metrics::listen(address).await?;
            tokio::spawn(metrics::serve(listener, database.clone(), server.clone()));
        }
        let listener = TcpListener::bind(&*addresses)
            .await
            .with_context(|| format!("could not listen on {listen}"))?;
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let serving = async {
            let node =
                OptionFuture::from(membership.map(|it| it.start(&database))).await.transpose()?;
            if is_exposed {
                check_set_has_passwords(&database, listen)?;
            }
            tracing::info!("serving {} on {}", data.display(), listener.local_addr()?);
            let stopped = OptionFuture::from(node.as_ref().map(|node| node.stopped()));
            tokio::select! {
                () = server.clone().accept(listener) => Ok(()),
                Some(reason) = stopped => Err(anyhow!(reason)),
            }
        };
        let served = tokio::select! {
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            served = serving => served,
        };
        tracing::info!("shutting down");
        let _ = tokio::time::timeout(SHUTDOWN_WAIT, server.close_connections()).await;
        served
    });
    runtime.shutdown_timeout(Duration::from_secs(1));
    served
}

/// Every segment and every connection keeps a file open.
pub(crate) fn allow_open_files() {
    let open_files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
}

/// Connections, and as many that are starting, must leave a third of the file handles to the data.
fn fit_connections(config: &mut Config) -> anyhow::Result<()> {
    let handles = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let fitting = handles / 3;
    if config.max_connections() as u64 > fitting {
        tracing::warn!("max_connections is {fitting}, since ulimit -n allows {handles} open files");
        config.set("max_connections", &fitting.to_string()).map_err(explain_error)?;
    }
    Ok(())
}

fn check_set_has_passwords(database: &Database, listen: &str) -> anyhow::Result<()> {
    ensure!(
        database.has_passwords(),
        "{listen} is not a loopback address, so it needs passwords. On another member, run CREATE ROLE name ADMIN PASSWORD '...'."
    );
    Ok(())
}

fn tls_acceptor((certificates, key): (&Path, &Path)) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificates).and_then(Iterator::collect);
    let chain = chain
        .with_context(|| format!("could not read a certificate from {}", certificates.display()))?;
    let key = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("could not read a private key from {}", key.display()))?;
    #[expect(deprecated, reason = "the other provider adds minutes of C to every build")]
    let builder = ServerConfig::builder_with_provider(ring::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    Ok(Arc::new(config.context("could not use --tls-cert with --tls-key")?).into())
}

fn check_locked(options: &ServeOptions, has_passwords: bool) -> anyhow::Result<()> {
    let data = options.data.display().to_string().replace('\'', r"'\''");
    let password = (!has_passwords).then(|| {
        if options.read_only {
            return "\nRoles are part of the data: create an admin with a password before the backup.".into();
        }
        // Whoever pastes the command must not get a password that others know.
        let password = Alphanumeric.sample_string(&mut rand::rng(), 24);
        format!("\nCreate an admin with a password:\n  barrow run --data '{data}' -c \"CREATE ROLE admin ADMIN PASSWORD '{password}'\"")
    });
    let tls =
        options.tls_cert.is_none().then(|| "\nGive --tls-cert FILE and --tls-key FILE.".into());
    let steps: String = password.into_iter().chain(tls).collect();
    ensure!(
        steps.is_empty(),
        "{} is not a loopback address, so it needs passwords and TLS.{steps}",
        options.listen
    );
    Ok(())
}

/// Clients must not reach the database's own files through it.
fn shared_prefix(files: &Path, data: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let files = match Location::parse(files).map_err(explain_error).context("--files")? {
        Location::Directory(directory) => directory,
        Location::S3(prefix) => return Ok(prefix.to_string().into()),
    };
    let real = files.canonicalize().with_context(|| format!("--files {}", files.display()))?;
    ensure!(real.is_dir(), "--files {} is not a directory", files.display());
    let data = data.map(|data| data.canonicalize()).transpose()?;
    ensure!(
        data.is_none_or(|data| !data.starts_with(&real) && !real.starts_with(&data)),
        "--files and the data directory must not lie within each other"
    );
    Ok(real)
}
