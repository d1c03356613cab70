//! A [`Load`] whose rows come as columns, and go to their segment without being taken apart.
//!
//! ```text
//! arrays -> pieces -> sorted places -> blocks -> a segment
//!                                             -> runs -> merged places -> blocks -> a segment
//! ```
//!
//! A piece keeps the caller's arrays and adds the encoded keys. Only the places of rows are sorted.
//! Blocks are then gathered, encoded and compressed on every core. When memory is full they go to a
//! run, which goes on for as long as the keys ascend, so sorted input of any size is written once.

mod gather;
mod merge;
mod order;
mod piece;

use std::sync::Arc;

use arrow::array::ArrayRef;

use self::gather::{Job, Shape};
use self::merge::{Merge, Run};
use self::piece::{Piece, Place};
use crate::array_builder::ArrayBuilder;
use crate::cell::{Cause, Cell, Cells, Deletion, Kind, Life};
use crate::directory::FileKind;
use crate::engine::Core;
use crate::error::Result;
use crate::load::{Load, SortedLoad};
use crate::parallel;
use crate::row::Base;
use crate::scalar::{Datum, ScalarType};
use crate::schema::{ColumnId, Role};
use crate::segment::{BLOCK_BYTES_MAX, SegmentWriter};
use crate::sorter::Share;
use crate::tally::Counts;
use crate::types::ColumnType;

/// How many runs are merged at once, memory allowing.
const FAN_IN_MAX: usize = 64;

type GoOn<'a> = &'a dyn Fn() -> Result<()>;

pub struct ColumnLoad {
    /// Takes the rows if they turn out to be few.
    small: Load,
    shape: Shape,
    /// Among the caller's arrays, the position of each key part, and of each of the shape's columns.
    key_positions: Vec<usize>,
    value_positions: Vec<usize>,
    share: Share,
    pieces: Vec<Arc<Piece>>,
    piece_bytes: usize,
    /// The run that is being written, and before it the others, oldest first.
    open: Option<(SegmentWriter, Run)>,
    runs: Vec<Run>,
    repeats: u64,
}

impl Load {
    /// A load of the same table whose rows each assign `columns`, which are indexes into the schema
    /// and include the whole key. Returns nothing unless each of the others is one cell of the row.
    pub fn by_columns(
        &self,
        columns: &[usize],
        ttl_seconds: u32,
        nulls_delete: bool,
    ) -> Option<ColumnLoad> {
        let Self { core, table, .. } = self;
        let schema = &table.schema;
        let position_of = |index: usize| columns.iter().position(|column| *column == index);
        let (values, value_positions): (Vec<_>, _) = (schema.columns.iter().enumerate())
            .filter(|(_, column)| !column.is_key())
            .filter_map(|(index, column)| Some((column.clone(), position_of(index)?)))
            .unzip();
        // A row of counters has no marker.
        if values.iter().any(|column| column.is_multi_cell || column.role == Role::Static)
            || schema.columns.iter().any(|column| column.is_counter())
        {
            return None;
        }
        Some(ColumnLoad {
            small: Self::new(core.clone(), table.clone()),
            key_positions: schema
                .key
                .iter()
                .map(|part| position_of(part.column))
                .collect::<Option<_>>()?,
            value_positions,
            shape: Shape { table: table.clone(), columns: values, ttl_seconds, nulls_delete },
            share: Share::new(core.clone()),
            pieces: Vec::new(),
            piece_bytes: 0,
            open: None,
            runs: Vec::new(),
            repeats: 0,
        })
    }
}

impl ColumnLoad {
    /// The most rows that [`Self::put`] takes at a time.
    pub const ROWS_MAX: usize = 1 << 15;

    /// Makes an array for [`Self::put`] out of stored values.
    pub fn builder(column_type: &ColumnType) -> ArrayBuilder {
        let stored_as = column_type.word_bytes().map_or(ScalarType::Blob, |_| ScalarType::BigInt);
        ArrayBuilder::new(&stored_as.into())
    }

    /// Takes one array for each column, with values as they are stored: words in any primitive
    /// array, and bytes as binary views. Keys have no nulls. A later row replaces an earlier one whole.
    pub fn put(&mut self, arrays: &[ArrayRef], go_on: GoOn) -> Result<()> {
        let pick =
            |positions: &[usize]| positions.iter().map(|at| &*arrays[*at]).collect::<Vec<_>>();
        let (keys, values) = (pick(&self.key_positions), pick(&self.value_positions));
        let piece = Piece::of_arrays(&self.shape.table.schema, &keys, &values)?;
        self.piece_bytes += piece.memory_bytes();
        self.pieces.push(piece.into());
        let is_full =
            self.share.bytes_max(self.piece_bytes).is_some_and(|max| self.piece_bytes >= max);
        if is_full || self.pieces.len() == Place::PIECES_MAX {
            self.drain(false, go_on)?;
        }
        Ok(())
    }

