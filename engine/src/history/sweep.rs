//! The span tombstones that lie over a key, covered ones too, as the key moves up.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use super::reader::HistoryReader;
use super::trace::by_arrival;
use crate::cell::Deletion;
use crate::error::Result;
use crate::key::Key;
use crate::span::Span;
use crate::time::{ServerTime, Timestamp};

/// A deletion, with a number that tells it from an equal one.
type Numbered = (Deletion, u64);

#[derive(Default)]
pub(super) struct Sweep {
    /// By start, with their ends.
    ahead: BinaryHeap<Reverse<(Key, Key, Deletion)>>,
    ends: BinaryHeap<Reverse<(Key, Numbered)>>,
    by_timestamp: BTreeSet<Numbered>,
    by_arrival: BTreeSet<(ServerTime, Numbered)>,
    entered: u64,
}

impl Sweep {
    pub fn add(&mut self, spans: impl IntoIterator<Item = Span>) {
        let entry = |Span { range, deletion, .. }| Reverse((range.start, range.end, deletion));
        self.ahead.extend(spans.into_iter().map(entry));
    }

    pub fn move_to(&mut self, key: &[u8]) {
        while self.ahead.peek().is_some_and(|Reverse((start, ..))| **start <= *key)
            && let Some(Reverse((_, end, deletion))) = self.ahead.pop()
        {
            if *key < *end {
                self.entered += 1;
                let numbered = (deletion, self.entered);
                self.ends.push(Reverse((end, numbered)));
                self.by_timestamp.insert(numbered);
                self.by_arrival.insert((deletion.at, numbered));
            }
        }
        while self.ends.peek().is_some_and(|Reverse((end, _))| **end <= *key)
            && let Some(Reverse((_, numbered))) = self.ends.pop()
        {
            self.by_timestamp.remove(&numbered);
            self.by_arrival.remove(&(numbered.0.at, numbered));
        }
    }

    /// The same, taking in the spans that `history` has there.
    pub fn move_with(&mut self, history: &mut HistoryReader, key: &[u8]) -> Result<()> {
        while let Some(spans) = history.spans_near(key)? {
            self.add(spans);
            self.move_to(key);
        }
        self.move_to(key);
        Ok(())
    }

    pub fn highest(&self) -> Option<Deletion> {
        self.by_timestamp.last().map(|(deletion, _)| *deletion)
    }

    /// The first to arrive of those that hide `timestamp`. Searching from both ends at once takes
    /// as many steps as the fewer of those that do and those that do not.
    pub fn first_over(&self, timestamp: Timestamp) -> Option<Deletion> {
        let hides = |deletion: &Deletion| deletion.timestamp >= timestamp;
        let hiders =
            self.by_timestamp.iter().rev().map(|(deletion, _)| *deletion).take_while(hides);
        let mut first = None;
        for (hider, (_, (early, _))) in hiders.zip(&self.by_arrival) {
            if hides(early) {
                return Some(*early);
            }
            first = first.into_iter().chain([hider]).min_by_key(by_arrival);
        }
        first
    }
}
