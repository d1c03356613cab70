//! All that the page says comes from these queries.

use std::collections::HashMap;

use barrow_sql::{Kind, Result, Session, Value};

const WORST_PARTITIONS: &str = "
    SELECT * FROM system.partition_stats
    WHERE keyspace_name = $1 AND table_name = $2 AND (tombstones > 0 OR dead_rows > 0)
    ORDER BY tombstones DESC, reclaimable_bytes DESC, partition_key LIMIT 5";
const NULLED_COLUMNS: &str = "
    SELECT column_name FROM system.tombstones
    WHERE keyspace_name = $1 AND table_name = $2 AND cause = $3
    GROUP BY column_name ORDER BY count(*) DESC, column_name LIMIT 3";
const BLOCKERS: &str = "
    SELECT keyspace_name, table_name, reason,
           min(blocker) AS blocker, count(DISTINCT blocker) AS blockers, max(expected_at) AS expected_at
    FROM system.purge_blockers GROUP BY 1, 2, 3 ORDER BY reason";

pub(super) const CAUSES: [&str; 5] = ["delete", "null", "overwrite", "ttl", "view"];

/// A row of a result, by the names of its columns.
pub(super) struct Row(HashMap<String, Value>);

impl Row {
    pub fn count(&self, column: &str) -> u64 {
        if let Value::Int(count) = self.0[column] { count as u64 } else { 0 }
    }

    pub fn text(&self, column: &str) -> Option<&str> {
        if let Value::Text(text) = &self.0[column] { Some(text) } else { None }
    }

    pub fn time(&self, column: &str) -> Option<i64> {
        if let Value::Timestamp(micros) = self.0[column] { Some(micros) } else { None }
    }

    pub fn by_kind(&self) -> [(&'static str, u64); 6] {
        Kind::ALL.map(|kind| (kind.name(), self.count(&format!("{kind}_tombstones"))))
    }

    pub fn by_cause(&self) -> [(&'static str, u64); 5] {
        CAUSES.map(|cause| (cause, self.count(&format!("caused_by_{cause}"))))
    }

    fn table(&self) -> (String, String) {
        (self.0["keyspace_name"].to_string(), self.0["table_name"].to_string())
    }
}

/// The name with the highest count.
pub(super) fn commonest<const N: usize>(counts: [(&'static str, u64); N]) -> &'static str {
    counts.into_iter().rev().max_by_key(|(_, count)| *count).map_or("", |(name, _)| name)
}

pub(super) struct Table {
    pub keyspace: String,
    pub name: String,
    pub stats: Row,
    /// The table's own, or else the defaults. `None` is off.
    pub warn_threshold: Option<u64>,
    pub failure_threshold: Option<u64>,
    pub worst_partitions: Vec<Row>,
    /// If most tombstones come from NULLs or overwrites, the columns that have most of those.
    pub worst_columns: Vec<String>,
    pub schedule: Vec<Row>,
    pub blockers: Vec<Row>,
}

impl Table {
    pub fn has_dead(&self) -> bool {
        self.stats.count("tombstones") > 0 || self.stats.count("reclaimable_bytes") > 0
    }

    /// By how many seconds the oldest dead data has outstayed its purge deadline.
    pub fn overdue_seconds(&self, now: i64) -> Option<u64> {
        let due_at = self.stats.time("purge_due_at").filter(|at| *at < now)?;
        Some(now.abs_diff(due_at).div_ceil(1_000_000))
    }

    /// When the last of what is dead now comes out of grace.
    pub fn grace_ends_at(&self) -> Option<i64> {
        self.schedule.last()?.time("purgeable_at")
    }
}

fn query(session: &mut Session, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
    let mut response = session.execute(sql, parameters)?;
    let fields = response.schema().into_iter().flat_map(|schema| schema.fields());
    let names: Vec<_> = fields.map(|field| field.name().clone()).collect();
    Ok(response
        .rows()?
        .into_iter()
        .map(|row| Row(names.iter().cloned().zip(row).collect()))
        .collect())
}

fn by_table(rows: Vec<Row>) -> HashMap<(String, String), Vec<Row>> {
    let mut tables = HashMap::<_, Vec<_>>::new();
    rows.into_iter().for_each(|row| tables.entry(row.table()).or_default().push(row));
    tables
}

fn threshold(session: &mut Session, stats: &Row, name: &str) -> Result<Option<u64>> {
    Ok(match stats.text(name) {
        Some(own) => own.parse().ok(),
        None => query(session, &format!("SHOW {name}"), &[])?[0]
            .text(name)
            .and_then(|text| text.parse().ok()),
    })
}

pub(super) fn gather(session: &mut Session) -> Result<Vec<Table>> {
    let mut schedules =
        by_table(query(session, "SELECT * FROM system.purge_schedule ORDER BY purgeable_at", &[])?);
    let mut blockers = by_table(query(session, BLOCKERS, &[])?);
    let mut tables = Vec::new();
    for stats in query(session, "SELECT * FROM system.table_stats", &[])? {
        let (names, cause) = (stats.table(), commonest(stats.by_cause()));
        let parameters = [&names.0, &names.1, cause].map(Value::from);
        let worst_partitions = match stats.count("tombstones") {
            0 => Vec::new(),
            _ => query(session, WORST_PARTITIONS, &parameters[..2])?,
        };
        let worst_columns = match cause {
            "null" | "overwrite" => query(session, NULLED_COLUMNS, &parameters)?,
            _ => Vec::new(),
        };
        tables.push(Table {
            warn_threshold: threshold(session, &stats, "tombstone_warn_threshold")?,
            failure_threshold: threshold(session, &stats, "tombstone_failure_threshold")?,
            worst_partitions,
            worst_columns: worst_columns
                .iter()
                .filter_map(|row| row.text("column_name").map(Into::into))
                .collect(),
            schedule: schedules.remove(&names).unwrap_or_default(),
            blockers: blockers.remove(&names).unwrap_or_default(),
            keyspace: names.0,
            name: names.1,
            stats,
        });
    }
    Ok(tables)
}
