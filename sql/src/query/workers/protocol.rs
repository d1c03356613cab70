//! What a coordinator and its workers say to each other.

use std::collections::BTreeSet;
use std::path::PathBuf;

use barrow_engine::{ServerTime, TableId, Tally};
use datafusion::common::DataFusionError;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::functions::Definition;
use crate::error::{Error, Result, code};
use crate::meter;
use crate::query::translate_error;

/// Tells a worker which statement a task belongs to.
pub(super) const STATEMENT_HEADER: &str = "barrow-statement";
const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// The context of an error that holds a [`Failure`].
const CARRIED: &str = "an error from a worker";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Begin {
    pub statement: String,
    pub source: Source,
    pub now: ServerTime,
    pub functions: Vec<Definition>,
}

/// The data that the coordinator has open.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Source {
    pub location: PathBuf,
    /// Also proves that the coordinator can read it.
    pub fingerprint: u128,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Ready { threads: usize },
    Reads(Vec<Read>),
    Done,
    Failed(String),
}

/// All that one split of a scan has passed so far.
#[derive(Serialize, Deserialize)]
pub(super) struct Read {
    pub number: usize,
    pub table: TableId,
    pub tally: Tally,
    pub live_rows: u64,
}

impl From<meter::Read> for Read {
    fn from(meter::Read { number, table, tally, live_rows }: meter::Read) -> Self {
        Self { number, table: table.id, tally, live_rows }
    }
}

impl Begin {
    pub fn new(source: &Source, now: ServerTime) -> Self {
        let statement = rand::random::<u128>().to_string();
        Self { statement, source: source.clone(), now, functions: Vec::new() }
    }
}

pub(super) fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&(RELEASE, message)).expect("messages are plain data")
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let failed = |problem: &str| Error::new(code::PROTOCOL_VIOLATION, problem);
    match postcard::take_from_bytes(bytes) {
        Ok((RELEASE, rest)) => {
            postcard::from_bytes(rest).map_err(|_| failed("a message does not decode"))
        }
        _ => Err(failed("the coordinator and the worker are different releases of Barrow")),
    }
}

/// An error's SQLSTATE, message, detail and hint. Left to itself, the library keeps only the message.
type Failure = (String, String, Option<String>, Option<String>);

fn carried_by(error: &DataFusionError) -> Option<Failure> {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    causes.find_map(|cause| match cause.downcast_ref()? {
        DataFusionError::Context(context, inner) if context == CARRIED => {
            serde_json::from_str(&inner.message()).ok()
        }
        _ => None,
    })
}

/// The same error, in a form that survives any number of trips between processes.
pub(super) fn pack(error: DataFusionError) -> DataFusionError {
    let failure = carried_by(&error).unwrap_or_else(|| {
        let error = translate_error(&error);
        (error.code.into(), error.message.clone(), error.detail.clone(), error.hint.clone())
    });
    let json = serde_json::to_string(&failure).expect("a failure is plain data");
    DataFusionError::Execution(json).context(CARRIED)
}

pub(super) fn unpack(error: DataFusionError) -> Error {
    let Some((code, message, detail, hint)) = carried_by(&error) else { return error.into() };
    let error = detail.into_iter().fold(Error::new(interned(code), message), Error::with_detail);
    hint.into_iter().fold(error, Error::with_hint)
}

fn interned(code: String) -> &'static str {
    static CODES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut codes = CODES.lock();
    let code = codes.get(&*code).copied().unwrap_or_else(|| code.leak());
    codes.insert(code);
    code
}

pub(super) fn lost(address: &str, problem: impl std::fmt::Display) -> Error {
    Error::new(code::IO, format!("worker {address} failed during the query"))
        .with_detail(problem.to_string())
        .with_hint("Run the statement again. It goes to the workers that answer.")
}
