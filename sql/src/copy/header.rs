//! Finding the header of a file, and what it says about the rest.

use barrow_engine::Schema;

use super::format::Format;
use super::records::Fields;
use crate::error::{Error, Result, code};

/// How many lines of titles may stand above a header.
pub(super) const TITLE_LINES_MAX: usize = 20;
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

pub(super) struct Header {
    pub delimiter: u8,
    /// The schema's index of each field's column, but for those that are skipped.
    pub columns: Vec<usize>,
    /// The positions of the fields that name no column to load.
    pub skipped: Vec<usize>,
}

/// `Dep Time`, `dep-time` and `DEP_TIME` all name `dep_time`.
fn simplified(name: &str) -> String {
    name.trim().to_lowercase().replace([' ', '-'], "_")
}

/// The one of `columns` that a field of this name stands for.
pub(super) fn column_named(name: &str, schema: &Schema, columns: &[usize]) -> Option<usize> {
    let find = |matches: &dyn Fn(&str) -> bool| {
        columns.iter().copied().find(|index| matches(&schema.columns[*index].name))
    };
    find(&|column| column == name)
        .or_else(|| find(&|column| simplified(column) == simplified(name)))
}

/// For each field of a record, the one of `columns` that it names.
fn named_columns(
    record: &str,
    format: &Format,
    schema: &Schema,
    columns: &[usize],
) -> Vec<(String, Option<usize>)> {
    let mut fields = Fields::default();
    let count = format.split(record.as_bytes(), &mut fields).map_or(0, |()| fields.len());
    let name_of = |index| fields.get(index, record).ok().flatten().unwrap_or_default();
    let named = |name: &str| (name.to_owned(), column_named(name, schema, columns));
    (0..count).map(name_of).map(named).collect()
}

/// Reads a record as a header. If `columns` `were_listed`, it names them all and may have other
/// fields. Otherwise it has no others, and may leave out any but a key column.
pub(super) fn recognize(
    record: &str,
    format: &Format,
    schema: &Schema,
    columns: &[usize],
    were_listed: bool,
) -> Option<Header> {
    let others = DELIMITERS.into_iter().filter(|_| format.is_csv() && !format.delimiter_was_given);
    [format.delimiter].into_iter().chain(others).find_map(|delimiter| {
        let mut format = format.clone();
        format.delimiter = delimiter;
        let mut names = named_columns(record, &format, schema, columns);
        while names.pop_if(|(name, _)| name.trim().is_empty()).is_some() {}
        let named: Vec<usize> = names.iter().filter_map(|(_, column)| *column).collect();
        let skipped: Vec<_> = (0..names.len()).filter(|at| names[*at].1.is_none()).collect();
        (skipped.is_empty() || were_listed && !format.header_must_match).then_some(())?;
        let times_named = |index: &usize| named.iter().filter(|named| *named == index).count();
        let is_complete = columns.iter().all(|index| match times_named(index) {
            0 => !were_listed && !schema.columns[*index].is_key(),
            times => times == 1,
        });
        is_complete.then_some(Header { delimiter, columns: named, skipped })
    })
}

pub(super) fn has_every_field(record: &str, format: &Format, count: usize) -> bool {
    let mut fields = Fields::default();
    let is_filled = |fields: &Fields, index| {
        fields.get(index, record).is_ok_and(|text| text.is_some_and(|text| !text.is_empty()))
    };
    format.split(record.as_bytes(), &mut fields).is_ok()
        && fields.len() >= count
        && (0..count).filter(|index| is_filled(&fields, *index)).count() >= count.min(2)
}

/// With no header recognized, the fields are taken by position, as PostgreSQL takes them. This
/// refuses to when the first line suggests that they are in another order.
pub(super) fn check_positional(
    record: &str,
    format: &Format,
    schema: &Schema,
    columns: &[usize],
) -> Result<()> {
    let names = named_columns(record, format, schema, columns);
    let is_misplaced = |(position, (_, named)): (usize, &(String, Option<usize>))| {
        named.is_some_and(|named| columns.get(position) != Some(&named))
    };
    let has_extra = names.len() > columns.len() && names.iter().any(|(_, named)| named.is_some());
    if !has_extra && !names.iter().enumerate().any(is_misplaced) {
        return Ok(());
    }
    let problem = match names.iter().find(|(_, named)| named.is_none()) {
        Some((unknown, _)) => {
            format!("the header names \"{unknown}\", which is not among the columns to load")
        }
        None => "the header leaves out or repeats a column to load".into(),
    };
    Err(Error::new(code::BAD_COPY_FORMAT, problem)
        .with_hint("Correct the header, or list the columns to load: COPY t (a, b) FROM ..."))
}
