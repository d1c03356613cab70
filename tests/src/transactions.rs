//! Transactions of several sessions, and across a power loss.

use std::thread;

use barrow_sql::{Step, TransactionState};

use crate::harness::{Harness, Setup, seeds};

fn accounts() -> Harness {
    let mut db = Harness::new();
    db.run("CREATE TABLE a (k int PRIMARY KEY, n int); INSERT INTO a VALUES (1, 0), (2, 0)");
    db
}

#[test]
fn others_see_nothing_before_the_commit_and_a_lost_session_keeps_nothing() {
    let mut db = accounts();
    for commits in [false, true] {
        let mut writer = db.database.session();
        writer
            .execute_batch("BEGIN; UPDATE a SET n = n + 5 WHERE k = 1; DELETE FROM a WHERE k = 2")
            .unwrap();
        db.run("FLUSH; COMPACT");
        db.expect("SELECT * FROM a", &["1 0", "2 0"]);
        if commits {
            writer.execute_batch("COMMIT").unwrap();
        }
    }
    db.reopen().expect("SELECT * FROM a", &["1 5"]);
}

#[test]
fn no_increment_is_lost_among_32_sessions() {
    let mut db = accounts();
    let forms = [
        "UPDATE a SET n = n + 1 WHERE k = 1",
        "BEGIN; UPDATE a SET n = n + 1 WHERE k = 1; COMMIT",
        "BEGIN; INSERT INTO a VALUES (1, 1) ON CONFLICT (k) DO UPDATE SET n = a.n + 1; COMMIT",
        "BEGIN; UPDATE a SET n = n + 9 WHERE k = 1; ROLLBACK; BEGIN; UPDATE a SET n = n + 1 WHERE k + 0 = 1; END",
    ];
    thread::scope(|scope| {
        for form in forms.iter().cycle().take(32) {
            let mut session = db.database.session();
            scope.spawn(move || (0..10).for_each(|_| session.execute_batch(form).unwrap()));
        }
    });
    db.expect("SELECT n FROM a WHERE k = 1", &["320"]);
}

#[test]
fn rows_selected_for_update_can_be_changed_by_the_client_with_no_loss() {
    let mut db = accounts();
    thread::scope(|scope| {
        for _ in 0..8 {
            let mut session = db.database.session();
            scope.spawn(move || {
                for _ in 0..5 {
                    session.execute_batch("BEGIN").unwrap();
                    let rows = session
                        .execute("SELECT n + 1 FROM a AS x WHERE x.k = 1 FOR UPDATE", &[])
                        .unwrap()
                        .rows()
                        .unwrap();
                    session.execute("UPDATE a SET n = $1 WHERE k = 1", &rows[0]).unwrap();
                    session.execute_batch("COMMIT").unwrap();
                }
            });
        }
    });
    db.run("BEGIN");
    assert_eq!(db.query("SELECT * FROM a ORDER BY n DESC LIMIT 1 FOR UPDATE"), ["1 40"]);
    let mut other = db.database.session();
    other.execute_batch("SELECT * FROM a WHERE k = 2 FOR UPDATE NOWAIT").unwrap();
    for (sql, code) in [
        ("SELECT * FROM a FOR UPDATE NOWAIT", "55P03"),
        ("SELECT * FROM a FOR UPDATE SKIP LOCKED", "0A000"),
        ("SELECT k FROM a GROUP BY k FOR UPDATE", "0A000"),
        ("BEGIN READ ONLY; SELECT * FROM a FOR UPDATE", "25006"),
    ] {
        assert_eq!(other.execute_batch(sql).unwrap_err().code, code, "{sql}");
    }
}

#[test]
fn a_deadlock_fails_one_side_and_frees_the_other() {
    let mut db = accounts();
    let mut sessions = [1, 2].map(|own| {
        let mut session = db.database.session();
        session.execute_batch(&format!("BEGIN; UPDATE a SET n = n + 1 WHERE k = {own}")).unwrap();
        (session, 3 - own)
    });
    let mut codes = thread::scope(|scope| {
        let threads = sessions.each_mut().map(|(session, other)| {
            scope.spawn(move || {
                session.execute_batch(&format!("UPDATE a SET n = n + 1 WHERE k = {other}; COMMIT"))
            })
        });
        threads.map(|thread| thread.join().unwrap().err().map(|error| error.code))
    });
    codes.sort();
    assert_eq!(codes, [None, Some("40001")]);
    db.expect("SELECT n FROM a", &["1", "1"]);
}

