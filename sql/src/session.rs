//! One client's view of the database. Every interface runs its statements through here.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use barrow_engine::{ColumnType, SeqNo};

use crate::client::Client;
use crate::copy::CopyIn;
use crate::database::Shared;
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::interrupt::Interrupt;
use crate::meter::{Meter, Thresholds};
use crate::open_batch::OpenBatch;
use crate::prepared::{Bound, Plan, Prepared};
use crate::response::{Response, Source};
use crate::settings::Settings;
use crate::syntax::{self, Body, Statement};
use crate::value::Value;
use crate::write::Written;
use crate::{command, explain};

pub struct Session {
    shared: Arc<Shared>,
    client: Client,
    interrupt: Interrupt,
    settings: Settings,
    last_meter: Option<Arc<Meter>>,
    own_seq: SeqNo,
    /// With deferred syncs, the commit that [`Self::synced`] waits for.
    owed_sync: Option<SeqNo>,
    defers_syncs: bool,
    batch: OpenBatch,
}

impl Session {
    pub(crate) fn new(shared: Arc<Shared>, client: Client) -> Self {
        let settings = shared.config.session_settings();
        Self {
            shared,
            client,
            interrupt: Interrupt::new(),
            settings,
            last_meter: None,
            own_seq: SeqNo::default(),
            owed_sync: None,
            defers_syncs: false,
            batch: OpenBatch::None,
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
        let statement = only_statement(self.parse(sql)?)?;
        let prepared = self.prepare_statement(statement, &declared)?;
        self.run(&prepared, parameters)
    }

    /// Runs statements separated by semicolons, each as its own commit, and discards their rows.
    pub fn execute_batch(&mut self, sql: &str) -> Result<()> {
        self.parse(sql)?.into_iter().try_for_each(|statement| {
            let prepared = self.prepare_statement(statement, &[])?;
            self.run(&prepared, &[])?.try_for_each(|batch| batch.map(drop))
        })
    }

    /// Parses statements separated by semicolons.
    pub fn parse(&mut self, sql: &str) -> Result<Vec<Statement>> {
        syntax::parse(sql).inspect_err(|_| self.batch.fail_in(sql))
    }

    pub fn prepare(&mut self, sql: &str) -> Result<Prepared> {
        let statement = only_statement(self.parse(sql)?)?;
        self.prepare_statement(statement, &[])
    }

    /// Whether a batch has begun and not been applied.
    pub fn is_in_batch(&self) -> bool {
        self.batch.is_open()
    }

    /// Takes account of an error in a statement.
    fn note_failure(&mut self, statement: &Statement) {
        match statement.body {
            Body::ApplyBatch => self.batch = OpenBatch::None,
            Body::OpenBatch(_) => self.batch = OpenBatch::Failed,
            _ => self.batch.fail(),
        }
    }

    /// `declared` gives the types of those parameters that are not to be inferred.
    pub fn prepare_statement(
        &mut self,
        statement: Statement,
        declared: &[Option<ColumnType>],
    ) -> Result<Prepared> {
        let (bound, parameter_types) =
            Bound::new(&statement, &self.batch, declared, &self.shared, &self.settings)
                .inspect_err(|_| self.note_failure(&statement))?;
        Ok(Prepared {
            statistics: self.shared.statistics.entry(&statement.shape),
            statement,
            parameter_types,
            schema: bound.plan.schema(),
            bound: Arc::new(bound).into(),
        })
    }

    /// The same as `SET name = value`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        self.settings.set(&name.to_ascii_lowercase(), value)
    }

    #[inline]
    fn current_plan(&self, prepared: &Prepared) -> Result<Arc<Bound>> {
        let mut bound = prepared.bound.lock();
        let is_of_batch =
            self.batch.is_open() || matches!(prepared.statement.body, Body::ApplyBatch);
        if is_of_batch || !bound.is_current(&self.shared, &self.settings) {
            let declared: Vec<_> = prepared.parameter_types.iter().cloned().map(Some).collect();
            let (rebound, _) = Bound::new(
                &prepared.statement,
                &self.batch,
                &declared,
                &self.shared,
                &self.settings,
            )?;
            if rebound.plan.schema() != prepared.schema {
                return Err(Error::new(
                    code::NOT_SUPPORTED,
                    "cached plan must not change result type",
                )
                .with_hint("Prepare it again."));
            }
            *bound = Arc::new(rebound);
        }
        Ok(bound.clone())
    }

