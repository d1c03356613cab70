//! The live rows of a merged window, as Arrow arrays.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;
use arrow::compute::interleave;
use smallvec::SmallVec;

use super::Output;
use super::row_builder::RowBuilder;
use super::window::{Run, Window, WindowRef, widen};

use crate::bounds::Bounds;
use crate::cell::{self, Cells};
use crate::error::Result;
use crate::row;
use crate::schema::{Role, Schema};
use crate::segment::Block;
use crate::snapshot::Snapshot;

/// A filter that takes one row in this many, or fewer, is sparse.
const SPARSE_SHARE: usize = 8;

impl Output {
    /// Whether blocks hold this as an array. Anything else is built row by row.
    fn is_stored(self, schema: &Schema) -> bool {
        matches!(self, Self::Value(index) if schema.columns[index].role != Role::Static)
    }
}

impl WindowRef {
    /// The window must have live rows.
    pub fn columns(
        &self,
        blocks: &[Block],
        snapshot: &Snapshot,
        outputs: &[Output],
    ) -> Result<Vec<ArrayRef>> {
        let schema = snapshot.schema();
        let stored = || outputs.iter().copied().filter(|output| output.is_stored(schema));
        let arrays = match self {
            Self::Own(window) => window.stored_columns(blocks, snapshot, stored())?,
            Self::Cached(cached) => {
                let mut known = self.arrays.lock();
                let find = |known: &[(usize, ArrayRef)], output: Output| {
                    known
                        .iter()
                        .find(|(index, _)| *index == output.column())
                        .map(|(_, array)| array.clone())
                };
                let missing: Vec<Output> =
                    stored().filter(|output| find(&known, *output).is_none()).collect();
                if !missing.is_empty() {
                    let built = self.stored_columns(blocks, snapshot, missing.iter().copied())?;
                    known.extend(missing.iter().map(|output| output.column()).zip(built));
                }
                let arrays = stored().filter_map(|output| find(&known, output)).collect();
                drop(known);
                if !missing.is_empty() {
                    cached.store(snapshot);
                }
                arrays
            }
        };
        if arrays.len() == outputs.len() {
            return Ok(arrays);
        }
        let mut builder = RowBuilder::new(
            snapshot,
            outputs.iter().copied().filter(|output| !output.is_stored(schema)),
        );
        self.push_every_row(blocks, snapshot, &mut builder)?;
        let (mut stored, mut derived) = (arrays.into_iter().map(Ok), builder.finish());
        outputs
            .iter()
            .filter_map(
                |output| if output.is_stored(schema) { stored.next() } else { derived.next() },
            )
            .collect()
    }
}

impl Window {
    /// Bounds on the live rows' values in column number `index`, if they are cheap to know.
    pub fn bounds(&self, blocks: &[Block], schema: &Schema, index: usize) -> Option<Bounds> {
        let column = &schema.columns[index];
        let scalar_type = column
            .column_type
            .scalar()
            .filter(|scalar| scalar.word_bytes().is_some() && column.role == Role::Regular)?;
        let mut merged = self.merged_bounds.lock();
        let known = merged.iter().find(|(known, _)| *known == index).map(|(_, bounds)| *bounds);
        let mut bounds = known.unwrap_or(Bounds::OF_NO_ROWS);
        if known.is_none() && self.merged_keys.len() > 0 {
            for run in &self.runs {
                let Run::Merged { index, is_output: true, .. } = run else { continue };
                let cells = self.merged_cells(*index).ok()?;
                let live = cell::cells_of(&cells, column.id)
                    .iter()
                    .find(|cell| cell.is_live(self.valid.start));
                bounds = bounds.with(live.map(|cell| cell.value), scalar_type);
            }
            merged.push((index, bounds));
        }
        self.giving_blocks.iter().try_fold(bounds, |bounds, block| {
            Some(bounds.union(blocks[usize::from(*block)].bounds(index)?))
        })
    }

    fn stored_columns(
        &self,
        blocks: &[Block],
        snapshot: &Snapshot,
        outputs: impl Iterator<Item = Output> + Clone,
    ) -> Result<Vec<ArrayRef>> {
        let mut live_runs = self.runs.iter().filter(|run| run.live_rows() > 0);
        if let (Some(Run::Stored { block, rows, .. }), None) = (live_runs.next(), live_runs.next())
        {
            let slice = |array: &ArrayRef| match rows.len() == array.len() {
                true => array.clone(),
                false => array.slice(rows.start.into(), rows.len()),
            };
            return outputs
                .map(|output| blocks[usize::from(*block)].array(output.column()).map(slice))
                .collect();
        }
        if outputs.clone().next().is_none() {
            return Ok(Vec::new());
        }

        let mut builder = RowBuilder::new(snapshot, outputs.clone());
        let (mut merged_rows, mut cells) = (0, Cells::new());
        for run in &self.runs {
            if let Run::Merged { index, is_output: true, .. } = run {
                cells.clear();
                row::decode(self.merged_rows.get(*index as usize), &mut cells)?;
                builder.push(self.merged_keys.get(*index as usize), &cells, &[])?;
                merged_rows += 1;
            }
        }
        if merged_rows == self.live_rows {
            return builder.finish().collect();
        }

        let mut picks = Vec::with_capacity(self.live_rows);
        let mut next_merged = 0..;
        for run in self.runs.iter().filter(|run| run.live_rows() > 0) {
            if let Run::Stored { block, rows, .. } = run {
                let source = self.source_of(*block);
                picks.extend(widen(rows).map(|row| (source, row)));
            } else {
                picks.extend(next_merged.next().map(|row| (0, row)));
            }
        }
        self.assemble(blocks, outputs, builder, &picks)
    }

