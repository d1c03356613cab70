//! Queries that are short to write, but that planning would multiply beyond any memory.

use std::ops::ControlFlow;

use sqlparser::ast::{self, Expr, GroupByExpr, TableFactor, Visit, Visitor};

use crate::error::{Error, Result, code};
use crate::limits::{self, COPIES_MAX, FROM_ITEMS_MAX, RESULT_COLUMNS_MAX};
use crate::syntax::normalize;

pub(super) fn check(query: &ast::Query) -> Result<()> {
    query.visit(&mut Checker::default()).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct Checker {
    /// Those around the expression being visited.
    copiers: Vec<Copier>,
    /// Those that have been met, each with its name.
    with_queries: foldhash::HashMap<*const ast::Query, String>,
    /// How many queries each stands for, with those that it names.
    sizes: foldhash::HashMap<String, usize>,
    /// The same so far, for each query around the one being visited.
    open_sizes: Vec<usize>,
}

/// An expression whose operands planning will copy.
struct Copier {
    expr: *const Expr,
    copies: usize,
    /// The one operand that is not copied.
    spared: Option<*const Expr>,
}

impl Copier {
    fn of(expr: &Expr) -> Option<Self> {
        let (copies, spared) = match expr {
            Expr::Between { .. } | Expr::Subquery(_) => (2, None),
            Expr::BinaryOp { left, .. } if matches!(**left, Expr::Tuple(_)) => (2, None),
            Expr::InList { expr, list, .. } if matches!(**expr, Expr::Tuple(_)) => {
                (list.len(), None)
            }
            Expr::InSubquery { .. } | Expr::AnyOp { .. } | Expr::AllOp { .. } => (4, None),
            Expr::Function(function) => (2, Some(last_alternative(function)? as _)),
            _ => return None,
        };
        Some(Self { expr, copies, spared })
    }
}

/// Of `coalesce` and its like, which become a `CASE` that has each other argument twice.
fn last_alternative(function: &ast::Function) -> Option<&Expr> {
    let name = normalize(function.name.0.last()?.as_ident()?);
    match &function.args {
        ast::FunctionArguments::List(list) if matches!(&*name, "coalesce" | "nvl" | "ifnull") => {
            match list.args.last()? {
                ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(last)) => Some(last),
                _ => None,
            }
        }
        _ => None,
    }
}

fn grouping_sets(item: &Expr) -> usize {
    match item {
        Expr::Cube(parts) => 2usize.saturating_pow(parts.len() as u32),
        Expr::Rollup(parts) => parts.len() + 1,
        Expr::GroupingSets(sets) => sets.len(),
        _ => 1,
    }
}

fn product(factors: impl Iterator<Item = usize>) -> usize {
    factors.fold(1, usize::saturating_mul)
}

fn refuse_if(is_too_complex: bool, problem: impl FnOnce() -> String) -> ControlFlow<Error> {
    match is_too_complex {
        true => ControlFlow::Break(Error::new(code::TOO_COMPLEX, problem())),
        false => ControlFlow::Continue(()),
    }
}

impl Checker {
    fn grow(&mut self, queries: usize) -> ControlFlow<Error> {
        let Some(size) = self.open_sizes.last_mut() else { return ControlFlow::Continue(()) };
        *size += queries;
        refuse_if(*size > COPIES_MAX, || {
            format!(
                "with each use of a WITH query written out, there are over {COPIES_MAX} queries"
            )
        })
    }
}

impl Visitor for Checker {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Error> {
        let named = query.with.iter().flat_map(|with| &with.cte_tables);
        self.with_queries
            .extend(named.map(|cte| (&raw const *cte.query, normalize(&cte.alias.name))));
        self.open_sizes.push(1);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Error> {
        let size = self.open_sizes.pop().expect("it was pushed before the visit");
        let Some(name) = self.with_queries.remove(&(query as _)) else { return self.grow(size) };
        // A name that is given again in a subquery must not hide a larger query.
        let known = self.sizes.entry(name).or_default();
        *known = size.max(*known);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Error> {
        let TableFactor::Table { name, .. } = table else { return ControlFlow::Continue(()) };
        let name = name.0[0].as_ident().filter(|_| !self.sizes.is_empty()).map(normalize);
        self.grow(name.and_then(|name| self.sizes.get(&name).copied()).unwrap_or(0))
    }

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<Error> {
        // The query of a write has the columns of a key besides those that it gives.
        if select.projection.len() > 2 * RESULT_COLUMNS_MAX {
            limits::check_result_columns(select.projection.len())
                .map_or_else(ControlFlow::Break, ControlFlow::Continue)?;
        }
        if let GroupByExpr::Expressions(items, _) = &select.group_by {
            refuse_if(product(items.iter().map(grouping_sets)) > COPIES_MAX, || {
                format!("GROUP BY makes more than {COPIES_MAX} grouping sets")
            })?;
        }
        refuse_if(select.from.len() > FROM_ITEMS_MAX, || {
            format!("a FROM clause lists more than {FROM_ITEMS_MAX} tables")
        })
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.copiers.pop_if(|copier| copier.spared == Some(expr));
        let Some(copier) = Copier::of(expr) else { return ControlFlow::Continue(()) };
        self.copiers.push(copier);
        let copies = product(self.copiers.iter().map(|copier| copier.copies));
        refuse_if(self.copiers.len() > 1 && copies > COPIES_MAX, || {
            "subqueries, BETWEEN, IN, ANY, coalesce() or row comparisons nest too deeply".into()
        })
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.copiers.pop_if(|copier| std::ptr::eq(copier.expr, expr));
        ControlFlow::Continue(())
    }
}
