//! Opening a data directory, after a clean close or any crash.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::background::Maintenance;
use crate::cache::Cache;
use crate::catalog::Catalog;
use crate::cell::{Cell, Cells};
use crate::directory::{Directory, FileKind};
use crate::engine::Core;
use crate::error::{At, Error, Result};
use crate::fs;
use crate::log::{Log, Record, Replay};
use crate::manifest::Manifest;
use crate::mutation::{self, Mutation};
use crate::options::{Budget, Options};
use crate::replication::SetState;
use crate::reserve::Reserve;
use crate::row;
use crate::schema::TableId;
use crate::table::Table;
use crate::time::Timestamp;

/// A record that was being appended can look like damage, but not time after time.
const LOG_READ_ATTEMPTS: usize = 3;

pub(crate) fn open(path: &Path, options: Options) -> Result<Core> {
    options.check()?;
    if options.read_only {
        let (core, replay) = reading(path, &options, |directory, manifest, share| {
            load(directory, manifest, &options, share)
        })?;
        warn_of(&replay);
        Ok(core)
    } else {
        open_to_write(&Directory::new(options.fs.clone(), path), &options)
    }
}

fn warn_of(replay: &Replay) {
    replay.torn.iter().for_each(|torn| tracing::warn!("{torn}"));
    replay.flaws.iter().for_each(|flaw| tracing::warn!("{flaw}; no commit is lost"));
}

/// Changes no file before it has read all that it needs.
fn open_to_write(directory: &Arc<Directory>, options: &Options) -> Result<Core> {
    options.fs.create_dir(&directory.root).at(&directory.root)?;
    directory.check_versions()?;
    let lock = directory.lock()?;
    let manifest = match Manifest::read(directory)? {
        Some(manifest) => manifest,
        None => Manifest::empty().found(directory).map(|()| Manifest::empty())?,
    };
    // A crash of the process alone may have left the manifest's new name unsynced, and files are
    // about to be removed on its word.
    directory.sync()?;

    let on_disk = directory.list()?;
    let next_file_id = on_disk.last().map_or(0, |(_, id)| id.0 + 1).max(manifest.next_file_id);
    directory.next_file_id.store(next_file_id, Ordering::Relaxed);
    let (listed, logs) = (manifest.files(), manifest.logs());
    let (mut core, replay) = load(directory, manifest, options, lock)?;
    warn_of(&replay);
    for (kind, id) in on_disk {
        if kind != FileKind::Log && !listed.contains(&id) {
            directory.discard(kind, id);
        }
    }
    core.reserve = Reserve::open(directory, options.reserve_bytes);
    core.log = core.reserve.lend(|| Log::resume(directory, &replay, logs.1))?;
    core.log.trim(logs);
    Ok(core)
}

/// Calls `read` with the directory as it is at one moment, whatever a writer does meanwhile, and
/// with a mark that tells that writer of this reader.
pub(crate) fn reading<T>(
    path: &Path,
    options: &Options,
    read: impl Fn(&Arc<Directory>, Manifest, Box<dyn Send + Sync>) -> Result<T>,
) -> Result<T> {
    let missing = || Error::Invalid(format!("there is no database in {}", path.display()));
    let mut attempts = 1..LOG_READ_ATTEMPTS;
    loop {
        let share = match options.fs.share(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(missing()),
            share => share.at(path)?,
        };
        let directory = Directory::new(Arc::new(fs::pinned(&*options.fs, path)?), path);
        match read(&directory, Manifest::read(&directory)?.ok_or_else(missing)?, share) {
            Err(Error::Corrupt { path, .. })
                if path.extension().is_some_and(|it| it == "log") && attempts.next().is_some() => {}
            result => return result,
        }
    }
}

/// Changes nothing, and gives a database that can only be read.
pub(crate) fn load(
    directory: &Arc<Directory>,
    manifest: Manifest,
    options: &Options,
    lock: Box<dyn Send + Sync>,
) -> Result<(Core, Replay)> {
    let logs = manifest.logs();
    let budget = Budget::new(options);
    let cache = Arc::new(Cache::new(budget.cache_bytes as u64));
    let mut catalog = Catalog::default();
    (catalog.keyspaces, catalog.roles, catalog.next_table_id) =
        (manifest.keyspaces, manifest.roles, manifest.next_table_id);
    (catalog.revision, catalog.membership) = (manifest.revision, manifest.membership);
    catalog.backups = manifest.backups;
    catalog.types =
        manifest.types.into_iter().map(|user_type| (user_type.name.clone(), user_type)).collect();
    catalog.open_tables(manifest.tables, directory, &cache, options.block_rows)?;
    catalog.index_views(&Catalog::default());

    let tables: HashMap<TableId, &Table> =
        catalog.tables.values().map(|table| (table.id, &**table)).collect();
    let mut last_timestamp = manifest.last_timestamp;
    let replay = Replay::run(directory, logs, |record| {
        last_timestamp = last_timestamp.max(record.timestamp);
        apply(record, &tables)
    })?;
    let memtable_bytes = tables.values().map(|table| table.contents.read().active.bytes()).sum();
    let core = Core {
        options: options.clone(),
        budget,
        directory: directory.clone(),
        cache,
        log: Log::read_only(directory, &replay, logs.1),
        reserve: Reserve::none(directory),
        set: SetState::new(catalog.membership.as_ref()),
        catalog: Arc::new(catalog).into(),
        catalog_version: 0.into(),
        defining: Default::default(),
        adopting: Default::default(),
        manifest_lock: Default::default(),
        claims: Default::default(),
        transactions: 0.into(),
        last_timestamp: last_timestamp.0.into(),
        maintenance: Maintenance::new(memtable_bytes),
        large_sorts: 0.into(),
        _directory_lock: lock,
    };
    Ok((core, replay))
}

fn apply(record: &Record, tables: &HashMap<TableId, &Table>) -> Result<()> {
    for mutation in mutation::decode(record.body) {
        let (id, mutation) = mutation?;
        let Some(table) = tables.get(&id) else { continue };
        let contents = table.contents.read();
        if record.seq <= contents.files.flushed {
            continue;
        }
        let mut cells = Cells::new();
        match &mutation {
            Mutation::Span(span) => cells.push(Cell::over_row(span.deletion)),
            Mutation::Row { row, .. } => row::decode(row, &mut cells)?,
        }
        let timestamps = || cells.iter().map(|cell| cell.timestamp);
        contents.active.note_min_timestamp(timestamps().fold(Timestamp::MAX, Ord::min));
        contents.active.begin_commit(record.seq, timestamps().fold(Timestamp::MIN, Ord::max));
        contents.active.apply(record.seq, mutation, &table.schema)?;
    }
    Ok(())
}
