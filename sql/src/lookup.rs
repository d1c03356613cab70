//! Expressions of the one row at a key, such as `m['a']`. They are compiled once, where a query
//! would be planned for each execution.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use barrow_engine::{Projection, Scan, Table};
use sqlparser::ast::{self, SetExpr, TableFactor};

use crate::error::Result;
use crate::execution::Execution;
use crate::key_filter::{Collector, KeyFilter};
use crate::meter::MeteredScan;
use crate::planner::{Planner, Subject};
use crate::query::{Formula, Query};
use crate::syntax;

pub(crate) struct Lookup {
    pub table: Arc<Table>,
    pub filter: KeyFilter,
    projection: Arc<Projection>,
    formula: Formula,
}

impl Lookup {
    /// Returns nothing for any other query. That then gives whatever error there is.
    pub fn bind(written: &ast::Query, planned: &Query, planner: &Planner) -> Option<Self> {
        let SetExpr::Select(select) = &*written.body else { return None };
        let TableFactor::Table { alias, .. } = &select.from.first()?.relation else { return None };
        let table = planned.filtered_table().filter(|_| written.with.is_none())?;
        let alias = match alias {
            Some(alias) if !alias.columns.is_empty() => return None,
            Some(alias) => &syntax::normalize(&alias.name),
            None => &table.name.table,
        };
        let mut binder = planner.binder.clone();
        let collector = Collector::new(&table.schema, alias, &mut binder, false);
        let (filter, others) = KeyFilter::bind(select.selection.as_ref(), collector).ok()??;
        (others.is_empty() && filter.is_one_key(&table.schema)).then_some(())?;
        let formula = planner.compile(planned, Some(Subject { table: &table, alias })).ok()??;
        let projection = Projection::new(&table.schema, formula.outputs.clone(), None);
        Some(Self { table, filter, projection, formula })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.formula.schema
    }

    pub fn run(&self, execution: &Execution) -> Result<RecordBatch> {
        let snapshot = execution.snapshot(&self.table)?;
        let (inputs, schema) = (execution.inputs(snapshot.now), self.formula.schema.clone());
        let ranges = self.filter.ranges(&self.table.schema, &inputs)?;
        let scan = Scan::new(snapshot, self.projection.clone(), ranges);
        let mut scan = MeteredScan::new(scan, execution.meter.clone(), 0, false);
        let mut found = None;
        while let Some(batch) = scan.next_batch()? {
            found = found.or((batch.rows > 0).then_some(batch));
        }
        Ok(match found {
            Some(row) => RecordBatch::try_new(schema, self.formula.evaluate(row, &inputs)?)?,
            None => RecordBatch::new_empty(schema),
        })
    }
}
