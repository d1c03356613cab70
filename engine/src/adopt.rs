//! Making a database's tables those of some [`Definitions`].
//!
//! A [`Table`]'s definition never changes. Altering one puts another in its place, with the same
//! files, and whoever still holds the old one is refused any write or new snapshot.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::cell::{self, Cell};
use crate::changes::{Changes, NewSegment};
use crate::chunk_file::UnlistedFile;
use crate::definitions::{Definition, Definitions};
use crate::engine::{Core, Engine};
use crate::error::Result;
use crate::key::KeyRange;
use crate::manifest::TableEntry;
use crate::schema::{TableId, TableOptions};
use crate::segment::SegmentEntry;
use crate::snapshot::Snapshot;
use crate::table::{Contents, Files, Table};
use crate::time::SeqNo;
use crate::view;

/// Gives an existing row its cells for a new column. It is passed the row's longest-lived cell,
/// and a function to call with the new ones.
pub type Fill<'a> = &'a mut dyn FnMut(&Cell, &mut dyn FnMut(&[Cell]) -> Result<()>) -> Result<()>;

/// Segments for a table that is not in the catalog yet.
type Built = (Vec<SegmentEntry>, Vec<UnlistedFile>);

impl Engine {
    /// For a member of a replica set, to take up what the set has agreed on. If this is cut short,
    /// calling it again finishes the work.
    pub fn adopt(&self, definitions: &Definitions) -> Result<()> {
        let _whole = self.core.adopting.lock();
        self.core.adopt(definitions, None)
    }
}

fn empty_entry(id: TableId, definition: &Definition, options: &TableOptions) -> TableEntry {
    let Definition { name, schema, view } = definition.clone();
    TableEntry {
        id,
        name,
        schema: schema.into(),
        view,
        options: options.clone().into(),
        flushed: SeqNo::default(),
        segments: Vec::new(),
        history: Default::default(),
    }
}

impl Core {
    pub(crate) fn adopt(
        self: &Arc<Self>,
        definitions: &Definitions,
        fill: Option<(TableId, Fill)>,
    ) -> Result<()> {
        // No crash may keep this and lose a commit from before it, such as a dropped table's copy.
        self.log.sync_through(self.log.appended())?;
        self.replace_tables(definitions, fill)?;
        if self.reserve.renew().is_err() {
            // Much of a dropped table may be in the logs. The background tries again if this fails.
            let _ = self.release_logs();
        }
        let (catalog, mut retuned) = (self.catalog.load_full(), Vec::new());
        for (id, definition, options) in definitions.given() {
            match catalog.table(id) {
                Some(table) if **table.options() == *options => {}
                Some(table) => retuned.push((table, options.clone())),
                None => self.create_view(empty_entry(id, definition, options))?,
            }
        }
        if retuned.is_empty() { Ok(()) } else { self.change_options(retuned) }
    }

    /// Does all in one step, but for new options and for new views of tables that have rows.
    fn replace_tables(
        self: &Arc<Self>,
        definitions: &Definitions,
        fill: Option<(TableId, Fill)>,
    ) -> Result<()> {
        let before = self.catalog.load_full();
        let (mut altered, mut entries) = (Vec::new(), Vec::new());
        for (id, definition, options) in definitions.given() {
            match (before.table(id), &definition.view) {
                (Some(table), _) if table.definition() != *definition => {
                    altered.push(table.clone())
                }
                (Some(_), _) => {}
                (None, Some(view)) if before.table(view.base).is_some() => {}
                (None, _) => entries.push(empty_entry(id, definition, options)),
            }
        }
        let stays = |table: &Arc<Table>| definitions.tables.contains_key(&table.id);
        let mut altered = before.families(&altered);
        altered.retain(stays);
        let dropped = before.tables.values().filter(|table| !stays(table));
        let replaced: Vec<_> = dropped.chain(&altered).cloned().collect();
        let entry_of = |table: &Arc<Table>| {
            let given = definitions.tables[&table.id].as_ref();
            let Definition { name, schema, view } =
                given.map_or_else(|| table.definition(), |(definition, _)| definition.clone());
            TableEntry { name, schema: schema.into(), view, ..table.manifest_entry(&table.files()) }
        };
        // Most of the flushing is done before writers are held up.
        altered.iter().try_for_each(|table| self.flush(table))?;
        self.holding(&before.families(&replaced), || {
            for table in &altered {
                self.flush_frozen(table)?;
                table.freeze();
                self.flush_frozen(table)?;
            }
            let filled = fill.and_then(|(id, fill)| Some((before.table(id)?, fill)));
            let filled_id = filled.as_ref().map(|(table, _)| table.id);
            let built = filled.map(|(table, fill)| self.fill(&entry_of(table), table, fill));
            let (mut segments, files) = built.transpose()?.unwrap_or_default();
            self.change_catalog(files, |catalog| {
                for mut entry in altered.iter().map(entry_of) {
                    if Some(entry.id) == filled_id {
                        entry.segments.append(&mut segments);
                    }
                    entries.push(entry);
                }
                for table in &replaced {
                    catalog.tables.remove(&table.name);
                }
                catalog.take_all_but_tables(definitions);
                self.open_tables(catalog, entries)
            })
        })
    }

