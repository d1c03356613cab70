//! The values that the catalog holds. What one means is told by its PostgreSQL type.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use barrow_engine::{ArrayBuilder, ColumnType, ScalarType};
use rust_decimal::Decimal;

use crate::error::{Error, Result};
use crate::value::{Value, column_type_of};

pub(super) type Row = Arc<[Datum]>;
pub(super) type Rows = Arc<[Row]>;

/// Values of one type sort as in PostgreSQL under the C locale, with NULL last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Datum {
    Bool(bool),
    Int(i64),
    Number(Decimal),
    Text(Arc<str>),
    /// An array or a record, with its first subscript.
    Array(Row, i8),
    Null,
}

/// A vector of whatever converts to a [`Datum`].
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$($crate::pg_catalog::datum::Datum::from($value)),*] };
}
pub(super) use row;

macro_rules! datum_from {
    ($($source:ty, $value:ident => $datum:expr;)*) => {$(
        impl From<$source> for Datum {
            fn from($value: $source) -> Self {
                $datum
            }
        }
    )*};
}

datum_from! {
    bool, value => Self::Bool(value);
    i16, value => Self::Int(value.into());
    i32, value => Self::Int(value.into());
    u32, value => Self::Int(value.into());
    i64, value => Self::Int(value);
    usize, value => Self::Int(value as i64);
    &str, text => Self::Text(text.into());
    &String, text => text.as_str().into();
    String, text => Self::Text(text.into());
    &Arc<str>, text => Self::Text(text.clone());
    &Datum, datum => datum.clone();
}

impl<T: Into<Datum>> From<Option<T>> for Datum {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// The accessors take NULL for an empty value. Types were checked, so no other kind reaches them.
impl Datum {
    pub fn array<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect(), 1)
    }

    /// An `int2vector` or an `oidvector`, whose subscripts start at zero.
    pub fn vector<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect(), 0)
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true))
    }

    pub fn int(&self) -> i64 {
        if let Self::Int(value) = self { *value } else { 0 }
    }

    pub fn oid(&self) -> u32 {
        self.int().try_into().unwrap_or_default()
    }

    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::Array(items, _) = self { items } else { &[] }
    }

    pub fn subscripts(&self) -> std::ops::Range<i64> {
        let first = if let Self::Array(_, first) = self { (*first).into() } else { 1 };
        first..first + self.items().len() as i64
    }

    /// As if it shared nothing with others.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.text().len() + bytes_of(self.items())
    }

    pub fn from_value(value: &Value) -> Result<Self> {
        Ok(match value {
            Value::Null => Self::Null,
            Value::Boolean(value) => Self::Bool(*value),
            Value::Int(value) => Self::Int(*value),
            Value::Decimal(value) => Self::Number(*value),
            Value::Real(_) | Value::Double(_) => {
                Self::from_value(&*value.coerce(&ScalarType::Decimal.into())?)?
            }
            Value::Text(text) => text.into(),
            Value::List(items) if !items.iter().any(Value::is_nested) => {
                Self::Array(items.iter().map(Self::from_value).collect::<Result<_>>()?, 1)
            }
            other => {
                return Err(Error::unsupported(
                    format_args!("a value of type {} in a catalog query", other.natural_type()),
                    "Pass it as text.",
                ));
            }
        })
    }

    pub fn to_value(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Boolean(*value),
            Self::Int(value) => Value::Int(*value),
            Self::Number(value) => Value::Decimal(*value),
            Self::Text(text) => Value::Text(text.to_string()),
            Self::Array(items, _) => Value::List(items.iter().map(Self::to_value).collect()),
        }
    }
}

pub(super) fn bytes_of(row: &[Datum]) -> usize {
    row.iter().map(Datum::bytes).sum()
}

pub(super) fn to_array<'a>(
    values: impl IntoIterator<Item = &'a Datum>,
    column_type: &ColumnType,
) -> Result<ArrayRef> {
    let mut builder = ArrayBuilder::new(column_type);
    for value in values {
        value.to_value().append_to(&mut builder, column_type)?;
    }
    Ok(builder.finish()?)
}

pub(super) fn to_batch(rows: &[Row], schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = schema.fields().iter().enumerate().map(|(index, field)| {
        let column_type = column_type_of(field.data_type()).expect("a column type made the field");
        to_array(rows.iter().map(|row| &row[index]), &column_type)
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    let columns = columns.collect::<Result<_>>()?;
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
