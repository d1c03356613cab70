//! Python values as parameters. The session gives each the type of the place where it stands.

use barrow_sql::{ScalarType, Value};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDate, PyDateTime, PyDelta, PyFloat, PyFrozenSet, PyInt, PyList,
    PyMapping, PyMemoryView, PySequence, PySet, PyString, PyTime, PyTuple,
};

use crate::reports::raise;
use crate::to_python::Class;

/// Above what any column's type allows. It ends the walk of a list that holds itself.
const DEPTH_MAX: usize = 32;

pub fn parameters(params: &Bound<PyAny>) -> PyResult<Vec<Value>> {
    let is_one_value = params.is_instance_of::<PyString>() || is_binary(params);
    if is_one_value || params.cast::<PySequence>().is_err() {
        let problem = format!(
            "params must be a list or a tuple, with a value for each $1 or ?, and not {}",
            params.get_type().name()?
        );
        return Err(PyTypeError::new_err(problem));
    }
    items(params, 0)
}

fn items(collection: &Bound<PyAny>, depth: usize) -> PyResult<Vec<Value>> {
    collection.try_iter()?.map(|item| value(&item?, depth + 1)).collect()
}

fn is_binary(object: &Bound<PyAny>) -> bool {
    object.is_instance_of::<PyBytes>()
        || object.is_instance_of::<PyByteArray>()
        || object.is_instance_of::<PyMemoryView>()
}

fn parsed(object: &Bound<PyAny>, of: ScalarType) -> PyResult<Value> {
    Value::parse(object.str()?.to_str()?, &of.into()).map_err(raise)
}

fn value(object: &Bound<PyAny>, depth: usize) -> PyResult<Value> {
    let py = object.py();
    let is = |class: Class| object.is_instance(class.get(py)?);
    Ok(if depth > DEPTH_MAX {
        return Err(PyValueError::new_err("a parameter nests too deeply"));
    } else if object.is_none() {
        Value::Null
    } else if let Ok(boolean) = object.cast::<PyBool>() {
        boolean.is_true().into()
    } else if object.is_instance_of::<PyInt>() {
        object.extract().map(Value::Int).or_else(|_: PyErr| parsed(object, ScalarType::Decimal))?
    } else if let Ok(text) = object.cast::<PyString>() {
        text.to_str()?.into()
    } else if let Ok(float) = object.cast::<PyFloat>() {
        float.value().into()
    } else if is_binary(object) {
        py.get_type::<PyBytes>().call1((object,))?.cast::<PyBytes>()?.as_bytes().into()
    } else if let Some(temporal) = temporal(object)? {
        temporal
    } else if let Some(nested) = nested(object, depth)? {
        nested
    } else if is(Class::Uuid)? {
        Value::Uuid(object.extract()?)
    } else if is(Class::Decimal)? {
        parsed(object, ScalarType::Decimal)?
    } else if is(Class::Unset)? {
        Value::Unset
    } else if is(Class::Duration)? {
        Value::Interval {
            months: object.getattr("months")?.extract()?,
            days: object.getattr("days")?.extract()?,
            nanos: object.getattr("nanoseconds")?.extract()?,
        }
    } else if is(Class::Ipv4Address)? || is(Class::Ipv6Address)? {
        parsed(object, ScalarType::Inet)?
    } else {
        return foreign(object, depth);
    })
}

fn temporal(object: &Bound<PyAny>) -> PyResult<Option<Value>> {
    let py = object.py();
    Ok(Some(if object.is_instance_of::<PyDateTime>() {
        // pandas has a missing value that is a datetime, and differs from itself.
        if object.ne(object)? {
            return Ok(Some(Value::Null));
        }
        let offset: Option<TimeDelta> = object.call_method0(intern!(py, "utcoffset"))?.extract()?;
        let date: NaiveDate = object.extract()?;
        let local = NaiveDateTime::new(date, object.call_method0(intern!(py, "time"))?.extract()?);
        Value::Timestamp((local - offset.unwrap_or_default()).and_utc().timestamp_micros())
    } else if object.is_instance_of::<PyDate>() {
        Value::Date(object.extract::<NaiveDate>()?.to_epoch_days())
    } else if object.is_instance_of::<PyTime>() {
        if !object.getattr(intern!(py, "tzinfo"))?.is_none() {
            return Err(PyValueError::new_err("a time of day cannot have a time zone"));
        }
        Value::Time(nanos(object.extract::<NaiveTime>()? - NaiveTime::MIN))
    } else if object.is_instance_of::<PyDelta>() {
        let delta: TimeDelta = object.extract()?;
        let days = delta.num_days();
        Value::Interval {
            months: 0,
            days: days as i32,
            nanos: nanos(delta - TimeDelta::days(days)),
        }
    } else {
        return Ok(None);
    }))
}

fn nanos(within_day: TimeDelta) -> i64 {
    within_day.num_nanoseconds().expect("it is less than a day")
}

fn nested(object: &Bound<PyAny>, depth: usize) -> PyResult<Option<Value>> {
    let is_tuple = object.is_instance_of::<PyTuple>();
    Ok(Some(
        if is_tuple && let Some(names) = object.getattr_opt(intern!(object.py(), "_fields"))? {
            Value::Record(
                names.extract::<Vec<_>>()?.into_iter().zip(items(object, depth)?).collect(),
            )
        } else if is_tuple
            || object.is_instance_of::<PyList>()
            || object.is_instance_of::<PySet>()
            || object.is_instance_of::<PyFrozenSet>()
        {
            Value::List(items(object, depth)?)
        } else if let Ok(map) = object.cast::<PyMapping>() {
            let (keys, values) =
                (items(map.keys()?.as_any(), depth)?, items(map.values()?.as_any(), depth)?);
            Value::Map(keys.into_iter().zip(values).collect())
        } else {
            return Ok(None);
        },
    ))
}

/// What a row of a data frame may hold, known by name so that neither library is imported.
fn foreign(object: &Bound<PyAny>, depth: usize) -> PyResult<Value> {
    let class = object.get_type();
    let (module, name) = (class.module()?.to_string(), class.name()?.to_string());
    if module.starts_with("pandas") && name == "NAType" {
        return Ok(Value::Null);
    } else if module != "numpy" || !object.hasattr("dtype")? {
        return Err(PyTypeError::new_err(format!("a parameter cannot be of type {name}")));
    }
    // In nanoseconds, these two would come as plain numbers.
    let object = match object.getattr("dtype")?.getattr("kind")?.extract()? {
        'M' => object.call_method1("astype", ("datetime64[us]",))?,
        'm' => object.call_method1("astype", ("timedelta64[us]",))?,
        _ => object.clone(),
    };
    value(&object.call_method0("tolist")?, depth + 1)
}
