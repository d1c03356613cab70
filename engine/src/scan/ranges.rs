//! The key ranges of a scan, and how they are shared out among threads.

use smallvec::SmallVec;

use crate::key::{Key, KeyRange};
use crate::schema::Schema;
use crate::sources::Sources;

#[derive(Clone, Debug)]
pub(super) struct Part {
    pub range: KeyRange,
    /// Where the part before it ends, in this scan or in the one that has the split before.
    pub previous_end: Option<Key>,
    /// The static row of a slice: it counts, but is no row of the result.
    pub is_static_only: bool,
}

impl Part {
    /// The key, if the range can hold no other.
    pub fn only_key(&self, schema: &Schema) -> Option<&[u8]> {
        let KeyRange { start, end } = &self.range;
        let is_one_prefix = end.len() == start.len() + 1 && end.starts_with(start);
        (is_one_prefix && (self.is_static_only || schema.bound_shape(start).0 == schema.key.len()))
            .then_some(start)
    }
}

pub(super) type Parts = SmallVec<[Part; 1]>;

fn push(parts: &mut Parts, range: KeyRange, is_static_only: bool) {
    let previous_end = parts.last().map(|part| part.range.end.clone());
    parts.push(Part { range, previous_end, is_static_only });
}

/// `ranges` are sorted and disjoint. Each holds whole partitions, or lies within the rows of one.
pub(super) fn parts(
    ranges: impl IntoIterator<Item = KeyRange>,
    schema: &Schema,
    reads_statics: bool,
) -> Parts {
    let mut parts = Parts::new();
    for range in ranges.into_iter().filter(|range| !range.is_empty()) {
        if reads_statics {
            let partition = schema.partition_of(&range.start);
            let is_slice = schema.bound_shape(partition).0 == schema.partition_parts
                && KeyRange::below(partition).includes(&range);
            if is_slice && parts.last().is_none_or(|last| *last.range.end <= *partition) {
                push(&mut parts, KeyRange::only(partition), true);
            }
        }
        push(&mut parts, range, false);
    }
    parts
}

/// Cuts `parts` at block boundaries into at most `count` groups of about equal size.
pub(super) fn split(parts: Parts, sources: &Sources, count: usize) -> Vec<Parts> {
    let Some(largest) = sources.segments.iter().max_by_key(|segment| segment.blocks.len()) else {
        return vec![parts];
    };
    let mut blocks: Vec<usize> =
        parts.iter().flat_map(|part| largest.blocks_in(&part.range)).collect();
    blocks.dedup();
    let per_split = blocks.len().div_ceil(count).max(2);
    // Windows end where blocks do, so a cut there leaves the windows as one scan would have them.
    let cuts = blocks
        .chunks_exact(per_split)
        .map(|blocks| &largest.blocks[blocks[per_split - 1]].range.end);
    let mut cuts = cuts.take(count - 1).peekable();

    let (mut splits, mut current) = (Vec::new(), Parts::new());
    for mut part in parts {
        while let Some(cut) = cuts.next_if(|cut| **cut < part.range.end) {
            if *cut > part.range.start {
                let range = KeyRange {
                    start: std::mem::replace(&mut part.range.start, cut.clone()),
                    end: cut.clone(),
                };
                current.push(Part {
                    range,
                    previous_end: part.previous_end.replace(cut.clone()),
                    ..part
                });
            }
            splits.extend((!current.is_empty()).then(|| std::mem::take(&mut current)));
        }
        current.push(part);
    }
    splits.push(current);
    splits
}
