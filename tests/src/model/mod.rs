//! Random histories, with colliding timestamps, clock jumps, flushes, compactions and reopens,
//! checked against a model: rows, command tags and tombstone counts, on both read paths.

mod statements;
mod truth;
mod undo;

use barrow_engine::{Clock, ServerTime};
use barrow_sql::Response;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use self::statements::{Shape, Writer};
use self::truth::{Answer, Cause, Cell, KINDS, Place, Request, STATIC, Truth};
use self::undo::Since;
use crate::harness::{DATA, Harness, START, Setup, lines, seeds};

const STEPS: usize = 250;
const LONG_GRACE: i64 = 1_000_000;
const SHORT_GRACE: i64 = 4;

/// With a long grace nothing is purged except by the model's leave, so the counts are known.
#[test]
fn rows_and_counts_match_the_model() {
    seeds(40).for_each(|seed| History::run(seed, LONG_GRACE, Undo::Never));
}

/// With a short one, what each compaction purges depends on the files, but no row may change.
#[test]
fn purging_never_changes_a_row() {
    seeds(25).for_each(|seed| History::run(seed, SHORT_GRACE, Undo::Never));
}

#[test]
fn undelete_restores_what_the_statements_it_names_hid() {
    seeds(30).for_each(|seed| History::run(seed, LONG_GRACE, Undo::ByStatement));
}

#[test]
fn undelete_restores_the_best_values_however_writes_are_backdated() {
    seeds(15).for_each(|seed| History::run(seed, LONG_GRACE, Undo::Everything));
}

/// Which `UNDELETE`s a history has. With any, it has a view too, and its clock never steps back.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Undo {
    Never,
    /// Timestamps then rise, and each write has a second of its own.
    ByStatement,
    Everything,
}

struct History {
    undo: Undo,
    rng: StdRng,
    shape: Shape,
    truth: Truth,
    grace: i64,
    /// In seconds from the start.
    now: i64,
    latest: i64,
    /// Timestamps are drawn from just above this.
    floor: i64,
    /// Queries that were begun and are read later.
    open: Vec<(Response, Expected)>,
    /// Asking again finds the hints and windows that the first time left.
    favourites: Vec<(String, Vec<String>, Request)>,
    log: Log,
}

struct Expected {
    sql: String,
    rows: Vec<String>,
    /// The warning's message and detail.
    warning: Option<(String, String)>,
}

/// Prints the history if the test fails.
struct Log(Vec<String>);

impl Drop for Log {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0.join(";\n"));
        }
    }
}

impl History {
    fn run(seed: u64, grace: i64, undo: Undo) {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut setup = Setup::new();
        let engine = &mut setup.config.engine;
        engine.block_rows = *[1, 2, 3, 5, 8, 32, 4096].choose(&mut rng).unwrap();
        // Small enough, at times, that a commit becomes a segment of its own.
        engine.memtable_bytes = *[1 << 10, 4 << 10, 1 << 20, 1 << 20].choose(&mut rng).unwrap();
        engine.memory_limit_bytes =
            *[64 << 10, 1 << 30, 1 << 30, 1 << 30].choose(&mut rng).unwrap();
        let log =
            Log(vec![format!("-- seed {seed}, grace {grace}, {} rows a block", engine.block_rows)]);
        setup.config.set("tombstone_warn_threshold", "0").unwrap();
        let shape = Shape::random(&mut rng);
        let truth = Truth { has_clustering: shape.has_clustering(), ..Truth::default() };
        let mut history = Self {
            undo,
            rng,
            shape,
            truth,
            grace,
            now: 0,
            latest: 0,
            floor: 1,
            open: Vec::new(),
            favourites: Vec::new(),
            log,
        };

        let mut db = setup.open();
        history.execute(&mut db, &history.shape.create_table());
        history.execute(&mut db, &format!("ALTER TABLE t WITH gc_grace_seconds = {grace}"));
        if let Some(view) =
            history.shape.create_view().filter(|_| undo != Undo::Never || grace == SHORT_GRACE)
        {
            history.execute(&mut db, &view);
        }
        for step in 1..=STEPS {
            db = history.step(db);
            // That also holds the view against the table.
            if step % 50 == 0 {
                assert_eq!(db.setup.problems_in(DATA), [""; 0]);
            }
        }
        history.read_open_queries();
    }

    fn execute(&mut self, db: &mut Harness, sql: &str) -> Response {
        self.log.0.push(sql.into());
        db.session.execute(sql, &[]).unwrap()
    }

