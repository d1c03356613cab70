//! Functions that tell of the session and of the catalog.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use barrow_engine::Access;
use postgres_types::Type;
use rust_decimal::prelude::ToPrimitive;

use super::classes::{Class, key_columns};
use super::datum::Datum;
use super::objects::Objects;
use super::{PG_CATALOG, library, privileges, types};
use crate::ddl::describe::query_text;
use crate::error::Result;
use crate::settings::SettingChange;
use crate::syntax::quoted;

pub(super) const SET_CONFIG: &str = "set_config";
pub(super) const SLEEP: &str = "pg_sleep";
pub(super) const IO_SUFFIXES: [&str; 4] = ["in", "out", "recv", "send"];
const FIRST_PROCEDURE_OID: u32 = 8000;
const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(10);
const UTF8_ENCODING: i64 = 6;

/// It gets a value for every parameter.
type Body = fn(&Objects, &[Datum]) -> Result<Datum>;

/// `names(parameter types) result type`. NULL for a parameter makes the result NULL, unless its
/// type ends in `?`, which also lets it be left out.
pub(super) type Entry = (&'static str, Body);

pub(super) struct Procedure {
    pub oid: u32,
    pub name: String,
    pub parameters: Vec<Type>,
    pub required: usize,
    pub result: Type,
    /// The input and output functions of types are only there to be listed.
    body: Option<Body>,
    /// Whether it is one that only the catalog can answer, and no general function.
    pub is_about_catalog: bool,
}

const CATALOG_FUNCTIONS: &[Entry] = &[
    ("version() text", |objects, _| {
        let (postgres, own) = (objects.setting("server_version")?, env!("CARGO_PKG_VERSION"));
        Ok(format!("PostgreSQL {postgres} (Barrow {own})").into())
    }),
    ("current_user session_user current_role() name", |objects, _| {
        Ok((&objects.client.user).into())
    }),
    ("current_database current_catalog() name", |objects, _| Ok((&objects.client.database).into())),
    ("current_schema() name", |objects, _| Ok(objects.search_path().first().into())),
    ("current_schemas(bool) _name", |objects, arguments| {
        let path = objects.search_path();
        let is_implicit = arguments[0].is_true() && !path.iter().any(|name| name == PG_CATALOG);
        Ok(Datum::array(is_implicit.then(|| PG_CATALOG.into()).into_iter().chain(path)))
    }),
    ("current_setting(text bool?) text", |objects, arguments| {
        match objects.setting(arguments[0].text()) {
            Err(_) if arguments[1].is_true() => Ok(Datum::Null),
            value => Ok(value?.into()),
        }
    }),
    ("set_config(text text? bool?) text", set_config),
    ("pg_backend_pid() int4", |objects, _| Ok(objects.client.process_id.into())),
    ("pg_client_encoding getdatabaseencoding() name", |_, _| Ok("UTF8".into())),
    ("pg_encoding_to_char(int4) name", |_, arguments| {
        Ok(if arguments[0].int() == UTF8_ENCODING { "UTF8" } else { "" }.into())
    }),
    ("pg_sleep(float8) void", sleep),
    // What these ask about cannot exist in Barrow.
    ("pg_advisory_unlock_all() void", |_, _| Ok("".into())),
    ("pg_my_temp_schema() oid", |_, _| Ok(0.into())),
    ("pg_is_in_recovery() bool", |_, _| Ok(false.into())),
    ("pg_is_other_temp_schema pg_relation_is_publishable(oid) bool", |_, _| Ok(false.into())),
    ("pg_tablespace_location(oid) text", |_, _| Ok("".into())),
    ("pg_get_serial_sequence(text text) text", |_, _| Ok(Datum::Null)),
    (
        "pg_get_triggerdef pg_get_ruledef pg_get_partkeydef pg_get_partition_constraintdef
        pg_get_statisticsobjdef_columns pg_get_function_sqlbody(oid bool?) text",
        |_, _| Ok(Datum::Null),
    ),
    ("format_type(oid int4?) text", |objects, arguments| {
        Ok(match arguments[0].oid() {
            0 => "-".into(),
            oid => {
                objects.format_type(oid, arguments[1].int() as i32).unwrap_or("???".into()).into()
            }
        })
    }),
    ("to_regclass(text) regclass", |objects, arguments| find(objects, arguments, Type::REGCLASS)),
    ("to_regtype(text) regtype", |objects, arguments| find(objects, arguments, Type::REGTYPE)),
    ("to_regrole(text) regrole", |objects, arguments| find(objects, arguments, Type::REGROLE)),
    ("to_regnamespace(text) regnamespace", |objects, arguments| {
        find(objects, arguments, Type::REGNAMESPACE)
    }),
    ("pg_get_userbyid(oid) name", |objects, arguments| {
        let oid = arguments[0].oid();
        let name = objects.listing().roles.by_oid.get(&oid);
        Ok(name.map_or_else(|| format!("unknown (OID={oid})").into(), Datum::from))
    }),
    ("pg_table_is_visible(oid) bool", |objects, arguments| {
        about(objects, arguments, |class| Some(objects.listing().is_visible(class)))
    }),
    ("pg_type_is_visible(oid) bool", |objects, arguments| {
        let oid = arguments[0].oid();
        let own = || objects.user_type(oid).map(|class| objects.listing().is_visible(class));
        Ok(types::builtin(oid).map(|_| true).or_else(own).into())
    }),
    (
        "pg_function_is_visible pg_collation_is_visible pg_statistics_obj_is_visible(oid) bool",
        |_, _| Ok(true.into()),
    ),
    // `pg_attrdef` holds a default as its text.
    ("pg_get_expr(text oid bool?) text", |_, arguments| Ok(arguments[0].clone())),
    ("pg_get_viewdef(regclass any?) text", |objects, arguments| {
        about(objects, arguments, |class| Some(format!("{};", query_text(class.table()?)?)))
    }),
    ("pg_get_indexdef(oid int4? bool?) text", |objects, arguments| {
        about(objects, arguments, |class| match index_of(&arguments[1]) {
            Some(index) => Some(quoted(&key_columns(class.keyed_table()?).nth(index)?.name)),
            None => class.index_definition(),
        })
    }),
    ("pg_get_constraintdef(oid bool?) text", |objects, arguments| {
        about(objects, arguments, |class| {
            let names = key_columns(class.keyed_table()?).map(|column| quoted(&column.name));
            Some(format!("PRIMARY KEY ({})", names.collect::<Vec<_>>().join(", ")))
        })
    }),
    ("pg_get_function_result(oid) text", |_, arguments| {
        Ok(procedure(arguments[0].oid()).map(|own| types::name_of(&own.result)).into())
    }),
    ("pg_get_function_arguments pg_get_function_identity_arguments(oid) text", |_, arguments| {
        let names = |own: &Procedure| own.parameters.iter().map(types::name_of).collect::<Vec<_>>();
        Ok(procedure(arguments[0].oid()).map(|own| names(own).join(", ")).into())
    }),
    ("obj_description(oid name?) text", |objects, arguments| {
        let is_class = matches!(arguments[1].text(), "" | "pg_class");
        about(objects, arguments, |class| class.comment().filter(|_| is_class))
    }),
    // For `\d+`. The notes are not in `pg_description`, where a mapper would take them for comments.
    ("col_description(oid int4) text", |objects, arguments| {
        about(objects, arguments, |class| class.column_note(index_of(&arguments[1])?))
    }),
    ("shobj_description(oid name) text", |objects, arguments| {
        let role = objects.listing().roles.by_oid.get(&arguments[0].oid());
        let access = role
            .filter(|_| arguments[1].text() == "pg_authid")
            .and_then(|role| objects.access_of(role));
        let text = access.map(|access| match access {
            Access::ReadOnly => "read-only",
            Access::ReadWrite => "read-write",
            Access::Admin => "admin",
        });
        Ok(text.into())
    }),
    (
        "pg_table_size pg_total_relation_size pg_relation_size(regclass) int8",
        |objects, arguments| about(objects, arguments, |class| Some(file_bytes(class))),
    ),
    ("pg_indexes_size(regclass) int8", |objects, arguments| about(objects, arguments, |_| Some(0))),
    ("pg_database_size pg_tablespace_size(any) int8", |objects, _| {
        Ok(objects.classes().map(file_bytes).sum::<i64>().into())
    }),
    ("pg_size_pretty(int8) text", |_, arguments| Ok(size_text(arguments[0].int()).into())),
];

pub(super) static PROCEDURES: LazyLock<Vec<Procedure>> = LazyLock::new(|| {
    let mut all = Vec::new();
    let mut add = |name: String, signature: &str, body, is_about_catalog| {
        let (parameters, result) = signature.split_once(") ").expect("it has a result");
        let named =
            |name: &str| types::with_name(name.trim_end_matches('?')).expect("it is built in");
        all.push(Procedure {
            oid: FIRST_PROCEDURE_OID + all.len() as u32,
            name,
            parameters: parameters.split_whitespace().map(named).collect(),
            required: parameters.split_whitespace().filter(|own| !own.ends_with('?')).count(),
            result: named(result),
            body,
            is_about_catalog,
        });
    };
    for (entries, is_about_catalog) in
        [(CATALOG_FUNCTIONS, true), (privileges::FUNCTIONS, true), (library::FUNCTIONS, false)]
    {
        for (text, body) in entries {
            let (names, signature) = text.split_once('(').expect("it has parameters");
            for name in names.split_whitespace() {
                add(name.into(), signature, Some(*body), is_about_catalog);
            }
        }
    }
    let io = types::BUILTINS.iter().map(|builtin| (builtin.io_prefix, builtin.own.name()));
    for (prefix, own) in io.chain([("array_", "anyarray")]) {
        let signatures = [("text", own), (own, "text"), ("bytea", own), (own, "bytea")];
        for (suffix, (from, to)) in IO_SUFFIXES.into_iter().zip(signatures) {
            add(format!("{prefix}{suffix}"), &format!("{from}) {to}"), None, false);
        }
    }
    all
});

static BY_NAME: LazyLock<HashMap<&str, &Procedure>> =
    LazyLock::new(|| PROCEDURES.iter().map(|own| (own.name.as_str(), own)).collect());

pub(super) fn procedure(oid: u32) -> Option<&'static Procedure> {
    PROCEDURES.get(oid.checked_sub(FIRST_PROCEDURE_OID)? as usize)
}

