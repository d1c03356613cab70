//! Text to statements. `sqlparser` does the tokens, expressions and queries; the statements that
//! CQL shapes differently are parsed here, over its tokens.

mod copy;
mod ddl;
mod definition;
mod dialect;
mod dml;
mod expressions;
mod lexical;
mod lifecycle;
mod roles;
mod scan;
mod script;
mod session;
mod statement;
mod tokens;
mod types;

use std::sync::Arc;

use barrow_engine::{Allowance, Reservation};
use sqlparser::ast::{Expr, Ident};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Location, Token};

pub(crate) use definition::*;
pub(crate) use dialect::{CONTAINS, CONTAINS_KEY, call};
pub(crate) use expressions::*;
pub(crate) use lifecycle::*;
pub(crate) use roles::*;
pub(crate) use scan::{parse_append, parse_scan};
pub use script::{Script, ScriptStatement};
pub(crate) use session::*;
pub use statement::Statement;
pub(crate) use statement::*;
pub(crate) use types::{base_type_name, scalar_type_named, type_of_cast};

use crate::error::{Error, Position, Result, code};
use crate::guard::guarded;
use crate::limits::{NESTING_MAX, statement_too_large};
use crate::statistics;

const ATTEMPTS_PER_TOKEN: usize = 8;
const ATTEMPTS_MIN: usize = 10_000;

static DIALECT: dialect::Barrow = dialect::Barrow;
/// The functions that `{a, b}`, `{'k': v}`, `{field: v}` and the `a..b` in `c[a..b]` are parsed as.
pub(crate) const SET_LITERAL: &str = "set_of";
pub(crate) const MAP_LITERAL: &str = "map_of";
pub(crate) const RECORD_LITERAL: &str = "record_of";
pub(crate) const SLICE: &str = "slice_of";
/// `PER PARTITION LIMIT n` is parsed as an `OFFSET` that calls this.
pub(crate) const PER_PARTITION: &str = "per_partition";

/// The first words of statements that Barrow lacks, with what to do instead.
const MISSING_STATEMENTS: [(&str, &str); 10] = [
    ("vacuum analyze", "Use COMPACT; there are no statistics to gather."),
    ("consistency", "Use SET consistency = one, quorum or all."),
    ("grant revoke", "Use ALTER ROLE name with ADMIN, READ WRITE or READ ONLY."),
    ("listen notify", "Poll a table."),
    ("merge", "Use INSERT ... ON CONFLICT, or UPDATE ... FROM."),
    ("call do", "Put the logic in the application."),
    ("refresh", "A materialized view is always up to date."),
    ("table", "Use SELECT * FROM."),
    (
        "tracing source paging expand capture list",
        "It is cqlsh's or Cassandra's own; see docs/cassandra.md.",
    ),
    ("lock", "Lock rows with SELECT ... FOR UPDATE."),
];

/// Parses statements separated by semicolons. They hold their part of `allowance` while they last.
pub(crate) fn parse(text: &str, allowance: &Arc<Allowance>) -> Result<Vec<Statement>> {
    let mut memory = Reservation::default();
    let mut reserve =
        |bytes| memory.resize(allowance, bytes).then_some(()).ok_or_else(statement_too_large);
    let tokens = tokens::tokenize(text, &mut reserve)?;
    let mut statements = parse_tokens(text, tokens, Parser::statements)?;
    if !memory.is_empty() {
        let memory = Arc::new(memory);
        statements.iter_mut().for_each(|statement| statement.memory = Some(memory.clone()));
    }
    Ok(statements)
}

/// For a text that is stored, or that the process itself gives.
fn parse_with<'a, T>(text: &'a str, parse: impl FnOnce(&mut Parser<'a>) -> Result<T>) -> Result<T> {
    parse_tokens(text, tokens::tokenize(text, &mut |_| Ok(()))?, parse)
}

fn parse_tokens<'a, T>(
    text: &'a str,
    tokens::Tokens { tokens, depth }: tokens::Tokens,
    parse: impl FnOnce(&mut Parser<'a>) -> Result<T>,
) -> Result<T> {
    let end = tokens.last().map_or(Location::empty(), |token| token.span.end);
    dialect::ATTEMPTS_LEFT.set(ATTEMPTS_MIN + ATTEMPTS_PER_TOKEN * tokens.len());
    let inner = sqlparser::parser::Parser::new(&DIALECT).with_recursion_limit(2 * NESTING_MAX + 8);
    let mut parser = Parser { inner: inner.with_tokens_with_locations(tokens), text, depth };
    guarded(depth, || parse(&mut parser)).map_err(|error| error.at(end))
}

pub(crate) fn parse_expression(text: &str) -> Result<Expr> {
    parse_with(text, Parser::expression)
}

pub(crate) fn parse_table(text: &str) -> Result<TableRef> {
    parse_with(text, |parser| {
        let table = parser.table()?;
        if parser.at_end() { Ok(table) } else { parser.expected("only the name of a table") }
    })
}

