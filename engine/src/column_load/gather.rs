//! Sorted places to blocks.

use std::ops::Range;
use std::sync::Arc;

use super::piece::{Piece, Place};
use crate::arrays::{ValueBuffer, Values};
use crate::byte_list::ByteList;
use crate::error::Result;
use crate::scalar::Datum;
use crate::schema::Column;
use crate::segment::{BlockBuilder, CHUNK_BYTES_MAX, KEY_CHUNK_BYTES_MAX, PackedBlock};
use crate::table::Table;

/// What all rows of a load have in common.
pub(super) struct Shape {
    pub table: Arc<Table>,
    /// Those that are loaded, apart from the key, in the schema's order.
    pub columns: Vec<Column>,
    pub ttl_seconds: u32,
    pub nulls_delete: bool,
}

/// The rows of about one block.
pub(super) struct Job {
    pub pieces: Arc<[Arc<Piece>]>,
    pub places: Vec<Place>,
    /// An estimate.
    pub bytes: usize,
}

/// One column of a job. Its rows lie scattered, and a loop that only fetches them overlaps the waits.
struct Gathered<'a> {
    word_bytes: Option<usize>,
    words: Vec<i64>,
    items: Vec<&'a [u8]>,
    /// Empty if all are.
    present: Vec<bool>,
}

impl<'a> Gathered<'a> {
    fn new(sources: &[&'a Values], places: &[Place], word_bytes: Option<usize>) -> Self {
        let rows = places.iter().map(|place| (sources[place.piece()], place.row()));
        let (mut words, mut items, mut present) = (Vec::new(), Vec::new(), Vec::new());
        if sources.iter().any(|source| source.nulls.is_some()) {
            present.extend(rows.clone().map(|(source, row)| !source.is_null(row)));
        }
        match word_bytes {
            Some(_) => words.extend(rows.map(|(source, row)| source.slot(row).word())),
            None => items
                .extend(rows.map(|(source, row)| source.get(row).map_or(&[][..], Datum::bytes))),
        }
        Self { word_bytes, words, items, present }
    }

    fn buffer(&self, rows: Range<usize>) -> ValueBuffer {
        let mut buffer = ValueBuffer::new(self.word_bytes);
        match self.word_bytes {
            Some(_) => buffer.words = self.words[rows.clone()].to_vec(),
            None => buffer.items = ByteList::of(&self.items[rows.clone()]),
        }
        let Some(present) = self.present.get(rows.clone()) else {
            buffer.present.append_n_non_nulls(rows.len());
            return buffer;
        };
        buffer.present.append_slice(present);
        // Repeating the last word keeps a null from widening the range that is encoded.
        let first = buffer.words.iter().zip(present).find(|(_, is_present)| **is_present);
        let mut last = first.map_or(0, |(word, _)| *word);
        for (word, is_present) in buffer.words.iter_mut().zip(present) {
            last = if *is_present { *word } else { last };
            *word = last;
        }
        buffer
    }
}

/// How many items it takes to go past `bytes_max`, or all of them.
fn count_within(items: &[&[u8]], bytes_max: usize) -> usize {
    let mut bytes = 0;
    let is_last = |item: &&[u8]| {
        bytes += item.len();
        bytes > bytes_max
    };
    items.iter().position(is_last).map_or(items.len(), |last| last + 1)
}

impl Shape {
    /// One block, or several if the values are large.
    pub fn pack(&self, Job { pieces, places, .. }: &Job) -> Result<Vec<PackedBlock>> {
        let keys: Vec<_> = places.iter().map(|place| place.key(pieces)).collect();
        let gather = |(position, column): (usize, &Column)| {
            let sources = pieces.iter().map(|piece| piece.values(position, column));
            let sources = sources.collect::<Result<Vec<_>>>()?;
            Ok(Gathered::new(&sources, places, column.column_type.word_bytes()))
        };
        let columns = self.columns.iter().enumerate().map(gather).collect::<Result<Vec<_>>>()?;

        let (mut blocks, mut start) = (Vec::new(), 0);
        while start < places.len() {
            let of_bytes = columns.iter().filter(|column| column.word_bytes.is_none());
            let count = of_bytes
                .map(|column| count_within(&column.items[start..], CHUNK_BYTES_MAX))
                .fold(count_within(&keys[start..], KEY_CHUNK_BYTES_MAX), usize::min);
            let rows = start..start + count;
            let values_of = |id| {
                let position = self.columns.binary_search_by_key(&id, |column| column.id).ok()?;
                Some(columns[position].buffer(rows.clone()))
            };
            let block = BlockBuilder::of_columns(
                &self.table.schema,
                ByteList::of(&keys[rows.clone()]),
                values_of,
                self.ttl_seconds,
                self.nulls_delete,
            );
            blocks.push(block.pack()?);
            start = rows.end;
        }
        Ok(blocks)
    }
}
