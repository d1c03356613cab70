//! What leaves the disk with no write and no command, when, and at what cost.

use barrow_engine::{Reason, SeqNo};

use crate::harness::{Harness, START, Setup};

const GRACE: u64 = 20;
const DEADLINE: u64 = 40;
const NOWHERE: [&str; 0] = [];

fn table() -> Harness {
    let mut db = Harness::new();
    db.run(&format!(
        "CREATE TABLE t (k text, c int, v text, tags set<text>, PRIMARY KEY (k, c))
         WITH gc_grace_seconds = {GRACE} AND purge_deadline_seconds = {DEADLINE}"
    ));
    db
}

/// Each as its reason, its blocker and the second at which it should end.
fn blockers(db: &Harness) -> Vec<(Reason, Option<String>, Option<i64>)> {
    let snapshot = db.database.engine().snapshot(&db.table("t"), SeqNo::default()).unwrap();
    let second = |at: barrow_engine::ServerTime| (at.0 - START.0) / 1_000_000;
    let blockers = snapshot.purge_blockers(&[]).unwrap().into_iter();
    blockers.map(|it| (it.reason, it.blocker, it.expected_at.map(second))).collect()
}

/// Each ends the life of the value, and says whether that of the key too.
const ENDS: [(&str, bool); 7] = [
    ("DELETE FROM t WHERE k = 'secret-key'", true),
    ("DELETE FROM t WHERE k = 'secret-key' AND c = 1", true),
    ("DELETE FROM t WHERE k = 'secret-key' AND c < 5", true),
    ("DELETE FROM t WHERE k > 'r'", true),
    ("DELETE v, tags FROM t WHERE k = 'secret-key' AND c = 1", false),
    (
        "UPDATE t SET v = NULL, tags = tags - {'secret-value'} WHERE k = 'secret-key' AND c = 1",
        false,
    ),
    ("INSERT INTO t VALUES ('secret-key', 1, 'secret-value', {'secret-value'}) USING TTL 1", true),
];
const SECRET: &str = "INSERT INTO t VALUES ('secret-key', 1, 'secret-value', {'secret-value'}), ('kept', 1, 'kept', NULL)";

#[test]
fn an_idle_table_loses_what_was_deleted_within_the_deadline_and_not_in_grace() {
    for ((end, ends_key), flush) in ENDS.iter().flat_map(|end| [(end, ""), (end, "FLUSH")]) {
        let mut db = table();
        db.run("CREATE MATERIALIZED VIEW by_v AS SELECT * FROM t WHERE v IS NOT NULL AND k IS NOT NULL AND c IS NOT NULL PRIMARY KEY (v, k, c)");
        // It shares the log, and has no hurry of its own.
        db.run("CREATE TABLE quiet (k int PRIMARY KEY); INSERT INTO quiet VALUES (1)");
        db.run(&format!("{SECRET}; {}; {end}", flush.replace("FLUSH", "FLUSH TABLE t")));
        db.idle(GRACE - 1);
        assert_ne!(db.holders_of("secret-value"), NOWHERE, "{end}");
        db.idle(1 + DEADLINE);
        assert_eq!(db.holders_of("secret-value"), NOWHERE, "{end}; {flush}");
        assert_eq!(db.holders_of("secret-key").is_empty(), *ends_key, "{end}; {flush}");
        db.expect("SELECT count(*) FROM system.tombstones", &["0"]);
        db.expect("SELECT v FROM by_v", &["kept"]);
    }
}

#[test]
fn restarts_do_not_put_the_deadline_off() {
    let mut db = table();
    db.run(&format!("{SECRET}; DELETE FROM t WHERE k = 'secret-key'"));
    for second in 0..GRACE + DEADLINE {
        db = if second % 2 == 0 { db.reopen() } else { db.setup.after_power_loss(second).open() };
        db.idle(1);
    }
    assert_eq!(db.holders_of("secret"), NOWHERE);
}

#[test]
fn what_came_due_while_it_was_closed_goes_at_once() {
    let mut db = table();
    db.run(&format!("{SECRET}; FLUSH; DELETE FROM t WHERE k = 'secret-key'"));
    db.advance(GRACE + DEADLINE);
    let db = db.reopen();
    db.idle(1);
    assert_eq!(db.holders_of("secret"), NOWHERE);
}

