//! Ways in which other log-structured stores have revived deleted data or lost live data.

use std::path::Path;

use barrow_engine::ServerTime;
use barrow_engine::fs::Fs;

use crate::harness::{DATA, Harness, START, Setup, lines};

const DELETES: [&str; 5] = [
    "DELETE FROM t USING TIMESTAMP 20 WHERE k = 1 AND c = 1",
    "DELETE FROM t USING TIMESTAMP 20 WHERE k = 1 AND c < 5",
    "DELETE FROM t USING TIMESTAMP 20 WHERE k = 1",
    "DELETE FROM t USING TIMESTAMP 20 WHERE k < 5",
    "UPDATE t USING TIMESTAMP 20 AND TTL 1 SET v = 'brief' WHERE k = 1 AND c = 1",
];
const BACKDATED: &str = "UPDATE t USING TIMESTAMP 10 SET v = 'zombie' WHERE k = 1 AND c = 1";

fn with_table(setup: &Setup) -> Harness {
    let mut db = setup.open();
    db.run("CREATE TABLE t (k int, c int, s int STATIC, v text, PRIMARY KEY (k, c)) WITH gc_grace_seconds = 10");
    db
}

fn table() -> Harness {
    with_table(&Setup::new())
}

/// A flushed tombstone that is past its grace.
fn after_grace(delete: &str) -> Harness {
    let mut db = table();
    db.run(&format!("{delete}; FLUSH"));
    db.advance(20);
    db
}

/// Compacts the oldest segment alone, and returns how many tombstones went.
fn purge_oldest(db: &Harness) -> u64 {
    let table = db.table("t");
    db.database
        .engine()
        .compact_segments(&table, &[*table.segments().last().unwrap()])
        .unwrap()
        .purged
        .total()
}

#[track_caller]
fn expect_no_rows(db: &mut Harness) {
    db.expect("SELECT v FROM t WHERE k = 1 AND c = 1", &[]);
    db.expect("SELECT v FROM t", &[]);
    db.expect("SELECT count(*) FROM t", &["0"]);
}

#[test]
fn a_tombstone_stays_while_it_hides_something_outside_the_compaction() {
    for (delete, flush) in DELETES.iter().flat_map(|delete| [(delete, ""), (delete, "FLUSH")]) {
        let mut db = after_grace(delete);
        db.run(&format!("{BACKDATED}; {flush}"));
        expect_no_rows(&mut db);
        assert_eq!(purge_oldest(&db), 0, "{delete}");
        expect_no_rows(&mut db);
        db.run("COMPACT");
        db.expect("SELECT count(*) FROM system.tombstones", &["0"]);
        expect_no_rows(&mut db);
    }
}

#[test]
fn a_backdated_write_that_lands_during_the_compaction_stays_hidden() {
    for (delete, flush) in DELETES.iter().flat_map(|delete| [(delete, ""), (delete, "FLUSH")]) {
        let mut db = after_grace(delete);
        // A live row gives the compaction a file to sync before it commits.
        db.run("INSERT INTO t (k, c) VALUES (9, 9); FLUSH");
        let mut session = db.database.session();
        db.setup.fs.during_next_sync(move || {
            session.execute_batch(&format!("{BACKDATED}; {flush}")).unwrap()
        });
        let table = db.table("t");
        assert_eq!(
            db.database
                .engine()
                .compact_segments(&table, &table.segments())
                .unwrap()
                .purged
                .total(),
            0,
            "{delete}"
        );
        db.expect("SELECT k FROM t", &["9"]);
    }
}

#[test]
fn only_a_real_overlap_blocks_a_purge() {
    for delete in DELETES {
        let mut db = after_grace(delete);
        db.run("INSERT INTO t (k, c) VALUES (7, 1) USING TIMESTAMP 1; FLUSH; INSERT INTO t (k, c) VALUES (8, 1) USING TIMESTAMP 1");
        db.run("INSERT INTO t (k, c) VALUES (1, 1) USING TIMESTAMP 21");
        assert_eq!(purge_oldest(&db), 1, "{delete}");
    }
}

