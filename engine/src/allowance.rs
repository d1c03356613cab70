//! Memory that many holders share, such as all open transactions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// So little is not counted, so that small work neither pays for counting nor suffers from large.
const UNCOUNTED_BYTES_MAX: usize = 256 << 10;

#[derive(Debug)]
pub struct Allowance {
    free_bytes: AtomicUsize,
}

/// One holder's part of an allowance. Dropping it gives that back.
#[derive(Debug, Default)]
pub struct Reservation(Option<(Arc<Allowance>, usize)>);

impl Allowance {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { free_bytes: bytes.into() })
    }
}

impl Reservation {
    /// Returns false, and stays as it is, if there is no room. `allowance` is the same each time.
    #[inline]
    #[must_use]
    pub fn resize(&mut self, allowance: &Arc<Allowance>, bytes: usize) -> bool {
        if bytes <= UNCOUNTED_BYTES_MAX {
            *self = Self(None);
            return true;
        }
        let (_, held) = self.0.get_or_insert_with(|| (allowance.clone(), 0));
        let exchange = |free: usize| (free + *held).checked_sub(bytes);
        allowance.free_bytes.try_update(Relaxed, Relaxed, exchange).map(|_| *held = bytes).is_ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        if let Some((allowance, bytes)) = &self.0 {
            allowance.free_bytes.fetch_add(*bytes, Relaxed);
        }
    }
}
