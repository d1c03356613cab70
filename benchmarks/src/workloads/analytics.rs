use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use crate::client::Client;
use crate::data::{self, Digest, EVENT_COLUMNS, EVENTS_PER_DEVICE, Field, Row, below, event};
use crate::measure::{Recorder, timed};
use crate::server::{Cores, Server, run_on};
use crate::{Options, System};

const ROWS: i64 = 10_000_000;
const DEVICE_COLUMNS: &str = "id bigint, region text, PRIMARY KEY (id)";
pub const CHANGES: [&str; 2] = [
    "DELETE FROM events WHERE user_id % 10 = 0",
    "UPDATE events SET amount = amount + 1 WHERE user_id % 20 = 1",
];

/// The first can be answered from metadata, and so stays out of the mean.
pub const QUERIES: [(&str, &str); 10] = [
    ("count", "SELECT count(*) FROM events"),
    ("sum", "SELECT sum(amount), max(user_id) FROM events"),
    ("filter", "SELECT count(*), sum(amount) FROM events WHERE score < 0.1 AND kind = 'purchase'"),
    (
        "key range",
        "SELECT count(*), sum(amount) FROM events WHERE device BETWEEN 2000 AND 3999 AND amount > 500000",
    ),
    ("group by text", "SELECT country, count(*), sum(amount) FROM events GROUP BY country"),
    (
        "group by key",
        "SELECT device, sum(amount) AS total FROM events GROUP BY device ORDER BY total DESC, device LIMIT 10",
    ),
    (
        "group by 900k values",
        "SELECT user_id, sum(amount) AS total FROM events GROUP BY user_id ORDER BY total DESC, user_id LIMIT 10",
    ),
    ("distinct", "SELECT count(DISTINCT user_id) FROM events"),
    ("top-k", "SELECT device, seq, amount FROM events ORDER BY amount DESC, device, seq LIMIT 10"),
    ("join", "SELECT region, sum(amount) FROM events JOIN devices ON device = id GROUP BY region"),
];

fn devices() -> impl Iterator<Item = Row> {
    (0..ROWS / EVENTS_PER_DEVICE)
        .map(|id| vec![Field::Int(id), Field::Text(format!("region-{}", below(id, 20)))])
}

pub async fn create_tables(client: &mut Client) -> Result<()> {
    client.create("events", EVENT_COLUMNS, "", (0..ROWS).map(event)).await?;
    client.create("devices", DEVICE_COLUMNS, "", devices()).await
}

enum Subject {
    Served(Box<Server>, Client),
    Duck { python: PathBuf, directory: tempfile::TempDir, process: Child },
}

fn start_duck(python: &PathBuf, directory: &tempfile::TempDir) -> Result<Child> {
    let mut command = Command::new(python);
    command
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/peers/duckdb_peer.py"))
        .arg(directory.path().join("duck.db"))
        .arg("4GiB");
    Ok(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?)
}

impl Subject {
    async fn load(options: &Options, system: System) -> Result<Self> {
        if system != System::Duckdb {
            let server = Server::start(options, system, Cores::Both, &[]).await?;
            let mut client = server.connect().await?;
            create_tables(&mut client).await?;
            return Ok(Self::Served(server.into(), client));
        }
        run_on("0,1")?;
        let (python, directory) = (options.peers.join("venv/bin/python"), tempfile::tempdir()?);
        let file = directory.path().join("rows.csv");
        let mut duck = Self::Duck { process: start_duck(&python, &directory)?, python, directory };
        for (table, columns, csv) in [
            ("events", EVENT_COLUMNS, data::csv((0..ROWS).map(event))),
            ("devices", DEVICE_COLUMNS, data::csv(devices())),
        ] {
            std::fs::write(&file, csv)?;
            // Its scans gain nothing from a key, and the rows come in key order.
            duck.run(&format!(
                "CREATE TABLE {table} ({})",
                columns.split(", PRIMARY").next().unwrap_or_default()
            ))
            .await?;
            duck.run(&format!("COPY {table} FROM '{}' (HEADER false)", file.display())).await?;
        }
        Ok(duck)
    }

    async fn run(&mut self, sql: &str) -> Result<(f64, Digest)> {
        let process = match self {
            Self::Served(_, client) => return timed(client.run(sql)).await,
            Self::Duck { process, .. } => process,
        };
        writeln!(process.stdin.as_mut().context("a pipe")?, "{sql}")?;
        let reply = BufReader::new(process.stdout.as_mut().context("a pipe")?)
            .lines()
            .next()
            .context("DuckDB ended")??;
        let (seconds, rows): (f64, Vec<Vec<String>>) = serde_json::from_str(&reply)?;
        let mut digest = Digest::default();
        rows.iter().for_each(|row| {
            digest +=
                row.iter().fold(Digest::ROW, |digest, text| digest.with_field(text.as_bytes()))
        });
        Ok((seconds, digest))
    }

    async fn compact(&mut self) -> Result<()> {
        match self {
            Self::Served(server, _) => server.compact().await,
            Self::Duck { .. } => self.run("VACUUM ANALYZE; FORCE CHECKPOINT").await.map(drop),
        }
    }

    async fn restart(&mut self) -> Result<()> {
        match self {
            Self::Served(server, client) => {
                server.restart().await?;
                *client = server.connect().await?;
            }
            Self::Duck { python, directory, process } => {
                process.wait()?;
                *process = start_duck(python, directory)?;
            }
        }
        Ok(())
    }

    async fn checked(
        &mut self,
        name: &str,
        sql: &str,
        recorder: &mut Recorder<'_>,
    ) -> Result<(f64, Digest)> {
        let (seconds, answer) = self.run(sql).await?;
        recorder.agree(name, answer).map(|()| (seconds, answer))
    }

    async fn measure(&mut self, state: &str, recorder: &mut Recorder<'_>) -> Result<()> {
        for (name, sql) in QUERIES {
            let (first, expected) = self.checked(name, sql, recorder).await?;
            recorder.record(format!("{name}{state}, first run"), vec![first]);
            let step = async || {
                self.run(sql).await.and_then(|(seconds, answer)| {
                    Some(seconds).filter(|_| answer == expected).context("the answer changed")
                })
            };
            recorder.repeat(format!("{name}{state}"), step).await?;
        }
        Ok(())
    }
}

pub async fn run(options: &Options, recorder: &mut Recorder<'_>) -> Result<()> {
    let mut subject = Subject::load(options, recorder.system).await?;
    for change in CHANGES {
        subject.run(change).await?;
    }
    if let (System::Barrow, Subject::Served(server, _)) = (recorder.system, &subject) {
        server.wait_until_idle().await?;
        subject.measure(", uncompacted", recorder).await?;
    }
    subject.compact().await?;
    subject.measure("", recorder).await?;
    for (name, sql) in QUERIES {
        subject.restart().await?;
        let (seconds, _) = subject.checked(name, sql, recorder).await?;
        recorder.record(format!("{name}, cold"), vec![seconds]);
    }
    Ok(())
}