/// Whether a text, which need not parse, begins a batch and whether it ends one.
pub(crate) fn batch_ends(text: &str) -> (bool, bool) {
    let mut code = lexical::code_of(text);
    code.make_ascii_lowercase();
    let words = code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| !it.is_empty());
    // Only the ends are taken: the text may have been refused for its size.
    let first = Vec::from_iter(words.clone().take(3));
    let begins = matches!(first[..], ["begin", "batch", ..] | ["begin", _, "batch"]);
    (begins, words.rev().take(2).eq(["batch", "apply"]))
}

/// A name in quotes if its letter case or its characters need them.
pub fn spelled(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// The same, and also if a statement would take it for a keyword.
pub(crate) fn quoted(name: &str) -> String {
    const RESERVED: &str = "add all allow alter and apply as asc batch begin by check column constraint create default delete desc drop foreign from group if in infinity insert into is limit nan not null of on only or order primary references rename select set table to unique unset update using where with";
    if RESERVED.split(' ').any(|word| word == name) { format!("\"{name}\"") } else { spelled(name) }
}

pub(crate) fn normalize(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() }
}

fn is_word(token: &Token, expected: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error
        else {
            return Self::new(code::TOO_COMPLEX, "the statement nests too deeply");
        };
        // sqlparser gives the position only as the end of its message.
        let located = message.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
        });
        let (message, location) = located.unwrap_or((&message, Location::empty()));
        let message = message
            .replacen("Expected:", "Expected", 1)
            .replacen("Expected", "expected", 1)
            .replacen("found: EOF", "found the end", 1);
        Self::new(code::SYNTAX, format!("syntax error: {}", message.replacen("found:", "found", 1)))
            .at(location)
    }
}

struct Parser<'a> {
    inner: sqlparser::parser::Parser<'static>,
    text: &'a str,
    depth: usize,
}

