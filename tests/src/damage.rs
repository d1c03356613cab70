//! Damaged files give an error that names them, and never a wrong row.

use std::path::Path;

use barrow_engine::fs::Fs;

use crate::harness::{DATA, Harness, Setup, lines};

fn closed_database() -> (Setup, Vec<String>) {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int, c int, v text, PRIMARY KEY (k, c)); INSERT INTO t VALUES (1, 1, 'a'), (1, 2, 'b'), (2, 1, 'c'); FLUSH");
    db.run("DELETE FROM t WHERE k = 2; FLUSH; DELETE FROM t WHERE k = 1 AND c = 1; INSERT INTO t VALUES (3, 1, 'd')");
    (db.setup.clone(), db.query("SELECT * FROM t"))
}

pub fn with_changed_file(setup: &Setup, name: &str, change: impl FnOnce(&mut Vec<u8>)) -> Setup {
    let (copy, path) = (setup.after_power_loss(0), Path::new(DATA).join(name));
    let mut bytes = copy.fs.open(&path).unwrap().read_all().unwrap();
    change(&mut bytes);
    copy.fs.create(&path).unwrap().append(&bytes).unwrap();
    copy
}

#[test]
fn a_flipped_bit_is_found_or_harmless() {
    let (setup, rows) = closed_database();
    let mut found = 0;
    for name in setup.after_power_loss(0).fs.list(Path::new(DATA)).unwrap() {
        let size = setup
            .after_power_loss(0)
            .fs
            .open(&Path::new(DATA).join(&name))
            .unwrap()
            .size()
            .unwrap() as usize;
        for offset in 0..size {
            let damaged =
                with_changed_file(&setup, &name, |bytes| bytes[offset] ^= 1 << (offset % 8));
            match damaged
                .try_open()
                .and_then(|mut db| lines(&mut db.session.execute("SELECT * FROM t", &[])?))
            {
                Ok(read) => assert_eq!(read, rows, "{name} at {offset}"),
                Err(error) => {
                    assert!(error.message.contains(&name), "{name} at {offset}: {error}");
                    found += 1;
                }
            }
        }
    }
    assert!(found > 1000);
}

/// Files of every kind, with paged values, a dropped column and superseded tombstones.
fn varied_database() -> Setup {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int, c int, v text, m map<int, int>, PRIMARY KEY (k, c)); CREATE TABLE wide (k int PRIMARY KEY, v text, old text)");
    db.run(&format!(
        "INSERT INTO wide VALUES (1, '{0}', '{0}'); ALTER TABLE wide DROP old",
        "x".repeat(17_000)
    ));
    db.run("INSERT INTO t VALUES (1, 1, 'a', {1: 1}), (2, 1, 'b', NULL); FLUSH; INSERT INTO t (k, c) VALUES (3, 1)");
    db.run("DELETE FROM t WHERE k = 1 AND c = 1; DELETE FROM t WHERE k = 1 AND c < 5; DELETE FROM t WHERE k IN (1, 3); FLUSH");
    db.run("INSERT INTO t (k, c) VALUES (4, 1); INSERT INTO t (k, c) VALUES (5, 1); BACKUP TO '/copy'; INSERT INTO t (k, c) VALUES (6, 1)");
    db.setup.clone()
}

#[test]
fn verify_names_the_file_of_any_flipped_bit() {
    let setup = varied_database();
    assert_eq!(setup.problems_in(DATA), [""; 0]);
    let mut names = setup.file_names(DATA);
    names.retain(|name| name != "LOCK");
    let last_log = names.iter().rfind(|name| name.ends_with(".log")).unwrap();
    for name in &names {
        let size = setup.fs.open(&Path::new(DATA).join(name)).unwrap().size().unwrap() as usize;
        // The record that closes the last log holds nothing, and may be torn by any crash.
        for offset in (0..size - if name == last_log { 32 } else { 0 })
            .step_by(if name == "MANIFEST" { 7 } else { 1 })
        {
            let damaged =
                with_changed_file(&setup, name, |bytes| bytes[offset] ^= 1 << (offset % 8));
            let problems = damaged.problems_in(DATA);
            assert!(
                matches!(&problems[..], [only] if only.contains(name)),
                "{name} at {offset}: {problems:?}"
            );
        }
    }
}

#[test]
fn verify_finds_damage_in_a_closed_log_that_costs_no_commit() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1); FLUSH");
    let setup = db.setup.clone();
    drop(db);
    let name = setup.file_names(DATA).into_iter().find(|name| name.ends_with(".log")).unwrap();
    let changes: [fn(&mut Vec<u8>); 2] = [|bytes| bytes[20] ^= 1, |bytes| bytes.extend([0, 0, 1])];
    for change in changes {
        let damaged = with_changed_file(&setup, &name, change);
        assert!(damaged.problems_in(DATA).concat().contains(&name));
        damaged.open().expect("SELECT k FROM t", &["1"]);
    }
}

#[test]
fn verify_names_every_file_that_is_missing_or_cut_short() {
    let setup = varied_database();
    let names = setup.file_names(DATA);
    let first = |kind| names.iter().find(|name| name.ends_with(kind)).unwrap();
    let setup = with_changed_file(&setup, first("history"), |bytes| bytes.truncate(30));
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
    let foreign = other.fs.open(&Path::new(DATA).join(&name)).unwrap().read_all().unwrap();
    let problems = with_changed_file(&setup, &name, |bytes| *bytes = foreign).problems_in(DATA);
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
        db.idle(1);
        db.run("DELETE FROM t WHERE k = 1");
        db.run(if end == "backup" { "BACKUP TO '/copy'" } else { "" });
        let directory = if end == "backup" { "/copy" } else { DATA };
        let setup = if end == "crash" { db.setup.after_power_loss(0) } else { db.setup.clone() };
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
            let opened = barrow_sql::Database::open_with(directory, setup.config_on_disk());
            assert_eq!(opened.err().map(|error| error.code), Some("XX001"), "{end}, {lost:?}");
        }
    }
}

#[test]
fn an_unknown_format_version_is_refused() {
    let (setup, _) = closed_database();
    let error =
        with_changed_file(&setup, "MANIFEST", |bytes| bytes[8] = 9).try_open().err().unwrap();
    assert_eq!(
        error.message,
        "/data/MANIFEST has format version 9, which this release cannot read"
    );
}

#[test]
fn a_missing_manifest_does_not_start_an_empty_database() {
    let (setup, _) = closed_database();
    setup.fs.remove(&Path::new(DATA).join("MANIFEST")).unwrap();
    assert_eq!(setup.try_open().err().unwrap().message, "/data/MANIFEST is damaged: it is missing");
}
