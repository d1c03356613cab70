//! Defining keyspaces, types, tables and views.

mod alter;
pub(crate) mod describe;
pub(crate) mod options;
mod table;
mod user_types;
mod view;

use std::sync::Arc;

use barrow_engine::{self as engine, Definer, Object, Table};

pub(crate) use self::describe::{describe, describe_schema};
use crate::error::{Error, Report, Result, code};
use crate::planner::Planner;
use crate::scope::{SYSTEM_KEYSPACE, Scope};
use crate::syntax::{Definition, Name, Step, TableRef};

const NAME_BYTES_MAX: usize = 255;

/// One statement's work.
pub(crate) struct Defining<'a> {
    definer: &'a Definer<'a>,
    /// Its scope was taken under the definer, so it stays current.
    planner: &'a Planner<'a>,
    /// Whether a `DROP TABLE` or `ALTER TABLE` is only checked.
    is_rehearsal: bool,
    pub notices: Vec<Report>,
    /// The tables whose rows are gone.
    pub emptied: Vec<Arc<Table>>,
}

fn check_name(name: &Name) -> Result<()> {
    match name.text.len() {
        ..=NAME_BYTES_MAX => Ok(()),
        _ => Err(Error::new(
            code::LIMIT_EXCEEDED,
            format!("a name is at most {NAME_BYTES_MAX} bytes long"),
        )
        .at(name.at)),
    }
}

fn check_not_reserved(keyspace: &Name) -> Result<()> {
    match keyspace.text.as_str() {
        SYSTEM_KEYSPACE | "pg_catalog" | "information_schema" => Err(Error::new(
            code::RESERVED_NAME,
            format!("keyspace \"{}\" is reserved", keyspace.text),
        )
        .at(keyspace.at)),
        _ => check_name(keyspace),
    }
}

fn invalid(name: &Name, problem: &str) -> Error {
    Error::new(code::INVALID_DEFINITION, format!("\"{}\" {problem}", name.text)).at(name.at)
}

fn in_use(name: &Name, by: impl std::fmt::Display) -> Error {
    Error::new(code::DEPENDENT_OBJECTS, format!("\"{}\" is used by {by}", name.text)).at(name.at)
}

impl<'a> Defining<'a> {
    pub fn new(definer: &'a Definer, planner: &'a Planner, is_rehearsal: bool) -> Self {
        Self { definer, planner, is_rehearsal, notices: Vec::new(), emptied: Vec::new() }
    }

