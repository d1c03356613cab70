//! Every write that was ever made, and what a read may therefore find.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{AddAssign, Range};

use barrow_engine::Timestamp;

pub struct Write {
    pub rows: Range<i64>,
    pub timestamp: Timestamp,
    pub effect: Effect,
    /// How many had been acknowledged at quorum before it was.
    pub acknowledged_as: Option<u64>,
}

/// A value is the index of its write.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Put,
    Expiring,
    Delete,
    /// Backdated, at a node that had no tombstone over it. It may count as new, or as hidden.
    Unsure,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub acknowledged: u64,
    pub unconfirmed: u64,
    pub refused: u64,
    pub reads: u64,
    pub read_repairs: u64,
    pub repairs: u64,
    pub removals: u64,
    pub purged: u64,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.acknowledged += other.acknowledged;
        self.unconfirmed += other.unconfirmed;
        self.refused += other.refused;
        self.reads += other.reads;
        self.read_repairs += other.read_repairs;
        self.repairs += other.repairs;
        self.removals += other.removals;
        self.purged += other.purged;
    }
}

#[derive(Default)]
pub struct Model {
    pub writes: Vec<Write>,
    pub totals: Totals,
    pub fault: Option<String>,
    /// By host and row, the value that it last showed, and those that it has stopped showing.
    shown: BTreeMap<(usize, i64), (Option<i64>, BTreeSet<i64>)>,
}

impl Model {
    pub fn fail(&mut self, fault: String) {
        self.fault.get_or_insert(fault);
    }

    pub fn acknowledge(&mut self, index: usize) {
        self.writes[index].acknowledged_as = Some(self.totals.acknowledged);
        self.totals.acknowledged += 1;
    }

    /// `acknowledged` is how many writes the read had to see.
    pub fn check(&mut self, host: usize, row: i64, found: Option<i64>, acknowledged: u64) {
        let fault =
            self.fault_in(row, found, acknowledged).or_else(|| self.note_shown(host, row, found));
        fault.into_iter().for_each(|fault| self.fail(format!("row {row} on host {host}: {fault}")));
    }

    fn fault_in(&self, row: i64, found: Option<i64>, acknowledged: u64) -> Option<String> {
        let here = || self.writes.iter().enumerate().filter(|(_, write)| write.rows.contains(&row));
        let owed = here().filter(|(_, write)| {
            write.effect != Effect::Unsure
                && write.acknowledged_as.is_some_and(|order| order < acknowledged)
        });
        let rank = |write: &Write| (write.timestamp, write.effect == Effect::Delete);
        let (index, winner) = owed.max_by_key(|(_, write)| rank(write))?;
        let may_hide = |write: &Write| {
            matches!(write.effect, Effect::Delete | Effect::Expiring)
                && write.timestamp >= winner.timestamp
        };
        match found.map(|value| (value, &self.writes[value as usize])) {
            Some((_, write)) if write.effect == Effect::Unsure || rank(write) >= rank(winner) => {
                None
            }
            Some((value, _)) if winner.effect == Effect::Delete => {
                Some(format!("value {value} is back, which write {index} deleted"))
            }
            Some((value, _)) => Some(format!("write {index} is lost, and value {value} shows")),
            None => (!here().any(|(_, write)| may_hide(write)))
                .then(|| format!("write {index} is lost")),
        }
    }

    /// At any consistency, a node never shows again what it has stopped showing.
    fn note_shown(&mut self, host: usize, row: i64, found: Option<i64>) -> Option<String> {
        let (last, gone) = self.shown.entry((host, row)).or_default();
        gone.extend(std::mem::replace(last, found).filter(|last| Some(*last) != found));
        // A clock that steps back can bring an expired value back, on a single server too.
        let back = found.filter(|value| {
            gone.contains(value) && self.writes[*value as usize].effect == Effect::Put
        });
        back.map(|value| format!("value {value} is back, after it was deleted or overwritten"))
    }
}