    /// Like [`Load::sort`].
    pub fn sort(mut self, go_on: GoOn) -> Result<SortedLoad> {
        if !self.share.is_large {
            return self.sort_few();
        }
        self.drain(true, go_on)?;
        loop {
            let (writer, run) = self.open.take().expect("a large load has rows");
            if run.kind == FileKind::Segment && self.runs.is_empty() {
                let (summary, mut tombstones) = (writer.summary(), Counts::default());
                tombstones.add(Kind::Cell, Some(Cause::Null), summary.tombstones);
                tombstones.add(
                    Kind::Ttl,
                    None,
                    summary.rows * u64::from(self.shape.ttl_seconds > 0),
                );
                return Ok(SortedLoad::of_segment(writer.finish()?, tombstones, self.repeats));
            }
            self.runs.push(run.written_by(writer)?);
            self.merge_runs(go_on)?;
        }
    }

    fn sort_few(mut self) -> Result<SortedLoad> {
        let Base { timestamp, written_at: at } = Base::default();
        let life = Life::with_ttl(self.shape.ttl_seconds, at);
        let live = |column, value| Cell { column, path: &[], timestamp, life, value };
        let null = Deletion { timestamp, at, cause: Cause::Null };
        for piece in &self.pieces {
            for (row, key) in piece.keys.iter().enumerate() {
                let mut cells = Cells::from_elem(live(ColumnId::MARKER, Datum::Empty), 1);
                for (position, column) in self.shape.columns.iter().enumerate() {
                    cells.extend(match piece.values(position, column)?.get(row) {
                        Some(value) => Some(live(column.id, value)),
                        None => {
                            self.shape.nulls_delete.then(|| Cell::tombstone(column.id, &[], null))
                        }
                    });
                }
                self.small.put(key, &cells)?;
            }
        }
        self.small.sort()
    }

    fn core(&self) -> &Core {
        &self.small.core
    }

    fn begin_run(&mut self, kind: FileKind) -> Result<()> {
        if let Some((writer, run)) = self.open.take() {
            self.runs.push(run.written_by(writer)?);
        }
        let (directory, table) = (&self.core().directory, &self.shape.table);
        let writer = SegmentWriter::create_as(kind, directory, &table.schema, table.block_rows)?;
        self.open = Some((writer, Run::new(kind)));
        Ok(())
    }

    /// Writes out the pieces.
    fn drain(&mut self, is_last: bool, go_on: GoOn) -> Result<()> {
        let pieces: Arc<[_]> = std::mem::take(&mut self.pieces).into();
        self.piece_bytes = 0;
        let order = order::sort(&pieces);
        self.repeats += order.repeats;
        let Some(first) = order.places.first().map(|place| place.key(&pieces)) else {
            return Ok(());
        };
        match &self.open {
            Some((writer, _)) if writer.can_go_on_with(first) => {}
            // Likely to be the only one.
            None if is_last || order.was_sorted => self.begin_run(FileKind::Segment)?,
            _ => self.begin_run(FileKind::Run)?,
        }
        let (mut rest, block_rows) = (order.places.as_slice(), self.shape.table.block_rows);
        let next_job = || {
            let mut bytes = 0;
            let fits = |place: &&Place| {
                let fits = bytes < BLOCK_BYTES_MAX;
                bytes += pieces[place.piece()].row_bytes;
                fits
            };
            let places: Vec<_> = rest.iter().take(block_rows).take_while(fits).copied().collect();
            rest = &rest[places.len()..];
            Ok((!places.is_empty()).then(|| Job { pieces: pieces.clone(), places, bytes }))
        };
        self.write(next_job, go_on)
    }

    /// Merges the runs into a segment or, if they are too many, into fewer runs.
    fn merge_runs(&mut self, go_on: GoOn) -> Result<()> {
        let mut runs = std::mem::take(&mut self.runs);
        let block_bytes = runs.iter().map(|run| run.block_bytes).max().unwrap_or_default();
        let fan_in = (self.core().budget.sort_bytes / 2 / block_bytes.max(1)).clamp(2, FAN_IN_MAX);
        let kind = if runs.len() <= fan_in { FileKind::Segment } else { FileKind::Run };
        while !runs.is_empty() {
            let group: Vec<_> = runs.drain(..fan_in.min(runs.len())).collect();
            let mut merge = Merge::new(&self.core().directory, &group, &self.shape)?;
            self.begin_run(kind)?;
            self.write(|| merge.next_job(), go_on)?;
            self.repeats += merge.repeats;
        }
        Ok(())
    }

    fn write(
        &mut self,
        mut next_job: impl FnMut() -> Result<Option<Job>>,
        go_on: GoOn,
    ) -> Result<()> {
        // Enough for the workers to go on while this thread waits for a sync.
        let ahead_bytes = self.core().budget.sort_bytes / 16;
        let (shape, (writer, run)) = (&self.shape, self.open.as_mut().expect("a run has begun"));
        let sized_job = || {
            let Some(job) = go_on().and_then(|()| next_job())? else { return Ok(None) };
            let bytes = job.bytes;
            run.note(&job);
            Ok(Some((job, bytes)))
        };
        parallel::map_in_order(
            sized_job,
            ahead_bytes,
            |job| shape.pack(&job),
            |blocks| blocks.into_iter().try_for_each(|block| writer.push_block(block)),
        )
    }
}
