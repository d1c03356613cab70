//! Tombstone counts, and the partition that has the most.

use std::ops::{AddAssign, Index};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::cell::{Cause, Cell, Kind, Life};
use crate::error::Result;
use crate::key::Key;
use crate::schema::{ColumnId, ColumnSet, Schema};
use crate::time::ServerTime;

/// One tombstone in a row, as it counts.
#[derive(Clone, Copy, Debug)]
pub struct Tombstone {
    pub kind: Kind,
    /// `None` if a TTL ran out.
    pub cause: Option<Cause>,
    /// `None` if it stands for the whole row.
    pub column: Option<ColumnId>,
    /// When its grace began.
    pub since: ServerTime,
}

/// The tombstones of a reconciled row. A row that has wholly expired is one, however many cells it
/// had. Static cells belong to no row, so they always count one by one.
pub(crate) fn tombstones_of<'a>(
    schema: &'a Schema,
    row: &'a [Cell],
    is_static: bool,
    now: ServerTime,
) -> impl Iterator<Item = Tombstone> + 'a {
    let last_expiry =
        row.iter().filter(|cell| !cell.is_deleted()).map(|cell| cell.life.ends_at()).max();
    let whole_row = last_expiry.filter(|expiry| *expiry <= now && !is_static);
    let cells = row.iter().filter_map(move |cell| {
        let (column, since) =
            (Some(cell.column).filter(|column| column.is_declared()), cell.life.ends_at());
        let (kind, cause) = match cell.life {
            Life::Deleted { cause, .. } => {
                (Kind::of_deleted(schema, cell.column, !cell.path.is_empty()), Some(cause))
            }
            Life::Expiring { .. } if since <= now && whole_row.is_none() && column.is_some() => {
                (Kind::Ttl, None)
            }
            _ => return None,
        };
        Some(Tombstone { kind, cause, column, since })
    });
    whole_row
        .map(|since| Tombstone { kind: Kind::Ttl, cause: None, column: None, since })
        .into_iter()
        .chain(cells)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    by_kind: [u64; Kind::ALL.len()],
    /// How many of them NULLs and collection overwrites caused.
    pub incidental: u64,
}

impl Counts {
    pub fn total(&self) -> u64 {
        self.by_kind.iter().sum()
    }

    pub(crate) fn add(&mut self, kind: Kind, cause: Option<Cause>, count: u64) {
        self.by_kind[kind as usize] += count;
        if cause.is_some_and(Cause::is_incidental) {
            self.incidental += count;
        }
    }

    pub(crate) fn add_row(
        &mut self,
        schema: &Schema,
        row: &[Cell],
        is_static: bool,
        now: ServerTime,
    ) {
        if row.iter().any(|cell| !cell.is_live(now)) {
            tombstones_of(schema, row, is_static, now)
                .for_each(|tombstone| self.add(tombstone.kind, tombstone.cause, 1));
        }
    }

    /// Counts what writing a row makes: what it will hold once its TTL, if any, has run out.
    pub(crate) fn add_written(&mut self, schema: &Schema, row: &[Cell]) {
        self.add_row(schema, row, false, ServerTime(ServerTime::NEVER.0 - 1));
    }
}

impl Index<Kind> for Counts {
    type Output = u64;

    fn index(&self, kind: Kind) -> &u64 {
        &self.by_kind[kind as usize]
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        for (count, more) in self.by_kind.iter_mut().zip(other.by_kind) {
            *count += more;
        }
        self.incidental += other.incidental;
    }
}

/// The tombstones in a stretch of keys. Tallies of neighbouring stretches can be joined, so the
/// partitions at both ends are kept apart from the worst one between them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub counts: Counts,
    /// Whether reading other columns could give another count.
    pub(crate) depends_on_columns: bool,
    first: Option<(Key, u64)>,
    worst_between: Option<(Key, u64)>,
    last: Option<(Key, u64)>,
}

impl Tally {
    /// Attributes tombstones that are already in `counts`. Calls come in key order.
    pub(crate) fn attribute(&mut self, partition: &[u8], count: u64) {
        if count == 0 {
            return;
        }
        match self.last.as_mut().or(self.first.as_mut()) {
            Some((key, total)) if **key == *partition => *total += count,
            Some(_) => {
                let closed = self.last.replace((Key::from_slice(partition), count));
                let size = |entry: &Option<(Key, u64)>| entry.as_ref().map(|(_, count)| *count);
                if size(&closed) > size(&self.worst_between) {
                    self.worst_between = closed;
                }
            }
            None => self.first = Some((Key::from_slice(partition), count)),
        }
    }

    fn partitions(&self) -> impl DoubleEndedIterator<Item = &(Key, u64)> {
        [&self.first, &self.worst_between, &self.last].into_iter().flatten()
    }

    /// Adds the tally of the stretch that follows this one in key order.
    pub fn append(&mut self, later: &Self) {
        self.counts += later.counts;
        self.depends_on_columns |= later.depends_on_columns;
        for (partition, count) in later.partitions() {
            self.attribute(partition, *count);
        }
    }

    /// Adds the tally of the stretch that a scan in this direction meets next.
    pub(crate) fn extend(&mut self, next: &Self, reversed: bool) {
        if reversed && self.first.is_some() && next.first.is_some() {
            let later = std::mem::replace(self, next.clone());
            self.append(&later);
        } else {
            self.append(next);
        }
    }

    /// The key of the first partition with the most tombstones, and their number.
    pub fn worst_partition(&self) -> Option<&(Key, u64)> {
        self.partitions().rev().max_by_key(|(_, count)| count)
    }
}

/// The tallies of one stretch, for the sets of columns last read.
#[derive(Default)]
pub(crate) struct TallyMemo(Mutex<Vec<(ColumnSet, Tally)>>);

impl TallyMemo {
    const COLUMN_SETS_MAX: usize = 16;

    pub fn get_or(
        &self,
        columns: &ColumnSet,
        count: impl FnOnce() -> Result<Tally>,
    ) -> Result<Tally> {
        let fits =
            |(known, tally): &&(ColumnSet, Tally)| !tally.depends_on_columns || known == columns;
        if let Some((_, tally)) = self.0.lock().iter().find(fits) {
            return Ok(tally.clone());
        }
        let tally = count()?;
        let mut memo = self.0.lock();
        memo.truncate(Self::COLUMN_SETS_MAX - 1);
        memo.insert(0, (columns.clone(), tally.clone()));
        Ok(tally)
    }
}
