//! `PURGE TABLE`, and its receipt.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use barrow_engine::ScalarType::{self, BigInt, Text, Timestamp};
use barrow_engine::replication::Remnants;
use barrow_engine::{Backups, Erased, Table};

use super::{counts, go_on, receipt, times};
use crate::error::Result;
use crate::execution::Execution;
use crate::value::Value;

pub(super) const COLUMNS: [(&str, ScalarType); 8] = [
    ("table", Text),
    ("purged_at", Timestamp),
    ("tombstones_purged", BigInt),
    ("tombstones_kept", BigInt),
    ("bytes_before", BigInt),
    ("bytes_after", BigInt),
    ("open_readers", Text),
    ("earlier_backups", Text),
];

/// One row for the table, and one for each of its views.
pub(super) fn run(table: &Arc<Table>, execution: &Execution) -> Result<RecordBatch> {
    let (engine, purged_at) = (execution.engine(), execution.engine().now());
    let (go_on, peers) = (go_on(execution.meter), engine.peers());
    let elsewhere = peers.map(|peers| peers.erase(table, &go_on)).transpose()?.unwrap_or_default();
    let erased = engine.erase(table, &go_on)?;
    let at_others = |of: fn(&Remnants) -> Vec<String>| {
        let named = move |other: &Remnants| -> Vec<_> {
            of(other).iter().map(|item| format!("{item} at {}", other.address)).collect()
        };
        elsewhere.iter().flat_map(named)
    };
    let backups = list(
        names_of(&engine.catalog().backups)
            .into_iter()
            .chain(at_others(|other| names_of(&other.backups))),
    );
    let texts = |text: &dyn Fn(&Erased) -> Option<String>| -> ArrayRef {
        Arc::new(erased.iter().map(text).collect::<StringViewArray>())
    };
    let numbers = |number: fn(&Erased) -> u64| counts(erased.iter().map(number));
    let arrays = vec![
        texts(&|erased| Some(erased.table.name.to_string())),
        times(purged_at, erased.len()),
        numbers(|erased| erased.outcome.purged.total()),
        numbers(|erased| erased.outcome.kept.total()),
        numbers(|erased| erased.bytes_before),
        numbers(|erased| erased.bytes_after),
        texts(&|erased| {
            list(
                erased
                    .holders
                    .iter()
                    .map(ToString::to_string)
                    .chain(at_others(|other| other.holders.clone())),
            )
        }),
        texts(&|_| backups.clone()),
    ];
    receipt(&COLUMNS, arrays)
}

fn names_of(Backups { latest, older, .. }: &Backups) -> Vec<String> {
    let named = latest.iter().rev();
    let named =
        named.map(|backup| format!("{} ({})", backup.path, Value::Timestamp(backup.taken_at.0)));
    named.chain((*older > 0).then(|| format!("and {older} older"))).collect()
}

fn list(items: impl Iterator<Item = String>) -> Option<String> {
    Some(items.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty())
}
