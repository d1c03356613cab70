//! The types that `pg_type` lists: those that Barrow sends, and those of the catalog's own columns.

use postgres_types::{Kind, Type};

use crate::postgres::{self, MODIFIER_OFFSET, NO_MODIFIER};
use crate::syntax::{self, scalar_type_named};

pub(super) struct Builtin {
    pub own: Type,
    pub array: Option<Type>,
    /// As `format_type` writes it.
    pub sql_name: &'static str,
    pub category: &'static str,
    /// How the names of its input and output functions begin. ADBC tells types apart by those.
    pub io_prefix: &'static str,
}

macro_rules! builtins {
    ($($own:ident $($array:ident)?: $sql_name:literal, $category:literal, $io:literal;)*) => {
        &[$(Builtin {
            own: Type::$own,
            array: builtins!(@array $($array)?),
            sql_name: $sql_name,
            category: $category,
            io_prefix: $io,
        }),*]
    };
    (@array) => { None };
    (@array $array:ident) => { Some(Type::$array) };
}

pub(super) static BUILTINS: &[Builtin] = builtins! {
    BOOL BOOL_ARRAY: "boolean", "B", "bool";
    BYTEA BYTEA_ARRAY: "bytea", "U", "bytea";
    CHAR CHAR_ARRAY: "\"char\"", "Z", "char";
    NAME NAME_ARRAY: "name", "S", "name";
    INT8 INT8_ARRAY: "bigint", "N", "int8";
    INT2 INT2_ARRAY: "smallint", "N", "int2";
    INT2_VECTOR: "int2vector", "A", "int2vector";
    INT4 INT4_ARRAY: "integer", "N", "int4";
    REGPROC REGPROC_ARRAY: "regproc", "N", "regproc";
    TEXT TEXT_ARRAY: "text", "S", "text";
    OID OID_ARRAY: "oid", "N", "oid";
    OID_VECTOR: "oidvector", "A", "oidvector";
    JSON JSON_ARRAY: "json", "U", "json_";
    FLOAT4 FLOAT4_ARRAY: "real", "N", "float4";
    FLOAT8 FLOAT8_ARRAY: "double precision", "N", "float8";
    UNKNOWN: "unknown", "X", "unknown";
    INET INET_ARRAY: "inet", "I", "inet_";
    BPCHAR BPCHAR_ARRAY: "character", "S", "bpchar";
    VARCHAR VARCHAR_ARRAY: "character varying", "S", "varchar";
    DATE DATE_ARRAY: "date", "D", "date_";
    TIME TIME_ARRAY: "time without time zone", "D", "time_";
    TIMESTAMP TIMESTAMP_ARRAY: "timestamp without time zone", "D", "timestamp_";
    TIMESTAMPTZ TIMESTAMPTZ_ARRAY: "timestamp with time zone", "D", "timestamptz_";
    INTERVAL INTERVAL_ARRAY: "interval", "T", "interval_";
    NUMERIC NUMERIC_ARRAY: "numeric", "N", "numeric_";
    REGCLASS REGCLASS_ARRAY: "regclass", "N", "regclass";
    REGTYPE REGTYPE_ARRAY: "regtype", "N", "regtype";
    RECORD: "record", "P", "record_";
    ANY: "\"any\"", "P", "any_";
    ANYARRAY: "anyarray", "P", "anyarray_";
    VOID: "void", "P", "void_";
    ANYELEMENT: "anyelement", "P", "anyelement_";
    UUID UUID_ARRAY: "uuid", "U", "uuid_";
    JSONB JSONB_ARRAY: "jsonb", "U", "jsonb_";
    REGNAMESPACE REGNAMESPACE_ARRAY: "regnamespace", "N", "regnamespace";
    REGROLE REGROLE_ARRAY: "regrole", "N", "regrole";
};

/// Types whose values are the same kind of datum.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    /// Of a string literal, a NULL or a parameter, until its place gives it a type.
    Unknown,
    Bool,
    Integer,
    Number,
    Text,
    Array,
    Record,
    /// The catalog has only NULLs of these.
    Other,
}

