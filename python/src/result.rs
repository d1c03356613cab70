//! `Result`: a statement's rows, as tuples or as Arrow, and what it did.

use std::collections::VecDeque;
use std::sync::Arc;

use barrow_sql::arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use barrow_sql::arrow::datatypes::SchemaRef;
use barrow_sql::arrow::error::ArrowError;
use barrow_sql::{Error, code};
use parking_lot::Mutex;
use pyo3::exceptions::{PyImportError, PyKeyboardInterrupt};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};
use pyo3_arrow::PyRecordBatchReader;
use pyo3_arrow::ffi::to_schema_pycapsule;

use crate::export::{self, Strings};
use crate::reports::{self, counts_by_kind, raise};
use crate::rows::{Reader, Rows};
use crate::to_python;

/// What a statement returned. The `fetch` methods and iteration share one position, and each read
/// as Arrow starts at the first row.
#[pyclass(frozen, module = "barrowdb", name = "Result")]
pub struct StatementResult {
    rows: Arc<Rows>,
    cursor: Mutex<Cursor>,
}

#[derive(Default)]
struct Cursor {
    reader: Option<Reader>,
    unfetched: VecDeque<Py<PyTuple>>,
}

/// A pass over the rows for another library, which may call from any thread.
struct Stream {
    reader: Reader,
    schema: SchemaRef,
}

impl StatementResult {
    pub fn new(rows: Arc<Rows>) -> Self {
        Self { rows, cursor: Mutex::default() }
    }

    fn stream_schema(&self, py: Python) -> SchemaRef {
        py.detach(|| export::schema(&self.rows.schema, &self.rows.held(), Strings::Views))
    }
}

#[pymethods]
impl StatementResult {
    /// The next row, or `None` after the last.
    fn fetchone(&self, py: Python) -> PyResult<Option<Py<PyTuple>>> {
        Ok(self.fetchmany(py, 1)?.pop())
    }

    /// The next `size` rows, or as many as are left.
    fn fetchmany(&self, py: Python, size: usize) -> PyResult<Vec<Py<PyTuple>>> {
        let busy = || raise(Error::new(code::IN_USE, "another call is fetching from the result"));
        let Cursor { reader, unfetched } = &mut *self.cursor.try_lock().ok_or_else(busy)?;
        while unfetched.len() < size {
            let mut reading = reader.take().map_or_else(|| self.rows.reader(), Ok)?;
            let batch = reading.next(py);
            let reading = reader.insert(reading);
            let Some(batch) = batch? else { break };
            unfetched.extend(to_python::rows(py, &batch).inspect_err(|_| reading.fail())?);
            py.check_signals()?;
        }
        Ok(unfetched.drain(..size.min(unfetched.len())).collect())
    }

    /// The rows that are left.
    fn fetchall(&self, py: Python) -> PyResult<Vec<Py<PyTuple>>> {
        self.fetchmany(py, usize::MAX)
    }

    /// All the rows, as a `pyarrow.Table`.
    fn to_arrow<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("pyarrow").map_err(|cause| {
            let error = PyImportError::new_err("to_arrow() needs pyarrow: pip install pyarrow");
            error.set_cause(py, Some(cause));
            error
        })?;
        self.rows.hold_all(py)?;
        let (schema, batches) = py
            .detach(|| {
                let held = self.rows.held();
                let schema = export::schema(&self.rows.schema, &held, Strings::Plain);
                export::batches(&held, &schema).map(|batches| (schema, batches))
            })
            .map_err(raise)?;
        let reader = RecordBatchIterator::new(batches.into_iter().map(Ok), schema);
        PyRecordBatchReader::new(Box::new(reader)).into_pyarrow(py)?.call_method0("read_all")
    }

    /// The names of the columns.
    #[getter]
    fn columns(&self) -> Vec<&String> {
        self.rows.schema.fields().iter().map(|field| field.name()).collect()
    }

    /// The kind of statement, such as `DELETE`.
    #[getter]
    fn command(&self) -> &'static str {
        self.rows.outcome().command
    }

    /// The rows returned, written or deleted; -1 if it has no count, or has not ended.
    #[getter]
    fn rowcount(&self) -> i64 {
        self.rows.outcome().rows.map_or(-1, u64::cast_signed)
    }

    /// Its notices and warnings.
    #[getter]
    fn notices<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.rows.outcome().notices.iter().map(|notice| reports::instance(py, notice)).collect()
    }

    /// The count of each kind, so far.
    #[getter]
    fn tombstones_read<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        counts_by_kind(py, &self.rows.outcome().tombstones_read)
    }

    /// The count of each kind.
    #[getter]
    fn tombstones_written<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        counts_by_kind(py, &self.rows.outcome().tombstones_written)
    }

    fn __iter__(this: Bound<Self>) -> Bound<Self> {
        this
    }

    fn __next__(&self, py: Python) -> PyResult<Option<Py<PyTuple>>> {
        self.fetchone(py)
    }

    fn __repr__(&self) -> String {
        let (command, rows, columns) = (self.command(), self.rowcount(), self.columns());
        format!("<barrowdb.Result {command} rowcount={rows} columns={columns:?}>")
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        Ok(to_schema_pycapsule(py, &*self.stream_schema(py))?)
    }

    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<&Bound<PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        // The protocol lets the consumer cast instead, which it does by its own rules.
        let _ = requested_schema;
        let stream = Stream { reader: self.rows.reader()?, schema: self.stream_schema(py) };
        Bound::new(py, PyRecordBatchReader::new(Box::new(stream)))?
            .call_method0("__arrow_c_stream__")
    }
}

/// The C interface carries only text, from which the consumer makes an exception of its own.
fn as_text(py: Python, error: PyErr) -> String {
    let text = error.to_string();
    if error.is_instance_of::<PyKeyboardInterrupt>(py) {
        // Raised again, so that an `except Exception` does not swallow Ctrl-C.
        let _ = py.import("_thread").and_then(|thread| thread.call_method0("interrupt_main"));
    }
    text
}

impl Iterator for Stream {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let Self { reader, schema } = self;
        let batch = reader.next_ready().map(Ok).or_else(|| {
            Python::try_attach(|py| reader.next(py).map_err(|error| as_text(py, error)))
                .unwrap_or_else(|| Err("Python is shutting down".into()))
                .transpose()
        })?;
        let exported = batch.and_then(|batch| {
            export::batch(&batch, schema).map_err(|error| {
                reader.fail();
                format!("{error}. {}", error.hint.as_deref().unwrap_or_default())
            })
        });
        // A C string cannot hold the NUL that a key in the message might.
        Some(exported.map_err(|text| ArrowError::ExternalError(text.replace('\0', "\\0").into())))
    }
}

impl RecordBatchReader for Stream {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
