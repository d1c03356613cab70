//! A process that runs tasks for coordinators.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Once};
use std::task::Poll;
use std::time::Duration;

use barrow_engine::{Engine, SeqNo};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result as DataFusionResult, exec_datafusion_err};
use datafusion::execution::FunctionRegistry;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::{
    DefaultObjectStoreRegistry, ObjectStoreRegistry, ObjectStoreUrl,
};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_distributed::{
    BroadcastExec, DistributedExt, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse,
    WorkerQueryContext,
};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::codec::Codec;
use super::functions::{self, Definition};
use super::protocol::{self, Begin, Read, Reply, STATEMENT_HEADER, Source};
use super::routes::Routes;
use super::{Messages, Transport};
use crate::error::{Error, Result, code};
use crate::meter::Meter;
use crate::query::Analytics;
use crate::query::grouping::QuickGrouping;
use crate::query::memory;
use crate::query::step::{Plan, Step};
use crate::settings::Config;

/// How long a statement may scan on after it has passed its threshold.
const REPORT_INTERVAL: Duration = Duration::from_millis(10);

/// The library takes a stream that panicked for one that ended, so any panic fails the statement.
static PANICS: AtomicU64 = AtomicU64::new(0);

pub struct Worker {
    analytics: Analytics,
    config: Config,
    transport: Arc<dyn Transport>,
    /// The data that was last asked for, by its fingerprint.
    open: Mutex<Option<(u128, Arc<Engine>)>>,
    statements: Mutex<HashMap<String, Arc<Statement>>>,
}

struct Statement {
    codec: Arc<Codec>,
    functions: Vec<Definition>,
    is_over: Arc<AtomicBool>,
    _engine: Arc<Engine>,
}

impl Worker {
    pub fn new(mut config: Config, transport: Arc<dyn Transport>) -> Result<Arc<Self>> {
        static COUNT_PANICS: Once = Once::new();
        COUNT_PANICS.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                PANICS.fetch_add(1, SeqCst);
                report(panic);
            }));
        });
        config.engine.read_only = true;
        let (analytics, open, statements) =
            (Analytics::start(&config)?, Mutex::default(), Mutex::default());
        Ok(Arc::new(Self { analytics, config, transport, open, statements }))
    }

    /// The threads on which [`Self::tasks`] is to be called, so that it never stalls a connection.
    pub fn threads(&self) -> &Handle {
        &self.analytics.threads.handle
    }

    /// What takes and runs the tasks of the statements that [`Self::converse`] has begun.
    pub fn tasks(self: &Arc<Self>) -> Result<datafusion_distributed::Worker> {
        let worker = self.clone();
        let tasks = datafusion_distributed::Worker::from_session_builder(move |task| {
            std::future::ready(worker.state_for(task))
        });
        Ok(tasks.with_runtime_env(without_files(self.analytics.state.runtime_env())?))
    }

    fn state_for(&self, task: WorkerQueryContext) -> DataFusionResult<SessionState> {
        let id = task.headers.get(STATEMENT_HEADER).and_then(|id| id.to_str().ok());
        let statement = id.and_then(|id| self.statements.lock().get(id).cloned());
        let statement = statement.ok_or_else(|| exec_datafusion_err!("the statement is over"))?;
        let is_over = statement.is_over.clone();
        let mut state = (task.builder)
            .with_distributed_user_codec_arc(statement.codec.clone())
            .with_distributed_channel_resolver(Routes(self.transport.clone()))
            .with_distributed_worker_plan_rewrite_handler(move |task: WorkerPlanRewriteEvent| {
                let plan = QuickGrouping.optimize(task.plan, task.session_config.options())?;
                Ok(WorkerPlanRewriteEventResponse::new(watch(plan, &is_over)?))
            })
            .build();
        let own = self.analytics.state.scalar_functions().values();
        for function in own.filter(|function| memory::is_limited(function)) {
            state.register_udf(function.clone())?;
        }
        functions::register(&statement.functions, &mut state).map(|()| state)
    }

    /// Holds one conversation with a coordinator, on the caller's runtime.
    pub fn converse(self: &Arc<Self>, messages: Messages) -> Messages {
        let (worker, (mut sender, replies)) = (self.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            let last = worker.follow(messages, &mut sender).await;
            let _ =
                sender.send(last.unwrap_or_else(|error| Reply::Failed(error.to_string()))).await;
        });
        replies.map(|reply| protocol::encode(&reply)).boxed()
    }

    /// Returns the last reply.
    async fn follow(
        self: Arc<Self>,
        mut messages: Messages,
        replies: &mut mpsc::Sender<Reply>,
    ) -> Result<Reply> {
        let panicked = || Error::new(code::INTERNAL, "it met an internal error; see its log");
        let begin: Begin = protocol::decode(&messages.next().await.unwrap_or_default())?;
        let (id, worker, panics) = (begin.statement.clone(), self.clone(), PANICS.load(SeqCst));
        let statement = tokio::task::spawn_blocking(move || worker.begin(begin));
        let statement = Arc::new(statement.await.map_err(|_| panicked())??);
        self.statements.lock().insert(id.clone(), statement.clone());

        let threads = self.analytics.state.config().target_partitions();
        let mut goes_on = replies.send(Reply::Ready { threads }).await.is_ok();
        while goes_on {
            goes_on = tokio::time::timeout(REPORT_INTERVAL, messages.next()).await.is_err();
            let reads =
                Vec::from_iter(statement.codec.meter.take_reads().into_iter().map(Read::from));
            goes_on &= reads.is_empty() || replies.send(Reply::Reads(reads)).await.is_ok();
        }
        statement.is_over.store(true, Relaxed);
        self.statements.lock().remove(&id);
        (PANICS.load(SeqCst) == panics).then_some(Reply::Done).ok_or_else(panicked)
    }

    fn begin(&self, Begin { source, now, functions, .. }: Begin) -> Result<Statement> {
        let engine = self.open(&source)?;
        let tables: Vec<_> = engine.catalog().tables.values().cloned().collect();
        let mut snapshots = engine.snapshots(&tables, SeqNo::default())?;
        snapshots.iter_mut().for_each(|snapshot| snapshot.now = now);
        let codec = Arc::new(Codec::new(snapshots, Meter::for_worker()));
        Ok(Statement { codec, functions, is_over: Arc::default(), _engine: engine })
    }

    /// Whoever has the fingerprint could read the data anyway. Anyone else gets one answer,
    /// whatever lies at the location.
    fn open(&self, Source { location, fingerprint }: &Source) -> Result<Arc<Engine>> {
        let mut open = self.open.lock();
        if let Some((_, engine)) = open.as_ref().filter(|(known, _)| known == fingerprint) {
            return Ok(engine.clone());
        }
        let problem = match crate::storage::open(location, &self.config) {
            Ok(engine) if engine.fingerprint() == *fingerprint => {
                return Ok(open.insert((*fingerprint, Arc::new(engine))).1.clone());
            }
            Ok(_) => format!("{} has changed since it opened that", location.display()),
            Err(error) => error.to_string(),
        };
        tracing::warn!("could not open a coordinator's data: {}", problem.escape_debug());
        let message = "it does not find the data that the coordinator has open; its log says why";
        Err(Error::new(code::IO, message))
    }
}

