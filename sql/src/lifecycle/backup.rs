//! `BACKUP TO`.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringViewArray};
use barrow_engine::ScalarType::{self, BigInt, Text, Timestamp};
use barrow_engine::{self as engine, ColumnType};
use sqlparser::ast::Expr;

use super::{counts, go_on, receipt, times};
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::planner::{Computed, Planner};
use crate::term::{Inputs, Term};
use crate::value::Value;

pub(super) const COLUMNS: [(&str, ScalarType); 4] =
    [("path", Text), ("taken_at", Timestamp), ("files", BigInt), ("bytes", BigInt)];
const TARGET_TYPE: ColumnType = ColumnType::Scalar(Text);

pub(crate) struct Backup {
    target: Term,
    computed: Option<Computed>,
}

/// A scheme and then `://`, as RFC 3986 has it.
fn is_url(target: &str) -> bool {
    target.split_once("://").is_some_and(|(scheme, _)| {
        scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.chars().all(|next| next.is_ascii_alphanumeric() || "+-.".contains(next))
    })
}

impl Backup {
    pub fn bind(target: &Expr, planner: &mut Planner) -> Result<Self> {
        let target = planner.binder.bind(target, &TARGET_TYPE)?;
        Ok(Self { target, computed: planner.take_computed()? })
    }

    pub fn run(&self, execution: &Execution) -> Result<RecordBatch> {
        let computed = super::computed_values(self.computed.as_ref(), execution)?;
        let inputs = Inputs { computed: &computed, ..execution.inputs(execution.engine().now()) };
        let path = match &*self.target.evaluate_as(&TARGET_TYPE, &inputs)? {
            Value::Text(url) if is_url(url) => {
                return Err(Error::unsupported(
                    "BACKUP TO a URL",
                    "Back up to a directory, and upload that.",
                ));
            }
            Value::Text(name) if !name.is_empty() => execution.client.resolve(name)?,
            _ => return Err(Error::new(code::INVALID_PARAMETER, "BACKUP TO needs a directory")),
        };
        let (backup, files, bytes) =
            match execution.engine().back_up(&path, &go_on(execution.meter)) {
                Err(engine::Error::Invalid(problem)) => {
                    let hint = "Name a new or empty directory outside the data directory.";
                    return Err(Error::new(code::INVALID_PARAMETER, problem).with_hint(hint));
                }
                copied => copied?,
            };
        let path = Arc::new(StringViewArray::from(vec![backup.path]));
        receipt(
            &COLUMNS,
            vec![path, times(backup.taken_at, 1), counts([files as u64]), counts([bytes])],
        )
    }
}
