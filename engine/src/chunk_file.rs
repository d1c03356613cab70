//! Immutable files made of checksummed, compressed chunks and a footer that indexes them.
//!
//! ```text
//! header | chunk ... | footer chunk | length of the footer chunk: u32
//! chunk: payload | size before compression, or 0 if stored as is: u32 | CRC-32 of both: u32
//! ```

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::{Decoded, Encode, Reader};
use crate::directory::{Directory, FileId, FileKind, HEADER_BYTES};
use crate::error::{At, Error, Malformed, Result};
use crate::fs::{ReadFile, WriteFile};

const WRITE_BUFFER_BYTES: usize = 256 << 10;
/// Syncing as we go keeps a commit's sync from queueing behind a whole file.
pub(crate) const SYNC_INTERVAL_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Extent {
    offset: u64,
    len: u32,
}

impl Extent {
    /// Its place in the file.
    pub fn bytes(self) -> std::ops::Range<u64> {
        self.offset..self.offset + u64::from(self.len)
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        out.put_varint(self.offset);
        out.put_varint(self.len.into());
    }

    pub fn decode(reader: &mut Reader) -> Decoded<Self> {
        Ok(Self { offset: reader.varint()?, len: reader.number()? })
    }
}

/// Removes its file when dropped, unless the manifest has taken it over.
pub(crate) struct UnlistedFile {
    directory: Arc<Directory>,
    kind: FileKind,
    pub id: FileId,
    pub size_bytes: u64,
    kept: bool,
}

impl UnlistedFile {
    pub fn keep(mut self) {
        self.kept = true;
    }
}

impl Drop for UnlistedFile {
    fn drop(&mut self) {
        if !self.kept {
            self.directory.discard(self.kind, self.id);
        }
    }
}

/// A chunk as a file holds it. Making one is the costly part of writing, and needs no file.
pub(crate) struct Packed(Vec<u8>);

impl Packed {
    pub fn new(payload: &[u8]) -> Result<Self> {
        let too_large = |_| Error::LimitExceeded("a row is larger than 2 GiB".into());
        let mut raw_len = i32::try_from(payload.len()).map_err(too_large)?;
        let mut chunk = lz4_flex::block::compress(payload);
        if chunk.len() >= payload.len() - payload.len() / 8 {
            payload.clone_into(&mut chunk);
            raw_len = 0;
        }
        chunk.reserve_exact(2 * size_of::<u32>());
        chunk.extend_from_slice(&raw_len.to_le_bytes());
        chunk.extend_from_slice(&crc32fast::hash(&chunk).to_le_bytes());
        Ok(Self(chunk))
    }
}

pub(crate) struct ChunkWriter {
    unlisted: UnlistedFile,
    path: PathBuf,
    file: Box<dyn WriteFile>,
    buffer: Vec<u8>,
    written: u64,
    synced: u64,
}

impl ChunkWriter {
    pub fn create(directory: &Arc<Directory>, kind: FileKind) -> Result<Self> {
        let id = directory.new_file_id();
        let path = directory.path(kind, id);
        let file = directory.fs.create(&path).at(&path)?;
        let unlisted =
            UnlistedFile { directory: directory.clone(), kind, id, size_bytes: 0, kept: false };
        Ok(Self { unlisted, path, file, buffer: kind.header(), written: 0, synced: 0 })
    }

    pub fn write(&mut self, payload: &[u8]) -> Result<Extent> {
        self.append(&Packed::new(payload)?)
    }

    pub fn append(&mut self, Packed(chunk): &Packed) -> Result<Extent> {
        let offset = self.written + self.buffer.len() as u64;
        let extent = Extent { offset, len: chunk.len() as u32 };
        self.buffer.extend_from_slice(chunk);
        if self.buffer.len() >= WRITE_BUFFER_BYTES {
            self.drain(SYNC_INTERVAL_BYTES)?;
        }
        Ok(extent)
    }

    fn drain(&mut self, sync_after_bytes: u64) -> Result<()> {
        self.file.append(&self.buffer).at(&self.path)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        // Runs are scratch: no crash needs them.
        if self.written - self.synced >= sync_after_bytes && self.unlisted.kind != FileKind::Run {
            self.unlisted.directory.synced(self.file.sync(), &self.path)?;
            self.synced = self.written;
        }
        Ok(())
    }

    /// Writes the footer and syncs, so that the manifest never lists a file that is not whole.
    pub fn finish(mut self, footer: &impl Serialize) -> Result<UnlistedFile> {
        let footer = postcard::to_stdvec(footer).expect("footers hold only plain data");
        let extent = self.write(&footer)?;
        self.buffer.extend_from_slice(&extent.len.to_le_bytes());
        self.drain(0)?;
        self.unlisted.size_bytes = self.written;
        Ok(self.unlisted)
    }
}

pub(crate) struct ChunkReader {
    kind: FileKind,
    path: PathBuf,
    file: Box<dyn ReadFile>,
    pub size_bytes: u64,
}

impl ChunkReader {
    pub fn open<F: DeserializeOwned>(
        directory: &Directory,
        kind: FileKind,
        id: FileId,
    ) -> Result<(Self, F)> {
        let reader = Self::open_unread(directory, kind, id)?;
        reader.footer().map(|footer| (reader, footer))
    }

    pub fn open_unread(directory: &Directory, kind: FileKind, id: FileId) -> Result<Self> {
        let path = directory.path(kind, id);
        let file = directory.fs.open(&path).at(&path)?;
        Ok(Self { size_bytes: file.size().at(&path)?, kind, path, file })
    }

    pub fn footer<F: DeserializeOwned>(&self) -> Result<F> {
        let Self { kind, path, file, size_bytes } = self;
        let truncated = || Error::corrupt(path, "it does not end with a footer");
        let body_bytes = size_bytes.checked_sub(HEADER_BYTES as u64 + 4).ok_or_else(truncated)?;
        kind.check_header(&file.read_at(0, HEADER_BYTES).at(path)?, path)?;
        let len = file.read_at(size_bytes - 4, 4).at(path)?;
        let len = u32::from_le_bytes([len[0], len[1], len[2], len[3]]);
        let offset =
            body_bytes.checked_sub(len.into()).ok_or_else(truncated)? + HEADER_BYTES as u64;
        self.decode(Extent { offset, len }, |bytes| {
            postcard::from_bytes(&bytes).map_err(|_| Malformed)
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn decode<T>(
        &self,
        extent: Extent,
        decode: impl FnOnce(Vec<u8>) -> Decoded<T>,
    ) -> Result<T> {
        let mut bytes = self.file.read_at(extent.offset, extent.len as usize).at(&self.path)?;
        let checked = bytes
            .split_last_chunk()
            .filter(|(body, checksum)| crc32fast::hash(body) == u32::from_le_bytes(**checksum))
            .and_then(|(body, _)| body.split_last_chunk());
        let Some((payload, raw_len)) = checked else {
            let problem = format!("the checksum of the chunk at byte {} is wrong", extent.offset);
            return Err(Error::corrupt(&self.path, problem));
        };
        match u32::from_le_bytes(*raw_len) {
            0 => bytes.truncate(payload.len()),
            raw_len => {
                let raw = lz4_flex::block::decompress(payload, raw_len as usize);
                bytes = raw.map_err(|error| Error::corrupt(&self.path, error))?;
            }
        }
        decode(bytes).at(&self.path)
    }
}
