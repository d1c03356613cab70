//! Queries on a backup, spread over worker processes.
//!
//! `datafusion-distributed` cuts a plan into stages, runs each as tasks on the workers, and moves
//! rows between them. Beside that, the coordinator holds one *conversation* with each worker for
//! the length of a statement:
//!
//! ```text
//! coordinator                                    worker
//!   Begin: the data, the clock, the functions  ->  opens the data, if it is the same
//!                                              <-  Ready
//!   sends out the stages                       <-  Reads, as its scans pass tombstones
//!   hangs up, at the last row or on any error  ->  stops the statement's tasks
//!                                              <-  Done
//! ```
//!
//! Only the coordinator's meter knows the thresholds, so they apply to the whole statement. And
//! the statement succeeds only if every worker says Done, so one that dies cannot shorten it.

mod cluster;
mod codec;
mod functions;
mod gather;
mod plan;
mod protocol;
mod routes;
mod travel;
mod worker;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::TaskContext;
use datafusion_distributed::DistributedTaskContext;
pub use datafusion_distributed::WorkerChannel;
use futures::stream::BoxStream;

pub(super) use self::cluster::Cluster;
pub use self::worker::Worker;

/// One side of a conversation.
pub type Messages = BoxStream<'static, Vec<u8>>;

/// How workers are reached. Its errors say what went wrong, and need not name the address.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Leads to [`Worker::tasks`].
    fn tasks(&self, address: &str) -> Result<Box<dyn WorkerChannel>, String>;

    /// Leads to [`Worker::converse`]. The replies must fail if the worker stops answering.
    async fn converse(
        &self,
        address: &str,
        messages: Messages,
    ) -> Result<BoxStream<'static, Result<Vec<u8>, String>>, String>;
}

/// Which of its stage's tasks this is, from 0.
pub(super) fn task_number(task: &Arc<TaskContext>) -> usize {
    DistributedTaskContext::from_ctx(task).task_index
}
