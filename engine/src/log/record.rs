//! The framing of log records, and replay.
//!
//! ```text
//! CRC-32: u32 | length of the body: u32 | seq: u64 | last synced seq: u64 | timestamp: i64 | body
//! ```
//!
//! The checksum starts from the record's offset, so that a record inside someone's blob is not
//! taken for a real one. A record without a body repeats the last seq; one opens each file.

use std::path::{Path, PathBuf};

use crate::codec::Reader;
use crate::directory::{FileKind, HEADER_BYTES};
use crate::error::{Error, Result};
use crate::time::{SeqNo, Timestamp};

pub(crate) const PREFIX_BYTES: usize = 32;

pub(crate) struct Record<'a> {
    pub seq: SeqNo,
    pub synced: SeqNo,
    /// The last default timestamp given out.
    pub timestamp: Timestamp,
    pub body: &'a [u8],
}

fn checksum(offset: usize, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(offset as u32);
    hasher.update(bytes);
    hasher.finalize()
}

/// Fills in the first [`PREFIX_BYTES`] of a record that will be appended at `offset`.
pub(super) fn seal(
    record: &mut [u8],
    offset: usize,
    seq: SeqNo,
    synced: SeqNo,
    timestamp: Timestamp,
) {
    let body_len = (record.len() - PREFIX_BYTES) as u32;
    record[4..8].copy_from_slice(&body_len.to_le_bytes());
    record[8..16].copy_from_slice(&seq.0.to_le_bytes());
    record[16..24].copy_from_slice(&synced.0.to_le_bytes());
    record[24..32].copy_from_slice(&timestamp.0.to_le_bytes());
    let checksum = checksum(offset, &record[4..]);
    record[..4].copy_from_slice(&checksum.to_le_bytes());
}

/// The record at `offset`, if there is a whole one with a seq of at most `seq_max`.
fn parse(file: &[u8], offset: usize, seq_max: u64) -> Option<Record<'_>> {
    let mut reader = Reader(file.get(offset..)?);
    let stored_checksum = u32::from_le_bytes(reader.array().ok()?);
    let checked = reader.0;
    let body_len = u32::from_le_bytes(reader.array().ok()?) as usize;
    let seq = SeqNo(u64::from_le_bytes(reader.array().ok()?));
    let synced = SeqNo(u64::from_le_bytes(reader.array().ok()?));
    let timestamp = Timestamp(i64::from_le_bytes(reader.array().ok()?));
    let body = reader.take(body_len).ok()?;
    let is_whole = synced <= seq
        && (1..=seq_max).contains(&seq.0)
        && checksum(offset, &checked[..PREFIX_BYTES - 4 + body_len]) == stored_checksum;
    is_whole.then_some(Record { seq, synced, timestamp, body })
}

/// A pass over the log files, oldest first.
pub(super) struct Replay {
    /// The last commit so far.
    pub last: SeqNo,
    /// Where the file before stopped being readable, if it did.
    torn: Option<(PathBuf, usize)>,
}

fn unreadable(path: &Path, offset: usize) -> Error {
    Error::corrupt(path, format!("the record at byte {offset} is unreadable"))
}

/// Where the zeros that fill a file begin.
fn end_of(file: &[u8]) -> usize {
    file.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)
}

/// Those beyond an unreadable one at `offset`, which comes after commit `last` or one before that.
fn records_after(file: &[u8], offset: usize, last: SeqNo) -> impl Iterator<Item = Record<'_>> {
    let seq_max = last.0 + file.len() as u64;
    (offset + 1..end_of(file)).filter_map(move |later| parse(file, later, seq_max))
}

/// Also finds the damage that replay passes over, since no commit that it needs is lost by it.
/// No commit in the file comes after `last`, unless it is damaged.
pub(super) fn check(file: &[u8], path: &Path, last: SeqNo) -> Result<()> {
    let (mut offset, mut previous, mut is_closed) = (HEADER_BYTES, SeqNo::default(), false);
    while let Some(record) = parse(file, offset, u64::MAX) {
        (previous, is_closed) = (record.seq, record.body.is_empty() && offset > HEADER_BYTES);
        offset += PREFIX_BYTES + record.body.len();
    }
    let tells_of_sync = |later: Record| later.body.is_empty() || later.synced > previous;
    let is_damaged =
        is_closed && end_of(file) > offset || records_after(file, offset, last).any(tells_of_sync);
    if is_damaged { Err(unreadable(path, offset)) } else { Ok(()) }
}

impl Replay {
    pub fn after(last: SeqNo) -> Self {
        Self { last, torn: None }
    }

    /// What to blame if commits turn out to be missing.
    pub fn damage(&self) -> Option<Error> {
        self.torn.as_ref().map(|(path, offset)| unreadable(path, *offset))
    }

    /// Calls `apply` with each new commit in a file. Returns the size of a torn end.
    pub fn file(
        &mut self,
        file: &[u8],
        path: &Path,
        mut apply: impl FnMut(&Record) -> Result<()>,
    ) -> Result<usize> {
        let mut offset = HEADER_BYTES;
        if parse(file, offset, u64::MAX).is_some() {
            FileKind::Log.check_header(file, path)?;
        }
        while let Some(record) = parse(file, offset, u64::MAX) {
            let expected = if record.body.is_empty() { self.last } else { self.last.next() };
            if record.seq > expected {
                let missing = format!("commit {} is missing before it", self.last.next().0);
                return Err(self.damage().unwrap_or_else(|| Error::corrupt(path, missing)));
            }
            if record.seq > self.last {
                apply(&record).map_err(|error| error.in_file(path))?;
                self.last = record.seq;
            }
            offset += PREFIX_BYTES + record.body.len();
        }

        // A crash tears only what was not yet synced. If a later record says otherwise, this is
        // damage.
        let end = end_of(file);
        if records_after(file, offset, self.last).any(|record| record.synced > self.last) {
            return Err(unreadable(path, offset));
        }
        self.torn = (end > offset || offset == HEADER_BYTES).then(|| (path.to_owned(), offset));
        Ok(end.saturating_sub(offset))
    }
}
