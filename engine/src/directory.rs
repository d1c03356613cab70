//! The files of a data directory: their names, and the header that each starts with.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::error::{At, Error, Result};
use crate::fs::Fs;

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
        let version =
            bytes.strip_prefix(self.extension_and_magic().1).and_then(<[u8]>::first_chunk);
        match version.map(|version| u32::from_le_bytes(*version)) {
            Some(FORMAT_VERSION) => Ok(()),
            Some(version) => Err(Error::UnknownFormat { path: path.to_owned(), version }),
            None => Err(Error::corrupt(path, "its header is wrong")),
        }
    }
}

pub(crate) struct Directory {
    pub fs: Arc<dyn Fs>,
    pub root: PathBuf,
    pub next_file_id: AtomicU64,
    /// Files that should be gone, but could not be removed.
    leftovers: Mutex<Vec<PathBuf>>,
}

impl Directory {
    pub fn new(fs: Arc<dyn Fs>, root: &Path) -> Arc<Self> {
        Arc::new(Self {
            fs,
            root: root.to_owned(),
            next_file_id: 0.into(),
            leftovers: Mutex::default(),
        })
    }

    pub fn path(&self, kind: FileKind, id: FileId) -> PathBuf {
        self.root.join(kind.file_name(id))
    }

    /// Keeps other writers out until the result is dropped.
    pub fn lock(&self) -> Result<Box<dyn Send + Sync>> {
        let path = self.root.join(LOCK_NAME);
        match self.fs.lock(&path) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(Error::Locked(self.root.clone()))
            }
            lock => lock.at(&path),
        }
    }

    pub fn new_file_id(&self) -> FileId {
        FileId(self.next_file_id.fetch_add(1, Ordering::Relaxed))
    }

    /// The numbered files, in order of their numbers.
    pub fn list(&self) -> Result<Vec<(FileKind, FileId)>> {
        let names = self.fs.list(&self.root).at(&self.root)?;
        let mut files: Vec<_> =
            names.iter().filter_map(|name| FileKind::parse_name(name)).collect();
        files.sort_by_key(|(_, id)| *id);
        Ok(files)
    }

    pub fn sync(&self) -> Result<()> {
        self.fs.sync_dir(&self.root).at(&self.root)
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
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.at(path),
        }
    }
}
