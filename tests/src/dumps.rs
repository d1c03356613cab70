//! Dumps, out and in.

use barrow_sql::Loaded;

use crate::harness::{Harness, Setup, seeds};
use crate::histories::History;

const TABLE: &str = "CREATE TABLE t (k int, c int, v text, s set<int>, PRIMARY KEY (k, c)) \
    WITH gc_grace_seconds = 100";

/// As `sstabledump` lays it out: a deleted partition, a deleted row, a range and a live row.
const DUMP: &str = r#"[
  {
    "partition" : {
      "key" : [ "1" ],
      "position" : 0,
      "deletion_info" : { "marked_deleted" : "2020-01-01T00:00:00.000005Z", "local_delete_time" : "2020-01-01T00:00:00Z" }
    },
    "rows" : [ ]
  },
  {
    "partition" : { "key" : [ "2" ], "position" : 19 },
    "rows" : [
      {
        "type" : "row", "position" : 37, "clustering" : [ 1 ],
        "deletion_info" : { "marked_deleted" : "2020-01-01T00:00:00.000005Z", "local_delete_time" : "2020-01-01T00:00:00Z" },
        "cells" : [ ]
      },
      { "type" : "range_tombstone_bound", "start" : { "type" : "inclusive", "clustering" : [ 2 ],
          "deletion_info" : { "marked_deleted" : "2020-01-01T00:00:00.000005Z", "local_delete_time" : "2020-01-01T00:00:00Z" } } },
      { "type" : "range_tombstone_bound", "end" : { "type" : "exclusive", "clustering" : [ 5 ],
          "deletion_info" : { "marked_deleted" : "2020-01-01T00:00:00.000005Z", "local_delete_time" : "2020-01-01T00:00:00Z" } } },
      {
        "type" : "row", "position" : 80, "clustering" : [ 5 ],
        "liveness_info" : { "tstamp" : "2020-01-01T00:00:00.000009Z" },
        "cells" : [
          { "name" : "v", "value" : "five" },
          { "name" : "s", "deletion_info" : { "marked_deleted" : "2020-01-01T00:00:00.000008Z", "local_delete_time" : "2020-01-01T00:00:00Z" } },
          { "name" : "s", "path" : [ "7" ], "value" : "" }
        ]
      }
    ]
  }
]"#;

fn dump(db: &Harness, as_lines: bool) -> String {
    let mut out = Vec::new();
    db.database.dump("t", as_lines, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn load(db: &Harness, dumps: &[&str]) -> barrow_sql::Result<Loaded> {
    let files = dumps.iter().zip(1..).map(|(dump, n)| Ok((format!("{n}.json"), dump.as_bytes())));
    db.database.load("t", files)
}

/// An empty `t` like that of `db`, on the same clock.
fn twin(db: &mut Harness) -> Harness {
    let mut twin = Setup { clock: db.setup.clock.clone(), ..Setup::new() }.open();
    for row in db.session.execute("DESCRIBE SCHEMA", &[]).unwrap().rows().unwrap() {
        twin.run(&row[3].to_string());
    }
    twin
}

/// Rows, and the tombstones passed on the way to them.
fn answers(db: &mut Harness) -> Vec<String> {
    let reads = [
        "SELECT *, writetime(a), ttl(a), writetime(s), ttl(s), writetime(tags), ttl(m) FROM t",
        "SELECT b FROM t WHERE k IN (1, 2) AND c >= 1 AND c < 3",
        "SELECT caused_by_delete, caused_by_null, caused_by_overwrite FROM system.table_stats WHERE table_name = 't'",
    ];
    let counts = "SELECT kind, tombstones_read FROM system.last_statement";
    reads.iter().flat_map(|read| [db.query(read), db.query(counts)].concat()).collect()
}

#[test]
fn dump_then_load_changes_no_answer_and_no_count() {
    for seed in seeds(24) {
        let (mut history, mut db) = History::of(seed, 60);
        let (mut twin, text) = (twin(&mut db), dump(&db, seed % 2 == 0));
        let loaded = load(&twin, &[&text]).unwrap_or_else(|error| panic!("{text}\n{error:?}"));
        assert!(loaded.partitions > 0 && loaded.warnings.is_empty(), "{text}");
        assert_eq!(dump(&twin, seed % 2 == 0), text, "{}", history.log);
        assert_eq!(answers(&mut twin), answers(&mut db), "{}", history.log);

        // The tombstones hide the same backdated writes, and the same values expire.
        let rows = "SELECT k.value, c.value, 9, 'old' FROM range(4) k, range(4) c";
        let backdated = format!("INSERT INTO t (k, c, a, b) {rows} USING TIMESTAMP 3");
        history.run(&mut db, &backdated);
        twin.run(&backdated);
        db.advance(10);
        assert_eq!(answers(&mut twin.reopen()), answers(&mut db), "{}", history.log);
    }
}

#[test]
fn every_type_survives_as_a_key_a_value_and_an_element() {
    let values = [
        ("text", "'*'"),
        ("text", "'é\"\\:@'"),
        ("blob", "0x00ff"),
        ("double", "NaN"),
        ("real", "-Infinity"),
        ("decimal", "0.1234567890123456789012345678"),
        ("varint", "-12345678901234567890123"),
        ("timestamp", "'0001-01-01 00:00:00.000001'"),
        ("date", "'9999-12-31'"),
        ("time", "'23:59:59.999999'"),
        ("inet", "'::ffff:1'"),
        ("timeuuid", "50554d6e-29bb-11e5-b345-feff819cdc9f"),
        ("frozen<tuple<text, int, text>>", "('a\\', NULL, '@')"),
        ("frozen<map<text, frozen<list<date>>>>", "{'': [], 'a': ['2024-02-29']}"),
    ];
    for (of, value) in values {
        let mut db = Harness::new();
        db.run(&format!("CREATE TABLE t (k {of}, c {of}, d int, v {of}, m map<{of}, {of}>, PRIMARY KEY (k, c, d))"));
        db.run(&format!("DELETE FROM t WHERE k = {value} AND c = {value}"));
        db.run(&format!(
            "INSERT INTO t VALUES ({value}, {value}, 1, {value}, {{{value}: {value}}})"
        ));
        let (mut twin, text) = (twin(&mut db), dump(&db, false));
        load(&twin, &[&text]).unwrap_or_else(|error| panic!("{text}\n{error:?}"));
        for read in ["SELECT * FROM t", "SELECT kind, clustering FROM system.tombstones ORDER BY 1"]
        {
            assert_eq!(twin.query(read), db.query(read), "{text}");
        }
    }
}

#[test]
fn counters_keep_their_totals() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, n counter); UPDATE t SET n = n + 5 WHERE k = 1");
    let mut twin = twin(&mut db);
    load(&twin, &[&dump(&db, false)]).unwrap();
    twin.expect("UPDATE t SET n = n + 0 WHERE k = 1 RETURNING n", &["5"]);
}

