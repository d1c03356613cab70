//! Statements that neither read nor write rows: definitions, roles, `SHOW` and maintenance.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use barrow_engine::{Engine, Table};

use crate::binder::Binder;
use crate::database::Shared;
use crate::ddl;
use crate::error::{Report, Result};
use crate::execution::Execution;
use crate::planner::Planner;
use crate::replicas;
use crate::response::Response;
use crate::roles;
use crate::scope::Scope;
use crate::settings::{Config, Settings};
use crate::syntax::{Command, Definition, TableRef};

const COMPACTION_COUNTS: [&str; 4] =
    ["tombstones_purged", "tombstones_kept", "bytes_before", "bytes_after"];

pub(crate) fn schema(command: &Command) -> Option<SchemaRef> {
    let text = |name: &str| Field::new(name, DataType::Utf8View, true);
    let fields = match command {
        Command::Show(name) if name.text == "all" => vec![text("name"), text("setting")],
        Command::Show(name) => vec![text(&name.text)],
        Command::Compact(_) => [text("table")]
            .into_iter()
            .chain(COMPACTION_COUNTS.map(|name| Field::new(name, DataType::Int64, true)))
            .collect(),
        Command::Repair(_) => return Some(replicas::repair_schema()),
        Command::Describe(described) => return Some(ddl::describe_schema(described)),
        _ => return None,
    };
    Some(Arc::new(Schema::new(fields)))
}

pub(crate) fn run(command: &Command, execution: &Execution) -> Result<Response> {
    let Execution { shared, settings, client, transaction, .. } = *execution;
    let Shared { engine, config, .. } = &**shared;
    let scope = Scope { catalog: execution.catalog(), ..Scope::of(engine, settings, client)? };
    let done = |tag, notices| Ok(Response::done(tag, None, notices));
    let rows = |tag, columns| {
        Ok(Response::batch(
            tag,
            RecordBatch::try_new(schema(command).expect("it returns rows"), columns)?,
            Vec::new(),
        ))
    };
    match command {
        Command::Role(change) => engine.blocking(|| roles::change(change, engine, client)),
        Command::Show(name) => {
            rows("SHOW", show(config, settings, &name.text).map_err(|error| error.at(name.at))?)
        }
        Command::Flush(table) => {
            let tables = tables(&scope, table.as_ref())?;
            engine.blocking(|| engine.flush_all(&tables))?;
            done("FLUSH", Vec::new())
        }
        Command::Compact(table) => {
            rows("COMPACT", engine.blocking(|| compact(engine, &tables(&scope, table.as_ref())?))?)
        }
        Command::Repair(table) => {
            replicas::repair(table.as_ref().map(|table| scope.table(table)).transpose()?, execution)
        }
        Command::RemoveReplica(address) => replicas::remove(address, execution),
        Command::Describe(described) => rows("DESCRIBE", ddl::describe(described, &scope)?),
        Command::Define(definition) => {
            let (notices, emptied) = define(definition, shared, scope, false)?;
            if let Some(transaction) = transaction {
                emptied.iter().for_each(|table| transaction.forget(table));
            }
            done(definition.tag, notices)
        }
    }
}

/// Returns its notices, and the tables whose rows are gone.
pub(crate) fn define(
    definition: &Definition,
    shared: &Arc<Shared>,
    scope: Scope,
    is_rehearsal: bool,
) -> Result<(Vec<Report>, Vec<Arc<Table>>)> {
    shared.engine.blocking(|| {
        let definer = shared.engine.define();
        let scope = Scope { catalog: shared.engine.catalog(), ..scope };
        let planner = Planner { shared, scope: &scope, binder: Binder::default() };
        let mut defining = ddl::Defining::new(&definer, &planner, is_rehearsal);
        defining.run(definition).map(|()| (defining.notices, defining.emptied))
    })
}

fn show(config: &Config, settings: &Settings, name: &str) -> Result<Vec<ArrayRef>> {
    if name != "all" {
        return Ok(vec![Arc::new(StringViewArray::from(vec![config.show(settings, name)?]))]);
    }
    let mut names: Vec<_> = Config::setting_names().collect();
    names.sort_by_key(|name| name.to_lowercase());
    let values = names
        .iter()
        .map(|name| config.show(settings, &name.to_lowercase()))
        .collect::<Result<Vec<_>>>()?;
    Ok(vec![Arc::new(StringViewArray::from(names)), Arc::new(StringViewArray::from(values))])
}

/// The table named, or else all.
fn tables(scope: &Scope, table: Option<&TableRef>) -> Result<Vec<Arc<Table>>> {
    table.map_or_else(
        || Ok(scope.catalog.tables.values().cloned().collect()),
        |table| Ok(vec![scope.table(table)?]),
    )
}

fn compact(engine: &Engine, tables: &[Arc<Table>]) -> Result<Vec<ArrayRef>> {
    let mut counts: [Vec<i64>; COMPACTION_COUNTS.len()] = Default::default();
    engine.flush_all(tables)?;
    for table in tables {
        let bytes_before = table.file_bytes();
        let outcome = engine.compact(table)?;
        let row = [outcome.purged.total(), outcome.kept.total(), bytes_before, table.file_bytes()];
        counts.iter_mut().zip(row).for_each(|(column, count)| column.push(count as i64));
    }
    let names: ArrayRef = Arc::new(StringViewArray::from_iter_values(
        tables.iter().map(|table| table.name.to_string()),
    ));
    Ok([names]
        .into_iter()
        .chain(counts.map(|column| Arc::new(Int64Array::from(column)) as ArrayRef))
        .collect())
}
