use anyhow::{Result, ensure};

use crate::data::{
    Digest, Digests, EVENT_COLUMNS, EVENTS_PER_DEVICE, Field, SLICED_COLUMNS, below, event, ints,
    shuffled, sliced_row,
};
use crate::measure::{Load, Recorder, SAMPLES, timed, timed_answer};
use crate::server::Server;

const ROWS: i64 = 1_000_000;

/// Each system gets its remedy first: `VACUUM`, or a full compaction, which keeps the tombstones.
pub async fn holes(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    let mut client = server.connect().await?;
    for table in ["holes", "ranges"] {
        client.create(table, SLICED_COLUMNS, "", (0..ROWS).map(|c| sliced_row(1, c))).await?;
    }
    let survives = |c| below(c, 10) == 0;
    let deleted = (0..ROWS).map(|n| shuffled(n, ROWS)).filter(|c| !survives(*c));
    client
        .write_all("DELETE FROM holes WHERE k = $1 AND c = $2", deleted.map(|c| ints([1, c])))
        .await?;
    let ranges = (0..ROWS / 10).map(|n| shuffled(n, ROWS / 10) * 10).map(|c| ints([1, c, c + 5]));
    client.write_all("DELETE FROM ranges WHERE k = $1 AND c >= $2 AND c < $3", ranges).await?;
    server.compact().await?;

    let expected =
        Digests::new(ROWS, |c| survives(c).then(|| sliced_row(1, c).split_off(1))).of(0..ROWS);
    let select = client.prepare("SELECT c, v FROM holes WHERE k = $1").await?;
    recorder
        .repeat("partition with 90% deleted", async || {
            timed_answer(client.execute(&select, &[ints([1])]), expected).await
        })
        .await?;

    let digests = Digests::new(ROWS, |c| (c % 10 >= 5).then(|| sliced_row(1, c).split_off(1)));
    let call = &|n| {
        let start = below(n, ROWS - 200);
        (ints([1, start, start + 200]), digests.of(start..start + 200))
    };
    let prepared = Some("SELECT c, v FROM ranges WHERE k = $1 AND c >= $2 AND c < $3");
    recorder
        .load(
            "slice among range tombstones",
            server,
            Load { connections: 16, prepared, pipeline: 1, call },
        )
        .await
        .map(drop)
}

pub async fn range(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    let (mut client, partitions) = (server.connect().await?, 0..SAMPLES as i64);
    let rows = partitions.clone().flat_map(|k| (0..ROWS + 2000).map(move |c| sliced_row(k, c)));
    client.create("t", SLICED_COLUMNS, "", rows).await?;
    server.compact().await?;
    let delete = client.prepare("DELETE FROM t WHERE k = $1 AND c >= $2 AND c < $3").await?;
    let mut samples = Vec::new();
    for k in partitions {
        samples.push(timed(client.execute(&delete, &[ints([k, 1000, ROWS + 1000])])).await?.0);
        ensure!(client.wire().tag == format!("DELETE {ROWS}"), "wrong tag: {}", client.wire().tag);
    }
    recorder.record("delete a range of 1M rows", samples);
    recorder.agree("rows left by range deletes", client.run("SELECT * FROM t").await?)
}

/// Cassandra deletes only by key.
pub async fn by_predicate(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    let mut client = server.connect().await?;
    client.create("whole", EVENT_COLUMNS, "", (0..ROWS).map(event)).await?;
    client.create("parts", EVENT_COLUMNS, "", (0..2 * ROWS).map(event)).await?;
    server.compact().await?;

    let delete = client.prepare("DELETE FROM whole WHERE amount >= $1 AND amount < $2").await?;
    let mut samples = Vec::new();
    for start in (0..=SAMPLES as i64).map(|sample| sample * 50_000) {
        samples.push(timed(client.execute(&delete, &[ints([start, start + 50_000])])).await?.0);
    }
    recorder.record("delete 5% of 1M rows by predicate", samples.split_off(1));
    recorder.agree("rows left by predicates", client.run("SELECT * FROM whole").await?)?;

    server.wait_until_idle().await?;
    let devices = 2 * ROWS / EVENTS_PER_DEVICE;
    let country = |n: i64| Field::Text(format!("country-{}", n / devices));
    let call =
        &|n| (vec![Field::Int(shuffled(n % devices, devices)), country(n)], Digest::default());
    let load = Load::of_writes("DELETE FROM parts WHERE device = $1 AND country = $2", call);
    let calls =
        recorder.load("delete 5 of a partition's 1,000 rows by predicate", server, load).await?;
    let select = client.prepare("SELECT seq FROM parts WHERE device = $1 AND country = $2").await?;
    for n in (0..200).map(|n| below(n, calls)) {
        ensure!(client.execute(&select, &[call(n).0]).await?.rows == 0, "delete {n} is lost");
    }
    Ok(())
}
