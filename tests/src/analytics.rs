//! The short cuts for large tables, against answers worked out from the same rows in a map.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::{Harness, Setup, seeds};

#[derive(Clone)]
pub struct Event {
    /// Dense, sparse or extreme, by the seed.
    number: Option<i64>,
    label: Option<String>,
    amount: Option<i64>,
}

/// Whether a query takes a row with this amount.
type Wanted = fn(Option<i64>) -> bool;
type Events = BTreeMap<(i64, i64), Event>;

fn text(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or("NULL".into(), ToString::to_string)
}

fn load(db: &mut Harness, table: &str, csv: impl Iterator<Item = String>) {
    let prepared = db.session.prepare(&format!("COPY {table} FROM STDIN CSV NULL 'NULL'")).unwrap();
    let mut copy = db.session.start_copy(&prepared).unwrap();
    csv.for_each(|line| copy.write(line.as_bytes()).unwrap());
    db.session.finish_copy(copy).unwrap();
}

/// A segment, with later deletes and updates in another and in the memtable.
pub fn events(seed: u64) -> (Harness, Events) {
    let (mut setup, mut rng) = (Setup::new(), StdRng::seed_from_u64(seed));
    setup.config.engine.block_rows = 32;
    let mut db = setup.open();
    db.run("CREATE TABLE events (device bigint, seq bigint, number bigint, label text, amount int, PRIMARY KEY (device, seq))");
    let step = [1, 1000, 1 << 40, i64::MAX / 20][seed as usize % 4];
    let mut events = Events::new();
    for key in (0..30).flat_map(|device| (0..60).map(move |seq| (device, seq))) {
        let (number, label) = (
            rng.random_range(-20..=20) * step,
            "é".repeat(rng.random_range(0..12)) + &rng.random_range(0..3).to_string(),
        );
        let mut mostly = || rng.random_ratio(99, 100).then_some(());
        let (number, label) = (mostly().map(|()| number), mostly().map(|()| label));
        events.insert(
            key,
            Event { number, label, amount: mostly().map(|()| rng.random_range(-5000..5000)) },
        );
    }
    let line = |((device, seq), event): (&(i64, i64), &Event)| {
        format!(
            "{device},{seq},{},{},{}\n",
            text(&event.number),
            text(&event.label),
            text(&event.amount)
        )
    };
    load(&mut db, "events", events.iter().map(line));
    for round in 0..200 {
        let key = (rng.random_range(0..30), rng.random_range(0..60));
        let selection = format!("WHERE device = {} AND seq = {}", key.0, key.1);
        match events.get_mut(&key).filter(|_| rng.random()) {
            Some(event) => {
                event.amount = rng.random_ratio(9, 10).then(|| rng.random_range(-9000..9000));
                db.run(&format!("UPDATE events SET amount = {} {selection}", text(&event.amount)));
            }
            None => {
                events.remove(&key);
                db.run(&format!("DELETE FROM events {selection}"));
            }
        }
        db.run(if round % 150 == 0 { "FLUSH" } else { "" });
    }
    (db, events)
}

