//! Reading the logs back, and telling what a crash tore from what is damaged.
//!
//! A crash tears only what was not yet synced. So an unreadable record is damage if its file's
//! start, a later record, a later log or the manifest says that it had been synced.

use std::collections::VecDeque;
use std::fmt;
use std::path::{Path, PathBuf};

use super::record::{PREFIX_BYTES, Record, START_BYTES, Start};
use super::tail::Tail;
use super::{FirstCommit, LogEnd, SealedFile};
use crate::directory::{self, Directory, FileId, FileKind};
use crate::error::{At, Error, Result};
use crate::time::SeqNo;

/// What the logs hold. Making it changes nothing.
#[derive(Default)]
pub(crate) struct Replay {
    /// The last commit.
    pub(super) last: SeqNo,
    /// Oldest first.
    files: Vec<Found>,
    /// Files that hold nothing, as when a crash came while one was being made.
    blank: Vec<FileId>,
    pub torn: Vec<TornEnd>,
    /// Damage that cost no commit.
    pub flaws: Vec<Error>,
}

/// The end of a log that cannot be told from a write that a crash cut short, and is left out.
#[derive(Debug)]
pub struct TornEnd {
    pub path: PathBuf,
    pub bytes: usize,
}

impl fmt::Display for TornEnd {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (path, bytes) = (self.path.display(), self.bytes);
        write!(f, "{path}: dropped the last {bytes} bytes, which a crash left unfinished")
    }
}

struct Found {
    file: SealedFile,
    start: Start,
    /// The records that are not known to be durable, then zeros for a torn end; and their offset.
    unsettled: (Vec<u8>, usize),
}

/// Where the zeros that fill a file begin.
fn end_of(file: &[u8]) -> usize {
    let mut rest = file;
    while let Some(shorter) = rest.strip_suffix(&[0; 256]) {
        rest = shorter;
    }
    rest.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)
}

fn lost(directory: &Directory, id: FileId) -> Error {
    Error::corrupt(&directory.path(FileKind::Log, id), "it is missing or cut short")
}

impl Replay {
    /// Calls `apply` with each commit after `flushed`. Fails if the logs stop short of `end`.
    pub fn run(
        directory: &Directory,
        (flushed, end): (SeqNo, LogEnd),
        mut apply: impl FnMut(&Record) -> Result<()>,
    ) -> Result<Self> {
        let mut replay = Self { last: flushed, ..Self::default() };
        for (_, id) in directory.list()?.into_iter().filter(|(kind, _)| *kind == FileKind::Log) {
            replay.file(directory, id, &mut apply)?;
        }
        let named = replay.files.iter().filter_map(|found| found.start.next);
        let newest = named.fold(end.file, Ord::max);
        if replay.files.last().map_or(LogEnd::BEFORE_ANY.file, |found| found.file.id) < newest {
            return Err(lost(directory, newest));
        } else if replay.last < end.seq {
            let problem = format!("commit {} is unreadable", replay.last.next().0);
            return Err(Error::corrupt(&directory.path(FileKind::Log, end.file), problem));
        }
        let emptied = replay.blank.iter().filter(|id| **id < newest);
        replay.flaws.extend(emptied.map(|id| lost(directory, *id)));
        Ok(replay)
    }

    /// Blames the log that should have come before the one at `path`.
    fn gap(&self, directory: &Directory, id: FileId, path: &Path) -> Error {
        let named = self.files.last().and_then(|found| found.start.next).filter(|next| *next < id);
        match named.or(self.blank.last().copied()) {
            Some(earlier) => lost(directory, earlier),
            None => {
                Error::corrupt(path, format!("commit {} is missing before it", self.last.next().0))
            }
        }
    }

