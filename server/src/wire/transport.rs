//! A socket with its two buffers, as whole messages.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use barrow_sql::limits::{MESSAGE_BYTES_MAX, statement_too_large};
use barrow_sql::postgres::with_length;
use barrow_sql::{Allowance, Error, Report, Reservation, STALE_PLAN, code};
use bytes::BytesMut;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage};
use tokio::net::TcpStream;

use super::socket::Socket;
use super::{Failure, Result, protocol_violation};

const STARTUP_BYTES_MAX: usize = 10_000;
const READ_BYTES_MIN: usize = 8 << 10;
const READ_BYTES_MAX: usize = 1 << 20;
/// Output is sent once it is this long, so that a large result streams.
const OUTPUT_BYTES_MAX: usize = 64 << 10;

pub(super) struct Transport {
    pub socket: Socket,
    input: BytesMut,
    /// Small until the client has been let in.
    message_bytes_max: usize,
    allowance: Arc<Allowance>,
    /// For the message that is coming in, or being handled.
    memory: Reservation,
    /// Whether a write was given up halfway, after which nothing more can be said.
    is_torn: bool,
    pub output: Vec<u8>,
    scratch: BytesMut,
    pub context: DecodeContext,
}

impl Transport {
    pub fn new(socket: TcpStream, allowance: Arc<Allowance>) -> Self {
        Self {
            socket: Socket::Plain(socket),
            message_bytes_max: STARTUP_BYTES_MAX,
            allowance,
            memory: Reservation::default(),
            is_torn: false,
            input: BytesMut::new(),
            output: Vec::new(),
            scratch: BytesMut::new(),
            context: DecodeContext::default(),
        }
    }

    pub fn allow_long_messages(&mut self) {
        self.message_bytes_max = MESSAGE_BYTES_MAX;
    }

    /// The type of the next message, if that has arrived.
    #[inline]
    pub fn next_type(&self) -> Option<u8> {
        self.input.first().copied()
    }

    /// The length of the next message, if its header has arrived.
    #[inline]
    fn next_message_bytes(&self) -> Result<Option<usize>> {
        // Before the session starts, messages have no type byte.
        let (type_bytes, limits) = match self.context.awaiting_frontend_startup {
            true => (0, 8..=STARTUP_BYTES_MAX),
            false => (1, 4..=self.message_bytes_max),
        };
        let Some(length) = self.input.get(type_bytes..).and_then(<[u8]>::first_chunk) else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(*length) as usize;
        if !limits.contains(&length) {
            let message = format!(
                "a message of {length} bytes is outside the limits of {} to {}",
                limits.start(),
                limits.end()
            );
            return Err(Failure::Fatal(protocol_violation(message)));
        }
        Ok(Some(type_bytes + length))
    }

    /// The next message, if all of it has arrived.
    #[inline]
    pub fn take_frame(&mut self) -> Result<Option<BytesMut>> {
        Ok(self
            .next_message_bytes()?
            .filter(|bytes| *bytes <= self.input.len())
            .map(|bytes| self.input.split_to(bytes)))
    }

    pub async fn read_more(&mut self) -> Result<()> {
        let (bytes, was_long) = (self.next_message_bytes()?.unwrap_or(0), !self.memory.is_empty());
        // It is copied once as it is decoded.
        if !self.memory.resize(&self.allowance, 2 * bytes) {
            return Err(Failure::Fatal(statement_too_large()));
        } else if was_long && self.memory.is_empty() {
            // What is left of the buffer would keep all of it.
            self.input = self.input.clone();
        }
        if self.input.capacity() - self.input.len() < READ_BYTES_MIN / 8 {
            self.input.reserve(bytes.clamp(READ_BYTES_MIN, READ_BYTES_MAX));
        }
        if self.socket.read(&mut self.input).await? == 0 {
            Err(Failure::Disconnected)
        } else {
            Ok(())
        }
    }

    pub async fn read_frame(&mut self) -> Result<BytesMut> {
        loop {
            match self.take_frame()? {
                Some(frame) => return Ok(frame),
                None => self.read_more().await?,
            }
        }
    }

