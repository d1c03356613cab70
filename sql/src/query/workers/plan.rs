//! Planning a query for workers. What cannot be sent to them unchanged runs on the coordinator.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::{Partitioning, PlanProperties};
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExec, DistributedExt,
    NetworkCoalesceExec, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
    SessionStateBuilderExt,
};
use futures::StreamExt;
use http::{HeaderMap, HeaderValue};

use super::cluster::Cluster;
use super::codec::Codec;
use super::gather::{Gather, Placement};
use super::protocol::{Begin, STATEMENT_HEADER};
use super::routes::Routes;
use super::travel;
use crate::query::grouping::QuickGrouping;
use crate::query::scan::ScanExec;
use crate::query::step::{Plan, Step};
use crate::query::{Context, key_order, optimize, physical_plan};

/// For each stream of rows between two processes.
const BUFFER_BYTES: usize = 4 << 20;

impl Cluster {
    /// Returns the plan and the state to run it in, or nothing if it is one for the coordinator.
    pub(in crate::query) fn plan(
        self: &Arc<Self>,
        unoptimized: &LogicalPlan,
        optimized: &LogicalPlan,
        state: &SessionState,
    ) -> Result<Option<(Plan, SessionState)>> {
        let (context, in_key_order) =
            (Context::of(state), key_order::follows_scan_order(optimized));
        let Some(now) = context.snapshots.first().map(|snapshot| snapshot.now) else {
            return Ok(None);
        };
        // A limit that is met in key order stops the count, so the scan must be one.
        let has_limit = optimized.exists(|plan| Ok(matches!(plan, LogicalPlan::Limit(_))))?;
        if in_key_order && has_limit || !suits_stages(optimized, in_key_order)? {
            return Ok(None);
        }

        let (snapshots, meter) = (context.snapshots.clone(), context.meter.clone());
        let codec = Arc::new(Codec::new(snapshots, meter));
        let mut begin = Begin::new(&self.source, now);
        let placement = Placement { cluster: self.clone(), ready: Arc::default() };
        let state = self.state(state, &codec, &begin, &placement, in_key_order)?;
        let stages = match scalar_subqueries(optimized)?.is_empty() {
            true => physical_plan(optimized, &state),
            false => optimize(unoptimized, &state).and_then(|plan| physical_plan(&plan, &state)),
        };
        let Some(stages) = stages.ok().filter(|stages| stages.is::<DistributedExec>()) else {
            return Ok(None);
        };
        let Ok(Some(functions)) = travel::rehearse(&stages, &codec, &state) else {
            return Ok(None);
        };
        begin.functions = functions;
        Ok(Some((Gather { cluster: self.clone(), codec, begin, placement }.above(stages), state)))
    }

