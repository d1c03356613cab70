//! The library's way to workers, over a [`Transport`].

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, ProducerHead, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::HeaderMap;
use url::Url;

use super::Transport;
use super::protocol::lost;
use crate::query::step::Batches;

pub(super) struct Routes(pub Arc<dyn Transport>);

struct Route {
    address: String,
    channel: Box<dyn WorkerChannel>,
}

/// A scheme with no default port, so that the address comes back as it was.
pub(super) fn url_of(address: &str) -> Option<Url> {
    format!("worker://{address}").parse().ok()
}

#[async_trait]
impl ChannelResolver for Routes {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let address = url.authority().to_owned();
        let channel = self.0.tasks(&address).map_err(|problem| lost(&address, problem))?;
        Ok(Box::new(Route { address, channel }))
    }
}

/// Names the worker in an error of the connection. Those of the query come in other variants.
fn blame(address: &str, error: DataFusionError) -> DataFusionError {
    let DataFusionError::External(error) = error else { return error };
    let causes = std::iter::successors(Some(&*error as &dyn std::error::Error), |it| it.source());
    lost(address, causes.last().unwrap_or(&*error)).into()
}

#[async_trait]
impl WorkerChannel for Route {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        plan: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        task: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let address = self.address.clone();
        let replies = self.channel.coordinator_channel(headers, plan, messages, metrics, task);
        let replies = replies.await.map_err(|error| blame(&address, error))?;
        Ok(replies.map_err(move |error| blame(&address, error)).boxed())
    }

    /// The partitions of one request share one buffer. A merge that waits for one of them while
    /// another fills it would wait for ever, so those that may be merged get a request each.
    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        task: &Arc<TaskContext>,
    ) -> Result<Vec<Batches>> {
        let requests = match request.producer_head {
            ProducerHead::None => (request.target_partition_start..request.target_partition_end)
                .map(|partition| ExecuteTaskRequest {
                    task_key: request.task_key,
                    target_partition_start: partition,
                    target_partition_end: partition + 1,
                    producer_head: ProducerHead::None,
                })
                .collect(),
            _ => vec![request],
        };
        let mut partitions = Vec::new();
        for request in requests {
            let streams =
                self.channel.execute_task(headers.clone(), request, metrics.clone(), task);
            for stream in streams.await? {
                let address = self.address.clone();
                partitions.push(stream.map_err(move |error| blame(&address, error)).boxed());
            }
        }
        Ok(partitions)
    }

    async fn get_worker_info(
        &mut self,
        request: GetWorkerInfoRequest,
    ) -> Result<GetWorkerInfoResponse> {
        self.channel.get_worker_info(request).await
    }
}
