use barrow_engine::{Base, Column};
use sqlparser::ast::Spanned;

use super::using::Using;
use super::{Layout, RowSource, RowWriter, Written, finish_load};
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::query::Query;
use crate::scope::{self, Scope};
use crate::syntax;
use crate::term::{Binder, Inputs, Term};
use crate::value::Value;

const QUICK_ROWS_MAX: u64 = 256;

pub(crate) struct Insert {
    pub layout: Layout,
    rows: Vec<Vec<Term>>,
    using: Using,
    pub computed: Option<Query>,
}

struct TermRow<'a>(&'a [Term], &'a Inputs<'a>);

impl RowSource for TermRow<'_> {
    #[inline]
    fn with_value<T>(
        &mut self,
        position: usize,
        column: &Column,
        take: impl FnOnce(&Value) -> T,
    ) -> Result<T> {
        let value = self.0[position].evaluate_as(column.column_type, self.1);
        Ok(take(&*value.map_err(|error| super::in_column(error, column))?))
    }
}

impl Insert {
    pub fn bind(insert: &syntax::Insert, scope: &Scope, binder: &mut Binder) -> Result<Self> {
        let table = scope.table(&insert.table)?;
        let mut columns = scope::columns(&table, &insert.columns)?;
        if insert.columns.is_empty() {
            columns.truncate(insert.rows[0].len());
        }
        let mut rows = Vec::with_capacity(insert.rows.len());
        for row in &insert.rows {
            if row.len() != columns.len() {
                let message =
                    format!("INSERT has {} values for {} columns", row.len(), columns.len());
                return Err(Error::new(code::SYNTAX, message)
                    .at(row[columns.len().min(row.len() - 1)].span().start));
            }
            let bind = |(expr, index): (_, &usize)| {
                let column = &table.schema.columns[*index];
                binder
                    .bind(expr, column.column_type)
                    .map_err(|error| super::in_column(error, column))
            };
            rows.push(row.iter().zip(&columns).map(bind).collect::<Result<_>>()?);
        }
        let using = Using::bind(&insert.using, binder)?;
        Ok(Self { layout: Layout::new(table, &columns)?, rows, using, computed: None })
    }

    pub fn run(&self, execution: &Execution, commits: bool) -> Result<Written> {
        let (engine, table, skip_nulls) =
            (execution.engine(), &self.layout.table, execution.settings.skip_nulls);

        let parameters = execution.parameters;
        let rows = self.rows.len() as u64;

        if let [only] = self.rows.as_slice() {
            let mut write = engine.write(table)?;
            // Computed while the table is held, so that a value read from it is still current.
            let computed =
                execution.computed_values(self.computed.as_ref(), || write.snapshot().seq)?;
            let inputs = Inputs { parameters, computed: &computed, now: write.base.written_at };
            let base = Base {
                timestamp: self.using.timestamp(&inputs)?.unwrap_or(write.base.timestamp),
                ..write.base
            };
            let mut row =
                RowWriter::new(base, self.using.ttl_seconds(table, &inputs)?, write.base.timestamp);
            self.layout.write_row(
                &mut TermRow(only, &inputs),
                &mut row,
                skip_nulls,
                |key, cells| write.put(key, cells),
            )?;
            return Written::finish(write, rows, commits);
        }

        let computed = execution.computed_values(self.computed.as_ref(), || execution.own_seq)?;
        let (mut load, inputs) =
            (engine.load(table), Inputs { parameters, computed: &computed, now: engine.now() });
        let mut row = RowWriter::new(
            Base::default(),
            self.using.ttl_seconds(table, &inputs)?,
            engine.next_timestamp(),
        );
        for terms in &self.rows {
            self.layout.write_row(
                &mut TermRow(terms, &inputs),
                &mut row,
                skip_nulls,
                |key, cells| load.put(key, cells),
            )?;
        }
        let timestamp = self.using.timestamp(&inputs)?;
        let finish = || finish_load(load, timestamp, rows, commits);
        if rows <= QUICK_ROWS_MAX { finish() } else { engine.blocking(finish) }
    }
}
