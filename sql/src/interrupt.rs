//! Stopping a statement from outside, or when its time is up.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::error::{Error, Result, code};

thread_local! {
    static SHOULD_STOP: RefCell<Option<Rc<dyn Fn() -> bool>>> = const { RefCell::new(None) };
}

/// Gives the thread back the question that it asked before, after a panic too.
struct Asking(Option<Rc<dyn Fn() -> bool>>);

impl Drop for Asking {
    fn drop(&mut self) {
        SHOULD_STOP.set(self.0.take());
    }
}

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

    /// Runs `work`, whose statements ask `should_stop` on this thread wherever they could be
    /// canceled. It is for a cause that only the calling thread can see, as Python's signals are.
    pub fn asking<T>(should_stop: Rc<dyn Fn() -> bool>, work: impl FnOnce() -> T) -> T {
        let _earlier = Asking(SHOULD_STOP.replace(Some(should_stop)));
        work()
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
            _ if SHOULD_STOP.with_borrow(Clone::clone).is_some_and(|ask| ask()) => "user request",
            deadline @ 1.. if created.elapsed().as_micros() >= deadline.into() => {
                "statement timeout"
            }
            _ => return Ok(()),
        };
        self.clear();
        Err(Error::new(code::CANCELED, format!("canceling statement due to {cause}")))
    }
}
