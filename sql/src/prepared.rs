//! Statements checked against the catalog and ready to run.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use barrow_engine::{Access, ColumnType, ScalarType};
use parking_lot::Mutex;
use postgres_types::Type;

use crate::binder::Binder;
use crate::copy::{CopyFrom, CopyOut, CopyTo};
use crate::direct::DirectRead;
use crate::embed::Moment;
use crate::error::{Error, Result};
use crate::guard::guarded;
use crate::lifecycle::LifecyclePlan;
use crate::locking::Locking;
use crate::lookup::Lookup;
use crate::pg_catalog::CatalogQuery;
use crate::planner::Planner;
use crate::query::{Query, Totals};
use crate::scope::Scope;
use crate::session::{Execute, Session};
use crate::syntax::{Body, Command, Control, Declaration, Fetch, Statement};
use crate::write::Writes;
use crate::{command, explain, limits, response, statistics};

/// A statement to run many times. It follows changes to the tables it names.
pub struct Prepared {
    pub(crate) statement: Statement,
    pub(crate) parameter_types: Vec<ColumnType>,
    pub(crate) schema: Option<SchemaRef>,
    pub(crate) bound: Mutex<Arc<Bound>>,
    pub(crate) statistics: statistics::Entry,
    /// Whether it wants every row, however many tombstones lie between.
    pub(crate) is_export: bool,
    /// These three are kept only for a named statement.
    pub(crate) text: String,
    pub(crate) wire_types: Vec<Type>,
    pub(crate) origins: Vec<(u32, i16)>,
}

/// A plan, and what it depends on.
pub(crate) struct Bound {
    pub plan: Plan,
    pub access: Access,
    process_id: i32,
    catalog_version: u64,
    search_path: Arc<[String]>,
    direct_path: bool,
}

pub(crate) enum Plan {
    Direct(DirectRead),
    Lookup(Box<Lookup>),
    Totals(Box<Totals>),
    Query(Query),
    Catalog(CatalogQuery),
    Locking(Locking),
    /// `SELECT JSON`.
    Json(Box<Plan>),
    Writes(Writes),
    /// Of a batch that is not whole yet.
    Piece,
    CopyFrom(CopyFrom),
    CopyTo(CopyTo),
    Lifecycle(LifecyclePlan),
    Explain {
        analyze: bool,
        plan: Box<Plan>,
    },
    Command(Command),
    Control(Control),
    Execute(Execute),
    Declare(Declaration, Box<Plan>),
    Fetch(Fetch, Option<SchemaRef>),
    Empty,
}

impl Prepared {
    /// The types of `$1`, `$2` and so on: as declared, else as the statement implies, else text.
    pub fn parameter_types(&self) -> &[ColumnType] {
        &self.parameter_types
    }

    /// The same in PostgreSQL's terms, for a statement from [`Session::named_statement`].
    #[doc(hidden)]
    pub fn wire_types(&self) -> &[Type] {
        &self.wire_types
    }

    /// The oid of the table and the number there of each result column, as far as they are known.
    #[doc(hidden)]
    pub fn origins(&self) -> &[(u32, i16)] {
        &self.origins
    }

    /// The text that the positions of its errors refer to, if that was given with its name.
    #[doc(hidden)]
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The columns of its result, if it returns rows.
    pub fn schema(&self) -> Option<&SchemaRef> {
        self.schema.as_ref()
    }

    #[doc(hidden)]
    pub fn is_empty(&self) -> bool {
        matches!(self.statement.body, Body::Empty)
    }

    /// Whether it is a `COPY ... FROM STDIN`, which [`Session::start_copy`] runs.
    pub fn copies_from_client(&self) -> bool {
        matches!(&self.statement.body, Body::CopyFrom(copy) if copy.file.is_none())
    }

    /// Whether it is a `COPY ... FROM 'file'`, which [`Session::start_copy`] can run too.
    #[doc(hidden)]
    pub fn copies_from_file(&self) -> bool {
        matches!(&self.statement.body, Body::CopyFrom(copy) if copy.file.is_some())
    }

