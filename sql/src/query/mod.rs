//! Everything that the direct path cannot answer goes through DataFusion.

mod analytics;
mod cell_properties;
mod checked;
mod collections;
mod comparison;
mod complexity;
mod decimals;
mod errors;
mod extremes;
mod fences;
mod floats;
mod formula;
mod frames;
mod functions;
mod grouping;
mod key_order;
mod literals;
mod memory;
pub(crate) mod names;
mod nulls;
mod ordering;
mod parameters;
mod per_partition;
pub(crate) mod provider;
mod pruning;
mod pushdown;
mod refusals;
mod registered;
mod resolver;
mod restate;
mod running;
mod scan;
pub(crate) mod sql_tree;
mod step;
mod sum;
mod system_views;
mod ties;
mod times;
mod totals;
mod using;
#[cfg(feature = "workers")]
pub(crate) mod workers;
mod yielding;

use std::sync::Arc;

use arrow::datatypes::{Field, Schema as ArrowSchema, SchemaRef};
use barrow_engine::replication::Peers;
use barrow_engine::{ColumnType, Counts, ScalarType, SeqNo, Snapshot, Table};
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result as DataFusionResult};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::sql::planner::{ParserOptions, PlannerContext, SqlToRel};
use sqlparser::ast;

pub(crate) use analytics::{Analytics, Threads};
pub(crate) use collections::contained_type;
pub(crate) use errors::translate_error;
pub(crate) use formula::Formula;
pub use registered::TableProvider;
pub(crate) use running::{Physical, Running};
pub(crate) use system_views::system_view_schemas;
pub(crate) use totals::Totals;

use self::names::ResultNames;
use self::provider::Provider;
use self::resolver::Resolver;
use self::step::Plan;
#[cfg(feature = "workers")]
use self::workers::task_number;
use crate::binder::{Binder, parameter_index};
use crate::error::Result;
use crate::execution::Execution;
use crate::meter::Meter;
use crate::scope::Scope;
use crate::statistics::Statistics;
use crate::value::{Value, canonical_type};

/// A logical plan, not yet optimized, since that depends on the parameters and the time.
pub(crate) struct Query {
    plan: LogicalPlan,
    pub schema: SchemaRef,
    parameter_types: Vec<ColumnType>,
    tables: Vec<Arc<Table>>,
}

/// What the scans of one execution share.
struct Context {
    snapshots: Vec<Snapshot>,
    meter: Arc<Meter>,
    last_counts: (Counts, Counts),
    statistics: Statistics,
    peers: Option<Arc<dyn Peers>>,
}

impl Context {
    fn of(state: &dyn Session) -> Arc<Self> {
        state.config().get_extension().expect("instantiate sets the context")
    }

    fn snapshot(&self, table: &Arc<Table>) -> &Snapshot {
        self.snapshots
            .iter()
            .find(|snapshot| Arc::ptr_eq(&snapshot.table, table))
            .expect("the resolver noted every table")
    }
}

/// Rewrites one node's expressions from the leaves up, and keeps their names, by which the nodes
/// above refer to them.
fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> DataFusionResult<Transformed<Expr>>,
) -> DataFusionResult<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    plan.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(|expr| rewrite(expr, &schema))?.update_data(|expr| name.restore(expr)))
    })
}

fn optimize(plan: &LogicalPlan, state: &SessionState) -> DataFusionResult<LogicalPlan> {
    let plan = key_order::remove_sorts(state.optimize(plan)?)?;
    grouping::join::aggregate_first(plan, &Context::of(state))
}

fn physical_plan(plan: &LogicalPlan, state: &SessionState) -> DataFusionResult<Plan> {
    futures::executor::block_on(state.query_planner().create_physical_plan(plan, state))
}

#[cfg(not(feature = "workers"))]
fn task_number(_: &Arc<datafusion::execution::TaskContext>) -> usize {
    0
}

