//! A scan that tells a foreign planner its order.

use std::fmt;
use std::sync::Arc;

use arrow::compute::SortOptions;
use barrow_engine::{ColumnType, ScalarType};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use futures::StreamExt;

use super::Reading;
use crate::query::pushdown;

/// A leaf, so that the planner puts nothing between it and the scan. That also keeps dynamic filters
/// from the scan: DataFusion's filter for `min` and `max`, on by default, is not safe to prune by.
pub(super) struct OrderedScan {
    scan: Arc<dyn ExecutionPlan>,
    reading: Arc<Reading>,
    properties: Arc<PlanProperties>,
}

/// Whether keys of this type have the order of their Arrow values.
pub(super) fn sorts_as_arrow(column_type: &ColumnType) -> bool {
    let scalar = column_type.scalar().map(ScalarType::representation);
    !matches!(scalar, None | Some(ScalarType::Uuid | ScalarType::Inet | ScalarType::Duration))
}

impl OrderedScan {
    pub fn new(
        scan: Arc<dyn ExecutionPlan>,
        reading: Arc<Reading>,
        projection: &[usize],
        filters: &[Expr],
    ) -> Self {
        let (table, schema) = (reading.snapshot.schema(), scan.schema());
        let (restrictions, _) = pushdown::restrictions(table, filters);
        let sort_by = |position: usize| {
            let part = &table.key[position];
            let index = projection.iter().position(|column| *column == part.column)?;
            // DataFusion's defaults. A row of statics alone has nulls, but is all of its partition.
            let options = SortOptions { descending: part.descending, nulls_first: part.descending };
            let column = Arc::new(Column::new(schema.field(index).name(), index));
            sorts_as_arrow(&part.column_type).then(|| PhysicalSortExpr::new(column, options))
        };
        // An `ORDER BY` may name the parts that have one value, or leave them out.
        let orderings = [true, false].map(|names_all| {
            let positions = (0..table.key.len())
                .filter(|position| names_all || !restrictions.has_one_value(*position));
            positions.map_while(sort_by).collect::<Vec<_>>()
        });
        let equivalences = EquivalenceProperties::new_with_orderings(schema.clone(), orderings);
        let properties = PlanProperties::clone(scan.properties()).with_eq_properties(equivalences);
        Self { scan, reading, properties: Arc::new(properties) }
    }
}

impl fmt::Debug for OrderedScan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.scan.fmt(f)
    }
}

impl DisplayAs for OrderedScan {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.scan.fmt_as(format, f)
    }
}

impl ExecutionPlan for OrderedScan {
    fn name(&self) -> &str {
        self.scan.name()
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

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.scan.statistics_from_inputs(inputs, args)
    }

    /// A stream may outlive its plan, and must keep the database open too.
    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let reading = self.reading.clone();
        let batches = self.scan.execute(partition, context)?.inspect(move |_| {
            let _held = &reading;
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
