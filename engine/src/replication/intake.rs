//! Mutations from another member, gathered with no lock held and then committed as one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::catalog::Catalog;
use crate::cell::Cells;
use crate::changes::{Changes, NewSegment, Overflow};
use crate::engine::{Core, Engine};
use crate::error::{Error, Result};
use crate::mutation::{self, Mutation};
use crate::row;
use crate::schema::TableId;
use crate::table::Table;
use crate::time::SeqNo;
use crate::write::Write;

pub struct Intake {
    core: Arc<Core>,
    catalog: Arc<Catalog>,
    tables: BTreeMap<TableId, Gathered>,
    /// Rows and spans so far.
    pub entries: u64,
}

struct Gathered {
    table: Arc<Table>,
    mutations: Vec<u8>,
    overflow: Option<Overflow>,
}

impl Engine {
    /// For mutations that were made under the present definitions, or earlier ones.
    pub fn intake(&self) -> Intake {
        let (core, catalog) = (self.core.clone(), self.catalog());
        Intake { core, catalog, tables: BTreeMap::new(), entries: 0 }
    }
}

impl Gathered {
    fn move_to_overflow(&mut self, core: &Arc<Core>) -> Result<()> {
        let overflow = self.overflow.get_or_insert_with(|| Overflow::new(core));
        overflow.add(&std::mem::take(&mut self.mutations))
    }

    fn write_segments(&mut self, core: &Arc<Core>) -> Result<Vec<NewSegment>> {
        let Some(mut overflow) = self.overflow.take() else { return Ok(Vec::new()) };
        overflow.add(&std::mem::take(&mut self.mutations))?;
        overflow.into_segments(core, &self.table)
    }

    fn put_into(&self, changes: &mut Changes) -> Result<()> {
        let mut cells = Cells::new();
        mutation::decode(&self.mutations).try_for_each(|mutation| match mutation?.1 {
            Mutation::Span(span) => changes.put_span(&span),
            Mutation::Row { key, row } => {
                cells.clear();
                row::decode(row, &mut cells)?;
                changes.put(key, &cells)
            }
        })
    }
}

impl Intake {
    /// Returns false if some are for a table that has been dropped or truncated.
    pub fn add(&mut self, mutations: &[u8]) -> Result<bool> {
        let (mut is_whole, mut cells) = (true, Cells::new());
        for mutation in mutation::decode(mutations) {
            let (id, mutation) = mutation?;
            let Some(table) = self.catalog.table(id) else {
                is_whole = false;
                continue;
            };
            let new = || Gathered { table: table.clone(), mutations: Vec::new(), overflow: None };
            let gathered = self.tables.entry(id).or_insert_with(new);
            match mutation {
                Mutation::Span(span) => mutation::encode_span(id, &span, &mut gathered.mutations),
                Mutation::Row { key, row } => {
                    cells.clear();
                    row::decode(row, &mut cells)?;
                    cells.retain(|cell| table.schema.has_column(cell.column));
                    if !cells.is_empty() {
                        mutation::encode_row(id, key, &cells, &mut gathered.mutations);
                    }
                }
            }
            self.entries += 1;
            if gathered.mutations.len() > self.core.budget.logged_commit_bytes {
                self.core.blocking(|| gathered.move_to_overflow(&self.core))?;
            }
        }
        Ok(is_whole)
    }

    pub fn concerns(mutations: &[u8], table: TableId) -> bool {
        mutation::decode(mutations).flatten().any(|(id, _)| id == table)
    }

    /// One of its tables that some other write holds for longer than `wait`.
    pub fn held_table(&self, wait: Duration) -> Option<TableId> {
        let is_held = |table: &&Arc<Table>| {
            table.writer.is_locked()
                && self.core.blocking(|| table.writer.try_lock_for(wait).is_none())
        };
        self.tables.values().map(|gathered| &gathered.table).find(is_held).map(|table| table.id)
    }

    /// `round` is the last repair that the sender had completed when it read the mutations.
    /// Returns the commit to sync, so that all that this node has of them is durable.
    pub fn commit(mut self, round: u64) -> Result<SeqNo> {
        let core = &self.core;
        let segments = self.tables.values_mut().map(|gathered| gathered.write_segments(core));
        let segments = segments.collect::<Result<Vec<_>>>()?;
        let tables = self.tables.values().map(|gathered| &gathered.table);
        let mut write = Write::begin(core, tables, None, 1, &|| Ok(()))?;
        // With the tables held: a purge that needs a later round then sees this commit, or
        // this sees that round.
        if core.catalog.load().membership.as_ref().is_some_and(|set| round < set.settled_round) {
            return Err(Error::Outdated);
        }
        for (gathered, segments) in self.tables.values().zip(segments) {
            let changes = &mut write.of(&gathered.table).changes;
            changes.segments = segments;
            gathered.put_into(changes)?;
        }
        write.apply_from_peer()
    }
}
