//! Runs `tests/scripts/*.slt` in process, with the direct path off, and over the wire.
//!
//! Besides SQL, a script can say `ADVANCE CLOCK seconds`, and can query `NOTICES` for what the
//! statement before it reported. A statement's error reads `SQLSTATE at position: message`.

use std::path::Path;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use barrow_sql::Report;
use futures::StreamExt;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};
use tokio_postgres::error::{DbError, ErrorPosition};
use tokio_postgres::{AsyncMessage, Client, NoTls, SimpleQueryMessage};

use crate::harness::{Harness, lines};

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Embedded,
    ThroughDataFusion,
    Wire,
}

struct Subject {
    harness: Harness,
    client: Option<Client>,
    notices: Arc<Mutex<Vec<String>>>,
}

#[derive(Debug)]
struct Failure(String);

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Failure {}

fn report_lines(
    severity: &str,
    message: &str,
    detail: Option<&str>,
    hint: Option<&str>,
) -> Vec<String> {
    let labelled = [(severity, Some(message)), ("DETAIL", detail), ("HINT", hint)];
    labelled.into_iter().filter_map(|(label, text)| Some(format!("{label}: {}", text?))).collect()
}

fn embedded_lines(report: &Report) -> Vec<String> {
    report_lines(
        report.severity(),
        &report.message,
        report.detail.as_deref(),
        report.hint.as_deref(),
    )
}

fn wire_lines(report: &DbError) -> Vec<String> {
    report_lines(report.severity(), report.message(), report.detail(), report.hint())
}

fn failure(code: &str, position: Option<usize>, message: &str) -> Failure {
    Failure(format!(
        "{code}{}: {message}",
        position.map(|position| format!(" at {position}")).unwrap_or_default()
    ))
}

impl Subject {
    async fn new(way: Way) -> Self {
        let mut subject = Self { harness: Harness::new(), client: None, notices: Arc::default() };
        if way == Way::ThroughDataFusion {
            subject.harness.run("SET enable_direct_path = off");
        } else if way == Way::Wire {
            let address =
                format!("host=127.0.0.1 port={} user=test", subject.harness.serve().await);
            let (client, mut connection) = tokio_postgres::connect(&address, NoTls).await.unwrap();
            let notices = subject.notices.clone();
            tokio::spawn(async move {
                let mut messages =
                    futures::stream::poll_fn(|context| connection.poll_message(context));
                while let Some(Ok(AsyncMessage::Notice(notice))) = messages.next().await {
                    notices.lock().unwrap().extend(wire_lines(&notice));
                }
            });
            subject.client = Some(client);
        }
        subject
    }

    /// The rows, if the statement returns any, and the count in its tag.
    fn embedded(&mut self, sql: &str) -> Result<(Option<Vec<String>>, u64), Failure> {
        let answer = self
            .harness
            .session
            .execute(sql, &[])
            .and_then(|mut response| Ok((lines(&mut response)?, response)));
        let mut notices = self.notices.lock().unwrap();
        let (rows, response) = answer.map_err(|error| {
            notices.extend(embedded_lines(&error));
            failure(
                error.code,
                error.position.map(|position| position.offset_in(sql)),
                &error.message,
            )
        })?;
        notices.extend(response.notices().iter().flat_map(embedded_lines));
        Ok((response.schema().map(|_| rows), response.row_count().unwrap_or(0)))
    }

    async fn over_the_wire(
        &self,
        client: &Client,
        sql: &str,
    ) -> Result<(Option<Vec<String>>, u64), Failure> {
        let messages = client.simple_query(sql).await.map_err(|error| {
            let error = error.as_db_error().expect("the connection stays usable");
            self.notices.lock().unwrap().extend(wire_lines(error));
            let position = if let Some(ErrorPosition::Original(position)) = error.position() {
                Some(*position as usize)
            } else {
                None
            };
            failure(error.code().code(), position, error.message())
        })?;
        let (mut rows, mut count) = (None, 0);
        for message in messages {
            match (message, &mut rows) {
                (SimpleQueryMessage::RowDescription(_), _) => rows = Some(Vec::new()),
                (SimpleQueryMessage::Row(row), Some(rows)) => {
                    rows.push(
                        (0..row.len())
                            .map(|index| row.get(index).unwrap_or("NULL"))
                            .collect::<Vec<_>>()
                            .join(" "),
                    );
                }
                (SimpleQueryMessage::CommandComplete(tag_count), _) => count = tag_count,
                _ => unreachable!(),
            }
        }
        Ok((rows, count))
    }
}

#[async_trait]
impl AsyncDB for Subject {
    type Error = Failure;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Failure> {
        let notices = std::mem::take(&mut *self.notices.lock().unwrap());
        let (rows, count) = match (sql.strip_prefix("ADVANCE CLOCK "), &self.client) {
            _ if sql == "NOTICES" => (Some(notices), 0),
            (Some(seconds), _) => {
                self.harness.advance(seconds.parse().unwrap());
                (None, 0)
            }
            (None, Some(client)) => self.over_the_wire(client, sql).await?,
            (None, None) => self.embedded(sql)?,
        };
        let as_rows = |rows: Vec<String>| DBOutput::Rows {
            types: Vec::new(),
            rows: rows.into_iter().map(|row| vec![row]).collect(),
        };
        Ok(rows.map_or(DBOutput::StatementComplete(count), as_rows))
    }

    async fn shutdown(&mut self) {}
}

async fn run_scripts(way: Way) {
    let mut failures = Vec::new();
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts").read_dir().unwrap() {
        let mut runner = Runner::new(|| async { Ok(Subject::new(way).await) });
        for record in sqllogictest::parse_file(entry.unwrap().path()).unwrap() {
            failures.extend(
                runner.run_async(record).await.err().map(|error| error.display(false).to_string()),
            );
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[tokio::test]
async fn in_process() {
    run_scripts(Way::Embedded).await;
}

#[tokio::test]
async fn in_process_without_the_direct_path() {
    run_scripts(Way::ThroughDataFusion).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn over_the_wire() {
    run_scripts(Way::Wire).await;
}
