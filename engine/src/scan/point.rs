//! Reads by key that need no scan, since they count no tombstones.

use super::row_builder::RowBuilder;
use super::{Batch, Output, Projection};
use crate::cell::Cells;
use crate::error::Result;
use crate::reconcile::reconcile;
use crate::schema::Role;
use crate::segment::Block;
use crate::snapshot::Snapshot;

impl Snapshot {
    /// The row at a whole primary key, or no row. Returns nothing if that takes a [`super::Scan`].
    pub fn read_plain_row(&self, key: &[u8], projection: &Projection) -> Result<Option<Batch>> {
        if projection.filter.is_some() || projection.reads_statics {
            return Ok(None);
        }
        let gathered = self.sources.gather_key(key)?;
        if gathered.spans.iter().any(|span| span.range.contains(key)) {
            return Ok(None);
        }
        let outputs = &projection.outputs;
        match (&*gathered.memtables, &*gathered.blocks) {
            ([], []) => return Ok(Some(Batch::default())),
            ([], [only]) if self.is_plain(&only.block, only.entries.start, outputs)? => {
                let row = only.block.rows_of(&only.entries)?.start;
                let mut columns = Vec::with_capacity(outputs.len());
                for output in outputs {
                    columns.push(match self.schema().columns[output.column()].role {
                        Role::Key(position) => {
                            self.schema().decode_key_part([key].into_iter(), position)?
                        }
                        _ => only.block.value_at(output.column(), row)?,
                    });
                }
                return Ok(Some(Batch { columns, rows: 1 }));
            }
            _ => {}
        }

        let mut cells = Cells::new();
        gathered.read_only_key(&mut cells)?;
        reconcile(&mut cells, None, self.schema());
        if cells.is_empty() {
            return Ok(Some(Batch::default()));
        } else if !cells.iter().all(|cell| cell.is_live(self.now)) {
            return Ok(None);
        }
        let mut builder = RowBuilder::new(self, outputs.iter().copied());
        builder.push(key, &cells, &[])?;
        Ok(Some(Batch { columns: builder.finish().collect::<Result<_>>()?, rows: 1 }))
    }

    /// One row for each key, live or not. A key may be that of a static row.
    pub fn read_rows<'k>(
        &self,
        keys: impl IntoIterator<Item = &'k [u8]>,
        outputs: &[Output],
    ) -> Result<Batch> {
        let (schema, mut rows) = (self.schema(), 0);
        let is_static = |output: &Output| schema.columns[output.column()].role == Role::Static;
        let mut builder = RowBuilder::new(self, outputs.iter().copied());
        for key in keys {
            self.with_row(key, |row| {
                rows += 1;
                match outputs.iter().any(is_static) {
                    true => self.with_row(schema.partition_of(key), |statics| {
                        builder.push(key, row, statics)
                    })?,
                    false => builder.push(key, row, &[]),
                }
            })??;
        }
        let columns = builder.finish().collect::<Result<_>>()?;
        Ok(Batch { columns, rows })
    }

    /// Whether the entry is live throughout, and its block holds the outputs as they are.
    fn is_plain(&self, block: &Block, entry: usize, outputs: &[Output]) -> Result<bool> {
        let summary = &block.info().summary;
        Ok(summary.first_expiry > self.now
            && !block.has_dropped_columns()
            && outputs.iter().all(|output| matches!(output, Output::Value(_)))
            && (summary.tombstones == 0 || !block.marks()?.has_tombstones(entry)))
    }
}
