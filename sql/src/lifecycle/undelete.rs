//! `UNDELETE`: which keys and which statements, and what to tell of the result.

use std::sync::Arc;

use barrow_engine::replication::Portion;
use barrow_engine::{self as engine, ColumnType, Restored, ScalarType, ServerTime, Table, Undo};
use sqlparser::ast::{Expr, Spanned};

use super::go_on;
use crate::error::{Error, Report, Result, code};
use crate::execution::Execution;
use crate::key_filter::{Collector, KeyFilter};
use crate::key_text;
use crate::planner::{Computed, Planner};
use crate::syntax::TableRef;
use crate::term::{Inputs, Term};
use crate::value::Value;
use crate::write::Written;

const SINCE_TYPE: ColumnType = ColumnType::Scalar(ScalarType::Timestamp);

pub(crate) struct Undelete {
    table: Arc<Table>,
    filter: KeyFilter,
    since: Option<Term>,
    pub computed: Option<Computed>,
}

impl Undelete {
    pub fn bind(
        name: &TableRef,
        selection: Option<&Expr>,
        since: Option<&Expr>,
        planner: &mut Planner,
    ) -> Result<Self> {
        let table = planner.scope.writable_table(name)?;
        let collector = Collector::new(&table.schema, &name.table.text, &mut planner.binder, true);
        let filter = match KeyFilter::bind(selection, collector.taking_arrays(true))? {
            Some((filter, others)) if others.is_empty() => filter,
            other => {
                let culprit = other.and_then(|(_, others)| others.first().copied()).or(selection);
                let error = Error::unsupported(
                    "UNDELETE with a WHERE that is not a key range",
                    "Give the leading key columns with = or IN, and at most the next one an inequality.",
                );
                return Err(culprit
                    .into_iter()
                    .fold(error, |error, expr| error.at(expr.span().start)));
            }
        };
        let since = since.map(|since| planner.binder.bind(since, &SINCE_TYPE)).transpose()?;
        Ok(Self { table, filter, since, computed: planner.take_computed()? })
    }

    /// Unless it `commits`, it only tells what it would do.
    pub fn run(&self, execution: &Execution, commits: bool) -> Result<(Written, Restored)> {
        let computed = super::computed_values(self.computed.as_ref(), execution)?;
        let inputs = Inputs { computed: &computed, ..execution.inputs(execution.engine().now()) };
        let since =
            self.since.as_ref().map(|since| match *since.evaluate_as(&SINCE_TYPE, &inputs)? {
                Value::Timestamp(micros) => Ok(ServerTime(micros)),
                _ => Err(Error::new(code::INVALID_PARAMETER, "SINCE needs a time, and not NULL")),
            });
        let undo = Undo {
            ranges: &self.filter.ranges(&self.table.schema, &inputs)?,
            since: since.transpose()?,
            go_on: &go_on(execution.meter),
        };
        if let Some(peers) = execution.engine().peers() {
            let portion = Portion::read_by(&self.table, undo.ranges.to_vec());
            peers.gather_hidden(execution.settings.consistency, portion, undo.go_on)?;
        }
        let (restored, commit) = if commits {
            self.commit(&undo, execution)?
        } else {
            (execution.snapshot(&self.table)?.preview(&undo)?, Default::default())
        };
        let notices =
            (restored.rows == 0).then(|| self.nothing_left(&restored)).into_iter().collect();
        Ok((Written { commit, rows: restored.rows, notices, results: Vec::new() }, restored))
    }

    fn commit(&self, undo: &Undo, execution: &Execution) -> Result<(Restored, engine::Commit)> {
        execution.retrying_claimed(execution.transaction, || {
            let mut write = execution.write([&self.table])?;
            let restored = write.of(&self.table).undelete(undo)?;
            Ok((restored, write.commit()?))
        })
    }

    fn nothing_left(&self, restored: &Restored) -> Report {
        let options = self.table.options();
        let detail = match restored.deleted_at {
            Some(at) => format!(
                "What the latest delete there hid, at {}, has been restored, overwritten or has expired.",
                Value::Timestamp(at.0)
            ),
            None if !options.undelete => "The table has undelete = false.".into(),
            None => format!(
                "No live value there was deleted in the last {} seconds (gc_grace_seconds), or it has been purged.",
                options.gc_grace_seconds
            ),
        };
        Report {
            detail: Some(detail),
            hint: restored.deleted_at.map(|_| "Use SINCE to reach earlier deletes.".into()),
            ..Report::notice(format!("nothing is left to restore in {}", self.table.name))
        }
    }

    /// The lines of its `EXPLAIN`.
    pub fn describe(&self, restored: &Restored) -> Vec<String> {
        let schema = &self.table.schema;
        let mut lines = vec![format!("Undelete from {}", self.table.name)];
        lines.extend(
            restored.deleted_at.map(|at| format!("Deleted at: {}", Value::Timestamp(at.0))),
        );
        let keys =
            restored.keys.iter().filter_map(|key| key_text::text(schema, key, 0..schema.key.len()));
        lines.extend(keys.map(|key| format!("Restores: ({key})")));
        let unlisted = restored.rows - restored.keys.len() as u64;
        lines.extend((unlisted > 0).then(|| format!("Restores: {unlisted} more")));
        lines
    }
}
