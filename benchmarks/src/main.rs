//! Runs Barrow beside its peers on the same seeded data, and checks every answer.

mod chart;
mod client;
mod data;
mod measure;
mod report;
mod server;
mod targets;
mod wire;
mod workloads;

use std::path::PathBuf;

use anyhow::Context;
use clap::{Parser, ValueEnum};

use crate::measure::Results;
use crate::workloads::Workload;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum System {
    Barrow,
    Postgres,
    Cassandra,
    Duckdb,
    Rocksdb,
    /// RocksDB with `min_tombstones_for_range_conversion` set.
    RocksdbConverting,
}

impl System {
    fn name(self) -> &'static str {
        ["Barrow", "PostgreSQL", "Cassandra", "DuckDB", "RocksDB", "RocksDB, converting"]
            [self as usize]
    }
}

/// Runs Barrow beside its peers, and prints a table of ratios.
#[derive(Parser)]
#[command(name = "benchmarks/run")]
pub struct Options {
    /// Run only these workloads.
    #[arg(long, value_delimiter = ',')]
    workload: Vec<Workload>,
    /// Run only these peers beside Barrow; `barrow` runs none.
    #[arg(long, value_delimiter = ',')]
    peer: Vec<System>,
    /// Where to draw the chart, as SVG.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Where the peers are installed.
    #[arg(long, hide = true)]
    peers: PathBuf,
    #[arg(long, hide = true)]
    barrow: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let (options, mut results) = (Options::parse(), Results::default());
    let workloads =
        if options.workload.is_empty() { Workload::value_variants() } else { &options.workload };
    for workload in workloads {
        let is_wanted = |system: &&System| {
            options.peer.is_empty() || options.peer.contains(system) || **system == System::Barrow
        };
        for system in workload.systems().iter().filter(is_wanted) {
            eprintln!("{workload:?} on {}", system.name());
            let recorder = results.recorder(*system);
            workload
                .run(&options, recorder)
                .await
                .with_context(|| format!("{workload:?} on {}", system.name()))?;
        }
    }
    let rows = report::rows(&results);
    print!("{}", report::table(&rows));
    options.chart.iter().try_for_each(|path| std::fs::write(path, chart::svg(&rows)))?;
    Ok(())
}
