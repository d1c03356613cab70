//! Cuts the power at every step of a history of commits, loads, flushes and compactions.

use crate::harness::{DATA, Harness, Setup, lines, seeds};

const HISTORY: [&str; 27] = [
    "CREATE TABLE t (k int, c int, v text, PRIMARY KEY (k, c)) WITH gc_grace_seconds = 0",
    "CREATE TABLE quiet (k int PRIMARY KEY)",
    "INSERT INTO quiet VALUES (1)",
    "INSERT INTO t VALUES (1, 1, 'a'), (1, 2, 'b'), (2, 1, 'c')",
    "UPDATE t SET v = 'long enough to span several sectors of the simulated disk, and then some more' WHERE k IN (1, 3) AND c = 3",
    "FLUSH TABLE t",
    "DELETE FROM t WHERE k = 1 AND c <= 2",
    "INSERT INTO t VALUES (4, 1, 'so many bytes'), (4, 2, 'that this commits'), (4, 3, 'as a segment of its own,'), (4, 4, 'and not through the log')",
    "DELETE FROM t WHERE k = 2",
    "FLUSH TABLE t",
    "DELETE FROM t WHERE k = 4 AND c IN (1, 2)",
    "COMPACT TABLE t",
    "INSERT INTO t VALUES (2, 2, 'after the purge')",
    "ALTER TABLE t WITH gc_grace_seconds = 100",
    "DELETE v FROM t WHERE k = 3 AND c = 3",
    "COMPACT",
    "UNDELETE FROM t WHERE k = 3",
    "DELETE FROM t WHERE k = 1",
    "PURGE TABLE t",
    "INSERT INTO quiet VALUES (2)",
    "DROP TABLE quiet",
    "CREATE TABLE quiet (k int PRIMARY KEY)",
    "DELETE FROM t WHERE k > 3",
    "ALTER TABLE t WITH gc_grace_seconds = 0",
    "COMPACT",
    "INSERT INTO quiet VALUES (3)",
    "INSERT INTO t VALUES (4, 1, 'again')",
];

fn setup() -> Setup {
    let mut setup = Setup::new();
    (setup.config.engine.block_rows, setup.config.engine.memtable_bytes) = (2, 32 * 256);
    setup
}

/// The rows of each table that exists.
fn state(db: &mut Harness) -> [Option<Vec<String>>; 2] {
    ["t", "quiet"].map(|table| {
        let response = db.session.execute(&format!("SELECT * FROM {table}"), &[]);
        let exists = response.as_ref().err().is_none_or(|error| error.code != "42P01");
        exists.then(|| lines(&mut response.unwrap()).unwrap())
    })
}

#[test]
fn every_acknowledged_commit_survives_whole_and_nothing_deleted_returns() {
    let mut db = setup().open();
    let mut states = vec![state(&mut db)];
    for sql in HISTORY {
        db.advance(1);
        db.run(sql);
        states.push(state(&mut db));
    }
    let steps = db.setup.fs.steps();
    assert!(steps > 150);

    for (seed, cut) in
        seeds(4).flat_map(|seed| (0..=steps).map(move |cut| (seed * 1000 + cut, cut)))
    {
        let setup = setup();
        setup.fs.cut_power_after(cut);
        let run = |mut db: Harness| {
            let succeeds = |sql: &&&str| {
                db.advance(1);
                db.session.execute_batch(sql).is_ok()
            };
            HISTORY.iter().take_while(succeeds).count()
        };
        let acknowledged = setup.try_open().map_or(0, run);

        // Recovery loses power too, somewhere.
        let recovering = setup.after_power_loss(seed);
        recovering.fs.cut_power_after(seed % 11);
        drop(recovering.try_open());
        let mut db = recovering
            .after_power_loss(seed + 1)
            .try_open()
            .unwrap_or_else(|error| panic!("cut {cut}, seed {seed}: {error}"));

        assert_eq!(db.setup.problems_in(DATA), [""; 0], "cut {cut}, seed {seed}");
        let found = state(&mut db);
        let allowed = &states[acknowledged..states.len().min(acknowledged + 2)];
        assert!(
            allowed.contains(&found),
            "cut {cut}, seed {seed}: {found:?} is not one of {allowed:?}"
        );
        db.run("CREATE TABLE fresh (k int PRIMARY KEY); INSERT INTO fresh VALUES (1)");
        let mut db = db.setup.after_power_loss(seed + 2).open();
        assert_eq!(
            (state(&mut db), db.query("SELECT * FROM fresh")),
            (found, vec!["1".into()]),
            "cut {cut}, seed {seed}"
        );
    }
}

#[test]
fn unsynced_commits_are_lost_from_the_end_only() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY); SET synchronous_commit = off");
    (0..20).for_each(|k| db.run(&format!("INSERT INTO t VALUES ({k})")));
    let kept = seeds(20).map(|seed| {
        let rows = db.setup.after_power_loss(seed).open().query("SELECT k FROM t");
        assert!(
            rows.iter().zip(0..).all(|(row, k)| *row == k.to_string()),
            "seed {seed}: {rows:?}"
        );
        rows.len()
    });
    assert!(kept.min() < Some(20));
}

#[test]
fn a_failed_sync_stops_writes_and_hides_its_commit() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1)");
    db.setup.fs.cut_power_after(1);
    assert_eq!(db.session.execute_batch("INSERT INTO t VALUES (2)").unwrap_err().code, "58030");
    db.setup.fs.cut_power_after(1000);
    assert!(
        db.session
            .execute_batch("INSERT INTO t VALUES (3)")
            .unwrap_err()
            .message
            .starts_with("writes are stopped")
    );
    db.expect("SELECT k FROM t", &["1"]);
}
