//! Which commits a node has.
//!
//! Each node numbers the commits that it accepts. If this node's marks include a peer's, it has
//! every write that the peer has acknowledged, and a read need compare no data at all.
//!
//! Marks are kept in memory alone. A node that restarts has only one new number of its own, as a
//! name for whatever its disk holds. Nobody else gets that number, and it gets no earlier one, but
//! by pulling everything. Until then, reads on both sides compare digests.

use std::collections::BTreeMap;

use barrow_engine::TableId;
use serde::{Deserialize, Serialize};

use crate::message::NodeId;

/// By origin, sorted runs of numbers that do not touch, each as its first and its last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Marks(BTreeMap<NodeId, Vec<(u64, u64)>>);

impl Marks {
    pub fn add(&mut self, origin: NodeId, (mut first, mut last): (u64, u64)) {
        let runs = self.0.entry(origin).or_default();
        let start = runs.partition_point(|run| run.1 + 1 < first);
        let end = runs.partition_point(|run| run.0 <= last + 1);
        if start < end {
            (first, last) = (first.min(runs[start].0), last.max(runs[end - 1].1));
        }
        runs.splice(start..end, [(first, last)]);
    }

    fn runs(&self) -> impl Iterator<Item = (NodeId, (u64, u64))> {
        self.0.iter().flat_map(|(origin, runs)| runs.iter().map(|run| (*origin, *run)))
    }

    pub fn merge(&mut self, other: &Self) {
        other.runs().for_each(|(origin, run)| self.add(origin, run));
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.runs().all(|(origin, (first, last))| {
            let runs = self.0.get(&origin).map_or(&[][..], Vec::as_slice);
            let next = runs.get(runs.partition_point(|run| run.1 < last));
            next.is_some_and(|run| run.0 <= first)
        })
    }
}

#[derive(Default)]
pub(crate) struct Holdings {
    /// Those of other nodes are durable and visible here.
    pub marks: Marks,
    /// Large commits that are on their way in.
    pub arriving: Vec<Arrival>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Arrival {
    pub origin: NodeId,
    pub number: u64,
    pub tables: Vec<TableId>,
}

impl Holdings {
    /// Whether all these are here or arriving.
    pub fn covers(&self, other: &Marks) -> bool {
        if self.arriving.is_empty() {
            return self.marks.includes(other);
        }
        let mut expected = self.marks.clone();
        self.arriving.iter().for_each(|it| expected.add(it.origin, (it.number, it.number)));
        expected.includes(other)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn random(rng: &mut StdRng) -> (Marks, BTreeSet<(NodeId, u64)>) {
        let (mut marks, mut model) = (Marks::default(), BTreeSet::new());
        for _ in 0..rng.random_range(0..12) {
            let (origin, first) = (rng.random_range(0..2), rng.random_range(0..12));
            let last = first + rng.random_range(0..3);
            marks.add(origin, (first, last));
            model.extend((first..=last).map(|number| (origin, number)));
        }
        (marks, model)
    }

    #[test]
    fn marks_are_sets_of_numbers() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..5000 {
            let ((mut left, mut left_model), (right, right_model)) =
                (random(&mut rng), random(&mut rng));
            let (third, third_model) = random(&mut rng);
            assert_eq!(left.includes(&right), left_model.is_superset(&right_model));
            left.merge(&right);
            left_model.extend(right_model);
            assert_eq!(left.includes(&third), left_model.is_superset(&third_model));
        }
    }
}
