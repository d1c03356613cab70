//! Queues that are fed at a fixed rate, and never given a maintenance command. Half their rows
//! expire and the rest are deleted, so the live data stays the same size.

use std::time::Duration;

use anyhow::Result;
use tokio::time::MissedTickBehavior;

use crate::data::{Digest, Row, SLICED_COLUMNS, sliced_row};
use crate::measure::{Recorder, median, timed_answer};
use crate::server::{Cores, Server};
use crate::{Options, System};

pub const PERIODS: i64 = 6;
pub const DISK: &str = "peak disk, bytes";
pub const READ: &str = "read";
pub const AMPLIFICATION: &str = "steady traffic, write amplification";

const TICKS_PER_SECOND: i64 = 10;
const PERIOD_SECONDS: i64 = 15;
const QUEUES: i64 = 10;
/// For each queue. The odd ones expire, and the even ones are deleted later than that.
const ROWS_PER_TICK: i64 = 100;
const TTL_SECONDS: i64 = 3;
const TICKS_TO_DELETE: i64 = 5 * TICKS_PER_SECOND;
const GRACE_SECONDS: i64 = 5;

pub fn measure(period: i64, figure: &str) -> String {
    format!("steady traffic, to {} s, {figure}", (period + 1) * PERIOD_SECONDS)
}

fn rows(tick: i64, parity: i64) -> impl Iterator<Item = Row> {
    let positions = (tick * ROWS_PER_TICK + parity..(tick + 1) * ROWS_PER_TICK).step_by(2);
    (0..QUEUES).flat_map(move |k| positions.clone().map(move |c| sliced_row(k, c * QUEUES + k)))
}

/// Both have memtables of about 8 MiB, so that a short run has many flushes and compactions.
fn tuning(system: System) -> (&'static [&'static str], String) {
    if system == System::Barrow {
        return (&["memory_limit=256MiB"], format!("purge_deadline_seconds = {GRACE_SECONDS}"));
    }
    let compaction = format!(
        "compaction = {{'class': 'SizeTieredCompactionStrategy', \
        'unchecked_tombstone_compaction': true, 'tombstone_compaction_interval': {GRACE_SECONDS}}}"
    );
    (&["memtable_offheap_space: 32MiB", "memtable_cleanup_threshold: 0.25"], compaction)
}

pub async fn run(options: &Options, recorder: &mut Recorder<'_>) -> Result<()> {
    let (settings, purging) = tuning(recorder.system);
    let server = Server::start(options, recorder.system, Cores::OneEach, settings).await?;
    let mut client = server.connect().await?;
    let table_options = format!("WITH gc_grace_seconds = {GRACE_SECONDS} AND {purging}");
    client.create("steady", SLICED_COLUMNS, &table_options, std::iter::empty()).await?;
    let insert = "INSERT INTO steady (k, c, v) VALUES ($1, $2, $3)";
    let expiring = format!("{insert} USING TTL {TTL_SECONDS}");
    let select = client.prepare("SELECT k, c, v FROM steady WHERE k = $1 LIMIT 10").await?;
    server.wait_until_idle().await?;

    let mut clock = tokio::time::interval(Duration::from_secs(1) / TICKS_PER_SECOND as u32);
    // Catching up would delete rows before their neighbours expire.
    clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (written_before, mut sent_bytes) = (server.written_bytes()?, 0);
    for period in 0..PERIODS {
        let (ticks, mut peak_bytes, mut reads) =
            (PERIOD_SECONDS * TICKS_PER_SECOND, 0.0, Vec::new());
        for tick in period * ticks..(period + 1) * ticks {
            clock.tick().await;
            let oldest = tick - TICKS_TO_DELETE;
            let deleted = rows(oldest, 0).filter(|_| oldest >= 0).map(|row| row[..2].to_vec());
            let writes = [
                (insert, rows(tick, 0).collect::<Vec<_>>()),
                (&expiring, rows(tick, 1).collect()),
                ("DELETE FROM steady WHERE k = $1 AND c = $2", deleted.collect()),
            ];
            for (sql, calls) in writes {
                sent_bytes += calls
                    .iter()
                    .flatten()
                    .map(|field| field.with_bytes(<[u8]>::len))
                    .sum::<usize>();
                client.write_all(sql, calls.into_iter()).await?;
            }
            peak_bytes = server.disk_bytes()?.max(peak_bytes);
            if oldest >= 0 {
                let others = (tick % QUEUES * ROWS_PER_TICK / 2) as usize;
                let head: Vec<_> = rows(oldest + 1, 0).skip(others).take(10).collect();
                let mut expected = Digest::default();
                head.iter().for_each(|row| expected += Digest::of_row(row));
                reads.push(
                    timed_answer(client.execute(&select, &[head[0][..1].to_vec()]), expected)
                        .await?,
                );
            }
        }
        recorder.record(measure(period, DISK), vec![peak_bytes]);
        recorder.record(measure(period, READ), vec![median(&reads)]);
    }
    let written = server.written_bytes()? - written_before;
    recorder.record(AMPLIFICATION, vec![written / sent_bytes as f64]);
    Ok(())
}
