//! Statements checked against the catalog and ready to run.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use barrow_engine::{ColumnType, ScalarType};
use parking_lot::Mutex;

use crate::binder::Binder;
use crate::command;
use crate::copy::CopyPlan;
use crate::database::Shared;
use crate::direct::DirectRead;
use crate::error::{Error, Result};
use crate::explain;
use crate::lifecycle::LifecyclePlan;
use crate::open_batch::OpenBatch;
use crate::pg_catalog::CatalogQuery;
use crate::planner::Planner;
use crate::query::Query;
use crate::response;
use crate::scope::Scope;
use crate::settings::Settings;
use crate::statistics;
use crate::syntax::{Body, Command, Statement};
use crate::write::Writes;

/// A statement to run many times. It follows changes to the tables it names.
pub struct Prepared {
    pub(crate) statement: Statement,
    pub(crate) parameter_types: Vec<ColumnType>,
    pub(crate) schema: Option<SchemaRef>,
    pub(crate) bound: Mutex<Arc<Bound>>,
    pub(crate) statistics: statistics::Entry,
}

/// A plan, and what it depends on.
pub(crate) struct Bound {
    pub plan: Plan,
    catalog_version: u64,
    search_path: Arc<[String]>,
    direct_path: bool,
}

pub(crate) enum Plan {
    Direct(DirectRead),
    Query(Query),
    /// `SELECT JSON`.
    Json(Box<Plan>),
    Writes(Writes),
    /// Of a batch that is not whole yet.
    Piece,
    Copy(CopyPlan),
    Catalog(CatalogQuery),
    Lifecycle(LifecyclePlan),
    Explain {
        analyze: bool,
        plan: Box<Plan>,
    },
    Command(Command),
}

impl Prepared {
    /// The types of `$1`, `$2` and so on: as declared, else as the statement implies, else text.
    pub fn parameter_types(&self) -> &[ColumnType] {
        &self.parameter_types
    }

    /// The columns of its result, if it returns rows.
    pub fn schema(&self) -> Option<&SchemaRef> {
        self.schema.as_ref()
    }

    /// Whether it is a `COPY ... FROM STDIN`, which [`crate::Session::start_copy`] runs.
    pub fn is_copy(&self) -> bool {
        matches!(self.statement.body, Body::Copy(_))
    }
}

impl Bound {
    /// Also returns the types of the parameters.
    pub fn new(
        statement: &Statement,
        batch: &OpenBatch,
        declared: &[Option<ColumnType>],
        shared: &Shared,
        settings: &Settings,
    ) -> Result<(Self, Vec<ColumnType>)> {
        let catalog_version = shared.engine.catalog_version();
        let scope = Scope {
            catalog: shared.engine.catalog(),
            search_path: settings.search_path.clone(),
            access: barrow_engine::Access::Admin,
        };
        let mut planner = Planner {
            shared,
            scope: &scope,
            binder: Binder { parameter_types: declared.to_vec(), ..Binder::default() },
        };
        let plan = match &statement.body {
            // Positions would be in the texts of earlier pieces.
            Body::ApplyBatch => {
                Plan::bind(&batch.whole()?, settings, &mut planner).map_err(Error::without_position)
            }
            Body::Write(_) if batch.is_open() => {
                Plan::bind(&statement.body, settings, &mut planner).map(|_| Plan::Piece)
            }
            body => Plan::bind(body, settings, &mut planner),
        };
        let plan = plan.map_err(|error| error.at(statement.at))?;
        let types: Vec<_> = planner
            .binder
            .parameter_types
            .into_iter()
            .map(|known| known.unwrap_or(ScalarType::Text.into()))
            .collect();
        if matches!(plan, Plan::Piece) && !types.is_empty() {
            return Err(Error::unsupported(
                "a parameter in a piece of a batch",
                "Send the whole batch as one statement.",
            ));
        }
        Ok((
            Self {
                plan,
                catalog_version,
                search_path: scope.search_path,
                direct_path: settings.direct_path,
            },
            types,
        ))
    }

    #[inline]
    pub fn is_current(&self, shared: &Shared, settings: &Settings) -> bool {
        self.catalog_version == shared.engine.catalog_version()
            && !matches!(self.plan, Plan::Piece)
            && self.direct_path == settings.direct_path
            && (Arc::ptr_eq(&self.search_path, &settings.search_path)
                || self.search_path == settings.search_path)
    }
}

impl Plan {
    fn bind(body: &Body, settings: &Settings, planner: &mut Planner) -> Result<Self> {
        Ok(match body {
            Body::Query { query, as_json } => {
                let direct = settings
                    .direct_path
                    .then(|| DirectRead::bind(query, planner.scope, &mut planner.binder));
                let plan = match direct.transpose()?.flatten() {
                    Some(direct) => Self::Direct(direct),
                    None if let Some(catalog) =
                        CatalogQuery::bind(query, planner.scope, &mut planner.binder)? =>
                    {
                        Self::Catalog(catalog)
                    }
                    None => Self::Query(planner.query(query.clone())?),
                };
                if *as_json { Self::Json(plan.into()) } else { plan }
            }
            Body::Write(write) => Self::Writes(Writes::bind(write, planner)?),
            Body::Batch(batch) => Self::Writes(Writes::bind_batch(batch, planner)?),
            Body::OpenBatch(batch) => Writes::bind_batch(batch, planner).map(|_| Self::Piece)?,
            Body::ApplyBatch => unreachable!("it is bound as the whole batch"),
            Body::Copy(copy) => Self::Copy(CopyPlan::bind(copy, planner)?),
            Body::Explain { analyze, body } => Self::Explain {
                analyze: *analyze,
                plan: Self::bind(body, settings, planner)?.into(),
            },
            Body::Lifecycle(lifecycle) => Self::Lifecycle(LifecyclePlan::bind(lifecycle, planner)?),
            Body::Command(command) => Self::Command(command.clone()),
        })
    }

    pub fn schema(&self) -> Option<SchemaRef> {
        match self {
            Self::Direct(direct) => Some(direct.schema.clone()),
            Self::Query(query) => Some(query.schema.clone()),
            Self::Json(_) => Some(response::json_schema()),
            Self::Writes(writes) => writes.schema().cloned(),
            Self::Explain { .. } => Some(explain::schema()),
            Self::Command(command) => command::schema(command),
            Self::Catalog(query) => Some(query.schema.clone()),
            Self::Lifecycle(plan) => plan.schema(),
            Self::Piece | Self::Copy(_) => None,
        }
    }
}