#[test]
fn a_load_keeps_its_views_in_step() {
    let mut db = Harness::new();
    db.run(TABLE);
    db.run("CREATE MATERIALIZED VIEW by_v AS SELECT * FROM t WHERE v IS NOT NULL PRIMARY KEY (v, k, c)");
    db.run("INSERT INTO t (k, c, v) VALUES (1, 1, 'hidden'), (2, 3, 'hidden'), (2, 6, 'six') USING TIMESTAMP 1");
    load(&db, &[DUMP]).unwrap();
    db.expect("SELECT v, s FROM by_v", &["five {7}", "six NULL"]);
}

#[test]
fn grace_starts_again_at_a_load() {
    let mut db = Harness::new();
    db.run(TABLE);
    let loaded = load(&db, &[DUMP]).unwrap();
    assert_eq!((loaded.partitions, loaded.rows, loaded.tombstones), (2, 2, 4));
    let tombstones = "SELECT kind, cause FROM system.tombstones ORDER BY kind";
    let all = ["collection overwrite", "partition delete", "range delete", "row delete"];

    db.advance(99);
    let mut db = db.reopen();
    db.run("COMPACT");
    db.expect(tombstones, &all);
    db.expect("SELECT DISTINCT purgeable_at FROM system.tombstones", &["2030-01-01 00:01:40+00"]);
    // So a file that comes later cannot bring back what they hide.
    db.run("INSERT INTO t (k, c) VALUES (1, 1), (2, 1), (2, 4) USING TIMESTAMP 1");
    db.advance(2);
    db.run("COMPACT");
    db.expect(tombstones, &[]);
    db.expect("SELECT k, c, v, s, writetime(v) FROM t", &["2 5 five {7} 1577836800000009"]);
}

#[test]
fn a_malformed_dump_is_refused_with_its_position_and_loads_nothing() {
    let mut db = Harness::new();
    db.run(TABLE);
    let faults = [
        (r#""key" : [ "2" ]"#, r#""key" : [ "two" ]"#, "line 11, column 19: column \"k\""),
        (
            r#""key" : [ "2" ]"#,
            r#""key" : [ "2", "3" ]"#,
            "line 11, column 19: the partition key has 2 values",
        ),
        (
            r#""clustering" : [ 1 ]"#,
            r#""clustering" : [ ]"#,
            "line 13, column 7: the row has 0 clustering values",
        ),
        (
            r#""clustering" : [ 2 ]"#,
            r#""clustering" : [ 6 ]"#,
            "line 20, column 7: a range tombstone ends before it starts",
        ),
        (r#""end" :"#, r#""start" :"#, "line 20, column 7: a range tombstone has no end"),
        (r#""name" : "v""#, r#""name" : "w""#, "line 22, column 7: column \"w\""),
        (
            r#""value" : "five""#,
            r#""valu" : "five""#,
            "line 22, column 7: column \"v\": \"value\" is missing",
        ),
        (r#""value" : "five""#, r#""value" : five"#, "line 26, column 37: it is not JSON"),
        (r#""path" : [ "7" ], "#, "", "line 22, column 7: column \"s\": it is frozen in only one"),
        (
            "2020-01-01T00:00:00.000009Z",
            "2120-01-01T00:00:00Z",
            "line 22, column 7: timestamp 4733510400000000 is more than three days ahead",
        ),
        (
            "2020-01-01T00:00:00.000009Z",
            "yesterday",
            "line 22, column 7: \"yesterday\" is not a time",
        ),
    ];
    for (good, bad, problem) in faults {
        let error = load(&db, &[DUMP, &DUMP.replace(good, bad)]).err().expect(bad);
        assert!(
            error.message.starts_with(&format!("2.json: {problem}")),
            "{bad}: {}",
            error.message
        );
    }
    for end in 1..DUMP.len() {
        let error = load(&db, &[&DUMP[..end]]).err().expect("a file that is cut short");
        assert!(error.message.starts_with("1.json: line "), "{}", error.message);
    }
    assert_eq!(dump(&db.reopen(), true), "");
}

#[test]
fn an_empty_file_is_pointed_out() {
    let mut db = Harness::new();
    db.run(TABLE);
    let loaded = load(&db, &[DUMP, ""]).unwrap();
    assert_eq!((loaded.rows, loaded.warnings[0].message.as_str()), (2, "2.json is empty"));
}
