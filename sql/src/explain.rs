//! `EXPLAIN` and `EXPLAIN ANALYZE`.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use barrow_engine::Counts;

use crate::error::Result;
use crate::execution::Execution;
use crate::lifecycle::LifecyclePlan;
use crate::meter::{self, MeteredScan};
use crate::prepared::Plan;
use crate::query::Query;
use crate::write::Written;

pub(crate) fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("QUERY PLAN", DataType::Utf8View, true)]))
}

fn tombstone_line(verb: &str, counts: &Counts) -> String {
    format!("Tombstones {verb}: {} ({})", counts.total(), meter::by_kind(counts))
}

fn drain(mut scan: MeteredScan, execution: &Execution) -> Result<u64> {
    let mut rows = 0;
    while let Some(batch) = scan.next_batch()? {
        execution.meter.check_running()?;
        rows += batch.rows as u64;
    }
    Ok(rows)
}

/// Returns the lines of its plan, and with `analyze` the number of its rows.
fn run_query(query: &Query, analyze: bool, execution: &Execution) -> Result<(Vec<String>, u64)> {
    let physical = query.instantiate(execution, execution.own_seq)?;
    let (lines, mut rows) = (physical.describe().lines().map(String::from).collect(), 0);
    if analyze {
        let mut running = physical.start(execution, query.schema.clone())?;
        while let Some(batch) = running.next_batch()? {
            rows += batch.num_rows() as u64;
        }
    } else {
        physical.scans().into_iter().try_for_each(|scan| drain(scan, execution).map(drop))?;
    }
    Ok((lines, rows))
}

/// With `analyze` the statement really runs, and a write's commit is returned. Without it a read
/// runs only its scans, and a write commits nothing; no threshold then aborts, so that this can
/// explain a statement that one does abort.
pub(crate) fn run(
    plan: &Plan,
    analyze: bool,
    execution: &Execution,
) -> Result<(RecordBatch, Option<Written>)> {
    let started = Instant::now();
    if !analyze {
        execution.meter.lift_limits();
    }
    let (mut lines, mut written, mut rows) = (Vec::new(), None, 0);
    match plan {
        Plan::Direct(direct) => {
            lines.push(format!(
                "Direct scan of {}{}",
                direct.table.name,
                if direct.reversed { ", in reverse" } else { "" }
            ));
            rows = drain(execution.scan(direct, true)?, execution)?;
        }
        Plan::Lookup(lookup) => {
            lines.push(format!("Direct scan of {}", lookup.table.name));
            rows = lookup.run(execution)?.num_rows() as u64;
        }
        Plan::Totals(totals) if totals.run(execution)?.is_some() => {
            lines.push(format!("Direct scan of {}", totals.read.table.name));
            rows = 1;
        }
        Plan::Totals(totals) => {
            (lines, rows) = run_query(totals.query(execution)?, analyze, execution)?
        }
        Plan::Query(query) => (lines, rows) = run_query(query, analyze, execution)?,
        Plan::Writes(writes) => {
            lines.extend(writes.describe());
            written = Some(writes.run(execution, analyze)?);
        }
        Plan::Lifecycle(LifecyclePlan::Undelete(undelete)) => {
            let (done, restored) = undelete.run(execution, analyze)?;
            lines.extend(undelete.describe(&restored));
            lines.extend(done.notices.iter().filter_map(|notice| notice.detail.clone()));
            written = Some(done);
        }
        Plan::Json(inner) => return run(inner, analyze, execution),
        Plan::Catalog(_) => lines.push("Read of the catalog".into()),
        _ => unreachable!("the parser allows no other"),
    }
    match &written {
        Some(written) => {
            // A batch reads no rows to count them.
            if !matches!(plan, Plan::Writes(writes) if !writes.command().1) {
                lines.push(format!("Rows affected: {}", written.rows));
            }
            lines.push(tombstone_line("written", &written.commit.tombstones));
        }
        None => lines.extend(analyze.then(|| format!("Rows returned: {rows}"))),
    }
    let total = execution.meter.total();
    if total.is_some() || written.is_none() {
        lines
            .push(format!("Live rows read: {}", total.as_ref().map_or(0, |total| total.live_rows)));
        lines.push(tombstone_line("read", &execution.meter.counts().1));
        lines.extend(
            total
                .as_ref()
                .and_then(|total| total.worst_partition())
                .map(|worst| format!("Worst partition: {worst}")),
        );
    }
    lines.extend(
        analyze.then(|| format!("Execution time: {:.3} ms", started.elapsed().as_secs_f64() * 1e3)),
    );
    Ok((
        RecordBatch::try_new(schema(), vec![Arc::new(StringViewArray::from(lines))])?,
        written.filter(|_| analyze),
    ))
}
