//! Barrow's types as PostgreSQL's, and back.

use barrow_sql::arrow::datatypes::DataType;
use barrow_sql::{ColumnType, ScalarType, column_type_of};
use postgres_types::Type;

/// Each with its array type. The first row of a Barrow type is how it is sent.
static SCALARS: [(ScalarType, Type, Type); 18] = [
    (ScalarType::Boolean, Type::BOOL, Type::BOOL_ARRAY),
    (ScalarType::SmallInt, Type::INT2, Type::INT2_ARRAY),
    (ScalarType::TinyInt, Type::INT2, Type::INT2_ARRAY),
    (ScalarType::Int, Type::INT4, Type::INT4_ARRAY),
    (ScalarType::BigInt, Type::INT8, Type::INT8_ARRAY),
    (ScalarType::Real, Type::FLOAT4, Type::FLOAT4_ARRAY),
    (ScalarType::Double, Type::FLOAT8, Type::FLOAT8_ARRAY),
    (ScalarType::Decimal, Type::NUMERIC, Type::NUMERIC_ARRAY),
    (ScalarType::Text, Type::TEXT, Type::TEXT_ARRAY),
    (ScalarType::Text, Type::VARCHAR, Type::VARCHAR_ARRAY),
    (ScalarType::Text, Type::BPCHAR, Type::BPCHAR_ARRAY),
    (ScalarType::Text, Type::NAME, Type::NAME_ARRAY),
    (ScalarType::Blob, Type::BYTEA, Type::BYTEA_ARRAY),
    (ScalarType::Timestamp, Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
    (ScalarType::Timestamp, Type::TIMESTAMP, Type::TIMESTAMP_ARRAY),
    (ScalarType::Date, Type::DATE, Type::DATE_ARRAY),
    (ScalarType::Time, Type::TIME, Type::TIME_ARRAY),
    (ScalarType::Uuid, Type::UUID, Type::UUID_ARRAY),
];

pub(super) fn of_column(column_type: ColumnType) -> Type {
    let scalar_type = match column_type.cell_type() {
        ScalarType::Numeric { .. } => ScalarType::Decimal,
        scalar_type => scalar_type,
    };
    match (column_type, SCALARS.iter().find(|(known, ..)| *known == scalar_type)) {
        (ColumnType::Scalar(_), Some((_, scalar, _))) => scalar.clone(),
        (ColumnType::List(_) | ColumnType::Set(_), Some((_, _, array))) => array.clone(),
        _ => Type::JSONB,
    }
}

pub(super) fn of_result(data_type: &DataType) -> Type {
    match (column_type_of(data_type), data_type) {
        (Some(column_type), _) => of_column(column_type),
        (None, DataType::Interval(_)) => Type::INTERVAL,
        (None, DataType::List(element)) if !element.data_type().is_nested() => {
            match element.data_type() {
                DataType::Interval(_) => Type::INTERVAL_ARRAY,
                _ => Type::TEXT_ARRAY,
            }
        }
        (None, nested) if nested.is_nested() => Type::JSONB,
        (None, _) => Type::TEXT,
    }
}

/// Nothing for a type such as `jsonb`, which takes whatever type its place calls for.
pub(super) fn column_type(declared: &Type) -> Option<ColumnType> {
    SCALARS.iter().find_map(|(scalar_type, scalar, array)| {
        (declared == scalar)
            .then_some(ColumnType::Scalar(*scalar_type))
            .or((declared == array).then_some(ColumnType::List(*scalar_type)))
    })
}
