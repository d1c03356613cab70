//! The SQL standard's views. As in PostgreSQL, they leave out materialized views.

use postgres_types::Type;

use super::definitions::keys;
use super::{Computed, Definition};
use crate::pg_catalog::classes::{Attribute, Class, key_columns};
use crate::pg_catalog::datum::{Datum, row};
use crate::pg_catalog::objects::Objects;
use crate::pg_catalog::types;
use crate::postgres::MODIFIER_OFFSET;

const UTF8_BYTES_MAX: i32 = 4;

pub(super) const RELATIONS: &[Definition] = &[
    Definition {
        oid: 13_382,
        name: "schemata",
        columns: "catalog_name:name schema_name:name schema_owner:name
            default_character_set_catalog:name? default_character_set_schema:name?
            default_character_set_name:name? sql_path:varchar?",
        rows: |objects| {
            let names = objects.listing().namespaces.by_oid.values();
            names.map(|name| row![&objects.client.database, name, objects.owner()]).collect()
        },
    },
    Definition {
        oid: 13_425,
        name: "tables",
        columns: "table_catalog:name table_schema:name table_name:name table_type:varchar
            self_referencing_column_name:name? reference_generation:varchar?
            user_defined_type_catalog:name? user_defined_type_schema:name?
            user_defined_type_name:name? is_insertable_into:varchar is_typed:varchar=NO
            commit_action:varchar?",
        rows: |objects| {
            let table = |class: &Class| {
                let is_table = class.table().is_some();
                let kind = if is_table { "BASE TABLE" } else { "VIEW" };
                [full_name(objects, class, &class.name), row![kind, yes_or_no(is_table)]].concat()
            };
            tables_and_views(objects).map(table).collect()
        },
    },
    Definition {
        oid: 13_483,
        name: "views",
        columns: "table_catalog:name table_schema:name table_name:name view_definition:varchar?
            check_option:varchar=NONE is_updatable:varchar=NO is_insertable_into:varchar=NO
            is_trigger_updatable:varchar=NO is_trigger_deletable:varchar=NO
            is_trigger_insertable_into:varchar=NO",
        rows: |objects| {
            let views = tables_and_views(objects).filter(|class| class.table().is_none());
            views.map(|class| full_name(objects, class, &class.name)).collect()
        },
    },
    Definition {
        oid: 13_295,
        name: "columns",
        columns: "table_catalog:name table_schema:name table_name:name column_name:name
            ordinal_position:int4 column_default:varchar is_nullable:varchar data_type:varchar
            character_maximum_length:int4 character_octet_length:int4 numeric_precision:int4
            numeric_precision_radix:int4 numeric_scale:int4 datetime_precision:int4
            interval_type:varchar? interval_precision:int4? character_set_catalog:name?
            character_set_schema:name? character_set_name:name? collation_catalog:name?
            collation_schema:name? collation_name:name? domain_catalog:name? domain_schema:name?
            domain_name:name? udt_catalog:name udt_schema:name=pg_catalog udt_name:name
            scope_catalog:name? scope_schema:name? scope_name:name? maximum_cardinality:int4?
            dtd_identifier:name is_self_referencing:varchar=NO is_identity:varchar=NO
            identity_generation:varchar? identity_start:varchar? identity_increment:varchar?
            identity_maximum:varchar? identity_minimum:varchar? identity_cycle:varchar=NO
            is_generated:varchar=NEVER generation_expression:varchar? is_updatable:varchar",
        rows: |objects| {
            let columns = tables_and_views(objects).flat_map(|class| {
                (1..)
                    .zip(class.attributes())
                    .map(|(number, own)| column(objects, class, number, own))
            });
            columns.collect()
        },
    },
    Definition {
        oid: 13_411,
        name: "table_constraints",
        columns: "constraint_catalog:name constraint_schema:name constraint_name:name
            table_catalog:name table_schema:name table_name:name constraint_type:varchar
            is_deferrable:varchar=NO initially_deferred:varchar=NO enforced:varchar=YES
            nulls_distinct:varchar?",
        rows: |objects| {
            let of_tables = keys(objects).filter(|(_, table)| table.view.is_none());
            let rows = of_tables.map(|(key, table)| {
                let name = |name| full_name(objects, key, name);
                [name(&key.name), name(&table.name.table), row!["PRIMARY KEY"]].concat()
            });
            rows.collect()
        },
    },
    Definition {
        oid: 13_329,
        name: "key_column_usage",
        columns: "constraint_catalog:name constraint_schema:name constraint_name:name
            table_catalog:name table_schema:name table_name:name column_name:name
            ordinal_position:int4 position_in_unique_constraint:int4?",
        rows: |objects| {
            key_usage(objects, |key, column, position| [key, column, &[position.into()]].concat())
        },
    },
    Definition {
        oid: 13_300,
        name: "constraint_column_usage",
        columns: "table_catalog:name table_schema:name table_name:name column_name:name
            constraint_catalog:name constraint_schema:name constraint_name:name",
        rows: |objects| key_usage(objects, |key, column, _| [column, key].concat()),
    },
];

