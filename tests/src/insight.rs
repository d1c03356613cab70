//! The system views, against what reads count and what files hold.

use barrow_engine::Kind;
use barrow_sql::{Client, Origin, Value, code};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::{Harness, Setup, seeds};

const DAY: u64 = 86_400;

impl Harness {
    #[track_caller]
    fn numbers(&mut self, sql: &str) -> Vec<i64> {
        let lines = self.query(sql).join(" ");
        lines
            .split_whitespace()
            .map(|word| if word == "NULL" { 0 } else { word.parse().unwrap() })
            .collect()
    }

    #[track_caller]
    fn number(&mut self, sql: &str) -> i64 {
        self.numbers(sql)[0]
    }

    /// The rows that a query returns, and then the tombstones that it counts, by kind.
    fn read(&mut self, sql: &str) -> Vec<i64> {
        let rows = self.query(sql).len() as i64;
        [vec![rows], self.numbers("SELECT tombstones_read FROM system.last_statement")].concat()
    }

    fn shapes(&mut self) -> Vec<String> {
        self.query(
            "SELECT statement FROM system.statement_stats WHERE statement NOT LIKE '%system.%'",
        )
    }
}

fn random_statement(rng: &mut StdRng, has_clustering: bool) -> String {
    let [p, c, v] = [4, 6, 3].map(|values| rng.random_range(0..values));
    let row = if has_clustering { format!("p = {p} AND c = {c}") } else { format!("p = {p}") };
    let stamp = format!("USING TIMESTAMP {}", rng.random_range(0..12));
    let using = format!("{stamp} AND TTL {}", [0, 0, 5, 30][rng.random_range(0..4)]);
    match rng.random_range(0..if has_clustering { 16 } else { 12 }) {
        0..=2 => {
            format!("INSERT INTO t (p, c, v, tags) VALUES ({p}, {c}, 'v{v}', {{{v}}}) {using}")
        }
        3 => format!("INSERT INTO t (p, c, v) VALUES ({p}, {c}, NULL) {using}"),
        4 => format!("UPDATE t {using} SET tags = tags + {{{v}}}, v = 'w' WHERE {row}"),
        5 => format!("DELETE {} FROM t {stamp} WHERE {row}", ["v", "tags", "tags[1]"][v]),
        6 => format!("DELETE FROM t {stamp} WHERE {row}"),
        7 if v == 0 => format!("DELETE FROM t {stamp} WHERE p >= {p} AND p < {c}"),
        8 if v == 0 => "COMPACT".into(),
        7..=9 => "FLUSH".into(),
        10 | 11 => format!("INSERT INTO t (p, c, v) VALUES ({p}, {c}, 'plain') {stamp}"),
        12 => format!("UPDATE t {using} SET s = {} WHERE p = {p}", ["1", "2", "NULL"][v]),
        13 => format!("DELETE FROM t {stamp} WHERE p = {p}"),
        _ => format!("DELETE FROM t {stamp} WHERE p = {p} AND c > {v} AND c <= {c}"),
    }
}

#[track_caller]
fn assert_near(left: i64, right: i64, slack: i64, context: &str) {
    assert!((left - right).abs() <= slack, "{left} is not within {slack} of {right}: {context}");
}

