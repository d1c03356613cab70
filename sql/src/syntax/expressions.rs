//! Questions about `sqlparser`'s expressions.

use std::ops::ControlFlow;

use barrow_engine::Schema;
use sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Visit, Visitor,
};

use super::normalize;

/// The column that an expression names, given the name that the table goes by.
pub(crate) fn column_named(expr: &Expr, schema: &Schema, qualifier: &str) -> Option<usize> {
    match expr {
        Expr::Identifier(name) => schema.position(&normalize(name)),
        Expr::CompoundIdentifier(parts) => match parts.as_slice() {
            [table, name] if normalize(table) == qualifier => schema.position(&normalize(name)),
            _ => None,
        },
        Expr::Nested(inner) => column_named(inner, schema, qualifier),
        _ => None,
    }
}

/// Whether it is this word, without quotes.
pub(crate) fn is_bare(expr: &Expr, word: &str) -> bool {
    matches!(expr, Expr::Identifier(name) if name.quote_style.is_none() && name.value.eq_ignore_ascii_case(word))
}

/// The name and the plain arguments of a call.
pub(crate) fn simple_call(expr: &Expr) -> Option<(String, Vec<&Expr>)> {
    let Expr::Function(ast::Function {
        name,
        args,
        filter: None,
        over: None,
        null_treatment: None,
        within_group,
        ..
    }) = expr
    else {
        return None;
    };
    let [name] = name.0.as_slice() else { return None };
    let arguments = match args {
        FunctionArguments::None => &[][..],
        FunctionArguments::List(list)
            if list.duplicate_treatment.is_none() && list.clauses.is_empty() =>
        {
            &list.args
        }
        _ => return None,
    };
    let arguments = arguments.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    within_group
        .is_empty()
        .then_some((normalize(name.as_ident()?), arguments.collect::<Option<_>>()?))
}

/// Whether `matches` takes any expression within, in subqueries too.
pub(crate) fn has_expression(within: &impl Visit, matches: impl Fn(&Expr) -> bool) -> bool {
    let check = |expr: &Expr| {
        if matches(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    ast::visit_expressions(within, check).is_break()
}

/// Whether any of these expressions gives another value each time.
pub(crate) fn has_random_values(within: &impl Visit) -> bool {
    const RANDOM: [&str; 5] =
        ["random", "uuid", "gen_random_uuid", "currenttimeuuid", "current_timeuuid"];
    has_expression(within, |expr| {
        simple_call(expr).is_some_and(|(name, _)| RANDOM.contains(&name.as_str()))
    })
}

/// Whether `matches` takes any expression outside subqueries.
pub(crate) fn has_own_expression(within: &impl Visit, matches: impl Fn(&Expr) -> bool) -> bool {
    struct Search<F>(F, usize);
    impl<F: Fn(&Expr) -> bool> Visitor for Search<F> {
        type Break = ();

        fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
            self.1 += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
            self.1 -= 1;
            ControlFlow::Continue(())
        }

        fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
            if self.1 == 0 && self.0(expr) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        }
    }
    within.visit(&mut Search(matches, 0)).is_break()
}

pub(crate) fn mentions_columns(expr: &Expr) -> bool {
    has_own_expression(expr, |expr| {
        matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
            && !["nan", "infinity", "unset"].iter().any(|word| is_bare(expr, word))
    })
}

/// The expressions that `AND` joins.
pub(crate) fn conjuncts(expr: Option<&Expr>) -> Vec<&Expr> {
    let (mut rest, mut found) = (Vec::from_iter(expr), Vec::new());
    while let Some(expr) = rest.pop() {
        match expr {
            Expr::Nested(inner) => rest.push(inner),
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                rest.extend([&**right, &**left])
            }
            other => found.push(other),
        }
    }
    found
}

pub(crate) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::Nested(Expr::BinaryOp { left: left.into(), op, right: right.into() }.into())
}
