//! The manifest: the one file that says which others make up the database.
//!
//! ```text
//! header | JSON | CRC-32 of the JSON: u32
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::backup::Backups;
use crate::catalog::{Account, DEFAULT_KEYSPACE};
use crate::directory::{Directory, FileId, FileKind, HEADER_BYTES};
use crate::error::{At, Error, Result};
use crate::history::HistoryListing;
use crate::log::LogEnd;
use crate::replication::Membership;
use crate::schema::{Schema, TableId, TableName, TableOptions};
use crate::segment::SegmentEntry;
use crate::time::{SeqNo, Timestamp};
use crate::types::UserType;
use crate::view::View;

pub(crate) const NAME: &str = "MANIFEST";
pub(crate) const DRAFT_NAME: &str = "MANIFEST.new";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Every commit through this one is in segments.
    pub flushed: SeqNo,
    pub log_end: LogEnd,
    pub last_timestamp: Timestamp,
    pub next_file_id: u64,
    pub next_table_id: u64,
    pub revision: u64,
    pub membership: Option<Membership>,
    pub keyspaces: BTreeSet<String>,
    pub types: Vec<Arc<UserType>>,
    pub roles: BTreeMap<String, Account>,
    pub tables: Vec<TableEntry>,
    pub backups: Backups,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TableEntry {
    pub id: TableId,
    pub name: TableName,
    pub schema: Arc<Schema>,
    pub view: Option<View>,
    pub options: Arc<TableOptions>,
    /// Replaying this table's commits up to here could bring back what was purged since.
    pub flushed: SeqNo,
    pub segments: Vec<SegmentEntry>,
    pub history: HistoryListing,
}

impl Manifest {
    /// That of a new database.
    pub fn empty() -> Self {
        Self {
            // The log takes a seq of zero for blank space.
            flushed: SeqNo::FIRST,
            log_end: LogEnd::BEFORE_ANY,
            last_timestamp: Timestamp(0),
            next_file_id: 1,
            next_table_id: 1,
            revision: 0,
            membership: None,
            keyspaces: [DEFAULT_KEYSPACE.to_owned()].into(),
            types: Vec::new(),
            roles: BTreeMap::new(),
            tables: Vec::new(),
            backups: Backups::default(),
        }
    }

    pub fn read(directory: &Directory) -> Result<Option<Self>> {
        let path = directory.root.join(NAME);
        let bytes = match directory.fs.open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                // The manifest is written before any other file.
                let is_new = directory.list()?.is_empty();
                return is_new
                    .then_some(None)
                    .ok_or_else(|| Error::corrupt(&path, "it is missing"));
            }
            file => file.and_then(|file| file.read_all()).at(&path)?,
        };
        FileKind::Manifest.check_header(&bytes, &path)?;
        let checked = bytes[HEADER_BYTES..]
            .split_last_chunk()
            .filter(|(json, checksum)| crc32fast::hash(json) == u32::from_le_bytes(**checksum));
        let (json, _) = checked.ok_or_else(|| Error::corrupt(&path, "its checksum is wrong"))?;
        serde_json::from_slice(json).map_err(|error| Error::corrupt(&path, error))
    }

    /// The commit after which the logs are needed, and how far they must go.
    pub fn logs(&self) -> (SeqNo, LogEnd) {
        (self.flushed, self.log_end)
    }

    pub fn files(&self) -> BTreeSet<FileId> {
        let segments =
            self.tables.iter().flat_map(|table| &table.segments).map(|segment| segment.id);
        segments
            .chain(self.tables.iter().flat_map(|table| &table.history.files).map(|file| file.id))
            .collect()
    }

    pub fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("the manifest is plain data");
        [&FileKind::Manifest.header(), &json, &crc32fast::hash(&json).to_le_bytes()[..]].concat()
    }

    /// Changes nothing that an open would see. Returns its size.
    pub fn write_draft(&self, directory: &Directory) -> Result<usize> {
        let (bytes, path) = (self.encode(), directory.root.join(DRAFT_NAME));
        let file = directory.fs.create(&path).at(&path)?;
        (file.append(&bytes).at(&path))
            .and_then(|()| directory.synced(file.sync(), &path))
            .inspect_err(|_| drop(directory.remove(&path)))?;
        // The names of the files that it lists must be durable before it is.
        directory.sync().map(|()| bytes.len())
    }

    /// Makes it the first manifest of a directory.
    pub fn found(&self, directory: &Directory) -> Result<()> {
        directory.sync_parents()?;
        self.write_draft(directory)?;
        Self::publish_draft(directory)
    }

    /// The atomic switch. If this fails, either manifest may be the one that survives, and so
    /// writes stop.
    pub fn publish_draft(directory: &Directory) -> Result<()> {
        let path = directory.root.join(NAME);
        let renamed = directory.fs.rename(&directory.root.join(DRAFT_NAME), &path).at(&path);
        renamed.map_err(|error| directory.stop(error))?;
        directory.sync()
    }
}
