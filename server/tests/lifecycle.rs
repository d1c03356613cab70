//! `barrow verify` and `BACKUP TO` on real files, beside a process that has the database open.

use std::path::Path;
use std::process::Command;

use barrow_sql::{Config, Database};

/// Whether it succeeded, and what it printed.
fn verify(data: &Path) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_barrow"));
    let output = command.args(["verify", "--data"]).arg(data).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn with_rows(data: &Path) -> Database {
    let database = Database::open(data).unwrap();
    let sql = "CREATE TABLE t (k int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b');
               DELETE FROM t WHERE k = 1; FLUSH; INSERT INTO t VALUES (3, 'c')";
    database.session().execute_batch(sql).unwrap();
    database
}

#[test]
fn verify_passes_a_live_database_and_its_backup_and_names_each_damaged_file() {
    let root = tempfile::tempdir().unwrap();
    let (data, copy) = (root.path().join("data"), root.path().join("backups/copy"));
    let database = with_rows(&data);
    database.session().execute_batch(&format!("BACKUP TO '{}'", copy.display())).unwrap();
    for directory in [&data, &copy] {
        let (passed, text) = verify(directory);
        assert!(passed && text.contains("is sound"), "{text}");
    }

    let mut damaged: Vec<_> = copy.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    damaged.retain(|path| path.extension().is_some_and(|kind| kind != "log"));
    assert_eq!(damaged.len(), 2);
    for path in &damaged {
        let mut bytes = std::fs::read(path).unwrap();
        bytes[20] ^= 1;
        std::fs::write(path, bytes).unwrap();
    }
    let (passed, text) = verify(&copy);
    assert!(!passed && damaged.iter().all(|path| text.contains(path.to_str().unwrap())), "{text}");
    assert!(verify(&data).0);

    let absent = root.path().join("absent");
    let (passed, text) = verify(&absent);
    assert!(!passed && text.contains("there is no database") && !absent.exists(), "{text}");
}

#[test]
fn a_backup_cannot_reach_the_data_directory_through_a_link() {
    let root = tempfile::tempdir().unwrap();
    let (data, link) = (root.path().join("data"), root.path().join("link"));
    let database = with_rows(&data);
    std::os::unix::fs::symlink(&data, &link).unwrap();
    let sql = format!("BACKUP TO '{}/copy'", link.display());
    assert_eq!(database.session().execute_batch(&sql).unwrap_err().code, "22023");
    assert!(!data.join("copy").exists());
}

#[test]
fn a_purge_learns_of_a_reader_through_the_lock_on_the_directory() {
    let data = tempfile::tempdir().unwrap();
    let database = with_rows(data.path());
    let readers = || {
        let mut receipt = database.session().execute("PURGE TABLE t", &[]).unwrap();
        receipt.rows().unwrap()[0][6].to_string()
    };
    let mut config = Config::default();
    config.engine.read_only = true;
    let reader = Database::open_with(data.path(), config).unwrap();
    assert_eq!(readers(), "another process");
    let mut rows = reader.session().execute("SELECT v FROM t", &[]).unwrap();
    assert_eq!(rows.rows().unwrap().len(), 2);
    drop((rows, reader));
    assert_eq!(readers(), "NULL");
}
