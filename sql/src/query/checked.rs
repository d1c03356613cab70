//! Integer arithmetic that fails on overflow, where DataFusion's own wraps round in silence.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Int64Array};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type};
use arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, BinaryExpr, ColumnarValue, EmitTo, Expr,
    ExprSchemable, GroupsAccumulator, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum::apply;

use super::rewrite_expressions;

/// Runs after type coercion, when both sides of an operator have one type.
#[derive(Debug)]
pub(super) struct CheckedArithmetic;

impl AnalyzerRule for CheckedArithmetic {
    fn name(&self) -> &str {
        "checked_arithmetic"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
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
                            func: sum(),
                            params,
                        }))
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
struct Checked {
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
        let name = operators
            .iter()
            .fold("checked".to_owned(), |name, operator| format!("{name}{operator}"));
        ScalarUDF::new_from_impl(Self {
            name,
            operators,
            signature: Signature::variadic_any(Volatility::Immutable),
        })
        .call(operands)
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
                _ => apply(&left, right, numeric::mul),
            },
        )
    }
}

/// `sum` of 64-bit integers. It adds in 128 bits, so only a final total can be out of range.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Sum(Signature);

const PARTIAL_SUM: DataType = DataType::Decimal128(38, 0);

pub(super) fn sum() -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::new_from_impl(Sum(Signature::exact(
        vec![DataType::Int64],
        Volatility::Immutable,
    ))))
}

impl AggregateUDFImpl for Sum {
    fn name(&self) -> &str {
        "checked_sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(format!("{}[sum]", args.name), PARTIAL_SUM, true).into()])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Total(None)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Totals::default()))
    }

    fn order_sensitivity(&self) -> datafusion::logical_expr::utils::AggregateOrderSensitivity {
        datafusion::logical_expr::utils::AggregateOrderSensitivity::Insensitive
    }
}

fn narrow(total: i128) -> Result<i64> {
    let overflow = |_| {
        ArrowError::ArithmeticOverflow(format!(
            "The sum {total} is beyond bigint; cast to decimal first."
        ))
        .into()
    };
    i64::try_from(total).map_err(overflow)
}

#[derive(Debug)]
struct Total(Option<i128>);

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = values[0].as_primitive::<Int64Type>();
        let sum: i128 = match values.null_count() {
            nulls if nulls == values.len() => return Ok(()),
            0 => {
                // The halves cannot overflow within a batch, and add up in vector registers.
                let halves = |(high, low): (i64, i64), value: &i64| {
                    (high + (value >> 32), low + (value & 0xffff_ffff))
                };
                let (high, low) = values.values().iter().fold((0, 0), halves);
                (i128::from(high) << 32) + i128::from(low)
            }
            _ => values.iter().flatten().map(i128::from).sum(),
        };
        *self.0.get_or_insert(0) += sum;
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0]
            .as_primitive::<Decimal128Type>()
            .iter()
            .flatten()
            .for_each(|sum| *self.0.get_or_insert(0) += sum);
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::Decimal128(self.0, 38, 0)])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Int64(self.0.map(narrow).transpose()?))
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// By group. No sum of 64-bit values comes near [`Self::NONE`].
#[derive(Default)]
struct Totals(Vec<i128>);

impl Totals {
    const NONE: i128 = i128::MIN;

    #[inline]
    fn add(
        &mut self,
        values: impl Iterator<Item = Option<i128>>,
        groups: &[usize],
        group_count: usize,
    ) {
        self.0.resize(group_count, Self::NONE);
        for (value, group) in values.zip(groups) {
            if let (Some(value), total) = (value, &mut self.0[*group]) {
                *total = if *total == Self::NONE { value } else { *total + value };
            }
        }
    }

    fn emit(&mut self, emit_to: EmitTo) -> impl Iterator<Item = Option<i128>> + use<> {
        emit_to
            .take_needed(&mut self.0)
            .into_iter()
            .map(|total| (total != Self::NONE).then_some(total))
    }
}

fn selected<'a>(
    values: &'a Int64Array,
    filter: Option<&'a BooleanArray>,
) -> impl Iterator<Item = Option<i128>> + 'a {
    let is_selected =
        move |row| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
    values
        .iter()
        .enumerate()
        .map(move |(row, value)| value.filter(|_| is_selected(row)).map(i128::from))
}

fn partial_sums(sums: impl Iterator<Item = Option<i128>>) -> Vec<ArrayRef> {
    vec![Arc::new(sums.collect::<Decimal128Array>().with_data_type(PARTIAL_SUM))]
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        let values = values[0].as_primitive::<Int64Type>();
        match (values.null_count(), filter) {
            (0, None) => self.add(
                values.values().iter().map(|value| Some(i128::from(*value))),
                groups,
                group_count,
            ),
            _ => self.add(selected(values, filter), groups, group_count),
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.add(states[0].as_primitive::<Decimal128Type>().iter(), groups, group_count);
        Ok(())
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(partial_sums(self.emit(emit_to)))
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(Arc::new(
            self.emit(emit_to)
                .map(|total| total.map(narrow).transpose())
                .collect::<Result<Int64Array>>()?,
        ))
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        Ok(partial_sums(selected(values[0].as_primitive(), filter)))
    }

    fn size(&self) -> usize {
        self.0.capacity() * size_of::<i128>()
    }
}
