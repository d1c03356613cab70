//! Creating, altering and dropping keyspaces, types, tables and views.
//!
//! A [`Table`]'s definition never changes. Altering one puts another in its place, with the same
//! files, and whoever still holds the old one can read it but is refused any write.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;

use crate::catalog::Catalog;
use crate::cell::{self, Cell};
use crate::changes::Changes;
use crate::chunk_file::UnlistedFile;
use crate::engine::{Core, Engine};
use crate::error::{Error, Object, Result};
use crate::key::KeyRange;
use crate::manifest::TableEntry;
use crate::schema::{Schema, TableId, TableName, TableOptions};
use crate::snapshot::Snapshot;
use crate::table::Table;
use crate::time::SeqNo;
use crate::view::{self, View};

/// The right to change definitions, which one caller has at a time.
pub struct Definer<'a> {
    core: &'a Arc<Core>,
    _one_at_a_time: MutexGuard<'a, ()>,
}

#[derive(Clone)]
pub struct Definition {
    pub name: TableName,
    pub schema: Schema,
    pub view: Option<View>,
}

/// Gives an existing row its cells for a new column. It is passed the row's longest-lived cell,
/// and a function to call with the new ones.
pub type Fill<'a> = &'a mut dyn FnMut(&Cell, &mut dyn FnMut(&[Cell]) -> Result<()>) -> Result<()>;

impl Table {
    pub fn definition(&self) -> Definition {
        Definition {
            name: self.name.clone(),
            schema: (*self.schema).clone(),
            view: self.view.clone(),
        }
    }
}

impl Engine {
    pub fn define(&self) -> Definer<'_> {
        Definer { core: &self.core, _one_at_a_time: self.core.defining.lock() }
    }
}

fn empty_entry(
    catalog: &mut Catalog,
    definition: Definition,
    options: Arc<TableOptions>,
) -> TableEntry {
    let Definition { name, schema, view } = definition;
    catalog.next_table_id += 1;
    TableEntry {
        id: TableId(catalog.next_table_id - 1),
        name,
        schema: schema.into(),
        view,
        options,
        flushed: SeqNo::default(),
        segments: Vec::new(),
        history: Default::default(),
    }
}

fn check_free(catalog: &Catalog, name: &TableName) -> Result<()> {
    if !catalog.keyspaces.contains(&name.keyspace) {
        Err(Error::NotFound(Object::Keyspace(name.keyspace.clone())))
    } else if catalog.tables.contains_key(name) {
        Err(Error::AlreadyExists(Object::Table(name.to_string())))
    } else {
        Ok(())
    }
}

