//! `CREATE`, `ALTER` and `DROP`.

use barrow_engine::{ColumnType, ScalarType};
use sqlparser::tokenizer::Token;

use super::{
    ColumnSpec, Command, CreateTable, MAP_LITERAL, Name, Parser, Property, SET_LITERAL, is_word,
};
use crate::error::{Error, Result, code};

const NUMERIC_DIGITS_MAX: u8 = 28;

/// Types take their CQL and their PostgreSQL names.
pub(crate) fn scalar_type_named(name: &str) -> Option<ScalarType> {
    Some(match name {
        "boolean" | "bool" => ScalarType::Boolean,
        "tinyint" => ScalarType::TinyInt,
        "smallint" | "int2" => ScalarType::SmallInt,
        "int" | "integer" | "int4" => ScalarType::Int,
        "bigint" | "int8" => ScalarType::BigInt,
        "real" | "float4" => ScalarType::Real,
        "double" | "double precision" | "float" | "float8" => ScalarType::Double,
        "text" | "varchar" | "character varying" => ScalarType::Text,
        "blob" | "bytea" => ScalarType::Blob,
        "timestamp"
        | "timestamptz"
        | "timestamp with time zone"
        | "timestamp without time zone" => ScalarType::Timestamp,
        "date" => ScalarType::Date,
        "time" | "time without time zone" => ScalarType::Time,
        "uuid" => ScalarType::Uuid,
        "decimal" | "numeric" => ScalarType::Decimal,
        _ => return None,
    })
}

impl Parser {
    fn eat_keyspace(&mut self) -> bool {
        self.eat("keyspace") || self.eat("schema")
    }

    fn expect_table(&mut self) -> Result<()> {
        let index_hint =
            "Any WHERE clause works without one; make it part of a table's key to make it fast.";
        self.refuse("index", "an index", index_hint)?;
        self.refuse("unique", "an index", index_hint)?;
        for word in ["view", "materialized"] {
            self.refuse(word, "a view", "Keep a second table, or use WITH in the query.")?;
        }
        for word in ["temp", "temporary", "unlogged"] {
            self.refuse(word, "a temporary or unlogged table", "Create an ordinary one.")?;
        }
        for word in ["role", "user"] {
            self.refuse(word, "a role", "Every client is an admin.")?;
        }
        self.refuse("type", "a user-defined type", "Use a column for each field.")?;
        if self.eat("table") || self.eat("columnfamily") {
            Ok(())
        } else {
            self.expected("TABLE or KEYSPACE")
        }
    }

    pub(super) fn create(&mut self) -> Result<Command> {
        if self.eat_keyspace() {
            let (if_not_exists, name) = (self.eat_all(&["if", "not", "exists"]), self.name()?);
            let properties = if self.eat("with") { self.properties(None)? } else { Vec::new() };
            return Ok(Command::CreateKeyspace { name, if_not_exists, properties });
        }
        self.expect_table()?;
        let mut table = CreateTable {
            if_not_exists: self.eat_all(&["if", "not", "exists"]),
            table: self.table()?,
            columns: Vec::new(),
            partition_key: Vec::new(),
            clustering: Vec::new(),
            clustering_order: Vec::new(),
            properties: Vec::new(),
        };
        self.refuse("as", "CREATE TABLE AS", "Declare the columns and the primary key.")?;
        self.list(|parser| parser.table_element(&mut table))?;
        if self.eat("with") {
            table.properties = self.properties(Some(&mut table.clustering_order))?;
        }
        Ok(Command::CreateTable(table))
    }

    pub(super) fn alter(&mut self) -> Result<Command> {
        if self.eat_keyspace() {
            let name = self.name()?;
            self.expect("with")?;
            return Ok(Command::AlterKeyspace { name, properties: self.properties(None)? });
        }
        self.expect_table()?;
        let (if_exists, table) = (self.eat_all(&["if", "exists"]), self.table()?);
        for word in ["add", "drop", "rename", "alter"] {
            self.refuse(word, "changing a table's columns", "Create a new table.")?;
        }
        if !self.eat("set") {
            self.expect("with")?;
        }
        Ok(Command::AlterTable { table, if_exists, properties: self.properties(None)? })
    }

    pub(super) fn drop(&mut self) -> Result<Command> {
        let is_cql = is_word(self.peek(), "keyspace");
        if self.eat_keyspace() {
            let (if_exists, name) = (self.eat_all(&["if", "exists"]), self.name()?);
            return Ok(Command::DropKeyspace {
                name,
                if_exists,
                with_tables: self.eat("cascade") || is_cql,
            });
        }
        self.expect_table()?;
        Ok(Command::DropTable { if_exists: self.eat_all(&["if", "exists"]), table: self.table()? })
    }

