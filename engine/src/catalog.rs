//! What is defined: keyspaces, types, roles and the open tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use crate::backup::Backups;
use crate::cache::Cache;
use crate::definitions::Definitions;
use crate::directory::Directory;
use crate::engine::Engine;
use crate::error::Result;
use crate::history::History;
use crate::manifest::TableEntry;
use crate::replication::Membership;
use crate::schema::{LoadedDump, TableId, TableName, TableOptions};
use crate::segment::{Segment, SegmentEntry};
use crate::table::Table;
use crate::types::UserType;

pub const DEFAULT_KEYSPACE: &str = "public";

/// All definitions at one moment.
#[derive(Clone, Default)]
pub struct Catalog {
    /// Rises with every definition. The members of a replica set count alike.
    pub revision: u64,
    pub membership: Option<Membership>,
    pub keyspaces: BTreeSet<String>,
    pub types: BTreeMap<TableName, Arc<UserType>>,
    pub roles: BTreeMap<String, Account>,
    /// Views too. Only a [`crate::Definer`]'s own methods may change these.
    pub tables: BTreeMap<TableName, Arc<Table>>,
    /// By their base.
    views: BTreeMap<TableId, Vec<Arc<Table>>>,
    by_id: BTreeMap<TableId, Arc<Table>>,
    pub(crate) next_table_id: u64,
    pub backups: Backups,
}

/// What a role may do, and how it proves who it is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    /// Random, so that a connection is not taken for one of a later role of the same name.
    pub id: u64,
    pub access: Access,
    /// A salted hash, in PostgreSQL's form for SCRAM-SHA-256.
    pub verifier: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    ReadOnly,
    ReadWrite,
    Admin,
}

impl Catalog {
    pub fn views_of(&self, table: &Table) -> &[Arc<Table>] {
        self.views.get(&table.id).map_or(&[], Vec::as_slice)
    }

    pub fn has_passwords(&self) -> bool {
        self.roles.values().any(|account| account.verifier.is_some())
    }

    /// The tables that are not views.
    pub fn bases(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values().filter(|table| table.base.is_none())
    }

    pub fn table(&self, id: TableId) -> Option<&Arc<Table>> {
        self.by_id.get(&id)
    }

    /// These tables, their bases and all views of those, in the order in which they are locked.
    pub fn families(&self, tables: &[Arc<Table>]) -> Vec<Arc<Table>> {
        let bases = tables.iter().map(|table| table.base.as_ref().unwrap_or(table));
        let members = bases.flat_map(|base| [base].into_iter().chain(self.views_of(base)));
        let mut members: Vec<_> = members.cloned().collect();
        members.sort_by_key(|table| table.lock_rank());
        members.dedup_by_key(|table| table.id);
        members
    }

    pub(crate) fn take_all_but_tables(&mut self, definitions: &Definitions) {
        let Definitions { revision, keyspaces, types, roles, next_table_id, tables: _ } =
            definitions;
        (self.revision, self.next_table_id) = (*revision, *next_table_id);
        (self.keyspaces, self.roles) = (keyspaces.clone(), roles.clone());
        self.types = types.iter().map(|known| (known.name.clone(), known.clone())).collect();
    }

    pub(crate) fn lists(&self, table: &Arc<Table>) -> bool {
        self.tables.get(&table.name).is_some_and(|listed| Arc::ptr_eq(listed, table))
    }

    /// Each takes the place of any table of its name.
    pub(crate) fn open_tables(
        &mut self,
        mut entries: Vec<TableEntry>,
        directory: &Directory,
        cache: &Arc<Cache>,
        block_rows: usize,
    ) -> Result<()> {
        entries.sort_by_key(|entry| entry.view.is_some());
        for entry in entries {
            let open =
                |segment: &SegmentEntry| Segment::open(directory, *segment, &entry.schema, cache);
            let segments = entry.segments.iter().map(open).collect::<Result<_>>()?;
            let base = entry
                .view
                .as_ref()
                .and_then(|view| self.tables.values().find(|table| table.id == view.base));
            let history = History::open(directory, &entry.history)?;
            let table = Table::new(entry, (segments, history), base.cloned(), cache, block_rows);
            self.tables.insert(table.name.clone(), Arc::new(table));
        }

        Ok(())
    }

    /// Those that are new here, and so locked by nobody, learn whether they have views, and take
    /// over from the table that they replace.
    pub(crate) fn index_views(&mut self, earlier: &Self) {
        self.views.clear();
        self.by_id = self.tables.values().map(|table| (table.id, table.clone())).collect();
        for table in self.tables.values() {
            if let Some(view) = &table.view {
                self.views.entry(view.base).or_default().push(table.clone());
            }
        }
        for table in self.tables.values().filter(|table| !earlier.lists(table)) {
            table.writer.lock().has_views = self.views.contains_key(&table.id);
            let renamed = || earlier.table(table.id);
            if let Some(replaced) = earlier.tables.get(&table.name).or_else(renamed) {
                let mut holders = replaced.holders.lock().clone();
                holders.note_replaced(&replaced.files(), false);
                *table.holders.lock() = holders;
            }
        }
    }
}

impl Engine {
    pub fn catalog(&self) -> Arc<Catalog> {
        self.core.catalog.load_full()
    }

    /// Changes with every definition.
    pub fn catalog_version(&self) -> u64 {
        self.core.catalog_version.load(Ordering::Acquire)
    }

    /// Starts the grace of a dump's tombstones anew.
    pub fn note_load(&self, table: &Arc<Table>, dump: LoadedDump) -> Result<()> {
        let mut options = TableOptions::clone(&table.options());
        let grace_seconds = options.gc_grace_seconds;
        options
            .loads
            .retain(|earlier| earlier.loaded_at.plus_seconds(grace_seconds) > dump.loaded_at);
        options.loads.extend((dump.oldest_tombstone <= dump.loaded_at).then_some(dump));
        self.core.change_options(vec![(table, options)])
    }
}
