//! The library's snapshots, scans and tables for DataFusion.

#[path = "../../sql/examples/analytics.rs"]
mod analytics_example;
#[path = "../../sql/examples/queue.rs"]
mod queue_example;

use barrow_sql::datafusion::error::DataFusionError;
use barrow_sql::datafusion::physical_plan::{StatisticsArgs, StatisticsContext, displayable};
use barrow_sql::datafusion::prelude::SessionContext;
use barrow_sql::{Config, Database, Kind, Session, Value, code};

use crate::harness::{Harness, Setup, lines};

fn rows(session: &mut Session, sql: &str) -> Vec<String> {
    lines(&mut session.execute(sql, &[]).unwrap()).unwrap()
}

#[test]
fn the_examples_run() {
    queue_example::main().unwrap();
    analytics_example::main().unwrap();
}

#[test]
fn a_snapshot_outlasts_writes_expiry_purges_and_changes_of_schema() {
    let mut db = Harness::new();
    db.run(
        "CREATE TABLE a (k int PRIMARY KEY, v text); CREATE TABLE b (k int PRIMARY KEY);
         INSERT INTO a VALUES (1, 'flushed'); INSERT INTO b VALUES (1), (2); FLUSH;
         INSERT INTO a VALUES (2, 'brief') USING TTL 10; BEGIN; INSERT INTO b VALUES (3)",
    );
    let mut snapshot = db.session.snapshot().unwrap();
    for change in [
        "INSERT INTO b VALUES (4); ROLLBACK",
        "UPDATE a SET v = 'new' WHERE k = 1; DELETE FROM b WHERE k = 1",
        "COMPACT; PURGE TABLE a; PURGE TABLE b",
        "ALTER TABLE a DROP v; TRUNCATE b",
        "DROP TABLE a; DROP TABLE b; CREATE TABLE a (other int PRIMARY KEY); CREATE TABLE c (k int PRIMARY KEY)",
    ] {
        db.advance(60);
        db.run(change);
        assert_eq!(rows(&mut snapshot, "SELECT v FROM a WHERE k = 1"), ["flushed"]);
        assert_eq!(rows(&mut snapshot, "SELECT ttl(v) FROM a WHERE k = 2"), ["10"]);
        assert_eq!(
            rows(&mut snapshot, "SELECT v FROM a JOIN b USING (k) ORDER BY k"),
            ["flushed", "brief"]
        );
        assert_eq!(rows(&mut snapshot, "SELECT now()"), ["2030-01-01 00:00:00+00"]);
        assert_eq!(lines(&mut snapshot.scan("b", None, None).unwrap()).unwrap(), ["1", "2", "3"]);
    }
    assert_eq!(
        rows(&mut snapshot, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"),
        ["a", "b"]
    );
    assert!(rows(&mut snapshot, "DESCRIBE TABLE a").concat().contains("v text"));
    for (sql, code) in [
        ("SELECT * FROM c", code::UNKNOWN_TABLE),
        ("INSERT INTO b VALUES (9)", code::READ_ONLY),
        ("DROP TABLE a", code::READ_ONLY),
    ] {
        assert_eq!(snapshot.execute(sql, &[]).err().unwrap().code, code, "{sql}");
    }
}

#[test]
fn a_purge_names_a_snapshot_until_it_is_dropped() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1); FLUSH");
    let snapshot = db.session.snapshot().unwrap();
    db.run("DELETE FROM t WHERE k = 1; PURGE TABLE t");
    db.expect("SELECT DISTINCT reason FROM system.purge_blockers", &["reader"]);
    drop(snapshot);
    db.expect("SELECT reason FROM system.purge_blockers", &[]);
}

/// A hundred live rows, and more row tombstones than the default failure threshold.
fn mostly_deleted() -> Harness {
    let mut db = Harness::new();
    db.run(
        "CREATE TABLE t (p int, c int, \"V\" int, PRIMARY KEY (p, c));
         INSERT INTO t SELECT 0, value, value FROM generate_series(1, 100101);
         DELETE FROM t WHERE \"V\" > 100",
    );
    db
}