    /// Runs `work` while nothing writes to or flushes these tables. `work` may change which have
    /// views. Those that it takes out of the catalog are retired.
    fn holding(&self, tables: &[Arc<Table>], work: impl FnOnce() -> Result<()>) -> Result<()> {
        let _flushing: Vec<_> = tables.iter().map(|table| table.flushing.lock()).collect();
        let mut writers: Vec<_> = tables.iter().map(|table| table.writer.lock()).collect();
        work()?;
        let catalog = self.catalog.load();
        for (table, writer) in tables.iter().zip(&mut writers) {
            writer.has_views = !catalog.views_of(table).is_empty();
            table.is_retired.store(!catalog.lists(table), Ordering::Release);
        }
        // The plans that an idle session keeps would otherwise hold on to their disk and memory.
        for table in tables.iter().filter(|table| !catalog.lists(table)) {
            let contents =
                std::mem::replace(&mut *table.contents.write(), Contents::of(Files::default()));
            if catalog.table(table.id).is_none() {
                self.discard_files(&contents.files, |_| true);
            }
            self.note_files_changed(contents.memtables().map(|memtable| memtable.bytes()).sum());
        }
        Ok(())
    }

    fn build(
        self: &Arc<Self>,
        entry: &TableEntry,
        source: &Arc<Table>,
        write: impl FnOnce(&Snapshot, &mut Changes) -> Result<()>,
    ) -> Result<Built> {
        let snapshot = self.snapshot_at(source, self.log.appended(), self.options.clock.now());
        // No crash may keep the segment and lose a commit that it was made from.
        self.log.sync_through(snapshot.seq)?;
        let table =
            Table::new(entry.clone(), Default::default(), None, &self.cache, source.block_rows);
        let table = Arc::new(table);
        let mut changes = Changes::new(self, &table, Vec::new());
        write(&snapshot, &mut changes)?;
        changes.move_to_segment()?;
        let segments = changes.segments.into_iter();
        Ok(segments.map(|NewSegment { segment, file }| (segment.entry, file)).unzip())
    }

    fn fill(self: &Arc<Self>, entry: &TableEntry, table: &Arc<Table>, fill: Fill) -> Result<Built> {
        self.build(entry, table, |snapshot, changes| {
            snapshot.for_each_row(KeyRange::all(), |key, row| match cell::longest_lived(row) {
                Some(cell) if cell.is_live(snapshot.now) && !table.schema.is_static_key(key) => {
                    fill(cell, &mut |cells| changes.put(key, cells))
                }
                _ => Ok(()),
            })
        })
    }

    fn base_of(&self, entry: &TableEntry) -> Option<Arc<Table>> {
        self.catalog.load().table(entry.view.as_ref()?.base).cloned()
    }

    fn build_view(
        self: &Arc<Self>,
        entry: &TableEntry,
        base: &Arc<Table>,
        is_agreed: bool,
    ) -> Result<Built> {
        let time = self.next_base(1);
        self.build(entry, base, |snapshot, changes| {
            changes.is_agreed = is_agreed;
            snapshot.for_each_row(KeyRange::all(), |key, row| {
                view::derive_row(changes, &base.schema, key, (&[], row), time)
            })
        })
    }

    fn create_view(self: &Arc<Self>, mut entry: TableEntry) -> Result<()> {
        let base = self.base_of(&entry).expect("only views of older tables are left to create");
        self.holding(std::slice::from_ref(&base), || {
            let files;
            (entry.segments, files) = self.build_view(&entry, &base, self.set.is_member())?;
            self.change_catalog(files, |catalog| self.open_tables(catalog, vec![entry]))
        })
    }

    /// Fails if a new view could not hold the rows that are here, while it can still be refused.
    pub(crate) fn rehearse_views(self: &Arc<Self>, definitions: &Definitions) -> Result<()> {
        let catalog = self.catalog.load_full();
        for (id, definition, options) in definitions.given() {
            let entry = empty_entry(id, definition, options);
            if let Some(base) = self.base_of(&entry).filter(|_| catalog.table(id).is_none()) {
                // Done again after each revision that overtakes it, it might never get its turn.
                let mut rehearsed = self.set.rehearsed.lock();
                if rehearsed.as_ref() != Some(definition) {
                    self.build_view(&entry, &base, false)?;
                    *rehearsed = Some(definition.clone());
                }
            }
        }
        Ok(())
    }
}
