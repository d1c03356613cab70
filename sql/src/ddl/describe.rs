//! `DESCRIBE`: the statements that would make what exists, in Cassandra's columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema as ArrowSchema, SchemaRef};
use barrow_engine::{
    Column, ColumnType, DEFAULT_KEYSPACE, Role, Table, TableName, TypeText, UserType,
};

use super::options::option_texts;
use crate::error::{Error, Result, code};
use crate::scope::Scope;
use crate::syntax::{Described, TableRef, quoted};

const COLUMNS: [&str; 4] = ["keyspace_name", "type", "name", "create_statement"];

type Row = [String; COLUMNS.len()];

pub(crate) fn describe_schema(described: &Described) -> SchemaRef {
    let is_list = matches!(described, Described::Keyspaces | Described::Tables | Described::Types);
    let names = &COLUMNS[..COLUMNS.len() - usize::from(is_list)];
    Arc::new(ArrowSchema::new(Vec::from_iter(
        names.iter().map(|name| Field::new(*name, DataType::Utf8View, true)),
    )))
}

pub(crate) fn describe(described: &Described, scope: &Scope) -> Result<Vec<ArrayRef>> {
    let (catalog, current) = (&scope.catalog, scope.search_path.first().map_or("", String::as_str));
    let with_views = |table: &Arc<Table>| {
        [table]
            .into_iter()
            .chain(catalog.views_of(table))
            .map(|table| table_row(table))
            .collect::<Vec<_>>()
    };
    // With no keyspace chosen, lists cover them all.
    let is_listed = |name: &TableName| current == DEFAULT_KEYSPACE || name.keyspace == current;
    let rows: Vec<Row> = match described {
        Described::Keyspaces => catalog.keyspaces.iter().map(|name| keyspace_row(name)).collect(),
        Described::Tables => catalog
            .tables
            .values()
            .filter(|table| table.view.is_none() && is_listed(&table.name))
            .map(|table| table_row(table))
            .collect(),
        Described::Types => catalog
            .types
            .values()
            .filter(|user_type| is_listed(&user_type.name))
            .map(|user_type| type_row(user_type))
            .collect(),
        Described::Schema => {
            catalog.keyspaces.iter().flat_map(|name| keyspace_rows(name, scope)).collect()
        }
        Described::Keyspace { name, only } => {
            name.iter().try_for_each(|name| scope.check_keyspace(name))?;
            let name = name.as_ref().map_or(current, |name| &name.text);
            if !catalog.keyspaces.contains(name) {
                return Err(Error::new(code::UNKNOWN_SCHEMA, "no keyspace has been selected")
                    .with_hint("Name one, or run USE keyspace."));
            }
            if *only { vec![keyspace_row(name)] } else { keyspace_rows(name, scope) }
        }
        Described::Any(TableRef { keyspace: None, table })
            if catalog.keyspaces.contains(&table.text) =>
        {
            keyspace_rows(&table.text, scope)
        }
        Described::Table(name) | Described::Any(name) => with_views(&scope.table(name)?),
        Described::Type(name) => vec![type_row(&*scope.user_type(name, None)?)],
    };
    let column = |index: usize| {
        Arc::new(StringViewArray::from_iter_values(rows.iter().map(|row| &row[index]))) as ArrayRef
    };
    Ok((0..describe_schema(described).fields().len()).map(column).collect())
}

fn depth(column_type: &ColumnType) -> usize {
    1 + column_type.parts().map(depth).max().unwrap_or(0)
}

/// Each comes after what it needs.
fn keyspace_rows(name: &str, scope: &Scope) -> Vec<Row> {
    let mut types: Vec<_> =
        scope.catalog.types.values().filter(|user_type| user_type.name.keyspace == name).collect();
    types.sort_by_cached_key(|user_type| depth(&ColumnType::User(Arc::clone(user_type))));
    let bases = scope
        .catalog
        .tables
        .values()
        .filter(|table| table.name.keyspace == name && table.view.is_none());
    let tables = bases.flat_map(|table| [table].into_iter().chain(scope.catalog.views_of(table)));
    [keyspace_row(name)]
        .into_iter()
        .chain(types.iter().map(|user_type| type_row(user_type)))
        .chain(tables.map(|table| table_row(table)))
        .collect()
}

