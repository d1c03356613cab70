//! Errors and notices, as PostgreSQL reports them.

use std::fmt;

use barrow_engine::{self as engine, Counts};
use sqlparser::tokenizer::Location;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The SQLSTATE codes that Barrow reports.
pub mod code {
    pub const NOTICE: &str = "00000";
    pub const WARNING: &str = "01000";
    pub const PROTOCOL_VIOLATION: &str = "08P01";
    pub const NOT_SUPPORTED: &str = "0A000";
    pub const TOO_MANY_ROWS: &str = "21000";
    pub const DATA_EXCEPTION: &str = "22000";
    pub const TEXT_TOO_LONG: &str = "22001";
    pub const OUT_OF_RANGE: &str = "22003";
    pub const INVALID_DATETIME: &str = "22007";
    pub const DIVISION_BY_ZERO: &str = "22012";
    pub const INVALID_ENCODING: &str = "22021";
    pub const INVALID_PARAMETER: &str = "22023";
    pub const INVALID_SUBSCRIPT: &str = "2202E";
    pub const INVALID_TEXT: &str = "22P02";
    pub const INVALID_BINARY: &str = "22P03";
    pub const BAD_COPY_FORMAT: &str = "22P04";
    pub const NULL_NOT_ALLOWED: &str = "23502";
    pub const IN_TRANSACTION: &str = "25001";
    pub const READ_ONLY: &str = "25006";
    pub const NO_TRANSACTION: &str = "25P01";
    pub const FAILED_TRANSACTION: &str = "25P02";
    pub const UNKNOWN_STATEMENT: &str = "26000";
    pub const NOT_AUTHORIZED: &str = "28000";
    pub const WRONG_PASSWORD: &str = "28P01";
    pub const DEPENDENT_OBJECTS: &str = "2BP01";
    pub const UNKNOWN_PORTAL: &str = "34000";
    pub const UNKNOWN_SAVEPOINT: &str = "3B001";
    pub const UNKNOWN_SCHEMA: &str = "3F000";
    pub const REDEFINED: &str = "40000";
    pub const SERIALIZATION_FAILURE: &str = "40001";
    pub const UNCONFIRMED: &str = "40003";
    pub const NO_PRIVILEGE: &str = "42501";
    pub const SYNTAX: &str = "42601";
    pub const DUPLICATE_COLUMN: &str = "42701";
    pub const AMBIGUOUS_COLUMN: &str = "42702";
    pub const UNKNOWN_COLUMN: &str = "42703";
    pub const UNKNOWN_OBJECT: &str = "42704";
    pub const DUPLICATE_OBJECT: &str = "42710";
    pub const GROUPING: &str = "42803";
    pub const TYPE_MISMATCH: &str = "42804";
    pub const WRONG_OBJECT: &str = "42809";
    pub const UNKNOWN_FUNCTION: &str = "42883";
    pub const RESERVED_NAME: &str = "42939";
    pub const INVALID_STATEMENT: &str = "42000";
    pub const UNKNOWN_TABLE: &str = "42P01";
    pub const UNKNOWN_PARAMETER: &str = "42P02";
    pub const DUPLICATE_PORTAL: &str = "42P03";
    pub const DUPLICATE_STATEMENT: &str = "42P05";
    pub const DUPLICATE_SCHEMA: &str = "42P06";
    pub const DUPLICATE_TABLE: &str = "42P07";
    pub const INVALID_DEFINITION: &str = "42P16";
    pub const INSUFFICIENT_RESOURCES: &str = "53000";
    pub const DISK_FULL: &str = "53100";
    pub const OUT_OF_MEMORY: &str = "53200";
    pub const TOO_MANY_CONNECTIONS: &str = "53300";
    pub const LIMIT_EXCEEDED: &str = "54000";
    pub const TOO_COMPLEX: &str = "54001";
    pub const WRONG_STATE: &str = "55000";
    pub const IN_USE: &str = "55006";
    pub const FIXED_SETTING: &str = "55P02";
    pub const LOCKED: &str = "55P03";
    pub const CANCELED: &str = "57014";
    pub const SHUTDOWN: &str = "57P01";
    pub const IO: &str = "58030";
    pub const NO_FILE: &str = "58P01";
    pub const INTERNAL: &str = "XX000";
    pub const CORRUPT: &str = "XX001";
}

/// A place in the text of a statement. Both count from 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    /// The number of this character in `text`, from 1.
    pub fn offset_in(self, text: &str) -> usize {
        let earlier_lines = text.split_inclusive('\n').take(self.line - 1);
        earlier_lines.map(|line| line.chars().count()).sum::<usize>() + self.column
    }
}

impl From<Location> for Position {
    fn from(location: Location) -> Self {
        Self { line: location.line as usize, column: location.column as usize }
    }
}

/// What an error, a warning or a notice says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// The SQLSTATE.
    pub code: &'static str,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub position: Option<Position>,
    pub(crate) severity: &'static str,
    pub(crate) tombstones: Option<Counts>,
}

impl Report {
    pub(crate) fn new(code: &'static str, message: impl Into<String>) -> Self {
        let severity = match code {
            code::NOTICE => "NOTICE",
            code::WARNING => "WARNING",
            _ => "ERROR",
        };
        Self {
            code,
            message: message.into(),
            detail: None,
            hint: None,
            position: None,
            severity,
            tombstones: None,
        }
    }

    pub(crate) fn warning(code: &'static str, message: impl Into<String>) -> Self {
        Self { severity: "WARNING", ..Self::new(code, message) }
    }

