//! Syntax trees on their way to DataFusion's planner.

use std::ops::ControlFlow;

use barrow_engine::ScalarType;
use rust_decimal::Decimal;
use sqlparser::ast::{
    self, BinaryOperator, Expr, SelectItem, SetExpr, TableFactor, VisitMut, VisitorMut,
};

use super::functions::{ANY_OF, TUPLE_LITERAL};
use super::parameters;
use super::sql_tree::{items, quoted, select};
use crate::binder::{Binder, parameter_index};
use crate::error::{Error, Result};
use crate::syntax::{self, binary, call};
use crate::term::Term;
use crate::value::{Value, parse_scalar};
use sqlparser::ast::BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};

/// A float holds this many decimal digits exactly.
const FLOAT_DIGITS: usize = 15;
const ROW_FIELDS_MAX: usize = 64;

/// Notes the parameters, and restates what DataFusion lacks or would compute otherwise.
pub(super) fn prepare(query: &mut ast::Query, binder: &mut Binder) -> Result<()> {
    query.visit(&mut Preparer(binder)).break_value().map_or(Ok(()), Err)?;
    narrow_integers(query);
    // The rows that are left are values, and not sides of a comparison of rows.
    let _ = ast::visit_expressions_mut(query, |expr| {
        if let Expr::Tuple(fields) = expr {
            *expr = call(TUPLE_LITERAL, std::mem::take(fields));
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(())
}

/// A result that is a whole number, as written, is an `int` if it fits.
fn narrow_integers(query: &mut ast::Query) {
    let SetExpr::Select(select) = &mut *query.body else { return };
    for item in &mut select.projection {
        if let SelectItem::ExprWithAlias { expr, .. } = item
            && matches!(expr, Expr::Value(_) | Expr::UnaryOp { op: ast::UnaryOperator::Minus, .. })
            && expr.to_string().parse::<i32>().is_ok()
        {
            *expr = cast(expr.clone(), ast::DataType::Int(None));
        }
    }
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
        if let Some(ast::LimitClause::LimitOffset { limit, offset, .. }) = &mut query.limit_clause {
            for count in limit.iter_mut().chain(offset.iter_mut().map(|offset| &mut offset.value)) {
                // Binding it tells a parameter its type; any error comes again from the planner.
                let bound = self.0.try_bind(count, &ScalarType::BigInt.into());
                if let Ok(Some(Term::Constant(Value::Text(digits)))) = bound
                    && let Ok(quoted) = parse_scalar(&digits, ScalarType::BigInt)
                {
                    *count = number(quoted.to_string());
                }
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        name_series(select);
        for condition in syntax::conjuncts(select.selection.as_ref()) {
            parameters::note(condition, ScalarType::Boolean.into(), self.0);
        }
        let conjuncts = syntax::conjuncts(select.selection.as_ref());
        if conjuncts.iter().any(|conjunct| row_in_subquery(conjunct).is_some()) {
            let restated = conjuncts
                .into_iter()
                .map(|conjunct| row_in_subquery(conjunct).unwrap_or_else(|| conjunct.clone()));
            select.selection = restated.reduce(|left, right| binary(left, And, right));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<Error> {
        restate_series(relation);
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        parameters::note_operands(expr, self.0);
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

/// The alias of a function in `FROM` names its one column too, if the query uses it so.
fn name_series(select: &mut ast::Select) {
    let is_function = |relation: &TableFactor| {
        matches!(relation, TableFactor::Table { args: Some(_), .. } | TableFactor::UNNEST { .. })
    };
    if !relations(&mut select.from).any(|relation| is_function(relation)) {
        return;
    }
    let whole = select.clone();
    for relation in relations(&mut select.from).filter(|relation| is_function(relation)) {
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. } = relation
            && alias.columns.is_empty()
            && syntax::has_expression(
                &whole,
                |expr| matches!(expr, Expr::Identifier(name) if syntax::normalize(name) == syntax::normalize(&alias.name)),
            )
        {
            alias
                .columns
                .push(ast::TableAliasColumnDef { name: alias.name.clone(), data_type: None });
        }
    }
}

/// DataFusion makes a series in `FROM` while it plans, when parameters have no values yet.
fn restate_series(relation: &mut TableFactor) {
    let TableFactor::Table { name, alias, args: Some(ast::TableFunctionArgs { args, .. }), .. } =
        relation
    else {
        return;
    };
    let operands = Vec::from_iter(args.iter().filter_map(|argument| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(operand)) => Some(operand),
        _ => None,
    }));
    let is_parameter = |expr: &Expr| parameters::index_of(expr).is_some();
    if name.to_string().eq_ignore_ascii_case("generate_series")
        && operands.iter().any(|operand| syntax::has_expression(*operand, is_parameter))
    {
        let expr = call("generate_series", operands.into_iter().cloned());
        let subquery = select(
            vec![SelectItem::ExprWithAlias { expr, alias: quoted("value") }],
            Vec::new(),
            None,
        );
        *relation =
            TableFactor::Derived { lateral: false, subquery, alias: alias.take(), sample: None };
    }
}

fn relations(from: &mut [ast::TableWithJoins]) -> impl Iterator<Item = &mut TableFactor> {
    from.iter_mut().flat_map(|ast::TableWithJoins { relation, joins }| {
        [relation].into_iter().chain(joins.iter_mut().map(|join| &mut join.relation))
    })
}

fn number(digits: String) -> Expr {
    Expr::value(ast::Value::Number(digits, false))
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

/// `(a, b) IN (subquery)`, where NULL and false are alike.
fn row_in_subquery(expr: &Expr) -> Option<Expr> {
    let Expr::InSubquery { expr, subquery, negated } = expr else { return None };
    let Expr::Tuple(row) = &**expr else { return None };
    let names: Vec<_> = (0..row.len()).map(|index| quoted(&format!("field {index}"))).collect();
    let matches = row
        .iter()
        .zip(&names)
        .map(|(value, name)| binary(Expr::Identifier(name.clone()), Eq, value.clone()));
    let matches = matches
        .map(|equal| if *negated { Expr::IsNotFalse(equal.into()) } else { equal })
        .reduce(|left, right| binary(left, And, right));
    let columns =
        names.into_iter().map(|name| ast::TableAliasColumnDef { name, data_type: None }).collect();
    let alias =
        Some(ast::TableAlias { explicit: true, name: quoted("the rows"), columns, at: None });
    let relation =
        TableFactor::Derived { lateral: false, subquery: subquery.clone(), alias, sample: None };
    let subquery = select(
        items([number("1".into())]),
        vec![ast::TableWithJoins { relation, joins: Vec::new() }],
        matches,
    );
    Some(Expr::Exists { subquery, negated: *negated })
}

fn cast(expr: Expr, data_type: ast::DataType) -> Expr {
    Expr::Cast {
        kind: ast::CastKind::Cast,
        expr: expr.into(),
        data_type,
        array: false,
        format: None,
    }
}

/// Functions that are others in disguise. Those of the current time all go by `now()`.
fn restate_call(name: &str, arguments: &[&Expr]) -> Option<Expr> {
    let now = || call("now", []);
    Some(match (name.replace('_', "").as_str(), arguments) {
        ("currenttimestamp" | "localtimestamp" | "transactiontimestamp", []) => now(),
        ("currentdate", []) => cast(now(), ast::DataType::Date),
        ("currenttime", []) => cast(now(), ast::DataType::Time(None, ast::TimezoneInfo::None)),
        ("currenttimeuuid", []) => call("newtimeuuid", [now()]),
        // In an expression, DataFusion's gives one array and not a row for each number.
        ("generateseries", _) => call("unnest", [call(name, arguments.iter().copied().cloned())]),
        ("countrows", []) => call("count", [number("1".into())]),
        ("floor", [time, step, start @ ..]) => {
            let instant = |time: &Expr| call("totimestamp", [time.clone()]);
            call(
                "date_bin",
                [
                    (*step).clone(),
                    instant(time),
                    instant(start.first().copied().unwrap_or(&number("0".into()))),
                ],
            )
        }
        _ => return None,
    })
}

/// DataFusion takes the name of a field, after a subscript or a bracket, only as a string.
fn quote_fields(root: &Expr, access_chain: &[ast::AccessExpr]) -> Expr {
    let mut is_a_name = matches!(root, Expr::Identifier(_));
    let quote = |access: &ast::AccessExpr| {
        is_a_name &= matches!(access, ast::AccessExpr::Dot(_));
        match access {
            ast::AccessExpr::Dot(Expr::Identifier(field)) if !is_a_name => ast::AccessExpr::Dot(
                Expr::value(ast::Value::SingleQuotedString(syntax::normalize(field))),
            ),
            other => other.clone(),
        }
    };
    Expr::CompoundFieldAccess {
        root: root.clone().into(),
        access_chain: access_chain.iter().map(quote).collect(),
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
            (left, right) if *op == BinaryOperator::PGOverlap => {
                Some(call("array_has_any", [left.clone(), right.clone()]))
            }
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
        Expr::InList { list, negated, .. } if list.is_empty() => {
            Some(Expr::value(ast::Value::Boolean(*negated)))
        }
        Expr::Identifier(word)
            if syntax::is_bare(expr, "nan") || syntax::is_bare(expr, "infinity") =>
        {
            Some(cast(
                Expr::value(ast::Value::SingleQuotedString(word.value.clone())),
                ast::DataType::DoublePrecision,
            ))
        }
        Expr::Function(_) => {
            syntax::simple_call(expr).and_then(|(name, arguments)| restate_call(&name, &arguments))
        }
        Expr::CompoundFieldAccess { root, access_chain } => Some(quote_fields(root, access_chain)),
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