fn check_views_agree(db: &mut Harness, history: &str) {
    let kinds = Kind::ALL.map(|kind| format!("{kind}_tombstones")).join(", ");
    let table = db.numbers(&format!("SELECT live_rows, {kinds} FROM system.table_stats"));
    assert_eq!(table, db.read("SELECT * FROM t"), "{history}");

    let listed = db
        .numbers(&format!("SELECT partition_key, live_rows, {kinds} FROM system.partition_stats"));
    for p in 0..4 {
        let mut read = db.read(&format!("SELECT * FROM t WHERE p = {p}"));
        let stats = listed.chunks(8).find(|row| row[0] == p).map_or(&[0; 7][..], |row| &row[1..]);
        // A read also counts the range of partitions that lies over its own.
        let range = 1 + Kind::Range as usize;
        if history.contains("p >=") && read[range] == stats[range] + 1 {
            read[range] -= 1;
        }
        assert_eq!(stats, read, "partition {p}: {history}");
    }

    assert_eq!(
        db.query("SELECT segment, tombstones, caused_by_null, caused_by_overwrite, purgeable_tombstones
                  FROM system.segments WHERE tombstones > 0 ORDER BY 1"),
        db.query("SELECT segment, count(*), count(*) FILTER (WHERE cause = 'null'),
                    count(*) FILTER (WHERE cause = 'overwrite'), count(*) FILTER (WHERE purgeable_at <= now())
                  FROM system.tombstones WHERE segment IS NOT NULL GROUP BY 1 ORDER BY 1"),
        "{history}"
    );

    let [tombstones, reclaimable, on_disk] = db.numbers(
        "SELECT tombstones, reclaimable_bytes, bytes - unflushed_bytes FROM system.table_stats",
    )[..] else {
        panic!()
    };
    assert_near(on_disk, db.table("t").file_bytes() as i64, 1, history);
    let scheduled = db.numbers(
        "SELECT sum(tombstones), sum(reclaimable_bytes), count(*) FROM system.purge_schedule",
    );
    assert_eq!(scheduled[0], tombstones, "{history}");
    assert_near(scheduled[1], reclaimable, scheduled[2], history);
}

#[test]
fn the_views_agree_with_reads_and_with_each_other() {
    for seed in seeds(12) {
        let (mut rng, mut setup) = (StdRng::seed_from_u64(seed), Setup::new());
        setup.config.engine.block_rows = [1, 3, 4096][rng.random_range(0..3)];
        let (mut db, has_clustering) = (setup.open(), seed % 4 > 0);
        let key =
            if has_clustering { "s int STATIC, PRIMARY KEY (p, c)" } else { "PRIMARY KEY (p)" };
        let mut history = format!(
            "CREATE TABLE t (p int, c int, v text, tags set<int>, {key}) WITH gc_grace_seconds = 20"
        );
        db.run(&history);
        for step in 1..=60 {
            let statement = random_statement(&mut rng, has_clustering);
            db.run(&statement);
            db.advance(1);
            history += &format!(";\n{statement}");
            if step % 15 == 0 {
                check_views_agree(&mut db, &format!("seed {seed}\n{history}"));
            }
        }
        db.advance(100);
        db.run("COMPACT");
        assert_eq!(
            db.query("SELECT tombstones, reclaimable_bytes FROM system.table_stats"),
            ["0 0"],
            "seed {seed}"
        );
    }
}

#[test]
fn one_query_ranks_unflushed_partitions_by_kind_and_by_read_cost() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (p int, c int, PRIMARY KEY (p, c))");
    for first in (0..100_000).step_by(10_000) {
        let last = first + 9999;
        db.run(&format!("INSERT INTO t SELECT value, 0 FROM generate_series({first}, {last})"));
    }
    db.run("INSERT INTO t SELECT 7, value FROM generate_series(1, 500)");
    for c in 1..=30 {
        db.run(&format!("DELETE FROM t WHERE p = 61234 AND c > {c}0 AND c < {c}5"));
        db.run(&format!("DELETE FROM t WHERE p = 99999 AND c = {}", c % 10));
    }
    assert_eq!(db.query("SELECT partitions, segments FROM system.table_stats"), ["100000 0"]);
    let ranked =
        "SELECT partition_key, live_rows, dead_rows, row_tombstones, range_tombstones, read_cost
                  FROM system.partition_stats ORDER BY read_cost DESC LIMIT 3";
    assert_eq!(db.query(ranked), ["7 501 0 0 0 501", "61234 1 0 0 30 31", "99999 0 10 10 0 10"]);
}

/// Rows of about 100 bytes that do not compress.
fn fill(db: &mut Harness, rows: u32, using: &str) {
    let noise = "uuid()::text || uuid()::text || uuid()::text";
    db.run(&format!("INSERT INTO t SELECT value % 3, value, {noise} FROM generate_series(1, {rows}) {using}; FLUSH"));
}

#[test]
fn reclaimable_bytes_foretell_what_a_purge_frees() {
    for (delete, share) in [
        ("DELETE FROM t WHERE p = 0", 33),
        ("DELETE FROM t WHERE c % 2 = 0", 50),
        ("DELETE FROM t WHERE p < 2", 66),
        ("UPDATE t SET v = NULL WHERE c <= 3000", 50),
    ] {
        let mut db = Harness::new();
        db.run("CREATE TABLE t (p int, c int, v text, PRIMARY KEY (p, c))");
        fill(&mut db, 6000, "");
        assert_eq!(db.number("SELECT reclaimable_bytes FROM system.table_stats"), 0);
        db.advance(100 * DAY);
        db.run(&format!("{delete}; FLUSH"));
        let [bytes, reclaimable] =
            db.numbers("SELECT bytes, reclaimable_bytes FROM system.table_stats")[..]
        else {
            panic!()
        };
        assert_near(100 * reclaimable / bytes, share, 3, delete);
        let on_time =
            "SELECT reclaimable_bytes FROM system.purge_schedule WHERE purgeable_at = '2030-04-21'";
        assert_near(db.number(on_time), reclaimable, 1, delete);
        let blockers = db.query("SELECT reason, expected_at FROM system.purge_blockers");
        assert_eq!(blockers, ["grace 2030-04-21 00:00:00+00"], "{delete}");

        db.advance(11 * DAY);
        db.database.engine().maintain().unwrap();
        let after =
            db.numbers("SELECT bytes, reclaimable_bytes, tombstones FROM system.table_stats");
        assert_near(after[0], bytes - reclaimable, bytes / 20, delete);
        assert_eq!(after[1..], [0, 0], "{delete}");
    }
}

#[test]
fn expired_rows_are_reported_like_deleted_ones() {
    let mut db = Harness::new();
    db.run(
        "CREATE TABLE t (p int, c int, v text, PRIMARY KEY (p, c)) WITH default_time_to_live = 60",
    );
    fill(&mut db, 3000, "");
    let stats = "SELECT live_rows, ttl_tombstones, purgeable_tombstones, reclaimable_bytes = bytes FROM system.segments";
    assert_eq!(db.query(stats), ["3000 0 0 f"]);
    db.advance(60);
    assert_eq!(db.query(stats), ["0 3000 0 t"]);
    db.advance(10 * DAY);
    assert_eq!(db.query(stats), ["0 3000 3000 t"]);
}

#[test]
fn statements_keep_no_literal() {
    let table = "CREATE TABLE t (k int PRIMARY KEY, v text, b blob, u uuid, d duration, f double, y boolean, l list<int>, m map<text, int>)";
    for (statement, shape) in [
        ("SELECT v FROM t WHERE k = -7 -- secret", "SELECT v FROM t WHERE k = ?"),
        (
            "SELECT  count(*) /* secret */ FROM public.t WHERE v IS NOT NULL AND k-1>2 LIMIT 5",
            "SELECT count(*) FROM public.t WHERE v IS NOT NULL AND k - ? > ? LIMIT ?",
        ),
        (
            "SELECT 'secret', E'se\\'cret', $$secret$$, $a$!$a$, $$$$, 1e3, 'x'::text",
            "SELECT ?, ?, ?, ?, ?, ?, ?::text",
        ),
        (
            "INSERT INTO t VALUES (1, NULL, 0xcafe, a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11, 1h30m, NaN, true, [1, 2], {'secret': 1})",
            "INSERT INTO t VALUES (?, ?, ?, ?, (?::duration), ?, ?, [...], {...})",
        ),
        (
            "INSERT INTO t (k, v) VALUES (1, 'a'), (2, UNSET), (3, upper('c')) USING TTL 5",
            "INSERT INTO t (k, v) VALUES (?, ?), ... USING TTL ?",
        ),
        (
            "DELETE m['secret'] FROM t WHERE k IN (1, 2::int, -3)",
            "DELETE m[?] FROM t WHERE k IN (...)",
        ),
        (
            "SELECT k FROM t WHERE k IN (SELECT k FROM t WHERE l = ARRAY[1, 2])",
            "SELECT k FROM t WHERE k IN (SELECT k FROM t WHERE l = ARRAY[...])",
        ),
        (
            "BEGIN BATCH DELETE FROM t WHERE k = 1; DELETE FROM t WHERE k = 2; DELETE FROM t WHERE k = 3; APPLY BATCH",
            "BEGIN BATCH DELETE FROM t WHERE k = ?; ... APPLY BATCH",
        ),
        ("SET application_name TO \"secret\"", "SET application_name TO ?"),
        ("CREATE ROLE ann ADMIN PASSWORD 'secret'", "CREATE ROLE ..."),
        ("create user ann with superuser encrypted password = $x$secret$x$", "create user ..."),
        ("ALTER ROLE IF EXISTS 'ann' PASSWORD E'secret'", "ALTER ROLE ..."),
        ("ALTER TABLE t WITH comment = secret", "ALTER TABLE t WITH comment = ?"),
    ] {
        let mut db = Harness::new();
        db.run(table);
        db.run(statement);
        let mut shapes = db.shapes();
        shapes.retain(|shape| shape != table);
        assert_eq!(shapes, [shape]);
    }
}

#[test]
fn statement_statistics_are_bounded_and_keep_the_worst() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, v int); INSERT INTO t VALUES (1, NULL), (2, NULL), (3, NULL)");
    let held = db.session.prepare("SELECT v FROM t WHERE k = $1").unwrap();
    for number in 0..5000 {
        db.run(&format!("SELECT k AS a{number} FROM t WHERE k = 0"));
    }
    db.run(&format!("SELECT k AS \"{}\" FROM t WHERE k = 0", "é".repeat(5000)));
    for _ in 0..3000 {
        db.session.run(&held, &[Value::Int(0)]).unwrap();
    }
    let bounds = db.numbers(
        "SELECT count(*), max(octet_length(statement)), sum(calls) FROM system.statement_stats",
    );
    assert!((1500..=2001).contains(&bounds[0]) && (2040..=2048).contains(&bounds[1]), "{bounds:?}");
    assert_eq!(bounds[2], 2 + 5000 + 1 + 3000 + 1);
    let by = |order: &str| {
        format!(
            "SELECT statement, calls, total_time_ms > 0 FROM system.statement_stats WHERE statement NOT LIKE '(%' ORDER BY {order} DESC LIMIT 1"
        )
    };
    assert_eq!(db.query(&by("tombstones_written")), ["INSERT INTO t VALUES (?, ?), ... 1 t"]);
    assert_eq!(db.query(&by("calls")), ["SELECT v FROM t WHERE k = ? 3000 t"]);
}