    fn file(
        &mut self,
        directory: &Directory,
        id: FileId,
        mut apply: impl FnMut(&Record) -> Result<()>,
    ) -> Result<()> {
        let path = &directory.path(FileKind::Log, id);
        let bytes = &directory.fs.open(path).and_then(|file| file.read_all()).at(path)?;
        directory::check_version(bytes, path)?;
        let parsed = Start::parse(bytes);
        let start = parsed.unwrap_or(Start { synced: self.last, ..Start::default() });

        let (mut offset, mut previous, mut first) = (START_BYTES, start.synced, None);
        let mut unsynced = VecDeque::new();
        while let Some(record) = Record::parse(bytes, offset, SeqNo::MAX) {
            if record.seq > if record.body.is_empty() { self.last } else { self.last.next() } {
                return Err(self.gap(directory, id, path));
            } else if record.seq > self.last {
                // The file may have earlier commits, which are in segments by now.
                first.get_or_insert(FirstCommit::new(SeqNo::default(), record.timestamp));
                apply(&record).map_err(|error| error.in_file(path))?;
                self.last = record.seq;
            }
            while unsynced.pop_front_if(|(seq, _)| *seq <= record.synced).is_some() {}
            unsynced.push_back((record.seq, offset));
            (previous, offset) = (record.seq, offset + PREFIX_BYTES + record.body.len());
        }

        let end = end_of(bytes).max(offset);
        let seq_max = SeqNo(self.last.0.saturating_add(bytes.len() as u64));
        let later = (offset + 1..end).filter_map(|at| Record::parse(bytes, at, seq_max));
        let later = later.map(|record| (record.seq, record.synced));
        let later = later.reduce(|most, next| (most.0.max(next.0), most.1.max(next.1)));
        if parsed.is_none() && offset == START_BYTES && later.is_none() {
            self.blank.push(id);
            return Ok(());
        }
        let (later_seq, later_synced) = later.unwrap_or_default();
        let (is_short, lacks_commits) = (bytes.len() < start.size, self.last < start.synced);
        let was_synced = start.is_sealed || lacks_commits || later_synced > previous;
        let damage = if is_short {
            Some(Error::corrupt(path, "it is cut short"))
        } else if end > offset && was_synced {
            Some(Error::corrupt(path, format!("the record at byte {offset} is unreadable")))
        } else {
            self.torn.extend(
                (end > offset).then(|| TornEnd { path: path.clone(), bytes: end - offset }),
            );
            parsed.is_none().then(|| Error::corrupt(path, "its start is unreadable"))
        };
        if lacks_commits || is_short && !start.is_sealed || was_synced && later_seq > self.last {
            return Err(damage.unwrap_or_else(|| self.gap(directory, id, path)));
        }
        self.flaws.extend(damage);

        let from = unsynced.front().map_or(offset, |(_, offset)| *offset);
        let mut unsettled = Vec::new();
        if !start.is_sealed {
            unsettled.extend_from_slice(bytes.get(from..offset).unwrap_or_default());
            unsettled.resize(end - from, 0);
        }
        let file = SealedFile { id, last_seq: self.last, len: offset, first };
        let start = Start { size: bytes.len(), ..start };
        self.files.push(Found { file, start, unsettled: (unsettled, from) });
        Ok(())
    }

    /// Makes all that was replayed durable, starts a new file and seals the others. If that fails,
    /// it can be tried again.
    pub(super) fn resume(&self, directory: &Directory) -> Result<(Tail, VecDeque<SealedFile>)> {
        let overwrite = |found: &Found, offset: usize, bytes: &[u8]| {
            let path = directory.path(FileKind::Log, found.file.id);
            directory.fs.overwrite(&path, offset as u64, bytes).at(&path)
        };
        self.blank.iter().for_each(|id| directory.discard(FileKind::Log, *id));
        // A sync alone would not do. After one has failed, Linux keeps the pages that it could not
        // write in its cache, and takes them for written.
        for found in self.files.iter().filter(|found| !found.start.is_sealed) {
            overwrite(found, found.unsettled.1, &found.unsettled.0)?;
        }
        let tail = Tail::create(directory, self.last)?;
        for found in self.files.iter().filter(|found| found.start.next.is_none()) {
            let (synced, next) = (found.file.last_seq, Some(tail.id));
            overwrite(found, 0, &Start { synced, next, is_sealed: true, ..found.start }.encode())?;
        }
        Ok((tail, self.files.iter().map(|found| found.file).collect()))
    }
}
