use std::ops::Range;

use crate::key::KeyRange;

/// Byte strings laid end to end.
#[derive(Clone, Debug, Default)]
pub(crate) struct ByteList {
    pub bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl ByteList {
    pub fn with_capacity(items: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ends: Vec::with_capacity(items) }
    }

    pub fn of(items: &[&[u8]]) -> Self {
        let mut list = Self::with_capacity(items.len(), items.iter().map(|item| item.len()).sum());
        items.iter().for_each(|item| list.push(item));
        list
    }

    /// In a sorted list, the first of `items` that is at or after `bound`.
    #[inline]
    pub fn seek(&self, bound: &[u8], mut items: Range<usize>) -> usize {
        while !items.is_empty() {
            let middle = items.start + items.len() / 2;
            if self.get(middle) < bound {
                items.start = middle + 1;
            } else {
                items.end = middle;
            }
        }
        items.start
    }

    /// The same, in time that grows with the distance from the start of `items`.
    #[inline]
    pub fn seek_near(&self, bound: &[u8], mut items: Range<usize>) -> usize {
        let mut step = 1;
        while step < items.len() && self.get(items.start + step - 1) < bound {
            items.start += step;
            step *= 2;
        }
        self.seek(bound, items.start..items.end.min(items.start + step))
    }

    /// In a sorted list, those of `items` that lie in `range`.
    pub fn trim(&self, mut items: Range<usize>, range: &KeyRange) -> Range<usize> {
        if !items.is_empty() && *self.get(items.start) < *range.start {
            items.start = self.seek(&range.start, items.clone());
        }
        if !items.is_empty() && *self.get(items.end - 1) >= *range.end {
            items.end = self.seek_near(&range.end, items.clone());
        }
        items
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start..self.ends[index]]
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &[u8]> + ExactSizeIterator {
        (0..self.len()).map(|index| self.get(index))
    }

    #[inline]
    pub fn push(&mut self, item: &[u8]) {
        self.bytes.extend_from_slice(item);
        self.end_item();
    }

    /// Makes an item of whatever was appended to `bytes` since the last one.
    #[inline]
    pub fn end_item(&mut self) {
        self.ends.push(self.bytes.len());
    }

    pub fn into_bytes_and_lengths(self) -> (Vec<u8>, impl Iterator<Item = usize>) {
        let mut start = 0;
        (self.bytes, self.ends.into_iter().map(move |end| end - std::mem::replace(&mut start, end)))
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity() + self.ends.capacity() * size_of::<usize>()
    }
}
