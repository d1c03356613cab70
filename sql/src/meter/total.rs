//! What a warning or an abort says of the reads that caused it.

use std::sync::Arc;

use barrow_engine::{Counts, Kind, Table, Tally};

use super::{Alarm, Read, sum};
use crate::key_text;

/// The reads that one limit applies to, added up.
pub(crate) struct Total {
    /// The one with the most tombstones.
    pub table: Arc<Table>,
    pub counts: Counts,
    pub live_rows: u64,
    worst_partition: Option<String>,
}

/// `partition 0, row 2, ...`
pub(crate) fn by_kind(counts: &Counts) -> String {
    Kind::ALL.map(|kind| format!("{kind} {}", counts[kind])).join(", ")
}

impl Total {
    pub(super) fn of<'a>(
        reads: impl Iterator<Item = &'a Read> + Clone,
        shows_keys: bool,
    ) -> Option<Self> {
        let of_table = |table: &'a Arc<Table>| {
            reads.clone().filter(move |read| Arc::ptr_eq(&read.table, table))
        };
        let table = reads
            .clone()
            .map(|read| &read.table)
            .min_by_key(|table| std::cmp::Reverse(sum(of_table(table)).total()))?;
        let mut tally = Tally::default();
        of_table(table).for_each(|read| tally.append(&read.tally));
        let worst_partition = tally.worst_partition().filter(|_| shows_keys).map(|(key, count)| {
            format!("({}), with {count}", key_text::partition(&table.schema, key))
        });
        Some(Self {
            table: table.clone(),
            counts: sum(reads.clone()),
            live_rows: reads.map(|read| read.live_rows).sum(),
            worst_partition,
        })
    }

    pub fn worst_partition(&self) -> Option<&str> {
        self.worst_partition.as_deref()
    }

    pub(super) fn alarm(&self, message: &str, is_abort: bool) -> Alarm {
        let Self { counts, live_rows, .. } = *self;
        Alarm { message: message.into(), table: self.table.clone(), counts, live_rows, is_abort }
    }

    pub(super) fn detail(&self) -> String {
        let worst = self.worst_partition().map(|worst| format!(" Worst partition: {worst}."));
        format!("Tombstones by kind: {}.{}", by_kind(&self.counts), worst.unwrap_or_default())
    }

    /// What to do about the commonest kind, among all kinds or only those that a delete makes.
    pub(super) fn advice(&self, of_all_kinds: bool) -> String {
        let is_mostly_incidental =
            2 * self.counts.incidental > self.counts[Kind::Cell] + self.counts[Kind::Collection];
        let kinds = Kind::ALL.into_iter().rev();
        let kinds = kinds.filter(|kind| {
            of_all_kinds || !is_mostly_incidental || !matches!(kind, Kind::Cell | Kind::Collection)
        });
        let advice = match kinds.max_by_key(|kind| self.counts[*kind]).unwrap_or(Kind::Row) {
            Kind::Partition => {
                "Most are deleted partitions: restrict the partition key, or delete a range of partitions in one statement."
            }
            Kind::Row => {
                "Most are deleted rows: start the scan after them, or delete a range in one statement, which leaves one tombstone."
            }
            Kind::Range => {
                "Most are deleted ranges: delete fewer and wider ones, since a wider range replaces those it covers."
            }
            Kind::Cell => {
                "Most are NULL or deleted cells: select fewer columns, or write UNSET in place of NULL (SET null_writes = 'skip' does so for INSERT and COPY)."
            }
            Kind::Collection => {
                "Most come from assigning whole collections: add to them with c = c + ... instead, or leave them out of the query."
            }
            Kind::Ttl => {
                "Most have expired: restrict the scan to keys that are younger than the TTL."
            }
        };
        let grace = self.table.options().gc_grace_seconds;
        format!("{advice} COMPACT purges them once gc_grace_seconds ({grace}) has passed.")
    }
}
