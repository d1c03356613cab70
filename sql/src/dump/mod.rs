//! A table's stored cells and tombstones as the JSON of Cassandra's `sstabledump`, out and in.

mod read;
mod spelling;
mod write;

use std::io::{Read, Write};
use std::sync::Arc;

use barrow_engine::{Kind, SeqNo, Table};

use crate::database::Database;
use crate::error::{Report, Result};
use crate::scope::Scope;
use crate::syntax;

/// What a load brought.
#[derive(Default)]
pub struct Loaded {
    pub partitions: u64,
    pub rows: u64,
    pub tombstones: u64,
    pub warnings: Vec<Report>,
}

impl Database {
    /// A name without a keyspace is looked for in all, if only one has it.
    fn find_table(
        &self,
        name: &str,
        find: fn(&Scope, &syntax::TableRef) -> Result<Arc<Table>>,
    ) -> Result<Arc<Table>> {
        let (catalog, name) = (self.engine().catalog(), syntax::parse_table(name)?);
        let keyspaces: Vec<_> = catalog
            .tables
            .keys()
            .filter(|known| known.table == name.table.text)
            .map(|known| known.keyspace.clone())
            .collect();
        let search_path = if keyspaces.len() == 1 {
            keyspaces.into()
        } else {
            self.0.config.defaults.search_path.clone()
        };
        let access = barrow_engine::Access::Admin;
        find(&Scope { catalog, search_path, access, awaiting_commit: Vec::new() }, &name)
    }

    /// Writes all that a table stores, merged, as one array or else one line for each partition.
    pub fn dump(&self, table: &str, as_lines: bool, out: impl Write) -> Result<()> {
        let snapshot =
            self.engine().snapshot(&self.find_table(table, Scope::table)?, SeqNo::default())?;
        write::dump(&snapshot, as_lines, out)
    }

    /// Loads dumps, each with a name for errors, in one commit.
    pub fn load<R: Read>(
        &self,
        table: &str,
        files: impl IntoIterator<Item = Result<(String, R)>>,
    ) -> Result<Loaded> {
        let (engine, table) = (self.engine(), self.find_table(table, Scope::writable_table)?);
        let mut write = engine.write([&table], None, &|| Ok(()))?;
        let mut loader = read::Loader::new(&table, write.of(&table));
        for file in files {
            let (name, input) = file?;
            loader.read_file(&name, input).map_err(|error| error.within(&name))?;
        }
        let (mut loaded, dump) = loader.finish();
        // Recorded first: a crash between the two then delays a purge, and never hastens one.
        engine.note_load(&table, dump)?;
        let tombstones = write.tombstones();
        loaded.tombstones = tombstones.total() - tombstones[Kind::Ttl];
        engine.sync(write.commit()?.seq)?;
        Ok(loaded)
    }
}
