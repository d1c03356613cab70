//! One client's view of the database. Every interface runs its statements through here.

mod control;
mod cursor;
mod drops;
mod formats;
mod open_batch;
mod portals;
mod recent;
mod replicas;
mod run;
mod statements;
mod transaction;
mod truncate;

use std::sync::Arc;

use arrow::datatypes::Schema;
use barrow_engine::ServerTime;
use barrow_engine::{Access, ColumnType, SeqNo};

pub use self::cursor::Cursor;
pub use self::formats::Formats;
use self::open_batch::OpenBatch;
pub use self::portals::Portal;
use self::recent::Recent;
pub(crate) use self::statements::Execute;
use self::transaction::OpenTransaction;
pub use self::transaction::TransactionState;
pub(crate) use self::transaction::failed;
use crate::client::Client;
use crate::database::Shared;
use crate::embed::Moment;
use crate::error::{Error, Report, Result, code};
use crate::interrupt::Interrupt;
use crate::meter::Meter;
use crate::prepared::{Bound, Plan, Prepared};
use crate::response::Response;
use crate::settings::{DEFAULT_READ_ONLY, Settings};
use crate::syntax::{self, Body, Statement};
use crate::value::Value;

/// One client of a [`crate::Database`], with its own settings and transaction. Its calls block.
/// Dropping it rolls its open transaction back.
pub struct Session {
    pub(crate) shared: Arc<Shared>,
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    pub(crate) batch: OpenBatch,
    /// Present in a session from [`Self::snapshot`].
    pub(crate) moment: Option<Arc<Moment>>,
    recent: Recent,
    transaction: Option<OpenTransaction>,
    statements: statements::Named,
    portals: portals::Portals,
    interrupt: Interrupt,
    last_meter: Option<Arc<Meter>>,
    pub(crate) own_seq: SeqNo,
    /// With deferred syncs, the commit that [`Self::synced`] waits for.
    owed_sync: Option<SeqNo>,
    /// In a replica set, when the last statement began.
    consulted_at: Option<ServerTime>,
    defers_syncs: bool,
}

impl Session {
    pub(crate) fn new(shared: Arc<Shared>, client: Client) -> Self {
        Self {
            settings: shared.config.session_settings(),
            shared,
            client,
            batch: OpenBatch::None,
            moment: None,
            recent: Recent::default(),
            transaction: None,
            statements: statements::Named::default(),
            portals: portals::Portals::default(),
            interrupt: Interrupt::new(),
            last_meter: None,
            own_seq: SeqNo::default(),
            owed_sync: None,
            consulted_at: None,
            defers_syncs: false,
        }
    }

    /// Runs one statement, with `parameters` for `$1`, `$2` and so on.
    pub fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<Response> {
        let is_typed = |value: &&Value| {
            !matches!(value, Value::Null | Value::Unset | Value::Text(_)) && !value.is_nested()
        };
        let declared: Vec<_> = parameters
            .iter()
            .map(|value| Some(value).filter(is_typed).map(Value::natural_type))
            .collect();
        let prepared = self.recently_prepared(sql, declared)?;
        self.run(&prepared, parameters)
    }

    /// Runs statements separated by semicolons, and discards their rows. Outside a transaction,
    /// each is a commit of its own.
    pub fn execute_batch(&mut self, sql: &str) -> Result<()> {
        self.parse(sql)?.into_iter().try_for_each(|statement| {
            let prepared = self.prepare_statement(statement, &[])?;
            let drained = self.run(&prepared, &[])?.try_for_each(|batch| batch.map(drop));
            drained.map_err(|error| self.fail(error))
        })
    }

    /// Parses statements separated by semicolons.
    #[doc(hidden)]
    pub fn parse(&mut self, sql: &str) -> Result<Vec<Statement>> {
        syntax::parse(sql, &self.shared.statement_memory).map_err(|error| {
            self.batch.fail_in(sql);
            self.fail(error)
        })
    }

    fn parse_one(&mut self, sql: &str) -> Result<Statement> {
        let mut statements = self.parse(sql)?.into_iter();
        match (statements.next(), statements.next()) {
            (only, None) => Ok(only.unwrap_or_else(Statement::empty)),
            (_, Some(second)) => {
                let problem = "cannot insert multiple commands into a prepared statement";
                Err(self.fail(Error::new(code::SYNTAX, problem).at(second.at)))
            }
        }
    }

    /// Checks and plans one statement, for [`Self::run`].
    pub fn prepare(&mut self, sql: &str) -> Result<Prepared> {
        let statement = self.parse_one(sql)?;
        self.prepare_statement(statement, &[])
    }

