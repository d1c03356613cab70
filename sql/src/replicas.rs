//! What a replica set adds to statements: what each must read first, and `REPAIR` and
//! `REMOVE REPLICA`.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use barrow_engine::replication::{Peers, Portion, Repaired};
use barrow_engine::{self as engine, Table};

use crate::error::{Error, Report, Result};
use crate::execution::Execution;
use crate::key_filter::KeyFilter;
use crate::lifecycle::LifecyclePlan;
use crate::planner::Computed;
use crate::prepared::Plan;
use crate::query::Query;
use crate::response::Response;

/// Something that a statement's result, or what it writes, depends on.
pub(crate) enum Read<'p> {
    Keys(&'p Table, &'p KeyFilter),
    Query(&'p Query),
    Table(&'p Table),
    Everything,
}

pub(crate) fn not_replicable(what: &str, instead: &'static str) -> Error {
    engine::Error::NotReplicable { what: what.into(), instead }.into()
}

impl Read<'_> {
    pub fn portions(&self, execution: &Execution) -> Result<Vec<Portion>> {
        let engine = execution.engine();
        Ok(match self {
            Self::Keys(table, filter) => {
                let ranges = filter.ranges(&table.schema, &execution.inputs(engine.now()))?;
                vec![Portion::read_by(table, ranges.into_vec())]
            }
            Self::Query(query) => {
                let planned = || query.instantiate(execution, execution.own_seq);
                engine.blocking(planned)?.portions()
            }
            Self::Table(table) => vec![Portion::whole(table)],
            Self::Everything => {
                engine.catalog().bases().map(|table| Portion::whole(table)).collect()
            }
        })
    }
}

impl Computed {
    pub fn read(&self) -> Option<Read<'_>> {
        if let Self::Query(query) = self { Some(Read::Query(query)) } else { None }
    }
}

impl Plan {
    /// Fails for what would have to read and write atomically, which no leaderless set can.
    pub fn reads_in_set(&self) -> Result<Vec<Read<'_>>> {
        let mut reads = match self {
            Self::Direct(direct) => vec![Read::Keys(&direct.table, &direct.filter)],
            Self::Lookup(lookup) => vec![Read::Keys(&lookup.table, &lookup.filter)],
            Self::Totals(totals) => vec![Read::Keys(&totals.read.table, &totals.read.filter)],
            Self::Query(query) => vec![Read::Query(query)],
            Self::Locking(_) => {
                return Err(not_replicable("FOR UPDATE", "Have one client write each row."));
            }
            Self::Writes(writes) => writes.reads_in_set()?,
            Self::Json(plan) | Self::Explain { plan, .. } | Self::Declare(_, plan) => {
                plan.reads_in_set()?
            }
            Self::CopyTo(copy) => copy.rows.reads_in_set()?,
            Self::Lifecycle(LifecyclePlan::Undelete(undelete)) => {
                undelete.computed.iter().filter_map(Computed::read).collect()
            }
            Self::Lifecycle(LifecyclePlan::Backup(_)) => vec![Read::Everything],
            _ => Vec::new(),
        };
        // The system views must still answer when no other member does.
        reads.retain(|read| !matches!(read, Read::Query(query) if !query.scans_tables()));
        Ok(reads)
    }

    /// Whether running it outside a transaction makes a commit.
    pub fn commits(&self) -> bool {
        match self {
            Self::Writes(_) | Self::CopyFrom(_) => true,
            Self::Lifecycle(plan) => plan.joins_transactions(),
            Self::Explain { analyze, plan } => *analyze && plan.commits(),
            _ => false,
        }
    }
}

fn peers(execution: &Execution, command: &str) -> Result<Arc<dyn Peers>> {
    let alone = || {
        let hint = "There are no replicas. Start the server with --peer-listen to make it a member of a set.";
        Error::unsupported(format_args!("{command} on a single server"), hint)
    };
    execution.engine().peers().ok_or_else(alone)
}

pub(crate) fn repair_schema() -> SchemaRef {
    let count = |name| Field::new(name, DataType::Int64, true);
    let address = Field::new("address", DataType::Utf8View, true);
    Arc::new(Schema::new(vec![address, count("rows_received"), count("bytes_exchanged")]))
}

/// One row for each member.
pub(crate) fn repair(table: Option<Arc<Table>>, execution: &Execution) -> Result<Response> {
    let tables = table.map(|table| vec![Portion::whole(&table).table]);
    let go_on = || Ok(execution.meter.check_running()?);
    let repaired = peers(execution, "REPAIR")?.repair(tables, &go_on)?;
    let addresses = StringViewArray::from_iter_values(repaired.iter().map(|it| &it.address));
    let counts = |count: fn(&Repaired) -> u64| {
        Arc::new(Int64Array::from_iter_values(repaired.iter().map(|it| count(it).cast_signed())))
    };
    let rows = RecordBatch::try_new(
        repair_schema(),
        vec![Arc::new(addresses), counts(|it| it.entries), counts(|it| it.bytes)],
    )?;
    Ok(Response::batch("REPAIR", rows, Vec::new()))
}

pub(crate) fn remove(address: &str, execution: &Execution) -> Result<Response> {
    const COMMAND: &str = "REMOVE REPLICA";
    let unrepaired = peers(execution, COMMAND)?.remove(address)?.map(|cause| Report {
        hint: Some("Run REPAIR once every member is up, and before removing another.".into()),
        ..Report::new(
            crate::code::WARNING,
            format!("it is removed, but the others are not repaired: {cause}"),
        )
    });
    Ok(Response::done(COMMAND, None, unrepaired.into_iter().collect()))
}
