use std::time::Duration;

use anyhow::Result;

use crate::Options;
use crate::data::{
    self, Digest, EVENT_COLUMNS, EVENTS_PER_DEVICE, Field, event, event_user, ints, shuffled,
};
use crate::measure::{Recorder, SAMPLES, timed, timed_answer};
use crate::server::{Cores, Server};

const ROWS: i64 = 2_000_000;

pub async fn copy(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    let (mut client, csv) =
        (server.connect().await?, data::csv((0..ROWS).map(|n| event(shuffled(n, ROWS)))));
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        client
            .run(&format!("DROP TABLE IF EXISTS events; CREATE TABLE events ({EVENT_COLUMNS})"))
            .await?;
        server.flush().await?;
        samples.push(timed(client.wire().copy("events", [&csv].into_iter())).await?.0);
    }
    recorder.record("COPY of 2M rows", samples);
    recorder.agree("copied rows", client.run("SELECT * FROM events").await?)
}

pub async fn disk(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    let mut client = server.connect().await?;
    // One statement for each row on both, so that each row has a timestamp to store.
    client.create("events", EVENT_COLUMNS, "WITH gc_grace_seconds = 0", std::iter::empty()).await?;
    let insert = "INSERT INTO events (device, seq, kind, country, amount, score, user_id) VALUES ($1, $2, $3, $4, $5, $6, $7)";
    client.write_all(insert, (0..ROWS).map(event)).await?;
    let deleted = (0..ROWS)
        .filter(|n| event_user(*n) % 10 == 0)
        .map(|n| ints([n / EVENTS_PER_DEVICE, n % EVENTS_PER_DEVICE]));
    client.write_all("DELETE FROM events WHERE device = $1 AND seq = $2", deleted).await?;
    // Cassandra purges only from the next second.
    tokio::time::sleep(Duration::from_secs(2)).await;
    server.compact().await?;
    recorder.record("disk after a purge, bytes", vec![server.disk_bytes()?]);
    let select = client.prepare("SELECT seq, kind, score FROM events WHERE device = $1").await?;
    recorder.agree(
        "rows after a purge",
        client.execute(&select, &[ints([0]), ints([777]), ints([1999])]).await?,
    )
}

pub async fn scale(options: &Options, recorder: &mut Recorder<'_>) -> Result<()> {
    for (name, rows) in [("10M", 10_000_000), ("100M", 100_000_000)] {
        let server =
            Server::start(options, recorder.system, Cores::OneEach, &["memory_limit=1GiB"]).await?;
        let mut client = server.connect().await?;
        let (mut total, per_row) = (0, |seconds: f64| vec![seconds / rows as f64]);
        let events = (0..rows)
            .map(|n| event(shuffled(n, rows)))
            .inspect(|row| total += if let Field::Int(amount) = row[4] { amount } else { 0 });
        recorder.record(
            format!("{name} rows, load, per row"),
            per_row(timed(client.create("events", EVENT_COLUMNS, "", events)).await?.0),
        );
        client.run("DELETE FROM events WHERE device = -1").await?;
        recorder.record(
            format!("{name} rows, compact, per row"),
            per_row(timed(client.run("COMPACT")).await?.0),
        );
        let expected = Digest::of_row(
            &[rows, rows, rows, total].map(|number| Field::Text(number.to_string())),
        );
        let scan =
            client.run("SELECT count(kind), count(score), count(user_id), sum(amount) FROM events");
        recorder.record(
            format!("{name} rows, first scan, per row"),
            per_row(timed_answer(scan, expected).await?),
        );
        recorder
            .record(format!("{name} rows, peak memory, bytes"), vec![server.peak_memory_bytes()?]);
    }
    recorder.record("memory limit, bytes", vec![f64::from(1 << 30)]);
    Ok(())
}
