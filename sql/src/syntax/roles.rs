//! `CREATE ROLE`, `ALTER ROLE` and `DROP ROLE`, as PostgreSQL and CQL spell them.

use barrow_engine::Access;
use sqlparser::tokenizer::Token;

use super::{Name, Parser};
use crate::error::{Error, Result, code};
use crate::roles::verifier_of;
use crate::settings::switch;

#[derive(Clone, Debug)]
pub(crate) struct RoleChange {
    pub verb: RoleVerb,
    pub name: Name,
    /// Whether it has `IF EXISTS` or `IF NOT EXISTS`.
    pub is_tolerant: bool,
    pub access: Option<Access>,
    /// The password is hashed as it is parsed, so that nothing keeps it. `Some(None)` removes it.
    pub verifier: Option<Option<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RoleVerb {
    Create,
    Alter,
    Drop,
}

impl Parser<'_> {
    /// What follows the word `first`, if that begins one of these.
    pub(super) fn role_change(&mut self, first: &str) -> Result<Option<RoleChange>> {
        let (verb, tolerance) = match first {
            "create" => (RoleVerb::Create, &["if", "not", "exists"][..]),
            "alter" => (RoleVerb::Alter, &["if", "exists"][..]),
            "drop" => (RoleVerb::Drop, &["if", "exists"][..]),
            _ => return Ok(None),
        };
        if !self.eat("role") && !self.eat("user") {
            return Ok(None);
        }
        let is_tolerant = self.eat_all(tolerance);
        let (at, text) = (self.location(), self.constant()?);
        let mut change =
            RoleChange { verb, name: Name { text, at }, is_tolerant, access: None, verifier: None };
        while verb != RoleVerb::Drop && !self.at_end() {
            self.role_option(&mut change)?;
        }
        Ok(Some(change))
    }

    fn role_option(&mut self, change: &mut RoleChange) -> Result<()> {
        let at = self.location();
        // What stands here by mistake may be a password, so no message repeats it.
        let unknown = || {
            Error::new(
                code::SYNTAX,
                "syntax error: a role takes PASSWORD 'text', and ADMIN, READ WRITE or READ ONLY",
            )
            .at(at)
        };
        if self.eat("password") {
            self.eat_token(&Token::Eq);
            let password = match self.peek() {
                Token::Word(_) | Token::Number(..) => {
                    self.eat("null").then_some(None).ok_or_else(unknown)?
                }
                _ => Some(self.constant().map_err(|_| unknown())?),
            };
            change.verifier = Some(password.as_deref().map(verifier_of).transpose()?);
        } else if self.eat("admin") {
            change.access = Some(Access::Admin);
        } else if self.eat("superuser") {
            change.access =
                Some(if self.role_switch()? { Access::Admin } else { Access::ReadWrite });
        } else if self.eat_all(&["read", "write"]) || self.eat("nosuperuser") {
            change.access = Some(Access::ReadWrite);
        } else if self.eat_all(&["read", "only"]) {
            change.access = Some(Access::ReadOnly);
        } else if self.eat("nologin") || self.eat("login") && !self.role_switch()? {
            return Err(
                Error::unsupported("a role that cannot log in", "Give it PASSWORD NULL.").at(at)
            );
        } else if self.location() == at
            && !["with", "and", "encrypted"].iter().any(|word| self.eat(word))
        {
            return Err(unknown());
        }
        Ok(())
    }

    /// CQL's `= true` or `= false`, if it follows.
    fn role_switch(&mut self) -> Result<bool> {
        Ok(!self.eat_token(&Token::Eq) || switch("the option", &self.constant()?)?)
    }
}
