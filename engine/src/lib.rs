//! Barrow's storage engine: wide-column tables in a log-structured store, with scans that count
//! the tombstones they pass. It knows nothing of SQL or the network.
//!
//! A [`Write`] goes to the log and a memtable, and from there to columnar segments. A [`Scan`] of
//! a [`Snapshot`] merges them into Arrow arrays. `docs/architecture.md` follows both.

mod adopt;
mod allowance;
mod array_builder;
mod arrays;
mod background;
mod backup;
mod bounds;
mod byte_list;
mod cache;
mod catalog;
mod cell;
mod changes;
mod chunk_file;
mod claims;
mod codec;
mod column_load;
mod commit;
mod compaction;
mod define;
mod definitions;
mod directory;
mod engine;
mod error;
mod frozen;
pub mod fs;
mod history;
mod holders;
mod inspect;
mod key;
mod key_bytes;
mod key_part;
mod load;
mod log;
mod manifest;
mod memtable;
mod mutation;
mod options;
mod parallel;
mod reconcile;
mod recovery;
pub mod replication;
mod reserve;
mod row;
mod scalar;
mod scan;
mod schema;
mod segment;
mod snapshot;
mod sorter;
mod sources;
mod span;
mod stored;
mod switch;
mod table;
mod tally;
mod time;
mod transaction;
mod types;
mod vectorized;
mod verify;
mod view;
mod write;

pub use adopt::Fill;
pub use allowance::{Allowance, Reservation};
pub use array_builder::ArrayBuilder;
pub use background::yield_to_requests;
pub use backup::{Backup, BackupTarget, Backups, Copied, Image, restore};
pub use bounds::Bounds;
pub use catalog::{Access, Account, Catalog, DEFAULT_KEYSPACE};
pub use cell::{Cause, Cell, Cells, Deletion, Kind, Life, cells_of};
pub use claims::TransactionId;
pub use column_load::ColumnLoad;
pub use compaction::{Erased, Outcome, PurgeBlocker, Reason};
pub use define::Definer;
pub use definitions::{Definition, Definitions};
pub use directory::FileId;
pub use engine::Engine;
pub use error::{Error, Malformed, Object, Result};
pub use history::{Restored, Undo};
pub use holders::{Holder, Pin};
pub use inspect::{
    Census, Footprint, PartitionStats, Schedule, Slot, Stats, StoredTombstone, StoredTombstones,
    TableStats,
};
pub use key::{Key, KeyRange};
pub use load::{Load, SortedLoad};
pub use log::TornEnd;
pub use options::Options;
pub use reconcile::reconcile;
pub use row::Base;
pub use scalar::{
    Datum, INET_ARROW_BYTES, ScalarType, decimal_parts, decode_duration, encode_decimal,
    encode_duration, unscaled_decimal,
};
pub use scan::{Batch, Filter, Output, Projection, Pruner, Scan};
pub use schema::{
    Column, ColumnId, KeyPart, LoadedDump, Role, Schema, TableId, TableName, TableOptions,
    Threshold,
};
pub use snapshot::Snapshot;
pub use sources::Stored;
pub use span::{Level, Span};
pub use table::Table;
pub use tally::{Counts, Tally, Tombstone};
pub use time::{Clock, ManualClock, SeqNo, ServerTime, Timestamp};
pub use transaction::{Savepoint, Transaction};
pub use types::{ColumnType, SET_ITEM_NAME, TypeText, UserType};
pub use vectorized::vectorized;
pub use verify::{Verified, verify};
pub use view::{View, ViewCondition};
pub use write::{Commit, TableWrite, Write};
