//! Sorts the rows of some pieces by key.
//!
//! Most bytes of a key are the same in all keys: markers, the high bytes of numbers, common
//! prefixes. The first twelve bytes that do vary, and then the row's place, make one number, and
//! numbers sort quickly. Rows that tie are sorted again in the same way, by the bytes that follow.

use std::sync::Arc;

use super::piece::{Piece, Place};
use crate::parallel::{self, THREADS};

type Entry = u128;

const PLACE_BITS: u32 = u32::BITS;
const ABBREVIATED_BYTES: usize = 12;
/// How far to look for bytes that vary.
const WINDOW_BYTES: usize = 32;
/// Fewer rows are sorted by comparing their keys.
const ABBREVIATED_ROWS_MIN: usize = 16;
const PARALLEL_ROWS_MIN: usize = 1 << 15;
/// Stands for a row that a later one replaces. No piece has so many rows.
const REPLACED: Entry = u32::MAX as Entry;

pub(super) struct Order {
    /// Of the last row of each key.
    pub places: Vec<Place>,
    pub repeats: u64,
    pub was_sorted: bool,
}

type Pieces = [Arc<Piece>];

#[inline]
fn place_of(entry: Entry) -> Place {
    Place(entry as u32)
}

fn ties(left: &Entry, right: &Entry) -> bool {
    left >> PLACE_BITS == right >> PLACE_BITS
}

pub(super) fn sort(pieces: &Pieces) -> Order {
    let rows = pieces.iter().map(|piece| piece.keys.len()).sum();
    let places = (pieces.iter().enumerate())
        .flat_map(|(index, piece)| (0..piece.keys.len()).map(move |row| Place::new(index, row)));
    if pieces.iter().flat_map(|piece| piece.keys.iter()).is_sorted_by(|left, right| left < right) {
        let mut all = Vec::with_capacity(rows);
        places.for_each(|place| all.push(place));
        return Order { places: all, repeats: 0, was_sorted: true };
    }
    let mut entries = Vec::with_capacity(rows);
    places.for_each(|place| entries.push(Entry::from(place.0)));

    let threads = if rows < PARALLEL_ROWS_MIN { 1 } else { *THREADS };
    let (first, part_rows) = (place_of(entries[0]).key(pieces), rows.div_ceil(threads));
    let surveys =
        parallel::map(entries.chunks(part_rows), |part| Survey::of(part, pieces, first, 0));
    let (positions, next) = surveys.into_iter().fold(Survey::default(), Survey::join).choose(0);
    parallel::map(entries.chunks_mut(part_rows), |part| abbreviate(part, pieces, &positions));
    sort_on(threads, &mut entries);
    parallel::map(cut_between_ties(&mut entries, part_rows), |part| break_ties(part, pieces, next));

    let mut places = Vec::with_capacity(rows);
    places.extend(entries.into_iter().filter(|entry| *entry != REPLACED).map(place_of));
    Order { repeats: (rows - places.len()) as u64, places, was_sorted: false }
}

fn sort_on(threads: usize, entries: &mut [Entry]) {
    if threads == 1 {
        return entries.sort_unstable();
    }
    let (low, _, high) = entries.select_nth_unstable(entries.len() / threads * (threads / 2));
    let halves = [(threads / 2, low), (threads.div_ceil(2), high)];
    parallel::map(halves, |(threads, half)| sort_on(threads, half));
}

fn cut_between_ties(mut rest: &mut [Entry], rows: usize) -> impl Iterator<Item = &mut [Entry]> {
    std::iter::from_fn(move || {
        let last = *rest[..rows.min(rest.len())].last()?;
        let len = rest.partition_point(|entry| *entry <= last || ties(entry, &last));
        rest.split_off_mut(..len)
    })
}

