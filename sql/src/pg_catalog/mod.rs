//! PostgreSQL's catalog and session functions, for the tools that look at them.
//!
//! The relations are computed from Barrow's catalog when a statement reads them. A query that needs
//! nothing else runs in the [`interpreter`]. Any other gets them from [`analytics`].

pub(crate) mod analytics;
mod classes;
mod convert;
mod datum;
mod functions;
mod interpreter;
mod library;
mod objects;
mod origin;
mod privileges;
mod relations;
mod types;

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use postgres_types::Type;
use sqlparser::ast::{self, BinaryOperator, Expr, FunctionArguments, ObjectName, Visit};

pub(crate) use self::origin::origins;

use self::datum::{Row, to_batch};
use self::interpreter::{Program, function_name};
use self::objects::Objects;
use self::relations::Relation;
use crate::binder::Binder;
use crate::error::{Result, code};
use crate::execution::Execution;
use crate::postgres;
use crate::scope::Scope;
use crate::settings::SettingChange;
use crate::syntax::{has_expression, is_bare, normalize};

const PG_CATALOG: &str = "pg_catalog";
const INFORMATION_SCHEMA: &str = "information_schema";
/// That of `pg_class`.
const CLASS_CATALOG_OID: u32 = 1259;

pub(crate) struct CatalogQuery {
    pub schema: SchemaRef,
    program: Program,
    /// Otherwise it only calls functions, and is over sooner than a thread could be handed on.
    may_take_long: bool,
}

impl CatalogQuery {
    /// Returns nothing, and leaves the binder alone, if the query is DataFusion's to run.
    pub fn bind(query: &ast::Query, scope: &Scope, binder: &mut Binder) -> Result<Option<Self>> {
        if !is_ping(query) && !is_about_catalog(query, scope) {
            return Ok(None);
        }
        let declared =
            binder.parameter_types.iter().map(|own| own.as_ref().map(postgres::of_column));
        let program = match Program::compile(query, scope, declared.collect()) {
            Err(error)
                if error.code == code::NOT_SUPPORTED
                    && !has_expression(query, is_only_interpreted) =>
            {
                return Ok(None);
            }
            program => program?,
        };
        for (index, own_type) in program.parameters.iter().enumerate() {
            binder.note_parameter(index, own_type.as_ref().map(postgres::holding).as_ref());
        }
        let field =
            |(name, own_type): &(String, Type)| postgres::field(name, &types::sent_as(own_type));
        let schema = Arc::new(Schema::new(Vec::from_iter(program.columns.iter().map(field))));
        Ok(Some(Self { schema, program, may_take_long: !is_only_calls(query) }))
    }

    /// A parameter's type on the wire, if Barrow's own types do not tell it.
    pub fn parameter_type(&self, index: usize) -> Option<Type> {
        self.program.parameters.get(index)?.clone()
    }

    pub fn run(&self, execution: &Execution) -> Result<(RecordBatch, Vec<SettingChange>)> {
        let run = || {
            let objects = Objects::new(execution);
            let shown = |row: &Row| {
                let values = row.iter().zip(&self.program.columns);
                values.map(|(value, (_, own_type))| objects.for_result(value, own_type)).collect()
            };
            let rows = self.program.run(&objects, execution.parameters)?;
            let batch =
                to_batch(&rows.iter().map(shown).collect::<Result<Vec<_>>>()?, &self.schema)?;
            Ok((batch, objects.settings.into_inner().1))
        };
        if self.may_take_long { execution.engine().blocking(run) } else { run() }
    }
}

/// The keyspace, if one is named, and the table. A database's name before them is any database's.
fn table_name(name: &ObjectName) -> Option<(Option<String>, String)> {
    let mut parts = name.0.iter().rev().map(|part| part.as_ident().map(normalize));
    let table = parts.next()??;
    Some((parts.next().flatten(), table))
}

fn mentions_table(within: &impl Visit, matches: impl Fn(&ObjectName) -> bool) -> bool {
    let check = |name: &ObjectName| {
        if matches(name) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    ast::visit_relations(within, check).is_break()
}

fn is_catalog_function(name: &ObjectName) -> bool {
    function_name(name).is_some_and(|name| {
        name.starts_with("pg_")
            || functions::callable(&name).is_some_and(|own| own.is_about_catalog)
    })
}

fn is_about_catalog(query: &ast::Query, scope: &Scope) -> bool {
    let is_relation = |name: &ObjectName| {
        table_name(name)
            .and_then(|(keyspace, name)| Relation::position(keyspace.as_deref(), &name, scope))
            .is_some()
    };
    mentions_table(query, |name| is_relation(name) || is_catalog_function(name))
        || has_expression(query, |expr| match expr {
            Expr::Function(function) => is_catalog_function(&function.name),
            Expr::Cast { data_type, .. } => cast_type(data_type).is_some(),
            _ => is_bare(expr, "user"),
        })
}

/// If it is one that only the catalog has.
fn cast_type(data_type: &ast::DataType) -> Option<Type> {
    let own_type = match data_type {
        ast::DataType::Regclass => Type::REGCLASS,
        ast::DataType::Custom(name, _) => types::with_name(&function_name(name)?)?,
        _ => return None,
    };
    let is_own =
        types::is_reference(&own_type) || matches!(own_type, Type::OID | Type::NAME | Type::CHAR);
    is_own.then_some(own_type)
}

/// Whether DataFusion would refuse it, and so hide why the interpreter did.
fn is_only_interpreted(expr: &Expr) -> bool {
    match expr {
        Expr::Cast { data_type, .. } => {
            cast_type(data_type).is_some_and(|own| types::is_reference(&own))
        }
        Expr::Function(function) => matches!(function.args, FunctionArguments::Subquery(_)),
        _ => matches!(
            expr,
            Expr::Collate { .. }
                | Expr::BinaryOp { op: BinaryOperator::PGCustomBinaryOperator(_), .. }
        ),
    }
}

/// Whether it is like the `SELECT 1` of a connection pool, which DataFusion takes ten times as
/// long to plan as the round trip takes.
fn is_ping(query: &ast::Query) -> bool {
    let is_literal = |expr: &Expr| match expr {
        Expr::Value(literal) => match &literal.value {
            ast::Value::Number(digits, _) => digits.parse::<i32>().is_ok(),
            other => matches!(other, ast::Value::SingleQuotedString(_)),
        },
        _ => false,
    };
    is_only_calls(query)
        && query.limit_clause.is_none()
        && has_expression(query, is_literal)
        && !has_expression(query, |expr| !is_literal(expr))
}

/// Whether it reads no rows, makes no sets and does not sleep.
fn is_only_calls(query: &ast::Query) -> bool {
    let is_quick = |name: String| name != functions::SLEEP && functions::callable(&name).is_some();
    query.with.is_none()
        && matches!(&*query.body, ast::SetExpr::Select(select) if select.from.is_empty())
        && !has_expression(query, |expr| match expr {
            Expr::Function(function) => !function_name(&function.name).is_some_and(is_quick),
            Expr::Cast { .. } | Expr::Value(_) => false,
            _ => true,
        })
}
