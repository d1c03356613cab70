//! What is compared with what, and the ratio that Barrow aims for.

use crate::System::{self, Barrow, Cassandra, Duckdb, Postgres, Rocksdb, RocksdbConverting};
use crate::workloads::analytics::QUERIES;
use crate::workloads::shapes::SHAPES;
use crate::workloads::workers::{self, ALONE, ONE, TWO};
use crate::workloads::{replicas, steady};

const SERVED_PEERS: &[System] = &[Postgres, Cassandra];

pub struct Target {
    pub label: String,
    /// Several make a geometric mean.
    pub measures: Vec<String>,
    /// The best of these counts.
    pub rivals: &'static [System],
    /// The rivals' measures, one for each of Barrow's.
    pub rival_measures: Vec<String>,
    /// The least that the rival's cost over Barrow's should be. `None` if it is only reported.
    pub ratio: Option<f64>,
    pub is_charted: bool,
}

fn versus(
    measure: impl Into<String>,
    rivals: &'static [System],
    ratio: impl Into<Option<f64>>,
) -> Target {
    let label: String = measure.into();
    Target {
        measures: vec![label.clone()],
        rival_measures: vec![label.clone()],
        label,
        rivals,
        ratio: ratio.into(),
        is_charted: false,
    }
}

/// Barrow may cost at most `factor` times its own other figure.
fn within(measure: impl Into<String>, factor: f64, own: impl Into<String>) -> Target {
    Target { rival_measures: vec![own.into()], ..versus(measure, &[Barrow], 1.0 / factor) }
}

fn charted(target: Target) -> Target {
    Target { is_charted: true, ..target }
}

fn queues(targets: &mut Vec<Target>) {
    for queue in ["queue", "reversed queue", "expired queue"] {
        for state in ["after the deletes", "after a flush", "fed and consumed"] {
            let measure = format!("{queue}, {state}");
            targets.push(within(&measure, 2.0, format!("clean queue, {state}")));
            targets.push(Target {
                is_charted: measure == "queue, fed and consumed",
                ..versus(&measure, SERVED_PEERS, 50.0)
            });
            targets.push(versus(format!("embedded {measure}"), &[Rocksdb], 1000.0));
            targets.push(versus(format!("embedded {measure}"), &[RocksdbConverting], 1.0));
        }
        targets.push(versus(format!("{queue}, first read"), SERVED_PEERS, None));
        targets.push(versus(
            format!("embedded {queue}, first read"),
            &[Rocksdb, RocksdbConverting],
            None,
        ));
    }
}

fn analytics(targets: &mut Vec<Target>) {
    let mean = |state: &str, rivals, ratio: Option<f64>| {
        let measures: Vec<_> =
            QUERIES[1..].iter().map(|(name, _)| format!("{name}{state}")).collect();
        Target {
            rival_measures: measures.clone(),
            measures,
            ..versus(format!("analytics{state}, geometric mean"), rivals, ratio)
        }
    };
    targets.extend(QUERIES.map(|(name, _)| versus(name, &[Duckdb], 0.7)));
    targets.extend([
        charted(mean("", &[Duckdb], Some(1.5))),
        mean("", &[Postgres], Some(10.0)),
        mean(", cold", &[Duckdb], None),
        mean(", cold", &[Postgres], None),
    ]);
    let compacted = mean("", &[Barrow], None).measures;
    targets.push(Target {
        rival_measures: compacted.clone(),
        ..mean(", uncompacted", &[Barrow], Some(1.0 / 1.5))
    });
    targets.push(Target {
        rival_measures: compacted,
        ..mean(", uncompacted, first run", &[Barrow], None)
    });
}

fn scale_out(targets: &mut Vec<Target>) {
    for (name, _) in workers::queries() {
        let two = versus(format!("{name}, {TWO}"), &[Barrow], None);
        targets.push(Target { rival_measures: vec![format!("{name}, {ONE}")], ..two });
        targets.push(versus(format!("{name}, {TWO}, bytes"), &[], None));
    }
    let cases = [("", ONE, Some(1.5)), (", cold", ONE, None), ("", ALONE, None)];
    for (state, rival, ratio) in cases {
        // As in the other mean, the count stays out.
        let all = |setup| {
            workers::queries().skip(1).map(|(name, _)| format!("{name}{state}, {setup}")).collect()
        };
        let label = format!("analytics{state}, {TWO}, geometric mean");
        targets.push(Target {
            measures: all(TWO),
            rival_measures: all(rival),
            ..versus(label, &[Barrow], ratio)
        });
    }
}

