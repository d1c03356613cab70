//! Creating, altering and dropping keyspaces, types, tables and views. Each of these edits the
//! [`Definitions`], which this database then adopts or, in a replica set, all its members do.

use std::sync::Arc;

use parking_lot::MutexGuard;

use crate::adopt::Fill;
use crate::catalog::Catalog;
use crate::definitions::{Definition, Definitions};
use crate::engine::{Core, Engine};
use crate::error::{Error, Result};
use crate::schema::{TableId, TableOptions};
use crate::table::Table;

/// The right to change definitions, which one caller has at a time.
pub struct Definer<'a> {
    core: &'a Arc<Core>,
    /// What the caller has seen. Only another member of a replica set can move on from it.
    revision: u64,
    _one_at_a_time: MutexGuard<'a, ()>,
}

impl Engine {
    pub fn define(&self) -> Definer<'_> {
        let (_one_at_a_time, _whole) = (self.core.defining.lock(), self.core.adopting.lock());
        Definer { core: &self.core, revision: self.catalog().revision, _one_at_a_time }
    }
}

impl Definer<'_> {
    /// `change` is for what the catalog has besides tables, and `edit` for `tables`.
    fn enact(
        &self,
        tables: &[Arc<Table>],
        change: impl FnOnce(&mut Catalog) -> Result<()>,
        edit: impl FnOnce(&mut Definitions),
        fill: Option<(TableId, Fill)>,
    ) -> Result<()> {
        let peers = self.core.peers()?;
        // An edit of half a revision would undo the other half.
        let whole = self.core.adopting.lock();
        let mut catalog = Catalog::clone(&self.core.catalog.load());
        if peers.is_some() && catalog.revision != self.revision {
            return Err(Error::Redefined);
        } else if let Some(stale) = tables.iter().find(|table| !catalog.lists(table)) {
            return Err(stale.not_found());
        }
        change(&mut catalog)?;
        let mut definitions = Definitions::after(&catalog);
        edit(&mut definitions);
        definitions.check_names(&catalog)?;
        drop(whole);
        let Some(peers) = peers else { return self.core.adopt(&definitions, fill) };
        definitions.check_replicable()?;
        if fill.is_some() {
            return Err(Error::NotReplicable {
                what: "adding a column with a default".into(),
                instead: "Add the column, and then SET DEFAULT. An UPDATE fills the existing rows.",
            });
        }
        self.core.rehearse_views(&definitions)?;
        peers.define(definitions)
    }

    /// Changes what the catalog has besides tables.
    pub fn change(&self, change: impl FnOnce(&mut Catalog) -> Result<()>) -> Result<()> {
        self.enact(&[], change, |_| {}, None)
    }

    /// A view starts with the rows of its base, to which nothing is written meanwhile.
    pub fn create_table(&self, definition: Definition, options: TableOptions) -> Result<()> {
        let create = |definitions: &mut Definitions| {
            definitions.create(definition, options);
        };
        self.enact(&[], |_| Ok(()), create, None)
    }

    /// Also applies `change` to the catalog, in the same step.
    pub fn drop_tables(
        &self,
        tables: &[Arc<Table>],
        change: impl FnOnce(&mut Catalog) -> Result<()>,
    ) -> Result<()> {
        let remove = |definitions: &mut Definitions| {
            tables.iter().for_each(|table| definitions.remove(table));
        };
        self.enact(tables, change, remove, None)
    }

    /// Empties tables and their views.
    pub fn truncate(&self, tables: &[Arc<Table>]) -> Result<()> {
        let replace = |definitions: &mut Definitions| {
            definitions.truncate(&self.core.catalog.load().families(tables));
        };
        self.enact(tables, |_| Ok(()), replace, None)
    }

    /// Gives tables new definitions and applies `change` to the catalog, in one step. `fill` is
    /// for the first table.
    pub fn alter_tables(
        &self,
        altered: &[(Arc<Table>, Definition)],
        fill: Option<Fill>,
        change: impl FnOnce(&mut Catalog) -> Result<()>,
    ) -> Result<()> {
        let tables: Vec<_> = altered.iter().map(|(table, _)| table.clone()).collect();
        let alter = |definitions: &mut Definitions| {
            for (table, definition) in altered {
                definitions.edit(table).0 = definition.clone();
            }
        };
        self.enact(&tables, change, alter, tables.first().map(|table| table.id).zip(fill))
    }

    pub fn alter_options(&self, table: &Arc<Table>, options: TableOptions) -> Result<()> {
        let alter = |definitions: &mut Definitions| {
            definitions.edit(table).1 = options;
        };
        self.enact(std::slice::from_ref(table), |_| Ok(()), alter, None)
    }
}
