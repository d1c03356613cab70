//! `COPY`.

use sqlparser::tokenizer::Token;

use super::{Body, Copy, CopyRows, Name, Parser, Property, is_word};
use crate::error::Result;

impl Parser<'_> {
    pub(super) fn copy(&mut self) -> Result<Body> {
        let rows = if self.eat_token(&Token::LParen) {
            let query = self.query()?;
            self.expect_token(&Token::RParen).map(|()| CopyRows::Query(query))?
        } else {
            CopyRows::Table(self.table()?, self.optional_columns()?)
        };
        let is_load = matches!(rows, CopyRows::Table(..)) && self.eat("from");
        if !is_load && !self.eat("to") {
            return self.expected("FROM or TO");
        }
        self.refuse("program", "COPY with a program", "Pipe it through STDIN or STDOUT.")?;
        let file = match self.peek() {
            Token::Word(_) => {
                self.expect(if is_load { "stdin" } else { "stdout" }).map(|()| None)?
            }
            _ => Some(self.constant()?),
        };
        let copy = Copy { rows, file, options: self.copy_options()? };
        Ok(if is_load { Body::CopyFrom(copy) } else { Body::CopyTo(copy) })
    }

    fn copy_options(&mut self) -> Result<Vec<Property>> {
        self.eat("with");
        if *self.peek() == Token::LParen {
            return self.list(Self::copy_option);
        }
        let mut options = Vec::new();
        while !self.at_end() {
            options.push(self.copy_option()?);
            self.eat("and");
        }
        Ok(options)
    }

    /// `FORMAT csv`, or the older `CSV` and `NULL AS 'NA'`, or cqlsh's `HEADER = true`.
    fn copy_option(&mut self) -> Result<Property> {
        for word in ["where", "force", "force_null", "force_not_null", "force_quote"] {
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
            || !matches!(name.text.as_str(), "header" | "freeze")
            || matches!(self.peek(), Token::Number(..) | Token::SingleQuotedString(_))
            || ["true", "false", "on", "off", "match"]
                .iter()
                .any(|word| is_word(self.peek(), word));
        Ok(Property { name, value: Some(if has_value { self.constant()? } else { "true".into() }) })
    }
}