#[test]
fn copies_and_cursors_are_counted_too() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, v int) WITH tombstone_warn_threshold = 1");
    let prepared = db.session.prepare("COPY t FROM STDIN CSV").unwrap();
    let mut copy = db.session.start_copy(&prepared).unwrap();
    copy.write(b"1,\n2,\n3,3\n").unwrap();
    db.session.finish_copy(copy).unwrap();
    db.run("COPY t TO STDOUT; BEGIN; DECLARE c CURSOR FOR SELECT v FROM t; FETCH 1 c; FETCH ALL c; COMMIT");
    assert_eq!(
        db.query(
            "SELECT statement, cell_written, cell_read, warnings FROM system.statement_stats
                  WHERE tombstones_written + tombstones_read > 0"
        ),
        [
            "COPY t FROM STDIN CSV 2 0 0",
            "COPY t TO STDOUT 0 2 1",
            "DECLARE c CURSOR FOR SELECT v FROM t 0 2 1"
        ]
    );
}

#[test]
fn only_an_admin_sees_keys() {
    let mut db = Harness::new();
    db.run("CREATE ROLE root ADMIN PASSWORD 'one'; CREATE ROLE writer READ WRITE PASSWORD 'two'");
    db.run("CREATE TABLE t (k text PRIMARY KEY); DELETE FROM t WHERE k = 'secret'; FLUSH");
    let origin = Origin::Network {
        role: db.database.engine().catalog().roles.get("writer").map(|role| role.id),
        files: None,
    };
    let mut writer =
        db.database.session_for(Client { user: "writer".into(), origin, ..Client::default() });
    let mut refused = Vec::new();
    for view in db.query(
        "SELECT table_name FROM information_schema.tables WHERE table_schema = 'system' ORDER BY 1",
    ) {
        match writer
            .execute(&format!("SELECT * FROM system.{view}"), &[])
            .and_then(|mut rows| rows.rows())
        {
            Ok(rows) => {
                assert_eq!(rows.is_empty(), view == "replicas", "{view}");
                assert!(!format!("{rows:?}").contains("secret"), "{view}")
            }
            Err(error) => refused.push((view, error.code)),
        }
    }
    assert_eq!(
        refused,
        ["partition_stats", "tombstones"].map(|view| (view.into(), code::NO_PRIVILEGE))
    );
}

