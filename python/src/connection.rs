//! `connect` and `Connection`.

use std::path::PathBuf;
use std::sync::Arc;

use barrow_sql::{Report, Response, Result, Session, Value};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::lease::Lease;
use crate::owner::{Close, Owner, Slot};
use crate::reports::{raise, warn};
use crate::result::StatementResult;
use crate::rows::{Rows, Started};
use crate::watch::{Watch, detached};
use crate::{from_python, import};

/// A longer statement can nest too deeply for the stack of a Python thread.
const SHALLOW_STATEMENT_BYTES: usize = 512;

/// Opens the database in the directory `path`, creating it if need be. Without a path it is a
/// temporary one.
///
/// With `read_only` it shows the database as it is now, beside any process that writes to it.
/// `settings` are `memory_limit` and those of `SET`.
#[pyfunction]
#[pyo3(signature = (path=None, read_only=false, **settings))]
pub fn connect(
    py: Python,
    path: Option<PathBuf>,
    read_only: bool,
    settings: Option<&Bound<PyDict>>,
) -> PyResult<Connection> {
    let mut settings: Vec<_> = (settings.into_iter().flatten())
        .map(|(name, value)| (name.to_string(), value.to_string()))
        .collect();
    let memory_limit = settings.extract_if(.., |(name, _)| name == "memory_limit").next();
    // As SQLite and DuckDB spell it. Nobody means a directory of that name.
    let path = path.filter(|path| path.as_os_str() != ":memory:");
    let open = || {
        let memory_limit = memory_limit.as_ref().map(|(_, limit)| limit.as_str());
        let (lease, database) = Lease::open(path.as_deref(), read_only, memory_limit)?;
        let (lease, mut session) = (Arc::new(lease), database.session());
        drop(database);
        settings.iter().try_for_each(|(name, value)| session.set(name, value))?;
        if read_only {
            // Rows would otherwise expire here though the writer has renewed them since.
            session = session.snapshot()?;
        }
        Slot::new(&Owner::new(None)?, session, &lease)
    };
    py.detach(open).map(Connection).map_err(raise)
}

/// A session on a database. Each statement commits, unless `BEGIN` has opened a transaction.
/// Threads that share a connection take turns.
#[pyclass(frozen, module = "barrowdb")]
pub struct Connection(Arc<Slot<Session>>);

/// Runs `work`, which runs `sql`, where it has stack enough and Ctrl-C can reach it.
fn placed<T: Send>(
    sql: &str,
    session: &mut Session,
    watch: &Watch,
    work: impl FnOnce(&mut Session) -> Result<T> + Send,
) -> Result<T> {
    // These two keep the calling thread waiting while another one works.
    let is_maintenance =
        |word: &str| word.eq_ignore_ascii_case("PURGE") || word.eq_ignore_ascii_case("BACKUP");
    if sql.len() > SHALLOW_STATEMENT_BYTES || sql.split([' ', '\n', ';']).any(is_maintenance) {
        watch.aside(&session.interrupt().clone(), || work(session))
    } else {
        work(session)
    }
}

/// Reads a response to its end for its effects, and returns its count.
fn drain(mut response: Response, session: &mut Session, told: &mut Vec<Report>) -> Result<u64> {
    response.try_for_each(|batch| batch.map(drop)).map_err(|error| session.fail(error))?;
    told.extend_from_slice(response.notices());
    Ok(response.row_count().unwrap_or(0))
}

/// Starts the last statement of `sql`, having run any before it.
fn start(
    session: &mut Session,
    sql: &str,
    parameters: &[Value],
    told: &mut Vec<Report>,
) -> Result<Response> {
    let mut last = None;
    if parameters.is_empty() && sql.contains(';') {
        for statement in session.parse(sql)? {
            last.take().map(|earlier| drain(earlier, session, told)).transpose()?;
            let prepared = session.prepare_statement(statement, &[])?;
            last = Some(session.run(&prepared, &[])?);
        }
    }
    last.map_or_else(|| session.execute(sql, parameters), Ok)
}

impl Connection {
    fn with_session<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Session, &Arc<Lease>, &Watch) -> Result<T> + Send,
    ) -> PyResult<T> {
        let slot = &self.0;
        detached(py, &slot.owner, |watch| {
            slot.with(watch, |session, lease| work(session, lease, watch))
        })
    }

    fn read_ahead(
        &self,
        response: Response,
        session: &mut Session,
        lease: &Arc<Lease>,
    ) -> Result<Started> {
        Started::read(response, &self.0.owner, lease).map_err(|error| session.fail(error))
    }
}

