//! Keyspaces and tables, and every change that goes through the manifest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::chunk_file::UnlistedFile;
use crate::directory::{FileId, FileKind};
use crate::engine::{Core, Engine};
use crate::error::{Error, Object, Result};
use crate::history::HistoryEntry;
use crate::manifest::{Manifest, TableEntry};
use crate::schema::{Schema, TableId, TableName, TableOptions};
use crate::segment::{Segment, SegmentEntry};
use crate::table::{Files, Table};
use crate::time::SeqNo;

pub const DEFAULT_KEYSPACE: &str = "public";

/// The keyspaces and tables at one moment.
#[derive(Clone, Default)]
pub struct Catalog {
    pub keyspaces: BTreeSet<String>,
    pub tables: BTreeMap<TableName, Arc<Table>>,
    pub(crate) next_table_id: u64,
}

/// One atomic change to a table's files.
#[derive(Default)]
pub(crate) struct FileChange {
    pub segment: Option<(SegmentEntry, UnlistedFile)>,
    pub history: Option<(HistoryEntry, UnlistedFile)>,
    /// Segments and history files.
    pub removed: Vec<FileId>,
    /// Present if the new files replace the frozen memtable, whose last commit this is.
    pub flushed: Option<SeqNo>,
    pub visible_from: SeqNo,
    pub changes_reads: bool,
}

impl Core {
    /// The caller holds `manifest_lock`.
    fn manifest(
        &self,
        catalog: &Catalog,
        entry_of: impl Fn(&Table) -> (TableEntry, Option<SeqNo>),
    ) -> Manifest {
        // Read first: a commit that the memtables below do not show yet comes after it.
        let mut flushed = self.log.durable();
        let mut tables = Vec::new();
        for table in catalog.tables.values() {
            let (entry, first_unflushed) = entry_of(table);
            flushed = first_unflushed.map_or(flushed, |first| flushed.min(SeqNo(first.0 - 1)));
            tables.push(entry);
        }
        Manifest {
            flushed,
            last_timestamp: self.last_timestamp(),
            next_file_id: self.directory.next_file_id.load(Ordering::Relaxed),
            next_table_id: catalog.next_table_id,
            keyspaces: catalog.keyspaces.clone(),
            tables,
        }
    }

    /// Makes `manifest` the current one. `new_files` are removed if that surely did not happen.
    fn switch_manifest(&self, manifest: &Manifest, new_files: Vec<UnlistedFile>) -> Result<()> {
        self.log.check_running()?;
        manifest.write_draft(&self.directory)?;
        new_files.into_iter().for_each(UnlistedFile::keep);
        Manifest::publish_draft(&self.directory).map_err(|error| self.log.stop(error))?;
        self.log.trim(manifest.flushed);
        Ok(())
    }

    fn discard_files(&self, files: &Files, is_removed: impl Fn(FileId) -> bool) {
        let segments = files.segments.iter().map(|segment| (FileKind::Segment, segment.entry.id));
        for (kind, id) in
            segments.chain(files.history.iter().map(|history| (FileKind::History, history.id)))
        {
            if is_removed(id) {
                self.directory.discard(kind, id);
            }
        }
    }

    pub(crate) fn change_files(&self, table: &Arc<Table>, change: FileChange) -> Result<()> {
        let FileChange { segment, history, removed, flushed, visible_from, changes_reads } = change;
        let ((segment, segment_file), (history, history_file)) = (segment.unzip(), history.unzip());
        let segment = segment
            .map(|entry| Segment::open(&self.directory, entry, &table.schema, &self.cache))
            .transpose()?;

        let _one_at_a_time = self.manifest_lock.lock();
        let catalog = self.catalog.load_full();
        if catalog.tables.get(&table.name).is_none_or(|current| current.id != table.id) {
            return Err(table.not_found());
        }
        let old = table.files();
        let mut segments = old.segments.to_vec();
        let position = segments.iter().position(|segment| removed.contains(&segment.entry.id));
        segments.retain(|segment| !removed.contains(&segment.entry.id));
        segments.splice(position.unwrap_or(0)..position.unwrap_or(0), segment);
        let files = Arc::new(Files {
            id: old.id + 1,
            epoch: old.epoch + u64::from(changes_reads),
            segments: segments.into(),
            history: old
                .history
                .iter()
                .copied()
                .filter(|entry| !removed.contains(&entry.id))
                .chain(history)
                .collect(),
            flushed: flushed.unwrap_or(old.flushed),
            visible_from: old.visible_from.max(visible_from),
        });
        let install = |contents: &mut crate::table::Contents| {
            contents.files = files.clone();
            contents.frozen.take_if(|_| flushed.is_some())
        };

        let manifest = self.manifest(&catalog, |other| {
            let mut contents = other.contents.read().clone();
            if other.id == table.id {
                install(&mut contents);
            }
            (other.manifest_entry(&contents.files), contents.first_unflushed())
        });
        self.switch_manifest(&manifest, segment_file.into_iter().chain(history_file).collect())?;

        let mut hints = table.hints.lock();
        if changes_reads {
            hints.start_epoch(files.epoch);
        }
        let frozen = install(&mut table.contents.write());
        drop(hints);
        // Only now: until the switch, a crash would have needed them. Open readers keep reading.
        self.discard_files(&old, |id| removed.contains(&id));
        self.note_files_changed(frozen.map_or(0, |memtable| memtable.bytes()));
        Ok(())
    }

