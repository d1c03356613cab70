//! One client's messages, in order: the main loop, simple queries and `COPY`.

use barrow_sql::{Error, Prepared, Response, Session, code};
use bytes::BytesMut;
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::copy::CopyInResponse;
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use tokio::task::block_in_place;

use super::extended::Extended;
use super::results::{Cursor, Formats};
use super::transport::Transport;
use super::{Failure, Result, protocol_violation};

/// A longer statement is parsed off the thread that serves other connections.
const QUICK_SQL_BYTES_MAX: usize = 16 << 10;
/// `COPY` data is likewise gathered into pieces that are worth leaving that thread for.
const COPY_PIECE_BYTES: usize = 256 << 10;

pub(super) struct Connection {
    pub transport: Transport,
    pub session: Session,
    pub extended: Extended,
    /// Whether the client is waiting for what has been sent so far.
    owes_flush: bool,
    /// After an error in the extended protocol, all up to the next `Sync` is ignored.
    skips_to_sync: bool,
}

pub(super) fn sized_by<T>(sql: &str, work: impl FnOnce() -> T) -> T {
    if sql.len() <= QUICK_SQL_BYTES_MAX { work() } else { block_in_place(work) }
}

impl Connection {
    pub fn new(transport: Transport, session: Session) -> Self {
        Self {
            transport,
            session,
            extended: Extended::default(),
            owes_flush: false,
            skips_to_sync: false,
        }
    }

    pub async fn serve(&mut self) -> Result<()> {
        self.start().await?;
        loop {
            while let Some(frame) = self.transport.take_frame()? {
                self.handle(frame).await?;
                if self.transport.is_full() {
                    self.flush().await?;
                }
            }
            if self.owes_flush {
                self.flush().await?;
            }
            self.transport.read_more().await?;
        }
    }

    /// No reply leaves before the commits that it reports are durable.
    pub async fn flush(&mut self) -> Result<()> {
        self.session.synced().await.map_err(Failure::Fatal)?;
        self.owes_flush = false;
        self.transport.write_output().await
    }

    pub fn send_ready(&mut self) -> Result<()> {
        self.owes_flush = true;
        self.extended.close_portals();
        self.transport.send(ReadyForQuery::new(TransactionStatus::Idle))
    }

    async fn handle(&mut self, mut frame: BytesMut) -> Result<()> {
        let message_type = frame[0];
        if self.skips_to_sync && !matches!(message_type, b'S' | b'X') {
            return Ok(());
        }
        let mut sql = String::new();
        let handled = match self.transport.decode(&mut frame) {
            Ok(message) => self.dispatch(message, &mut sql).await,
            Err(failure) => Err(failure),
        };
        match handled {
            Err(Failure::Statement(error)) => {
                self.transport.send_report(&error, &sql)?;
                (self.owes_flush, self.skips_to_sync) = (true, message_type != b'Q');
            }
            other => other?,
        }
        if matches!(message_type, b'Q' | b'S') {
            self.skips_to_sync = false;
            self.send_ready()?;
        }
        Ok(())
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
            Frontend::Bind(bind) => self.bind(bind),
            Frontend::Describe(describe) => self.describe(&describe),
            Frontend::Execute(execute) => self.execute(execute, sql).await,
            Frontend::Close(close) => self.close(&close),
            Frontend::Flush(_) => {
                self.owes_flush = true;
                Ok(())
            }
            // What is left of a COPY that failed is ignored, as the protocol asks.
            Frontend::Sync(_)
            | Frontend::CopyData(_)
            | Frontend::CopyDone(_)
            | Frontend::CopyFail(_) => Ok(()),
            Frontend::Terminate(_) => self.flush().await.and(Err(Failure::Disconnected)),
            _ => Err(Failure::Fatal(protocol_violation("unexpected message"))),
        }
    }

    async fn simple_query(&mut self, sql: &str) -> Result<()> {
        let statements = sized_by(sql, || self.session.parse(sql))?;
        if statements.is_empty() {
            return self.transport.send(EmptyQueryResponse::new());
        }
        for statement in statements {
            let prepared = sized_by(sql, || self.session.prepare_statement(statement, &[]))?;
            let response = self.run(&prepared, &[]).await?;
            if let Some(schema) = response.schema() {
                self.send_row_description(schema, &Formats::default())?;
            }
            self.send_results(&mut Cursor::new(response), &Formats::default(), usize::MAX).await?;
        }
        Ok(())
    }

    pub async fn run(
        &mut self,
        prepared: &Prepared,
        parameters: &[barrow_sql::Value],
    ) -> Result<Response> {
        if prepared.is_copy() {
            Box::pin(self.copy_in(prepared)).await
        } else {
            Ok(self.session.run(prepared, parameters)?)
        }
    }

    async fn copy_in(&mut self, prepared: &Prepared) -> Result<Response> {
        let mut copy = self.session.start_copy(prepared)?;
        let columns = copy.column_count();
        self.transport.send(CopyInResponse::new(0, columns as i16, vec![0; columns]))?;
        self.flush().await?;
        let mut piece = Vec::new();
        loop {
            let mut frame = self.transport.read_frame().await?;
            match self.transport.decode(&mut frame)? {
                Frontend::CopyData(data) => piece.extend_from_slice(&data.data),
                Frontend::CopyDone(_) => break,
                Frontend::CopyFail(fail) => {
                    return Err(Error::new(
                        code::CANCELED,
                        format!("COPY from stdin failed: {}", fail.message),
                    )
                    .into());
                }
                Frontend::Flush(_) | Frontend::Sync(_) => {}
                _ => {
                    return Err(Failure::Fatal(protocol_violation(
                        "unexpected message during COPY",
                    )));
                }
            }
            if piece.len() >= COPY_PIECE_BYTES {
                block_in_place(|| copy.write(&piece))?;
                piece.clear();
            }
        }
        Ok(block_in_place(|| copy.write(&piece).and_then(|()| self.session.finish_copy(copy)))?)
    }
}
