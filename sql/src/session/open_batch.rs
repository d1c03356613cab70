//! A batch that comes in pieces, as psql sends one whose statements end in semicolons.

use crate::error::{Error, Result, code};
use crate::syntax::{self, Batch, Body};

#[derive(Default)]
pub(crate) enum OpenBatch {
    #[default]
    None,
    Gathering(Batch),
    /// A piece failed. The rest are refused, or they would be applied without it.
    Failed,
}

fn failed() -> Error {
    Error::new(
        code::FAILED_TRANSACTION,
        "an earlier statement of this batch failed, so none of it is applied",
    )
    .with_hint("APPLY BATCH ends it.")
}

impl OpenBatch {
    #[inline]
    pub fn is_open(&self) -> bool {
        !matches!(self, Self::None)
    }

    pub fn fail(&mut self) {
        if self.is_open() {
            *self = Self::Failed;
        }
    }

    /// For a text that could not be parsed.
    pub fn fail_in(&mut self, text: &str) {
        *self = match syntax::batch_ends(text) {
            (begins, false) if begins || self.is_open() => Self::Failed,
            _ => Self::None,
        };
    }

    /// The whole batch that `APPLY BATCH` would end now.
    pub fn whole(&self) -> Result<Body> {
        match self {
            Self::Gathering(batch) => Ok(Body::Batch(batch.clone())),
            Self::Failed => Err(failed()),
            Self::None => Err(Error::new(code::NO_TRANSACTION, "no batch has begun")),
        }
    }

    /// Takes the first piece or a further one, and returns its command tag.
    pub fn add(&mut self, piece: &Body) -> Result<&'static str> {
        match (&mut *self, piece) {
            (Self::None, Body::OpenBatch(batch)) => {
                *self = Self::Gathering(batch.clone());
                Ok("BEGIN BATCH")
            }
            (Self::Gathering(batch), Body::Write(write)) => {
                batch.writes.push((**write).clone());
                Ok("QUEUED")
            }
            (Self::Gathering(_), _) => Err(Error::new(
                code::IN_TRANSACTION,
                "a batch holds only INSERT, UPDATE and DELETE",
            )
            .with_hint("APPLY BATCH ends it.")),
            _ => Err(failed()),
        }
    }
}
