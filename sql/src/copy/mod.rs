//! `COPY ... FROM STDIN`: a stream of bytes, cut anywhere, to one atomic load.

mod format;
mod header;

use std::sync::Arc;

use barrow_engine::{Base, Column, Engine, Load, ServerTime, Table, Transaction};

use self::format::{Fields, Format, Search, utf8};
use crate::error::{Error, Report, Result, code};
use crate::planner::Planner;
use crate::scope;
use crate::syntax;
use crate::value::Value;
use crate::write::Defaults;
use crate::write::{self, Layout, RowSource, RowWriter, Written};

const RECORD_BYTES_MAX: usize = 256 << 20;
const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Clone)]
pub(crate) struct CopyPlan {
    table: Arc<Table>,
    columns: Vec<usize>,
    columns_were_listed: bool,
    defaults: Defaults,
    format: Format,
}

impl CopyPlan {
    pub fn bind(copy: &syntax::Copy, planner: &Planner) -> Result<Self> {
        let table = planner.scope.writable_table(&copy.table)?;
        let columns = scope::columns(&table, &copy.columns)?;
        Ok(Self {
            defaults: Layout::defaults(&table, planner)?,
            table,
            columns,
            columns_were_listed: !copy.columns.is_empty(),
            format: Format::new(&copy.options)?,
        })
    }
}

/// A `COPY` that is receiving its data. Nothing is kept unless [`crate::Session::finish_copy`]
/// succeeds.
pub struct CopyIn {
    plan: CopyPlan,
    layout: Layout,
    load: Load,
    row: RowWriter,
    skip_nulls: bool,
    now: ServerTime,
    /// Input that does not yet make a whole record.
    pending: Vec<u8>,
    search: Search,
    /// The line on which the next record starts.
    line: usize,
    /// Until the header is found, the records before it with their lines.
    before_header: Option<Vec<(usize, String)>>,
    fields: Fields,
    rows: u64,
    has_ended: bool,
    failure: Option<Error>,
    notices: Vec<Report>,
}

struct FieldRow<'a>(&'a Fields, &'a str);

impl RowSource for FieldRow<'_> {
    #[inline]
    fn with_value<T>(
        &mut self,
        position: usize,
        column: &Column,
        take: impl FnOnce(&Value) -> T,
    ) -> Result<T> {
        let text = self.0.get(position, self.1);
        let parsed = text.and_then(|text| {
            text.map_or(Ok(Value::Null), |text| Value::parse(text, &column.column_type))
        });
        parsed.map(|value| take(&value)).map_err(|error| {
            let is_missing = matches!(
                self.0.get(position, self.1),
                Ok(Some("" | "NA" | "N/A" | "NULL" | "null" | "\\N"))
            );
            let error = write::in_column(error, column);
            if is_missing {
                error.with_hint("If that stands for a missing value, say so with the NULL option.")
            } else {
                error
            }
        })
    }

    #[inline]
    fn text(&self, position: usize) -> Option<&str> {
        self.0.get(position, self.1).ok().flatten()
    }
}

impl CopyIn {
    pub(crate) fn new(plan: CopyPlan, engine: &Engine, skip_nulls: bool) -> Result<Self> {
        let table = &plan.table;
        Ok(Self {
            layout: Layout::new(table.clone(), &plan.columns, plan.defaults.clone())?,
            now: engine.now(),
            load: engine.load(table),
            row: RowWriter::new(
                Base::default(),
                table.options().default_time_to_live,
                engine.next_timestamp(),
            ),
            skip_nulls,
            pending: Vec::new(),
            search: Search::default(),
            line: 1,
            before_header: plan.format.has_header.then(Vec::new),
            fields: Fields::default(),
            rows: 0,
            has_ended: false,
            failure: None,
            notices: Vec::new(),
            plan,
        })
    }

    pub fn column_count(&self) -> usize {
        self.plan.columns.len()
    }

    /// Takes the next bytes of the input. After an error, the whole `COPY` has failed.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.failure.is_none() {
            let mut pending = std::mem::take(&mut self.pending);
            pending.extend_from_slice(bytes);
            self.failure = self.take_records(&mut pending).err();
            self.pending = pending;
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn take_records(&mut self, pending: &mut Vec<u8>) -> Result<()> {
        let mut start = 0;
        while let Some(end) = self.plan.format.find_record_end(pending, &mut self.search) {
            self.take_record(&pending[start..end])?;
            (start, self.search.offset) = (end, end);
        }
        pending.drain(..start);
        self.search.offset -= start;
        if pending.len() > RECORD_BYTES_MAX {
            let error = Error::new(code::LIMIT_EXCEEDED, "the record is longer than 256 MiB");
            return Err(on_line(error.with_hint("A quote may not have been closed."), self.line));
        }
        Ok(())
    }

