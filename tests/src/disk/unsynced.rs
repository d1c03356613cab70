//! Power losses with commits that nobody has waited for, which a story never has.

use super::story::KEEPS_NOTHING;
use crate::harness::{DATA, Harness, Setup, seeds};

const COMMITS: usize = 20;

/// `t` has the unsynced commits, and `old` a segment.
fn with_unsynced_commits() -> Harness {
    let mut setup = Setup::new();
    setup.config.engine.memory_limit_bytes = 1 << 20;
    let mut db = setup.open();
    db.run(
        "CREATE TABLE t (k int PRIMARY KEY, v int); CREATE TABLE old (k int PRIMARY KEY, v text)",
    );
    db.run_in_turn("INSERT INTO old VALUES (1, 'a'); FLUSH; INSERT INTO old VALUES (2, 'b')");
    db.run("SET synchronous_commit = off");
    (0..COMMITS).for_each(|k| db.run(&format!("INSERT INTO t VALUES ({k}, 0)")));
    db
}

/// How many there are, of which none may be missing.
fn rows_kept(crashed: &Setup) -> usize {
    let rows = crashed.open().query("SELECT k FROM t");
    assert!(rows.iter().zip(0..).all(|(row, k)| *row == k.to_string()), "{rows:?}");
    rows.len()
}

fn merge(db: &mut Harness) {
    let old = db.table("old");
    db.database.engine().compact_segments(&old, &old.segments()).unwrap();
}

/// Cuts the power in several ways at each step of `work`, and after it.
fn check_sound_throughout<T>(setup: &Setup, work: impl FnOnce() -> T) {
    let (_done, mut disks) = setup.fs.record(work);
    disks.push(setup.fs.after_kill());
    for (step, fs) in (0..).zip(&disks) {
        for loss in 4 * step..4 * step + 4 {
            let crashed = Setup { fs: fs.after_power_loss(loss), ..setup.clone() };
            assert_eq!(crashed.problems_in(DATA), [""; 0], "step {step}, loss {loss}");
        }
    }
}

#[test]
fn they_are_lost_from_the_end_only() {
    let db = with_unsynced_commits();
    let kept = seeds(20).map(|seed| rows_kept(&db.setup.after_power_loss(seed)));
    assert!(kept.min() < Some(COMMITS));
}

#[test]
fn no_change_to_the_files_outlives_them_or_one_that_comes_during_its_first_sync() {
    let large = format!("INSERT INTO old VALUES (3, '{}')", "x".repeat(5000));
    let view = "CREATE MATERIALIZED VIEW by_v AS SELECT * FROM t WHERE v IS NOT NULL AND k IS NOT NULL PRIMARY KEY (v, k)";
    let changes: [&dyn Fn(&mut Harness); 5] = [
        &|db| db.run("DROP TABLE old"),
        &|db| db.run("FLUSH TABLE old"),
        &|db| db.run(&large),
        &|db| db.run(view),
        &merge,
    ];
    for (number, change) in changes.iter().enumerate() {
        let mut db = with_unsynced_commits();
        let (setup, mut other) = (db.setup.clone(), db.database.session());
        other.set("synchronous_commit", "off").unwrap();
        let late = format!("INSERT INTO t VALUES ({COMMITS}, 0)");
        setup.fs.during_next_sync(move || other.execute_batch(&late).unwrap());
        check_sound_throughout(&setup, || change(&mut db));
        assert!(rows_kept(&setup.after_power_loss(KEEPS_NOTHING)) >= COMMITS, "change {number}");
    }
}

#[test]
fn a_close_makes_them_durable() {
    let db = with_unsynced_commits();
    let setup = db.setup.clone();
    check_sound_throughout(&setup, || drop(db));
    assert_eq!(rows_kept(&setup.after_power_loss(KEEPS_NOTHING)), COMMITS);
}

/// What the cache has then need not be on the disk.
#[test]
fn so_does_an_open_after_a_kill_at_any_step_of_a_compaction() {
    let mut db = with_unsynced_commits();
    let setup = db.setup.clone();
    for fs in setup.fs.record(|| merge(&mut db)).1 {
        let killed = Setup { fs, ..setup.clone() };
        check_sound_throughout(&killed, || killed.open());
        assert_eq!(rows_kept(&killed.after_power_loss(KEEPS_NOTHING)), COMMITS);
    }
}
