//! A physical plan, run on the query threads and read from any other.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};

use arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, displayable, execute_stream};
use futures::channel::mpsc;
use futures::{FutureExt, SinkExt, StreamExt};
use tokio::task::AbortHandle;

use super::scan::ScanExec;
use crate::database::Shared;
use crate::error::{Error, Result, code};
use crate::meter::MeteredScan;
use crate::value::cast_to_canonical;

/// How far a query may run ahead of its reader.
const BATCHES_AHEAD: usize = 4;

pub(crate) struct Physical {
    pub(super) plan: Arc<dyn ExecutionPlan>,
    pub(super) task_context: Arc<TaskContext>,
}

/// Dropping it stops the query.
pub(crate) struct Running {
    /// `Ok(None)` is the end, so that a query that died is not taken for a short one.
    batches: mpsc::Receiver<Result<Option<RecordBatch>>>,
    task: AbortHandle,
    shared: Arc<Shared>,
}

impl Physical {
    pub fn describe(&self) -> String {
        displayable(self.plan.as_ref()).indent(false).to_string()
    }

    /// Every scan of a table in the plan, not yet begun.
    pub fn scans(&self) -> Vec<MeteredScan> {
        let (mut plans, mut scans) = (vec![&self.plan], Vec::new());
        while let Some(plan) = plans.pop() {
            plans.extend(plan.children());
            scans.extend(plan.downcast_ref::<ScanExec>().into_iter().flat_map(ScanExec::splits));
        }
        scans
    }

    /// The batches are given the names and types of `schema`.
    pub fn start(self, shared: &Arc<Shared>, schema: SchemaRef) -> Result<Running> {
        let (mut sender, batches) = mpsc::channel(BATCHES_AHEAD);
        let task = shared.analytics()?.handle.spawn(async move {
            let end = self.send_batches(&schema, &mut sender).await;
            let _ = sender.send(end.map(|()| None)).await;
        });
        Ok(Running { batches, task: task.abort_handle(), shared: shared.clone() })
    }

    async fn send_batches(
        self,
        schema: &SchemaRef,
        sender: &mut mpsc::Sender<Result<Option<RecordBatch>>>,
    ) -> Result<()> {
        let mut stream = execute_stream(self.plan, self.task_context)?;

        while let Some(batch) = stream.next().await.transpose()? {
            let columns = batch
                .columns()
                .iter()
                .zip(schema.fields())
                .map(|(column, field)| cast_to_canonical(column, field.data_type()));
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            let batch = RecordBatch::try_new_with_options(
                schema.clone(),
                columns.collect::<Result<_, _>>()?,
                &options,
            )?;
            if sender.feed(Ok(Some(batch))).await.is_err() {
                break;
            }
        }
        Ok(())
    }
}

impl Running {
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let ready = self.batches.next().now_or_never();
        let next = ready.unwrap_or_else(|| {
            self.shared.engine.blocking(|| futures::executor::block_on(self.batches.next()))
        });
        next.unwrap_or_else(|| Err(Error::new(code::INTERNAL, "the query stopped unexpectedly")))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}
