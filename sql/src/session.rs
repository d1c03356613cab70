//! One client's view of the database. Every interface runs its statements through here.

use std::sync::Arc;

use barrow_engine::{ColumnType, SeqNo};

use crate::copy::CopyIn;
use crate::database::Shared;
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::meter::{Meter, Thresholds};
use crate::prepared::{Bound, Plan, Prepared};
use crate::response::{Response, Source};
use crate::settings::Settings;
use crate::syntax::{self, Statement};
use crate::value::Value;
use crate::write::Written;
use crate::{command, explain};

pub struct Session {
    shared: Arc<Shared>,
    settings: Settings,
    last_meter: Option<Arc<Meter>>,
    own_seq: SeqNo,
    /// With deferred syncs, the commit that [`Self::synced`] waits for.
    owed_sync: Option<SeqNo>,
    defers_syncs: bool,
}

impl Session {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        let settings = shared.config.session_settings();
        Self {
            shared,
            settings,
            last_meter: None,
            own_seq: SeqNo::default(),
            owed_sync: None,
            defers_syncs: false,
        }
    }

    /// Runs one statement, with `parameters` for `$1`, `$2` and so on.
    pub fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<Response> {
        let is_typed = |value: &&Value| {
            !matches!(
                value,
                Value::Null | Value::Unset | Value::Text(_) | Value::List(_) | Value::Map(_)
            )
        };
        let declared: Vec<_> = parameters
            .iter()
            .map(|value| Some(value).filter(is_typed).map(Value::natural_type))
            .collect();
        let prepared = self.prepare_statement(only_statement(sql)?, &declared)?;
        self.run(&prepared, parameters)
    }

    /// Runs statements separated by semicolons, each as its own commit, and discards their rows.
    pub fn execute_batch(&mut self, sql: &str) -> Result<()> {
        syntax::parse(sql)?.into_iter().try_for_each(|statement| {
            let prepared = self.prepare_statement(statement, &[])?;
            self.run(&prepared, &[])?.try_for_each(|batch| batch.map(drop))
        })
    }

    pub fn prepare(&self, sql: &str) -> Result<Prepared> {
        self.prepare_statement(only_statement(sql)?, &[])
    }

    /// `declared` gives the types of those parameters that are not to be inferred.
    pub fn prepare_statement(
        &self,
        statement: Statement,
        declared: &[Option<ColumnType>],
    ) -> Result<Prepared> {
        let (bound, parameter_types) =
            Bound::new(&statement, declared, &self.shared, &self.settings)?;
        Ok(Prepared {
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
        if !bound.is_current(&self.shared, &self.settings) {
            let declared: Vec<_> = prepared.parameter_types.iter().copied().map(Some).collect();
            let (rebound, _) =
                Bound::new(&prepared.statement, &declared, &self.shared, &self.settings)?;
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
        Meter::new(Thresholds::from(&self.settings), Thresholds::from(&self.shared.config.defaults))
    }

    #[inline]
    pub fn run(&mut self, prepared: &Prepared, parameters: &[Value]) -> Result<Response> {
        let last_meter = self.last_meter.take();
        self.run_after(last_meter.as_deref(), prepared, parameters)
            .map_err(|error| error.at(prepared.statement.at))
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
        let bound = self.current_plan(prepared)?;
        if let Plan::Direct(direct) = &bound.plan
            && let Some(source) =
                direct.read_plain_row(&self.shared.engine, self.own_seq, parameters)?
        {
            return Ok(Response::select(direct.schema.clone(), source, None));
        }
        let meter = &self.last_meter.insert(self.new_meter()).clone();
        let Self { shared, settings, own_seq, .. } = &*self;
        let execution =
            Execution { shared, settings, parameters, meter, last_meter, own_seq: *own_seq };
        let (command, written) = match &bound.plan {
            Plan::Direct(direct) => {
                return Ok(Response::select(
                    direct.schema.clone(),
                    Source::Scan(execution.scan(direct, false)?.into()),
                    Some(meter.clone()),
                ));
            }
            Plan::Query(query) => {
                return Ok(Response::select(
                    query.schema.clone(),
                    Source::Query(execution.start(query, *own_seq)?),
                    Some(meter.clone()),
                ));
            }
            Plan::Insert(insert) => ("INSERT 0", insert.run(&execution, true)?),
            Plan::Modify(modify) => {
                (if modify.is_delete { "DELETE" } else { "UPDATE" }, modify.run(&execution, true)?)
            }
            Plan::Explain { analyze, plan } => {
                let (lines, written) =
                    shared.engine.blocking(|| explain::run(plan, *analyze, &execution))?;
                let notices = match written {
                    Some(written) => self.settle(written, meter)?.notices,
                    None if *analyze => meter.warnings(),
                    None => Vec::new(),
                };
                return Ok(Response::batch("EXPLAIN", lines, notices));
            }
            Plan::Command(command) => {
                return command::run(command, &self.shared, &mut self.settings);
            }
            Plan::Copy(_) => {
                return Err(Error::unsupported(
                    "COPY without its data",
                    "Use Session::start_copy.",
                ));
            }
        };
        let Written { rows, notices, .. } = self.settle(written, meter)?;
        Ok(Response::done(command, Some(rows), notices))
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
                CopyIn::new(plan.clone(), &self.shared.engine, self.settings.skip_nulls)
            }
            _ => Err(Error::new(code::INVALID_STATEMENT, "the statement is not a COPY")),
        });
        started.map_err(|error| error.at(prepared.statement.at))
    }

    /// Commits all that was written to `copy`, or none of it.
    pub fn finish_copy(&mut self, copy: CopyIn) -> Result<Response> {
        let meter = self.new_meter();
        let written = self.shared.engine.blocking(|| copy.finish())?;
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

fn only_statement(sql: &str) -> Result<Statement> {
    let mut statements = syntax::parse(sql)?.into_iter();
    match (statements.next(), statements.next()) {
        (Some(only), None) => Ok(only),
        (None, _) => Err(Error::new(code::SYNTAX, "there is no statement")),
        (_, Some(second)) => {
            Err(Error::new(code::SYNTAX, "only one statement can be prepared").at(second.at))
        }
    }
}
