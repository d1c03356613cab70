//! Checking every checksum and invariant of a data directory, without changing it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use crate::cache::Cache;
use crate::cell::{self, Cell, Cells};
use crate::directory::{Directory, FileKind};
use crate::engine::Core;
use crate::error::{Error, Result};
use crate::history::HistoryFile;
use crate::key::KeyRange;
use crate::log::TornEnd;
use crate::manifest::{self, Manifest};
use crate::options::Options;
use crate::row::Base;
use crate::segment::Segment;
use crate::snapshot::Snapshot;
use crate::time::SeqNo;
use crate::{recovery, view};

/// Only the comparison of views with their tables reads anything twice.
const MEMORY_LIMIT_BYTES: usize = 512 << 20;

#[derive(Debug, Default)]
pub struct Verified {
    pub tables: usize,
    /// Segments and history files, and their size.
    pub files: usize,
    pub bytes: u64,
    /// One for each damaged file, and for each view that differs from its table.
    pub problems: Vec<Error>,
    /// What the next open will drop. After a crash, that is no damage.
    pub torn: Vec<TornEnd>,
}

/// Works beside a process that writes to `path`. Fails if it cannot tell which files to check.
pub fn verify(path: &Path, options: &Options) -> Result<Verified> {
    let memory_limit_bytes = options.memory_limit_bytes.min(MEMORY_LIMIT_BYTES);
    let options = &Options { read_only: true, memory_limit_bytes, ..options.clone() };
    let (mut verified, opened) = recovery::reading(path, options, |directory, manifest, share| {
        check_manifest(directory, &manifest)?;
        let verified = check_files(directory, &manifest, &|| Ok(()))?;
        // With a damaged file no table opens, but the logs are still worth checking.
        let mut manifest = manifest;
        for table in manifest.tables.iter_mut().filter(|_| !verified.problems.is_empty()) {
            (table.segments, table.history) = Default::default();
        }
        match recovery::load(directory, manifest, options, share) {
            Err(error) if verified.problems.is_empty() => Err(error),
            opened => Ok((verified, opened)),
        }
    })?;
    if verified.problems.is_empty() {
        // The files that the manifest does not list have not been looked at yet.
        Directory::new(options.fs.clone(), path).check_versions()?;
    }
    match opened {
        Ok((core, replay)) => {
            if verified.problems.is_empty() {
                verified.problems = check_views(&core);
            }
            verified.problems.extend(replay.flaws);
            verified.torn = replay.torn;
        }
        Err(error) => verified.problems.push(error),
    }
    Ok(verified)
}

fn check_manifest(directory: &Directory, manifest: &Manifest) -> Result<()> {
    let require = |holds: bool, problem| {
        holds
            .then_some(())
            .ok_or_else(|| Error::corrupt(&directory.root.join(manifest::NAME), problem))
    };
    let (tables, files) = (&manifest.tables, manifest.files());
    let listed: usize = tables.iter().map(|it| it.segments.len() + it.history.files.len()).sum();
    require(listed == files.len(), "it lists a file twice")?;
    require(files.iter().all(|id| id.0 < manifest.next_file_id), "it would reuse a file's number")?;
    let ids: BTreeSet<_> = tables.iter().map(|table| table.id).collect();
    let names: BTreeSet<_> = tables.iter().map(|table| &table.name).collect();
    require(ids.len() == tables.len() && names.len() == tables.len(), "it lists a table twice")?;
    require(ids.iter().all(|id| id.0 < manifest.next_table_id), "it would reuse a table's number")?;
    let has_keyspaces = names.iter().all(|name| manifest.keyspaces.contains(&name.keyspace));
    require(has_keyspaces, "a table has no keyspace")?;
    let mut views = tables.iter().filter_map(|table| table.view.as_ref());
    require(views.all(|view| ids.contains(&view.base)), "a view has no table")
}

/// Checks the segments and history files, each by itself.
pub(crate) fn check_files(
    directory: &Directory,
    manifest: &Manifest,
    go_on: &dyn Fn() -> Result<()>,
) -> Result<Verified> {
    let mut verified = Verified { tables: manifest.tables.len(), ..Verified::default() };
    let cache = Arc::new(Cache::new(0));
    for table in &manifest.tables {
        let segments = table.segments.iter().map(|entry| {
            let segment = Segment::open(directory, *entry, &table.schema, &cache)?;
            segment.check(go_on).map(|()| segment.file.size_bytes)
        });
        let history = table.history.files.iter().map(|entry| {
            HistoryFile::open(directory, *entry)?.check(go_on).map(|()| entry.size_bytes)
        });
        for checked in segments.chain(history) {
            verified.files += 1;
            match checked {
                Ok(bytes) => verified.bytes += bytes,
                Err(error @ (Error::Caller(_) | Error::Closed)) => return Err(error),
                Err(error) => verified.problems.push(error),
            }
        }
    }
    Ok(verified)
}

fn check_views(core: &Core) -> Vec<Error> {
    let (catalog, now) = (core.catalog.load(), core.options.clock.now());
    let views = catalog.tables.values().filter(|table| table.view.is_some());
    let checked =
        views.map(|view| match matches_base(&core.snapshot_at(view, SeqNo::default(), now))? {
            true => Ok(()),
            false => {
                let files = view.segments().into_iter().map(|id| FileKind::Segment.file_name(id));
                let files = files.chain(["the log".into()]).collect::<Vec<_>>().join(", ");
                let problem = format!("view {}, in {files}, differs from its table", view.name);
                Err(Error::corrupt(&core.directory.root, problem))
            }
        });
    checked.filter_map(Result::err).collect()
}

/// Whether a view's live rows are those that would be derived from its base now.
fn matches_base(view: &Snapshot) -> Result<bool> {
    let Some(base) = &view.base else { return Ok(true) };
    let is_live = |cell: &&Cell| cell.is_live(view.now);
    let (mut matches, mut expected_rows, mut rows) = (true, 0u64, 0u64);
    base.for_each_row(KeyRange::all(), |key, row| {
        let derived = view::row_in(&view.table, base.schema(), key, row, Base::default());
        let Some((key, expected)) = derived.filter(|(_, row)| cell::is_live(row, view.now)) else {
            return Ok(());
        };
        expected_rows += 1;
        let expected: Cells = expected.iter().filter(is_live).copied().collect();
        matches &= view.with_row(&key, |found| {
            let untimed = |cell| Cell { timestamp: Default::default(), ..cell };
            found.iter().filter(is_live).copied().map(untimed).eq(expected.iter().copied())
        })?;
        Ok(())
    })?;
    view.for_each_row(KeyRange::all(), |_, row| {
        rows += u64::from(cell::is_live(row, view.now));
        Ok(())
    })?;
    Ok(matches && rows == expected_rows)
}
