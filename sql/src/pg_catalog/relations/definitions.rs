//! Keyspaces, tables, their columns and their keys.

use std::sync::Arc;

use barrow_engine::{Access, Table};

use super::type_rows::{collation, storage};
use super::{Computed, Definition};
use crate::ddl::describe::query_text;
use crate::ddl::options::option_texts;
use crate::pg_catalog::classes::{Class, ClassKind, table_oid};
use crate::pg_catalog::datum::{Datum, row};
use crate::pg_catalog::objects::Objects;
use crate::pg_catalog::{CLASS_CATALOG_OID, types};
use crate::postgres::length;
use crate::syntax::spelled;

/// Drivers report the order of an index's columns only if it is a B-tree.
const BTREE_OID: u32 = 403;

pub(super) const RELATIONS: &[Definition] = &[
    Definition {
        oid: 2615,
        name: "pg_namespace",
        columns: "oid:oid nspname:name nspowner:oid=10 nspacl:_text?",
        rows: |objects| {
            objects.listing().namespaces.by_oid.iter().map(|(oid, name)| row![*oid, name]).collect()
        },
    },
    Definition {
        oid: CLASS_CATALOG_OID,
        name: "pg_class",
        columns: "oid:oid relname:name relnamespace:oid reltype:oid reloftype:oid=0 relowner:oid=10
            relam:oid relfilenode:oid=0 reltablespace:oid=0 relpages:int4=0 reltuples:float4=-1
            relallvisible:int4=0 reltoastrelid:oid=0 relhasindex:bool relisshared:bool=f
            relpersistence:char=p relkind:char relnatts:int2 relchecks:int2=0 relhasrules:bool=f
            relhastriggers:bool=f relhassubclass:bool=f relrowsecurity:bool=f
            relforcerowsecurity:bool=f relispopulated:bool=t relreplident:char=d
            relispartition:bool=f relrewrite:oid=0 relfrozenxid:oid=0 relminmxid:oid=0 relacl:_text
            reloptions:_text relpartbound:text?",
        rows: classes,
    },
    Definition {
        oid: 1249,
        name: "pg_attribute",
        columns: "attrelid:oid attname:name atttypid:oid attstattarget:int4=-1 attlen:int2
            attnum:int2 attndims:int4 attcacheoff:int4=-1 atttypmod:int4 attbyval:bool
            attalign:char=i attstorage:char attcompression:char= attnotnull:bool atthasdef:bool
            atthasmissing:bool=f attidentity:char= attgenerated:char= attisdropped:bool=f
            attislocal:bool=t attinhcount:int4=0 attcollation:oid attacl:_text? attoptions:_text?
            attfdwoptions:_text? attmissingval:_text?",
        rows: attributes,
    },
    Definition {
        oid: 2604,
        name: "pg_attrdef",
        columns: "oid:oid adrelid:oid adnum:int2 adbin:text",
        rows: |objects| {
            let defaults = tables(objects).flat_map(|(class, table)| {
                (1..).zip(&table.schema.columns).filter_map(|(number, column)| {
                    Some((class.oid, number, column.default.as_ref()?))
                })
            });
            (1..)
                .zip(defaults)
                .map(|(oid, (table, number, text))| row![oid, table, number, text])
                .collect()
        },
    },
    Definition {
        oid: 2610,
        name: "pg_index",
        columns: "indexrelid:oid indrelid:oid indnatts:int2 indnkeyatts:int2 indisunique:bool=t
            indnullsnotdistinct:bool=f indisprimary:bool=t indisexclusion:bool=f indimmediate:bool=t
            indisclustered:bool=f indisvalid:bool=t indcheckxmin:bool=f indisready:bool=t
            indislive:bool=t indisreplident:bool=f indkey:int2vector indcollation:oidvector
            indclass:oidvector indoption:int2vector indexprs:text? indpred:text?",
        rows: |objects| keys(objects).map(|(class, table)| index(class, table)).collect(),
    },
    Definition {
        oid: 2606,
        name: "pg_constraint",
        columns: "oid:oid conname:name connamespace:oid contype:char=p condeferrable:bool=f
            condeferred:bool=f convalidated:bool=t conrelid:oid contypid:oid=0 conindid:oid
            conparentid:oid=0 confrelid:oid=0 confupdtype:char= confdeltype:char=
            confmatchtype:char= conislocal:bool=t coninhcount:int4=0 connoinherit:bool=t
            conkey:_int2 confkey:_int2? conpfeqop:_oid? conppeqop:_oid? conffeqop:_oid?
            confdelsetcols:_int2? conexclop:_oid? conbin:text?",
        rows: |objects| {
            let constraint = |(key, table): (&Class, &Arc<Table>)| {
                let columns = Datum::array(key_numbers(table));
                row![key.oid, &key.name, key.namespace, table_oid(table), key.oid, columns]
            };
            keys(objects).map(constraint).collect()
        },
    },
    Definition {
        oid: 2609,
        name: "pg_description",
        columns: "objoid:oid classoid:oid objsubid:int4=0 description:text",
        rows: |objects| {
            let described =
                |class: &Class| Some(row![class.oid, CLASS_CATALOG_OID, class.comment()?]);
            objects.classes().filter_map(described).collect()
        },
    },
    Definition {
        oid: 2601,
        name: "pg_am",
        columns: "oid:oid amname:name=btree amhandler:regproc=0 amtype:char=i",
        rows: |_| vec![row![BTREE_OID]],
    },
    Definition {
        oid: 12_033,
        name: "pg_tables",
        columns: "schemaname:name tablename:name tableowner:name tablespace:name? hasindexes:bool=t
            hasrules:bool=f hastriggers:bool=f rowsecurity:bool=f",
        rows: |objects| owned(objects, "r").collect(),
    },
    Definition {
        oid: 12_028,
        name: "pg_views",
        columns: "schemaname:name viewname:name viewowner:name definition:text?",
        rows: |objects| owned(objects, "v").collect(),
    },
    Definition {
        oid: 12_038,
        name: "pg_matviews",
        columns: "schemaname:name matviewname:name matviewowner:name tablespace:name?
            hasindexes:bool=t ispopulated:bool=t definition:text",
        rows: |objects| {
            let view = |(class, table): (&Class, &Arc<Table>)| {
                Some(row![&class.namespace_name, &class.name, objects.owner(), query_text(table)?])
            };
            tables(objects).filter_map(view).collect()
        },
    },
    Definition {
        oid: 12_043,
        name: "pg_indexes",
        columns: "schemaname:name tablename:name indexname:name tablespace:name? indexdef:text",
        rows: |objects| {
            let index = |(key, table): (&Class, &Arc<Table>)| {
                row![&key.namespace_name, &table.name.table, &key.name, key.index_definition()]
            };
            keys(objects).map(index).collect()
        },
    },
];

