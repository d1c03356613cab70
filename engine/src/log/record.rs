//! The bytes of a log file: its start, and then records.
//!
//! ```text
//! start:  header | size: u64 | synced seq: u64 | next log: u64 | sealed: u8 | CRC-32: u32
//! record: CRC-32: u32 | length of the body: u32 | seq: u64 | synced seq: u64 | timestamp: i64 | body
//! ```
//!
//! A record's checksum starts from its offset, so that a record inside someone's blob is not taken
//! for a real one. A record without a body repeats the last seq, and only tells of a sync.

use crate::codec::Reader;
use crate::directory::{FileId, FileKind, HEADER_BYTES};
use crate::time::{SeqNo, Timestamp};

pub(crate) const START_BYTES: usize = HEADER_BYTES + 29;
pub(crate) const PREFIX_BYTES: usize = 32;

/// What tells damage from a crash, since no end of a file can tell of its own loss. It is rewritten
/// in place, and says only what was durable before.
#[derive(Clone, Copy, Default)]
pub(super) struct Start {
    /// The file is at least this long.
    pub size: usize,
    /// This file and those before it have every commit through this one.
    pub synced: SeqNo,
    pub next: Option<FileId>,
    /// Whether `synced` is its last commit, with only zeros after that.
    pub is_sealed: bool,
}

impl Start {
    pub fn encode(self) -> Vec<u8> {
        let words = [self.size as u64, self.synced.0, self.next.map_or(0, |id| id.0)];
        let fields =
            [words.map(u64::to_le_bytes).as_flattened(), &[self.is_sealed.into()]].concat();
        [&FileKind::Log.header(), &fields, &crc32fast::hash(&fields).to_le_bytes()[..]].concat()
    }

    pub fn parse(file: &[u8]) -> Option<Self> {
        let rest = file.get(..START_BYTES)?.strip_prefix(&*FileKind::Log.header())?;
        let (fields, checksum) = rest.split_last_chunk()?;
        let mut reader = Reader(fields);
        let mut word = || reader.array().ok().map(u64::from_le_bytes);
        let (size, synced, next) = (word()? as usize, SeqNo(word()?), word()?);
        let (next, is_sealed) = ((next > 0).then_some(FileId(next)), reader.byte().ok()? == 1);
        (crc32fast::hash(fields) == u32::from_le_bytes(*checksum)).then_some(Self {
            size,
            synced,
            next,
            is_sealed,
        })
    }
}

pub(crate) struct Record<'a> {
    pub seq: SeqNo,
    /// The last commit that was durable when this was written.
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
pub(super) fn frame(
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

impl<'a> Record<'a> {
    /// The record at `offset`, if there is a whole one with a seq of at most `seq_max`.
    pub(super) fn parse(file: &'a [u8], offset: usize, seq_max: SeqNo) -> Option<Self> {
        let mut reader = Reader(file.get(offset..)?);
        let stored_checksum = u32::from_le_bytes(reader.array().ok()?);
        let checked = reader.0;
        let body_len = u32::from_le_bytes(reader.array().ok()?) as usize;
        let seq = SeqNo(u64::from_le_bytes(reader.array().ok()?));
        let synced = SeqNo(u64::from_le_bytes(reader.array().ok()?));
        let timestamp = Timestamp(i64::from_le_bytes(reader.array().ok()?));
        let body = reader.take(body_len).ok()?;
        let is_whole = synced <= seq
            && (SeqNo::FIRST..=seq_max).contains(&seq)
            && checksum(offset, &checked[..PREFIX_BYTES - 4 + body_len]) == stored_checksum;
        is_whole.then_some(Self { seq, synced, timestamp, body })
    }
}
