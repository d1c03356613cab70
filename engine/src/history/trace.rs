//! Which statement hid which value, given every version of a row that is known.

use smallvec::SmallVec;

use super::sweep::Sweep;
use super::{Record, Stamp};
use crate::cell::{Cause, Cell, Cells, Deletion};
use crate::codec::Decoded;
use crate::row;
use crate::schema::{ColumnId, Schema};
use crate::time::{ServerTime, Timestamp};

#[derive(Clone, Copy)]
pub(super) struct Version<'a> {
    pub cell: Cell<'a>,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// A memtable or segment.
    Stored,
    /// The same, but the rewrite at hand drops it.
    Dropped,
    History(Stamp),
}

#[derive(Default)]
pub(super) struct Versions<'a>(SmallVec<[Version<'a>; 12]>);

/// One version of a cell, and what became of it.
pub(super) struct Traced<'t, 'a> {
    pub cell: Cell<'a>,
    pub origin: Origin,
    /// For a value, the statement that hid it, unless it stands or another value replaced it first.
    pub hidden_by: Option<Stamp>,
    /// Whether it beats every other value of its slot.
    pub is_best_value: bool,
    over: &'t Tombstones<'t>,
}

pub(super) fn by_arrival(deletion: &Deletion) -> (ServerTime, Deletion) {
    (deletion.at, *deletion)
}

/// The tombstones of one slot, best first, each with the first to arrive of itself and those above.
#[derive(Default)]
struct Ladder {
    rungs: SmallVec<[(Deletion, Deletion); 2]>,
    last_overwrite: Option<Timestamp>,
}

impl Ladder {
    fn new(versions: &[Version]) -> Self {
        let mut ladder = Self::default();
        for deletion in versions.iter().filter_map(|version| version.cell.deletion()) {
            let first = ladder.rungs.last().map_or(deletion, |(_, first)| *first);
            ladder.rungs.push((deletion, std::cmp::min_by_key(first, deletion, by_arrival)));
            if deletion.cause == Cause::Overwrite {
                ladder.last_overwrite.get_or_insert(deletion.timestamp);
            }
        }
        ladder
    }

    fn first_over(&self, timestamp: Timestamp) -> Option<Deletion> {
        let hiders = self.rungs.partition_point(|(deletion, _)| deletion.timestamp >= timestamp);
        self.rungs[..hiders].last().map(|(_, first)| *first)
    }
}

/// All that lie over one slot.
struct Tombstones<'t> {
    spans: &'t Sweep,
    row: Ladder,
    collection: Ladder,
    slot: Ladder,
}

impl Tombstones<'_> {
    fn ladders(&self) -> [&Ladder; 3] {
        [&self.row, &self.collection, &self.slot]
    }

    fn first_over(&self, timestamp: Timestamp) -> Option<Deletion> {
        let in_row = self.ladders().into_iter().filter_map(|ladder| ladder.first_over(timestamp));
        in_row.chain(self.spans.first_over(timestamp)).min_by_key(by_arrival)
    }

    fn hider_of(&self, value: &Version, replaced_at: Option<Timestamp>) -> Option<Stamp> {
        let first = self.first_over(value.cell.timestamp);
        let first = first.filter(|first| replaced_at.is_none_or(|at| first.timestamp < at));
        let first = first.map(|Deletion { at, cause, .. }| Stamp { at, cause });
        match value.origin {
            Origin::History(stamp) => {
                Some(first.filter(|first| first.at < stamp.at).unwrap_or(stamp))
            }
            _ => first,
        }
    }
}

impl Traced<'_, '_> {
    /// The best tombstone over it.
    pub fn top(&self) -> Option<Deletion> {
        let tops = self.over.ladders().into_iter().filter_map(|ladder| ladder.rungs.first());
        let top = tops.map(|(top, _)| *top).chain(self.over.spans.highest()).max();
        top.filter(|top| top.timestamp >= self.cell.timestamp)
    }

    /// Whether it is an element of a collection that was assigned anew.
    pub fn is_overwritten(&self) -> bool {
        self.over.collection.last_overwrite >= Some(self.cell.timestamp)
    }

    /// The `DELETE` or NULL that hid it while it was live.
    pub fn deleted_by(&self) -> Option<Stamp> {
        self.hidden_by.filter(|by| by.cause != Cause::Overwrite && self.cell.is_live(by.at))
    }
}

impl<'a> Versions<'a> {
    pub fn add(&mut self, cells: &[Cell<'a>], origin: Origin) {
        self.0.extend(cells.iter().map(|cell| Version { cell: *cell, origin }));
    }

    pub fn add_record(&mut self, record: &Record<'a>, schema: &Schema) -> Decoded<()> {
        let mut cells = Cells::new();
        row::decode(record.row, &mut cells)?;
        cells.retain(|cell| schema.has_column(cell.column));
        self.add(&cells, Origin::History(record.stamp));
        Ok(())
    }

    pub fn cells(&self) -> impl Iterator<Item = &Cell<'a>> {
        self.0.iter().map(|version| &version.cell)
    }

    /// Visits them by slot, best first. `spans` is at the row's key.
    pub fn trace(&mut self, spans: &Sweep, schema: &Schema, mut visit: impl FnMut(Traced<'_, 'a>)) {
        self.0.sort_by(|Version { cell: left, .. }, Version { cell: right, .. }| {
            left.cmp_slot(right).then_with(|| right.cmp_precedence(left, schema))
        });
        let [row, collection, slot] = Default::default();
        let mut over = Tombstones { spans, row, collection, slot };
        for column in self.0.chunk_by(|left, right| left.cell.column == right.cell.column) {
            over.collection = Ladder::default();
            for versions in column.chunk_by(|left, right| left.cell.cmp_slot(&right.cell).is_eq()) {
                over.slot = Ladder::new(versions);
                let mut replaced_at = None;
                for version @ &Version { cell, origin } in versions {
                    let (mut hidden_by, mut is_best_value) = (None, false);
                    if !cell.is_deleted() {
                        hidden_by = over.hider_of(version, replaced_at);
                        is_best_value = replaced_at.replace(cell.timestamp).is_none();
                    }
                    let over = &over;
                    visit(Traced { cell, origin, hidden_by, is_best_value, over });
                }
                match versions[0].cell {
                    Cell { column: ColumnId::ROW, .. } => over.row = std::mem::take(&mut over.slot),
                    Cell { path: [], .. } => over.collection = std::mem::take(&mut over.slot),
                    _ => {}
                }
            }
        }
    }
}
