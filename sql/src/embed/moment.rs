//! What a snapshot session reads.

use std::sync::Arc;

use barrow_engine::{
    self as engine, Catalog, Engine, Object, ServerTime, Snapshot, Table, TableId,
};

use crate::error::Result;
use crate::session::Session;

/// The whole database at one commit and one reading of the clock.
pub(crate) struct Moment {
    catalog: Arc<Catalog>,
    snapshots: foldhash::HashMap<TableId, Snapshot>,
    pub now: ServerTime,
}

impl Moment {
    /// As `session` sees it. A purge names the session `reader` as the one that holds it.
    pub fn capture(session: &Session, reader: i32) -> Result<Self> {
        let engine = &session.shared.engine;
        let (catalog, mut snapshots) = loop {
            let (version, catalog) = (engine.catalog_version(), engine.catalog());
            let tables: Vec<_> = catalog.tables.values().cloned().collect();
            match engine.snapshots(&tables, session.own_seq) {
                Ok(snapshots) if version == engine.catalog_version() => break (catalog, snapshots),
                // A table was made, altered or dropped meanwhile.
                Ok(_) | Err(engine::Error::NotFound(_)) => std::thread::yield_now(),
                Err(error) => return Err(error.into()),
            }
        };
        for snapshot in &mut snapshots {
            snapshot.name_reader(reader);
            session.pending_writes().iter().try_for_each(|own| own.add_to(snapshot))?;
        }
        Ok(Self {
            catalog,
            now: snapshots.first().map_or_else(|| engine.now(), |snapshot| snapshot.now),
            snapshots: snapshots
                .into_iter()
                .map(|snapshot| (snapshot.table.id, snapshot))
                .collect(),
        })
    }

    /// That of the moment, if there is one.
    pub fn catalog(moment: Option<&Self>, engine: &Engine) -> Arc<Catalog> {
        moment.map_or_else(|| engine.catalog(), |moment| moment.catalog.clone())
    }

    pub fn snapshot(&self, table: &Table) -> Result<Snapshot> {
        let unknown = || engine::Error::NotFound(Object::Table(table.name.to_string()));
        Ok(self.snapshots.get(&table.id).cloned().ok_or_else(unknown)?)
    }
}
