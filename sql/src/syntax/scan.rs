//! The statements that the library's `scan` and `append` stand for.

use sqlparser::ast::SetExpr;
use sqlparser::tokenizer::{Location, Token};

use super::{Body, Parser, Statement, TableRef, parse_with};
use crate::error::{Error, Result, code};

fn parse_whole<'a, T>(
    text: &'a str,
    expected: &str,
    parse: impl FnOnce(&mut Parser<'a>) -> Result<T>,
) -> Result<T> {
    parse_with(text, |parser| {
        let parsed = parse(parser)?;
        if *parser.peek() == Token::EOF { Ok(parsed) } else { parser.expected(expected) }
    })
}

fn in_quotes(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn table_in_quotes(table: &str) -> Result<String> {
    let TableRef { keyspace, table } =
        parse_whole(table, "only the name of a table", Parser::table)?;
    let parts: Vec<_> = keyspace.iter().chain([&table]).map(|part| in_quotes(&part.text)).collect();
    Ok(parts.join("."))
}

fn only_statement(text: &str) -> Result<Statement> {
    let statement =
        super::parse_with(text, Parser::statements).map_err(Error::without_position)?.remove(0);
    Ok(Statement { at: Location::empty(), ..statement })
}

pub(crate) fn parse_append(table: &str) -> Result<Statement> {
    only_statement(&format!("COPY {} FROM STDIN", table_in_quotes(table)?))
}

/// The filter is parsed by itself, so that it can be nothing but a condition.
pub(crate) fn parse_scan(
    table: &str,
    columns: Option<&[&str]>,
    filter: Option<&str>,
) -> Result<Statement> {
    let columns = match columns {
        None => "*".into(),
        Some([]) => return Err(Error::new(code::INVALID_PARAMETER, "a scan needs a column")),
        Some(names) => names.iter().map(|name| in_quotes(name)).collect::<Vec<_>>().join(", "),
    };
    let mut statement =
        only_statement(&format!("SELECT {columns} FROM {}", table_in_quotes(table)?))?;
    if let (Some(filter), Body::Query { query, .. }) = (filter, &mut statement.body)
        && let SetExpr::Select(select) = &mut *query.body
    {
        select.selection = Some(parse_whole(filter, "the end of the filter", Parser::expression)?);
    }
    Ok(statement)
}
