//! The one scan behind every read. It walks key ranges window by window, returns the live rows
//! of each as Arrow arrays, and counts the tombstones that it passes.

mod columns;
mod count;
mod hints;
mod memo;
mod point;
mod projection;
mod ranges;
mod row_builder;
mod window;

use std::sync::Arc;

use arrow::array::{BooleanArray, UInt32Array};
use arrow::compute::{FilterBuilder, take};

pub(crate) use hints::{Hint, Hints};
pub use projection::{Batch, Filter, Output, Projection, Pruner};

use self::memo::CachedWindow;
use self::ranges::{Part, Parts};
use self::window::{Blocks, Window, WindowRef};
use crate::error::Result;
use crate::key::{self, KeyRange};
use crate::schema::Schema;
use crate::snapshot::Snapshot;
use crate::sources::{Gathered, Purpose, Walk};
use crate::span::Span;
use crate::tally::Tally;

/// How many dead entries are worth a new hint, and how many are worth extending one.
const NEW_HINT_ENTRIES_MIN: usize = 64;
const LONGER_HINT_ENTRIES_MIN: usize = 4;

pub struct Scan {
    snapshot: Snapshot,
    projection: Arc<Projection>,
    /// Those not yet begun, with the next one last.
    parts: Parts,
    current: Option<(Part, Walk)>,
    reversed: bool,
    rows_wanted: Option<usize>,
    windows_read: u32,
    tally: Tally,
    live_rows: u64,
    dead_stretch: Option<DeadStretch>,
    pruner: Option<Box<dyn Pruner>>,
}

/// The dead keys crossed since the last live row.
struct DeadStretch {
    range: KeyRange,
    core: Option<KeyRange>,
    tally: Tally,
    entries_read: usize,
    hints_used: usize,
}

impl Scan {
    /// `ranges` are sorted and disjoint. Each holds whole partitions, or lies within the rows of one.
    pub fn new(
        snapshot: Snapshot,
        projection: Arc<Projection>,
        ranges: impl IntoIterator<Item = KeyRange>,
    ) -> Self {
        let parts = ranges::parts(ranges, snapshot.schema(), projection.reads_statics);
        Self::of_parts(snapshot, projection, parts)
    }

    /// The same as up to `count` scans in key order, whose rows and tallies add up to the one's.
    pub fn split(
        snapshot: &Snapshot,
        projection: &Arc<Projection>,
        ranges: Vec<KeyRange>,
        count: usize,
    ) -> Vec<Self> {
        let parts = ranges::parts(ranges, snapshot.schema(), projection.reads_statics);
        let splits = ranges::split(parts, &snapshot.sources, count);
        splits
            .into_iter()
            .map(|parts| Self::of_parts(snapshot.clone(), projection.clone(), parts))
            .collect()
    }

    fn of_parts(snapshot: Snapshot, projection: Arc<Projection>, mut parts: Parts) -> Self {
        parts.reverse();
        Self {
            snapshot,
            projection,
            parts,
            current: None,
            reversed: false,
            rows_wanted: None,
            windows_read: 0,
            tally: Tally::default(),
            live_rows: 0,
            dead_stretch: None,
            pruner: None,
        }
    }

    /// Sets the direction, and the number of rows after which both reading and counting stop.
    pub fn ordered(mut self, reversed: bool, limit: Option<usize>) -> Self {
        if reversed {
            self.parts.reverse();
        }
        (self.reversed, self.rows_wanted) = (reversed, limit);
        self
    }

