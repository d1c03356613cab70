//! Tombstones that cover a stretch of keys.
//!
//! Spans nest in three levels. Within a level, overlapping spans are cut into disjoint pieces,
//! each with the winning deletion, and touching pieces of one timestamp fuse:
//!
//! ```text
//! written   [------- @1 -------)        pieces   [- @1 -)[- @2 -)[- @1 -)
//!                 [- @2 -)
//! ```
//!
//! A piece lies within at most one piece of each wider level, which covers it whole or not at all.

use std::collections::BinaryHeap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::cell::{Deletion, Kind};
use crate::key::{Key, KeyRange};

/// From the widest to the narrowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    Partitions,
    Partition,
    Rows,
}

impl Level {
    pub(crate) const COUNT: usize = 3;

    pub fn kind(self) -> Kind {
        if self == Self::Partition { Kind::Partition } else { Kind::Range }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub level: Level,
    pub range: KeyRange,
    pub deletion: Deletion,
}

impl Span {
    /// Extends this piece over `next` if the two are one tombstone.
    pub fn fuse(&mut self, next: &Self) -> bool {
        let fuses = self.range.end == next.range.start
            && self.deletion.timestamp == next.deletion.timestamp;
        if fuses {
            self.range.end.clone_from(&next.range.end);
            self.deletion = self.deletion.max(next.deletion);
        }
        fuses
    }

    /// Whether `span` is this piece or a part of it.
    pub(crate) fn includes(&self, span: &Self) -> bool {
        (self.level, self.deletion) == (span.level, span.deletion)
            && self.range.includes(&span.range)
    }

    /// Whether it overlaps `range` or ends where that starts. Seeing those too tells a piece that
    /// begins at the start from one that continues there.
    pub(crate) fn reaches(&self, range: &KeyRange) -> bool {
        range.start <= self.range.end && self.range.start < range.end
    }
}

/// Cuts spans into sorted, disjoint pieces.
fn flatten(mut spans: Vec<Span>) -> Vec<Span> {
    if spans.is_sorted_by(|left, right| left.range.end < right.range.start) {
        return spans;
    }
    spans.sort_by(|left, right| left.range.start.cmp(&right.range.start));
    let mut pieces: Vec<Span> = Vec::with_capacity(spans.len());
    let mut open = BinaryHeap::new();
    let mut next = 0;
    let mut at: &Key = &spans[0].range.start;
    loop {
        while let Some(span) = spans.get(next).filter(|span| span.range.start <= *at) {
            open.push((span.deletion, next));
            next += 1;
        }
        while open.peek().is_some_and(|&(_, index)| spans[index].range.end <= *at) {
            open.pop();
        }
        let upcoming = spans.get(next).map(|span| &span.range.start);
        at = match (open.peek(), upcoming) {
            (None, None) => return pieces,
            (None, Some(start)) => start,
            (Some(&(_, index)), _) => {
                let Span { level, range, deletion } = &spans[index];
                let end = upcoming.map_or(&range.end, |start| start.min(&range.end));
                let range = KeyRange { start: at.clone(), end: end.clone() };
                let piece = Span { level: *level, range, deletion: *deletion };
                if !pieces.last_mut().is_some_and(|last| last.fuse(&piece)) {
                    pieces.push(piece);
                }
                end
            }
        };
    }
}

/// The same, with the lowest timestamp winning.
pub(crate) fn flatten_to_oldest(mut spans: Vec<Span>) -> Vec<Span> {
    let invert = |spans: &mut [Span]| {
        for Span { deletion, .. } in spans {
            (deletion.timestamp.0, deletion.at.0) = (!deletion.timestamp.0, !deletion.at.0);
        }
    };
    invert(&mut spans);
    let mut pieces = flatten(spans);
    invert(&mut pieces);
    pieces
}

/// Of sorted, disjoint pieces, those that [`Span::reaches`] a range.
pub(crate) fn reaching<'a>(pieces: &'a [Span], range: &KeyRange) -> &'a [Span] {
    let rest = &pieces[pieces.partition_point(|piece| piece.range.end < range.start)..];
    &rest[..rest.partition_point(|piece| piece.range.start < range.end)]
}

