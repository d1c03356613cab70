//! Statements checked against the catalog and ready to run.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use barrow_engine::{ColumnType, ScalarType};
use parking_lot::Mutex;

use crate::command;
use crate::copy::CopyPlan;
use crate::database::Shared;
use crate::direct::DirectRead;
use crate::error::{Error, Result, code};
use crate::explain;
use crate::query::{Query, surviving_panics};
use crate::scope::Scope;
use crate::settings::Settings;
use crate::syntax::{Body, Command, Statement};
use crate::term::Binder;
use crate::write::{Clauses, Insert, Modify, Reach};

/// A statement to run many times. It follows changes to the tables it names.
pub struct Prepared {
    pub(crate) statement: Statement,
    pub(crate) parameter_types: Vec<ColumnType>,
    pub(crate) schema: Option<SchemaRef>,
    pub(crate) bound: Mutex<Arc<Bound>>,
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
    Insert(Insert),
    Modify(Modify),
    Copy(CopyPlan),
    Explain { analyze: bool, plan: Box<Plan> },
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
        declared: &[Option<ColumnType>],
        shared: &Shared,
        settings: &Settings,
    ) -> Result<(Self, Vec<ColumnType>)> {
        let catalog_version = shared.engine.catalog_version();
        let scope =
            Scope { catalog: shared.engine.catalog(), search_path: settings.search_path.clone() };
        let mut binder = Binder { parameter_types: declared.to_vec(), computed: Vec::new() };
        let plan = Plan::bind(&statement.body, shared, settings, &scope, &mut binder)
            .map_err(|error| error.at(statement.at))?;
        let types = binder
            .parameter_types
            .iter()
            .map(|known| known.unwrap_or(ColumnType::Scalar(ScalarType::Text)));
        Ok((
            Self {
                plan,
                catalog_version,
                search_path: scope.search_path,
                direct_path: settings.direct_path,
            },
            types.collect(),
        ))
    }

    #[inline]
    pub fn is_current(&self, shared: &Shared, settings: &Settings) -> bool {
        self.catalog_version == shared.engine.catalog_version()
            && self.direct_path == settings.direct_path
            && (Arc::ptr_eq(&self.search_path, &settings.search_path)
                || self.search_path == settings.search_path)
    }
}

impl Plan {
    fn bind(
        body: &Body,
        shared: &Shared,
        settings: &Settings,
        scope: &Scope,
        binder: &mut Binder,
    ) -> Result<Self> {
        let plan_query = |query, binder: &mut Binder| {
            shared.engine.blocking(|| {
                surviving_panics(|| Query::plan(query, shared.analytics()?, scope, binder))
            })
        };
        let bind_assuming = |clauses: &Clauses, reads_row, binder: &mut Binder| {
            let mut modify = Modify::bind(clauses, reads_row, scope, binder)?;
            let computed = std::mem::take(&mut binder.computed);
            let query = match modify.reach {
                Reach::Selected => {
                    Some(Query::selecting_keys(&modify.table, computed, clauses.selection))
                }
                _ => Query::computing(computed),
            };
            modify.query =
                query.map(|query| plan_query(query, binder)?.row_by_row()).transpose()?;
            Ok::<_, Error>(Self::Modify(modify))
        };
        // Only the planner knows whether a name, perhaps deep in a subquery, is a column of the row.
        let bind_modify = |clauses: Clauses, binder: &mut Binder| {
            let untouched = binder.clone();
            bind_assuming(&clauses, false, binder).or_else(|error| {
                *binder = untouched;
                if error.code == code::UNKNOWN_COLUMN {
                    bind_assuming(&clauses, true, binder)
                } else {
                    Err(error)
                }
            })
        };
        match body {
            Body::Query(query) => match settings
                .direct_path
                .then(|| DirectRead::bind(query, scope, binder))
                .transpose()?
                .flatten()
            {
                Some(direct) => Ok(Self::Direct(direct)),
                None => plan_query(query.clone(), binder).map(Self::Query),
            },
            Body::Insert(insert) => {
                let mut insert = Insert::bind(insert, scope, binder)?;
                let query = Query::computing(std::mem::take(&mut binder.computed));
                insert.computed =
                    query.map(|query| plan_query(query, binder)?.row_by_row()).transpose()?;
                Ok(Self::Insert(insert))
            }
            Body::Update(update) => {
                let changes = update
                    .assignments
                    .iter()
                    .map(|(target, value)| (target, Some(value)))
                    .collect();
                let selection = update.selection.as_ref();
                bind_modify(
                    Clauses {
                        table: &update.table,
                        is_delete: false,
                        changes,
                        using: &update.using,
                        selection,
                    },
                    binder,
                )
            }
            Body::Delete(delete) => {
                let changes = delete.targets.iter().map(|target| (target, None)).collect();
                let selection = delete.selection.as_ref();
                bind_modify(
                    Clauses {
                        table: &delete.table,
                        is_delete: true,
                        changes,
                        using: &delete.using,
                        selection,
                    },
                    binder,
                )
            }
            Body::Copy(copy) => CopyPlan::bind(copy, scope).map(Self::Copy),
            Body::Explain { analyze, body } => Ok(Self::Explain {
                analyze: *analyze,
                plan: Self::bind(body, shared, settings, scope, binder)?.into(),
            }),
            Body::Command(command) => Ok(Self::Command(command.clone())),
        }
    }

    pub fn schema(&self) -> Option<SchemaRef> {
        match self {
            Self::Direct(direct) => Some(direct.schema.clone()),
            Self::Query(query) => Some(query.schema.clone()),
            Self::Explain { .. } => Some(explain::schema()),
            Self::Command(command) => command::schema(command),
            Self::Insert(_) | Self::Modify(_) | Self::Copy(_) => None,
        }
    }
}
