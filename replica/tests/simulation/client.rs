//! What runs on each node: reads and writes, and an operator's repairs, compactions and definitions.
//!
//! Table `rows` has a view by value. `left` and `right` are always written together.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use barrow_engine::replication::{Consistency, Peers, Portion};
use barrow_engine::{
    Cause, Cell, Column, ColumnId, Commit, Datum, Definition, Definitions, Deletion, Engine, Key,
    KeyRange, Level, Life, ScalarType, Schema, SeqNo, Snapshot, Stored, Table, TableName,
    TableOptions, TableWrite, Timestamp, View, cells_of,
};
use barrow_replica::{Node, Result};
use rand::Rng;
use rand::rngs::StdRng;

use crate::host::{NEWCOMER, Phase, World, address};
use crate::model::{Effect, Write};

const ROWS_PER_PARTITION: i64 = 8;
const ROWS: i64 = 4 * ROWS_PER_PARTITION;

pub struct Client {
    world: Rc<World>,
    host: usize,
    engine: Arc<Engine>,
    node: Arc<Node>,
    rng: StdRng,
    last_timestamp: Timestamp,
}

fn name_of(table: &str) -> TableName {
    TableName { keyspace: "public".into(), table: table.into() }
}

fn table(engine: &Engine, name: &str) -> Arc<Table> {
    engine.catalog().tables[&name_of(name)].clone()
}

pub fn has_tables(engine: &Engine) -> bool {
    engine.catalog().tables.contains_key(&name_of("by_value"))
}

fn number(name: &str) -> Column {
    Column::new(name.into(), ScalarType::BigInt.into(), false)
}

fn define_tables(definitions: &mut Definitions) {
    let schema = |key: &[usize]| {
        let key: Vec<_> = key.iter().map(|column| (*column, false)).collect();
        Schema::new(["p", "c", "v"].map(number).into(), &key, 1).unwrap()
    };
    let options =
        TableOptions { gc_grace_seconds: 1, purge_deadline_seconds: 2, ..Default::default() };
    let mut create = |name, schema, view| {
        definitions.create(Definition { name: name_of(name), schema, view }, options.clone())
    };
    let [base, ..] =
        ["rows", "left", "right", "other"].map(|name| create(name, schema(&[0, 1]), None));
    let sources = schema(&[0, 1]).columns.iter().map(|column| column.id).collect();
    let view = View { base, sources, selects_all: false, conditions: Vec::new() };
    create("by_value", schema(&[2, 0, 1]), Some(view));
}

fn key_of(table: &Table, parts: &[i64]) -> Key {
    let mut key = Key::new();
    table
        .schema
        .key
        .iter()
        .zip(parts)
        .for_each(|(part, value)| part.encode(Datum::Word(*value), &mut key));
    key
}

fn row_key(table: &Table, row: i64) -> Key {
    key_of(table, &[row / ROWS_PER_PARTITION, row % ROWS_PER_PARTITION])
}

fn range_of(table: &Table, rows: &Range<i64>) -> KeyRange {
    KeyRange {
        start: row_key(table, rows.start),
        end: KeyRange::only(&row_key(table, rows.end - 1)).end,
    }
}

fn value_at(snapshot: &Snapshot, row: i64) -> Option<i64> {
    let live = |cells: &[Cell]| {
        let cell = cells_of(cells, snapshot.schema().columns[2].id).first();
        cell.filter(|cell| cell.is_live(snapshot.now)).map(|cell| cell.value.word())
    };
    snapshot.with_row(&row_key(&snapshot.table, row), live).unwrap()
}

fn put(
    held: &mut TableWrite,
    table: &Table,
    row: i64,
    value: i64,
    timestamp: Timestamp,
    ttl: u32,
) -> Result<()> {
    let (column, life) = (table.schema.columns[2].id, Life::with_ttl(ttl, held.base.written_at));
    let cell = Cell { column, path: &[], timestamp, life, value: Datum::Word(value) };
    Ok(held.put(&row_key(table, row), &[cell])?)
}

fn has_tombstone_over(snapshot: &Snapshot, row: i64, timestamp: Timestamp) -> Result<bool> {
    let (wanted, mut has) = (row_key(&snapshot.table, row), false);
    snapshot.for_each_stored(|stored| {
        has |= match stored {
            Stored::Span(span) => {
                span.range.contains(&wanted) && span.deletion.timestamp >= timestamp
            }
            Stored::Row { key, cells } => {
                *key == *wanted
                    && cells
                        .iter()
                        .any(|cell| cell.deletion().is_some() && cell.timestamp >= timestamp)
            }
        };
        Ok(())
    })?;
    Ok(has)
}

