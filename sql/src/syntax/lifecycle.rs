//! `UNDELETE`, `PURGE` and `BACKUP`.

use sqlparser::ast::Expr;

use super::{Parser, TableRef};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) enum Lifecycle {
    Undelete { table: TableRef, selection: Option<Box<Expr>>, since: Option<Box<Expr>> },
    Purge(TableRef),
    Backup(Box<Expr>),
}

impl Lifecycle {
    pub fn is_explainable(&self) -> bool {
        matches!(self, Self::Undelete { .. })
    }
}

impl Parser<'_> {
    /// What follows the word `first`, if that begins one of these.
    pub(super) fn lifecycle(&mut self, first: &str) -> Result<Option<Lifecycle>> {
        Ok(Some(match first {
            "undelete" => {
                self.expect("from")?;
                let table = self.table()?;
                let mut clause =
                    |word| self.eat(word).then(|| self.expression().map(Box::new)).transpose();
                Lifecycle::Undelete { table, selection: clause("where")?, since: clause("since")? }
            }
            "purge" => Lifecycle::Purge(self.expect("table").and_then(|()| self.table())?),
            "backup" => {
                Lifecycle::Backup(self.expect("to").and_then(|()| self.expression())?.into())
            }
            _ => return Ok(None),
        }))
    }
}