pub(super) fn family(of: &Type) -> Family {
    match *of {
        Type::UNKNOWN => Family::Unknown,
        Type::BOOL => Family::Bool,
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => Family::Integer,
        Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC => Family::Number,
        Type::TEXT | Type::NAME | Type::CHAR | Type::VARCHAR | Type::BPCHAR => Family::Text,
        Type::JSON | Type::VOID => Family::Text,
        _ if is_reference(of) => Family::Integer,
        _ => match of.kind() {
            Kind::Array(_) => Family::Array,
            Kind::Composite(_) => Family::Record,
            _ => Family::Other,
        },
    }
}

/// Whether it is an oid that is read and written as its object's name.
pub(super) fn is_reference(of: &Type) -> bool {
    matches!(
        *of,
        Type::REGCLASS | Type::REGTYPE | Type::REGNAMESPACE | Type::REGROLE | Type::REGPROC
    )
}

pub(super) fn is_vector(of: &Type) -> bool {
    matches!(*of, Type::INT2_VECTOR | Type::OID_VECTOR)
}

pub(super) fn element_of(array: &Type) -> Option<&Type> {
    if let Kind::Array(element) = array.kind() { Some(element) } else { None }
}

pub(super) fn array_of(element: &Type) -> Option<Type> {
    BUILTINS.iter().find(|builtin| builtin.own == *element)?.array.clone()
}

/// The entry of a type or of its element, and whether it is the array.
pub(super) fn builtin(oid: u32) -> Option<(&'static Builtin, bool)> {
    BUILTINS.iter().find_map(|builtin| {
        let is_array = builtin.array.as_ref().is_some_and(|array| array.oid() == oid);
        (is_array || builtin.own.oid() == oid).then_some((builtin, is_array))
    })
}

/// Arrays too.
pub(super) fn all() -> impl Iterator<Item = &'static Type> {
    BUILTINS.iter().flat_map(|builtin| [&builtin.own].into_iter().chain(&builtin.array))
}

/// By its name in `pg_type`.
pub(super) fn with_name(name: &str) -> Option<Type> {
    all().find(|known| known.name() == name).cloned()
}

/// The type that SQL text means, whatever its modifiers.
pub(super) fn spelled(text: &str) -> Option<Type> {
    let element = text.trim_end_matches(['[', ']', ' ']);
    if text[element.len()..].ends_with("[]") {
        return array_of(&spelled(element)?);
    }
    let modified =
        text.split_once('(').and_then(|(head, rest)| Some((head, rest.split_once(')')?)));
    let plain = modified.map_or_else(|| text.into(), |(head, (_, tail))| format!("{head} {tail}"));
    let words = plain.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase();
    let by_sql_name = BUILTINS.iter().find(|builtin| builtin.sql_name == words);
    let by_name = || {
        let name = syntax::parse_table(&plain).ok()?;
        let is_builtin = name.keyspace.is_none_or(|keyspace| keyspace.text == super::PG_CATALOG);
        with_name(&name.table.text).filter(|_| is_builtin)
    };
    (by_sql_name.map(|builtin| builtin.own.clone()))
        .or_else(|| (words == "char").then_some(Type::BPCHAR))
        .or_else(by_name)
        .or_else(|| scalar_type_named(&words).map(|scalar| postgres::of_column(&scalar.into())))
}

/// As `format_type` writes a type that is built in.
pub(super) fn format(oid: u32, modifier: i32) -> Option<String> {
    let (Builtin { own, sql_name, .. }, is_array) = builtin(oid)?;
    let sizes = match (own, modifier.checked_sub(MODIFIER_OFFSET)) {
        (&Type::VARCHAR | &Type::BPCHAR, Some(chars @ 1..)) => format!("({chars})"),
        (&Type::NUMERIC, Some(sizes @ 1..)) => format!("({},{})", sizes >> 16, sizes & 0xffff),
        _ => String::new(),
    };
    Some(format!("{sql_name}{sizes}{}", if is_array { "[]" } else { "" }))
}

/// For messages.
pub(super) fn name_of(of: &Type) -> String {
    format(of.oid(), NO_MODIFIER).unwrap_or_else(|| of.name().into())
}

/// The type that results and parameters of a type have on the wire. References go as their names.
pub(super) fn sent_as(of: &Type) -> Type {
    match family(of) {
        Family::Unknown | Family::Record => Type::TEXT,
        _ if is_reference(of) => Type::TEXT,
        _ if element_of(of).is_some_and(is_reference) => Type::TEXT_ARRAY,
        _ => of.clone(),
    }
}