    pub(crate) fn notice(message: impl Into<String>) -> Self {
        Self::new(code::NOTICE, message)
    }

    /// `NOTICE`, `WARNING` or `ERROR`.
    pub fn severity(&self) -> &'static str {
        self.severity
    }

    /// What had been read, if this is the warning or the error of a tombstone threshold.
    pub fn tombstones(&self) -> Option<Counts> {
        self.tombstones
    }
}

/// Why a call failed. It dereferences to the [`Report`] that a network client would get.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Report>);

impl Error {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Report::new(code, message).into()
    }

    pub(crate) fn unsupported(what: impl fmt::Display, instead: impl Into<String>) -> Self {
        Self::new(code::NOT_SUPPORTED, format!("{what} is not supported")).with_hint(instead)
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub(crate) fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    pub(crate) fn with_tombstones(mut self, counts: Counts) -> Self {
        self.0.tombstones = Some(counts);
        self
    }

    /// Puts `context` before the message.
    pub fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// For an error that is told, but stops nothing.
    #[doc(hidden)]
    pub fn into_notice(self) -> Report {
        Report { code: code::NOTICE, severity: "NOTICE", ..*self.0 }
    }

    pub(crate) fn without_position(mut self) -> Self {
        self.0.position = None;
        self
    }

    /// Gives the error a position, unless it has a more exact one already.
    pub(crate) fn at(mut self, location: Location) -> Self {
        if self.0.position.is_none() && location.line > 0 {
            self.0.position = Some(location.into());
        }
        self
    }
}

impl From<Report> for Error {
    fn from(report: Report) -> Self {
        Self(Box::new(report))
    }
}

impl std::ops::Deref for Error {
    type Target = Report;

    fn deref(&self) -> &Report {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<engine::Error> for Error {
    fn from(error: engine::Error) -> Self {
        use engine::{Error as Engine, Object};
        let code = match &error {
            Engine::Caller(own) => return crate::query::translate_error(&**own),
            Engine::AlreadyExists(Object::Column(_)) => code::DUPLICATE_COLUMN,
            Engine::AlreadyExists(Object::Type(_)) => code::DUPLICATE_OBJECT,
            Engine::NotFound(Object::Column(_)) => code::UNKNOWN_COLUMN,
            Engine::NotFound(Object::Type(_)) => code::UNKNOWN_OBJECT,
            Engine::ReadOnly => code::READ_ONLY,
            Engine::Claimed(_) | Engine::Deadlock | Engine::Vanished(_) => {
                code::SERIALIZATION_FAILURE
            }
            Engine::TransactionTooLarge => code::LIMIT_EXCEEDED,
            Engine::Arrow(arrow) => return crate::query::translate_error(arrow),
            Engine::AlreadyExists(Object::Keyspace(_)) => code::DUPLICATE_SCHEMA,
            Engine::AlreadyExists(Object::Table(_)) => code::DUPLICATE_TABLE,
            Engine::NotFound(Object::Keyspace(_)) => code::UNKNOWN_SCHEMA,
            Engine::NotFound(Object::Table(_)) => code::UNKNOWN_TABLE,
            Engine::Invalid(_) => code::INVALID_DEFINITION,
            Engine::LimitExceeded(_) => code::LIMIT_EXCEEDED,
            Engine::Locked(_) => code::IN_USE,
            Engine::Corrupt { .. } | Engine::Malformed(_) => code::CORRUPT,
            Engine::UnknownFormat { .. } => code::NOT_SUPPORTED,
            Engine::DiskFull(_) => {
                return Self::new(code::DISK_FULL, error.to_string()).with_hint(
                    "Make room, and try again. DROP, TRUNCATE and DELETE work on a full disk.",
                );
            }
            Engine::Io { .. } | Engine::Stopped(_) => code::IO,
            Engine::Backlogged(_) => code::INSUFFICIENT_RESOURCES,
            Engine::NotReplicable { .. } => code::NOT_SUPPORTED,
            Engine::Member(_) => code::READ_ONLY,
            Engine::Unavailable(_) => code::INSUFFICIENT_RESOURCES,
            Engine::Unconfirmed(_) => code::UNCONFIRMED,
            Engine::Redefined | Engine::Outdated => code::REDEFINED,
            Engine::Closed => code::SHUTDOWN,
        };
        let hint = hint_for(&error).map(String::from);
        Report { hint, ..Report::new(code, error.to_string()) }.into()
    }
}

fn hint_for(error: &engine::Error) -> Option<&'static str> {
    use engine::Error as Engine;
    Some(match error {
        Engine::Claimed(_) | Engine::Deadlock | Engine::Vanished(_) => {
            "Roll back, and run the transaction again."
        }
        Engine::TransactionTooLarge => {
            "Commit more often, or load with COPY or INSERT ... SELECT. Open transactions share a quarter of memory_limit."
        }
        Engine::NotReplicable { instead, .. } => instead,
        Engine::Member(_) => {
            "Serve it with --peer-listen. To make a single server of its data, run BACKUP TO on it, and use the copy."
        }
        _ => return None,
    })
}

impl From<engine::Malformed> for Error {
    fn from(error: engine::Malformed) -> Self {
        engine::Error::from(error).into()
    }
}

/// For what the engine calls back.
impl From<Error> for engine::Error {
    fn from(error: Error) -> Self {
        Self::Caller(Box::new(error))
    }
}
