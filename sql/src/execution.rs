//! One run of one statement.

use std::sync::Arc;

use barrow_engine::{
    self as engine, Catalog, Counts, Engine, SeqNo, ServerTime, Snapshot, Table, Transaction, Write,
};

use crate::client::Client;
use crate::database::Shared;
use crate::direct::DirectRead;
use crate::embed::Moment;
use crate::error::Result;
use crate::meter::{Meter, MeteredScan};
use crate::query::{Query, Running};
use crate::settings::Settings;
use crate::term::Inputs;
use crate::value::Value;

pub(crate) struct Execution<'a> {
    pub shared: &'a Arc<Shared>,
    pub settings: &'a Settings,
    pub client: &'a Client,
    pub parameters: &'a [Value],
    pub meter: &'a Arc<Meter>,
    /// The previous statement's.
    pub last_meter: Option<&'a Meter>,
    /// The session's last commit, which it sees even before that is durable.
    pub own_seq: SeqNo,
    pub transaction: Option<&'a Transaction>,
    /// What a session from [`crate::Session::snapshot`] reads, in place of the latest commits.
    pub moment: Option<&'a Moment>,
    /// When the transaction began, which `now()` tells throughout it.
    pub began_at: Option<ServerTime>,
}

impl Execution<'_> {
    pub fn engine(&self) -> &Engine {
        &self.shared.engine
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        Moment::catalog(self.moment, self.engine())
    }

    /// The tombstones that the session's previous statement wrote and read.
    pub fn last_counts(&self) -> (Counts, Counts) {
        self.last_meter.map(Meter::counts).unwrap_or_default()
    }

    /// Makes a snapshot this session's: it shows the transaction's writes, and a purge can name it.
    #[inline]
    fn adopt(&self, snapshot: &mut Snapshot) -> Result<()> {
        snapshot.name_reader(self.client.process_id);
        Ok(self.transaction.iter().try_for_each(|own| own.add_to(snapshot))?)
    }

    #[inline]
    pub fn snapshot(&self, table: &Arc<Table>) -> Result<Snapshot> {
        if let Some(moment) = self.moment {
            return moment.snapshot(table);
        }
        let mut snapshot = self.engine().snapshot(table, self.own_seq)?;
        self.adopt(&mut snapshot).map(|()| snapshot)
    }

    /// All at one moment that includes commit `seq`.
    pub fn snapshots(&self, tables: &[Arc<Table>], seq: SeqNo) -> Result<Vec<Snapshot>> {
        if let Some(moment) = self.moment {
            return tables.iter().map(|table| moment.snapshot(table)).collect();
        }
        let mut snapshots = self.engine().snapshots(tables, seq)?;
        snapshots.iter_mut().try_for_each(|snapshot| self.adopt(snapshot)).map(|()| snapshots)
    }

    #[inline]
    pub fn scan(&self, direct: &DirectRead, always_reports: bool) -> Result<MeteredScan> {
        let snapshot = self.snapshot(&direct.table)?;
        let inputs = self.inputs(snapshot.now);
        let scan = direct.scan(snapshot, &inputs)?;
        Ok(MeteredScan::new(scan, self.meter.clone(), 0, always_reports))
    }

    /// Holds these tables, within the transaction if there is one.
    #[inline]
    pub fn write<'w>(
        &'w self,
        tables: impl IntoIterator<Item = &'w Arc<Table>>,
    ) -> Result<Write<'w>> {
        Ok(self.engine().write(tables, self.transaction, &|| Ok(self.meter.check_running()?))?)
    }

    /// Calls `attempt` until no other transaction than `own` has claimed a row that it needs.
    #[inline]
    pub fn retrying_claimed<T>(
        &self,
        own: Option<&Transaction>,
        mut attempt: impl FnMut() -> engine::Result<T>,
    ) -> Result<T> {
        let mut is_retry = false;
        Ok(self.engine().retrying_claimed(own, &|| Ok(self.meter.check_running()?), || {
            if std::mem::replace(&mut is_retry, true) {
                self.meter.forget_reads();
            }
            attempt()
        })?)
    }

    /// Starts a query on a snapshot that includes commit `seq`.
    pub fn start(&self, query: &Query, seq: SeqNo) -> Result<Running> {
        let physical = self.engine().blocking(|| query.instantiate(self, seq))?;
        physical.start(self, query.schema.clone())
    }

    #[inline]
    pub fn inputs(&self, now: ServerTime) -> Inputs<'_> {
        Inputs::new(self.parameters, self.began_at.unwrap_or(now))
    }
}
