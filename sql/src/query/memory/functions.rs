//! Functions that can return far more than they are given, refused before they do.

use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{self as physical, Column};

use super::Room;
use super::sizes::{self, CONCATENATION, Row};

pub(super) fn limit(expr: Expr, room: Room) -> Transformed<Expr> {
    match expr {
        Expr::ScalarFunction(call) if let Some(function) = limited(&call.func, room) => {
            Transformed::yes(function.call(call.args))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right }) => {
            // Planning nested calls would take cubic time.
            let mut operands = match *left {
                Expr::ScalarFunction(call) if call.name() == CONCATENATION => call.args,
                left => vec![left],
            };
            operands.push(*right);
            limit(concatenation().call(operands), room)
        }
        expr => Transformed::no(expr),
    }
}

/// Nothing if it needs no limit, or has one.
pub(super) fn limited(function: &Arc<ScalarUDF>, room: Room) -> Option<Arc<ScalarUDF>> {
    sizes::estimate_for(function.name()).filter(|_| !is_limited(function))?;
    Some(Arc::new(Limited { function: function.clone(), room }.into()))
}

pub(in crate::query) fn is_limited(function: &ScalarUDF) -> bool {
    function.inner().is::<Limited>()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Limited {
    function: Arc<ScalarUDF>,
    room: Room,
}

impl ScalarUDFImpl for Limited {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        self.function.aliases()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.function.return_field_from_args(call)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let estimate = sizes::estimate_for(self.name()).expect("only such a function is limited");
        let column = |argument: &ColumnarValue| argument.to_array(1);
        let columns = call.args.iter().map(column).collect::<Result<Vec<_>>>()?;
        let bytes = (0..call.number_rows).map(|row| estimate(Row(&columns, row)).max(0.0));
        self.room.check(self.name(), bytes.sum::<f64>() as usize)?;
        self.function.invoke_with_args(call)
    }
}

pub(super) fn concatenation() -> Arc<ScalarUDF> {
    static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
        Arc::new(Concatenation(Signature::variadic_any(Volatility::Immutable)).into())
    });
    FUNCTION.clone()
}

/// The operator `||` as a function, of operands that have one type already.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Concatenation(Signature);

impl ScalarUDFImpl for Concatenation {
    fn name(&self) -> &str {
        CONCATENATION
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let column = |index| Arc::new(Column::new("", index)) as Arc<dyn PhysicalExpr>;
        let join = |left, right| {
            Arc::new(physical::BinaryExpr::new(left, Operator::StringConcat, right)) as _
        };
        let chain = (1..call.args.len()).map(column).fold(column(0), join);
        let named = |argument: ColumnarValue| Ok(("", argument.into_array(call.number_rows)?));
        let columns = call.args.into_iter().map(named).collect::<Result<Vec<_>>>()?;
        chain.evaluate(&RecordBatch::try_from_iter(columns)?)
    }
}