fn tables(objects: &Objects) -> impl Iterator<Item = (&Class, &Arc<Table>)> {
    objects.classes().filter_map(|class| Some((class, class.table()?)))
}

pub(super) fn keys(objects: &Objects) -> impl Iterator<Item = (&Class, &Arc<Table>)> {
    objects.classes().filter_map(|class| Some((class, class.keyed_table()?)))
}

fn owned<'a>(objects: &'a Objects, letter: &'a str) -> impl Iterator<Item = Vec<Datum>> {
    let classes = objects.classes().filter(move |class| class.letter() == letter);
    classes.map(|class| row![&class.namespace_name, &class.name, objects.owner()])
}

fn key_numbers(table: &Table) -> impl Iterator<Item = usize> {
    table.schema.key.iter().map(|part| part.column + 1)
}

fn index(class: &Class, table: &Table) -> Vec<Datum> {
    // Its two bits mean DESC and NULLS FIRST.
    const DESCENDING: u32 = 3;
    let key = &table.schema.key;
    let zeros = Datum::vector(key.iter().map(|_| 0));
    let orders = Datum::vector(key.iter().map(|part| u32::from(part.descending) * DESCENDING));
    let columns = Datum::vector(key_numbers(table));
    row![class.oid, table_oid(table), key.len(), key.len(), columns, &zeros, &zeros, orders]
}

/// A role's access is the same for every table.
fn privileges(objects: &Objects) -> Datum {
    let roles = &objects.catalog.roles;
    let items = roles.iter().map(|(name, account)| {
        let letters = match account.access {
            Access::ReadOnly => "r",
            Access::ReadWrite => "arwdD",
            Access::Admin => "arwdDxt",
        };
        format!("{}={letters}/{}", spelled(name), spelled(objects.owner()))
    });
    (!roles.is_empty()).then(|| Datum::array(items)).into()
}

fn options(table: &Table) -> Datum {
    let options = option_texts(&table.options()).into_iter().filter(|(name, _)| *name != "comment");
    Datum::array(options.map(|(name, value)| format!("{name}={value}")))
}

fn classes(objects: &Objects) -> Computed {
    let privileges = privileges(objects);
    let class = |class: &Class| {
        row![
            class.oid,
            &class.name,
            class.namespace,
            if matches!(class.kind, ClassKind::UserType(_)) { class.oid } else { 0 },
            class.keyed_table().map_or(0, |_| BTREE_OID),
            class.table().is_some(),
            class.letter(),
            class.attributes().len(),
            class.table().map(|_| &privileges),
            class.table().map(|table| options(table)),
        ]
    };
    objects.classes().map(class).collect()
}

fn attributes(objects: &Objects) -> Computed {
    let mut rows = Vec::new();
    for class in objects.classes() {
        for (number, attribute) in (1..).zip(class.attributes()) {
            let own_type = &attribute.own_type;
            rows.push(row![
                class.oid,
                attribute.name,
                own_type.oid(),
                length(own_type),
                number,
                u32::from(types::element_of(own_type).is_some()),
                attribute.modifier,
                (1..=8).contains(&length(own_type)),
                storage(own_type),
                attribute.not_null,
                attribute.default.is_some(),
                collation(own_type),
            ]);
        }
    }
    rows
}
