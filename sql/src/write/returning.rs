//! `RETURNING`: rows as a write leaves them, or as a `DELETE` found them.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use barrow_engine::{Key, Output, TableWrite};

use crate::direct::outputs_of;
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::planner::{Planner, Subject};
use crate::query::Formula;
use crate::syntax::{self, Action};

const BATCH_ROWS: usize = 4096;

pub(super) struct Returning {
    pub schema: SchemaRef,
    outputs: Vec<Output>,
    /// Plain columns need none, and so no planning.
    formula: Option<Formula>,
    is_delete: bool,
    deletes_rows: bool,
}

impl Returning {
    pub fn bind(
        write: &syntax::Write,
        subject: Subject,
        planner: &mut Planner,
    ) -> Result<Option<Self>> {
        if write.returning.is_empty() {
            return Ok(None);
        }
        let delete = match &write.action {
            Action::Modify(modify) if modify.is_delete => Some(modify),
            _ => None,
        };
        let (is_delete, deletes_rows) =
            (delete.is_some(), delete.is_some_and(|delete| delete.changes.is_empty()));
        if let Some(plain) = outputs_of(&write.returning, &subject.table.schema, subject.alias) {
            let (outputs, fields): (_, Vec<_>) = plain.into_iter().unzip();
            let schema = Schema::new(fields).into();
            return Ok(Some(Self { schema, outputs, formula: None, is_delete, deletes_rows }));
        }
        let formula =
            planner.formula(write.returning.clone(), Some(subject))?.ok_or_else(|| {
                Error::unsupported(
                    "a subquery or a session's function in RETURNING",
                    "Return the row's own columns, and run a SELECT.",
                )
            })?;
        let (schema, outputs) = (formula.schema.clone(), formula.outputs.clone());
        Ok(Some(Self { schema, outputs, formula: Some(formula), is_delete, deletes_rows }))
    }

    /// All is computed before the commit, so that an error here keeps nothing.
    pub fn rows(
        &self,
        mut keys: Vec<Key>,
        write: &mut TableWrite,
        execution: &Execution,
    ) -> Result<Vec<RecordBatch>> {
        let (inputs, after) = (execution.inputs(write.base.written_at), write.outcome()?);
        let source = if self.is_delete { write.snapshot()? } else { &after };
        let mut seen = HashSet::new();
        for key in std::mem::take(&mut keys) {
            let was_a_row = || {
                if source.schema().is_static_key(&key) {
                    source.shows_static_row(&key)
                } else {
                    source.is_live(&key)
                }
            };
            if (!self.is_delete || was_a_row()? && !(self.deletes_rows && after.is_live(&key)?))
                && seen.insert(key.clone())
            {
                keys.push(key);
            }
        }
        let (mut batches, mut bytes) = (Vec::new(), 0);
        for keys in keys.chunks(BATCH_ROWS) {
            let rows = source.read_rows(keys.iter().map(|key| &**key), &self.outputs)?;
            let columns = match &self.formula {
                Some(formula) => formula.evaluate(rows, &inputs)?,
                None => rows.columns,
            };
            let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
            bytes += batch.get_array_memory_size();
            if bytes > execution.shared.config.engine.query_memory_bytes() {
                let error =
                    Error::new(code::OUT_OF_MEMORY, "RETURNING needs more memory than it may use");
                return Err(
                    error.with_hint("Return fewer columns, or change fewer rows at a time.")
                );
            }
            batches.push(batch);
        }
        Ok(batches)
    }
}
