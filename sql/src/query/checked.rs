//! Arithmetic that fails on overflow and on division by zero, where DataFusion's own goes on.

use arrow::array::{Array, ArrayRef, AsArray, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum::apply;
use sqlparser::ast::BinaryOperator;

use super::extremes::own_extreme;
use super::sum::checked_sum;
use super::{decimals, rewrite_expressions};

/// In arithmetic with an `int`, a whole number is one too if it fits, and so is the result.
#[derive(Debug)]
pub(super) struct Planner;

impl ExprPlanner for Planner {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Divide, Minus, Modulo, Multiply, Plus};
        let narrowed = |side: &Expr| match side.as_literal()? {
            ScalarValue::Int64(Some(value)) => i32::try_from(*value).ok().map(lit),
            _ => None,
        };
        let is_int = |side: &Expr| {
            narrowed(side).is_some()
                || matches!(
                    side.get_type(schema),
                    Ok(DataType::Int8 | DataType::Int16 | DataType::Int32)
                )
        };
        if matches!(expr.op, Plus | Minus | Multiply | Divide | Modulo)
            && (narrowed(&expr.left).is_some() || narrowed(&expr.right).is_some())
            && is_int(&expr.left)
            && is_int(&expr.right)
        {
            expr.left = narrowed(&expr.left).unwrap_or(expr.left);
            expr.right = narrowed(&expr.right).unwrap_or(expr.right);
        }
        Ok(PlannerResult::Original(expr))
    }
}

/// Runs after type coercion, when both sides of an operator have one type.
#[derive(Debug)]
pub(super) struct CheckedArithmetic;

impl AnalyzerRule for CheckedArithmetic {
    fn name(&self) -> &str {
        "checked_arithmetic"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            let has_groups =
                matches!(&plan, LogicalPlan::Aggregate(node) if !node.group_expr.is_empty());
            rewrite_expressions(plan, |expr, schema| {
                let is_integer = |expr: &Expr| {
                    expr.get_type(schema).is_ok_and(|data_type| data_type.is_integer())
                };
                Ok(match expr {
                    Expr::BinaryExpr(BinaryExpr {
                        left,
                        op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
                        right,
                    }) if is_integer(&right)
                        && (Checked::of(&left).is_some() || is_integer(&left)) =>
                    {
                        Transformed::yes(Checked::chain(*left, op, *right))
                    }
                    Expr::AggregateFunction(AggregateFunction { func, params })
                        if func.name() == "sum"
                            && !params.distinct
                            && params
                                .args
                                .iter()
                                .all(|arg| arg.get_type(schema).ok() == Some(DataType::Int64)) =>
                    {
                        Transformed::yes(Expr::AggregateFunction(AggregateFunction {
                            func: checked_sum(),
                            params,
                        }))
                    }
                    Expr::BinaryExpr(BinaryExpr { left, op: op @ Operator::Divide, right })
                        if right
                            .get_type(schema)
                            .is_ok_and(|data_type| data_type.is_floating()) =>
                    {
                        Transformed::yes(Checked::chain(*left, op, *right))
                    }
                    Expr::AggregateFunction(AggregateFunction { func, params })
                        if matches!(func.name(), "min" | "max")
                            && let data_type = params.args[0].get_type(schema)?
                            && (data_type.is_floating()
                                || data_type == DataType::Int64 && !has_groups) =>
                    {
                        let func = own_extreme(func);
                        Transformed::yes(Expr::AggregateFunction(AggregateFunction {
                            func,
                            params,
                        }))
                    }
                    Expr::Negative(operand) if is_integer(&operand) => {
                        let zero = lit(ScalarValue::new_zero(&operand.get_type(schema)?)?);
                        Transformed::yes(Checked::chain(zero, Operator::Minus, *operand))
                    }
                    Expr::Cast(cast)
                        if let Some(exact) = decimals::cast_from_float(&cast, schema) =>
                    {
                        Transformed::yes(exact)
                    }
                    other => Transformed::no(other),
                })
            })
        });
        rewritten.data()
    }
}

/// Applies its operators from left to right. Planning nested calls would take cubic time.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Checked {
    name: String,
    operators: Vec<Operator>,
    signature: Signature,
}

impl Checked {
    fn of(expr: &Expr) -> Option<&Self> {
        let Expr::ScalarFunction(call) = expr else { return None };
        call.func.inner().downcast_ref()
    }

    fn chain(left: Expr, operator: Operator, right: Expr) -> Expr {
        let mut operators =
            Self::of(&left).map(|earlier| earlier.operators.clone()).unwrap_or_default();
        let mut operands = match left {
            Expr::ScalarFunction(call) if !operators.is_empty() => call.args,
            left => vec![left],
        };
        operators.push(operator);
        operands.push(right);
        Self::function(operators).call(operands)
    }

    pub fn function(operators: Vec<Operator>) -> ScalarUDF {
        let name = operators
            .iter()
            .fold("checked".to_owned(), |name, operator| format!("{name}{operator}"));
        ScalarUDF::new_from_impl(Self {
            name,
            operators,
            signature: Signature::variadic_any(Volatility::Immutable),
        })
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.operators.iter().zip(&call.args[1..]).try_fold(
            call.args[0].clone(),
            |left, (operator, right)| match operator {
                Operator::Plus => apply(&left, right, numeric::add),
                Operator::Minus => apply(&left, right, numeric::sub),
                Operator::Multiply => apply(&left, right, numeric::mul),
                _ => apply(&left, right, divide_floats),
            },
        )
    }
}

fn divide_floats(dividend: &dyn Datum, divisor: &dyn Datum) -> Result<ArrayRef, ArrowError> {
    let quotients = numeric::div(dividend, divisor)?;
    let (divisors, is_scalar) = divisor.get();
    let divisors = arrow::compute::cast(divisors, &DataType::Float64)?;
    let divisors = divisors.as_primitive::<Float64Type>().values();
    let divides_by_zero =
        |row| quotients.is_valid(row) && divisors[if is_scalar { 0 } else { row }] == 0.0;
    if divisors.contains(&0.0) && (0..quotients.len()).any(divides_by_zero) {
        Err(ArrowError::DivideByZero)
    } else {
        Ok(quotients)
    }
}
