//! What each role may do, and which files a network client may name.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use barrow_sql::{Client, Origin, Session};
use tokio_postgres::NoTls;

use crate::harness::Harness;

fn with_roles() -> Harness {
    let mut db = Harness::new();
    db.run(
        "CREATE ROLE root ADMIN PASSWORD 'one'; CREATE USER writer WITH READ WRITE PASSWORD 'two'",
    );
    db.run("CREATE ROLE reader WITH PASSWORD = 'three' AND LOGIN = true");
    db.run("CREATE TABLE t (k text PRIMARY KEY); INSERT INTO t VALUES ('kept'); DELETE FROM t WHERE k = 'gone'");
    db
}

fn session(db: &Harness, user: &str, files: Option<&Path>) -> Session {
    let origin = Origin::Network {
        role: Some(db.database.engine().catalog().roles[user].id),
        files: files.map(|files| files.canonicalize().unwrap()),
    };
    db.database.session_for(Client { user: user.into(), origin, ..Client::default() })
}

fn refusal(session: &mut Session, sql: &str) -> Option<&'static str> {
    session.execute_batch(sql).err().map(|error| error.code)
}

#[test]
fn each_statement_needs_its_level() {
    let levels = [
        (
            "reader",
            &[
                "SELECT * FROM t",
                "EXPLAIN ANALYZE SELECT * FROM t",
                "COPY t TO STDOUT",
                "DESCRIBE TABLES",
            ][..],
        ),
        (
            "writer",
            &[
                "INSERT INTO t VALUES ('a')",
                "EXPLAIN DELETE FROM t",
                "EXPLAIN ANALYZE DELETE FROM t WHERE k = 'a'",
                "BEGIN BATCH INSERT INTO t VALUES ('a') APPLY BATCH",
                "PREPARE p AS DELETE FROM t WHERE k = 'a'",
                "CREATE TABLE u (k int PRIMARY KEY)",
                "ALTER TABLE u ADD v int",
                "TRUNCATE u",
                "DROP TABLE u",
                "FLUSH",
                "COMPACT",
            ],
        ),
        (
            "root",
            &[
                "SELECT * FROM system.tombstones",
                "CREATE ROLE new",
                "ALTER ROLE writer READ WRITE",
                "ALTER ROLE root PASSWORD 'new'",
                "DROP ROLE new",
            ],
        ),
    ];
    let db = with_roles();
    for (needed, (least, statements)) in levels.iter().enumerate() {
        for sql in *statements {
            for (user, _) in &levels[..needed] {
                assert_eq!(
                    refusal(&mut session(&db, user, None), sql),
                    Some("42501"),
                    "{user}: {sql}"
                );
            }
            assert_eq!(refusal(&mut session(&db, least, None), sql), None, "{least}: {sql}");
        }
    }
}

#[test]
fn only_an_admin_is_told_a_deleted_key() {
    let db = with_roles();
    for (user, sees_key) in [("root", true), ("writer", false)] {
        let mut session = session(&db, user, None);
        session.execute_batch("SET tombstone_failure_threshold = 0").unwrap();
        let error = session.execute_batch("SELECT * FROM t").unwrap_err();
        assert_eq!(error.detail.as_ref().unwrap().contains("gone"), sees_key);
        let plan = session.execute("EXPLAIN SELECT * FROM t", &[]).unwrap().rows().unwrap();
        assert_eq!(format!("{plan:?}").contains("gone"), sees_key);
    }
}

#[test]
fn a_change_of_role_reaches_open_sessions_and_their_prepared_statements() {
    let mut db = with_roles();
    let mut writer = session(&db, "writer", None);
    let insert = writer.prepare("INSERT INTO t VALUES ('a')").unwrap();
    db.run("ALTER ROLE writer READ ONLY");
    assert_eq!(writer.run(&insert, &[]).err().unwrap().code, "42501");
    assert_eq!(refusal(&mut writer, "ALTER ROLE writer PASSWORD 'own'"), None);
    db.run("DROP ROLE writer; CREATE ROLE writer ADMIN");
    assert_eq!(refusal(&mut writer, "SELECT * FROM t"), Some("42501"));

    let mut admin = session(&db, "writer", None);
    admin.execute_batch("DECLARE c CURSOR WITH HOLD FOR SELECT * FROM system.tombstones; BEGIN; DELETE FROM t WHERE k = 'kept'").unwrap();
    db.run("ALTER ROLE writer READ ONLY");
    for sql in ["COMMIT", "FETCH c"] {
        assert_eq!(refusal(&mut admin, sql), Some("42501"), "{sql}");
    }
    admin.execute_batch("BEGIN").unwrap();
    db.run("DROP ROLE writer");
    assert_eq!(refusal(&mut admin, "ROLLBACK"), None);
    db.expect("SELECT * FROM t", &["kept"]);
}

