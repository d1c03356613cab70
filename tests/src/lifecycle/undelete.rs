//! `UNDELETE` where files, time and size matter. `scripts/undelete.slt` has its everyday rules, and
//! the model test has them under random histories.

use crate::harness::{DATA, Harness, START, Setup};

fn table(setup: &Setup) -> Harness {
    let mut db = setup.open();
    db.run("CREATE TABLE t (k int, c int, v text, PRIMARY KEY (k, c)) WITH gc_grace_seconds = 100");
    db
}

#[test]
fn a_partition_comes_back_around_later_writes_after_compaction_and_a_crash() {
    let mut db = table(&Setup::new());
    db.run("CREATE MATERIALIZED VIEW by_v AS SELECT * FROM t WHERE v IS NOT NULL AND k IS NOT NULL AND c IS NOT NULL PRIMARY KEY (v, k, c)");
    db.run_in_turn("INSERT INTO t VALUES (1, 1, 'a'), (1, 2, 'b'), (1, 3, 'c'); FLUSH; DELETE FROM t WHERE k = 1");
    db.run_in_turn("UPDATE t SET v = 'later' WHERE k = 1 AND c = 2; INSERT INTO t VALUES (1, 4, 'new'); COMPACT");
    let mut db = db.setup.after_power_loss(0).open();
    assert_eq!(db.count("UNDELETE FROM t WHERE k = 1"), 3);
    let mut db = db.setup.after_power_loss(1).open();
    db.expect("SELECT v FROM t", &["a", "later", "c", "new"]);
    db.expect("SELECT v, c FROM by_v", &["a 1", "c 3", "later 2", "new 4"]);
    db.run("PURGE TABLE t");
    db.expect("SELECT v FROM t", &["a", "later", "c", "new"]);
}

#[test]
fn a_second_delete_does_not_renew_the_grace_of_what_the_first_hid() {
    for (first, second) in [("c = 1", "c = 1"), ("c < 2", "c < 3"), ("c = 1", "c > 0")] {
        for between in ["", "FLUSH", "COMPACT"] {
            let mut db = table(&Setup::new());
            db.run(&format!("INSERT INTO t VALUES (1, 1, 'old'); FLUSH; DELETE FROM t WHERE k = 1 AND {first}; {between}"));
            db.advance(90);
            db.run(&format!("DELETE FROM t WHERE k = 1 AND {second}; FLUSH"));
            db.advance(20);
            let table = db.table("t");
            let newer = table.segments().split_last().unwrap().1.to_vec();
            db.database.engine().compact_segments(&table, &newer).unwrap();
            for then in ["", "COMPACT"] {
                db.idle(1);
                db.run(then);
                assert_eq!(
                    db.count("UNDELETE FROM t SINCE '2000-01-01'"),
                    0,
                    "{first}; {between}; {then}"
                );
            }
        }
    }
}

#[test]
fn an_overwritten_value_never_returns_in_place_of_one_that_was_let_go() {
    for (off, on) in [
        ("undelete = false", "undelete = true"),
        ("gc_grace_seconds = 0", "gc_grace_seconds = 100"),
    ] {
        let mut db = table(&Setup::new());
        db.run_in_turn(&format!(
            "INSERT INTO t VALUES (1, 1, 'overwritten'); FLUSH; ALTER TABLE t WITH {off};
             INSERT INTO t VALUES (1, 1, 'deleted'); DELETE FROM t WHERE k = 1; FLUSH; ALTER TABLE t WITH {on}"
        ));
        assert_eq!(db.reopen().count("UNDELETE FROM t"), 0, "{off}");
    }
    let mut db = table(&Setup::new());
    db.run_in_turn("INSERT INTO t VALUES (1, 1, 'overwritten'); FLUSH; INSERT INTO t VALUES (1, 1, 'brief') USING TTL 1");
    db.advance(90);
    db.run("DELETE FROM t WHERE k = 1; FLUSH");
    db.idle(20);
    assert_eq!(db.count("UNDELETE FROM t"), 0);
}

#[test]
fn a_backdated_value_belongs_to_the_first_delete_over_it_whatever_was_flushed() {
    let firsts = [
        "DELETE FROM t USING TIMESTAMP 170 WHERE k = 1 AND c = 1",
        "DELETE FROM t USING TIMESTAMP 170 WHERE k = 1 AND c < 2",
        "UPDATE t USING TIMESTAMP 170 SET v = NULL WHERE k = 1 AND c = 1",
    ];
    for first in firsts {
        for (before, after) in [("", ""), ("FLUSH", ""), ("COMPACT", "COMPACT")] {
            let mut db = table(&Setup::new());
            db.run_in_turn(&format!(
                "{first}; INSERT INTO t VALUES (1, 2, 'was live'); DELETE FROM t WHERE k = 1; {before};
                 UPDATE t USING TIMESTAMP 30 SET v = 'never live' WHERE k = 1 AND c = 1; {after}; UNDELETE FROM t"
            ));
            db.expect("SELECT v FROM t", &["was live"]);
        }
    }
}

#[test]
fn a_dropped_column_stays_dropped() {
    let mut db = table(&Setup::new());
    db.run_in_turn("INSERT INTO t VALUES (1, 1, 'gone'); DELETE FROM t WHERE k = 1; COMPACT; ALTER TABLE t DROP v; ALTER TABLE t ADD v int");
    assert_eq!(db.count("UNDELETE FROM t"), 1);
    db.run("FLUSH");
    db.expect("SELECT * FROM t", &["1 1 NULL"]);
}