#[test]
fn a_later_tombstone_or_value_does_not_put_the_deadline_off() {
    let followed = [
        (
            "DELETE FROM t WHERE k = 'secret-key' AND c < 5",
            "DELETE FROM t WHERE k = 'secret-key' AND c < 9",
        ),
        ("DELETE FROM t WHERE k = 'secret-key' AND c = 1", "DELETE FROM t WHERE k = 'secret-key'"),
        (
            "DELETE v, tags FROM t WHERE k = 'secret-key' AND c = 1",
            "INSERT INTO t VALUES ('secret-key', 1, 'new', {'new'})",
        ),
    ];
    for ((first, again), undelete) in followed.iter().flat_map(|pair| [(pair, true), (pair, false)])
    {
        let mut db = table();
        // Too large to be merged with what follows for its size alone.
        db.run("INSERT INTO t (k, c, v) SELECT 'filler', n::int, sin(n)::text || cos(n)::text FROM generate_series(1, 9000) AS g(n); FLUSH");
        assert!(db.table("t").file_bytes() > 250_000);
        db.run(&format!("ALTER TABLE t WITH undelete = {undelete}; {SECRET}; COMPACT; {first}"));
        for _ in 0..GRACE + DEADLINE {
            db.idle(1);
            // The small segments merge, so no tombstone in them grows old.
            db.run(&format!("{again}; FLUSH"));
        }
        assert_eq!(db.holders_of("secret-value"), NOWHERE, "{first}, with undelete {undelete}");
    }
}

#[test]
fn the_log_of_a_dropped_table_goes_too() {
    let mut db = table();
    db.run(&format!("{SECRET}; DROP TABLE t"));
    db.advance(3600);
    db.idle(1);
    assert_eq!(db.holders_of("secret"), NOWHERE);
}

/// Thirty segments, a minute apart, of rows that live an hour. The first has one that stays.
fn windows() -> Harness {
    let mut db = table();
    db.run("INSERT INTO t (k, c, v) VALUES ('a', -1, 'stays')");
    for window in 0..30 {
        for c in [window, 100 + window] {
            db.run(&format!("INSERT INTO t (k, c, v) VALUES ('a', {c}, 'brief') USING TTL 3600"));
        }
        db.run("FLUSH");
        db.advance(60);
    }
    db
}

#[test]
fn one_surviving_row_does_not_pin_the_expired_files() {
    let mut db = windows();
    db.advance(3600);
    db.idle(1);
    assert_eq!(db.table("t").segments().len(), 1);
    assert_eq!(db.holders_of("brief"), NOWHERE);
    db.expect("SELECT v FROM t", &["stays"]);
}

#[test]
fn a_wholly_expired_file_is_dropped_unread_beside_an_older_one() {
    let mut db = table();
    db.run("INSERT INTO t (k, c, v) VALUES ('a', 0, 'stays'), ('a', 9, 'stays'); FLUSH");
    let older = db.table("t").segments();
    db.run("INSERT INTO t (k, c, v) VALUES ('b', 5, 'brief') USING TTL 5; FLUSH");
    let expiring = db.table("t").segments()[0].segment_name();
    // Any reading of its values would now fail.
    let setup = db.setup.with_changed_file(&expiring, |bytes| {
        let value = bytes.windows(5).position(|at| at == b"brief").unwrap();
        bytes[value] ^= 1;
    });
    let db = setup.open();
    db.idle(5 + GRACE - 1);
    assert_eq!(db.table("t").segments().len(), 2);
    db.idle(1);
    assert_eq!(db.table("t").segments(), older);
}

#[test]
fn an_expired_file_that_hides_an_older_value_is_not_dropped_alone() {
    let mut db = table();
    db.run("INSERT INTO t (k, c, v) VALUES ('a', 1, 'zombie'), ('b', 1, 'stays'); FLUSH");
    let older = db.table("t").segments()[0].segment_name();
    db.run("INSERT INTO t (k, c, v) VALUES ('a', 1, 'brief') USING TTL 5; FLUSH");
    assert_eq!(blockers(&db), []);
    db.idle(5);
    assert_eq!(blockers(&db), [(Reason::Grace, None, Some(25))]);
    db.idle(GRACE + DEADLINE / 2 - 1);
    assert_eq!(blockers(&db), [(Reason::Overlap, Some(older), Some(45))]);
    db.expect("SELECT v FROM t", &["stays"]);
    db.idle(1);
    assert_eq!(blockers(&db), []);
    assert_eq!(db.holders_of("zombie"), NOWHERE);
}

#[test]
fn the_deadline_rewrites_only_the_segments_that_are_in_the_way() {
    let mut db = table();
    db.run("INSERT INTO t (k, c) VALUES ('a', 0), ('a', 9); FLUSH");
    let bystander = db.table("t").segments()[0];
    db.run("INSERT INTO t (k, c) VALUES ('a', 4), ('a', 5); FLUSH; DELETE FROM t WHERE k = 'a' AND c = 5");
    db.idle(GRACE + DEADLINE);
    db.expect("SELECT count(*) FROM system.tombstones", &["0"]);
    assert!(db.table("t").segments().contains(&bystander));
}

