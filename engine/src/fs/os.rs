use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use memmap2::{MmapMut, MmapOptions};
use parking_lot::Mutex;

use super::{Fs, LogFile, ReadFile, Space, WriteFile};

/// The operating system's files, readable by their owner only.
pub struct OsFs;

fn open_private(path: &Path, empties: bool) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(empties).mode(0o600).open(path)
}

impl Fs for OsFs {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(std::path::absolute(dir)?)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let file = open_private(path, false)?;
        file.try_lock()?;
        Ok(Box::new(HeldLock(file)))
    }

    fn share(&self, dir: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let file = File::open(dir)?;
        // Some file systems have no such locks, and can be read all the same.
        let _ = file.lock_shared();
        Ok(Box::new(HeldLock(file)))
    }

    fn is_shared(&self, dir: &Path) -> io::Result<bool> {
        let probe = HeldLock(File::open(dir)?);
        Ok(matches!(probe.0.try_lock(), Err(TryLockError::WouldBlock)))
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn space(&self, dir: &Path) -> Option<Space> {
        let found = rustix::fs::statvfs(dir).ok().filter(|found| found.f_blocks > 0)?;
        let bytes = |blocks: u64| blocks.saturating_mul(found.f_frsize);
        Some(Space { total_bytes: bytes(found.f_blocks), free_bytes: bytes(found.f_bavail) })
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        Ok(Box::new(open_private(path, true)?))
    }

    fn create_log(&self, path: &Path) -> io::Result<Box<dyn LogFile>> {
        let tail = Mutex::default();
        Ok(Box::new(MappedLog { file: open_private(path, true)?, tail }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        Ok(Box::new(File::open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn overwrite(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let file = OpenOptions::new().write(true).open(path)?;
        file.write_all_at(bytes, offset).and_then(|()| file.sync_data())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }
}

struct HeldLock(File);

impl Drop for HeldLock {
    /// Closing alone would leave the lock with any child process that is between fork and exec.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl WriteFile for File {
    fn append(mut self: &Self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

impl ReadFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

/// Appends through a shared mapping: no system call per commit, yet the kernel has the bytes
/// if the process dies.
struct MappedLog {
    file: File,
    tail: Mutex<Tail>,
}

#[derive(Default)]
struct Tail {
    /// From `map_offset` to `size`.
    map: Option<MmapMut>,
    map_offset: usize,
    len: usize,
    size: usize,
}

impl LogFile for MappedLog {
    /// Writing the zeros makes a full disk an error here and not a signal later, and spares
    /// most syncs a change of the file's metadata.
    fn grow(&self, size: usize) -> io::Result<()> {
        static ZEROS: [u8; 16 << 10] = [0; 16 << 10];
        let tail = &mut *self.tail.lock();
        for offset in (tail.size..size).step_by(ZEROS.len()) {
            self.file.write_all_at(&ZEROS[..ZEROS.len().min(size - offset)], offset as u64)?;
        }
        let mut options = MmapOptions::new();
        options.offset(tail.len as u64).len(size - tail.len);
        // SAFETY: the directory lock keeps other writers away, and the file never shrinks.
        tail.map = Some(unsafe { options.map_mut(&self.file)? });
        (tail.map_offset, tail.size) = (tail.len, size);
        Ok(())
    }

    /// A signal could end a copy into the mapping half way.
    fn replace_start(&self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, 0)
    }
}

impl WriteFile for MappedLog {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let tail = &mut *self.tail.lock();
        let map = tail.map.as_mut().expect("a log grows before it is written to");
        map[tail.len - tail.map_offset..][..bytes.len()].copy_from_slice(bytes);
        tail.len += bytes.len();
        Ok(())
    }

    /// Linux and macOS keep mapped and written pages in one cache, which this flushes.
    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
