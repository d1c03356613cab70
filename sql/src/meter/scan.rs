//! The engine's scan, reporting to a statement's meter.

use std::sync::Arc;

use barrow_engine::{Batch, Scan};

use super::Meter;
use crate::error::Result;

pub(crate) struct MeteredScan {
    scan: Scan,
    meter: Arc<Meter>,
    /// Splits of one scan are numbered in key order.
    number: usize,
    /// The tombstones and live rows last reported.
    reported: Option<(u64, u64)>,
    /// Whether its live rows matter even if it meets no tombstone.
    always_reports: bool,
    /// False once the meter has said that no count can abort it. It then reports only at its end.
    may_abort: bool,
}

impl MeteredScan {
    pub fn new(scan: Scan, meter: Arc<Meter>, number: usize, always_reports: bool) -> Self {
        Self { scan, meter, number, reported: None, always_reports, may_abort: true }
    }

    #[inline]
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        let batch = self.scan.next_batch()?;
        let has_new_tombstones = self.scan.tally().counts.total()
            > self.reported.map_or(0, |(tombstones, _)| tombstones);
        if has_new_tombstones && self.may_abort || self.is_finished() {
            self.report()?;
        }
        Ok(batch)
    }

    fn report(&mut self) -> Result<()> {
        let progress = (self.scan.tally().counts.total(), self.scan.live_rows());
        if (progress.0 > 0 || self.always_reports && progress.1 > 0)
            && self.reported.replace(progress) != Some(progress)
        {
            let (table, tally) = (&self.scan.snapshot().table, self.scan.tally());
            self.may_abort = self.meter.report(self.number, table, tally, progress.1)?;
        }
        Ok(())
    }

    pub fn is_finished(&self) -> bool {
        self.scan.is_finished()
    }
}

impl Drop for MeteredScan {
    fn drop(&mut self) {
        // Nobody is reading any more, so there is nothing to abort.
        let _ = self.report();
    }
}
