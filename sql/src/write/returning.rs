//! `RETURNING`: rows as a write leaves them, or as a `DELETE` found them.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use barrow_engine::{Key, TableWrite};

use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::planner::{Planner, Subject};
use crate::query::Formula;
use crate::syntax::{self, Action};

const BATCH_ROWS: usize = 4096;

pub(super) struct Returning {
    formula: Formula,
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
        let formula = planner.formula(write.returning.clone(), Some(subject))?;
        let formula = formula.ok_or_else(|| {
            Error::unsupported(
                "a subquery or a session's function in RETURNING",
                "Return the row's own columns, and run a SELECT.",
            )
        })?;
        let delete = if let Action::Modify(modify) = &write.action {
            Some(modify).filter(|modify| modify.is_delete)
        } else {
            None
        };
        Ok(Some(Self {
            formula,
            is_delete: delete.is_some(),
            deletes_rows: delete.is_some_and(|delete| delete.changes.is_empty()),
        }))
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.formula.schema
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
            let rows = source.read_rows(keys.iter().map(|key| &**key), &self.formula.outputs)?;
            let batch =
                RecordBatch::try_new(self.schema().clone(), self.formula.evaluate(rows, &inputs)?)?;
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
