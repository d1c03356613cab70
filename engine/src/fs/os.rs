use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use memmap2::{MmapMut, MmapOptions};
use parking_lot::Mutex;

use super::{Fs, ReadFile, WriteFile};

/// The operating system's files, readable by their owner only.
pub struct OsFs;

fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)
}

impl Fs for OsFs {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let dir = std::path::absolute(dir)?;
        let missing = dir.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        dir.ancestors().skip(1).take(missing).try_for_each(|parent| self.sync_dir(parent))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let file = create_private(path)?;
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

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        Ok(Box::new(create_private(path)?))
    }

    fn create_log(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        let tail = Mutex::new(Tail { map: None, map_offset: 0, len: 0, allocated: 0 });
        Ok(Box::new(MappedLog { file: create_private(path)?, tail }))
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

    fn sync_file(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.sync_file(dir)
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

struct Tail {
    map: Option<MmapMut>,
    map_offset: usize,
    len: usize,
    allocated: usize,
}

impl MappedLog {
    /// Writing the zeros makes a full disk an error here and not a signal later, and spares
    /// most syncs a change of the file's metadata.
    fn grow(&self, tail: &mut Tail, needed: usize) -> io::Result<()> {
        static ZEROS: [u8; 16 << 10] = [0; 16 << 10];
        let wanted = needed.max(tail.allocated + tail.allocated.min(1 << 20));
        let mut allocated = tail.allocated;
        while allocated < wanted {
            self.file.write_all_at(&ZEROS, allocated as u64)?;
            allocated += ZEROS.len();
        }
        let mut options = MmapOptions::new();
        options.offset(tail.len as u64).len(allocated - tail.len);
        // SAFETY: the directory lock keeps other writers away, and the file never shrinks.
        tail.map = Some(unsafe { options.map_mut(&self.file)? });
        tail.map_offset = tail.len;
        tail.allocated = allocated;
        Ok(())
    }
}

impl WriteFile for MappedLog {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let tail = &mut *self.tail.lock();
        let end = tail.len + bytes.len();
        if end > tail.allocated {
            self.grow(tail, end)?;
        }
        if let Some(map) = &mut tail.map {
            map[tail.len - tail.map_offset..end - tail.map_offset].copy_from_slice(bytes);
        }
        tail.len = end;
        Ok(())
    }

    /// Linux and macOS keep mapped and written pages in one cache, which this flushes.
    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