    fn set_clock(&mut self, db: &Harness, now: i64) {
        (self.now, self.latest) = (now, self.latest.max(now));
        db.setup.clock.set(ServerTime(START.0 + now * 1_000_000));
        self.log.0.push(format!("-- the clock is {}", db.setup.clock.now().0));
    }

    fn step(&mut self, mut db: Harness) -> Harness {
        match self.rng.random_range(0..100) {
            0..45 => self.write(&mut db),
            45..55 if self.undo != Undo::Never => self.undelete(&mut db),
            45..80 => self.query(&mut db),
            80..86 => {
                let may_step_back = self.grace == LONG_GRACE && self.undo == Undo::Never;
                let jump = self.rng.random_range(if may_step_back { -2 } else { 0 }..5);
                self.set_clock(&db, self.now + jump);
            }
            86..92 => drop(self.execute(&mut db, "FLUSH")),
            92..97 => self.compact(&mut db),
            97 if self.grace == LONG_GRACE && self.rng.random_ratio(1, 5) => {
                self.execute(&mut db, "PURGE TABLE t");
                self.truth.purge(self.now);
            }
            97 if self.grace == LONG_GRACE && self.rng.random() => {
                self.set_clock(&db, self.latest);
                self.execute(&mut db, "ALTER TABLE t WITH gc_grace_seconds = 0");
                self.execute(&mut db, "COMPACT");
                self.execute(
                    &mut db,
                    &format!("ALTER TABLE t WITH gc_grace_seconds = {LONG_GRACE}"),
                );
                self.truth.purge(self.now);
                // Nothing is undone from the very microsecond of a delete that was purged.
                self.set_clock(&db, self.now + 1);
            }
            98 => {
                self.read_open_queries();
                self.log.0.push("-- reopen".into());
                return if self.rng.random() {
                    db.reopen()
                } else {
                    db.setup.after_power_loss(self.rng.random()).open()
                };
            }
            _ => self.read_open_queries(),
        }
        db
    }

    fn compact(&mut self, db: &mut Harness) {
        // A write below a tombstone that has been purged is a new write, which the model would hide.
        let purgeable = self.truth.max_purgeable(self.now - self.grace);
        self.floor = self.floor.max(purgeable.map_or(0, |timestamp| timestamp + 2));
        let (engine, table) = (db.database.engine(), db.table("t"));
        let mut segments = table.segments();
        segments.retain(|_| self.rng.random_ratio(2, 3));
        self.log.0.push(format!(
            "-- compact {segments:?} of {:?}, then maintain at times",
            table.segments()
        ));
        engine.compact_segments(&table, &segments).unwrap();
        if self.rng.random_ratio(1, 4) {
            engine.maintain().unwrap();
        }
    }

    fn write(&mut self, db: &mut Harness) {
        self.floor += self.rng.random_range(0..2);
        let mut timestamp = self.floor + self.rng.random_range(0..8);
        let (mut ttl, choice) =
            (*[0, 0, 0, 2, 3, 9].choose(&mut self.rng).unwrap(), self.rng.random_range(0..20));
        if self.undo == Undo::ByStatement {
            self.set_clock(db, self.now + 1);
            (timestamp, ttl) = (2 * self.now, ttl * ttl);
        }
        let values = (self.undo == Undo::ByStatement).then(|| self.truth.live_values(self.now));
        let before = self.truth.visible_keys(self.now);
        let mut writer = Writer {
            shape: &self.shape,
            truth: &mut self.truth,
            rng: &mut self.rng,
            timestamp,
            now: self.now,
            ttl,
            cause: Cause::Delete,
        };
        let sql = match choice {
            0..8 => writer.insert(),
            8..12 => writer.update(),
            12..14 => writer.delete_cells(),
            14..17 => writer.delete_rows(),
            _ => writer.delete_span(),
        };
        self.truth.note_hidden(values.unwrap_or_default(), self.now);
        let response = self.execute(db, &sql);
        if response.command() == "DELETE" {
            let after = self.truth.visible_keys(self.now);
            let hidden = before.iter().filter(|key| !after.contains(key)).count();
            assert_eq!(response.row_count(), Some(hidden as u64));
        }
    }

    fn undelete(&mut self, db: &mut Harness) {
        let (clause, stretches) = self.shape.key_range(&mut self.rng);
        let second = self.now - self.rng.random_range(0..40);
        let (since, text) = match self.undo {
            Undo::Everything => (Since::Ever, " SINCE '2000-01-01'".into()),
            _ if self.rng.random_ratio(2, 3) => (Since::Latest, String::new()),
            _ => (Since::Second(second), format!(" SINCE {}", START.0 / 1000 + second * 1000)),
        };
        let sql = format!("UNDELETE FROM t{clause}{text}");
        let rows = self.truth.undelete(&stretches, since, self.now);
        let preview = lines(&mut self.execute(db, &format!("EXPLAIN {sql}"))).unwrap();
        assert!(preview.contains(&format!("Rows affected: {rows}")), "{rows} in {preview:?}");
        assert_eq!(self.execute(db, &sql).row_count(), Some(rows as u64));
    }