/// A plan can name files to read or write, and must find none.
fn without_files(runtime: &RuntimeEnv) -> DataFusionResult<Arc<RuntimeEnv>> {
    let stores = DefaultObjectStoreRegistry::new();
    stores.deregister_store(ObjectStoreUrl::local_filesystem().as_ref())?;
    RuntimeEnvBuilder::from_runtime_env(runtime)
        .with_object_store_registry(Arc::new(stores))
        .build_arc()
}

/// Watches each part of a task that runs by itself. The library needs an exchange to stay on top.
fn watch(task: Plan, is_over: &Arc<AtomicBool>) -> DataFusionResult<Plan> {
    let is_exchange = |plan: &Plan| plan.is::<RepartitionExec>() || plan.is::<BroadcastExec>();
    let task = task.transform_up(|plan| match is_exchange(&plan) {
        true => plan.map_children(|input| Ok(Transformed::yes(watched(input, is_over.clone())))),
        false => Ok(Transformed::no(plan)),
    });
    task.data().map(|task| if is_exchange(&task) { task } else { watched(task, is_over.clone()) })
}

/// Stops when the statement is over, and makes errors fit to travel.
fn watched(input: Plan, is_over: Arc<AtomicBool>) -> Plan {
    Arc::new(Step::new("Watched", input, move |input, partition, task| {
        let (mut input, is_over) =
            (input.execute(partition, task).map_err(protocol::pack)?, is_over.clone());
        let batches = futures::stream::poll_fn(move |context| match is_over.load(Relaxed) {
            true => Poll::Ready(Some(Err(exec_datafusion_err!("the statement is over")))),
            false => input.poll_next_unpin(context).map_err(protocol::pack),
        });
        Ok(batches.boxed())
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_find_no_file_system() {
        let (usual, files) = (RuntimeEnv::default(), ObjectStoreUrl::local_filesystem());
        assert!(usual.object_store(&files).is_ok());
        assert!(without_files(&usual).unwrap().object_store(&files).is_err());
    }
}
