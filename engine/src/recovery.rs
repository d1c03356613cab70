//! Opening a data directory, after a clean close or any crash.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::background::Maintenance;
use crate::cache::Cache;
use crate::catalog::{Catalog, DEFAULT_KEYSPACE};
use crate::cell::Cells;
use crate::directory::{Directory, FileKind};
use crate::engine::Core;
use crate::error::{At, Error, Result};
use crate::log::{Log, Record};
use crate::manifest::Manifest;
use crate::mutation::{self, Mutation};
use crate::options::{Budget, Options};
use crate::schema::TableId;
use crate::segment::Segment;
use crate::table::Table;
use crate::time::{SeqNo, Timestamp};
use crate::{row, write};

const BLOCK_ROWS_MAX: usize = 1 << 15;

pub(crate) fn open(path: &Path, options: Options) -> Result<Core> {
    if !(1..=BLOCK_ROWS_MAX).contains(&options.block_rows) {
        return Err(Error::Invalid(format!("block_rows must be from 1 to {BLOCK_ROWS_MAX}")));
    }
    options.fs.create_dir(path).at(path)?;
    let lock_path = path.join("LOCK");
    let lock = match options.fs.lock(&lock_path) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            return Err(Error::Locked(path.to_owned()));
        }
        lock => lock.at(&lock_path)?,
    };
    let directory = Arc::new(Directory {
        fs: options.fs.clone(),
        root: path.to_owned(),
        next_file_id: 0.into(),
    });
    let manifest = match Manifest::read(&directory)? {
        Some(manifest) => manifest,
        None => create(&directory)?,
    };
    // A crash of the process alone may have left the manifest's new name unsynced, and files are
    // about to be removed on its word.
    directory.sync()?;
    let on_disk = directory.list()?;
    let next_file_id = on_disk.last().map_or(0, |(_, id)| id.0 + 1).max(manifest.next_file_id);
    directory.next_file_id.store(next_file_id, Ordering::Relaxed);

    let budget = Budget::new(&options);
    let cache = Arc::new(Cache::new(budget.cache_bytes as u64));
    let mut catalog = Catalog {
        keyspaces: manifest.keyspaces,
        next_table_id: manifest.next_table_id,
        ..Catalog::default()
    };
    let mut listed = HashSet::new();
    for entry in manifest.tables {
        listed.extend(
            entry
                .segments
                .iter()
                .map(|segment| segment.id)
                .chain(entry.history.iter().map(|file| file.id)),
        );
        let segments = entry
            .segments
            .iter()
            .map(|segment| Segment::open(&directory, *segment, &entry.schema, &cache));
        let segments = segments.collect::<Result<_>>()?;
        catalog.tables.insert(
            entry.name.clone(),
            Arc::new(Table::new(entry, segments, &cache, options.block_rows)),
        );
    }

    let tables: HashMap<TableId, &Table> =
        catalog.tables.values().map(|table| (table.id, &**table)).collect();
    let mut last_timestamp = manifest.last_timestamp;
    let log = Log::recover(&directory, manifest.flushed, |record| {
        last_timestamp = last_timestamp.max(record.timestamp);
        replay(record, &tables)
    })?;
    if tables.values().any(|table| table.files().flushed > log.appended()) {
        return Err(Error::corrupt(path, "the last log file is missing or cut short"));
    }
    for (kind, id) in
        on_disk.into_iter().filter(|(kind, id)| *kind != FileKind::Log && !listed.contains(id))
    {
        directory.discard(kind, id);
    }
    log.trim(manifest.flushed);

    let memtable_bytes = tables.values().map(|table| table.contents.read().active.bytes()).sum();
    Ok(Core {
        options,
        budget,
        directory,
        cache,
        log,
        catalog: Arc::new(catalog).into(),
        catalog_version: 0.into(),
        manifest_lock: Default::default(),
        last_timestamp: last_timestamp.0.into(),
        maintenance: Maintenance::new(memtable_bytes),
        large_sorts: 0.into(),
        _directory_lock: lock,
    })
}

fn create(directory: &Directory) -> Result<Manifest> {
    let manifest = Manifest {
        // The log takes a seq of zero for blank space.
        flushed: SeqNo(1),
        last_timestamp: Timestamp(0),
        next_file_id: 1,
        next_table_id: 1,
        keyspaces: [DEFAULT_KEYSPACE.to_owned()].into(),
        tables: Vec::new(),
    };
    manifest.write_draft(directory)?;
    Manifest::publish_draft(directory)?;
    Ok(manifest)
}

fn replay(record: &Record, tables: &HashMap<TableId, &Table>) -> Result<()> {
    for mutation in mutation::decode(record.body) {
        let (id, mutation) = mutation?;
        let Some(table) = tables.get(&id) else { continue };
        let contents = table.contents.read();
        if record.seq <= contents.files.flushed {
            continue;
        }
        let max_timestamp = match &mutation {
            Mutation::Span(span) => span.deletion.timestamp,
            Mutation::Row { row, .. } => {
                let mut cells = Cells::new();
                row::decode(row, &mut cells)?;
                cells.iter().map(|cell| cell.timestamp).fold(Timestamp::MIN, Timestamp::max)
            }
        };
        contents.active.begin_commit(record.seq, max_timestamp);
        write::apply(&contents.active, &table.schema, record.seq, mutation)?;
    }
    Ok(())
}
