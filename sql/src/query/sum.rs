use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Int64Array};
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type};
use arrow::error::ArrowError;
use barrow_engine::vectorized;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

/// `sum` of 64-bit integers. It adds in 128 bits, so only a final total can be out of range.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Sum(Signature);

const PARTIAL_SUM: DataType = DataType::Decimal128(38, 0);

pub(super) fn checked_sum() -> Arc<AggregateUDF> {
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

fn exact_sum(values: &[i64]) -> i128 {
    // The halves cannot overflow within a batch, and add up in vector registers.
    let halves =
        |(high, low): (i64, i64), value: &i64| (high + (value >> 32), low + (value & 0xffff_ffff));
    let (high, low) = vectorized(|| values.iter().fold((0, 0), halves));
    (i128::from(high) << 32) + i128::from(low)
}

#[derive(Debug)]
struct Total(Option<i128>);

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = values[0].as_primitive::<Int64Type>();
        let sum: i128 = match values.null_count() {
            nulls if nulls == values.len() => return Ok(()),
            0 => exact_sum(values.values()),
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

/// By group.
#[derive(Default)]
struct Totals {
    wrapped: Vec<i64>,
    has_value: Vec<bool>,
    /// How many times each has wrapped round, upwards. Empty until one does.
    laps: Vec<i64>,
}

impl Totals {
    #[inline]
    fn add<'a>(
        &mut self,
        terms: impl Iterator<Item = (Option<i128>, &'a usize)>,
        group_count: usize,
    ) {
        self.wrapped.resize(group_count, 0);
        self.has_value.resize(group_count, false);
        let (wrapped, has_value) =
            (&mut self.wrapped[..group_count], &mut self.has_value[..group_count]);
        for (value, &group) in terms {
            let Some(value) = value else { continue };
            has_value[group] = true;
            match i64::try_from(value).ok().and_then(|value| wrapped[group].checked_add(value)) {
                Some(total) => wrapped[group] = total,
                None => Self::add_with_laps(wrapped, &mut self.laps, value, group),
            }
        }
    }

    #[cold]
    fn add_with_laps(wrapped: &mut [i64], laps: &mut Vec<i64>, value: i128, group: usize) {
        let total = value + i128::from(wrapped[group]);
        wrapped[group] = total as i64;
        laps.resize(wrapped.len(), 0);
        laps[group] += ((total - i128::from(total as i64)) >> 64) as i64;
    }

    fn emit(&mut self, emit_to: EmitTo) -> impl Iterator<Item = Option<i128>> + use<> {
        self.laps.resize(self.wrapped.len(), 0);
        let parts = emit_to
            .take_needed(&mut self.wrapped)
            .into_iter()
            .zip(emit_to.take_needed(&mut self.laps));
        let totals = parts.map(|(wrapped, laps)| (i128::from(laps) << 64) + i128::from(wrapped));
        totals
            .zip(emit_to.take_needed(&mut self.has_value))
            .map(|(total, has_value)| has_value.then_some(total))
    }
}

/// Whether a sample finds neighbours mostly in one group, as when rows are grouped by their key.
fn has_long_runs(groups: &[usize]) -> bool {
    let samples = groups.chunks_exact(16).step_by(16);
    let count = samples.len();
    2 * samples.filter(|sample| sample.iter().all(|group| *group == sample[0])).count() > count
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
            (0, None) if has_long_runs(groups) => {
                let mut rest: &[i64] = values.values();
                let sums = groups
                    .chunk_by(usize::eq)
                    .map(|run| (rest.split_off(..run.len()).map(exact_sum), &run[0]));
                self.add(sums, group_count);
            }
            (0, None) => self.add(
                values.values().iter().map(|value| Some(i128::from(*value))).zip(groups),
                group_count,
            ),
            _ => self.add(selected(values, filter).zip(groups), group_count),
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.add(states[0].as_primitive::<Decimal128Type>().iter().zip(groups), group_count);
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
        8 * (self.wrapped.capacity() + self.laps.capacity()) + self.has_value.capacity()
    }
}
