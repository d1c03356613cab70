//! `INSERT`, `UPDATE`, `DELETE` and `COPY`.

use sqlparser::ast::Expr;

use sqlparser::tokenizer::Token;

use super::{Copy, Delete, Insert, Name, Parser, Property, Target, Update, Using, is_word};
use crate::error::{Error, Result, code};

impl Parser {
    pub(super) fn insert(&mut self) -> Result<Insert> {
        self.expect("into")?;
        let (table, columns) = (self.table()?, self.optional_columns()?);
        self.refuse(
            "select",
            "INSERT ... SELECT",
            "Select the rows, then insert them with VALUES or COPY.",
        )?;
        self.refuse("json", "INSERT JSON", "List the columns and their values.")?;
        self.expect("values")?;
        let rows = self.separated(|parser| parser.list(Self::value))?;
        self.refuse_conditions()?;
        self.refuse("on", "ON CONFLICT", "INSERT already replaces the columns it names.")?;
        let using = self.using()?;
        self.refuse_conditions()?;
        Ok(Insert { table, columns, rows, using })
    }

    pub(super) fn update(&mut self) -> Result<Update> {
        let (table, using) = (self.table()?, self.using()?);
        self.expect("set")?;
        let assignments = self.separated(|parser| {
            let target = parser.target()?;
            parser.expect_token(&Token::Eq)?;
            Ok((target, parser.expression()?))
        })?;
        self.refuse("from", "UPDATE ... FROM", "Use a subquery.")?;
        Ok(Update { table, using, assignments, selection: self.selection()? })
    }

    pub(super) fn delete(&mut self) -> Result<Delete> {
        let targets =
            if is_word(self.peek(), "from") { Vec::new() } else { self.separated(Self::target)? };
        self.expect("from")?;
        let (table, at, using) = (self.table()?, self.location(), self.using()?);
        if using.ttl.is_some() {
            return Err(Error::new(code::SYNTAX, "DELETE takes no TTL").at(at));
        }
        Ok(Delete { targets, table, using, selection: self.selection()? })
    }

    pub(super) fn copy(&mut self) -> Result<Copy> {
        let out_hint = "Run the SELECT with psql --csv or barrow run --format csv.";
        if *self.peek() == Token::LParen {
            return Err(Error::unsupported("COPY TO", out_hint).at(self.location()));
        }
        let (table, columns) = (self.table()?, self.optional_columns()?);
        self.refuse("to", "COPY TO", out_hint)?;
        self.expect("from")?;
        if !self.eat("stdin") {
            let instead = "Use psql's \\copy, or COPY ... FROM STDIN.";
            return Err(Error::unsupported("COPY from a file", instead).at(self.location()));
        }
        self.eat("with");
        if *self.peek() == Token::LParen {
            return Ok(Copy { table, columns, options: self.list(Self::copy_option)? });
        }
        let mut options = Vec::new();
        while !self.at_end() {
            options.push(self.copy_option()?);
            self.eat("and");
        }
        Ok(Copy { table, columns, options })
    }

    /// `FORMAT csv`, or the older `CSV` and `NULL AS 'NA'`, or cqlsh's `HEADER = true`.
    fn copy_option(&mut self) -> Result<Property> {
        for word in ["where", "force", "force_null", "force_not_null"] {
            self.refuse(word, "this clause of COPY", "Prepare the file first.")?;
        }
        let name = self.name()?;
        if matches!(name.text.as_str(), "csv" | "binary") {
            return Ok(Property {
                name: Name { text: "format".into(), at: name.at },
                value: Some(name.text),
            });
        }
        let has_value = self.eat("as")
            || self.eat_token(&Token::Eq)
            || name.text != "header"
            || matches!(self.peek(), Token::Number(..) | Token::SingleQuotedString(_))
            || ["true", "false", "on", "off", "match"]
                .iter()
                .any(|word| is_word(self.peek(), word));
        Ok(Property { name, value: Some(if has_value { self.constant()? } else { "true".into() }) })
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

    fn optional_columns(&mut self) -> Result<Vec<Name>> {
        if *self.peek() == Token::LParen { self.list(Self::name) } else { Ok(Vec::new()) }
    }

    fn target(&mut self) -> Result<Target> {
        let mut target = Target { column: self.name()?, element: None };
        if self.eat_token(&Token::LBracket) {
            target.element = Some(self.expression()?);
            self.expect_token(&Token::RBracket)?;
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
                () => {
                    return self.expected("TTL or TIMESTAMP").map_err(|error: Error| {
                        error.with_hint("To refer to another table, use a subquery.")
                    });
                }
            };
            *option = Some(self.operand()?.into());
            has_more = self.eat("and");
        }
        Ok(using)
    }

    fn selection(&mut self) -> Result<Option<Expr>> {
        let selection = self.eat("where").then(|| self.expression()).transpose()?;
        self.refuse_conditions()?;
        Ok(selection)
    }

    fn refuse_conditions(&self) -> Result<()> {
        self.refuse(
            "if",
            "a conditional write",
            "Put the condition in the WHERE clause of an UPDATE or DELETE.",
        )?;
        self.refuse("returning", "RETURNING", "Run a SELECT.")
    }
}
