//! The log file that takes new records.

use std::path::PathBuf;
use std::sync::Arc;

use super::record::{self, PREFIX_BYTES, START_BYTES, Start};
use super::{FirstCommit, SealedFile};
use crate::directory::{Directory, FileId, FileKind};
use crate::error::{At, Result};
use crate::fs::LogFile;
use crate::time::{SeqNo, Timestamp};

const GROWTH_BYTES_MIN: usize = 16 << 10;
const GROWTH_BYTES_MAX: usize = 1 << 20;

pub(super) struct Tail {
    pub id: FileId,
    pub path: PathBuf,
    pub file: Arc<dyn LogFile>,
    /// Where the records end.
    pub len: usize,
    /// With the zeros after them.
    pub size: usize,
    pub first: Option<FirstCommit>,
    /// The last commit that the file says is durable.
    told_synced: SeqNo,
    /// The size that the file says is durable.
    pub told_size: usize,
}

impl Tail {
    /// All commits through `last` must be durable: the new file says so.
    pub fn create(directory: &Directory, last: SeqNo) -> Result<Self> {
        let id = directory.new_file_id();
        let path = directory.path(FileKind::Log, id);
        let file = directory.fs.create_log(&path).at(&path)?.into();
        let mut tail =
            Self { id, path, file, len: 0, size: 0, first: None, told_synced: last, told_size: 0 };
        let begun = tail.begin(directory, last);
        begun.map(|()| tail).inspect_err(|_| directory.discard(FileKind::Log, id))
    }

    fn begin(&mut self, directory: &Directory, last: SeqNo) -> Result<()> {
        self.make_room(directory, START_BYTES)?;
        self.file.append(&Start { synced: last, ..Start::default() }.encode()).at(&self.path)?;
        self.len = START_BYTES;
        directory.synced(self.file.sync(), &self.path)?;
        // Without this, a crash could lose the file's name and every commit in it.
        directory.sync()?;
        self.tell_size(self.size, last)
    }

    pub fn is_empty(&self) -> bool {
        self.len == START_BYTES
    }

    /// If this fails, the log is as good as before.
    #[inline]
    pub fn make_room(&mut self, directory: &Directory, bytes: usize) -> Result<()> {
        if self.len + bytes <= self.size { Ok(()) } else { self.grow(directory, self.len + bytes) }
    }

    #[cold]
    fn grow(&mut self, directory: &Directory, needed: usize) -> Result<()> {
        // On a disk that is nearly full, zeros must not take the room that a `DROP` needs.
        let spare = (directory.free_bytes() / 8).min(GROWTH_BYTES_MAX as u64) as usize;
        let size = needed.max(self.size + self.size.min(spare)).next_multiple_of(GROWTH_BYTES_MIN);
        self.file.grow(size).at(&self.path)?;
        self.size = size;
        Ok(())
    }

    /// There must be room.
    #[inline]
    pub fn append(
        &mut self,
        record: &mut [u8],
        seq: SeqNo,
        synced: SeqNo,
        timestamp: Timestamp,
    ) -> Result<()> {
        record::frame(record, self.len, seq, synced, timestamp);
        self.file.append(record).at(&self.path)?;
        (self.len, self.told_synced) = (self.len + record.len(), synced);
        Ok(())
    }

    /// Commits that came during a sync do not know of it. Without this, damage to that group
    /// would pass for a torn end of the next.
    pub fn tell_synced(&mut self, directory: &Directory, last: SeqNo, synced: SeqNo) -> Result<()> {
        if self.told_synced == synced || self.make_room(directory, PREFIX_BYTES).is_err() {
            return Ok(());
        }
        self.append(&mut [0; PREFIX_BYTES], last, synced, Timestamp::MIN)
    }

    /// For after a sync. The next makes it durable, so a file that is cut short can pass only for
    /// one that has lost its last commit group.
    pub fn tell_size(&mut self, size: usize, synced: SeqNo) -> Result<()> {
        self.told_size = size;
        self.file.replace_start(&Start { size, synced, ..Start::default() }.encode()).at(&self.path)
    }

    /// All of the file must be durable, and so must `next`.
    pub fn seal(&self, last_seq: SeqNo, next: Option<FileId>) -> Result<()> {
        let start = Start { size: self.size, synced: last_seq, next, is_sealed: true };
        self.file.replace_start(&start.encode()).at(&self.path)
    }

    pub fn as_sealed(&self, last_seq: SeqNo) -> SealedFile {
        SealedFile { id: self.id, last_seq, len: self.len, first: self.first }
    }
}
