//! Adds up the tombstones that a statement's scans pass, and warns or aborts at the thresholds.

mod scan;
mod total;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use barrow_engine::{Access, Counts, Table, Tally, Threshold};
use parking_lot::Mutex;

pub(crate) use self::scan::MeteredScan;
pub(crate) use self::total::{Total, by_kind};
use crate::error::{Error, Report, Result, code};
use crate::interrupt::Interrupt;
use crate::settings::{
    DEFAULT_FAILURE_THRESHOLD, DEFAULT_WARN_THRESHOLD, FAILURE_THRESHOLD, Settings, WARN_THRESHOLD,
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Thresholds {
    pub warn: Option<Threshold>,
    pub failure: Option<Threshold>,
}

impl From<&Settings> for Thresholds {
    fn from(settings: &Settings) -> Self {
        Self { warn: settings.warn_threshold, failure: settings.failure_threshold }
    }
}

#[derive(Debug)]
pub(crate) struct Meter {
    session: Thresholds,
    server: Thresholds,
    /// The worst partition may be a deleted one, whose key only an admin may see.
    shows_keys: bool,
    interrupt: Interrupt,
    scan_numbers: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Sorted by their numbers.
    reads: Vec<Read>,
    written: Counts,
    is_unlimited: bool,
    lacks_default_limit: bool,
    alarms: Vec<Alarm>,
}

/// Reads that went over a threshold, as the log and the statistics know them.
#[derive(Debug)]
pub(crate) struct Alarm {
    pub message: String,
    pub table: Arc<Table>,
    pub counts: Counts,
    pub live_rows: u64,
    pub is_abort: bool,
}

/// What one scan has passed so far.
#[derive(Debug)]
pub(crate) struct Read {
    pub number: usize,
    pub table: Arc<Table>,
    pub tally: Tally,
    pub live_rows: u64,
}

/// A threshold, and whether it is the table's own. If so it limits what is read of that table;
/// if not, what is read of all tables without their own.
#[derive(Clone, Copy, PartialEq)]
struct Limit {
    threshold: Option<Threshold>,
    is_own: bool,
}

impl Meter {
    pub fn new(
        session: Thresholds,
        server: Thresholds,
        access: Access,
        interrupt: Interrupt,
    ) -> Arc<Self> {
        Arc::new(Self {
            session,
            server,
            shows_keys: access == Access::Admin,
            interrupt,
            scan_numbers: 0.into(),
            state: Mutex::default(),
        })
    }

    /// Returns the first of `count` numbers that no other scan of the statement has.
    pub fn number_scans(&self, count: usize) -> usize {
        self.scan_numbers.fetch_add(count, Ordering::Relaxed)
    }

    pub fn set_written(&self, written: Counts) {
        self.state.lock().written = written;
    }

    /// For a statement that starts again.
    pub fn forget_reads(&self) {
        self.state.lock().reads.clear();
    }

    /// Fails once the statement is canceled or out of time.
    #[inline]
    pub fn check_running(&self) -> Result<()> {
        self.interrupt.check()
    }

    /// From now on it aborts only at a threshold that someone set.
    pub fn lift_default_limit(&self) {
        self.state.lock().lacks_default_limit = true;
    }

    /// From now on it only counts.
    pub fn lift_limits(&self) {
        self.state.lock().is_unlimited = true;
    }

    /// The tombstones written and read so far.
    pub fn counts(&self) -> (Counts, Counts) {
        let state = self.state.lock();
        (state.written, sum(state.reads.iter()))
    }

    fn limit(&self, table: &Table, pick: fn(Thresholds) -> Option<Threshold>) -> Limit {
        let options = table.options();
        let own = pick(Thresholds {
            warn: options.tombstone_warn_threshold,
            failure: options.tombstone_failure_threshold,
        });
        let session = pick(self.session);
        Limit {
            threshold: session.or(own).or(pick(self.server)),
            is_own: session.is_none() && own.is_some(),
        }
    }

    fn under_same_limit<'a>(
        &'a self,
        reads: &'a [Read],
        table: &'a Arc<Table>,
        pick: fn(Thresholds) -> Option<Threshold>,
    ) -> impl Iterator<Item = &'a Read> + Clone {
        let is_own = self.limit(table, pick).is_own;
        reads.iter().filter(move |read| {
            Arc::ptr_eq(&read.table, table) || !is_own && !self.limit(&read.table, pick).is_own
        })
    }

    /// Returns whether a higher count could abort the scan.
    pub fn report(
        &self,
        number: usize,
        table: &Arc<Table>,
        tally: &Tally,
        live_rows: u64,
    ) -> Result<bool> {
        let State { reads, is_unlimited, lacks_default_limit, alarms, .. } =
            &mut *self.state.lock();
        let index =
            reads.binary_search_by_key(&number, |read| read.number).unwrap_or_else(|index| {
                reads.insert(
                    index,
                    Read { number, table: table.clone(), tally: Tally::default(), live_rows: 0 },
                );
                index
            });
        reads[index].live_rows = live_rows;
        reads[index].tally.clone_from(tally);

        let pick = |thresholds: Thresholds| thresholds.failure;
        let set = self.limit(table, pick).threshold;
        let threshold = set.unwrap_or(DEFAULT_FAILURE_THRESHOLD);
        if threshold == Threshold::Off || *is_unlimited || *lacks_default_limit && set.is_none() {
            return Ok(false);
        }
        let counts = sum(self.under_same_limit(reads, table, pick));
        // Until someone sets the threshold, ordinary data must not abort ordinary queries.
        if !threshold
            .is_exceeded_by(counts.total() - if set.is_some() { 0 } else { counts.incidental })
        {
            return Ok(true);
        }
        let total = Total::of(self.under_same_limit(reads, table, pick), self.shows_keys)
            .expect("this read is among them");
        let message = format!(
            "Scanned over {threshold} tombstones in {}; query aborted (see {FAILURE_THRESHOLD})",
            total.table.name
        );
        // Every scan that is still running comes here.
        *alarms = vec![total.alarm(&message, true)];
        let hint = format!(
            "{} To lift the limit, SET {FAILURE_THRESHOLD} = off, or to a higher number.",
            total.advice(set.is_some())
        );
        Err(Error::new(code::LIMIT_EXCEEDED, message)
            .with_detail(total.detail())
            .with_hint(hint)
            .with_tombstones(total.counts))
    }

    /// One for each limit that the statement went over. They are logged too, without their keys.
    pub fn warnings(&self) -> Vec<Report> {
        let State { reads, alarms, .. } = &mut *self.state.lock();
        let (pick, reads) = (|thresholds: Thresholds| thresholds.warn, &*reads);
        let mut warnings = Vec::new();
        alarms.clear();
        for read in reads {
            let group = self.under_same_limit(reads, &read.table, pick);
            let threshold =
                self.limit(&read.table, pick).threshold.unwrap_or(DEFAULT_WARN_THRESHOLD);
            let is_first = group.clone().next().is_some_and(|first| first.number == read.number);
            if is_first
                && threshold.is_exceeded_by(sum(group.clone()).total())
                && let Some(total) = Total::of(group, self.shows_keys)
            {
                let Total { table, counts, live_rows, .. } = &total;
                let message = format!(
                    "Read {live_rows} live rows and {} tombstones in {} (see {WARN_THRESHOLD})",
                    counts.total(),
                    table.name
                );
                alarms.push(total.alarm(&message, false));
                let mut hint = total.advice(true);
                if counts.incidental > 0
                    && self.limit(table, |thresholds| thresholds.failure).threshold.is_none()
                {
                    hint += &format!(
                        " Tombstones from NULLs and collection overwrites never abort a query unless {FAILURE_THRESHOLD} is set."
                    );
                }
                warnings.push(Report {
                    detail: Some(total.detail()),
                    hint: Some(hint),
                    tombstones: Some(total.counts),
                    ..Report::new(code::WARNING, message)
                });
            }
        }
        warnings
    }

    pub fn take_alarms(&self) -> Vec<Alarm> {
        std::mem::take(&mut self.state.lock().alarms)
    }

    pub fn total(&self) -> Option<Total> {
        Total::of(self.state.lock().reads.iter(), self.shows_keys)
    }
}

#[cfg(feature = "workers")]
impl Meter {
    /// Its scans report as they go, and it aborts none: that is for the coordinator's meter.
    pub fn for_worker() -> Arc<Self> {
        let never = Thresholds { warn: None, failure: Some(Threshold::Count(u64::MAX)) };
        Self::new(never, never, Access::Admin, Interrupt::new())
    }

    /// Those that have reported since the last call.
    pub fn take_reads(&self) -> Vec<Read> {
        std::mem::take(&mut self.state.lock().reads)
    }
}

fn sum<'a>(reads: impl Iterator<Item = &'a Read>) -> Counts {
    let mut counts = Counts::default();
    reads.for_each(|read| counts += read.tally.counts);
    counts
}
