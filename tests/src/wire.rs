//! The extended protocol, through a driver and byte by byte.

use std::pin::pin;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use futures::SinkExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, NoTls};

use crate::harness::{Harness, Setup};

async fn connect(db: &Harness) -> Client {
    let (client, connection) = tokio_postgres::connect(
        &format!("host=127.0.0.1 port={} user=any dbname=any", db.serve().await),
        NoTls,
    )
    .await
    .unwrap();
    tokio::spawn(connection);
    client
}

#[tokio::test(flavor = "multi_thread")]
async fn parameters_and_results_travel_in_binary_with_inferred_types() {
    let client = connect(&Harness::new()).await;
    client.batch_execute("CREATE TABLE t (k int, at timestamp, s text, f double, b blob, tags set<text>, yes boolean, PRIMARY KEY (k, at))").await.unwrap();
    let insert = client
        .prepare("INSERT INTO t VALUES ($1, $2, $3, $4, $5, $6, $7) USING TTL $8")
        .await
        .unwrap();
    assert_eq!(
        insert.params(),
        [
            Type::INT4,
            Type::TIMESTAMPTZ,
            Type::TEXT,
            Type::FLOAT8,
            Type::BYTEA,
            Type::TEXT_ARRAY,
            Type::BOOL,
            Type::INT4
        ]
    );
    let (at, text) =
        (UNIX_EPOCH + Duration::from_micros(1_700_000_000_000_001), "'); DROP TABLE t; --");
    assert_eq!(
        client
            .execute(
                &insert,
                &[&1, &at, &text, &0.1, &&b"\0\xff"[..], &vec!["b", "a"], &None::<bool>, &60]
            )
            .await
            .unwrap(),
        1
    );

    for direct in ["on", "off"] {
        client.batch_execute(&format!("SET enable_direct_path = {direct}")).await.unwrap();
        let row = client
            .query_one(
                "SELECT *, ttl(s) FROM t WHERE k = $1 AND at >= $2 LIMIT $3",
                &[&1, &at, &5i64],
            )
            .await
            .unwrap();
        let names: Vec<_> = row.columns().iter().map(|column| column.name()).collect();
        assert_eq!(names, ["k", "at", "s", "f", "b", "tags", "yes", "ttl(s)"]);
        assert_eq!((row.get(0), row.get(1), row.get(2), row.get(3)), (1, at, text, 0.1));
        assert_eq!(
            (row.get(4), row.get(5), row.get(6), row.get(7)),
            (&b"\0\xff"[..], vec!["a", "b"], None::<bool>, 60)
        );
    }
    assert_eq!(
        client.query("SELECT k FROM t WHERE k = ANY($1)", &[&vec![1, 2]]).await.unwrap().len(),
        1
    );
    let row = client
        .query_one("SELECT count(*), sum(k + $1), $2 FROM t WHERE s = $2", &[&2, &text])
        .await
        .unwrap();
    assert_eq!((row.get("count"), row.get("sum"), row.get("?column?")), (1i64, 3i64, text));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_prepared_statement_follows_its_table_and_survives_errors() {
    let client = connect(&Harness::new()).await;
    client
        .batch_execute("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1)")
        .await
        .unwrap();
    let select = client.prepare("SELECT k FROM t").await.unwrap();
    client.batch_execute("DROP TABLE t").await.unwrap();
    assert_eq!(client.query(&select, &[]).await.unwrap_err().code().unwrap().code(), "42P01");
    client
        .batch_execute("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (2)")
        .await
        .unwrap();
    assert_eq!(client.query_one(&select, &[]).await.unwrap().get::<_, i32>(0), 2);
    assert_eq!(client.execute("-- only a comment", &[]).await.unwrap(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_that_the_client_gives_up_keeps_nothing() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, v text)");
    let client = connect(&db).await;
    for finishes in [false, true] {
        let mut sink = pin!(client.copy_in("COPY t FROM STDIN CSV").await.unwrap());
        sink.send(Bytes::from(format!("{},a\n2,", u8::from(finishes)))).await.unwrap();
        sink.send(Bytes::from("b\n")).await.unwrap();
        if finishes {
            assert_eq!(sink.finish().await.unwrap(), 2);
        }
    }
    db.expect("SELECT * FROM t", &["1 a", "2 b"]);
}

struct Raw(TcpStream);

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind], &(body.len() as u32 + 4).to_be_bytes()[..], body].concat()
}

fn parse_and_bind(sql: &str) -> Vec<u8> {
    [message(b'P', format!("\0{sql}\0\0\0").as_bytes()), message(b'B', &[0; 8])].concat()
}

fn execute(max_rows: u32) -> Vec<u8> {
    message(b'E', &[&[0], &max_rows.to_be_bytes()[..]].concat())
}

impl Raw {
    async fn connect(db: &Harness) -> Self {
        let mut raw = Self(TcpStream::connect(("127.0.0.1", db.serve().await)).await.unwrap());
        assert!(
            raw.exchange(&message(0, b"\0\x03\0\0user\0test\0\0")[1..], b'Z')
                .await
                .starts_with('R')
        );
        raw
    }

