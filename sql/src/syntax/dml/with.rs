//! `WITH` before a write. The write has no query of its own to hold it, so each query in it does.

use std::ops::ControlFlow;

use sqlparser::ast::{self, Query, SetExpr, TableFactor, VisitMut, VisitorMut};

use crate::error::{Error, Result};
use crate::query::sql_tree;
use crate::syntax::{Action, Change, InsertSource, Write, has_random_values, normalize};

struct Spreader {
    with: ast::With,
    /// How many queries enclose what is visited.
    depth: usize,
    copies: usize,
}

pub(super) fn spread(with: ast::With, write: &mut Write) -> Result<()> {
    if ast::visit_statements(&with, |_| ControlFlow::Break(())).is_break() {
        return Err(Error::unsupported("a write inside WITH", "Run it as a statement of its own."));
    }
    let mut spreader = Spreader { with, depth: 0, copies: 0 };
    match &mut write.action {
        Action::Insert(insert) => match &mut insert.source {
            InsertSource::Values(rows) => spreader.cover(rows),
            InsertSource::Json { text, .. } => spreader.cover(text),
            InsertSource::Query(query) => spreader.cover(query),
        },
        Action::Modify(modify) => {
            modify.changes.iter_mut().for_each(|(_, value): &mut Change| spreader.cover(value));
            spreader.cover(&mut modify.from);
            spreader.cover(&mut modify.selection);
        }
    }
    if spreader.copies > 1 && has_random_values(&spreader.with) {
        let what = "using a WITH query that has random values twice";
        return Err(Error::unsupported(what, "Store the values first."));
    }
    Ok(())
}

impl Spreader {
    fn cover(&mut self, part: &mut impl VisitMut) {
        let ControlFlow::Continue(()) = part.visit(self);
    }

    fn attach(&mut self, query: &mut Query) {
        if query.with.is_some() {
            let mut outer = *sql_tree::select(Vec::new(), Vec::new(), None);
            *outer.body = SetExpr::Query(query.clone().into());
            *query = outer;
        }
        query.with = Some(self.with.clone());
        self.copies += 1;
    }
}

impl VisitorMut for Spreader {
    type Break = std::convert::Infallible;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        self.depth -= 1;
        if self.depth == 0 {
            self.attach(query);
        }
        ControlFlow::Continue(())
    }

    /// In the write's own `FROM` or `USING`, the name of a `WITH` query becomes a subquery.
    fn post_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<Self::Break> {
        if self.depth == 0
            && let TableFactor::Table { name, alias, args: None, .. } = relation
            && let [ast::ObjectNamePart::Identifier(name)] = name.0.as_slice()
            && let Some(cte) = self
                .with
                .cte_tables
                .iter()
                .find(|cte| normalize(&cte.alias.name) == normalize(name))
        {
            let alias =
                alias.take().or(Some(ast::TableAlias { columns: Vec::new(), ..cte.alias.clone() }));
            let from = vec![ast::TableWithJoins { relation: relation.clone(), joins: Vec::new() }];
            let mut subquery =
                sql_tree::select(vec![ast::SelectItem::Wildcard(Default::default())], from, None);
            self.attach(&mut subquery);
            *relation = TableFactor::Derived { lateral: false, subquery, alias, sample: None };
        }
        ControlFlow::Continue(())
    }
}
