//! `count`, `sum`, `min` and `max` of plain columns, by key or slice. Over a few rows, planning would
//! take a hundred times longer than adding up, so that is tried first, on the direct path.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema as ArrowSchema, SchemaRef};
use barrow_engine::{Output, Schema};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::Column;
use sqlparser::ast::{self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, SelectItem};

use super::Query;
use super::sum::checked_sum;
use crate::binder::Binder;
use crate::direct::{DirectRead, output_field};
use crate::error::Result;
use crate::execution::Execution;
use crate::planner::Planner;
use crate::scope::Scope;
use crate::syntax::{self, column_named};

/// Beyond these, DataFusion starts again, on its own threads and on every core.
const BATCHES_MAX: usize = 6;

pub(crate) struct Totals {
    pub read: DirectRead,
    pub schema: SchemaRef,
    totals: Vec<Total>,
    unplanned: (Box<ast::Query>, Scope, Binder),
    planned: OnceLock<Query>,
}

struct Total {
    /// Among the outputs of the read. `count(*)` has none.
    column: Option<usize>,
    argument_type: DataType,
    function: AggregateFunctionExpr,
}

/// The name of a function, and its one argument unless that is `*`.
fn plain_call(expr: &Expr) -> Option<(String, Option<&Expr>)> {
    if let Some((name, arguments)) = syntax::simple_call(expr) {
        return <[_; 1]>::try_from(arguments).ok().map(|[only]| (name, Some(only)));
    }
    let Expr::Function(ast::Function { args: FunctionArguments::List(list), .. }) = expr else {
        return None;
    };
    let is_of_rows = matches!(list.args[..], [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
    (is_of_rows && expr.to_string().eq_ignore_ascii_case("count(*)"))
        .then(|| ("count".into(), None))
}

impl Total {
    /// Adds the column that it reads to `outputs`.
    fn bind(
        item: &SelectItem,
        schema: &Schema,
        qualifier: &str,
        outputs: &mut Vec<(Output, Field)>,
    ) -> Option<Self> {
        let (expr, alias) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, None),
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(syntax::normalize(alias))),
            _ => return None,
        };
        let (name, argument) = plain_call(expr)?;
        let (mut column, mut given) = (None, DataType::Boolean);
        if let Some(argument) = argument {
            let output = Output::Value(column_named(argument, schema, qualifier)?);
            let field = output_field(output, schema);
            (column, given) = (Some(outputs.len()), field.data_type().clone());
            outputs.push((output, field));
        }
        let has_plain_order = given.is_integer()
            || given.is_floating()
            || given.is_string()
            || matches!(given, DataType::Date32 | DataType::Timestamp(..));
        let (function, argument_type) = match name.as_str() {
            "count" => (count_udaf(), given),
            "sum" if given.is_integer() => (checked_sum(), DataType::Int64),
            "sum" if given.is_floating() => (sum_udaf(), DataType::Float64),
            "min" if has_plain_order => (min_udaf(), given),
            "max" if has_plain_order => (max_udaf(), given),
            _ => return None,
        };
        let input = ArrowSchema::new(vec![Field::new("", argument_type.clone(), true)]);
        let function = AggregateExprBuilder::new(function, vec![Arc::new(Column::new("", 0))]);
        let function = function.schema(input.into()).alias(alias.unwrap_or(name)).build().ok()?;
        Some(Self { column, argument_type, function })
    }
}

impl Totals {
    /// Returns nothing for any other query.
    pub fn bind(query: &ast::Query, scope: &Scope, binder: &mut Binder) -> Result<Option<Self>> {
        let mut totals = Vec::new();
        let outputs_of = |items: &[SelectItem], schema: &Schema, qualifier: &str| {
            let mut outputs = Vec::new();
            totals = items
                .iter()
                .map(|item| Total::bind(item, schema, qualifier, &mut outputs))
                .collect::<Option<_>>()?;
            (!totals.is_empty() && query.order_by.is_none() && query.limit_clause.is_none())
                .then_some(outputs)
        };
        let Some(read) = DirectRead::bind_with(query, scope, binder, outputs_of)? else {
            return Ok(None);
        };
        let fields = totals.iter().map(|Total { function, .. }| {
            Field::new(function.name(), function.field().data_type().clone(), true)
        });
        let schema = Arc::new(ArrowSchema::new(Vec::from_iter(fields)));
        let unplanned = (query.clone().into(), scope.clone(), binder.clone());
        Ok(Some(Self { read, schema, totals, unplanned, planned: OnceLock::new() }))
    }

    /// Returns nothing, and has counted nothing, if it takes [`Self::query`].
    pub fn run(&self, execution: &Execution) -> Result<Option<RecordBatch>> {
        let mut scan = execution.scan(&self.read, true)?;
        let accumulators = self.totals.iter().map(|total| total.function.create_accumulator());
        let mut accumulators = accumulators.collect::<Result<Vec<_>, _>>()?;
        for _ in 0..BATCHES_MAX {
            let Some(batch) = scan.next_batch()?.filter(|batch| batch.rows > 0) else { continue };
            for (total, accumulator) in self.totals.iter().zip(&mut accumulators) {
                let values: ArrayRef = match total.column {
                    Some(column) => cast(&batch.columns[column], &total.argument_type)?,
                    None => Arc::new(BooleanArray::from(BooleanBuffer::new_unset(batch.rows))),
                };
                accumulator.update_batch(&[values])?;
            }
        }
        if !scan.is_finished() {
            drop(scan);
            execution.meter.forget_reads();
            return Ok(None);
        }
        let results = accumulators.iter_mut().map(|accumulator| accumulator.evaluate()?.to_array());
        Ok(Some(RecordBatch::try_new(self.schema.clone(), results.collect::<Result<_, _>>()?)?))
    }

    pub fn query(&self, execution: &Execution) -> Result<&Query> {
        if let Some(planned) = self.planned.get() {
            return Ok(planned);
        }
        let (query, scope, binder) = &self.unplanned;
        let mut planner = Planner { shared: execution.shared, scope, binder: binder.clone() };
        planner.query(query.clone()).map(|planned| self.planned.get_or_init(|| planned))
    }
}
