//! Results as messages. Rows are written straight from Arrow arrays into the output buffer.

use std::ops::Range;

use barrow_sql::arrow::array::RecordBatch;
use barrow_sql::arrow::datatypes::Schema;
use barrow_sql::postgres::{self, BinaryColumn, with_length};
use barrow_sql::{Error, Response, Step, TextColumn};
use pgwire::messages::data::{FieldDescription, MESSAGE_TYPE_BYTE_DATA_ROW, RowDescription};
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::CommandComplete;
use smallvec::SmallVec;

use super::connection::Connection;
use super::transport::Transport;
use super::{Result, protocol_violation};

const EMPTY_STEPS_BEFORE_YIELDING: usize = 4;

/// Text or binary, for each of some values. No code means all text, and one applies to all.
#[derive(Clone, Default)]
pub(super) struct Formats(SmallVec<[i16; 4]>);

impl Formats {
    pub fn new(codes: Vec<i16>, values: usize) -> Result<Self, Error> {
        match codes.iter().all(|code| matches!(code, 0 | 1))
            && (codes.len() <= 1 || codes.len() == values)
        {
            true => Ok(Self(codes.into())),
            false => {
                Err(protocol_violation(format!("the format codes do not fit {values} values")))
            }
        }
    }

    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(index).or(self.0.first()) == Some(&1)
    }
}

/// A response, and how much of it has been sent.
pub(super) struct Cursor {
    response: Response,
    /// A batch, and its rows that are left.
    unsent: Option<(RecordBatch, Range<usize>)>,
    notices_sent: usize,
}

impl Cursor {
    pub fn new(response: Response) -> Self {
        Self { response, unsent: None, notices_sent: 0 }
    }
}

enum Column<'a> {
    Text(TextColumn<'a>),
    Binary(BinaryColumn<'a>),
}

/// Writes rows until the buffer is full, and returns how many.
fn write_rows(
    transport: &mut Transport,
    batch: &RecordBatch,
    rows: Range<usize>,
    formats: &Formats,
) -> usize {
    let columns =
        batch.columns().iter().enumerate().map(|(index, array)| match formats.is_binary(index) {
            true => (
                array.nulls(),
                Column::Binary(BinaryColumn::new(array, batch.schema_ref().field(index))),
            ),
            false => (array.nulls(), Column::Text(TextColumn::new(array))),
        });
    let columns: SmallVec<[_; 8]> = columns.collect();
    let mut written = 0;
    while written < rows.len() && !transport.is_full() {
        let row = rows.start + written;
        transport.output.push(MESSAGE_TYPE_BYTE_DATA_ROW);
        with_length(&mut transport.output, 4, |out| {
            out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
            for (nulls, column) in &columns {
                match column {
                    _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => {
                        out.extend_from_slice(&(-1i32).to_be_bytes())
                    }
                    Column::Text(column) => with_length(out, 0, |out| column.write(row, out)),
                    Column::Binary(column) => with_length(out, 0, |out| column.write(row, out)),
                }
            }
        });
        written += 1;
    }
    written
}

impl Connection {
    pub(super) fn send_row_description(
        &mut self,
        schema: &Schema,
        formats: &Formats,
    ) -> Result<()> {
        let fields = schema.fields().iter().enumerate().map(|(index, field)| {
            let (name, oid) = (field.name().replace('\0', "\\0"), postgres::of_field(field).oid());
            let (table, column) = postgres::origin(field);
            FieldDescription::new(
                name,
                table.cast_signed(),
                column,
                oid,
                -1,
                -1,
                formats.is_binary(index).into(),
            )
        });
        self.transport.send(RowDescription::new(fields.collect()))
    }

    /// Sends up to `max_rows` rows and then, if that was all, the notices and the command tag.
    pub(super) async fn send_results(
        &mut self,
        cursor: &mut Cursor,
        formats: &Formats,
        max_rows: usize,
    ) -> Result<()> {
        let (mut sent, mut empty_steps) = (0, 0);
        loop {
            match &mut cursor.unsent {
                Some(_) if sent == max_rows => return self.transport.send(PortalSuspended::new()),
                Some((batch, rows)) => {
                    let allowed = rows.start..rows.start + rows.len().min(max_rows - sent);
                    let written = write_rows(&mut self.transport, batch, allowed, formats);
                    (sent, rows.start) = (sent + written, rows.start + written);
                    cursor.unsent.take_if(|(_, rows)| rows.start == rows.end);
                    if self.transport.is_full() {
                        self.flush().await?;
                    }
                }
                None => match cursor.response.step()? {
                    Step::Rows(batch) => {
                        let rows = 0..batch.num_rows();
                        cursor.unsent = Some((batch, rows));
                    }
                    // A long run of tombstones must not keep other connections waiting.
                    Step::Progress => {
                        empty_steps += 1;
                        if empty_steps > EMPTY_STEPS_BEFORE_YIELDING {
                            tokio::task::yield_now().await;
                        }
                    }
                    Step::End => break,
                },
            }
        }
        let response = &cursor.response;
        for notice in &response.notices()
            [std::mem::replace(&mut cursor.notices_sent, response.notices().len())..]
        {
            self.transport.send_report(notice, "")?;
        }
        self.transport.send(CommandComplete::new(response.tag()))
    }
}
