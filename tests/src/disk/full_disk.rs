//! A database that has filled its disk can make room on it.

use barrow_engine::Error;
use barrow_engine::fs::Fs;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

use super::story::KEEPS_NOTHING;
use crate::harness::{DATA, Harness, Setup};

/// Inserts rows until it is refused, and returns how many there are then. Without the background's
/// help they all stay in the log.
fn fill(db: &mut Harness, has_background: bool) -> usize {
    let mut random = StdRng::seed_from_u64(0);
    for k in db.query("SELECT k FROM big").len().. {
        let mut bytes = vec![0; 8000];
        random.fill_bytes(&mut bytes);
        let insert = db.session.execute(
            "INSERT INTO big VALUES ($1, $2)",
            &[(k as i32).into(), barrow_sql::Value::Blob(bytes)],
        );
        if let Err(error) = insert {
            assert_eq!(error.code, "53100", "{error}");
            return k;
        } else if has_background {
            let done = db.database.engine().maintain();
            assert!(matches!(done, Ok(()) | Err(Error::DiskFull(_))), "{done:?}");
        }
    }
    unreachable!("the disk has a limit")
}

fn on_small_disk() -> Setup {
    let mut setup = Setup::new();
    (setup.config.engine.reserve_bytes, setup.config.engine.tier_segments) = (64 << 10, 16);
    setup.fs.leave_free(Some(1 << 20));
    setup
}

#[test]
fn dropping_or_deleting_makes_room_without_a_restart() {
    let remedies = [
        ("DROP TABLE big; CREATE TABLE big (k int PRIMARY KEY, v blob)", false),
        ("TRUNCATE big", true),
        ("DELETE FROM big WHERE k >= 2; PURGE TABLE big", true),
    ];
    for (remedy, has_background) in remedies {
        let mut db = on_small_disk().open();
        db.run("CREATE TABLE big (k int PRIMARY KEY, v blob); CREATE TABLE small (k int PRIMARY KEY); INSERT INTO small VALUES (1)");
        let rows = fill(&mut db, has_background);
        assert!(rows > 90, "{rows}");
        assert_eq!(db.query("SELECT k FROM big").len(), rows);
        let refusal = db.session.execute_batch("INSERT INTO small VALUES (2)").unwrap_err();
        assert_eq!(refusal.code, "53100");

        remedy.split(';').for_each(|sql| db.run(sql));
        db.run("INSERT INTO small VALUES (3)");
        let again = fill(&mut db, has_background);
        assert!(again > rows * 9 / 10, "{remedy}: {again} rows after {rows}");
        let setup = db.setup.after_power_loss(KEEPS_NOTHING);
        assert_eq!(setup.problems_in(DATA), [""; 0]);
        setup.open().expect("SELECT k FROM small", &["1", "3"]);
    }
}

#[test]
fn a_statement_that_an_idle_session_has_prepared_keeps_no_file_open() {
    for statement in ["DROP TABLE t", "TRUNCATE t", "ALTER TABLE t ADD v int"] {
        let mut db = Harness::new();
        db.run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1); FLUSH");
        let as_prepared = db.table("t");
        db.run(statement);
        assert_eq!(as_prepared.file_bytes(), 0, "{statement}");
        assert!(db.database.engine().snapshot(&as_prepared, Default::default()).is_err());
    }
}

#[test]
fn one_that_something_else_has_filled_still_opens_and_drops() {
    let setup = on_small_disk();
    setup.open().run("CREATE TABLE a (k int PRIMARY KEY); CREATE TABLE b (k int PRIMARY KEY); INSERT INTO a VALUES (1), (2)");
    setup.fs.create("/other".as_ref()).unwrap().append(&vec![0; 1 << 20]).unwrap_err();
    let mut db = setup.open();
    assert_eq!(db.session.execute_batch("INSERT INTO a VALUES (3)").unwrap_err().code, "53100");
    db.run("DELETE FROM a WHERE k = 1");
    db.run("DROP TABLE b");
    setup.fs.remove("/other".as_ref()).unwrap();
    db.run("INSERT INTO a VALUES (4)");
    db.expect("SELECT k FROM a", &["2", "4"]);
}