    /// Returns the types of the replies, through the first of type `last` or the end of the connection.
    async fn exchange(&mut self, bytes: &[u8], last: u8) -> String {
        self.0.write_all(bytes).await.unwrap();
        let mut kinds = String::new();
        while !kinds.ends_with(char::from(last))
            && let Ok(kind) = self.0.read_u8().await
        {
            let length = self.0.read_u32().await.unwrap();
            self.0.read_exact(&mut vec![0; length as usize - 4]).await.unwrap();
            kinds.push(kind.into());
        }
        kinds
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_portal_resumes_on_its_snapshot() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3), (4), (5)");
    let mut raw = Raw::connect(&db).await;
    assert_eq!(
        raw.exchange(
            &[parse_and_bind("SELECT * FROM t"), execute(2), message(b'H', b"")].concat(),
            b's'
        )
        .await,
        "12DDs"
    );
    db.run("DELETE FROM t WHERE k > 0");
    assert_eq!(
        raw.exchange(&[execute(2), execute(2), message(b'S', b"")].concat(), b'Z').await,
        "DDsDCZ"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_error_skips_the_rest_of_a_pipeline() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY)");
    let mut raw = Raw::connect(&db).await;
    let pipeline = [
        parse_and_bind("INSERT INTO t VALUES (NULL)"),
        execute(0),
        parse_and_bind("INSERT INTO t VALUES (1)"),
        execute(0),
        message(b'S', b""),
    ];
    assert_eq!(raw.exchange(&pipeline.concat(), b'Z').await, "12EZ");
    assert_eq!(raw.exchange(&message(b'Q', b"SELECT '\xff'\0"), b'Z').await, "EZ");
    assert_eq!(raw.exchange(&message(b'Q', b"SELECT * FROM t; ;\0"), b'Z').await, "TCZ");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_message_ends_only_its_own_connection() {
    let db = Harness::new();
    let mut bystander = Raw::connect(&db).await;
    for bytes in [
        message(b'B', b"\0"),
        message(b'?', b""),
        b"Q\x7f\xff\xff\xff".to_vec(),
        b"Q\0\0\0\0".to_vec(),
    ] {
        assert_eq!(Raw::connect(&db).await.exchange(&bytes, b'Z').await, "E");
    }
    assert_eq!(bystander.exchange(&message(b'Q', b"\0"), b'Z').await, "IZ");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_driver_has_transactions_savepoints_and_portals() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY)");
    let mut client = connect(&db).await;
    let mut outer = client.transaction().await.unwrap();
    outer.execute("INSERT INTO t VALUES (1), (2), (3)", &[]).await.unwrap();
    let inner = outer.transaction().await.unwrap();
    inner.execute("DELETE FROM t WHERE k = $1", &[&1]).await.unwrap();
    inner.rollback().await.unwrap();
    let portal = outer.bind("SELECT k FROM t", &[]).await.unwrap();
    for rows in [2, 1, 0] {
        assert_eq!(outer.query_portal(&portal, 2).await.unwrap().len(), rows);
    }
    db.expect("SELECT count(*) FROM t", &["0"]);
    outer.commit().await.unwrap();

    let error = client
        .batch_execute("DELETE FROM t; CREATE TABLE u (k int PRIMARY KEY); SELECT 1 / 0")
        .await
        .unwrap_err();
    let detail = error.as_db_error().unwrap().detail();
    assert_eq!(detail, Some("These took effect at once, and cannot be rolled back: CREATE TABLE."));
    let exported = client.copy_out("COPY t TO STDOUT").await.unwrap();
    assert_eq!(
        futures::TryStreamExt::try_collect::<Vec<_>>(exported).await.unwrap(),
        ["1\n", "2\n", "3\n"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_stops_the_running_statement_and_no_later_one() {
    // As in the server. Or the thread that waits may be the one that would hear the cancel.
    let mut setup = Setup::new();
    setup.config.engine.run_blocking = |work| tokio::task::block_in_place(work);
    let client = connect(&setup.open()).await;
    let mut endless = pin!(client.simple_query(
        "SELECT count(*) FROM generate_series(1, 1000000000000) AS g(n) WHERE n % 7 = 8"
    ));
    let error = loop {
        match tokio::time::timeout(Duration::from_millis(200), &mut endless).await {
            Ok(answer) => break answer.unwrap_err(),
            Err(_) => client.cancel_token().cancel_query(NoTls).await.unwrap(),
        }
    };
    assert_eq!(error.code().unwrap().code(), "57014");
    client.cancel_token().cancel_query(NoTls).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    client.simple_query("SELECT 1").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_stops_early_is_warned_all_the_same() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY) WITH tombstone_warn_threshold = 0");
    db.run("INSERT INTO t VALUES (2), (3); DELETE FROM t WHERE k = 1");
    let mut raw = Raw::connect(&db).await;
    for sql in ["SELECT * FROM t", "SELECT count(*) FROM t"] {
        let messages = [parse_and_bind(sql), execute(1), message(b'S', b"")];
        assert_eq!(raw.exchange(&messages.concat(), b'Z').await, "12DNsZ", "{sql}");
    }
}
