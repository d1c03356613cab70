//! A materialized view always equals a fresh computation from its base.

use rand::Rng;

use crate::harness::{Harness, seeds};
use crate::histories::History;

/// Every read begins with these.
const KEYS: &str = "k, c, a";

struct View {
    name: &'static str,
    definition: &'static str,
    read: &'static str,
    /// Its key for a row's `k`, `c` and `a`, negated where it descends, if it has that row.
    place: fn(i32, i32, Option<i32>) -> Option<[i32; 3]>,
}

const VIEWS: [View; 3] = [
    View {
        name: "by_value",
        definition: "SELECT b, tags, l, m FROM t WHERE a IS NOT NULL PRIMARY KEY (a, k, c) \
            WITH CLUSTERING ORDER BY (k ASC, c ASC) AND gc_grace_seconds = 0",
        read: "b, tags, l, m, writetime(b), ttl(b), ttl(tags)",
        place: |k, c, a| Some([a?, k, c]),
    },
    // Columns that it does not select can be all that keeps a row in it.
    View {
        name: "turned",
        definition: "SELECT a, tags FROM t PRIMARY KEY (c, k) WITH CLUSTERING ORDER BY (k DESC)",
        read: "tags, writetime(a), ttl(a)",
        place: |k, c, _| Some([c, -k, 0]),
    },
    View {
        name: "filtered",
        definition: "SELECT u FROM t WHERE a IN (1, 2) AND c < 3 PRIMARY KEY ((k, a), c) \
            WITH CLUSTERING ORDER BY (c DESC)",
        read: "u",
        place: |k, c, a| a.filter(|a| (1..=2).contains(a) && c < 3).map(|a| [k, a, -c]),
    },
];

impl View {
    fn create(&self, history: &mut History, db: &mut Harness) {
        let Self { name, definition, .. } = self;
        history.run(db, &format!("DROP MATERIALIZED VIEW IF EXISTS {name}"));
        history.run(db, &format!("CREATE MATERIALIZED VIEW {name} AS {definition}"));
    }

    /// Returns how many rows it has.
    fn check(&self, history: &History, db: &mut Harness) -> usize {
        let mut read = |table| db.query(&format!("SELECT {KEYS}, {} FROM {table}", self.read));
        let placed = |row: String| {
            let mut keys = row.split(' ').map(|value| value.parse().ok());
            let place = (self.place)(keys.next()??, keys.next()??, keys.next()?)?;
            Some((place, row))
        };
        let mut expected: Vec<_> = read("t").into_iter().filter_map(placed).collect();
        expected.sort();
        let expected: Vec<_> = expected.into_iter().map(|(_, row)| row).collect();
        assert!(
            read(self.name) == expected,
            "{}\n{}: {:#?}, not {expected:#?}",
            history.log,
            self.name,
            read(self.name)
        );
        expected.len()
    }
}

fn with_views(seed: u64) -> (History, Harness) {
    let (mut history, mut db) = History::begin(seed);
    VIEWS.iter().for_each(|view| view.create(&mut history, &mut db));
    (history, db)
}

#[test]
fn a_view_equals_its_base_after_every_step() {
    let (mut rows, mut causes) = (0, Vec::new());
    for seed in seeds(12) {
        let (mut history, mut db) = with_views(seed);
        for _ in 0..120 {
            db = history.step(db);
            if history.random.random_ratio(1, 30) {
                history.pick(&VIEWS).create(&mut history, &mut db);
            }
            rows += VIEWS.iter().map(|view| view.check(&history, &mut db)).sum::<usize>();
        }
        causes.extend(
            db.query("SELECT DISTINCT cause FROM system.tombstones WHERE table_name <> 't'"),
        );
    }
    causes.dedup();
    assert_eq!(causes, ["view"]);
    assert!(rows > 1000);
}

#[test]
fn a_power_loss_never_parts_a_view_from_its_base() {
    for seed in seeds(12) {
        let (mut history, mut db) = with_views(seed);
        for round in 0..8 {
            let sync = history.pick(&["on", "off"]);
            history.run(&mut db, &format!("SET synchronous_commit = {sync}"));
            db.setup.fs.cut_power_after(history.random.random_range(0..150));
            for _ in 0..200 {
                let sql = match history.random.random_range(0..12) {
                    0 => format!("FLUSH TABLE {}", history.pick(&["t", "by_value", "turned"])),
                    1 => "COMPACT".into(),
                    _ => history.write(),
                };
                history.log += &format!("\n{sql};");
                if let Err(error) = db.session.execute_batch(&sql) {
                    assert_eq!(error.code, "58030", "{}\n{error:?}", history.log);
                    break;
                }
            }
            history.log += "\n-- power loss";
            db = db.setup.after_power_loss(100 * seed + round).open();
            db.advance(3);
            VIEWS.iter().for_each(|view| _ = view.check(&history, &mut db));
        }
    }
}

#[test]
fn a_view_changes_when_a_transaction_commits() {
    for seed in seeds(6) {
        let (mut history, mut db) = with_views(seed);
        for _ in 0..20 {
            history.run(&mut db, "BEGIN");
            for _ in 0..=history.small() {
                let write = history.write();
                history.run(&mut db, &write);
                VIEWS.iter().for_each(|view| _ = view.check(&history, &mut db));
            }
            let end = history.pick(&["COMMIT", "COMMIT", "ROLLBACK"]);
            history.run(&mut db, end);
            VIEWS.iter().for_each(|view| _ = view.check(&history, &mut db));
        }
    }
}
