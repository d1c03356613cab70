//! `CREATE`, `ALTER`, `DROP`, `TRUNCATE`, `COMMENT` and `DESCRIBE`.

use sqlparser::tokenizer::Token;

use super::{
    Alteration, ColumnSpec, Command, Definition, Described, MAP_LITERAL, Name, Parser, Property,
    SET_LITERAL, Shape, Step, ViewSpec, is_word,
};
use crate::error::{Error, Result, code};

const INDEX_HINT: &str = "Any WHERE clause works without one. To make a lookup fast, create a materialized view with that column first in its key.";

/// The words that begin things that Barrow lacks, what those are, and what to do instead.
const MISSING_OBJECTS: [(&str, &str, &str); 6] = [
    ("index unique custom", "an index", INDEX_HINT),
    ("view", "a plain view", "Use a materialized view, or WITH in the query."),
    ("temp temporary unlogged", "a temporary or unlogged table", "Create an ordinary one."),
    ("role user", "a role", "Every client is an admin."),
    (
        "or function aggregate procedure trigger extension",
        "code in the database",
        "Put the logic in the query or the application.",
    ),
    ("sequence", "a sequence", "Use uuid DEFAULT gen_random_uuid(), or timeuuid DEFAULT now()."),
];

#[derive(Clone, Copy, PartialEq)]
enum Object {
    Keyspace,
    Table,
    View,
    Type,
}

fn define(tag: &'static str, is_tolerant: bool, step: Step) -> Result<Command> {
    Ok(Command::Define(Definition { tag, is_tolerant, step }.into()))
}

