//! One client's messages, in order: the main loop, and simple queries.

use std::convert::Infallible;

use barrow_sql::{Session, TransactionState};
use bytes::BytesMut;
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::response::{
    CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus,
};
use pgwire::messages::startup::ParameterStatus;
use tokio::task::block_in_place;

use super::transport::Transport;
use super::{Failure, Result, protocol_violation};

/// A longer statement is parsed off the thread that serves other connections.
const QUICK_SQL_BYTES_MAX: usize = 16 << 10;

/// While a pipeline is still coming, its replies go out in pieces of this size, so that the driver
/// can let go of what it keeps for each.
const UNASKED_REPLY_BYTES: usize = 4 << 10;

pub(super) struct Connection {
    pub transport: Transport,
    pub session: Session,
    /// Whether the client is waiting for what has been sent so far.
    owes_flush: bool,
    /// After an error in the extended protocol, all up to the next `Sync` is ignored.
    skips_to_sync: bool,
    /// Whether the last thing said was that the server is ready.
    is_idle: bool,
    reported_settings: [Option<String>; 2],
}

pub(super) fn sized_by<T>(sql: &str, work: impl FnOnce() -> T) -> T {
    if sql.len() <= QUICK_SQL_BYTES_MAX { work() } else { block_in_place(work) }
}

impl Connection {
    pub fn new(transport: Transport, mut session: Session) -> Self {
        session.defer_syncs();
        Self {
            transport,
            session,
            owes_flush: false,
            skips_to_sync: false,
            is_idle: false,
            reported_settings: Default::default(),
        }
    }

    pub async fn serve(&mut self) -> Result<Infallible> {
        loop {
            while let Some(frame) = self.transport.take_frame()? {
                self.handle(frame).await?;
                if self.transport.is_full() {
                    self.flush().await?;
                }
            }
            if self.owes_flush || self.transport.output.len() >= UNASKED_REPLY_BYTES {
                self.flush().await?;
            }
            self.transport.read_more().await?;
            // A cancel that came too late for its statement must not stop the next.
            if self.is_idle {
                self.session.interrupt().clear();
            }
        }
    }

    /// No reply leaves before the commits that it reports are durable.
    pub async fn flush(&mut self) -> Result<()> {
        self.session.synced().await.map_err(Failure::Fatal)?;
        self.owes_flush = false;
        self.transport.write_output().await
    }

    pub fn send_ready(&mut self) -> Result<()> {
        (self.owes_flush, self.skips_to_sync, self.is_idle) = (true, false, true);
        for ((name, value), reported) in
            self.session.reported_settings().into_iter().zip(&mut self.reported_settings)
        {
            if reported.as_deref() != Some(value) {
                self.transport.send(ParameterStatus::new(name.into(), value.replace('\0', "")))?;
                *reported = Some(value.into());
            }
        }
        self.transport.send(ReadyForQuery::new(match self.session.transaction_state() {
            TransactionState::None | TransactionState::Implicit => TransactionStatus::Idle,
            TransactionState::Open => TransactionStatus::Transaction,
            TransactionState::Failed => TransactionStatus::Error,
        }))
    }

    async fn handle(&mut self, mut frame: BytesMut) -> Result<()> {
        let message_type = frame[0];
        if self.skips_to_sync && !matches!(message_type, b'S' | b'X') {
            return Ok(());
        }
        self.is_idle = false;
        let mut sql = String::new();
        let handled = match self.transport.decode(&mut frame) {
            Ok(message) => self.dispatch(message, &mut sql).await,
            Err(failure) => Err(failure),
        };
        match handled {
            Err(Failure::Statement(error)) => {
                self.transport.send_report(&self.session.fail(error), &sql)?;
                self.session.end_implicit()?;
                (self.owes_flush, self.skips_to_sync) = (true, true);
            }
            other => other?,
        }
        if matches!(message_type, b'Q' | b'S') { self.send_ready() } else { Ok(()) }
    }

    /// Leaves in `sql` the text that an error's position would refer to.
    async fn dispatch(&mut self, message: Frontend, sql: &mut String) -> Result<()> {
        match message {
            Frontend::Query(query) => {
                *sql = query.query;
                self.simple_query(sql).await
            }
            Frontend::Parse(mut parse) => {
                *sql = std::mem::take(&mut parse.query);
                self.parse(parse, sql)
            }
            Frontend::Bind(bind) => self.bind(bind, sql),
            Frontend::Describe(describe) => self.describe(&describe),
            Frontend::Execute(execute) => self.execute(execute, sql).await,
            Frontend::Close(close) => self.close(&close),
            Frontend::Sync(_) => Ok(self.session.end_implicit()?),
            Frontend::Flush(_) => {
                self.owes_flush = true;
                Ok(())
            }
            // What is left of a COPY that failed is ignored, as the protocol asks.
            Frontend::CopyData(_) | Frontend::CopyDone(_) | Frontend::CopyFail(_) => Ok(()),
            Frontend::Terminate(_) => self.flush().await.and(Err(Failure::Disconnected)),
            _ => Err(Failure::Fatal(protocol_violation("unexpected message"))),
        }
    }

    async fn simple_query(&mut self, sql: &str) -> Result<()> {
        self.session.close_statement("");
        self.session.close_portal("");
        let statements = sized_by(sql, || self.session.parse(sql))?;
        let count = statements.len();
        if count == 0 {
            self.session.end_implicit()?;
            return self.transport.send(EmptyQueryResponse::new());
        }
        for (number, statement) in (1..).zip(statements) {
            if count > 1 {
                self.session.begin_implicit();
            }
            let prepared = sized_by(sql, || self.session.prepare_statement(statement, &[]))?;
            let tag = if prepared.copies_from_client() {
                Box::pin(self.copy_in(&prepared)).await?
            } else {
                let response = self.session.run(&prepared, &[])?;
                let (cursor, formats) =
                    (self.session.cursor_of(response), self.session.usual_formats(&prepared));
                prepared
                    .schema()
                    .iter()
                    .try_for_each(|schema| self.send_row_description(schema, &[], &formats))?;
                self.send_results(&cursor, prepared.copy_out(), &formats, u64::MAX)
                    .await?
                    .expect("no limit suspends it")
            };
            // A commit that fails is reported in place of the last tag.
            if number == count {
                self.session.end_implicit()?;
            }
            self.transport.send(CommandComplete::new(tag))?;
        }
        Ok(())
    }
}
