//! `INSERT`, `UPDATE`, `DELETE` and `BATCH`.

mod with;

use sqlparser::ast::{self, BinaryOperator, Expr, Ident, TableWithJoins};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use self::with::spread;
use super::{
    Action, Batch, Body, Change, Condition, Insert, InsertSource, Modify, Name, OnConflict, Parser,
    Part, TableRef, Target, Test, Using, Write, is_word,
};
use crate::error::{Error, Result, code};
use crate::restriction::Comparison;

/// What may follow a table's name, and so is not its alias.
const NOT_ALIASES: [&str; 9] =
    ["set", "using", "where", "if", "returning", "insert", "update", "delete", "apply"];

impl Parser<'_> {
    /// Nothing if another kind of statement comes next.
    pub(super) fn write(&mut self) -> Result<Option<Write>> {
        let with = self.with_before_write()?;
        let mut write = match () {
            () if self.eat("insert") => self.insert()?,
            () if self.eat("update") => self.update()?,
            () if self.eat("delete") => self.delete()?,
            () => return Ok(None),
        };
        if self.eat("returning") {
            write.returning = self.separated(|parser| Ok(parser.inner.parse_select_item()?))?;
        }
        with.into_iter().try_for_each(|with| spread(with, &mut write))?;
        Ok(Some(write))
    }

    fn with_before_write(&mut self) -> Result<Option<ast::With>> {
        if !is_word(self.peek(), "with") {
            return Ok(None);
        }
        Ok(self.inner.maybe_parse(|parser| {
            let with_token = parser.next_token().into();
            let recursive = parser.parse_keyword(Keyword::RECURSIVE);
            let cte_tables = parser.parse_comma_separated(|parser| parser.parse_cte())?;
            let next = parser.peek_token_ref();
            match ["insert", "update", "delete"].iter().any(|word| is_word(&next.token, word)) {
                true => Ok(ast::With { with_token, recursive, cte_tables }),
                false => parser.expected_ref("a write", next),
            }
        })?)
    }

    /// After `BEGIN`. Nothing if that begins a transaction.
    pub(super) fn batch(&mut self) -> Result<Option<Body>> {
        let (is_logged, is_of_counters) = (self.eat("batch"), self.eat_all(&["counter", "batch"]));
        if !is_logged && !is_of_counters && !self.eat_all(&["unlogged", "batch"]) {
            return Ok(None);
        }
        let (at, Using { ttl: None, timestamp }) = (self.location(), self.using()?) else {
            return Err(Error::new(code::SYNTAX, "a batch takes no TTL")
                .with_hint("Give it in each statement.")
                .at(self.location()));
        };
        let mut batch = Batch { is_of_counters, is_logged, timestamp, writes: Vec::new() };
        loop {
            while self.eat_token(&Token::SemiColon) {}
            match self.write()? {
                Some(write) => batch.writes.push(write),
                None if self.eat_all(&["apply", "batch"]) => return Ok(Some(Body::Batch(batch))),
                None if self.at_end() => return Ok(Some(Body::OpenBatch(batch))),
                None => {
                    return self
                        .expected("INSERT, UPDATE, DELETE or APPLY BATCH")
                        .map_err(|error: Error| error.at(at));
                }
            }
        }
    }

    fn insert(&mut self) -> Result<Write> {
        self.expect("into")?;
        let (table, alias) = (self.table()?, self.eat("as").then(|| self.name()).transpose()?);
        let starts_query = ["select", "with"]
            .iter()
            .any(|word| is_word(&self.inner.peek_nth_token_ref(1).token, word));
        let columns = if starts_query { Vec::new() } else { self.optional_columns()? };
        let source = match () {
            () if self.eat("values") => {
                InsertSource::Values(self.separated(|parser| parser.list(Self::value))?)
            }
            () if self.eat_all(&["default", "values"]) => InsertSource::Values(vec![Vec::new()]),
            () if columns.is_empty() && self.eat("json") => InsertSource::Json {
                text: self.operand()?.into(),
                leaves_omitted: !self.eat_all(&["default", "null"])
                    && self.eat_all(&["default", "unset"]),
            },
            () if *self.peek() == Token::LParen
                || is_word(self.peek(), "select")
                || is_word(self.peek(), "with") =>
            {
                InsertSource::Query(self.inner.parse_query()?)
            }
            () => return self.expected("VALUES, JSON or SELECT"),
        };
        let mut using = self.using()?;
        let condition = self.eat_all(&["if", "not", "exists"]).then_some(Condition::Exists(false));
        let on_conflict = (condition.is_none() && self.eat_all(&["on", "conflict"]))
            .then(|| self.on_conflict())
            .transpose()?;
        if using.ttl.is_none() && using.timestamp.is_none() {
            using = self.using()?;
        }
        let action = Action::Insert(Insert { columns, source, on_conflict }.into());
        Ok(Write { table, alias, action, using, condition, returning: Vec::new() })
    }

    fn on_conflict(&mut self) -> Result<OnConflict> {
        self.refuse("on", "ON CONSTRAINT", "List the columns of the primary key, or none.")?;
        let columns = self.optional_columns()?;
        if self.eat_all(&["do", "nothing"]) {
            return Ok(OnConflict { columns, changes: Vec::new(), selection: None });
        } else if !self.eat_all(&["do", "update", "set"]) {
            return self.expected("DO NOTHING or DO UPDATE SET");
        }
        Ok(OnConflict { columns, changes: self.assignments()?, selection: self.selection()? })
    }

    fn update(&mut self) -> Result<Write> {
        let (table, using) = (self.aliased_table()?, self.using()?);
        self.expect("set")?;
        let changes = self.assignments()?;
        let from = if self.eat("from") { self.other_tables()? } else { Vec::new() };
        self.modify(table, using, Modify { is_delete: false, changes, from, selection: None })
    }

    fn delete(&mut self) -> Result<Write> {
        let changes = match is_word(self.peek(), "from") {
            true => Vec::new(),
            false => self.separated(|parser| Ok((parser.target()?, None)))?,
        };
        self.expect("from")?;
        let (table, at) = (self.aliased_table()?, self.location());
        let has_options = ["ttl", "timestamp"]
            .iter()
            .any(|word| is_word(&self.inner.peek_nth_token_ref(1).token, word));
        let using = if has_options { self.using()? } else { Using::default() };
        if using.ttl.is_some() {
            return Err(Error::new(code::SYNTAX, "DELETE takes no TTL").at(at));
        }
        let from = if self.eat("using") { self.other_tables()? } else { Vec::new() };
        self.modify(table, using, Modify { is_delete: true, changes, from, selection: None })
    }

    /// What ends both an `UPDATE` and a `DELETE`.
    fn modify(
        &mut self,
        (table, alias): (TableRef, Option<Name>),
        using: Using,
        modify: Modify,
    ) -> Result<Write> {
        let action = Action::Modify(Modify { selection: self.selection()?, ..modify }.into());
        let condition = self.condition()?;
        Ok(Write { table, alias, action, using, condition, returning: Vec::new() })
    }

    fn aliased_table(&mut self) -> Result<(TableRef, Option<Name>)> {
        // No table inherits from another, so ONLY changes nothing.
        let next = &self.inner.peek_nth_token_ref(1).token;
        if matches!(next, Token::Word(_)) && !NOT_ALIASES.iter().any(|word| is_word(next, word)) {
            self.eat("only");
        }
        let table = self.table()?;
        let has_alias = self.eat("as")
            || matches!(self.peek(), Token::Word(_))
                && !NOT_ALIASES.iter().any(|word| is_word(self.peek(), word));
        Ok((table, has_alias.then(|| self.name()).transpose()?))
    }

    fn other_tables(&mut self) -> Result<Vec<TableWithJoins>> {
        self.separated(|parser| Ok(parser.inner.parse_table_and_joins()?))
    }

    fn assignments(&mut self) -> Result<Vec<Change>> {
        Ok(self.separated(Self::assignment)?.into_iter().flatten().collect())
    }

    /// `(a, b) = (1, 2)` is several.
    fn assignment(&mut self) -> Result<Vec<Change>> {
        if *self.peek() == Token::LParen {
            let targets = self.list(Self::target)?;
            self.expect_token(&Token::Eq)?;
            self.eat("row");
            if is_word(&self.inner.peek_nth_token_ref(1).token, "select") {
                let instead = "Use UPDATE ... FROM, or a subquery for each column.";
                return Err(Error::unsupported("a subquery for several columns", instead)
                    .at(self.location()));
            }
            let (at, values) = (self.location(), self.list(Self::expression)?);
            if values.len() != targets.len() {
                return Err(
                    Error::new(code::SYNTAX, "the numbers of columns and values differ").at(at)
                );
            }
            return Ok(targets.into_iter().zip(values.into_iter().map(Some)).collect());
        }
        let target = self.target()?;
        let operator = [(Token::Plus, BinaryOperator::Plus), (Token::Minus, BinaryOperator::Minus)]
            .into_iter()
            .find(|(token, _)| target.part.is_none() && self.eat_token(token));
        self.expect_token(&Token::Eq)?;
        let mut value = self.expression()?;
        if let Some((_, op)) = operator {
            let left = Expr::Identifier(Ident::with_quote('"', &target.column.text)).into();
            value = Expr::BinaryOp { left, op, right: value.into() };
        }
        Ok(vec![(target, Some(value))])
    }

    /// Most values of a long `INSERT` are plain literals, which need no expression parser.
    fn value(&mut self) -> Result<Expr> {
        let [literal, next] = self.inner.peek_tokens_ref();
        match (&literal.token, &next.token) {
            (Token::Number(..) | Token::SingleQuotedString(_), Token::Comma | Token::RParen) => {
                Ok(Expr::Value(self.inner.parse_value()?))
            }
            _ => self.expression(),
        }
    }

    pub(super) fn optional_columns(&mut self) -> Result<Vec<Name>> {
        if *self.peek() == Token::LParen { self.list(Self::name) } else { Ok(Vec::new()) }
    }

    fn target(&mut self) -> Result<Target> {
        let mut target = Target { column: self.name()?, part: None };
        if self.eat_token(&Token::LBracket) {
            target.part = Some(Part::Element(self.expression()?.into()));
            self.expect_token(&Token::RBracket)?;
        } else if self.eat_token(&Token::Period) {
            target.part = Some(Part::Field(self.name()?));
        }
        Ok(target)
    }

    fn using(&mut self) -> Result<Using> {
        let mut using = Using::default();
        let mut has_more = self.eat("using");
        while has_more {
            let option = match () {
                () if using.ttl.is_none() && self.eat("ttl") => &mut using.ttl,
                () if using.timestamp.is_none() && self.eat("timestamp") => &mut using.timestamp,
                () => return self.expected("TTL or TIMESTAMP"),
            };
            *option = Some(self.operand()?.into());
            has_more = self.eat("and");
        }
        Ok(using)
    }

    fn selection(&mut self) -> Result<Option<Expr>> {
        self.eat("where").then(|| self.expression()).transpose()
    }

    fn condition(&mut self) -> Result<Option<Condition>> {
        if self.eat_all(&["if", "exists"]) {
            return Ok(Some(Condition::Exists(true)));
        }
        let (mut tests, mut has_more) = (Vec::new(), self.eat("if"));
        while has_more {
            let target = self.target()?;
            let (test, values) = match () {
                () if self.eat("in") => {
                    let is_empty = self.inner.consume_tokens(&[Token::LParen, Token::RParen]);
                    (
                        Test::Compare(Comparison::Equal),
                        if is_empty { Vec::new() } else { self.list(Self::expression)? },
                    )
                }
                () if self.eat("contains") => {
                    (Test::Contains { keys: self.eat("key") }, vec![self.operand()?])
                }
                () => (self.comparison()?, vec![self.operand()?]),
            };
            tests.push((target, test, values));
            has_more = self.eat("and");
        }
        Ok((!tests.is_empty()).then_some(Condition::All(tests)))
    }

    fn comparison(&mut self) -> Result<Test> {
        let test = match self.peek() {
            Token::Eq => Test::Compare(Comparison::Equal),
            Token::Lt => Test::Compare(Comparison::Less),
            Token::LtEq => Test::Compare(Comparison::LessOrEqual),
            Token::Gt => Test::Compare(Comparison::Greater),
            Token::GtEq => Test::Compare(Comparison::GreaterOrEqual),
            Token::Neq => Test::NotEqual,
            _ => return self.expected("a comparison, IN or CONTAINS"),
        };
        self.inner.advance_token();
        Ok(test)
    }
}
