//! `PURGE TABLE`: what no file holds afterwards, and who its receipt says still does.

use barrow_engine::ServerTime;
use barrow_sql::{Client, Database, Value};

use super::decode;
use crate::harness::{DATA, Harness, START, Setup, lines};

const NOWHERE: [&str; 0] = [];

/// Secrets of every kind, each in the log, a segment, a view, history or several of them.
fn with_secrets(setup: &Setup) -> Harness {
    let mut db = setup.open();
    db.run("CREATE TABLE t (k text, c text, s text STATIC, v text, m map<text, text>, PRIMARY KEY (k, c))");
    db.run("CREATE TABLE u (k text PRIMARY KEY, v text); CREATE TABLE quiet (k int PRIMARY KEY); INSERT INTO quiet VALUES (1)");
    db.run("CREATE MATERIALIZED VIEW by_v AS SELECT * FROM u WHERE v IS NOT NULL AND k IS NOT NULL PRIMARY KEY (v, k)");
    for (round, then) in ["COMPACT TABLE t; COMPACT TABLE u", "FLUSH TABLE t; FLUSH TABLE by_v", ""]
        .iter()
        .enumerate()
    {
        // A value that repeats goes into a dictionary, and is compressed.
        let repeated = "-SECRET".repeat(20);
        db.run_in_turn(&format!(
            "INSERT INTO t (k, c, s, v) VALUES ('{round}-SECRET', 'a', 'a-SECRET', 'b-SECRET');
             INSERT INTO t (k, c, v) SELECT 'range {round}', n::text || '-SECRET', '{repeated}' FROM generate_series(1, 9) AS g(n);
             INSERT INTO t (k, c, v, m) VALUES ('kept', '{round}', 'c-SECRET', {{'d-SECRET': 'e-SECRET', 'kept': 'kept'}});
             INSERT INTO t (k, c, v) VALUES ('kept', 'f{round}-SECRET', 'g-SECRET') USING TTL 1;
             INSERT INTO u VALUES ('{round}-SECRET', 'h-SECRET'), ('kept {round}', 'i-SECRET');
             {then};
             DELETE FROM t WHERE k = '{round}-SECRET';
             DELETE FROM t WHERE k = 'range {round}' AND c <= '9-SECRET';
             UPDATE t SET v = NULL, m = m - {{'d-SECRET'}} WHERE k = 'kept' AND c = '{round}';
             DELETE FROM u WHERE k = '{round}-SECRET';
             DELETE v FROM u WHERE k = 'kept {round}';
             {then}"
        ));
    }
    db
}

#[test]
fn afterwards_no_file_holds_a_deleted_key_or_value() {
    let mut db = with_secrets(&Setup::new());
    assert_eq!(db.holders_of("SECRET"), ["history", "log", "segment"]);
    let rows = db.query("SELECT * FROM t");
    assert_eq!(rows.len(), 3);
    db.run("PURGE TABLE t");
    assert_ne!(db.holders_of("SECRET"), NOWHERE);
    db.run("PURGE TABLE u");
    assert_eq!(db.holders_of("SECRET"), NOWHERE);
    for seed in 0..5 {
        // Before any recovery could tidy up.
        let setup = db.setup.after_power_loss(seed);
        assert_eq!(decode::holders_of(&setup, DATA, "SECRET"), NOWHERE);
        let mut db = setup.open();
        assert_eq!(db.query("SELECT * FROM t"), rows);
        db.expect("SELECT count(*) FROM system.tombstones", &["0"]);
        db.expect("SELECT * FROM quiet", &["1"]);
    }
}

#[test]
fn a_purge_that_loses_power_changes_no_row_and_can_be_repeated() {
    let prepared = with_secrets(&Setup::new()).setup;
    let rows = prepared.after_power_loss(0).open().query("SELECT * FROM t");
    for cut in 0.. {
        let mut db = prepared.after_power_loss(0).open();
        db.setup.fs.cut_power_after(cut);
        let is_done = db.session.execute_batch("PURGE TABLE t").is_ok();
        let mut db = db.setup.after_power_loss(cut).open();
        assert_eq!(db.query("SELECT * FROM t"), rows, "cut {cut}");
        assert_eq!(db.setup.problems_in(DATA), NOWHERE, "cut {cut}");
        db.run(if is_done { "PURGE TABLE u" } else { "PURGE TABLE u; PURGE TABLE t" });
        assert_eq!(db.holders_of("SECRET"), NOWHERE, "cut {cut}");
        if is_done {
            return assert!(cut > 20);
        }
    }
}

