//! A table, as DataFusion plans with it.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use barrow_engine::{Filter, Output, Projection, Snapshot, Table};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::DefaultTableSource;
use datafusion::logical_expr::{
    Expr, LogicalPlan, TableProviderFilterPushDown, TableScan, TableType,
};
use datafusion::physical_plan::ExecutionPlan;

use super::Context;
use super::pruning::Predicates;
use super::pushdown::{self, Predicate};
use super::scan::{ScanExec, ScanSpec, output_schema};
use crate::meter::Meter;
use crate::restriction::Restrictions;

/// Workers cut a scan into more splits than it is planned with, and each needs a number.
const SPLITS_MAX: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Provider {
    pub table: Arc<Table>,
    outputs: Vec<Output>,
    schema: SchemaRef,
    /// Set when an `ORDER BY` was found to be the key order backwards.
    pub reversed: bool,
}

impl Provider {
    /// Offers the table's columns and then `extra`.
    pub fn new(table: Arc<Table>, extra: Vec<Output>) -> Self {
        let outputs: Vec<_> =
            (0..table.schema.columns.len()).map(Output::Value).chain(extra).collect();
        Self { schema: output_schema(&outputs, &table.schema), table, outputs, reversed: false }
    }

    pub fn of(scan: &TableScan) -> Option<Self> {
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref().cloned()
    }

    /// Works in any DataFusion session. Each partition of the plan is in key order.
    pub fn scan_of(
        &self,
        snapshot: &Snapshot,
        meter: &Arc<Meter>,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let table = &*self.table.schema;
        let (restrictions, conjuncts) = pushdown::restrictions(table, filters);
        let (mut selection, mut alternatives) = (restrictions.select(table), vec![restrictions]);
        for (expr, _) in conjuncts.iter().filter(|(_, position)| position.is_none()) {
            pushdown::narrow(&mut alternatives, expr, table);
        }
        let narrowed =
            (alternatives.len() > 1).then(|| Restrictions::select_any(&alternatives, table));
        if let Some(narrowed) =
            narrowed.filter(|narrowed| narrowed.used_parts >= selection.used_parts)
        {
            selection.ranges = narrowed.ranges;
        }
        let unmet = conjuncts.into_iter().filter(|(_, position)| {
            position.is_none_or(|position| position >= selection.used_parts)
        });
        let predicate =
            Predicate::new(unmet.map(|(expr, _)| expr).collect(), &self.outputs, table, state)?;
        let conjuncts = predicate.iter().flat_map(|predicate| {
            predicate.conjuncts().map(|expr| (expr.clone(), predicate.inputs().to_vec()))
        });
        let pruning = Predicates(conjuncts.collect());

        let indexes = projection.cloned().unwrap_or_else(|| (0..self.outputs.len()).collect());
        let outputs: Vec<_> = indexes.iter().map(|index| self.outputs[*index]).collect();
        let splits_max = if limit.is_some() { 1 } else { state.config().target_partitions() };
        let spec = ScanSpec {
            snapshot: snapshot.clone(),
            projection: Projection::new(
                table,
                outputs.clone(),
                predicate.clone().map(|predicate| Box::new(predicate) as Box<dyn Filter>),
            ),
            ranges: selection.ranges.into_vec(),
            splits_max,
            reversed: self.reversed,
            limit,
            meter: meter.clone(),
            first_number: meter.number_scans(SPLITS_MAX),
            predicate,
            outputs,
            pruning,
        };
        Ok(Arc::new(ScanExec::new(spec)))
    }
}

/// Whether the plan reads nothing but short stretches of tables.
pub(super) fn reads_little(plan: &LogicalPlan, context: &Context) -> Result<bool> {
    let is_long = |scan: &TableScan| {
        Provider::of(scan).is_none_or(|Provider { table, .. }| {
            let (restrictions, _) = pushdown::restrictions(&table.schema, &scan.filters);
            !context.snapshot(&table).is_short(&restrictions.select(&table.schema).ranges)
        })
    };
    let walk = plan.apply_with_subqueries(|plan| match plan {
        LogicalPlan::TableScan(scan) if is_long(scan) => Ok(TreeNodeRecursion::Stop),
        _ => Ok(TreeNodeRecursion::Continue),
    });
    Ok(walk? == TreeNodeRecursion::Continue)
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// The scan takes every filter that it can, so that a `LIMIT` reaches it and stops the count.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let needs_more_than_the_row = |expr: &Expr| {
            Ok(matches!(
                expr,
                Expr::ScalarSubquery(_)
                    | Expr::InSubquery(_)
                    | Expr::Exists(_)
                    | Expr::SetComparison(_)
                    | Expr::OuterReferenceColumn(..)
            ))
        };
        let support = |filter: &&Expr| match filter.exists(needs_more_than_the_row)? {
            true => Ok(TableProviderFilterPushDown::Unsupported),
            false => Ok(TableProviderFilterPushDown::Exact),
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let context = Context::of(state);
        let snapshot = context.snapshot(&self.table);
        self.scan_of(snapshot, &context.meter, state, projection, filters, limit)
    }
}
