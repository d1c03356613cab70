//! A batch that comes in pieces, as psql sends one whose statements end in semicolons.

use std::sync::Arc;

use barrow_engine::{Allowance, Reservation};

use crate::error::{Error, Result, code};
use crate::limits::statement_too_large;
use crate::syntax::{self, Batch, Body, Statement};

#[derive(Default)]
pub(crate) enum OpenBatch {
    #[default]
    None,
    Gathering {
        batch: Batch,
        depth: usize,
        memory_bytes: usize,
        memory: Reservation,
    },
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

    /// That of its deepest statement.
    #[inline]
    pub fn depth(&self) -> usize {
        if let Self::Gathering { depth, .. } = self { *depth } else { 0 }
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
            Self::Gathering { batch, .. } => Ok(Body::Batch(batch.clone())),
            Self::Failed => Err(failed()),
            Self::None => Err(Error::new(code::NO_TRANSACTION, "no batch has begun")),
        }
    }

    /// Takes the first piece or a further one, and returns its command tag.
    pub fn add(&mut self, piece: &Statement, allowance: &Arc<Allowance>) -> Result<&'static str> {
        match (&mut *self, &piece.body) {
            (Self::None, Body::OpenBatch(batch)) => {
                let (&Statement { depth, memory_bytes, .. }, memory) =
                    (piece, Reservation::default());
                *self = Self::Gathering { batch: batch.clone(), depth, memory_bytes, memory };
                Ok("BEGIN BATCH")
            }
            (Self::Gathering { batch, depth, memory_bytes, memory }, Body::Write(write)) => {
                (*depth, *memory_bytes) =
                    (piece.depth.max(*depth), *memory_bytes + piece.memory_bytes);
                if !memory.resize(allowance, *memory_bytes) {
                    return Err(statement_too_large());
                }
                batch.writes.push((**write).clone());
                Ok("QUEUED")
            }
            (Self::Gathering { .. }, _) => Err(Error::new(
                code::IN_TRANSACTION,
                "a batch holds only INSERT, UPDATE and DELETE",
            )
            .with_hint("APPLY BATCH ends it.")),
            _ => Err(failed()),
        }
    }
}