    fn scope(&self) -> &'a Scope {
        self.planner.scope
    }

    /// `IF EXISTS` and `IF NOT EXISTS` turn an error with this code into a notice.
    fn tolerate<T>(
        &mut self,
        result: Result<T>,
        is_tolerant: bool,
        code: &str,
    ) -> Result<Option<T>> {
        match result {
            Err(error) if is_tolerant && error.code == code => {
                self.notices.push(Report::notice(format!("{error}, skipping")));
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    pub fn run(&mut self, Definition { is_tolerant, step, .. }: &Definition) -> Result<()> {
        let (scope, is_tolerant) = (self.scope(), *is_tolerant);
        match step {
            Step::CreateKeyspace(name, properties) => {
                check_not_reserved(name)?;
                self.notices = options::check_keyspace_options(properties)?;
                let created = self.definer.change(|catalog| {
                    match catalog.keyspaces.insert(name.text.clone()) {
                        true => Ok(()),
                        false => {
                            Err(engine::Error::AlreadyExists(Object::Keyspace(name.text.clone())))
                        }
                    }
                });
                self.tolerate(
                    created.map_err(|error| Error::from(error).at(name.at)),
                    is_tolerant,
                    code::DUPLICATE_SCHEMA,
                )?;
            }
            Step::AlterKeyspace(name, properties) => {
                self.tolerate(scope.check_keyspace(name), is_tolerant, code::UNKNOWN_SCHEMA)?;
                self.notices.extend(options::check_keyspace_options(properties)?);
            }
            Step::DropKeyspace { name, cascades } => {
                check_not_reserved(name)?;
                if self
                    .tolerate(scope.check_keyspace(name), is_tolerant, code::UNKNOWN_SCHEMA)?
                    .is_some()
                {
                    self.drop_keyspace(name, *cascades)?;
                }
            }
            Step::CreateTable(name, columns, shape) => {
                let created = self.create_table(name, columns, shape);
                self.tolerate(created, is_tolerant, code::DUPLICATE_TABLE)?;
            }
            Step::CreateView(name, view, shape) => {
                let created = self.create_view(name, view, shape);
                self.tolerate(created, is_tolerant, code::DUPLICATE_TABLE)?;
            }
            Step::AlterTable { table: name, is_view, alterations } => {
                if let Some(table) = self.tolerate(
                    self.table_or_view(name, *is_view),
                    is_tolerant,
                    code::UNKNOWN_TABLE,
                )? {
                    self.alter_table(&table, &name.table, alterations)?;
                }
            }
            Step::DropTables { tables, are_views, cascades } => {
                self.drop_tables(tables, *are_views, *cascades, is_tolerant)?
            }
            Step::Truncate(names) => {
                self.emptied =
                    names.iter().map(|name| scope.writable_table(name)).collect::<Result<_>>()?;
                self.definer.truncate(&self.emptied)?;
            }
            Step::CreateType(name, fields) => {
                let created = self.create_type(name, fields);
                self.tolerate(created, is_tolerant, code::DUPLICATE_OBJECT)?;
            }
            Step::AlterType(name, alterations) => {
                if let Some(user_type) =
                    self.tolerate(scope.user_type(name, None), is_tolerant, code::UNKNOWN_OBJECT)?
                {
                    self.alter_type(&user_type, &name.table, alterations)?;
                }
            }
            Step::DropType(name) => {
                if let Some(user_type) =
                    self.tolerate(scope.user_type(name, None), is_tolerant, code::UNKNOWN_OBJECT)?
                {
                    self.drop_type(&user_type, &name.table)?;
                }
            }
        }
        Ok(())
    }

    fn new_name(&self, name: &TableRef) -> Result<engine::TableName> {
        name.keyspace.iter().try_for_each(|keyspace| {
            check_not_reserved(keyspace).and_then(|()| self.scope().check_keyspace(keyspace))
        })?;
        check_name(&name.table).and_then(|()| self.scope().new_table_name(name))
    }

    fn table_or_view(&self, name: &TableRef, is_view: bool) -> Result<Arc<Table>> {
        let table = self.scope().table(name)?;
        if table.view.is_some() == is_view {
            return Ok(table);
        }
        let (what, word) =
            if is_view { ("table", "TABLE") } else { ("materialized view", "MATERIALIZED VIEW") };
        Err(Error::new(code::WRONG_OBJECT, format!("\"{}\" is a {what}", table.name))
            .with_hint(format!("Call it {word}."))
            .at(name.table.at))
    }

    fn drop_tables(
        &mut self,
        names: &[TableRef],
        are_views: bool,
        cascades: bool,
        is_tolerant: bool,
    ) -> Result<()> {
        for name in names {
            let Some(table) = self.tolerate(
                self.table_or_view(name, are_views),
                is_tolerant,
                code::UNKNOWN_TABLE,
            )?
            else {
                continue;
            };
            let views = self.scope().catalog.views_of(&table);
            if let Some(view) = views.first().filter(|_| !cascades) {
                return Err(in_use(&name.table, format_args!("view {}", view.name))
                    .with_hint("Drop its views first, or add CASCADE."));
            }
            self.emptied.extend(views.iter().cloned().chain([table]));
        }
        if self.is_rehearsal {
            return Ok(());
        }
        Ok(self.definer.drop_tables(&self.emptied, |_| Ok(()))?)
    }

    fn drop_keyspace(&mut self, name: &Name, cascades: bool) -> Result<()> {
        let (catalog, is_within) =
            (&self.scope().catalog, |object: &engine::TableName| object.keyspace == name.text);
        self.emptied =
            catalog.tables.values().filter(|table| is_within(&table.name)).cloned().collect();
        if !cascades && (!self.emptied.is_empty() || catalog.types.keys().any(is_within)) {
            let error = Error::new(
                code::DEPENDENT_OBJECTS,
                format!("schema \"{}\" still has tables or types", name.text),
            );
            return Err(error.with_hint("Add CASCADE to drop them too.").at(name.at));
        }
        Ok(self.definer.drop_tables(&self.emptied, |catalog| {
            catalog.keyspaces.remove(&name.text);
            catalog.types.retain(|name, _| !is_within(name));
            Ok(())
        })?)
    }
}
