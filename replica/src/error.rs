use barrow_engine as engine;
use serde::{Deserialize, Serialize};

use crate::transport::{CLOCK_SKEW_MAX, SERVICE_NAME};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// It can be sent to a peer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unreachable(String),
    #[error("the clocks are {seconds:.1} s apart, and the limit is {} s", CLOCK_SKEW_MAX.as_secs())]
    Skewed { seconds: f64 },
    #[error("it belongs to another replica set")]
    OtherSet,
    #[error("this node has been removed from its replica set")]
    Removed,
    /// With the leader's address, if that is known.
    #[error("the set has no leader just now")]
    NotLeader(Option<String>),
    #[error("the definitions changed meanwhile")]
    Redefined,
    #[error("its data is from before the last repair")]
    Outdated,
    #[error("the table has been dropped or truncated")]
    TableGone,
    #[error("a long statement holds the table")]
    Busy,
    /// Trying again would not help.
    #[error("{0}")]
    Refused(String),
    /// Nothing was changed.
    #[error("{0}")]
    Unavailable(String),
    /// The change may stand.
    #[error("{0}")]
    Unconfirmed(String),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub(crate) fn failed(cause: impl std::fmt::Display) -> Self {
        Self::Failed(cause.to_string())
    }

    pub(crate) fn timed_out() -> Self {
        Self::Unreachable("it did not answer in time".into())
    }
}

impl From<engine::Error> for Error {
    fn from(error: engine::Error) -> Self {
        match error {
            engine::Error::NotFound(_) => Self::Redefined,
            engine::Error::Outdated => Self::Outdated,
            other => Self::failed(other),
        }
    }
}

impl From<Error> for engine::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Redefined => Self::Redefined,
            Error::Refused(message) => Self::Invalid(message),
            Error::Unconfirmed(message) => Self::Unconfirmed(message),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        // The service's name has the version, so a member of another version does not know it.
        if status.code() == tonic::Code::Unimplemented {
            return Self::Refused(format!(
                "it does not speak this member's protocol, {SERVICE_NAME}; run the same release of Barrow on every member"
            ));
        }
        // The innermost cause is the one that tells an operator something.
        let causes =
            std::iter::successors(std::error::Error::source(&status), |cause| cause.source());
        Self::Unreachable(
            causes.last().map_or_else(|| status.message().into(), ToString::to_string),
        )
    }
}
