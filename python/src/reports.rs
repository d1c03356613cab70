//! Errors, warnings and notices, as the classes of `barrowdb._reports`.

use barrow_sql::{Counts, Error, Kind, Report};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

pub fn counts_by_kind<'py>(py: Python<'py>, counts: &Counts) -> PyResult<Bound<'py, PyDict>> {
    Kind::ALL.map(|kind| (kind.to_string(), counts[kind])).into_py_dict(py)
}

pub fn instance<'py>(py: Python<'py>, report: &Report) -> PyResult<Bound<'py, PyAny>> {
    let Report { code, message, detail, hint, position, .. } = report;
    let tombstones = report.tombstones().map(|counts| counts_by_kind(py, &counts)).transpose()?;
    let position = position.map(|position| (position.line, position.column));
    py.import("barrowdb._reports")?
        .call_method1("class_for", (report.severity(), code, tombstones.is_some()))?
        .call1((message, code, detail, hint, position, tombstones))
}

pub fn raise(error: Error) -> PyErr {
    Python::attach(|py| instance(py, &error).map_or_else(|failure| failure, PyErr::from_value))
}

/// Fails if the program has made such warnings errors.
pub fn warn(py: Python, reports: &[Report]) -> PyResult<()> {
    for report in reports.iter().filter(|report| report.severity() == "WARNING") {
        py.import("warnings")?.call_method1("warn", (instance(py, report)?,))?;
    }
    Ok(())
}