#[pymethods]
impl Connection {
    /// Runs a statement, with `params` for `$1`, `$2` and so on, or for each `?`.
    ///
    /// Without parameters `sql` may be several statements, and the result is that of the last.
    #[pyo3(signature = (sql, params=None))]
    fn execute(
        &self,
        py: Python,
        sql: &str,
        params: Option<&Bound<PyAny>>,
    ) -> PyResult<StatementResult> {
        let parameters = params.map(from_python::parameters).transpose()?.unwrap_or_default();
        let mut told = Vec::new();
        let started = self.with_session(py, |session, lease, watch| {
            placed(sql, session, watch, |session| {
                self.read_ahead(start(session, sql, &parameters, &mut told)?, session, lease)
            })
        });
        warn(py, &told)?;
        Rows::new(py, started?, None).map(StatementResult::new)
    }

    /// Runs a statement once for each item of `params`, all or none, and returns the rows affected.
    fn executemany(&self, py: Python, sql: &str, params: &Bound<PyAny>) -> PyResult<u64> {
        let each = params.try_iter()?.map(|parameters| {
            py.check_signals()?;
            from_python::parameters(&parameters?)
        });
        let (each, mut told) = (each.collect::<PyResult<Vec<_>>>()?, Vec::new());
        let rows = self.with_session(py, |session, _, watch| {
            placed(sql, session, watch, |session| {
                session.begin_implicit();
                let counts = (each.iter())
                    .map(|parameters| drain(session.execute(sql, parameters)?, session, &mut told));
                let rows = counts.sum::<Result<u64>>()?;
                session.end_implicit().map(|()| rows)
            })
        })?;
        warn(py, &told).map(|()| rows)
    }

    /// A table's rows as they are now, in key order. The result can be read any number of times.
    ///
    /// `filter` is a SQL expression. Tombstones abort it only at a threshold that was set, here or
    /// on the connection or the table.
    #[pyo3(signature = (table, columns=None, filter=None, *, tombstone_failure_threshold=None))]
    fn scan(
        &self,
        py: Python,
        table: String,
        columns: Option<Vec<String>>,
        filter: Option<String>,
        tombstone_failure_threshold: Option<&Bound<PyAny>>,
    ) -> PyResult<StatementResult> {
        let threshold = tombstone_failure_threshold.map(ToString::to_string);
        let owner = &self.0.owner;
        // On a session of its own, since a reader may come back to it while this one appends.
        let snapshot = self.with_session(py, |session, lease, _| {
            let mut snapshot = session.snapshot()?;
            threshold.iter().try_for_each(|it| snapshot.set("tombstone_failure_threshold", it))?;
            Slot::new(owner, snapshot, lease)
        })?;
        let restart = move |watch: &Watch| {
            let columns: Option<Vec<_>> =
                columns.as_ref().map(|names| names.iter().map(String::as_str).collect());
            let (filter, owner) = (filter.as_deref(), &snapshot.owner);
            snapshot.with(watch, |session, lease| {
                placed(filter.unwrap_or_default(), session, watch, |session| {
                    Started::read(session.scan(&table, columns.as_deref(), filter)?, owner, lease)
                })
            })
        };
        let started = detached(py, owner, &restart)?;
        Rows::new(py, started, Some(Box::new(restart))).map(StatementResult::new)
    }

    /// Upserts the rows of any Arrow source, all or none. Columns are matched by name.
    fn append(&self, py: Python, table: &str, data: &Bound<PyAny>) -> PyResult<StatementResult> {
        let batches = import::batches(data)?;
        let started = self.with_session(py, |session, lease, _| {
            self.read_ahead(session.append(table, batches)?, session, lease)
        });
        let started = started.map_err(|error| import::interrupted(py, error))?;
        Rows::new(py, started, None).map(StatementResult::new)
    }

    /// A read-only connection on which every table stays as it is now.
    fn snapshot(&self, py: Python) -> PyResult<Self> {
        self.with_session(py, |session, lease, _| {
            Slot::new(&Owner::new(Some(&self.0.owner))?, session.snapshot()?, lease).map(Self)
        })
    }

    /// From another thread, fails the running statement with SQLSTATE 57014.
    fn cancel(&self) {
        self.0.owner.cancel();
    }

    /// Stops its statements, rolls back its transaction, and closes its snapshots.
    fn close(&self, py: Python) {
        py.detach(|| self.0.owner.close());
    }

    #[getter]
    fn closed(&self) -> bool {
        self.0.owner.is_closed()
    }

    fn __enter__(this: Bound<Self>) -> Bound<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python, _exception: &Bound<PyTuple>) {
        self.close(py);
    }
}
