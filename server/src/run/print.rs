//! Results as text.

use std::borrow::Cow;
use std::io::{self, Write};

use barrow_sql::arrow::array::RecordBatch;
use barrow_sql::arrow::datatypes::Schema;
use barrow_sql::{Response, TextColumn, Value};
use unicode_width::UnicodeWidthStr;

use super::Stop;

/// A table's column widths come from this many rows; the rest stream.
const MEASURED_ROWS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Aligned columns and command tags, as psql prints them.
    Table,
    /// With a header. NULL is an empty field, and empty text is "".
    Csv,
    /// One object on each line.
    Json,
}

/// Keeps stored text from acting on the terminal.
pub(super) fn visible(text: &str) -> Cow<'_, str> {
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
        let mut text = Vec::new();
        if self == Self::Csv {
            write_csv_line(schema.fields().len(), &mut text, |index, text| {
                text.extend_from_slice(schema.field(index).name().as_bytes());
                true
            });
        }
        for batch in response {
            if self == Self::Csv {
                write_csv(&batch?, &mut text)
            } else {
                write_json(&batch?, &mut text)
            }
            out.write_all(&text).map_err(Stop::Output)?;
            text.clear();
        }
        out.write_all(&text).map_err(Stop::Output)
    }
}

/// `write_field` returns false for a null.
fn write_csv_line(
    fields: usize,
    text: &mut Vec<u8>,
    mut write_field: impl FnMut(usize, &mut Vec<u8>) -> bool,
) {
    for index in 0..fields {
        text.extend((index > 0).then_some(b','));
        let start = text.len();
        let needs_quotes = |field: &[u8]| {
            matches!(field, b"" | b"\\.") || field.iter().any(|byte| b",\"\r\n".contains(byte))
        };
        if write_field(index, text) && needs_quotes(&text[start..]) {
            let field = text.split_off(start);
            text.push(b'"');
            text.extend(
                field
                    .iter()
                    .flat_map(|byte| std::iter::repeat_n(*byte, 1 + usize::from(*byte == b'"'))),
            );
            text.push(b'"');
        }
    }
    text.push(b'\n');
}

fn text_columns(batch: &RecordBatch) -> Vec<TextColumn<'_>> {
    batch.columns().iter().map(|column| TextColumn::new(column)).collect()
}

fn write_csv(batch: &RecordBatch, text: &mut Vec<u8>) {
    let columns = text_columns(batch);
    for row in 0..batch.num_rows() {
        write_csv_line(columns.len(), text, |index, text| {
            (!columns[index].is_null(row)).then(|| columns[index].write(row, text)).is_some()
        });
    }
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
