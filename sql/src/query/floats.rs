//! In SQL the two zeros are one value, and so are all NaNs, which lie above every number. Most of
//! DataFusion goes by their bits, and a NaN that is computed has its sign set.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use barrow_engine::Role;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarUDF, Volatility, create_udf,
};
use datafusion::optimizer::AnalyzerRule;

use super::frames::without_subtracting;
use super::literals::is_comparison;
use super::provider::Provider;
use super::rewrite_expressions;

/// A function that gives each value in one form. It is made once, so that all its calls are equal.
pub(super) fn canonical(data_type: DataType) -> Arc<ScalarUDF> {
    static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; 2]> = LazyLock::new(|| {
        [DataType::Float32, DataType::Float64].map(|of| define_canonical(of).into())
    });
    FUNCTIONS[usize::from(data_type == DataType::Float64)].clone()
}

/// Adding zero takes the sign off a zero.
fn define_canonical(data_type: DataType) -> ScalarUDF {
    let convert = |arguments: &[ColumnarValue]| {
        let values = &ColumnarValue::values_to_arrays(arguments)?[0];
        let converted: ArrayRef = match values.as_primitive_opt::<Float32Type>() {
            Some(reals) => Arc::new(
                reals.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }),
            ),
            None => Arc::new(
                values
                    .as_primitive::<Float64Type>()
                    .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }),
            ),
        };
        Ok(converted.into())
    };
    let name = format!("canonical_{data_type}").to_lowercase();
    create_udf(&name, vec![data_type.clone()], data_type, Volatility::Immutable, Arc::new(convert))
}

/// Each rules out more forms than the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Origin {
    Computed,
    /// It has one NaN.
    Stored,
    /// And one zero.
    Key,
}

fn origin_of(expr: &Expr, inputs: &[&LogicalPlan]) -> Origin {
    let found = match expr {
        Expr::Alias(alias) => return origin_of(&alias.expr, inputs),
        Expr::Cast(cast) => return origin_of(&cast.expr, inputs),
        Expr::Column(column) => inputs.iter().find_map(|input| origin_in(input, column)),
        _ => None,
    };
    found.unwrap_or(Origin::Computed)
}

fn origin_in(plan: &LogicalPlan, column: &Column) -> Option<Origin> {
    let index = plan.schema().maybe_index_of_column(column)?;
    Some(match plan {
        LogicalPlan::TableScan(scan) => {
            let schema = Provider::of(scan)?.table.schema.clone();
            let is_key =
                matches!(schema.columns[schema.position(&column.name)?].role, Role::Key(_));
            if is_key { Origin::Key } else { Origin::Stored }
        }
        LogicalPlan::SubqueryAlias(alias) => {
            origin_in(&alias.input, &alias.input.schema().qualified_field(index).into())?
        }
        LogicalPlan::Projection(node) => origin_of(&node.expr[index], &[&node.input]),
        LogicalPlan::Filter(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_) => origin_of(&Expr::Column(column.clone()), &plan.inputs()),
        _ => Origin::Computed,
    })
}

/// Runs after type coercion. A column is left bare where it can be, for the scan to prune by.
#[derive(Debug)]
pub(super) struct SqlFloats;

impl AnalyzerRule for SqlFloats {
    fn name(&self) -> &str {
        "sql_floats"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(rewrite_node).data()
    }
}

fn rewrite_node(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (schema, node) = (merge_schema(&plan.inputs()), plan.clone());
    let inputs = node.inputs();
    // Returns whether it changed the operand, which it does unless that has the `needed` origin.
    let conform = |operand: &mut Expr, needed: Origin| match operand.get_type(&schema) {
        Ok(data_type @ (DataType::Float32 | DataType::Float64))
            if origin_of(operand, &inputs) < needed =>
        {
            *operand = canonical(data_type).call(vec![std::mem::take(operand)]);
            true
        }
        _ => false,
    };
    let conform_all = |operands: &mut dyn Iterator<Item = &mut Expr>, needed| {
        operands.fold(false, |changed, operand| conform(operand, needed) | changed)
    };
    if let LogicalPlan::Sort(sort) = &mut plan
        && let Some((last, earlier)) = sort.expr.split_last_mut()
        && conform(&mut last.expr, Origin::Stored)
            | conform_all(&mut earlier.iter_mut().map(|sort| &mut sort.expr), Origin::Key)
    {
        return rewrite_operands(plan, &conform_all).map(|it| Transformed::yes(it.data));
    }
    rewrite_operands(plan, &conform_all)
}

type Conform<'a> = &'a dyn Fn(&mut dyn Iterator<Item = &mut Expr>, Origin) -> bool;

fn rewrite_operands(plan: LogicalPlan, conform: Conform) -> Result<Transformed<LogicalPlan>> {
    rewrite_expressions(plan, |mut expr, schema| {
        let is_float =
            matches!(expr, Expr::WindowFunction(_)) && expr.get_type(schema)?.is_floating();
        let changed = match &mut expr {
            // Comparisons know of the zeros.
            Expr::BinaryExpr(binary) if is_comparison(binary.op) => {
                conform(&mut [&mut *binary.left, &mut binary.right].into_iter(), Origin::Stored)
            }
            Expr::InList(list) => {
                conform(&mut list.list.iter_mut().chain([&mut *list.expr]), Origin::Key)
            }
            Expr::ScalarFunction(call) if matches!(call.name(), "least" | "greatest") => {
                conform(&mut call.args.iter_mut(), Origin::Stored)
            }
            Expr::AggregateFunction(call) => {
                let takes_values =
                    call.params.distinct || matches!(call.func.name(), "min" | "max");
                let needed = if call.params.distinct { Origin::Key } else { Origin::Stored };
                let arguments = call.params.args.iter_mut().filter(|_| takes_values);
                conform(
                    &mut arguments
                        .chain(call.params.order_by.iter_mut().map(|sort| &mut sort.expr)),
                    needed,
                )
            }
            Expr::WindowFunction(call) => {
                let mut changed = false;
                if let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
                    && let Some(framed) =
                        without_subtracting(function).filter(|_| is_float && !call.params.distinct)
                {
                    (*function, changed) = (framed, true);
                }
                let order = call.params.order_by.iter_mut().map(|sort| &mut sort.expr);
                conform(&mut call.params.partition_by.iter_mut().chain(order), Origin::Key)
                    | changed
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, changed))
    })
}
