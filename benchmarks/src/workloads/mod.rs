pub mod analytics;
mod atomic;
mod bulk;
mod collections;
mod deletes;
mod embedded;
mod keys;
mod queue;
pub mod replicas;
pub mod shapes;
pub mod steady;
mod views;
pub mod workers;

use anyhow::Result;

use crate::measure::Recorder;
use crate::server::{Cores, Server};
use crate::{Options, System};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Workload {
    /// The first live rows behind a million dead ones.
    Queue,
    /// Scans through scattered row and range tombstones.
    Holes,
    /// Point reads, slices, upserts and deletes on many connections.
    Keys,
    /// Deleting a range of a million rows.
    RangeDelete,
    /// Deletes by a condition on a value.
    PredicateDelete,
    /// Writing, changing and reading lists and maps.
    Collections,
    /// Batches and conditional writes.
    Atomic,
    /// Building a materialized view, writing under it and reading it.
    Views,
    /// Disk use and read latency under unending TTL and delete traffic.
    Steady,
    Copy,
    /// Point reads while an analytic query and a compaction run.
    Mixed,
    /// Size on disk after a purge.
    Disk,
    /// Puts, gets and queues, in process.
    Embedded,
    Analytics,
    /// 100 million rows in 1 GiB.
    Scale,
    /// Other keys, widths and sizes.
    Shapes,
    /// Analytics on a backup, with two workers against one.
    Workers,
    /// Quorum reads and writes on three nodes.
    Replicas,
    /// Joining a replica set, and repairing a node that missed some writes.
    Repair,
}

impl Workload {
    pub fn systems(self) -> &'static [System] {
        use System::{Barrow, Cassandra, Duckdb, Postgres, Rocksdb, RocksdbConverting};
        match self {
            Self::Queue
            | Self::Holes
            | Self::Keys
            | Self::Collections
            | Self::Atomic
            | Self::Views => &[Barrow, Postgres, Cassandra],
            Self::RangeDelete | Self::PredicateDelete | Self::Copy | Self::Mixed | Self::Shapes => {
                &[Barrow, Postgres]
            }
            Self::Disk | Self::Steady | Self::Replicas => &[Barrow, Cassandra],
            Self::Embedded => &[Barrow, Rocksdb, RocksdbConverting],
            Self::Analytics => &[Barrow, Duckdb, Postgres],
            Self::Scale | Self::Workers | Self::Repair => &[Barrow],
        }
    }

    pub async fn run(self, options: &Options, mut recorder: Recorder<'_>) -> Result<()> {
        let (system, recorder) = (recorder.system, &mut recorder);
        let server = || Server::start(options, system, Cores::OneEach, &[]);
        match self {
            Self::Queue => queue::run(&server().await?, recorder).await,
            Self::Holes => deletes::holes(&server().await?, recorder).await,
            Self::Keys => keys::run(&server().await?, recorder).await,
            Self::RangeDelete => deletes::range(&server().await?, recorder).await,
            Self::PredicateDelete => deletes::by_predicate(&server().await?, recorder).await,
            Self::Collections => collections::run(&server().await?, recorder).await,
            Self::Atomic => atomic::run(&server().await?, recorder).await,
            Self::Views => views::run(&server().await?, recorder).await,
            Self::Steady => steady::run(options, recorder).await,
            Self::Copy => bulk::copy(&server().await?, recorder).await,
            Self::Mixed => keys::beside_analytics(&server().await?, recorder).await,
            Self::Disk => bulk::disk(&server().await?, recorder).await,
            Self::Embedded => embedded::run(options, recorder).await,
            Self::Analytics => analytics::run(options, recorder).await,
            Self::Scale => bulk::scale(options, recorder).await,
            Self::Replicas => replicas::quorum(options, recorder).await,
            Self::Repair => replicas::repair(options, recorder).await,
            Self::Workers => workers::run(options, recorder).await,
            Self::Shapes => shapes::run(&server().await?, recorder).await,
        }
    }
}