/// `group count(*) count(amount) sum(amount) max(amount)` for each group, sorted as text.
fn summarize<'a>(rows: impl Iterator<Item = (String, &'a Event)>) -> Vec<String> {
    let mut groups = BTreeMap::<String, Vec<Option<i64>>>::new();
    rows.for_each(|(group, event)| groups.entry(group).or_default().push(event.amount));
    let line = |(group, amounts): (String, Vec<Option<i64>>)| {
        let known = || amounts.iter().flatten().copied();
        format!(
            "{group} {} {} {} {}",
            amounts.len(),
            known().count(),
            text(&known().reduce(|a, b| a + b)),
            text(&known().max())
        )
    };
    sorted(groups.into_iter().map(line).collect())
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

const SUMMARY: &str = "count(*), count(amount), sum(amount), max(amount)";

#[test]
fn grouping_gives_every_group_once() {
    for seed in seeds(4) {
        let (mut db, events) = events(seed);
        let grouped = |db: &mut Harness, column: &str| {
            sorted(db.query(&format!("SELECT {column}, {SUMMARY} FROM events GROUP BY 1")))
        };
        assert_eq!(
            grouped(&mut db, "number"),
            summarize(events.values().map(|event| (text(&event.number), event)))
        );
        assert_eq!(
            grouped(&mut db, "label"),
            summarize(events.values().map(|event| (text(&event.label), event)))
        );
        assert_eq!(
            grouped(&mut db, "(30 - device)::int"),
            summarize(events.iter().map(|(key, event)| ((30 - key.0).to_string(), event)))
        );
        let guarded = "SELECT device, sum(10 / seq) FILTER (WHERE seq > 9) FROM events WHERE device + 0 = 3 GROUP BY device";
        assert_eq!(db.query(guarded), [format!("3 {}", u8::from(events.contains_key(&(3, 10))))]);
    }
}

#[test]
fn grouping_goes_on_past_the_groups_that_it_will_hash() {
    let mut db = Harness::new();
    db.run("CREATE TABLE t (k int PRIMARY KEY, far bigint)");
    load(&mut db, "t", (0..260_000i64).map(|k| format!("{k},{}\n", (k % 125_000) << 32)));
    let sizes = "SELECT n, count(*) FROM (SELECT count(*) AS n FROM t GROUP BY far) AS sizes GROUP BY n ORDER BY n";
    assert_eq!(db.query(sizes), ["2 115000", "3 10000"]);
}

#[test]
fn aggregating_before_a_join_changes_no_total() {
    let (mut db, events) = events(0);
    // Some devices have no tag, some have two, and one tag has no device.
    let tags = [(1, "a"), (2, "a"), (2, "b"), (3, "b"), (4, "b"), (99, "c")];
    db.run("CREATE TABLE tags (id bigint, tag text, PRIMARY KEY (id, tag))");
    load(&mut db, "tags", tags.iter().map(|(id, tag)| format!("{id},{tag}\n")));
    let sql =
        format!("SELECT tag, {SUMMARY} FROM tags JOIN events e ON id = e.device GROUP BY tag");
    assert!(db.query(&format!("EXPLAIN {sql}")).concat().contains("partial_0"));
    let joined = tags.iter().flat_map(|(id, tag)| {
        events.range((*id, 0)..(id + 1, 0)).map(|(_, event)| (tag.to_string(), event))
    });
    assert_eq!(sorted(db.query(&sql)), summarize(joined));
}

#[test]
fn pruning_by_bounds_loses_no_row_and_no_tombstone() {
    for (seed, compact) in seeds(3).flat_map(|seed| [(seed, ""), (seed, "COMPACT")]) {
        let (mut db, events) = events(seed);
        db.run(compact);
        let mut by_amount: Vec<_> =
            events.iter().map(|(key, event)| (event.amount, *key)).collect();
        by_amount.sort_by_key(|(amount, key)| (amount.is_some(), Reverse(*amount), *key));
        let lines = |wanted: Wanted, limit| {
            let rows = by_amount.iter().filter(|(amount, _)| wanted(*amount)).take(limit);
            rows.map(|(amount, (device, seq))| format!("{} {device} {seq}", text(amount)))
                .collect::<Vec<_>>()
        };
        let queries: [(&str, Wanted, usize); 4] = [
            ("true", |_| true, 40),
            ("amount IS NOT NULL", |amount| amount.is_some(), 5),
            (
                "amount >= 4990 OR amount < -4990",
                |amount| amount.is_some_and(|amount| !(-4990..4990).contains(&amount)),
                1000,
            ),
            ("amount IS NULL", |amount| amount.is_none(), 1000),
        ];
        let mut counts = Vec::new();
        for (predicate, wanted, limit) in queries {
            let sql = format!(
                "SELECT amount, device, seq FROM events WHERE {predicate} ORDER BY amount DESC, device, seq LIMIT {limit}"
            );
            assert_eq!(db.query(&sql), lines(wanted, limit), "{sql}");
            counts.push(db.query("SELECT * FROM system.last_statement"));
        }
        assert!(counts.iter().all(|count| *count == counts[0]), "{counts:?}");
    }
}

#[test]
fn single_values_read_the_same_with_no_room_to_cache_their_block() {
    let value = |k: usize| (!k.is_multiple_of(7)).then(|| format!("{k}é").repeat(k * k % 3000));
    for memory_limit_bytes in [1 << 10, 1 << 30] {
        let mut setup = Setup::new();
        setup.config.engine.memory_limit_bytes = memory_limit_bytes;
        let mut db = setup.open();
        db.run("CREATE TABLE t (k text PRIMARY KEY, long text, repeated text, n int)");
        load(
            &mut db,
            "t",
            (0..150).map(|k| {
                format!("{},{},{},{k}\n", 2 * k, text(&value(k)), text(&value(40 + k % 9)))
            }),
        );
        db.run("FLUSH");
        for k in 0..150 {
            let rows = db.query(&format!("SELECT long, repeated, n FROM t WHERE k = '{}'", 2 * k));
            assert!(
                rows == [format!("{} {} {k}", text(&value(k)), text(&value(40 + k % 9)))],
                "{k}"
            );
            assert_eq!(db.query(&format!("SELECT k FROM t WHERE k = '{}'", 2 * k + 1)), [""; 0]);
        }
    }
}
