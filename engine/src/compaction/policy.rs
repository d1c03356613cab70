//! Which segments to merge so that reads stay quick.

use std::sync::Arc;

use super::deadline;
use crate::directory::FileId;
use crate::schema::TableOptions;
use crate::segment::Segment;
use crate::table::Files;

const TIER_SIZE_RATIO: u64 = 3;
const SMALLEST_TIER_BYTES: u64 = 64 << 10;
/// Deletes against this share of the largest segment make it worth rewriting.
const DELETED_PERCENT: u64 = 20;
/// Every read pays for each segment that is left alone.
const LEFT_TO_EXPIRE_MAX: usize = 12;

fn ids(segments: &[&Arc<Segment>]) -> Vec<FileId> {
    segments.iter().map(|segment| segment.entry.id).collect()
}

/// The segments to merge because of a dropped column, their sizes or their tombstones' density.
///
/// `tier_segments` of a similar size become one, so each row is rewritten once whenever its table
/// has grown by that factor.
pub(super) fn by_shape(
    files: &Files,
    options: &TableOptions,
    tier_segments: usize,
) -> Option<Vec<FileId>> {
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
    leave_to_expire(&mut segments, options, tier_segments);
    segments.sort_by_key(|segment| segment.file.size_bytes);
    let mut tiers = (0..segments.len()).map(|first| {
        let rest = &segments[first..];
        &rest[..rest.partition_point(|segment| size(segment) <= size(rest[0]) * TIER_SIZE_RATIO)]
    });
    tiers.find(|tier| tier.len() >= tier_segments).map(ids)
}

/// Leaves out segments that will be dropped whole, if merging a tier of them would end that.
fn leave_to_expire(
    segments: &mut Vec<&Arc<Segment>>,
    options: &TableOptions,
    tier_segments: usize,
) {
    let seconds = options.purge_deadline_seconds / (2 * tier_segments as u32);
    let mut left = 0..LEFT_TO_EXPIRE_MAX;
    segments.sort_by_key(|segment| segment.summary.last_end());
    segments.retain(|segment| {
        let summary = &segment.summary;
        let is_wide = summary.first_end().plus_seconds(seconds) < summary.last_end();
        !(is_wide && deadline::expires_whole(options, summary) && left.next().is_some())
    });
}
