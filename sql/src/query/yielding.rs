//! Makes a query give way now and then, since only there can it be stopped.
//!
//! DataFusion yields at its leaves, but a join can work for hours on rows that it has read already.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use futures::StreamExt;

use super::step::{Plan, Step};

pub(super) const NAME: &str = "Yielding";
const TURN: Duration = Duration::from_millis(10);

/// On both sides of each operator that can return many more rows than it reads.
pub(super) fn around_joins(plan: Plan) -> Result<Plan> {
    let wrap = |plan| Ok(Transformed::yes(above(plan)));
    let multiplies =
        |name: &str| ["Join", "Unnest", "Recursive"].iter().any(|word| name.contains(word));
    plan.transform_up(|plan| match multiplies(plan.name()) {
        true => wrap(plan.map_children(wrap)?.data),
        false => Ok(Transformed::no(plan)),
    })
    .data()
}

pub(super) fn above(input: Plan) -> Plan {
    Arc::new(Step::new(NAME, input, |input, partition, task| {
        let (mut input, mut turn_began) = (input.execute(partition, task)?, None);
        let batches = futures::stream::poll_fn(move |context| {
            if turn_began.get_or_insert_with(Instant::now).elapsed() < TURN {
                return input.poll_next_unpin(context);
            }
            turn_began = None;
            context.waker().wake_by_ref();
            Poll::Pending
        });
        Ok(batches.boxed())
    }))
}
