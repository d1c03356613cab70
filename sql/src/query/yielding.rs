//! Makes a query give way now and then, since only there can it be stopped.
//!
//! DataFusion yields at its leaves, but a join can work for hours on rows that it has read already.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;

const TURN: Duration = Duration::from_millis(10);

#[derive(Debug)]
struct Yielding(Arc<dyn ExecutionPlan>);

/// On both sides of each operator that can return many more rows than it reads.
pub(super) fn around_joins(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let wrap = |plan| Ok(Transformed::yes(Arc::new(Yielding(plan)) as Arc<dyn ExecutionPlan>));
    let multiplies =
        |name: &str| ["Join", "Unnest", "Recursive"].iter().any(|word| name.contains(word));
    plan.transform_up(|plan| match multiplies(plan.name()) {
        true => wrap(plan.map_children(wrap)?.data),
        false => Ok(Transformed::no(plan)),
    })
    .data()
}

impl DisplayAs for Yielding {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Yielding {
    fn name(&self) -> &str {
        "Yielding"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (mut input, mut turn_began) = (self.0.execute(partition, task)?, None);
        let batches = futures::stream::poll_fn(move |context| {
            if turn_began.get_or_insert_with(Instant::now).elapsed() < TURN {
                return input.poll_next_unpin(context);
            }
            turn_began = None;
            context.waker().wake_by_ref();
            Poll::Pending
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
