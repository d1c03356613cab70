//! A seeded history that does each thing that touches the disk, one commit or job at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use barrow_sql::arrow::array::{
    ArrayRef, Int32Array, RecordBatch, RecordBatchIterator, StringArray,
};
use barrow_sql::{Database, Result};

use crate::harness::{DATA, Harness, Setup, lines};
use crate::histories::{COLUMNS, History};

#[derive(Clone, Debug)]
pub enum Step {
    /// Closes the database first, if it is open.
    Open,
    Sql(String),
    /// Rows from this key on, as text and as Arrow columns. With little memory they spill.
    Copy(i32),
    Append(i32),
    /// What the background does once so many seconds have passed.
    Idle(u64),
    Backup(&'static str),
    Restore {
        from: &'static str,
        to: &'static str,
    },
}

/// `*` stands for a few random writes to `t`.
const SCRIPT: &str = "
    CREATE TABLE kept (k int, c int, v text, PRIMARY KEY (k, c))
    CREATE TABLE bulk (k int PRIMARY KEY, v text) WITH gc_grace_seconds = 0 AND purge_deadline_seconds = 60
    CREATE TABLE quiet (k int PRIMARY KEY)
    INSERT INTO quiet VALUES (1)
    INSERT INTO kept VALUES (1, 1, 'a'), (1, 2, 'b'), (2, 1, 'c'), (3, 1, 'd')
    *
    FLUSH TABLE kept
    DELETE FROM kept WHERE k = 1 AND c <= 2
    CREATE MATERIALIZED VIEW by_a AS SELECT * FROM t2 WHERE a IS NOT NULL AND k IS NOT NULL PRIMARY KEY (a, k)
    BEGIN; INSERT INTO t2 VALUES (1, 1), (3, 2); INSERT INTO quiet VALUES (2); DELETE FROM kept WHERE k = 2; COMMIT
    COPY
    *
    COMPACT TABLE kept
    BACKUP
    UNDELETE FROM kept WHERE k = 1
    DELETE FROM bulk WHERE k > 2
    BEGIN; INSERT INTO bulk VALUES (20, 'LONG'); INSERT INTO kept VALUES (4, 1, 'LONG'); DELETE FROM t2 WHERE k = 1; COMMIT
    INSERT INTO bulk VALUES (21, 'LONG'), (22, 'LONG'), (23, 'LONG')
    UPDATE kept SET v = 'LONG' WHERE k = 4 AND c = 2
    OPEN
    APPEND
    FLUSH
    DELETE FROM bulk WHERE k >= 1
    *
    IDLE
    ALTER TABLE kept ADD extra int DEFAULT 7
    ALTER TABLE t DROP u
    ALTER TABLE t ADD u int
    DELETE FROM kept WHERE k = 4
    PURGE TABLE kept
    CREATE KEYSPACE other
    CREATE TYPE other.point (x int, y int)
    CREATE ROLE reader
    TRUNCATE t2
    INSERT INTO t2 VALUES (5, 5)
    *
    BACKUP
    DROP TABLE quiet
    CREATE TABLE quiet (k int PRIMARY KEY)
    INSERT INTO quiet VALUES (3)
    RESTORE
    ALTER TABLE t WITH gc_grace_seconds = 0
    COMPACT
    DROP MATERIALIZED VIEW by_a
    *
    IDLE
    OPEN";

const BULK_ROWS: i32 = 12;

fn long_text(number: i32) -> String {
    format!("{number:05} ").repeat(700)
}

/// A database and the steps that it goes through.
pub fn story(seed: u64) -> (Progress, Vec<Step>) {
    let (mut history, mut setup) = (History::new(seed), Setup::new());
    let engine = &mut setup.config.engine;
    // In the smaller, loads spill and larger commits become segments. In the other, the log grows.
    engine.memory_limit_bytes = [256 << 10, 16 << 20][seed as usize % 2];
    engine.reserve_bytes = [0, 32 << 10][seed as usize % 2];
    (engine.block_rows, engine.tier_segments) = (*history.pick(&[2, 4096]), 2);

    let (mut backups, sql) = (["/backups/one", "/backups/two"].into_iter(), Step::Sql);
    let mut steps = vec![
        Step::Open,
        sql(format!("CREATE TABLE t {COLUMNS} WITH gc_grace_seconds = 20")),
        sql("CREATE TABLE t2 (k int PRIMARY KEY, a int)".into()),
        sql("INSERT INTO t2 VALUES (1, 3), (2, 2)".into()),
    ];
    for line in SCRIPT.trim().lines().map(str::trim) {
        match line {
            "*" => steps.extend([(); 4].map(|()| sql(history.write()))),
            "OPEN" => steps.push(Step::Open),
            "COPY" => steps.push(Step::Copy(0)),
            "APPEND" => steps.push(Step::Append(30)),
            "IDLE" => steps.push(Step::Idle(4000)),
            "BACKUP" => steps.extend(backups.next().map(Step::Backup)),
            "RESTORE" => steps.push(Step::Restore { from: "/backups/one", to: "/restored" }),
            _ => steps.push(sql(line.replace("LONG", &long_text(0)))),
        }
    }
    (Progress { setup, db: None }, steps)
}

impl Step {
    /// How far the clock moves before it.
    pub fn seconds(&self) -> u64 {
        if let Self::Idle(seconds) = self { *seconds } else { 1 }
    }

