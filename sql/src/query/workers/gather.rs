//! The top of a plan that is spread out. It holds the conversations while the rows come in.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use datafusion::common::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion_distributed::{RouteTasksEvent, RouteTasksEventResponse, RouteTasksHandler};
use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll};
use tokio::sync::mpsc::Sender;

use super::cluster::{Cluster, Conversation};
use super::codec::Codec;
use super::protocol::{self, Begin, Read, Reply};
use crate::error::Result;
use crate::query::step::{Plan, Step};

pub(super) struct Gather {
    pub cluster: Arc<Cluster>,
    pub codec: Arc<Codec>,
    pub begin: Begin,
    pub placement: Placement,
}

/// Puts tasks on the workers that turned out to be ready.
#[derive(Clone)]
pub(super) struct Placement {
    pub cluster: Arc<Cluster>,
    pub ready: Arc<OnceLock<Vec<usize>>>,
}

impl RouteTasksHandler for Placement {
    /// The same task goes to the same worker each time, whose cache has its share of the table.
    fn handle(&self, stage: RouteTasksEvent) -> Option<DataFusionResult<RouteTasksEventResponse>> {
        let ready = self.ready.get()?;
        let urls = (0..stage.task_count).map(|task| {
            let member = if ready.contains(&task) { task } else { ready[task % ready.len()] };
            self.cluster.members[member].url.clone()
        });
        Some(Ok(RouteTasksEventResponse::new(urls.collect())))
    }
}

type Heard = (usize, Result<Reply, String>);

impl Gather {
    pub fn above(self, stages: Plan) -> Plan {
        let gather = Arc::new(self);
        Arc::new(Step::new("Gather from workers", stages, move |stages, _, task| {
            let mut rows = RecordBatchReceiverStream::builder(stages.schema(), 1);
            let (gather, stages, sender) = (gather.clone(), stages.clone(), rows.tx());
            rows.spawn(async move { Ok(gather.run(stages, task, sender).await?) });
            Ok(rows.build().boxed())
        }))
    }

    async fn run(
        &self,
        stages: Plan,
        task: Arc<TaskContext>,
        sender: Sender<DataFusionResult<RecordBatch>>,
    ) -> Result<()> {
        let conversations = self.cluster.begin(&self.begin).await?;
        self.placement.ready.get_or_init(|| conversations.iter().map(|it| it.member).collect());
        let (lines, mut replies): (Vec<_>, SelectAll<BoxStream<Heard>>) = (conversations
            .into_iter())
        .map(|Conversation { member, line, replies }| {
            let until_done =
                replies.take_while(|reply| std::future::ready(!matches!(reply, Ok(Reply::Done))));
            (line, until_done.map(move |reply| (member, reply)).boxed())
        })
        .unzip();

        let mut rows = stages.execute(0, task)?;
        let outcome = loop {
            tokio::select! {
                biased;
                Some(heard) = replies.next() => self.hear(heard)?,
                batch = rows.next() => match batch {
                    Some(Ok(batch)) => drop(sender.send(Ok(batch)).await),
                    Some(Err(error)) => break Err(protocol::unpack(error)),
                    None => break Ok(()),
                }
            }
        };
        // Even after an error, since a worker that was lost is the likelier cause.
        drop((rows, lines));
        while let Some(heard) = replies.next().await {
            self.hear(heard)?;
        }
        outcome
    }

    fn hear(&self, (member, reply): Heard) -> Result<()> {
        let reply = reply.map_err(|problem| {
            self.cluster.note_failure(member, &problem);
            protocol::lost(self.cluster.address(member), problem)
        })?;
        let Reply::Reads(reads) = reply else { return Ok(()) };
        for Read { number, table, tally, live_rows } in reads {
            let table = &self.codec.snapshot(table)?.table;
            self.codec.meter.report(number, table, &tally, live_rows)?;
        }
        Ok(())
    }
}
