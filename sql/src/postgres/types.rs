//! Barrow's types as PostgreSQL's, and back.

use arrow::datatypes::Field;
use postgres_types::Type;

use crate::{ColumnType, ScalarType, column_type_of};

/// A type's modifier counts the four bytes that hold a value's length.
pub(crate) const MODIFIER_OFFSET: i32 = 4;
pub(crate) const NO_MODIFIER: i32 = -1;
/// In a field's metadata: the oid of its type, where its values do not tell that.
const TYPE_KEY: &str = "postgres.type";

/// Each with its array type. The first row of a Barrow type is how it is sent.
static SCALARS: [(ScalarType, Type, Type); 22] = [
    (ScalarType::Boolean, Type::BOOL, Type::BOOL_ARRAY),
    (ScalarType::SmallInt, Type::INT2, Type::INT2_ARRAY),
    (ScalarType::TinyInt, Type::INT2, Type::INT2_ARRAY),
    (ScalarType::Int, Type::INT4, Type::INT4_ARRAY),
    (ScalarType::BigInt, Type::INT8, Type::INT8_ARRAY),
    (ScalarType::BigInt, Type::OID, Type::OID_ARRAY),
    (ScalarType::Real, Type::FLOAT4, Type::FLOAT4_ARRAY),
    (ScalarType::Double, Type::FLOAT8, Type::FLOAT8_ARRAY),
    (ScalarType::Decimal, Type::NUMERIC, Type::NUMERIC_ARRAY),
    (ScalarType::Text, Type::TEXT, Type::TEXT_ARRAY),
    (ScalarType::Text, Type::VARCHAR, Type::VARCHAR_ARRAY),
    (ScalarType::Text, Type::BPCHAR, Type::BPCHAR_ARRAY),
    (ScalarType::Text, Type::NAME, Type::NAME_ARRAY),
    (ScalarType::Text, Type::CHAR, Type::CHAR_ARRAY),
    (ScalarType::Blob, Type::BYTEA, Type::BYTEA_ARRAY),
    (ScalarType::Timestamp, Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
    (ScalarType::Timestamp, Type::TIMESTAMP, Type::TIMESTAMP_ARRAY),
    (ScalarType::Date, Type::DATE, Type::DATE_ARRAY),
    (ScalarType::Time, Type::TIME, Type::TIME_ARRAY),
    (ScalarType::Uuid, Type::UUID, Type::UUID_ARRAY),
    (ScalarType::Inet, Type::INET, Type::INET_ARRAY),
    (ScalarType::Duration, Type::INTERVAL, Type::INTERVAL_ARRAY),
];

/// The type itself, and its array type.
fn of_scalar(scalar_type: ScalarType) -> (&'static Type, &'static Type) {
    let sent_as = match scalar_type.representation() {
        ScalarType::Numeric { .. } => ScalarType::Decimal,
        other => other,
    };
    SCALARS
        .iter()
        .find(|(known, ..)| *known == sent_as)
        .map_or((&Type::TEXT, &Type::TEXT_ARRAY), |(_, own, array)| (own, array))
}

pub fn of_column(column_type: &ColumnType) -> Type {
    match column_type {
        ColumnType::Scalar(scalar_type) => of_scalar(*scalar_type).0.clone(),
        ColumnType::List(element) | ColumnType::Set(element)
            if let Some(element) = element.scalar() =>
        {
            of_scalar(element).1.clone()
        }
        _ => Type::JSONB,
    }
}

/// The precision and the scale of a `numeric`, as PostgreSQL packs them.
pub(crate) fn modifier(column_type: &ColumnType) -> i32 {
    let scalar = match column_type {
        ColumnType::List(element) | ColumnType::Set(element) => element.scalar(),
        other => other.scalar(),
    };
    match scalar.map(ScalarType::representation) {
        Some(ScalarType::Numeric { precision, scale }) => {
            (i32::from(precision) << 16 | i32::from(scale)) + MODIFIER_OFFSET
        }
        _ => NO_MODIFIER,
    }
}

/// In bytes, or -1 if that varies.
pub(crate) fn length(wire_type: &Type) -> i16 {
    match *wire_type {
        Type::BOOL | Type::CHAR => 1,
        Type::INT2 => 2,
        Type::INT4 | Type::FLOAT4 | Type::DATE | Type::OID | Type::VOID => 4,
        Type::REGCLASS | Type::REGTYPE | Type::REGNAMESPACE | Type::REGROLE | Type::REGPROC => 4,
        Type::INT8 | Type::FLOAT8 | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ => 8,
        Type::UUID | Type::INTERVAL => 16,
        Type::NAME => 64,
        _ => -1,
    }
}

/// What a row description says of a column's type: its oid, its length and its modifier.
pub fn describe(field: &Field) -> (u32, i16, i32) {
    let wire_type = of_field(field);
    let modifier = match wire_type {
        Type::NUMERIC | Type::NUMERIC_ARRAY => {
            column_type_of(field.data_type()).as_ref().map(modifier)
        }
        _ => None,
    };
    (wire_type.oid(), length(&wire_type), modifier.unwrap_or(NO_MODIFIER))
}

/// A result column that is sent as `wire_type`.
pub(crate) fn field(name: &str, wire_type: &Type) -> Field {
    let plain = Field::new(name, holding(wire_type).arrow(), true);
    match of_field(&plain) == *wire_type {
        true => plain,
        false => plain.with_metadata([(TYPE_KEY.into(), wire_type.oid().to_string())].into()),
    }
}

pub fn of_field(field: &Field) -> Type {
    let noted = field.metadata().get(TYPE_KEY).and_then(|oid| Type::from_oid(oid.parse().ok()?));
    if let Some(wire_type) = noted {
        return wire_type;
    }
    let data_type = field.data_type();
    column_type_of(data_type)
        .map_or(if data_type.is_nested() { Type::JSONB } else { Type::TEXT }, |column_type| {
            of_column(&column_type)
        })
}

/// Nothing for a type such as `jsonb`, which takes whatever type its place calls for.
pub fn column_type(declared: &Type) -> Option<ColumnType> {
    SCALARS.iter().find_map(|(scalar_type, scalar, array)| {
        (declared == scalar)
            .then_some(ColumnType::Scalar(*scalar_type))
            .or((declared == array).then_some(ColumnType::list_of(*scalar_type)))
    })
}

/// What has no type of its own in Barrow is held as its text.
pub(crate) fn holding(wire_type: &Type) -> ColumnType {
    column_type(wire_type).unwrap_or(ScalarType::Text.into())
}
