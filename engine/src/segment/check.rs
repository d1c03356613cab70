//! Reads all of a segment, and holds it against what its index says.

use std::sync::Arc;

use super::marks::{HAS_VALUES, STARTS_PARTITION, STATIC};
use super::{Block, Segment, Summary, filter, values};
use crate::bounds::Bounds;
use crate::cell::{self, Cell, Cells};
use crate::error::{Error, Result};
use crate::key::{self, KeyRange};
use crate::reconcile::reconcile;

impl Segment {
    pub fn check(self: &Arc<Self>, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        let is_sorted = self.blocks.is_sorted_by(|left, right| left.range.end <= right.range.start);
        self.require(is_sorted, "its blocks are out of order")?;
        for index in 0..self.blocks.len() {
            go_on()?;
            let block = Block::open(self, index, false);
            let checked = self.check_keys(&block).and_then(|()| self.check_cells(&block));
            checked.map_err(|error| error.in_file(self.file.path()))?;
        }
        self.check_spans()
    }

    fn require(&self, holds: bool, problem: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(Error::corrupt(self.file.path(), problem)) }
    }

    fn check_keys(&self, block: &Block) -> Result<()> {
        self.require(block.len() > 0, "it has an empty block")?;
        let (keys, info) = (block.keys()?, block.info());
        self.require(
            keys.iter().is_sorted_by(|left, right| left < right),
            "its keys are out of order",
        )?;
        let range =
            KeyRange { start: keys.get(0).into(), end: key::after(keys.get(keys.len() - 1)) };
        self.require(range == info.range, "its index has the wrong keys")?;
        let stored = self.file.decode(info.filter, Ok)?;
        self.require(stored == filter::build(keys), "a filter does not fit its keys")?;
        let mut previous = None;
        let are_marked = keys.iter().zip(&block.marks()?.flags).all(|(key, flags)| {
            let partition = self.schema.partition_of(key);
            let is_static = self.schema.has_clustering() && partition == key;
            (flags & STARTS_PARTITION != 0) == (previous.replace(partition) != Some(partition))
                && (flags & STATIC != 0) == is_static
        });
        self.require(are_marked, "its partitions are wrongly marked")
    }

    fn check_cells(&self, block: &Block) -> Result<()> {
        let (schema, info, flags) = (&*self.schema, block.info(), &block.marks()?.flags);
        let rows = flags.iter().filter(|flags| *flags & HAS_VALUES != 0).count();
        self.require(rows as u64 == info.summary.rows, "its index has the wrong number of rows")?;
        for (id, chunk) in self.columns.iter().zip(&info.values) {
            if !schema.has_column(*id) {
                values::check_dropped(&self.file, chunk.extent, rows)?;
            }
        }
        (0..schema.columns.len()).try_for_each(|index| block.array(index).map(drop))?;

        let bounded = schema.columns.iter().enumerate().filter_map(|(index, column)| {
            Some((
                column.id,
                column.column_type.scalar()?,
                block.bounds(index)?,
                Bounds::OF_NO_ROWS,
            ))
        });
        let (mut bounded, mut cells): (Vec<_>, _) = (bounded.collect(), Cells::new());
        let mut summary =
            Summary { entries: flags.len() as u64, rows: rows as u64, ..Summary::EMPTY };
        for (entry, flags) in flags.iter().enumerate() {
            cells.clear();
            block.read_cells(entry, &mut cells)?;
            let count = cells.len();
            reconcile(&mut cells, None, schema);
            self.require(cells.len() == count, "a row holds what its own tombstones hide")?;
            cells.iter().for_each(|cell| summary.add_cell(cell));
            for (id, scalar_type, _, found) in
                bounded.iter_mut().filter(|_| flags & HAS_VALUES != 0)
            {
                let value = cell::cells_of(&cells, *id).first().filter(|cell| !cell.is_deleted());
                *found = found.with(value.map(|cell| cell.value), *scalar_type);
            }
        }
        let are_bounds_right = bounded.iter().all(|(.., stored, found)| stored == found);
        self.require(are_bounds_right, "its index has the wrong bounds for a column")?;
        let is_summary_right = self.has_dropped_columns || summary == info.summary;
        self.require(is_summary_right, "its index has the wrong counts or times")
    }

    fn check_spans(&self) -> Result<()> {
        for (level, pages) in (0..).zip(&self.span_pages) {
            let mut end = KeyRange::all().start;
            for (index, page) in pages.iter().enumerate() {
                let mut summary = Summary::EMPTY;
                for span in self.span_page(level, index)?.iter() {
                    let is_in_place = span.level as u8 == level
                        && !span.range.is_empty()
                        && page.range.includes(&span.range)
                        && std::mem::replace(&mut end, span.range.end.clone()) <= span.range.start;
                    self.require(is_in_place, "its range tombstones are out of order")?;
                    summary.add_cell(&Cell::over_row(span.deletion));
                }
                self.require(summary == page.summary, "its index has the wrong counts or times")?;
            }
        }
        Ok(())
    }
}
