//! The files of a data directory: their names, and the header that each starts with.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::error::{At, Error, Result};
use crate::fs::Fs;

const FORMAT_VERSION: u32 = 1;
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
}

impl Directory {
    pub fn path(&self, kind: FileKind, id: FileId) -> PathBuf {
        self.root.join(kind.file_name(id))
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

    /// For files that the manifest does not list: if this fails, the next open removes them.
    pub fn discard(&self, kind: FileKind, id: FileId) {
        let path = self.path(kind, id);
        if let Err(error) = self.fs.remove(&path).at(&path) {
            tracing::warn!("{error}");
        }
    }
}
