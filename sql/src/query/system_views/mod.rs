//! The views in the `system` keyspace. No threshold applies to them.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray};
use arrow::datatypes::{Field, Schema as ArrowSchema, SchemaRef};
use async_trait::async_trait;
use barrow_engine::{
    Access, Cause, Counts, Kind, Level, ScalarType, ServerTime, Snapshot, StoredTombstone,
    StoredTombstones, Table,
};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};

use super::Context;
use super::pushdown::Condition;
use crate::error::Result;
use crate::key_text;
use crate::restriction::Comparison;
use crate::scope::Scope;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SystemView {
    LastStatement,
    Tombstones,
}

type Batches = Box<dyn Iterator<Item = Result<Vec<ArrayRef>>> + Send>;

impl SystemView {
    pub fn find(name: &str, scope: &Scope) -> Result<Option<Self>> {
        Ok(match name {
            "last_statement" => Some(Self::LastStatement),
            "tombstones" => {
                scope.require(Access::Admin, "seeing deleted keys")?;
                Some(Self::Tombstones)
            }
            _ => None,
        })
    }

    pub fn reads_every_table(self) -> bool {
        self == Self::Tombstones
    }

    fn columns(self) -> &'static [(&'static str, ScalarType)] {
        use ScalarType::{BigInt, Text, Timestamp};
        match self {
            Self::LastStatement => {
                &[("kind", Text), ("tombstones_written", BigInt), ("tombstones_read", BigInt)]
            }
            Self::Tombstones => &[
                ("keyspace_name", Text),
                ("table_name", Text),
                ("kind", Text),
                ("cause", Text),
                ("partition_key", Text),
                ("clustering", Text),
                ("column_name", Text),
                ("deleted_at", Timestamp),
                ("purgeable_at", Timestamp),
                ("segment", Text),
            ],
        }
    }
}

fn texts<T: AsRef<str>>(values: impl IntoIterator<Item = Option<T>>) -> ArrayRef {
    Arc::new(values.into_iter().collect::<StringViewArray>())
}

fn last_statement((written, read): (Counts, Counts)) -> Vec<ArrayRef> {
    let column = |counts: Counts| {
        Arc::new(Int64Array::from_iter_values(Kind::ALL.map(|kind| counts[kind] as i64)))
    };
    vec![texts(Kind::ALL.map(|kind| Some(kind.name()))), column(written), column(read)]
}

fn tombstones(
    table: &Table,
    StoredTombstones { segment, tombstones }: StoredTombstones,
) -> Result<Vec<ArrayRef>> {
    let (schema, options) = (&*table.schema, table.options());
    let (partition_parts, clustering_parts) =
        (0..schema.partition_parts, schema.partition_parts..schema.key.len());
    let (mut partitions, mut clusterings) = (Vec::new(), Vec::new());
    for StoredTombstone { range, level, .. } in &tombstones {
        let describe =
            |parts: &std::ops::Range<usize>, interval_level| match *level == Some(interval_level) {
                true => Some(key_text::interval(schema, range, parts.clone())),
                false => key_text::text(schema, &range.start, parts.clone()),
            };
        let (partition, clustering) = (
            describe(&partition_parts, Level::Partitions),
            describe(&clustering_parts, Level::Rows),
        );
        partitions.push(partition);
        clusterings.push(clustering);
    }
    let each = || tombstones.iter().map(|stored| stored.tombstone);
    let repeated = |text: Option<&str>| texts(each().map(|_| text));
    let times = |time: &dyn Fn(ServerTime) -> ServerTime| -> ArrayRef {
        let times = TimestampMicrosecondArray::from_iter_values(
            each().map(|tombstone| time(tombstone.since).0),
        );
        Arc::new(times.with_data_type(ScalarType::Timestamp.arrow()))
    };
    Ok(vec![
        repeated(Some(&table.name.keyspace)),
        repeated(Some(&table.name.table)),
        texts(each().map(|tombstone| Some(tombstone.kind.name()))),
        texts(each().map(|tombstone| {
            Some(if table.view.is_some() {
                "view"
            } else {
                tombstone.cause.map_or("ttl", Cause::name)
            })
        })),
        texts(partitions),
        texts(clusterings),
        texts(each().map(|tombstone| Some(&schema.column(tombstone.column?)?.name))),
        times(&|since| since),
        times(&|since| options.grace_ends_at(since)),
        repeated(segment.map(|segment| segment.segment_name()).as_deref()),
    ])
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

struct ViewRows {
    view: SystemView,
    schema: SchemaRef,
    snapshots: Vec<Snapshot>,
    last_counts: (Counts, Counts),
}

impl std::fmt::Debug for ViewRows {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.view.fmt(f)
    }
}

impl PartitionStream for ViewRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches: Batches = match self.view {
            SystemView::LastStatement => {
                Box::new([Ok(last_statement(self.last_counts))].into_iter())
            }
            SystemView::Tombstones => {
                Box::new(self.snapshots.clone().into_iter().flat_map(|snapshot| {
                    snapshot
                        .stored_tombstones()
                        .map(move |stored| tombstones(&snapshot.table, stored?))
                }))
            }
        };
        let schema = self.schema.clone();
        let batches =
            batches.map(move |columns| Ok(RecordBatch::try_new(schema.clone(), columns?)?));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches)))
    }
}

#[async_trait]
impl TableProvider for SystemView {
    fn schema(&self) -> SchemaRef {
        let fields: Vec<_> = self
            .columns()
            .iter()
            .map(|(name, scalar_type)| Field::new(*name, scalar_type.arrow(), true))
            .collect();
        Arc::new(ArrowSchema::new(fields))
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
        let context = Context::of(state);
        let snapshots = context
            .snapshots
            .iter()
            .filter(|snapshot| may_concern(filters, &snapshot.table))
            .cloned()
            .collect();
        let rows = ViewRows {
            view: *self,
            schema: self.schema(),
            snapshots,
            last_counts: context.last_counts,
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            self.schema(),
            vec![Arc::new(rows)],
            projection,
            [],
            false,
            limit,
        )?))
    }
}
