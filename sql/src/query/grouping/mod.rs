//! A quicker first phase for `GROUP BY` on one column.
//!
//! It takes the place of DataFusion's partial aggregation and gives the same output, from the same
//! accumulators. Only finding each row's group is ours. DataFusion's final phase merges whatever
//! this emits, so it may emit a group many times, and it does when memory runs short.

mod ids;
pub(super) mod join;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties,
};
use futures::{StreamExt, TryStreamExt};

use self::ids::GroupIds;

/// With more groups than this to hash, hashing them twice costs more than it saves.
const HASHED_GROUPS_MAX: usize = 100_000;

/// Runs after all of DataFusion's own rules.
#[derive(Debug)]
pub(super) struct QuickGrouping;

impl PhysicalOptimizerRule for QuickGrouping {
    fn name(&self) -> &str {
        "quick_grouping"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let replaced = plan.transform_up(|plan| {
            Ok(match plan.downcast_ref::<AggregateExec>().filter(|aggregate| suits(aggregate)) {
                Some(aggregate) => {
                    let (input, replaced) =
                        (aggregate.input().clone(), Arc::new(aggregate.clone()));
                    Transformed::yes(Arc::new(GroupExec { input, replaced }) as _)
                }
                None => Transformed::no(plan),
            })
        });
        replaced.data()
    }
}

fn suits(aggregate: &AggregateExec) -> bool {
    *aggregate.mode() == AggregateMode::Partial
        && *aggregate.input_order_mode() == InputOrderMode::Linear
        && aggregate.limit_options().is_none()
        && aggregate.group_expr().is_single()
        && aggregate.group_expr().expr().len() == 1
        && GroupIds::supports(aggregate.schema().field(0).data_type())
        && aggregate.aggr_expr().iter().all(|function| {
            function.groups_accumulator_supported() && function.order_bys().is_empty()
        })
}

#[derive(Debug)]
struct GroupExec {
    input: Arc<dyn ExecutionPlan>,
    /// Says what to compute.
    replaced: Arc<AggregateExec>,
}

impl DisplayAs for GroupExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Quick").and_then(|()| self.replaced.fmt_as(format, f))
    }
}

impl ExecutionPlan for GroupExec {
    fn name(&self) -> &str {
        "QuickAggregateExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.replaced.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.remove(0), replaced: self.replaced.clone() }))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.replaced.apply_expressions(visit)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batch_rows = context.session_config().batch_size();
        let mut groups = Groups {
            accumulators: self
                .replaced
                .aggr_expr()
                .iter()
                .map(|function| function.create_groups_accumulator())
                .collect::<Result<_>>()?,
            spec: self.replaced.clone(),
            ids: GroupIds::default(),
            row_ids: Vec::new(),
            memory: MemoryConsumer::new("quick grouping")
                .with_can_spill(true)
                .register(context.memory_pool()),
            passes_rows_on: false,
        };
        let batches_then_end = self
            .input
            .execute(partition, context)?
            .map_ok(Some)
            .chain(futures::stream::iter([Ok(None)]));
        let output = batches_then_end.map(move |batch| {
            let emitted = match batch? {
                Some(batch) => groups.add(&batch)?,
                None => groups.emit()?,
            };
            let slices = emitted.into_iter().flat_map(move |all| {
                (0..all.num_rows())
                    .step_by(batch_rows)
                    .map(move |start| Ok(all.slice(start, batch_rows.min(all.num_rows() - start))))
            });
            Result::<_>::Ok(futures::stream::iter(slices))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), output.try_flatten())))
    }
}

struct Groups {
    spec: Arc<AggregateExec>,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    ids: GroupIds,
    row_ids: Vec<usize>,
    memory: MemoryReservation,
    /// Whether each row now goes on as a group of its own.
    passes_rows_on: bool,
}

impl Groups {
    fn add(&mut self, batch: &RecordBatch) -> Result<Option<RecordBatch>> {
        let evaluate =
            |expr: &Arc<dyn PhysicalExpr>| expr.evaluate(batch)?.into_array(batch.num_rows());
        let mut passed_on = vec![evaluate(&self.spec.group_expr().expr()[0].0)?];
        if !self.passes_rows_on {
            self.ids.assign(&passed_on[0], &mut self.row_ids)?;
        }
        for ((function, filter), accumulator) in
            self.spec.aggr_expr().iter().zip(self.spec.filter_expr()).zip(&mut self.accumulators)
        {
            let filter = filter.as_ref().map(evaluate).transpose()?;
            let filter = filter.as_ref().map(AsArray::as_boolean);
            // An argument may fail on the rows that the filter leaves out.
            let argument = |expr: &Arc<dyn PhysicalExpr>| match filter {
                Some(filter) => {
                    expr.evaluate_selection(batch, filter)?.into_array(batch.num_rows())
                }
                None => evaluate(expr),
            };
            let arguments =
                function.expressions().iter().map(argument).collect::<Result<Vec<ArrayRef>>>()?;
            match self.passes_rows_on {
                true => passed_on.extend(accumulator.convert_to_state(&arguments, filter)?),
                false => {
                    accumulator.update_batch(&arguments, &self.row_ids, filter, self.ids.len())?
                }
            }
        }
        if self.passes_rows_on {
            return Ok(Some(RecordBatch::try_new(self.spec.schema(), passed_on)?));
        }
        let bytes = self.ids.memory_bytes()
            + self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>();
        self.passes_rows_on =
            self.ids.hashed() > HASHED_GROUPS_MAX || self.memory.try_resize(bytes).is_err();
        if self.passes_rows_on { self.emit() } else { Ok(None) }
    }

    fn emit(&mut self) -> Result<Option<RecordBatch>> {
        let (ids, schema) = (std::mem::take(&mut self.ids), self.spec.schema());
        if ids.len() == 0 {
            return Ok(None);
        }
        let mut columns = vec![ids.into_keys(schema.field(0).data_type())?];
        for accumulator in &mut self.accumulators {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        self.memory.free();
        Ok(Some(RecordBatch::try_new(schema, columns)?))
    }
}
