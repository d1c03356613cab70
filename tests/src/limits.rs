//! What goes past a limit is refused and ends nothing but itself. `tests/clients/test_limits.py`
//! has those that need a server process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use barrow_engine::{Clock, ServerTime};
use barrow_sql::{Database, Session, Value};

use crate::harness::{DATA, Harness, START, Setup, lines};

fn small() -> Harness {
    let mut setup = Setup::new();
    setup.config.set("memory_limit", "32MiB").unwrap();
    let mut db = setup.open();
    db.run("CREATE TABLE t (k int PRIMARY KEY, v text, s set<int>); INSERT INTO t (k, v) VALUES (1, 'a')");
    db
}

#[track_caller]
fn refuses(session: &mut Session, code: &str, sql: &str) {
    let (outcome, start) = (session.execute_batch(sql), &sql[..sql.len().min(100)]);
    assert_eq!(outcome.as_ref().map_err(|error| error.code), Err(code), "{start}: {outcome:?}");
}

fn nested(before: &str, inner: &str, after: &str, depth: usize) -> String {
    format!("{}{inner}{}", before.repeat(depth), after.repeat(depth))
}

fn joined(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

/// `WITH` queries that each name the one before, as `#`.
fn stacked(count: usize, query: &str) -> String {
    let next = |n| format!("q{} AS ({})", n + 1, query.replace('#', &format!("q{n}")));
    format!("WITH q0 AS (SELECT 1 AS n), {} SELECT n FROM q{count}", joined(count, ", ", next))
}

#[test]
fn what_parsing_or_planning_would_multiply_is_refused() {
    let mut db = small();
    for sql in [
        format!("SELECT {}", nested("(", "1", ")", 65)),
        format!("SELECT {}", nested("cast(", "1 AS", ")", 40)),
        format!("SELECT {}", nested("position(", "1", "", 40)),
        format!("SELECT {} FROM t", nested("coalesce(", "v", ", 'x')", 40)),
        format!("SELECT {}", nested("(SELECT ", "1", ")", 13)),
        format!("SELECT 1{}", " + 1".repeat(1001)),
        format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(1001)),
        format!("SELECT 1 FROM t{}", " CROSS JOIN t".repeat(1001)),
        format!("SELECT 1 FROM t{}", ", t".repeat(256)),
        format!("SELECT 1 FROM t GROUP BY CUBE ({})", joined(13, ", ", |n| format!("k + {n}"))),
        stacked(40, "SELECT n FROM # UNION ALL SELECT n FROM #"),
        stacked(1001, "SELECT n FROM #"),
    ] {
        refuses(&mut db.session, "54001", &sql);
    }
    db.expect(&format!("SELECT {} FROM t", nested("coalesce(v, ", "'x'", ")", 20)), &["a"]);
    assert_eq!(db.query(&stacked(3, "SELECT n FROM # UNION ALL SELECT n FROM #")).len(), 8);
}

#[test]
fn a_deep_statement_needs_no_large_stack() {
    let run = || {
        let mut db = small();
        assert_eq!(db.query(&format!("SELECT k{} FROM t", " + 1".repeat(900))), ["901"]);
        assert_eq!(db.query(&format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(200))).len(), 201);
        assert_eq!(db.query(&stacked(100, "SELECT n FROM #")), ["1"]);
        let sum = format!("SELECT 0{} FROM pg_namespace LIMIT 1", " + 1".repeat(900));
        assert_eq!(db.query(&sum), ["900"]);
        db.run("BEGIN BATCH");
        db.run(&format!("INSERT INTO t (k) VALUES (0{})", " + 1".repeat(900)));
        db.run("APPLY BATCH");
        assert_eq!(db.query("SELECT max(k) FROM t"), ["900"]);
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(run).unwrap().join().unwrap();
}

