//! A physical plan, run on the query threads and read from any other.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use barrow_engine::Pin;
use barrow_engine::replication::Portion;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, displayable, execute_stream};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use tokio::task::AbortHandle;

use super::scan::ScanExec;
use crate::database::Shared;
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::meter::{Meter, MeteredScan};
use crate::value::cast_to_canonical;

/// How far a query may run ahead of its reader.
const BATCHES_AHEAD: usize = 4;
const INTERRUPT_CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Physical {
    pub(super) plan: Arc<dyn ExecutionPlan>,
    pub(super) task_context: Arc<TaskContext>,
    pub(super) pins: Vec<Pin>,
}

/// Dropping it stops the query.
pub(crate) struct Running {
    /// `Ok(None)` is the end, so that a query that died is not taken for a short one.
    batches: mpsc::Receiver<Result<Option<RecordBatch>>>,
    task: AbortHandle,
    shared: Arc<Shared>,
    meter: Arc<Meter>,
    /// Rows can wait here after the scans have ended.
    _pins: Vec<Pin>,
}

impl Physical {
    pub fn describe(&self) -> String {
        displayable(self.plan.as_ref()).indent(false).to_string()
    }

    fn leaves(&self) -> Vec<&ScanExec> {
        let (mut plans, mut leaves) = (vec![&self.plan], Vec::new());
        while let Some(plan) = plans.pop() {
            plans.extend(plan.children());
            leaves.extend(plan.downcast_ref::<ScanExec>());
        }
        leaves
    }

    /// Every scan of a table in the plan, not yet begun.
    pub fn scans(&self) -> Vec<MeteredScan> {
        self.leaves().into_iter().flat_map(ScanExec::splits).collect()
    }

    /// What its scans depend on.
    pub fn portions(&self) -> Vec<Portion> {
        let specs = self.leaves().into_iter().map(|leaf| &leaf.spec);
        specs.map(|spec| Portion::read_by(&spec.snapshot.table, spec.ranges.clone())).collect()
    }

    /// The batches are given the names and types of `schema`.
    pub fn start(mut self, execution: &Execution, schema: SchemaRef) -> Result<Running> {
        let Execution { shared, meter, .. } = *execution;
        let _pins = std::mem::take(&mut self.pins);
        let (mut sender, batches) = mpsc::channel(BATCHES_AHEAD);
        let task = shared.analytics()?.threads.handle.spawn(async move {
            let end = self.send_batches(&schema, &mut sender).await;
            let _ = sender.send(end.map(|()| None)).await;
        });
        Ok(Running {
            batches,
            task: task.abort_handle(),
            shared: shared.clone(),
            meter: meter.clone(),
            _pins,
        })
    }

    async fn send_batches(
        self,
        schema: &SchemaRef,
        sender: &mut mpsc::Sender<Result<Option<RecordBatch>>>,
    ) -> Result<()> {
        let plan = super::memory::count_in(self.plan, &self.task_context)?;
        let mut stream = execute_stream(super::yielding::around_joins(plan)?, self.task_context)?;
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

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Running {
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Self { batches, shared, meter, .. } = self;
        let mut poll = |waker: &Waker| {
            meter.check_running().map(|()| batches.poll_next_unpin(&mut Context::from_waker(waker)))
        };
        let next = match poll(Waker::noop())? {
            Poll::Ready(next) => next,
            Poll::Pending => shared.engine.blocking(|| {
                let waker = Arc::new(Unparker(thread::current())).into();
                loop {
                    match poll(&waker)? {
                        Poll::Ready(next) => return Result::<_>::Ok(next),
                        Poll::Pending => thread::park_timeout(INTERRUPT_CHECK_INTERVAL),
                    }
                }
            })?,
        };
        next.unwrap_or_else(|| Err(Error::new(code::INTERNAL, "the query stopped unexpectedly")))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}
