//! Barrow's storage engine: wide-column tables in a log-structured store, with scans that count
//! the tombstones they pass. It knows nothing of SQL or the network.
//!
//! A [`Write`] goes to the log and a memtable, and from there to columnar segments. A [`Scan`] of
//! a [`Snapshot`] merges them into Arrow arrays. `docs/architecture.md` follows both.

mod arrays;
mod background;
mod bounds;
mod byte_list;
mod cache;
mod catalog;
mod cell;
mod chunk_file;
mod codec;
mod compaction;
mod directory;
mod engine;
mod error;
pub mod fs;
mod history;
mod inspect;
mod key;
mod key_bytes;
mod load;
mod log;
mod manifest;
mod memtable;
mod mutation;
mod options;
mod reconcile;
mod recovery;
mod row;
mod scan;
mod schema;
mod segment;
mod snapshot;
mod sorter;
mod sources;
mod span;
mod table;
mod tally;
mod time;
mod types;
mod write;

pub use background::yield_to_requests;
pub use bounds::Bounds;
pub use catalog::{Catalog, DEFAULT_KEYSPACE};
pub use cell::{Cause, Cell, Cells, Deletion, Kind, Life, cells_of};
pub use compaction::Outcome;
pub use directory::FileId;
pub use engine::Engine;
pub use error::{Error, Object, Result};
pub use history::Hidden;
pub use inspect::{StoredTombstone, StoredTombstones};
pub use key::{Key, KeyRange};
pub use load::Load;
pub use options::Options;
pub use row::Base;
pub use scan::{Batch, Filter, Output, Projection, Pruner, Scan};
pub use schema::{
    Column, ColumnDefinition, ColumnId, KeyPart, Role, Schema, TableName, TableOptions, Threshold,
};
pub use snapshot::Snapshot;
pub use span::{Level, Span};
pub use table::Table;
pub use tally::{Counts, Tally, Tombstone};
pub use time::{Clock, ManualClock, SeqNo, ServerTime, SystemClock, Timestamp};
pub use types::{ColumnType, Datum, ScalarType, encode_decimal, unscaled_decimal};
pub use write::{Commit, Write};