fn replica_sets(targets: &mut Vec<Target>) {
    for measure in ["quorum point read", "quorum upsert"] {
        targets.push(versus(measure, &[Cassandra], 2.0));
        targets.push(versus(format!("{measure}, one connection"), &[Cassandra], None));
    }
    targets.extend([
        versus("quorum 100-row slice", &[Cassandra], None),
        versus(replicas::JOIN, &[], None),
        versus(replicas::REPAIR, &[], None),
        within(replicas::REPAIR_BYTES, 0.02, replicas::REPLICA_BYTES),
    ]);
}

fn language(targets: &mut Vec<Target>) {
    let measures = [
        "write a list of 10",
        "read a list of 10",
        "append to a list",
        "set a map entry",
        "read a map entry",
        "batch of 10 upserts",
        "insert if not exists",
        "compare and set",
        "upsert under a view",
        "read 10 rows of a view",
        "delete 5% of 1M rows by predicate",
        "delete 5 of a partition's 1,000 rows by predicate",
    ];
    targets.extend(measures.map(|measure| versus(measure, SERVED_PEERS, 2.0)));
    targets.push(versus("build a view of 200,000 rows", &[Postgres], None));
}

fn steady_traffic(targets: &mut Vec<Target>) {
    for figure in [steady::DISK, steady::READ] {
        let measure = |period| steady::measure(period, figure);
        targets
            .extend((0..steady::PERIODS).map(|period| versus(measure(period), &[Cassandra], None)));
        // The first period fills the table.
        targets.push(within(measure(steady::PERIODS - 1), 1.25, measure(1)));
    }
    targets.push(versus(steady::AMPLIFICATION, &[Cassandra], None));
}

pub fn all() -> Vec<Target> {
    let mut targets = Vec::new();
    queues(&mut targets);
    for measure in ["partition with 90% deleted", "slice among range tombstones"] {
        targets.extend([
            versus(measure, &[Cassandra], 10.0),
            charted(versus(measure, &[Postgres], 2.0)),
        ]);
    }
    let served = [
        ("point read", 2.5),
        ("point read, pipelines of 32", 2.5),
        ("unprepared point read", 2.0),
        ("100-row slice", 2.0),
    ];
    targets.extend(served.map(|(measure, ratio)| charted(versus(measure, SERVED_PEERS, ratio))));
    for measure in ["durable upsert", "durable delete"] {
        targets.extend([
            charted(versus(measure, SERVED_PEERS, 3.0)),
            versus(format!("{measure}, p99"), SERVED_PEERS, 1.0),
        ]);
    }
    targets.extend([
        charted(versus("delete a range of 1M rows", &[Postgres], 100.0)),
        charted(versus("COPY of 2M rows", &[Postgres], 3.0)),
        charted(versus("embedded put", &[Rocksdb], 2.0)),
        charted(versus("embedded cached get", &[Rocksdb], 2.0)),
        charted(versus("embedded uncached get", &[Rocksdb], None)),
    ]);
    language(&mut targets);
    steady_traffic(&mut targets);
    analytics(&mut targets);
    scale_out(&mut targets);
    replica_sets(&mut targets);
    targets.extend([
        within("busy point read, p99", 5.0, "idle point read, p99"),
        versus("busy point read, p99", &[Postgres], 1.0),
        charted(versus("disk after a purge, bytes", &[Cassandra], 1.0)),
        within("100M rows, peak memory, bytes", 1.25, "memory limit, bytes"),
    ]);
    targets.extend(["load", "compact", "first scan"].map(|work| {
        within(format!("100M rows, {work}, per row"), 1.3, format!("10M rows, {work}, per row"))
    }));
    for shape in SHAPES {
        targets.extend(
            ["COPY", "point read", "aggregate", "read all"]
                .map(|work| versus(format!("{}, {work}", shape.name), &[Postgres], None)),
        );
    }
    targets
}