#[test]
fn a_wait_for_a_row_ends_at_the_timeout_or_a_cancel() {
    let mut db = accounts();
    db.run("BEGIN; UPDATE a SET n = n + 1 WHERE k = 1");
    let mut waiter = db.database.session();
    let timed = waiter.execute_batch("SET statement_timeout = 30; UPDATE a SET n = 7 WHERE k = 1");
    assert_eq!(timed.unwrap_err().message, "canceling statement due to statement timeout");

    // A write that reads nothing waits only at its commit.
    waiter.execute_batch("RESET ALL; BEGIN; UPDATE a SET n = 7 WHERE k = 1").unwrap();
    waiter.interrupt().cancel();
    assert_eq!(waiter.execute_batch("COMMIT").unwrap_err().code, "57014");
    assert_eq!(waiter.transaction_state(), TransactionState::None);
    db.run("COMMIT");
    db.expect("SELECT n FROM a WHERE k = 1", &["1"]);
}

#[test]
fn a_write_that_is_queued_for_its_table_times_out_and_writes_nothing() {
    let mut db = accounts();
    let (database, table) = (db.database.clone(), db.table("a"));
    let held = database.engine().write([&table], None, &|| Ok(())).unwrap();
    for sql in ["INSERT INTO a VALUES (3, 3)", "UNDELETE FROM a"] {
        assert_eq!(
            db.session
                .execute_batch(&format!("SET statement_timeout = 30; {sql}"))
                .unwrap_err()
                .code,
            "57014"
        );
    }
    drop(held);
    db.run("RESET ALL");
    db.expect("SELECT count(*) FROM a", &["2"]);
}

#[test]
fn truncating_an_empty_table_holds_it_too() {
    let mut db = accounts();
    db.run("TRUNCATE a; BEGIN; TRUNCATE a");
    let blocked = db
        .database
        .session()
        .execute_batch("SET statement_timeout = 30; INSERT INTO a VALUES (1, 1)");
    assert_eq!(blocked.unwrap_err().code, "57014");
}

#[test]
fn a_scan_that_meets_only_tombstones_can_be_canceled() {
    let mut setup = Setup::new();
    setup.config.engine.block_rows = 16;
    let mut db = setup.open();
    db.run("CREATE TABLE q (k int PRIMARY KEY); INSERT INTO q SELECT * FROM generate_series(1, 5000); FLUSH");
    db.run("DELETE FROM q WHERE k + 0 > 0; FLUSH");
    let mut scan = db.session.execute("SELECT k FROM q", &[]).unwrap();
    assert!(matches!(scan.step(), Ok(Step::Progress)));
    db.session.interrupt().cancel();
    assert_eq!(scan.rows().unwrap_err().code, "57014");
}

#[test]
fn a_table_that_goes_fails_the_commit_of_all_tables() {
    let mut db = accounts();
    let mut writer = db.database.session();
    db.run("CREATE TABLE b (k int PRIMARY KEY)");
    writer.execute_batch("BEGIN; INSERT INTO a VALUES (3, 3); INSERT INTO b VALUES (1)").unwrap();
    db.run("TRUNCATE b");
    assert_eq!(writer.execute_batch("COMMIT").unwrap_err().code, "40001");
    db.expect("SELECT count(*) FROM a", &["2"]);
}

#[test]
fn a_transaction_past_its_memory_is_refused() {
    let mut setup = Setup::new();
    setup.config.set("memory_limit", "16MiB").unwrap();
    let mut db = setup.open();
    db.run("CREATE TABLE t (k int PRIMARY KEY); BEGIN");
    let insert = db.session.prepare("INSERT INTO t VALUES ($1)").unwrap();
    let error = (0..100_000).find_map(|key| db.session.run(&insert, &[key.into()]).err());
    assert_eq!(error.unwrap().code, "54000");
    db.run("COMMIT");
    db.expect("SELECT count(*) FROM t", &["0"]);
}

/// A small one is one log record, and a large one segments of both tables.
#[test]
fn a_power_loss_at_any_step_keeps_all_of_a_commit_or_none() {
    for (rows, seed) in seeds(2).flat_map(|seed| [(3, seed), (3000, seed)]) {
        for steps in 0.. {
            let mut setup = Setup::new();
            setup.config.engine.memtable_bytes = 256 << 10;
            let mut db = setup.open();
            db.run("CREATE TABLE a (k int PRIMARY KEY); CREATE TABLE b (k int PRIMARY KEY); INSERT INTO b VALUES (0)");
            db.run(&format!("BEGIN; INSERT INTO a SELECT * FROM generate_series(1, {rows}); DELETE FROM b WHERE k = 0"));
            setup.fs.cut_power_after(steps);
            let is_acknowledged = db.session.execute_batch("COMMIT").is_ok();
            let counts = setup
                .after_power_loss(seed)
                .open()
                .query("SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b)");
            let is_whole = counts == [format!("{rows} 0")];
            assert!(
                is_whole || !is_acknowledged && counts == ["0 1"],
                "{counts:?} at step {steps}, seed {seed}"
            );
            if is_acknowledged {
                assert!(steps > 0, "the power was never cut");
                break;
            }
        }
    }
}