#[test]
fn a_log_that_a_quiet_table_keeps_does_not_revive_another_tables_rows() {
    let mut db = table();
    db.run("CREATE TABLE quiet (k int PRIMARY KEY); INSERT INTO quiet VALUES (1)");
    db.run(
        "INSERT INTO t (k, c, v) VALUES (1, 1, 'zombie'); FLUSH TABLE t; DELETE FROM t WHERE k = 1",
    );
    db.advance(20);
    db.run("COMPACT TABLE t");
    let mut db = db.setup.after_power_loss(0).open();
    expect_no_rows(&mut db);
    db.expect("SELECT count(*) FROM system.tombstones", &["0"]);
    db.expect("SELECT k FROM quiet", &["1"]);
}

#[test]
fn a_quiet_table_does_not_pin_old_logs() {
    let mut setup = Setup::new();
    setup.config.engine.memtable_bytes = 4 << 10;
    let mut db = with_table(&setup);
    db.run("CREATE TABLE quiet (k int PRIMARY KEY); INSERT INTO quiet VALUES (1)");
    for c in 0..2000 {
        db.run(&format!("INSERT INTO t (k, c) VALUES (1, {c})"));
        db.database.engine().maintain().unwrap();
    }
    assert!(
        setup
            .fs
            .list(Path::new(DATA))
            .unwrap()
            .iter()
            .filter(|name| name.ends_with(".log"))
            .count()
            <= 2
    );
}

#[test]
fn pruning_never_skips_a_source_that_shadows_another() {
    let newer = [
        ("DELETE FROM t WHERE k = 1", &[][..]),
        ("DELETE FROM t WHERE k = 1 AND c >= 100", &[]),
        ("UPDATE t SET v = 'new' WHERE k = 1 AND c = 100", &[]),
        ("UPDATE t SET s = 2 WHERE k = 1", &["2 old"]),
    ];
    for (write, rows) in newer {
        let mut db = table();
        db.run(&format!("INSERT INTO t VALUES (1, 100, 1, 'old'); FLUSH; {write}; FLUSH"));
        db.expect("SELECT s, v FROM t WHERE k = 1 AND c > 50 AND v = 'old'", rows);
    }
    let mut db = Harness::new();
    db.run("CREATE TABLE n (k int PRIMARY KEY, v int); INSERT INTO n VALUES (1, 1), (2, 1); FLUSH; UPDATE n SET v = 50 WHERE k = 1; DELETE FROM n WHERE k = 3; FLUSH");
    db.expect("SELECT k FROM n WHERE v < 10", &["2"]);
    db.run("COMPACT; SELECT k FROM n WHERE v > 100");
    assert_eq!(db.query("SELECT sum(tombstones_read) FROM system.last_statement"), ["1"]);
}

#[test]
fn a_tie_has_one_winner_in_any_order_of_arrival_and_merge() {
    let writes = [
        "USING TIMESTAMP 5 AND TTL 5 SET v = 'z'",
        "USING TIMESTAMP 5 AND TTL 100 SET v = 'a'",
        "USING TIMESTAMP 5 SET v = 'm'",
    ];
    for (order, between) in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]]
        .iter()
        .flat_map(|order| ["", "FLUSH", "COMPACT"].map(|between| (order, between)))
    {
        let mut db = table();
        order.iter().for_each(|index| {
            db.run(&format!("UPDATE t {} WHERE k = 1 AND c = 1; {between}", writes[*index]))
        });
        db.advance(6);
        assert_eq!(db.query("SELECT v, ttl(v) FROM t"), ["a 94"]);
    }
}

#[test]
fn statement_order_wins_when_the_clock_stands_still_or_steps_back() {
    let mut db = table();
    db.run("DELETE FROM t WHERE k = 1; INSERT INTO t (k, c, v) VALUES (1, 1, 'first')");
    db.expect("SELECT v FROM t", &["first"]);
    for (flush, value) in [("", "second"), ("FLUSH", "third")] {
        db.run(flush);
        db.setup.clock.set(ServerTime(START.0 - 3_600_000_000));
        db = db.setup.after_power_loss(0).open();
        db.run(&format!("UPDATE t SET v = '{value}' WHERE k = 1 AND c = 1"));
        db.expect("SELECT v FROM t", &[value]);
    }
}

