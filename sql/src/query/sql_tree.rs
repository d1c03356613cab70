//! Syntax trees for the queries that Barrow itself asks.

use std::sync::LazyLock;

use barrow_engine::Table;
use sqlparser::ast::{self, Expr, Ident, ObjectName, SelectItem, SetExpr, TableFactor};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

pub(crate) fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

fn template() -> Box<ast::Query> {
    static TEMPLATE: LazyLock<Box<ast::Query>> = LazyLock::new(|| {
        let parser = Parser::new(&PostgreSqlDialect {}).try_with_sql("SELECT 1 FROM t AS t");
        parser.and_then(|mut parser| parser.parse_query()).expect("the template parses")
    });
    TEMPLATE.clone()
}

pub(crate) fn select(
    items: Vec<SelectItem>,
    from: Vec<ast::TableWithJoins>,
    selection: Option<Expr>,
) -> Box<ast::Query> {
    let mut query = template();
    if let SetExpr::Select(select) = &mut *query.body {
        (select.projection, select.from, select.selection) = (items, from, selection);
    }
    query
}

pub(crate) fn table(table: &Table, alias: &str) -> ast::TableWithJoins {
    let SetExpr::Select(mut select) = *template().body else {
        unreachable!("the template is a SELECT")
    };
    if let TableFactor::Table { name, alias: Some(own), .. } = &mut select.from[0].relation {
        (*name, own.name) = (
            ObjectName::from(vec![quoted(&table.name.keyspace), quoted(&table.name.table)]),
            quoted(alias),
        );
    }
    select.from.remove(0)
}

pub(crate) fn items(expressions: impl IntoIterator<Item = Expr>) -> Vec<SelectItem> {
    let item =
        |(expr, index)| SelectItem::ExprWithAlias { expr, alias: quoted(&format!("item {index}")) };
    expressions.into_iter().zip(0..).map(item).collect()
}
