//! Expressions that a write computes for each row. They are planned once, where a query is
//! planned anew for each execution, so they cost microseconds.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Field, Schema as ArrowSchema, SchemaRef};
use barrow_engine::{Batch, ColumnType, Output, ScalarType, Schema, Table};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility, cast};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;

use super::provider::Provider;
use super::{Analytics, Query};
use crate::binder::{EXCLUDED, parameter_index};
use crate::direct::output_named;
use crate::error::Result;
use crate::term::Inputs;
use crate::value::{Value, cast_to_canonical};

pub(crate) struct Formula {
    /// What it reads of the row.
    pub outputs: Vec<Output>,
    inputs: Vec<(Input, ColumnType)>,
    input_schema: SchemaRef,
    expressions: Vec<Arc<dyn PhysicalExpr>>,
    pub schema: SchemaRef,
}

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Row(Output),
    Excluded(usize),
    Parameter(usize),
    Now,
}

impl Query {
    fn input_for(&self, expr: &Expr, table: Option<&Schema>) -> Option<(Input, ColumnType)> {
        Some(match expr {
            Expr::Column(Column { relation, name, .. }) => {
                let (table, is_excluded) = (
                    table?,
                    relation.as_ref().is_some_and(|relation| relation.table() == EXCLUDED),
                );
                match output_named(name, table)? {
                    Output::Value(index) if is_excluded => {
                        (Input::Excluded(index), table.columns[index].column_type.clone())
                    }
                    output => (
                        Input::Row(Some(output).filter(|_| !is_excluded)?),
                        output.column_type(table),
                    ),
                }
            }
            Expr::Placeholder(placeholder) => {
                let index = parameter_index(&placeholder.id).ok()?;
                (Input::Parameter(index), self.parameter_types[index].clone())
            }
            Expr::ScalarFunction(call) if call.name() == "now" => {
                (Input::Now, ScalarType::Timestamp.into())
            }
            _ => return None,
        })
    }

    /// Its table, if it is no more than expressions without side effects of that table's rows, and
    /// a `WHERE` clause.
    pub fn filtered_table(&self) -> Option<Arc<Table>> {
        let LogicalPlan::Projection(projection) = &self.plan else { return None };
        let LogicalPlan::Filter(filter) = &*projection.input else { return None };
        let source = match &*filter.input {
            LogicalPlan::SubqueryAlias(alias) => &*alias.input,
            source => source,
        };
        let LogicalPlan::TableScan(scan) = source else { return None };
        let is_pure = !projection.expr.iter().any(Expr::is_volatile);
        Provider::of(scan).filter(|_| is_pure).map(|provider| provider.table)
    }

    /// The select list of a query that has nothing else but, at most, `table` in its `FROM`.
    /// Returns nothing if it needs more than the row.
    pub fn compile(
        &self,
        table: Option<&Schema>,
        analytics: &Analytics,
    ) -> Result<Option<Formula>> {
        let state = &analytics.state;
        let analyzed = state.analyzer().execute_and_check(
            self.rewritten(None)?,
            state.config_options(),
            |_, _| {},
        )?;
        let LogicalPlan::Projection(projection) = analyzed else { return Ok(None) };
        let (mut inputs, mut is_possible) = (Vec::new(), true);
        let mut substitute = |expr: Expr| {
            let Some((input, column_type)) = self.input_for(&expr, table) else {
                is_possible &= match &expr {
                    Expr::ScalarFunction(call) => {
                        call.func.signature().volatility != Volatility::Stable
                    }
                    Expr::Column(_)
                    | Expr::ScalarSubquery(_)
                    | Expr::InSubquery(_)
                    | Expr::Exists(_)
                    | Expr::SetComparison(_) => false,
                    _ => true,
                };
                return Ok(Transformed::no(expr));
            };
            let known = inputs.iter().position(|(known, _)| *known == input);
            let column = Expr::Column(Column::from_name(known.unwrap_or(inputs.len()).to_string()));
            inputs.extend(known.is_none().then_some((input, column_type)));
            Ok(Transformed::yes(match input {
                Input::Now => cast(
                    column,
                    datafusion::logical_expr::ExprSchemable::get_type(&expr, &DFSchema::empty())?,
                ),
                _ => column,
            }))
        };
        let expressions =
            projection.expr.into_iter().map(|expr| expr.transform_up(&mut substitute).data());
        let expressions = expressions.collect::<Result<Vec<_>, _>>()?;
        if !is_possible {
            return Ok(None);
        }
        let fields = inputs
            .iter()
            .enumerate()
            .map(|(index, (_, of))| Field::new(index.to_string(), of.arrow(), true));
        let input_schema = Arc::new(ArrowSchema::new(fields.collect::<Vec<_>>()));
        let names = Arc::new(DFSchema::try_from(input_schema.clone())?);
        let simplifier =
            ExprSimplifier::new(SimplifyContext::builder().with_schema(names.clone()).build());
        let plan = |expr| state.create_physical_expr(simplifier.simplify(expr)?, &names);
        Ok(Some(Formula {
            outputs: inputs
                .iter()
                .filter_map(
                    |(input, _)| if let Input::Row(output) = input { Some(*output) } else { None },
                )
                .collect(),
            expressions: expressions.into_iter().map(plan).collect::<Result<_, _>>()?,
            schema: self.schema.clone(),
            inputs,
            input_schema,
        }))
    }
}

impl Formula {
    /// `rows` has the columns that [`Self::outputs`] lists.
    pub fn evaluate(
        &self,
        Batch { columns, rows }: Batch,
        inputs: &Inputs,
    ) -> Result<Vec<ArrayRef>> {
        let mut stored = columns.into_iter();
        let repeated = |value: &Value, of: &ColumnType| match (value.to_array(of)?, rows) {
            (one, 1) => Ok(one),
            (one, _) => Ok(take(&one, &UInt32Array::from(vec![0; rows]), None)?),
        };
        let columns = self.inputs.iter().map(|(input, of)| match *input {
            Input::Row(_) => Ok(stored.next().expect("the batch has every output")),
            Input::Excluded(index) => repeated(&inputs.excluded[index], of),
            Input::Parameter(index) => repeated(&inputs.parameters[index], of),
            Input::Now => repeated(&Value::Timestamp(inputs.now.0), of),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(
            self.input_schema.clone(),
            columns.collect::<Result<_>>()?,
            &options,
        )?;
        let results = self.expressions.iter().zip(self.schema.fields());
        results
            .map(|(expr, field)| {
                cast_to_canonical(&expr.evaluate(&batch)?.into_array(rows)?, field.data_type())
            })
            .collect()
    }

    /// For one row.
    pub fn values(&self, columns: Vec<ArrayRef>, inputs: &Inputs) -> Result<Vec<Value>> {
        let results = self.evaluate(Batch { columns, rows: 1 }, inputs)?;
        Ok(results.iter().map(|result| Value::from_array(result, 0)).collect())
    }
}
