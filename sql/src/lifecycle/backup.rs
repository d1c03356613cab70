//! `BACKUP TO`.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringViewArray};
use barrow_engine::ScalarType::{self, BigInt, Text, Timestamp};
use barrow_engine::{self as engine, ColumnType, Copied};
use sqlparser::ast::Expr;

use super::{counts, go_on, receipt, times};
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::planner::{Computed, Planner};
use crate::storage::{Location, Upload};
use crate::term::{Inputs, Term};
use crate::value::Value;

pub(super) const COLUMNS: [(&str, ScalarType); 4] =
    [("path", Text), ("taken_at", Timestamp), ("files", BigInt), ("bytes", BigInt)];
const TARGET_TYPE: ColumnType = ColumnType::Scalar(Text);

pub(crate) struct Backup {
    target: Term,
    computed: Option<Computed>,
}

impl Backup {
    pub fn bind(target: &Expr, planner: &mut Planner) -> Result<Self> {
        let target = planner.binder.bind(target, &TARGET_TYPE)?;
        Ok(Self { target, computed: planner.take_computed()? })
    }

    pub fn run(&self, execution: &Execution) -> Result<RecordBatch> {
        let computed = super::computed_values(self.computed.as_ref(), execution)?;
        let inputs = Inputs { computed: &computed, ..execution.inputs(execution.engine().now()) };
        let location = match &*self.target.evaluate_as(&TARGET_TYPE, &inputs)? {
            Value::Text(name) if !name.is_empty() => execution.client.locate(name)?,
            _ => {
                let message = "BACKUP TO needs a directory or a URL";
                return Err(Error::new(code::INVALID_PARAMETER, message));
            }
        };
        let (engine, go_on) = (execution.engine(), go_on(execution.meter));
        let (done, hint) = match location {
            Location::Directory(path) => (
                engine.back_up(&path, &go_on),
                "Name a new or empty directory outside the data directory.",
            ),
            Location::S3(prefix) => (
                engine.back_up_to(&mut Upload::new(&prefix)?, &go_on),
                "Give each database a prefix of its own.",
            ),
        };
        let (backup, Copied { files, bytes }) = match done {
            Err(engine::Error::Invalid(problem)) => {
                return Err(Error::new(code::INVALID_PARAMETER, problem).with_hint(hint));
            }
            done => done?,
        };
        let path = Arc::new(StringViewArray::from(vec![backup.path]));
        receipt(
            &COLUMNS,
            vec![path, times(backup.taken_at, 1), counts([files as u64]), counts([bytes])],
        )
    }
}