    fn state(
        &self,
        local: &SessionState,
        codec: &Arc<Codec>,
        begin: &Begin,
        placement: &Placement,
        in_key_order: bool,
    ) -> Result<SessionState> {
        // With one task, the library would keep the work here. With one partition, DataFusion would
        // leave out the nodes that combine partitions, which are where stages meet.
        let (tasks, partitions) = (self.members.len().max(2), self.threads().max(2));
        let mut builder = SessionStateBuilder::new_from_existing(local.clone());
        let config = builder.config().get_or_insert_default();
        config.options_mut().execution.target_partitions =
            if in_key_order { 1 } else { partitions };
        // Workers apply it to what they receive.
        let rules =
            local.physical_optimizers().iter().filter(|it| it.name() != QuickGrouping.name());
        let in_order = in_key_order.then(|| Arc::new(InKeyOrder { tasks }) as _);
        let statement = HeaderValue::from_str(&begin.statement).expect("it is a number");
        let builder = builder
            .with_physical_optimizer_rules(rules.cloned().chain(in_order).collect())
            .with_distributed_planner()
            .with_distributed_user_codec_arc(codec.clone())
            .with_distributed_channel_resolver(Routes(self.transport.clone()))
            .with_distributed_route_tasks_handler(placement.clone())
            .with_distributed_desired_task_count_handler(move |leaf: DesiredTaskCountEvent| {
                let scan = leaf.plan.downcast_ref::<ScanExec>().filter(|it| it.partitions() > 1);
                scan.map(|_| Ok(DesiredTaskCountEventResponse::desired(tasks)))
            })
            .with_distributed_scale_up_leaf_node_handler(|leaf: ScaleUpLeafNodeEvent| {
                let scan = leaf.plan.downcast_ref::<ScanExec>().filter(|_| leaf.task_count > 1)?;
                let mut spec = scan.spec.clone();
                spec.splits_max = leaf.task_count * scan.partitions();
                let shared = ScanExec::with_partitions(spec, scan.partitions());
                Some(Ok(ScaleUpLeafNodeEventResponse::new(Arc::new(shared))))
            })
            .with_distributed_max_tasks_per_stage(tasks)?
            .with_distributed_metrics_collection(false)?
            .with_distributed_compression(None)?
            .with_distributed_worker_connection_buffer_budget_bytes(BUFFER_BYTES)?
            .with_distributed_passthrough_headers(HeaderMap::from_iter([(
                http::HeaderName::from_static(STATEMENT_HEADER),
                statement,
            )]))?;
        let mut state = builder.build();
        *state.execution_props_mut() = local.execution_props().clone();
        Ok(state)
    }
}

fn scalar_subqueries(plan: &LogicalPlan) -> Result<Vec<Arc<LogicalPlan>>> {
    let mut found = Vec::new();
    plan.apply_with_subqueries(|plan| {
        plan.apply_expressions(|expr| {
            expr.apply(|expr| {
                if let Expr::ScalarSubquery(subquery) = expr {
                    found.push(subquery.subquery.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found)
}

/// A stage runs once, so it cannot recurse. And stages share no values, so a scalar subquery
/// becomes a join, which loses the order, would not fail on a second row, and reads a repeat again.
fn suits_stages(plan: &LogicalPlan, in_key_order: bool) -> Result<bool> {
    let recurses = plan.apply_with_subqueries(|plan| {
        let recurses = matches!(plan, LogicalPlan::RecursiveQuery(_));
        Ok(if recurses { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })? == TreeNodeRecursion::Stop;
    let subqueries = scalar_subqueries(plan)?;
    let can_be_joined = |(index, subquery): (usize, &Arc<LogicalPlan>)| {
        !in_key_order
            && subquery.max_rows().is_some_and(|rows| rows <= 1)
            && !subqueries[..index].contains(subquery)
    };
    Ok(!recurses && subqueries.iter().enumerate().all(can_be_joined))
}

/// Gives each task a stretch of the plan's one scan, and returns their rows in turn.
#[derive(Debug)]
struct InKeyOrder {
    tasks: usize,
}

impl PhysicalOptimizerRule for InKeyOrder {
    fn name(&self) -> &str {
        "in_key_order"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let can_split = |plan: &Plan| {
            let spec = plan.downcast_ref::<ScanExec>().map(|scan| &scan.spec);
            Ok(spec.is_some_and(|spec| spec.limit.is_none() && spec.scans(2).len() > 1))
        };
        if !plan.exists(can_split)? {
            return Ok(plan);
        }
        let (own, tasks) = (plan.properties().clone(), self.tasks);
        let stage = Arc::new(NetworkCoalesceExec::try_new(plan.clone(), tasks, 1)?);
        let mut in_turn = Step::new("In key order", stage, move |stage, _, context| {
            let begun = |task| stage.execute(task, context.clone()).map(|it| spawn_buffered(it, 1));
            let stretches = (0..tasks).map(begun).collect::<Result<Vec<_>>>()?;
            Ok(futures::stream::iter(stretches).flatten().boxed())
        });
        in_turn.properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(plan.schema()),
            Partitioning::UnknownPartitioning(1),
            own.emission_type,
            own.boundedness,
        ));
        Ok(Arc::new(in_turn))
    }
}
