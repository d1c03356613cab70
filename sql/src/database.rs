use std::path::Path;
use std::sync::{Arc, OnceLock};

use barrow_engine::{Allowance, Engine};
use tempfile::TempDir;

use crate::client::Client;
use crate::error::{Error, Result, code};
use crate::query::Analytics;
use crate::roles::Login;
use crate::session::Session;
use crate::settings::Config;
use crate::statistics::Statistics;

/// An open database. Clones share it, and it closes when they and their sessions are gone.
#[derive(Clone)]
pub struct Database(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    /// Started by the first query that needs it.
    analytics: OnceLock<Result<Analytics>>,
    pub engine: Arc<Engine>,
    pub config: Config,
    pub statistics: Statistics,
    pub statement_memory: Arc<Allowance>,
    /// Dropped last, once the engine has closed.
    _temporary: Option<TempDir>,
}

impl Database {
    /// Opens the database in a directory, creating it if need be. One process may at a time.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, Config::default())
    }

    /// Shows the database as it is now, beside any process that writes to it, and changes nothing.
    pub fn open_read_only(path: impl AsRef<Path>) -> Result<Self> {
        let mut config = Config::default();
        config.engine.read_only = true;
        Self::open_with(path, config)
    }

    /// Like [`Self::open`], with settings.
    pub fn open_with(path: impl AsRef<Path>, config: Config) -> Result<Self> {
        Self::new(path.as_ref(), config, None)
    }

    /// A database that is removed when it closes.
    pub fn temporary(config: Config) -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("barrow-").tempdir();
        let directory = directory.map_err(|error| {
            Error::new(code::IO, format!("could not make a temporary directory: {error}"))
        })?;
        Self::new(&directory.path().join("data"), config, Some(directory))
    }

    fn new(path: &Path, config: Config, temporary: Option<TempDir>) -> Result<Self> {
        let engine = Arc::new(crate::storage::open(path, &config)?);
        Ok(Self(Arc::new(Shared {
            analytics: OnceLock::new(),
            engine,
            statement_memory: Allowance::new(config.statement_memory_bytes()),
            config,
            statistics: Statistics::default(),
            _temporary: temporary,
        })))
    }

    /// A new session, which may do anything. Each thread takes its own.
    pub fn session(&self) -> Session {
        self.session_for(Client::default())
    }

    /// A session with the rights of a network client.
    #[doc(hidden)]
    pub fn session_for(&self, client: Client) -> Session {
        Session::new(self.0.clone(), client)
    }

    /// Whether network clients must prove who they are.
    #[doc(hidden)]
    pub fn has_passwords(&self) -> bool {
        self.0.engine.catalog().has_passwords()
    }

    /// Takes a client's first SCRAM message.
    #[doc(hidden)]
    pub fn begin_login(&self, user: &str, client_first: &[u8]) -> Result<Login> {
        Login::begin(user, client_first, &self.0.engine.catalog())
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// What long statements, and the messages that bring them, share.
    #[doc(hidden)]
    pub fn statement_memory(&self) -> &Arc<Allowance> {
        &self.0.statement_memory
    }

    /// The storage engine, for maintenance that SQL has no words for.
    #[doc(hidden)]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }
}

impl Shared {
    pub fn analytics(&self) -> Result<&Analytics> {
        self.analytics.get_or_init(|| Analytics::start(&self.config)).as_ref().map_err(Clone::clone)
    }
}
