//! Finding tables and columns by name.

use std::sync::Arc;

use barrow_engine::{self as engine, Access, Catalog, Engine, Object, Table, TableName, UserType};
use sqlparser::ast::ObjectName;

use crate::client::{Client, denied};
use crate::error::{Error, Result, code};
use crate::settings::Settings;
use crate::syntax::{self, Name, TableRef};

pub(crate) const SYSTEM_KEYSPACE: &str = "system";

/// The catalog as one statement sees it.
#[derive(Clone)]
pub(crate) struct Scope {
    pub catalog: Arc<Catalog>,
    pub search_path: Arc<[String]>,
    pub access: Access,
    /// Tables that are out of use until the transaction commits a `DROP` of them or their columns.
    pub awaiting_commit: Vec<TableName>,
}

impl Scope {
    pub fn of(engine: &Engine, settings: &Settings, client: &Client) -> Result<Self> {
        let catalog = engine.catalog();
        Ok(Self {
            access: client.access(&catalog)?,
            catalog,
            search_path: settings.search_path.clone(),
            awaiting_commit: Vec::new(),
        })
    }

    /// Fails unless the client may do `what`.
    pub fn require(&self, needed: Access, what: &str) -> Result<()> {
        let role = match needed {
            _ if self.access >= needed => return Ok(()),
            Access::Admin => "an admin",
            _ => "a role that may write",
        };
        Err(denied(format!("permission denied: {what} needs {role}")))
    }

    pub fn find(&self, keyspace: Option<&str>, table: &str) -> Option<Arc<Table>> {
        self.find_any(keyspace, table).filter(|found| !self.awaiting_commit.contains(&found.name))
    }

    /// The refusal of a table that awaits the commit.
    pub fn awaits_commit(&self, keyspace: Option<&str>, table: &str) -> Option<Error> {
        let name = &self.find_any(keyspace, table)?.name;
        self.awaiting_commit.contains(name).then(|| {
            Error::new(
                code::IN_TRANSACTION,
                format!("a DROP on \"{name}\" is waiting for the commit"),
            )
            .with_hint("Commit the DROP first, or run it outside a transaction.")
        })
    }

    fn find_any(&self, keyspace: Option<&str>, table: &str) -> Option<Arc<Table>> {
        let within = |keyspace: &str| {
            self.catalog.tables.get(&TableName { keyspace: keyspace.into(), table: table.into() })
        };
        match keyspace {
            Some(keyspace) => within(keyspace).cloned(),
            None => self.search_path.iter().find_map(|keyspace| within(keyspace)).cloned(),
        }
    }

    pub fn find_by_object_name(&self, name: &ObjectName) -> Option<Arc<Table>> {
        let part = |part: &sqlparser::ast::ObjectNamePart| part.as_ident().map(syntax::normalize);
        match name.0.as_slice() {
            [table] => self.find(None, &part(table)?),
            [keyspace, table] => self.find(Some(&part(keyspace)?), &part(table)?),
            _ => None,
        }
    }

    pub fn table(&self, TableRef { keyspace, table }: &TableRef) -> Result<Arc<Table>> {
        let at = keyspace.as_ref().unwrap_or(table).at;
        let keyspace = keyspace.as_ref().map(|keyspace| keyspace.text.as_str());
        if keyspace == Some(SYSTEM_KEYSPACE) {
            return Err(Error::new(code::RESERVED_NAME, "the system views can only be read").at(at));
        }
        self.find(keyspace, &table.text)
            .ok_or_else(|| self.unknown_table(keyspace, &table.text).at(at))
    }

    pub fn writable_table(&self, name: &TableRef) -> Result<Arc<Table>> {
        let table = self.table(name)?;
        match &table.base {
            Some(base) => Err(Error::new(
                code::WRONG_OBJECT,
                format!("\"{}\" is a materialized view", table.name),
            )
            .with_hint(format!("Write to its base, {}.", base.name))
            .at(name.table.at)),
            None => Ok(table),
        }
    }

    /// A name without a keyspace is looked for in `beside` first.
    pub fn user_type(
        &self,
        TableRef { keyspace, table: name }: &TableRef,
        beside: Option<&str>,
    ) -> Result<Arc<UserType>> {
        let within = |keyspace: &str| {
            self.catalog
                .types
                .get(&TableName { keyspace: keyspace.into(), table: name.text.clone() })
        };
        let found = match keyspace {
            Some(keyspace) => within(&keyspace.text),
            None => beside
                .into_iter()
                .chain(self.search_path.iter().map(String::as_str))
                .find_map(within),
        };
        found.cloned().ok_or_else(|| {
            Error::from(engine::Error::NotFound(Object::Type(name.text.clone()))).at(name.at)
        })
    }

    pub fn check_keyspace(&self, name: &Name) -> Result<()> {
        match self.catalog.keyspaces.contains(&name.text) {
            true => Ok(()),
            false => Err(Error::from(engine::Error::NotFound(Object::Keyspace(name.text.clone())))
                .at(name.at)),
        }
    }

    pub fn unknown_table(&self, keyspace: Option<&str>, table: &str) -> Error {
        if let Some(refusal) = self.awaits_commit(keyspace, table) {
            return refusal;
        }
        let name =
            keyspace.map_or_else(|| table.to_owned(), |keyspace| format!("{keyspace}.{table}"));
        let error = Error::new(code::UNKNOWN_TABLE, format!("table \"{name}\" does not exist"));
        match self.catalog.tables.keys().find(|known| known.table.eq_ignore_ascii_case(table)) {
            Some(TableName { keyspace, table }) => {
                error.with_hint(format!("There is a table \"{keyspace}\".\"{table}\"."))
            }
            None => error,
        }
    }

    /// The name that a new table gets.
    pub fn new_table_name(&self, TableRef { keyspace, table }: &TableRef) -> Result<TableName> {
        let first_existing =
            || self.search_path.iter().find(|keyspace| self.catalog.keyspaces.contains(*keyspace));
        let keyspace =
            keyspace.as_ref().map(|keyspace| &keyspace.text).or_else(first_existing).ok_or_else(
                || {
                    Error::new(code::UNKNOWN_SCHEMA, "no keyspace has been selected to create in")
                        .with_hint("Run USE keyspace.")
                },
            )?;
        Ok(TableName { keyspace: keyspace.clone(), table: table.text.clone() })
    }
}

pub(crate) fn column(table: &Table, name: &Name) -> Result<usize> {
    table.schema.position(&name.text).ok_or_else(|| unknown_column(table, &name.text).at(name.at))
}

pub(crate) fn unknown_column(table: &Table, name: &str) -> Error {
    Error::new(
        code::UNKNOWN_COLUMN,
        format!("column \"{name}\" of table \"{}\" does not exist", table.name),
    )
}

/// The columns that a list names, or all of them if it is empty.
pub(crate) fn columns(table: &Table, names: &[Name]) -> Result<Vec<usize>> {
    if names.is_empty() {
        return Ok((0..table.schema.columns.len()).collect());
    }
    let mut indexes = Vec::new();
    for name in names {
        let index = column(table, name)?;
        if indexes.contains(&index) {
            return Err(Error::new(
                code::DUPLICATE_COLUMN,
                format!("column \"{}\" is named twice", name.text),
            )
            .at(name.at));
        }
        indexes.push(index);
    }
    Ok(indexes)
}