    /// For a `COPY ... TO STDOUT`, what writes the rows of its response as it asks.
    #[inline]
    pub fn copy_out(&self) -> Option<CopyOut> {
        let Body::CopyTo(_) = self.statement.body else { return None };
        if let Plan::CopyTo(copy) = &self.bound.lock().plan { copy.to_client() } else { None }
    }
}

impl Bound {
    /// Also returns the types of the parameters.
    pub fn new(
        statement: &Statement,
        declared: &[Option<ColumnType>],
        session: &Session,
    ) -> Result<(Self, Vec<ColumnType>)> {
        let depth = statement.depth.max(session.batch.depth());
        guarded(depth, || Self::bind(statement, declared, session))
    }

    fn bind(
        statement: &Statement,
        declared: &[Option<ColumnType>],
        session: &Session,
    ) -> Result<(Self, Vec<ColumnType>)> {
        let Session { shared, settings, client, batch, .. } = session;
        let catalog_version = shared.engine.catalog_version();
        let catalog = Moment::catalog(session.moment.as_deref(), &shared.engine);
        let access = match (client.access(&catalog), &statement.body) {
            // A role that has been dropped can still give up what its transaction holds.
            (Err(_), Body::Control(control)) if control.ends_failure() => Access::ReadOnly,
            (access, _) => access?,
        };
        let (search_path, awaiting_commit) =
            (settings.search_path.clone(), session.tables_awaiting_commit());
        let scope = Scope { catalog, search_path, access, awaiting_commit };
        let binder = Binder { parameter_types: declared.to_vec(), ..Binder::default() };
        let mut planner = Planner { shared, scope: &scope, binder };
        let plan = match &statement.body {
            // Positions would be in the texts of earlier pieces.
            Body::ApplyBatch => {
                Plan::bind(&batch.whole()?, session, &mut planner).map_err(Error::without_position)
            }
            Body::Write(_) if batch.is_open() => {
                Plan::bind(&statement.body, session, &mut planner).map(|_| Plan::Piece)
            }
            body => Plan::bind(body, session, &mut planner),
        };
        let plan = plan.map_err(|error| error.at(statement.at))?;
        limits::check_result_columns(plan.schema().map_or(0, |schema| schema.fields().len()))?;
        let types = planner.binder.parameter_types.into_iter();
        let types: Vec<_> = types.map(|known| known.unwrap_or(ScalarType::Text.into())).collect();
        if matches!(plan, Plan::Piece) && !types.is_empty() {
            return Err(Error::unsupported(
                "a parameter in a piece of a batch",
                "Send the whole batch as one statement.",
            ));
        }
        let search_path = scope.search_path;
        let (process_id, direct_path) = (client.process_id, settings.direct_path);
        Ok((Self { plan, access, process_id, catalog_version, search_path, direct_path }, types))
    }

    /// Roles are in the catalog, so a plan that is current is also allowed.
    #[inline]
    pub fn is_current(&self, Session { shared, settings, client, .. }: &Session) -> bool {
        self.catalog_version == shared.engine.catalog_version()
            && !matches!(self.plan, Plan::Piece | Plan::Execute(_) | Plan::Fetch(..))
            && self.process_id == client.process_id
            && self.direct_path == settings.direct_path
            && (Arc::ptr_eq(&self.search_path, &settings.search_path)
                || self.search_path == settings.search_path)
    }
}

fn check_access(body: &Body, scope: &Scope) -> Result<()> {
    match body {
        Body::Lifecycle(_) => scope.require(Access::Admin, "UNDELETE, PURGE or BACKUP"),
        Body::Command(Command::RemoveReplica(_)) => scope.require(Access::Admin, "REMOVE REPLICA"),
        // Anyone may change their own password.
        Body::Command(Command::Role(_)) => Ok(()),
        Body::CopyTo(copy) if copy.file.is_some() => {
            scope.require(Access::ReadWrite, "writing a file")
        }
        _ if body.writes() => scope.require(Access::ReadWrite, "changing the database"),
        _ => Ok(()),
    }
}

