//! Keeps one statement from ending more than itself, by a panic or by overflowing the stack.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Error, Result, code};

/// Enough for the deepest statement that the limits allow.
pub const THREAD_STACK_BYTES: usize = 64 << 20;
/// Any thread has the stack for a statement this deep.
const SHALLOW_DEPTH_MAX: usize = 16;
const STACK_BYTES_PER_LEVEL: usize = 128 << 10;

/// Makes an error of a panic. Nothing is left half done, since unwinding drops an unfinished
/// write with its locks.
#[inline]
pub(crate) fn surviving_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let fault = || Error::new(code::INTERNAL, "the statement failed on a fault in Barrow");
        Err(payload.downcast().map_or_else(|_| fault(), |error| *error))
    })
}

/// Leaves a library's loop that has no other way out, for [`surviving_panics`] to return `error`.
pub(crate) fn abandon(error: Error) -> ! {
    std::panic::resume_unwind(Box::new(error))
}

/// Like [`surviving_panics`], on a new stack if this one is short for a statement of that `depth`.
#[inline]
pub(crate) fn guarded<T>(depth: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    surviving_panics(|| {
        if depth <= SHALLOW_DEPTH_MAX {
            return work();
        }
        let needed = (depth * STACK_BYTES_PER_LEVEL).min(THREAD_STACK_BYTES / 8 * 7);
        stacker::maybe_grow(needed, THREAD_STACK_BYTES, work)
    })
}