    fn new_meter(&self) -> Arc<Meter> {
        Meter::new(
            Thresholds::from(&self.settings),
            Thresholds::from(&self.shared.config.defaults),
            barrow_engine::Access::Admin,
            self.interrupt.clone(),
        )
    }

    #[inline]
    pub fn run(&mut self, prepared: &Prepared, parameters: &[Value]) -> Result<Response> {
        let (last_meter, call) = (self.last_meter.take(), prepared.statistics.begin());
        loop {
            let catalog_version = self.shared.engine.catalog_version();
            match self.run_after(last_meter.as_deref(), prepared, parameters) {
                Ok(response) => return Ok(response.observed(call, self.last_meter.as_ref())),
                // A table was altered under the statement, which changed nothing.
                Err(error)
                    if error.code == code::UNKNOWN_TABLE
                        && catalog_version != self.shared.engine.catalog_version() => {}
                Err(error) => {
                    call.fail(&error, self.last_meter.as_deref());
                    self.note_failure(&prepared.statement);
                    return Err(error.at(prepared.statement.at));
                }
            }
        }
    }

    #[inline]
    fn run_after(
        &mut self,
        last_meter: Option<&Meter>,
        prepared: &Prepared,
        parameters: &[Value],
    ) -> Result<Response> {
        if parameters.len() != prepared.parameter_types.len() {
            let (given, needed) = (parameters.len(), prepared.parameter_types.len());
            return Err(Error::new(
                code::UNKNOWN_PARAMETER,
                format!("the statement takes {needed} parameters, but {given} were given"),
            ));
        }
        let (bound, body) = (self.current_plan(prepared)?, &prepared.statement.body);
        if self.batch.is_open() && !matches!(body, Body::ApplyBatch)
            || matches!(bound.plan, Plan::Piece)
        {
            return Ok(Response::done(self.batch.add(body)?, None, Vec::new()));
        }
        let response = self.run_plan(&bound.plan, last_meter, parameters)?;
        if self.batch.is_open() {
            self.batch = OpenBatch::None;
        }
        Ok(response)
    }

    #[inline]
    fn run_plan(
        &mut self,
        plan: &Plan,
        last_meter: Option<&Meter>,
        parameters: &[Value],
    ) -> Result<Response> {
        if let Plan::Direct(direct) = plan
            && let Some(source) =
                direct.read_plain_row(&self.shared.engine, self.own_seq, None, parameters)?
        {
            return Ok(Response::select(direct.schema.clone(), source, None));
        }
        let meter = &self.last_meter.insert(self.new_meter()).clone();
        let Self { shared, settings, own_seq, .. } = &*self;
        let execution = Execution {
            shared,
            settings,
            parameters,
            meter,
            last_meter,
            own_seq: *own_seq,
            transaction: None,
            client: &self.client,
            began_at: None,
        };
        let select = |schema: &SchemaRef, source| {
            Ok(Response::select(schema.clone(), source, Some(meter.clone())))
        };
        match plan {
            Plan::Direct(direct) => {
                select(&direct.schema, Source::Scan(execution.scan(direct, false)?.into()))
            }
            Plan::Query(query) => {
                select(&query.schema, Source::Query(execution.start(query, *own_seq)?))
            }
            Plan::Json(rows) => Ok(self.run_plan(rows, last_meter, parameters)?.into_json()),
            Plan::Writes(writes) => {
                let (written, (command, has_count)) =
                    (writes.run(&execution, true)?, writes.command());
                Ok(Response::of_write(
                    command,
                    has_count.then_some(written.rows),
                    writes.schema().cloned(),
                    self.settle(written, meter)?,
                ))
            }
            Plan::Catalog(query) => {
                let (rows, _) = query.run(&execution)?;
                select(&query.schema, Source::Batch(rows))
            }
            Plan::Lifecycle(plan) => {
                let (written, (command, has_count)) =
                    (shared.engine.blocking(|| plan.run(&execution))?, plan.command());
                Ok(Response::of_write(
                    command,
                    has_count.then_some(written.rows),
                    plan.schema(),
                    self.settle(written, meter)?,
                ))
            }
            Plan::Explain { analyze, plan } => {
                let (lines, written) =
                    shared.engine.blocking(|| explain::run(plan, *analyze, &execution))?;
                let notices = match written {
                    Some(written) => self.settle(written, meter)?.notices,
                    None if *analyze => meter.warnings(),
                    None => Vec::new(),
                };
                Ok(Response::batch("EXPLAIN", lines, notices))
            }
            Plan::Command(command) => command::run(command, &self.shared, &mut self.settings),
            Plan::Copy(_) => {
                Err(Error::unsupported("COPY without its data", "Use Session::start_copy."))
            }
            Plan::Piece => unreachable!("a piece is gathered, and not run"),
        }
    }

