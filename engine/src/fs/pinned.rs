//! A data directory held still, for a reader beside the process that writes to it.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Fs, ReadFile, WriteFile};
use crate::directory::FileKind;
use crate::error::{At, Error, Result};
use crate::manifest;

/// Each takes a few milliseconds, and a writer switches the manifest a few times a second.
const ATTEMPTS: usize = 200;

/// Open files, which stay readable when they are removed.
pub(crate) struct PinnedFs(BTreeMap<PathBuf, Arc<dyn ReadFile>>);

fn if_present<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).at(path),
    }
}

impl PinnedFs {
    /// Files are removed only after the manifest is switched. So if that has not happened, these
    /// are all that it lists, and logs that go on from it.
    pub fn new(fs: &dyn Fs, root: &Path) -> Result<Self> {
        let read = |path: &Path| if_present(fs.open(path).and_then(|file| file.read_all()), path);
        let manifest_path = root.join(manifest::NAME);
        for _ in 0..ATTEMPTS {
            let (manifest, mut files) =
                (read(&manifest_path)?, BTreeMap::<_, Arc<dyn ReadFile>>::new());
            let mut last_log = None;
            for name in fs.list(root).at(root)? {
                let Some((kind, _)) = FileKind::parse_name(&name) else { continue };
                let path = root.join(name);
                if let Some(file) = if_present(fs.open(&path), &path)? {
                    last_log = last_log.max((kind == FileKind::Log).then(|| path.clone()));
                    files.insert(path, Arc::from(file));
                }
            }
            // It may grow, with commits that come after another manifest.
            if let Some(path) = last_log {
                let bytes = files[&path].read_all().at(&path)?;
                files.insert(path, Arc::new(bytes));
            }
            if read(&manifest_path)? == manifest {
                files.extend(manifest.map(|bytes| (manifest_path, Arc::new(bytes) as _)));
                return Ok(Self(files));
            }
        }
        Err(Error::Locked(root.to_owned()))
    }
}

impl ReadFile for Vec<u8> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let bytes = self.get(offset as usize..offset as usize + len);
        Ok(bytes.ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
    }
}

impl ReadFile for Arc<dyn ReadFile> {
    fn size(&self) -> io::Result<u64> {
        (**self).size()
    }

    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        (**self).read_at(offset, len)
    }
}

fn refused<T>() -> io::Result<T> {
    Err(io::ErrorKind::ReadOnlyFilesystem.into())
}

impl Fs for PinnedFs {
    fn list(&self, _: &Path) -> io::Result<Vec<String>> {
        let names = self.0.keys().filter_map(|path| path.file_name());
        Ok(names.map(|name| name.to_string_lossy().into()).collect())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        Ok(Box::new(self.0.get(path).ok_or(io::ErrorKind::NotFound)?.clone()))
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        refused()
    }

    fn lock(&self, _: &Path) -> io::Result<Box<dyn Send + Sync>> {
        refused()
    }

    fn share(&self, _: &Path) -> io::Result<Box<dyn Send + Sync>> {
        refused()
    }

    fn is_shared(&self, _: &Path) -> io::Result<bool> {
        refused()
    }

    fn real_path(&self, _: &Path) -> io::Result<PathBuf> {
        refused()
    }

    fn create(&self, _: &Path) -> io::Result<Box<dyn WriteFile>> {
        refused()
    }

    fn create_log(&self, _: &Path) -> io::Result<Box<dyn WriteFile>> {
        refused()
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        refused()
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        refused()
    }

    fn sync_file(&self, _: &Path) -> io::Result<()> {
        refused()
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        refused()
    }
}
