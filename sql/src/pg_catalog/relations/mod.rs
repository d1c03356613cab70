//! The relations of `pg_catalog` and `information_schema`, with PostgreSQL 15's columns.

mod absent;
mod definitions;
mod information_schema;
mod server;
mod type_rows;

use std::sync::LazyLock;

use postgres_types::Type;

use super::datum::{Datum, Rows};
use super::objects::Objects;
use super::{INFORMATION_SCHEMA, PG_CATALOG, convert, types};
use crate::scope::Scope;

/// Each row has a value for each column that the definition does not fix.
type Computed = Vec<Vec<Datum>>;

struct Definition {
    oid: u32,
    name: &'static str,
    /// `name:type` is computed, `name:type=value` is the same in every row, `name:type?` is NULL.
    columns: &'static str,
    rows: fn(&Objects) -> Computed,
}

pub(super) struct Relation {
    pub oid: u32,
    pub namespace: &'static str,
    pub name: &'static str,
    pub columns: Vec<RelationColumn>,
    rows: fn(&Objects) -> Computed,
}

pub(super) struct RelationColumn {
    pub name: &'static str,
    pub own_type: Type,
    fixed: Option<Datum>,
}

pub(super) static RELATIONS: LazyLock<Vec<Relation>> = LazyLock::new(|| {
    let groups = [
        definitions::RELATIONS,
        type_rows::RELATIONS,
        server::RELATIONS,
        information_schema::RELATIONS,
        absent::RELATIONS,
    ];
    let relation = |&Definition { oid, name, columns, rows }| Relation {
        oid,
        namespace: if name.starts_with("pg_") { PG_CATALOG } else { INFORMATION_SCHEMA },
        name,
        columns: columns.split_whitespace().map(RelationColumn::parse).collect(),
        rows,
    };
    groups.into_iter().flatten().map(relation).collect()
});

impl RelationColumn {
    fn parse(text: &'static str) -> Self {
        let (name, rest) = text.split_once(':').expect("a column has a type");
        let (type_name, value) = rest.split_at(rest.find(['=', '?']).unwrap_or(rest.len()));
        let own_type = types::with_name(type_name).expect("the type is built in");
        let fixed = match value.strip_prefix('=') {
            Some("0") if types::is_reference(&own_type) => Some(Datum::Int(0)),
            Some(value) => Some(convert::parse(value, &own_type).expect("the value fits")),
            None => (value == "?").then_some(Datum::Null),
        };
        Self { name, own_type, fixed }
    }
}

impl Relation {
    /// Its place in [`RELATIONS`], unless a table has the name.
    pub fn position(keyspace: Option<&str>, name: &str, scope: &Scope) -> Option<usize> {
        let is_within = |namespace: &str| match keyspace {
            Some(keyspace) => keyspace == namespace,
            None => namespace == PG_CATALOG || scope.search_path.iter().any(|own| own == namespace),
        };
        // Most statements name no such relation, and need not wait for the list to be made.
        if !(name.starts_with("pg_") || is_within(INFORMATION_SCHEMA))
            || scope.find(keyspace, name).is_some()
        {
            return None;
        }
        RELATIONS.iter().position(|relation| relation.name == name && is_within(relation.namespace))
    }

    pub fn rows(&self, objects: &Objects) -> Rows {
        let whole = |computed: Vec<Datum>| {
            let mut computed = computed.into_iter();
            let value = |column: &RelationColumn| {
                column.fixed.clone().or_else(|| computed.next()).expect("the row has every value")
            };
            let row = self.columns.iter().map(value).collect();
            assert!(computed.next().is_none(), "a row of {} has too many values", self.name);
            row
        };
        (self.rows)(objects).into_iter().map(whole).collect()
    }
}
