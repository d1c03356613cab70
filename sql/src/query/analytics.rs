//! DataFusion as Barrow sets it up, on threads of its own so that it never stalls a key lookup.

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use tokio::runtime::{Builder, Handle, Runtime};

use super::{checked, collections, fences, floats, grouping, memory, times};
use crate::error::{Error, Result, code};
use crate::guard::THREAD_STACK_BYTES;
use crate::settings::Config;

pub(crate) struct Analytics {
    pub(super) state: SessionState,
    pub(super) threads: Threads,
    #[cfg(feature = "workers")]
    pub(super) cluster: std::sync::OnceLock<Arc<super::workers::Cluster>>,
}

/// A Tokio runtime that can be dropped anywhere.
pub(crate) struct Threads {
    pub handle: Handle,
    runtime: Option<Runtime>,
}

impl Analytics {
    pub fn start(config: &Config) -> Result<Self> {
        let mut options = SessionConfig::new().with_create_default_catalog_and_schema(false);
        options.options_mut().execution.target_partitions = config.engine.query_threads;
        // Scans split themselves in key order, which dealing batches round would lose.
        options.options_mut().optimizer.enable_round_robin_repartition = false;
        // That filter overlooks computed arguments, so pruning by it could lose their extremes.
        options.options_mut().optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        // The order of a subquery shows in a `LIMIT` or an aggregate of it.
        options.options_mut().sql_parser.enable_subquery_sort_elimination = false;
        let mut builder = SessionStateBuilder::new_with_default_features()
            .with_config(options)
            .with_optimizer_rules(fences::optimizer_rules())
            .with_analyzer_rule(Arc::new(floats::SqlFloats))
            .with_analyzer_rule(Arc::new(checked::CheckedArithmetic))
            .with_physical_optimizer_rule(Arc::new(grouping::QuickGrouping));
        let planners = builder.expr_planners().get_or_insert_default();
        planners.insert(0, Arc::new(collections::Planner));
        planners.insert(0, Arc::new(times::Planner));
        planners.insert(0, Arc::new(checked::Planner));

        let threads = Threads::start("barrow-query", |threads| {
            threads
                .thread_stack_size(THREAD_STACK_BYTES)
                .on_thread_start(barrow_engine::yield_to_requests)
                .enable_time()
        })?;
        Ok(Self {
            state: memory::limit(builder, config.engine.query_memory_bytes())?.build(),
            threads,
            #[cfg(feature = "workers")]
            cluster: Default::default(),
        })
    }
}

impl Threads {
    pub fn start(name: &str, set_up: impl FnOnce(&mut Builder) -> &mut Builder) -> Result<Self> {
        let runtime = set_up(Builder::new_multi_thread().thread_name(name)).build();
        let runtime = runtime.map_err(|error| {
            Error::new(code::INSUFFICIENT_RESOURCES, format!("could not start threads: {error}"))
        })?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for Threads {
    /// A plain drop would wait, which panics inside the caller's own runtime.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
