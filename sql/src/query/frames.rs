//! Aggregates of floats over a moving frame. DataFusion subtracts the row that leaves, so one large
//! or infinite value would spoil every later result.
//!
//! Here nothing is subtracted. The frame is its older rows, each with the state of the aggregate from
//! there to the last of them, and its newer rows in one accumulator. When the older rows have all
//! left, the newer ones take their place.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Framed {
    name: String,
    inner: Arc<AggregateUDF>,
}

/// Returns nothing for a function that does not subtract.
pub(super) fn without_subtracting(function: &Arc<AggregateUDF>) -> Option<Arc<AggregateUDF>> {
    let subtracts = ["sum", "avg", "var", "stddev", "covar", "corr", "regr_"];
    subtracts.iter().any(|start| function.name().starts_with(start)).then(|| {
        let (name, inner) = (format!("framed_{}", function.name()), function.clone());
        Arc::new(AggregateUDF::new_from_impl(Framed { name, inner }))
    })
}

impl AggregateUDFImpl for Framed {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.inner.accumulator(arguments)
    }

    fn create_sliding_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn Accumulator>> {
        let function = AggregateExprBuilder::new(self.inner.clone(), arguments.exprs.into())
            .schema(arguments.schema.clone().into())
            .alias(arguments.name)
            .build()?;
        let newer = function.create_accumulator()?;
        Ok(Box::new(Frame { function, older: Vec::new(), newer, newer_rows: Vec::new() }))
    }
}

#[derive(Debug)]
struct Frame {
    function: AggregateFunctionExpr,
    /// The oldest is last.
    older: Vec<Vec<ScalarValue>>,
    newer: Box<dyn Accumulator>,
    newer_rows: Vec<Vec<ArrayRef>>,
}

impl Frame {
    fn whole(&mut self) -> Result<Box<dyn Accumulator>> {
        let mut whole = self.function.create_accumulator()?;
        for state in self.older.last().into_iter().chain([&self.newer.state()?]) {
            whole.merge_batch(
                &state.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>>>()?,
            )?;
        }
        Ok(whole)
    }

    fn age_newer_rows(&mut self) -> Result<()> {
        let mut from_here = self.function.create_accumulator()?;
        for columns in self.newer_rows.drain(..).rev() {
            for row in (0..columns[0].len()).rev() {
                from_here
                    .update_batch(&Vec::from_iter(columns.iter().map(|it| it.slice(row, 1))))?;
                self.older.push(from_here.state()?);
            }
        }
        self.function.create_accumulator().map(|fresh| self.newer = fresh)
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.newer_rows.push(values.into());
        self.newer.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() {
            if self.older.is_empty() {
                self.age_newer_rows()?;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.whole()?.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.whole()?.state()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        datafusion::common::internal_err!("a frame is never merged")
    }

    fn size(&self) -> usize {
        (self.older.len() + self.newer_rows.len()) * self.newer.size()
    }
}
