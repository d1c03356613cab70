//! Three orders that must not be mixed up: who wins ([`Timestamp`]), when things expire
//! ([`ServerTime`]), and what a snapshot sees ([`SeqNo`]).

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

const MICROS_PER_SECOND: i64 = 1_000_000;

/// A write timestamp. Clients may choose it; it decides which write wins and nothing else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub fn offset(self, micros: i64) -> Self {
        Self(self.0.wrapping_add(micros))
    }

    /// Where the provisional timestamps of a transaction start. No real one comes near.
    const PROVISIONAL: i64 = i64::MAX - (1 << 48);

    /// That of a transaction's statement number `statement`, from 0.
    pub(crate) fn provisional(statement: i64) -> Self {
        Self(Self::PROVISIONAL + 2 * statement)
    }

    pub(crate) fn is_provisional(self) -> bool {
        self.0 >= Self::PROVISIONAL - 1
    }

    /// What it becomes if a transaction's first statement is stamped `first`.
    #[inline]
    pub(crate) fn settled(self, first: Self) -> Self {
        if self.is_provisional() { first.offset(self.0 - Self::PROVISIONAL) } else { self }
    }

    /// The first timestamp whose collection tombstone, one below it, also lies above `self`.
    pub(crate) fn next_write(self) -> Self {
        Self(self.0.saturating_add(2))
    }
}

/// Microseconds since 1970 on the server's clock. It decides expiry and purge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ServerTime(pub i64);

impl ServerTime {
    pub const MIN: Self = Self(i64::MIN);
    pub const NEVER: Self = Self(i64::MAX);

    pub fn plus_seconds(self, seconds: u32) -> Self {
        Self(self.0.saturating_add(i64::from(seconds) * MICROS_PER_SECOND))
    }

    pub(crate) fn minus_seconds(self, seconds: u32) -> Self {
        Self(self.0.saturating_sub(i64::from(seconds) * MICROS_PER_SECOND))
    }

    /// Rounded up, so that a live cell never reports zero.
    pub(crate) fn seconds_until(self, later: Self) -> i64 {
        (later.0 - self.0 + MICROS_PER_SECOND - 1) / MICROS_PER_SECOND
    }
}

/// The position of a commit in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SeqNo(pub(crate) u64);

impl SeqNo {
    pub(crate) const FIRST: Self = Self(1);
    pub(crate) const MAX: Self = Self(u64::MAX);

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

pub trait Clock: Send + Sync {
    fn now(&self) -> ServerTime;
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    #[expect(clippy::disallowed_methods, reason = "the one place that reads the wall clock")]
    fn now(&self) -> ServerTime {
        let since_1970 = std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH);
        ServerTime(since_1970.unwrap_or_default().as_micros() as i64)
    }
}

/// A clock that moves only when told to.
pub struct ManualClock(AtomicI64);

impl ManualClock {
    pub fn new(now: ServerTime) -> Self {
        Self(AtomicI64::new(now.0))
    }

    pub fn set(&self, now: ServerTime) {
        self.0.store(now.0, Ordering::SeqCst);
    }

    pub fn advance(&self, by: Duration) {
        self.0.fetch_add(by.as_micros() as i64, Ordering::SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> ServerTime {
        ServerTime(self.0.load(Ordering::SeqCst))
    }
}
