//! The analytic queries on a backup: in one process on one core, on one worker, and on two.
//!
//! Each worker has one core. Beside one worker, the coordinator and the client have the other core
//! to themselves. Beside two, they take their time from the workers.

use std::path::Path;

use anyhow::{Context, Result};

use super::analytics;
use crate::measure::{Recorder, timed, timed_answer};
use crate::server::{Cores, Server, run_on};
use crate::{Options, System};

pub const ALONE: &str = "one process";
pub const ONE: &str = "one worker";
pub const TWO: &str = "two workers";

/// Unlike the other join, it sends every row to the worker that has its key.
const SHUFFLE_JOIN: (&str, &str) = (
    "join on a value",
    "SELECT count(*), sum(b.amount) FROM events a JOIN events b ON a.amount = b.user_id WHERE a.seq < 100",
);

pub fn queries() -> impl Iterator<Item = (&'static str, &'static str)> {
    analytics::QUERIES.into_iter().chain([SHUFFLE_JOIN])
}

/// All that has gone from one process to another by TCP, with its headers.
fn loopback_bytes() -> Result<f64> {
    Ok(std::fs::read_to_string("/sys/class/net/lo/statistics/tx_bytes")?.trim().parse()?)
}

/// The coordinator comes last.
async fn start(options: &Options, backup: &Path, setup: &str) -> Result<Vec<Server>> {
    let (workers, own): (&[_], _) = match setup {
        ALONE => (&[], "0"),
        ONE => (&["0"], "1"),
        _ => (&["0", "1"], "0,1"),
    };
    let (mut servers, mut arguments) = (Vec::new(), vec!["serve".to_owned(), "--read-only".into()]);
    for core in workers {
        let worker = Server::start_barrow(options, core, &["worker".into()]).await?;
        arguments.push(format!("--workers={}", worker.address()));
        servers.push(worker);
    }
    arguments.push(format!("--data={}", backup.display()));
    servers.push(Server::start_barrow(options, own, &arguments).await?);
    run_on(if setup == TWO { own } else { "1" }).map(|()| servers)
}

pub async fn run(options: &Options, recorder: &mut Recorder<'_>) -> Result<()> {
    let mut source = Server::start(options, System::Barrow, Cores::Both, &[]).await?;
    let mut client = source.connect().await?;
    analytics::create_tables(&mut client).await?;
    for change in analytics::CHANGES {
        client.run(change).await?;
    }
    source.compact().await?;
    let backup = source.stop_and_back_up(options)?;

    for (name, sql) in queries() {
        for setup in [ALONE, ONE, TWO] {
            let servers = start(options, &backup, setup).await?;
            let mut client = servers.last().context("a coordinator")?.connect().await?;
            let before = loopback_bytes()?;
            let (first, answer) = timed(client.run(sql)).await?;
            let bytes = loopback_bytes()? - before;
            recorder.agree(name, answer)?;
            recorder.record(format!("{name}, cold, {setup}"), vec![first]);
            recorder.record(format!("{name}, {setup}, bytes"), vec![bytes]);
            let step = async || timed_answer(client.run(sql), answer).await;
            recorder.repeat(format!("{name}, {setup}"), step).await?;
        }
    }
    Ok(())
}
