//! Tables unlike those that the other workloads use, to find what falls off a cliff.

use anyhow::Result;

use crate::data::{self, Digest, Field, Row, below, mix, shuffled, text};
use crate::measure::{Load, Recorder, timed};
use crate::server::Server;

pub struct Shape {
    pub name: &'static str,
    rows: i64,
    key_type: &'static str,
    key: fn(i64) -> Field,
    /// How many more columns there are, and of what type.
    values: (i64, &'static str),
    value: fn(i64) -> Field,
    aggregate: &'static str,
}

fn uuid(n: i64) -> Field {
    let hex = format!("{:016x}{:016x}", mix(2 * n), mix(2 * n + 1));
    Field::Text([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

const NUMBERS: Shape = Shape {
    name: "",
    rows: 1_000_000,
    key_type: "bigint",
    key: Field::Int,
    values: (2, "bigint"),
    value: |n| Field::Int(below(n, 100_000)),
    aggregate: "sum(v0), min(v1)",
};

pub const SHAPES: [Shape; 6] = [
    Shape {
        name: "text keys",
        key_type: "text",
        key: |n| Field::Text(format!("customers/europe/{}", text(n))),
        ..NUMBERS
    },
    Shape { name: "UUID keys", key_type: "uuid", key: uuid, ..NUMBERS },
    Shape { name: "50 columns", rows: 200_000, values: (49, "bigint"), ..NUMBERS },
    Shape {
        name: "lists",
        rows: 200_000,
        values: (1, "bigint[]"),
        value: |n| {
            Field::Text(format!(
                "{{{}}}",
                (0..10).map(|i| below(10 * n + i, 1000).to_string()).collect::<Vec<_>>().join(",")
            ))
        },
        aggregate: "sum(cardinality(v0)), max(v0[3])",
        ..NUMBERS
    },
    Shape {
        name: "1 KiB values",
        rows: 200_000,
        values: (1, "text"),
        value: |n| Field::Text((0..32).map(|i| text(32 * n + i)).collect()),
        aggregate: "sum(length(v0)), min(v0)",
        ..NUMBERS
    },
    Shape { name: "1,000 rows", rows: 1000, ..NUMBERS },
];

impl Shape {
    fn row(&self, n: i64) -> Row {
        [(self.key)(n)]
            .into_iter()
            .chain((0..self.values.0).map(|column| (self.value)(n * self.values.0 + column)))
            .collect()
    }

    /// As results show it.
    fn row_text(&self, n: i64) -> Row {
        self.row(n)
            .into_iter()
            .map(
                |field| {
                    if let Field::Int(value) = field {
                        Field::Text(value.to_string())
                    } else {
                        field
                    }
                },
            )
            .collect()
    }
}

/// Every table has one row in each partition, and loses a tenth of them.
pub async fn run(server: &Server, recorder: &mut Recorder<'_>) -> Result<()> {
    let mut client = server.connect().await?;
    for shape in SHAPES {
        let Shape { name, rows, key_type, values: (count, value_type), .. } = shape;
        let columns: String =
            (0..count).map(|column| format!("v{column} {value_type}, ")).collect();
        client
            .run(&format!(
                "DROP TABLE IF EXISTS t; CREATE TABLE t (k {key_type}, {columns} PRIMARY KEY (k))"
            ))
            .await?;
        let csv = data::csv((0..rows).map(|n| shape.row(shuffled(n, rows))));
        recorder.record(
            format!("{name}, COPY"),
            vec![timed(client.wire().copy("t", [csv].into_iter())).await?.0],
        );

        let literal = |n| {
            if let Field::Text(text) = &shape.row_text(n)[0] {
                format!("'{text}'")
            } else {
                unreachable!()
            }
        };
        for first in (0..rows).step_by(1000) {
            let keys: Vec<_> = (first..first + 1000).step_by(10).map(literal).collect();
            client.run(&format!("DELETE FROM t WHERE k IN ({})", keys.join(", "))).await?;
        }
        server.compact().await?;

        let answer =
            |n| if n % 10 == 0 { Digest::default() } else { Digest::of_row(&shape.row_text(n)) };
        let calls: Vec<_> = (0..50_000)
            .map(|n| below(n, rows))
            .map(|n| (format!("SELECT * FROM t WHERE k = {}", literal(n)), answer(n)))
            .collect();
        let call = &|n: i64| {
            calls
                .get(n as usize % calls.len())
                .map(|(sql, answer)| (vec![Field::Text(sql.clone())], *answer))
                .expect("in range")
        };
        recorder
            .load(
                &format!("{name}, point read"),
                server,
                Load { connections: 16, prepared: None, pipeline: 1, call },
            )
            .await?;

        for (work, sql) in [
            ("aggregate", format!("SELECT {} FROM t", shape.aggregate)),
            ("read all", "SELECT * FROM t".into()),
        ] {
            recorder.agree(&format!("{name}, {work}"), client.run(&sql).await?)?;
            recorder
                .repeat(format!("{name}, {work}"), async || Ok(timed(client.run(&sql)).await?.0))
                .await?;
        }
    }
    Ok(())
}
