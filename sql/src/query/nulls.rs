//! `IN` and NULL. DataFusion's rewrites of `IN` often give false for what should be NULL. That is
//! harmless only where both mean that a row is left out.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::expr::{Exists, InList, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, binary_expr, lit, when,
};

use super::functions;

pub(super) fn keep_unknowns(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&plan);
    match plan {
        LogicalPlan::Filter(_) => {
            plan.map_expressions(|predicate| as_filter(predicate, true).map(Transformed::yes))
        }
        _ => plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(Transformed::yes(name.restore(as_value(expr, false)?)))
        }),
    }
}

/// For a place where NULL and false are alike.
fn as_filter(expr: Expr, is_conjunct: bool) -> Result<Expr> {
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            let is_conjunct = is_conjunct && op == Operator::And;
            binary_expr(as_filter(*left, is_conjunct)?, op, as_filter(*right, is_conjunct)?)
        }
        Expr::InList(InList { expr, mut list, negated: false }) => {
            list.retain(|item| !item.as_literal().is_some_and(ScalarValue::is_null));
            if list.is_empty() { lit(false) } else { as_value(*expr, true)?.in_list(list, false) }
        }
        // The negated form becomes a join that knows about NULL.
        Expr::InSubquery(ref within)
            if !within.negated || is_conjunct && within.subquery.outer_ref_columns.is_empty() =>
        {
            expr
        }
        other => as_value(other, true)?,
    })
}

/// For a place where they are not. Only a filter can have `EXISTS` as it is.
fn as_value(expr: Expr, is_in_filter: bool) -> Result<Expr> {
    let rewritten = expr.transform_up(|expr| {
        Ok(Transformed::yes(match expr {
            Expr::InList(_) => functions::opaque(expr),
            // ORs of equalities are made into lists, and lists under an AND into one.
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) if matches!(&*right, Expr::BinaryExpr(or) if or.op == Operator::Or) => {
                left.and(functions::opaque(*right))
            }
            Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                let within = three_valued_in(*expr, subquery)?;
                if negated { !within } else { within }
            }
            Expr::Exists(Exists { subquery, negated }) if !is_in_filter => {
                let rows = summary(&subquery, count(lit(1)))?;
                if negated { rows.eq(lit(0i64)) } else { rows.gt(lit(0i64)) }
            }
            other => return Ok(Transformed::no(other)),
        }))
    });
    rewritten.data()
}

fn summary(subquery: &Subquery, aggregate: Expr) -> Result<Expr> {
    let plan = LogicalPlanBuilder::new_from_arc(subquery.subquery.clone())
        .aggregate(Vec::<Expr>::new(), [aggregate])?
        .build()?;
    Ok(Expr::ScalarSubquery(subquery.with_plan(Arc::new(plan))))
}

fn three_valued_in(value: Expr, subquery: Subquery) -> Result<Expr> {
    if !subquery.outer_ref_columns.is_empty() {
        return Ok(Expr::SetComparison(SetComparison::new(
            value.into(),
            subquery,
            Operator::Eq,
            SetQuantifier::Any,
        )));
    }
    let column = Expr::Column(subquery.subquery.schema().qualified_field(0).into());
    let (rows, known_rows) =
        (summary(&subquery, count(lit(1)))?, summary(&subquery, count(column))?);
    let is_unknown =
        rows.clone().gt(lit(0i64)).and(value.clone().is_null()).or(rows.gt(known_rows));
    let is_found = Expr::InSubquery(InSubquery::new(value.into(), subquery, false));
    when(is_found, lit(true))
        .when(is_unknown, lit(ScalarValue::Boolean(None)))
        .otherwise(lit(false))
}
