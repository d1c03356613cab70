//! The directories in `tests/format-1` were written in format 1, and must give the same answers
//! for ever. They are never made again.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use barrow_engine::ServerTime;
use barrow_sql::Database;

use crate::harness::{DATA, Harness, Setup};

fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("format-1").join(name)
}

/// A simulated disk with a kept directory at `place`, and the clock as it was just after that was made.
fn with_copy(name: &str, place: &str) -> Setup {
    let setup = Setup::new();
    let seconds: i64 = fs::read_to_string(kept("made-at")).unwrap().trim().parse().unwrap();
    setup.clock.set(ServerTime(seconds * 1_000_000));
    let disk = setup.config_on_disk().engine.fs;
    disk.create_dir(place.as_ref()).unwrap();
    for entry in fs::read_dir(kept(name)).unwrap().map(Result::unwrap) {
        let file = disk.create(&Path::new(place).join(entry.file_name())).unwrap();
        file.append(&fs::read(entry.path()).unwrap()).unwrap();
    }
    assert_eq!(setup.problems_in(place), [""; 0]);
    setup
}

/// In the file, each statement follows a `>`, and its rows follow it.
fn check_answers(db: &mut Harness, name: &str) {
    let text = format!("\n{}", fs::read_to_string(kept(name)).unwrap());
    let cases = Vec::from_iter(text.split("\n> ").skip(1));
    assert!(!cases.is_empty());
    for case in cases {
        let (sql, rows) = case.split_once('\n').unwrap_or((case, ""));
        assert_eq!(db.query(sql).join("\n").trim(), rows.trim(), "{name}: {sql}");
    }
}

#[test]
fn the_data_directory_gives_its_recorded_answers() {
    let mut db = with_copy("data", DATA).open();
    check_answers(&mut db, "stored.txt");
    check_answers(&mut db, "rows.txt");
}

#[test]
fn it_does_so_too_once_all_is_rewritten() {
    let mut db = with_copy("data", DATA).open();
    db.run("COMPACT");
    check_answers(&mut db.reopen(), "rows.txt");
}

#[test]
fn so_does_its_backup() {
    let setup = with_copy("backup", "/backup");
    Database::restore("/backup", DATA, &setup.config_on_disk()).unwrap();
    check_answers(&mut setup.open(), "rows.txt");
}

#[test]
fn so_does_a_member_of_a_replica_set() {
    barrow_server::verify(&kept("member")).unwrap();
    let mut setup = with_copy("member", DATA);
    setup.config.engine.read_only = true;
    check_answers(&mut setup.open(), "member.txt");
}

/// A field that can be null would be lost without a word if it were renamed.
#[test]
fn a_new_manifest_has_every_field_of_the_old() {
    let fields = |setup: &Setup| {
        let text = String::from_utf8_lossy(&setup.read_file("/data/MANIFEST")).into_owned();
        let names = text.match_indices("\":").filter_map(|(end, _)| text[..end].rsplit('"').next());
        BTreeSet::from_iter(names.map(String::from))
    };
    let setup = with_copy("data", DATA);
    let old = fields(&setup);
    setup.open().run("CREATE KEYSPACE another");
    assert!(old.len() > 60);
    assert_eq!(Vec::from_iter(old.difference(&fields(&setup))), [""; 0]);
}
