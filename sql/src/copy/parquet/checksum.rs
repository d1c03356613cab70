//! Few writers give pages checksums, so a changed byte can pass for data. The footer of a file that
//! Barrow wrote has a CRC-32 of all its pages.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use crc32fast::Hasher;
use parquet::file::metadata::{FileMetaData, KeyValue};

use super::read::damaged;
use crate::error::Result;
use crate::meter::Meter;

pub(super) const CREATED_BY: &str = concat!("barrow version ", env!("CARGO_PKG_VERSION"));
const KEY: &str = "barrow.crc32";
const READ_BYTES: u64 = 1 << 20;

/// Keeps what is written until it is taken.
#[derive(Default)]
pub(super) struct Summed {
    pub bytes: Vec<u8>,
    hasher: Hasher,
    len: u64,
}

impl Summed {
    /// Of all that was written so far: its length, and then its CRC.
    pub fn entry(&self) -> KeyValue {
        KeyValue::new(KEY.into(), format!("{} {}", self.len, self.hasher.clone().finalize()))
    }
}

impl Write for Summed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.len += bytes.len() as u64;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn check(file: &File, footer: &FileMetaData, meter: &Meter) -> Result<()> {
    // A tool that rewrites a file may keep its entries, but signs it with its own name.
    let is_ours = footer.created_by().is_some_and(|writer| writer.starts_with("barrow version "));
    let mut entries = footer.key_value_metadata().into_iter().flatten();
    let Some(entry) = entries.find(|entry| is_ours && entry.key == KEY) else { return Ok(()) };
    let parse = |text: &str| {
        let (len, crc) = text.split_once(' ')?;
        len.parse::<u64>().ok().zip(crc.parse::<u32>().ok())
    };
    let wrong = || damaged("its checksum is wrong");
    let (len, crc) = entry.value.as_deref().and_then(parse).ok_or_else(wrong)?;
    let (mut hasher, mut piece) = (Hasher::new(), Vec::new());
    for start in (0..len).step_by(READ_BYTES as usize) {
        meter.check_running()?;
        piece.resize(READ_BYTES.min(len - start) as usize, 0);
        file.read_exact_at(&mut piece, start).map_err(damaged)?;
        hasher.update(&piece);
    }
    if hasher.finalize() == crc { Ok(()) } else { Err(wrong()) }
}
