//! What tombstones hide, kept through the grace period in files that no ordinary read looks into.
//!
//! A rewrite keeps one version of each cell. Of those that lose, history takes what `UNDELETE`
//! needs to tell which statement hid which value:
//!
//! ```text
//! versions of one cell, newest first      goes to
//!   row deleted @ 6                       the segment
//!   'c' @ 5                               history, with the time of the delete @ 6
//!   NULL @ 4                              history, for what it may hide outside the rewrite
//!   'b' @ 3                               history, as its key alone: the NULL hid a live value
//!   'a' @ 2                               nowhere: it was overwritten
//! ```

mod archive;
mod reader;
mod sweep;
mod trace;
mod trim;
mod undelete;
mod writer;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::archive::{Archive, Archived};
pub use self::undelete::{Restored, Undo};
use crate::cell::Cause;
use crate::chunk_file::{ChunkReader, Extent, UnlistedFile};
use crate::codec::{Decoded, Encode, Reader};
use crate::directory::{Directory, FileId, FileKind};
use crate::error::{Malformed, Result};
use crate::key::KeyRange;
use crate::schema::TableOptions;
use crate::time::{ServerTime, Timestamp};

/// What the manifest says of a table's history.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct HistoryListing {
    pub files: Vec<HistoryEntry>,
    /// No delete from this time or before is undone, even if grace is raised: part of what it hid
    /// may be gone, and an older value would come back in its place.
    pub forgotten_through: ServerTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HistoryEntry {
    pub id: FileId,
    pub size_bytes: u64,
    pub first_hidden_at: ServerTime,
    pub last_hidden_at: ServerTime,
    /// Of its tombstones and spans.
    pub max_timestamp: Timestamp,
}

/// A table's history at one moment. Its files stay readable after they are removed.
#[derive(Clone, Default)]
pub(crate) struct History {
    pub files: Vec<Arc<HistoryFile>>,
    pub forgotten_through: ServerTime,
}

pub(crate) struct HistoryFile {
    pub entry: HistoryEntry,
    pub file: ChunkReader,
}

/// A history file that the manifest does not list yet.
pub(crate) struct NewHistory {
    pub file: UnlistedFile,
    pub history: Arc<HistoryFile>,
}

impl History {
    pub fn open(directory: &Directory, listing: &HistoryListing) -> Result<Self> {
        let files = listing.files.iter().map(|entry| HistoryFile::open(directory, *entry));
        let forgotten_through = listing.forgotten_through;
        Ok(Self { files: files.collect::<Result<_>>()?, forgotten_through })
    }

    pub fn entries(&self) -> impl Iterator<Item = HistoryEntry> {
        self.files.iter().map(|file| file.entry)
    }

    pub fn listing(&self) -> HistoryListing {
        let forgotten_through = self.forgotten_through;
        HistoryListing { files: self.entries().collect(), forgotten_through }
    }
}

impl HistoryFile {
    pub fn open(directory: &Directory, entry: HistoryEntry) -> Result<Arc<Self>> {
        let file = ChunkReader::open_unread(directory, FileKind::History, entry.id)?;
        Ok(Arc::new(Self { entry, file }))
    }
}

/// What was hidden at or before this time need not be kept.
fn horizon(options: &TableOptions, now: ServerTime) -> ServerTime {
    if options.undelete { options.grace_horizon(now) } else { ServerTime::NEVER }
}

/// The last delete that cannot be undone once what was hidden through `at` is let go. A table that
/// keeps nothing also lets go of what tells later deletes from earlier ones.
fn forgotten_through(at: ServerTime, horizon: ServerTime, now: ServerTime) -> ServerTime {
    if horizon == ServerTime::NEVER { now } else { at.min(horizon) }
}

/// The two series of records in a file, each in key order.
#[derive(Clone, Copy, PartialEq)]
enum Series {
    Values,
    /// With the values that had expired before they were hidden, as their times alone.
    Tombstones,
}

impl Series {
    const ALL: [Self; 2] = [Self::Values, Self::Tombstones];
}

#[derive(Default, Serialize, Deserialize)]
struct Footer {
    rows: [Vec<Chunk>; Series::ALL.len()],
    spans: Vec<Chunk>,
}

#[derive(Serialize, Deserialize)]
struct Chunk {
    /// The keys that it concerns.
    range: KeyRange,
    extent: Extent,
}

/// The statement that hid something. Grace runs from `at`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Stamp {
    at: ServerTime,
    cause: Cause,
}

/// Cells of one row that one statement hid. `row` is empty if all were overwritten since.
struct Record<'a> {
    key: &'a [u8],
    stamp: Stamp,
    row: &'a [u8],
}

impl<'a> Record<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_bytes(self.key);
        out.extend_from_slice(&self.stamp.at.0.to_le_bytes());
        out.push(self.stamp.cause as u8);
        out.put_bytes(self.row);
    }

    fn decode(reader: &mut Reader<'a>) -> Decoded<Self> {
        let (key, at) = (reader.bytes()?, ServerTime(i64::from_le_bytes(reader.array()?)));
        let cause = *Cause::ALL.get(usize::from(reader.byte()?)).ok_or(Malformed)?;
        Ok(Self { key, stamp: Stamp { at, cause }, row: reader.bytes()? })
    }

    fn all_in(bytes: &'a [u8]) -> impl Iterator<Item = Decoded<Self>> {
        let mut reader = Reader(bytes);
        std::iter::from_fn(move || (!reader.is_empty()).then(|| Self::decode(&mut reader)))
    }
}