impl Plan {
    pub fn bind(body: &Body, session: &Session, planner: &mut Planner) -> Result<Self> {
        check_access(body, planner.scope)?;
        Ok(match body {
            Body::Query { query, as_json: false } if !query.locks.is_empty() => {
                Self::Locking(Locking::bind(query, planner)?)
            }
            Body::Query { query, as_json } => {
                let Planner { scope, binder, .. } = planner;
                let direct =
                    session.settings.direct_path.then(|| DirectRead::bind(query, scope, binder));
                let plan = match direct.transpose()?.flatten() {
                    Some(direct) => Self::Direct(direct),
                    None if session.settings.direct_path
                        && let Some(totals) = Totals::bind(query, scope, binder)? =>
                    {
                        Self::Totals(totals.into())
                    }
                    None if let Some(catalog) = CatalogQuery::bind(query, scope, binder)? => {
                        Self::Catalog(catalog)
                    }
                    None => {
                        let planned = planner.query(query.clone())?;
                        let lookup = session
                            .settings
                            .direct_path
                            .then(|| Lookup::bind(query, &planned, planner));
                        lookup
                            .flatten()
                            .map_or(Self::Query(planned), |lookup| Self::Lookup(lookup.into()))
                    }
                };
                if *as_json { Self::Json(plan.into()) } else { plan }
            }
            Body::Write(write) => Self::Writes(Writes::bind(write, planner)?),
            Body::Batch(batch) => Self::Writes(Writes::bind_batch(batch, planner)?),
            Body::OpenBatch(batch) => Writes::bind_batch(batch, planner).map(|_| Self::Piece)?,
            Body::ApplyBatch => unreachable!("it is bound as the whole batch"),
            Body::CopyFrom(copy) => Self::CopyFrom(CopyFrom::bind(copy, planner)?),
            Body::CopyTo(copy) => Self::CopyTo(CopyTo::bind(copy, session, planner)?),
            Body::Lifecycle(lifecycle) => Self::Lifecycle(LifecyclePlan::bind(lifecycle, planner)?),
            Body::Explain { body, .. } if matches!(&**body, Body::Query { query, .. } if !query.locks.is_empty()) =>
            {
                return Err(Error::unsupported(
                    "EXPLAIN of FOR UPDATE",
                    "Explain the query without it.",
                ));
            }
            Body::Explain { analyze, body } => Self::Explain {
                analyze: *analyze,
                plan: Self::bind(body, session, planner)?.into(),
            },
            Body::Command(command) => Self::Command(command.clone()),
            Body::Control(control) => Self::Control(control.clone()),
            Body::Execute(name, arguments) => {
                Self::Execute(Execute::bind(name, arguments, session, planner)?)
            }
            Body::Declare(cursor, query) => {
                Self::Declare(cursor.clone(), Self::bind(query, session, planner)?.into())
            }
            Body::Fetch(fetch) => {
                // Whether there is such a cursor matters only once it runs.
                let portal = session.portal(&fetch.cursor.text).ok().filter(|_| fetch.returns_rows);
                Self::Fetch(fetch.clone(), portal.and_then(|portal| portal.schema().cloned()))
            }
            Body::Empty => Self::Empty,
        })
    }

    pub fn schema(&self) -> Option<SchemaRef> {
        match self {
            Self::Direct(direct) => Some(direct.schema.clone()),
            Self::Lookup(lookup) => Some(lookup.schema().clone()),
            Self::Totals(totals) => Some(totals.schema.clone()),
            Self::Query(query) => Some(query.schema.clone()),
            Self::Catalog(query) => Some(query.schema.clone()),
            Self::Locking(locking) => Some(locking.schema.clone()),
            Self::Json(_) => Some(response::json_schema()),
            Self::Writes(writes) => writes.schema().cloned(),
            Self::Lifecycle(plan) => plan.schema(),
            Self::Explain { .. } => Some(explain::schema()),
            Self::Command(command) => command::schema(command),
            Self::Execute(execute) => execute.prepared.schema.clone(),
            Self::Fetch(_, schema) => schema.clone(),
            Self::Piece
            | Self::CopyFrom(_)
            | Self::CopyTo(_)
            | Self::Control(_)
            | Self::Declare(..)
            | Self::Empty => None,
        }
    }
}
