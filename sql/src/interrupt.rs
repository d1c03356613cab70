//! Stopping a statement from outside, or when its time is up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::error::{Error, Result, code};

/// Cancels what a session is running, from any thread.
#[derive(Clone, Debug)]
pub struct Interrupt(Arc<State>);

#[derive(Debug)]
struct State {
    is_canceled: AtomicBool,
    created: Instant,
    /// Since `created`; 0 for none.
    deadline_micros: AtomicU64,
}

impl Interrupt {
    pub(crate) fn new() -> Self {
        let created = Instant::now();
        Self(Arc::new(State { is_canceled: false.into(), created, deadline_micros: 0.into() }))
    }

    /// Fails the running statement with SQLSTATE 57014 or, if there is none, the next.
    pub fn cancel(&self) {
        self.0.is_canceled.store(true, Relaxed);
    }

    /// Forgets a cancel that no statement has met.
    pub fn clear(&self) {
        self.0.is_canceled.store(false, Relaxed);
    }

    #[inline]
    pub(crate) fn start_timer(&self, timeout: Option<Duration>) {
        let deadline =
            timeout.map_or(0, |timeout| (self.0.created.elapsed() + timeout).as_micros());
        self.0.deadline_micros.store(deadline as u64, Relaxed);
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        let State { is_canceled, created, deadline_micros } = &*self.0;
        let cause = match deadline_micros.load(Relaxed) {
            _ if is_canceled.load(Relaxed) => "user request",
            deadline @ 1.. if created.elapsed().as_micros() >= deadline.into() => {
                "statement timeout"
            }
            _ => return Ok(()),
        };
        self.clear();
        Err(Error::new(code::CANCELED, format!("canceling statement due to {cause}")))
    }
}
