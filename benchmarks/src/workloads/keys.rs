use std::cell::Cell;

use anyhow::{Result, ensure};

use crate::System;
use crate::client::Client;
use crate::data::{
    Digest, Digests, EVENT_COLUMNS, Field, Row, SLICED_COLUMNS, below, event, ints, shuffled,
    sliced_row, text,
};
use crate::measure::{Load, Recorder};
use crate::server::Server;

pub const ROWS: i64 = 2_000_000;
const PARTITION_ROWS: i64 = 1000;
pub const SELECT: &str = "SELECT v FROM kv WHERE k = $1";
pub const SLICE: &str = "SELECT c, v FROM sliced WHERE k = $1 AND c >= $2 AND c < $3";
pub const UPSERT: &str = "INSERT INTO kv (k, v) VALUES ($1, $2)";

pub fn value(n: i64) -> Field {
    Field::Text(text(n))
}

/// Returns the digests of the values.
pub async fn create_kv(client: &mut Client) -> Result<Digests> {
    client
        .create(
            "kv",
            "k bigint, v text, PRIMARY KEY (k)",
            "",
            (0..ROWS).map(|k| vec![Field::Int(k), value(k)]),
        )
        .await?;
    Ok(Digests::new(ROWS, |k| Some(vec![value(k)])))
}

/// Returns the digests of the rows that a slice returns.
pub async fn create_sliced(client: &mut Client) -> Result<Digests> {
    let rows = (0..ROWS / 2).map(|n| sliced_row(n / PARTITION_ROWS, n));
    client.create("sliced", SLICED_COLUMNS, "", rows).await?;
    Ok(Digests::new(ROWS / 2, |n| Some(sliced_row(0, n).split_off(1))))
}

/// The parameters and the answer of slice number `n`.
pub fn slice(n: i64, slices: &Digests) -> (Row, Digest) {
    let k = below(2 * n, ROWS / 2 / PARTITION_ROWS);
    let start = k * PARTITION_ROWS + below(2 * n + 1, PARTITION_ROWS - 100);
    (ints([k, start, start + 100]), slices.of(start..start + 100))
}

pub async fn run(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    let mut client = server.connect().await?;
    let values = create_kv(&mut client).await?;
    let slices = create_sliced(&mut client).await?;
    server.compact().await?;

    let point = |n| (below(n, ROWS), values.of(below(n, ROWS)..below(n, ROWS) + 1));
    let call = &|n| (ints([point(n).0]), point(n).1);
    for (measure, pipeline) in [("point read", 1), ("point read, pipelines of 32", 32)] {
        recorder
            .load(measure, server, Load { connections: 16, prepared: Some(SELECT), pipeline, call })
            .await?;
    }
    let call =
        &|n| (vec![Field::Text(format!("SELECT v FROM kv WHERE k = {}", point(n).0))], point(n).1);
    recorder
        .load(
            "unprepared point read",
            server,
            Load { connections: 16, prepared: None, pipeline: 1, call },
        )
        .await?;

    let (prepared, call) = (Some(SLICE), &|n| slice(n, &slices));
    recorder
        .load("100-row slice", server, Load { connections: 16, prepared, pipeline: 1, call })
        .await?;

    let key = |n| shuffled(n % ROWS, ROWS);
    let on_conflict = if server.system == System::Postgres {
        " ON CONFLICT (k) DO UPDATE SET v = excluded.v"
    } else {
        ""
    };
    let upsert = format!("{UPSERT}{on_conflict}");
    let call = &|n| (vec![Field::Int(key(n)), value(-key(n))], Digest::default());
    let calls = recorder.load("durable upsert", server, Load::of_writes(&upsert, call)).await?;
    check_sample(&mut client, calls, key, |k| Digest::of_row(&[value(-k)])).await?;

    server.wait_until_idle().await?;
    let call = &|n| (ints([key(n)]), Digest::default());
    let calls = recorder
        .load("durable delete", server, Load::of_writes("DELETE FROM kv WHERE k = $1", call))
        .await?;
    check_sample(&mut client, calls, key, |_| Digest::default()).await
}

/// Reads back some of the keys that `calls` writes went to.
pub async fn check_sample(
    client: &mut Client,
    calls: i64,
    key: impl Fn(i64) -> i64,
    expected: impl Fn(i64) -> Digest,
) -> Result<()> {
    let select = client.prepare(SELECT).await?;
    for k in (0..1000).map(|n| key(below(n, calls))) {
        ensure!(
            client.execute(&select, &[ints([k])]).await? == expected(k),
            "the write to key {k} is lost"
        );
    }
    Ok(())
}

pub async fn beside_analytics(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    let mut client = server.connect().await?;
    let values = create_kv(&mut client).await?;
    for table in ["scanned", "compacted"] {
        client.create(table, EVENT_COLUMNS, "", (0..ROWS).map(event)).await?;
    }
    server.compact().await?;
    let call = &|n| (ints([below(n, ROWS)]), values.of(below(n, ROWS)..below(n, ROWS) + 1));
    let load = || Load { connections: 4, prepared: Some(SELECT), pipeline: 1, call };
    recorder.load("idle point read", server, load()).await?;

    let is_done = Cell::new(false);
    let keep_running = async |sql: &str| {
        let mut client = server.connect().await?;
        while !is_done.get() {
            client.run(sql).await?;
        }
        anyhow::Ok(())
    };
    let compact = if server.system == System::Postgres {
        "VACUUM FULL compacted"
    } else {
        "COMPACT TABLE compacted"
    };
    let analytics = keep_running(
        "SELECT user_id, sum(amount) AS total FROM scanned GROUP BY user_id ORDER BY total DESC LIMIT 10",
    );
    let reads = async {
        recorder.load("busy point read", server, load()).await.inspect(|_| is_done.set(true))
    };
    futures::try_join!(analytics, keep_running(compact), reads).map(drop)
}
