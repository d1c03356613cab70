//! Running writes: hold their tables, check their conditions, apply each, and commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use barrow_engine::{
    self as engine, Base, ColumnType, Datum, Key, SortedLoad, Table, TableId, TableWrite,
    Timestamp, Write,
};
use smallvec::SmallVec;

use super::{Action, RowWriter, Statement, Writes, Written, repeats_notice};
use crate::error::{Report, Result, code};
use crate::execution::Execution;
use crate::term::Inputs;
use crate::value::Value;

/// What one statement writes with.
pub(super) struct Context<'c, 'w> {
    pub execution: &'c Execution<'c>,
    pub statement: &'c Statement,
    pub write: &'c mut TableWrite<'w>,
    pub shared: &'c mut Gathered,
    /// A batch has no count of rows in its tag, and so need not read for one.
    pub counts_rows: bool,
    /// List elements are ordered by this, so it rises with each statement.
    pub list_epoch: Timestamp,
    /// Added to the timestamp of a partition or range tombstone. In a batch with conditions, as in
    /// Cassandra, it is -1, and so the batch's own writes survive those.
    pub span_offset: i64,
}

/// What the statements of one commit gather.
#[derive(Default)]
pub(super) struct Gathered {
    /// For `RETURNING`, the keys that were written.
    pub keys: Option<Vec<Key>>,
    pub repeats: u64,
    /// The new values of counters, by table, key and column.
    pub counters: BTreeMap<(TableId, Key, usize), (Arc<Table>, i64)>,
    /// The least default timestamp that wins over what the conditions read.
    pub least_timestamp: Option<Timestamp>,
}

impl Context<'_, '_> {
    /// A writer of the row at `key`, with the statement's timestamp and TTL.
    #[inline]
    pub fn row_writer(&mut self, key: &[u8], has_read: bool, inputs: &Inputs) -> Result<RowWriter> {
        let Statement { using, table, .. } = self.statement;
        let base = Base { timestamp: self.timestamp(key, has_read, inputs)?, ..self.write.base };
        Ok(RowWriter::new(base, using.ttl_seconds(table, inputs)?, self.list_epoch))
    }

    #[inline]
    pub fn timestamp(&mut self, key: &[u8], has_read: bool, inputs: &Inputs) -> Result<Timestamp> {
        let Statement { using, table, computed, .. } = self.statement;
        Ok(match using.timestamp(inputs)?.or(self.shared.least_timestamp) {
            Some(timestamp) => timestamp,
            None if has_read || computed.as_ref().is_some_and(|computed| computed.reads(table)) => {
                self.write.timestamp_above(key)?
            }
            None => self.write.base.timestamp,
        })
    }

    #[inline]
    pub fn note_key(&mut self, key: &[u8]) {
        self.shared.keys.iter_mut().for_each(|keys| keys.push(key.into()));
    }
}

impl Writes {
    /// Unless it `commits`, it only tells what it would do.
    #[inline]
    pub fn run(&self, execution: &Execution, commits: bool) -> Result<Written> {
        execution.retrying_claimed(execution.transaction, || self.attempt(execution, commits))
    }

    #[inline]
    fn attempt(&self, execution: &Execution, commits: bool) -> engine::Result<Written> {
        let mut load = match self.statements.as_slice() {
            [only @ Statement { action: Action::Insert(insert), .. }]
                if self.returning.is_none() =>
            {
                insert.gather_early(only, execution)?
            }
            _ => None,
        };
        let mut write =
            execution.write(self.statements.iter().map(|statement| &statement.table))?;
        let mut computed = SmallVec::<[Vec<Value>; 1]>::new();
        for Statement { table, computed: values, .. } in &self.statements {
            let held = write.of(table);
            let inputs = execution.inputs(held.base.written_at);
            // Computed while the table is held, so that a value read from it is still current.
            let values = values
                .as_ref()
                .map(|values| values.evaluate(execution, &inputs, || Ok(held.snapshot()?.seq)));
            computed.push(values.transpose()?.unwrap_or_default());
        }
        let (mut written, mut shared) = (
            Written::default(),
            Gathered { keys: self.returning.as_ref().map(|_| Vec::new()), ..Gathered::default() },
        );
        let mut applies = true;
        if let Some(outcome) = &self.outcome {
            let result;
            (applies, result) =
                outcome.decide(&self.statements, &computed, execution, &mut write, &mut shared)?;
            written.results.push(result);
        }
        for (number, (statement, computed)) in
            self.statements.iter().zip(&computed).enumerate().filter(|_| applies)
        {
            written.rows += self.apply(
                number,
                statement,
                computed,
                load.take(),
                (execution, &mut write, &mut shared),
            )?;
        }
        write_counters(&mut write, &shared)?;
        if let Some((returning, keys)) = self.returning.as_ref().zip(shared.keys) {
            written.results =
                returning.rows(keys, write.of(&self.statements[0].table), execution)?;
        }
        written.notices.extend(repeats_notice(shared.repeats));
        if self.may_hide_own_value(&write) && write.hides_own_value()? {
            let hint = "Its statements share one timestamp, and a delete wins a tie. Use a transaction, or give the write a later USING TIMESTAMP.";
            let warning = Report::new(
                code::WARNING,
                "a delete in this batch hides a write in the same batch",
            );
            written.notices.push(Report { hint: Some(hint.into()), ..warning });
        }
        written.commit = if commits { write.commit() } else { write.rehearse() }?;
        Ok(written)
    }

    #[inline]
    fn apply(
        &self,
        number: usize,
        statement: &Statement,
        computed: &[Value],
        load: Option<(SortedLoad, u64)>,
        (execution, write, shared): (&Execution, &mut Write, &mut Gathered),
    ) -> Result<u64> {
        let write = write.of(&statement.table);
        let has_lists = || {
            statement
                .table
                .schema
                .columns
                .iter()
                .any(|column| matches!(column.column_type, ColumnType::List(_)))
        };
        let list_epoch = if number > 0 && has_lists() {
            execution.engine().next_timestamp()
        } else {
            write.epoch
        };
        let inputs = Inputs { computed, ..execution.inputs(write.base.written_at) };
        let span_offset = -i64::from(self.is_batch && self.outcome.is_some());
        let mut context = Context {
            execution,
            statement,
            write,
            shared,
            counts_rows: !self.is_batch,
            list_epoch,
            span_offset,
        };
        match &statement.action {
            Action::Insert(insert) => insert.apply(&mut context, load, &inputs),
            Action::Modify(modify) => modify.apply(&mut context, &inputs),
        }
    }

    fn may_hide_own_value(&self, write: &Write) -> bool {
        let tombstones = || write.tombstones();
        self.statements.len() > 1 && tombstones().total() > tombstones()[engine::Kind::Ttl]
    }
}

/// Each is written once, with all its increments, since of two cells with one timestamp only one wins.
#[inline]
fn write_counters(write: &mut Write, shared: &Gathered) -> Result<()> {
    for ((_, key, index), (table, value)) in &shared.counters {
        let (write, column) = (write.of(table), &table.schema.columns[*index]);
        let mut row = RowWriter::new(
            Base { timestamp: write.timestamp_above(key)?, ..write.base },
            0,
            write.epoch,
        );
        row.put(column, &[], Datum::Word(*value));
        write.put(key, &row.cells(column.role == engine::Role::Static))?;
    }
    Ok(())
}
