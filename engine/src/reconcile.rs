//! The one rule for which version wins. Reads, flushes and compactions all call it.
//!
//! ```text
//! versions of one row              what is kept       what is hidden
//!   range over it   deleted @ 2
//!   row             deleted @ 1                       covered by the range
//!   a = 'x' @ 1                                       overwritten: gone for good
//!   a = 'y' @ 3                      a = 'y' @ 3
//!   b = 'z' @ 3                                       hidden by the NULL
//!   b = NULL @ 3                     b = NULL @ 3     (a delete wins a tie)
//! ```

use crate::cell::{Cause, Cell, Cells, Deletion};
use crate::schema::{ColumnId, Schema};

/// Reduces all versions of a row's cells to the winners that `cover` leaves, sorted by slot.
#[inline]
pub fn reconcile(cells: &mut Cells, cover: Option<Deletion>, schema: &Schema) {
    reconcile_noting(cells, cover, schema, |_, _| {});
}

/// Also hands to `lose` the versions of each slot that lose, with the tombstone, if any, that beat
/// them all.
pub(crate) fn reconcile_noting<'a>(
    cells: &mut Cells<'a>,
    cover: Option<Deletion>,
    schema: &Schema,
    mut lose: impl FnMut(&[Cell<'a>], Option<Deletion>),
) {
    let is_one_version = cells.is_sorted_by(|left, right| left.cmp_slot(right).is_lt());
    if !is_one_version {
        cells.sort_by(|left, right| {
            left.cmp_slot(right).then_with(|| right.cmp_precedence(left, schema))
        });
    }
    if is_one_version && cover.is_none() && !cells.iter().any(Cell::is_deleted) {
        return;
    }
    let mut row_cover = cover;
    let mut collection_cover: Option<(ColumnId, Deletion)> = None;
    let (mut kept, mut next) = (0, 0);
    let slice = cells.as_mut_slice();
    while let Some(&winner) = slice.get(next) {
        let rivals = slice[next + 1..].iter().take_while(|cell| cell.cmp_slot(&winner).is_eq());
        let versions = &slice[next..=next + rivals.count()];
        next += versions.len();

        let enclosing = match collection_cover {
            Some((column, deletion)) if column == winner.column => Some(deletion),
            _ => row_cover,
        };
        let covered_by = enclosing.filter(|deletion| winner.timestamp <= deletion.timestamp);
        if covered_by.is_some() {
            lose(versions, covered_by);
            continue;
        } else if versions.len() > 1 {
            lose(&versions[1..], winner.deletion());
        }
        match winner.deletion() {
            Some(deletion) if winner.column == ColumnId::ROW => row_cover = Some(deletion),
            Some(deletion) if winner.path.is_empty() => {
                collection_cover = Some((winner.column, deletion));
            }
            _ => {}
        }
        slice[kept] = winner;
        kept += 1;
    }
    cells.truncate(kept);
}

/// Like [`reconcile`], and returns the row that its `DELETE`s and NULLs hide.
pub(crate) fn take_deleted<'a>(
    cells: &mut Cells<'a>,
    cover: Option<Deletion>,
    schema: &Schema,
) -> Cells<'a> {
    let is_delete = |deletion: Deletion| deletion.cause != Cause::Overwrite;
    let mut deleted = Cells::new();
    reconcile_noting(cells, cover, schema, |losers, hider| {
        if hider.is_some_and(is_delete) {
            deleted.extend(
                losers.iter().filter(|cell| !cell.deletion().is_some_and(is_delete)).copied(),
            );
        }
    });
    reconcile(&mut deleted, None, schema);
    deleted
}
