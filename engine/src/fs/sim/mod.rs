//! An in-memory file system that can lose power, fail a call and fill up.

mod calls;
mod contents;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;

use self::contents::Loss;
use self::tree::Tree;
use super::Space;

#[derive(Clone, Default)]
pub struct SimFs(Arc<Mutex<Disk>>);

/// A *step* is any call but a read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Read,
    Write,
    /// Creates, renames or removes.
    Name,
    Sync,
}

#[derive(Default)]
struct Disk {
    tree: Tree,
    locks: BTreeSet<PathBuf>,
    shares: BTreeMap<PathBuf, Arc<()>>,
    capacity_bytes: Option<u64>,
    steps_with_power: Option<u64>,
    calls_before_failure: Option<u64>,
    failed: Option<(Call, PathBuf)>,
    ignored_syncs: Option<fn(&Path) -> bool>,
    during_next_sync: Option<Box<dyn FnOnce() + Send>>,
    /// The disk before each step.
    recording: Option<Vec<SimFs>>,
}

impl Disk {
    fn check_power(&self) -> io::Result<()> {
        match self.steps_with_power {
            Some(0) => Err(io::Error::other("the power is off")),
            _ => Ok(()),
        }
    }

    /// Every call starts here.
    fn begin(&mut self, call: Call, path: &Path) -> io::Result<()> {
        if call != Call::Read {
            self.check_power()?;
            self.steps_with_power = self.steps_with_power.map(|steps| steps - 1);
            let fork = self.recording.is_some().then(|| self.with_tree(self.tree.fork()));
            self.recording.iter_mut().zip(fork).for_each(|(forks, fork)| forks.push(fork));
        }
        let fails = self.calls_before_failure == Some(0);
        self.calls_before_failure = self.calls_before_failure.and_then(|it| it.checked_sub(1));
        if fails {
            self.failed = Some((call, path.to_owned()));
            return Err(io::Error::other("the disk failed"));
        }
        Ok(())
    }

    fn ignores_sync_of(&self, path: &Path) -> bool {
        self.ignored_syncs.is_some_and(|is_ignored| is_ignored(path))
    }

    fn space(&self) -> Option<Space> {
        let total_bytes = self.capacity_bytes?;
        Some(Space { total_bytes, free_bytes: total_bytes.saturating_sub(self.tree.used_bytes()) })
    }

    fn with_tree(&self, tree: Tree) -> SimFs {
        let Self { capacity_bytes, ignored_syncs, .. } = *self;
        SimFs(Arc::new(Mutex::new(Self { tree, capacity_bytes, ignored_syncs, ..Self::default() })))
    }
}

impl SimFs {
    /// Lets so many more steps succeed, and fails every later one.
    pub fn cut_power_after(&self, steps: u64) {
        self.0.lock().steps_with_power = Some(steps);
    }

    /// Lets so many more calls succeed, and fails just the next. A write is then cut short, and a
    /// sync drops what it should have written.
    pub fn fail_call_after(&self, calls: u64) {
        self.0.lock().calls_before_failure = Some(calls);
    }

    /// The call that [`Self::fail_call_after`] has failed. If there is none yet, none will be.
    pub fn take_failed_call(&self) -> Option<(Call, PathBuf)> {
        let mut disk = self.0.lock();
        disk.calls_before_failure = None;
        disk.failed.take()
    }

    /// Sizes the disk so that this much is free now. With `None`, it has no limit.
    pub fn leave_free(&self, bytes: Option<u64>) {
        let mut disk = self.0.lock();
        disk.capacity_bytes = bytes.map(|bytes| bytes + disk.tree.used_bytes());
    }

    /// Makes syncs of some files and directories do nothing, as if the code lacked them.
    pub fn ignore_syncs_of(&self, is_ignored: fn(&Path) -> bool) {
        self.0.lock().ignored_syncs = Some(is_ignored);
    }

    /// Runs `hook` before the next sync of a file returns, and too late for it to take in what
    /// `hook` writes. That is in the middle of a compaction, if one is started next.
    pub fn during_next_sync(&self, hook: impl FnOnce() + Send + 'static) {
        self.0.lock().during_next_sync = Some(Box::new(hook));
    }

    /// Runs `work`, and also returns the disk as it was before each step of that.
    pub fn record<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Self>) {
        self.0.lock().recording = Some(Vec::new());
        (work(), self.0.lock().recording.take().unwrap_or_default())
    }

    /// The disk after `kill -9`: all is there, and what was not synced still is not.
    pub fn after_kill(&self) -> Self {
        let disk = self.0.lock();
        disk.with_tree(disk.tree.fork())
    }

    /// The disk after a power loss: all that was synced and a share of the rest, names included.
    /// Any four seeds in a row have each share: most, none, half and nearly all.
    pub fn after_power_loss(&self, seed: u64) -> Self {
        let survival = [0.75, 0.0, 0.5, 0.97][seed as usize % 4];
        let (rng, leaves_garbage) = (StdRng::seed_from_u64(seed), seed % 3 == 2);
        let disk = self.0.lock();
        disk.with_tree(disk.tree.after(&mut Loss { rng, survival, leaves_garbage }))
    }
}
