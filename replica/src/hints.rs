//! Commits kept for a member that missed them, in files named `<member>-<number>.hints`.
//!
//! ```text
//! "BARROWHN" | version: u32 | batches, each: length: u32 | CRC-32: u32 | commits
//! ```
//!
//! Hints only hasten what a repair would do, so one that cannot be written or read is let go.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use barrow_engine::Engine;
use barrow_engine::fs::{Fs, OsFs, WriteFile};
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::message::NodeId;
use crate::receive::Commit;

const HEADER: &[u8] = b"BARROWHN\x01\0\0\0";
const FILE_BYTES: u64 = 8 << 20;
/// For each member.
const HINT_BYTES_MAX: u64 = 1 << 30;

pub(crate) struct Hints {
    fs: Arc<dyn Fs>,
    directory: PathBuf,
    member: NodeId,
    /// Taken before `sizes`.
    open: Mutex<Option<(u64, Box<dyn WriteFile>)>>,
    /// By the number of each file, its commits and its bytes.
    sizes: Mutex<BTreeMap<u64, (u64, u64)>>,
    pub replaying: tokio::sync::Mutex<()>,
}

fn list(fs: &dyn Fs, directory: &Path) -> Vec<(NodeId, u64, PathBuf)> {
    let parse = |name: String| {
        let (member, number) = name.strip_suffix(".hints")?.split_once('-')?;
        Some((member.parse().ok()?, number.parse().ok()?, directory.join(&name)))
    };
    fs.list(directory).unwrap_or_default().into_iter().filter_map(parse).collect()
}

/// Returns the commits up to any damage, and how many bytes there are from that on.
fn decode(file: &[u8]) -> (Vec<Commit>, usize) {
    let Some(mut rest) = file.strip_prefix(HEADER) else { return (Vec::new(), file.len()) };
    let next_batch = || {
        let (len, after) = rest.split_first_chunk()?;
        let (checksum, after) = after.split_first_chunk()?;
        let (batch, after) = after.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        (crc32fast::hash(batch) == u32::from_le_bytes(*checksum)).then_some(())?;
        postcard::from_bytes::<Vec<Commit>>(batch).ok().inspect(|_| rest = after)
    };
    (std::iter::from_fn(next_batch).flatten().collect(), rest.len())
}

/// Says what is wrong with each file of hints in a data directory.
pub fn verify_hints(directory: &Path) -> Vec<String> {
    let fs = &OsFs;
    let check = |(_, _, path): (_, _, PathBuf)| match fs
        .open(&path)
        .and_then(|file| file.read_all())
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => Some(format!("could not access {}: {error}", path.display())),
        Ok(file) => Some(decode(&file).1).filter(|lost| *lost > 0).map(|lost| damaged(&path, lost)),
    };
    list(fs, directory).into_iter().filter_map(check).collect()
}

fn damaged(path: &Path, bytes: usize) -> String {
    format!(
        "{}: the last {bytes} bytes of hints are unreadable; a repair makes up for them",
        path.display()
    )
}

pub(crate) fn remove_all_but(engine: &Engine, is_member: impl Fn(NodeId) -> bool) {
    let (fs, directory) = engine.location();
    for (_, _, path) in
        list(&**fs, directory).into_iter().filter(|(member, ..)| !is_member(*member))
    {
        if let Err(error) = fs.remove(&path) {
            tracing::warn!("could not remove {}: {error}", path.display());
        }
    }
}

impl Hints {
    pub fn open(engine: &Engine, member: NodeId) -> Self {
        let (fs, directory) = engine.location();
        let (open, sizes, replaying) = Default::default();
        let hints =
            Self { fs: fs.clone(), directory: directory.into(), member, open, sizes, replaying };
        for (_, number, path) in list(&**fs, directory).into_iter().filter(|(of, ..)| *of == member)
        {
            let bytes = fs.open(&path).and_then(|file| file.size()).unwrap_or(0);
            hints.sizes.lock().insert(number, (hints.read(number).len() as u64, bytes));
        }
        hints
    }

    fn path(&self, number: u64) -> PathBuf {
        self.directory.join(format!("{}-{number}.hints", self.member))
    }

    /// How many commits there are, and their bytes.
    pub fn pending(&self) -> (u64, u64) {
        self.sizes.lock().values().fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1))
    }

    pub fn append(&self, commits: &[Arc<Commit>]) {
        let batch = postcard::to_stdvec(commits).expect("commits are plain data");
        if self.pending().1 + batch.len() as u64 <= HINT_BYTES_MAX
            && let Err(error) = self.write(commits.len() as u64, &batch)
        {
            tracing::warn!("could not keep hints in {}: {error}", self.directory.display());
        }
    }

    /// After a failure the file is left as it is, and the next batch begins another.
    fn write(&self, commits: u64, batch: &[u8]) -> io::Result<()> {
        let mut open = self.open.lock();
        let (number, file) = open.take().map_or_else(|| self.create(), Ok)?;
        let (len, checksum) = (batch.len() as u32, crc32fast::hash(batch));
        let framed = [&len.to_le_bytes(), &checksum.to_le_bytes(), batch].concat();
        file.append(&framed).and_then(|()| file.sync())?;
        let mut sizes = self.sizes.lock();
        let size = sizes.entry(number).or_default();
        *size = (size.0 + commits, size.1 + framed.len() as u64);
        *open = (size.1 < FILE_BYTES).then_some((number, file));
        Ok(())
    }

    fn create(&self) -> io::Result<(u64, Box<dyn WriteFile>)> {
        let number = self.sizes.lock().last_key_value().map_or(0, |(last, _)| last + 1);
        let file = self.fs.create(&self.path(number))?;
        self.sizes.lock().insert(number, (0, HEADER.len() as u64));
        file.append(HEADER).and_then(|()| self.fs.sync_dir(&self.directory))?;
        Ok((number, file))
    }

    /// Returns the files, oldest first, to none of which anything more is added.
    pub fn seal(&self) -> Vec<u64> {
        let mut open = self.open.lock();
        *open = None;
        self.sizes.lock().keys().copied().collect()
    }

    pub fn read(&self, number: u64) -> Vec<Commit> {
        let path = self.path(number);
        let file = self.fs.open(&path).and_then(|file| file.read_all());
        let file =
            file.inspect_err(|error| tracing::warn!("could not read {}: {error}", path.display()));
        let (commits, lost) = decode(&file.unwrap_or_default());
        if lost > 0 {
            tracing::warn!("{}", damaged(&path, lost));
        }
        commits
    }

    /// Durably, since `PURGE` promises that no file holds what it erased.
    pub fn remove(&self, number: u64) -> Result<()> {
        match self.fs.remove(&self.path(number)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => self.fs.sync_dir(&self.directory),
        }
        .map_err(Error::failed)?;
        self.sizes.lock().remove(&number);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Messages share these types, and may change; data directories hold this layout for good.
    #[test]
    fn the_layout_of_format_1_is_read() {
        let batch = [1, 0xAC, 0x02, 5, 7, 18, 2, 0xCA, 0xFE];
        let checksum = crc32fast::hash(&batch).to_le_bytes();
        let file = [b"BARROWHN\x01\0\0\0\x09\0\0\0".as_slice(), &checksum, &batch].concat();
        let (commits, lost) = decode(&file);
        let [Commit { label, mutations }] = &commits[..] else { panic!("{lost} bytes are lost") };
        assert_eq!((label.number, label.round, label.revision), (300, 5, 7));
        assert_eq!((label.last_timestamp.0, &mutations[..]), (9, &[0xCA, 0xFE][..]));
    }
}
