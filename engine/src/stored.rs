//! A walk over all that a compaction would keep if it purged nothing, in key order. A span comes
//! before the rows in it, and may come in several touching parts.

use crate::error::Result;
use crate::key::KeyRange;
use crate::reconcile::reconcile;
use crate::snapshot::Snapshot;
use crate::sources::{Purpose, Sources, Stored, Walk};
use crate::span::{Covers, Span};

/// A walk over more blocks leaves the cache alone.
const CACHED_BLOCKS_MAX: usize = 16;

pub(crate) struct StoredWalk<'s> {
    sources: &'s Sources,
    walk: Walk,
}

impl Sources {
    pub fn for_each_stored(&self, mut visit: impl FnMut(Stored) -> Result<()>) -> Result<()> {
        let mut windows = self.stored();
        while windows.visit_next(&mut visit)?.is_some() {}
        Ok(())
    }

    pub fn stored(&self) -> StoredWalk<'_> {
        StoredWalk { sources: self, walk: Walk::new(KeyRange::all(), false, Purpose::Rewrite) }
    }
}

impl Snapshot {
    pub(crate) fn stored_in(&self, range: KeyRange) -> StoredWalk<'_> {
        let blocks = self.sources.segments.iter().map(|segment| segment.blocks_in(&range).len());
        let is_short = blocks.sum::<usize>() <= CACHED_BLOCKS_MAX;
        let purpose = if is_short { Purpose::Read } else { Purpose::Rewrite };
        StoredWalk { sources: &self.sources, walk: Walk::new(range, false, purpose) }
    }
}

impl StoredWalk<'_> {
    /// Visits the next window, and returns its range.
    pub fn visit_next(
        &mut self,
        mut visit: impl FnMut(Stored) -> Result<()>,
    ) -> Result<Option<KeyRange>> {
        let Some(gathered) = self.walk.next_window(self.sources)? else { return Ok(None) };
        let covers = Covers::new(&gathered.spans, &gathered.range);
        let clip = |span: &Span| Span { range: span.range.intersection(&gathered.range), ..*span };
        let mut spans = covers.pieces.iter().map(clip).peekable();
        gathered.for_each_row(|key, cells| {
            while let Some(span) = spans.next_if(|span| *span.range.start <= *key) {
                visit(Stored::Span(span))?;
            }
            reconcile(cells, covers.at(key), &self.sources.schema);
            if cells.is_empty() { Ok(()) } else { visit(Stored::Row { key, cells }) }
        })?;
        spans.try_for_each(|span| visit(Stored::Span(span)))?;
        Ok(Some(gathered.range.clone()))
    }
}
