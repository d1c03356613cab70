//! Running a plan.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use barrow_engine::{Access, Commit, ServerTime};

use super::{OpenBatch, Session, TransactionState};
use crate::copy::CopyIn;
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::guard::{guarded, surviving_panics};
use crate::meter::{Meter, Thresholds};
use crate::prepared::{Bound, Plan, Prepared};
use crate::response::{Response, Source};
use crate::syntax::{Body, Command, Control};
use crate::value::Value;
use crate::write::Written;
use crate::{command, explain};

/// What one run of a plan has besides the session.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub prepared: &'a Prepared,
    pub parameters: &'a [Value],
    pub access: Access,
    /// The previous statement's.
    pub last_meter: Option<&'a Meter>,
}

impl Session {
    /// Runs a prepared statement, with `parameters` for `$1`, `$2` and so on.
    #[inline]
    pub fn run(&mut self, prepared: &Prepared, parameters: &[Value]) -> Result<Response> {
        let last_meter = self.last_meter.take();
        // A cursor is timed and counted as it is read.
        let call = (!matches!(prepared.statement.body, Body::Declare(..)))
            .then(|| prepared.statistics.begin());
        self.start_timer();
        loop {
            let catalog_version = self.shared.engine.catalog_version();
            match self.attempt(prepared, parameters, last_meter.as_deref()) {
                Ok(response) => {
                    return Ok(match call {
                        Some(call) => response.observed(call, self.last_meter.as_ref()),
                        None => response,
                    });
                }
                // A table was altered under the statement, which changed nothing.
                Err(error)
                    if matches!(error.code, code::UNKNOWN_TABLE | code::REDEFINED)
                        && catalog_version != self.shared.engine.catalog_version() => {}
                Err(error) => {
                    call.unwrap_or_else(|| prepared.statistics.begin())
                        .fail(self.last_meter.as_deref());
                    return Err(self.fail_in(&prepared.statement, error));
                }
            }
        }
    }

    #[inline]
    pub(super) fn start_timer(&self) {
        self.interrupt.start_timer(self.settings.statement_timeout);
    }

    /// The plan, if the statement may run now.
    #[inline]
    fn admit(&self, prepared: &Prepared) -> Result<Arc<Bound>> {
        let (bound, body) = (self.current_plan(prepared)?, &prepared.statement.body);
        if self.moment.is_some() && body.writes() {
            return Err(Error::new(code::READ_ONLY, "cannot write to a snapshot"));
        } else if self.settings.is_read_only() && body.writes() {
            return Err(Error::new(code::READ_ONLY, "cannot write in a read-only transaction"));
        } else if !matches!(body, Body::Control(_)) {
            self.interrupt.check()?;
        }
        Ok(bound)
    }

    #[inline]
    fn attempt(
        &mut self,
        prepared: &Prepared,
        parameters: &[Value],
        last_meter: Option<&Meter>,
    ) -> Result<Response> {
        let depth = prepared.statement.depth.max(self.batch.depth());
        guarded(depth, || self.run_once(prepared, parameters, last_meter))
    }

    #[inline]
    fn run_once(
        &mut self,
        prepared: &Prepared,
        parameters: &[Value],
        last_meter: Option<&Meter>,
    ) -> Result<Response> {
        let (given, needed) = (parameters.len(), prepared.parameter_types.len());
        if given != needed {
            let problem =
                format!("the statement takes {needed} parameters, but {given} were given");
            return Err(Error::new(code::UNKNOWN_PARAMETER, problem));
        }
        let (bound, body) = (self.admit(prepared)?, &prepared.statement.body);
        let has_failed = self.transaction_state() == TransactionState::Failed;
        match body {
            Body::ApplyBatch => {}
            Body::Control(Control::End { commits, .. }) if !commits || has_failed => {
                self.batch = OpenBatch::None
            }
            Body::Control(Control::DiscardAll) => self.batch = OpenBatch::None,
            // psql can send this by itself after an error, and the rest of the batch still follows.
            Body::Control(Control::RollBackTo(_)) => self.batch.fail(),
            _ if self.batch.is_open() || matches!(bound.plan, Plan::Piece) => {
                let tag = self.batch.add(&prepared.statement, &self.shared.statement_memory)?;
                return Ok(Response::done(tag, None, Vec::new()));
            }
            _ => {}
        }
        if let Some(open) = &mut self.transaction {
            open.has_queried |= !matches!(body, Body::Control(_));
        }
        let run = Run { prepared, parameters, access: bound.access, last_meter };
        if let Some(peers) = self.shared.engine.peers() {
            self.consult(&*peers, &bound.plan, run)?;
        }
        let response = self.run_plan(&bound.plan, run)?;
        match body {
            Body::ApplyBatch => self.batch = OpenBatch::None,
            Body::Command(Command::Role(_)) if self.shared.engine.catalog().has_passwords() => {
                self.client.has_set_password = true
            }
            _ => {}
        }
        Ok(response)
    }

