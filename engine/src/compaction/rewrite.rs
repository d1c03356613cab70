//! Merges some sources into one new segment, and what they hide into one new history file.

use super::purge::Purge;
use crate::catalog::FileChange;
use crate::cell::Cells;
use crate::changes::NewSegment;
use crate::engine::Core;
use crate::error::Result;
use crate::history::{Hidden, HistoryWriter};
use crate::key::KeyRange;
use crate::reconcile::reconcile_with_history;
use crate::row::Base;
use crate::segment::SegmentWriter;
use crate::sources::{Gathered, Purpose, Sources, Walk};
use crate::span::{Covers, Level, Span};
use crate::table::Table;
use crate::tally::Counts;
use crate::time::{ServerTime, Timestamp};

/// What became of the tombstones.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    pub purged: Counts,
    pub kept: Counts,
}

pub(super) struct Rewrite<'a> {
    core: &'a Core,
    table: &'a Table,
    sources: &'a Sources,
    purge: Option<&'a Purge>,
    now: ServerTime,
    segment: SegmentWriter,
    history: HistoryWriter,
    /// What was hidden at or before this time is not kept.
    forget_through: ServerTime,
    /// By level, the piece that may go on in the next window. Only whole pieces are purged.
    open_pieces: [Option<Span>; Level::COUNT],
    outcome: Outcome,
    max_purged: Option<Timestamp>,
}

pub(super) struct Rewritten {
    pub change: FileChange,
    pub outcome: Outcome,
    /// The highest timestamp of anything purged.
    pub max_purged: Option<Timestamp>,
}

impl<'a> Rewrite<'a> {
    pub fn new(
        core: &'a Core,
        table: &'a Table,
        sources: &'a Sources,
        purge: Option<&'a Purge>,
        now: ServerTime,
    ) -> Result<Self> {
        Ok(Self {
            core,
            table,
            sources,
            purge,
            now,
            segment: SegmentWriter::create(&core.directory, &table.schema, table.block_rows)?,
            history: HistoryWriter::new(&core.directory),
            forget_through: super::history_horizon(&table.options(), now),
            open_pieces: Default::default(),
            outcome: Outcome::default(),
            max_purged: None,
        })
    }

    /// `go_on` is asked between windows.
    pub fn run(mut self, go_on: impl Fn() -> Result<()>) -> Result<Rewritten> {
        let mut walk = Walk::new(KeyRange::all(), false, Purpose::Rewrite);
        while let Some(gathered) = walk.next_window(self.sources)? {
            go_on()?;
            let covers = Covers::new(&gathered.spans, &gathered.range);
            self.copy_spans(&gathered, &covers)?;
            gathered.for_each_row(|key, cells| self.copy_row(key, cells, &covers))?;
        }
        for piece in std::mem::take(&mut self.open_pieces).into_iter().flatten() {
            self.close_piece(piece)?;
        }
        let open = |file| NewSegment::open(self.core, self.table, file, Base::default());
        let segments = self.segment.finish()?.into_iter().map(open).collect::<Result<_>>()?;
        let changes_reads = self.max_purged.is_some();
        let change = FileChange {
            segments,
            history: self.history.finish()?,
            changes_reads,
            ..FileChange::default()
        };
        Ok(Rewritten { change, outcome: self.outcome, max_purged: self.max_purged })
    }

    pub fn hide(&mut self, hidden: &Hidden, hidden_at: ServerTime) -> Result<()> {
        if hidden_at > self.forget_through { self.history.push(hidden, hidden_at) } else { Ok(()) }
    }

    fn copy_row(&mut self, key: &[u8], cells: &mut Cells, covers: &Covers) -> Result<()> {
        let schema = &*self.sources.schema;
        let mut hidden = Vec::new();
        reconcile_with_history(cells, covers.at(key), schema, |cell, hidden_at| {
            hidden.push((hidden_at, *cell))
        });
        hidden.sort_by_key(|(hidden_at, _)| *hidden_at);
        for group in hidden.chunk_by(|left, right| left.0 == right.0) {
            let cells: Cells = group.iter().map(|(_, cell)| *cell).collect();
            self.hide(&Hidden::Cells { key, cells: &cells }, group[0].0)?;
        }

        if cells.iter().any(|cell| !cell.is_live(self.now)) {
            let is_static = schema.is_static_key(key);
            if let Some(purge) = self.purge {
                let purged = purge.take_from_row(key, cells)?;
                self.max_purged =
                    self.max_purged.max(purged.iter().map(|cell| cell.timestamp).max());
                self.outcome.purged.add_row(schema, &purged, is_static, self.now);
            }
            self.outcome.kept.add_row(schema, cells, is_static, self.now);
        }
        if cells.is_empty() { Ok(()) } else { self.segment.push_row(key, cells) }
    }

    fn copy_spans(&mut self, gathered: &Gathered, covers: &Covers) -> Result<()> {
        let clip = |span: &Span| Span { range: span.range.intersection(&gathered.range), ..*span };
        for span in gathered.spans.iter().map(clip).filter(|span| !span.range.is_empty()) {
            if !covers.keeps_whole(&span) {
                self.hide(&Hidden::Span(&span), span.deletion.at)?;
            }
        }
        for piece in covers.pieces.iter().map(clip) {
            let open = &mut self.open_pieces[piece.level as usize];
            if !open.as_mut().is_some_and(|open| open.fuse(&piece))
                && let Some(closed) = open.replace(piece)
            {
                self.close_piece(closed)?;
            }
        }
        Ok(())
    }

    fn close_piece(&mut self, piece: Span) -> Result<()> {
        let (kind, cause) = (piece.level.kind(), Some(piece.deletion.cause));
        if self.purge.map_or(Ok(false), |purge| purge.allows_span(&piece))? {
            self.max_purged = self.max_purged.max(Some(piece.deletion.timestamp));
            self.outcome.purged.add(kind, cause, 1);
            return Ok(());
        }
        self.outcome.kept.add(kind, cause, 1);
        self.segment.push_span(piece)
    }
}