fn keyspace_row(name: &str) -> Row {
    let unless_there = if name == DEFAULT_KEYSPACE { "IF NOT EXISTS " } else { "" };
    [
        name.into(),
        "keyspace".into(),
        name.into(),
        format!("CREATE KEYSPACE {unless_there}{};", quoted(name)),
    ]
}

fn full_name(name: &TableName) -> String {
    format!("{}.{}", quoted(&name.keyspace), quoted(&name.table))
}

fn frozen_text(column_type: &ColumnType) -> String {
    match column_type.scalar() {
        Some(scalar_type) => scalar_type.to_string(),
        None => format!("frozen<{}>", TypeText(column_type, quoted)),
    }
}

pub(crate) fn type_text(column: &Column) -> String {
    match column.chars_max {
        Some(chars) => format!("varchar({chars})"),
        None if column.is_multi_cell => TypeText(&column.column_type, quoted).to_string(),
        None => frozen_text(&column.column_type),
    }
}

fn type_row(UserType { name, fields }: &UserType) -> Row {
    let fields: Vec<_> = fields
        .iter()
        .map(|(name, field)| format!("    {} {}", quoted(name), frozen_text(field)))
        .collect();
    [
        name.keyspace.clone(),
        "type".into(),
        name.table.clone(),
        format!("CREATE TYPE {} (\n{}\n);", full_name(name), fields.join(",\n")),
    ]
}

fn key_names(table: &Table) -> Vec<String> {
    table.schema.key.iter().map(|part| quoted(&table.schema.columns[part.column].name)).collect()
}

pub(crate) fn key_text(table: &Table) -> String {
    let mut names = key_names(table);
    if table.schema.partition_parts > 1 {
        let partition = names.drain(..table.schema.partition_parts).collect::<Vec<_>>().join(", ");
        names.insert(0, format!("({partition})"));
    }
    format!("PRIMARY KEY ({})", names.join(", "))
}

pub(crate) fn order_text(table: &Table) -> Option<String> {
    let parts =
        key_names(table).into_iter().zip(&table.schema.key).skip(table.schema.partition_parts);
    let parts: Vec<_> = parts
        .map(|(name, part)| format!("{name} {}", if part.descending { "DESC" } else { "ASC" }))
        .collect();
    (!parts.is_empty()).then(|| format!("CLUSTERING ORDER BY ({})", parts.join(", ")))
}

/// The query of a view.
pub(crate) fn query_text(table: &Table) -> Option<String> {
    let (view, base) = table.view.as_ref().zip(table.base.as_ref())?;
    let names: Vec<_> = table.schema.columns.iter().map(|column| quoted(&column.name)).collect();
    let conditions: Vec<_> = view
        .conditions
        .iter()
        .map(|condition| format!("{} {}", key_names(table)[condition.position], condition.text))
        .collect();
    let selection = if conditions.is_empty() {
        String::new()
    } else {
        format!("\n    WHERE {}", conditions.join(" AND "))
    };
    Some(format!(
        "    SELECT {}\n    FROM {}{selection}",
        if view.selects_all { "*".into() } else { names.join(", ") },
        full_name(&base.name)
    ))
}

fn column_line(column: &Column) -> String {
    let suffixes = [
        (column.role == Role::Static).then(|| " STATIC".into()),
        column.default.as_ref().map(|default| format!(" DEFAULT {default}")),
        column.not_null.then(|| " NOT NULL".into()),
    ];
    format!(
        "    {} {}{},\n",
        quoted(&column.name),
        type_text(column),
        suffixes.into_iter().flatten().collect::<String>()
    )
}

fn table_row(table: &Table) -> Row {
    let (name, key) = (full_name(&table.name), key_text(table));
    let (kind, head) = match query_text(table) {
        Some(query) => (
            "materialized_view",
            format!("CREATE MATERIALIZED VIEW {name} AS\n{query}\n    {key}\n"),
        ),
        None => (
            "table",
            format!(
                "CREATE TABLE {name} (\n{}    {key}\n)",
                table.schema.columns.iter().map(column_line).collect::<String>()
            ),
        ),
    };
    let options =
        option_texts(&table.options()).into_iter().map(|(name, value)| format!("{name} = {value}"));
    let options: Vec<_> = order_text(table).into_iter().chain(options).collect();
    [
        table.name.keyspace.clone(),
        kind.into(),
        table.name.table.clone(),
        format!("{head} WITH {};", options.join("\n    AND ")),
    ]
}
