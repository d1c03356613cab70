//! The batches of a result.
//!
//! The first are read before the call returns, and are held. Most results end there, so they raise
//! their errors at the call, pin nothing, and can be read again. The *tail* of a larger one streams
//! to the first reader that reaches it. For any other, a scan starts again on its snapshot.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use barrow_sql::arrow::array::RecordBatch;
use barrow_sql::arrow::datatypes::{Schema, SchemaRef};
use barrow_sql::{Counts, Error, Report, Response, Result, code};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::lease::Lease;
use crate::owner::{Owner, Slot};
use crate::reports::{raise, warn};
use crate::watch::{Watch, detached};

const HELD_BYTES: usize = 64 << 20;
/// A tail is read in pieces of several batches, since taking the GIL back can take 5 ms.
const PIECE_BYTES: usize = 16 << 20;
const PIECE_TIME: Duration = Duration::from_millis(50);

type Tail = Arc<Slot<Response>>;
pub type Restart = Box<dyn Fn(&Watch) -> Result<Started> + Send + Sync>;

pub struct Rows {
    pub schema: SchemaRef,
    owner: Arc<Owner>,
    state: Mutex<State>,
}

struct State {
    held: Vec<RecordBatch>,
    /// Whether `held` is all of it.
    is_whole: bool,
    /// Until a reader takes it.
    tail: Option<Tail>,
    restart: Option<Arc<Restart>>,
    outcome: Outcome,
}

/// What a statement has done so far.
#[derive(Clone)]
pub struct Outcome {
    pub command: &'static str,
    /// Known at the end.
    pub rows: Option<u64>,
    pub notices: Vec<Report>,
    pub tombstones_read: Counts,
    pub tombstones_written: Counts,
}

struct Piece {
    batches: Vec<RecordBatch>,
    is_last: bool,
    outcome: Outcome,
    /// How many of the notices were there before.
    earlier_notices: usize,
}

pub struct Started {
    schema: SchemaRef,
    owner: Arc<Owner>,
    first: Piece,
    tail: Option<Tail>,
}

/// One pass over the rows.
pub struct Reader {
    rows: Arc<Rows>,
    place: Place,
    ready: VecDeque<RecordBatch>,
}

enum Place {
    /// After so many of the held batches.
    Held(usize),
    /// With so many rows to skip, which it has had already.
    Tail(Tail, usize),
    End,
    /// A response that has failed looks as if it had ended.
    Failed,
}

impl Piece {
    fn read(response: &mut Response, is_enough: impl Fn(usize) -> bool) -> Result<Self> {
        let (earlier_notices, mut batches, mut bytes) = (response.notices().len(), Vec::new(), 0);
        let is_last = loop {
            let Some(batch) = response.next().transpose()? else { break true };
            bytes += batch.get_array_memory_size();
            batches.push(batch);
            if is_enough(bytes) {
                break false;
            }
        };
        let outcome = Outcome {
            command: response.command(),
            rows: response.row_count().filter(|_| is_last),
            notices: response.notices().to_vec(),
            tombstones_read: response.tombstones_read(),
            tombstones_written: response.tombstones_written(),
        };
        Ok(Self { batches, is_last, outcome, earlier_notices })
    }
}

impl Started {
    pub fn read(mut response: Response, owner: &Arc<Owner>, lease: &Arc<Lease>) -> Result<Self> {
        let schema = response.schema().cloned().unwrap_or_else(|| Schema::empty().into());
        let first = Piece::read(&mut response, |bytes| bytes > HELD_BYTES)?;
        let tail = (!first.is_last).then(|| Slot::new(owner, response, lease)).transpose()?;
        Ok(Self {
            schema,
            owner: owner.clone(),
            first: Piece { earlier_notices: 0, ..first },
            tail,
        })
    }
}

fn already_read() -> PyErr {
    let problem = "the result is too large to keep, and has been read already";
    raise(Error::new(code::WRONG_STATE, problem).with_hint("Call to_arrow() first, or use scan()."))
}

