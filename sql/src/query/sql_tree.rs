//! Syntax trees on their way to DataFusion's planner.

use std::ops::ControlFlow;

use barrow_engine::{ColumnType, ScalarType, Table};
use rust_decimal::Decimal;
use sqlparser::ast::{
    self, BinaryOperator, Expr, Ident, ObjectName, SelectItem, SetExpr, TableFactor, VisitMut,
    VisitorMut,
};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use super::Query;
use super::functions::ANY_OF;
use crate::error::{Error, Result};
use crate::syntax::call;
use crate::term::{Binder, parameter_index};
use crate::value::parse_scalar;

/// A float holds this many decimal digits exactly.
const FLOAT_DIGITS: usize = 15;
const ROW_FIELDS_MAX: usize = 64;

/// Notes the parameters, and restates what DataFusion lacks or would compute otherwise.
pub(super) fn prepare(query: &mut ast::Query, binder: &mut Binder) -> Result<()> {
    query.visit(&mut Preparer(binder)).break_value().map_or(Ok(()), Err)
}

struct Preparer<'a>(&'a mut Binder);

impl VisitorMut for Preparer<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        if let Some(fetch) = query.fetch.take() {
            let offset = query.limit_clause.take().and_then(|clause| {
                if let ast::LimitClause::LimitOffset { offset, .. } = clause {
                    offset
                } else {
                    None
                }
            });
            let limit = fetch.quantity.unwrap_or_else(|| number("1".into()));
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
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), span }) = expr
        {
            match parameter_index(name) {
                Ok(index) => self.0.note_parameter(index, None),
                Err(error) => return ControlFlow::Break(error.at(span.start)),
            }
        }
        if let Some(restated) = restate(expr) {
            *expr = restated;
        }
        ControlFlow::Continue(())
    }
}

fn number(digits: String) -> Expr {
    Expr::value(ast::Value::Number(digits, false))
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::Nested(Expr::BinaryOp { left: left.into(), op, right: right.into() }.into())
}

fn not_if(negated: bool, expr: Expr) -> Expr {
    if negated { Expr::UnaryOp { op: ast::UnaryOperator::Not, expr: expr.into() } } else { expr }
}

fn decimal_of(expr: &Expr) -> Option<Decimal> {
    match expr {
        Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => {
            Decimal::from_str_exact(digits).ok()
        }
        Expr::Nested(inner) => decimal_of(inner),
        _ => None,
    }
}

/// A number with more digits than a float keeps is made a decimal.
fn exact_number(digits: String) -> Expr {
    if digits.len() <= FLOAT_DIGITS + 1
        || digits.parse::<i64>().is_ok()
        || parse_scalar(&digits, ScalarType::Decimal).is_err()
    {
        return number(digits);
    }
    let (value, data_type) = (
        ast::Value::SingleQuotedString(digits).into(),
        ast::DataType::Decimal(ast::ExactNumberInfo::None),
    );
    Expr::TypedString(ast::TypedString { data_type, value, uses_odbc_syntax: false })
}

/// Compares rows field by field, so that NULL is unknown and each literal meets its column.
fn compare_rows(left: &[Expr], op: &BinaryOperator, right: &[Expr]) -> Option<Expr> {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    let fields =
        |op: BinaryOperator| Some(binary(left.first()?.clone(), op, right.first()?.clone()));
    let rest = || compare_rows(&left[1..], op, &right[1..]);
    match op {
        _ if left.len() != right.len() || left.len() > ROW_FIELDS_MAX => None,
        Eq | NotEq | Lt | LtEq | Gt | GtEq if left.len() == 1 => fields(op.clone()),
        Eq => Some(binary(fields(Eq)?, And, rest()?)),
        NotEq => Some(binary(fields(NotEq)?, Or, rest()?)),
        Lt | LtEq => Some(binary(fields(Lt)?, Or, binary(fields(Eq)?, And, rest()?))),
        Gt | GtEq => Some(binary(fields(Gt)?, Or, binary(fields(Eq)?, And, rest()?))),
        _ => None,
    }
}

/// Balanced, so that a long list makes a shallow tree.
fn any_row(row: &[Expr], candidates: &[Expr]) -> Option<Expr> {
    match candidates {
        [Expr::Tuple(only)] => compare_rows(row, &BinaryOperator::Eq, only),
        [] | [_] => None,
        _ => {
            let (first, second) = candidates.split_at(candidates.len() / 2);
            Some(binary(any_row(row, first)?, BinaryOperator::Or, any_row(row, second)?))
        }
    }
}

fn restate(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. })
            if digits.len() > FLOAT_DIGITS =>
        {
            Some(exact_number(digits.clone()))
        }
        Expr::BinaryOp { left, op, right } => match (&**left, &**right) {
            (Expr::Tuple(left), Expr::Tuple(right)) => compare_rows(left, op, right),
            // As written, 0.1 + 0.2 is 0.3.
            (left, right) => {
                let (left, right) = (decimal_of(left)?, decimal_of(right)?);
                let result = match op {
                    BinaryOperator::Plus => left.checked_add(right),
                    BinaryOperator::Minus => left.checked_sub(right),
                    BinaryOperator::Multiply => left.checked_mul(right),
                    _ => None,
                };
                result
                    .filter(|result| result.scale() > 0 && result.scale() < Decimal::MAX_SCALE)
                    .map(|result| exact_number(result.to_string()))
            }
        },
        Expr::InList { expr, list, negated } if let Expr::Tuple(row) = &**expr => {
            Some(not_if(*negated, any_row(row, list)?))
        }
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. }
        | Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right }
            if matches!(**right, Expr::Value(_)) =>
        {
            Some(not_if(
                matches!(expr, Expr::AllOp { .. }),
                call(ANY_OF, [(**left).clone(), (**right).clone()]),
            ))
        }
        // PostgreSQL gives the time that a clock there shows.
        Expr::AtTimeZone { .. } => Some(call("to_local_time", [expr.clone()])),
        _ => None,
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
