//! The files of a database at one commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Backup;
use crate::directory::{Directory, FileId, FileKind};
use crate::engine::Core;
use crate::error::{At, Result};
use crate::fs::{FixedFs, ReadFile};
use crate::log::{self, LogEnd, Replay};
use crate::manifest::{self, Manifest};
use crate::verify;

/// Put in a directory under their names, its files are a database.
pub struct Image {
    pub(super) directory: Arc<Directory>,
    pub(super) manifest: Manifest,
}

impl Image {
    pub(super) fn capture(core: &Core, backup: &Backup) -> Result<Self> {
        let mut files = BTreeMap::<_, Arc<dyn ReadFile>>::new();
        // No commit can become a segment meanwhile, so all that are in one are in a sealed log too.
        let files_stay = core.manifest_lock.lock();
        core.reserve.lend(|| core.log.roll(0))?;
        let (sealed, mut manifest) = (core.log.sealed_files(), core.current_manifest());
        let logs = sealed.iter().map(|(id, _)| (FileKind::Log, *id));
        let stored = manifest.tables.iter().flat_map(|table| {
            let segments = table.segments.iter().map(|entry| (FileKind::Segment, entry.id));
            segments.chain(table.history.files.iter().map(|entry| (FileKind::History, entry.id)))
        });
        for (kind, id) in logs.chain(stored) {
            let path = core.directory.path(kind, id);
            files.insert(kind.file_name(id), core.directory.fs.open(&path).at(&path)?.into());
        }
        drop(files_stay);

        // The copy's last log and its manifest are its own, and are made in memory.
        let seq = sealed.iter().map(|(_, last)| *last).fold(manifest.flushed, Ord::max);
        let file = FileId(manifest.next_file_id);
        (manifest.log_end, manifest.next_file_id) = (LogEnd { file, seq }, file.0 + 1);
        files.insert(FileKind::Log.file_name(file), Arc::new(log::ending_at(seq)));
        manifest.backups.latest.retain(|other| other != backup);
        manifest.backups.copied_at = Some(backup.taken_at);
        manifest.membership = manifest.membership.map(|membership| membership.of_copy());
        files.insert(manifest::NAME.into(), Arc::new(manifest.encode()));
        Ok(Self {
            directory: Directory::new(Arc::new(FixedFs(files)), &core.directory.root),
            manifest,
        })
    }

    /// A number that a database shares with its backups, and with what is restored from them.
    pub fn lineage(&self) -> Option<u64> {
        self.manifest.backups.lineage
    }

    pub fn files(&self) -> Result<BTreeMap<String, Arc<dyn ReadFile>>> {
        let Directory { fs, root, .. } = &*self.directory;
        let open = |name: String| {
            let path = root.join(&name);
            Ok((name, fs.open(&path).at(&path)?.into()))
        };
        fs.list(root).at(root)?.into_iter().map(open).collect()
    }

    /// Checks the logs, and the other files whose names are wanted, as `verify` does.
    pub fn check(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let is_wanted = |kind: FileKind, id: FileId| is_wanted(&kind.file_name(id));
        let mut wanted = self.manifest.clone();
        for table in &mut wanted.tables {
            table.segments.retain(|entry| is_wanted(FileKind::Segment, entry.id));
            table.history.files.retain(|entry| is_wanted(FileKind::History, entry.id));
        }
        let verified = verify::check_files(&self.directory, &wanted, go_on)?;
        verified.problems.into_iter().next().map_or(Ok(()), Err)?;
        Replay::run(&self.directory, self.manifest.logs(), |_| Ok(())).map(drop)
    }
}
