//! `COPY`.

use sqlparser::tokenizer::Token;

use super::{Copy, Name, Parser, Property, is_word};
use crate::error::{Error, Result};

impl Parser<'_> {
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
}
