//! What is defined, as plain data that can be edited and sent to another node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::catalog::{Account, Catalog};
use crate::error::{Error, Object, Result};
use crate::schema::{Column, Schema, TableId, TableName, TableOptions};
use crate::table::Table;
use crate::types::UserType;
use crate::view::View;

#[derive(Clone, Serialize, Deserialize)]
pub struct Definitions {
    pub revision: u64,
    pub(crate) keyspaces: BTreeSet<String>,
    pub(crate) types: Vec<Arc<UserType>>,
    pub(crate) roles: BTreeMap<String, Account>,
    pub(crate) next_table_id: u64,
    /// Every table, with `None` for one that is as in the revision before.
    pub(crate) tables: BTreeMap<TableId, Option<(Definition, TableOptions)>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: TableName,
    pub schema: Schema,
    pub view: Option<View>,
}

impl Table {
    pub fn definition(&self) -> Definition {
        Definition {
            name: self.name.clone(),
            schema: (*self.schema).clone(),
            view: self.view.clone(),
        }
    }
}

impl Definitions {
    /// The next revision, with nothing changed yet.
    pub fn after(catalog: &Catalog) -> Self {
        Self {
            revision: catalog.revision + 1,
            keyspaces: catalog.keyspaces.clone(),
            types: catalog.types.values().cloned().collect(),
            roles: catalog.roles.clone(),
            next_table_id: catalog.next_table_id,
            tables: catalog.tables.values().map(|table| (table.id, None)).collect(),
        }
    }

    /// The present revision, in full.
    pub fn of(catalog: &Catalog) -> Self {
        let mut definitions = Self { revision: catalog.revision, ..Self::after(catalog) };
        for table in catalog.tables.values() {
            definitions.edit(table);
        }
        definitions
    }

    pub fn create(&mut self, definition: Definition, options: TableOptions) -> TableId {
        let id = TableId(self.next_table_id);
        self.next_table_id += 1;
        self.tables.insert(id, Some((definition, options)));
        id
    }

    pub fn edit(&mut self, table: &Table) -> &mut (Definition, TableOptions) {
        let current = || (table.definition(), TableOptions::clone(&table.options()));
        self.tables.entry(table.id).or_default().get_or_insert_with(current)
    }

    pub(crate) fn remove(&mut self, table: &Table) {
        self.tables.remove(&table.id);
    }

    /// Each gets a new id, so no old commit is replayed into it. Bases come before their views.
    pub fn truncate(&mut self, tables: &[Arc<Table>]) {
        let mut new_ids = BTreeMap::new();
        for table in tables {
            let (mut definition, options) = self.edit(table).clone();
            definition.view.iter_mut().for_each(|view| view.base = new_ids[&view.base]);
            self.remove(table);
            new_ids.insert(table.id, self.create(definition, options));
        }
    }

    /// The options of the tables that it spells out. Views are left out.
    pub fn options_mut(&mut self) -> impl Iterator<Item = &mut TableOptions> {
        let tables = self.tables.values_mut().flatten();
        tables.filter(|(definition, _)| definition.view.is_none()).map(|(_, options)| options)
    }

    /// The tables that it spells out.
    pub(crate) fn given(&self) -> impl Iterator<Item = (TableId, &Definition, &TableOptions)> {
        let tables = self.tables.iter().filter_map(|(id, table)| Some((id, table.as_ref()?)));
        tables.map(|(id, (definition, options))| (*id, definition, options))
    }

    pub(crate) fn check_names(&self, before: &Catalog) -> Result<()> {
        for (id, Definition { name, .. }, _) in self.given() {
            let is_taken =
                |other: &Arc<Table>| other.id != id && self.tables.contains_key(&other.id);
            if !self.keyspaces.contains(&name.keyspace) {
                return Err(Error::NotFound(Object::Keyspace(name.keyspace.clone())));
            } else if before.tables.get(name).is_some_and(is_taken) {
                return Err(Error::AlreadyExists(Object::Table(name.to_string())));
            }
        }
        Ok(())
    }

    /// A counter is read and written anew by each increment, so two nodes would lose some.
    pub fn check_replicable(&self) -> Result<()> {
        let has_counter = |table: &&Definition| table.schema.columns.iter().any(Column::is_counter);
        match self.given().map(|(_, definition, _)| definition).find(has_counter) {
            Some(Definition { name, .. }) => Err(Error::NotReplicable {
                what: format!("the counter in table \"{name}\""),
                instead: "Write a row for each increment, and read their sum.",
            }),
            None => Ok(()),
        }
    }
}
