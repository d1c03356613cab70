//! One history gives the same answers under any settings of the engine.

use rand::Rng;

use crate::harness::{DATA, Harness, Setup, lines, seeds};
use crate::histories::{COLUMNS, History};

const COMBINATIONS: usize = 36;
const STEPS: usize = 120;

#[derive(Debug)]
struct Settings {
    memtable_bytes: usize,
    block_rows: usize,
    /// Half of it is the cache, and an eighth is for sorting.
    memory_limit_bytes: usize,
    query_threads: usize,
    /// With none, there is no background at all.
    compaction_threads: usize,
    tier_segments: usize,
    /// A statement, and after how many steps it is run each time.
    upkeep: (&'static str, usize),
}

impl Settings {
    /// The lists have different lengths or paces, so no two settings vary together.
    fn number(n: usize) -> Self {
        let upkeeps =
            [("FLUSH", STEPS), ("FLUSH", 2), ("FLUSH", 9), ("COMPACT", 5), ("COMPACT", 31)];
        Self {
            memtable_bytes: [64 << 20, 16 << 10, 1 << 10][n % 3],
            block_rows: [4096, 1, 2, 3, 7, 32, 32_768][n % 7],
            memory_limit_bytes: [4 << 30, 64 << 10, 1 << 20][n / 3 % 3],
            query_threads: [1, 2, 3, 8][n % 4],
            compaction_threads: [0, 1, 0, 4][n / 9],
            tier_segments: [4, 2, 8][n / 2 % 3],
            upkeep: upkeeps[n % 5],
        }
    }

    fn open(&self) -> Harness {
        let mut setup = Setup::new();
        let engine = &mut setup.config.engine;
        (engine.memtable_bytes, engine.block_rows) = (self.memtable_bytes, self.block_rows);
        (engine.memory_limit_bytes, engine.query_threads) =
            (self.memory_limit_bytes, self.query_threads);
        engine.background = self.compaction_threads > 0;
        engine.compaction_threads = self.compaction_threads.max(1);
        engine.tier_segments = self.tier_segments;
        setup.open()
    }
}

enum Step {
    Sql(String),
    Wait(u64),
    Reopen,
}

/// With a short grace, nothing is backdated or undone: that would depend on when a purge ran.
fn history(seed: u64, purges: bool) -> Vec<Step> {
    let mut history = History::new(seed);
    let grace = if purges { 3 } else { 864_000 };
    let many = (0..120).map(|n| format!("({}, {}, {}, 'b{}')", n % 9, n / 9, n % 5, n % 7));
    let many = format!("INSERT INTO t (k, c, a, b) VALUES {}", Vec::from_iter(many).join(", "));
    let create = format!(
        "CREATE TABLE t {COLUMNS} WITH gc_grace_seconds = {grace} AND purge_deadline_seconds = 4"
    );
    let mut steps = vec![Step::Sql(create), Step::Sql(many.clone())];
    while steps.len() < STEPS {
        let (k, c) = (history.small(), history.small());
        let sql = match history.random.random_range(0..60) {
            0..6 => {
                steps.push(Step::Wait(*history.pick(&[1, 5, 20])));
                continue;
            }
            6 => {
                steps.push(Step::Reopen);
                continue;
            }
            7 => many.clone(),
            8..10 => format!("UNDELETE FROM t WHERE k = {k}"),
            10..13 => "SELECT *, writetime(a), ttl(b) FROM t".into(),
            13..16 => format!("SELECT * FROM t WHERE k = {k} AND c >= {c} ORDER BY c DESC LIMIT 3"),
            16..19 => format!("SELECT a, m FROM t WHERE k = {k} AND c = {c}"),
            19 => "SELECT b, count(*), sum(a), max(c) FROM t GROUP BY b".into(),
            20 => format!("SELECT k, c, tags FROM t WHERE a > {c}"),
            _ => history.write(),
        };
        if !(purges && (sql.contains("TIMESTAMP") || sql.starts_with("UNDELETE"))) {
            steps.push(Step::Sql(sql));
        }
    }
    steps.push(Step::Sql("SELECT * FROM t".into()));
    steps
}

/// Each statement with its rows, its tag and its tombstones.
fn transcript(steps: &[Step], settings: &Settings, purges: bool) -> Vec<String> {
    let (mut db, mut transcript) = (settings.open(), Vec::new());
    for (number, step) in (1usize..).zip(steps) {
        match step {
            Step::Wait(seconds) => db.advance(*seconds),
            Step::Reopen => db = db.reopen(),
            Step::Sql(sql) => {
                db.advance(1);
                let mut response =
                    db.session.execute(sql, &[]).unwrap_or_else(|it| panic!("{sql}: {it}"));
                let mut rows = lines(&mut response).unwrap();
                if sql.contains("GROUP BY") {
                    rows.sort();
                }
                let (tag, written) = (response.tag(), response.tombstones_written());
                // A purge lowers the count, and may come at any time within its deadline.
                let read = (!purges).then(|| response.tombstones_read());
                transcript.push(format!("{sql:.200}: {tag} {rows:?} {written:?} {read:?}"));
            }
        }
        if number.is_multiple_of(settings.upkeep.1) {
            db.run(settings.upkeep.0);
            db.database.engine().maintain().unwrap();
        }
    }
    assert_eq!(db.setup.problems_in(DATA), [""; 0]);
    transcript
}

#[test]
fn no_row_tag_or_tombstone_count_depends_on_the_settings() {
    for seed in seeds(2) {
        let (steps, purges) = (history(seed, seed % 2 == 1), seed % 2 == 1);
        let usual = transcript(&steps, &Settings::number(0), purges);
        for settings in (1..COMBINATIONS).map(Settings::number) {
            for (found, usual) in transcript(&steps, &settings, purges).iter().zip(&usual) {
                assert_eq!(found, usual, "seed {seed}, {settings:?}");
            }
        }
    }
}
