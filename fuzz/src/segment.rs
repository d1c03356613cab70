//! One chunk of a segment, which the first two bytes pick. The rest is what it holds once its
//! checksum has passed and it is decompressed, so that neither hides the decoders.

use std::io;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use barrow_engine::fs::{FixedFs, ReadFile};

use crate::sample::{self, FLUSHED};

const HEADER_BYTES: usize = 12;
const TRAILER_BYTES: usize = 8;

/// Each with the name of its file.
static CHUNKS: LazyLock<Vec<(&str, Range<usize>)>> = LazyLock::new(|| {
    let segments = FLUSHED.iter().filter(|(name, _)| name.ends_with(".segment"));
    segments.flat_map(|(name, file)| chunks_of(file).map(move |at| (name.as_str(), at))).collect()
});

/// A chunk ends where its checksum is found.
fn chunks_of(file: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let starting_at = |start: usize| {
        let ends_at = |end: &usize| {
            crc32fast::hash(&file[start..end - 4]).to_le_bytes() == file[end - 4..*end]
        };
        Some(start..(start + TRAILER_BYTES..=file.len()).find(ends_at)?)
    };
    std::iter::successors(starting_at(HEADER_BYTES), move |chunk| starting_at(chunk.end))
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(number, (name, at)): (u16, &(&str, Range<usize>))| {
        let (payload, trailer) = FLUSHED[*name][at.clone()].split_at(at.len() - TRAILER_BYTES);
        let contents = match u32::from_le_bytes(trailer[..4].try_into().unwrap()) {
            0 => payload.to_vec(),
            len => lz4_flex::block::decompress(payload, len as usize).unwrap(),
        };
        [&number.to_le_bytes(), &contents[..]].concat()
    };
    (0..).zip(&*CHUNKS).map(seed).collect()
}

/// A file in which reading one chunk gives another, of any length.
struct Swapped {
    file: &'static Vec<u8>,
    at: Range<usize>,
    chunk: Vec<u8>,
}

impl ReadFile for Swapped {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        match (offset, len) == (self.at.start as u64, self.at.len()) {
            true => Ok(self.chunk.clone()),
            false => self.file.read_at(offset, len),
        }
    }
}

pub fn run(input: &[u8]) {
    let Some((number, contents)) = input.split_first_chunk() else { return };
    let (name, at) = &CHUNKS[usize::from(u16::from_le_bytes(*number)) % CHUNKS.len()];
    let mut chunk = [contents, &[0; 4]].concat();
    chunk.extend(crc32fast::hash(&chunk).to_le_bytes());

    let whole = FLUSHED.iter().map(|(name, file)| (name.clone(), Arc::new(file.clone()) as _));
    let mut fs = FixedFs(whole.collect());
    fs.0.insert((*name).into(), Arc::new(Swapped { file: &FLUSHED[*name], at: at.clone(), chunk }));
    let Ok(database) = sample::open(fs, true) else { return };
    let catalog = database.engine().catalog();
    let has_file = |table: &&Arc<barrow_engine::Table>| {
        table.segments().iter().any(|id| id.segment_name() == *name)
    };
    let table = catalog.tables.values().find(has_file).unwrap();
    sample::read_table(&database, &table.name.table);
}
