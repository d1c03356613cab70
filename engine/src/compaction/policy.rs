//! When to compact what.

use std::sync::Arc;

use crate::directory::FileId;
use crate::schema::TableOptions;
use crate::segment::Segment;
use crate::table::Files;
use crate::time::ServerTime;

/// This many segments of a similar size become one, so each row is rewritten once for every
/// fourfold growth of its table.
const TIER_SEGMENTS: usize = 4;
const TIER_SIZE_RATIO: u64 = 3;
const SMALLEST_TIER_BYTES: u64 = 64 << 10;
/// Deletes against this share of the largest segment make it worth rewriting.
const DELETED_PERCENT: u64 = 20;

fn ids(segments: &[&Arc<Segment>]) -> Vec<FileId> {
    segments.iter().map(|segment| segment.entry.id).collect()
}

/// The segments to merge because of a dropped column, their sizes or their tombstones' density.
pub(super) fn by_shape(files: &Files) -> Option<Vec<FileId>> {
    if let Some(segment) = files.segments.iter().find(|segment| segment.has_dropped_columns) {
        return Some(ids(&[segment]));
    }
    let size = |segment: &Segment| segment.file.size_bytes.max(SMALLEST_TIER_BYTES);
    let mut segments: Vec<_> = files.segments.iter().collect();
    segments.sort_by_key(|segment| segment.file.size_bytes);
    let (largest, others) = segments.split_last()?;

    let deletes: u64 = others.iter().map(|segment| segment.summary.deletes).sum();
    let stored = largest.summary.entries.max(largest.summary.deletes).max(SMALLEST_TIER_BYTES);
    if deletes * 100 >= stored * DELETED_PERCENT {
        return Some(ids(&segments));
    }
    let mut tiers = (0..segments.len()).map(|first| {
        let rest = &segments[first..];
        &rest[..rest.partition_point(|segment| size(segment) <= size(rest[0]) * TIER_SIZE_RATIO)]
    });
    tiers.find(|tier| tier.len() >= TIER_SEGMENTS).map(ids)
}

/// Whether something has used up half the time it may stay after grace. Waiting that long lets
/// one compaction purge much, and leaves the other half for it to finish.
pub(super) fn deadline_is_near(
    files: &Files,
    options: &TableOptions,
    last_time: ServerTime,
    now: ServerTime,
) -> bool {
    let patience_seconds = options.purge_deadline_seconds / 2;
    let summaries = files.segments.iter().map(|segment| &segment.summary);
    let stored = summaries.map(|summary| summary.first_expiry.min(summary.first_deletion));
    let oldest = stored.chain(files.history.iter().map(|file| file.first_hidden_at)).min();
    oldest.is_some_and(|oldest| options.grace_ends_at(oldest).plus_seconds(patience_seconds) <= now)
        && last_time.plus_seconds((patience_seconds / 2).max(1)) <= now
}
