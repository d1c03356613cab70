//! Text to statements. `sqlparser` does the tokens, expressions and queries; the statements that
//! CQL shapes differently are parsed here, over its tokens.

mod ddl;
mod dialect;
mod dml;
mod script;
mod statement;
mod tokens;

use sqlparser::ast::{Expr, Ident};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Location, Token};

pub(crate) use ddl::scalar_type_named;
pub(crate) use dialect::{CONTAINS, CONTAINS_KEY, call};
pub use script::{Script, ScriptStatement};
pub use statement::Statement;
pub(crate) use statement::*;
pub use tokens::STATEMENT_BYTES_MAX;

use crate::error::{Error, Result, code};

static DIALECT: dialect::Barrow = dialect::Barrow;
/// The functions that `{a, b}` and `{k: v}` are parsed as.
pub(crate) const SET_LITERAL: &str = "set_of";
pub(crate) const MAP_LITERAL: &str = "map_of";

/// The first words of statements that Barrow lacks, with what to do instead.
const MISSING_STATEMENTS: [(&str, &str); 9] = [
    (
        "begin start commit end rollback savepoint apply",
        "Each statement commits by itself; turn on autocommit in your client.",
    ),
    ("truncate", "Drop the table and create it again."),
    ("vacuum analyze", "Use COMPACT; there are no statistics to gather."),
    ("purge", "Set gc_grace_seconds = 0, run COMPACT, and set it back."),
    ("undelete", "Write the rows again."),
    ("backup repair", "Stop the server and copy its data directory."),
    ("prepare execute deallocate declare fetch", "Use your driver's prepared statements."),
    ("grant revoke", "There are no roles; every client is an admin."),
    ("describe desc", "SELECT * FROM t LIMIT 0 shows a table's columns."),
];

/// Parses statements separated by semicolons.
pub fn parse(text: &str) -> Result<Vec<Statement>> {
    let tokens = tokens::tokenize(text)?;
    let end = tokens.last().map_or(Location::empty(), |token| token.span.end);
    let inner =
        sqlparser::parser::Parser::new(&DIALECT).with_recursion_limit(2 * tokens::NESTING_MAX + 8);
    let mut parser = Parser { inner: inner.with_tokens_with_locations(tokens) };
    parser.statements().map_err(|error| error.at(end))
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

struct Parser {
    inner: sqlparser::parser::Parser<'static>,
}

impl Parser {
    fn statements(&mut self) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            while self.eat_token(&Token::SemiColon) {}
            if *self.peek() == Token::EOF {
                return Ok(statements);
            }
            let at = self.location();
            statements.push(Statement { body: self.body()?, at });
            if !self.at_end() {
                return self.expected("the end of the statement");
            }
        }
    }

    fn body(&mut self) -> Result<Body> {
        let at = self.location();
        let first = match self.peek() {
            Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_lowercase(),
            Token::LParen => "select".into(),
            _ => return self.expected("a statement"),
        };
        if matches!(first.as_str(), "select" | "with" | "values") {
            return Ok(Body::Query(self.inner.parse_query()?));
        }
        self.inner.advance_token();
        Ok(Body::Command(match first.as_str() {
            "insert" => return self.insert().map(Body::Insert),
            "update" => return self.update().map(|update| Body::Update(update.into())),
            "delete" => return self.delete().map(|delete| Body::Delete(delete.into())),
            "copy" => return self.copy().map(Body::Copy),
            "explain" => return self.explain(),
            "create" => self.create()?,
            "alter" => self.alter()?,
            "drop" => self.drop()?,
            "use" => Command::Use(self.name()?),
            "set" => self.set()?,
            "reset" if self.eat("all") => Command::ResetAll,
            "reset" => Command::Set { name: self.setting_name()?, value: None },
            "show" => Command::Show(self.setting_name()?),
            "flush" => Command::Flush(self.optional_table()?),
            "compact" => Command::Compact(self.optional_table()?),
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
            Some(body @ (Body::Query(_) | Body::Insert(_) | Body::Update(_) | Body::Delete(_))) => {
                Ok(Body::Explain { analyze, body: body.into() })
            }
            _ => {
                Err(Error::new(code::SYNTAX, "EXPLAIN takes a SELECT, INSERT, UPDATE or DELETE")
                    .at(at))
            }
        }
    }

    fn setting_name(&mut self) -> Result<Name> {
        let at = self.location();
        let text = if self.eat_all(&["time", "zone"]) {
            "timezone".into()
        } else {
            self.name()?.text.to_ascii_lowercase()
        };
        Ok(Name { text, at })
    }

    fn set(&mut self) -> Result<Command> {
        self.refuse("local", "SET LOCAL", "Use SET, and RESET afterwards.")?;
        self.eat("session");
        let name = self.setting_name()?;
        if !self.eat_token(&Token::Eq) && !self.eat("to") && name.text != "timezone" {
            return self.expected("= or TO");
        }
        let value = if self.eat("default") {
            None
        } else {
            Some(self.separated(Self::constant)?.join(", "))
        };
        Ok(Command::Set { name, value })
    }

    fn optional_table(&mut self) -> Result<Option<TableRef>> {
        (self.eat("table") || !self.at_end()).then(|| self.table()).transpose()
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
