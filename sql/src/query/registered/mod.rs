//! A table in a DataFusion context that is not Barrow's, and so has DataFusion's own meanings.

mod ordered;

use std::fmt;
use std::sync::{Arc, Weak};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use barrow_engine::{Access, Counts, SeqNo, Snapshot, Table, TableName};
use chrono::{DateTime, Utc};
use datafusion::catalog;
use datafusion::common::Result as DataFusionResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown as PushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use self::ordered::{OrderedScan, sorts_as_arrow};
use super::provider::Provider;
use super::pushdown::Condition;
use crate::database::Shared;
use crate::embed::Moment;
use crate::error::{Error, Report, Result, code};
use crate::interrupt::Interrupt;
use crate::meter::{Meter, Thresholds};
use crate::restriction::Comparison;
use crate::scope::Scope;
use crate::session::Session;
use crate::statistics::{Call, Entry};
use crate::syntax;
use crate::value::Value;

/// A table for a job's own DataFusion `SessionContext`, from [`Session::table_provider`].
///
/// Scans take projections, filters and limits, read only the key ranges that the filters allow, and
/// declare the key order and an estimate of their size. They abort only at a
/// `tombstone_failure_threshold` that someone has set. It keeps the database open.
pub struct TableProvider {
    shared: Arc<Shared>,
    moment: Option<Arc<Moment>>,
    name: TableName,
    schema: SchemaRef,
    thresholds: Thresholds,
    access: Access,
    process_id: i32,
    own_seq: SeqNo,
    statistics: Entry,
    latest: Mutex<Option<Latest>>,
}

/// The query that last scanned the table.
struct Latest {
    began_at: Option<DateTime<Utc>>,
    reading: Weak<Reading>,
    meter: Arc<Meter>,
}

/// What one query's scans of the table share, for as long as its plan lives.
struct Reading {
    snapshot: Snapshot,
    meter: Arc<Meter>,
    _call: Call,
    _shared: Arc<Shared>,
}

impl Drop for Reading {
    /// Has the warnings logged and counted, whether or not the job asks for them.
    fn drop(&mut self) {
        self.meter.warnings();
    }
}

impl TableProvider {
    pub(crate) fn new(session: &Session, table: &str) -> Result<Self> {
        let Session { shared, settings, client, moment, own_seq, .. } = session;
        let catalog = Moment::catalog(moment.as_deref(), &shared.engine);
        let scope = Scope { catalog, ..Scope::of(&shared.engine, settings, client)? };
        let found = scope.table(&syntax::parse_table(table)?)?;
        Ok(Self {
            shared: shared.clone(),
            moment: moment.clone(),
            name: found.name.clone(),
            schema: catalog::TableProvider::schema(&Provider::new(found, Vec::new())),
            thresholds: settings.into(),
            access: scope.access,
            process_id: client.process_id,
            own_seq: *own_seq,
            statistics: shared.statistics.entry(&syntax::parse_scan(table, None, None)?.shape),
            latest: Mutex::default(),
        })
    }

    /// The tombstones that the latest query has passed in this table, by kind.
    pub fn tombstones_read(&self) -> Counts {
        self.latest.lock().as_ref().map(|latest| latest.meter.counts().1).unwrap_or_default()
    }

    /// The latest query's warning, if it has passed more tombstones than `tombstone_warn_threshold`.
    pub fn warnings(&self) -> Vec<Report> {
        self.latest.lock().as_ref().map(|latest| latest.meter.warnings()).unwrap_or_default()
    }

    /// The table as it is defined now. It may have gained columns, which stay out of sight.
    fn table(&self) -> Result<Arc<Table>> {
        let catalog = Moment::catalog(self.moment.as_deref(), &self.shared.engine);
        let has_same_columns = |table: &&Arc<Table>| {
            let now = catalog::TableProvider::schema(&Provider::new(Arc::clone(table), Vec::new()));
            now.fields().starts_with(self.schema.fields())
        };
        catalog.tables.get(&self.name).filter(has_same_columns).cloned().ok_or_else(|| {
            let problem =
                format!("table \"{}\" was altered or dropped after it was registered", self.name);
            Error::new(code::WRONG_STATE, problem).with_hint("Register it again.")
        })
    }

    fn snapshot(&self) -> Result<Snapshot> {
        if let Some(moment) = &self.moment {
            return moment.snapshot(&*self.table()?);
        }
        loop {
            match self.shared.engine.snapshots(&[self.table()?], self.own_seq) {
                // It is being altered.
                Err(barrow_engine::Error::NotFound(_)) => std::thread::yield_now(),
                snapshots => {
                    let mut snapshot = snapshots?.remove(0);
                    snapshot.name_reader(self.process_id);
                    return Ok(snapshot);
                }
            }
        }
    }

    /// DataFusion has no id for a query, but gives each its own time.
    fn reading(&self, state: &dyn catalog::Session) -> Result<Arc<Reading>> {
        let (began_at, mut latest) =
            (state.execution_props().query_execution_start_time, self.latest.lock());
        let of_same_query =
            latest.as_ref().filter(|latest| began_at.is_some() && latest.began_at == began_at);
        if let Some(reading) = of_same_query.and_then(|latest| latest.reading.upgrade()) {
            return Ok(reading);
        }
        let server = Thresholds::from(&self.shared.config.defaults);
        let meter = Meter::new(self.thresholds, server, self.access, Interrupt::new());
        meter.lift_default_limit();
        let reading = Arc::new(Reading {
            snapshot: self.snapshot()?,
            meter: meter.clone(),
            _call: self.statistics.begin().measured_by(Some(meter.clone())),
            _shared: self.shared.clone(),
        });
        *latest = Some(Latest { began_at, reading: Arc::downgrade(&reading), meter });
        Ok(reading)
    }
}

impl fmt::Debug for TableProvider {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "TableProvider({})", self.name)
    }
}

#[async_trait]
impl catalog::TableProvider for TableProvider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Where keys have another order than DataFusion gives their values, only an equality is a key range.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DataFusionResult<Vec<PushDown>> {
        let table = self.table()?;
        let has_own_order = |name: &str| {
            let mut parts = table.schema.key.iter();
            parts.any(|part| {
                table.schema.columns[part.column].name == name && !sorts_as_arrow(&part.column_type)
            })
        };
        let support = |(filter, usual): (&&Expr, PushDown)| match Condition::of(filter) {
            _ if !filter.column_refs().iter().any(|column| has_own_order(&column.name)) => usual,
            Some(Condition { comparison: Comparison::Equal, values, .. }) => {
                // As a key, a set is the same in any order.
                if values.iter().any(Value::is_nested) { PushDown::Inexact } else { usual }
            }
            _ => PushDown::Unsupported,
        };
        let usual = Provider::new(table.clone(), Vec::new()).supports_filters_pushdown(filters)?;
        Ok(filters.iter().zip(usual).map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn catalog::Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let reading = self.reading(state)?;
        let Reading { snapshot, meter, .. } = &*reading;
        let projection =
            projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let provider = Provider::new(snapshot.table.clone(), Vec::new());
        let scan = provider.scan_of(snapshot, meter, state, Some(&projection), filters, limit)?;
        Ok(Arc::new(OrderedScan::new(scan, reading, &projection, filters)))
    }
}