    #[inline]
    fn take_record(&mut self, bytes: &[u8]) -> Result<()> {
        let line = self.line;
        let record = utf8(bytes).map_err(|error| on_line(error, line))?;
        let record = record.strip_suffix('\n').unwrap_or(record);
        let record = record.strip_suffix('\r').unwrap_or(record);
        let record =
            if line == 1 { record.strip_prefix(BYTE_ORDER_MARK).unwrap_or(record) } else { record };
        self.line += 1;
        if std::mem::take(&mut self.search.saw_quotes) {
            self.line += record.matches('\n').count();
        }
        // psql before version 18 passes on the line that ends a script's data.
        if record == "\\." && !self.has_ended {
            self.has_ended = true;
            return Ok(());
        }
        // A row needs a key, so one of nothing but separators is no row.
        let delimiter = self.plan.format.delimiter;
        if record.bytes().all(|byte| byte == delimiter || byte == b' ') {
            return Ok(());
        }
        if self.has_ended {
            return Err(on_line(
                Error::new(code::BAD_COPY_FORMAT, "there is data after the end marker \\."),
                line,
            ));
        }
        let Some(before_header) = &mut self.before_header else {
            return self.load_record(record, line);
        };

        let CopyPlan { table, columns, columns_were_listed, defaults, format } = &mut self.plan;
        let Some(header) =
            header::recognize(record, format, &table.schema, columns, *columns_were_listed)
        else {
            before_header.push((line, record.to_owned()));
            return if before_header.len() > header::TITLE_LINES_MAX {
                self.load_by_position()
            } else {
                Ok(())
            };
        };
        // Rows above a line that only looks like a header must not be taken for titles.
        let looks_like_a_row =
            |(_, record): &(usize, String)| header::has_every_field(record, format, columns.len());
        if before_header.iter().skip(1).any(looks_like_a_row) {
            self.load_by_position()?;
            return self.load_record(record, line);
        }
        if !before_header.is_empty() {
            self.notices.push(Report::notice(format!(
                "the header is on line {line}; the lines above it were skipped"
            )));
        }
        format.has_spaces = header.columns.len() > 1
            && record.split(char::from(header.delimiter)).skip(1).all(|name| name.starts_with(' '));
        self.layout = Layout::new(table.clone(), &header.columns, defaults.clone())?;
        (*columns, format.delimiter, self.before_header) = (header.columns, header.delimiter, None);
        Ok(())
    }

    /// No line named the columns: the first is the header, whatever it says, and the rest are rows.
    fn load_by_position(&mut self) -> Result<()> {
        let mut records = self.before_header.take().unwrap_or_default().into_iter();
        if let Some((line, first)) = records.next() {
            let CopyPlan { table, columns, format, .. } = &self.plan;
            header::check_positional(&first, format, &table.schema, columns)
                .map_err(|error| on_line(error, line))?;
        }
        records.try_for_each(|(line, record)| self.load_record(&record, line))
    }

    #[inline]
    fn load_record(&mut self, record: &str, line: usize) -> Result<()> {
        let Self { plan, fields, layout, row, load, .. } = self;
        let loaded = plan.format.split(record.as_bytes(), fields).and_then(|()| {
            let expected = plan.columns.len();
            let is_blank =
                |index| fields.get(index, record).is_ok_and(|text| text.is_none_or(str::is_empty));
            // Spreadsheets pad rows with empty fields.
            if fields.len() < expected || !(expected..fields.len()).all(is_blank) {
                let error = Error::new(
                    code::BAD_COPY_FORMAT,
                    format!("expected {expected} fields, found {}", fields.len()),
                );
                let (format, delimiter) = (
                    if plan.format.is_csv { "csv" } else { "text" },
                    char::from(plan.format.delimiter),
                );
                return Err(error.with_hint(format!(
                    "It was read with FORMAT {format} and DELIMITER {delimiter:?}."
                )));
            }
            let mut source = FieldRow(fields, record);
            layout.write_row(
                &layout.key(&mut source, self.now)?,
                &mut source,
                row,
                (self.now, self.skip_nulls),
                |key, cells| load.put(key, cells),
            )
        });
        self.rows += 1;
        loaded.map_err(|error| on_line(error, line))
    }

    pub(crate) fn finish(mut self, engine: &Engine, transaction: &Transaction) -> Result<Written> {
        self.write(&[])?;
        let last = std::mem::take(&mut self.pending);
        self.take_record(&last)?;
        self.load_by_position()?;
        let load = self.load.sort()?;
        // The table may have been altered while the data came.
        let catalog = engine.catalog();
        let table = catalog
            .tables
            .values()
            .find(|table| table.id == self.plan.table.id)
            .unwrap_or(&self.plan.table);
        let mut write = engine.write([table], Some(transaction))?;
        let held = write.of(table);
        self.notices.extend(write::repeats_notice(held.put_load(load, held.base.timestamp)?));
        let mut written = Written {
            commit: write.commit()?,
            rows: self.rows,
            notices: self.notices,
            ..Written::default()
        };
        let incidental = written.commit.tombstones.incidental;
        if incidental > 0 {
            let has_collections = self
                .plan
                .columns
                .iter()
                .any(|index| self.plan.table.schema.columns[*index].is_multi_cell);
            let cause = if has_collections { "NULLs and whole collections" } else { "NULLs" };
            let hint = (!self.skip_nulls).then(|| {
                "To leave a column alone where it is NULL, SET null_writes = 'skip' first.".into()
            });
            written.notices.push(Report {
                hint,
                ..Report::notice(format!("{cause} made {incidental} tombstones"))
            });
        }
        Ok(written)
    }
}

fn on_line(error: Error, line: usize) -> Error {
    error.within(format_args!("COPY, line {line}"))
}
