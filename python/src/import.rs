//! Arrow data from other libraries.

use barrow_sql::arrow::array::{RecordBatchIterator, RecordBatchReader};
use pyo3::exceptions::{PyKeyboardInterrupt, PyTypeError};
use pyo3::prelude::*;
use pyo3_arrow::input::AnyRecordBatch;

pub fn batches(data: &Bound<PyAny>) -> PyResult<impl RecordBatchReader + Send + use<>> {
    if !data.hasattr("__arrow_c_stream__")? && !data.hasattr("__arrow_c_array__")? {
        return Err(PyTypeError::new_err(format!(
            "append() takes an Arrow table or stream, or a data frame, and not {}; \
             executemany() takes rows",
            data.get_type().name()?
        )));
    }
    let source = data.py().import("barrowdb._frames")?.call_method1("as_source", (data,))?;
    let reader = source.extract::<AnyRecordBatch>()?.into_reader()?;
    let schema = reader.schema();
    let batches = reader.map(|batch| {
        let batch = batch?;
        // The C interface checks nothing, and text that is not UTF-8 must never be stored.
        batch.columns().iter().try_for_each(|column| column.to_data().validate_full())?;
        Ok(batch)
    });
    Ok(RecordBatchIterator::new(batches, schema))
}

/// A Ctrl-C that the source met comes through the C interface as the last line of its traceback.
pub fn interrupted(py: Python, error: PyErr) -> PyErr {
    let text = error.to_string();
    // Other errors may quote a value, which could be anything.
    let is_interrupt = text.starts_with("DataError: could not read the batches")
        && text.lines().any(|line| line == "KeyboardInterrupt");
    match py.check_signals() {
        Err(raised) => raised,
        Ok(()) if is_interrupt => PyKeyboardInterrupt::new_err(()),
        Ok(()) => error,
    }
}