#[test]
fn steady_expiry_takes_flat_space_and_is_written_about_once() {
    let mut setup = Setup::new();
    setup.config.engine.block_rows = 64;
    let mut db = setup.open();
    db.run("CREATE TABLE t (k int, c int, PRIMARY KEY (k, c)) WITH default_time_to_live = 60 AND gc_grace_seconds = 10 AND purge_deadline_seconds = 40");
    let (mut sizes, mut written) = (Vec::new(), std::collections::BTreeSet::new());
    for second in 0..600 {
        db.run(&format!("INSERT INTO t VALUES (1, {second}), (2, {second})"));
        db.idle(1);
        sizes.push(db.table("t").file_bytes());
        written.extend(db.table("t").segments());
    }
    let most = |seconds: std::ops::Range<usize>| *sizes[seconds].iter().max().unwrap();
    assert!(most(400..600) <= most(100..200) * 11 / 10, "{sizes:?}");
    // A flush for every thirteen seconds, and no compaction.
    assert_eq!(written.len(), 600 / 13);
}

#[test]
fn lowering_grace_compacting_and_raising_it_purges_for_good() {
    let mut db = table();
    db.run(&format!("{SECRET}; FLUSH; DELETE FROM t WHERE k = 'secret-key'"));
    db.run("ALTER TABLE t WITH gc_grace_seconds = 0; FLUSH; COMPACT; ALTER TABLE t WITH gc_grace_seconds = 864000");
    db.expect("SELECT count(*) FROM system.tombstones", &["0"]);
    assert_eq!(db.holders_of("secret"), NOWHERE);
    db.run_in_turn("DELETE FROM t WHERE k = 'kept'; COMPACT");
    assert_eq!(db.count("UNDELETE FROM t SINCE '2000-01-01'"), 1);
}

#[test]
fn blockers_name_a_memtable_a_transaction_and_a_reader() {
    let mut db = table();
    db.run("DELETE FROM t USING TIMESTAMP 20 WHERE k = 'a'");
    assert_eq!(blockers(&db), [(Reason::Grace, None, Some(20))]);
    db.run("FLUSH; INSERT INTO t (k, c) VALUES ('b', 1) USING TIMESTAMP 10");
    db.advance(GRACE);
    assert_eq!(blockers(&db), []);

    let transaction = backdated_transaction(&db, "a");
    assert_eq!(blockers(&db), [(Reason::Reader, Some("an open transaction".into()), None)]);
    drop(transaction);
    db.run("INSERT INTO t (k, c) VALUES ('a', 1) USING TIMESTAMP 10");
    assert_eq!(blockers(&db), [(Reason::Overlap, Some("memtable".into()), Some(40))]);

    let open = db.database.session().execute("SELECT * FROM t", &[]).unwrap();
    db.run("COMPACT");
    assert!(
        matches!(&blockers(&db)[..], [(Reason::Reader, Some(name), None)] if name.starts_with("session "))
    );
    drop(open);
    assert_eq!(blockers(&db), []);
}

#[test]
fn blockers_tell_of_what_only_history_or_a_transaction_holds() {
    let mut db = table();
    db.run("INSERT INTO t (k, c, v) VALUES ('a', 1, 'old'); FLUSH");
    db.run_in_turn("UPDATE t SET v = NULL WHERE k = 'a' AND c = 1; UPDATE t SET v = 'new' WHERE k = 'a' AND c = 1; COMPACT");
    // One file has the NULL, and the other what it hid.
    assert_eq!(blockers(&db), vec![(Reason::Grace, None, Some(21)); 2]);
    let transaction = backdated_transaction(&db, "b");
    db.run("PURGE TABLE t");
    assert_eq!(blockers(&db), [(Reason::Reader, Some("an open transaction".into()), None)]);
    drop(transaction);
    assert_eq!(blockers(&db), []);
}

fn backdated_transaction(db: &Harness, key: &str) -> barrow_sql::Session {
    let mut session = db.database.session();
    let write = format!("INSERT INTO t (k, c, v) VALUES ('{key}', 1, 'zombie') USING TIMESTAMP 10");
    ["BEGIN", &write].iter().for_each(|sql| drop(session.execute(sql, &[]).unwrap()));
    session
}

#[test]
fn a_write_that_a_transaction_held_through_a_purge_stays_hidden() {
    for delete in ["k = 'a'", "k = 'a' AND c = 1"] {
        for purge in ["COMPACT", "PURGE TABLE t", ""] {
            let mut db = table();
            let (mut held, _elsewhere) =
                (backdated_transaction(&db, "a"), backdated_transaction(&db, "c"));
            db.run(&format!("DELETE FROM t WHERE {delete}; DELETE FROM t WHERE k = 'b'"));
            db.idle(GRACE + DEADLINE);
            db.run(purge);
            db.expect("SELECT partition_key FROM system.tombstones", &["a"]);
            held.execute("COMMIT", &[]).unwrap();
            db.expect("SELECT v FROM t", &[]);
            db.idle(DEADLINE);
            db.expect("SELECT count(*) FROM system.tombstones", &["0"]);
            db.expect("SELECT v FROM t", &[]);
        }
    }
}
