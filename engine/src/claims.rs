//! The keys that open transactions have read and then written. Nobody else commits to them
//! meanwhile, so no update is lost. Writes that read nothing claim nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::engine::{Core, Engine};
use crate::error::{Error, Result};
use crate::key::{Key, KeyRange};
use crate::schema::TableId;
use crate::transaction::Transaction;

/// How long to sleep, time after time, before asking whether to go on waiting. They grow, or a
/// thousand waiters would keep a core busy.
pub(crate) fn check_intervals() -> impl Iterator<Item = Duration> {
    (1..).map(|checks: u64| Duration::from_millis((20 * checks).min(250)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TransactionId(pub(crate) u64);

#[derive(Default)]
pub(crate) struct Claims {
    /// How many transactions have any, so that most commits need no lock to know.
    owner_count: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Disjoint ranges by their start, each with its end.
    ranges: BTreeMap<(TableId, Key), (Key, TransactionId)>,
    owners: HashMap<TransactionId, Owner>,
}

#[derive(Default)]
struct Owner {
    starts: Vec<(TableId, Key)>,
    waits_for: Option<TransactionId>,
    released: std::sync::Arc<Condvar>,
}

impl Engine {
    /// Whenever `attempt` fails with [`Error::Claimed`], waits for that transaction to end, for as
    /// long as `go_on` allows, and calls it again.
    #[inline]
    pub fn retrying_claimed<T>(
        &self,
        own: Option<&Transaction>,
        go_on: &dyn Fn() -> Result<()>,
        attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        self.core.retrying_claimed(own.map(|own| own.id), go_on, attempt)
    }
}

impl Core {
    #[inline]
    pub fn retrying_claimed<T>(
        &self,
        own: Option<TransactionId>,
        go_on: &dyn Fn() -> Result<()>,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        loop {
            match attempt() {
                Err(Error::Claimed(other)) => {
                    self.blocking(|| self.claims.wait_for(other, own, go_on))?
                }
                result => return result,
            }
        }
    }
}

impl State {
    fn overlapping<'a>(
        &'a self,
        table: TableId,
        range: &'a KeyRange,
    ) -> impl Iterator<Item = (&'a Key, &'a Key, TransactionId)> {
        let earlier = self.ranges.range((table, Key::new())..(table, range.end.clone())).rev();
        let earlier = earlier.map(|((_, start), (end, owner))| (start, end, *owner));
        earlier.take_while(|(_, end, _)| **end > range.start)
    }

    fn check(&self, table: TableId, range: &KeyRange, own: Option<TransactionId>) -> Result<()> {
        match self.overlapping(table, range).find(|(.., owner)| Some(*owner) != own) {
            Some((.., owner)) => Err(Error::Claimed(owner)),
            None => Ok(()),
        }
    }
}

impl Claims {
    /// The caller holds the table's writer, as whoever claims its keys does.
    #[inline]
    pub fn check(
        &self,
        table: TableId,
        mut ranges: impl Iterator<Item = KeyRange>,
        own: Option<TransactionId>,
    ) -> Result<()> {
        if self.owner_count.load(Ordering::Relaxed) == 0 {
            return Ok(());
        }
        let state = self.state.lock();
        ranges.try_for_each(|range| state.check(table, &range, own))
    }

    /// The caller has checked that no other transaction has them.
    pub fn claim(
        &self,
        table: TableId,
        ranges: impl Iterator<Item = KeyRange>,
        own: TransactionId,
    ) {
        let mut state = self.state.lock();
        for mut range in ranges {
            let overlapping = state.overlapping(table, &range);
            let joined = overlapping.map(|(start, end, _)| (start.clone(), end.clone()));
            for (start, end) in joined.collect::<Vec<_>>() {
                state.ranges.remove(&(table, start.clone()));
                range.widen_to(&KeyRange { start, end });
            }
            state.owners.entry(own).or_default().starts.push((table, range.start.clone()));
            state.ranges.insert((table, range.start), (range.end, own));
        }
        self.owner_count.store(state.owners.len(), Ordering::Relaxed);
    }

    pub fn release(&self, own: TransactionId) {
        let mut state = self.state.lock();
        let Some(owner) = state.owners.remove(&own) else { return };
        for start in &owner.starts {
            state.ranges.remove(start);
        }
        self.owner_count.store(state.owners.len(), Ordering::Relaxed);
        owner.released.notify_all();
    }

    /// Returns once `other` has ended, or `go_on` has failed.
    fn wait_for(
        &self,
        other: TransactionId,
        own: Option<TransactionId>,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        let mut awaited = std::iter::successors(Some(other), |id| state.owners.get(id)?.waits_for);
        if awaited.any(|id| Some(id) == own) {
            return Err(Error::Deadlock);
        }
        let note = |state: &mut State, waits_for| {
            if let Some(owner) = own.and_then(|own| state.owners.get_mut(&own)) {
                owner.waits_for = waits_for;
            }
        };
        note(&mut state, Some(other));
        let (mut waited, mut intervals) = (Ok(()), check_intervals());
        while waited.is_ok()
            && let Some(released) = state.owners.get(&other).map(|owner| owner.released.clone())
            && let Some(interval) = intervals.next()
        {
            released.wait_for(&mut state, interval);
            waited = go_on();
        }
        note(&mut state, None);
        waited
    }
}
