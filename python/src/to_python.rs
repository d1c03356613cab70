//! Arrow batches as tuples of Python values.

use barrow_sql::arrow::array::{Array, AsArray, RecordBatch};
use barrow_sql::arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type};
use barrow_sql::{ColumnType, Error, ScalarType, Value, code, column_type_of};
use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyFrozenSet, PyList, PySet, PyTuple, PyType};

use crate::reports::raise;

/// That of `varint`. Whole numbers this wide, such as sums, are Python's `int`.
const INTEGER_PRECISION_MIN: u8 = 29;
const TIMEDELTA_DAYS_MAX: i64 = 999_999_999;

type Object<'py> = Bound<'py, PyAny>;

/// The classes that have no counterpart in PyO3.
pub enum Class {
    Decimal,
    Duration,
    FrozenDict,
    Unset,
    Uuid,
    Ipv4Address,
    Ipv6Address,
}

impl Class {
    pub fn get(self, py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
        static CLASSES: [PyOnceLock<Py<PyType>>; 7] = [const { PyOnceLock::new() }; 7];
        let (module, name) = match self {
            Self::Decimal => ("decimal", "Decimal"),
            Self::Duration => ("barrowdb._values", "Duration"),
            Self::FrozenDict => ("barrowdb._values", "FrozenDict"),
            Self::Unset => ("barrowdb._values", "Unset"),
            Self::Uuid => ("uuid", "UUID"),
            Self::Ipv4Address => ("ipaddress", "IPv4Address"),
            Self::Ipv6Address => ("ipaddress", "IPv6Address"),
        };
        CLASSES[self as usize].import(py, module, name)
    }
}

pub fn rows(py: Python, batch: &RecordBatch) -> PyResult<Vec<Py<PyTuple>>> {
    let columns = batch.columns().iter().map(|array| column(py, array).map(Vec::into_iter));
    let mut columns = columns.collect::<PyResult<Vec<_>>>()?;
    let row = |_| {
        let values = columns.iter_mut().map(|column| column.next().expect("it has every row"));
        PyTuple::new(py, values).map(Bound::unbind)
    };
    (0..batch.num_rows()).map(row).collect()
}

fn all<'py>(
    py: Python<'py>,
    values: impl IntoIterator<Item: IntoPyObject<'py>>,
) -> PyResult<Vec<Object<'py>>> {
    values.into_iter().map(|value| value.into_bound_py_any(py)).collect()
}

fn column<'py>(py: Python<'py>, array: &dyn Array) -> PyResult<Vec<Object<'py>>> {
    match array.data_type() {
        DataType::Int32 => all(py, array.as_primitive::<Int32Type>()),
        DataType::Int64 => all(py, array.as_primitive::<Int64Type>()),
        DataType::Float64 => all(py, array.as_primitive::<Float64Type>()),
        DataType::Utf8View => all(py, array.as_string_view()),
        other => {
            let of = column_type_of(other).unwrap_or(ScalarType::Text.into());
            (0..array.len())
                .map(|row| object(py, Value::from_array(array, row), &of, false))
                .collect()
        }
    }
}

/// Within a set's element or a map's key, everything `is_hashed`.
fn object<'py>(
    py: Python<'py>,
    value: Value,
    of: &ColumnType,
    is_hashed: bool,
) -> PyResult<Object<'py>> {
    let item = |index: usize, value, is_key: bool| {
        object(py, value, of.item_type(index).unwrap_or(of), is_hashed || is_key)
    };
    let dict = |entries: &mut dyn Iterator<Item = PyResult<(Object<'py>, Object<'py>)>>| {
        let dict = PyDict::new(py);
        for entry in entries {
            entry.and_then(|(key, value)| dict.set_item(key, value))?;
        }
        if is_hashed { Class::FrozenDict.get(py)?.call1((dict,)) } else { Ok(dict.into_any()) }
    };
    let beyond =
        || raise(Error::new(code::OUT_OF_RANGE, format!("a {of} is out of Python's range")));
    match value {
        Value::Null | Value::Unset => Ok(py.None().into_bound(py)),
        Value::Boolean(value) => value.into_bound_py_any(py),
        Value::Int(value) => value.into_bound_py_any(py),
        Value::Real(value) => value.into_bound_py_any(py),
        Value::Double(value) => value.into_bound_py_any(py),
        Value::Decimal(value) => from_text(py, &value.to_string(), of),
        Value::Text(text) => from_text(py, &text, of),
        Value::Blob(bytes) => bytes.into_bound_py_any(py),
        Value::Uuid(uuid) => uuid.into_bound_py_any(py),
        Value::Inet(address) => address.into_bound_py_any(py),
        Value::Timestamp(micros) => {
            DateTime::from_timestamp_micros(micros).ok_or_else(beyond)?.into_bound_py_any(py)
        }
        Value::Date(days) => {
            NaiveDate::from_epoch_days(days).ok_or_else(beyond)?.into_bound_py_any(py)
        }
        Value::Time(nanos) => {
            (NaiveTime::MIN + TimeDelta::nanoseconds(nanos)).into_bound_py_any(py)
        }
        Value::Interval { months, days, nanos } => {
            let delta = TimeDelta::days(days.into()) + TimeDelta::nanoseconds(nanos);
            if months == 0 && nanos % 1000 == 0 && delta.num_days().abs() < TIMEDELTA_DAYS_MAX {
                delta.into_bound_py_any(py)
            } else {
                Class::Duration.get(py)?.call1((months, days, nanos))
            }
        }
        Value::List(values) | Value::Tuple(values) => {
            let is_set = matches!(of, ColumnType::Set(_));
            let items =
                values.into_iter().enumerate().map(|(index, value)| item(index, value, is_set));
            let items = items.collect::<PyResult<Vec<_>>>()?;
            match (of, is_hashed) {
                (ColumnType::Set(_), true) => PyFrozenSet::new(py, items).map(Bound::into_any),
                (ColumnType::Set(_), false) => PySet::new(py, items).map(Bound::into_any),
                (ColumnType::List(_), false) => PyList::new(py, items).map(Bound::into_any),
                _ => PyTuple::new(py, items).map(Bound::into_any),
            }
        }
        Value::Map(entries) => dict(
            &mut entries
                .into_iter()
                .map(|(key, value)| Ok((item(0, key, true)?, item(1, value, false)?))),
        ),
        Value::Record(fields) => {
            dict(&mut fields.into_iter().enumerate().map(|(index, (name, value))| {
                Ok((name.into_bound_py_any(py)?, item(index, value, false)?))
            }))
        }
    }
}

/// A number with more digits than a column holds comes as text too.
fn from_text<'py>(py: Python<'py>, text: &str, of: &ColumnType) -> PyResult<Object<'py>> {
    match of.scalar() {
        Some(ScalarType::Numeric { precision: INTEGER_PRECISION_MIN.., scale: 0 }) => {
            py.get_type::<pyo3::types::PyInt>().call1((text,))
        }
        Some(ScalarType::Numeric { .. } | ScalarType::Decimal) => {
            Class::Decimal.get(py)?.call1((text,))
        }
        _ => text.into_bound_py_any(py),
    }
}