impl Parser<'_> {
    fn eat_object(&mut self) -> Option<Object> {
        Some(match () {
            () if self.eat("keyspace") || self.eat("schema") => Object::Keyspace,
            () if self.eat("table") || self.eat("columnfamily") => Object::Table,
            () if self.eat_all(&["materialized", "view"]) => Object::View,
            () if self.eat("type") => Object::Type,
            () => return None,
        })
    }

    fn object(&mut self) -> Result<Object> {
        for (words, what, instead) in MISSING_OBJECTS {
            words.split(' ').try_for_each(|word| self.refuse(word, what, instead))?;
        }
        self.eat_object()
            .map_or_else(|| self.expected("TABLE, KEYSPACE, TYPE or MATERIALIZED VIEW"), Ok)
    }

    fn eat_if_exists(&mut self) -> bool {
        self.eat_all(&["if", "exists"])
    }

    fn eat_if_not_exists(&mut self) -> bool {
        self.eat_all(&["if", "not", "exists"])
    }

    fn eat_cascade(&mut self) -> bool {
        !self.eat("restrict") && self.eat("cascade")
    }

    pub(super) fn create(&mut self) -> Result<Command> {
        let is_sql = is_word(self.peek(), "schema");
        let (object, is_tolerant, mut shape) =
            (self.object()?, self.eat_if_not_exists(), Shape::default());
        if object == Object::Keyspace {
            let name = self.name()?;
            self.options(&mut shape)?;
            return define(
                if is_sql { "CREATE SCHEMA" } else { "CREATE KEYSPACE" },
                is_tolerant,
                Step::CreateKeyspace(name, shape.properties),
            );
        }
        let name = self.table()?;
        match object {
            Object::View => {
                let view = self.view(&mut shape)?;
                define(
                    "CREATE MATERIALIZED VIEW",
                    is_tolerant,
                    Step::CreateView(name, view.into(), shape),
                )
            }
            Object::Type => {
                self.eat("as");
                self.refuse("enum", "an enum", "Use text.")?;
                define("CREATE TYPE", is_tolerant, Step::CreateType(name, self.elements(None)?))
            }
            _ => {
                self.refuse(
                    "as",
                    "CREATE TABLE AS",
                    "Declare the columns and the primary key, then use INSERT ... SELECT.",
                )?;
                let columns = self.elements(Some(&mut shape))?;
                self.options(&mut shape)?;
                define("CREATE TABLE", is_tolerant, Step::CreateTable(name, columns, shape))
            }
        }
    }

    fn view(&mut self, shape: &mut Shape) -> Result<ViewSpec> {
        let mut parse = || {
            self.expect("as").and_then(|()| self.expect("select"))?;
            let columns =
                if self.eat_token(&Token::Mul) { Vec::new() } else { self.separated(Self::name)? };
            self.expect("from")?;
            let (base, selection) =
                (self.table()?, self.eat("where").then(|| self.expression()).transpose()?);
            self.expect("primary").and_then(|()| self.expect("key"))?;
            Ok(ViewSpec { columns, base, selection })
        };
        let view = parse().map_err(|error: Error| {
            Error::unsupported("this form of view", "A view is plain columns of one table under another key: AS SELECT a, b FROM t WHERE b IS NOT NULL PRIMARY KEY (b, a).")
                .with_detail(&error.message)
                .at(self.location())
        })?;
        self.key_columns(shape)?;
        self.options(shape).map(|()| view)
    }

    pub(super) fn alter(&mut self) -> Result<Command> {
        let (object, is_tolerant) = (self.object()?, self.eat_if_exists());
        if object == Object::Keyspace {
            let name = self.name()?;
            self.expect("with")?;
            return define(
                "ALTER KEYSPACE",
                is_tolerant,
                Step::AlterKeyspace(name, self.properties(None)?),
            );
        }
        self.eat("only");
        let (table, mut alterations) = (self.table()?, Vec::new());
        self.separated(|parser| parser.alteration(&mut alterations))?;
        let is_view = object == Object::View;
        match object {
            Object::Type => define("ALTER TYPE", is_tolerant, Step::AlterType(table, alterations)),
            _ => {
                let tag = if is_view { "ALTER MATERIALIZED VIEW" } else { "ALTER TABLE" };
                define(tag, is_tolerant, Step::AlterTable { table, is_view, alterations })
            }
        }
    }

    /// One item, or in CQL several in brackets.
    fn one_or_list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if *self.peek() == Token::LParen { self.list(item) } else { Ok(vec![item(self)?]) }
    }

    fn alteration(&mut self, all: &mut Vec<(Alteration, bool)>) -> Result<()> {
        let continues_adding = matches!(all.last(), Some((Alteration::Add(_), _)))
            && !["drop", "alter", "rename", "set"].iter().any(|word| is_word(self.peek(), word));
        if self.eat("add") || continues_adding {
            for word in ["constraint", "primary"] {
                self.refuse(
                    word,
                    "adding a constraint",
                    "Only the primary key that a table is created with is enforced.",
                )?;
            }
            self.refuse_constraint()?;
            let _ = self.eat("column") || self.eat("attribute");
            let is_tolerant = self.eat_if_not_exists();
            let columns = self.one_or_list(|parser| parser.column(None))?;
            all.extend(columns.into_iter().map(|column| (Alteration::Add(column), is_tolerant)));
        } else if self.eat("drop") {
            self.refuse("compact", "COMPACT STORAGE", "Leave it out.")?;
            self.eat("column");
            let is_tolerant = self.eat_if_exists();
            all.extend(
                self.one_or_list(Self::name)?
                    .into_iter()
                    .map(|name| (Alteration::Drop(name), is_tolerant)),
            );
            self.eat_cascade();
            // The time of a drop is of no use where a column's id is never reused.
            if self.eat_all(&["using", "timestamp"]) {
                self.constant()?;
            }
        } else if self.eat_all(&["rename", "to"]) {
            all.push((Alteration::RenameTable(self.name()?), false));
        } else if self.eat("rename") {
            let _ = self.eat("column") || self.eat("attribute");
            let (is_tolerant, mut has_more) = (self.eat_if_exists(), true);
            while has_more {
                let (from, to) = (self.name()?, self.expect("to").and_then(|()| self.name())?);
                all.push((Alteration::Rename(from, to), is_tolerant));
                has_more = self.eat("and");
            }
        } else if self.eat("alter") {
            self.eat("column");
            all.push((self.column_alteration()?, false));
        } else if self.eat("set") || self.eat("with") {
            all.push((Alteration::Options(self.properties(None)?), false));
        } else {
            self.refuse("owner", "an owner", "Tables belong to no role; leave it out.")?;
            return self.expected("ADD, DROP, RENAME, ALTER or WITH");
        }
        Ok(())
    }

    fn column_alteration(&mut self) -> Result<Alteration> {
        let name = self.name()?;
        Ok(match () {
            () if self.eat_all(&["set", "default"]) => {
                Alteration::SetDefault(name, Some(self.expression_text()?))
            }
            () if self.eat_all(&["drop", "default"]) => Alteration::SetDefault(name, None),
            () if self.eat_all(&["set", "not", "null"]) => Alteration::SetNotNull(name, true),
            () if self.eat_all(&["drop", "not", "null"]) => Alteration::SetNotNull(name, false),
            () => {
                let instead = "Only its DEFAULT and NOT NULL can change. For another type, add a column, fill it with UPDATE, and drop this one.";
                return Err(
                    Error::unsupported("this change to a column", instead).at(self.location())
                );
            }
        })
    }

    pub(super) fn drop(&mut self) -> Result<Command> {
        let is_cql = is_word(self.peek(), "keyspace");
        let (object, is_tolerant) = (self.object()?, self.eat_if_exists());
        match object {
            Object::Keyspace => {
                let (name, cascades) = (self.name()?, self.eat_cascade() || is_cql);
                let tag = if is_cql { "DROP KEYSPACE" } else { "DROP SCHEMA" };
                define(tag, is_tolerant, Step::DropKeyspace { name, cascades })
            }
            Object::Type => define("DROP TYPE", is_tolerant, Step::DropType(self.table()?)),
            _ => {
                let (tables, are_views, cascades) =
                    (self.separated(Self::table)?, object == Object::View, self.eat_cascade());
                let tag = if are_views { "DROP MATERIALIZED VIEW" } else { "DROP TABLE" };
                define(tag, is_tolerant, Step::DropTables { tables, are_views, cascades })
            }
        }
    }

    pub(super) fn truncate(&mut self) -> Result<Command> {
        let _ = self.eat("table") || self.eat("columnfamily");
        let tables = self.separated(Self::table)?;
        // Neither has anything to act on here.
        self.eat_all(&["restart", "identity"]);
        self.eat_cascade();
        define("TRUNCATE TABLE", false, Step::Truncate(tables))
    }

    pub(super) fn comment(&mut self) -> Result<Command> {
        let at = self.location();
        if !self.eat_all(&["on", "table"]) {
            return Err(Error::unsupported("this COMMENT", "Only a table has a comment.").at(at));
        }
        let table = self.table()?;
        self.expect("is")?;
        let value = Some(if self.eat("null") { String::new() } else { self.constant()? });
        let alterations = vec![(
            Alteration::Options(vec![Property {
                name: Name { text: "comment".into(), at },
                value,
            }]),
            false,
        )];
        define("COMMENT", false, Step::AlterTable { table, is_view: false, alterations })
    }

    pub(super) fn describe(&mut self) -> Result<Described> {
        let only = self.eat("only");
        for word in ["cluster", "function", "functions", "aggregate", "aggregates", "index"] {
            let instead = "Describe a keyspace, table, view or type.";
            self.refuse(word, &format!("DESCRIBE {}", word.to_uppercase()), instead)?;
        }
        let described = match () {
            () if self.eat("keyspaces") => Described::Keyspaces,
            () if self.eat("tables") || self.eat("columnfamilies") => Described::Tables,
            () if self.eat("types") => Described::Types,
            () if self.eat("schema") || self.eat_all(&["full", "schema"]) => Described::Schema,
            () => match self.eat_object() {
                Some(Object::Keyspace) => Described::Keyspace {
                    name: (!self.at_end()).then(|| self.name()).transpose()?,
                    only,
                },
                Some(Object::Type) => Described::Type(self.table()?),
                Some(_) => Described::Table(self.table()?),
                None => Described::Any(self.table()?),
            },
        };
        self.eat_all(&["with", "internals"]);
        Ok(described)
    }

    /// The columns of a table or, without a shape, the fields of a type.
    fn elements(&mut self, mut shape: Option<&mut Shape>) -> Result<Vec<ColumnSpec>> {
        let mut columns = Vec::new();
        self.list(|parser| {
            // CQL allows a comma after the last element.
            if *parser.peek() == Token::RParen && !columns.is_empty() {
                return Ok(());
            } else if let Some(shape) = &mut shape {
                parser.eat_constraint_name()?;
                if parser.eat_primary_key(shape)? {
                    return parser.key_columns(shape);
                }
                parser.refuse_constraint()?;
            }
            parser.column(shape.as_deref_mut()).map(|column| columns.push(column))
        })?;
        Ok(columns)
    }

    fn key_columns(&mut self, shape: &mut Shape) -> Result<()> {
        self.expect_token(&Token::LParen)?;
        shape.partition_key = self.one_or_list(Self::name)?;
        if self.eat_token(&Token::Comma) {
            shape.clustering = self.separated(Self::name)?;
        }
        self.expect_token(&Token::RParen)
    }

    fn column(&mut self, mut shape: Option<&mut Shape>) -> Result<ColumnSpec> {
        let (name, column_type) = (self.name()?, self.column_type()?);
        let mut column =
            ColumnSpec { name, column_type, is_static: false, not_null: false, default: None };
        loop {
            self.eat_constraint_name()?;
            self.refuse_constraint()?;
            self.refuse(
                "generated",
                "a generated column",
                "Use a DEFAULT, or compute the value in the query.",
            )?;
            self.refuse("masked", "masking", "Leave the column out of the query.")?;
            self.refuse("collate", "COLLATE", "Text sorts by its UTF-8 bytes.")?;
            if self.eat("static") {
                column.is_static = true;
            } else if self.eat("default") {
                column.default = Some(self.expression_text()?);
            } else if self.eat_all(&["not", "null"]) {
                column.not_null = true;
            } else if let Some(shape) = &mut shape
                && self.eat_primary_key(shape)?
            {
                shape.partition_key = vec![column.name.clone()];
            } else if !self.eat("null") {
                return Ok(column);
            }
        }
    }

    fn eat_constraint_name(&mut self) -> Result<()> {
        self.eat("constraint").then(|| self.name()).transpose().map(drop)
    }

    fn refuse_constraint(&self) -> Result<()> {
        let instead =
            "Only the primary key and NOT NULL are enforced; check the rest in the application.";
        ["unique", "check", "foreign", "references"]
            .iter()
            .try_for_each(|word| self.refuse(word, "this constraint", instead))
    }

    fn eat_primary_key(&mut self, shape: &Shape) -> Result<bool> {
        let at = self.location();
        match self.eat_all(&["primary", "key"]) {
            true if !shape.partition_key.is_empty() => {
                Err(Error::new(code::INVALID_DEFINITION, "a table has only one primary key").at(at))
            }
            found => Ok(found),
        }
    }

    fn options(&mut self, shape: &mut Shape) -> Result<()> {
        if self.eat("with") {
            shape.properties = self.properties(Some(&mut shape.clustering_order))?;
        }
        Ok(())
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
            self.refuse("compact", "COMPACT STORAGE", "Leave it out.")?;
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
