//! A copy of the database at one commit, made while writes go on.
//!
//! Segments, history files and sealed logs never change, and stay readable once open. So a backup
//! holds up nothing but one switch of the manifest. Its own manifest is written last, after the
//! copies are checked, and without one the directory does not open.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use crate::chunk_file::SYNC_INTERVAL_BYTES;
use crate::compaction::yielding;
use crate::directory::{Directory, FileId, FileKind, LOCK_NAME};
use crate::engine::{Core, Engine};
use crate::error::{At, Error, Result};
use crate::fs::ReadFile;
use crate::log::{self, Log};
use crate::manifest::{self, Manifest};
use crate::table::Files;
use crate::time::{SeqNo, ServerTime};
use crate::verify;

const COPY_BYTES: u64 = 1 << 20;
/// The manifest is rewritten often, so it names only so many.
const REMEMBERED_MAX: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backup {
    pub path: String,
    pub taken_at: ServerTime,
}

/// The backups that were taken of a database, for a purge to tell of.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Backups {
    /// Oldest first.
    pub latest: Vec<Backup>,
    /// How many came before those.
    pub older: u64,
}

/// The database at one commit, with its files open.
struct Captured {
    manifest: Manifest,
    tables: Vec<Arc<Files>>,
    logs: Vec<(FileId, Box<dyn ReadFile>)>,
    last_seq: SeqNo,
}

impl Engine {
    /// Copies every commit so far to a directory that is new or empty. Returns the backup, and how
    /// many files and bytes it copied. If it fails, it leaves no file there.
    pub fn back_up(
        &self,
        path: &Path,
        go_on: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<(Backup, usize, u64)> {
        let core = &*self.core;
        core.log.check_running()?;
        let target = Directory::new(core.directory.fs.clone(), &core.create_target(path)?);
        let _lock = target.lock()?;
        // Another backup may have filled it in between.
        check_empty(&target)?;
        let backup = Backup { path: target.root.to_string_lossy().into(), taken_at: self.now() };
        // First, so that no purge can finish without knowing of a copy that is being made.
        core.change_backups(|Backups { latest, older }| {
            latest.push(backup.clone());
            *older += latest.drain(..latest.len().saturating_sub(REMEMBERED_MAX)).len() as u64;
        })?;
        let go_on = || core.maintenance.check_running().and_then(|()| go_on());
        let copied = core.capture_files().and_then(|mut captured| {
            captured.manifest.backups.latest.retain(|other| *other != backup);
            yielding(|| captured.write_to(&target, &go_on))
        });
        if copied.is_err() && clear(&target).is_ok() {
            let _ = core.change_backups(|backups| backups.latest.retain(|other| *other != backup));
        }
        copied.map(|(files, bytes)| (backup, files, bytes))
    }
}

fn check_empty(target: &Directory) -> Result<()> {
    match target.fs.list(&target.root).at(&target.root)?.iter().all(|name| name == LOCK_NAME) {
        true => Ok(()),
        false => Err(Error::Invalid(format!("directory {} is not empty", target.root.display()))),
    }
}

/// Removes what a backup wrote, the manifest first.
fn clear(target: &Directory) -> Result<()> {
    let files = target.list()?.into_iter().map(|(kind, id)| target.path(kind, id));
    let manifests = [manifest::NAME, manifest::DRAFT_NAME].map(|name| target.root.join(name));
    let mut paths = manifests.into_iter().chain(files).chain([target.root.join(LOCK_NAME)]);
    paths.try_for_each(|path| target.remove(&path))
}

impl Core {
    /// Returns its real path.
    fn create_target(&self, path: &Path) -> Result<PathBuf> {
        let Directory { fs, root, .. } = &*self.directory;
        let (root, absolute) = (fs.real_path(root).at(root)?, std::path::absolute(path).at(path)?);
        // A purge promises that no file in the data directory holds what it erased.
        let check_outside = |real: &Path| match real.starts_with(&root) {
            true => Err(Error::Invalid(format!("{} is in the data directory", path.display()))),
            false => Ok(()),
        };
        let existing = absolute.ancestors().find_map(|ancestor| fs.real_path(ancestor).ok());
        existing.as_deref().map_or(Ok(()), check_outside)?;
        fs.create_dir(path).at(path)?;
        let real = fs.real_path(path).at(path)?;
        check_outside(&real)?;
        check_empty(&Directory::new(fs.clone(), &real)).map(|()| real)
    }

    fn change_backups(&self, change: impl FnOnce(&mut Backups)) -> Result<()> {
        self.change_catalog(Vec::new(), |catalog| {
            change(&mut catalog.backups);
            Ok(())
        })
    }

    fn capture_files(&self) -> Result<Captured> {
        // No commit can become a segment meanwhile, so all that are in one are in a sealed log too.
        let _files_stay = self.manifest_lock.lock();
        self.log.roll(0)?;
        let (sealed, manifest) = (self.log.sealed_files(), self.current_manifest());
        let open = |&(id, _): &(FileId, SeqNo)| {
            let path = self.directory.path(FileKind::Log, id);
            Ok((id, self.directory.fs.open(&path).at(&path)?))
        };
        Ok(Captured {
            tables: self.catalog.load().tables.values().map(|table| table.files()).collect(),
            logs: sealed.iter().map(open).collect::<Result<_>>()?,
            last_seq: sealed.iter().map(|(_, last)| *last).fold(manifest.flushed, Ord::max),
            manifest,
        })
    }
}

impl Captured {
    fn files(&self) -> impl Iterator<Item = (FileKind, FileId, &dyn ReadFile)> {
        let stored = self.tables.iter().flat_map(|files| {
            let (segments, history) = (files.segments.iter(), files.history.files.iter());
            let segments = segments.map(|it| (FileKind::Segment, it.entry.id, it.file.raw()));
            segments.chain(history.map(|it| (FileKind::History, it.entry.id, it.file.raw())))
        });
        stored.chain(self.logs.iter().map(|(id, file)| (FileKind::Log, *id, &**file)))
    }

    fn write_to(
        &mut self,
        target: &Arc<Directory>,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<(usize, u64)> {
        target.next_file_id.store(self.manifest.next_file_id, Ordering::Relaxed);
        self.manifest.log_end = log::write_end(target, self.last_seq)?;
        let mut bytes = 0;
        for (kind, id, file) in self.files() {
            bytes += copy(file, target, &target.path(kind, id), go_on)?;
        }
        let verified = verify::check_files(target, &self.manifest, go_on)?;
        verified.problems.into_iter().next().map_or(Ok(()), Err)?;
        Log::recover(target, self.manifest.logs(), true, |_| Ok(()))?;
        self.manifest.write_draft(target)?;
        Manifest::publish_draft(target).map(|()| (self.files().count(), bytes))
    }
}

fn copy(
    source: &dyn ReadFile,
    target: &Directory,
    path: &Path,
    go_on: &dyn Fn() -> Result<()>,
) -> Result<u64> {
    let (size, file) = (source.size().at(path)?, target.fs.create(path).at(path)?);
    for offset in (0..size).step_by(COPY_BYTES as usize) {
        go_on()?;
        let end = size.min(offset + COPY_BYTES);
        file.append(&source.read_at(offset, (end - offset) as usize).at(path)?).at(path)?;
        if end == size || end % SYNC_INTERVAL_BYTES == 0 {
            file.sync().at(path)?;
        }
    }
    Ok(size)
}
