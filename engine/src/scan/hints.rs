//! Skip hints: stretches of keys known to hold no live row, with their tombstone counts.
//!
//! A scan that crosses a long dead stretch leaves a hint, and later scans step over it at once.
//! As a queue is consumed, each scan extends the hint by the little that died since. A hint is
//! only a memory: it hides nothing, and a write inside it or a purge ends it.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use crate::key::{Key, KeyRange};
use crate::schema::ColumnSet;
use crate::tally::Tally;
use crate::time::{SeqNo, ServerTime};

const HINTS_PER_COLUMN_SET_MAX: usize = 4096;
const COLUMN_SETS_MAX: usize = 8;

#[derive(Clone)]
pub(crate) struct Hint {
    /// No live row lies here.
    pub range: KeyRange,
    /// The part of `range` that holds anything at all. A write outside it only trims `range`.
    pub core: KeyRange,
    pub tally: Tally,
    /// Earlier snapshots may see live rows here.
    pub seq: SeqNo,
    pub time: ServerTime,
}

impl Hint {
    /// A span that merely ends at the core can still cut or join a piece that starts there.
    fn is_ended_by(&self, written: &KeyRange, is_span: bool) -> bool {
        written.overlaps(&self.core) || is_span && written.end == self.core.start
    }

    fn is_touched_by(&self, written: &KeyRange) -> bool {
        written.start < self.range.end && self.range.start <= written.end
    }

    /// Takes account of a write, and returns whether the hint still stands.
    pub fn absorb(&mut self, written: &KeyRange, is_span: bool) -> bool {
        if self.is_ended_by(written, is_span) {
            return false;
        }
        if self.is_touched_by(written) {
            match written.start < self.core.start {
                true => self.range.start.clone_from(&self.core.start),
                false => self.range.end.clone_from(&self.core.end),
            }
        }
        true
    }
}

/// Hints with disjoint cores, by the start of the core.
type HintMap = BTreeMap<Key, Arc<Hint>>;

#[derive(Default)]
pub(crate) struct Hints {
    /// The [`crate::table::Files::epoch`] that they describe.
    epoch: u64,
    /// By the columns that the tallies are for; `None` if any.
    sets: Vec<(Option<ColumnSet>, HintMap)>,
}

/// The hints that a write to `range` may concern: those with a core in it, and both neighbours.
fn around<'a>(
    hints: &'a HintMap,
    range: &'a KeyRange,
) -> impl Iterator<Item = (&'a Key, &'a Arc<Hint>)> {
    let first =
        hints.range::<Key, _>(..&range.start).next_back().map_or(&range.start, |(start, _)| start);
    let mut is_past = false;
    hints
        .range::<Key, _>(first..)
        .take_while(move |(start, _)| !std::mem::replace(&mut is_past, **start >= range.end))
}

impl Hints {
    pub fn is_empty(&self) -> bool {
        self.sets.is_empty()
    }

    /// Forgets everything, for a change that the log did not carry.
    pub fn start_epoch(&mut self, epoch: u64) {
        *self = Self { epoch, sets: Vec::new() };
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The first hint in this direction whose core lies wholly in `range`.
    pub fn first_in(
        &self,
        range: &KeyRange,
        reversed: bool,
        columns: &ColumnSet,
    ) -> Option<&Arc<Hint>> {
        let sets =
            self.sets.iter().filter(|(set, _)| set.as_ref().is_none_or(|set| set == columns));
        let candidates = sets.filter_map(|(_, hints)| {
            let bounds = (Bound::Included(&range.start), Bound::Excluded(&range.end));
            let mut inside = hints.range::<Key, _>(bounds).map(|(_, hint)| hint);
            let fits = |hint: &&Arc<Hint>| hint.core.end <= range.end;
            if reversed { inside.rfind(fits) } else { inside.next().filter(fits) }
        });
        // Of two that start together, take the longer.
        candidates.min_by(|left, right| {
            let (by_start, by_end) =
                (left.core.start.cmp(&right.core.start), right.core.end.cmp(&left.core.end));
            if reversed { by_end.then(by_start) } else { by_start.then(by_end) }
        })
    }

    pub fn insert(&mut self, mut hint: Hint, columns: &ColumnSet) {
        let wanted = hint.tally.depends_on_columns.then_some(columns);
        let position =
            self.sets.iter().position(|(set, _)| set.as_ref() == wanted).unwrap_or_else(|| {
                self.sets.truncate(COLUMN_SETS_MAX - 1);
                self.sets.insert(0, (wanted.cloned(), HintMap::new()));
                0
            });
        let hints = &mut self.sets[position].1;
        // Hints stay disjoint, so that a write finds all it touches among its neighbours.
        Self::absorb(hints, &hint.core, false);
        for (_, other) in around(hints, &hint.core.clone()) {
            hint.absorb(&other.range, false);
        }
        if hints.len() >= HINTS_PER_COLUMN_SET_MAX {
            hints.pop_first();
        }
        hints.insert(hint.core.start.clone(), Arc::new(hint));
    }

    fn absorb(hints: &mut HintMap, written: &KeyRange, is_span: bool) -> bool {
        let touched = around(hints, written).filter(|(_, hint)| hint.is_touched_by(written));
        let mut any_ended = false;
        for start in touched.map(|(start, _)| start.clone()).collect::<Vec<_>>() {
            if hints
                .get_mut(&start)
                .is_some_and(|hint| !Arc::make_mut(hint).absorb(written, is_span))
            {
                hints.remove(&start);
                any_ended = true;
            }
        }
        any_ended
    }

    /// Takes account of a write, and returns whether it ended any hint.
    pub fn note_write(&mut self, written: &KeyRange, is_span: bool) -> bool {
        let mut any_ended = false;
        self.sets.retain_mut(|(_, hints)| {
            any_ended |= Self::absorb(hints, written, is_span);
            !hints.is_empty()
        });
        any_ended
    }
}
