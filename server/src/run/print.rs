//! Results as text.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::Arc;

use barrow_sql::arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use barrow_sql::arrow::datatypes::{Field, Schema};
use barrow_sql::{CopyOut, Response, TextColumn, Value};
use unicode_width::UnicodeWidthStr;

use super::Stop;

/// A table's column widths come from this many rows; the rest stream.
const MEASURED_ROWS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Aligned columns and command tags, as psql prints them.
    Table,
    /// With a header. NULL is an empty field, empty text is "", and text that a spreadsheet would
    /// run as a formula gets an apostrophe in front.
    Csv,
    /// One object on each line.
    Json,
}

/// Keeps stored text from acting on the terminal.
pub(crate) fn visible(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    text.chars()
        .map(|character| {
            if character.is_control() {
                character.escape_debug().to_string()
            } else {
                character.into()
            }
        })
        .collect()
}

impl Format {
    pub(super) fn print(self, response: &mut Response, out: &mut impl Write) -> Result<(), Stop> {
        let Some(schema) = response.schema().cloned() else {
            return if self == Self::Table {
                writeln!(out, "{}", response.tag()).map_err(Stop::Output)
            } else {
                Ok(())
            };
        };
        if self == Self::Table {
            return print_table(&schema, response, out);
        }
        if self == Self::Csv {
            return print_csv(&schema, response, out);
        }
        let mut text = Vec::new();
        for batch in response {
            write_json(&batch?, &mut text);
            out.write_all(&text).map_err(Stop::Output)?;
            text.clear();
        }
        Ok(())
    }
}

pub(super) fn copy_out(
    format: &CopyOut,
    rows: &mut Response,
    out: &mut impl Write,
) -> Result<(), Stop> {
    format.write_all(rows, |bytes| out.write_all(bytes).map_err(Stop::Output))
}

/// Keeps stored text from acting as a formula in a spreadsheet.
fn inert(text: &str) -> Cow<'_, str> {
    let is_number = || !text.ends_with(char::is_alphabetic) && text.parse::<f64>().is_ok();
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) && !is_number() {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

fn inert_column(column: &ArrayRef) -> ArrayRef {
    if !column.data_type().is_string() {
        return column.clone();
    }
    let texts = TextColumn::new(column);
    let cell = |row| texts.get(row).map(|text| inert(&text).into_owned());
    Arc::new((0..column.len()).map(cell).collect::<StringViewArray>())
}

fn print_csv(schema: &Schema, response: &mut Response, out: &mut impl Write) -> Result<(), Stop> {
    let rename = |field: &Arc<Field>| Field::clone(field).with_name(inert(field.name()));
    let format =
        CopyOut::csv(Schema::new(schema.fields().iter().map(rename).collect::<Vec<_>>()).into());
    let mut text = format.header();
    for batch in response {
        let batch = batch?;
        let columns = batch.columns().iter().map(|column| ("", inert_column(column)));
        let batch = RecordBatch::try_from_iter(columns).map_err(barrow_sql::Error::from)?;
        let write_row = format.rows(&batch);
        (0..batch.num_rows()).for_each(|row| write_row(row, &mut text));
        out.write_all(&text).map_err(Stop::Output)?;
        text.clear();
    }
    out.write_all(&text).map_err(Stop::Output)
}

fn text_columns(batch: &RecordBatch) -> Vec<TextColumn<'_>> {
    batch.columns().iter().map(|column| TextColumn::new(column)).collect()
}

fn write_json(batch: &RecordBatch, text: &mut Vec<u8>) {
    for row in 0..batch.num_rows() {
        let names = batch.schema_ref().fields().iter().map(|field| field.name().as_str().into());
        Value::Map(
            names
                .zip(batch.columns().iter().map(|column| Value::from_array(column, row)))
                .collect(),
        )
        .write_json(text);
        text.push(b'\n');
    }
}

#[derive(Clone, Copy)]
enum Align {
    Left,
    Center,
    Right,
}

fn write_table_line(
    cells: &[String],
    widths: &[usize],
    align: impl Fn(usize) -> Align,
    out: &mut impl Write,
) -> io::Result<()> {
    let padded = cells.iter().zip(widths).enumerate().map(|(index, (cell, width))| {
        let padding = width.saturating_sub(cell.width());
        let before = match align(index) {
            Align::Left => 0,
            Align::Center => padding / 2,
            Align::Right => padding,
        };
        format!(" {}{cell}{} ", " ".repeat(before), " ".repeat(padding - before))
    });
    writeln!(out, "{}", padded.collect::<Vec<_>>().join("|").trim_end())
}

fn print_table(schema: &Schema, response: &mut Response, out: &mut impl Write) -> Result<(), Stop> {
    let cells_of = |batch: RecordBatch| -> Vec<Vec<String>> {
        let columns = text_columns(&batch);
        let row_cells = |row| {
            columns
                .iter()
                .map(|column| visible(&column.get(row).unwrap_or_default()).into())
                .collect()
        };
        (0..batch.num_rows()).map(row_cells).collect()
    };
    let mut rows = Vec::new();
    while rows.len() < MEASURED_ROWS
        && let Some(batch) = response.next()
    {
        rows.extend(cells_of(batch?));
    }
    let names: Vec<String> =
        schema.fields().iter().map(|field| visible(field.name()).into()).collect();
    let width_of = |index: usize| {
        rows.iter().chain([&names]).map(|cells| cells[index].width()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..names.len()).map(width_of).collect();
    let rule = widths.iter().map(|width| "-".repeat(width + 2)).collect::<Vec<_>>().join("+");
    write_table_line(&names, &widths, |_| Align::Center, out)
        .and_then(|()| writeln!(out, "{rule}"))
        .map_err(Stop::Output)?;

    let align = |index| {
        if schema.field(index).data_type().is_numeric() { Align::Right } else { Align::Left }
    };
    let mut count = 0;
    for rows in [Ok(rows)].into_iter().chain(response.map(|batch| batch.map(cells_of))) {
        for cells in rows? {
            write_table_line(&cells, &widths, align, out).map_err(Stop::Output)?;
            count += 1;
        }
    }
    writeln!(out, "({count} row{})\n", if count == 1 { "" } else { "s" }).map_err(Stop::Output)
}
