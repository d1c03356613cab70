//! Which table's column each column of a result is. Drivers then look that up in the catalog.

use std::sync::Arc;

use barrow_engine::Table;
use sqlparser::ast::{
    self, JoinConstraint, JoinOperator, SelectItem, SelectItemQualifiedWildcardKind, SetExpr,
    TableFactor,
};

use super::classes::table_oid;
use super::table_name;
use crate::scope::Scope;
use crate::syntax::{column_named, normalize};

/// For each column, its table's oid and its number there, or zeros if it is computed. Nothing
/// unless the query selects straight from tables.
pub(crate) fn origins(query: &ast::Query, scope: &Scope) -> Option<Vec<(u32, i16)>> {
    let (SetExpr::Select(select), None) = (&*query.body, &query.with) else { return None };
    let joins = || select.from.iter().flat_map(|from| &from.joins);
    let factors = select.from.iter().flat_map(|from| {
        [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation))
    });
    let tables = factors.map(|factor| named_table(factor, scope)).collect::<Option<Vec<_>>>()?;

    let origin = |table: &Table, index: usize| (table_oid(table), index as i16 + 1);
    let mut origins = Vec::new();
    let add_all = |origins: &mut Vec<_>, table: &Table| {
        origins.extend((0..table.schema.columns.len()).map(|index| origin(table, index)));
    };
    for item in &select.projection {
        match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                let within = |(name, table): &(String, Arc<Table>)| {
                    Some(origin(table, column_named(expr, &table.schema, name)?))
                };
                origins.push(tables.iter().find_map(within).unwrap_or_default());
            }
            SelectItem::Wildcard(_) if joins().all(keeps_every_column) => {
                tables.iter().for_each(|(_, table)| add_all(&mut origins, table));
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                let (_, name) = table_name(name)?;
                add_all(&mut origins, &tables.iter().find(|(own, _)| *own == name)?.1);
            }
            _ => return None,
        }
    }
    Some(origins)
}

/// With the name that it goes by.
fn named_table(factor: &TableFactor, scope: &Scope) -> Option<(String, Arc<Table>)> {
    let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
    let table = scope.find_by_object_name(name)?;
    match alias {
        Some(alias) => alias.columns.is_empty().then(|| (normalize(&alias.name), table)),
        None => Some((table.name.table.clone(), table)),
    }
}

/// `USING` and `NATURAL` make one column of two.
fn keeps_every_column(join: &ast::Join) -> bool {
    use JoinOperator::{CrossJoin, FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    let (Join(on) | Inner(on) | CrossJoin(on) | Left(on) | LeftOuter(on) | Right(on)
    | RightOuter(on) | FullOuter(on)) = &join.join_operator
    else {
        return false;
    };
    matches!(on, JoinConstraint::On(_) | JoinConstraint::None)
}
