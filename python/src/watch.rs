//! Working without the GIL, until Ctrl-C, a cancel or a close.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use barrow_sql::{Error, Interrupt, Result, THREAD_STACK_BYTES, code};
use pyo3::prelude::*;

use crate::owner::Owner;
use crate::reports::raise;

/// Each look for signals may wait 5 ms for the GIL.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

thread_local! {
    static HANDLES_SIGNALS: Cell<Option<bool>> = const { Cell::new(None) };
}

pub struct Watch {
    owner: Arc<Owner>,
    cancels: u64,
    /// Only the main thread has one.
    next_poll: Cell<Option<Instant>>,
    /// By a signal's handler.
    raised: OnceCell<PyErr>,
}

fn handles_signals(py: Python) -> PyResult<bool> {
    if HANDLES_SIGNALS.get().is_none() {
        let threading = py.import("threading")?;
        let main = threading.call_method0("main_thread")?.getattr("ident")?;
        HANDLES_SIGNALS.set(Some(main.eq(threading.call_method0("get_ident")?)?));
    }
    Ok(HANDLES_SIGNALS.get() == Some(true))
}

pub fn detached<T: Send>(
    py: Python,
    owner: &Arc<Owner>,
    work: impl FnOnce(&Watch) -> Result<T> + Send,
) -> PyResult<T> {
    owner.check_open().map_err(raise)?;
    py.check_signals()?;
    let next_poll = handles_signals(py)?.then(|| Instant::now() + POLL_INTERVAL);
    let (result, raised) = py.detach(|| {
        let watch = Rc::new(Watch {
            owner: owner.clone(),
            cancels: owner.cancels(),
            next_poll: next_poll.into(),
            raised: OnceCell::new(),
        });
        let asked = watch.clone();
        let result = Interrupt::asking(Rc::new(move || asked.should_stop()), || work(&watch));
        (result, Rc::into_inner(watch).and_then(|watch| watch.raised.into_inner()))
    });
    raised.map_or_else(|| result.map_err(raise), Err)
}

impl Watch {
    pub fn should_stop(&self) -> bool {
        if self.next_poll.get().is_some_and(|next| next <= Instant::now()) {
            if let Some(Err(raised)) = Python::try_attach(|py| py.check_signals()) {
                self.raised.get_or_init(|| raised);
            }
            self.next_poll.set(Some(Instant::now() + POLL_INTERVAL));
        }
        self.raised.get().is_some()
            || self.owner.is_closed()
            || self.owner.cancels() != self.cancels
    }

    /// Runs `work` on a thread with the server's stack, while this one only watches.
    pub fn aside<T: Send>(
        &self,
        interrupt: &Interrupt,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let (alive, ended) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let builder = thread::Builder::new().stack_size(THREAD_STACK_BYTES);
            let thread = builder.spawn_scoped(scope, move || {
                let _alive = alive;
                work()
            });
            let thread = thread.map_err(|error| {
                Error::new(
                    code::INSUFFICIENT_RESOURCES,
                    format!("could not start a thread: {error}"),
                )
            })?;
            while ended.recv_timeout(POLL_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                if self.should_stop() {
                    interrupt.cancel();
                }
            }
            interrupt.clear();
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}
