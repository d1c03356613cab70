//! What is defined, and every change that goes through the manifest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use crate::backup::Backups;
use crate::cache::Cache;
use crate::changes::NewSegment;
use crate::chunk_file::UnlistedFile;
use crate::definitions::Definitions;
use crate::directory::{Directory, FileId, FileKind};
use crate::engine::{Core, Engine};
use crate::error::Result;
use crate::history::{History, NewHistory};
use crate::manifest::{Manifest, TableEntry};
use crate::memtable::Memtable;
use crate::replication::Membership;
use crate::schema::LoadedDump;
use crate::schema::{TableId, TableName, TableOptions};
use crate::segment::{Segment, SegmentEntry};
use crate::table::{Contents, Files, Table};
use crate::time::{SeqNo, ServerTime};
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
            let table =
                Table::new(entry, segments, base.cloned(), cache, block_rows).with_history(history);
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

/// One atomic change to a table's files.
#[derive(Default)]
pub(crate) struct FileChange {
    pub segments: Vec<NewSegment>,
    pub history: Option<NewHistory>,
    pub forgotten_through: ServerTime,
    /// Segments and history files.
    pub removed: Vec<FileId>,
    /// Present if the new files replace the frozen memtable, whose last commit this is.
    pub flushed: Option<SeqNo>,
    pub visible_from: SeqNo,
    pub changes_reads: bool,
    /// That too changes reads.
    pub purges: bool,
}

impl Core {
    /// The caller holds `manifest_lock`.
    fn manifest(
        &self,
        catalog: &Catalog,
        entry_of: impl Fn(&Table) -> (TableEntry, Option<SeqNo>),
    ) -> Manifest {
        // Read first: a commit that the memtables below do not show yet comes after it.
        let log_end = self.log.end();
        let mut flushed = log_end.seq;
        let mut tables = Vec::new();
        for table in catalog.tables.values() {
            let (entry, first_unflushed) = entry_of(table);
            flushed = first_unflushed.map_or(flushed, |first| flushed.min(SeqNo(first.0 - 1)));
            tables.push(entry);
        }
        Manifest {
            flushed,
            log_end,
            last_timestamp: self.last_timestamp(),
            next_file_id: self.directory.next_file_id.load(Ordering::Relaxed),
            next_table_id: catalog.next_table_id,
            revision: catalog.revision,
            membership: catalog.membership.clone(),
            keyspaces: catalog.keyspaces.clone(),
            types: catalog.types.values().cloned().collect(),
            roles: catalog.roles.clone(),
            tables,
            backups: catalog.backups.clone(),
        }
    }

    /// The caller holds `manifest_lock`.
    pub(crate) fn current_manifest(&self) -> Manifest {
        self.manifest(&self.catalog.load(), current_entry)
    }

    /// Makes `manifest` the current one. `new_files` are removed if that surely did not happen.
    fn switch_manifest(&self, manifest: &Manifest, new_files: Vec<UnlistedFile>) -> Result<()> {
        self.log.check_running()?;
        manifest.write_draft(&self.directory)?;
        new_files.into_iter().for_each(UnlistedFile::keep);
        Manifest::publish_draft(&self.directory).map_err(|error| self.log.stop(error))?;
        self.log.trim(manifest.logs());
        Ok(())
    }

    /// Syncs, and has the manifest say how far the log goes. The caller holds `manifest_lock`.
    pub(crate) fn record_log_end(&self) -> Result<()> {
        self.log.sync_through(self.log.appended())?;
        if self.log.end() == self.log.recorded_end() {
            return Ok(());
        }
        self.switch_manifest(&self.current_manifest(), Vec::new())
    }

    pub(crate) fn discard_files(&self, files: &Files, is_removed: impl Fn(FileId) -> bool) {
        let segments = files.segments.iter().map(|segment| (FileKind::Segment, segment.entry.id));
        for (kind, id) in
            segments.chain(files.history.entries().map(|history| (FileKind::History, history.id)))
        {
            if is_removed(id) {
                self.directory.discard(kind, id);
            }
        }
    }

    pub(crate) fn change_files(&self, mut changes: Vec<(&Arc<Table>, FileChange)>) -> Result<()> {
        changes.sort_by_key(|(table, _)| table.lock_rank());
        let _one_at_a_time = self.manifest_lock.lock();
        let catalog = self.catalog.load_full();
        let (mut switches, mut new_files) = (Vec::new(), Vec::new());
        for (table, change) in changes {
            if !catalog.lists(table) {
                return Err(table.not_found());
            }
            switches.push(Switch::new(table, change, &mut new_files));
        }
        let manifest = self.manifest(&catalog, |table| {
            let mut contents = table.contents.read().clone();
            if let Some(switch) = switches.iter().find(|switch| switch.table.id == table.id) {
                switch.install(&mut contents);
            }
            (table.manifest_entry(&contents.files), contents.first_unflushed())
        });
        self.switch_manifest(&manifest, new_files)?;

        let mut hints: Vec<_> = switches.iter().map(|switch| switch.table.hints.lock()).collect();
        let mut contents: Vec<_> =
            switches.iter().map(|switch| switch.table.contents.write()).collect();
        let mut frozen = Vec::new();
        for ((switch, hints), contents) in switches.iter().zip(&mut hints).zip(&mut contents) {
            if switch.new.epoch != switch.old.epoch {
                hints.start_epoch(switch.new.epoch);
            }
            frozen.extend(switch.install(contents));
        }
        drop((contents, hints));
        // Only now: until the switch, a crash would have needed them. Open readers keep reading.
        for Switch { table, old, removed, purges, .. } in &switches {
            table.holders.lock().note_replaced(old, *purges);
            table.note_processes(&self.directory, *purges);
            self.discard_files(old, |id| removed.contains(&id));
        }
        self.note_files_changed(frozen.iter().map(|memtable| memtable.bytes()).sum());
        Ok(())
    }