    /// Leaves in `frame` what the message did not use.
    #[inline]
    pub fn decode(&self, frame: &mut BytesMut) -> Result<PgWireFrontendMessage> {
        // pgwire would replace bad bytes, and a statement would store what nobody sent.
        let strings = match frame[0] {
            b'Q' => 1,
            b'P' => 2,
            _ => 0,
        };
        if strings > 0
            && frame[5..]
                .split(|byte| *byte == 0)
                .take(strings)
                .any(|text| str::from_utf8(text).is_err())
        {
            return Err(Error::new(code::INVALID_ENCODING, "the statement is not UTF-8").into());
        }
        // Its decoders panic on a message that is shorter than it claims.
        match catch_unwind(AssertUnwindSafe(|| PgWireFrontendMessage::decode(frame, &self.context)))
        {
            // They stop short of a string that has no end, and take it for an empty one.
            Ok(Ok(Some(_))) if !frame.is_empty() && !self.context.awaiting_frontend_startup => {
                Err(protocol_violation("invalid message format").into())
            }
            Ok(Ok(Some(message))) => Ok(message),
            Ok(Err(error)) => Err(Failure::Fatal(protocol_violation(error))),
            Ok(Ok(None)) | Err(_) => {
                Err(Failure::Fatal(protocol_violation("a message is cut short")))
            }
        }
    }

    #[inline]
    pub fn send(&mut self, message: impl Message) -> Result<()> {
        self.scratch.clear();
        message
            .encode(&mut self.scratch)
            .map_err(|error| Error::new(code::LIMIT_EXCEEDED, error.to_string()))?;
        self.output.extend_from_slice(&self.scratch);
        Ok(())
    }

    /// Sends a message whose body `write` appends.
    #[inline]
    pub fn send_with(&mut self, message_type: u8, write: impl FnOnce(&mut Vec<u8>)) {
        self.output.push(message_type);
        with_length(&mut self.output, 4, write);
    }

    /// `sql` is the text that the report's position refers to.
    pub fn send_report(&mut self, report: &Report, sql: &str) -> Result<()> {
        match report.severity() {
            "ERROR" => self.send(ErrorResponse::new(fields(report, "ERROR", sql))),
            severity => self.send(NoticeResponse::new(fields(report, severity, sql))),
        }
    }

    /// Drops what is not sent yet, which may tell of commits that did not become durable.
    pub async fn send_fatal(&mut self, error: &Error) {
        self.output.clear();
        if self.send(ErrorResponse::new(fields(error, "FATAL", ""))).is_ok() {
            let _ = self.write_output().await;
        }
    }

    pub fn is_full(&self) -> bool {
        self.output.len() >= OUTPUT_BYTES_MAX
    }

    pub async fn write_output(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_torn, true) {
            return Err(Failure::Disconnected);
        }
        self.socket.write(&self.output).await?;
        self.is_torn = false;
        self.output.clear();
        self.output.shrink_to(2 * OUTPUT_BYTES_MAX);
        if self.scratch.capacity() > OUTPUT_BYTES_MAX {
            self.scratch = BytesMut::new();
        }
        Ok(())
    }
}

fn fields(report: &Report, severity: &str, sql: &str) -> Vec<(u8, String)> {
    let position = report
        .position
        .filter(|_| !sql.is_empty())
        .map(|position| position.offset_in(sql).to_string());
    let fields = [
        (b'S', Some(severity)),
        (b'V', Some(severity)),
        (b'C', Some(report.code)),
        (b'M', Some(&report.message)),
        (b'D', report.detail.as_deref()),
        (b'H', report.hint.as_deref()),
        (b'P', position.as_deref()),
        // By this name of PostgreSQL's own routine, drivers know to prepare the statement again.
        (b'R', (report.message == STALE_PLAN).then_some("RevalidateCachedQuery")),
    ];
    // A zero byte in quoted user text would end the field, and start another.
    fields.into_iter().filter_map(|(code, text)| Some((code, text?.replace('\0', "\\0")))).collect()
}
