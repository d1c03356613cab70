//! What `pg_class` lists, and the columns of each.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use barrow_engine::{Column, ColumnType, Role, ScalarType, Table, UserType};
use postgres_types::Type;

use super::relations::Relation;
use crate::ddl::describe::{key_text, order_text, type_text};
use crate::postgres::{self, MODIFIER_OFFSET, NO_MODIFIER};
use crate::syntax::quoted;

/// Below this, PostgreSQL's tools take an object for a part of the system.
const FIRST_USER_OID: u32 = 16_384;

pub(super) struct Class {
    pub oid: u32,
    pub namespace: u32,
    pub namespace_name: Arc<str>,
    pub name: Arc<str>,
    pub kind: ClassKind,
}

pub(super) enum ClassKind {
    /// Or a materialized view.
    Table(Arc<Table>),
    /// A table's primary key, as an index and as a constraint.
    Key(Arc<Table>),
    UserType(Arc<UserType>),
    Catalog(&'static Relation),
    SystemView(SchemaRef),
}

pub(super) struct Attribute<'a> {
    pub name: &'a str,
    pub own_type: Type,
    pub modifier: i32,
    pub not_null: bool,
    pub default: Option<&'a str>,
}

pub(super) fn table_oid(table: &Table) -> u32 {
    FIRST_USER_OID + 2 * table.id.number() as u32
}

pub(super) fn key_oid(table: &Table) -> u32 {
    table_oid(table) + 1
}

impl<'a> Attribute<'a> {
    fn new(name: &'a str, own_type: Type) -> Self {
        Self { name, own_type, modifier: NO_MODIFIER, not_null: false, default: None }
    }

    fn of_type(name: &'a str, column_type: &ColumnType) -> Self {
        let plain = Self::new(name, postgres::of_column(column_type));
        Self { modifier: postgres::modifier(column_type), ..plain }
    }

    fn of_column(column: &'a Column) -> Self {
        let typed = match column.chars_max {
            Some(chars) => Self {
                modifier: chars.cast_signed() + MODIFIER_OFFSET,
                ..Self::new(&column.name, Type::VARCHAR)
            },
            None => Self::of_type(&column.name, &column.column_type),
        };
        let not_null = column.not_null || column.is_key();
        Self { not_null, default: column.default.as_deref(), ..typed }
    }
}

pub(super) fn key_columns(table: &Table) -> impl Iterator<Item = &Column> {
    table.schema.key.iter().map(|part| &table.schema.columns[part.column])
}

impl Class {
    /// `pg_class.relkind`.
    pub fn letter(&self) -> &'static str {
        match &self.kind {
            ClassKind::Table(table) if table.view.is_some() => "m",
            ClassKind::Table(_) => "r",
            ClassKind::Key(_) => "i",
            ClassKind::UserType(_) => "c",
            ClassKind::Catalog(_) | ClassKind::SystemView(_) => "v",
        }
    }

    pub fn table(&self) -> Option<&Arc<Table>> {
        if let ClassKind::Table(table) = &self.kind { Some(table) } else { None }
    }

    pub fn keyed_table(&self) -> Option<&Arc<Table>> {
        if let ClassKind::Key(table) = &self.kind { Some(table) } else { None }
    }

    pub fn attributes(&self) -> Vec<Attribute<'_>> {
        match &self.kind {
            ClassKind::Table(table) => {
                table.schema.columns.iter().map(Attribute::of_column).collect()
            }
            ClassKind::Key(table) => key_columns(table)
                .map(|column| Attribute { default: None, ..Attribute::of_column(column) })
                .collect(),
            ClassKind::UserType(own) => {
                own.fields.iter().map(|(name, field)| Attribute::of_type(name, field)).collect()
            }
            ClassKind::Catalog(relation) => (relation.columns.iter())
                .map(|column| Attribute::new(column.name, column.own_type.clone()))
                .collect(),
            ClassKind::SystemView(schema) => (schema.fields().iter())
                .map(|field| Attribute::new(field.name(), postgres::of_field(field)))
                .collect(),
        }
    }

    pub fn comment(&self) -> Option<String> {
        Some(self.table()?.options().comment.clone()).filter(|comment| !comment.is_empty())
    }

    /// psql shows what follows `USING`, so that is where the partition key and the order go.
    pub fn index_definition(&self) -> Option<String> {
        let table = self.keyed_table()?;
        let [index, keyspace, name] =
            [&*self.name, &table.name.keyspace, &table.name.table].map(quoted);
        let key = key_text(table).replacen("PRIMARY KEY", "btree", 1);
        let order = order_text(table).map_or_else(String::new, |order| format!(" WITH {order}"));
        Some(format!("CREATE UNIQUE INDEX {index} ON {keyspace}.{name} USING {key}{order}"))
    }

    /// What PostgreSQL's types and constraints cannot tell of a column.
    pub fn column_note(&self, index: usize) -> Option<String> {
        let (column_type, declared, role) = match &self.kind {
            ClassKind::UserType(own) => {
                let (_, field) = own.fields.get(index)?;
                (field, field.to_string(), None)
            }
            _ => {
                let schema = &self.table()?.schema;
                let column = schema.columns.get(index)?;
                let role = match column.role {
                    Role::Key(part) if part < schema.partition_parts => Some("partition key"),
                    Role::Key(part) if schema.key[part].descending => Some("clustering key, DESC"),
                    Role::Key(_) => Some("clustering key, ASC"),
                    Role::Static => Some("static"),
                    Role::Regular => None,
                };
                (&column.column_type, type_text(column), role)
            }
        };
        let is_told = matches!(column_type.scalar(), Some(ScalarType::Numeric { .. }))
            || column_type.scalar().is_some()
                && postgres::column_type(&postgres::of_column(column_type)).as_ref()
                    == Some(column_type);
        let notes: Vec<_> = (!is_told).then_some(&*declared).into_iter().chain(role).collect();
        (!notes.is_empty()).then(|| notes.join(", "))
    }
}
