//! What DataFusion's optimizer may not move or drop, since that would change the result.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan, Sort};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

/// More rows than a sort could ever hold.
const ALL_ROWS: usize = usize::MAX >> 16;

pub(super) fn optimizer_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let mut rules = Optimizer::new().rules;
    for rule in rules.iter_mut().filter(|rule| rule.name() == PushDownFilter {}.name()) {
        *rule = Arc::new(FencedPushDown);
    }
    rules
}

/// DataFusion pushes a filter that names no column through anything. But `HAVING random() < 0.5`
/// chooses among groups, not rows, and an aggregate of no rows is still a row.
#[derive(Debug)]
struct FencedPushDown;

fn filtered(conjuncts: Vec<&Expr>, input: LogicalPlan) -> Result<LogicalPlan> {
    Ok(match conjunction(conjuncts.into_iter().cloned()) {
        Some(predicate) => LogicalPlan::Filter(Filter::try_new(predicate, input.into())?),
        None => input,
    })
}

impl OptimizerRule for FencedPushDown {
    fn name(&self) -> &str {
        PushDownFilter {}.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        PushDownFilter {}.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let (mut conjuncts, mut input) = (Vec::new(), &plan);
        while let LogicalPlan::Filter(filter) = input {
            conjuncts.splice(..0, split_conjunction(&filter.predicate));
            input = &filter.input;
        }
        let (kept, pushed): (Vec<_>, _) = conjuncts.into_iter().partition(|conjunct| match input {
            LogicalPlan::Aggregate(_) => conjunct.is_volatile() || !conjunct.any_column_refs(),
            LogicalPlan::Window(_)
            | LogicalPlan::Distinct(_)
            | LogicalPlan::Join(_)
            | LogicalPlan::Unnest(_) => conjunct.is_volatile(),
            _ => false,
        });
        match input {
            LogicalPlan::Join(Join { filter: Some(on), .. }) if on.is_volatile() => {
                Ok(Transformed::no(plan))
            }
            _ if kept.is_empty() => PushDownFilter {}.rewrite(plan, config),
            _ => PushDownFilter {}
                .rewrite(filtered(pushed, input.clone())?, config)?
                .map_data(|below| filtered(kept, below)),
        }
    }
}

/// Gives a limit to the `ORDER BY` of a subquery whose order shows in what an aggregate or a window
/// makes of it. A sort without one would be dropped as needless.
pub(super) fn keep_sorts(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let shows_order = |expr: &Expr| match expr.clone().unalias() {
        Expr::AggregateFunction(call) => {
            let name = call.func.name();
            call.params.order_by.is_empty()
                && matches!(
                    name,
                    "array_agg" | "string_agg" | "first_value" | "last_value" | "nth_value"
                )
        }
        Expr::WindowFunction(call) => {
            call.params.order_by.is_empty() && call.params.partition_by.is_empty()
        }
        _ => false,
    };
    match &plan {
        LogicalPlan::Aggregate(node) if node.aggr_expr.iter().any(shows_order) => {
            plan.map_children(keep_sort)
        }
        LogicalPlan::Window(node) if node.window_expr.iter().any(shows_order) => {
            plan.map_children(keep_sort)
        }
        _ => Ok(Transformed::no(plan)),
    }
}

fn keep_sort(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Sort(sort @ Sort { fetch: None, .. }) => {
            Ok(Transformed::yes(LogicalPlan::Sort(Sort { fetch: Some(ALL_ROWS), ..sort })))
        }
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => {
            plan.map_children(keep_sort)
        }
        _ => Ok(Transformed::no(plan)),
    }
}
