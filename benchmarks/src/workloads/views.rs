//! Rows by another column: a materialized view, or in PostgreSQL an index that covers the read.

use anyhow::{Result, ensure};

use crate::System;
use crate::data::{Digest, Digests, Field, Row, below, ints, shuffled, text};
use crate::measure::{Load, Recorder, SAMPLES, timed};
use crate::server::Server;

const ROWS: i64 = 200_000;
const ROWS_PER_OWNER: i64 = 10;
const COLUMNS: &str = "k bigint, owner bigint, v text, PRIMARY KEY (k)";
const VIEW: &str = "CREATE MATERIALIZED VIEW by_owner AS SELECT * FROM items \
    WHERE owner IS NOT NULL AND k IS NOT NULL PRIMARY KEY (owner, k)";
const INDEX: &str = "CREATE INDEX by_owner ON items (owner, k) INCLUDE (v)";

/// Past the first `ROWS`, each gives an existing key a new owner.
fn item(n: i64) -> Row {
    let k = Field::Int(shuffled(n % ROWS, ROWS));
    vec![k, Field::Int(n / ROWS_PER_OWNER), Field::Text(text(n))]
}

fn without_owner(n: i64) -> Row {
    let mut row = item(n);
    row.remove(1);
    row
}

pub async fn run(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    let mut client = server.connect().await?;
    let (create, kind, source, on_conflict) = match server.system {
        System::Postgres => (
            INDEX,
            "INDEX",
            "items",
            " ON CONFLICT (k) DO UPDATE SET owner = excluded.owner, v = excluded.v",
        ),
        _ => (VIEW, "MATERIALIZED VIEW", "by_owner", ""),
    };
    let upsert = format!("INSERT INTO items (k, owner, v) VALUES ($1, $2, $3){on_conflict}");
    if server.system == System::Cassandra {
        // It builds a view in the background, so there is no statement to time.
        client.create("items", COLUMNS, "", std::iter::empty()).await?;
        client.run(create).await?;
        client.write_all(&upsert, (0..ROWS).map(item)).await?;
    } else {
        client.create("items", COLUMNS, "", (0..ROWS).map(item)).await?;
        server.compact().await?;
        let mut samples = Vec::new();
        for _ in 0..SAMPLES {
            client.run(&format!("DROP {kind} IF EXISTS by_owner")).await?;
            samples.push(timed(client.run(create)).await?.0);
        }
        recorder.record("build a view of 200,000 rows", samples);
    }
    server.compact().await?;

    let select = format!("SELECT k, v FROM {source} WHERE owner = $1");
    let rows_of = |owner| owner * ROWS_PER_OWNER..(owner + 1) * ROWS_PER_OWNER;
    let digests = Digests::new(ROWS, |n| Some(without_owner(n)));
    let call = &|n| {
        let owner = below(n, ROWS / ROWS_PER_OWNER);
        (ints([owner]), digests.of(rows_of(owner)))
    };
    let load = Load { connections: 16, prepared: Some(&select), pipeline: 1, call };
    recorder.load("read 10 rows of a view", server, load).await?;

    let call = &|n| (item(ROWS + n), Digest::default());
    let calls =
        recorder.load("upsert under a view", server, Load::of_writes(&upsert, call)).await?;
    let (select, current) = (client.prepare(&select).await?, calls..calls + ROWS);
    for owner in (0..1000).map(|n| below(n, current.end / ROWS_PER_OWNER)) {
        let mut expected = Digest::default();
        for n in rows_of(owner).filter(|n| current.contains(n)) {
            expected += Digest::of_row(&without_owner(n));
        }
        let found = client.execute(&select, &[ints([owner])]).await?;
        ensure!(found == expected, "the view is wrong for owner {owner}");
    }
    Ok(())
}