    /// `declared` gives the types of those parameters that are not to be inferred.
    #[doc(hidden)]
    pub fn prepare_statement(
        &mut self,
        statement: Statement,
        declared: &[Option<ColumnType>],
    ) -> Result<Prepared> {
        let bound = self
            .check_not_failed(&statement.body)
            .and_then(|()| Bound::new(&statement, declared, self));
        let (bound, parameter_types) = bound.map_err(|error| self.fail_in(&statement, error))?;
        Ok(Prepared {
            statistics: self.shared.statistics.entry(&statement.shape),
            is_export: matches!(statement.body, Body::CopyTo(_)),
            statement,
            parameter_types,
            schema: bound.plan.schema(),
            bound: Arc::new(bound).into(),
            text: String::new(),
            wire_types: Vec::new(),
            origins: Vec::new(),
        })
    }

    #[inline]
    fn current_plan(&self, prepared: &Prepared) -> Result<Arc<Bound>> {
        let body = &prepared.statement.body;
        self.check_not_failed(body)?;
        let mut bound = prepared.bound.lock();
        if self.batch.is_open()
            || matches!(body, Body::ApplyBatch)
            || !bound.is_current(self)
            || !self.postponed().is_empty()
        {
            let declared: Vec<_> = prepared.parameter_types.iter().cloned().map(Some).collect();
            let (rebound, _) = Bound::new(&prepared.statement, &declared, self)?;
            let lacks_cursor = matches!(rebound.plan, Plan::Fetch(_, None));
            if !lacks_cursor
                && !have_same_columns(rebound.plan.schema().as_deref(), prepared.schema.as_deref())
            {
                return Err(
                    Error::new(code::NOT_SUPPORTED, STALE_PLAN).with_hint("Prepare it again.")
                );
            }
            *bound = Arc::new(rebound);
        }
        Ok(bound.clone())
    }

    fn fail_in(&mut self, statement: &Statement, error: Error) -> Error {
        match statement.body {
            Body::ApplyBatch => self.batch = OpenBatch::None,
            Body::OpenBatch(_) => self.batch = OpenBatch::Failed,
            _ => self.batch.fail(),
        }
        self.fail(error.at(statement.at))
    }

    /// Whether a batch has begun and not been applied.
    #[doc(hidden)]
    pub fn is_in_batch(&self) -> bool {
        self.batch.is_open()
    }

    /// Gives a setting the value that `RESET` comes back to.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        self.settings.set_initial(&name.to_ascii_lowercase(), value)
    }

    /// The same as `SHOW name`.
    pub fn show(&self, name: &str) -> Result<String> {
        self.shared.config.show(&self.settings, &name.to_ascii_lowercase())
    }

    /// Those that a client is told of as they change.
    #[doc(hidden)]
    pub fn reported_settings(&self) -> [(&'static str, &str); 2] {
        let read_only = if self.settings.default_read_only { "on" } else { "off" };
        [("application_name", &self.settings.application_name), (DEFAULT_READ_ONLY, read_only)]
    }

    /// Whether `client_min_messages` lets a notice through.
    #[doc(hidden)]
    pub fn shows(&self, notice: &Report) -> bool {
        self.settings.shows(notice)
    }

    #[doc(hidden)]
    pub fn is_admin(&self) -> bool {
        self.client.access(&self.shared.engine.catalog()) == Ok(Access::Admin)
    }

    /// A clone of it cancels what the session runs, from any thread.
    pub fn interrupt(&self) -> &Interrupt {
        &self.interrupt
    }

    /// From now on a write returns before it is durable, so that one sync can serve a whole
    /// pipeline. Tell nobody of its success until [`Self::synced`] has returned.
    #[doc(hidden)]
    pub fn defer_syncs(&mut self) {
        self.defers_syncs = true;
    }

    #[doc(hidden)]
    pub async fn synced(&mut self) -> Result<()> {
        if let Some(seq) = self.owed_sync {
            self.shared.engine.synced(seq).await?;
            self.owed_sync = None;
        }
        Ok(())
    }

    /// Makes a commit as durable as the session asks for.
    #[inline]
    fn settle(&mut self, seq: SeqNo) -> Result<()> {
        let engine = &self.shared.engine;
        match (self.settings.synchronous_commit, self.defers_syncs) {
            (false, _) => engine.publish_unsynced(seq),
            (true, true) => self.owed_sync = self.owed_sync.max(Some(seq)),
            (true, false) => engine.sync(seq)?,
        }
        self.own_seq = self.own_seq.max(seq);
        Ok(())
    }
}

/// Drivers know this message, and prepare the statement again.
pub const STALE_PLAN: &str = "cached plan must not change result type";

/// Which table a column comes from makes no difference to a client.
fn have_same_columns(left: Option<&Schema>, right: Option<&Schema>) -> bool {
    let columns = |schema: &Schema| {
        schema
            .fields()
            .iter()
            .map(|field| (field.name().clone(), field.data_type().clone()))
            .collect::<Vec<_>>()
    };
    left.map(columns) == right.map(columns)
}
