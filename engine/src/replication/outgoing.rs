//! A commit, as it goes to the other members.
//!
//! A backdated write takes along the tombstones that hide it here. It may be on its way for long,
//! and meanwhile the member that it is for may purge its own copies of them.

use std::sync::Arc;

use crate::cell::{Cell, Cells, Life};
use crate::error::Result;
use crate::mutation::{self, Mutation};
use crate::row;
use crate::schema::TableId;
use crate::snapshot::Snapshot;
use crate::sources::{Sources, Stored};
use crate::span::Span;
use crate::time::Timestamp;
use crate::write::TableWrite;

/// A larger commit must not hold up the small ones behind it.
const QUICK_BYTES_MAX: usize = 4 << 20;

pub struct Outgoing {
    /// Of the definitions that it was made under, or a later one.
    pub revision: u64,
    /// The last default timestamp that it was given.
    pub last_timestamp: Timestamp,
    pub shipment: Shipment,
}

pub enum Shipment {
    Mutations(Vec<u8>),
    Bulk(Arc<Bulk>),
}

/// A commit too large to keep in memory. It is read from its segments for each member.
#[derive(Default)]
pub struct Bulk {
    mutations: Vec<u8>,
    segments: Vec<(TableId, Sources, Option<Snapshot>)>,
    pub tables: Vec<TableId>,
}

/// Adds to `out` what in `before` would hide some of the cells that are written at a key.
struct Hiders<'s> {
    before: &'s Snapshot,
    last_spans: Vec<Span>,
}

impl<'s> Hiders<'s> {
    fn new(before: &'s Snapshot) -> Self {
        Self { before, last_spans: Vec::new() }
    }

    fn add(&mut self, key: &[u8], written: &[Cell], out: &mut Vec<u8>) -> Result<()> {
        let oldest = written.iter().map(|cell| cell.timestamp).fold(Timestamp::MAX, Ord::min);
        let (table, gathered) = (self.before.table.id, self.before.sources.gather_key(key)?);
        let mut cells = Cells::new();
        gathered.read_only_key(&mut cells)?;
        crate::reconcile(&mut cells, None, self.before.schema());
        cells.retain(|cell| cell.life != Life::Permanent && cell.timestamp >= oldest);
        if !cells.is_empty() {
            mutation::encode_row(table, key, &cells, out);
        }
        let hides = |span: &&Span| span.range.contains(key) && span.deletion.timestamp >= oldest;
        let spans: Vec<_> = gathered.spans.iter().filter(hides).cloned().collect();
        let new = spans.iter().filter(|span| !self.last_spans.contains(span));
        new.for_each(|span| mutation::encode_span(table, span, out));
        self.last_spans = spans;
        Ok(())
    }
}

/// Views are left out: each member derives its own. Returns nothing if the commit is empty.
pub(crate) fn outgoing(
    tables: &mut [TableWrite],
    last_timestamp: Timestamp,
) -> Result<Option<Outgoing>> {
    let (mut bulk, mut revision) = (Bulk::default(), None);
    for TableWrite { changes, .. } in tables.iter_mut().filter(|held| !held.changes.is_empty()) {
        changes.settle()?;
        let (core, table) = (changes.core, changes.table);
        let before = core.snapshot_at(table, core.log.appended(), core.options.clock.now());
        let before = Some(before).filter(|before| before.max_timestamp() >= changes.oldest());
        bulk.mutations.extend_from_slice(changes.body());
        if let Some(mut hiders) = before.as_ref().map(Hiders::new) {
            for mutation in mutation::decode(changes.body()) {
                if let (Mutation::Row { key, row }, mut cells) = (mutation?.1, Cells::new()) {
                    row::decode(row, &mut cells)?;
                    hiders.add(key, &cells, &mut bulk.mutations)?;
                }
            }
        }
        if !changes.segments.is_empty() {
            let segments = changes.segments.iter().map(|new| new.segment.clone()).collect();
            bulk.segments.push((table.id, Sources::of_segments(table, segments), before));
        }
        bulk.tables.push(table.id);
        revision = Some(core.catalog.load().revision);
    }
    let shipment = match bulk.segments.is_empty() && bulk.mutations.len() <= QUICK_BYTES_MAX {
        true => Shipment::Mutations(bulk.mutations),
        false => Shipment::Bulk(bulk.into()),
    };
    Ok(revision.map(|revision| Outgoing { revision, last_timestamp, shipment }))
}

impl Bulk {
    /// Its mutations, a part at a time.
    pub fn parts(&self) -> impl Iterator<Item = Result<Vec<u8>>> + Send {
        let stored = self.segments.iter().flat_map(|(table, sources, before)| {
            let (mut windows, mut hiders) = (sources.stored(), before.as_ref().map(Hiders::new));
            std::iter::from_fn(move || {
                let mut part = Vec::new();
                let encoded = windows.visit_next(|stored| match stored {
                    Stored::Span(span) => {
                        mutation::encode_span(*table, &span, &mut part);
                        Ok(())
                    }
                    Stored::Row { key, cells } => {
                        mutation::encode_row(*table, key, cells, &mut part);
                        hiders.iter_mut().try_for_each(|hiders| hiders.add(key, cells, &mut part))
                    }
                });
                encoded.map(|window| window.map(|_| part)).transpose()
            })
        });
        std::iter::once(Ok(self.mutations.clone())).chain(stored)
    }
}