impl Definer<'_> {
    /// Changes what the catalog has besides tables.
    pub fn change(&self, change: impl FnOnce(&mut Catalog) -> Result<()>) -> Result<()> {
        self.core.change_catalog(Vec::new(), change)
    }

    /// These tables, their bases and all views of those, in the order in which they are locked.
    fn families(&self, tables: &[Arc<Table>]) -> Vec<Arc<Table>> {
        let catalog = self.core.catalog.load();
        let bases = tables.iter().map(|table| table.base.as_ref().unwrap_or(table));
        let members = bases.flat_map(|base| [base].into_iter().chain(catalog.views_of(base)));
        let mut members: Vec<_> = members.cloned().collect();
        members.sort_by_key(|table| table.lock_rank());
        members.dedup_by_key(|table| table.id);
        members
    }

    /// Runs `work` while nothing writes to or flushes these tables. `work` may change which have
    /// views. Those that it takes out of the catalog are retired.
    fn holding(&self, tables: &[Arc<Table>], work: impl FnOnce() -> Result<()>) -> Result<()> {
        let _flushing: Vec<_> = tables.iter().map(|table| table.flushing.lock()).collect();
        let mut writers: Vec<_> = tables.iter().map(|table| table.writer.lock()).collect();
        tables.iter().try_for_each(|table| table.check_current())?;
        work()?;
        let catalog = self.core.catalog.load();
        for (table, writer) in tables.iter().zip(&mut writers) {
            writer.has_views = !catalog.views_of(table).is_empty();
            if catalog.lists(table) {
                continue;
            }
            table.is_retired.store(true, Ordering::Release);
            let contents = table.contents.read().clone();
            if catalog.tables.values().all(|other| other.id != table.id) {
                self.core.discard_files(&contents.files, |_| true);
            }
            self.core
                .note_files_changed(contents.memtables().map(|memtable| memtable.bytes()).sum());
        }
        Ok(())
    }

    /// Writes a segment for a table that is not in the catalog yet, from a snapshot of `source`.
    fn build(
        &self,
        entry: &TableEntry,
        source: &Arc<Table>,
        write: impl FnOnce(&Snapshot, &mut Changes) -> Result<()>,
    ) -> Result<Vec<crate::changes::NewSegment>> {
        let core = self.core;
        let snapshot = core.snapshot_at(source, core.log.appended(), core.options.clock.now());
        // No crash may keep the segment and lose a commit that it was made from.
        core.log.sync_through(snapshot.seq)?;
        let table =
            Arc::new(Table::new(entry.clone(), Vec::new(), None, &core.cache, source.block_rows));
        let mut changes = Changes::new(core, &table, Vec::new());
        write(&snapshot, &mut changes)?;
        changes.move_to_segment()?;
        Ok(changes.segments)
    }

    /// A view starts with the rows of its base, to which nothing is written meanwhile.
    pub fn create_table(&self, definition: Definition, options: TableOptions) -> Result<()> {
        let mut next = Catalog::clone(&self.core.catalog.load());
        check_free(&next, &definition.name)?;
        let mut entry = empty_entry(&mut next, definition, options.into());
        let base_id = entry.view.as_ref().map(|view| view.base);
        let base = next.tables.values().find(|table| Some(table.id) == base_id).cloned();
        self.holding(base.as_slice(), || {
            let mut files = Vec::new();
            if let Some(base) = &base {
                let time = self.core.next_base(1);
                let segments = self.build(&entry, base, |snapshot, changes| {
                    snapshot.for_each_row(KeyRange::all(), |key, row| {
                        view::derive_row(changes, &base.schema, key, (&[], row), time)
                    })
                })?;
                (entry.segments, files) =
                    segments.into_iter().map(|new| (new.segment.entry, new.file)).unzip();
            }
            self.core.change_catalog(files, |catalog| {
                catalog.next_table_id = next.next_table_id;
                self.core.open_tables(catalog, vec![entry])
            })
        })
    }

    /// Also applies `change` to the catalog, in the same step.
    pub fn drop_tables(
        &self,
        tables: &[Arc<Table>],
        change: impl FnOnce(&mut Catalog) -> Result<()>,
    ) -> Result<()> {
        self.holding(&self.families(tables), || {
            self.core.change_catalog(Vec::new(), |catalog| {
                for table in tables {
                    catalog.tables.remove(&table.name);
                }
                change(catalog)
            })
        })
    }

    /// Empties tables and their views. Each gets a new id, so no old commit is replayed into it.
    pub fn truncate(&self, tables: &[Arc<Table>]) -> Result<()> {
        let tables = self.families(tables);
        self.holding(&tables, || {
            self.core.change_catalog(Vec::new(), |catalog| {
                let mut entries: Vec<TableEntry> = Vec::new();
                for table in &tables {
                    let mut entry =
                        empty_entry(catalog, table.definition(), table.options.load_full());
                    if let Some((view, base)) = entry.view.as_mut().zip(table.base.as_ref()) {
                        let new_base = entries.iter().find(|entry| entry.name == base.name);
                        view.base = new_base.expect("bases come first").id;
                    }
                    entries.push(entry);
                }
                self.core.open_tables(catalog, entries)
            })
        })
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
        let tables = self.families(&tables);
        let entry_of = |table: &Arc<Table>| {
            let own = altered.iter().find(|(known, _)| known.id == table.id);
            let Definition { name, schema, view } =
                own.map_or_else(|| table.definition(), |(_, definition)| definition.clone());
            TableEntry { name, schema: schema.into(), view, ..table.manifest_entry(&table.files()) }
        };
        // Most of the flushing is done before writers are held up.
        tables.iter().try_for_each(|table| self.core.flush(table))?;
        self.holding(&tables, || {
            for table in &tables {
                self.core.flush_frozen(table)?;
                table.freeze();
                self.core.flush_frozen(table)?;
            }
            let mut filled = Vec::new();
            if let Some((fill, (table, _))) = fill.zip(altered.first()) {
                filled = self.build(&entry_of(table), table, |snapshot, changes| {
                    snapshot.for_each_row(KeyRange::all(), |key, row| {
                        match cell::longest_lived(row) {
                            Some(cell)
                                if cell.is_live(snapshot.now)
                                    && !table.schema.is_static_key(key) =>
                            {
                                fill(cell, &mut |cells| changes.put(key, cells))
                            }
                            _ => Ok(()),
                        }
                    })
                })?;
            }
            let (mut segments, files): (Vec<_>, Vec<UnlistedFile>) =
                filled.into_iter().map(|new| (new.segment.entry, new.file)).unzip();
            self.core.change_catalog(files, |catalog| {
                let mut entries = Vec::new();
                for table in &tables {
                    catalog.tables.remove(&table.name);
                    let mut entry = entry_of(table);
                    check_free(catalog, &entry.name)?;
                    if table.id == altered[0].0.id {
                        entry.segments.append(&mut segments);
                    }
                    entries.push(entry);
                }
                self.core.open_tables(catalog, entries)?;
                change(catalog)
            })
        })
    }
}
