//! Holds queries to their part of `memory_limit`.
//!
//! DataFusion counts what its sorts, joins and groupings keep, in a pool. It does not count what
//! a window keeps, or what one call of a function makes, so those are counted here.

mod frames;
mod functions;
mod pool;
mod sizes;
mod spill;
mod steps;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Result, resources_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

#[cfg(feature = "workers")]
pub(super) use self::functions::is_limited;
pub(super) use self::steps::count_in;
use super::rewrite_expressions;

const RESULT_BYTES_MIN: usize = 32 << 20;

/// The most that one function may return for one batch of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Room(usize);

impl Room {
    fn check(self, function: &str, bytes: usize) -> Result<()> {
        if bytes <= self.0 {
            return Ok(());
        }
        resources_err!("The results of {function} would take more than {} MiB.", self.0 >> 20)
    }
}

/// Comes after all other analyzer rules, which look for functions as they were written.
pub(super) fn limit(mut state: SessionStateBuilder, bytes: usize) -> Result<SessionStateBuilder> {
    let execution = &mut state.config().get_or_insert_default().options_mut().execution;
    // Each partition of a sort sets this much aside, which could leave it nothing to sort in.
    execution.sort_spill_reservation_bytes = execution.sort_spill_reservation_bytes.min(bytes / 16);
    // A repartition that spills can wait for ever on a file that is left open for more, while its
    // next batch is in another. So each batch gets a file.
    execution.max_spill_file_size_bytes = "1".parse()?;

    let room = Room(bytes.max(RESULT_BYTES_MIN));
    let scalars = state.scalar_functions().get_or_insert_default();
    scalars.push(functions::concatenation());
    for function in scalars {
        *function = functions::limited(function, room).unwrap_or_else(|| function.clone());
    }
    let disk = DiskManagerBuilder::default().with_temp_file_factory(spill::Files::new());
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(pool::Pool::new(bytes)))
        .with_disk_manager_builder(disk);
    Ok(state.with_runtime_env(runtime.build_arc()?).with_analyzer_rule(Arc::new(room)))
}

/// For what a query does not call by name: operators, and aggregates over a window.
impl AnalyzerRule for Room {
    fn name(&self) -> &str {
        "limited_results"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewrite = |expr| match expr {
            Expr::WindowFunction(window) => frames::limit(window, *self),
            expr => functions::limit(expr, *self),
        };
        let rewrite = |expr, _: &_| Ok::<Transformed<Expr>, _>(rewrite(expr));
        plan.transform_up_with_subqueries(|plan| rewrite_expressions(plan, rewrite)).data()
    }
}
