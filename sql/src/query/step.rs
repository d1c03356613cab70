//! A node of a physical plan that passes its input's rows on, in a way of its own.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::BoxStream;

pub(super) type Plan = Arc<dyn ExecutionPlan>;
pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;
type Run = dyn Fn(&Plan, usize, Arc<TaskContext>) -> Result<Batches> + Send + Sync;

#[derive(Clone)]
pub(super) struct Step {
    name: &'static str,
    input: Plan,
    pub properties: Arc<PlanProperties>,
    run: Arc<Run>,
}

impl Step {
    /// `run` is given the input, and the partition to return.
    pub fn new(
        name: &'static str,
        input: Plan,
        run: impl Fn(&Plan, usize, Arc<TaskContext>) -> Result<Batches> + Send + Sync + 'static,
    ) -> Self {
        Self { name, properties: input.properties().clone(), input, run: Arc::new(run) }
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl DisplayAs for Step {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl ExecutionPlan for Step {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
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
        let batches = (self.run)(&self.input, partition, task)?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