const BLOCKERS: &str = "SELECT segment, reason, blocker, expected_at FROM system.purge_blockers";

#[test]
fn only_older_data_under_the_same_key_is_named_as_a_blocker() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY) WITH gc_grace_seconds = 10 AND purge_deadline_seconds = 1000");
    db.run("DELETE FROM t WHERE k = 2; FLUSH; INSERT INTO t VALUES (1), (3) USING TIMESTAMP 1");
    db.advance(10);
    assert_eq!(db.query(BLOCKERS), [""; 0]);

    db.run("INSERT INTO t VALUES (2) USING TIMESTAMP 1");
    let blocked = "SELECT reason, blocker, expected_at BETWEEN now() AND now() + interval '1000 seconds' FROM system.purge_blockers";
    assert_eq!(db.query(blocked), ["overlap memtable t"]);
    db.run("FLUSH");
    let older = db.query("SELECT segment FROM system.segments WHERE tombstones = 0").remove(0);
    assert_eq!(db.query(blocked), [format!("overlap {older} t")]);
}

#[test]
fn a_permanent_row_blocks_only_the_expired_window_that_hides_part_of_it() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, v int, w int) WITH gc_grace_seconds = 0; INSERT INTO t VALUES (17, 0, 0)");
    for window in 0..30 {
        db.run(&format!("INSERT INTO t (k, v) VALUES ({window}, 1) USING TTL 60; FLUSH"));
    }
    db.advance(60);
    let segments = db.query("SELECT segment FROM system.segments");
    let blocked = db.query("SELECT segment, reason, blocker FROM system.purge_blockers");
    assert_eq!(blocked, [format!("{} overlap {}", segments[17], segments[0])]);
    let worth_keeping =
        db.query("SELECT segment FROM system.segments WHERE reclaimable_bytes < bytes");
    assert_eq!(worth_keeping, segments[..1]);
}

#[test]
fn a_reader_that_holds_purged_rows_is_named() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1), (2); FLUSH");
    let segment = db.query("SELECT segment FROM system.segments").remove(0);
    let mut reader = db.database.session_for(Client { process_id: 77, ..Client::default() });
    let rows = reader.execute("SELECT * FROM t", &[]).unwrap();
    db.run("DELETE FROM t WHERE k = 1; PURGE TABLE t");
    assert_eq!(db.query(BLOCKERS), [format!("{segment} reader session 77 NULL")]);
    drop(rows);
    assert_eq!(db.query(BLOCKERS), [""; 0]);
}
