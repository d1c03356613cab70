//! Every change that goes through the manifest: of a table's files, or of what is defined.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::catalog::Catalog;
use crate::changes::NewSegment;
use crate::chunk_file::UnlistedFile;
use crate::directory::{FileId, FileKind};
use crate::engine::Core;
use crate::error::Result;
use crate::history::{History, NewHistory};
use crate::manifest::{Manifest, TableEntry};
use crate::memtable::Memtable;
use crate::schema::TableOptions;
use crate::table::{Contents, Files, Table};
use crate::time::{SeqNo, ServerTime};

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
        self.reserve.note_manifest(self.reserve.lend(|| manifest.write_draft(&self.directory))?);
        new_files.into_iter().for_each(UnlistedFile::keep);
        Manifest::publish_draft(&self.directory)?;
        self.log.trim(manifest.logs());
        Ok(())
    }

    /// Has the manifest say how far the log is durable. The caller holds `manifest_lock`.
    pub(crate) fn record_log_end(&self) -> Result<()> {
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
            let found =
                switches.binary_search_by_key(&table.lock_rank(), |it| it.table.lock_rank());
            if let Ok(index) = found {
                switches[index].install(&mut contents);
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