impl Parser<'_> {
    fn statements(&mut self) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            while self.eat_token(&Token::SemiColon) {}
            if *self.peek() == Token::EOF {
                return Ok(statements);
            }
            statements.push(self.statement()?);
            if !self.at_end() && !is_word(self.peek(), "apply") {
                return self.expected("the end of the statement");
            }
        }
    }

    fn statement(&mut self) -> Result<Statement> {
        let (at, first) = (self.location(), self.inner.index());
        let body = self.body()?;
        let tokens = (first..self.inner.index()).map(|index| &self.inner.token_at(index).token);
        let memory_bytes = tokens.clone().map(tokens::memory_bytes).sum();
        let shape = statistics::Shape::of(tokens);
        Ok(Statement { body, at, shape, depth: self.depth, memory_bytes, memory: None })
    }

    fn body(&mut self) -> Result<Body> {
        let at = self.location();
        let first = match self.peek() {
            Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_lowercase(),
            Token::LParen => "select".into(),
            Token::Backslash => {
                return Err(Error::unsupported(
                    "a command of psql",
                    "Run the script with psql -f.",
                )
                .at(at));
            }
            _ => return self.expected("a statement"),
        };
        if let Some(write) = self.write()? {
            return Ok(Body::Write(write.into()));
        } else if matches!(first.as_str(), "select" | "with" | "values" | "json") {
            return Ok(*self.query()?);
        }
        self.inner.advance_token();
        Ok(Body::Command(match first.as_str() {
            "begin" if let Some(batch) = self.batch()? => return Ok(batch),
            _ if let Some(lifecycle) = self.lifecycle(&first)? => {
                return Ok(Body::Lifecycle(lifecycle.into()));
            }
            _ if let Some(body) = self.session_statement(&first)? => return Ok(body),
            _ if let Some(change) = self.role_change(&first)? => Command::Role(change.into()),
            "apply" => return self.expect("batch").map(|()| Body::ApplyBatch),
            "truncate" => self.truncate()?,
            "comment" => self.comment()?,
            "describe" | "desc" => Command::Describe(self.describe()?),
            "copy" => return self.copy(),
            "explain" => return self.explain(),
            "create" => self.create()?,
            "alter" => self.alter()?,
            "drop" => self.drop()?,
            "show" => Command::Show(self.setting_name()?),
            "flush" => Command::Flush(self.optional_table()?),
            "compact" => Command::Compact(self.optional_table()?),
            "repair" => Command::Repair(self.optional_table()?),
            "remove" => {
                Command::RemoveReplica(self.expect("replica").and_then(|()| self.address())?)
            }
            _ if let Some((_, instead)) = MISSING_STATEMENTS
                .iter()
                .find(|(words, _)| words.split(' ').any(|word| word == first)) =>
            {
                return Err(Error::unsupported(first.to_uppercase(), *instead).at(at));
            }
            _ => {
                self.inner.prev_token();
                return self.expected("a statement");
            }
        }))
    }

    fn explain(&mut self) -> Result<Body> {
        let has_options = *self.peek() == Token::LParen
            && is_word(&self.inner.peek_nth_token_ref(1).token, "analyze");
        if *self.peek() == Token::LParen
            && ["format", "verbose", "costs", "buffers"]
                .iter()
                .any(|option| is_word(&self.inner.peek_nth_token_ref(1).token, option))
        {
            return Err(Error::unsupported("this option of EXPLAIN", "It takes only ANALYZE.")
                .at(self.location()));
        }
        if has_options {
            self.list(|parser| parser.expect("analyze"))?;
        }
        let analyze = has_options || self.eat("analyze") || self.eat("analyse");
        let at = self.location();
        let is_nested = is_word(self.peek(), "explain");
        match if is_nested { None } else { Some(self.body()?) } {
            Some(body @ (Body::Query { .. } | Body::Write(_) | Body::Batch(_))) => {
                Ok(Body::Explain { analyze, body: body.into() })
            }
            Some(Body::Lifecycle(lifecycle)) if lifecycle.is_explainable() => {
                Ok(Body::Explain { analyze, body: Body::Lifecycle(lifecycle).into() })
            }
            _ => Err(Error::new(
                code::SYNTAX,
                "EXPLAIN takes a SELECT, INSERT, UPDATE, DELETE, BATCH or UNDELETE",
            )
            .at(at)),
        }
    }

    fn optional_table(&mut self) -> Result<Option<TableRef>> {
        (self.eat("table") || !self.at_end()).then(|| self.table()).transpose()
    }

    fn address(&mut self) -> Result<String> {
        match self.peek() {
            Token::SingleQuotedString(_) => self.constant(),
            _ => self.expected("an address in quotes, such as '127.0.0.1:7442'"),
        }
    }

    /// A word, number or string, as text.
    fn constant(&mut self) -> Result<String> {
        let sign = if self.eat_token(&Token::Minus) { "-" } else { "" };
        let text = match self.peek() {
            Token::Word(_) => return Ok(self.name()?.text),
            Token::Number(text, _)
            | Token::SingleQuotedString(text)
            | Token::EscapedStringLiteral(text) => text,
            Token::DollarQuotedString(string) => &string.value,
            _ => return self.expected("a value"),
        };
        let text = format!("{sign}{text}");
        self.inner.advance_token();
        Ok(text)
    }

    fn name(&mut self) -> Result<Name> {
        let (Token::Word(word), at) = (self.peek(), self.location()) else {
            return self.expected("a name");
        };
        let text = if word.quote_style.is_some() {
            word.value.clone()
        } else {
            word.value.to_ascii_lowercase()
        };
        if text.is_empty() || text.contains('\0') {
            return self.expected("a name");
        }
        self.inner.advance_token();
        Ok(Name { text, at })
    }

    fn table(&mut self) -> Result<TableRef> {
        let first = self.name()?;
        Ok(match self.eat_token(&Token::Period) {
            true => TableRef { keyspace: Some(first), table: self.name()? },
            false => TableRef { keyspace: None, table: first },
        })
    }

    fn expression(&mut self) -> Result<Expr> {
        Ok(self.inner.parse_expr()?)
    }

    /// The text of an expression that ends at `NOT NULL`.
    fn expression_text(&mut self) -> Result<String> {
        let start = self.location();
        self.inner.parse_subexpr(DIALECT.prec_value(Precedence::Like))?;
        let end = self.inner.get_current_token().span.end;
        let [start, end] = [start, end].map(|at| Position::from(at).offset_in(self.text) - 1);
        Ok(self.text.chars().take(end).skip(start).collect())
    }

    /// An expression that ends at `AND`.
    fn operand(&mut self) -> Result<Expr> {
        Ok(self.inner.parse_subexpr(DIALECT.prec_value(Precedence::And))?)
    }

    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Items in parentheses.
    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = self.separated(item)?;
        self.expect_token(&Token::RParen)?;
        Ok(items)
    }

    fn peek(&self) -> &Token {
        &self.inner.peek_token_ref().token
    }

    fn location(&self) -> Location {
        self.inner.peek_token_ref().span.start
    }

    fn at_end(&self) -> bool {
        matches!(self.peek(), Token::SemiColon | Token::EOF)
    }

    fn eat(&mut self, word: &str) -> bool {
        self.eat_all(&[word])
    }

    fn eat_all(&mut self, words: &[&str]) -> bool {
        let found = words
            .iter()
            .enumerate()
            .all(|(n, word)| is_word(&self.inner.peek_nth_token_ref(n).token, word));
        if found {
            words.iter().for_each(|_| self.inner.advance_token());
        }
        found
    }

    fn eat_token(&mut self, token: &Token) -> bool {
        self.inner.consume_token(token)
    }

    fn expect(&mut self, word: &str) -> Result<()> {
        if self.eat(word) { Ok(()) } else { self.expected(&word.to_uppercase()) }
    }

    fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.eat_token(token) { Ok(()) } else { self.expected(&token.to_string()) }
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        Ok(self.inner.expected_ref(what, self.inner.peek_token_ref())?)
    }

    /// Fails if `word` comes next, since it begins `what`.
    fn refuse(&self, word: &str, what: &str, instead: &str) -> Result<()> {
        if is_word(self.peek(), word) {
            Err(Error::unsupported(what, instead).at(self.location()))
        } else {
            Ok(())
        }
    }
}