#[test]
fn long_statements_share_an_allowance() {
    let mut db = small();
    refuses(&mut db.session, "53200", &format!("SELECT 1{}", " ".repeat(1_500_000)));
    refuses(&mut db.session, "53200", &"SELECT 1;".repeat(20_000));

    let long = format!("SELECT k FROM t{}", " ".repeat(700_000));
    let held = db.database.session().prepare(&long).unwrap();
    refuses(&mut db.session, "53200", &long);
    db.expect("SELECT k FROM t", &["1"]);
    drop(held);
    assert_eq!(db.query(&long), ["1"]);
}

#[test]
fn results_and_values_have_a_width() {
    let mut db = small();
    for columns in [1665, 50_000] {
        refuses(&mut db.session, "54000", &format!("SELECT k{} FROM t", ",k".repeat(columns - 1)));
    }
    let elements = Value::from(format!("{{1{}}}", ",1".repeat(1 << 22)));
    let written = db.session.execute("UPDATE t SET s = $1 WHERE k = 1", &[elements]);
    assert_eq!(written.err().unwrap().code, "54000");
}

#[test]
fn a_session_holds_only_so_much() {
    let mut db = small();
    db.run("BEGIN");
    (0..10).for_each(|_| db.run(&"SAVEPOINT a;".repeat(1000)));
    refuses(&mut db.session, "54000", "SAVEPOINT a");
    db.run("ROLLBACK TO a; RELEASE a; SAVEPOINT a; COMMIT");

    (0..10_000).for_each(|n| db.session.prepare_named(&format!("p{n}"), "BEGIN", &[]).unwrap());
    refuses(&mut db.session, "54000", "PREPARE more AS SELECT k FROM t");
    db.session.prepare_named("", "SELECT k FROM t", &[]).unwrap();
    db.run("DEALLOCATE p0; PREPARE more AS SELECT k FROM t; BEGIN");

    (0..1000).for_each(|n| db.run(&format!("DECLARE c{n} CURSOR FOR SELECT k FROM t")));
    refuses(&mut db.session, "54000", "DECLARE more CURSOR FOR SELECT k FROM t");
}

#[test]
fn open_transactions_share_an_allowance() {
    let mut db = small();
    let (mut other, large) = (db.database.session(), [Value::from("x".repeat(10_000))]);
    let fill = |session: &mut Session| {
        session.execute_batch("BEGIN").unwrap();
        let mut write = |_| session.execute("UPDATE t SET v = $1 WHERE k = 2", &large).map(drop);
        (0..300).try_for_each(&mut write).map_err(|error| error.code)
    };
    assert_eq!((fill(&mut db.session), fill(&mut other)), (Ok(()), Err("54000")));
    other.execute_batch("ROLLBACK; BEGIN; DELETE FROM t WHERE k = 1; COMMIT").unwrap();
    db.run("ROLLBACK");
    assert_eq!(fill(&mut other), Ok(()));
}

#[test]
fn what_outgrows_memory_fails_alone() {
    let mut db = small();
    let rows = "FROM generate_series(1, 1000000)";
    for query in [
        "repeat('x', 100000000)".into(),
        "rpad(v, 100000000) FROM t".into(),
        "range(20000000)".into(),
        "range('2000-01-01'::timestamp, '2000-05-01'::timestamp, '1 second'::interval)".into(),
        "array_repeat(k, 30000000) FROM t".into(),
        "replace(repeat('x', 10000), 'x', repeat('y', 10000))".into(),
        "regexp_replace(repeat('x', 10000), 'x', repeat('y', 10000), 'g')".into(),
        format!("max(value::text || repeat('x', 20000)) {rows}"),
        format!("sum(value) OVER () {rows}"),
        format!("array_agg(value) OVER (ORDER BY value) {rows}"),
        "array_agg(value) FROM generate_series(1, 3000000)".into(),
        format!("count(*) {rows} a JOIN generate_series(1, 1000000) b ON a.value = b.value + 1"),
    ] {
        refuses(&mut db.session, "53200", &format!("SELECT {query}"));
    }
    db.expect(
        "SELECT repeat(v, 2) || '-' || v, v || NULL, count(*) OVER () FROM t",
        &["aa-a NULL 1"],
    );
    let sums = "SELECT max(n) FROM (SELECT count(*) OVER (ROWS 1 PRECEDING) AS n FROM generate_series(1, 400000))";
    assert_eq!(db.query(sums), ["2"]);

    let constants = format!("SELECT repeat('x', 1000000) {rows}");
    let batch = db.session.execute(&constants, &[]).unwrap().next().unwrap().unwrap();
    assert!(batch.get_array_memory_size() < 32 << 20);
}

