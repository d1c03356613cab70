//! Backups and restores into a directory. The manifest is written last, after the copies are
//! checked, and without one the directory does not open.

use std::path::Path;
use std::sync::Arc;

use super::{Backup, BackupTarget, Copied, Image};
use crate::chunk_file::SYNC_INTERVAL_BYTES;
use crate::directory::{Directory, FileKind, LOCK_NAME};
use crate::error::{At, Error, Result};
use crate::fs::{Fs, ReadFile};
use crate::manifest;
use crate::options::Options;
use crate::recovery;

const COPY_BYTES: u64 = 1 << 20;

pub(super) struct NewDirectory {
    directory: Arc<Directory>,
    _lock: Box<dyn Send + Sync>,
}

/// Copies the database at `source`, read as `options` say, to a directory that is new or empty.
/// If it fails, it leaves no file there.
pub fn restore(source: &Path, options: &Options, path: &Path, fs: &Arc<dyn Fs>) -> Result<Copied> {
    recovery::reading(source, options, |directory, mut manifest, _share| {
        if let Some(taken_at) = manifest.backups.copied_at {
            manifest.backups.add(Backup { path: source.to_string_lossy().into(), taken_at });
        }
        let outside = fs.real_path(source).ok();
        let mut target = NewDirectory::create(fs, path, outside.as_deref())?;
        let copied = target.store(&Image { directory: directory.clone(), manifest }, &|| Ok(()));
        copied.inspect_err(|_| drop(target.take_back()))
    })
}

impl NewDirectory {
    /// `data` is the directory that is being copied.
    pub fn create(fs: &Arc<dyn Fs>, path: &Path, data: Option<&Path>) -> Result<Self> {
        let data = data.map(|data| fs.real_path(data).at(data)).transpose()?;
        // A purge promises that no file in the data directory holds what it erased.
        let check_outside = |real: &Path| match data.iter().any(|data| real.starts_with(data)) {
            true => Err(Error::Invalid(format!("{} is in the data directory", path.display()))),
            false => Ok(()),
        };
        let absolute = std::path::absolute(path).at(path)?;
        let existing = absolute.ancestors().find_map(|ancestor| fs.real_path(ancestor).ok());
        existing.as_deref().map_or(Ok(()), check_outside)?;
        fs.create_dir(path).at(path)?;
        let directory = Directory::new(fs.clone(), &fs.real_path(path).at(path)?);
        check_outside(&directory.root)?;
        check_empty(&directory)?;
        let _lock = directory.lock()?;
        // Another backup may have filled it in between.
        check_empty(&directory).map(|()| Self { directory, _lock })
    }
}

fn check_empty(target: &Directory) -> Result<()> {
    match target.fs.list(&target.root).at(&target.root)?.iter().all(|name| name == LOCK_NAME) {
        true => Ok(()),
        false => Err(Error::Invalid(format!("directory {} is not empty", target.root.display()))),
    }
}

impl BackupTarget for NewDirectory {
    fn location(&self) -> String {
        self.directory.root.to_string_lossy().into()
    }

    fn replaces(&self) -> bool {
        false
    }

    fn store(&mut self, image: &Image, go_on: &dyn Fn() -> Result<()>) -> Result<Copied> {
        let (source, target, listed) = (&image.directory, &self.directory, image.manifest.files());
        let mut copied = Copied::default();
        for (kind, id) in source.list()? {
            if kind == FileKind::Log || listed.contains(&id) {
                let from = source.path(kind, id);
                let file = source.fs.open(&from).at(&from)?;
                copied.bytes += copy(&*file, &from, target, &target.path(kind, id), go_on)?;
                copied.files += 1;
            }
        }
        let copy = Image { directory: target.clone(), manifest: image.manifest.clone() };
        copy.check(|_| true, go_on).map_err(|error| match error {
            // The copy is about to be removed, and the fault is more likely the original's.
            Error::Corrupt { .. } | Error::UnknownFormat { .. } => {
                image.check(|_| true, go_on).err().unwrap_or(error)
            }
            other => other,
        })?;
        copy.manifest.found(target).map(|()| copied)
    }

    /// The manifest goes first.
    fn take_back(&mut self) -> Result<()> {
        let target = &self.directory;
        let files = target.list()?.into_iter().map(|(kind, id)| target.path(kind, id));
        let manifests = [manifest::NAME, manifest::DRAFT_NAME].map(|name| target.root.join(name));
        let mut paths = manifests.into_iter().chain(files).chain([target.root.join(LOCK_NAME)]);
        paths.try_for_each(|path| target.remove(&path))
    }
}

fn copy(
    source: &dyn ReadFile,
    from: &Path,
    target: &Directory,
    to: &Path,
    go_on: &dyn Fn() -> Result<()>,
) -> Result<u64> {
    let (size, file) = (source.size().at(from)?, target.fs.create(to).at(to)?);
    for offset in (0..size).step_by(COPY_BYTES as usize) {
        go_on()?;
        let end = size.min(offset + COPY_BYTES);
        file.append(&source.read_at(offset, (end - offset) as usize).at(from)?).at(to)?;
        if end == size || end % SYNC_INTERVAL_BYTES == 0 {
            file.sync().at(to)?;
        }
    }
    Ok(size)
}
