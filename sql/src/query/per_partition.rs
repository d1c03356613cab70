//! `PER PARTITION LIMIT n`: the first rows, or groups, of each partition of the first table.

use std::ops::ControlFlow;

use sqlparser::ast::{
    self, BinaryOperator, Expr, Ident, OrderByExpr, SelectItem, SetExpr, TableFactor, VisitMut,
    VisitorMut,
};

use super::resolver::Resolver;
use super::sql_tree::{quoted, select};
use crate::error::{Error, Result, code};
use crate::syntax::{self, PER_PARTITION, column_named, simple_call};

pub(super) fn restate(query: &mut ast::Query, resolver: &Resolver) -> Result<()> {
    query.visit(&mut Restater(resolver)).break_value().map_or(Ok(()), Err)
}

struct Restater<'a>(&'a Resolver<'a>);

impl VisitorMut for Restater<'_> {
    type Break = Error;

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        let Some(ast::LimitClause::LimitOffset { offset, .. }) = &mut query.limit_clause else {
            return ControlFlow::Continue(());
        };
        let call = offset.as_ref().and_then(|offset| simple_call(&offset.value));
        let Some((_, limit)) =
            call.filter(|(name, arguments)| name == PER_PARTITION && arguments.len() == 1)
        else {
            return ControlFlow::Continue(());
        };
        let limit = limit[0].clone();
        *offset = None;
        let needs_table = || {
            Error::new(code::INVALID_STATEMENT, "PER PARTITION LIMIT needs a table first in FROM")
        };
        self.limit(query, limit)
            .map_or_else(|| ControlFlow::Break(needs_table()), ControlFlow::Continue)
    }
}

pub(super) fn sorted_by(expr: Expr, descending: bool) -> OrderByExpr {
    OrderByExpr {
        expr,
        options: ast::OrderByOptions { asc: Some(!descending), nulls_first: None },
        with_fill: None,
    }
}

fn rank_at_most(limit: Expr, partition_by: Vec<Expr>, order_by: Vec<OrderByExpr>) -> Expr {
    let mut rank = syntax::call("row_number", []);
    if let Expr::Function(function) = &mut rank {
        function.over = Some(ast::WindowType::WindowSpec(ast::WindowSpec {
            window_name: None,
            partition_by,
            order_by,
            window_frame: Some(ast::WindowFrame {
                units: ast::WindowFrameUnits::Rows,
                ..Default::default()
            }),
        }));
    }
    let limit = Expr::Cast {
        kind: ast::CastKind::Cast,
        expr: limit.into(),
        data_type: ast::DataType::BigInt(None),
        array: false,
        format: None,
    };
    syntax::binary(rank, BinaryOperator::LtEq, limit)
}

/// What an item of `ORDER BY` means, if it is the name or the number of an output.
fn output<'a>(expr: &Expr, items: &'a [SelectItem]) -> Option<&'a Expr> {
    let item = match expr {
        Expr::Value(number) => items.get(number.to_string().parse::<usize>().ok()?.checked_sub(1)?),
        Expr::Identifier(name) => items.iter().find(|item| {
            matches!(item, SelectItem::ExprWithAlias { alias, .. } if syntax::normalize(alias) == syntax::normalize(name))
        }),
        _ => None,
    };
    let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item? else {
        return None;
    };
    Some(expr)
}

impl Restater<'_> {
    fn limit(&self, query: &mut ast::Query, limit: Expr) -> Option<()> {
        let SetExpr::Select(body) = &mut *query.body else { return None };
        let TableFactor::Table { name, alias, .. } = &body.from.first()?.relation else {
            return None;
        };
        let table = self.0.scope.find_by_object_name(name)?;
        let (schema, qualifier) = (
            &*table.schema,
            alias.as_ref().map_or(table.name.table.clone(), |alias| syntax::normalize(&alias.name)),
        );
        let column = |index: usize| {
            Expr::CompoundIdentifier(vec![quoted(&qualifier), quoted(&schema.columns[index].name)])
        };
        let mut key: Vec<_> =
            schema.key.iter().map(|part| sorted_by(column(part.column), part.descending)).collect();
        let partition =
            key[..schema.partition_parts].iter().map(|part| part.expr.clone()).collect();

        let ast::GroupByExpr::Expressions(groups, _) = &body.group_by else { return None };
        let is_grouped = |part: &&barrow_engine::KeyPart| {
            groups.iter().any(|group| column_named(group, schema, &qualifier) == Some(part.column))
        };
        let grouped_parts = schema.key.iter().take_while(is_grouped).count();
        let is_aggregate = |expr: &Expr| matches!(expr, Expr::Function(function) if function.over.is_none() && self.0.state.aggregate_functions().contains_key(&function.name.to_string().to_lowercase()));
        let aggregates =
            !groups.is_empty() || syntax::has_own_expression(&body.projection, is_aggregate);
        if aggregates && grouped_parts < schema.partition_parts {
            // Groups span partitions, so the limit is on the rows that go into them.
            let is_alone = body.from.len() == 1 && body.from[0].joins.is_empty();
            let mut rows = select(
                vec![SelectItem::Wildcard(Default::default())],
                vec![body.from[0].clone()],
                body.selection.take_if(|_| is_alone),
            );
            if let SetExpr::Select(rows) = &mut *rows.body {
                rows.from[0].joins.clear();
                rows.qualify = Some(rank_at_most(limit, partition, key));
            }
            let alias = Some(ast::TableAlias {
                explicit: true,
                name: Ident::with_quote('"', qualifier),
                columns: Vec::new(),
                at: None,
            });
            body.from[0].relation =
                TableFactor::Derived { lateral: false, subquery: rows, alias, sample: None };
            return Some(());
        }
        key.truncate(if aggregates { grouped_parts } else { key.len() });
        let mut order = match &query.order_by {
            Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(items), .. }) => items.clone(),
            _ => Vec::new(),
        };
        for item in &mut order {
            item.expr = output(&item.expr, &body.projection).unwrap_or(&item.expr).clone();
        }
        // Rows that tie come in key order or, as in Cassandra, against it if `ORDER BY` begins so.
        let goes_backwards = |item: &OrderByExpr| {
            let column = column_named(&item.expr, schema, &qualifier);
            let mut clustering = schema.key[schema.partition_parts..].iter();
            let part = clustering.find(|part| Some(part.column) == column)?;
            Some(part.descending != (item.options.asc == Some(false)))
        };
        if order.iter().find_map(goes_backwards) == Some(true) {
            for part in &mut key[schema.partition_parts..] {
                part.options.asc = part.options.asc.map(|ascends| !ascends);
            }
        }
        order.extend(key.clone());
        body.qualify = Some(rank_at_most(limit, partition, order));
        if body.distinct.is_none() {
            let kind = ast::OrderByKind::Expressions(Vec::new());
            let order_by = query.order_by.get_or_insert(ast::OrderBy { kind, interpolate: None });
            if let ast::OrderByKind::Expressions(items) = &mut order_by.kind {
                items.extend(key);
            }
        }
        Some(())
    }
}
