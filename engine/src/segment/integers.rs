//! Integers as offsets from the least one, or from the least difference between neighbours: first
//! the low byte of each, then the next byte of each, and so on. Bytes that vary little then compress
//! well, and one value can be read without the others.

use std::ops::Range;

use crate::codec::{Decoded, Encode, Reader};
use crate::error::Malformed;
use crate::vectorized;

const DELTA: u8 = 0x10;

/// The least value, and how many bytes the others need above it.
#[inline(always)]
fn frame(values: impl Iterator<Item = i64>) -> (i64, u8) {
    let (min, max) = values.fold((i64::MAX, i64::MIN), |(min, max), v| (min.min(v), max.max(v)));
    if min > max {
        return (0, 0);
    }
    (min, (u64::BITS - max.abs_diff(min).leading_zeros()).div_ceil(8) as u8)
}

pub(super) fn encode(values: &[i64], out: &mut Vec<u8>) {
    let deltas = || values.iter().zip(values.iter().skip(1)).map(|(a, b)| b.wrapping_sub(*a));
    let (plain, delta) = vectorized(|| (frame(values.iter().copied()), frame(deltas())));
    let differences: Vec<i64>;
    let ((base, width), stored) = if delta.1 < plain.1 {
        out.push(delta.1 | DELTA);
        out.put_signed(values[0]);
        differences = deltas().collect();
        (delta, differences.as_slice())
    } else {
        out.push(plain.1);
        (plain, values)
    };
    out.put_signed(base);
    for plane in 0..width {
        out.extend(stored.iter().map(|value| (value.wrapping_sub(base) >> (8 * plane)) as u8));
    }
}

/// Not yet decoded. Asking for one that is past the last panics.
pub(super) struct Integers<'a> {
    count: usize,
    /// If there is one, the planes hold the differences that follow it.
    first: Option<i64>,
    base: i64,
    planes: &'a [u8],
}

impl<'a> Integers<'a> {
    pub fn read(reader: &mut Reader<'a>, count: usize) -> Decoded<Self> {
        let tag = reader.byte()?;
        let first = (tag & DELTA != 0).then(|| reader.signed()).transpose()?;
        let stored = count.checked_sub(first.is_some().into()).ok_or(Malformed)?;
        let width @ 0..=8 = usize::from(tag & !DELTA) else { return Err(Malformed) };
        let base = reader.signed()?;
        Ok(Self { count, first, base, planes: reader.take(stored * width)? })
    }

    /// Each with how far its bytes are shifted.
    #[inline(always)]
    fn planes(&self) -> impl Iterator<Item = (&'a [u8], usize)> + use<'a> {
        let stored = self.count - usize::from(self.first.is_some());
        self.planes.chunks(stored.max(1)).zip((0..).step_by(8))
    }

    #[inline]
    fn sum_of_stored(&self, range: Range<usize>) -> i64 {
        self.planes().fold(self.base.wrapping_mul(range.len() as i64), |sum, (plane, shift)| {
            let bytes: u32 = plane[range.clone()].iter().map(|byte| u32::from(*byte)).sum();
            sum.wrapping_add(i64::from(bytes) << shift)
        })
    }

    #[inline]
    pub fn get(&self, index: usize) -> i64 {
        match self.first {
            Some(first) => first.wrapping_add(self.sum_of_stored(0..index)),
            None => self.sum_of_stored(index..index + 1),
        }
    }

    pub fn sum(&self, range: Range<usize>) -> i64 {
        match self.first {
            Some(_) => self.decode(range).into_iter().fold(0, i64::wrapping_add),
            None => self.sum_of_stored(range),
        }
    }

    pub fn decode(&self, range: Range<usize>) -> Vec<i64> {
        let mut values = vec![self.base; range.len()];
        let skipped = usize::from(self.first.is_some()).min(values.len());
        vectorized(
            #[inline(always)]
            || {
                for (plane, shift) in self.planes() {
                    for (value, byte) in values[skipped..].iter_mut().zip(&plane[range.start..]) {
                        *value = value.wrapping_add(i64::from(*byte) << shift);
                    }
                }
            },
        );
        if skipped > 0 {
            let mut sum = 0i64;
            values[0] = self.get(range.start);
            for value in &mut values {
                sum = sum.wrapping_add(*value);
                *value = sum;
            }
        }
        values
    }

    pub fn decode_all(&self) -> Vec<i64> {
        self.decode(0..self.count)
    }

    /// Their least, and one byte for each above it, if that is how they are stored.
    pub fn as_bytes(&self) -> Option<(i64, &'a [u8])> {
        (self.first.is_none() && self.planes.len() == self.count)
            .then_some((self.base, self.planes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_reads_back_and_regular_ones_take_no_space() {
        let ascending: Vec<i64> = (0..100).map(|n| 1_700_000_000_000_000 + 2 * n).collect();
        let squares = (0..30).map(|n| 5 * n * n).collect();
        let extremes = vec![i64::MIN, i64::MAX, 0, -1];
        for values in [vec![], vec![7], extremes, vec![-3, 300, 5], squares, ascending] {
            let mut bytes = Vec::new();
            encode(&values, &mut bytes);
            assert!(bytes.len() < 70);
            let integers = Integers::read(&mut Reader(&bytes), values.len()).unwrap();
            assert_eq!(integers.decode_all(), values);
            for end in 0..values.len() {
                assert_eq!(integers.get(end), values[end]);
                for part in (0..=end).map(|start| start..end) {
                    let sum = values[part.clone()].iter().copied().fold(0, i64::wrapping_add);
                    assert_eq!(integers.sum(part.clone()), sum);
                    assert_eq!(integers.decode(part.clone()), values[part]);
                }
            }
        }
    }
}