async fn collected(context: &SessionContext, sql: &str) -> Result<Vec<String>, DataFusionError> {
    let batches = context.sql(sql).await?.collect().await?;
    let values = batches.iter().flat_map(|batch| {
        (0..batch.num_rows()).map(|row| Value::from_array(batch.column(0), row).to_string())
    });
    Ok(values.collect())
}

#[tokio::test]
async fn scans_and_providers_warn_and_abort_only_at_a_limit_that_was_set() {
    let mut db = mostly_deleted();
    let abort = db.session.execute("SELECT c FROM t", &[]).unwrap().rows().unwrap_err();
    assert_eq!(abort.tombstones().unwrap()[Kind::Row], 100_001);

    let mut scan =
        db.session.scan("public.T", Some(&["V"]), Some("\"V\" % 50 = 0 -- even")).unwrap();
    assert_eq!(lines(&mut scan).unwrap(), ["50", "100"]);
    assert_eq!(scan.tombstones_read()[Kind::Row], 100_001);
    let warnings: Vec<_> = scan.warnings().cloned().collect();
    assert_eq!(warnings[0].tombstones(), Some(scan.tombstones_read()));

    let (context, provider) = (SessionContext::new(), db.session.table_provider("t").unwrap());
    context.register_table("t", provider.clone()).unwrap();
    assert_eq!(collected(&context, "SELECT count(*) FROM t").await.unwrap(), ["100"]);
    assert_eq!(
        (provider.tombstones_read(), provider.warnings()),
        (scan.tombstones_read(), warnings)
    );
    collected(&context, "SELECT a.c FROM t a JOIN t b ON a.c = b.\"V\"").await.unwrap();
    assert_eq!(provider.tombstones_read().total(), 200_002);
    for sql in ["SELECT c FROM t LIMIT 5", "SELECT c FROM t WHERE p = 0 AND c <= 5"] {
        assert_eq!(collected(&context, sql).await.unwrap().len(), 5);
        assert_eq!((provider.tombstones_read().total(), provider.warnings()), (0, Vec::new()));
    }

    db.run("SET tombstone_failure_threshold = 10");
    assert!(db.session.scan("t", None, None).unwrap().rows().unwrap_err().tombstones().is_some());
    context.register_table("limited", db.session.table_provider("t").unwrap()).unwrap();
    let abort =
        barrow_sql::Error::from(collected(&context, "SELECT c FROM limited").await.unwrap_err());
    assert!(abort.tombstones().is_some());
}

#[test]
fn the_names_and_the_filter_of_a_scan_stay_what_they_are() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY)");
    for (table, columns, filter, code) in [
        ("t; DROP TABLE t", None, None, code::SYNTAX),
        ("missing", None, None, code::UNKNOWN_TABLE),
        ("t", Some(&["k\" FROM t --"][..]), None, code::UNKNOWN_COLUMN),
        ("t", Some(&[]), None, code::INVALID_PARAMETER),
        ("t", None, Some("true; DROP TABLE t"), code::SYNTAX),
        ("t", None, Some("true UNION SELECT 1"), code::SYNTAX),
    ] {
        assert_eq!(db.session.scan(table, columns, filter).err().unwrap().code, code, "{table}");
    }
}

