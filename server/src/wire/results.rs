//! Results as messages.

use barrow_sql::arrow::array::RecordBatch;
use barrow_sql::arrow::datatypes::Schema;
use barrow_sql::{CopyOut, Cursor, Formats, Report, RowEncoder, Step, postgres};
use pgwire::messages::data::{FieldDescription, MESSAGE_TYPE_BYTE_DATA_ROW, RowDescription};

use super::Result;
use super::connection::Connection;

const EMPTY_STEPS_BEFORE_YIELDING: usize = 4;

#[inline]
pub(super) async fn next_batch(cursor: &Cursor, rows_max: u64) -> Result<Option<RecordBatch>> {
    for empty_steps in 0.. {
        match cursor.step(rows_max)? {
            Step::Rows(batch) => return Ok(Some(batch)),
            // A long run of tombstones must not keep other connections waiting.
            Step::Progress if empty_steps >= EMPTY_STEPS_BEFORE_YIELDING => {
                tokio::task::yield_now().await
            }
            Step::Progress => {}
            Step::End => break,
        }
    }
    Ok(None)
}

impl Connection {
    pub(super) fn send_row_description(
        &mut self,
        schema: &Schema,
        origins: &[(u32, i16)],
        formats: &Formats,
    ) -> Result<()> {
        let fields = schema.fields().iter().enumerate().map(|(index, field)| {
            let (oid, length, modifier) = postgres::describe(field);
            let (table, column) = origins.get(index).copied().unwrap_or_default();
            FieldDescription::new(
                field.name().replace('\0', "\\0"),
                table.cast_signed(),
                column,
                oid,
                length,
                modifier,
                formats.is_binary(index).into(),
            )
        });
        self.transport.send(RowDescription::new(fields.collect()))
    }

    pub(super) fn send_notices(&mut self, notices: &[Report]) -> Result<()> {
        let mut shown = notices.iter().filter(|notice| self.session.shows(notice));
        shown.try_for_each(|notice| self.transport.send_report(notice, ""))
    }

    /// Sends up to `rows_max` rows and the notices. Returns the command tag, unless it stopped there.
    #[inline]
    pub(super) async fn send_results(
        &mut self,
        cursor: &Cursor,
        copy: Option<CopyOut>,
        formats: &Formats,
        rows_max: u64,
    ) -> Result<Option<String>> {
        let mut sent = 0;
        match &copy {
            Some(copy) => Box::pin(self.copy_out(cursor, copy)).await?,
            // With no room left it still looks ahead, so that the last row brings the warning.
            None => {
                while let Some(batch) = next_batch(cursor, rows_max - sent).await?
                    && sent < rows_max
                {
                    let encoder = RowEncoder::new(&batch, |index| formats.is_binary(index));
                    for row in 0..batch.num_rows() {
                        self.transport
                            .send_with(MESSAGE_TYPE_BYTE_DATA_ROW, |out| encoder.write(row, out));
                        if self.transport.is_full() {
                            self.flush().await?;
                        }
                    }
                    sent += batch.num_rows() as u64;
                }
            }
        }
        self.send_notices(&cursor.take_notices())?;
        Ok((sent < rows_max).then(|| cursor.tag(sent)))
    }
}
