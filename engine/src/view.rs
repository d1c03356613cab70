//! Materialized views: a table's rows under another key.
//!
//! Invariant: each commit to the base also writes the difference between the view's row for the
//! base row before it and the one after it. That row is a function of the base's cells alone.
//!
//! A view's cells carry the commit's own timestamp, which always rises, and not the base's. So a
//! row can leave a key and return to it, however the base's writes are backdated. They do carry
//! the base's expiry, so both expire together with no write. `writetime` and `ttl` ask the base.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::cell::{self, Cause, Cell, Cells, Deletion};
use crate::changes::Changes;
use crate::error::{Malformed, Result};
use crate::key::KEY_BYTES_MAX;
use crate::key::{Key, KeyRange};
use crate::reconcile::reconcile;
use crate::row::Base;
use crate::scalar::Datum;
use crate::schema::{ColumnId, Role, Schema, TableId};
use crate::snapshot::Snapshot;
use crate::sources::{Sources, Stored};
use crate::table::Table;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub base: TableId,
    /// For each of the view's columns, the base's.
    pub sources: Vec<ColumnId>,
    /// Whether a column that is added to the base joins the view.
    pub selects_all: bool,
    pub conditions: Vec<ViewCondition>,
}

/// What one column of the view's key must be for a row to be in the view.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ViewCondition {
    pub position: usize,
    /// What followed the column's name.
    pub text: String,
    /// Ranges of the encoded part, sorted and disjoint.
    pub allowed: Vec<(Vec<u8>, Vec<u8>)>,
}

impl ViewCondition {
    fn allows(&self, part: &[u8]) -> bool {
        let next = self.allowed.partition_point(|(_, end)| **end <= *part);
        self.allowed.get(next).is_some_and(|(start, _)| **start <= *part)
    }
}

fn parts_of<'k>(schema: &Schema, mut key: &'k [u8]) -> SmallVec<[&'k [u8]; 4]> {
    schema.key.iter().map_while(|part| part.split(&mut key)).collect()
}

impl View {
    /// The key of the base's row that the view has at `key`.
    pub(crate) fn base_key(&self, view: &Schema, base: &Schema, key: &[u8]) -> Result<Key> {
        let (parts, mut base_key) = (parts_of(view, key), Key::new());
        for part in &base.key {
            let id = base.columns[part.column].id;
            let mut own = view.key.iter().zip(&parts);
            let (own, encoded) =
                own.find(|(own, _)| self.sources[own.column] == id).ok_or(Malformed)?;
            part.copy_from(own, encoded, &mut base_key);
        }
        Ok(base_key)
    }
}

/// The view's key and cells for a reconciled row of the base, expired or not.
pub(crate) fn row_in<'a>(
    view: &Table,
    base: &Schema,
    key: &[u8],
    row: &[Cell<'a>],
    time: Base,
) -> Option<(Key, Cells<'a>)> {
    let definition = view.view.as_ref()?;
    let values_of = |column| cell::cells_of(row, column).iter().filter(|cell| !cell.is_deleted());
    let mut life = cell::longest_lived(row)?.life;
    let (parts, mut view_key) = (parts_of(base, key), Key::new());
    for (position, part) in view.schema.key.iter().enumerate() {
        let (source, start) = (base.column(definition.sources[part.column])?, view_key.len());
        match source.role {
            Role::Key(at) => part.copy_from(&base.key[at], parts.get(at)?, &mut view_key),
            _ => {
                let cell = values_of(source.id).next()?;
                part.encode(cell.value, &mut view_key);
                life = cell.life;
            }
        }
        let mut conditions = definition.conditions.iter().filter(|only| only.position == position);
        conditions.all(|condition| condition.allows(&view_key[start..])).then_some(())?;
    }
    let timestamp = time.timestamp;
    let mut cells = Cells::new();
    cells.push(Cell { column: ColumnId::MARKER, path: &[], timestamp, life, value: Datum::Empty });
    for (column, source) in view.schema.columns.iter().zip(&definition.sources) {
        // No value may keep the row in the view after the one in its key has expired.
        let copies = values_of(*source).filter(|_| !column.is_key()).map(|cell| Cell {
            column: column.id,
            timestamp,
            life: std::cmp::min_by_key(cell.life, life, |life| life.ends_at()),
            ..*cell
        });
        cells.extend(copies);
    }
    Some((view_key, cells))
}

