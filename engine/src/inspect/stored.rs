//! The tombstones that a table stores, source by source and without merging them.

use std::sync::Arc;

use crate::directory::FileId;
use crate::error::Result;
use crate::key::KeyRange;
use crate::reconcile::reconcile;
use crate::snapshot::Snapshot;
use crate::sources::{Purpose, Sources, Walk};
use crate::span::{Covers, Level};
use crate::tally::{self, Tombstone};
use crate::time::ServerTime;

pub struct StoredTombstone {
    /// For a tombstone in a row, the range of that key alone.
    pub range: KeyRange,
    /// `None` for a tombstone in a row.
    pub level: Option<Level>,
    pub tombstone: Tombstone,
}

/// The tombstones of one window of one source.
pub struct StoredTombstones {
    /// `None` for a memtable.
    pub segment: Option<FileId>,
    pub tombstones: Vec<StoredTombstone>,
}

impl Snapshot {
    pub fn stored_tombstones(
        &self,
    ) -> impl Iterator<Item = Result<StoredTombstones>> + Send + use<> {
        let (table, now) = (&*self.table, self.now);
        let memtables = self
            .sources
            .memtables
            .iter()
            .map(|view| (None, Sources::of_memtable(table, view.clone())));
        let segments = (self.sources.segments.iter())
            .filter(|segment| segment.summary.has_tombstones_at(now))
            .map(|segment| {
                (Some(segment.entry.id), Sources::of_segments(table, Arc::new([segment.clone()])))
            });
        memtables.chain(segments).collect::<Vec<_>>().into_iter().flat_map(
            move |(segment, source)| {
                let mut walk = Walk::new(KeyRange::all(), false, Purpose::Rewrite);
                std::iter::from_fn(move || next_tombstones(&mut walk, &source, now).transpose())
                    .map(move |tombstones| {
                        Ok(StoredTombstones { segment, tombstones: tombstones? })
                    })
            },
        )
    }
}

fn next_tombstones(
    walk: &mut Walk,
    source: &Sources,
    now: ServerTime,
) -> Result<Option<Vec<StoredTombstone>>> {
    let Some(mut gathered) = walk.next_window(source)? else { return Ok(None) };
    let covers = Covers::new(&gathered.spans, &gathered.range);
    let mut found = Vec::new();
    for piece in covers.pieces.iter().filter(|piece| gathered.range.contains(&piece.range.start)) {
        let (kind, deletion) = (piece.level.kind(), piece.deletion);
        let tombstone =
            Tombstone { kind, cause: Some(deletion.cause), column: None, since: deletion.at };
        found.push(StoredTombstone {
            range: piece.range.clone(),
            level: Some(piece.level),
            tombstone,
        });
    }
    gathered.blocks.retain(|slice| slice.block.info().summary.has_tombstones_at(now));
    gathered.for_each_row(|key, cells| {
        reconcile(cells, covers.at(key), &source.schema);
        let tombstones =
            tally::tombstones_of(&source.schema, cells, source.schema.is_static_key(key), now);
        found.extend(tombstones.map(|tombstone| StoredTombstone {
            range: KeyRange::only(key),
            level: None,
            tombstone,
        }));
        Ok(())
    })?;
    found.sort_by(|left, right| left.range.start.cmp(&right.range.start));
    Ok(Some(found))
}
