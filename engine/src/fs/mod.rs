//! The file system, as a parameter, so that tests can cut the power.

mod fixed;
mod os;
mod pinned;
mod sim;

use std::io;
use std::path::{Path, PathBuf};

pub use fixed::FixedFs;
pub use os::OsFs;
pub(crate) use pinned::pinned;
pub use sim::{Call, SimFs};

fn read_only<T>() -> io::Result<T> {
    Err(io::ErrorKind::ReadOnlyFilesystem.into())
}

/// Nothing is durable until synced: a file's bytes by `sync`, its name by `sync_dir`. One that can
/// only be read leaves out what a reader does not need.
pub trait Fs: Send + Sync {
    /// Creates the directory and its parents.
    fn create_dir(&self, _dir: &Path) -> io::Result<()> {
        read_only()
    }
    /// Fails with `WouldBlock` if the lock is held. Dropping the result releases it.
    fn lock(&self, _path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        read_only()
    }
    /// Marks a directory as being read, to all processes, until the result is dropped.
    fn share(&self, dir: &Path) -> io::Result<Box<dyn Send + Sync>>;
    fn is_shared(&self, _dir: &Path) -> io::Result<bool> {
        read_only()
    }
    /// The absolute path of something that exists, with no symbolic links.
    fn real_path(&self, _path: &Path) -> io::Result<PathBuf> {
        read_only()
    }
    /// Of the file system that holds the directory, if it says.
    fn space(&self, _dir: &Path) -> Option<Space> {
        None
    }
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn create(&self, _path: &Path) -> io::Result<Box<dyn WriteFile>> {
        read_only()
    }
    fn create_log(&self, _path: &Path) -> io::Result<Box<dyn LogFile>> {
        read_only()
    }
    /// The result stays readable after the file is removed.
    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>>;
    fn rename(&self, _from: &Path, _to: &Path) -> io::Result<()> {
        read_only()
    }
    fn remove(&self, _path: &Path) -> io::Result<()> {
        read_only()
    }
    /// Replaces some bytes of a file, and syncs it.
    fn overwrite(&self, _path: &Path, _offset: u64, _bytes: &[u8]) -> io::Result<()> {
        read_only()
    }
    fn sync_dir(&self, _dir: &Path) -> io::Result<()> {
        read_only()
    }
}

pub struct Space {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

pub trait WriteFile: Send + Sync {
    /// Once this returns, the bytes survive the end of the process, though not a power loss.
    fn append(&self, bytes: &[u8]) -> io::Result<()>;
    /// Does not hold up concurrent appends.
    fn sync(&self) -> io::Result<()>;
}

/// A file tuned for small appends and frequent syncs. Appends go into zeros that were written ahead.
pub trait LogFile: WriteFile {
    /// Adds zeros until it has this size.
    fn grow(&self, size: usize) -> io::Result<()>;
    /// Replaces its first few bytes, all or none of them.
    fn replace_start(&self, bytes: &[u8]) -> io::Result<()>;
}

pub trait ReadFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>>;

    fn read_all(&self) -> io::Result<Vec<u8>> {
        self.read_at(0, self.size()? as usize)
    }
}
