//! Statements to mutations. One write is a batch of one.

mod change;
mod condition;
mod conflict;
mod defaults;
mod insert;
mod layout;
mod modify;
mod replicated;
mod returning;
mod row;
mod run;
mod slice;
mod update;
mod using;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use barrow_engine::{Column, Commit, Table};

use self::condition::{Condition, Outcome};
pub(crate) use self::defaults::DefaultValue;
use self::insert::Insert;
pub(crate) use self::layout::{Defaults, Layout, RowSource};
use self::modify::Modify;
pub(crate) use self::modify::{key_at, key_columns};
use self::replicated::Atomicity;
use self::returning::Returning;
pub(crate) use self::row::RowWriter;
use self::using::Using;
pub(crate) use self::using::{TTL_SECONDS_MAX, checked_timestamp};
use crate::error::{Error, Report, Result, code};
use crate::planner::{Computed, Planner, Subject};
use crate::syntax;

/// What commits as one.
pub(crate) struct Writes {
    statements: Vec<Statement>,
    is_batch: bool,
    /// Present if any has a condition.
    outcome: Option<Outcome>,
    returning: Option<Returning>,
}

struct Statement {
    table: Arc<Table>,
    using: Using,
    condition: Option<Condition>,
    computed: Option<Computed>,
    action: Action,
    atomicity: Option<Atomicity>,
}

enum Action {
    Insert(Insert),
    Modify(Modify),
}

/// What a write did or, if it did not commit, would have done.
#[derive(Default)]
pub(crate) struct Written {
    pub commit: Commit,
    pub rows: u64,
    pub results: Vec<RecordBatch>,
    pub notices: Vec<Report>,
}

pub(crate) fn repeats_notice(repeats: u64) -> Option<Report> {
    let rows_repeat = if repeats == 1 { "row repeats" } else { "rows repeat" };
    (repeats > 0).then(|| {
        Report::notice(format!(
            "{repeats} {rows_repeat} the key of an earlier row; the last row of each key was kept"
        ))
    })
}

pub(crate) fn in_column(error: Error, column: &Column) -> Error {
    error.within(format_args!("column \"{}\"", column.name))
}

fn invalid(message: &str) -> Error {
    Error::new(code::INVALID_STATEMENT, message)
}

pub(crate) fn has_counters(table: &Table) -> bool {
    table.schema.columns.iter().any(Column::is_counter)
}

impl Statement {
    /// `using` is the statement's own, with the timestamp of its batch.
    fn bind(write: &syntax::Write, using: &syntax::Using, planner: &mut Planner) -> Result<Self> {
        let table = planner.scope.writable_table(&write.table)?;
        let subject = Subject { table: &table, alias: alias_of(write) };
        let has_options = using.ttl.is_some() || using.timestamp.is_some();
        if has_counters(&table)
            && (has_options
                || write.condition.is_some()
                || matches!(write.action, syntax::Action::Insert(_)))
        {
            let error = invalid("a table of counters takes no INSERT, TTL, timestamp or IF");
            return Err(error.with_hint("Use UPDATE t SET c = c + 1 WHERE ...."));
        } else if write.condition.is_some()
            && (using.timestamp.is_some() || !write.returning.is_empty())
        {
            return Err(invalid("a write with IF takes neither a timestamp nor RETURNING"));
        }
        let using = Using::bind(using, &mut planner.binder)?;
        let condition = write
            .condition
            .as_ref()
            .map(|condition| Condition::bind(condition, &table, &mut planner.binder))
            .transpose()?;
        let (action, computed) = match &write.action {
            syntax::Action::Insert(insert) => {
                let (insert, computed) =
                    Insert::bind(insert, subject, condition.is_some(), planner)?;
                (Action::Insert(insert), computed)
            }
            syntax::Action::Modify(modify) => {
                let (modify, computed) =
                    Modify::bind(modify, subject, condition.as_ref(), planner)?;
                (Action::Modify(modify), computed)
            }
        };
        let atomicity = Atomicity::of(write, subject);
        Ok(Self { table, using, condition, computed, action, atomicity })
    }
}

fn alias_of(write: &syntax::Write) -> &str {
    &write.alias.as_ref().unwrap_or(&write.table.table).text
}

impl Writes {
    pub fn bind(write: &syntax::Write, planner: &mut Planner) -> Result<Self> {
        let statements = vec![Statement::bind(write, &write.using, planner)?];
        let returning = Returning::bind(
            write,
            Subject { table: &statements[0].table, alias: alias_of(write) },
            planner,
        )?;
        Ok(Self {
            outcome: Outcome::of(&statements, false)?,
            statements,
            is_batch: false,
            returning,
        })
    }

    pub fn bind_batch(batch: &syntax::Batch, planner: &mut Planner) -> Result<Self> {
        let is_conditional = batch.writes.iter().any(|write| write.condition.is_some());
        let mut bind = |write: &syntax::Write| {
            let timestamp = match (&batch.timestamp, &write.using.timestamp) {
                (Some(_), Some(_)) => {
                    return Err(invalid("both the batch and a statement in it have a timestamp"));
                }
                (None, None) => None,
                _ if is_conditional => return Err(invalid("a batch with IF takes no timestamp")),
                (shared, own) => shared.as_ref().or(own.as_ref()).cloned(),
            };
            if !write.returning.is_empty() {
                return Err(Error::unsupported("RETURNING in a batch", "Use a transaction."));
            }
            let statement = Statement::bind(
                write,
                &syntax::Using { timestamp, ttl: write.using.ttl.clone() },
                planner,
            )?;
            match (has_counters(&statement.table), batch.is_of_counters, batch.is_logged) {
                (true, _, true) => Err(invalid("counters need BEGIN COUNTER BATCH")),
                (false, true, _) => Err(invalid("a counter batch changes only counters")),
                _ => Ok(statement),
            }
        };
        let statements = batch
            .writes
            .iter()
            .map(|write| bind(write).map_err(|error| error.at(write.table.table.at)));
        let statements = statements.collect::<Result<Vec<_>>>()?;
        Ok(Self {
            outcome: Outcome::of(&statements, true)?,
            statements,
            is_batch: true,
            returning: None,
        })
    }

    pub fn schema(&self) -> Option<&SchemaRef> {
        self.outcome
            .as_ref()
            .map(|outcome| &outcome.schema)
            .or(self.returning.as_ref().map(|returning| &returning.schema))
    }

    /// The command tag without its count, and whether it has one.
    pub fn command(&self) -> (&'static str, bool) {
        match self.statements.first().filter(|_| !self.is_batch).map(|only| &only.action) {
            None => ("BATCH", false),
            Some(Action::Insert(_)) => ("INSERT 0", true),
            Some(Action::Modify(modify)) => {
                (if modify.is_delete() { "DELETE" } else { "UPDATE" }, true)
            }
        }
    }

    /// One line for each statement.
    pub fn describe(&self) -> impl Iterator<Item = String> {
        self.statements.iter().map(|Statement { table, action, .. }| match action {
            Action::Insert(_) => format!("Insert into {}", table.name),
            Action::Modify(modify) => modify.describe(table),
        })
    }
}