    fn query(&mut self, db: &mut Harness) {
        if self.favourites.len() < 3 {
            self.favourites.push(self.shape.query(&mut self.rng));
        }
        let (sql, items, request) = match self.rng.random() {
            true => self.favourites.choose(&mut self.rng).unwrap().clone(),
            false => self.shape.query(&mut self.rng),
        };
        let answer = self.truth.answer(&request, self.now);
        let rows =
            answer.rows.iter().map(|(key, cells)| self.row_text(&items, key, cells)).collect();
        let mut expected = Expected { rows, warning: warning(&answer), sql };
        let path = self.rng.random_range(0..8);
        if path == 0 && request.limit.is_none() && !request.reversed {
            // An aggregate splits the scan among threads.
            let counted: Vec<_> = request
                .columns_read
                .iter()
                .map(|column| format!("count({column}) * 0"))
                .chain(["count(*)".into()])
                .collect();
            expected.sql = format!(
                "SELECT {} FROM {}",
                counted.join(" + "),
                expected.sql.split_once(" FROM ").unwrap().1
            );
            expected.rows = vec![answer.rows.len().to_string()];
        }
        db.session.set("enable_direct_path", if path == 1 { "off" } else { "on" }).unwrap();
        let response = self.execute(db, &expected.sql);
        self.open.push((response, expected));
        if self.rng.random_ratio(9, 10) {
            let (response, expected) = self.open.pop().unwrap();
            self.check(response, &expected);
        }
    }

    fn read_open_queries(&mut self) {
        for (response, expected) in std::mem::take(&mut self.open) {
            self.check(response, &expected);
        }
    }

    fn check(&self, mut response: Response, expected: &Expected) {
        assert_eq!(lines(&mut response).unwrap(), expected.rows, "{}", expected.sql);
        if self.grace == LONG_GRACE {
            let warning = response
                .notices()
                .first()
                .map(|warning| (warning.message.clone(), warning.detail.clone().unwrap()));
            assert_eq!(warning, expected.warning, "{}", expected.sql);
        }
    }

    fn row_text(&self, items: &[String], key: &Place, cells: &[Cell]) -> String {
        let item_text = |item: &String| {
            let (function, column) =
                item.trim_end_matches(')').split_once('(').unwrap_or(("", item));
            if let Some(part) = ["p", "c", "d"].iter().position(|name| *name == column) {
                return (part == 0 || key[1] != STATIC)
                    .then(|| self.shape.key_text(part, key[part]));
            }
            let cells: Vec<&Cell> = cells.iter().filter(|cell| cell.column == column).collect();
            let first = cells.first()?;
            let joined = |text: fn(&&Cell) -> String, separator| {
                format!("{{{}}}", cells.iter().map(text).collect::<Vec<_>>().join(separator))
            };
            Some(match (function, column) {
                ("writetime", _) => first.timestamp.to_string(),
                ("ttl", _) => (first.ends_at? - self.now).to_string(),
                (_, "b") => format!("text number {}", first.value?),
                (_, "m") => joined(
                    |cell| format!("\"{}\": {}", cell.element.unwrap(), cell.value.unwrap()),
                    ", ",
                ),
                (_, "tags") => joined(|cell| cell.element.unwrap().to_string(), ","),
                _ => first.value?.to_string(),
            })
        };
        items
            .iter()
            .map(|item| item_text(item).unwrap_or("NULL".into()))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

fn warning(answer: &Answer) -> Option<(String, String)> {
    let total: u64 = answer.counts.values().sum();
    let message = format!(
        "Read {} live rows and {total} tombstones in public.t (see tombstone_warn_threshold)",
        answer.live_rows
    );
    let by_kind =
        KINDS.map(|kind| format!("{kind} {}", answer.counts.get(kind).unwrap_or(&0))).join(", ");
    let worst = answer.by_partition.iter().rev().max_by_key(|(_, count)| **count);
    let worst =
        worst.map(|(partition, count)| format!(" Worst partition: ({partition}), with {count}."));
    (total > 0)
        .then(|| (message, format!("Tombstones by kind: {by_kind}.{}", worst.unwrap_or_default())))
}
