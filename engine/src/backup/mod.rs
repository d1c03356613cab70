//! A copy of the database at one commit, made while writes go on.
//!
//! Segments, history files and sealed logs never change, and stay readable once open. So a backup
//! holds up nothing but one switch of the manifest. It hands those files, as an [`Image`], to a
//! [`BackupTarget`], which keeps them whole or not at all.

mod image;
mod to_directory;

use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

pub use self::image::Image;
use self::to_directory::NewDirectory;
pub use self::to_directory::restore;
use crate::compaction::yielding;
use crate::engine::{Core, Engine};
use crate::error::Result;
use crate::time::ServerTime;

/// The manifest is rewritten often, so it names only so many.
const REMEMBERED_MAX: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backup {
    pub path: String,
    pub taken_at: ServerTime,
}

/// The backups that were taken of a database, for a purge to tell of.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Backups {
    /// Oldest first.
    pub latest: Vec<Backup>,
    /// How many came before those.
    pub older: u64,
    /// Drawn for the first backup, and so shared by a database and all that descends from it.
    lineage: Option<u64>,
    /// If this database began as a backup, when that was taken.
    copied_at: Option<ServerTime>,
}

/// What a backup or a restore had to write.
#[derive(Clone, Copy, Debug, Default)]
pub struct Copied {
    pub files: usize,
    pub bytes: u64,
}

pub trait BackupTarget: Send {
    /// How a receipt names it.
    fn location(&self) -> String;
    /// Whether a backup takes the place of the one before it here.
    fn replaces(&self) -> bool;
    fn store(&mut self, image: &Image, go_on: &dyn Fn() -> Result<()>) -> Result<Copied>;
    /// Called after a failure. Succeeds only if nothing of this backup remains.
    fn take_back(&mut self) -> Result<()>;
}

impl Engine {
    /// Copies every commit so far to a directory that is new or empty.
    pub fn back_up(
        &self,
        path: &Path,
        go_on: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<(Backup, Copied)> {
        self.core.log.check_running()?;
        let data = &self.core.directory;
        self.back_up_to(&mut NewDirectory::create(&data.fs, path, Some(&data.root))?, go_on)
    }

    pub fn back_up_to(
        &self,
        target: &mut dyn BackupTarget,
        go_on: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<(Backup, Copied)> {
        let core = &*self.core;
        let backup = Backup { path: target.location(), taken_at: self.now() };
        // First, so that no purge can finish without knowing of a copy that is being made.
        core.change_backups(|backups| backups.add(backup.clone()))?;
        let go_on = || core.maintenance.check_running().and_then(|()| go_on());
        let copied = Image::capture(core, &backup)
            .and_then(|image| yielding(|| target.store(&image, &go_on)));
        // A list that names too many does no harm, so these may fail.
        let forget = |is_gone: &dyn Fn(&Backup) -> bool| {
            let _ = core.change_backups(|backups| backups.latest.retain(|other| !is_gone(other)));
        };
        if copied.is_ok() && target.replaces() {
            forget(&|other| other.path == backup.path && other.taken_at < backup.taken_at);
        } else if copied.is_err() && target.take_back().is_ok() {
            forget(&|other| *other == backup);
        }
        copied.map(|copied| (backup, copied))
    }

    /// Of a database that is open to be read: the same in two processes only if both see the same
    /// files and commits. Nobody can work it out without reading them.
    pub fn fingerprint(&self) -> u128 {
        let _one_at_a_time = self.core.manifest_lock.lock();
        let manifest = serde_json::to_vec(&self.core.current_manifest());
        xxh3_128(&manifest.expect("the manifest is plain data"))
    }
}

impl Backups {
    fn add(&mut self, backup: Backup) {
        self.lineage.get_or_insert_with(rand::random);
        self.latest.push(backup);
        let forgotten = self.latest.len().saturating_sub(REMEMBERED_MAX);
        self.older += self.latest.drain(..forgotten).len() as u64;
    }
}

impl Core {
    fn change_backups(&self, change: impl FnOnce(&mut Backups)) -> Result<()> {
        self.change_catalog(Vec::new(), |catalog| {
            change(&mut catalog.backups);
            Ok(())
        })
    }
}
