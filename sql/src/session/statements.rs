//! Named statements, which the protocol shares with `PREPARE`, `EXECUTE` and `DEALLOCATE`.

use std::sync::Arc;

use postgres_types::Type;
use sqlparser::ast::{DataType, Expr};

use super::Session;
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::limits::{self, NAMED_STATEMENTS_MAX};
use crate::pg_catalog;
use crate::planner::{Computed, Planner};
use crate::postgres;
use crate::prepared::{Plan, Prepared};
use crate::scope::Scope;
use crate::syntax::{self, Body, Name, Statement};
use crate::term::{Inputs, Term};
use crate::value::Value;

#[derive(Default)]
pub(super) struct Named {
    by_name: foldhash::HashMap<String, Arc<Prepared>>,
    memory_bytes: usize,
}

pub(crate) struct Execute {
    pub prepared: Arc<Prepared>,
    arguments: Vec<Term>,
    computed: Option<Computed>,
}

#[doc(hidden)]
impl Session {
    /// The empty name is that of the unnamed statement, which each new one replaces. `declared`
    /// gives the types of those parameters that are not to be inferred.
    pub fn prepare_named(
        &mut self,
        name: &str,
        sql: &str,
        declared: &[Option<Type>],
    ) -> Result<()> {
        if name.is_empty() {
            self.close_statement(name);
        }
        let statement = self.parse_one(sql)?;
        let column_types: Vec<_> =
            declared.iter().map(|declared| postgres::column_type(declared.as_ref()?)).collect();
        let prepared =
            Prepared { text: sql.into(), ..self.prepare_statement(statement, &column_types)? };
        self.name_statement(name, prepared, declared).map_err(|error| self.fail(error))
    }

    pub(super) fn prepare_command(
        &mut self,
        name: &Name,
        types: &[DataType],
        statement: &Statement,
    ) -> Result<()> {
        let declared: Vec<_> = types.iter().map(syntax::type_of_cast).collect();
        let prepared = self.prepare_statement(statement.clone(), &declared)?;
        self.name_statement(&name.text, prepared, &[])
    }

    fn name_statement(
        &mut self,
        name: &str,
        mut prepared: Prepared,
        declared: &[Option<Type>],
    ) -> Result<()> {
        if self.statements.by_name.contains_key(name) {
            return Err(Error::new(
                code::DUPLICATE_STATEMENT,
                format!("prepared statement \"{name}\" already exists"),
            ));
        }
        let memory_bytes = self.statements.memory_bytes + prepared.statement.memory_bytes;
        if !name.is_empty() {
            self.check_room_for_statement(memory_bytes)?;
        }
        let plan = &prepared.bound.get_mut().plan;
        let of_catalog = |index| {
            if let Plan::Catalog(query) = plan { query.parameter_type(index) } else { None }
        };
        let wire_type = |(index, inferred)| {
            let known = declared.get(index).cloned().flatten().or_else(|| of_catalog(index));
            known.unwrap_or_else(|| postgres::of_column(inferred))
        };
        prepared.wire_types = prepared.parameter_types.iter().enumerate().map(wire_type).collect();
        if let Body::Query { query, as_json: false } = &prepared.statement.body {
            let scope = Scope::of(&self.shared.engine, &self.settings, &self.client)?;
            prepared.origins = pg_catalog::origins(query, &scope).unwrap_or_default();
        }
        self.statements.by_name.insert(name.into(), Arc::new(prepared));
        self.statements.memory_bytes = memory_bytes;
        Ok(())
    }

    fn check_room_for_statement(&self, memory_bytes: usize) -> Result<()> {
        let Named { by_name, .. } = &self.statements;
        let count = by_name.len() + usize::from(!by_name.contains_key(""));
        let mebibytes_max = self.shared.config.statement_memory_bytes() >> 20;
        let check = |count, max, what| limits::check_count("a session", count, max, what);
        check(count, NAMED_STATEMENTS_MAX, "prepared statements")
            .and_then(|()| check(memory_bytes >> 20, mebibytes_max, "MiB of prepared statements"))
            .map_err(|error| error.with_hint("DEALLOCATE those that are done with."))
    }

    #[inline]
    pub fn named_statement(&self, name: &str) -> Result<&Arc<Prepared>> {
        let unknown = || {
            Error::new(
                code::UNKNOWN_STATEMENT,
                format!("prepared statement \"{name}\" does not exist"),
            )
        };
        self.statements.by_name.get(name).ok_or_else(unknown)
    }

    /// Fails as running it would if its result has changed, or the transaction has failed.
    #[inline]
    pub fn check_statement(&self, prepared: &Prepared) -> Result<()> {
        self.current_plan(prepared).map(drop)
    }

    pub fn close_statement(&mut self, name: &str) {
        if let Some(closed) = self.statements.by_name.remove(name) {
            self.statements.memory_bytes -= closed.statement.memory_bytes;
        }
    }

    pub(super) fn deallocate_all(&mut self) {
        let Named { by_name, memory_bytes } = &mut self.statements;
        by_name.retain(|name, _| name.is_empty());
        *memory_bytes = by_name.values().map(|unnamed| unnamed.statement.memory_bytes).sum();
    }
}

impl Execute {
    pub fn bind(
        name: &Name,
        arguments: &[Expr],
        session: &Session,
        planner: &mut Planner,
    ) -> Result<Self> {
        let prepared = session.named_statement(&name.text)?.clone();
        let (given, needed) = (arguments.len(), prepared.parameter_types.len());
        if !matches!(prepared.statement.body, Body::Query { .. } | Body::Write(_) | Body::Batch(_))
        {
            return Err(Error::unsupported(
                "EXECUTE of this kind of statement",
                "Run it as it is.",
            ));
        } else if given != needed {
            let problem = format!(
                "prepared statement \"{}\" takes {needed} parameters, but {given} were given",
                name.text
            );
            return Err(Error::new(code::SYNTAX, problem));
        }
        let typed = arguments.iter().zip(&prepared.parameter_types);
        let arguments = typed
            .map(|(argument, target)| planner.binder.bind(argument, target))
            .collect::<Result<_>>()?;
        match planner.take_computed()? {
            // It would be read before the write waits for its rows, and so could lose an update.
            Some(Computed::Query(_)) => Err(Error::unsupported(
                "a subquery in an argument of EXECUTE",
                "Put it in the prepared statement.",
            )),
            computed => Ok(Self { prepared, arguments, computed }),
        }
    }

    pub fn parameters(&self, execution: &Execution) -> Result<Vec<Value>> {
        let inputs = execution.inputs(execution.engine().now());
        let computed = self
            .computed
            .as_ref()
            .map(|computed| computed.evaluate(execution, &inputs, || Ok(execution.own_seq)));
        let computed = computed.transpose()?.unwrap_or_default();
        let inputs = Inputs { computed: &computed, ..inputs };
        let typed = self.arguments.iter().zip(&self.prepared.parameter_types);
        typed
            .map(|(argument, target)| Ok(argument.evaluate_as(target, &inputs)?.into_owned()))
            .collect()
    }
}
