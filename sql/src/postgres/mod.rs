//! PostgreSQL's types, and its binary form of values.

mod binary;
mod types;

pub use binary::{BinaryColumn, decode, text};
pub use postgres_types::Type;
pub(crate) use types::{MODIFIER_OFFSET, NO_MODIFIER, field, holding, length, modifier};
pub use types::{column_type, describe, of_column, of_field};

/// Calls `write`, and puts the length of what it wrote, plus `extra`, before it.
#[inline]
pub fn with_length(out: &mut Vec<u8>, extra: usize, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    write(out);
    let length = (out.len() - start - 4 + extra) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}