#[test]
fn some_admin_always_has_a_password() {
    assert_eq!(
        refusal(&mut Harness::new().session, "CREATE ROLE writer READ WRITE PASSWORD 'x'"),
        Some("55000")
    );
    let mut db = with_roles();
    db.run("DROP ROLE writer; DROP ROLE reader");
    for sql in ["DROP ROLE root", "ALTER ROLE root READ WRITE", "ALTER ROLE root PASSWORD NULL"] {
        assert_eq!(refusal(&mut session(&db, "root", None), sql), Some("55000"), "{sql}");
    }
    let mut db = db.reopen();
    assert!(db.database.has_passwords());
    db.run("DROP ROLE root");
    assert!(!db.database.has_passwords());
}

#[test]
fn no_error_repeats_a_password() {
    for sql in [
        "CREATE ROLE a PASSWORD hunter2",
        "CREATE ROLE a 'hunter2'",
        "ALTER ROLE a PASWORD 'hunter2'",
    ] {
        let error = Harness::new().session.execute_batch(sql).unwrap_err();
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn once_there_is_a_password_every_client_needs_the_right_one() {
    let mut db = Harness::new();
    let port = db.serve().await;
    let connect = async |login: &str| {
        let connected =
            tokio_postgres::connect(&format!("host=127.0.0.1 port={port} {login}"), NoTls).await;
        connected.map(drop).map_err(|error| error.code().map(|code| code.code().to_owned()))
    };
    assert_eq!(connect("user=anyone").await, Ok(()));
    db.run("CREATE ROLE root ADMIN PASSWORD 'pâss word'; CREATE ROLE bare ADMIN");
    assert_eq!(connect("user=root password='pâss word'").await, Ok(()));
    assert_eq!(connect("user=anyone").await, Err(None));
    for login in [
        "user=root password=wrong",
        "user=anyone password='pâss word'",
        "user=bare password='pâss word'",
    ] {
        assert_eq!(connect(login).await, Err(Some("28P01".into())), "{login}");
    }
}

#[test]
fn a_client_names_files_only_under_the_shared_directory() {
    let (db, parent) = (with_roles(), tempfile::tempdir().unwrap());
    let (shared, secret) = (parent.path().join("shared"), parent.path().join("shared-not.csv"));
    fs::create_dir(&shared).unwrap();
    fs::write(&secret, "secret\n").unwrap();
    symlink(&secret, shared.join("link")).unwrap();
    symlink(parent.path(), shared.join("up")).unwrap();
    symlink(parent.path().join("new"), shared.join("broken")).unwrap();

    let mut admin = session(&db, "root", Some(&shared));
    admin.execute_batch("COPY t TO 'out.csv'; COPY t FROM 'out.csv'").unwrap();
    assert_eq!(fs::read_to_string(shared.join("out.csv")).unwrap(), "kept\n");
    assert_eq!(
        refusal(&mut session(&db, "reader", Some(&shared)), "COPY t TO 'out.csv'"),
        Some("42501")
    );
    assert_eq!(refusal(&mut session(&db, "root", None), "COPY t FROM 'out.csv'"), Some("42501"));

    let secret_name = secret.to_str().unwrap();
    for name in [
        secret_name,
        "../shared-not.csv",
        "link",
        "up/shared-not.csv",
        "up/new",
        "broken",
        "none/../../new",
    ] {
        for direction in ["FROM", "TO"] {
            assert_eq!(
                refusal(&mut admin, &format!("COPY t {direction} '{name}'")),
                Some("42501"),
                "{direction} {name}"
            );
        }
    }
    // DataFusion's own ways to a file.
    for sql in [
        format!("SELECT * FROM '{secret_name}'"),
        format!("SELECT * FROM \"{secret_name}\""),
        format!("SELECT * FROM read_csv('{secret_name}')"),
        format!("CREATE EXTERNAL TABLE e STORED AS CSV LOCATION '{secret_name}'"),
        format!("COPY (SELECT 1) TO '{secret_name}' STORED AS CSV"),
        format!("SELECT pg_read_file('{secret_name}')"),
    ] {
        assert!(refusal(&mut admin, &sql).is_some(), "{sql}");
    }
    assert_eq!(fs::read_to_string(&secret).unwrap(), "secret\n");
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 2);
}
