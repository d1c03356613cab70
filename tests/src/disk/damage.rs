//! Damaged files give an error that names them, and never a wrong row.

use std::collections::BTreeMap;
use std::path::Path;

use barrow_engine::fs::Fs;
use barrow_sql::Database;

use super::is_sampled;
use super::story::{KEEPS_NOTHING, State};
use crate::harness::{DATA, Harness, Setup};

const LAST_COMMIT: &str = "DELETE FROM kept WHERE k = 5";

/// Files of every kind, with paged values, a dropped column, superseded tombstones and a view. It
/// is backed up to `/copy`, and lacks only [`LAST_COMMIT`].
fn varied_database() -> Harness {
    let mut db = Harness::new();
    db.run("CREATE TABLE kept (k int, c int, v text, m map<int, int>, PRIMARY KEY (k, c)); CREATE TABLE wide (k int PRIMARY KEY, v text, old text)");
    db.run(&format!(
        "INSERT INTO wide VALUES (1, '{0}', '{0}'); ALTER TABLE wide DROP old",
        "x".repeat(17_000)
    ));
    db.run("CREATE MATERIALIZED VIEW by_c AS SELECT * FROM kept WHERE k IS NOT NULL AND c IS NOT NULL PRIMARY KEY (c, k)");
    db.run_in_turn("INSERT INTO kept VALUES (1, 1, 'a', {1: 1}), (2, 1, 'b', NULL); FLUSH; INSERT INTO kept (k, c) VALUES (3, 1)");
    db.run_in_turn("DELETE FROM kept WHERE k = 1 AND c = 1; DELETE FROM kept WHERE k = 1 AND c < 5; DELETE FROM kept WHERE k IN (1, 3); FLUSH");
    db.run_in_turn("INSERT INTO kept (k, c) VALUES (4, 1); INSERT INTO kept (k, c) VALUES (5, 1); BACKUP TO '/copy'");
    db.run_in_turn("INSERT INTO kept (k, c) VALUES (6, 1); INSERT INTO kept (k, c) VALUES (7, 1)");
    db
}

fn closed_database() -> Setup {
    let setup = varied_database().setup;
    setup.after_power_loss(KEEPS_NOTHING)
}

/// Where the zeros that fill a log begin.
fn end_of(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)
}

/// Flips a bit in each byte of each file, and cuts it there. `check` gets its path and the offset.
fn for_each_damage(
    setup: &Setup,
    directory: &str,
    mut check: impl FnMut(Setup, &str, usize) -> Result<(), String>,
) {
    let mut cases = 0;
    for name in setup.file_names(directory) {
        let path = &format!("{directory}/{name}");
        let bytes = setup.read_file(path);
        let (end, usual) = (end_of(&bytes), if name.ends_with("log") { 11 } else { 101 });
        let offsets =
            (0..bytes.len()).filter(|at| *at < end + 40 || at % 4096 == 0 || at + 1 == bytes.len());
        for at in offsets.filter(|at| is_sampled(*at, usual)) {
            let flipped = setup.with_changed_file(path, |bytes| bytes[at] ^= 1 << (at % 8));
            let cut = setup.with_changed_file(path, |bytes| bytes.truncate(at));
            for (what, damaged) in [("flipped", flipped), ("cut", cut)] {
                check(damaged, path, at).unwrap_or_else(|it| panic!("{path} {what} at {at}: {it}"));
                cases += 1;
            }
        }
    }
    println!("{cases} kinds of damage in {directory}");
    assert!(cases > 100);
}

/// `verify` names the file. A read names it or is right, before and after a compaction.
fn check_found(damaged: &Setup, directory: &str, path: &str, right: &State) -> Result<(), String> {
    let problems = damaged.problems_in(directory);
    if !matches!(&problems[..], [only] if only.contains(path)) {
        return Err(format!("verify says {problems:?}"));
    }
    let named = |error: barrow_sql::Error| match error.message.contains(path) {
        true => Ok(()),
        false => Err(error.to_string()),
    };
    let mut db = match damaged.try_open_at(directory) {
        Ok(db) => db,
        Err(error) => return named(error),
    };
    State::of(&mut db).map_or_else(named, |found| found.check_among(&[right]))?;
    db.session.execute_batch("COMPACT").or_else(named)?;
    State::of(&mut db).map_or_else(named, |found| found.check_among(&[right]))
}

#[test]
fn any_flipped_bit_or_truncation_in_a_closed_database_is_found_and_gives_no_wrong_row() {
    let setup = closed_database();
    let right = State::of_copy(&setup, DATA).unwrap();
    for_each_damage(&setup, DATA, |damaged, path, _| check_found(&damaged, DATA, path, &right));
}

