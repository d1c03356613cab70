//! Lists and maps, which in PostgreSQL are arrays and `jsonb`.

use anyhow::{Result, ensure};

use crate::System;
use crate::data::{Digest, Field, below, ints, list_bytes, shuffled, text};
use crate::measure::{Load, Recorder};
use crate::server::Server;

const ROWS: i64 = 100_000;
const MAP_KEYS: i64 = 10;

fn elements(k: i64) -> Vec<String> {
    (0..10).map(|index| text(10 * k + index)[..12].into()).collect()
}

fn list_digest(system: System, elements: Vec<String>) -> Digest {
    if system == System::Cassandra {
        Digest::ROW.with_field(&list_bytes(&[elements.len() as i32], &elements))
    } else {
        Digest::of_row(&[Field::Texts(elements)])
    }
}

pub async fn run(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    lists(server, recorder).await?;
    maps(server, recorder).await
}

async fn lists(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    let (mut client, system) = (server.connect().await?, server.system);
    let (list, on_conflict, plus) = match system {
        System::Postgres => ("text[]", " ON CONFLICT (k) DO UPDATE SET l = excluded.l", "||"),
        _ => ("list<text>", "", "+"),
    };
    let row = |k| vec![Field::Int(k), Field::Texts(elements(k))];
    client
        .create("lists", &format!("k bigint, l {list}, PRIMARY KEY (k)"), "", (0..ROWS).map(row))
        .await?;
    server.compact().await?;

    let select = "SELECT l FROM lists WHERE k = $1";
    let digests: Vec<_> = (0..ROWS).map(|k| list_digest(system, elements(k))).collect();
    let call = &|n| (ints([below(n, ROWS)]), digests[below(n, ROWS) as usize]);
    let load = Load { connections: 16, prepared: Some(select), pipeline: 1, call };
    recorder.load("read a list of 10", server, load).await?;

    let key = |n| shuffled(n % ROWS, ROWS);
    let upsert = format!("INSERT INTO lists (k, l) VALUES ($1, $2){on_conflict}");
    let call = &|n| (row(key(n)), Digest::default());
    recorder.load("write a list of 10", server, Load::of_writes(&upsert, call)).await?;

    server.wait_until_idle().await?;
    let append = format!("UPDATE lists SET l = l {plus} $1 WHERE k = $2");
    let call = &|n| (vec![Field::Texts(vec![text(n)]), Field::Int(key(n))], Digest::default());
    let calls = recorder.load("append to a list", server, Load::of_writes(&append, call)).await?;
    let select = client.prepare(select).await?;
    for first in (0..1000).map(|n| below(n, ROWS)) {
        let mut expected = elements(key(first));
        expected.extend((first..calls).step_by(ROWS as usize).map(text));
        let found = client.execute(&select, &[ints([key(first)])]).await?;
        ensure!(found == list_digest(system, expected), "append {first} is lost");
    }
    Ok(())
}

async fn maps(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    let mut client = server.connect().await?;
    let entries = |quote| {
        (0..MAP_KEYS).map(|n| format!("{quote}key{n}{quote}: 0")).collect::<Vec<_>>().join(", ")
    };
    let (map, literal, set, get) = match server.system {
        System::Postgres => (
            "jsonb",
            format!("'{{{}}}'", entries('"')),
            "m[$1::text] = to_jsonb($2::bigint)",
            "m['key0']::bigint",
        ),
        _ => ("map<text, bigint>", format!("{{{}}}", entries('\'')), "m[$1] = $2", "m['key0']"),
    };
    client.run(&format!("CREATE TABLE maps (k bigint PRIMARY KEY, m {map})")).await?;
    let insert = format!("INSERT INTO maps (k, m) VALUES ($1, {literal})");
    client.write_all(&insert, (0..ROWS).map(|k| ints([k]))).await?;
    server.compact().await?;

    let key = |n| shuffled(n % ROWS, ROWS);
    let call = &|n| {
        let entry = Field::Text(format!("key{}", n / ROWS % MAP_KEYS));
        (vec![entry, Field::Int(n % ROWS), Field::Int(key(n))], Digest::default())
    };
    let update = format!("UPDATE maps SET {set} WHERE k = $3");
    let calls = recorder.load("set a map entry", server, Load::of_writes(&update, call)).await?;

    server.compact().await?;
    let select = format!("SELECT {get} FROM maps WHERE k = $1");
    let call = &|n| {
        let n = below(n, ROWS);
        (ints([key(n)]), Digest::of_row(&ints([if n < calls { n } else { 0 }])))
    };
    let load = Load { connections: 16, prepared: Some(&select), pipeline: 1, call };
    recorder.load("read a map entry", server, load).await.map(drop)
}
