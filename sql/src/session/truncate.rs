//! `TRUNCATE` in a transaction: one tombstone over the whole table, which can be rolled back.

use std::sync::Arc;

use barrow_engine::{self as engine, Engine, KeyRange, Level, Table, Timestamp, Transaction};

use super::Session;
use super::run::Run;
use crate::error::{Error, Result, code};
use crate::replicas::Read;
use crate::response::Response;
use crate::scope::Scope;
use crate::syntax::TableRef;

impl Session {
    pub(super) fn truncate(&mut self, names: &[TableRef], run: Run) -> Result<Response> {
        let engine = &self.shared.engine;
        let scope = Scope::of(engine, &self.settings, &self.client)?;
        let tables =
            names.iter().map(|name| scope.writable_table(name)).collect::<Result<Vec<_>>>()?;
        if let Some(peers) = engine.peers() {
            let reads: Vec<_> = tables.iter().map(|table| Read::Table(table)).collect();
            self.prepare_reads(&*peers, &reads, run)?;
        }
        let open = self.transaction.as_mut().expect("only a transaction comes here");
        let (writes, go_on) = (&open.writes, &|| Ok(self.interrupt.check()?));
        engine
            .retrying_claimed(Some(writes), go_on, || hide_all(engine, &tables, writes, go_on))?;
        open.write_count += 1;
        open.truncated.push(tables);
        Ok(Response::done("TRUNCATE TABLE", None, Vec::new()))
    }
}

fn hide_all(
    engine: &Engine,
    tables: &[Arc<Table>],
    transaction: &Transaction,
    go_on: &dyn Fn() -> engine::Result<()>,
) -> engine::Result<()> {
    let mut write = engine.write(tables, Some(transaction), go_on)?;
    for table in tables {
        let held = write.of(table);
        // An empty table gets no tombstone, but its files may be dropped all the same.
        transaction.claim(held, &[KeyRange::all()])?;
        let (seq, newest) =
            held.snapshot().map(|snapshot| (snapshot.seq, snapshot.max_timestamp()))?;
        if engine.snapshot(table, seq)?.max_timestamp() > held.epoch {
            let problem = format!("table \"{}\" has writes stamped in the future", table.name);
            return Err(Error::new(code::IN_TRANSACTION, problem)
                .with_hint("Truncate it outside a transaction.")
                .into());
        } else if newest != Timestamp::MIN {
            // No higher than need be, so that it hides as few later, backdated writes as can be.
            held.put_span(&held.span(Level::Partitions, KeyRange::all(), newest))?;
        }
    }
    write.commit().map(drop)
}

/// A transaction that only truncated can drop the files instead. Returns whether it did.
pub(super) fn at_once(engine: &Engine, tables: &[Arc<Table>]) -> Result<bool> {
    match engine.blocking(|| engine.define().truncate(tables)) {
        Err(engine::Error::NotFound(_) | engine::Error::Redefined) => Ok(false),
        truncated => Ok(truncated.map(|()| true)?),
    }
}
