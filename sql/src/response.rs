//! What a statement returns.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use barrow_engine::Counts;

use crate::copy::ParquetStream;
use crate::database::Shared;
use crate::error::{Report, Result};
use crate::guard::surviving_panics;
use crate::meter::{Meter, MeteredScan};
use crate::query::Running;
use crate::statistics::Call;
use crate::value::Value;
use crate::value::json::Style;
use crate::write::Written;

/// A statement's result. Rows stream from one snapshot as Arrow batches, by iterating; an abort
/// at the failure threshold comes as an item, and the warning once the last has been taken.
pub struct Response {
    /// The command tag without its count.
    command: &'static str,
    /// Rows written, or returned so far; `None` for a command whose tag has no count.
    count: Option<u64>,
    schema: Option<SchemaRef>,
    source: Source,
    /// Taken when its warnings have joined the notices.
    meter: Option<Arc<Meter>>,
    /// The same, for its counts.
    counted: Option<Arc<Meter>>,
    notices: Vec<Report>,
    /// Ends with the last row. It is dropped after the source, which reports to its meter.
    call: Option<Call>,
}

pub(crate) enum Source {
    Finished,
    Batch(RecordBatch),
    Scan(Box<MeteredScan>),
    Query(Running),
    /// What a write returns. Its count is not of these rows.
    Returned(std::vec::IntoIter<RecordBatch>),
    /// Each row of another result as one JSON object.
    Json(Box<Response>),
    /// Another result as the bytes of a Parquet file. Its count is of the rows in them.
    Parquet(Box<ParquetStream>),
    /// Rows of a cursor.
    Fetched(Box<dyn RowStream>),
}

pub(crate) trait RowStream: Send {
    fn step(&mut self, notices: &mut Vec<Report>) -> Result<Step>;
}

/// One step of reading a result.
pub enum Step {
    Rows(RecordBatch),
    /// Some work was done and found no rows.
    Progress,
    End,
}

impl Response {
    pub(crate) fn done(command: &'static str, count: Option<u64>, notices: Vec<Report>) -> Self {
        Self {
            command,
            count,
            schema: None,
            source: Source::Finished,
            meter: None,
            counted: None,
            notices,
            call: None,
        }
    }

    pub(crate) fn batch(command: &'static str, batch: RecordBatch, notices: Vec<Report>) -> Self {
        Self {
            schema: Some(batch.schema()),
            source: Source::Batch(batch),
            ..Self::done(command, None, notices)
        }
    }

    #[inline]
    pub(crate) fn select(schema: SchemaRef, source: Source, meter: Option<Arc<Meter>>) -> Self {
        Self {
            command: "SELECT",
            count: Some(0),
            schema: Some(schema),
            source,
            meter,
            counted: None,
            notices: Vec::new(),
            call: None,
        }
    }

    pub(crate) fn of_write(
        command: &'static str,
        count: Option<u64>,
        schema: Option<SchemaRef>,
        written: Written,
    ) -> Self {
        Self {
            schema,
            source: Source::Returned(written.results.into_iter()),
            ..Self::done(command, count, written.notices)
        }
    }

    /// The same rows under another command tag.
    pub(crate) fn tagged(self, command: &'static str) -> Self {
        Self { command, ..self }
    }

    /// `meter` is that of the statement, if it has one.
    #[inline]
    pub(crate) fn observed(mut self, call: Call, meter: Option<&Arc<Meter>>) -> Self {
        self.counted = meter.cloned();
        match self.source {
            Source::Finished | Source::Batch(_) | Source::Returned(_) => {
                call.end(meter.map(|meter| &**meter))
            }
            _ => self.call = Some(call.measured_by(meter.cloned())),
        }
        self
    }

    pub(crate) fn into_json(mut self) -> Self {
        let meter = self.meter.take();
        Self::select(json_schema(), Source::Json(self.into()), meter)
    }

    pub(crate) fn into_parquet(mut self, shared: &Arc<Shared>) -> Result<Self> {
        let (meter, command) = (self.meter.take(), self.command);
        let file = Source::Parquet(ParquetStream::new(self, shared.clone())?.into());
        Ok(Self::select(ParquetStream::schema(), file, meter).tagged(command))
    }

    /// The columns, if the statement returns rows.
    pub fn schema(&self) -> Option<&SchemaRef> {
        self.schema.as_ref()
    }