/// Takes sorted entries. Those that tie have the same first `depth` bytes or, without one, the same key.
fn break_ties(entries: &mut [Entry], pieces: &Pieces, depth: Option<usize>) {
    let key = |entry: &Entry| place_of(*entry).key(pieces);
    // Long keys would take a recursion too deep.
    let mut stack = vec![(entries.chunk_by_mut(ties), depth)];
    while let Some((groups, depth)) = stack.last_mut() {
        let Some(group) = groups.find(|group| group.len() > 1) else {
            stack.pop();
            continue;
        };
        let last = group.len() - 1;
        match *depth {
            None => group[..last].fill(REPLACED),
            Some(_) if group.len() < ABBREVIATED_ROWS_MIN => {
                group.sort_unstable_by_key(|entry| (key(entry), *entry));
                for index in 0..last {
                    if key(&group[index]) == key(&group[index + 1]) {
                        group[index] = REPLACED;
                    }
                }
            }
            Some(depth) => {
                let (positions, next) =
                    Survey::of(group, pieces, key(&group[0]), depth).choose(depth);
                abbreviate(group, pieces, &positions);
                group.sort_unstable();
                stack.push((group.chunk_by_mut(ties), next));
            }
        }
    }
}

/// No key is the start of another, so a key may be taken to go on with zeros.
fn abbreviate(entries: &mut [Entry], pieces: &Pieces, positions: &[usize]) {
    for entry in entries {
        let place = place_of(*entry);
        let key = place.key(pieces);
        let mut bytes = Entry::from(place.0).to_be_bytes();
        for (byte, position) in bytes.iter_mut().zip(positions) {
            *byte = key.get(*position).copied().unwrap_or(0);
        }
        *entry = Entry::from_be_bytes(bytes);
    }
}

/// What some keys are like within a window.
#[derive(Default)]
struct Survey {
    /// The bits in which any differs from the first.
    varying: [u128; 2],
    longest: usize,
}

/// Sixteen bytes from `start`, with zeros past the end.
#[inline]
fn number_at(key: &[u8], start: usize) -> u128 {
    let rest = key.get(start..).unwrap_or_default();
    match (rest.first_chunk(), rest.first_chunk(), rest.last_chunk()) {
        (Some(whole), ..) => u128::from_be_bytes(*whole),
        (_, Some(first), Some(last)) => {
            let [first, last] = [first, last].map(|bytes| u128::from(u64::from_be_bytes(*bytes)));
            first << 64 | last << (8 * (16 - rest.len()))
        }
        _ => rest.iter().rfold(0, |number, byte| number >> 8 | u128::from(*byte) << 120),
    }
}

impl Survey {
    fn of(entries: &[Entry], pieces: &Pieces, first: &[u8], depth: usize) -> Self {
        let window = |key| [number_at(key, depth), number_at(key, depth + WINDOW_BYTES / 2)];
        let [first_high, first_low] = window(first);
        entries.iter().map(|entry| place_of(*entry).key(pieces)).fold(
            Self::default(),
            |all, key| {
                let [high, low] = window(key);
                all.join(Self { varying: [high ^ first_high, low ^ first_low], longest: key.len() })
            },
        )
    }

    #[inline]
    fn join(self, other: Self) -> Self {
        let varying = [0, 1].map(|half| self.varying[half] | other.varying[half]);
        Self { varying, longest: self.longest.max(other.longest) }
    }

    /// The positions to abbreviate by, and where to go on with keys that tie, unless those are equal.
    fn choose(&self, depth: usize) -> (Vec<usize>, Option<usize>) {
        let bytes = self.varying.into_iter().flat_map(u128::to_be_bytes).zip(depth..);
        let mut varying = bytes.filter(|(bits, _)| *bits != 0).map(|(_, position)| position);
        let positions = varying.by_ref().take(ABBREVIATED_BYTES).collect();
        let after_window = Some(depth + WINDOW_BYTES).filter(|end| *end < self.longest);
        (positions, varying.next().or(after_window))
    }
}
