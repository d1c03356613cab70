//! The files of a data directory: their names, the header that each starts with, and whether the
//! disk under them can still be trusted.

use std::io;
use std::io::ErrorKind::{
    InvalidInput, NotFound, PermissionDenied, ReadOnlyFilesystem, UnexpectedEof, Unsupported,
    WouldBlock,
};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::error::{At, Error, Result};
use crate::fs::Fs;
use crate::manifest::{DRAFT_NAME, NAME as MANIFEST_NAME};

const FORMAT_VERSION: u32 = 1;
pub(crate) const LOCK_NAME: &str = "LOCK";
pub(crate) const HEADER_BYTES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId(pub(crate) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    Manifest,
    Log,
    Segment,
    History,
    /// A sorted run of a bulk load that has not committed.
    Run,
}

impl FileKind {
    const NUMBERED: [Self; 4] = [Self::Log, Self::Segment, Self::History, Self::Run];

    fn extension_and_magic(self) -> (&'static str, &'static [u8; 8]) {
        match self {
            Self::Manifest => ("", b"BARROWMF"),
            Self::Log => ("log", b"BARROWLG"),
            Self::Segment => ("segment", b"BARROWSG"),
            Self::History => ("history", b"BARROWHS"),
            Self::Run => ("run", b"BARROWRN"),
        }
    }

    pub fn file_name(self, id: FileId) -> String {
        format!("{:012}.{}", id.0, self.extension_and_magic().0)
    }

    pub fn parse_name(name: &str) -> Option<(Self, FileId)> {
        let id = FileId(name.split_once('.')?.0.parse().ok()?);
        let kind = Self::NUMBERED.into_iter().find(|kind| kind.file_name(id) == name)?;
        Some((kind, id))
    }

    pub fn header(self) -> Vec<u8> {
        [self.extension_and_magic().1.as_slice(), &FORMAT_VERSION.to_le_bytes()].concat()
    }

    pub fn check_header(self, bytes: &[u8], path: &Path) -> Result<()> {
        check_version(bytes, path)?;
        let is_right = bytes.starts_with(&self.header());
        is_right.then_some(()).ok_or_else(|| Error::corrupt(path, "its header is wrong"))
    }
}

/// Fails if `bytes` start as a file of any kind does, but with another version.
pub(crate) fn check_version(bytes: &[u8], path: &Path) -> Result<()> {
    let header = bytes.get(..HEADER_BYTES).filter(|header| header.starts_with(b"BARROW"));
    match header.and_then(<[u8]>::last_chunk).map(|version| u32::from_le_bytes(*version)) {
        None | Some(FORMAT_VERSION) => Ok(()),
        Some(version) => Err(Error::UnknownFormat { path: path.to_owned(), version }),
    }
}

/// The numbered files, in order of their numbers.
pub(crate) fn list(fs: &dyn Fs, root: &Path) -> Result<Vec<(FileKind, FileId)>> {
    let names = fs.list(root).at(root)?;
    let mut files: Vec<_> = names.iter().filter_map(|name| FileKind::parse_name(name)).collect();
    files.sort_by_key(|(_, id)| *id);
    Ok(files)
}

pub(crate) struct Directory {
    pub fs: Arc<dyn Fs>,
    pub root: PathBuf,
    pub next_file_id: AtomicU64,
    /// Files that should be gone, but could not be removed.
    leftovers: Mutex<Vec<PathBuf>>,
    /// Why nothing more may be written.
    stopped: OnceLock<String>,
}

impl Directory {
    pub fn new(fs: Arc<dyn Fs>, root: &Path) -> Arc<Self> {
        Arc::new(Self {
            fs,
            root: root.to_owned(),
            next_file_id: 0.into(),
            leftovers: Mutex::default(),
            stopped: OnceLock::new(),
        })
    }

    pub fn path(&self, kind: FileKind, id: FileId) -> PathBuf {
        self.root.join(kind.file_name(id))
    }