pub(super) fn procedure_oid(name: &str) -> Option<u32> {
    BY_NAME.get(name).map(|own| own.oid)
}

pub(super) fn callable(name: &str) -> Option<&'static Procedure> {
    BY_NAME.get(name).copied().filter(|own| own.body.is_some())
}

impl Procedure {
    pub fn takes(&self, count: usize) -> bool {
        (self.required..=self.parameters.len()).contains(&count)
    }

    pub fn call(&self, objects: &Objects, mut arguments: Vec<Datum>) -> Result<Datum> {
        arguments.resize(self.parameters.len(), Datum::Null);
        match self.body {
            Some(body) if !arguments[..self.required].contains(&Datum::Null) => {
                body(objects, &arguments)
            }
            _ => Ok(Datum::Null),
        }
    }
}

/// Answers for the class whose oid comes first, if there is one.
fn about<T: Into<Datum>>(
    objects: &Objects,
    arguments: &[Datum],
    answer: impl FnOnce(&Class) -> Option<T>,
) -> Result<Datum> {
    Ok(objects.class(arguments[0].oid()).and_then(answer).into())
}

fn find(objects: &Objects, arguments: &[Datum], reference: Type) -> Result<Datum> {
    Ok(objects.find(arguments[0].text(), &reference).into())
}

