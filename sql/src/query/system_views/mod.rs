//! The views in the `system` keyspace. No threshold applies to them.

mod columns;
mod replicas;
mod statements;
mod storage;
mod tombstones;

use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use barrow_engine::replication::Replica;
use barrow_engine::{Access, Counts, Snapshot, Table};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::Context;
use super::pushdown::Condition;
use crate::error::Result;
use crate::restriction::Comparison;
use crate::scope::Scope;
use crate::statistics::Statistics;

static VIEWS: LazyLock<[Definition; 9]> = LazyLock::new(|| {
    let view = |name, subject, rows| Definition { name, subject, rows };
    [
        view("last_statement", Subject::Server, statements::last_statement()),
        view("partition_stats", Subject::Keys, storage::partition_stats()),
        view("purge_blockers", Subject::Tables, storage::purge_blockers()),
        view("purge_schedule", Subject::Tables, storage::purge_schedule()),
        view("replicas", Subject::Server, replicas::replicas()),
        view("segments", Subject::Tables, storage::segments()),
        view("statement_stats", Subject::Server, statements::statement_stats()),
        view("table_stats", Subject::Tables, storage::table_stats()),
        view("tombstones", Subject::Keys, tombstones::tombstones()),
    ]
});

struct Definition {
    name: &'static str,
    subject: Subject,
    rows: Box<dyn Rows>,
}

#[derive(PartialEq)]
enum Subject {
    Server,
    Tables,
    /// Tables, and the keys in them, deleted ones too.
    Keys,
}

trait Rows: Send + Sync {
    fn schema(&self) -> SchemaRef;
    /// Builds only the columns in `projection`, which have this `schema`.
    fn read(
        &'static self,
        input: Input,
        projection: Vec<usize>,
        schema: SchemaRef,
    ) -> Pieces<RecordBatch>;
}

type Pieces<T> = BoxStream<'static, Result<T>>;

/// All that a view's rows come from.
#[derive(Clone)]
struct Input {
    /// Of the tables that the query asks about.
    snapshots: Vec<Snapshot>,
    last_counts: (Counts, Counts),
    statistics: Statistics,
    replicas: Vec<Replica>,
}

#[derive(Clone, Copy)]
pub(super) struct SystemView(&'static Definition);

pub(crate) fn system_view_schemas() -> Vec<(&'static str, SchemaRef)> {
    VIEWS.iter().map(|view| (view.name, view.rows.schema())).collect()
}

impl SystemView {
    pub fn find(name: &str, scope: &Scope) -> Result<Option<Self>> {
        let view = VIEWS.iter().find(|view| view.name == name);
        if view.is_some_and(|view| view.subject == Subject::Keys) {
            scope.require(Access::Admin, "seeing deleted keys")?;
        }
        Ok(view.map(Self))
    }

    pub fn reads_every_table(self) -> bool {
        self.0.subject != Subject::Server
    }
}

/// Whether the filters let rows about this table through.
fn may_concern(filters: &[Expr], table: &Table) -> bool {
    filters
        .iter()
        .filter_map(Condition::of)
        .filter(|condition| condition.comparison == Comparison::Equal)
        .all(|condition| match condition.column {
            "keyspace_name" => condition.values.contains(&table.name.keyspace.as_str().into()),
            "table_name" => condition.values.contains(&table.name.table.as_str().into()),
            _ => true,
        })
}

#[async_trait]
impl TableProvider for SystemView {
    fn schema(&self) -> SchemaRef {
        self.0.rows.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let (context, all) = (Context::of(state), self.schema());
        let snapshots = context.snapshots.iter();
        let input = Input {
            snapshots: snapshots
                .filter(|snapshot| may_concern(filters, &snapshot.table))
                .cloned()
                .collect(),
            last_counts: context.last_counts,
            statistics: context.statistics.clone(),
            replicas: context.peers.iter().flat_map(|peers| peers.replicas()).collect(),
        };
        let projection = projection.cloned().unwrap_or_else(|| (0..all.fields().len()).collect());
        let schema = Arc::new(all.project(&projection)?);
        let scan = Arc::new(ViewScan { view: *self, input, projection, schema: schema.clone() });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![scan], None, [], false, limit)?))
    }
}

struct ViewScan {
    view: SystemView,
    input: Input,
    projection: Vec<usize>,
    schema: SchemaRef,
}

impl PartitionStream for ViewScan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Self { view, input, projection, schema } = self;
        let batches = view.0.rows.read(input.clone(), projection.clone(), schema.clone());
        Box::pin(RecordBatchStreamAdapter::new(schema.clone(), batches.err_into()))
    }
}

impl fmt::Debug for SystemView {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.name)
    }
}

impl fmt::Debug for ViewScan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.view.fmt(f)
    }
}
