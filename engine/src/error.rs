use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} already exists")]
    AlreadyExists(Object),
    #[error("{0} does not exist")]
    NotFound(Object),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    LimitExceeded(String),
    #[error("data directory {} is in use by another process", .0.display())]
    Locked(PathBuf),
    #[error("{} is damaged: {problem}", path.display())]
    Corrupt { path: PathBuf, problem: String },
    #[error("{} has format version {version}, which this release cannot read", path.display())]
    UnknownFormat { path: PathBuf, version: u32 },
    #[error("could not access {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("no space is left on the disk for {}", .0.display())]
    DiskFull(PathBuf),
    /// After a failed sync nobody knows what the disk holds, so only a reopen can tell.
    #[error("writes are stopped until the database is reopened: {0}")]
    Stopped(String),
    #[error("writes are refused until a flush or compaction succeeds: {0}")]
    Backlogged(String),
    #[error("the database is closed")]
    Closed,
    #[error("the database is open for reading only")]
    ReadOnly,
    /// The write changed nothing, and can be tried again once that transaction has ended.
    #[error("another transaction is changing the same rows")]
    Claimed(crate::claims::TransactionId),
    #[error("deadlock: this transaction and another wait for each other's rows")]
    Deadlock,
    #[error("table \"{0}\" was dropped or truncated while this transaction had writes to it")]
    Vanished(String),
    #[error("the transaction needs more memory than it may use")]
    TransactionTooLarge,
    #[error("{what} is not supported in a replica set")]
    NotReplicable { what: String, instead: &'static str },
    #[error("{} belongs to a replica set, and only that set may change it", .0.display())]
    Member(PathBuf),
    /// Nothing was changed.
    #[error("{0}")]
    Unavailable(String),
    /// The change may stand, and may yet reach every member.
    #[error("{0}")]
    Unconfirmed(String),
    /// Nothing was changed, and the definition can be tried again.
    #[error("another member changed the definitions meanwhile")]
    Redefined,
    #[error("the data is from before the last repair, and could bring back what has been purged")]
    Outdated,
    /// From a function that the caller passed in.
    #[error(transparent)]
    Caller(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
}

#[derive(Debug, thiserror::Error)]
pub enum Object {
    #[error("keyspace \"{0}\"")]
    Keyspace(String),
    #[error("table \"{0}\"")]
    Table(String),
    #[error("column \"{0}\"")]
    Column(String),
    #[error("type \"{0}\"")]
    Type(String),
}

/// Bytes that do not decode. Whoever knows their file turns this into [`Error::Corrupt`].
#[derive(Debug, thiserror::Error)]
#[error("stored bytes do not decode")]
pub struct Malformed;

impl Error {
    pub(crate) fn corrupt(path: &Path, problem: impl ToString) -> Self {
        Self::Corrupt { path: path.to_owned(), problem: problem.to_string() }
    }

    /// Names the file, if this is about bytes that do not decode.
    pub(crate) fn in_file(self, path: &Path) -> Self {
        if matches!(self, Self::Malformed(_) | Self::Arrow(_)) {
            Self::corrupt(path, self)
        } else {
            self
        }
    }
}

pub(crate) trait At<T> {
    /// Names the file that a failure concerns.
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|source| match source.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Error::DiskFull(path.to_owned())
            }
            _ => Error::Io { path: path.to_owned(), source },
        })
    }
}

impl<T> At<T> for Result<T, Malformed> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|problem| Error::corrupt(path, problem))
    }
}
