use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Fs, ReadFile, WriteFile};

const SECTOR_BYTES: usize = 64;

/// An in-memory file system that can lose power.
#[derive(Clone, Default)]
pub struct SimFs(Arc<Mutex<Disk>>);

type Hook = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Disk {
    names: BTreeMap<PathBuf, Arc<Mutex<Contents>>>,
    synced_names: BTreeMap<PathBuf, Arc<Mutex<Contents>>>,
    locks: BTreeSet<PathBuf>,
    shares: BTreeMap<PathBuf, Arc<()>>,
    steps: u64,
    power_ends_at: Option<u64>,
    before_next_sync: Option<Hook>,
}

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    synced_len: usize,
}

impl SimFs {
    /// How many calls have changed or synced something.
    pub fn steps(&self) -> u64 {
        self.0.lock().steps
    }

    /// Lets `steps` more such calls succeed and fails every later one.
    pub fn cut_power_after(&self, steps: u64) {
        let mut disk = self.0.lock();
        disk.power_ends_at = Some(disk.steps + steps);
    }

    /// Runs `hook` just before a file is next synced, which is in the middle of a compaction
    /// if one is started next.
    pub fn before_next_sync(&self, hook: impl FnOnce() + Send + 'static) {
        self.0.lock().before_next_sync = Some(Box::new(hook));
    }

    /// The disk after a power loss: all that was synced and a random share of the rest, names
    /// included. Unsynced sectors survive in any order.
    pub fn after_power_loss(&self, seed: u64) -> Self {
        let disk = self.0.lock();
        let mut rng = StdRng::seed_from_u64(seed);
        let mut names = BTreeMap::new();
        for path in disk.names.keys().chain(disk.synced_names.keys()).collect::<BTreeSet<_>>() {
            let directory = if rng.random() { &disk.names } else { &disk.synced_names };
            let Some(contents) = directory.get(path) else { continue };
            let contents = contents.lock();
            let len = rng.random_range(contents.synced_len..=contents.bytes.len());
            let mut bytes = contents.bytes[..len].to_vec();
            for sector in bytes[contents.synced_len..].chunks_mut(SECTOR_BYTES) {
                if rng.random_ratio(1, 4) {
                    sector.fill(0);
                }
            }
            names.insert(path.clone(), Arc::new(Mutex::new(Contents { bytes, synced_len: len })));
        }
        Self(Arc::new(Mutex::new(Disk { synced_names: names.clone(), names, ..Disk::default() })))
    }

    fn step(&self) -> io::Result<parking_lot::MutexGuard<'_, Disk>> {
        let mut disk = self.0.lock();
        if disk.power_ends_at.is_some_and(|end| disk.steps >= end) {
            return Err(io::Error::other("the power is off"));
        }
        disk.steps += 1;
        Ok(disk)
    }

    fn file(&self, path: &Path) -> io::Result<SimFile> {
        let contents = self.0.lock().names.get(path).cloned().ok_or(io::ErrorKind::NotFound)?;
        Ok(SimFile { fs: self.clone(), contents })
    }
}

impl Fs for SimFs {
    fn create_dir(&self, _dir: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        if !self.0.lock().locks.insert(path.to_owned()) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(SimLock(self.clone(), path.to_owned())))
    }

    fn share(&self, dir: &Path) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(self.0.lock().shares.entry(dir.to_owned()).or_default().clone()))
    }

    fn is_shared(&self, dir: &Path) -> io::Result<bool> {
        Ok(self.0.lock().shares.get(dir).is_some_and(|share| Arc::strong_count(share) > 1))
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let disk = self.0.lock();
        let names = disk.names.keys().filter_map(|path| path.strip_prefix(dir).ok());
        Ok(names.map(|name| name.to_string_lossy().into()).collect())
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        self.step()?.names.insert(path.to_owned(), Arc::default());
        Ok(Box::new(self.file(path)?))
    }

    fn create_log(&self, path: &Path) -> io::Result<Box<dyn WriteFile>> {
        self.create(path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        Ok(Box::new(self.file(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut disk = self.step()?;
        let contents = disk.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        disk.names.insert(to.to_owned(), contents);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.step()?.names.remove(path).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn sync_file(&self, path: &Path) -> io::Result<()> {
        self.file(path)?.sync()
    }

    fn sync_dir(&self, _dir: &Path) -> io::Result<()> {
        let mut disk = self.step()?;
        disk.synced_names = disk.names.clone();
        Ok(())
    }
}

struct SimLock(SimFs, PathBuf);

impl Drop for SimLock {
    fn drop(&mut self) {
        self.0.0.lock().locks.remove(&self.1);
    }
}

struct SimFile {
    fs: SimFs,
    contents: Arc<Mutex<Contents>>,
}

impl WriteFile for SimFile {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let _disk = self.fs.step()?;
        self.contents.lock().bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let hook = self.fs.0.lock().before_next_sync.take();
        if let Some(hook) = hook {
            hook();
        }
        let _disk = self.fs.step()?;
        let mut contents = self.contents.lock();
        contents.synced_len = contents.bytes.len();
        Ok(())
    }
}

impl ReadFile for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.contents.lock().bytes.len() as u64)
    }

    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.contents.lock().bytes.read_at(offset, len)
    }
}
