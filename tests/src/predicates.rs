//! A write touches exactly the rows that a query with the same predicate selects.

use rand::Rng;

use crate::harness::{Harness, seeds};
use crate::histories::History;

fn condition(history: &mut History) -> String {
    let (x, y) = (history.small(), history.small());
    let column = history.pick(&["k", "c", "a", "a", "s"]);
    let operator = history.pick(&["=", "=", "<", ">=", "<>"]);
    match history.random.random_range(0..20) {
        0 => format!("{column} IN ({x}, {y}, NULL)"),
        1 => format!("{column} IS NULL"),
        2 => format!("{column} {operator} NULL"),
        3 => format!("b {operator} 'b{x}'"),
        4 => format!("tags CONTAINS {x}"),
        5 => format!("(k, c) {operator} ({x}, {y})"),
        6 => {
            format!("{column} {} (SELECT a FROM t WHERE k = {x})", history.pick(&["IN", "NOT IN"]))
        }
        7 => "EXISTS (SELECT 1 FROM t other WHERE other.a = t.c)".into(),
        8 => format!("{column} {operator} (SELECT max(a) FROM t)"),
        9 => format!("{column} + c {operator} {x}"),
        10 => format!("{x}.5 {operator} {column}"),
        11 => (*history.pick(&["true", "false"])).into(),
        _ => format!("{column} {operator} {x}"),
    }
}

fn predicate(history: &mut History) -> String {
    let [first, second] = [(); 2].map(|()| condition(history));
    match history.random.random_range(0..8) {
        0 | 1 => first,
        2 => format!("{first} OR {second}"),
        3 => format!("NOT ({first} AND {second})"),
        4 => format!("{first} AND {second}"),
        5 => format!("k IN (0, 2) AND {first} AND {second}"),
        _ => format!("k = {} AND {first}", history.small()),
    }
}

/// Leaves out the row of a partition that has only statics, which comes when its last row goes.
fn keys(db: &mut Harness, predicate: &str) -> Vec<String> {
    let mut keys = db.query(&format!("SELECT k, c FROM t WHERE {predicate}"));
    keys.retain(|key| !key.ends_with("NULL"));
    keys.sort();
    keys
}

/// A history whose explicit timestamps all lie in the past, so that a delete by key wins.
fn filled(seed: u64) -> (History, Harness) {
    let (history, db) = History::of(seed, 30);
    db.advance(200);
    (history, db)
}

fn refill(history: &mut History, db: &mut Harness) {
    let rows = [(); 8].map(|()| {
        let [k, c, a, b] = [(); 4].map(|()| history.small());
        format!("({k}, {c}, {a}, 'b{b}')")
    });
    history.run(db, &format!("INSERT INTO t (k, c, a, b) VALUES {}", rows.join(", ")));
}

#[test]
fn a_delete_takes_the_selected_rows_and_no_others() {
    let mut deleted = 0;
    for seed in seeds(10) {
        let (mut history, mut db) = filled(seed);
        for _ in 0..8 {
            refill(&mut history, &mut db);
            let predicate = predicate(&mut history);
            let (selected, mut others) = (keys(&mut db, &predicate), keys(&mut db, "true"));
            others.retain(|key| !selected.contains(key));
            history.run(&mut db, &format!("DELETE FROM t WHERE {predicate}"));
            assert_eq!(keys(&mut db, "true"), others, "{}", history.log);
            deleted += selected.len();
        }
    }
    assert!(deleted > 100);
}

#[test]
fn an_update_changes_the_selected_rows_and_no_others() {
    let mut updated = 0;
    for seed in seeds(10) {
        let (mut history, mut db) = filled(seed);
        for mark in 10..18 {
            refill(&mut history, &mut db);
            let predicate = predicate(&mut history);
            let (selected, before) = (keys(&mut db, &predicate), keys(&mut db, "true"));
            let value = history.pick(&["", " + 0 * k"]);
            history.run(&mut db, &format!("UPDATE t SET u = {mark}{value} WHERE {predicate}"));
            let mut marked = keys(&mut db, &format!("u = {mark}"));
            // By whole keys alone it is an upsert.
            if predicate.contains("c = ")
                || predicate.contains("c IN (")
                || predicate.contains("c) = ")
            {
                marked.retain(|key| before.contains(key));
            }
            assert_eq!(marked, selected, "{}", history.log);
            updated += selected.len();
        }
    }
    assert!(updated > 100);
}

#[test]
fn a_filtered_write_counts_the_tombstones_that_its_query_would() {
    let counts = "SELECT kind, tombstones_read FROM system.last_statement";
    for seed in seeds(10) {
        let (history, mut db) = History::of(seed, 60);
        let predicate = format!("k = {} AND a > 1 AND b <> 'b0'", seed % 4);
        db.query(&format!("SELECT k, c FROM t WHERE {predicate}"));
        let expected = db.query(counts);
        db.run(&format!("DELETE FROM t WHERE {predicate}"));
        assert_eq!(db.query(counts), expected, "{}", history.log);
    }
}

#[test]
fn a_sparse_predicate_finds_its_rows_among_stored_changed_and_deleted_ones() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int, c int, v int, PRIMARY KEY (k, c))");
    for half in 0..2 {
        db.run(&format!(
            "INSERT INTO t SELECT value / 50, value, value FROM range({half}, 400, 2); FLUSH"
        ));
    }
    db.run("DELETE FROM t WHERE c % 3 = 0; UPDATE t SET v = -v WHERE c % 7 = 0");
    let value = |c: i32| if c % 7 == 0 { -c } else { c };
    let rows = (0..400).filter(|c| c % 3 != 0 && c % 11 == 0);
    let rows = Vec::from_iter(rows.map(|c| format!("{} {c} {}", c / 50, value(c))));
    assert_eq!(db.query("DELETE FROM t WHERE v % 11 = 0 RETURNING *"), rows);
    let rows = Vec::from_iter(
        (0..400).filter(|c| c % 3 != 0 && c % 11 != 0 && c % 13 == 0).map(|c| value(c).to_string()),
    );
    assert_eq!(db.query("SELECT v FROM t WHERE c % 13 = 0"), rows);
}