#[test]
fn it_is_a_write_of_its_transaction() {
    let mut db = table(&Setup::new());
    let mut other = Harness {
        session: db.database.session(),
        database: db.database.clone(),
        setup: db.setup.clone(),
    };
    db.run_in_turn(
        "INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'b'); DELETE FROM t WHERE k = 1; COMPACT",
    );
    for (end, rows) in [("ROLLBACK", &["b"][..]), ("COMMIT", &["a", "b"])] {
        db.run_in_turn("BEGIN; UNDELETE FROM t; DELETE FROM t WHERE k = 2; UNDELETE FROM t");
        db.expect("SELECT v FROM t", &["a", "b"]);
        other.expect("SELECT v FROM t", &["b"]);
        db.run(end);
        other.expect("SELECT v FROM t", rows);
    }
}

#[test]
fn what_one_transaction_writes_and_deletes_comes_back_whatever_its_size() {
    for memtable_bytes in [32 << 10, 32 << 20] {
        let mut setup = Setup::new();
        setup.config.engine.memtable_bytes = memtable_bytes;
        let mut db = table(&setup);
        db.run("ALTER TABLE t ADD tags set<int>; INSERT INTO t VALUES (1, 1, 'old', {1}); FLUSH; BEGIN");
        (0..100).for_each(|c| db.run(&format!("INSERT INTO t VALUES (1, {c}, 'new', {{2}})")));
        db.run_in_turn("DELETE FROM t WHERE k = 1 AND c IN (1, 2); COMMIT; UNDELETE FROM t");
        db.expect("SELECT v, tags FROM t WHERE k = 1 AND c IN (1, 2)", &["new {2}", "new {2}"]);
    }
}

#[test]
fn a_clock_that_ran_ahead_for_a_while_does_not_bar_later_undos() {
    let mut db = table(&Setup::new());
    db.run_in_turn(
        "INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'b'); DELETE FROM t WHERE k = 1; FLUSH",
    );
    db.advance(1_000_000);
    db.run("COMPACT");
    db.setup.clock.set(START.plus_seconds(10));
    db.run("DELETE FROM t WHERE k = 2");
    assert_eq!(db.count("UNDELETE FROM t"), 1);
}

#[test]
fn more_rows_than_fit_in_memory_come_back_from_many_history_files() {
    let mut setup = Setup::new();
    setup.config.engine.memory_limit_bytes = 1 << 20;
    let mut db = table(&setup);
    db.run("INSERT INTO t SELECT (n % 40)::int, n::int, 'value ' || n::text FROM generate_series(1, 20000) AS g(n)");
    let sums = "SELECT count(*), sum(c), sum(length(v)) FROM t";
    let before = db.query(sums);
    for k in 0..40 {
        db.run_in_turn(&format!("DELETE FROM t WHERE k = {k}; COMPACT"));
    }
    assert!(
        db.setup.file_names(DATA).iter().filter(|name| name.ends_with("history")).count() <= 25
    );
    assert_eq!(db.count("UNDELETE FROM t WHERE k IN (3, 30) AND c < 1000"), 25);
    assert_eq!(db.count("UNDELETE FROM t SINCE '2000-01-01'"), 19_975);
    assert_eq!(db.query(sums), before);
    assert_eq!(db.setup.problems_in(DATA), [""; 0]);
}

#[test]
fn each_of_many_growing_range_deletes_keeps_its_own_rows() {
    let mut db = table(&Setup::new());
    db.run("ALTER TABLE t WITH gc_grace_seconds = 864000; SET synchronous_commit = off");
    db.run("INSERT INTO t SELECT 1, n::int, 'job' FROM generate_series(0, 4999) AS g(n); FLUSH");
    for c in 0..5000 {
        db.run_in_turn(&format!(
            "DELETE FROM t WHERE k = 1 AND c <= {c}{}",
            if c % 2000 == 0 { "; FLUSH" } else { "" }
        ));
    }
    assert_eq!(db.count("UNDELETE FROM t WHERE k = 1 AND c <= 2500"), 1);
    db.run("COMPACT");
    assert_eq!(db.count("UNDELETE FROM t SINCE now() - interval '9 seconds'"), 10);
    db.expect("SELECT min(c), count(*) FROM t", &["2500 11"]);
}

#[test]
fn any_of_an_array_names_keys() {
    let mut db = Harness::new();
    db.run("CREATE TABLE listed (p int, c int, PRIMARY KEY (p, c))");
    db.run("INSERT INTO listed SELECT value / 2, value % 2 FROM generate_series(0, 9)");
    db.run("DELETE FROM listed WHERE p >= 0");
    let keys = barrow_sql::Value::List(vec![1.into(), None::<i32>.into(), 9.into()]);
    let undone = db.session.execute("UNDELETE FROM listed WHERE p = ANY($1::int[])", &[keys]);
    assert_eq!(undone.unwrap().tag(), "UNDELETE 2");
    db.run("UNDELETE FROM listed WHERE p = ANY('{2,3}') AND c = ANY(ARRAY[1])");
    db.run("UNDELETE FROM listed WHERE p = ANY(NULL)");
    db.expect("SELECT * FROM listed", &["1 0", "1 1", "2 1", "3 1"]);
}
