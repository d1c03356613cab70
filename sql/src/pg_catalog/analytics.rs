//! The catalog's relations and functions for DataFusion, so that a query can use them with tables.
//!
//! A plan serves many executions and sessions, so it only names them. [`attach`] fills them in.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result as DataFusionResult;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TableSource, TypeSignature, Volatility,
};
use postgres_types::Type;

use super::datum::{Datum, Row, to_array, to_batch};
use super::functions::{self, Procedure, SET_CONFIG};
use super::objects::Objects;
use super::relations::{RELATIONS, Relation};
use super::{cast_type, types};
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::postgres;
use crate::scope::Scope;
use crate::value::Value;

struct Source {
    relation: &'static Relation,
    schema: SchemaRef,
}

impl TableSource for Source {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

#[derive(Clone)]
struct Function {
    procedure: &'static Procedure,
    signature: Signature,
    objects: Option<Arc<Objects>>,
}

fn arrow_type(own_type: &Type) -> DataType {
    postgres::holding(&types::sent_as(own_type)).arrow()
}

pub(crate) fn relation(
    keyspace: Option<&str>,
    name: &str,
    scope: &Scope,
) -> Option<Arc<dyn TableSource>> {
    let relation = &RELATIONS[Relation::position(keyspace, name, scope)?];
    let fields =
        relation.columns.iter().map(|own| Field::new(own.name, arrow_type(&own.own_type), true));
    Some(Arc::new(Source { relation, schema: Arc::new(Schema::new(Vec::from_iter(fields))) }))
}

pub(crate) fn function(name: &str) -> Option<Arc<ScalarUDF>> {
    let procedure = functions::callable(name)
        .filter(|own| own.is_about_catalog || name.starts_with("quote_"))?;
    let counts = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
    let signature = Signature::one_of(counts, Volatility::Stable);
    Some(Arc::new(ScalarUDF::new_from_impl(Function { procedure, signature, objects: None })))
}

/// Of a cast to `oid`, `name` or `"char"`.
pub(crate) fn type_of_cast(data_type: &sqlparser::ast::DataType) -> Option<DataType> {
    cast_type(data_type).filter(|own| !types::is_reference(own)).as_ref().map(arrow_type)
}

/// Gives the plan's catalog relations and functions what this execution sees.
pub(crate) fn attach(plan: LogicalPlan, execution: &Execution) -> Result<LogicalPlan> {
    let objects = std::cell::LazyCell::new(|| Arc::new(Objects::new(execution)));
    let attach_function = |mut expr| {
        let Expr::ScalarFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
        let Some(own) = call.func.inner().downcast_ref::<Function>() else {
            return Ok(Transformed::no(expr));
        };
        let attached = Function { objects: Some(Arc::clone(&objects)), ..own.clone() };
        call.func = Arc::new(ScalarUDF::new_from_impl(attached));
        Ok(Transformed::yes(expr))
    };
    let attached = plan.transform_up_with_subqueries(|mut plan| {
        if let LogicalPlan::TableScan(scan) = &mut plan
            && let Some(source) = scan.source.downcast_ref::<Source>()
        {
            scan.source = provider_as_source(Arc::new(source.table(&objects)?));
            return Ok(Transformed::yes(plan));
        }
        plan.map_expressions(|expr| expr.transform_up(attach_function))
    });
    Ok(attached.data()?)
}

impl Source {
    fn table(&self, objects: &Objects) -> Result<MemTable> {
        let shown = |row: &Row| {
            let values = row.iter().zip(&self.relation.columns);
            values.map(|(value, column)| objects.for_result(value, &column.own_type)).collect()
        };
        let rows = self.relation.rows(objects).iter().map(shown).collect::<Result<Vec<_>>>()?;
        Ok(MemTable::try_new(self.schema.clone(), vec![vec![to_batch(&rows, &self.schema)?]])?)
    }
}

impl Function {
    fn call(&self, values: impl Iterator<Item = Value>) -> Result<Datum> {
        let objects = self.objects.as_ref().ok_or_else(|| {
            Error::unsupported(
                format_args!("{}() here", self.name()),
                "Use it in a statement's own values.",
            )
        })?;
        let arguments = values.zip(&self.procedure.parameters).map(|(value, declared)| {
            let (datum, own_type) =
                (Datum::from_value(&value)?, postgres::of_column(&value.natural_type()));
            if *declared == Type::ANY {
                Ok(datum)
            } else {
                objects.convert(datum, &own_type, declared)
            }
        });
        let result = self.procedure.call(objects, arguments.collect::<Result<_>>()?)?;
        objects.for_result(&result, &self.procedure.result)
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.procedure.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> DataFusionResult<DataType> {
        let (name, count) = (self.name(), arguments.len());
        if name == SET_CONFIG {
            return Err(Error::unsupported(
                "set_config() in this query",
                "Call it in a SELECT of its own.",
            )
            .into());
        } else if !self.procedure.takes(count) {
            let message = format!("function {name} with {count} arguments does not exist");
            return Err(Error::new(code::UNKNOWN_FUNCTION, message).into());
        }
        Ok(arrow_type(&self.procedure.result))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let columns = call.args.iter().map(|argument| argument.to_array(call.number_rows));
        let columns = columns.collect::<DataFusionResult<Vec<_>>>()?;
        let result = |row| self.call(columns.iter().map(|column| Value::from_array(column, row)));
        let results = (0..call.number_rows).map(result).collect::<Result<Vec<_>>>()?;
        let column_type = postgres::holding(&types::sent_as(&self.procedure.result));
        Ok(ColumnarValue::Array(to_array(&results, &column_type)?))
    }
}

// Within a plan, a function's name tells it apart.

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}
