//! Types, collations and functions.

use postgres_types::Type;

use super::{Computed, Definition};
use crate::pg_catalog::classes::ClassKind;
use crate::pg_catalog::datum::{Datum, row};
use crate::pg_catalog::functions::{IO_SUFFIXES, PROCEDURES, procedure_oid};
use crate::pg_catalog::objects::{Objects, PG_CATALOG_OID};
use crate::pg_catalog::types::{self, element_of};
use crate::postgres::length;

const DEFAULT_COLLATION_OID: u32 = 100;

pub(super) const RELATIONS: &[Definition] = &[
    Definition {
        oid: 1247,
        name: "pg_type",
        columns: "oid:oid typname:name typnamespace:oid typowner:oid=10 typlen:int2 typbyval:bool
            typtype:char typcategory:char typispreferred:bool=f typisdefined:bool=t typdelim:char=,
            typrelid:oid typsubscript:regproc=0 typelem:oid typarray:oid typinput:regproc
            typoutput:regproc typreceive:regproc typsend:regproc typmodin:regproc=0
            typmodout:regproc=0 typanalyze:regproc=0 typalign:char=i typstorage:char
            typnotnull:bool=f typbasetype:oid=0 typtypmod:int4=-1 typndims:int4=0 typcollation:oid
            typdefaultbin:text? typdefault:text? typacl:_text?",
        rows: all_types,
    },
    Definition {
        oid: 3456,
        name: "pg_collation",
        columns: "oid:oid collname:name collnamespace:oid=11 collowner:oid=10 collprovider:char
            collisdeterministic:bool=t collencoding:int4=-1 collcollate:text collctype:text
            colliculocale:text? collversion:text?",
        rows: |_| {
            vec![
                row![DEFAULT_COLLATION_OID, "default", "d", Datum::Null, Datum::Null],
                row![950, "C", "c", "C", "C"],
                row![951, "POSIX", "c", "POSIX", "POSIX"],
            ]
        },
    },
    Definition {
        oid: 1255,
        name: "pg_proc",
        columns: "oid:oid proname:name pronamespace:oid=11 proowner:oid=10 prolang:oid=12
            procost:float4=1 prorows:float4=0 provariadic:oid=0 prosupport:regproc=0 prokind:char=f
            prosecdef:bool=f proleakproof:bool=f proisstrict:bool=t proretset:bool=f
            provolatile:char=s proparallel:char=s pronargs:int2 pronargdefaults:int2=0
            prorettype:oid proargtypes:oidvector proallargtypes:_oid? proargmodes:_char?
            proargnames:_text? proargdefaults:text? protrftypes:_oid? prosrc:text probin:text?
            prosqlbody:text? proconfig:_text? proacl:_text?",
        rows: |_| {
            let rows = PROCEDURES.iter().map(|own| {
                let parameters = Datum::vector(own.parameters.iter().map(Type::oid));
                row![own.oid, &own.name, own.parameters.len(), own.result.oid(), parameters, &own.name]
            });
            rows.collect()
        },
    },
    Definition {
        oid: 2612,
        name: "pg_language",
        columns: "oid:oid=12 lanname:name=internal lanowner:oid=10 lanispl:bool=f
            lanpltrusted:bool=f lanplcallfoid:oid=0 laninline:oid=0 lanvalidator:oid=0 lanacl:_text?",
        rows: |_| vec![Vec::new()],
    },
];

/// Plain or extended.
pub(super) fn storage(of: &Type) -> &'static str {
    if length(of) > 0 { "p" } else { "x" }
}

pub(super) fn collation(of: &Type) -> u32 {
    let is_text = types::builtin(of.oid()).is_some_and(|(builtin, _)| builtin.category == "S");
    if is_text { DEFAULT_COLLATION_OID } else { 0 }
}

fn io_functions(prefix: &str) -> [u32; 4] {
    IO_SUFFIXES.map(|suffix| procedure_oid(&format!("{prefix}{suffix}")).unwrap_or_default())
}

fn all_types(objects: &Objects) -> Computed {
    let (mut rows, of_arrays) = (Vec::new(), io_functions("array_"));
    for own in types::all() {
        let (builtin, is_array) = types::builtin(own.oid()).expect("it is built in");
        let category = if is_array { "A" } else { builtin.category };
        let [input, output, receive, send] =
            if is_array { of_arrays } else { io_functions(builtin.io_prefix) };
        rows.push(row![
            own.oid(),
            own.name(),
            PG_CATALOG_OID,
            length(own),
            (1..=8).contains(&length(own)),
            if matches!(category, "P" | "X") { "p" } else { "b" },
            category,
            0,
            element_of(own).map_or(0, Type::oid),
            types::array_of(own).map_or(0, |array| array.oid()),
            input,
            output,
            receive,
            send,
            storage(own),
            collation(own),
        ]);
    }
    let [input, output, receive, send] = io_functions("record_");
    for class in objects.classes().filter(|class| matches!(class.kind, ClassKind::UserType(_))) {
        let (oid, name, namespace) = (class.oid, &class.name, class.namespace);
        rows.push(row![
            oid, name, namespace, -1, false, "c", "C", oid, 0, 0, input, output, receive, send,
            "x", 0
        ]);
    }
    rows
}
