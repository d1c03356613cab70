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

fn with_changed_file(setup: &Setup, name: &str, change: impl FnOnce(&mut Vec<u8>)) -> Setup {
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