#[test]
fn the_same_holds_for_a_backup_and_its_restore() {
    let setup = closed_database();
    let right = State::of_copy(&setup, "/copy").unwrap();
    for_each_damage(&setup, "/copy", |damaged, path, _| {
        match Database::restore("/copy", "/new", &damaged.config_on_disk()) {
            Ok(_) => State::of(&mut damaged.try_open_at("/new").unwrap())
                .unwrap()
                .check_among(&[&right])?,
            Err(error) if error.message.contains(path) && damaged.file_names("/new").is_empty() => {
            }
            Err(error) => return Err(format!("restore says: {error}")),
        }
        check_found(&damaged, "/copy", path, &right)
    });
}

#[test]
fn after_a_crash_only_the_last_commit_can_go_and_that_is_reported_with_its_size() {
    let mut db = varied_database();
    let log = db.setup.file_names(DATA).into_iter().rfind(|name| name.ends_with(".log")).unwrap();
    let log = format!("{DATA}/{log}");
    db.advance(1);
    let (before, from) = (State::of(&mut db).unwrap(), end_of(&db.setup.read_file(&log)));
    db.run(LAST_COMMIT);
    let (after, setup) = (State::of(&mut db).unwrap(), db.setup.after_kill());
    let to = end_of(&setup.read_file(&log));

    let mut drops = 0;
    for_each_damage(&setup, DATA, |damaged, path, at| {
        let verified = Database::verify(DATA, &damaged.config_on_disk());
        let Some(torn) = verified.ok().and_then(|mut verified| verified.torn.pop()) else {
            return check_found(&damaged, DATA, path, &after);
        };
        assert!(
            path == log && torn.path == Path::new(path) && at >= from,
            "{path} at {at}: {torn}"
        );
        let found = State::of(&mut damaged.open()).unwrap();
        if found != after {
            drops += 1;
            assert!(torn.bytes.abs_diff(to - from) < 8, "{torn} of {from}..{to}");
        }
        assert!(Database::verify(DATA, &damaged.config_on_disk()).unwrap().torn.is_empty());
        found.check_among(&[&before, &after])
    });
    assert!(drops > 3);
}

/// The second commit is appended while the first is being synced, and so cannot tell of that.
#[test]
fn of_commit_groups_that_overlap_only_the_last_passes_for_torn() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k text PRIMARY KEY)");
    let mut other = db.database.session();
    other.set("synchronous_commit", "off").unwrap();
    db.setup
        .fs
        .during_next_sync(move || other.execute_batch("INSERT INTO t VALUES ('second')").unwrap());
    db.run("INSERT INTO t VALUES ('first')");
    db.database.engine().sync(db.database.engine().last_commit()).unwrap();
    let log = db.setup.file_names(DATA).into_iter().find(|name| name.ends_with(".log")).unwrap();
    let damaged = db.setup.with_changed_file(&log, |bytes| {
        let at = bytes.windows(5).position(|it| it == b"first").unwrap();
        bytes[at] ^= 1;
    });
    assert!(damaged.try_open().err().unwrap().message.contains(&log));
}

#[test]
fn verify_names_every_file_that_is_missing_or_cut_short() {
    let setup = closed_database();
    let names = setup.file_names(DATA);
    let first = |kind| names.iter().find(|name| name.ends_with(kind)).unwrap();
    let setup = setup.with_changed_file(first("history"), |bytes| bytes.truncate(30));
    setup.fs.remove(&Path::new(DATA).join(first("segment"))).unwrap();
    let problems = setup.problems_in(DATA).join("\n");
    assert!(
        problems.contains(first("history")) && problems.contains(first("segment")),
        "{problems}"
    );
}

#[test]
fn verify_finds_a_view_that_differs_from_its_table_though_every_checksum_holds() {
    let with = |value: &str| {
        let mut db = Harness::new();
        db.run("CREATE TABLE t (k int PRIMARY KEY, v text); CREATE MATERIALIZED VIEW by_v AS SELECT * FROM t WHERE v IS NOT NULL AND k IS NOT NULL PRIMARY KEY (v, k)");
        db.run(&format!("INSERT INTO t VALUES (1, '{value}'); FLUSH"));
        (db.setup.clone(), db.table("by_v").segments()[0].segment_name())
    };
    let ((setup, name), (other, _)) = (with("a"), with("b"));
    let foreign = other.read_file(Path::new(DATA).join(&name));
    let problems = setup.with_changed_file(&name, |bytes| *bytes = foreign).problems_in(DATA);
    let expected =
        format!("/data is damaged: view public.by_v, in {name}, the log, differs from its table");
    assert_eq!(problems, [expected]);
}