    /// Keeps other writers out until the result is dropped.
    pub fn lock(&self) -> Result<Box<dyn Send + Sync>> {
        let path = self.root.join(LOCK_NAME);
        match self.fs.lock(&path) {
            Err(error) if error.kind() == WouldBlock => Err(Error::Locked(self.root.clone())),
            lock => lock.at(&path),
        }
    }

    pub fn new_file_id(&self) -> FileId {
        FileId(self.next_file_id.fetch_add(1, Ordering::Relaxed))
    }

    pub fn list(&self) -> Result<Vec<(FileKind, FileId)>> {
        list(&*self.fs, &self.root)
    }

    /// Looks at every file, since an open removes some and leaves others unread.
    pub fn check_versions(&self) -> Result<()> {
        let is_ours = |name: &&String| {
            FileKind::parse_name(name).is_some()
                || [MANIFEST_NAME, DRAFT_NAME].contains(&name.as_str())
                || name.ends_with(".hints")
        };
        for name in self.fs.list(&self.root).at(&self.root)?.iter().filter(is_ours) {
            let path = self.root.join(name);
            match self.fs.open(&path).and_then(|file| file.read_at(0, HEADER_BYTES)) {
                Err(error) if matches!(error.kind(), NotFound | UnexpectedEof) => {}
                header => check_version(&header.at(&path)?, &path)?,
            }
        }
        Ok(())
    }

    /// Without limit, if the file system does not say.
    pub fn free_bytes(&self) -> u64 {
        self.fs.space(&self.root).map_or(u64::MAX, |space| space.free_bytes)
    }

    /// Makes the names of its files durable.
    pub fn sync(&self) -> Result<()> {
        self.fs.sync_dir(&self.root).at(&self.root).map_err(|error| self.stop(error))
    }

    /// Makes its own name durable, and those of its parents, whoever created them.
    pub fn sync_parents(&self) -> Result<()> {
        for parent in self.fs.real_path(&self.root).at(&self.root)?.ancestors().skip(1) {
            match self.fs.sync_dir(parent) {
                // It is somebody else's, or on another kind of file system.
                Err(error)
                    if matches!(
                        error.kind(),
                        PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported
                    ) => {}
                synced => synced.at(parent)?,
            }
        }
        Ok(())
    }

    /// Takes the result of syncing a new file. Want of space costs only that file, which nothing
    /// needs yet. Any other failure stops all writes.
    pub fn synced(&self, result: io::Result<()>, path: &Path) -> Result<()> {
        result.at(path).map_err(|error| match error {
            Error::DiskFull(_) => error,
            _ => self.stop(error),
        })
    }

    /// Refuses all further writes, because of `error`.
    #[cold]
    pub fn stop(&self, error: Error) -> Error {
        let _ = self.stopped.set(error.to_string());
        match error {
            // That would promise that nothing was changed, and that making room is enough.
            Error::DiskFull(path) => Error::Io { path, source: io::ErrorKind::StorageFull.into() },
            other => other,
        }
    }

    /// For work that a panic could leave half done.
    #[inline]
    pub fn stopping_on_panic(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
            let _ = self.stopped.set("a bug cut a write short".into());
            self.check_running()
        })
    }

    #[inline]
    pub fn check_running(&self) -> Result<()> {
        self.stopped.get().map_or(Ok(()), |reason| Err(Error::Stopped(reason.clone())))
    }

    /// For files that the manifest does not list. If this fails, it is tried again later.
    pub fn discard(&self, kind: FileKind, id: FileId) {
        let path = self.path(kind, id);
        if let Err(error) = self.remove(&path) {
            tracing::warn!("{error}");
            self.leftovers.lock().push(path);
        }
    }

    /// Returns the first failure, having tried them all.
    pub fn remove_leftovers(&self) -> Result<()> {
        let mut failure = None;
        self.leftovers.lock().retain(|path| {
            self.remove(path).map_err(|error| failure.get_or_insert(error)).is_err()
        });
        failure.map_or(Ok(()), Err)
    }

    /// Succeeds too if there is no such file.
    pub fn remove(&self, path: &Path) -> Result<()> {
        match self.fs.remove(path) {
            Err(error) if error.kind() == NotFound => Ok(()),
            removed => removed.at(path),
        }
    }
}
