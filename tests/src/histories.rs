//! Seeded histories of every kind of write to one small table, for tests that need no model
//! because they compare two ways to the same answer.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::harness::{Harness, START, Setup};

pub const COLUMNS: &str = "(k int, c int, s int STATIC, a int, b text, u int, \
    tags set<int>, l list<int>, m map<int, text>, PRIMARY KEY (k, c))";

pub struct History {
    pub random: StdRng,
    /// All that has happened, to print with a failure.
    pub log: String,
}

impl History {
    pub fn new(seed: u64) -> Self {
        Self { random: StdRng::seed_from_u64(seed), log: format!("-- seed {seed}") }
    }

    /// With an empty table `t`.
    pub fn begin(seed: u64) -> (Self, Harness) {
        let mut history = Self::new(seed);
        let mut setup = Setup::new();
        setup.config.engine.block_rows = *history.pick(&[2, 4096]);
        // In the small one, most commits become segments and skip the log.
        setup.config.engine.memtable_bytes = *history.pick(&[32 * 64, 1 << 20]);
        let mut db = setup.open();
        let (order, grace) = (history.pick(&["ASC", "DESC"]), history.pick(&[0, 20, 864_000]));
        let options = format!("CLUSTERING ORDER BY (c {order}) AND gc_grace_seconds = {grace}");
        history.run(&mut db, &format!("CREATE TABLE t {COLUMNS} WITH {options}"));
        (history, db)
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        choices.choose(&mut self.random).unwrap()
    }

    pub fn small(&mut self) -> i32 {
        self.random.random_range(0..4)
    }

    pub fn run(&mut self, db: &mut Harness, sql: &str) {
        self.log += &format!("\n{sql};");
        db.session.execute_batch(sql).unwrap_or_else(|error| panic!("{}\n{error:?}", self.log));
    }

    fn value(&mut self, column: &str) -> String {
        let (x, y) = (self.small(), self.small());
        match column {
            _ if self.random.random_ratio(1, 6) => "NULL".into(),
            "b" => format!("'b{x}'"),
            "tags" => format!("{{{x}, {y}}}"),
            "l" => format!("[{x}, {y}]"),
            "m" => format!("{{{x}: 'm{y}'}}"),
            _ => x.to_string(),
        }
    }

    fn column(&mut self) -> &'static str {
        self.pick::<&str>(&["a", "a", "a", "b", "u", "s", "tags", "l", "m"])
    }

    /// Explicit timestamps collide with each other, and lie on both sides of the default ones.
    fn using(&mut self, takes_ttl: bool) -> String {
        let origin = *self.pick(&[0, 0, START.0 + 100_000_000]);
        let timestamp = format!("TIMESTAMP {}", origin + self.random.random_range(1..6));
        let ttl = format!("TTL {}", self.pick(&[5, 15, 60]));
        match (self.random.random_ratio(1, 3), takes_ttl && self.random.random_ratio(1, 3)) {
            (true, true) => format!("USING {timestamp} AND {ttl}"),
            (true, false) => format!("USING {timestamp}"),
            (false, true) => format!("USING {ttl}"),
            (false, false) => String::new(),
        }
    }

    fn cql_write(&mut self) -> String {
        let (k, c, x, column) = (self.small(), self.small(), self.small(), self.column());
        let (value, key) = (self.value(column), format!("WHERE k = {k} AND c = {c}"));
        let (writing, deleting) = (self.using(true), self.using(false));
        match self.random.random_range(0..20) {
            0..4 => {
                let values = ["a", "b", "tags"].map(|column| self.value(column)).join(", ");
                format!("INSERT INTO t (k, c, a, b, tags) VALUES ({k}, {c}, {values}) {writing}")
            }
            4..6 => format!(
                "INSERT INTO t (k, c, {column}) VALUES ({k}, {c}, {value}), ({x}, {k}, {value}) {writing}"
            ),
            6..11 => format!("UPDATE t {writing} SET {column} = {value} {key}"),
            11 => format!("UPDATE t {writing} SET tags += {{{x}}}, l += [{x}], m[{x}] = 'x' {key}"),
            12 => format!("UPDATE t {writing} SET tags -= {{{x}}}, l -= [{x}], m -= {{{x}}} {key}"),
            13 | 14 => format!("DELETE {column} FROM t {deleting} {key}"),
            15 | 16 => format!("DELETE FROM t {deleting} {key}"),
            17 => format!("DELETE FROM t {deleting} WHERE k = {k} AND c > {x} AND c <= {}", x + c),
            18 => format!("DELETE FROM t {deleting} WHERE k = {k}"),
            _ => format!("DELETE FROM t {deleting} WHERE k >= {k} AND k < {}", k + x),
        }
    }

    pub fn write(&mut self) -> String {
        let (k, c, x) = (self.small(), self.small(), self.small());
        match self.random.random_range(0..40) {
            0..5 => {
                format!("BEGIN BATCH {} APPLY BATCH", [(); 3].map(|()| self.cql_write()).join("; "))
            }
            5 => format!("UPDATE t SET a = {x} WHERE k = {k} AND c = {c} IF a != {c}"),
            6 => format!("UPDATE t SET a = a + 1 WHERE k = {k} AND c = {c}"),
            7 => format!("UPDATE t SET a = {x} WHERE c = {c}"),
            8 => format!("DELETE FROM t WHERE a = {x}"),
            _ => self.cql_write(),
        }
    }

    /// Mostly a write, and at times an event that must change no answer but by expiry.
    pub fn step(&mut self, mut db: Harness) -> Harness {
        let sql = match self.random.random_range(0..40) {
            0..4 => {
                let seconds = *self.pick(&[1, 5, 20]);
                self.log += &format!("\n-- wait {seconds}");
                db.advance(seconds);
                return db;
            }
            4 => {
                self.log += "\n-- reopen";
                return db.reopen();
            }
            5 | 6 => (*self.pick(&["FLUSH", "FLUSH TABLE t"])).into(),
            7 => (*self.pick(&["COMPACT", "COMPACT TABLE t"])).into(),
            _ => self.write(),
        };
        self.run(&mut db, &sql);
        db
    }

    /// A database after so many steps.
    pub fn of(seed: u64, steps: usize) -> (Self, Harness) {
        let (mut history, db) = Self::begin(seed);
        let db = (0..steps).fold(db, |db, _| history.step(db));
        (history, db)
    }
}
