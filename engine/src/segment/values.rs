//! The values of one column of a block, before compression.

use std::collections::hash_map::Entry;
use std::ops::Range;

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use foldhash::HashMap;

use super::integers::{self, Integers};
use crate::arrays::{Data, ValueBuffer, Values};
use crate::byte_list::ByteList;
use crate::chunk_file::{ChunkReader, ChunkWriter, Extent, Packed};
use crate::codec::{Decoded, Encode, Reader};
use crate::error::{At, Malformed, Result};

const HAS_NULLS: u8 = 1;
const DICTIONARY: u8 = 2;
const PAGED: u8 = 4;
/// More bytes of text than this go in chunks of their own, so that one value is cheap to read.
const PAGE_BYTES: usize = 8 << 10;

/// The distinct items and each row's index among them, unless most are distinct.
fn dictionary(items: &ByteList) -> Option<(ByteList, Vec<i64>)> {
    let mut distinct = ByteList::default();
    let mut known = HashMap::default();
    let mut codes = Vec::with_capacity(items.len());
    for item in items.iter() {
        codes.push(match known.entry(item) {
            Entry::Occupied(code) => *code.get(),
            Entry::Vacant(_) if distinct.len() > items.len() / 3 => return None,
            Entry::Vacant(code) => {
                distinct.push(item);
                *code.insert(distinct.len() as i64 - 1)
            }
        });
    }
    Some((distinct, codes))
}

pub(super) enum PackedValues {
    Whole(Packed),
    /// The head ends with the extents of the pages, which are known only once those are written.
    Paged {
        head: Vec<u8>,
        pages: Vec<Packed>,
    },
}

impl PackedValues {
    pub fn write(self, file: &mut ChunkWriter) -> Result<Extent> {
        match self {
            Self::Whole(chunk) => file.append(&chunk),
            Self::Paged { mut head, pages } => {
                for page in pages {
                    file.append(&page)?.encode(&mut head);
                }
                file.write(&head)
            }
        }
    }
}

pub(super) fn pack(values: &ValueBuffer) -> Result<PackedValues> {
    let dictionary = values.word_bytes.is_none().then(|| dictionary(&values.items)).flatten();
    let items = dictionary.as_ref().map_or(&values.items, |(distinct, _)| distinct);
    let (present, is_paged) = (values.present.as_slice(), items.bytes.len() > PAGE_BYTES);
    let flags =
        [(HAS_NULLS, present.is_some()), (DICTIONARY, dictionary.is_some()), (PAGED, is_paged)];
    let mut out = vec![flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).sum()];
    out.extend_from_slice(present.unwrap_or_default());
    if values.word_bytes.is_some() {
        integers::encode(&values.words, &mut out);
        return Packed::new(&out).map(PackedValues::Whole);
    }
    if let Some((_, codes)) = &dictionary {
        integers::encode(codes, &mut out);
        out.put_varint(items.len() as u64);
    }
    integers::encode(&items.iter().map(|item| item.len() as i64).collect::<Vec<_>>(), &mut out);
    if is_paged {
        let pages = items.bytes.chunks(PAGE_BYTES).map(Packed::new).collect::<Result<_>>()?;
        out.put_varint(PAGE_BYTES as u64);
        return Ok(PackedValues::Paged { head: out, pages });
    }
    out.extend_from_slice(&items.bytes);
    Packed::new(&out).map(PackedValues::Whole)
}

/// Reads the `wanted` rows of a column that has `rows`.
pub(super) fn read(
    file: &ChunkReader,
    extent: Extent,
    rows: usize,
    word_bytes: Option<usize>,
    wanted: Range<usize>,
) -> Result<Values> {
    let (head, path) = (file.decode(extent, Ok)?, file.path());
    let mut reader = Reader(&head);
    let flags = reader.byte().at(path)?;
    let present =
        (flags & HAS_NULLS != 0).then(|| reader.take(rows.div_ceil(8))).transpose().at(path)?;
    let nulls = present.map(|bits| {
        NullBuffer::new(BooleanBuffer::new(Buffer::from(bits), wanted.start, wanted.len()))
    });
    if let Some(width) = word_bytes {
        let words = Integers::read(&mut reader, rows).at(path)?.decode(wanted);
        return Ok(Values { data: Data::from_words(words, width), nulls });
    }

    let Items { codes, lengths, bytes } =
        Items::decode(&mut reader, flags, rows, wanted).at(path)?;
    let buffer = match flags & PAGED {
        0 => reader.0.get(bytes).ok_or(Malformed).at(path)?.to_vec(),
        _ => read_pages(file, reader, bytes)?,
    };
    let data = Data::from_bytes(
        Buffer::from_vec(buffer),
        lengths.iter().map(|len| *len as usize),
        codes.as_deref(),
    )
    .at(path)?;
    Ok(Values { data, nulls })
}

/// Checks the chunks of a column whose type is no longer known.
pub(super) fn check_dropped(file: &ChunkReader, extent: Extent, rows: usize) -> Result<()> {
    let is_paged = file.decode(extent, |head| Ok(Reader(&head).byte()? & PAGED != 0))?;
    if is_paged { read(file, extent, rows, None, 0..rows).map(drop) } else { Ok(()) }
}

/// The run of items that some rows need, and where their bytes lie among those of all.
struct Items {
    /// Into `lengths`, for each row.
    codes: Option<Vec<i64>>,
    lengths: Vec<i64>,
    bytes: Range<usize>,
}

impl Items {
    fn decode(reader: &mut Reader, flags: u8, rows: usize, wanted: Range<usize>) -> Decoded<Self> {
        let (mut codes, mut count, mut needed) = (None, rows, wanted.clone());
        if flags & DICTIONARY != 0 {
            let mut own = Integers::read(reader, rows)?.decode(wanted);
            count = reader.number::<u16>()?.into();
            needed = match &mut own[..] {
                [only] => {
                    let item = std::mem::take(only) as usize;
                    item..item.saturating_add(1)
                }
                _ => 0..count,
            };
            codes = Some(own);
        }
        let all = Integers::read(reader, count)?;
        if needed.end > count {
            return Err(Malformed);
        }
        let (start, lengths) = (all.sum(0..needed.start) as usize, all.decode(needed));
        let end = lengths.iter().try_fold(start, |end, len| end.checked_add(*len as usize));
        Ok(Self { codes, bytes: start..end.ok_or(Malformed)?, lengths })
    }
}

fn read_pages(file: &ChunkReader, mut head: Reader, bytes: Range<usize>) -> Result<Vec<u8>> {
    let page_bytes = usize::from(head.number::<u16>().at(file.path())?.max(1));
    // The extents of the pages bound what a damaged length could ask for.
    let mut buffer = Vec::with_capacity(bytes.len().min(head.0.len() * page_bytes));
    for page_start in (0..bytes.end).step_by(page_bytes) {
        let extent = Extent::decode(&mut head).at(file.path())?;
        let within =
            bytes.start.saturating_sub(page_start)..(bytes.end - page_start).min(page_bytes);
        if !within.is_empty() {
            file.decode(extent, |page| {
                page.get(within).map(|part| buffer.extend_from_slice(part)).ok_or(Malformed)
            })?;
        }
    }
    Ok(buffer)
}
