//! A response that is read a few rows at a time.

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;

use crate::error::{Error, Report, Result, code};
use crate::meter::Meter;
use crate::response::{Response, RowStream, Step};

/// Clones share one position.
#[derive(Clone)]
pub struct Cursor(Arc<Mutex<State>>);

struct State {
    response: Response,
    unread: Option<RecordBatch>,
    position: u64,
    /// Its response then looks as if it had ended.
    has_failed: bool,
    notices_taken: usize,
    /// Until the end, or until it has warned.
    meter: Option<Arc<Meter>>,
}

/// The next so many rows of a cursor.
pub(super) struct Take {
    cursor: Cursor,
    rows: u64,
}

impl Cursor {
    #[inline]
    pub(super) fn new(response: Response, meter: Option<Arc<Meter>>) -> Self {
        let meter = meter.filter(|_| response.command() == "SELECT");
        Self(Arc::new(Mutex::new(State {
            response,
            unread: None,
            position: 0,
            has_failed: false,
            notices_taken: 0,
            meter,
        })))
    }

    /// Like [`Response::step`], with at most `rows_max` rows.
    #[inline]
    pub fn step(&self, rows_max: u64) -> Result<Step> {
        let state = &mut *self.0.lock();
        if state.has_failed {
            return Err(Error::new(code::WRONG_STATE, "the cursor has failed, and cannot go on"));
        }
        let step = state
            .unread
            .take()
            .map_or_else(|| state.response.step(), |batch| Ok(Step::Rows(batch)));
        let batch = match step.inspect_err(|_| state.has_failed = true)? {
            Step::Rows(batch) => batch,
            Step::Progress => return Ok(Step::Progress),
            Step::End => {
                state.meter = None;
                return Ok(Step::End);
            }
        };
        let (all, rows) = (batch.num_rows(), (batch.num_rows() as u64).min(rows_max) as usize);
        state.position += rows as u64;
        state.unread = (rows < all).then(|| batch.slice(rows, all - rows));
        Ok(Step::Rows(if rows < all { batch.slice(0, rows) } else { batch }))
    }

    /// How many rows have been read.
    pub fn position(&self) -> u64 {
        self.0.lock().position
    }

    /// Those not taken before. A reader may stop short of the end, so it is warned once on the way.
    #[inline]
    pub fn take_notices(&self) -> Vec<Report> {
        let State { response, notices_taken, meter, .. } = &mut *self.0.lock();
        let notices =
            &response.notices()[std::mem::replace(notices_taken, response.notices().len())..];
        let notices = match meter {
            Some(meter) if notices.is_empty() => meter.warnings(),
            _ => notices.to_vec(),
        };
        meter.take_if(|_| !notices.is_empty());
        notices
    }

    /// The command tag of a reading that returned so many rows.
    #[inline]
    pub fn tag(&self, rows: u64) -> String {
        let response = &self.0.lock().response;
        match response.command() {
            command @ ("SELECT" | "FETCH") => format!("{command} {rows}"),
            _ => response.tag(),
        }
    }

    /// Returns how many rows there were to skip.
    pub(super) fn skip(&self, rows: u64) -> Result<u64> {
        let start = self.position();
        let skipped = || self.position() - start;
        while skipped() < rows && !matches!(self.step(rows - skipped())?, Step::End) {}
        Ok(skipped())
    }

    pub(super) fn take(self, rows: u64) -> Take {
        Take { cursor: self, rows }
    }
}

impl RowStream for Take {
    fn step(&mut self, notices: &mut Vec<Report>) -> Result<Step> {
        let step = if self.rows == 0 { Step::End } else { self.cursor.step(self.rows)? };
        match &step {
            Step::Rows(batch) => self.rows -= batch.num_rows() as u64,
            Step::Progress => {}
            Step::End => notices.extend(self.cursor.take_notices()),
        }
        Ok(step)
    }
}
