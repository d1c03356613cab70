//! `SELECT ... FOR UPDATE`: a query whose rows stay as they are until its transaction ends.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use barrow_engine::{self as engine, Commit, KeyRange, Table, Transaction};
use sqlparser::ast::{self, Expr, NonBlock, SetExpr, TableFactor};

use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::planner::Planner;
use crate::query::{Query, sql_tree};
use crate::syntax;
use crate::write::{Written, key_at};

pub(crate) struct Locking {
    pub schema: SchemaRef,
    table: Arc<Table>,
    /// It returns the key of each row after its columns.
    query: Query,
    waits: bool,
}

fn unsupported() -> Error {
    Error::unsupported(
        "locking the rows of this query",
        "Lock rows of one table, with no join, DISTINCT or grouping.",
    )
}

impl Locking {
    pub fn bind(query: &ast::Query, planner: &mut Planner) -> Result<Self> {
        let mut query = Box::new(query.clone());
        let manners: Vec<_> = query.locks.drain(..).filter_map(|lock| lock.nonblock).collect();
        if manners.contains(&NonBlock::SkipLocked) {
            let instead = "Take a row with DELETE or UPDATE ... WHERE key IN (SELECT ... LIMIT 1) RETURNING *.";
            return Err(Error::unsupported("SKIP LOCKED", instead));
        }
        let SetExpr::Select(select) = &mut *query.body else { return Err(unsupported()) };
        let (name, alias) = match select.from.as_slice() {
            [ast::TableWithJoins { relation: TableFactor::Table { name, alias, .. }, joins }]
                if joins.is_empty() && select.distinct.is_none() && query.with.is_none() =>
            {
                (name, alias)
            }
            _ => return Err(unsupported()),
        };
        let unknown = || planner.scope.unknown_table(None, &name.to_string());
        let table = planner.scope.find_by_object_name(name).ok_or_else(unknown)?;
        if table.view.is_some() {
            return Err(unsupported());
        }
        let alias = alias
            .as_ref()
            .map_or_else(|| table.name.table.clone(), |alias| syntax::normalize(&alias.name));
        let column = |index: usize| {
            Expr::CompoundIdentifier(
                [&alias, &table.schema.columns[index].name]
                    .map(|name| sql_tree::quoted(name))
                    .into(),
            )
        };
        let keys = sql_tree::items(table.schema.key.iter().map(|part| column(part.column)));

        let without_keys = query.clone();
        if let SetExpr::Select(select) = &mut *query.body {
            select.projection.extend(keys);
        }
        let schema = planner.query(without_keys)?.schema;
        let query = planner.query(query)?.row_by_row().map_err(|_| unsupported())?;
        Ok(Self { schema, query, table, waits: manners.is_empty() })
    }

    pub fn run(&self, execution: &Execution) -> Result<Written> {
        let (engine, alone) = (execution.engine(), execution.engine().begin());
        let transaction = execution.transaction.unwrap_or(&alone);
        let mut keys = Vec::new();
        loop {
            match self.attempt(execution, transaction, &mut keys) {
                Err(engine::Error::Claimed(other)) if self.waits => {
                    engine
                        .wait_for(other, Some(transaction), &|| execution.meter.check_running())?;
                    execution.meter.forget_reads();
                }
                Err(engine::Error::Claimed(_)) => {
                    return Err(Error::new(
                        code::LOCKED,
                        "another transaction holds one of these rows",
                    ));
                }
                written => return Ok(written?),
            }
        }
    }

    /// Nothing is written to the table meanwhile, so the rows are current when they are claimed.
    fn attempt(
        &self,
        execution: &Execution,
        transaction: &Transaction,
        keys: &mut Vec<KeyRange>,
    ) -> engine::Result<Written> {
        let mut write = execution.write([&self.table])?;
        let held = write.of(&self.table);
        // Of all that waited for the same `keys`, only the first need run the query again.
        transaction.check_unclaimed(held, keys)?;
        keys.clear();
        let commit = Commit { seq: held.snapshot()?.seq, ..Commit::default() };
        let (mut batches, mut written) =
            (execution.start(&self.query, commit.seq)?, Written { commit, ..Written::default() });
        let mut bytes = 0;
        while let Some(batch) = batches.next_batch()? {
            let (columns, parts) = batch.columns().split_at(self.schema.fields().len());
            let range_at = |row| KeyRange::only(&key_at(parts, row, &self.table.schema));
            keys.extend((0..batch.num_rows()).map(range_at));
            bytes += batch.get_array_memory_size();
            transaction.check_room(keys.len(), bytes)?;
            written.results.push(RecordBatch::try_new(self.schema.clone(), columns.to_vec())?);
        }
        transaction.claim(held, keys).map(|()| written)
    }
}
