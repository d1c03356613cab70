//! `system.tombstones`.

use std::ops::Range;

use barrow_engine::{
    Cause, FileId, Level, ServerTime, Snapshot, StoredTombstone, StoredTombstones, Table,
};
use futures::{Stream, stream};

use super::Rows;
use super::columns::View;
use crate::error::Result;
use crate::key_text;

/// Every cause that the views name.
pub(super) const CAUSES: [&str; 5] = ["delete", "null", "overwrite", "ttl", "view"];

/// `None` stands for a TTL that ran out.
pub(super) fn cause_name(table: &Table, cause: Option<Cause>) -> &'static str {
    if table.view.is_some() { "view" } else { cause.map_or("ttl", Cause::name) }
}

struct Row {
    segment: Option<FileId>,
    stored: StoredTombstone,
    purgeable_at: ServerTime,
}

impl Row {
    /// These parts of its key, which are a range if it is a span of this level.
    fn key_text(&self, table: &Table, parts: Range<usize>, level: Level) -> Option<String> {
        let range = &self.stored.range;
        match self.stored.level == Some(level) {
            true => Some(key_text::interval(&table.schema, range, parts)),
            false => key_text::text(&table.schema, &range.start, parts),
        }
    }
}

fn rows(snapshot: Snapshot) -> impl Stream<Item = Result<Vec<Row>>> {
    let retention = snapshot.table.retention();
    stream::iter(snapshot.stored_tombstones().map(move |found| {
        let StoredTombstones { segment, tombstones } = found?;
        let row = |stored: StoredTombstone| Row {
            segment,
            purgeable_at: retention.grace_ends_at(stored.tombstone.since),
            stored,
        };
        Ok(tombstones.into_iter().map(row).collect())
    }))
}

pub(super) fn tombstones() -> Box<dyn Rows> {
    View::of_each_table(|snapshot, _| rows(snapshot))
        .text("kind", |_, row| Some(row.stored.tombstone.kind.name().into()))
        .text("cause", |table, row| Some(cause_name(table, row.stored.tombstone.cause).into()))
        .text("partition_key", |table, row| {
            row.key_text(table, 0..table.schema.partition_parts, Level::Partitions).map(Into::into)
        })
        .text("clustering", |table, row| {
            let parts = table.schema.partition_parts..table.schema.key.len();
            row.key_text(table, parts, Level::Rows).map(Into::into)
        })
        .text("column_name", |table, row| {
            Some(table.schema.column(row.stored.tombstone.column?)?.name.as_str().into())
        })
        .time("deleted_at", |_, row| Some(row.stored.tombstone.since))
        .time("purgeable_at", |_, row| Some(row.purgeable_at))
        .text("segment", |_, row| Some(row.segment?.segment_name().into()))
        .finish()
}
