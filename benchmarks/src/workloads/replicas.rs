//! Three nodes that each hold everything. They and the client share both cores.

use anyhow::{Context, Result, ensure};
use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::keys::{self, ROWS as KEYS, SELECT};
use crate::data::{Digest, EVENT_COLUMNS, EVENTS_PER_DEVICE, Field, below, event, ints, shuffled};
use crate::measure::{Load, Recorder, timed};
use crate::server::{ReplicaSet, Server};
use crate::{Options, System};

const ROWS: i64 = 10_000_000;
/// A third each of updates, deletes and inserts.
const CHANGES: i64 = ROWS / 1000;
const CHECKSUM: &str = "SELECT count(*), sum(amount * (seq + 1)), sum(device) FROM events";

pub const JOIN: &str = "join a replica set of 10M rows";
pub const REPAIR: &str = "repair 0.1% of 10M rows";
pub const REPAIR_BYTES: &str = "repair 0.1% of 10M rows, bytes";
pub const REPLICA_BYTES: &str = "one replica's tables, bytes";

pub async fn quorum(options: &Options, recorder: &mut Recorder<'_>) -> Result<()> {
    let mut set = ReplicaSet::new(options, recorder.system, &[])?;
    for _ in 0..3 {
        set.add().await?;
    }
    set.use_quorums().await?;
    let mut client = set.members[0].connect().await?;
    let (values, slices) =
        (keys::create_kv(&mut client).await?, keys::create_sliced(&mut client).await?);
    for member in &set.members {
        member.compact().await?;
    }

    let read = &|n| (ints([below(n, KEYS)]), values.of(below(n, KEYS)..below(n, KEYS) + 1));
    let reads = |connections| Load { connections, prepared: Some(SELECT), pipeline: 1, call: read };
    recorder.load_on("quorum point read", &set.members, reads(18)).await?;
    recorder.load_on("quorum point read, one connection", &set.members, reads(1)).await?;
    let (prepared, call) = (Some(keys::SLICE), &|n| keys::slice(n, &slices));
    let load = Load { connections: 18, prepared, pipeline: 1, call };
    recorder.load_on("quorum 100-row slice", &set.members, load).await?;

    for (measure, connections) in [("quorum upsert", 33), ("quorum upsert, one connection", 1)] {
        let (key, value) =
            (|n| shuffled(n % KEYS, KEYS), |k: i64| keys::value(-k - connections as i64));
        let call = &|n| (vec![Field::Int(key(n)), value(key(n))], Digest::default());
        let load = Load { connections, ..Load::of_writes(keys::UPSERT, call) };
        let calls = recorder.load_on(measure, &set.members, load).await?;
        keys::check_sample(&mut client, calls, key, |k| Digest::of_row(&[value(k)])).await?;
    }
    Ok(())
}

/// What each member holds by itself.
async fn checksums(members: &[Server]) -> Result<Vec<Digest>> {
    let mut checksums = Vec::new();
    for member in members {
        let mut client = member.connect().await?;
        client.run("SET consistency = one").await?;
        checksums.push(client.run(CHECKSUM).await?);
    }
    Ok(checksums)
}

/// Returns the bytes that all members exchanged.
async fn run_repair(member: &Server) -> Result<f64> {
    let url = format!("postgresql://bench@{}", member.address());
    let (client, connection) = tokio_postgres::connect(&url, NoTls).await?;
    tokio::spawn(connection);
    let mut bytes = 0.0;
    for message in client.simple_query("REPAIR").await? {
        if let SimpleQueryMessage::Row(row) = message {
            bytes += row.try_get("bytes_exchanged")?.context("a count")?.parse::<f64>()?;
        }
    }
    Ok(bytes)
}

pub async fn repair(options: &Options, recorder: &mut Recorder<'_>) -> Result<()> {
    let settings = &["hinted_handoff=off", "repair_interval_seconds=0"];
    let mut set = ReplicaSet::new(options, System::Barrow, settings)?;
    set.add().await?;
    let mut client = set.members[0].connect().await?;
    client.create("events", EVENT_COLUMNS, "", (0..ROWS).map(event)).await?;
    let joins = vec![timed(set.add()).await?.0, timed(set.add()).await?.0];
    recorder.record(JOIN, joins);
    for member in &set.members {
        member.compact().await?;
    }
    recorder.record(REPLICA_BYTES, vec![set.members[0].disk_bytes()?]);
    let before = checksums(&set.members).await?;
    ensure!(before == [before[0]; 3], "the members differ after they joined: {before:?}");

    set.members[2].shut_down()?;
    let changes = [
        ("UPDATE events SET amount = -1 WHERE device = $1 AND seq = $2", 0),
        ("DELETE FROM events WHERE device = $1 AND seq = $2", 0),
        ("INSERT INTO events (device, seq, amount) VALUES ($1, $2, 1)", EVENTS_PER_DEVICE),
    ];
    for (first, (sql, past_seq)) in (0..).zip(changes) {
        let rows = (first..CHANGES).step_by(changes.len()).map(|n| shuffled(n, ROWS));
        let keys = rows.map(|n| ints([n / EVENTS_PER_DEVICE, n % EVENTS_PER_DEVICE + past_seq]));
        client.write_all(sql, keys).await?;
    }
    set.members[2].restart().await?;
    let (seconds, bytes) = timed(run_repair(&set.members[2])).await?;
    recorder.record(REPAIR, vec![seconds]);
    recorder.record(REPAIR_BYTES, vec![bytes]);
    let after = checksums(&set.members).await?;
    ensure!(after == [after[0]; 3] && after != before, "the repair left {after:?}");
    Ok(())
}
