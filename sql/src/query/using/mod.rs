//! A column that `JOIN ... USING` or `NATURAL JOIN` merges. For `*`, DataFusion takes it from the
//! table whose name sorts first, even one that may have no row. It finds the bare name ambiguous in
//! `WHERE`, and in a subquery takes it for a column of the outer query. So both are written out.

mod columns;

use std::collections::HashMap;
use std::ops::ControlFlow;

use sqlparser::ast::{
    self, Expr, JoinConstraint, JoinOperator, SelectItem, TableFactor, Visit, VisitMut, Visitor,
    VisitorMut,
};

use self::columns::Known;
use super::resolver::Resolver;
use crate::error::{Error, Result};
use crate::syntax::normalize;

pub(super) fn write_out_merged(query: &mut ast::Query, resolver: &Resolver) -> Result<()> {
    if Visit::visit(query, &mut FindMerge).is_continue() {
        return Ok(());
    }
    let known = Known { resolver, named: Vec::new() };
    let mut writer = Writer { known, withs: Vec::new(), merged: Vec::new() };
    VisitMut::visit(query, &mut writer).break_value().map_or(Ok(()), Err)
}

fn unsupported() -> Error {
    Error::unsupported("USING or NATURAL in this query", "Join with ON.")
}

/// Right and full joins that merge are refused earlier.
fn merging(join: &ast::Join) -> Option<&JoinConstraint> {
    use JoinOperator::{Inner, Join, Left, LeftOuter};
    let (Join(on) | Inner(on) | Left(on) | LeftOuter(on)) = &join.join_operator else {
        return None;
    };
    matches!(on, JoinConstraint::Using(_) | JoinConstraint::Natural).then_some(on)
}

fn merges(item: &ast::TableWithJoins) -> bool {
    let within = |factor: &TableFactor| match factor {
        TableFactor::NestedJoin { table_with_joins, .. } => merges(table_with_joins),
        _ => false,
    };
    within(&item.relation)
        || item.joins.iter().any(|join| merging(join).is_some() || within(&join.relation))
}

struct FindMerge;

impl Visitor for FindMerge {
    type Break = ();

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<()> {
        match select.from.iter().any(merges) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    }
}

struct Writer<'a> {
    known: Known<'a>,
    /// For each query that it is within: its `WITH`, which is done, and how many were known before.
    withs: Vec<(Option<ast::With>, usize)>,
    /// For each query and `SELECT` that it is within, what the names of merged columns stand for.
    merged: Vec<HashMap<String, Expr>>,
}

impl Writer<'_> {
    fn write_out(&mut self, select: &mut ast::Select) -> Result<HashMap<String, Expr>> {
        if !select.from.iter().any(merges) {
            return Ok(HashMap::new());
        }
        let mut all = Vec::new();
        let shown = self.known.of_from(&select.from, &mut all)?;
        for item in std::mem::take(&mut select.projection) {
            match item {
                SelectItem::Wildcard(options) if options == Default::default() => select
                    .projection
                    .extend(shown.iter().map(|it| SelectItem::UnnamedExpr(it.expr()))),
                SelectItem::Wildcard(_) => return Err(unsupported()),
                other => select.projection.push(other),
            }
        }
        let [times_shown, times_in_all] = [&shown, &all].map(|columns| {
            let mut times = HashMap::<_, usize>::new();
            columns.iter().for_each(|it| *times.entry(&it.name).or_default() += 1);
            times
        });
        let merged =
            shown.iter().filter(|it| times_shown[&it.name] == 1 && times_in_all[&it.name] > 1);
        Ok(merged.map(|it| (it.name.clone(), it.expr())).collect())
    }
}

impl VisitorMut for Writer<'_> {
    type Break = Error;

    /// A `WITH` query sees only those before it, and itself if it is recursive.
    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        let (mut with, outer) = (query.with.take(), self.known.named.len());
        if let Some(ast::With { recursive, cte_tables, .. }) = &mut with {
            for cte in cte_tables {
                self.known.define(cte);
                let unseen = self.known.named.pop_if(|_| !*recursive);
                VisitMut::visit(&mut cte.query, self)?;
                self.known.named.extend(unseen);
            }
        }
        self.withs.push((with, outer));
        self.merged.push(HashMap::new());
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        let (with, outer) = self.withs.pop().expect("the query was entered");
        query.with = with;
        self.known.named.truncate(outer);
        self.merged.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        match self.write_out(select) {
            Ok(merged) => self.merged.push(merged),
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut ast::Select) -> ControlFlow<Error> {
        self.merged.pop();
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::Identifier(name) = expr
            && let Some(column) = self.merged.last().and_then(|it| it.get(&normalize(name)))
        {
            *expr = column.clone();
        }
        ControlFlow::Continue(())
    }
}
