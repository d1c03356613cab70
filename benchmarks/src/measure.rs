//! Taking samples. Every figure is a cost, such as seconds or bytes, so less is always better.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;

use crate::System;
use crate::data::{Digest, Row};
use crate::server::Server;

pub const SAMPLES: usize = 5;
const SAMPLE_TIME: Duration = Duration::from_millis(300);
const LOAD_SAMPLE_TIME: Duration = Duration::from_secs(1);
/// Long enough for one JVM to compile the paths in use, on one core.
const JVM_WARM_UP: Duration = Duration::from_secs(12);

#[derive(Default)]
pub struct Results {
    samples: BTreeMap<(String, System), Vec<f64>>,
    /// By question, what the first system answered.
    answers: BTreeMap<String, Digest>,
}

/// Where one system's figures go.
pub struct Recorder<'a> {
    pub system: System,
    results: &'a mut Results,
}

pub fn median(samples: &[f64]) -> f64 {
    percentile(&mut samples.to_vec(), 0.5)
}

fn percentile(samples: &mut [f64], share: f64) -> f64 {
    *samples.select_nth_unstable_by((samples.len() as f64 * share) as usize, f64::total_cmp).1
}

impl Results {
    pub fn recorder(&mut self, system: System) -> Recorder<'_> {
        Recorder { system, results: self }
    }

    pub fn get(&self, measure: &str, system: System) -> Option<&[f64]> {
        self.samples.get(&(measure.to_owned(), system)).map(Vec::as_slice)
    }
}

pub async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<(f64, T)> {
    let start = Instant::now();
    let output = work.await?;
    Ok((start.elapsed().as_secs_f64(), output))
}

/// Times a query, and checks its answer.
pub async fn timed_answer(
    query: impl Future<Output = Result<Digest>>,
    expected: Digest,
) -> Result<f64> {
    let (seconds, answer) = timed(query).await?;
    ensure!(answer == expected, "wrong answer: {answer:?}, not {expected:?}");
    Ok(seconds)
}

/// Many connections that each send a request as soon as the last is answered.
pub struct Load<'a> {
    pub connections: usize,
    /// Without a statement to prepare, each call's first field is the text to run.
    pub prepared: Option<&'a str>,
    pub pipeline: usize,
    /// The parameters and the answer of call number `n`.
    pub call: &'a dyn Fn(i64) -> (Row, Digest),
}

impl<'a> Load<'a> {
    /// With enough connections to share each sync.
    pub fn of_writes(sql: &'a str, call: &'a dyn Fn(i64) -> (Row, Digest)) -> Self {
        Self { connections: 32, prepared: Some(sql), pipeline: 1, call }
    }
}

impl Recorder<'_> {
    pub fn record(&mut self, measure: impl Into<String>, samples: Vec<f64>) {
        let measure = measure.into();
        eprintln!("  {measure}: {}", crate::report::figure(&measure, &samples));
        self.results.samples.insert((measure, self.system), samples);
    }

    /// Checks that every system gives the same answer to a question.
    pub fn agree(&mut self, question: &str, answer: Digest) -> Result<()> {
        let first = *self.results.answers.entry(question.into()).or_insert(answer);
        ensure!(
            answer == first && answer.rows > 0,
            "{question}: {answer:?}, where Barrow answered {first:?}"
        );
        Ok(())
    }

    fn sample_times(
        &self,
        each: Duration,
        servers: usize,
    ) -> impl Iterator<Item = Duration> + use<> {
        [if self.system == System::Cassandra { JVM_WARM_UP * servers as u32 } else { each }]
            .into_iter()
            .chain([each; SAMPLES])
    }

    /// Repeats `step`, which returns the seconds that count. The first sample only warms up.
    pub async fn repeat(
        &mut self,
        measure: impl Into<String>,
        mut step: impl AsyncFnMut() -> Result<f64>,
    ) -> Result<()> {
        let mut samples = Vec::new();
        for time in self.sample_times(SAMPLE_TIME, 1) {
            let (start, mut seconds, mut steps) = (Instant::now(), 0.0, 0.0);
            while start.elapsed() < time {
                (seconds, steps) = (seconds + step().await?, steps + 1.0);
            }
            samples.push(seconds / steps);
        }
        self.record(measure, samples.split_off(1));
        Ok(())
    }

    /// Records the seconds per call, and the 99th percentile of a request's wait. Returns how many
    /// calls were made.
    pub async fn load(&mut self, measure: &str, server: &Server, load: Load<'_>) -> Result<i64> {
        self.load_on(measure, std::slice::from_ref(server), load).await
    }

    /// With the connections dealt out among the servers.
    pub async fn load_on(
        &mut self,
        measure: &str,
        servers: &[Server],
        load: Load<'_>,
    ) -> Result<i64> {
        let mut clients = Vec::new();
        for server in servers.iter().cycle().take(load.connections) {
            let mut client = server.connect().await?;
            let statement =
                if let Some(sql) = load.prepared { Some(client.prepare(sql).await?) } else { None };
            clients.push((client, statement));
        }
        let (next_call, mut per_call, mut p99) = (Cell::new(0), Vec::new(), Vec::new());
        for time in self.sample_times(LOAD_SAMPLE_TIME, servers.len()) {
            let (start, first_call, next_call, load) =
                (Instant::now(), next_call.get(), &next_call, &load);
            let connections = clients.iter_mut().map(|(client, statement)| async move {
                let (mut waits, mut calls) = (Vec::new(), Vec::new());
                while start.elapsed() < time {
                    let mut expected = Digest::default();
                    calls.clear();
                    for (call, answer) in (0..load.pipeline)
                        .map(|_| (load.call)(next_call.replace(next_call.get() + 1)))
                    {
                        calls.push(call);
                        expected += answer;
                    }
                    waits.push(match (&statement, &calls[0][0]) {
                        (None, crate::data::Field::Text(sql)) => {
                            timed_answer(client.run(sql), expected).await?
                        }
                        _ => {
                            timed_answer(
                                client.execute(statement.as_ref().expect("it is prepared"), &calls),
                                expected,
                            )
                            .await?
                        }
                    });
                }
                anyhow::Ok(waits)
            });
            let mut waits: Vec<f64> =
                connections.collect::<FuturesUnordered<_>>().try_concat().await?;
            per_call.push(start.elapsed().as_secs_f64() / (next_call.get() - first_call) as f64);
            p99.push(percentile(&mut waits, 0.99));
        }
        self.record(measure, per_call.split_off(1));
        self.record(format!("{measure}, p99"), p99.split_off(1));
        Ok(next_call.get())
    }
}