impl Rows {
    pub fn new(py: Python, started: Started, restart: Option<Restart>) -> PyResult<Arc<Self>> {
        let Started { schema, owner, first: Piece { batches, is_last, outcome, .. }, tail } =
            started;
        warn(py, &outcome.notices)?;
        let restart = restart.filter(|_| !is_last).map(Arc::new);
        let state = State { held: batches, is_whole: is_last, tail, restart, outcome };
        Ok(Arc::new(Self { schema, owner, state: state.into() }))
    }

    pub fn outcome(&self) -> Outcome {
        self.state.lock().outcome.clone()
    }

    pub fn held(&self) -> Vec<RecordBatch> {
        self.state.lock().held.clone()
    }

    pub fn reader(self: &Arc<Self>) -> PyResult<Reader> {
        let is_spent =
            matches!(*self.state.lock(), State { is_whole: false, tail: None, restart: None, .. });
        let reader = Reader { rows: self.clone(), place: Place::Held(0), ready: VecDeque::new() };
        if is_spent { Err(already_read()) } else { Ok(reader) }
    }

    /// Reads and holds all that is left.
    pub fn hold_all(self: &Arc<Self>, py: Python) -> PyResult<()> {
        let (mut reader, mut all) = (self.reader()?, Vec::new());
        while let Some(batch) = reader.next(py)? {
            all.push(batch);
        }
        let state = &mut *self.state.lock();
        (state.held, state.is_whole, state.restart) = (all, true, None);
        Ok(())
    }
}

impl Reader {
    /// The next batch, if it needs neither work nor the GIL.
    pub fn next_ready(&mut self) -> Option<RecordBatch> {
        let Place::Held(taken) = &mut self.place else { return self.ready.pop_front() };
        self.rows.state.lock().held.get(*taken).cloned().inspect(|_| *taken += 1)
    }

    pub fn next(&mut self, py: Python) -> PyResult<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.next_ready() {
                return Ok(Some(batch));
            }
            self.place = match std::mem::replace(&mut self.place, Place::Failed) {
                Place::Held(taken) => self.leave_held(py, taken)?,
                Place::Tail(tail, skipped) => {
                    let piece = detached(py, &self.rows.owner, |watch| {
                        let end = Instant::now() + PIECE_TIME;
                        let is_enough = |bytes| bytes > PIECE_BYTES || Instant::now() > end;
                        tail.with(watch, |response, _| Piece::read(response, is_enough))
                    })?;
                    self.accept(py, piece, Some(tail), skipped)?
                }
                Place::End => {
                    self.place = Place::End;
                    return Ok(None);
                }
                Place::Failed => {
                    let problem = "reading the result failed, and cannot go on";
                    return Err(raise(Error::new(code::WRONG_STATE, problem)));
                }
            };
        }
    }

    /// For a caller that could not use its last batch, so that no later one follows the gap.
    pub fn fail(&mut self) {
        (self.place, self.ready) = (Place::Failed, VecDeque::new());
    }

    fn leave_held(&mut self, py: Python, taken: usize) -> PyResult<Place> {
        let mut state = self.rows.state.lock();
        if state.is_whole {
            return Ok(if taken < state.held.len() { Place::Held(taken) } else { Place::End });
        } else if let Some(tail) = state.tail.take() {
            return Ok(Place::Tail(tail, 0));
        }
        let (had, restart) =
            (state.held.iter().map(RecordBatch::num_rows).sum(), state.restart.clone());
        drop(state);
        let restart = restart.ok_or_else(already_read)?;
        let Started { first, tail, .. } = detached(py, &self.rows.owner, &**restart)?;
        self.accept(py, first, tail, had)
    }

    fn accept(
        &mut self,
        py: Python,
        piece: Piece,
        tail: Option<Tail>,
        mut skipped: usize,
    ) -> PyResult<Place> {
        self.rows.state.lock().outcome = piece.outcome.clone();
        warn(py, &piece.outcome.notices[piece.earlier_notices..])?;
        for batch in piece.batches {
            let (rows, had) = (batch.num_rows(), skipped.min(batch.num_rows()));
            self.ready.extend((had < rows).then(|| batch.slice(had, rows - had)));
            skipped -= had;
        }
        Ok(tail.filter(|_| !piece.is_last).map_or(Place::End, |tail| Place::Tail(tail, skipped)))
    }
}