#[tokio::test]
async fn a_provider_declares_only_orders_that_hold() {
    let mut setup = Setup::new();
    setup.config.engine.block_rows = 16;
    let mut db = setup.open();
    db.run(
        "CREATE TABLE t (p int, c int, v int, PRIMARY KEY (p, c)) WITH CLUSTERING ORDER BY (c DESC);
         INSERT INTO t SELECT value % 5, value, value FROM generate_series(1, 500);
         CREATE TABLE u (k uuid PRIMARY KEY, v int);
         INSERT INTO u VALUES (ffffffff-0000-1000-8000-000000000000, 2), (00000000-0000-4000-8000-000000000000, 1);
         FLUSH",
    );
    let context = SessionContext::new();
    for table in ["t", "u"] {
        context.register_table(table, db.session.table_provider(table).unwrap()).unwrap();
    }
    for (sql, needs_sort) in [
        ("SELECT v FROM t ORDER BY p, c DESC", false),
        ("SELECT v FROM t WHERE p = 3 ORDER BY c DESC", false),
        ("SELECT v FROM t WHERE p = 3 ORDER BY p, c DESC LIMIT 3", false),
        ("SELECT v FROM t WHERE p IN (1, 3) ORDER BY c DESC", true),
        ("SELECT v FROM t ORDER BY p, c", true),
    ] {
        let plan = context.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        let plan = displayable(&*plan).indent(false).to_string();
        assert_eq!(plan.contains("SortExec"), needs_sort, "{plan}");
        assert!(!plan.contains("FilterExec"), "{plan}");
        assert_eq!(collected(&context, sql).await.unwrap(), db.query(sql), "{sql}");
    }
    let plan = context.table("t").await.unwrap().create_physical_plan().await.unwrap();
    let statistics = StatisticsContext::new().compute(&*plan, &StatisticsArgs::new()).unwrap();
    assert_eq!(statistics.num_rows.get_value(), Some(&500));

    // DataFusion compares the bytes of UUIDs, and keys sort by version first.
    let middle = "arrow_cast(X'80000000000020008000000000000000', 'FixedSizeBinary(16)')";
    assert_eq!(collected(&context, "SELECT v FROM u ORDER BY k").await.unwrap(), ["1", "2"]);
    assert_eq!(
        collected(&context, &format!("SELECT v FROM u WHERE k > {middle}")).await.unwrap(),
        ["2"]
    );
}

#[tokio::test]
async fn a_provider_follows_its_table_unless_it_is_of_a_snapshot() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)");
    let context = SessionContext::new();
    context.register_table("live", db.session.table_provider("t").unwrap()).unwrap();
    context
        .register_table("fixed", db.session.snapshot().unwrap().table_provider("t").unwrap())
        .unwrap();
    db.run("ALTER TABLE t ADD w int; INSERT INTO t VALUES (2, 2, 2)");
    assert_eq!(collected(&context, "SELECT * FROM live").await.unwrap(), ["1", "2"]);
    db.run("ALTER TABLE t DROP v");
    let error = collected(&context, "SELECT * FROM live").await.unwrap_err();
    assert!(error.to_string().contains("was altered or dropped"), "{error}");
    drop(db);
    assert_eq!(collected(&context, "SELECT v FROM fixed").await.unwrap(), ["1"]);
}

#[test]
fn a_statement_that_is_executed_again_follows_the_schema() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE SCHEMA other");
    db.run("CREATE TABLE other.t (k text PRIMARY KEY); INSERT INTO other.t VALUES ('a')");
    for (change, row) in [("", "1"), ("ALTER TABLE t ADD v int", "1 NULL"), ("USE other", "a")] {
        db.run(change);
        assert_eq!([db.query("SELECT * FROM t"), db.query("SELECT * FROM t")], [[row]; 2]);
    }
    for value in [Value::Int(1), Value::Double(0.5), "a".into()] {
        let parameters = [value];
        assert_eq!(
            db.session.execute("SELECT $1", &parameters).unwrap().rows().unwrap(),
            [parameters]
        );
    }
}

#[test]
fn it_opens_runs_and_closes_inside_any_runtime() {
    use tokio::runtime::Builder;
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let job = async {
            let directory = tempfile::tempdir().unwrap();
            let database = Database::open_with(directory.path(), Config::default()).unwrap();
            let mut session = database.session();
            session
                .execute_batch("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t SELECT 1")
                .unwrap();
            let mut reader = Database::open_read_only(directory.path()).unwrap().session();
            let refusal = reader.execute("INSERT INTO t VALUES (2)", &[]).err().unwrap();
            let unread =
                session.execute("SELECT * FROM generate_series(1, 10000000)", &[]).unwrap();
            drop((database, session, unread));
            (rows(&mut reader, "SELECT sum(k) FROM t"), refusal.code)
        };
        let runtime = builder.build().unwrap();
        assert_eq!(
            runtime.block_on(runtime.spawn(job)).unwrap(),
            (vec!["1".into()], code::READ_ONLY)
        );
    }
}