    /// The command tag without its count, such as `DELETE`.
    pub fn command(&self) -> &'static str {
        self.command
    }

    /// The rows written, hidden by a delete, or returned so far.
    pub fn row_count(&self) -> Option<u64> {
        self.count
    }

    /// The command tag as PostgreSQL has it, such as `DELETE 3`.
    pub fn tag(&self) -> String {
        self.count.map_or_else(|| self.command.into(), |count| format!("{} {count}", self.command))
    }

    /// Warnings and notices. Those of a query are complete once its last batch has been taken.
    pub fn notices(&self) -> &[Report] {
        &self.notices
    }

    /// The warnings among [`Self::notices`].
    pub fn warnings(&self) -> impl Iterator<Item = &Report> {
        self.notices.iter().filter(|notice| notice.severity() == "WARNING")
    }

    /// The tombstones that its scans passed, by kind. Final once the last batch has been taken.
    pub fn tombstones_read(&self) -> Counts {
        self.counted.as_ref().map(|meter| meter.counts().1).unwrap_or_default()
    }

    /// The tombstones that it wrote, by kind. A row with a TTL counts as one `ttl`.
    pub fn tombstones_written(&self) -> Counts {
        self.counted.as_ref().map(|meter| meter.counts().0).unwrap_or_default()
    }

    /// Like [`Iterator::next`], but returns after a bounded amount of work on the direct path.
    #[doc(hidden)]
    #[inline]
    pub fn step(&mut self) -> Result<Step> {
        let step = surviving_panics(|| self.read());
        let is_last = match (&step, &self.source) {
            (Ok(Step::End) | Err(_), _) => true,
            (_, Source::Scan(scan)) => scan.is_finished(),
            _ => false,
        };
        match (&step, &self.source, &mut self.count) {
            (_, Source::Parquet(file), count) => *count = file.row_count(),
            (Ok(Step::Rows(batch)), _, Some(count))
                if matches!(self.command, "SELECT" | "FETCH" | "COPY") =>
            {
                *count += batch.num_rows() as u64
            }
            _ => {}
        }
        if is_last {
            self.source = Source::Finished;
            if let Some(meter) = self.meter.take().filter(|_| step.is_ok()) {
                self.notices.extend(meter.warnings());
            }
            if let (Some(call), Err(_)) = (self.call.take(), &step) {
                call.fail(None);
            }
        }
        step
    }

    #[inline]
    fn read(&mut self) -> Result<Step> {
        if let (Some(meter), Source::Scan(_)) = (&self.meter, &self.source) {
            meter.check_running()?;
        }

        let batch = match (&mut self.source, &self.schema) {
            (Source::Scan(scan), Some(schema)) => match scan.next_batch()? {
                Some(batch) if batch.rows == 0 => return Ok(Step::Progress),
                Some(batch) => Some(record_batch(schema, batch)?),
                None => None,
            },
            (Source::Query(running), _) => running.next_batch()?,
            (Source::Returned(batches), _) => batches.next(),
            (Source::Fetched(rows), _) => return rows.step(&mut self.notices),
            (Source::Parquet(file), _) => return file.step(),
            (Source::Json(rows), _) => match rows.step()? {
                Step::Rows(batch) => Some(as_json(&batch)?),
                other => return Ok(other),
            },
            (source, _) => match std::mem::replace(source, Source::Finished) {
                Source::Batch(batch) => Some(batch),
                _ => None,
            },
        };
        Ok(batch.map_or(Step::End, |batch| {
            if batch.num_rows() == 0 { Step::Progress } else { Step::Rows(batch) }
        }))
    }

    /// Reads all remaining rows as values.
    pub fn rows(&mut self) -> Result<Vec<Vec<Value>>> {
        let mut rows = Vec::new();
        for batch in self {
            let batch = batch?;
            rows.extend((0..batch.num_rows()).map(|row| row_values(&batch, row)));
        }
        Ok(rows)
    }
}

pub(crate) fn json_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("[json]", DataType::Utf8View, true)]))
}

fn as_json(batch: &RecordBatch) -> Result<RecordBatch> {
    let names = || batch.schema_ref().fields().iter().map(|field| field.name().clone());
    let objects = (0..batch.num_rows()).map(|row| {
        Value::Record(names().zip(row_values(batch, row)).collect()).to_json(Style::Cql)
    });
    Ok(RecordBatch::try_new(
        json_schema(),
        vec![Arc::new(StringViewArray::from_iter_values(objects))],
    )?)
}

pub(crate) fn row_values(batch: &RecordBatch, row: usize) -> Vec<Value> {
    batch.columns().iter().map(|column| Value::from_array(column, row)).collect()
}

#[inline]
pub(crate) fn record_batch(schema: &SchemaRef, batch: barrow_engine::Batch) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns, &options)?)
}

impl Iterator for Response {
    type Item = Result<RecordBatch>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.step() {
                Ok(Step::Rows(batch)) => return Some(Ok(batch)),
                Ok(Step::Progress) => {}
                Ok(Step::End) => return None,
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