#[test]
fn expiry_works_past_2038_and_2106() {
    let mut db = table();
    for (k, years) in [(1, 0), (2, 70)] {
        db.advance(years * 365 * 86_400);
        db.run(&format!("INSERT INTO t (k, c, v) VALUES ({k}, 1, 'x') USING TTL 630720000; FLUSH"));
        db.advance(630_719_999);
        db.expect("SELECT k, ttl(v) FROM t", &[&format!("{k} 1")]);
        db.advance(1);
        db.expect("SELECT k FROM t", &[]);
    }
}

#[test]
fn an_open_query_keeps_its_rows_through_expiry_and_purge() {
    let mut db = table();
    db.run("INSERT INTO t (k, c, v) VALUES (1, 1, 'brief') USING TTL 5; INSERT INTO t (k, c, v) VALUES (2, 1, 'deleted'); FLUSH");
    let mut open = db.database.session().execute("SELECT v FROM t", &[]).unwrap();
    db.run("DELETE FROM t WHERE k = 2");
    db.advance(100);
    db.run("COMPACT");
    assert_eq!(db.table("t").segments(), []);
    assert_eq!(lines(&mut open).unwrap(), ["brief", "deleted"]);
}

fn hidden_values(db: &Harness) -> Vec<&str> {
    let values = ["in a partition", "in a row", "later", "nulled", "overwritten"];
    values.into_iter().filter(|value| db.holders_of(value) == ["history"]).collect()
}

#[test]
fn hidden_values_are_kept_through_grace_and_no_longer() {
    for between in ["", "FLUSH"] {
        let mut db = table();
        db.run("INSERT INTO t (k, c, v) VALUES (1, 1, 'overwritten'), (1, 2, 'nulled'), (2, 1, 'in a partition'), (3, 1, 'later')");
        db.run(&format!("UPDATE t SET v = 'in a row' WHERE k = 1 AND c = 1; {between}"));
        db.run("DELETE FROM t WHERE k = 1 AND c = 1; UPDATE t SET v = NULL WHERE k = 1 AND c = 2; DELETE FROM t WHERE k = 2");
        db.advance(5);
        db.run("DELETE FROM t WHERE k = 3; COMPACT");
        db.advance(4);
        let mut db = db.reopen();
        db.run("COMPACT");
        assert_eq!(hidden_values(&db), ["in a partition", "in a row", "later", "nulled"]);
        db.advance(1);
        db.run("COMPACT");
        assert_eq!(hidden_values(&db), ["later"]);
        db.run("ALTER TABLE t WITH undelete = false; COMPACT");
        assert_eq!(hidden_values(&db), [""; 0]);
    }
}

#[test]
fn overwriting_a_collection_keeps_one_tombstone_and_no_history() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, tags set<int>)");
    for n in 0..1000 {
        let then = if n % 300 == 0 { "FLUSH" } else { "" };
        db.run(&format!("INSERT INTO t VALUES (1, {{{n}}}); {then}"));
    }
    db.run("COMPACT");
    db.expect("SELECT kind, cause FROM system.tombstones", &["collection overwrite"]);
    assert_eq!(db.table("t").footprint().history_bytes, 0);
}

#[test]
fn a_drained_queue_gives_its_space_back_with_no_further_write() {
    let mut db = table();
    db.run("ALTER TABLE t WITH purge_deadline_seconds = 20");
    db.run("INSERT INTO t (k, c, v) SELECT 1, n::int, 'job' FROM generate_series(1, 5000) AS g(n); FLUSH");
    db.run("DELETE FROM t WHERE v = 'job'");
    db.idle(30);
    assert_eq!(db.table("t").file_bytes(), 0);
    assert_eq!(db.holders_of("job"), [""; 0]);
}

#[test]
fn backfill_in_other_keys_does_not_hold_up_the_deadline() {
    let mut db = table();
    db.run("ALTER TABLE t WITH purge_deadline_seconds = 20; INSERT INTO t (k, c, v) VALUES (5, 1, 'secret'); FLUSH; DELETE FROM t WHERE k = 5");
    for c in 0..30 {
        db.run(&format!("INSERT INTO t (k, c) VALUES (1, {c}), (9, {c}) USING TIMESTAMP 1"));
        db.idle(1);
    }
    db.expect("SELECT count(*) FROM system.tombstones", &["0"]);
    assert_eq!(db.holders_of("secret"), [""; 0]);
}

#[test]
fn one_process_at_a_time_opens_a_directory() {
    let db = Harness::new();
    assert_eq!(db.setup.try_open().err().unwrap().code, "55006");
}
