//! What each shape of statement has cost since the database was opened.

mod entry;
mod shape;

use std::collections::HashMap;
use std::sync::Arc;

use barrow_engine::TableName;
use parking_lot::{Mutex, RwLock};

pub use entry::Totals;
pub(crate) use entry::{Call, Entry};
pub(crate) use shape::Shape;

use crate::database::Database;

const ENTRIES_MAX: usize = 2000;
/// Stands for the statements that there was no room for.
const OTHERS: &str = "(other statements)";

#[derive(Clone)]
pub(crate) struct Statistics(Arc<Registry>);

struct Registry {
    entries: RwLock<foldhash::HashMap<Arc<str>, Entry>>,
    /// Takes over the counts of evicted entries, so that the sums never fall.
    others: Entry,
    alarms: Arc<TableAlarms>,
}

pub(crate) struct StatementTotals {
    pub id: String,
    pub text: String,
    pub totals: Totals,
}

/// How often reads of one table went over each threshold.
#[derive(Clone, Copy, Default)]
pub struct Alarms {
    pub warnings: u64,
    pub aborts: u64,
}

#[derive(Default)]
struct TableAlarms(Mutex<HashMap<TableName, Alarms>>);

impl TableAlarms {
    /// Tables come and go, so counting starts again once there are this many.
    const TABLES_MAX: usize = 100_000;

    fn add(&self, table: &TableName, is_abort: bool) {
        let mut tables = self.0.lock();
        if tables.len() == Self::TABLES_MAX {
            tables.clear();
        }
        let Alarms { warnings, aborts } = tables.entry(table.clone()).or_default();
        *if is_abort { aborts } else { warnings } += 1;
    }
}

impl Default for Statistics {
    fn default() -> Self {
        let alarms = Arc::<TableAlarms>::default();
        let others = Entry::new(OTHERS.into(), alarms.clone());
        Self(Arc::new(Registry { entries: RwLock::default(), others, alarms }))
    }
}

impl Statistics {
    pub fn entry(&self, shape: &Shape) -> Entry {
        let Registry { entries, others, alarms } = &*self.0;
        if let Some(entry) = entries.read().get(shape.text()) {
            return entry.clone();
        }
        let mut entries = entries.write();
        if entries.len() >= ENTRIES_MAX {
            // What a prepared statement holds can still be counted into, so it stays.
            let idle = entries.iter().filter(|(_, entry)| !entry.is_held());
            let mut idle: Vec<_> =
                idle.map(|(text, entry)| (entry.totals().weight(), text.clone())).collect();
            idle.sort_unstable_by_key(|(weight, _)| *weight);
            for (_, text) in idle.iter().take(ENTRIES_MAX / 4) {
                entries.remove(text).inspect(|evicted| others.absorb(evicted));
            }
        }
        if entries.len() >= ENTRIES_MAX {
            return others.clone();
        }
        let text = Arc::<str>::from(shape.text());
        entries.entry(text.clone()).or_insert_with(|| Entry::new(text, alarms.clone())).clone()
    }

    /// Those that have run, in order of their text.
    pub fn statements(&self) -> Vec<StatementTotals> {
        let entries = self.0.entries.read();
        let described = entries.values().chain([&self.0.others]).map(|entry| StatementTotals {
            id: entry.id().into(),
            text: entry.text().into(),
            totals: entry.totals(),
        });
        let mut statements: Vec<_> = described.filter(|row| row.totals.calls > 0).collect();
        drop(entries);
        statements.sort_unstable_by(|left, right| left.text.cmp(&right.text));
        statements
    }
}

impl Database {
    /// The sums of `system.statement_stats`.
    pub fn statement_totals(&self) -> Totals {
        let Registry { entries, others, alarms } = &*self.0.statistics.0;
        let (entries, sum) = (entries.read(), Entry::new("".into(), alarms.clone()));
        entries.values().chain([others]).for_each(|entry| sum.absorb(entry));
        sum.totals()
    }

    pub fn alarms(&self, table: &TableName) -> Alarms {
        self.0.statistics.0.alarms.0.lock().get(table).copied().unwrap_or_default()
    }
}
