//! `DESCRIBE`, and changes to a table while it is written to.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use barrow_sql::{Config, Database, Session, Value};

use crate::harness::{Harness, lines};

const SCHEMA: &str = r#"
    CREATE KEYSPACE "Shop";
    USE "Shop";
    CREATE TYPE zip (code int, "order" text);
    CREATE TYPE address (street text, zip frozen<zip>, lines frozen<list<frozen<zip>>>);
    CREATE TABLE "a ""b""" (
        region ascii, "select" timeuuid, at timestamp, n numeric(6, 2), tier varchar(3) STATIC,
        home address, was frozen<address>, pair tuple<int, inet>, m map<frozen<set<int>>, text>,
        note text NOT NULL DEFAULT 'it''s; ' || 'here', tags text[], "Up" real DEFAULT -1.5,
        PRIMARY KEY ((region, "select"), at, n)
    ) WITH CLUSTERING ORDER BY (at DESC, n ASC) AND gc_grace_seconds = 5 AND undelete = false
        AND default_time_to_live = 60 AND comment = 'it''s' AND tombstone_warn_threshold = off;
    ALTER TABLE "a ""b""" ADD late duration;
    ALTER TABLE "a ""b""" DROP tags;
    CREATE MATERIALIZED VIEW by_note AS SELECT home FROM "a ""b"""
        WHERE note IS NOT NULL AND n BETWEEN 1 AND 2 AND region IN ('eu', 'it''s')
        PRIMARY KEY (note, n, region, "select", at) WITH comment = 'view';
    ALTER TABLE "a ""b""" RENAME n TO "from";
    CREATE TABLE public.hits (page text PRIMARY KEY, n counter);
    CREATE TABLE public.homes (k int PRIMARY KEY, v text);
    CREATE MATERIALIZED VIEW public.a_view AS SELECT * FROM public.homes WHERE v > 'a' PRIMARY KEY (v, k);
    USE public"#;

fn definitions(db: &mut Harness) -> Vec<String> {
    let rows = db.session.execute("DESCRIBE SCHEMA", &[]).unwrap().rows().unwrap();
    rows.iter().map(|row| row[3].to_string()).collect()
}

#[test]
fn what_describe_prints_makes_the_same_schema() {
    let (mut first, mut second) = (Harness::new(), Harness::new());
    first.run(SCHEMA);
    let mut first = first.reopen();
    let described = definitions(&mut first);
    assert_eq!(described.len(), 9);
    second.run(&described.join("\n"));
    assert_eq!(definitions(&mut second), described);

    // What the text left out would be missing from both, so each part is also put to use.
    let insert =
        r#"INSERT INTO "Shop"."a ""b""" (region, "select", at, "from", tier, home) VALUES"#;
    let id = "minTimeuuid(0)";
    second.run(&format!("{insert} ('eu', {id}, 1, 1.5, 'abc', {{zip: {{code: 1}}}}), ('eu', {id}, 2, 3, 'xyz', NULL)"));
    let read =
        r#"SELECT "from", tier, note, "Up", ttl(note), (home.zip).code FROM "Shop"."a ""b""""#;
    second.expect(read, &["3.00 xyz it's; here -1.5 60 NULL", "1.50 xyz it's; here -1.5 60 1"]);
    second.expect(r#"SELECT "from" FROM "Shop".by_note"#, &["1.50"]);
    let too_long = format!("{insert} ('eu', {id}, 1, 1, 'four', NULL)");
    assert_eq!(second.session.execute_batch(&too_long).unwrap_err().code, "22001");
    let options = |db: &Harness| format!("{:?}", db.table("a \"b\"").options());
    assert_eq!(options(&second), options(&first));
}

fn query(session: &mut Session, sql: &str) -> Vec<String> {
    lines(&mut session.execute(sql, &[]).unwrap()).unwrap()
}

#[test]
fn no_write_is_lost_or_refused_while_its_table_is_altered() {
    let mut config = Config::default();
    (config.engine.memtable_bytes, config.engine.block_rows) = (16 << 10, 16);
    config.set("synchronous_commit", "off").unwrap();
    let database = Database::temporary(config).unwrap();
    let mut session = database.session();
    session.execute_batch("CREATE TABLE t (k int, c int, v int, PRIMARY KEY (k, c))").unwrap();

    let is_done = AtomicBool::new(false);
    let write = |k: i64| {
        let mut session = database.session();
        let insert = session.prepare("INSERT INTO t (k, c, v) VALUES ($1, $2, 0)").unwrap();
        let update = session.prepare("UPDATE t SET v = v + 1 WHERE k = $1 AND c = $2").unwrap();
        let select = session.prepare("SELECT v FROM t WHERE k = $1 AND c = $2").unwrap();
        let mut rows = 0;
        while rows == 0 || !is_done.load(Ordering::SeqCst) {
            let key = [k.into(), rows.into()];
            session.run(&insert, &key).unwrap();
            session.run(&update, &key).unwrap();
            assert_eq!(session.run(&select, &key).unwrap().rows().unwrap(), [[Value::Int(1)]]);
            rows += 1;
        }
        rows
    };
    let changes = [
        "DROP MATERIALIZED VIEW IF EXISTS by_v",
        "ALTER TABLE t DROP IF EXISTS extra",
        "ALTER TABLE t ADD extra int DEFAULT 7",
        "CREATE MATERIALIZED VIEW by_v AS SELECT * FROM t WHERE v IS NOT NULL PRIMARY KEY (v, k, c)",
        "ALTER TABLE t WITH comment = 'altered'",
    ];
    let (altered, rows) = thread::scope(|scope| {
        let writers = [0, 1].map(|k| scope.spawn(move || write(k)));
        let altered = (0..6).try_for_each(|_| session.execute_batch(&changes.join(";")));
        is_done.store(true, Ordering::SeqCst);
        (altered, writers.map(|writer| writer.join().unwrap()).iter().sum::<i64>())
    });
    altered.unwrap();
    for table in ["t", "by_v"] {
        let totals =
            query(&mut session, &format!("SELECT count(*), sum(v), sum(extra) FROM {table}"));
        assert_eq!(totals, [format!("{rows} {rows} {}", 7 * rows)], "{table}");
    }
}

#[test]
fn a_reused_name_shows_no_old_data_after_a_power_loss() {
    let changes = [
        ("ALTER TABLE t DROP v; ALTER TABLE t ADD v text", &["1 NULL", "2 NULL"][..]),
        ("DROP TABLE t; CREATE TABLE t (k int PRIMARY KEY, v text)", &[]),
        ("TRUNCATE t", &[]),
    ];
    for (change, rows) in changes {
        let mut db = Harness::new();
        db.run("CREATE TABLE t (k int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'flushed'); FLUSH");
        db.run("INSERT INTO t VALUES (2, 'in the log')");
        db.run(change);
        let mut db = db.setup.after_power_loss(0).open();
        db.expect("SELECT k, v FROM t", rows);
        db.run("COMPACT");
        db.expect("SELECT k, v FROM t", rows);
    }
}
