//! Taking deletes back, erasing them, and keeping copies.

mod backup;
mod purge;
mod undelete;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{Field, Schema, SchemaRef};
use barrow_engine::{self as engine, ScalarType, ServerTime, Table};

use self::backup::Backup;
use self::undelete::Undelete;
use crate::error::Result;
use crate::execution::Execution;
use crate::meter::Meter;
use crate::planner::{Computed, Planner};
use crate::syntax::Lifecycle;
use crate::value::Value;
use crate::write::Written;

pub(crate) enum LifecyclePlan {
    Undelete(Box<Undelete>),
    Purge(Arc<Table>),
    Backup(Box<Backup>),
}

impl LifecyclePlan {
    pub fn bind(statement: &Lifecycle, planner: &mut Planner) -> Result<Self> {
        Ok(match statement {
            Lifecycle::Undelete { table, selection, since } => Self::Undelete(
                Undelete::bind(table, selection.as_deref(), since.as_deref(), planner)?.into(),
            ),
            Lifecycle::Purge(table) => Self::Purge(planner.scope.table(table)?),
            Lifecycle::Backup(target) => Self::Backup(Backup::bind(target, planner)?.into()),
        })
    }

    pub fn schema(&self) -> Option<SchemaRef> {
        match self {
            Self::Undelete(_) => None,
            Self::Purge(_) => Some(schema_of(&purge::COLUMNS)),
            Self::Backup(_) => Some(schema_of(&backup::COLUMNS)),
        }
    }

    /// The command tag without its count, and whether it has one.
    pub fn command(&self) -> (&'static str, bool) {
        match self {
            Self::Undelete(_) => ("UNDELETE", true),
            Self::Purge(_) => ("PURGE", false),
            Self::Backup(_) => ("BACKUP", false),
        }
    }

    /// Whether it is a write that a transaction can hold. If not, it runs outside any.
    pub fn joins_transactions(&self) -> bool {
        matches!(self, Self::Undelete(_))
    }

    pub fn run(&self, execution: &Execution) -> Result<Written> {
        let receipt = match self {
            Self::Undelete(undelete) => return Ok(undelete.run(execution, true)?.0),
            Self::Purge(table) => purge::run(table, execution)?,
            Self::Backup(backup) => backup.run(execution)?,
        };
        Ok(Written { results: vec![receipt], ..Written::default() })
    }
}

type Columns = [(&'static str, ScalarType)];

fn schema_of(columns: &Columns) -> SchemaRef {
    let field =
        |(name, scalar_type): &(&str, ScalarType)| Field::new(*name, scalar_type.arrow(), true);
    Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
}

fn receipt(columns: &Columns, arrays: Vec<ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(schema_of(columns), arrays)?)
}

fn counts(counts: impl IntoIterator<Item = u64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(counts.into_iter().map(u64::cast_signed)))
}

fn times(time: ServerTime, rows: usize) -> ArrayRef {
    let times = TimestampMicrosecondArray::from_value(time.0, rows);
    Arc::new(times.with_data_type(ScalarType::Timestamp.arrow()))
}

/// Lets a cancel or a timeout stop work in the engine.
fn go_on(meter: &Meter) -> impl Fn() -> engine::Result<()> + Sync {
    || meter.check_running().map_err(|error| engine::Error::Caller(error.into()))
}

fn computed_values(computed: Option<&Computed>, execution: &Execution) -> Result<Vec<Value>> {
    let inputs = execution.inputs(execution.engine().now());
    let values =
        computed.map(|computed| computed.evaluate(execution, &inputs, || Ok(execution.own_seq)));
    Ok(values.transpose()?.unwrap_or_default())
}