#[test]
fn a_sort_and_a_grouping_spill() {
    let mut db = small();
    db.run("CREATE TABLE big (k bigint PRIMARY KEY, v text)");
    db.run("INSERT INTO big SELECT value, lpad((value * 7919 % 100003)::text, 100, '0') FROM generate_series(1, 100003)");
    assert_eq!(db.query("SELECT count(*) FROM (SELECT v FROM big GROUP BY v)"), ["100003"]);
    let sorted = db.query("SELECT v FROM big ORDER BY v");
    assert!(sorted.len() == 100_003 && sorted.is_sorted());
}

#[test]
fn a_sort_of_long_texts_spills() {
    let mut setup = Setup::new();
    setup.config.set("memory_limit", "192MiB").unwrap();
    let mut db = setup.open();
    db.run("CREATE TABLE big (k bigint PRIMARY KEY, v text)");
    db.run("INSERT INTO big SELECT value, repeat('x', 310) || (value * 7919 % 400009) FROM generate_series(1, 400000)");
    let sorted = "SELECT k, v || 'z' AS w FROM big ORDER BY w OFFSET 1";
    assert_eq!(db.query(&format!("SELECT count(*), count(w) FROM ({sorted})")), ["399999 399999"]);
}

/// Panics at its next reading, which a write makes while it holds its tables.
#[derive(Default)]
struct Trap(AtomicBool);

impl Clock for Trap {
    fn now(&self) -> ServerTime {
        if self.0.swap(false, Relaxed) {
            // Without the hook, which would tell the workers of other tests that they had failed.
            std::panic::resume_unwind(Box::new("the trap was set"));
        }
        START
    }
}

#[test]
fn a_panic_ends_one_statement() {
    let (trap, mut config) = (Arc::new(Trap::default()), Setup::new().config_on_disk());
    config.engine.clock = trap.clone();
    let mut session = Database::open_with(DATA, config).unwrap().session();
    session
        .execute_batch("CREATE TABLE t (k int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)")
        .unwrap();
    for (before, sql) in [
        ("", "UPDATE t SET n = n + 1 WHERE k = 1"),
        ("", "SELECT sum(n) FROM t"),
        ("BEGIN; UPDATE t SET n = n + 1 WHERE k = 1", "COMMIT"),
    ] {
        session.execute_batch(before).unwrap();
        trap.0.store(true, Relaxed);
        refuses(&mut session, "XX000", sql);
    }
    let updated = session.execute("UPDATE t SET n = n + 10 WHERE k = 1 RETURNING n", &[]);
    assert_eq!(lines(&mut updated.unwrap()).unwrap(), ["10"]);
}

#[test]
fn a_collection_of_a_hundred_thousand_elements() {
    let mut db = small();
    let elements = joined(100_000, ",", |n| n.to_string());
    db.run(&format!("UPDATE t SET s = {{{elements}}} WHERE k = 1"));
    db.run("FLUSH; UPDATE t SET s = s + {-1} WHERE k = 1; DELETE s[5] FROM t WHERE k = 1");
    assert_eq!(db.query("SELECT cardinality(s), s[-1], s[5] FROM t"), ["100000 -1 NULL"]);
}
