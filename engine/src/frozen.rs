//! A collection, tuple or user type as the bytes of one cell.
//!
//! ```text
//! for a collection, its number of elements or entries: i32
//! for each item, its length, or -1 for a null: i32 | its bytes
//! ```
//!
//! All is big-endian. That is Cassandra's form, on whose bytes a tie between timestamps is broken.

use crate::codec::{Decoded, Reader};
use crate::scalar::{Datum, ScalarType};
use crate::types::ColumnType;

/// Cassandra counts days from 2^31 before 1970.
fn word_offset(column_type: &ColumnType) -> i64 {
    if column_type.scalar() == Some(ScalarType::Date) { i32::MIN.into() } else { 0 }
}

impl ColumnType {
    /// Starts a frozen value that will have so many items.
    pub fn begin_frozen(&self, items: usize, out: &mut Vec<u8>) {
        if self.is_collection() {
            let count = if matches!(self, Self::Map(..)) { items / 2 } else { items };
            out.extend_from_slice(&(count as u32).to_be_bytes());
        }
    }

    /// Appends a value of this type as the next item of a frozen one.
    pub fn put_item(&self, item: Option<Datum>, out: &mut Vec<u8>) {
        let word;
        let bytes = match (item, self.word_bytes()) {
            (None, _) => return out.extend_from_slice(&(-1i32).to_be_bytes()),
            (Some(item), None) => item.bytes(),
            (Some(item), Some(width)) => {
                word = (item.word() ^ word_offset(self)).to_be_bytes();
                &word[8 - width..]
            }
        };
        out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
        out.extend_from_slice(bytes);
    }

    /// The items of a frozen value, with their types. Fields that it predates are null.
    pub fn items<'t, 'a>(
        &'t self,
        frozen: &'a [u8],
    ) -> impl Iterator<Item = Decoded<(&'t Self, Option<Datum<'a>>)>> {
        let is_collection = self.is_collection();
        let mut reader = Reader(frozen.get(if is_collection { 4 } else { 0 }..).unwrap_or(&[]));
        (0..).map_while(move |index| {
            let item_type = self.item_type(index)?;
            if reader.is_empty() {
                return (!is_collection).then_some(Ok((item_type, None)));
            }
            let item = item_type.take_item(&mut reader).inspect_err(|_| reader.0 = &[]);
            Some(item.map(|item| (item_type, item)))
        })
    }

    fn take_item<'a>(&self, reader: &mut Reader<'a>) -> Decoded<Option<Datum<'a>>> {
        let Ok(len) = i32::from_be_bytes(reader.array()?).try_into() else { return Ok(None) };
        let bytes = reader.take(len)?;
        if self.word_bytes().is_none() {
            return Ok(Some(Datum::Bytes(bytes)));
        }
        let sign = bytes.first().map_or(0, |first| i64::from(first.cast_signed() >> 7));
        let word = bytes.iter().fold(sign, |word, byte| word << 8 | i64::from(*byte));
        Ok(Some(Datum::Word(word ^ word_offset(self))))
    }
}