/// The definitions and all cells, unless something is still to be purged.
pub fn stored(engine: &Engine) -> Result<Vec<String>, String> {
    let (mut lines, mut is_purged) = (Vec::new(), true);
    for table in engine.catalog().tables.values().filter(|table| table.base.is_none()) {
        lines.push(format!("{:?} {:?}", table.id, table.definition()));
        let visited = engine.snapshot(table, SeqNo::default()).unwrap().for_each_stored(|stored| {
            match stored {
                Stored::Row { key, cells }
                    if cells.iter().all(|cell| cell.life == Life::Permanent) =>
                {
                    lines.push(format!("{key:?} {cells:?}"));
                }
                _ => is_purged = false,
            }
            Ok(())
        });
        visited.unwrap();
    }
    if is_purged { Ok(lines) } else { Err("tombstones are not purged".into()) }
}

pub fn check_all(world: &World, host: usize, engine: &Engine) {
    check(world, host, engine, 0..ROWS, u64::MAX);
}

fn check(world: &World, host: usize, engine: &Engine, rows: Range<i64>, acknowledged: u64) {
    let tables = ["rows", "by_value", "left", "right"].map(|name| table(engine, name));
    let snapshots = engine.snapshots(&tables, SeqNo::default()).unwrap();
    let ([base, view, left, right], mut model) = (&snapshots[..], world.model.borrow_mut()) else {
        unreachable!()
    };
    rows.for_each(|row| model.check(host, row, value_at(base, row), acknowledged));
    if value_at(left, 0) != value_at(right, 0) {
        model.fail(format!("host {host} shows half a transaction"));
    }
    // A clock that steps back revives an expired value in whichever of the two has not purged it.
    let lasts = |row: &i64| {
        value_at(base, *row)
            .is_some_and(|value| model.writes[value as usize].effect != Effect::Expiring)
    };
    let key_in_view = |row| {
        let parts = [value_at(base, row)?, row / ROWS_PER_PARTITION, row % ROWS_PER_PARTITION];
        Some(key_of(&view.table, &parts))
    };
    let (expected, mut found): (BTreeSet<_>, _) =
        ((0..ROWS).filter(lasts).filter_map(key_in_view).collect(), BTreeSet::new());
    let visited = view.for_each_row(KeyRange::all(), |key, cells| {
        found.extend(
            cells.iter().any(|cell| cell.life == Life::Permanent).then(|| Key::from_slice(key)),
        );
        Ok(())
    });
    visited.unwrap();
    if found != expected {
        model.fail(format!("the view on host {host} differs from its base"));
    }
}

impl Client {
    pub fn new(
        world: Rc<World>,
        host: usize,
        engine: Arc<Engine>,
        node: Arc<Node>,
        rng: StdRng,
    ) -> Self {
        Self { world, host, engine, node, rng, last_timestamp: Timestamp::MIN }
    }

    /// Any request may fail.
    pub async fn run(mut self, is_operator: bool) {
        loop {
            tokio::time::sleep(Duration::from_millis(self.rng.random_range(1..400))).await;
            let consistency = Consistency::ALL[[0, 1, 1, 1, 2][self.rng.random_range(0..5)]];
            let _ = match (self.world.phase.get(), is_operator, self.rng.random_range(0..20)) {
                (_, true, _) if !has_tables(&self.engine) => self.define(define_tables).await,
                (Phase::Starting, ..) | (Phase::Settling, false, _) => Ok(()),
                (Phase::Settling, true, ..4) | (_, true, 0) => self.repair().await,
                (Phase::Working, true, 1) => self.redefine().await,
                (Phase::Working, true, 2) if self.host == NEWCOMER => self.remove().await,
                (_, true, _) => self.tidy(),
                (_, _, ..9) => self.read(consistency).await,
                (_, _, 9) => self.write_pair(consistency).await,
                _ => self.write(consistency).await,
            };
        }
    }

    async fn define(&self, edit: impl FnOnce(&mut Definitions)) -> Result<()> {
        let mut definitions = Definitions::after(&self.engine.catalog());
        edit(&mut definitions);
        Node::define(&self.node, definitions).await
    }

    async fn redefine(&mut self) -> Result<()> {
        let (rows, other) = (table(&self.engine, "rows"), table(&self.engine, "other"));
        let (column, truncates) =
            (number(&format!("c{}", self.rng.random::<u64>())), self.rng.random());
        self.define(|definitions| match truncates {
            true => definitions.truncate(&[other]),
            false => definitions.edit(&rows).0.schema.add_column(column).unwrap(),
        })
        .await
    }

    async fn repair(&mut self) -> Result<()> {
        let only = self.rng.random_ratio(1, 3).then(|| vec![table(&self.engine, "rows").id]);
        Node::repair(&self.node, only).await?;
        self.world.model.borrow_mut().totals.repairs += 1;
        Ok(())
    }

    async fn remove(&mut self) -> Result<()> {
        if self.world.phase.get() == Phase::Working && self.node.replicas().len() == NEWCOMER + 1 {
            Node::remove(&self.node, &address(0)).await?;
            self.world.model.borrow_mut().totals.removals += 1;
        }
        Ok(())
    }

    fn tidy(&mut self) -> Result<()> {
        let rows = table(&self.engine, "rows");
        match self.rng.random_range(0..4) {
            0 => self.engine.flush(&rows)?,
            1 => self.engine.maintain()?,
            _ => {
                self.world.model.borrow_mut().totals.purged +=
                    self.engine.compact(&rows)?.purged.total()
            }
        }
        Ok(())
    }

