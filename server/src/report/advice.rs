//! What is wrong with a table, and what to change.

use maud::{Markup, html};

use super::facts::{Row, Table, commonest};
use super::wording::{bytes, counted, literal, percent, seconds, sql_name};

/// Less dead data than this is not worth anyone's time.
const NOTABLE_BYTES: u64 = 1 << 20;
const NOTABLE_PERCENT: f64 = 25.0;

/// From the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    ReadsAbort,
    ScansAbort,
    ReadsWarn,
    ScansWarn,
    PurgeOverdue,
    HoldsSpace,
    Fine,
}

impl Verdict {
    pub fn of(table: &Table, now: i64) -> Self {
        // As in reads, a failure threshold that nobody set leaves out NULLs and overwrites.
        let is_set = table.stats.text("tombstone_failure_threshold").is_some();
        let aborts = |row: &Row| {
            let spared = if is_set {
                0
            } else {
                row.count("caused_by_null") + row.count("caused_by_overwrite")
            };
            table.failure_threshold.is_some_and(|limit| row.count("tombstones") - spared > limit)
        };
        let warns =
            |row: &Row| table.warn_threshold.is_some_and(|limit| row.count("tombstones") > limit);
        match () {
            () if table.worst_partitions.iter().any(aborts) => Self::ReadsAbort,
            () if aborts(&table.stats) => Self::ScansAbort,
            () if table.worst_partitions.iter().any(warns) => Self::ReadsWarn,
            () if warns(&table.stats) => Self::ScansWarn,
            () if table.overdue_seconds(now).is_some() => Self::PurgeOverdue,
            () if is_notable(table.stats.count("reclaimable_bytes"), table) => Self::HoldsSpace,
            () => Self::Fine,
        }
    }

    /// Its words, and the class that colours them.
    pub fn label(self) -> (&'static str, &'static str) {
        match self {
            Self::ReadsAbort => ("Partition reads abort", "bad"),
            Self::ScansAbort => ("Full scans abort", "bad"),
            Self::ReadsWarn => ("Partition reads warn", "warn"),
            Self::ScansWarn => ("Full scans warn", "warn"),
            Self::PurgeOverdue => ("Purge is overdue", "bad"),
            Self::HoldsSpace => ("Holds dead space", "warn"),
            Self::Fine => ("Fine", "fine"),
        }
    }
}

fn is_notable(dead_bytes: u64, table: &Table) -> bool {
    dead_bytes >= NOTABLE_BYTES
        && percent(dead_bytes, table.stats.count("bytes")) >= NOTABLE_PERCENT
}

/// The most urgent first.
pub(super) fn changes(table: &Table, now: i64) -> Vec<Markup> {
    let verdict = Verdict::of(table, now);
    let mut changes =
        Vec::from_iter((verdict <= Verdict::ScansWarn).then(|| fewer_tombstones(table)));
    if verdict < Verdict::Fine {
        changes.extend(sooner_purge(table, verdict, now));
    }
    changes
}

fn fewer_tombstones(table: &Table) -> Markup {
    let columns = html! {
        @for (index, column) in table.worst_columns.iter().enumerate() {
            (if index == 0 { ", above all in " } else { ", " }) code { (literal(column)) }
        }
    };
    html! {
        @match (commonest(table.stats.by_cause()), commonest(table.stats.by_kind())) {
            ("view", _) => {
                b { "Change the view's key less often." }
                " Each write to the base table that moves or removes a row leaves a tombstone here."
            }
            ("null", _) => {
                b { "Stop writing NULL for missing values" } (columns) ". Leave the column out, send "
                code { "UNSET" } ", or " code { "SET null_writes = 'skip'" } "."
            }
            ("overwrite", _) => {
                b { "Stop assigning whole collections" } (columns) ". Add to them with "
                code { "c = c + …" } ", or make them " code { "frozen" } "."
            }
            ("ttl", _) => {
                b { "Read only what is younger than the TTL." }
                " Put a time in the key, and give every read a lower bound on it."
            }
            (_, "row") => {
                b { "Delete rows by range, not one by one." }
                " One " code { "DELETE" } " with " code { "<=" } " on the clustering column leaves one tombstone, and replaces all that it covers."
            }
            (_, "partition") => {
                b { "Delete partitions by range." }
                " One " code { "DELETE" } " with an inequality on the first key column leaves one tombstone, and replaces all that it covers."
            }
            (_, "range") => {
                b { "Delete fewer and wider ranges." } " A range with an open start replaces all earlier ones."
            }
            _ => {
                b { "Delete whole rows, or select fewer columns." }
                " A deleted cell counts only in reads of its column."
            }
        }
    }
}

fn sooner_purge(table: &Table, verdict: Verdict, now: i64) -> Vec<Markup> {
    let (stats, name) = (&table.stats, sql_name(table));
    let is_ripe = |slot: &&Row| slot.time("purgeable_at").is_some_and(|at| at <= now);
    let ripe_bytes: u64 =
        table.schedule.iter().filter(is_ripe).map(|slot| slot.count("reclaimable_bytes")).sum();
    let (dead_bytes, tombstones) = (stats.count("reclaimable_bytes"), stats.count("tombstones"));
    let ripe_tombstones = stats.count("purgeable_tombstones");
    let mut changes = Vec::new();
    if let Some(late) = table.overdue_seconds(now) {
        changes.push(html! {
            b { "Deleted data is " (seconds(late)) " past its purge deadline." }
            " It goes only while the database is open and nothing holds it. Start the server, or run "
            code { "COMPACT TABLE " (name) }
        });
    } else if percent(ripe_bytes, dead_bytes).max(percent(ripe_tombstones, tombstones))
        >= NOTABLE_PERCENT
    {
        changes.push(html! {
            b { "Compact now." } " That frees " (bytes(ripe_bytes))
            @if ripe_tombstones > 0 { " and purges " (counted(ripe_tombstones, "tombstone")) }
            ": " code { "COMPACT TABLE " (name) }
        });
    }
    let waiting_bytes = dead_bytes.saturating_sub(ripe_bytes);
    if is_notable(waiting_bytes, table)
        || verdict <= Verdict::ScansAbort && ripe_tombstones < tombstones
    {
        changes.push(html! {
            b { "Lower " code { "gc_grace_seconds" } } " if you need less than " (seconds(stats.count("gc_grace_seconds")))
            " to undo a delete. Or erase all that is dead now, for good: " code { "PURGE TABLE " (name) }
        });
    }
    changes
}
