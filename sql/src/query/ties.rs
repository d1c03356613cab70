//! In CQL, `ORDER BY` a clustering column orders whole rows. In SQL, rows that tie may come in any
//! order, so here they come in CQL's.

use sqlparser::ast::{self, Expr, SelectItem, SetExpr, TableFactor};

use super::per_partition::sorted_by;
use super::resolver::Resolver;
use super::sql_tree::quoted;
use crate::syntax::{self, column_named};

/// Adds the rest of the clustering columns to an `ORDER BY` of some, in a query of one table's rows.
pub(super) fn break_by_key(query: &mut ast::Query, resolver: &Resolver) -> Option<()> {
    let (None, SetExpr::Select(select), Some(order_by)) =
        (&query.with, &*query.body, &mut query.order_by)
    else {
        return None;
    };
    let ast::OrderByKind::Expressions(order) = &mut order_by.kind else { return None };
    let [ast::TableWithJoins { relation: TableFactor::Table { name, alias, .. }, joins }] =
        &select.from[..]
    else {
        return None;
    };
    let changes_rows = |expr: &Expr| {
        let Expr::Function(function) = expr else { return false };
        let name = function.name.to_string().to_lowercase();
        matches!(name.as_str(), "unnest" | "generate_series")
            || resolver.state.aggregate_functions().contains_key(&name)
    };
    let is_plain = joins.is_empty()
        && alias.as_ref().is_none_or(|alias| alias.columns.is_empty())
        && select.distinct.is_none()
        && select.having.is_none()
        && matches!(&select.group_by, ast::GroupByExpr::Expressions(groups, _) if groups.is_empty())
        && !syntax::has_own_expression(&select.projection, changes_rows);
    let table = resolver.scope.find_by_object_name(name).filter(|_| is_plain)?;
    let qualifier =
        alias.as_ref().map_or(table.name.table.clone(), |alias| syntax::normalize(&alias.name));
    let schema = &*table.schema;
    let clustering = &schema.key[schema.partition_parts..];
    let named = |expr: &Expr| column_named(expr, schema, &qualifier);

    let goes_backwards = |item: &ast::OrderByExpr| {
        let part = clustering.iter().find(|part| Some(part.column) == named(&item.expr))?;
        Some(part.descending != (item.options.asc == Some(false)))
    };
    let backwards = goes_backwards(order.first()?)?;
    order.iter().all(|item| goes_backwards(item) == Some(backwards)).then_some(())?;

    for part in clustering {
        let column = Expr::CompoundIdentifier(
            [&qualifier, &schema.columns[part.column].name].map(|name| quoted(name)).into(),
        );
        // A cast or a subscript of a column has its name, and so is what `ORDER BY` means by it.
        let namesake = select.projection.iter().find_map(|item| match item {
            SelectItem::UnnamedExpr(
                expr @ (Expr::Cast { .. } | Expr::CompoundFieldAccess { .. }),
            ) if super::names::item_name(item).as_ref()
                == Some(&schema.columns[part.column].name) =>
            {
                Some(expr)
            }
            _ => None,
        });
        match (order.iter_mut().find(|item| named(&item.expr) == Some(part.column)), namesake) {
            // Only CQL has collections as keys.
            (Some(item), Some(Expr::CompoundFieldAccess { .. })) => item.expr = column,
            (Some(ast::OrderByExpr { expr: Expr::Identifier(_), .. }), Some(_)) | (None, _) => {
                order.push(sorted_by(column, part.descending != backwards))
            }
            (Some(_), _) => {}
        }
    }
    Some(())
}
