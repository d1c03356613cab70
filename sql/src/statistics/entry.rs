//! The counters of one shape of statement, and the runs that add to them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use barrow_engine::{Counts, Kind};
use sha2::{Digest, Sha256};

use super::TableAlarms;
use crate::meter::{Alarm, Meter};

/// Reading the clock twice would add a twentieth to a key lookup. So once a statement has run often
/// and proved quick, one run in several is timed and stands for them all.
const QUICK_AFTER_CALLS: u64 = 1000;
const QUICK_MEAN_NANOS_MAX: u64 = 20_000;
/// A prime, so as not to fall in step with a client's batches.
const CALLS_PER_SAMPLE: u64 = 31;

type ByKind<T> = [T; Kind::ALL.len()];

#[derive(Clone)]
pub(crate) struct Entry(Arc<Counters>);

#[derive(Default)]
struct Counters {
    calls: AtomicU64,
    is_quick: AtomicBool,
    nanos: AtomicU64,
    errors: AtomicU64,
    warnings: AtomicU64,
    aborts: AtomicU64,
    written: ByKind<AtomicU64>,
    read: ByKind<AtomicU64>,
    text: Arc<str>,
    /// Names the statement in the log, which must not hold its text.
    id: String,
    alarms: Arc<TableAlarms>,
}

/// What some statements have done.
pub struct Totals {
    pub calls: u64,
    pub time: Duration,
    /// Aborts are among them.
    pub errors: u64,
    pub warnings: u64,
    pub aborts: u64,
    pub(crate) written: ByKind<u64>,
    pub(crate) read: ByKind<u64>,
}

impl Totals {
    /// The name of each kind, with the tombstones written and read.
    pub fn tombstones(&self) -> ByKind<(&'static str, u64, u64)> {
        Kind::ALL.map(|kind| (kind.name(), self.written[kind as usize], self.read[kind as usize]))
    }

    /// How much it would be missed.
    pub(super) fn weight(&self) -> u64 {
        self.written.iter().chain(&self.read).sum::<u64>()
            + self.calls
            + self.time.as_millis() as u64
    }
}

impl Counters {
    fn all(&self) -> impl Iterator<Item = &AtomicU64> {
        let plain = [&self.calls, &self.nanos, &self.errors, &self.warnings, &self.aborts];
        plain.into_iter().chain(&self.written).chain(&self.read)
    }

    fn add_time(&self, elapsed: Duration, calls: u64) {
        let added = calls * elapsed.as_nanos() as u64;
        let (nanos, calls) =
            (self.nanos.fetch_add(added, Relaxed) + added, self.calls.load(Relaxed));
        self.is_quick
            .store(calls >= QUICK_AFTER_CALLS && nanos < calls * QUICK_MEAN_NANOS_MAX, Relaxed);
    }

    fn add_tombstones(&self, meter: &Meter) {
        let add = |counters: &ByKind<AtomicU64>, counts: Counts| {
            for kind in Kind::ALL.into_iter().filter(|kind| counts[*kind] > 0) {
                counters[kind as usize].fetch_add(counts[kind], Relaxed);
            }
        };
        let (written, read) = meter.counts();
        add(&self.written, written);
        if read.total() > 0 {
            add(&self.read, read);
            meter.take_alarms().iter().for_each(|alarm| self.add_alarm(alarm));
        }
    }

    fn add_alarm(&self, Alarm { message, table, counts, live_rows, is_abort }: &Alarm) {
        if *is_abort { &self.aborts } else { &self.warnings }.fetch_add(1, Relaxed);
        self.alarms.add(&table.name, *is_abort);
        // The log limits each place on its own, so that warnings cannot crowd out aborts.
        macro_rules! log {
            ($event:literal) => {
                tracing::warn!(
                    event = $event,
                    keyspace = table.name.keyspace,
                    table = table.name.table,
                    live_rows,
                    tombstones = counts.total(),
                    statement_id = self.id,
                    "{message}"
                )
            };
        }
        if *is_abort { log!("tombstone_abort") } else { log!("tombstone_warning") }
    }
}

impl Entry {
    pub(super) fn new(text: Arc<str>, alarms: Arc<TableAlarms>) -> Self {
        let id = hex::encode(&Sha256::digest(text.as_bytes())[..8]);
        Self(Arc::new(Counters { text, id, alarms, ..Counters::default() }))
    }

    pub(super) fn id(&self) -> &str {
        &self.0.id
    }

    pub(super) fn text(&self) -> &str {
        &self.0.text
    }

    /// Whether anything but the registry has it.
    pub(super) fn is_held(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(super) fn absorb(&self, other: &Self) {
        for (counter, more) in self.0.all().zip(other.0.all()) {
            counter.fetch_add(more.load(Relaxed), Relaxed);
        }
    }

    pub(super) fn totals(&self) -> Totals {
        let (counters, load) = (&*self.0, |counter: &AtomicU64| counter.load(Relaxed));
        Totals {
            calls: load(&counters.calls),
            time: Duration::from_nanos(load(&counters.nanos)),
            errors: load(&counters.errors),
            warnings: load(&counters.warnings),
            aborts: load(&counters.aborts),
            written: counters.written.each_ref().map(load),
            read: counters.read.each_ref().map(load),
        }
    }

    #[inline]
    pub fn begin(&self) -> Call {
        let number = self.0.calls.fetch_add(1, Relaxed);
        let stands_for = match self.0.is_quick.load(Relaxed) {
            true => number.is_multiple_of(CALLS_PER_SAMPLE).then_some(CALLS_PER_SAMPLE),
            false => Some(1),
        };
        Call {
            entry: self.clone(),
            timing: stands_for.map(|calls| (Instant::now(), calls)),
            meter: None,
        }
    }
}

/// One run of a statement. It ends when it is dropped.
pub(crate) struct Call {
    entry: Entry,
    /// When it began, and how many calls its time stands for.
    timing: Option<(Instant, u64)>,
    meter: Option<Arc<Meter>>,
}

impl Call {
    /// For a statement that is still to read.
    pub fn measured_by(mut self, meter: Option<Arc<Meter>>) -> Self {
        self.meter = meter;
        self
    }

    #[inline]
    pub fn end(self, meter: Option<&Meter>) {
        if let Some(meter) = meter {
            self.entry.0.add_tombstones(meter);
        }
    }

    pub fn fail(self, meter: Option<&Meter>) {
        self.entry.0.errors.fetch_add(1, Relaxed);
        self.end(meter);
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if let Some(meter) = &self.meter {
            self.entry.0.add_tombstones(meter);
        }
        if let Some((began, calls)) = self.timing {
            self.entry.0.add_time(began.elapsed(), calls);
        }
    }
}