#[test]
fn a_lost_or_emptied_log_is_not_taken_for_no_commits() {
    for end in ["close", "backup", "crash"] {
        let mut db = Harness::new();
        db.run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1); FLUSH; INSERT INTO t VALUES (2)");
        let mut db = db.reopen();
        db.run("DELETE FROM t WHERE k = 1");
        db.run(if end == "backup" { "BACKUP TO '/copy'" } else { "" });
        let directory = if end == "backup" { "/copy" } else { DATA };
        let crashed = (end == "crash").then(|| db.setup.after_power_loss(KEEPS_NOTHING));
        let setup = crashed.unwrap_or_else(|| db.setup.clone());
        drop(db);
        assert_eq!(setup.problems_in(directory), [""; 0]);
        let mut logs = setup.file_names(directory);
        logs.retain(|name| name.ends_with(".log"));
        // Any one of them, or the newest few.
        let losses = logs.chunks(1).chain((0..logs.len()).map(|first| &logs[first..]));
        for (lost, is_emptied) in losses.flat_map(|lost| [(lost, true), (lost, false)]) {
            let setup = setup.after_power_loss(0);
            for path in lost.iter().map(|name| Path::new(directory).join(name)) {
                if is_emptied { setup.fs.create(&path).map(drop) } else { setup.fs.remove(&path) }
                    .unwrap();
            }
            let problems = setup.problems_in(directory).concat();
            let is_named = lost.iter().any(|name| problems.contains(name));
            assert!(
                is_named || !is_emptied && problems.contains("is missing before it"),
                "{end}, {lost:?}: {problems}"
            );
            let opened = setup.try_open_at(directory);
            assert_eq!(opened.err().map(|error| error.code), Some("XX001"), "{end}, {lost:?}");
        }
    }
}

/// A flush begins a log, and then fails, so that the manifest does not hear of it.
#[test]
fn nor_is_one_that_only_the_log_before_it_knows_of() {
    let fails_at_segment = |calls| {
        let mut db = Harness::new();
        db.run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1)");
        db.setup.fs.fail_call_after(calls);
        let _ = db.database.engine().flush(&db.table("t"));
        let (_, path) = db.setup.fs.take_failed_call().unwrap();
        (path.extension() == Some("segment".as_ref())).then_some(db)
    };
    let mut db = (0..).find_map(fails_at_segment).unwrap();
    db.run("DELETE FROM t WHERE k = 1");
    let setup = db.setup.after_power_loss(KEEPS_NOTHING);
    let log = setup.file_names(DATA).into_iter().rfind(|name| name.ends_with(".log")).unwrap();
    setup.fs.remove(&Path::new(DATA).join(&log)).unwrap();
    assert!(setup.try_open().err().unwrap().message.contains(&log));
}

#[test]
fn an_unknown_version_in_any_file_is_refused_with_nothing_changed() {
    let setup = varied_database().setup.after_kill();
    setup.fs.remove(&Path::new(DATA).join("LOCK")).unwrap();
    let unlisted = [
        ("000000000999.segment", "SG"),
        ("000000000998.run", "RN"),
        ("MANIFEST.new", "MF"),
        ("7-0.hints", "HN"),
    ];
    for (name, magic) in unlisted {
        let file = setup.fs.create(&Path::new(DATA).join(name)).unwrap();
        file.append(format!("BARROW{magic}\x01\0\0\0").as_bytes()).unwrap();
    }
    let files = |setup: &Setup| {
        let read = |name: String| (setup.read_file(Path::new(DATA).join(&name)), name);
        BTreeMap::from_iter(
            setup.file_names(DATA).into_iter().map(read).map(|(bytes, name)| (name, bytes)),
        )
    };
    for name in setup.file_names(DATA) {
        // Nothing after the version need be as it is today.
        let newer = setup.with_changed_file(&name, |bytes| {
            bytes[8] = 2;
            bytes[12..].fill(7);
        });
        let before = files(&newer);
        let expected = format!("/data/{name} has format version 2, which this release cannot read");
        assert_eq!(newer.try_open().err().unwrap().message, expected);
        assert_eq!(newer.problems_in(DATA), [expected]);
        assert!(files(&newer) == before, "{name}");
    }
}

#[test]
fn a_missing_manifest_does_not_start_an_empty_database() {
    let setup = closed_database();
    setup.fs.remove(&Path::new(DATA).join("MANIFEST")).unwrap();
    assert_eq!(setup.try_open().err().unwrap().message, "/data/MANIFEST is damaged: it is missing");
}
