//! Statements about the session itself: transactions, settings, prepared statements and cursors.

use sqlparser::ast::{DataType, Expr};
use sqlparser::tokenizer::{Location, Token};

use super::{Body, Name, Parser, Statement, is_word};
use crate::error::{Error, Result, code};
use crate::settings::{DEFAULT_ISOLATION, DEFAULT_READ_ONLY, ISOLATION, READ_ONLY, SettingChange};

#[derive(Clone, Debug)]
pub(crate) enum Control {
    /// With its command tag, and its modes as settings.
    Begin(&'static str, Vec<SettingChange>),
    End {
        commits: bool,
        chains: bool,
    },
    Savepoint(Name),
    Release(Name),
    RollBackTo(Name),
    Set(&'static str, Location, Vec<SettingChange>),
    ResetAll,
    Use(Name),
    Prepare(Name, Vec<DataType>, Box<Statement>),
    /// Without a name, all of them.
    Deallocate(Option<Name>),
    Close(Option<Name>),
    DiscardAll,
    /// Gives up what no session here can have.
    Nothing(&'static str),
}

#[derive(Clone, Debug)]
pub(crate) struct Declaration {
    pub name: Name,
    pub holds: bool,
    pub is_binary: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Fetch {
    pub cursor: Name,
    pub returns_rows: bool,
    pub motion: Motion,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Motion {
    /// So many rows.
    Forward(u64),
    /// One row, counted from the current one or from the start.
    Relative(u64),
    Absolute(u64),
}

pub(crate) fn only_forward() -> Error {
    Error::new(code::WRONG_STATE, "cursor can only scan forward").with_hint("Declare it again.")
}

impl Control {
    pub fn ends_failure(&self) -> bool {
        matches!(self, Self::End { .. } | Self::RollBackTo(_))
    }
}

impl Parser<'_> {
    /// What follows the word `first`, if that begins one of these.
    pub(super) fn session_statement(&mut self, first: &str) -> Result<Option<Body>> {
        Ok(Some(Body::Control(match first {
            "begin" => {
                self.eat_noise();
                Control::Begin("BEGIN", self.transaction_modes(false)?)
            }
            "start" => {
                self.expect("transaction")?;
                Control::Begin("START TRANSACTION", self.transaction_modes(false)?)
            }
            "commit" | "end" => self.end(true)?,
            "rollback" | "abort" => self.end(false)?,
            "savepoint" => Control::Savepoint(self.name()?),
            "release" => Control::Release(self.savepoint_name()?),
            "set" => Control::Set("SET", self.location(), self.set()?),
            "reset" if self.eat("all") => Control::ResetAll,
            "reset" => {
                let Name { text: name, at } = self.setting_name()?;
                Control::Set(
                    "RESET",
                    at,
                    vec![SettingChange { name, value: None, is_local: false }],
                )
            }
            "use" => Control::Use(self.name()?),
            "prepare" => self.prepare()?,
            "deallocate" => {
                self.eat("prepare");
                Control::Deallocate(self.name_or_all()?)
            }
            "close" => Control::Close(self.name_or_all()?),
            "discard" if self.eat("plans") => Control::Nothing("DISCARD PLANS"),
            "discard" if self.eat("sequences") => Control::Nothing("DISCARD SEQUENCES"),
            "discard" if self.eat("temp") || self.eat("temporary") => {
                Control::Nothing("DISCARD TEMP")
            }
            "discard" => self.expect("all").map(|()| Control::DiscardAll)?,
            "unlisten" => {
                if !self.eat_token(&Token::Mul) {
                    self.name()?;
                }
                Control::Nothing("UNLISTEN")
            }
            "execute" => return Ok(Some(Body::Execute(self.name()?, self.arguments()?))),
            "declare" => return self.declare().map(Some),
            "fetch" | "move" => return Ok(Some(Body::Fetch(self.fetch(first == "fetch")?))),
            _ => return Ok(None),
        })))
    }

    fn eat_noise(&mut self) {
        let _ = self.eat("transaction") || self.eat("work");
    }

    fn name_or_all(&mut self) -> Result<Option<Name>> {
        (!self.eat("all")).then(|| self.name()).transpose()
    }

    fn savepoint_name(&mut self) -> Result<Name> {
        self.eat("savepoint");
        self.name()
    }

    fn end(&mut self, commits: bool) -> Result<Control> {
        self.refuse("prepared", "two-phase commit", "Use COMMIT.")?;
        self.eat_noise();
        if !commits && self.eat("to") {
            return self.savepoint_name().map(Control::RollBackTo);
        }
        let chains = !self.eat_all(&["and", "no", "chain"]) && self.eat_all(&["and", "chain"]);
        Ok(Control::End { commits, chains })
    }

    fn transaction_modes(&mut self, are_defaults: bool) -> Result<Vec<SettingChange>> {
        let (isolation, read_only) = if are_defaults {
            (DEFAULT_ISOLATION, DEFAULT_READ_ONLY)
        } else {
            (ISOLATION, READ_ONLY)
        };
        let mut changes = Vec::new();
        while !self.at_end() {
            let (name, value) = if self.eat_all(&["isolation", "level"]) {
                let mut level = self.name()?.text;
                if level != "serializable" {
                    level = format!("{level} {}", self.name()?.text);
                }
                (isolation, level)
            } else if self.eat_all(&["read", "only"]) {
                (read_only, "on".into())
            } else if self.eat_all(&["read", "write"]) {
                (read_only, "off".into())
            // Deferring has a meaning only for serializable transactions.
            } else if self.eat_all(&["not", "deferrable"])
                || self.eat("deferrable")
                || self.eat_token(&Token::Comma)
            {
                continue;
            } else {
                return self.expected("ISOLATION LEVEL, READ ONLY or READ WRITE");
            };
            changes.push(SettingChange {
                name: name.into(),
                value: Some(value),
                is_local: !are_defaults,
            });
        }
        Ok(changes)
    }

    pub(super) fn setting_name(&mut self) -> Result<Name> {
        let at = self.location();
        let text = if self.eat_all(&["time", "zone"]) {
            "timezone".into()
        } else if self.eat_all(&["transaction", "isolation", "level"]) {
            ISOLATION.into()
        } else {
            self.name()?.text.to_ascii_lowercase()
        };
        Ok(Name { text, at })
    }

    fn set(&mut self) -> Result<Vec<SettingChange>> {
        if self.eat_all(&["session", "characteristics", "as", "transaction"]) {
            return self.transaction_modes(true);
        }
        let is_local = !self.eat("session") && self.eat("local");
        if self.eat("transaction") {
            return self.transaction_modes(false);
        }
        for word in ["role", "authorization"] {
            self.refuse(word, "changing the session's role", "Connect as that role.")?;
        }
        let name = match self.setting_name()?.text {
            name if name == "schema" => "search_path".into(),
            name if name == "names" => "client_encoding".into(),
            name if self.eat_token(&Token::Eq) || self.eat("to") || name == "timezone" => name,
            _ => return self.expected("= or TO"),
        };
        let value = (!self.eat("default")).then(|| self.separated(Self::constant)).transpose()?;
        Ok(vec![SettingChange { name, value: value.map(|parts| parts.join(", ")), is_local }])
    }

    fn prepare(&mut self) -> Result<Control> {
        self.refuse("transaction", "two-phase commit", "Use COMMIT.")?;
        let name = self.name()?;
        let types = match self.peek() {
            Token::LParen => self.list(|parser| Ok(parser.inner.parse_data_type()?))?,
            _ => Vec::new(),
        };
        self.expect("as")?;
        self.expect_start(&["select", "with", "values", "json", "insert", "update", "delete"])?;
        Ok(Control::Prepare(name, types, self.statement()?.into()))
    }

    /// Only a query, and not the write that a `WITH` may turn out to begin.
    pub(super) fn query(&mut self) -> Result<Box<Body>> {
        self.expect_start(&["select", "with", "values", "json"])?;
        let as_json = self.eat("json");
        Ok(Body::Query { query: self.inner.parse_query()?, as_json }.into())
    }

    /// Fails unless a query, or a statement that begins with one of `words`, comes next.
    fn expect_start(&self, words: &[&str]) -> Result<()> {
        match *self.peek() == Token::LParen || words.iter().any(|word| is_word(self.peek(), word)) {
            true => Ok(()),
            false => self.expected("a query"),
        }
    }

    fn arguments(&mut self) -> Result<Vec<Expr>> {
        if self.at_end() { Ok(Vec::new()) } else { self.list(Self::expression) }
    }

    fn declare(&mut self) -> Result<Body> {
        let name = self.name()?;
        let is_binary = self.eat("binary");
        while self.eat("insensitive") || self.eat("asensitive") || self.eat_all(&["no", "scroll"]) {
        }
        self.refuse("scroll", "a cursor that scrolls", "Fetch forward, or declare it again.")?;
        self.expect("cursor")?;
        let holds = !self.eat_all(&["without", "hold"]) && self.eat_all(&["with", "hold"]);
        self.expect("for")?;
        Ok(Body::Declare(Declaration { name, holds, is_binary }, self.query()?))
    }

    fn fetch(&mut self, returns_rows: bool) -> Result<Fetch> {
        if ["backward", "prior", "last"].iter().any(|word| is_word(self.peek(), word)) {
            return Err(only_forward());
        }
        let motion = if self.eat("first") {
            Motion::Absolute(1)
        } else if self.eat("absolute") {
            Motion::Absolute(self.row_count()?)
        } else if self.eat("relative") {
            Motion::Relative(self.row_count()?)
        } else {
            let _ = self.eat("next") || self.eat("forward");
            Motion::Forward(match self.peek() {
                Token::Number(..) | Token::Minus => self.row_count()?,
                _ => {
                    if self.eat("all") {
                        u64::MAX
                    } else {
                        1
                    }
                }
            })
        };
        let _ = self.eat("from") || self.eat("in");
        Ok(Fetch { cursor: self.name()?, returns_rows, motion })
    }

    fn row_count(&mut self) -> Result<u64> {
        if *self.peek() == Token::Minus {
            Err(only_forward())
        } else {
            Ok(self.inner.parse_literal_uint()?)
        }
    }
}
