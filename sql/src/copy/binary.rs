//! Reading PostgreSQL's binary `COPY` format.

use barrow_engine::Column;
use bytes::Buf;
use postgres_types::Type;
use smallvec::SmallVec;

use super::CopyFrom;
use super::target::Target;
use crate::error::{Error, Result, code};
use crate::postgres;
use crate::value::Value;
use crate::write::{self, RowSource};

pub(super) const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
/// In place of a row's count of fields.
pub(super) const TRAILER: i16 = -1;

pub(super) struct BinaryReader {
    types: Vec<Type>,
    /// The number of the next row, or 0 before the header.
    row: u64,
    has_ended: bool,
}

type Fields<'a> = SmallVec<[Option<&'a [u8]>; 16]>;

struct BinaryRow<'a>(&'a [Option<&'a [u8]>], &'a [Type]);

impl RowSource for BinaryRow<'_> {
    #[inline]
    fn with_value<T>(
        &mut self,
        position: usize,
        column: &Column,
        take: impl FnOnce(&Value) -> T,
    ) -> Result<T> {
        let value = self.0[position]
            .map_or(Ok(Value::Null), |bytes| postgres::decode(bytes, &self.1[position]));
        let taken = value.and_then(|value| Ok(take(&*value.coerce(&column.column_type)?)));
        taken.map_err(|error| write::in_column(error, column))
    }

    #[inline]
    fn text(&self, position: usize) -> Option<&str> {
        str::from_utf8(self.0[position]?).ok()
    }
}

fn malformed(problem: impl Into<String>) -> Error {
    Error::new(code::BAD_COPY_FORMAT, problem)
}

/// What follows the header, if all of that has come.
fn skip_header(bytes: &[u8]) -> Result<Option<&[u8]>> {
    if !SIGNATURE.starts_with(&bytes[..bytes.len().min(SIGNATURE.len())]) {
        return Err(malformed("the data does not begin as binary COPY data does"));
    }
    let mut rest = bytes.get(SIGNATURE.len()..).unwrap_or_default();
    match (rest.try_get_u32(), rest.try_get_u32()) {
        // A reader may ignore only the low half of the flags.
        (Ok(0x1_0000..), _) => Err(malformed("the header has flags that are not known")),
        (Ok(_), Ok(extension_bytes)) => Ok(rest.get(extension_bytes as usize..)),
        _ => Ok(None),
    }
}

/// Takes so many fields off the front of `rest`, if all have come.
#[inline]
fn take_fields<'a>(rest: &mut &'a [u8], count: usize) -> Option<Fields<'a>> {
    let field = |_| match rest.try_get_i32().ok()? {
        -1 => Some(None),
        bytes => rest.split_off(..bytes.cast_unsigned() as usize).map(Some),
    };
    (0..count).map(field).collect()
}

impl BinaryReader {
    pub fn new(plan: &CopyFrom) -> Self {
        let type_of =
            |index: &usize| postgres::of_column(&plan.table.schema.columns[*index].column_type);
        Self { types: plan.columns.iter().map(type_of).collect(), row: 0, has_ended: false }
    }

    pub fn locate(&self, error: Error) -> Error {
        match self.row {
            0 => error.within("COPY"),
            row => error.within(format_args!("COPY, row {row}")),
        }
    }

    /// Loads the whole rows at the start of `bytes`, and returns their length.
    pub fn read(&mut self, bytes: &[u8], is_last: bool, target: &mut Target) -> Result<usize> {
        let rest = self.read_rows(bytes, target).and_then(|rest| match rest {
            [_, ..] if self.has_ended => Err(malformed("there is data after the end marker")),
            // A file that was cut between two rows must not pass for a whole one.
            _ if is_last
                && (self.row == 0
                    || !rest.is_empty()
                    || !self.has_ended && target.plan.file.is_some()) =>
            {
                Err(malformed("the data is cut short"))
            }
            _ => Ok(rest),
        });
        rest.map(|rest| bytes.len() - rest.len()).map_err(|error| self.locate(error))
    }

    fn read_rows<'a>(&mut self, mut bytes: &'a [u8], target: &mut Target) -> Result<&'a [u8]> {
        if self.row == 0 {
            let Some(rest) = skip_header(bytes)? else { return Ok(bytes) };
            (bytes, self.row) = (rest, 1);
        }
        let (mut rest, expected) = (bytes, self.types.len());
        while !self.has_ended
            && let Ok(count) = rest.try_get_i16()
        {
            if count == TRAILER {
                self.has_ended = true;
            } else if count as usize != expected {
                return Err(malformed(format!("expected {expected} fields, found {count}")));
            } else {
                let Some(fields) = take_fields(&mut rest, expected) else { break };
                target.put(&mut BinaryRow(&fields, &self.types))?;
                self.row += 1;
            }
            bytes = rest;
        }
        Ok(bytes)
    }
}
