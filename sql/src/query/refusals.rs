//! Queries that DataFusion would accept and answer wrongly, or with a clause ignored.

use std::ops::ControlFlow;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{self as logical, LogicalPlan, SkipType};
use sqlparser::ast::{
    self, Expr, JoinConstraint, JoinOperator, SetExpr, SetOperator, SetQuantifier, TableFactor,
    Visit, Visitor,
};

use crate::error::{Error, Result, code};
use crate::syntax::has_random_values;
use crate::syntax::normalize;

pub(super) fn check_syntax(query: &ast::Query) -> Result<()> {
    query.visit(&mut Checker).break_value().map_or(Ok(()), Err)
}

struct Checker;

fn refuse_if(is_present: bool, what: &str, instead: &str) -> ControlFlow<Error> {
    if is_present {
        ControlFlow::Break(Error::unsupported(what, instead))
    } else {
        ControlFlow::Continue(())
    }
}

fn has_multiset_operation(body: &SetExpr) -> bool {
    let SetExpr::SetOperation { left, op, set_quantifier, right } = body else { return false };
    *op != SetOperator::Union && *set_quantifier == SetQuantifier::All
        || has_multiset_operation(left)
        || has_multiset_operation(right)
}

/// DataFusion runs a `WITH` query anew for each use.
fn repeats_random_values(cte: &ast::Cte, query: &ast::Query) -> bool {
    let mut uses = 0;
    has_random_values(&cte.query)
        && ast::visit_relations(query, |name| {
            uses += usize::from(
                name.0[0].as_ident().map(normalize) == Some(normalize(&cte.alias.name)),
            );
            if uses > 1 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
        .is_break()
}

fn check_joins(table: &ast::TableWithJoins) -> ControlFlow<Error> {
    let merges_columns = |join: &ast::Join| match &join.join_operator {
        JoinOperator::Right(constraint)
        | JoinOperator::RightOuter(constraint)
        | JoinOperator::FullOuter(constraint) => {
            matches!(constraint, JoinConstraint::Using(_) | JoinConstraint::Natural)
        }
        _ => false,
    };
    refuse_if(
        table.joins.iter().any(merges_columns),
        "USING or NATURAL in a right or full join",
        "Use ON, and coalesce() the two columns.",
    )
}

impl Visitor for Checker {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Error> {
        refuse_if(
            !query.locks.is_empty(),
            "locking rows in a subquery or a set operation",
            "Put FOR UPDATE on a SELECT of its own, from one table.",
        )?;
        refuse_if(
            query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties || fetch.percent),
            "this form of FETCH",
            "Use LIMIT, or rank().",
        )?;
        refuse_if(
            has_multiset_operation(&query.body),
            "ALL with INTERSECT or EXCEPT",
            "Number the duplicates with row_number(), or leave out ALL.",
        )?;
        let mut ctes =
            query.with.iter().filter(|with| !with.recursive).flat_map(|with| &with.cte_tables);
        refuse_if(
            ctes.any(|cte| repeats_random_values(cte, query)),
            "using a WITH query that has random values twice",
            "Store the values first.",
        )
    }

    fn pre_visit_statement(&mut self, _: &ast::Statement) -> ControlFlow<Error> {
        refuse_if(true, "a write inside a query", "Run it as a statement of its own.")
    }

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<Error> {
        refuse_if(select.into.is_some(), "SELECT INTO", "Create the table, then insert into it.")?;
        select.from.iter().try_for_each(check_joins)
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Error> {
        match table {
            TableFactor::Table { sample, .. } | TableFactor::Derived { sample, .. } => {
                refuse_if(sample.is_some(), "TABLESAMPLE", "Filter on random().")
            }
            TableFactor::NestedJoin { table_with_joins, .. } => check_joins(table_with_joins),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        use ast::DataType::{Char, Character, CharacterVarying, Varchar};
        match expr {
            Expr::SimilarTo { .. } => {
                refuse_if(true, "SIMILAR TO", "Use LIKE, or ~ with a regular expression.")
            }
            Expr::Function(function) => match function.name.to_string().to_lowercase().as_str() {
                "token" => refuse_if(
                    true,
                    "token()",
                    "Partitions are in order of their values: compare the key itself.",
                ),
                name => refuse_if(
                    name.starts_with("mask_") || name.starts_with("similarity_"),
                    &format!("{name}()"),
                    "Compute it with SQL's functions of text and arrays.",
                ),
            },
            Expr::Cast { data_type, .. } => {
                let has_length = matches!(
                    data_type,
                    Varchar(Some(_)) | CharacterVarying(Some(_)) | Char(_) | Character(_)
                );
                refuse_if(has_length, "a cast to text of a fixed length", "Use left().")
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

/// Turning these into joins loses their offset, or the row that an aggregate gives for no input.
pub(super) fn check_subquery(expr: &logical::Expr) -> Result<()> {
    let subquery = match expr {
        logical::Expr::Exists(exists) => &exists.subquery,
        logical::Expr::InSubquery(within) => &within.subquery,
        logical::Expr::SetComparison(comparison) => &comparison.subquery,
        _ => return Ok(()),
    };
    let is_lost = |plan: &LogicalPlan| match plan {
        LogicalPlan::Limit(limit) => !matches!(limit.get_skip_type(), Ok(SkipType::Literal(0))),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        _ => false,
    };
    if subquery.subquery.exists(|plan| Ok(is_lost(plan) && !plan.all_out_ref_exprs().is_empty()))? {
        let what = "OFFSET, or an aggregate without GROUP BY, in a correlated EXISTS or IN";
        return Err(Error::unsupported(
            what,
            "Compare with a scalar subquery, such as (SELECT count(*) ...) > 1.",
        ));
    }
    Ok(())
}

/// The query of a write must give exactly one row for each row that it writes.
pub(super) fn check_row_by_row(plan: &LogicalPlan) -> Result<()> {
    let check = |plan: &LogicalPlan| match plan {
        LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Unnest(_) => {
            Err(Error::new(
                code::GROUPING,
                "a value to write cannot be an aggregate, a window function or unnest()",
            )
            .into())
        }
        _ => Ok(TreeNodeRecursion::Continue),
    };
    Ok(plan.apply(check).map(drop)?)
}
