//! Statements that neither read nor write rows: definitions, settings and maintenance.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use barrow_engine::{self as engine, Engine, Object, Table, TableOptions};

use crate::database::Shared;
use crate::ddl;
use crate::error::{Error, Report, Result, code};
use crate::response::Response;
use crate::scope::{SYSTEM_KEYSPACE, Scope};
use crate::settings::{Config, Settings};
use crate::syntax::{Command, CreateTable, Name, TableRef};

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
        _ => return None,
    };
    Some(Arc::new(Schema::new(fields)))
}

pub(crate) fn run(command: &Command, shared: &Shared, settings: &mut Settings) -> Result<Response> {
    let Shared { engine, config, .. } = shared;
    let scope = Scope { catalog: engine.catalog(), search_path: settings.search_path.clone() };
    let done = |tag, notices| Ok(Response::done(tag, None, notices));
    let rows = |tag, columns| {
        Ok(Response::batch(
            tag,
            RecordBatch::try_new(schema(command).expect("it returns rows"), columns)?,
            Vec::new(),
        ))
    };
    match command {
        Command::Set { name, value: Some(value) } => {
            settings.set(&name.text, value).map_err(|error| error.at(name.at))?;
            done("SET", Vec::new())
        }
        Command::Set { name, value: None } => {
            settings.reset(&name.text, config).map_err(|error| error.at(name.at))?;
            done("RESET", Vec::new())
        }
        Command::ResetAll => {
            *settings = config.session_settings();
            done("RESET", Vec::new())
        }
        Command::Use(name) => {
            if name.text != SYSTEM_KEYSPACE {
                check_keyspace_exists(&scope, name)?;
            }
            settings.search_path = [name.text.clone()].into();
            done("USE", Vec::new())
        }
        Command::Show(name) => {
            rows("SHOW", show(config, settings, &name.text).map_err(|error| error.at(name.at))?)
        }
        Command::Flush(table) => {
            engine.blocking(|| {
                tables(&scope, table.as_ref())?
                    .iter()
                    .try_for_each(|table| Ok::<_, Error>(engine.flush(table)?))
            })?;
            done("FLUSH", Vec::new())
        }
        Command::Compact(table) => {
            rows("COMPACT", engine.blocking(|| compact(engine, &tables(&scope, table.as_ref())?))?)
        }
        definition => {
            let (tag, notices) = engine.blocking(|| define(definition, engine, &scope))?;
            done(tag, notices)
        }
    }
}

fn show(config: &Config, settings: &Settings, name: &str) -> Result<Vec<ArrayRef>> {
    if name != "all" {
        return Ok(vec![Arc::new(StringViewArray::from(vec![config.show(settings, name)?]))]);
    }
    let mut names: Vec<_> = Config::setting_names().collect();
    names.sort_by_key(|name| name.to_lowercase());
    let values =
        names.iter().map(|name| config.show(settings, name)).collect::<Result<Vec<_>>>()?;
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
    for table in tables {
        engine.flush(table)?;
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

fn check_keyspace_exists(scope: &Scope, name: &Name) -> Result<()> {
    match scope.catalog.keyspaces.contains(&name.text) {
        true => Ok(()),
        false => {
            Err(Error::from(engine::Error::NotFound(Object::Keyspace(name.text.clone())))
                .at(name.at))
        }
    }
}

fn check_not_reserved(keyspace: &Name) -> Result<()> {
    match keyspace.text.as_str() {
        SYSTEM_KEYSPACE | "pg_catalog" | "information_schema" => Err(Error::new(
            code::RESERVED_NAME,
            format!("keyspace \"{}\" is reserved", keyspace.text),
        )
        .at(keyspace.at)),
        _ => ddl::check_name(keyspace),
    }
}

/// `IF EXISTS` and `IF NOT EXISTS` turn errors with these codes into a notice.
fn tolerate(result: Result<Vec<Report>>, is_tolerant: bool, codes: &[&str]) -> Result<Vec<Report>> {
    match result {
        Err(error) if is_tolerant && codes.contains(&error.code) => {
            Ok(vec![Report::notice(format!("{error}, skipping"))])
        }
        result => result,
    }
}

fn define(
    command: &Command,
    engine: &Engine,
    scope: &Scope,
) -> Result<(&'static str, Vec<Report>)> {
    let unknown_table = &[code::UNKNOWN_TABLE];
    Ok(match command {
        Command::CreateKeyspace { name, if_not_exists, properties } => {
            check_not_reserved(name)?;
            let notices = ddl::check_keyspace_options(properties)?;
            let created = engine
                .create_keyspace(&name.text)
                .map(|()| notices)
                .map_err(|error| Error::from(error).at(name.at));
            ("CREATE KEYSPACE", tolerate(created, *if_not_exists, &[code::DUPLICATE_SCHEMA])?)
        }
        Command::AlterKeyspace { name, properties } => {
            check_keyspace_exists(scope, name)?;
            ("ALTER KEYSPACE", ddl::check_keyspace_options(properties)?)
        }
        Command::DropKeyspace { name, if_exists, with_tables } => {
            check_not_reserved(name)?;
            if !with_tables && scope.catalog.tables.keys().any(|table| table.keyspace == name.text)
            {
                let error = Error::new(
                    code::DEPENDENT_OBJECTS,
                    format!("schema \"{}\" still has tables", name.text),
                );
                return Err(error.with_hint("Add CASCADE to drop them too.").at(name.at));
            }
            let dropped = engine
                .drop_keyspace(&name.text)
                .map(|()| Vec::new())
                .map_err(|error| Error::from(error).at(name.at));
            ("DROP KEYSPACE", tolerate(dropped, *if_exists, &[code::UNKNOWN_SCHEMA])?)
        }
        Command::CreateTable(table) => (
            "CREATE TABLE",
            tolerate(
                create_table(table, engine, scope),
                table.if_not_exists,
                &[code::DUPLICATE_TABLE],
            )?,
        ),
        Command::AlterTable { table, if_exists, properties } => {
            let altered = scope.table(table).and_then(|table| {
                engine
                    .alter_options(&table, |options| ddl::apply_table_options(options, properties))
            });
            ("ALTER TABLE", tolerate(altered, *if_exists, unknown_table)?)
        }
        Command::DropTable { table, if_exists } => {
            let dropped = scope
                .table(table)
                .and_then(|table| Ok(engine.drop_table(&table.name)?))
                .map(|()| Vec::new());
            ("DROP TABLE", tolerate(dropped, *if_exists, unknown_table)?)
        }
        _ => unreachable!("only definitions come here"),
    })
}

fn create_table(table: &CreateTable, engine: &Engine, scope: &Scope) -> Result<Vec<Report>> {
    table.table.keyspace.iter().try_for_each(check_not_reserved)?;
    ddl::check_name(&table.table.table)?;
    let (name, schema, mut options) =
        (scope.new_table_name(&table.table)?, ddl::schema_of(table)?, TableOptions::default());
    let notices = ddl::apply_table_options(&mut options, &table.properties)?;
    engine
        .create_table(name, schema, options)
        .map_err(|error| Error::from(error).at(table.table.table.at))?;
    Ok(notices)
}
