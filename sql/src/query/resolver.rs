//! What DataFusion's SQL planner may name: tables, views, the catalog, types and functions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef, TimeUnit};
use barrow_engine::{ScalarType, Table, TableName};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::{DFSchema, Result, ScalarValue, TableReference, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF, lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use sqlparser::ast;

use super::functions;
use super::provider::Provider;
use super::system_views::SystemView;
use crate::error::Error;
use crate::pg_catalog::analytics as catalog;
use crate::scope::{SYSTEM_KEYSPACE, Scope};
use crate::syntax::type_of_cast;
use crate::value::Value;

pub(super) struct Resolver<'a> {
    pub state: &'a SessionState,
    pub scope: &'a Scope,
    /// Those that the query has named so far.
    pub tables: RefCell<BTreeMap<TableName, Arc<Table>>>,
}

#[derive(Debug)]
struct TypeNames;

impl TypePlanner for TypeNames {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let is_json = matches!(sql_type, ast::DataType::JSON | ast::DataType::JSONB);
        let column_type = type_of_cast(if is_json { &ast::DataType::Text } else { sql_type });
        let data_type =
            column_type.map(|own| own.arrow()).or_else(|| catalog::type_of_cast(sql_type));
        Ok(data_type.map(|data_type| Field::new("", data_type, true).into()))
    }
}

/// The table functions make series, and each takes integers and times in only one type.
fn series_argument(mut value: ScalarValue, position: usize) -> Result<ScalarValue> {
    const STEP: usize = 2;
    if value.data_type().is_string() {
        let meant = if position == STEP { ScalarType::Duration } else { ScalarType::Timestamp };
        value = Value::from_scalar(&value)?.to_scalar(&meant.into())?;
    }
    match value.data_type() {
        own if own.is_integer() => value.cast_to(&DataType::Int64),
        DataType::Timestamp(_, zone) => {
            value.cast_to(&DataType::Timestamp(TimeUnit::Nanosecond, zone))
        }
        _ => Ok(value),
    }
}

impl ContextProvider for Resolver<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let (keyspace, table) = (name.schema(), name.table());
        if let Some(table) = self.scope.find(keyspace, table) {
            self.tables.borrow_mut().insert(table.name.clone(), table.clone());
            return Ok(provider_as_source(Arc::new(Provider::new(table, Vec::new()))));
        }
        if let Some(relation) = catalog::relation(keyspace, table, self.scope) {
            return Ok(relation);
        }
        let is_system = keyspace.map_or_else(
            || self.scope.search_path.iter().any(|known| known == SYSTEM_KEYSPACE),
            |named| named == SYSTEM_KEYSPACE,
        );
        let view = is_system
            .then(|| SystemView::find(table, self.scope))
            .transpose()?
            .flatten()
            .ok_or_else(|| self.scope.unknown_table(keyspace, table))?;
        if view.reads_every_table() {
            self.tables.replace(self.scope.catalog.tables.clone());
        }
        Ok(provider_as_source(Arc::new(view)))
    }

    fn get_table_function_source(
        &self,
        name: &str,
        arguments: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        let function = self
            .state
            .table_functions()
            .get(name)
            .ok_or_else(|| plan_datafusion_err!("table function {name} does not exist"))?;
        let simplifier = ExprSimplifier::new(SimplifyContext::builder().build());
        let simplified =
            |argument| simplifier.simplify(simplifier.coerce(argument, &DFSchema::empty())?);
        let constant = |(position, argument)| match simplified(argument)? {
            Expr::Literal(value, _) => series_argument(value, position).map(lit),
            _ => Err(Error::unsupported(
                format_args!("an argument of {name} in FROM that is not a constant"),
                format!("Write (SELECT {name}(...) AS value)."),
            )
            .into()),
        };
        let arguments =
            arguments.into_iter().enumerate().map(constant).collect::<Result<Vec<_>>>()?;
        function
            .create_table_provider_with_args(TableFunctionArgs::new(&arguments, self.state))
            .map(provider_as_source)
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.state.expr_planners()
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(TypeNames))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        functions::named(name)
            .or_else(|| catalog::function(name))
            .or_else(|| self.state.scalar_functions().get(name).cloned())
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}