    async fn read(&mut self, consistency: Consistency) -> Result<()> {
        let first = self.rng.random_range(0..ROWS);
        let rows = first..self.rng.random_range(first..ROWS) + 1;
        let acknowledged = self.world.model.borrow().totals.acknowledged;
        let gaps = self.node.consult(consistency).await?;
        if !gaps.is_empty() {
            let [base, left, right] =
                ["rows", "left", "right"].map(|name| table(&self.engine, name));
            let read = Portion::read_by(&base, vec![range_of(&base, &rows)]);
            self.node.mend(gaps, &[read, Portion::whole(&left), Portion::whole(&right)]).await?;
            self.world.model.borrow_mut().totals.read_repairs += 1;
        }
        self.world.model.borrow_mut().totals.reads += 1;
        let acknowledged = if consistency == Consistency::One { 0 } else { acknowledged };
        check(&self.world, self.host, &self.engine, rows, acknowledged);
        Ok(())
    }

    async fn admit(&self, consistency: Consistency) -> Result<()> {
        let admitted = self.node.admit_write(consistency).await;
        admitted.inspect_err(|_| self.world.model.borrow_mut().totals.refused += 1)
    }

    async fn confirm(&self, commit: Commit, consistency: Consistency) -> Result<()> {
        let confirmed = Node::confirm(&self.node, commit.delivery.unwrap(), consistency).await;
        confirmed.inspect_err(|_| self.world.model.borrow_mut().totals.unconfirmed += 1)?;
        Ok(self.engine.sync(commit.seq)?)
    }

    async fn write_pair(&mut self, consistency: Consistency) -> Result<()> {
        self.admit(consistency).await?;
        let (transaction, value) = (self.engine.begin(), self.rng.random());
        let tables = ["left", "right"].map(|name| table(&self.engine, name));
        {
            let mut write = self.engine.write(&tables, Some(&transaction), &|| Ok(()))?;
            for table in &tables {
                let held = write.of(table);
                put(held, table, 0, value, held.base.timestamp, 0)?;
            }
            let _staged = write.commit()?;
        }
        self.confirm(transaction.commit(&|| Ok(()))?, consistency).await
    }

    async fn write(&mut self, consistency: Consistency) -> Result<()> {
        self.admit(consistency).await?;
        let (index, commit) = self.commit()?;
        self.confirm(commit, consistency).await?;
        if consistency != Consistency::One {
            self.world.model.borrow_mut().acknowledge(index);
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(usize, Commit)> {
        let (table, row) = (table(&self.engine, "rows"), self.rng.random_range(0..ROWS));
        let mut write = self.engine.write([&table], None, &|| Ok(()))?;
        let (held, mut model) = (write.of(&table), self.world.model.borrow_mut());
        let (index, mut timestamp) = (model.writes.len(), held.base.timestamp);
        if std::mem::replace(&mut self.last_timestamp, timestamp) >= timestamp {
            model.fail("a later write on one connection has an earlier timestamp".into());
        }
        let (partition, mut rows) = (row / ROWS_PER_PARTITION, row..row + 1);
        let partition_end = (partition + 1) * ROWS_PER_PARTITION;
        let effect = match self.rng.random_range(0..20) {
            0 => {
                rows = partition_end - ROWS_PER_PARTITION..partition_end;
                let range = KeyRange::with_prefix(&key_of(&table, &[partition]));
                held.put_span(&held.span(Level::Partition, range, timestamp))
                    .map(|()| Effect::Delete)?
            }
            1 => {
                rows.end = self.rng.random_range(row..partition_end) + 1;
                held.put_span(&held.span(Level::Rows, range_of(&table, &rows), timestamp))
                    .map(|()| Effect::Delete)?
            }
            2..8 => {
                let column =
                    if self.rng.random() { ColumnId::ROW } else { table.schema.columns[2].id };
                let deletion =
                    Deletion { timestamp, at: held.base.written_at, cause: Cause::Delete };
                held.put(&row_key(&table, row), &[Cell::tombstone(column, &[], deletion)])
                    .map(|()| Effect::Delete)?
            }
            8..11 => {
                timestamp = timestamp.offset(-self.rng.random_range(0..20_000_000));
                if has_tombstone_over(held.snapshot()?, row, timestamp)? {
                    Effect::Put
                } else {
                    Effect::Unsure
                }
            }
            11 => Effect::Expiring,
            12 if self.rng.random_ratio(1, 3) => {
                rows = row / 2..ROWS;
                Effect::Put
            }
            _ => Effect::Put,
        };
        if effect != Effect::Delete {
            let ttl = if effect == Effect::Expiring { 1 } else { 0 };
            rows.clone()
                .try_for_each(|row| put(held, &table, row, index as i64, timestamp, ttl))?;
        }
        model.writes.push(Write { rows, timestamp, effect, acknowledged_as: None });
        Ok((index, write.commit()?))
    }
}