/// The span tombstones that stand within a key range, after all sources are merged.
#[derive(Debug, Default)]
pub(crate) struct Covers {
    /// Every piece that nothing wider covers, by start. What they say of keys outside the range
    /// means nothing, except that a piece starts before the range only if it really does.
    pub pieces: Vec<Span>,
    /// The same as disjoint stretches, each with the deletion that applies there. Empty while
    /// the pieces are of one level, and so are that already.
    effective: Vec<Span>,
}

impl Covers {
    /// `spans` must hold every span that reaches `range`.
    pub fn new(spans: &[Span], range: &KeyRange) -> Self {
        let mut covers = Self::default();
        if spans.is_empty() {
            return covers;
        }
        for level in [Level::Partitions, Level::Partition, Level::Rows] {
            let mut pieces =
                flatten(spans.iter().filter(|span| span.level == level).cloned().collect());
            pieces.retain(|piece| {
                let wider = covers.at(std::cmp::max(&piece.range.start, &range.start));
                piece.range.overlaps(range)
                    && wider.is_none_or(|wider| wider.timestamp < piece.deletion.timestamp)
            });
            if covers.pieces.is_empty() {
                covers.pieces = pieces;
            } else if !pieces.is_empty() {
                covers.pieces.append(&mut pieces);
                covers.pieces.sort_by(|left, right| left.range.start.cmp(&right.range.start));
                covers.effective = flatten(covers.pieces.clone());
            }
        }
        covers
    }

    /// Whether no part of `span` is covered.
    pub fn keeps_whole(&self, span: &Span) -> bool {
        let earlier = &self.pieces
            [..self.pieces.partition_point(|piece| piece.range.start <= span.range.start)];
        earlier
            .iter()
            .rfind(|piece| piece.level == span.level)
            .is_some_and(|piece| piece.includes(span))
    }

    /// The deletion that applies at `key`, and the bound at which that may next change.
    #[inline]
    pub fn stretch_at(&self, key: &[u8]) -> (Option<Deletion>, Option<&Key>) {
        let effective = if self.effective.is_empty() { &self.pieces } else { &self.effective };
        let index = effective.partition_point(|piece| *piece.range.end <= *key);
        match effective.get(index) {
            Some(piece) if *piece.range.start <= *key => {
                (Some(piece.deletion), Some(&piece.range.end))
            }
            Some(piece) => (None, Some(&piece.range.start)),
            None => (None, None),
        }
    }

    #[inline]
    pub fn at(&self, key: &[u8]) -> Option<Deletion> {
        self.stretch_at(key).0
    }
}

/// Sorted, disjoint pieces of one level. Cloning shares the pages, so snapshots are cheap.
#[derive(Clone, Default)]
pub(crate) struct SpanMap {
    pages: Vec<Arc<Vec<Span>>>,
}

impl SpanMap {
    const PAGE_PIECES: usize = 64;

    fn pages_reaching(&self, range: &KeyRange) -> std::ops::Range<usize> {
        let first = self.pages.partition_point(|page| page[page.len() - 1].range.end < range.start);
        first..first + self.pages[first..].partition_point(|page| page[0].range.start <= range.end)
    }

    pub fn reaching(&self, range: &KeyRange) -> impl DoubleEndedIterator<Item = &Span> {
        self.pages[self.pages_reaching(range)].iter().flat_map(move |page| reaching(page, range))
    }

    pub fn insert(&mut self, span: Span) {
        let mut affected = self.pages_reaching(&span.range);
        if affected.is_empty() {
            // Join a neighbour, or ascending inserts would make a page each.
            affected.start = affected.start.saturating_sub(1);
        }
        let mut pages = self.pages.drain(affected.clone()).map(Arc::unwrap_or_clone);
        let mut pieces = pages.next().unwrap_or_default();
        pieces.extend(pages.flatten());
        let first = pieces.partition_point(|piece| piece.range.end < span.range.start);
        let end = pieces.partition_point(|piece| piece.range.start <= span.range.end);
        let touched = pieces.drain(first..end).chain([span]).collect();
        pieces.splice(first..first, flatten(touched));

        let pages = if pieces.len() <= 2 * Self::PAGE_PIECES {
            vec![Arc::new(pieces)]
        } else {
            pieces.chunks(Self::PAGE_PIECES).map(|page| Arc::new(page.to_vec())).collect()
        };
        self.pages.splice(affected.start..affected.start, pages);
    }
}