fn small_table() -> Harness {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k text PRIMARY KEY, v text); INSERT INTO t VALUES ('a', 'SECRET'), ('b', 'kept')");
    db
}

/// The open readers and earlier backups that a purge names.
fn holders(db: &mut Harness) -> [String; 2] {
    let rows = db.session.execute("PURGE TABLE t", &[]).unwrap().rows().unwrap();
    [6, 7].map(|column| Value::to_string(&rows[0][column]))
}

#[test]
fn an_open_reader_keeps_its_snapshot_and_the_receipt_names_it() {
    for (sql, between) in [
        ("SELECT v FROM t", ""),
        ("SELECT v FROM t WHERE v <> ''", "FLUSH"),
        ("SELECT v FROM t", "ALTER TABLE t ADD w int"),
    ] {
        let mut db = small_table();
        let mut reader = db.database.session_for(Client { process_id: 7, ..Client::default() });
        let mut open = reader.execute(sql, &[]).unwrap();
        db.run(&format!("{between}; DELETE FROM t WHERE k = 'a'"));
        assert_eq!(holders(&mut db), ["session 7", "NULL"], "{sql}; {between}");
        assert_eq!(db.holders_of("SECRET"), NOWHERE);
        assert_eq!(lines(&mut open).unwrap(), ["SECRET", "kept"]);
        drop(open);
        assert_eq!(holders(&mut db), ["NULL", "NULL"]);
    }
}

#[test]
fn the_receipt_names_a_reading_process_and_earlier_backups() {
    let mut db = small_table();
    db.run_in_turn("BACKUP TO '/first'; BACKUP TO '/second'; DELETE FROM t WHERE k = 'a'");
    let (mut config, mut db) = (db.setup.config_on_disk(), db.reopen());
    config.engine.read_only = true;
    let other = Database::open_with(DATA, config).unwrap();
    let backups = "/second (2030-01-01 00:00:02+00), /first (2030-01-01 00:00:01+00)";
    assert_eq!(holders(&mut db), ["another process", backups]);
    drop(other);
    assert_eq!(holders(&mut db), ["NULL", backups]);
    assert_eq!(decode::holders_of(&db.setup, "/first", "SECRET"), ["log"]);
}

#[test]
fn it_reaches_a_delete_from_before_the_clock_stepped_back_and_spares_what_has_not_expired() {
    let mut db = small_table();
    db.run("DELETE FROM t WHERE k = 'a'; INSERT INTO t VALUES ('c', 'brief') USING TTL 5");
    db.setup.clock.set(ServerTime(START.0 - 3_600_000_000));
    db.run("PURGE TABLE t");
    assert_eq!(db.holders_of("SECRET"), NOWHERE);
    db.expect("SELECT v FROM t", &["kept", "brief"]);
}

#[test]
fn it_reaches_what_was_truncated_or_in_a_dropped_column() {
    for removal in ["TRUNCATE t", "ALTER TABLE t DROP v"] {
        let mut db = small_table();
        db.run(&format!(
            "CREATE TABLE quiet (k int PRIMARY KEY); INSERT INTO quiet VALUES (1); {removal}"
        ));
        assert_ne!(db.holders_of("SECRET"), NOWHERE);
        db.run("PURGE TABLE t");
        assert_eq!(db.holders_of("SECRET"), NOWHERE, "{removal}");
    }
}

#[test]
fn a_backdated_write_that_lands_meanwhile_is_erased_too() {
    let mut db = small_table();
    db.run("DELETE FROM t WHERE k = 'a'; FLUSH");
    let mut session = db.database.session();
    db.setup.fs.during_next_sync(move || {
        session.execute_batch("INSERT INTO t VALUES ('a', 'SECRET') USING TIMESTAMP 1").unwrap()
    });
    db.run("PURGE TABLE t");
    db.expect("SELECT v FROM t", &["kept"]);
    assert_eq!(db.holders_of("SECRET"), NOWHERE);
}

#[test]
fn a_cancel_stops_it_and_loses_nothing() {
    let mut db = small_table();
    db.run("DELETE FROM t WHERE k = 'a'");
    let interrupt = db.session.interrupt().clone();
    db.setup.fs.during_next_sync(move || interrupt.cancel());
    assert_eq!(db.session.execute_batch("PURGE TABLE t").unwrap_err().code, "57014");
    assert_eq!(db.count("UNDELETE FROM t"), 1);
}