fn tables_and_views(objects: &Objects) -> impl Iterator<Item = &Class> {
    objects.classes().filter(|class| matches!(class.letter(), "r" | "v"))
}

fn yes_or_no(is_so: bool) -> &'static str {
    if is_so { "YES" } else { "NO" }
}

/// Of something in the same keyspace as `class`.
fn full_name(objects: &Objects, class: &Class, name: &str) -> Vec<Datum> {
    row![&objects.client.database, &class.namespace_name, name]
}

/// `make` gets the full names of a key and of one of its columns, and that column's position.
fn key_usage(objects: &Objects, make: fn(&[Datum], &[Datum], i32) -> Vec<Datum>) -> Computed {
    let mut rows = Vec::new();
    for (key, table) in keys(objects).filter(|(_, table)| table.view.is_none()) {
        let name = |name| full_name(objects, key, name);
        for (position, column) in (1..).zip(key_columns(table)) {
            let column = [name(&table.name.table), row![&column.name]].concat();
            rows.push(make(&name(&key.name), &column, position));
        }
    }
    rows
}

fn column(objects: &Objects, class: &Class, number: i32, own: Attribute) -> Vec<Datum> {
    let own_type = &own.own_type;
    let sizes = Some(own.modifier - MODIFIER_OFFSET).filter(|sizes| *sizes > 0);
    let chars = sizes.filter(|_| *own_type == Type::VARCHAR);
    let (precision, radix, scale) = match *own_type {
        Type::INT2 => (Some(16), Some(2), Some(0)),
        Type::INT4 => (Some(32), Some(2), Some(0)),
        Type::INT8 => (Some(64), Some(2), Some(0)),
        Type::FLOAT4 => (Some(24), Some(2), None),
        Type::FLOAT8 => (Some(53), Some(2), None),
        Type::NUMERIC => {
            (sizes.map(|sizes| sizes >> 16), Some(10), sizes.map(|sizes| sizes & 0xffff))
        }
        _ => (None, None, None),
    };
    let fractional_digits = match *own_type {
        Type::DATE => Some(0),
        Type::TIME | Type::TIMESTAMPTZ | Type::INTERVAL => Some(6),
        _ => None,
    };
    let mut values = full_name(objects, class, &class.name);
    values.extend(row![
        own.name,
        number,
        own.default,
        yes_or_no(!own.not_null),
        types::element_of(own_type).map_or_else(|| types::name_of(own_type), |_| "ARRAY".into()),
        chars,
        chars.map(|chars| chars * UTF8_BYTES_MAX),
        precision,
        radix,
        scale,
        fractional_digits,
        &objects.client.database,
        own_type.name(),
        number.to_string(),
        yes_or_no(class.table().is_some()),
    ]);
    values
}
