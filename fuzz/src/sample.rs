//! A small database in memory, with every type and every kind of tombstone.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use barrow_engine::fs::{Fs, SimFs};
use barrow_engine::{ManualClock, ServerTime};
use barrow_sql::{Config, Database, Result, code};

pub const TABLES: [&str; 4] = ["t", "scalars", "nested", "counts"];
pub const WRITES: &str = include_str!("../seeds/writes.sql");
const SCHEMA: &str = include_str!("../seeds/schema.sql");
const DIRECTORY: &str = "/data";
const NOW: ServerTime = ServerTime(1_893_456_000_000_000);

/// A data directory's files, by name.
pub type Files = BTreeMap<String, Vec<u8>>;

pub static EMPTY: LazyLock<Files> = LazyLock::new(|| after(&Files::new(), SCHEMA));
/// Its rows are in the log.
pub static LOGGED: LazyLock<Files> = LazyLock::new(|| after(&EMPTY, WRITES));
pub static FLUSHED: LazyLock<Files> = LazyLock::new(|| after(&LOGGED, "FLUSH"));

pub fn disk(files: &Files) -> SimFs {
    let fs = SimFs::default();
    fs.create_dir(Path::new(DIRECTORY)).unwrap();
    for (name, bytes) in files {
        fs.create(&Path::new(DIRECTORY).join(name)).unwrap().append(bytes).unwrap();
    }
    fs
}

pub fn open(fs: impl Fs + 'static, read_only: bool) -> Result<Database> {
    let mut config = Config::default();
    config.set("memory_limit", "64MiB")?;
    let engine = &mut config.engine;
    (engine.fs, engine.clock) = (Arc::new(fs), Arc::new(ManualClock::new(NOW)));
    (engine.background, engine.read_only, engine.block_rows) = (false, read_only, 8);
    Database::open_with(DIRECTORY, config)
}

/// What a crash leaves once `statements` have run on `files`.
pub fn after(files: &Files, statements: &str) -> Files {
    let (fs, directory) = (disk(files), Path::new(DIRECTORY));
    let database = open(fs.clone(), false).unwrap();
    database.session().execute_batch(statements).unwrap();
    let read = |name: String| {
        let bytes = fs.open(&directory.join(&name)).unwrap().read_all().unwrap();
        (name, bytes)
    };
    fs.list(directory).unwrap().into_iter().map(read).collect()
}

/// Reads a table forwards, backwards, by key and cell by cell, whatever is refused.
pub fn read_table(database: &Database, table: &str) {
    let mut session = database.session();
    for rest in ["", "WHERE k = 1", "WHERE k = 1 AND c = 2", "WHERE k = 1 ORDER BY c DESC"] {
        let response = session.execute(&format!("SELECT * FROM {table} {rest}"), &[]);
        let rows = response.and_then(|mut response| response.rows());
        assert!(!rows.is_err_and(|error| error.code == code::INTERNAL), "a read panicked");
    }
    let _ = database.dump(table, true, io::sink());
}
