//! What result columns are called.

use std::collections::HashSet;
use std::ops::ControlFlow;

use sqlparser::ast::{
    self, AccessExpr, Expr, Ident, Query, SelectItem, SetExpr, VisitMut, VisitorMut,
};

use crate::syntax::normalize;
use crate::term::simple_call;

/// PostgreSQL's name for an expression without an alias, or Cassandra's for its two functions.
fn name_of(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(normalize(name)),
        Expr::CompoundIdentifier(parts) => parts.last().map(normalize),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let field = access_chain.iter().rev().find_map(|access| {
                if let AccessExpr::Dot(field) = access { Some(field) } else { None }
            });
            name_of(field.unwrap_or(root))
        }
        Expr::Nested(inner) => name_of(inner),
        Expr::Cast { expr, data_type, .. } => {
            name_of(expr).or_else(|| Some(data_type.to_string().to_lowercase()))
        }
        Expr::Function(function) => match simple_call(expr) {
            Some((name, arguments)) if matches!(name.as_str(), "writetime" | "ttl") => {
                Some(format!("{name}({})", name_of(arguments.first()?)?))
            }
            _ => function.name.0.last()?.as_ident().map(normalize),
        },
        Expr::Subquery(query) => item_name(first_select(&query.body)?.projection.first()?),
        Expr::Case { .. } => Some("case".into()),
        Expr::Exists { .. } => Some("exists".into()),
        Expr::Array(_) => Some("array".into()),
        Expr::Extract { .. } => Some("extract".into()),
        Expr::Substring { .. } => Some("substring".into()),
        _ => None,
    }
}

/// Nothing for a wildcard.
fn item_name(item: &SelectItem) -> Option<String> {
    match item {
        SelectItem::UnnamedExpr(expr) => Some(name_of(expr).unwrap_or_else(|| "?column?".into())),
        SelectItem::ExprWithAlias { alias, .. } => Some(normalize(alias)),
        _ => None,
    }
}

fn first_select(body: &SetExpr) -> Option<&ast::Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::Query(query) => first_select(&query.body),
        SetExpr::SetOperation { left, .. } => first_select(left),
        _ => None,
    }
}

/// The names of the items before the first wildcard, and of those after the last.
pub(super) struct ResultNames(Vec<String>, Vec<String>);

impl ResultNames {
    pub fn of(query: &Query) -> Self {
        let items = first_select(&query.body).map_or(&[][..], |select| &select.projection);
        Self(
            items.iter().map_while(item_name).collect(),
            items.iter().rev().map_while(item_name).collect(),
        )
    }

    pub fn get(&self, index: usize, count: usize) -> Option<&str> {
        self.0.get(index).or(self.1.get(count - 1 - index)).map(String::as_str)
    }
}

/// SQL lets a select list repeat a name, and DataFusion does not. It also does not know
/// `count(*)` as `count`, for an outer query or an `ORDER BY`.
pub(super) fn alias_select_items(query: &mut Query) {
    struct Aliaser;

    impl VisitorMut for Aliaser {
        type Break = ();

        fn post_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<()> {
            let has_wildcard = select.projection.iter().any(|item| item_name(item).is_none());
            let mut taken = HashSet::new();
            for (position, item) in select.projection.iter_mut().enumerate() {
                let Some(name) = item_name(item) else { continue };
                let is_column = matches!(
                    item,
                    SelectItem::UnnamedExpr(Expr::Identifier(_) | Expr::CompoundIdentifier(_))
                );
                let is_unnamed = matches!(item, SelectItem::UnnamedExpr(_));
                let is_call = matches!(item, SelectItem::UnnamedExpr(Expr::Function(_)));
                let alias = match taken.insert(name.clone()) {
                    true if is_call && !has_wildcard && !name.ends_with(')') => name,
                    true if !is_unnamed || is_column && !has_wildcard => continue,
                    _ => format!("{name}:{position}"),
                };
                if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item
                {
                    let expr = std::mem::replace(expr, Expr::value(ast::Value::Null));
                    *item =
                        SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', alias) };
                }
            }
            ControlFlow::Continue(())
        }
    }

    let _ = query.visit(&mut Aliaser);
}
