//! The files that queries spill to. They have no name, so that nobody else can open them and not
//! even a crash leaves deleted rows behind in them.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::StreamExt;
use futures::stream::BoxStream;

use crate::error::{Error, code};

const BYTES_MAX: u64 = 100 << 30;
/// Each stays open, and the log and the clients need file handles too.
const FILES_MAX: usize = 1000;
const READ_BYTES: usize = 64 << 10;

pub(super) struct Files {
    /// Of them all. Each holds a clone.
    bytes: Arc<AtomicU64>,
}

#[derive(Clone)]
struct Spill(Arc<Unnamed>);

struct Unnamed {
    file: File,
    bytes: AtomicU64,
    all_bytes: Arc<AtomicU64>,
}

fn too_much() -> Error {
    Error::new(code::OUT_OF_MEMORY, "the query needs to spill more than it may")
        .with_hint("Raise memory_limit.")
}

impl Files {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { bytes: Arc::default() })
    }
}

impl TempFileFactory for Files {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        if Arc::strong_count(&self.bytes) > FILES_MAX || self.bytes.load(Relaxed) > BYTES_MAX {
            return Err(too_much().into());
        }
        let (file, all_bytes) = (tempfile::tempfile()?, self.bytes.clone());
        Ok(Arc::new(Spill(Arc::new(Unnamed { file, bytes: 0.into(), all_bytes }))))
    }
}

impl SpillFile for Spill {
    fn size(&self) -> Option<u64> {
        Some(self.0.bytes.load(Relaxed))
    }

    fn read_stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let (Self(spill), mut offset) = (self.clone(), 0);
        let mut read = move || {
            let mut piece = vec![0; READ_BYTES];
            let len = spill.file.read_at(&mut piece, offset)?;
            piece.truncate(len);
            offset += len as u64;
            Ok((len > 0).then(|| piece.into()))
        };
        Ok(futures::stream::iter(std::iter::from_fn(move || read().transpose())).boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for Spill {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = (&self.0.file).write(bytes)?;
        self.0.bytes.fetch_add(len as u64, Relaxed);
        self.0.all_bytes.fetch_add(len as u64, Relaxed);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Spill {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Drop for Unnamed {
    fn drop(&mut self) {
        self.all_bytes.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}