/// Of a column with this number.
fn index_of(number: &Datum) -> Option<usize> {
    usize::try_from(number.int()).ok()?.checked_sub(1)
}

fn file_bytes(class: &Class) -> i64 {
    class.table().map_or(0, |table| table.file_bytes() as i64)
}

/// In the largest unit that leaves at least ten, rounded half away from zero.
fn size_text(bytes: i64) -> String {
    const UNITS: [&str; 6] = ["bytes", "kB", "MB", "GB", "TB", "PB"];
    let in_unit =
        |power: usize| ((u128::from(bytes.unsigned_abs()) * 2) >> (10 * power)).div_ceil(2);
    let power =
        (0..UNITS.len()).find(|power| in_unit(*power) < 10 * 1024).unwrap_or(UNITS.len() - 1);
    format!("{}{} {}", if bytes < 0 { "-" } else { "" }, in_unit(power), UNITS[power])
}

fn set_config(objects: &Objects, arguments: &[Datum]) -> Result<Datum> {
    let change = SettingChange {
        name: arguments[0].text().to_ascii_lowercase(),
        value: (!arguments[1].is_null()).then(|| arguments[1].text().to_owned()),
        is_local: arguments[2].is_true(),
    };
    let (settings, changes) = &mut *objects.settings.lock();
    settings.apply(&change, &objects.config)?;
    let shown = objects.config.show(settings, &change.name)?;
    changes.retain(|earlier| earlier.name != change.name || earlier.is_local != change.is_local);
    changes.push(change);
    Ok(shown.into())
}

fn sleep(objects: &Objects, arguments: &[Datum]) -> Result<Datum> {
    let seconds = if let Datum::Number(seconds) = &arguments[0] { seconds.to_f64() } else { None };
    let length = Duration::try_from_secs_f64(seconds.unwrap_or_default().max(0.0));
    let (length, start) = (length.unwrap_or(Duration::MAX), Instant::now());
    while let Some(left) = length.checked_sub(start.elapsed()) {
        objects.meter.check_running()?;
        std::thread::sleep(left.min(CANCEL_CHECK_INTERVAL));
    }
    Ok("".into())
}
