//! A `DROP` within `BEGIN` that would destroy data. No definition can be undone, so it waits for
//! the commit, and until then the transaction cannot use its tables.

use std::sync::Arc;

use barrow_engine::{self as engine, Access, Table, TableName, Timestamp};

use super::{Session, TransactionState};
use crate::command;
use crate::error::{Error, Result, code};
use crate::response::Response;
use crate::scope::Scope;
use crate::syntax::{Alteration, Definition, Step};

pub(super) struct Postponed {
    definition: Definition,
    search_path: Arc<[String]>,
    tables: Vec<Arc<Table>>,
}

fn names<'a>(postponed: impl IntoIterator<Item = &'a Postponed>) -> Vec<TableName> {
    postponed.into_iter().flat_map(|it| &it.tables).map(|table| table.name.clone()).collect()
}

impl Session {
    #[inline]
    pub(super) fn postponed(&self) -> &[Postponed] {
        self.transaction.as_ref().map_or(&[], |open| &open.postponed)
    }

    pub(crate) fn tables_awaiting_commit(&self) -> Vec<TableName> {
        names(self.postponed())
    }

    /// Returns nothing if the definition can take effect at once.
    pub(super) fn postpone(&mut self, definition: &Definition) -> Result<Option<Response>> {
        if self.transaction_state() != TransactionState::Open {
            return Ok(None);
        }
        let is_of_tables = |it: &&Postponed| matches!(it.definition.step, Step::DropTables { .. });
        let awaiting_commit = names(self.postponed().iter().filter(is_of_tables));
        let scope = Scope { awaiting_commit, ..self.scope()? };
        let tables = self.endangered_by(&definition.step, &scope)?;
        if !tables.iter().any(|table| self.may_hold_data(table)) {
            return Ok(None);
        } else if let Step::DropKeyspace { name, .. } = &definition.step {
            let problem = format!("keyspace \"{}\" has data, which ROLLBACK would lose", name.text);
            return Err(Error::new(code::IN_TRANSACTION, problem)
                .with_hint("Drop it outside a transaction, as with a driver's autocommit."));
        }
        let search_path = scope.search_path.clone();
        let (notices, _) = command::define(definition, &self.shared, scope, true)?;
        let open = self.transaction.as_mut().expect("it is open");
        open.postponed.push(Postponed { definition: definition.clone(), search_path, tables });
        Ok(Some(Response::done(definition.tag, None, notices)))
    }

    fn scope(&self) -> Result<Scope> {
        Scope::of(&self.shared.engine, &self.settings, &self.client)
    }

    /// The tables that would lose rows or a column, or whose earlier changes are waiting.
    fn endangered_by(&self, step: &Step, scope: &Scope) -> Result<Vec<Arc<Table>>> {
        Ok(match step {
            Step::DropTables { tables, are_views: false, .. } => {
                let with_views = |table: Arc<Table>| {
                    let views = scope.catalog.views_of(&table).to_vec();
                    views.into_iter().chain([table])
                };
                tables.iter().flat_map(|name| scope.table(name)).flat_map(with_views).collect()
            }
            Step::AlterTable { table, alterations, .. } => {
                let drops = alterations.iter().any(|(it, _)| matches!(it, Alteration::Drop(_)));
                match scope.table(table) {
                    Ok(table) if drops || self.tables_awaiting_commit().contains(&table.name) => {
                        vec![table]
                    }
                    Err(error) if error.code == code::IN_TRANSACTION => return Err(error),
                    _ => Vec::new(),
                }
            }
            Step::DropKeyspace { name, cascades: true } => {
                let tables = scope.catalog.tables.values();
                tables.filter(|table| table.name.keyspace == name.text).cloned().collect()
            }
            // With IF NOT EXISTS, it would be skipped for a table that is about to go.
            Step::CreateTable(name, ..) | Step::CreateView(name, ..) => {
                let TableName { keyspace, table } = scope.new_table_name(name)?;
                return scope.awaits_commit(Some(&keyspace), &table).map_or(Ok(Vec::new()), Err);
            }
            _ => Vec::new(),
        })
    }

    /// Deleted rows count, since they can be brought back, and other replicas may have more.
    fn may_hold_data(&self, table: &Arc<Table>) -> bool {
        let engine = &self.shared.engine;
        let snapshot = engine.snapshot(table, engine.last_commit());
        engine.peers().is_some() || !snapshot.is_ok_and(|it| it.max_timestamp() == Timestamp::MIN)
    }

    /// Commits the writes, and only then drops, so that a commit that fails has lost nothing.
    pub(super) fn commit_and_drop(&mut self) -> Result<()> {
        let open = self.transaction.as_mut().expect("only a transaction postpones");
        let (postponed, has_writes) = (std::mem::take(&mut open.postponed), open.write_count > 0);
        let scope = self.scope()?;
        scope.require(Access::ReadWrite, "DROP")?;
        for table in postponed.iter().flat_map(|it| &it.tables) {
            if scope.catalog.tables.get(&table.name).is_none_or(|current| current.id != table.id) {
                return Err(engine::Error::Vanished(table.name.to_string()).into());
            }
        }
        self.commit_writes()?;
        if has_writes {
            self.note_lasting("its writes");
        }
        for Postponed { definition, search_path, .. } in postponed {
            let scope = Scope { search_path, ..scope.clone() };
            command::define(&definition, &self.shared, scope, false)?;
            self.note_lasting(definition.tag);
        }
        Ok(())
    }
}
