//! The engine's scan, as a leaf of a physical plan.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use barrow_engine::{KeyRange, Output, Projection, Scan, Schema, Snapshot};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, EmptyRecordBatchStream, ExecutionPlan, Partitioning,
    PlanProperties, StatisticsArgs,
};

use super::pruning::Predicates;
use super::pushdown::Predicate;
use crate::direct::output_field;
use crate::meter::{Meter, MeteredScan};
use crate::response::record_batch;

/// How many windows without rows to read before other tasks, and a cancel, get their turn.
const EMPTY_WINDOWS_PER_TURN: usize = 64;

#[derive(Clone)]
pub(super) struct ScanSpec {
    pub snapshot: Snapshot,
    pub projection: Arc<Projection>,
    pub ranges: Vec<KeyRange>,
    /// Among all the tasks that share the scan.
    pub splits_max: usize,
    pub reversed: bool,
    pub limit: Option<usize>,
    pub meter: Arc<Meter>,
    /// The meter's number for the first split.
    pub first_number: usize,
    /// The projection's filter.
    pub predicate: Option<Predicate>,
    pub outputs: Vec<Output>,
    pub pruning: Predicates,
}

pub(super) struct ScanExec {
    pub spec: ScanSpec,
    properties: Arc<PlanProperties>,
}

pub(super) fn output_schema(outputs: &[Output], table: &Schema) -> SchemaRef {
    let fields = outputs.iter().map(|output| output_field(*output, table));
    Arc::new(ArrowSchema::new(Vec::from_iter(fields)))
}

impl ScanSpec {
    /// Up to `count` of them, in key order.
    pub fn scans(&self, count: usize) -> Vec<Scan> {
        Scan::split(&self.snapshot, &self.projection, self.ranges.clone(), count)
    }
}

impl ScanExec {
    pub fn new(spec: ScanSpec) -> Self {
        let partitions = spec.scans(spec.splits_max).len();
        Self::with_partitions(spec, partitions)
    }

    /// Each task reads so many splits, one for each partition.
    pub fn with_partitions(spec: ScanSpec, partitions: usize) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(output_schema(&spec.outputs, spec.snapshot.schema())),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { spec, properties: Arc::new(properties) }
    }

    pub fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    /// In the order of their rows.
    pub fn splits(&self) -> Vec<MeteredScan> {
        let ScanSpec { reversed, limit, pruning, meter, first_number, .. } = &self.spec;
        let metered = |(scan, number): (Scan, _)| {
            let scan = scan.ordered(*reversed, *limit).pruned_by(pruning.clone());
            MeteredScan::new(scan, meter.clone(), number, true)
        };
        let scans = self.spec.scans(self.spec.splits_max).into_iter();
        let mut splits: Vec<_> = scans.zip(*first_number..).map(metered).collect();
        if *reversed {
            splits.reverse();
        }
        splits
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let ScanSpec { snapshot, ranges, reversed, limit, predicate, .. } = &self.spec;
        let columns: Vec<_> =
            self.schema().fields().iter().map(|field| field.name().clone()).collect();
        write!(f, "Scan of {}: columns=[{}]", snapshot.table.name, columns.join(", "))?;
        let details = [
            (*ranges != [KeyRange::all()]).then(|| format!("key_ranges={}", ranges.len())),
            predicate.as_ref().map(|predicate| {
                let conjuncts = Vec::from_iter(predicate.conjuncts().map(ToString::to_string));
                format!("filter={}", conjuncts.join(" AND "))
            }),
            reversed.then(|| "in reverse".into()),
            limit.map(|limit| format!("limit={limit}")),
        ];
        details.iter().flatten().try_for_each(|detail| write!(f, ", {detail}"))
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "Scan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// Takes what a top-k sort learns while it runs, for pruning only.
    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let mut spec = self.spec.clone();
        // Under a limit, leaving rows out would let others in.
        if phase == FilterPushdownPhase::Post && spec.limit.is_none() {
            spec.pruning.0.extend(
                offered
                    .parent_filters
                    .iter()
                    .map(|offer| (offer.filter.clone(), spec.outputs.clone())),
            );
        }
        Ok(FilterPushdownPropagation::all_unsupported(offered)
            .with_updated_node(Arc::new(Self { spec, properties: self.properties.clone() }) as _))
    }

    /// Never exact, or DataFusion would answer `count(*)` without the scan that counts tombstones.
    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let ScanSpec { snapshot, ranges, limit, predicate, .. } = &self.spec;
        let shares = args.partition().map_or(1, |_| self.partitions());
        let rows = snapshot.estimate_rows(ranges) as usize
            / shares
            / if predicate.is_some() { 5 } else { 1 };
        let rows = rows.min(limit.unwrap_or(usize::MAX));
        let row_bytes: usize = self
            .schema()
            .fields()
            .iter()
            .map(|field| field.data_type().primitive_width().unwrap_or(32))
            .sum();
        let unknown = Statistics::new_unknown(&self.schema());
        Ok(Arc::new(
            unknown
                .with_num_rows(Precision::Inexact(rows))
                .with_total_byte_size(Precision::Inexact(rows * row_bytes)),
        ))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (split, schema) =
            (super::task_number(&task) * self.partitions() + partition, self.schema());
        let Some(mut scan) = self.splits().into_iter().nth(split) else {
            return Ok(Box::pin(EmptyRecordBatchStream::new(schema)));
        };
        let batches = futures::stream::poll_fn(move |context| {
            for _ in 0..EMPTY_WINDOWS_PER_TURN {
                let Some(batch) = scan.next_batch()? else { return Poll::Ready(None) };
                if batch.rows > 0 {
                    return Poll::Ready(Some(Ok(record_batch(&schema, batch)?)));
                }
            }
            context.waker().wake_by_ref();
            Poll::Pending
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
