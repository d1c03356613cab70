//! Merges some sources into one new segment, and what they hide into one new history file.

use super::purge::Purge;
use crate::cell::Cells;
use crate::changes::NewSegment;
use crate::chunk_file::UnlistedFile;
use crate::engine::Core;
use crate::error::Result;
use crate::history::{Archive, Archived};
use crate::key::KeyRange;
use crate::reconcile::reconcile_noting;
use crate::row::Base;
use crate::segment::{SegmentEntry, SegmentWriter};
use crate::snapshot::Snapshot;
use crate::sources::{Gathered, Purpose, Sources, Walk};
use crate::span::{Covers, Level, Span};
use crate::switch::FileChange;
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
    archive: Archive,
    /// By level, the piece that may go on in the next window. Only whole pieces are purged.
    open_pieces: [Option<Span>; Level::COUNT],
    outcome: Outcome,
    max_purged: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Rewritten {
    pub change: FileChange,
    pub outcome: Outcome,
    /// The highest timestamp of anything purged.
    pub max_purged: Option<Timestamp>,
}

impl<'a> Rewrite<'a> {
    pub fn new(
        core: &'a Core,
        snapshot: &'a Snapshot,
        sources: &'a Sources,
        purge: Option<&'a Purge>,
        archive: Archive,
    ) -> Result<Self> {
        let table = &*snapshot.table;
        Ok(Self {
            core,
            table,
            sources,
            purge,
            now: snapshot.now,
            segment: SegmentWriter::create(&core.directory, &table.schema, table.block_rows)?,
            archive,
            open_pieces: Default::default(),
            outcome: Outcome::default(),
            max_purged: None,
        })
    }

    /// `go_on` is asked between windows.
    pub fn run(mut self, go_on: impl Fn() -> Result<()>) -> Result<Rewritten> {
        for view in &self.sources.memtables {
            let mut covered = view.spans_as_written();
            covered.retain(|span| !view.keeps_whole(span));
            self.archive.drop_spans(covered)?;
        }
        let mut walk = Walk::new(KeyRange::all(), false, Purpose::Rewrite);
        while let Some(gathered) = walk.next_window(self.sources)? {
            go_on()?;
            self.archive.enter(&gathered);
            let covers = Covers::new(&gathered.spans, &gathered.range);
            self.copy_spans(&gathered, &covers)?;
            gathered.for_each_row(|key, cells| self.copy_row(key, cells, &covers))?;
        }
        for piece in std::mem::take(&mut self.open_pieces).into_iter().flatten() {
            self.close_piece(piece)?;
        }
        let Archived { history, forgotten_through, supersedes_since } = self.archive.finish()?;
        let open = |file: UnlistedFile| {
            let entry =
                SegmentEntry { id: file.id, time_offset: Base::default(), supersedes_since };
            NewSegment::open_as(self.core, self.table, file, entry)
        };
        let segments = self.segment.finish()?.into_iter().map(open).collect::<Result<_>>()?;
        let change = FileChange { segments, history, forgotten_through, ..FileChange::default() };
        Ok(Rewritten { change, outcome: self.outcome, max_purged: self.max_purged })
    }

    fn copy_row(&mut self, key: &[u8], cells: &mut Cells, covers: &Covers) -> Result<()> {
        let schema = &*self.sources.schema;
        let mut dropped = Cells::new();
        reconcile_noting(cells, covers.at(key), schema, |losers, _| {
            dropped.extend_from_slice(losers);
        });
        if !dropped.is_empty() {
            self.archive.drop_cells(key, cells, &dropped)?;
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
        let covered = gathered.clipped_spans().filter(|span| !covers.keeps_whole(span));
        self.archive.drop_spans(covered.collect())?;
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