    /// Makes a commit as durable as the session asks for.
    #[inline]
    fn settle(&mut self, mut written: Written, meter: &Meter) -> Result<Written> {
        let (engine, seq) = (&self.shared.engine, written.commit.seq);
        match (self.settings.synchronous_commit, self.defers_syncs) {
            (false, _) => engine.publish_unsynced(seq),
            (true, true) => self.owed_sync = Some(seq),
            (true, false) => engine.sync(seq)?,
        }
        self.own_seq = self.own_seq.max(seq);
        meter.set_written(written.commit.tombstones);
        written.notices.extend(meter.warnings());
        Ok(written)
    }

    pub fn start_copy(&mut self, prepared: &Prepared) -> Result<CopyIn> {
        self.last_meter = None;
        let started = self.current_plan(prepared).and_then(|bound| match &bound.plan {
            Plan::Copy(plan) => {
                self.batch
                    .is_open()
                    .then(|| self.batch.add(&prepared.statement.body))
                    .transpose()?;
                CopyIn::new(plan.clone(), &self.shared.engine, self.settings.skip_nulls)
            }
            _ => Err(Error::new(code::INVALID_STATEMENT, "the statement is not a COPY")),
        });
        started.inspect_err(|_| self.batch.fail()).map_err(|error| error.at(prepared.statement.at))
    }

    /// Commits all that was written to `copy`, or none of it.
    pub fn finish_copy(&mut self, copy: CopyIn) -> Result<Response> {
        let meter = self.new_meter();
        let (engine, transaction) = (&self.shared.engine, self.shared.engine.begin());
        let mut written = engine.blocking(|| copy.finish(engine, &transaction))?;
        written.commit.seq = engine.blocking(|| transaction.commit(&|| meter.check_running()))?.seq;
        let Written { rows, notices, .. } = self.settle(written, &meter)?;
        self.last_meter = Some(meter);
        Ok(Response::done("COPY", Some(rows), notices))
    }

    /// From now on a write returns before it is durable, so that one sync can serve a whole
    /// pipeline. Tell nobody of its success until [`Self::synced`] has returned.
    pub fn defer_syncs(&mut self) {
        self.defers_syncs = true;
    }

    pub async fn synced(&mut self) -> Result<()> {
        if let Some(seq) = self.owed_sync {
            self.shared.engine.synced(seq).await?;
            self.owed_sync = None;
        }
        Ok(())
    }
}

fn only_statement(statements: Vec<Statement>) -> Result<Statement> {
    let mut statements = statements.into_iter();
    match (statements.next(), statements.next()) {
        (Some(only), None) => Ok(only),
        (None, _) => Err(Error::new(code::SYNTAX, "there is no statement")),
        (_, Some(second)) => {
            Err(Error::new(code::SYNTAX, "only one statement can be prepared").at(second.at))
        }
    }
}
