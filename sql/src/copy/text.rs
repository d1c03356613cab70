//! Reading text and CSV, as people save them.

use barrow_engine::Column;

use super::CopyFrom;
use super::format::Format;
use super::header;
use super::records::{Fields, Search, utf8};
use super::target::Target;
use crate::error::{Error, Report, Result, code};
use crate::value::Value;
use crate::write::{self, RowSource};

const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(super) struct TextReader {
    search: Search,
    /// The line on which the next record starts.
    line: usize,
    first_line: usize,
    /// Until the header is found, the records before it with their lines.
    before_header: Option<Vec<(usize, String)>>,
    fields: Fields,
    /// The positions of the fields that are not loaded.
    skipped: Vec<usize>,
    has_ended: bool,
    /// The first row of nothing but empty text below a header, as a spreadsheet may leave one.
    doubtful_line: Option<usize>,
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
            match text.map(|text| Value::parse(text, &column.column_type)) {
                // Many exporters quote every field, the empty ones too.
                Some(Err(_)) if text == Some("") => Ok(Value::Null),
                parsed => parsed.unwrap_or(Ok(Value::Null)),
            }
        });
        parsed.map(|value| take(&value)).map_err(|error| {
            let is_missing = matches!(
                self.0.get(position, self.1),
                Ok(Some("NA" | "N/A" | "NULL" | "null" | "\\N"))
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

impl TextReader {
    pub fn new(format: &Format) -> Self {
        Self {
            search: Search::default(),
            line: 1,
            first_line: 1,
            before_header: format.has_header.then(Vec::new),
            fields: Fields::default(),
            skipped: Vec::new(),
            has_ended: false,
            doubtful_line: None,
        }
    }

    pub fn start_at_line(&mut self, line: usize) {
        (self.line, self.first_line) = (line, line);
    }

    pub fn locate(&self, error: Error) -> Error {
        on_line(error, self.line)
    }

    /// Loads the whole records at the start of `bytes`, and returns their length.
    pub fn read(&mut self, bytes: &[u8], is_last: bool, target: &mut Target) -> Result<usize> {
        let mut start = 0;
        while let Some(end) = target.plan.format.find_record_end(bytes, &mut self.search) {
            self.take_record(&bytes[start..end], target)?;
            (start, self.search.offset) = (end, end);
        }
        self.search.offset -= start;
        if is_last {
            self.take_record(&bytes[start..], target)?;
            self.load_by_position(target)?;
            target.notices.extend(self.doubtful_line.map(|line| Report {
                hint: Some("FORMAT csv skips empty rows.".into()),
                ..Report::notice(format!("line {line} was loaded as a row of empty text"))
            }));
        }
        Ok(start)
    }

    #[inline]
    fn take_record(&mut self, bytes: &[u8], target: &mut Target) -> Result<()> {
        let line = self.line;
        let record = utf8(bytes).map_err(|error| on_line(error, line))?;
        let record = record.strip_suffix('\n').unwrap_or(record);
        let record = record.strip_suffix('\r').unwrap_or(record);
        let record = if line == self.first_line {
            record.strip_prefix(BYTE_ORDER_MARK).unwrap_or(record)
        } else {
            record
        };
        self.line += 1;
        if std::mem::take(&mut self.search.saw_quotes) {
            self.line += record.matches('\n').count();
        }
        // psql before version 18 passes on the line that ends a script's data.
        let is_csv_file = target.plan.format.is_csv() && target.plan.file.is_some();
        if record == "\\." && !self.has_ended && !is_csv_file {
            self.has_ended = true;
            return Ok(());
        }
        let delimiter = target.plan.format.delimiter;
        if record.bytes().all(|byte| byte == delimiter || byte == b' ') {
            let is_above_rows = self.before_header.as_ref().is_some_and(Vec::is_empty);
            if bytes.is_empty()
                || self.has_ended
                || is_above_rows
                || !could_be_row(record, &target.plan)
            {
                return Ok(());
            } else if target.plan.format.has_header && self.before_header.is_none() {
                self.doubtful_line.get_or_insert(line);
            }
        }
        if self.has_ended {
            return Err(on_line(
                Error::new(code::BAD_COPY_FORMAT, "there is data after the end marker \\."),
                line,
            ));
        }
        let Some(before_header) = &mut self.before_header else {
            return self.load_record(record, line, target);
        };

        let CopyFrom { table, columns, columns_were_listed, format, .. } = &mut target.plan;
        let Some(header) =
            header::recognize(record, format, &table.schema, columns, *columns_were_listed)
        else {
            before_header.push((line, record.to_owned()));
            return if before_header.len() > header::TITLE_LINES_MAX {
                self.load_by_position(target)
            } else {
                Ok(())
            };
        };
        // Rows above a line that only looks like a header must not be taken for titles.
        let looks_like_a_row =
            |(_, record): &(usize, String)| header::has_every_field(record, format, columns.len());
        if before_header.iter().skip(1).any(looks_like_a_row) {
            self.load_by_position(target)?;
            return self.load_record(record, line, target);
        }
        if !before_header.is_empty() {
            target.notices.push(Report::notice(format!(
                "the header is on line {line}; the lines above it were skipped"
            )));
        }
        format.has_spaces = header.columns.len() > 1
            && record.split(char::from(header.delimiter)).skip(1).all(|name| name.starts_with(' '));
        (format.delimiter, self.before_header, self.skipped) =
            (header.delimiter, None, header.skipped);
        target.take_columns(header.columns)
    }

    /// No line named the columns: the first is the header, whatever it says, and the rest are rows.
    fn load_by_position(&mut self, target: &mut Target) -> Result<()> {
        let mut records = self.before_header.take().unwrap_or_default().into_iter();
        if let Some((line, first)) = records.next() {
            let CopyFrom { table, columns, format, .. } = &target.plan;
            // Below an empty line, this one may as well be the first row.
            if format.header_must_match || line > self.first_line {
                let error =
                    Error::new(code::BAD_COPY_FORMAT, "expected a header that names the columns");
                return Err(on_line(
                    error.with_hint("Correct the header, or leave HEADER out."),
                    line,
                ));
            }
            header::check_positional(&first, format, &table.schema, columns)
                .map_err(|error| on_line(error, line))?;
        }
        records.try_for_each(|(line, record)| self.load_record(&record, line, target))
    }

    #[inline]
    fn load_record(&mut self, record: &str, line: usize, target: &mut Target) -> Result<()> {
        let Self { fields, skipped, .. } = self;
        let loaded = target.plan.format.split(record.as_bytes(), fields).and_then(|()| {
            let plan = &target.plan;
            let expected = plan.columns.len() + skipped.len();
            let is_blank =
                |index| fields.get(index, record).is_ok_and(|text| text.is_none_or(str::is_empty));
            // Spreadsheets pad rows with empty fields.
            if fields.len() < expected || !(expected..fields.len()).all(is_blank) {
                let error = Error::new(
                    code::BAD_COPY_FORMAT,
                    format!("expected {expected} fields, found {}", fields.len()),
                );
                let (format, delimiter) = (
                    if plan.format.is_csv() { "csv" } else { "text" },
                    char::from(plan.format.delimiter),
                );
                return Err(error.with_hint(format!(
                    "It was read with FORMAT {format} and DELIMITER {delimiter:?}."
                )));
            }
            fields.remove(skipped);
            target.put(&mut FieldRow(fields, record))
        });
        loaded.map_err(|error| on_line(error, line))
    }
}

fn on_line(error: Error, line: usize) -> Error {
    error.within(format_args!("COPY, line {line}"))
}

/// Whether a record of separators and spaces is also a whole row of text. CSV would quote one.
fn could_be_row(record: &str, CopyFrom { table, columns, format, .. }: &CopyFrom) -> bool {
    let is_text = |index: &usize| table.schema.columns[*index].column_type.arrow().is_string();
    !format.is_csv()
        && columns.iter().all(is_text)
        && record.split(char::from(format.delimiter)).count() == columns.len()
}
