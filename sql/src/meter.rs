//! Adds up the tombstones that a statement's scans pass, and warns or aborts at the thresholds.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use barrow_engine::{Access, Batch, Counts, Kind, Scan, Table, Tally, Threshold};
use parking_lot::Mutex;

use crate::error::{Error, Report, Result, code};
use crate::interrupt::Interrupt;
use crate::key_text;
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

/// The reads that one limit applies to, added up.
pub(crate) struct Total {
    /// The one with the most tombstones.
    pub table: Arc<Table>,
    pub counts: Counts,
    pub live_rows: u64,
    worst_partition: Option<String>,
}

/// A scan that reports to a meter.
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

/// `partition 0, row 2, ...`
pub(crate) fn by_kind(counts: &Counts) -> String {
    Kind::ALL.map(|kind| format!("{kind} {}", counts[kind])).join(", ")
}

impl Total {
    fn of<'a>(reads: impl Iterator<Item = &'a Read> + Clone, shows_keys: bool) -> Option<Self> {
        let of_table = |table: &'a Arc<Table>| {
            reads.clone().filter(move |read| Arc::ptr_eq(&read.table, table))
        };
        let table = reads
            .clone()
            .map(|read| &read.table)
            .min_by_key(|table| std::cmp::Reverse(sum(of_table(table)).total()))?;
        let mut tally = Tally::default();
        of_table(table).for_each(|read| tally.append(&read.tally));
        let worst_partition = tally.worst_partition().filter(|_| shows_keys).map(|(key, count)| {
            format!("({}), with {count}", key_text::partition(&table.schema, key))
        });
        Some(Self {
            table: table.clone(),
            counts: sum(reads.clone()),
            live_rows: reads.map(|read| read.live_rows).sum(),
            worst_partition,
        })
    }

    pub fn worst_partition(&self) -> Option<&str> {
        self.worst_partition.as_deref()
    }

    fn alarm(&self, message: &str, is_abort: bool) -> Alarm {
        let Self { counts, live_rows, .. } = *self;
        Alarm { message: message.into(), table: self.table.clone(), counts, live_rows, is_abort }
    }

    fn detail(&self) -> String {
        let worst = self.worst_partition().map(|worst| format!(" Worst partition: {worst}."));
        format!("Tombstones by kind: {}.{}", by_kind(&self.counts), worst.unwrap_or_default())
    }

    /// What to do about the commonest kind, among all kinds or only those that a delete makes.
    fn advice(&self, of_all_kinds: bool) -> String {
        let is_mostly_incidental =
            2 * self.counts.incidental > self.counts[Kind::Cell] + self.counts[Kind::Collection];
        let kinds = Kind::ALL.into_iter().rev();
        let kinds = kinds.filter(|kind| {
            of_all_kinds || !is_mostly_incidental || !matches!(kind, Kind::Cell | Kind::Collection)
        });
        let advice = match kinds.max_by_key(|kind| self.counts[*kind]).unwrap_or(Kind::Row) {
            Kind::Partition => {
                "Most are deleted partitions: restrict the partition key, or delete a range of partitions in one statement."
            }
            Kind::Row => {
                "Most are deleted rows: start the scan after them, or delete a range in one statement, which leaves one tombstone."
            }
            Kind::Range => {
                "Most are deleted ranges: delete fewer and wider ones, since a wider range replaces those it covers."
            }
            Kind::Cell => {
                "Most are NULL or deleted cells: select fewer columns, or write UNSET in place of NULL (SET null_writes = 'skip' does so for INSERT and COPY)."
            }
            Kind::Collection => {
                "Most come from assigning whole collections: add to them with c = c + ... instead, or leave them out of the query."
            }
            Kind::Ttl => {
                "Most have expired: restrict the scan to keys that are younger than the TTL."
            }
        };
        let grace = self.table.options().gc_grace_seconds;
        format!("{advice} COMPACT purges them once gc_grace_seconds ({grace}) has passed.")
    }
}