    pub(crate) fn change_catalog(
        &self,
        change: impl FnOnce(&mut Catalog) -> Result<()>,
    ) -> Result<()> {
        let _one_at_a_time = self.manifest_lock.lock();
        let mut catalog = Catalog::clone(&self.catalog.load());
        change(&mut catalog)?;
        self.switch_manifest(&self.manifest(&catalog, current_entry), Vec::new())?;
        self.catalog.store(Arc::new(catalog));
        self.catalog_version.fetch_add(1, Ordering::Release);
        Ok(())
    }

    /// Drops the tables that `change` takes out of the catalog.
    fn drop_tables(
        &self,
        change: impl FnOnce(&mut Catalog) -> Result<Vec<Arc<Table>>>,
    ) -> Result<()> {
        let mut dropped = Vec::new();
        self.change_catalog(|catalog| change(catalog).map(|tables| dropped = tables))?;
        for table in dropped {
            table.writer.lock().is_dropped = true;
            let contents = table.contents.read().clone();
            self.discard_files(&contents.files, |_| true);
            self.note_files_changed(contents.memtables().map(|memtable| memtable.bytes()).sum());
        }
        Ok(())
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

    /// Changes whenever a keyspace or table may have come or gone.
    pub fn catalog_version(&self) -> u64 {
        self.core.catalog_version.load(Ordering::Acquire)
    }

    pub fn create_keyspace(&self, name: &str) -> Result<()> {
        self.core.change_catalog(|catalog| match catalog.keyspaces.insert(name.into()) {
            true => Ok(()),
            false => Err(Error::AlreadyExists(Object::Keyspace(name.into()))),
        })
    }

    /// Drops its tables too.
    pub fn drop_keyspace(&self, name: &str) -> Result<()> {
        self.core.drop_tables(|catalog| {
            if !catalog.keyspaces.remove(name) {
                return Err(Error::NotFound(Object::Keyspace(name.into())));
            }
            Ok(catalog
                .tables
                .extract_if(.., |table, _| table.keyspace == name)
                .map(|(_, table)| table)
                .collect())
        })
    }

    pub fn create_table(
        &self,
        name: TableName,
        schema: Schema,
        options: TableOptions,
    ) -> Result<()> {
        self.core.change_catalog(|catalog| {
            if !catalog.keyspaces.contains(&name.keyspace) {
                return Err(Error::NotFound(Object::Keyspace(name.keyspace)));
            }
            if catalog.tables.contains_key(&name) {
                return Err(Error::AlreadyExists(Object::Table(name.to_string())));
            }
            let entry = TableEntry {
                id: TableId(catalog.next_table_id),
                name: name.clone(),
                schema: schema.into(),
                options: options.into(),
                flushed: SeqNo::default(),
                segments: Vec::new(),
                history: Vec::new(),
            };
            catalog.next_table_id += 1;
            let table =
                Table::new(entry, Vec::new(), &self.core.cache, self.core.options.block_rows);
            catalog.tables.insert(name, Arc::new(table));
            Ok(())
        })
    }

    pub fn drop_table(&self, name: &TableName) -> Result<()> {
        self.core.drop_tables(|catalog| {
            let table = catalog.tables.remove(name);
            Ok(vec![table.ok_or_else(|| Error::NotFound(Object::Table(name.to_string())))?])
        })
    }

    /// Nothing changes if `change` fails.
    pub fn alter_options<T, E: From<Error>>(
        &self,
        table: &Table,
        change: impl FnOnce(&mut TableOptions) -> Result<T, E>,
    ) -> Result<T, E> {
        let _one_at_a_time = self.core.manifest_lock.lock();
        let mut options = table.options.load_full();
        let changed = change(Arc::make_mut(&mut options))?;
        let mut manifest = self.core.manifest(&self.core.catalog.load(), current_entry);
        let entry = manifest.tables.iter_mut().find(|entry| entry.id == table.id);
        entry.ok_or_else(|| table.not_found())?.options = options.clone();
        self.core.switch_manifest(&manifest, Vec::new())?;
        table.options.store(options);
        Ok(changed)
    }
}
