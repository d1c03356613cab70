//! What result columns are called.

use std::collections::HashSet;
use std::ops::ControlFlow;

use sqlparser::ast::{
    self, AccessExpr, Expr, Ident, Query, SelectItem, SetExpr, VisitMut, VisitorMut,
};

use crate::error::{Error, Result, code};
use crate::syntax::{base_type_name, has_own_expression, normalize, simple_call};

/// PostgreSQL's own name for a type that the SQL standard has another for.
fn type_name(data_type: &ast::DataType) -> String {
    let name = base_type_name(data_type);
    String::from(match name.as_str() {
        "smallint" => "int2",
        "int" | "integer" => "int4",
        "bigint" => "int8",
        "real" => "float4",
        "float" | "double precision" => "float8",
        "decimal" => "numeric",
        "boolean" => "bool",
        "character varying" => "varchar",
        "timestamp with time zone" => "timestamptz",
        name => name,
    })
}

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
        Expr::Cast { expr, data_type, .. } => name_of(expr).or_else(|| Some(type_name(data_type))),
        Expr::Function(function) => match simple_call(expr) {
            Some((name, arguments))
                if matches!(name.as_str(), "writetime" | "maxwritetime" | "ttl") =>
            {
                Some(format!("{name}({})", name_of(arguments.first()?)?))
            }
            _ => function.name.0.last()?.as_ident().map(normalize),
        },
        Expr::Subquery(query) => item_name(first_select(&query.body)?.projection.first()?),
        Expr::AtTimeZone { .. } => Some("timezone".into()),
        Expr::TypedString(typed) => Some(type_name(&typed.data_type)),
        Expr::Interval(_) => Some("interval".into()),
        Expr::Trim { trim_where: Some(ast::TrimWhereField::Leading), .. } => Some("ltrim".into()),
        Expr::Trim { trim_where: Some(ast::TrimWhereField::Trailing), .. } => Some("rtrim".into()),
        Expr::Trim { .. } => Some("btrim".into()),
        Expr::Case { .. } => Some("case".into()),
        Expr::Exists { .. } => Some("exists".into()),
        Expr::Array(_) => Some("array".into()),
        Expr::Extract { .. } => Some("extract".into()),
        Expr::Substring { .. } => Some("substring".into()),
        _ => None,
    }
}

/// Nothing for a wildcard.
pub(crate) fn item_name(item: &SelectItem) -> Option<String> {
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

/// Stands between a name and what makes it unique, which results leave out.
const SUFFIX_MARK: char = '\u{1}';

pub(super) fn without_suffix(name: &str) -> &str {
    name.split_once(SUFFIX_MARK).map_or(name, |(name, _)| name)
}

fn mentions(expr: &Expr, name: &str) -> bool {
    let is_it = |expr: &Expr| matches!(expr, Expr::Identifier(ident) if normalize(ident) == name);
    ast::visit_expressions(expr, |expr| {
        if is_it(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .is_break()
}

/// Gives select items the names that PostgreSQL would, for an outer query or an `ORDER BY` to use,
/// and makes repeated names unique, which DataFusion insists on.
pub(super) fn alias_select_items(query: &mut Query) -> Result<()> {
    query.visit(&mut Aliaser).break_value().map_or(Ok(()), Err)
}

struct Aliaser;

impl VisitorMut for Aliaser {
    type Break = Error;

    fn post_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        // A bare `*` surely repeats any column that is also named.
        let selects_all =
            select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
        let mut taken = HashSet::new();
        for (position, item) in select.projection.iter_mut().enumerate() {
            let Some(name) = item_name(item) else { continue };
            let is_unnamed = matches!(item, SelectItem::UnnamedExpr(_));
            let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item
            else {
                continue;
            };
            let is_column = matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
            let is_repeat = !taken.insert(name.clone())
                || selects_all && (mentions(expr, &name) || is_column && is_unnamed);
            let alias = match is_repeat || name.ends_with([')', '?']) && is_unnamed && !is_column {
                true => format!("{name}{SUFFIX_MARK}{position}"),
                false if is_unnamed && !is_column => name,
                false => continue,
            };
            let expr = std::mem::replace(expr, Expr::value(ast::Value::Null));
            *item = SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', alias) };
        }
        ControlFlow::Continue(())
    }

    /// Inside an `ORDER BY` expression a name is the table's column, even if an output has it too.
    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let (
            SetExpr::Select(select),
            Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(order), .. }),
        ) = (&mut *query.body, &mut query.order_by)
        else {
            return ControlFlow::Continue(());
        };
        let shadows = |name: &str| {
            select.projection.iter().any(|item| matches!(item, SelectItem::ExprWithAlias { expr, alias } if normalize(alias) == name && mentions(expr, name)))
        };
        let only_table = match select.from.as_slice() {
            [ast::TableWithJoins { relation, joins }] if joins.is_empty() => match relation {
                ast::TableFactor::Table { alias: Some(alias), .. }
                | ast::TableFactor::Derived { alias: Some(alias), .. } => Some(&alias.name),
                ast::TableFactor::Table { name, .. } => {
                    name.0.last().and_then(|part| part.as_ident())
                }
                _ => None,
            },
            _ => None,
        };
        for item in order.iter_mut() {
            let alias = select.projection.iter().find_map(|output| match output {
                SelectItem::ExprWithAlias { expr, alias }
                    if *expr == item.expr
                        && !matches!(expr, Expr::Identifier(_) | Expr::Value(_)) =>
                {
                    Some(alias.clone())
                }
                _ => None,
            });
            if let Some(alias) = alias {
                item.expr = Expr::Identifier(alias);
            }
        }
        let qualified = order
            .iter_mut()
            .filter(|item| !matches!(item.expr, Expr::Identifier(_)))
            .try_for_each(|item| {
                ast::visit_expressions_mut(&mut item.expr, |expr| {
                    if let Expr::Identifier(name) = expr
                        && shadows(&normalize(name))
                    {
                        let Some(table) = only_table else {
                            let error = Error::new(
                                code::AMBIGUOUS_COLUMN,
                                format!(
                                    "\"{}\" in ORDER BY is both an input and an output",
                                    name.value
                                ),
                            );
                            return ControlFlow::Break(
                                error
                                    .with_hint("Put its table's name before it.")
                                    .at(name.span.start),
                            );
                        };
                        *expr = Expr::CompoundIdentifier(vec![table.clone(), name.clone()]);
                    }
                    ControlFlow::Continue(())
                })
            });
        qualified.map_continue(|()| set_outputs_apart(&mut select.projection, order))
    }
}

/// DataFusion cannot sort by `t.c` beside an output that is called `c`.
fn set_outputs_apart(items: &mut [SelectItem], order: &mut Vec<ast::OrderByExpr>) {
    for (position, item) in items.iter_mut().enumerate() {
        let SelectItem::ExprWithAlias { alias, .. } = item else { continue };
        let name = normalize(alias);
        if has_own_expression(
            order,
            |expr| matches!(expr, Expr::CompoundIdentifier(parts) if parts.last().map(normalize).as_ref() == Some(&name)),
        ) {
            *alias = Ident::with_quote('"', format!("{name}{SUFFIX_MARK}{position}"));
            let by_name = order.iter_mut().filter(
                |item| matches!(&item.expr, Expr::Identifier(named) if normalize(named) == name),
            );
            by_name.for_each(|item| item.expr = Expr::Identifier(alias.clone()));
        }
    }
}