    fn table_element(&mut self, table: &mut CreateTable) -> Result<()> {
        // CQL allows a comma after the last element.
        if *self.peek() == Token::RParen && !table.columns.is_empty() {
            return Ok(());
        }
        if self.eat("constraint") {
            self.name()?;
        }
        if self.eat_primary_key(table)? {
            self.expect_token(&Token::LParen)?;
            table.partition_key = if *self.peek() == Token::LParen {
                self.list(Self::name)?
            } else {
                vec![self.name()?]
            };
            if self.eat_token(&Token::Comma) {
                table.clustering = self.separated(Self::name)?;
            }
            return self.expect_token(&Token::RParen);
        }
        self.refuse_constraint()?;
        let mut column = ColumnSpec {
            name: self.name()?,
            column_type: self.column_type()?,
            is_static: false,
            not_null: false,
        };
        loop {
            self.refuse_constraint()?;
            self.refuse("default", "DEFAULT", "Give the value in each INSERT.")?;
            if self.eat("static") {
                column.is_static = true;
            } else if self.eat_all(&["not", "null"]) {
                column.not_null = true;
            } else if self.eat_primary_key(table)? {
                table.partition_key = vec![column.name.clone()];
            } else if !self.eat("null") {
                table.columns.push(column);
                return Ok(());
            }
        }
    }

    fn refuse_constraint(&self) -> Result<()> {
        let instead = "Only the primary key is enforced; check the rest in the application.";
        ["unique", "check", "foreign", "references"]
            .iter()
            .try_for_each(|word| self.refuse(word, "this constraint", instead))
    }

    fn eat_primary_key(&mut self, table: &CreateTable) -> Result<bool> {
        let at = self.location();
        match self.eat_all(&["primary", "key"]) {
            true if !table.partition_key.is_empty() => {
                Err(Error::new(code::INVALID_DEFINITION, "a table has only one primary key").at(at))
            }
            found => Ok(found),
        }
    }

    fn column_type(&mut self) -> Result<ColumnType> {
        let collection = ["set", "list", "map"].into_iter().find(|word| self.eat(word));
        let Some(collection) = collection else {
            let element = self.scalar_type()?;
            let is_array = self.inner.consume_tokens(&[Token::LBracket, Token::RBracket]);
            return Ok(if is_array {
                ColumnType::List(element)
            } else {
                ColumnType::Scalar(element)
            });
        };
        self.expect_token(&Token::Lt)?;
        let first = self.scalar_type()?;
        let column_type = match collection {
            "set" => ColumnType::Set(first),
            "list" => ColumnType::List(first),
            _ => ColumnType::Map(
                first,
                self.expect_token(&Token::Comma).and_then(|()| self.scalar_type())?,
            ),
        };
        self.expect_token(&Token::Gt)?;
        Ok(column_type)
    }

    fn scalar_type(&mut self) -> Result<ScalarType> {
        let Name { mut text, at } = self.name()?;
        let suffixes: [&[&str]; 4] =
            [&["precision"], &["varying"], &["with", "time", "zone"], &["without", "time", "zone"]];
        if let Some(suffix) = suffixes.into_iter().find(|suffix| self.eat_all(suffix)) {
            text = format!("{text} {}", suffix.join(" "));
        }
        let scalar_type = scalar_type_named(&text).ok_or_else(|| {
            let hint = "The types are boolean, tinyint, smallint, int, bigint, real, double, decimal, text, blob, \
                        timestamp, date, time and uuid, and set, list and map of those.";
            Error::unsupported(format_args!("type \"{text}\""), hint).at(at)
        })?;
        if *self.peek() != Token::LParen {
            return Ok(scalar_type);
        }
        let sizes = self.list(|parser| {
            Ok(u8::try_from(parser.inner.parse_literal_uint()?).unwrap_or(u8::MAX))
        })?;
        let (precision, scale) = (sizes[0], sizes.get(1).copied().unwrap_or(0));
        match scalar_type {
            ScalarType::Decimal
                if sizes.len() <= 2 && (scale.max(1)..=NUMERIC_DIGITS_MAX).contains(&precision) =>
            {
                Ok(ScalarType::Numeric { precision, scale })
            }
            ScalarType::Decimal => {
                let message = format!(
                    "a numeric has 1 to {NUMERIC_DIGITS_MAX} digits, and a scale of at most that many"
                );
                Err(Error::new(code::INVALID_PARAMETER, message).at(at))
            }
            _ => Err(Error::unsupported(
                format_args!("a size on type {text}"),
                format!("Use plain {scalar_type}."),
            )
            .at(at)),
        }
    }

    /// CQL's `a = 1 AND b = 2`, or PostgreSQL's `(a = 1, b = 2)`.
    fn properties(
        &mut self,
        mut clustering_order: Option<&mut Vec<(Name, bool)>>,
    ) -> Result<Vec<Property>> {
        if *self.peek() == Token::LParen {
            return self.list(Self::property);
        }
        let mut properties = Vec::new();
        loop {
            match &mut clustering_order {
                Some(order) if self.eat_all(&["clustering", "order", "by"]) => {
                    **order = self.list(|parser| {
                        Ok((parser.name()?, !parser.eat("asc") && parser.eat("desc")))
                    })?;
                }
                _ => properties.push(self.property()?),
            }
            if !self.eat("and") {
                return Ok(properties);
            }
        }
    }

    fn property(&mut self) -> Result<Property> {
        let name = self.name()?;
        self.expect_token(&Token::Eq)?;
        let is_map = is_word(self.peek(), MAP_LITERAL) || is_word(self.peek(), SET_LITERAL);
        let value = if is_map { self.operand().map(|_| None)? } else { Some(self.constant()?) };
        Ok(Property { name, value })
    }
}
