//! Batches and conditional writes, each in the form that is quickest on the system.

use anyhow::{Result, ensure};

use crate::System;
use crate::data::{Digest, Field, SLICED_COLUMNS, below, ints, mix, shuffled, sliced_row, text};
use crate::measure::{Load, Recorder};
use crate::server::Server;

const ROWS: i64 = 200_000;
const BATCH_ROWS: i64 = 10;

pub async fn run(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    conditions(server, recorder).await?;
    batches(server, recorder).await
}

/// A batch keeps to one partition, which spares Cassandra its batch log.
async fn batches(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    let mut client = server.connect().await?;
    client.create("batched", SLICED_COLUMNS, "", std::iter::empty()).await?;
    server.wait_until_idle().await?;
    let insert = "INSERT INTO batched (k, c, v) VALUES";
    let values = (0..BATCH_ROWS)
        .map(|row| format!("(${}, ${}, ${})", 3 * row + 1, 3 * row + 2, 3 * row + 3));
    let batch = if server.system == System::Postgres {
        let values = values.collect::<Vec<_>>().join(", ");
        format!("{insert} {values} ON CONFLICT (k, c) DO UPDATE SET v = excluded.v")
    } else {
        let inserts: Vec<_> = values.map(|values| format!("{insert} {values};")).collect();
        format!("BEGIN BATCH {} APPLY BATCH", inserts.join(" "))
    };
    let rows = |n| {
        (0..BATCH_ROWS)
            .map(move |c| sliced_row(shuffled(n % ROWS, ROWS), n / ROWS * BATCH_ROWS + c))
    };
    let call = &|n| (rows(n).flatten().collect(), Digest::default());
    let calls = recorder.load("batch of 10 upserts", server, Load::of_writes(&batch, call)).await?;
    let select = client.prepare("SELECT k, c, v FROM batched WHERE k = $1 AND c = $2").await?;
    for row in (0..100).flat_map(|n| rows(below(n, calls))) {
        let found = client.execute(&select, &[row[..2].to_vec()]).await?;
        ensure!(found == Digest::of_row(&row), "the write of {row:?} is lost");
    }
    Ok(())
}

/// Every condition holds, and the answer says so.
async fn conditions(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    let (mut client, system) = (server.connect().await?, server.system);
    let row = |k| vec![Field::Int(k), Field::Int(0), Field::Text(text(k))];
    let columns = "k bigint, version bigint, v text, PRIMARY KEY (k)";
    client.create("versioned", columns, "", (0..ROWS).map(row)).await?;
    server.compact().await?;
    // Barrow adds the columns that a failure would have, as NULLs.
    let applied = |columns: usize| {
        let nulls = 0..if system == System::Barrow { columns } else { 0 };
        nulls.fold(Digest::ROW.with_field(&[1]), |digest, _| digest.with_field(&[]))
    };
    let (if_version, if_absent) = match system {
        System::Postgres => {
            ("AND version = $4 RETURNING true", "ON CONFLICT DO NOTHING RETURNING true")
        }
        _ => ("IF version = $4", "IF NOT EXISTS"),
    };

    let update = format!("UPDATE versioned SET version = $1, v = $2 WHERE k = $3 {if_version}");
    let call = &|n: i64| {
        let mut call = vec![Field::Int(n / ROWS + 1), Field::Text(text(-n))];
        call.extend(ints([shuffled(n % ROWS, ROWS), n / ROWS]));
        (call, applied(1))
    };
    recorder.load("compare and set", server, Load::of_writes(&update, call)).await?;

    server.wait_until_idle().await?;
    let insert = format!("INSERT INTO versioned (k, version, v) VALUES ($1, $2, $3) {if_absent}");
    let call = &|n| (row(mix(n).cast_signed() >> 2), applied(3));
    recorder.load("insert if not exists", server, Load::of_writes(&insert, call)).await.map(drop)
}
