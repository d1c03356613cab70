//! Parquet files. One that is loaded gives batches, which go the way of an append.

mod checksum;
mod decimals;
mod leaves;
mod read;
mod write;

pub(super) use self::read::load;
pub(crate) use self::write::ParquetStream;

const MAGIC: &[u8] = b"PAR1";

/// Whether these are the first bytes of a file: the magic, and the first field of a header.
pub(super) fn begins(bytes: &[u8]) -> bool {
    bytes.strip_prefix(MAGIC).is_some_and(|rest| rest.starts_with(&[0x15]))
}
