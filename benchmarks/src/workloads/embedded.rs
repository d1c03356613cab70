//! Barrow in this process. `peers/rocksdb.cc` takes the same steps on RocksDB.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use barrow_sql::arrow::array::AsArray;
use barrow_sql::{Config, Database, Prepared, Session, Value};

use super::queue::{DEAD_ROWS as ROWS, LIVE_ROWS, PAGE};
use crate::data::{below, shuffled, text};
use crate::measure::{Recorder, SAMPLES};
use crate::server::{run_on, succeed};
use crate::{Options, System};

const GETS_PER_STEP: i64 = 100;

pub async fn run(options: &Options, recorder: &mut Recorder<'_>) -> Result<()> {
    run_on("0,1")?;
    let directory = tempfile::tempdir()?;
    if recorder.system == System::Barrow {
        let values: Vec<Value> = (0..ROWS).map(|n| text(n).into()).collect();
        queue(&directory.path().join("queue"), false, &values, recorder).await?;
        queue(&directory.path().join("reversed"), true, &values, recorder).await?;
        return key_value(&directory.path().join("kv"), &values, recorder).await;
    }
    let mode = if recorder.system == System::RocksdbConverting { "convert" } else { "default" };
    for line in
        succeed(Command::new(options.peers.join("rocksdb")).arg(directory.path()).arg(mode))?
            .lines()
    {
        let (measure, samples) = line.split_once('\t').context("a line of results")?;
        recorder
            .record(measure, samples.split_whitespace().map(str::parse).collect::<Result<_, _>>()?);
    }
    Ok(())
}

/// Commits reach the operating system and are not waited for, as with RocksDB's defaults.
fn open(path: &Path, memory_limit: &str) -> Result<Session> {
    let mut config = Config::default();
    for (name, value) in [
        ("synchronous_commit", "off"),
        ("tombstone_failure_threshold", "off"),
        ("memory_limit", memory_limit),
    ] {
        config.set(name, value)?;
    }
    Ok(Database::open_with(path, config)?.session())
}

/// Runs a query, and checks that its first column is `expected`.
fn check<'a>(
    session: &mut Session,
    query: &Prepared,
    parameters: &[Value],
    mut expected: impl Iterator<Item = &'a Value>,
) -> Result<()> {
    for batch in session.run(query, parameters)? {
        for found in batch?.column(0).as_string_view() {
            ensure!(
                matches!(expected.next(), Some(Value::Text(text)) if found == Some(text)),
                "wrong value"
            );
        }
    }
    ensure!(expected.next().is_none(), "missing value");
    Ok(())
}

async fn queue(
    path: &Path,
    reversed: bool,
    values: &[Value],
    recorder: &mut Recorder<'_>,
) -> Result<()> {
    let mut session = open(path, "4GiB")?;
    session.execute_batch("CREATE TABLE q (k int, c bigint, v text, PRIMARY KEY (k, c))")?;
    let insert = session.prepare("INSERT INTO q VALUES (1, $1, $2)")?;
    let delete = session.prepare("DELETE FROM q WHERE k = 1 AND c = $1")?;
    let select = session.prepare(&format!(
        "SELECT v FROM q WHERE k = 1 ORDER BY c {} LIMIT {PAGE}",
        if reversed { "DESC" } else { "ASC" }
    ))?;
    let value = |n: i64| &values[(n % ROWS) as usize];
    let (mut end, first_dead) = (ROWS + LIVE_ROWS, if reversed { LIVE_ROWS } else { 0 });
    (0..end).try_for_each(|n| session.run(&insert, &[n.into(), value(n).clone()]).map(drop))?;
    session.execute_batch("FLUSH")?;
    (0..ROWS).try_for_each(|n| session.run(&delete, &[(first_dead + n).into()]).map(drop))?;

    let name = if reversed { "embedded reversed queue" } else { "embedded queue" };
    let mut head = if reversed { LIVE_ROWS - 1 } else { ROWS };
    let read = |session: &mut Session, head: i64| {
        let start = Instant::now();
        check(
            session,
            &select,
            &[],
            (0..PAGE).map(|n| value(if reversed { head - n } else { head + n })),
        )?;
        Ok(start.elapsed().as_secs_f64())
    };
    recorder.record(format!("{name}, first read"), vec![read(&mut session, head)?]);
    recorder
        .repeat(format!("{name}, after the deletes"), async || read(&mut session, head))
        .await?;
    session.execute_batch("FLUSH")?;
    recorder.repeat(format!("{name}, after a flush"), async || read(&mut session, head)).await?;
    let turn = async || {
        for _ in 0..PAGE {
            session.run(&insert, &[end.into(), value(end).clone()])?;
            session.run(&delete, &[head.into()])?;
            (end, head) = (end + 1, head + 1);
        }
        read(&mut session, head)
    };
    if reversed { Ok(()) } else { recorder.repeat(format!("{name}, fed and consumed"), turn).await }
}

async fn gets(
    mut session: Session,
    measure: &str,
    warm_rows: i64,
    values: &[Value],
    recorder: &mut Recorder<'_>,
) -> Result<()> {
    let select = session.prepare("SELECT v FROM kv WHERE k = $1")?;
    let mut get =
        |n: i64| check(&mut session, &select, &[n.into()], [&values[n as usize]].into_iter());
    (0..warm_rows).try_for_each(&mut get)?;
    let mut calls = 0..;
    let step = async || {
        let start = Instant::now();
        calls.by_ref().take(GETS_PER_STEP as usize).try_for_each(|n| get(below(n, ROWS)))?;
        Ok(start.elapsed().as_secs_f64() / GETS_PER_STEP as f64)
    };
    recorder.repeat(measure, step).await
}

async fn key_value(path: &Path, values: &[Value], recorder: &mut Recorder<'_>) -> Result<()> {
    let mut session = open(path, "4GiB")?;
    session.execute_batch("CREATE TABLE kv (k bigint PRIMARY KEY, v text)")?;
    let insert = session.prepare("INSERT INTO kv VALUES ($1, $2)")?;
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        let start = Instant::now();
        for n in (0..ROWS).map(|n| shuffled(n, ROWS)) {
            session.run(&insert, &[n.into(), values[n as usize].clone()])?;
        }
        samples.push(start.elapsed().as_secs_f64() / ROWS as f64);
    }
    recorder.record("embedded put", samples);
    session.execute_batch("COMPACT")?;
    drop(insert);
    gets(session, "embedded cached get", ROWS, values, recorder).await?;
    // Half of this is the cache, which is then the size of RocksDB's.
    gets(open(path, "16MiB")?, "embedded uncached get", 0, values, recorder).await
}
