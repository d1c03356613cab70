//! Many rows in one commit, in any order and of any total size.
//!
//! A load holds no lock until it joins a [`crate::Write`], and only then learns its times. A
//! large one becomes a segment without passing through the log.

use std::sync::Arc;

use crate::cell::{Cell, Cells};
use crate::changes::{self, Changes, NewSegment};
use crate::chunk_file::UnlistedFile;
use crate::codec::Decoded;
use crate::engine::Core;
use crate::error::Result;
use crate::reconcile::reconcile;
use crate::row::Base;
use crate::schema::Schema;
use crate::segment::SegmentWriter;
use crate::sorter::Sorter;
use crate::table::Table;
use crate::tally::Counts;

pub struct Load {
    pub(crate) core: Arc<Core>,
    pub(crate) table: Arc<Table>,
    rows: Sorter,
    scratch: Vec<u8>,
}

/// The static row is one for many rows, so each of them replaces only the columns that it has.
fn replace_columns(row: &mut Vec<u8>, later: &[u8]) -> Decoded<()> {
    let (earlier, base) = (std::mem::replace(row, later.to_vec()), Base::default());
    let (mut earlier_cells, mut later_cells) = (Cells::new(), Cells::new());
    base.decode_cells(&earlier, &mut earlier_cells)?;
    base.decode_cells(later, &mut later_cells)?;
    later_cells.dedup_by_key(|cell| cell.column);
    let kept = earlier_cells
        .iter()
        .filter(|cell| later_cells.iter().all(|later| later.column != cell.column));
    kept.for_each(|cell| base.encode_cell(cell, row));
    Ok(())
}

/// Visits the last row of each key in order, and returns how many others there were.
fn for_each_row(
    rows: Sorter,
    schema: &Schema,
    base: Base,
    mut visit: impl FnMut(&[u8], &mut Cells) -> Result<()>,
) -> Result<u64> {
    let mut repeats = 0;
    let replace = |key: &[u8], row: &mut Vec<u8>, later: &[u8]| {
        if schema.is_static_key(key) {
            return replace_columns(row, later);
        }
        repeats += 1;
        later.clone_into(row);
        Ok(())
    };
    rows.finish(replace, |key, row| {
        let mut cells = Cells::new();
        base.decode_cells(row, &mut cells)?;
        reconcile(&mut cells, None, schema);
        visit(key, &mut cells)
    })?;
    Ok(repeats)
}

impl Load {
    pub(crate) fn new(core: Arc<Core>, table: Arc<Table>) -> Self {
        Self { rows: Sorter::new(core.clone()), core, table, scratch: Vec::new() }
    }

    /// The cells' times are offsets from those of the commit, as if from `Base::default()`.
    /// A later row with the same key replaces this one whole.
    pub fn put(&mut self, key: &[u8], cells: &[Cell]) -> Result<()> {
        changes::check_key(key)?;
        if cells.is_empty() {
            return Ok(());
        }
        self.scratch.clear();
        cells.iter().for_each(|cell| Base::default().encode_cell(cell, &mut self.scratch));
        self.rows.push(key, &self.scratch)
    }

    /// Does the slow part of a large load, which needs no lock.
    pub fn sort(self) -> Result<SortedLoad> {
        let Self { core, table, rows, .. } = self;
        if !rows.is_large() {
            return Ok(SortedLoad(Sorted::Rows(rows)));
        }
        let mut segment = SegmentWriter::create(&core.directory, &table.schema, table.block_rows)?;
        let mut tombstones = Counts::default();
        let repeats = for_each_row(rows, &table.schema, Base::default(), |key, cells| {
            tombstones.add_written(&table.schema, cells);
            segment.push_row(key, cells)
        })?;
        Ok(SortedLoad::of_segment(segment.finish()?, tombstones, repeats))
    }
}

/// A load that is ready to join a write.
pub struct SortedLoad(Sorted);

enum Sorted {
    Rows(Sorter),
    Segment { file: Option<UnlistedFile>, tombstones: Counts, repeats: u64 },
}

impl SortedLoad {
    pub(crate) fn of_segment(file: Option<UnlistedFile>, tombstones: Counts, repeats: u64) -> Self {
        Self(Sorted::Segment { file, tombstones, repeats })
    }

    /// Returns how many rows were replaced by a later one.
    pub(crate) fn add_to(self, changes: &mut Changes, base: Base) -> Result<u64> {
        let Changes { core, table, .. } = *changes;
        match self.0 {
            Sorted::Rows(rows) => for_each_row(rows, &table.schema, base, |key, cells| {
                // A column may have been dropped since the load began.
                cells.retain(|cell| table.schema.has_column(cell.column));
                changes.put(key, cells)
            }),
            Sorted::Segment { file, tombstones, repeats } => {
                changes.segments.extend(
                    file.map(|file| NewSegment::open(core, table, file, base)).transpose()?,
                );
                changes.tombstones += tombstones;
                Ok(repeats)
            }
        }
    }
}
