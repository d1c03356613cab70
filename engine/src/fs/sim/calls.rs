//! The simulated file system as the engine sees it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::tree::{File, Node};
use super::{Call, Disk, SimFs};
use crate::fs::{Fs, LogFile, ReadFile, Space, WriteFile};

struct SimFile {
    fs: SimFs,
    path: PathBuf,
    contents: File,
}

struct SimLog {
    file: SimFile,
    len: Mutex<usize>,
}

struct SimLock(SimFs, PathBuf);

impl Disk {
    fn create(&mut self, path: &Path) -> io::Result<File> {
        self.begin(Call::Name, path)?;
        let file = File::default();
        self.tree.set(path, Some(Node::File(file.clone()))).map(|()| file)
    }
}

impl SimFs {
    fn handle(&self, path: &Path, contents: File) -> SimFile {
        SimFile { fs: self.clone(), path: path.to_owned(), contents }
    }

    fn new_file(&self, path: &Path) -> io::Result<SimFile> {
        Ok(self.handle(path, self.0.lock().create(path)?))
    }

    fn existing_file(&self, path: &Path) -> io::Result<SimFile> {
        let mut disk = self.0.lock();
        disk.begin(Call::Read, path)?;
        Ok(self.handle(path, disk.tree.file(path)?))
    }
}

impl Fs for SimFs {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let mut disk = self.0.lock();
        let missing = Vec::from_iter(dir.ancestors().take_while(|dir| !disk.tree.exists(dir)));
        missing.into_iter().rev().try_for_each(|dir| {
            disk.begin(Call::Name, dir)?;
            disk.tree.set(dir, Some(Node::Directory))
        })
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let mut disk = self.0.lock();
        if !disk.tree.exists(path) {
            disk.create(path)?;
        }
        if !disk.locks.insert(path.to_owned()) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(SimLock(self.clone(), path.to_owned())))
    }

    fn share(&self, dir: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let mut disk = self.0.lock();
        disk.begin(Call::Read, dir).and_then(|()| disk.tree.require(dir))?;
        Ok(Box::new(disk.shares.entry(dir.to_owned()).or_default().clone()))
    }

    fn is_shared(&self, dir: &Path) -> io::Result<bool> {
        let mut disk = self.0.lock();
        disk.begin(Call::Read, dir)?;
        Ok(disk.shares.get(dir).is_some_and(|share| Arc::strong_count(share) > 1))
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        let mut disk = self.0.lock();
        disk.begin(Call::Read, path)?;
        disk.tree.require(path).map(|()| path.to_owned())
    }

    fn space(&self, _: &Path) -> Option<Space> {
        self.0.lock().space()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut disk = self.0.lock();
        disk.begin(Call::Read, dir).and_then(|()| disk.tree.list(dir))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        Ok(Box::new(self.new_file(path)?))
    }

    fn create_log(&self, path: &Path) -> io::Result<Box<dyn LogFile>> {
        Ok(Box::new(SimLog { file: self.new_file(path)?, len: Mutex::new(0) }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        Ok(Box::new(self.existing_file(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut disk = self.0.lock();
        disk.begin(Call::Name, to)?;
        let file = disk.tree.file(from)?;
        disk.tree.set(to, Some(Node::File(file))).and_then(|()| disk.tree.set(from, None))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut disk = self.0.lock();
        disk.begin(Call::Name, path).and_then(|()| disk.tree.set(path, None))
    }

    fn overwrite(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let file = self.existing_file(path)?;
        file.write(offset as usize, bytes).and_then(|()| file.sync())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let mut disk = self.0.lock();
        disk.begin(Call::Sync, dir).and_then(|()| disk.tree.require(dir))?;
        if !disk.ignores_sync_of(dir) {
            disk.tree.sync(dir);
        }
        Ok(())
    }
}

impl Drop for SimLock {
    fn drop(&mut self) {
        self.0.0.lock().locks.remove(&self.1);
    }
}

impl SimFile {
    fn len(&self) -> usize {
        self.contents.lock().bytes.len()
    }

    /// One that fails is cut short, unless it lies in one sector.
    fn write(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let mut disk = self.fs.0.lock();
        disk.check_power()?;
        let room = disk.space().map_or(usize::MAX, |space| {
            self.len() - offset + space.free_bytes.min(bytes.len() as u64) as usize
        });
        let (written, result) = match disk.begin(Call::Write, &self.path) {
            Err(error) if offset == 0 && self.len() > 0 => (0, Err(error)),
            Err(error) => (room.min(bytes.len() / 2), Err(error)),
            Ok(()) if room < bytes.len() => (room, Err(io::ErrorKind::StorageFull.into())),
            Ok(()) => (bytes.len(), Ok(())),
        };
        self.contents.lock().write(offset, &bytes[..written]);
        result
    }
}

impl WriteFile for SimFile {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.write(self.len(), bytes)
    }

    fn sync(&self) -> io::Result<()> {
        let mut disk = self.fs.0.lock();
        disk.check_power()?;
        disk.begin(Call::Sync, &self.path).inspect_err(|_| self.contents.lock().fail_sync())?;
        if !disk.ignores_sync_of(&self.path) {
            self.contents.lock().sync();
        }
        if let Some(hook) = disk.during_next_sync.take() {
            drop(disk);
            hook();
        }
        Ok(())
    }
}

impl ReadFile for SimFile {
    fn size(&self) -> io::Result<u64> {
        self.fs.0.lock().begin(Call::Read, &self.path).map(|()| self.len() as u64)
    }

    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.fs.0.lock().begin(Call::Read, &self.path)?;
        self.contents.lock().bytes.read_at(offset, len)
    }
}

impl WriteFile for SimLog {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let mut len = self.len.lock();
        assert!(*len + bytes.len() <= self.file.len(), "a log grows before it is written to");
        self.file.write(*len, bytes).map(|()| *len += bytes.len())
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }
}

impl LogFile for SimLog {
    fn grow(&self, size: usize) -> io::Result<()> {
        self.file.append(&vec![0; size.saturating_sub(self.file.len())])
    }

    fn replace_start(&self, bytes: &[u8]) -> io::Result<()> {
        self.file.write(0, bytes)
    }
}
