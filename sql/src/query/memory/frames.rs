//! Aggregates that return their whole frame for every row, and so take the square of its size.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, Signature, WindowFunctionDefinition,
};

use super::Room;
use super::sizes::bytes_of;

pub(super) fn limit(mut window: Box<WindowFunction>, room: Room) -> Transformed<Expr> {
    match &mut window.fun {
        WindowFunctionDefinition::AggregateUDF(function)
            if matches!(function.name(), "array_agg" | "string_agg") =>
        {
            *function = Arc::new(Limited { function: function.clone(), room }.into());
            Transformed::yes(Expr::WindowFunction(window))
        }
        _ => Transformed::no(Expr::WindowFunction(window)),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Limited {
    function: Arc<AggregateUDF>,
    room: Room,
}

#[derive(Debug)]
struct Frame {
    inner: Box<dyn Accumulator>,
    room: Room,
    rows: usize,
}

impl AggregateUDFImpl for Limited {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.return_type(arguments)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.function.return_field(arguments)
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Frame { inner: self.function.accumulator(call)?, room: self.room, rows: 0 }))
    }
}

impl Accumulator for Frame {
    /// About as many rows as are in the frame get such a value.
    fn evaluate(&mut self) -> Result<ScalarValue> {
        let value = self.inner.evaluate()?;
        let bytes = bytes_of(&value.to_array()?).saturating_mul(self.rows);
        self.room.check("an aggregate over a window", bytes).map(|()| value)
    }

    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.rows += values[0].len();
        self.inner.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.rows -= values[0].len();
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }
}
