//! The file system, as a parameter, so that tests can cut the power.

mod os;
mod pinned;
mod sim;

use std::io;
use std::path::{Path, PathBuf};

pub use os::OsFs;
pub(crate) use pinned::PinnedFs;
pub use sim::SimFs;

/// Nothing is durable until synced: a file's bytes by `sync`, its name by `sync_dir`.
pub trait Fs: Send + Sync {
    /// Creates the directory and its parents, durably.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    /// Fails with `WouldBlock` if the lock is held. Dropping the result releases it.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>>;
    /// Marks a directory as being read, to all processes, until the result is dropped.
    fn share(&self, dir: &Path) -> io::Result<Box<dyn Send + Sync>>;
    fn is_shared(&self, dir: &Path) -> io::Result<bool>;
    /// The absolute path of something that exists, with no symbolic links.
    fn real_path(&self, path: &Path) -> io::Result<PathBuf>;
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn create(&self, path: &Path) -> io::Result<Box<dyn WriteFile>>;
    /// A file tuned for small appends and frequent syncs. Zeros may follow what was appended.
    fn create_log(&self, path: &Path) -> io::Result<Box<dyn WriteFile>>;
    /// The result stays readable after the file is removed.
    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn sync_file(&self, path: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
}

pub trait WriteFile: Send + Sync {
    /// Once this returns, the bytes survive the end of the process, though not a power loss.
    fn append(&self, bytes: &[u8]) -> io::Result<()>;
    /// Does not hold up concurrent appends.
    fn sync(&self) -> io::Result<()>;
}

pub trait ReadFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>>;

    fn read_all(&self) -> io::Result<Vec<u8>> {
        self.read_at(0, self.size()? as usize)
    }
}
