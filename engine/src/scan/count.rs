//! The count: which tombstones of a merged window a read passes.

use std::iter::Peekable;
use std::ops::Range;

use super::window::{Run, Window, widen};
use crate::cell::{Cell, Kind};
use crate::error::Result;
use crate::key::{Key, KeyRange};
use crate::schema::{ColumnId, ColumnSet, Schema};
use crate::segment::Block;
use crate::sources::Sources;
use crate::span::{Level, Span};
use crate::tally::{self, Tally};
use crate::time::ServerTime;

impl Window {
    pub fn tally(&self, blocks: &[Block], schema: &Schema, columns: &ColumnSet) -> Result<Tally> {
        let count = || self.tally_within(blocks, schema, columns, &self.range);
        match self.whole_block(blocks) {
            Some(block) if block.info().summary.tombstones == 0 => Ok(Tally::default()),
            Some(block) => block.tallies().get_or(columns, count),
            None if self.is_costly(usize::MAX) => self.tallies.get_or(columns, count),
            None => count(),
        }
    }

    /// Counts the tombstones at the keys in `range`, and the pieces that start there.
    pub fn tally_within(
        &self,
        blocks: &[Block],
        schema: &Schema,
        columns: &ColumnSet,
        range: &KeyRange,
    ) -> Result<Tally> {
        let pieces = self.pieces.iter().filter(|piece| range.contains(&piece.range.start));
        let mut counter =
            Counter { schema, columns, pieces: pieces.peekable(), tally: Tally::default() };
        let is_whole = range.includes(&self.range);
        for run in &self.runs {
            match run {
                Run::Stored { block, entries, .. } | Run::Expired { block, entries } => {
                    let (block, mut entries) = (&blocks[usize::from(*block)], widen(entries));
                    let is_expired = matches!(run, Run::Expired { .. });
                    if is_expired || block.info().summary.tombstones > 0 {
                        if !is_whole {
                            entries = block.keys()?.trim(entries, range);
                        }
                        counter.count_entries(block, entries, is_expired)?;
                    }
                }
                Run::Merged { index, is_static, has_tombstones: true, .. } => {
                    let key = self.merged_keys.get(*index as usize);
                    if is_whole || range.contains(key) {
                        counter.count_row(
                            key,
                            &self.merged_cells(*index)?,
                            *is_static,
                            self.valid.start,
                        );
                    }
                }
                Run::Merged { .. } => {}
            }
        }
        counter.count_pieces_before(None);
        Ok(counter.tally)
    }
}

struct Counter<'a, P: Iterator<Item = &'a Span>> {
    schema: &'a Schema,
    columns: &'a ColumnSet,
    pieces: Peekable<P>,
    tally: Tally,
}

impl<'a, P: Iterator<Item = &'a Span>> Counter<'a, P> {
    fn is_read(&mut self, column: ColumnId) -> bool {
        self.tally.depends_on_columns |= column.is_declared();
        column == ColumnId::ROW || self.columns.contains(column)
    }

    fn count_pieces_before(&mut self, key: Option<&[u8]>) {
        while let Some(piece) =
            self.pieces.next_if(|piece| key.is_none_or(|key| *piece.range.start <= *key))
        {
            count_piece(&mut self.tally, piece, self.schema);
        }
    }

    /// Attributes all that was counted since the total was `before` to the partition of `key`.
    fn attribute(&mut self, key: &[u8], before: u64) {
        let count = self.tally.counts.total() - before;
        self.count_pieces_before(Some(key));
        self.tally.attribute(self.schema.partition_of(key), count);
    }

    fn count_entries(
        &mut self,
        block: &Block,
        entries: Range<usize>,
        is_expired: bool,
    ) -> Result<()> {
        let marks = block.marks()?;
        for partition in marks.by_partition(entries) {
            let before = self.tally.counts.total();
            if is_expired {
                self.tally.counts.add(Kind::Ttl, None, partition.len() as u64);
            }
            for bitmap in &marks.bitmaps {
                let count = bitmap.count(&partition);
                if count > 0 && self.is_read(bitmap.column) {
                    let kind = Kind::of_deleted(self.schema, bitmap.column, false);
                    self.tally.counts.add(kind, Some(bitmap.cause), count);
                }
            }
            for tombstone in marks.exceptional_tombstones(&partition) {
                if self.is_read(tombstone.column) {
                    let kind = Kind::of_deleted(self.schema, tombstone.column, tombstone.has_path);
                    self.tally.counts.add(kind, Some(tombstone.cause), 1);
                }
            }
            if self.tally.counts.total() > before {
                self.attribute(block.key_in_partition_of(partition.start)?, before);
            }
        }
        Ok(())
    }

    fn count_row(&mut self, key: &[u8], row: &[Cell], is_static: bool, now: ServerTime) {
        let before = self.tally.counts.total();
        for tombstone in tally::tombstones_of(self.schema, row, is_static, now) {
            if tombstone.column.is_none_or(|column| self.is_read(column)) {
                self.tally.counts.add(tombstone.kind, tombstone.cause, 1);
            }
        }
        self.attribute(key, before);
    }
}

pub(super) fn count_piece(tally: &mut Tally, piece: &Span, schema: &Schema) {
    tally.counts.add(piece.level.kind(), Some(piece.deletion.cause), 1);
    if piece.level != Level::Partitions {
        tally.attribute(schema.partition_of(&piece.range.start), 1);
    }
}

/// Windows count a piece where it starts. This counts those that start before `bound` and reach
/// past it, except any that reach back into the range that ends at `counted_until`.
pub(super) fn pieces_across(
    sources: &Sources,
    bound: &Key,
    counted_until: Option<&Key>,
) -> Result<Tally> {
    let mut tally = Tally::default();
    if !sources.has_spans() {
        return Ok(tally);
    }
    let crossing = |from: &Key| -> Result<Vec<Span>> {
        let mut pieces = sources
            .covers(&KeyRange { start: from.clone(), end: crate::key::after(bound) })?
            .pieces;
        pieces.retain(|piece| piece.range.start < *bound && *bound < piece.range.end);
        Ok(pieces)
    };
    let mut pieces = crossing(bound)?;
    if let Some(counted_until) = counted_until.filter(|_| !pieces.is_empty()) {
        pieces = crossing(counted_until)?;
        pieces.retain(|piece| piece.range.start >= *counted_until);
    }
    pieces.iter().for_each(|piece| count_piece(&mut tally, piece, &sources.schema));
    Ok(tally)
}
