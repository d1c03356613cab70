//! PostgreSQL's catalog and session functions, for the tools that look at them.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use postgres_types::Type;
use sqlparser::ast;

use crate::binder::Binder;
use crate::error::Result;
use crate::execution::Execution;
use crate::scope::Scope;
use crate::settings::SettingChange;

pub(crate) struct CatalogQuery {
    pub schema: SchemaRef,
}

impl CatalogQuery {
    /// Returns nothing, and leaves the binder alone, if the query is not about the catalog.
    pub fn bind(_: &ast::Query, _: &Scope, _: &mut Binder) -> Result<Option<Self>> {
        Ok(None)
    }

    /// A parameter's type on the wire, if Barrow's own types do not tell it.
    pub fn parameter_type(&self, _index: usize) -> Option<Type> {
        None
    }

    pub fn run(&self, _: &Execution) -> Result<(RecordBatch, Vec<SettingChange>)> {
        Ok((RecordBatch::new_empty(self.schema.clone()), Vec::new()))
    }
}