    pub(super) fn fresh_meter(&self, access: Access) -> Arc<Meter> {
        let (session, server) =
            (Thresholds::from(&self.settings), Thresholds::from(&self.shared.config.defaults));
        Meter::new(session, server, access, self.interrupt.clone())
    }

    fn new_meter(&mut self, access: Access) -> Arc<Meter> {
        let meter = self.fresh_meter(access);
        self.last_meter.insert(meter).clone()
    }

    /// What `now()` tells, unless that is the time of the statement's snapshot.
    #[inline]
    fn began_at(&self) -> Option<ServerTime> {
        self.transaction.as_ref().map(|open| open.began_at).or(self.consulted_at)
    }

    #[inline]
    pub(super) fn execution<'a>(&'a self, meter: &'a Arc<Meter>, run: Run<'a>) -> Execution<'a> {
        let (Self { shared, settings, client, own_seq, .. }, Run { parameters, last_meter, .. }) =
            (self, run);
        let transaction = self.pending_writes();
        let moment = self.moment.as_deref();
        Execution {
            shared,
            settings,
            client,
            parameters,
            meter,
            last_meter,
            own_seq: *own_seq,
            transaction,
            moment,
            began_at: moment.map(|moment| moment.now).or(self.began_at()),
        }
    }

    #[inline]
    fn run_plan(&mut self, plan: &Plan, run: Run) -> Result<Response> {
        if let Plan::Direct(direct) = plan
            && !self.has_pending_writes()
            && self.moment.is_none()
            && let Some(source) = direct.read_plain_row(
                &self.shared.engine,
                self.own_seq,
                self.began_at(),
                run.parameters,
            )?
        {
            return Ok(Response::select(direct.schema.clone(), source, None));
        }
        let meter = self.new_meter(run.access);
        if run.prepared.is_export {
            meter.lift_default_limit();
        }
        self.run_metered(plan, &meter, run)
    }

    #[inline]
    fn run_metered(&mut self, plan: &Plan, meter: &Arc<Meter>, run: Run) -> Result<Response> {
        let (execution, engine) = (self.execution(meter, run), &self.shared.engine);
        let select = |schema: &SchemaRef, source| {
            Ok(Response::select(schema.clone(), source, Some(meter.clone())))
        };
        match plan {
            Plan::Direct(direct) => {
                select(&direct.schema, Source::Scan(execution.scan(direct, false)?.into()))
            }
            Plan::Lookup(lookup) => select(lookup.schema(), Source::Batch(lookup.run(&execution)?)),
            Plan::Totals(totals) => select(
                &totals.schema,
                match totals.run(&execution)? {
                    Some(row) => Source::Batch(row),
                    None => {
                        Source::Query(execution.start(totals.query(&execution)?, self.own_seq)?)
                    }
                },
            ),
            Plan::Query(query) => {
                select(&query.schema, Source::Query(execution.start(query, self.own_seq)?))
            }
            Plan::Catalog(query) => {
                let (rows, changes) = query.run(&execution)?;
                self.change_settings(&changes)?;
                select(&query.schema, Source::Batch(rows))
            }
            Plan::Locking(locking) => {
                let Written { commit, results, .. } =
                    engine.blocking(|| locking.run(&execution))?;
                // What it read must be durable before the client acts on it.
                self.settle(commit.seq)?;
                select(&locking.schema, Source::Returned(results.into_iter()))
            }
            Plan::Json(rows) => Ok(self.run_metered(rows, meter, run)?.into_json()),
            Plan::Writes(writes) => {
                let written = writes.run(&execution, true)?;
                self.respond(written, writes.command(), writes.schema().cloned(), meter)
            }
            Plan::Lifecycle(plan) if plan.joins_transactions() => {
                let written = engine.blocking(|| plan.run(&execution))?;
                self.respond(written, plan.command(), plan.schema(), meter)
            }
            Plan::Lifecycle(plan) => {
                let (command, has_count) = plan.command();
                self.commit_before(command)?;
                let execution = Execution { transaction: None, ..self.execution(meter, run) };
                let written = execution.engine().blocking(|| plan.run(&execution))?;
                self.note_lasting(command);
                self.settle(written.commit.seq)?;
                Ok(Response::of_write(
                    command,
                    has_count.then_some(written.rows),
                    plan.schema(),
                    written,
                ))
            }
            Plan::Explain { analyze, plan } => {
                let (lines, written) =
                    engine.blocking(|| explain::run(plan, *analyze, &execution))?;
                let notices = match written {
                    Some(written) => self.accept(written, meter)?.notices,
                    None if *analyze => meter.warnings(),
                    None => Vec::new(),
                };
                Ok(Response::batch("EXPLAIN", lines, notices))
            }
            Plan::Command(command) if self.transaction.is_some() => {
                self.command_in_transaction(command, meter, run)
            }
            Plan::Command(command) => command::run(command, &execution),
            Plan::Control(control) => self.control(control),
            Plan::Execute(execute) => {
                let parameters = execute.parameters(&execution)?;
                self.attempt(&execute.prepared, &parameters, run.last_meter)
            }
            Plan::Declare(cursor, query) => {
                self.check_declarable(cursor)?;
                let rows = self.run_metered(query, meter, run)?;
                Ok(self.declare(
                    cursor,
                    run.access,
                    rows.observed(run.prepared.statistics.begin(), Some(meter)),
                ))
            }
            Plan::Fetch(fetch, _) => self.fetch(fetch),
            Plan::CopyTo(copy) => {
                let rows = self.run_metered(&copy.rows, meter, run)?.tagged("COPY");
                self.shared.engine.blocking(|| copy.deliver(rows, &self.shared, &self.client))
            }
            Plan::CopyFrom(plan) => {
                if !run.prepared.copies_from_file() {
                    let instead = "Use Session::start_copy.";
                    return Err(Error::unsupported("COPY without its data", instead));
                }
                let mut copy = CopyIn::new(plan, &execution)?;
                if let Some(file) = copy.take_file() {
                    engine.blocking(|| copy.read_from(file))?;
                }
                self.commit_copy(copy)
            }
            Plan::Empty => Ok(Response::done("", None, Vec::new())),
            Plan::Piece => unreachable!("a piece is gathered, and not run"),
        }
    }

    /// Takes account of a write.
    #[inline]
    fn accept(&mut self, mut written: Written, meter: &Meter) -> Result<Written> {
        if let Some(open) = &mut self.transaction {
            open.write_count += 1;
        }
        self.confirm(&mut written.commit)?;
        meter.set_written(written.commit.tombstones);
        written.notices.extend(meter.warnings());
        Ok(written)
    }

    #[inline]
    fn respond(
        &mut self,
        written: Written,
        (command, has_count): (&'static str, bool),
        schema: Option<SchemaRef>,
        meter: &Meter,
    ) -> Result<Response> {
        Ok(Response::of_write(
            command,
            has_count.then_some(written.rows),
            schema,
            self.accept(written, meter)?,
        ))
    }

    /// Begins a `COPY ... FROM`. If its data cannot be given, tell [`Self::fail`].
    pub fn start_copy(&mut self, prepared: &Prepared) -> Result<CopyIn> {
        self.start_timer();
        let started = self.admit(prepared).and_then(|bound| match &bound.plan {
            Plan::CopyFrom(plan) => {
                if self.batch.is_open() {
                    self.batch.add(&prepared.statement, &self.shared.statement_memory)?;
                }
                let (meter, access) = (self.new_meter(bound.access), bound.access);
                CopyIn::new(
                    plan,
                    &self.execution(
                        &meter,
                        Run { prepared, parameters: &[], access, last_meter: None },
                    ),
                )
            }
            _ => Err(Error::new(code::INVALID_STATEMENT, "the statement is not a COPY FROM")),
        });
        let mut copy = started.map_err(|error| self.fail_in(&prepared.statement, error))?;
        copy.call = Some(prepared.statistics.begin());
        Ok(copy)
    }

    /// Commits all that was written to `copy`, or none of it.
    pub fn finish_copy(&mut self, mut copy: CopyIn) -> Result<Response> {
        let (call, meter) = (copy.call.take().expect("start_copy made it"), copy.meter.clone());
        match surviving_panics(|| self.commit_copy(copy)) {
            Ok(response) => Ok(response.observed(call, Some(&meter))),
            Err(error) => {
                call.fail(Some(&meter));
                Err(self.fail(error))
            }
        }
    }

    fn commit_copy(&mut self, copy: CopyIn) -> Result<Response> {
        let (engine, meter) = (&self.shared.engine, copy.meter.clone());
        let written = engine.blocking(|| match &self.transaction {
            Some(open) => copy.finish(engine, &open.writes),
            // A transaction of its own can wait for claimed rows without loading them again.
            None => {
                let own = engine.begin();
                let mut written = copy.finish(engine, &own)?;
                self.admit_commit()?;
                let tombstones = written.commit.tombstones;
                written.commit =
                    Commit { tombstones, ..own.commit(&|| Ok(meter.check_running()?))? };
                Ok(written)
            }
        })?;
        self.respond(written, ("COPY", true), None, &meter)
    }
}