    pub fn pruned_by(mut self, pruner: impl Pruner + 'static) -> Self {
        self.pruner = Some(Box::new(pruner));
        self
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// The tombstones passed so far.
    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// The live rows passed so far, whether or not the filter took them.
    pub fn live_rows(&self) -> u64 {
        self.live_rows
    }

    pub fn is_finished(&self) -> bool {
        self.rows_wanted == Some(0) || self.current.is_none() && self.parts.is_empty()
    }

    /// Does a bounded amount of work. The batch is often empty, which gives the caller the chance
    /// to check limits and cancel in a scan that meets only tombstones.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.is_finished() {
            return Ok(None);
        }
        let (part, mut walk) = match self.current.take() {
            Some(current) => current,
            None => self.begin_part()?,
        };
        let batch = self.step(&part, &mut walk)?;
        if self.rows_wanted == Some(0) {
            return Ok(Some(batch));
        }
        if walk.remaining.is_empty() {
            self.leave_hint();
            if self.reversed {
                self.count_pieces_across(&part.range.start, part.previous_end.as_ref())?;
            }
        } else {
            self.current = Some((part, walk));
        }
        Ok(Some(batch))
    }

    /// Reads to the end and returns the number of rows.
    pub(crate) fn count_rows(mut self) -> Result<u64> {
        let mut rows = 0;
        while let Some(batch) = self.next_batch()? {
            rows += batch.rows as u64;
        }
        Ok(rows)
    }

    fn begin_part(&mut self) -> Result<(Part, Walk)> {
        let part = self.parts.pop().expect("an unfinished scan has a part");
        if !self.reversed {
            self.count_pieces_across(&part.range.start, part.previous_end.as_ref())?;
        }
        let walk = Walk::new(part.range.clone(), self.reversed, Purpose::Read);
        Ok((part, walk))
    }

    fn count_pieces_across(
        &mut self,
        bound: &key::Key,
        counted_until: Option<&key::Key>,
    ) -> Result<()> {
        if self.snapshot.sources.has_spans() {
            self.tally.extend(
                &count::pieces_across(&self.snapshot.sources, bound, counted_until)?,
                self.reversed,
            );
        }
        Ok(())
    }

    fn step(&mut self, part: &Part, walk: &mut Walk) -> Result<Batch> {
        if let Some(key) = part.only_key(self.snapshot.schema()) {
            walk.pass(&part.range);
            let gathered = self.snapshot.sources.gather_key(key)?;
            let window = WindowRef::Own(Box::new(self.merge(&gathered, part)?));
            let blocks: Blocks = gathered.blocks.into_iter().map(|slice| slice.block).collect();
            return self.read(&window, &blocks);
        }

        let mut range = walk.remaining.clone();
        while let Some(hint) =
            self.snapshot.first_hint(&range, self.reversed, &self.projection.columns_read)
        {
            let is_reached = if self.reversed {
                range.end <= hint.range.end
            } else {
                hint.range.start <= range.start
            };
            if !is_reached {
                match self.reversed {
                    false => range.end.clone_from(&hint.core.start),
                    true => range.start.clone_from(&hint.core.end),
                }
                break;
            }
            self.pass_dead(&hint.range.intersection(&range), Some(&hint.core), &hint.tally)
                .hints_used += 1;
            walk.pass(&hint.range);
            range.clone_from(&walk.remaining);
            if range.is_empty() {
                return Ok(Batch::default());
            }
        }

        let (window, blocks, gathered) = self.next_window(part, walk, range)?;
        walk.pass(&window.range);
        if window.live_rows > 0 || window.has_live_static {
            self.leave_hint();
            return self.read(&window, &blocks);
        }
        let (core, entries) = match &gathered {
            Some(gathered) => {
                (window::extent_of(gathered)?, gathered.entry_count() + gathered.spans.len())
            }
            None => (Some(window.range.clone()), window.runs.len()),
        };
        let tally = window.tally(&blocks, self.snapshot.schema(), &self.projection.columns_read)?;
        self.pass_dead(&window.range, core.as_ref(), &tally).entries_read += entries;
        Ok(Batch::default())
    }

    /// Merges the window at the start of `range`, or finds it in the cache and gathers nothing.
    fn next_window(
        &mut self,
        part: &Part,
        walk: &mut Walk,
        mut range: KeyRange,
    ) -> Result<(WindowRef, Blocks, Option<Gathered>)> {
        let sources = &self.snapshot.sources;
        let blocks = walk.bound(sources, &mut range);
        // Start small when few rows are wanted, and grow while they fail to turn up.
        let growth = 1 << self.windows_read.saturating_sub(1).min(12);
        let limit = self
            .rows_wanted
            .map_or(usize::MAX, |rows| rows.saturating_mul(growth))
            .min(sources.window_keys);
        self.windows_read += 1;

        // What a static row shows depends on keys outside the window.
        let may_share =
            limit == sources.window_keys && !self.projection.has_statics && sources.is_committed();
        if may_share && let Some(cached) = CachedWindow::find(&self.snapshot, &range, self.reversed)
        {
            let blocks = cached.window.open_blocks(sources);
            return Ok((WindowRef::Cached(cached), blocks, None));
        }
        let gathered = walk.gather(sources, range.clone(), &blocks, limit)?;
        let window = self.merge(&gathered, part)?;
        let blocks = gathered.blocks.iter().map(|slice| slice.block.clone()).collect();
        // Where both ends are the query's own, no other query is likely to ask for the same.
        let window =
            if may_share && window.range != part.range && window.is_costly(sources.window_keys) {
                WindowRef::Cached(CachedWindow::new(&self.snapshot, range, self.reversed, window))
            } else {
                WindowRef::Own(Box::new(window))
            };
        Ok((window, blocks, Some(gathered)))
    }

    fn merge(&self, gathered: &Gathered, part: &Part) -> Result<Window> {
        let snapshot = &self.snapshot;
        let mut window =
            Window::merge(gathered, snapshot.schema(), self.projection.has_statics, snapshot.now)?;
        if window.has_live_static {
            let blocks: Blocks = gathered.blocks.iter().map(|slice| slice.block.clone()).collect();
            window.settle_static_rows(&blocks, !part.is_static_only, |rest| {
                snapshot.has_rows_in(rest)
            })?;
        }
        Ok(window)
    }

    /// Returns the rows of a window that pass the filter and the limit, and counts up to the last.
    fn read(&mut self, window: &WindowRef, blocks: &Blocks) -> Result<Batch> {
        let Projection { outputs, columns_read, .. } = &*self.projection;
        let is_new = self.projection.filter.is_some() && window.arrays.lock().is_empty();
        let selection = self.select(window, blocks)?;
        let selected = selection.as_ref().map_or(window.live_rows, BooleanArray::true_count);
        let rows = self.rows_wanted.map_or(selected, |wanted| wanted.min(selected));
        self.rows_wanted = self.rows_wanted.map(|wanted| wanted - rows);

        let mut columns = match selection.as_ref().filter(|_| selected < window.live_rows) {
            _ if rows == 0 || outputs.is_empty() => Vec::new(),
            None => window.columns(blocks, &self.snapshot, outputs)?,
            // Whole columns pay only if the window is read again, and a write's own scan ends it.
            Some(selection)
                if is_new && window.is_worth_picking(self.snapshot.schema(), outputs, selected) =>
            {
                window.few_rows(blocks, &self.snapshot, outputs, selection.values())?
            }
            Some(selection) => {
                let columns = window.columns(blocks, &self.snapshot, outputs)?;
                let builder = FilterBuilder::new(selection);
                let predicate =
                    if columns.len() > 1 { builder.optimize() } else { builder }.build();
                columns.iter().map(|column| predicate.filter(column)).collect::<Result<_, _>>()?
            }
        };
        if self.reversed && selected > 1 {
            let backwards: UInt32Array = (0..selected as u32).rev().take(rows).collect();
            columns = columns
                .iter()
                .map(|column| take(column, &backwards, None))
                .collect::<Result<_, _>>()?;
        } else if rows < selected {
            columns.iter_mut().for_each(|column| *column = column.slice(0, rows));
        }

        let schema = self.snapshot.schema();
        if self.rows_wanted != Some(0) {
            self.live_rows += window.live_rows as u64;
            self.tally.extend(&window.tally(blocks, schema, columns_read)?, self.reversed);
            return Ok(Batch { columns, rows });
        }
        let nth_selected = if self.reversed { selected - rows } else { rows - 1 };
        let last_row =
            selection.and_then(|selection| selection.values().set_indices().nth(nth_selected));
        let last_row = last_row.unwrap_or(nth_selected);
        let (last_key, mut passed) = (window.live_key(blocks, last_row)?, window.range.clone());
        match self.reversed {
            false => passed.end = key::after(last_key),
            true => passed.start = last_key.into(),
        }
        self.live_rows +=
            if self.reversed { window.live_rows - last_row } else { last_row + 1 } as u64;
        self.tally
            .extend(&window.tally_within(blocks, schema, columns_read, &passed)?, self.reversed);
        if self.reversed {
            self.count_pieces_across(&passed.start, None)?;
        }
        Ok(Batch { columns, rows })
    }

    /// Which live rows the filter takes, without nulls; nothing if there is no filter.
    fn select(&self, window: &WindowRef, blocks: &Blocks) -> Result<Option<BooleanArray>> {
        if window.live_rows == 0 {
            return Ok(None);
        }
        let bounds_of = |column| window.bounds(blocks, self.snapshot.schema(), column);
        if self.pruner.as_ref().is_some_and(|pruner| !pruner.may_match(&bounds_of)) {
            return Ok(Some(arrow::buffer::BooleanBuffer::new_unset(window.live_rows).into()));
        }
        let Some(filter) = &self.projection.filter else { return Ok(None) };
        let columns = window.columns(blocks, &self.snapshot, filter.inputs())?;
        Ok(Some(filter.select(Batch { columns, rows: window.live_rows })?))
    }

    fn pass_dead(
        &mut self,
        range: &KeyRange,
        core: Option<&KeyRange>,
        tally: &Tally,
    ) -> &mut DeadStretch {
        self.tally.extend(tally, self.reversed);
        let stretch = self.dead_stretch.get_or_insert_with(|| DeadStretch {
            range: range.clone(),
            core: None,
            tally: Tally::default(),
            entries_read: 0,
            hints_used: 0,
        });
        stretch.range.widen_to(range);
        if let Some(core) = core {
            stretch.core.get_or_insert_with(|| core.clone()).widen_to(core);
        }
        stretch.tally.extend(tally, self.reversed);
        stretch
    }

    fn leave_hint(&mut self) {
        let Some(DeadStretch { range, core: Some(core), tally, entries_read, hints_used }) =
            self.dead_stretch.take()
        else {
            return;
        };
        let is_worthwhile = match hints_used {
            0 => entries_read >= NEW_HINT_ENTRIES_MIN.min(self.snapshot.sources.window_keys),
            1 => entries_read >= LONGER_HINT_ENTRIES_MIN,
            _ => true,
        };
        if is_worthwhile {
            let hint = Hint { range, core, tally, seq: self.snapshot.seq, time: self.snapshot.now };
            self.snapshot.leave_hint(hint, &self.projection.columns_read);
        }
    }
}

impl Drop for Scan {
    /// A scan that was aborted among tombstones still spares the next one the way there.
    fn drop(&mut self) {
        self.leave_hint();
    }
}

/// The tally of a stretch that holds this piece alone.
pub(crate) fn tally_of(piece: &Span, schema: &Schema) -> Tally {
    let mut tally = Tally::default();
    count::count_piece(&mut tally, piece, schema);
    tally
}
