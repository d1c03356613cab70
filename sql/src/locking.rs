//! `SELECT ... FOR UPDATE`: a query whose rows stay as they are until its transaction ends.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use barrow_engine::{self as engine, Commit, KeyRange, Snapshot, Table, Transaction};
use sqlparser::ast::{self, NonBlock, SetExpr, TableFactor};

use crate::direct::DirectRead;
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::meter::MeteredScan;
use crate::planner::{Planner, Subject};
use crate::query::{Query, sql_tree};
use crate::response::record_batch;
use crate::syntax;
use crate::write::{Written, key_at, key_columns};

pub(crate) struct Locking {
    pub schema: SchemaRef,
    table: Arc<Table>,
    /// It returns the key of each row after its columns.
    rows: Rows,
    waits: bool,
}

enum Rows {
    OneKey(DirectRead),
    Query(Query),
}

type Batches<'a> = Box<dyn FnMut() -> Result<Option<RecordBatch>> + 'a>;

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
        let keys = key_columns(Subject { table: &table, alias: &alias });
        select.projection.extend(sql_tree::items(keys));
        let mut binder = planner.binder.clone();
        let (whole, rows) = match DirectRead::bind(&query, planner.scope, &mut binder)? {
            Some(direct) if direct.filter.is_one_key(&table.schema) => {
                planner.binder = binder;
                (direct.schema.clone(), Rows::OneKey(direct))
            }
            _ => {
                let query = planner.query(query).map_err(|error| match error.code {
                    // The keys that were added are in no group.
                    code::GROUPING => unsupported(),
                    _ => error,
                });
                let query = query?.row_by_row().map_err(|_| unsupported())?;
                (query.schema.clone(), Rows::Query(query))
            }
        };
        let shown = &whole.fields()[..whole.fields().len() - table.schema.key.len()];
        Ok(Self { schema: Schema::new(shown).into(), rows, table, waits: manners.is_empty() })
    }

    pub fn run(&self, execution: &Execution) -> Result<Written> {
        let alone = execution.engine().begin();
        let transaction = execution.transaction.unwrap_or(&alone);
        let mut keys = Vec::new();
        execution.retrying_claimed(Some(transaction), || {
            match self.attempt(execution, transaction, &mut keys) {
                Err(engine::Error::Claimed(_)) if !self.waits => {
                    let problem = "another transaction holds one of these rows";
                    Err(Error::new(code::LOCKED, problem).into())
                }
                written => written,
            }
        })
    }

    fn start(&self, snapshot: &Snapshot, execution: &Execution) -> Result<Batches<'_>> {
        Ok(match &self.rows {
            Rows::OneKey(direct) => {
                let scan = direct.scan(snapshot.clone(), &execution.inputs(snapshot.now))?;
                let mut scan = MeteredScan::new(scan, execution.meter.clone(), 0, false);
                Box::new(move || {
                    scan.next_batch()?.map(|batch| record_batch(&direct.schema, batch)).transpose()
                })
            }
            Rows::Query(query) => {
                let mut running = execution.start(query, snapshot.seq)?;
                Box::new(move || running.next_batch())
            }
        })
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
        let (mut written, mut bytes) = (Written { commit, ..Written::default() }, 0);
        let mut next_batch = self.start(held.snapshot()?, execution)?;
        while let Some(batch) = next_batch()? {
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
