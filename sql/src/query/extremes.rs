//! `min` and `max` of floats and of 64-bit integers. In groups of floats, DataFusion's start from the
//! greatest or least finite value, and keep a NaN or not by where it comes. Of integers, they
//! compare one value at a time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use barrow_engine::vectorized;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature,
};

/// Holds DataFusion's own function.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Extreme(Arc<AggregateUDF>);

pub(super) fn own_extreme(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    match function.inner().downcast_ref::<Extreme>() {
        Some(_) => function,
        None => Arc::new(AggregateUDF::new_from_impl(Extreme(function))),
    }
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        if self.0.name() == "max" { "own_max" } else { "own_min" }
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match arguments.return_type() {
            DataType::Int64 => {
                Box::new(IntegerExtreme { is_max: self.0.name() == "max", best: None })
            }
            _ => self.0.accumulator(arguments)?,
        })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        // A total of a join can be turned into one by groups.
        if !arguments.return_type().is_floating() {
            return self.0.create_groups_accumulator(arguments);
        }
        let (is_max, data_type) = (self.0.name() == "max", arguments.return_type().clone());
        Ok(Box::new(Extremes { is_max, data_type, values: Vec::new() }))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

#[derive(Debug)]
struct IntegerExtreme {
    is_max: bool,
    best: Option<i64>,
}

impl Accumulator for IntegerExtreme {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = values[0].as_primitive::<Int64Type>();
        let words = values.values().iter().copied();
        let best = match (values.null_count() == 0 && !values.is_empty(), self.is_max) {
            (true, true) => Some(vectorized(|| words.fold(i64::MIN, i64::max))),
            (true, false) => Some(vectorized(|| words.fold(i64::MAX, i64::min))),
            (false, true) => arrow::compute::max(values),
            (false, false) => arrow::compute::min(values),
        };
        let both = self.best.into_iter().chain(best);
        self.best = if self.is_max { both.max() } else { both.min() };
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.best.into()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.best.into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// Of floats, by group.
struct Extremes {
    is_max: bool,
    data_type: DataType,
    values: Vec<Option<f64>>,
}

impl GroupsAccumulator for Extremes {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.values.resize(group_count, None);
        let values = cast(&self.convert_to_state(values, filter)?[0], &DataType::Float64)?;
        // NaN is above every number.
        let is_below = |low: f64, high: f64| low < high || high.is_nan();
        for (value, group) in values.as_primitive::<Float64Type>().iter().zip(groups) {
            let Some(value) = value else { continue };
            let best = self.values[*group].get_or_insert(value);
            if is_below(*best, value) == self.is_max {
                *best = value;
            }
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit_to)?])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(cast(&Float64Array::from(emit_to.take_needed(&mut self.values)), &self.data_type)?)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let Some(filter) = filter else { return Ok(values.into()) };
        let is_left_out =
            BooleanArray::from_iter(filter.iter().map(|holds| Some(holds != Some(true))));
        Ok(vec![arrow::compute::nullif(&values[0] as &dyn Array, &is_left_out)?])
    }

    fn size(&self) -> usize {
        self.values.capacity() * size_of::<Option<f64>>()
    }
}
