//! Nodes of a physical plan that hold or make more than DataFusion counts.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;

use super::sizes::bytes_of;
use crate::query::step::{Plan, Step};

/// Constants are repeated for each row of a batch, which is cut to keep that below this.
const REPEATED_BYTES_MAX: usize = 8 << 20;
const SHORT_CONSTANTS_BYTES_MAX: usize = 1 << 10;

pub(in crate::query) fn count_in(plan: Plan, task: &TaskContext) -> Result<Plan> {
    let count = |plan: Plan| match plan.downcast_ref::<ProjectionExec>().map(constant_bytes) {
        Some(bytes) if bytes > SHORT_CONSTANTS_BYTES_MAX => {
            let rows = (REPEATED_BYTES_MAX / bytes).max(1);
            plan.map_children(|input| Ok(Transformed::yes(in_batches_of(rows, input))))
        }
        _ if plan.name().contains("WindowAgg") => counted_window(plan, task).map(Transformed::yes),
        _ => Ok(Transformed::no(plan)),
    };
    // What is below that is sent to workers, which know none of these steps.
    let stay_local = |plan: Plan| {
        let is_sent = plan.name() == "DistributedExec";
        let next = if is_sent { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue };
        Ok(Transformed::new(plan, false, next))
    };
    plan.transform_down_up(stay_local, count).data()
}

fn constant_bytes(projection: &ProjectionExec) -> usize {
    let mut bytes = 0;
    for item in projection.expr() {
        let _ = item.expr.apply(|expr| {
            if let Some(literal) = expr.downcast_ref::<Literal>() {
                bytes += literal.value().size() - size_of_val(literal.value());
            }
            Ok(TreeNodeRecursion::Continue)
        });
    }
    bytes
}

fn in_batches_of(rows: usize, input: Plan) -> Plan {
    Arc::new(Step::new("ShortBatches", input, move |input, partition, task| {
        let cut = move |batch: RecordBatch| {
            let starts = (0..batch.num_rows()).step_by(rows);
            stream::iter(starts.map(move |at| Ok(batch.slice(at, rows.min(batch.num_rows() - at)))))
        };
        Ok(input.execute(partition, task)?.map_ok(cut).try_flatten().boxed())
    }))
}

/// The rows that one partition of a window has read and not yet returned.
struct Held {
    rows: usize,
    memory: MemoryReservation,
}

impl Held {
    fn read(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        let bytes: usize = batch.columns().iter().map(|column| bytes_of(column)).sum();
        // It copies them once more, and adds its results.
        self.memory.try_grow(2 * bytes + size_of::<u64>() * batch.num_rows())
    }

    fn returned(&mut self, batch: &RecordBatch) -> Result<()> {
        let rows = batch.num_rows().min(self.rows);
        let share = self.memory.size() as u128 * rows as u128 / self.rows.max(1) as u128;
        self.rows -= rows;
        self.memory.try_shrink(share as usize).map(drop)
    }
}

fn counted_window(window: Plan, task: &TaskContext) -> Result<Plan> {
    let start = |_| {
        let memory = MemoryConsumer::new("A window").register(task.memory_pool());
        Mutex::new(Held { rows: 0, memory })
    };
    let held: Arc<[_]> = (0..window.output_partitioning().partition_count()).map(start).collect();
    let noting = |plan: Plan, note: fn(&mut Held, &RecordBatch) -> Result<()>| -> Plan {
        let held = held.clone();
        Arc::new(Step::new("WindowMemory", plan, move |input, partition, task| {
            let held = held.clone();
            let note = move |batch| {
                future::ready(note(&mut held[partition].lock(), &batch).map(|()| batch))
            };
            Ok(input.execute(partition, task)?.and_then(note).boxed())
        }))
    };
    let window = window.map_children(|input| Ok(Transformed::yes(noting(input, Held::read))))?;
    Ok(noting(window.data, Held::returned))
}