    /// The copy that it makes.
    pub fn target(&self) -> Option<&'static str> {
        match self {
            Self::Backup(to) | Self::Restore { to, .. } => Some(to),
            _ => None,
        }
    }

    pub fn name(&self) -> String {
        format!("{self:?}").chars().take(120).collect()
    }
}

/// Where a story has got to.
pub struct Progress {
    pub setup: Setup,
    pub db: Option<Harness>,
}

impl Progress {
    pub fn take(&mut self, step: &Step) -> Result<()> {
        let Some(db) = self.db.as_mut().filter(|_| !matches!(step, Step::Open)) else {
            self.db = None;
            return self.setup.try_open().map(|db| self.db = Some(db));
        };
        let (session, keys) = (&mut db.session, |first: i32| (first..first + BULK_ROWS).rev());
        match step {
            Step::Open => Ok(()),
            Step::Sql(sql) => {
                session.execute_batch(sql).inspect_err(|_| drop(session.execute_batch("ROLLBACK")))
            }
            Step::Copy(first) => {
                let prepared = session.prepare("COPY bulk FROM STDIN")?;
                let mut copy = session.start_copy(&prepared)?;
                let text =
                    String::from_iter(keys(*first).map(|k| format!("{k}\t{}\n", long_text(k))));
                copy.write(text.as_bytes()).and_then(|()| session.finish_copy(copy)).map(drop)
            }
            Step::Append(first) => {
                let batches = keys(*first).map(|k| {
                    let v: ArrayRef = Arc::new(StringArray::from(vec![long_text(k)]));
                    RecordBatch::try_from_iter([
                        ("k", Arc::new(Int32Array::from(vec![k])) as _),
                        ("v", v),
                    ])
                });
                let batches = Vec::from_iter(batches);
                let schema = batches[0].as_ref().unwrap().schema();
                session.append("bulk", RecordBatchIterator::new(batches, schema)).map(drop)
            }
            Step::Idle(_) => Ok(db.database.engine().maintain()?),
            Step::Backup(to) => session.execute_batch(&format!("BACKUP TO '{to}'")),
            Step::Restore { from, to } => {
                Database::restore(from, to, &self.setup.config_on_disk()).map(drop)
            }
        }
    }

    pub fn state(&mut self) -> State {
        match &mut self.db {
            Some(db) => State::of(db).unwrap(),
            None => State::of(&mut self.setup.after_kill().open()).unwrap(),
        }
    }
}

/// All that is defined, every row, and what `UNDELETE` would bring back to the table `kept`.
#[derive(Clone, PartialEq)]
pub struct State(BTreeMap<String, Vec<String>>);

impl State {
    pub fn of(db: &mut Harness) -> Result<Self> {
        let catalog = db.database.engine().catalog();
        let names = (&catalog.keyspaces, catalog.types.keys(), catalog.roles.keys());
        let mut parts = BTreeMap::from([("names".into(), vec![format!("{names:?}")])]);
        for (name, table) in &catalog.tables {
            let mut part = lines(&mut db.session.execute(&format!("SELECT * FROM {name}"), &[])?)?;
            let columns = table.schema.columns.iter().map(|column| column.id);
            part.push(format!(
                "{:?} {}",
                Vec::from_iter(columns),
                table.options().gc_grace_seconds
            ));
            if name.table == "kept" {
                let preview = "EXPLAIN UNDELETE FROM kept SINCE '2000-01-01'";
                part.extend(lines(&mut db.session.execute(preview, &[])?)?);
            }
            parts.insert(name.to_string(), part);
        }
        Ok(Self(parts))
    }

    /// That of a directory that passes `verify`, without changing it.
    pub fn of_copy(setup: &Setup, directory: &str) -> Result<Self, String> {
        setup.problems_in(directory).pop().map_or(Ok(()), Err)?;
        let mut setup = setup.clone();
        setup.config.engine.read_only = true;
        setup
            .try_open_at(directory)
            .and_then(|mut db| Self::of(&mut db))
            .map_err(|it| it.to_string())
    }

    pub fn check_among(&self, allowed: &[&Self]) -> Result<(), String> {
        let differences = |other: &&Self| {
            let names = self.0.keys().chain(other.0.keys());
            let name = names.into_iter().find(|name| self.0.get(*name) != other.0.get(*name))?;
            let text = |state: &Self| format!("{:.40?}", state.0.get(name));
            Some(format!("{name} is {:.600}, and not {:.600}", text(self), text(other)))
        };
        allowed
            .iter()
            .map(differences)
            .collect::<Option<Vec<_>>>()
            .map_or(Ok(()), |it| Err(it.join("\n")))
    }
}

/// Opens what a crash has left, and returns its state. That must survive the worst power loss, and
/// so must a new commit.
pub fn recover(setup: &Setup) -> Result<State, String> {
    let text = |error: barrow_sql::Error| error.to_string();
    let mut db = setup.try_open().map_err(text)?;
    let found = State::of(&mut db).map_err(text)?;
    let expected = match db.database.engine().catalog().tables.keys().any(|it| it.table == "t2") {
        true => {
            db.session.execute_batch("INSERT INTO t2 VALUES (99, 99)").map_err(text)?;
            State::of(&mut db).map_err(text)?
        }
        false => found.clone(),
    };
    State::of_copy(&setup.after_power_loss(KEEPS_NOTHING), DATA)?.check_among(&[&expected])?;
    Ok(found)
}

/// The seed of a power loss that only synced bytes and names survive.
pub const KEEPS_NOTHING: u64 = 1;