/// What turns one row of a view into another.
fn difference<'a>(schema: &Schema, old: &[Cell<'a>], new: &[Cell<'a>], time: Base) -> Cells<'a> {
    let mut cells = Cells::new();
    let columns = schema.columns.iter().map(|column| (column.id, column.is_multi_cell));
    for (column, is_multi_cell) in [(ColumnId::MARKER, false)].into_iter().chain(columns) {
        let (old, new) = (cell::cells_of(old, column), cell::cells_of(new, column));
        let find = |within: &[Cell<'a>], cell: &Cell| {
            within.binary_search_by(|other| other.cmp_slot(cell)).ok().map(|at| within[at])
        };
        let loses_any = old.iter().any(|cell| find(new, cell).is_none());
        if loses_any {
            let timestamp = time.timestamp.offset(-i64::from(is_multi_cell));
            let deletion = Deletion { timestamp, at: time.written_at, cause: Cause::Overwrite };
            cells.push(Cell::tombstone(column, &[], deletion));
        }
        cells.extend(
            new.iter().filter(|cell| loses_any || find(old, cell) != Some(**cell)).copied(),
        );
    }
    cells
}

/// Writes to `view` what follows from one row of the base going from `before` to `after`.
pub(crate) fn derive_row(
    view: &mut Changes,
    base: &Schema,
    key: &[u8],
    (before, after): (&[Cell], &[Cell]),
    time: Base,
) -> Result<()> {
    let table = view.table;
    let fits = |(key, _): &(Key, Cells)| key.len() <= KEY_BYTES_MAX;
    let old = row_in(table, base, key, before, time).filter(fits);
    let new = row_in(table, base, key, after, time).filter(|new| fits(new) || !view.is_agreed);
    match (old, new) {
        (Some((old_key, old)), Some((new_key, new))) if old_key == new_key => {
            view.put(&new_key, &difference(&table.schema, &old, &new, time))
        }
        (old, new) => {
            let Base { timestamp, written_at: at } = time;
            let deletion = Deletion { timestamp, at, cause: Cause::Delete };
            let tombstone = [Cell::tombstone(ColumnId::ROW, &[], deletion)];
            old.iter().try_for_each(|(key, _)| view.put(key, &tombstone))?;
            new.iter().try_for_each(|(key, cells)| view.put(key, cells))
        }
    }
}

/// Writes to `views` what follows from applying `changes` to their `base`.
pub(crate) fn derive(
    base: &Snapshot,
    changes: &Sources,
    views: &mut [&mut Changes],
    time: Base,
) -> Result<()> {
    let schema = base.schema();
    let mut apply = |key: &[u8], before: &[Cell], written: &[Cell], cover: Option<Deletion>| {
        let mut after: Cells = before.iter().chain(written).copied().collect();
        reconcile(&mut after, cover, schema);
        views.iter_mut().try_for_each(|view| derive_row(view, schema, key, (before, &after), time))
    };
    changes.for_each_version(KeyRange::all(), |key, written, new_cover| {
        base.sources
            .with_row(key, |before, cover| apply(key, before, written, cover.max(new_cover)))?
    })?;
    if !changes.has_spans() {
        return Ok(());
    }
    changes.for_each_stored(|stored| {
        let Stored::Span(span) = stored else { return Ok(()) };
        base.for_each_row(span.range, |key, before| {
            let written = changes.gather_key(key)?;
            // A row that was also written is done, and one under two spans is left to the winner.
            let cover = crate::span::Covers::new(&written.spans, &written.range).at(key);
            let wins = cover.is_some_and(|cover| cover.timestamp == span.deletion.timestamp);
            if written.entry_count() == 0 && wins { apply(key, before, &[], cover) } else { Ok(()) }
        })
    })
}