impl Query {
    pub fn plan(
        mut query: Box<ast::Query>,
        analytics: &Analytics,
        scope: &Scope,
        binder: &mut Binder,
    ) -> Result<Self> {
        let names = ResultNames::of(&query);
        complexity::check(&query)?;
        refusals::check_syntax(&query)?;
        let resolver = Resolver { state: &analytics.state, scope, tables: Default::default() };
        ties::break_by_key(&mut query, &resolver);
        per_partition::restate(&mut query, &resolver)?;
        names::alias_select_items(&mut query)?;
        restate::prepare(&mut query, binder)?;
        using::write_out_merged(&mut query, &resolver)?;

        let planner =
            SqlToRel::new_with_options(&resolver, ParserOptions::new().with_collect_spans(true));
        let plan_with = |types: &[Option<ColumnType>]| {
            let fields = types
                .iter()
                .map(|known| known.as_ref().map(|known| Field::new("", known.arrow(), true).into()))
                .collect();
            planner.sql_statement_to_plan_with_context(
                ast::Statement::Query(query.clone()),
                &mut PlannerContext::new().with_prepare_param_data_types(fields),
            )
        };

        if binder.parameter_types.contains(&None)
            && let Ok(plan) = plan_with(&binder.parameter_types)
        {
            parameters::infer(&plan, binder)?;
        }
        let text = ColumnType::Scalar(ScalarType::Text);
        let parameter_types: Vec<_> = binder
            .parameter_types
            .iter()
            .map(|known| known.as_ref().unwrap_or(&text).clone())
            .collect();
        let plan = cell_properties::resolve(plan_with(
            &parameter_types.iter().cloned().map(Some).collect::<Vec<_>>(),
        )?)?;

        let tables = resolver.tables.take().into_values().collect();
        let mut query =
            Self { plan, schema: Arc::new(ArrowSchema::empty()), parameter_types, tables };
        // Only type coercion tells the true types of the result.
        let unknowns = vec![Value::Null; query.parameter_types.len()];
        let analyzed = analytics.state.analyzer().execute_and_check(
            query.rewritten(Some(&unknowns))?,
            analytics.state.config_options(),
            |_, _| {},
        )?;
        let fields = analyzed.schema().fields();
        let result_field = |(index, field): (usize, &Arc<Field>)| {
            Field::new(
                names.get(index, fields.len()).unwrap_or(names::without_suffix(field.name())),
                canonical_type(field.data_type()),
                true,
            )
        };
        query.schema = Arc::new(ArrowSchema::new(
            fields.iter().enumerate().map(result_field).collect::<Vec<_>>(),
        ));
        Ok(query)
    }

    pub fn reads(&self, table: &Arc<Table>) -> bool {
        self.tables.iter().any(|read| Arc::ptr_eq(read, table))
    }

    /// Whether it reads the rows of any table, and not only system views.
    pub fn scans_tables(&self) -> bool {
        let stop_at_table = |plan: &LogicalPlan| {
            Ok(match plan {
                LogicalPlan::TableScan(scan) if Provider::of(scan).is_some() => {
                    TreeNodeRecursion::Stop
                }
                _ => TreeNodeRecursion::Continue,
            })
        };
        !matches!(self.plan.apply_with_subqueries(stop_at_table), Ok(TreeNodeRecursion::Continue))
    }

    /// For the query of a write.
    pub fn row_by_row(self) -> Result<Self> {
        refusals::check_row_by_row(&self.plan).map(|()| self)
    }

    /// The plan with Barrow's meanings, and with the parameters' values if they are known.
    fn rewritten(&self, parameters: Option<&[Value]>) -> Result<LogicalPlan> {
        let rewritten = self.plan.clone().transform_up_with_subqueries(|plan| {
            rewrite_expressions(plan, |expr, schema| match expr {
                Expr::Placeholder(ref placeholder) if let Some(parameters) = parameters => {
                    let index = parameter_index(&placeholder.id)?;
                    let value = parameters[index].to_scalar(&self.parameter_types[index]);
                    Ok(Transformed::yes(lit(value.map_err(|error| {
                        error.within(format_args!("parameter {}", placeholder.id))
                    })?)))
                }
                _ if let Some(slice) = collections::mark_frozen_slice(&expr, &self.tables) => {
                    Ok(Transformed::yes(slice))
                }
                expr => literals::rewrite(expr, schema),
            })?
            .transform_data(ordering::rewrite_sorts)?
            .transform_data(fences::keep_sorts)?
            .transform_data(nulls::keep_unknowns)?
            .map_data(LogicalPlan::recompute_schema)
        });
        Ok(rewritten.data()?)
    }

    /// Plans one execution, on a snapshot that includes commit `seq`.
    pub fn instantiate(&self, execution: &Execution, seq: SeqNo) -> Result<Physical> {
        let engine = execution.engine();
        let snapshots = execution.snapshots(&self.tables, seq)?;
        let pins = snapshots.iter().filter_map(Snapshot::pin).collect();
        let context = Context {
            snapshots,
            meter: execution.meter.clone(),
            last_counts: execution.last_counts(),
            statistics: execution.shared.statistics.clone(),
            peers: engine.peers(),
        };

        let analytics = execution.shared.analytics()?;
        let mut state: SessionState = analytics.state.clone();
        state.config_mut().set_extension(Arc::new(context));
        state.mark_start_execution();
        state.execution_props_mut().query_execution_start_time =
            chrono::DateTime::from_timestamp_micros(execution.inputs(engine.now()).now.0);

        let plan = self.rewritten(Some(execution.parameters))?;
        let unoptimized = crate::pg_catalog::analytics::attach(plan, execution)?;
        let plan = optimize(&unoptimized, &state)?;
        #[cfg(feature = "workers")]
        if let Some(cluster) = analytics.cluster.get()
            && let Some((plan, state)) = cluster.plan(&unoptimized, &plan, &state)?
        {
            return Ok(Physical { plan, task_context: state.task_ctx(), pins });
        }
        if key_order::follows_scan_order(&plan)
            || provider::reads_little(&plan, &Context::of(&state))?
        {
            state.config_mut().options_mut().execution.target_partitions = 1;
        }
        Ok(Physical { plan: physical_plan(&plan, &state)?, task_context: state.task_ctx(), pins })
    }
}
