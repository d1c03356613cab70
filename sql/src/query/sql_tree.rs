//! Syntax trees on their way to DataFusion's planner.

use std::ops::ControlFlow;

use barrow_engine::{ColumnType, ScalarType, Table};
use sqlparser::ast::{
    self, Expr, Ident, ObjectName, SelectItem, SetExpr, TableFactor, VisitMut, VisitorMut,
};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use super::Query;
use crate::error::{Error, Result};
use crate::term::{Binder, parameter_index};
use crate::value::parse_scalar;

/// A float holds this many decimal digits exactly.
const FLOAT_DIGITS: usize = 15;

/// Notes the parameters, keeps long numbers exact, and refuses what DataFusion would ignore.
pub(super) fn prepare(query: &mut ast::Query, binder: &mut Binder) -> Result<()> {
    query.visit(&mut Preparer(binder)).break_value().map_or(Ok(()), Err)
}

struct Preparer<'a>(&'a mut Binder);

fn refuse_if(is_present: bool, what: &str, instead: &str) -> ControlFlow<Error> {
    if is_present {
        ControlFlow::Break(Error::unsupported(what, instead))
    } else {
        ControlFlow::Continue(())
    }
}

impl VisitorMut for Preparer<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        refuse_if(
            !query.locks.is_empty(),
            "locking rows",
            "An UPDATE that reads its own columns loses no update.",
        )?;
        // DataFusion has LIMIT only.
        if let Some(fetch) = query.fetch.take_if(|fetch| !fetch.with_ties && !fetch.percent) {
            let offset = query.limit_clause.take().and_then(|clause| {
                if let ast::LimitClause::LimitOffset { offset, .. } = clause {
                    offset
                } else {
                    None
                }
            });
            let limit = fetch
                .quantity
                .unwrap_or_else(|| Expr::value(ast::Value::Number("1".into(), false)));
            query.limit_clause = Some(ast::LimitClause::LimitOffset {
                limit: Some(limit),
                offset,
                limit_by: Vec::new(),
            });
        }
        if let Some(ast::LimitClause::LimitOffset { limit, offset, .. }) = &query.limit_clause {
            for count in limit.iter().chain(offset.iter().map(|offset| &offset.value)) {
                // Binding it tells a parameter its type; any error comes again from the planner.
                let _ = self.0.try_bind(count, ColumnType::Scalar(ScalarType::BigInt));
            }
        }
        refuse_if(query.fetch.is_some(), "this form of FETCH", "Use LIMIT, or rank().")
    }

    fn pre_visit_statement(&mut self, _: &mut ast::Statement) -> ControlFlow<Error> {
        refuse_if(true, "a write inside a query", "Run it as a statement of its own.")
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        refuse_if(select.into.is_some(), "SELECT INTO", "Create the table, then insert into it.")
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        let is_sampled = matches!(
            table,
            TableFactor::Table { sample: Some(_), .. }
                | TableFactor::Derived { sample: Some(_), .. }
        );
        refuse_if(is_sampled, "TABLESAMPLE", "Filter on random().")
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let Expr::Value(literal) = expr else { return ControlFlow::Continue(()) };
        match &literal.value {
            ast::Value::Placeholder(name) => match parameter_index(name) {
                Ok(index) => self.0.note_parameter(index, None),
                Err(error) => return ControlFlow::Break(error.at(literal.span.start)),
            },
            ast::Value::Number(digits, _)
                if digits.len() > FLOAT_DIGITS + 1
                    && digits.parse::<i64>().is_err()
                    && parse_scalar(digits, ScalarType::Decimal).is_ok() =>
            {
                let value = ast::Value::SingleQuotedString(digits.clone()).with_span(literal.span);
                *expr = Expr::TypedString(ast::TypedString {
                    data_type: ast::DataType::Decimal(ast::ExactNumberInfo::None),
                    value,
                    uses_odbc_syntax: false,
                });
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

fn select(items: Vec<Expr>, table: Option<&Table>, selection: Option<&Expr>) -> Box<ast::Query> {
    let template = Parser::new(&PostgreSqlDialect {})
        .try_with_sql("SELECT 1 FROM t")
        .and_then(|mut parser| parser.parse_query());
    let mut query = template.expect("the template parses");
    let SetExpr::Select(select) = &mut *query.body else {
        unreachable!("the template is a SELECT")
    };
    select.projection = items
        .into_iter()
        .zip(0..)
        .map(|(expr, index)| SelectItem::ExprWithAlias {
            expr,
            alias: quoted(&format!("item {index}")),
        })
        .collect();
    select.selection = selection.cloned();
    match (table, &mut select.from[0].relation) {
        (Some(table), TableFactor::Table { name, .. }) => {
            *name = ObjectName::from(vec![quoted(&table.name.keyspace), quoted(&table.name.table)])
        }
        _ => select.from.clear(),
    }
    query
}

impl Query {
    /// One row with these values, if there are any.
    pub fn computing(values: Vec<Expr>) -> Option<Box<ast::Query>> {
        (!values.is_empty()).then(|| select(values, None, None))
    }

    /// For each row that `selection` takes, its key columns and then `values`.
    pub fn selecting_keys(
        table: &Table,
        values: Vec<Expr>,
        selection: Option<&Expr>,
    ) -> Box<ast::Query> {
        let keys = table
            .schema
            .key
            .iter()
            .map(|part| Expr::Identifier(quoted(&table.schema.columns[part.column].name)));
        select(keys.chain(values).collect(), Some(table), selection)
    }
}
