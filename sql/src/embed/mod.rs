//! What the library offers analytics jobs, besides statements.

mod moment;

use std::sync::Arc;

use arrow::array::RecordBatchReader;

pub(crate) use self::moment::Moment;
use crate::client::Client;
use crate::error::{Error, Result};
use crate::prepared::Prepared;
use crate::query::TableProvider;
use crate::response::Response;
use crate::session::{self, Session, TransactionState};
use crate::syntax::{self, Statement};

impl Session {
    /// Upserts the rows of `batches` as `COPY ... FROM` would: in one commit, or as part of the open
    /// transaction. `table` is written as in SQL, and fields are matched to its columns by name.
    ///
    /// # Errors
    ///
    /// A value that its column cannot hold exactly fails the whole append, with an error that names
    /// the column and the row, counted from 1.
    pub fn append(&mut self, table: &str, batches: impl RecordBatchReader) -> Result<Response> {
        let prepared = self.prepare_made(syntax::parse_append(table))?;
        let mut copy = self.start_copy(&prepared)?;
        self.shared.engine.blocking(|| copy.read_batches(batches));
        self.finish_copy(copy)
    }

    /// Reads a table in key order: all columns or the named ones, of all rows or those for which
    /// the SQL condition `filter` holds. It warns of tombstones as a query does, but aborts only at a
    /// `tombstone_failure_threshold` that someone has set.
    pub fn scan(
        &mut self,
        table: &str,
        columns: Option<&[&str]>,
        filter: Option<&str>,
    ) -> Result<Response> {
        let prepared = self.prepare_made(syntax::parse_scan(table, columns, filter))?;
        self.run(&Prepared { is_export: true, ..prepared }, &[]).map_err(Error::without_position)
    }

    /// The caller never saw the text, so a position in it would mislead.
    fn prepare_made(&mut self, statement: Result<Statement>) -> Result<Prepared> {
        let statement = statement.map_err(|error| self.fail(error))?;
        self.prepare_statement(statement, &[]).map_err(Error::without_position)
    }

    /// A session with the same settings that only reads, and always reads what this one would now:
    /// every table at one commit, and one reading of the clock. No later write, expiry, compaction,
    /// purge or change of schema shows in it. It keeps the files that it reads until it is dropped.
    pub fn snapshot(&self) -> Result<Self> {
        if self.transaction_state() == TransactionState::Failed {
            return Err(session::failed());
        }
        let client = Client { process_id: Client::default().process_id, ..self.client.clone() };
        let moment = match &self.moment {
            Some(moment) => moment.clone(),
            None => Arc::new(Moment::capture(self, client.process_id)?),
        };
        let mut snapshot = Self::new(self.shared.clone(), client);
        (snapshot.settings, snapshot.moment) = (self.settings.clone(), Some(moment));
        Ok(snapshot)
    }

    /// A table for the job's own DataFusion `SessionContext`, under this session's present
    /// thresholds. Each query reads the latest commits or, if this is a [`Self::snapshot`], that.
    pub fn table_provider(&self, table: &str) -> Result<Arc<TableProvider>> {
        TableProvider::new(self, table).map(Arc::new).map_err(Error::without_position)
    }
}
