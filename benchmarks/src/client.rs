//! One way to talk to Barrow, PostgreSQL and Cassandra.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use scylla::client::session::Session;
use scylla::deserialize::row::ColumnIterator;
use scylla::response::query_result::QueryResult;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlValue;

use crate::data::{self, Digest, Field, Row};
use crate::wire::Wire;

const PIPELINE_CALLS: usize = 500;
const BATCH_CALLS: usize = 200;
const BATCHES_IN_FLIGHT: usize = 8;
const COPY_PART_ROWS: usize = 10_000;

pub enum Client {
    Wire(Wire),
    /// The driver multiplexes, so all clients share one session.
    Cql(Arc<Session>),
}

pub enum Statement {
    Wire(String),
    Cql(Box<PreparedStatement>),
}

fn cql_values(row: &Row) -> Vec<CqlValue> {
    let value = |field: &Field| match field {
        Field::Int(value) => CqlValue::BigInt(*value),
        Field::Float(value) => CqlValue::Double(*value),
        Field::Text(text) => CqlValue::Text(text.clone()),
        Field::Texts(texts) => CqlValue::List(texts.iter().cloned().map(CqlValue::Text).collect()),
    };
    row.iter().map(value).collect()
}

fn cql_digest(result: QueryResult) -> Result<Digest> {
    let mut digest = Digest::default();
    if result.is_rows() {
        for row in result.into_rows_result()?.rows::<ColumnIterator>()? {
            digest += row?.try_fold(Digest::ROW, |digest, column| {
                anyhow::Ok(digest.with_field(column?.slice.map_or(&[], |slice| slice.as_slice())))
            })?;
        }
    }
    Ok(digest)
}

fn chunks<T>(mut items: impl Iterator<Item = T>, size: usize) -> impl Iterator<Item = Vec<T>> {
    std::iter::from_fn(move || {
        Some(items.by_ref().take(size).collect::<Vec<_>>()).filter(|chunk| !chunk.is_empty())
    })
}

impl Client {
    pub fn wire(&mut self) -> &mut Wire {
        let Self::Wire(wire) = self else { panic!("this workload is not for Cassandra") };
        wire
    }

    /// Runs a statement that is not prepared.
    pub async fn run(&mut self, sql: &str) -> Result<Digest> {
        let digest = match self {
            Self::Wire(wire) => wire.run(sql).await,
            Self::Cql(session) => cql_digest(
                session.query_unpaged(sql.replace("double precision", "double"), ()).await?,
            ),
        };
        digest.with_context(|| sql.to_owned())
    }

    /// `sql` uses each of `$1` to `$99` at most once, in order.
    pub async fn prepare(&mut self, sql: &str) -> Result<Statement> {
        Ok(match self {
            Self::Wire(wire) => Statement::Wire(wire.prepare(sql).await?),
            Self::Cql(session) => {
                let mut prepared = session
                    .prepare(
                        (1..=99).rfold(sql.to_owned(), |sql, n| sql.replace(&format!("${n}"), "?")),
                    )
                    .await?;
                prepared.set_use_cached_result_metadata(true);
                Statement::Cql(prepared.into())
            }
        })
    }

    /// Sends all calls before it waits for any.
    pub async fn execute(&mut self, statement: &Statement, calls: &[Row]) -> Result<Digest> {
        match (self, statement) {
            (Self::Wire(wire), Statement::Wire(name)) => wire.execute(name, calls).await,
            (Self::Cql(session), Statement::Cql(prepared)) => {
                let mut digest = Digest::default();
                for result in futures::future::try_join_all(
                    calls.iter().map(|call| session.execute_unpaged(prepared, cql_values(call))),
                )
                .await?
                {
                    digest += cql_digest(result)?;
                }
                Ok(digest)
            }
            _ => unreachable!("a statement stays with its client"),
        }
    }

    /// Many writes, each as its own statement, by the quickest way to send them.
    pub async fn write_all(&mut self, sql: &str, calls: impl Iterator<Item = Row>) -> Result<()> {
        let statement = self.prepare(sql).await?;
        let (Self::Cql(session), Statement::Cql(prepared)) = (&*self, &statement) else {
            for pipeline in chunks(calls, PIPELINE_CALLS) {
                self.execute(&statement, &pipeline).await?;
            }
            return Ok(());
        };
        let send = |calls: Vec<Row>| async move {
            let batch = Batch::new_with_statements(
                BatchType::Unlogged,
                vec![(**prepared).clone().into(); calls.len()],
            );
            session.batch(&batch, calls.iter().map(cql_values).collect::<Vec<_>>()).await.map(drop)
        };
        Ok(futures::stream::iter(chunks(calls, BATCH_CALLS))
            .map(send)
            .buffer_unordered(BATCHES_IN_FLIGHT)
            .try_collect()
            .await?)
    }

    /// Creates a table from its column definitions, and fills it.
    pub async fn create(
        &mut self,
        table: &str,
        columns: &str,
        options: &str,
        rows: impl Iterator<Item = Row>,
    ) -> Result<()> {
        self.run(&format!("CREATE TABLE {table} ({columns}) {options}")).await?;
        if let Self::Wire(wire) = self {
            return wire
                .copy(table, chunks(rows, COPY_PART_ROWS).map(|rows| data::csv(rows.into_iter())))
                .await;
        }
        let definitions =
            columns.split(", ").take_while(|definition| !definition.starts_with("PRIMARY"));
        let names: Vec<_> =
            definitions.filter_map(|definition| definition.split(' ').next()).collect();
        self.write_all(
            &format!(
                "INSERT INTO {table} ({}) VALUES ({})",
                names.join(", "),
                vec!["?"; names.len()].join(", ")
            ),
            rows,
        )
        .await
    }
}