    /// Whether [`Self::few_rows`] can give these outputs, and for less than whole columns cost.
    pub fn is_worth_picking(&self, schema: &Schema, outputs: &[Output], rows: usize) -> bool {
        self.runs.len() > 1
            && rows * SPARSE_SHARE <= self.live_rows
            && outputs.iter().all(|output| output.is_stored(schema))
    }

    /// The `selected` ones of the live rows.
    pub fn few_rows(
        &self,
        blocks: &[Block],
        snapshot: &Snapshot,
        outputs: &[Output],
        selected: &BooleanBuffer,
    ) -> Result<Vec<ArrayRef>> {
        let mut builder = RowBuilder::new(snapshot, outputs.iter().copied());
        let (mut selected, mut picks) = (selected.set_indices().peekable(), Vec::new());
        let (mut start, mut next_merged) = (0, 0..);
        for run in &self.runs {
            while let Some(row) = selected.next_if(|row| *row < start + run.live_rows()) {
                match run {
                    Run::Stored { block, rows, .. } => {
                        picks.push((self.source_of(*block), usize::from(rows.start) + row - start))
                    }
                    Run::Merged { index, .. } => {
                        let key = self.merged_keys.get(*index as usize);
                        builder.push(key, &self.merged_cells(*index)?, &[])?;
                        picks.extend(next_merged.next().map(|row| (0, row)));
                    }
                    Run::Expired { .. } => unreachable!("an expired run has no live rows"),
                }
            }
            start += run.live_rows();
        }
        self.assemble(blocks, outputs.iter().copied(), builder, &picks)
    }

    /// Source 0 is the merged rows; the others are the blocks that give any.
    fn source_of(&self, block: u16) -> usize {
        1 + self.giving_blocks.iter().take_while(|giver| **giver != block).count()
    }

    /// Each of `picks` is a source and a row of it.
    fn assemble(
        &self,
        blocks: &[Block],
        outputs: impl Iterator<Item = Output>,
        builder: RowBuilder,
        picks: &[(usize, usize)],
    ) -> Result<Vec<ArrayRef>> {
        let assemble = |(output, merged): (Output, Result<ArrayRef>)| {
            let merged = merged?;
            let mut sources: SmallVec<[&dyn Array; 4]> = smallvec::smallvec![merged.as_ref()];
            for giver in &self.giving_blocks {
                sources.push(blocks[usize::from(*giver)].array(output.column())?.as_ref());
            }
            Ok(interleave(&sources, picks)?)
        };
        outputs.zip(builder.finish()).map(assemble).collect()
    }

    fn push_every_row(
        &self,
        blocks: &[Block],
        snapshot: &Snapshot,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let schema = snapshot.schema();
        let is_static =
            |(output, _): &(Output, _)| schema.columns[output.column()].role == Role::Static;
        let needs_cells = !builder.builders.iter().all(is_static);

        // The first partition's static row may lie before the window.
        let mut earlier_static_row = Vec::new();
        let first_partition = schema.partition_of(self.live_key(blocks, 0)?);
        let mut static_row = (first_partition, Cells::new());
        if builder.builders.iter().any(is_static) && !self.range.contains(first_partition) {
            snapshot.sources.with_row(first_partition, |cells, _| {
                row::encode(cells, &mut earlier_static_row)
            })?;
            row::decode(&earlier_static_row, &mut static_row.1)?;
        }

        for run in &self.runs {
            if let Run::Merged { index, is_static: true, .. } = run {
                static_row = (self.merged_keys.get(*index as usize), self.merged_cells(*index)?);
            }
            for row in 0..run.live_rows() {
                let mut cells = Cells::new();
                match run {
                    Run::Stored { block, rows, .. } if needs_cells => {
                        let block = &blocks[usize::from(*block)];
                        block.read_cells(
                            block.marks()?.entry_of(usize::from(rows.start) + row),
                            &mut cells,
                        )?;
                    }
                    Run::Merged { index, .. } if needs_cells => {
                        cells = self.merged_cells(*index)?
                    }
                    _ => {}
                }
                let key = self.key_of(blocks, run, row)?;
                builder.push(
                    key,
                    &cells,
                    if key.starts_with(static_row.0) { &static_row.1 } else { &[] },
                )?;
            }
        }
        Ok(())
    }
}
