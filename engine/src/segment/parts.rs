//! What has been decoded of one block.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arrow::array::ArrayRef;

use super::Segment;
use super::key_table::KeyTable;
use super::marks::Marks;
use super::times::Times;
use crate::arrays::Values;
use crate::byte_list::ByteList;
use crate::tally::TallyMemo;

#[derive(Default)]
pub(super) struct Parts {
    pub keys: Part<ByteList>,
    /// The first key of each partition.
    pub leading_keys: Part<ByteList>,
    pub filter: Part<Vec<u8>>,
    pub key_table: Part<KeyTable>,
    pub lookups: AtomicUsize,
    pub marks: Part<Marks>,
    pub times: Part<Times>,
    /// By the segment's columns.
    pub values: Box<[Part<Values>]>,
    /// By the schema's columns.
    pub arrays: Box<[Part<ArrayRef>]>,
    pub tallies: TallyMemo,
    pub bytes: AtomicUsize,
}

pub(super) struct Part<T> {
    pub decoded: OnceLock<T>,
    was_wanted: AtomicBool,
}

impl Parts {
    pub fn new(segment: &Segment) -> Self {
        let (stored, declared) = (segment.columns.len(), segment.schema.columns.len());
        let bytes = size_of::<Self>()
            + stored * size_of::<Part<Values>>()
            + declared * size_of::<Part<ArrayRef>>();
        Self {
            values: (0..stored).map(|_| Part::default()).collect(),
            arrays: (0..declared).map(|_| Part::default()).collect(),
            bytes: bytes.into(),
            ..Self::default()
        }
    }
}

impl<T> Default for Part<T> {
    fn default() -> Self {
        Self { decoded: OnceLock::new(), was_wanted: false.into() }
    }
}

impl<T> Part<T> {
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.decoded.get()
    }

    /// Returns whether it was wanted before.
    pub fn want(&self) -> bool {
        self.was_wanted.swap(true, Ordering::Relaxed)
    }
}
