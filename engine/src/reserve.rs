//! Disk space that is set aside in a file, since making room takes room: a `DROP` writes a
//! manifest, and a `DELETE` a tombstone.
//!
//! The first write that finds the disk full removes the file. Until there is room for it again,
//! commits that do more than delete are refused, so that they do not use up what it freed.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::directory::Directory;
use crate::error::{At, Error, Result};

const NAME: &str = "RESERVE";
/// It never takes more of a small disk.
const DISK_SHARE: u64 = 16;
/// Deletes may use half of it, and the rest must hold a manifest or two.
const MANIFESTS: u64 = 4;

pub(crate) struct Reserve {
    directory: Arc<Directory>,
    path: PathBuf,
    /// It grows in steps of this size, as the manifest does. With zero, there is none.
    step_bytes: u64,
    manifest_bytes: AtomicU64,
    held_bytes: Mutex<u64>,
    is_spent: AtomicBool,
}

impl Reserve {
    pub fn none(directory: &Arc<Directory>) -> Self {
        Self {
            directory: directory.clone(),
            path: directory.root.join(NAME),
            step_bytes: 0,
            manifest_bytes: 0.into(),
            held_bytes: Mutex::new(0),
            is_spent: false.into(),
        }
    }

    /// Takes over the file, or makes it if there is room.
    pub fn open(directory: &Arc<Directory>, bytes: u64) -> Self {
        let disk_bytes = directory.fs.space(&directory.root).map_or(u64::MAX, |it| it.total_bytes);
        let reserve =
            Self { step_bytes: bytes.min(disk_bytes / DISK_SHARE), ..Self::none(directory) };
        let held = directory.fs.open(&reserve.path).and_then(|file| file.size());
        *reserve.held_bytes.lock() = held.unwrap_or(0);
        let _ = reserve.renew();
        reserve
    }

    pub fn note_manifest(&self, bytes: usize) {
        self.manifest_bytes.store(bytes as u64, Ordering::Relaxed);
    }

    fn wanted_bytes(&self) -> u64 {
        let least = MANIFESTS * self.manifest_bytes.load(Ordering::Relaxed);
        least.max(1).checked_next_multiple_of(self.step_bytes).unwrap_or(0)
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.is_spent.load(Ordering::Relaxed)
    }

    /// If `work` finds the disk full, gives up the reserve and tries once more.
    #[inline]
    pub fn lend<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut may_retry = self.step_bytes > 0;
        loop {
            match work() {
                Err(Error::DiskFull(_)) if std::mem::take(&mut may_retry) => self.spend(),
                done => return done,
            }
        }
    }

    #[cold]
    fn spend(&self) {
        let mut held_bytes = self.held_bytes.lock();
        if self.directory.remove(&self.path).is_ok() {
            *held_bytes = 0;
        }
        self.set_spent(true);
    }

    fn set_spent(&self, is_spent: bool) {
        match (self.is_spent.swap(is_spent, Ordering::Relaxed), is_spent) {
            (false, true) => tracing::warn!(
                "the disk is full: until there is room, only reads, deletes and drops work"
            ),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
    }

    /// Makes the file whole, if that leaves as much again free. Fails if it is still spent.
    pub fn renew(&self) -> Result<()> {
        let (mut held_bytes, wanted) = (self.held_bytes.lock(), self.wanted_bytes());
        let mut is_short = false;
        if *held_bytes < wanted {
            is_short = self.directory.free_bytes() < 2 * wanted;
            if !is_short {
                let file = self.directory.fs.create(&self.path);
                let filled = file.and_then(|file| file.append(&vec![0; wanted as usize]));
                *held_bytes = if filled.is_ok() { wanted } else { 0 };
                // No other failure here is a reason to refuse writes.
                is_short = matches!(filled.at(&self.path), Err(Error::DiskFull(_)));
                if *held_bytes == 0 {
                    let _ = self.directory.remove(&self.path);
                }
            }
        }
        self.set_spent(is_short && *held_bytes == 0);
        if self.is_spent() { Err(Error::DiskFull(self.directory.root.clone())) } else { Ok(()) }
    }

    /// For a commit, while the reserve is spent.
    pub fn admit(&self, only_deletes: bool) -> Result<()> {
        match self.renew() {
            Err(_) if only_deletes && self.directory.free_bytes() > self.wanted_bytes() / 2 => {
                Ok(())
            }
            renewed => renewed,
        }
    }
}
