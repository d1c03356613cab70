//! `BACKUP TO`: whole or not at all, and of one moment.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::{DATA, Harness, Setup};

const NONE: [&str; 0] = [];

fn with_rows() -> Harness {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, v text); CREATE MATERIALIZED VIEW by_v AS SELECT * FROM t WHERE v IS NOT NULL AND k IS NOT NULL PRIMARY KEY (v, k)");
    db.run_in_turn("INSERT INTO t VALUES (1, 'deleted'), (2, 'flushed'); DELETE FROM t WHERE k = 1; FLUSH; INSERT INTO t VALUES (3, 'logged')");
    db
}

#[test]
fn a_backup_opens_with_its_views_and_history_and_goes_its_own_way() {
    let mut db = with_rows();
    db.run("BACKUP TO '/copy'; DELETE FROM t WHERE k = 2; PURGE TABLE t");
    let setup = db.setup.after_power_loss(0);
    assert_eq!(setup.problems_in("/copy"), NONE);
    let mut copy = setup.try_open_at("/copy").unwrap();
    assert_eq!(copy.count("UNDELETE FROM t"), 1);
    copy.run("UPDATE t SET v = 'updated' WHERE k = 3; COMPACT");
    copy.expect("SELECT v FROM by_v", &["deleted", "flushed", "updated"]);
    setup.open().expect("SELECT v FROM t", &["logged"]);
}

#[test]
fn a_damaged_file_or_a_cancel_fails_it_and_leaves_nothing() {
    let db = with_rows();
    let history =
        db.setup.file_names(DATA).into_iter().find(|name| name.ends_with("history")).unwrap();
    let mut damaged = db.setup.with_changed_file(&history, |bytes| bytes[20] ^= 1).open();
    let mut canceled = db.setup.after_power_loss(0).open();
    let interrupt = canceled.session.interrupt().clone();
    canceled.setup.fs.during_next_sync(move || interrupt.cancel());
    for (db, code) in [(&mut damaged, "XX001"), (&mut canceled, "57014")] {
        assert_eq!(db.session.execute_batch("BACKUP TO '/copy'").unwrap_err().code, code);
        assert_eq!(db.setup.file_names("/copy"), NONE);
        assert_eq!(db.database.engine().catalog().backups.latest, []);
    }
}

#[test]
fn it_refuses_an_unknown_url_the_data_directory_and_one_that_is_in_use() {
    let mut db = with_rows();
    db.run("BACKUP TO '/copy'");
    let before = ["/", DATA, "/copy"].map(|it| db.setup.file_names(it));
    let refused = [
        ("'ftp://host.invalid/copy'", "0A000"),
        ("'/copy'", "22023"),
        ("'/data'", "22023"),
        ("'/data/copy'", "22023"),
        ("''", "22023"),
        ("NULL", "22023"),
    ];
    for (target, code) in refused {
        let error = db.session.execute_batch(&format!("BACKUP TO {target}")).unwrap_err();
        assert_eq!(error.code, code, "{target}: {error}");
    }
    assert_eq!(["/", DATA, "/copy"].map(|it| db.setup.file_names(it)), before);
}

/// Commit number n adds row n to two tables, at times as segments, and ends row n - 50.
#[test]
fn under_load_a_backup_and_a_check_each_see_one_commit() {
    let mut setup = Setup::new();
    (setup.config.engine.background, setup.config.engine.memtable_bytes) = (true, 16 << 10);
    let mut db = setup.open();
    db.run("CREATE TABLE a (k int PRIMARY KEY, v text) WITH gc_grace_seconds = 0; CREATE TABLE b (k int PRIMARY KEY)");
    let (is_done, mut writer) = (AtomicBool::new(false), db.database.session());
    let mut write = |n: usize| {
        let (text, old) = ("x".repeat(if n.is_multiple_of(7) { 2000 } else { 10 }), n as i64 - 50);
        let sql = format!(
            "BEGIN BATCH INSERT INTO a VALUES ({n}, '{text}'); INSERT INTO b VALUES ({n}); DELETE FROM a WHERE k = {old}; APPLY BATCH"
        );
        writer.execute_batch(&sql).unwrap();
    };
    (1..=50).for_each(&mut write);
    let rounds: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| (51..).take_while(|_| !is_done.load(Ordering::Relaxed)).for_each(write));
        let round = |number| {
            let before =
                db.session.execute("SELECT max(k) FROM b", &[]).and_then(|mut it| it.rows());
            let done = db.session.execute_batch(&format!("BACKUP TO '/copy{number}'"));
            (before, done, setup.problems_in(DATA))
        };
        let rounds = (0..12).map(round).collect();
        is_done.store(true, Ordering::Relaxed);
        rounds
    });
    for (number, (before, done, problems)) in rounds.into_iter().enumerate() {
        let (directory, before) = (format!("/copy{number}"), before.unwrap()[0][0].to_string());
        done.unwrap();
        assert_eq!([problems, setup.problems_in(&directory)].concat(), NONE);
        let mut copy = setup.try_open_at(&directory).unwrap();
        let last: u32 = copy.query("SELECT max(k) FROM b")[0].parse().unwrap();
        assert!(last >= before.parse().unwrap());
        copy.expect("SELECT count(*) FROM b", &[&last.to_string()]);
        copy.expect(
            "SELECT min(k), max(k), count(*) FROM a",
            &[&format!("{} {last} 50", last - 49)],
        );
    }
}
