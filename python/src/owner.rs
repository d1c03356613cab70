//! What a connection has handed out, so that closing it frees the database whatever Python
//! objects are still alive.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use barrow_sql::{Error, Result, code};
use parking_lot::{Mutex, ReentrantMutex};

use crate::lease::{self, Lease};
use crate::watch::{POLL_INTERVAL, Watch};

pub struct Owner {
    process: u32,
    is_closed: AtomicBool,
    cancels: AtomicU64,
    owned: Mutex<Vec<Weak<dyn Close>>>,
    /// Of a snapshot. It is the link by which earlier ancestors reach this one.
    _parent: Option<Arc<Owner>>,
}

pub trait Close: Send + Sync {
    fn close(&self);
}

/// A session or a response, for one thread at a time and until its owner closes.
pub struct Slot<T> {
    pub owner: Arc<Owner>,
    /// Reentrant, so that a signal handler or a generator that comes back gets an error.
    held: ReentrantMutex<RefCell<Option<Leased<T>>>>,
}

/// In the order in which they are dropped.
type Leased<T> = (T, Arc<Lease>);

fn closed() -> Error {
    Error::new(code::WRONG_STATE, "the connection is closed")
}

impl Owner {
    pub fn new(parent: Option<&Arc<Self>>) -> Result<Arc<Self>> {
        let owner = Arc::new(Self {
            process: std::process::id(),
            is_closed: false.into(),
            cancels: 0.into(),
            owned: Mutex::default(),
            _parent: parent.cloned(),
        });
        parent.iter().try_for_each(|parent| parent.adopt(Arc::downgrade(&owner) as _))?;
        Ok(owner)
    }

    fn adopt(&self, new: Weak<dyn Close>) -> Result<()> {
        let mut owned = self.owned.lock();
        self.check_open()?;
        if owned.len() == owned.capacity() {
            owned.retain(|it| it.strong_count() > 0);
        }
        owned.push(new);
        Ok(())
    }

    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    pub fn check_open(&self) -> Result<()> {
        match (self.is_closed(), self.is_inherited()) {
            (true, _) => Err(closed()),
            (_, true) => Err(lease::forked()),
            _ => Ok(()),
        }
    }

    /// Stops the calls that have begun, and no later one.
    pub fn cancel(&self) {
        self.cancels.fetch_add(1, SeqCst);
    }

    pub fn cancels(&self) -> u64 {
        self.cancels.load(SeqCst)
    }
}

impl Close for Owner {
    fn close(&self) {
        self.is_closed.store(true, SeqCst);
        if !self.is_inherited() {
            let owned = self.owned.lock().clone();
            owned.iter().rev().filter_map(Weak::upgrade).for_each(|it| it.close());
        }
    }
}

impl<T: Send + 'static> Slot<T> {
    pub fn new(owner: &Arc<Owner>, value: T, lease: &Arc<Lease>) -> Result<Arc<Self>> {
        let held = ReentrantMutex::new(Some((value, lease.clone())).into());
        let slot = Arc::new(Self { owner: owner.clone(), held });
        owner.adopt(Arc::downgrade(&slot) as _).map(|()| slot)
    }

    pub fn with<R>(
        &self,
        watch: &Watch,
        work: impl FnOnce(&mut T, &Arc<Lease>) -> Result<R>,
    ) -> Result<R> {
        let turn = loop {
            match self.held.try_lock_for(POLL_INTERVAL) {
                Some(turn) => break turn,
                None if watch.should_stop() => {
                    return Err(Error::new(code::CANCELED, "canceled while waiting for its turn"));
                }
                None => {}
            }
        };
        let mut held = turn.try_borrow_mut().map_err(|_| {
            Error::new(code::IN_USE, "the connection is in the middle of another call")
                .with_hint("Use a second connection here.")
        })?;
        let (value, lease) = held.as_mut().ok_or_else(closed)?;
        let result = work(value, lease);
        held.take_if(|_| self.owner.is_closed());
        result
    }
}

impl<T: Send> Close for Slot<T> {
    /// If this very thread is using it, that call lets go as it ends.
    fn close(&self) {
        if let Ok(mut held) = self.held.lock().try_borrow_mut() {
            *held = None;
        }
    }
}

impl<T> Drop for Slot<T> {
    /// Closing the database in a forked child would write to the parent's log and undo its lock.
    fn drop(&mut self) {
        if self.owner.is_inherited() {
            std::mem::forget(self.held.get_mut().take());
        }
    }
}