    pub(crate) fn open_tables(
        &self,
        catalog: &mut Catalog,
        entries: Vec<TableEntry>,
    ) -> Result<()> {
        catalog.open_tables(entries, &self.directory, &self.cache, self.options.block_rows)
    }

    pub(crate) fn change_catalog(
        &self,
        new_files: Vec<UnlistedFile>,
        change: impl FnOnce(&mut Catalog) -> Result<()>,
    ) -> Result<()> {
        let _one_at_a_time = self.manifest_lock.lock();
        let earlier = self.catalog.load_full();
        let mut catalog = Catalog::clone(&earlier);
        change(&mut catalog)?;
        catalog.index_views(&earlier);
        self.switch_catalog(Arc::new(catalog), new_files)?;
        self.catalog_version.fetch_add(1, Ordering::Release);
        Ok(())
    }

    /// The caller holds `manifest_lock`.
    pub(crate) fn switch_catalog(
        &self,
        catalog: Arc<Catalog>,
        new_files: Vec<UnlistedFile>,
    ) -> Result<()> {
        self.switch_manifest(&self.manifest(&catalog, current_entry), new_files)?;
        self.catalog.store(catalog);
        Ok(())
    }

    pub(crate) fn change_options(&self, changes: Vec<(&Arc<Table>, TableOptions)>) -> Result<()> {
        let _one_at_a_time = self.manifest_lock.lock();
        let (catalog, mut manifest) = (self.catalog.load_full(), self.current_manifest());
        let mut changed = BTreeMap::new();
        for (table, options) in changes {
            if !catalog.lists(table) {
                return Err(table.not_found());
            }
            changed.insert(table.id, (table, Arc::new(options)));
        }
        for entry in &mut manifest.tables {
            changed
                .get(&entry.id)
                .into_iter()
                .for_each(|(_, options)| entry.options = options.clone());
        }
        self.switch_manifest(&manifest, Vec::new())?;
        changed.into_values().for_each(|(table, options)| table.options.store(options));
        Ok(())
    }
}

/// A table's files before and after a change.
struct Switch<'a> {
    table: &'a Table,
    old: Arc<Files>,
    new: Arc<Files>,
    removed: Vec<FileId>,
    is_flush: bool,
    purges: bool,
}

impl<'a> Switch<'a> {
    fn new(table: &'a Table, change: FileChange, new_files: &mut Vec<UnlistedFile>) -> Self {
        let FileChange { segments, history, removed, flushed, visible_from, purges, .. } = change;
        let (added, files): (Vec<_>, Vec<_>) =
            segments.into_iter().map(|new| (new.segment, new.file)).unzip();
        let (history, history_file) = history.map(|new| (new.history, new.file)).unzip();
        new_files.extend(files.into_iter().chain(history_file));

        let old = table.files();
        let mut segments = old.segments.to_vec();
        let position = segments.iter().position(|segment| removed.contains(&segment.entry.id));
        segments.retain(|segment| !removed.contains(&segment.entry.id));
        segments.splice(position.unwrap_or(0)..position.unwrap_or(0), added);
        let kept_history =
            old.history.files.iter().filter(|file| !removed.contains(&file.entry.id));
        let new = Arc::new(Files {
            id: old.id + 1,
            epoch: old.epoch + u64::from(change.changes_reads || purges),
            segments: segments.into(),
            history: History {
                files: kept_history.cloned().chain(history).collect(),
                forgotten_through: old.history.forgotten_through.max(change.forgotten_through),
            },
            flushed: flushed.unwrap_or(old.flushed),
            visible_from: old.visible_from.max(visible_from),
            readers: Default::default(),
        });
        Self { table, old, new, removed, is_flush: flushed.is_some(), purges }
    }

    /// Returns the memtable that the new files replace.
    fn install(&self, contents: &mut Contents) -> Option<Arc<Memtable>> {
        contents.files = self.new.clone();
        contents.frozen.take_if(|_| self.is_flush)
    }
}

fn current_entry(table: &Table) -> (TableEntry, Option<SeqNo>) {
    let contents = table.contents.read();
    (table.manifest_entry(&contents.files), contents.first_unflushed())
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
