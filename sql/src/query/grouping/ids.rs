//! Numbering the distinct values of one grouping column.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;
use foldhash::HashMap;

/// Integers this close together are numbered through an array, with no hashing.
const DENSE_SPAN_MAX: u64 = 1 << 22;
const RECENT_VIEWS: usize = 1 << 12;
const INLINE_BYTES: u32 = 12;
const UNSEEN: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct GroupIds {
    null_id: Option<usize>,
    /// By id. The null group has a placeholder.
    integers: Vec<i64>,
    texts: Vec<Arc<str>>,
    /// The id of `dense_base + i`.
    dense: Vec<u32>,
    dense_base: i64,
    /// Once integers prove too far apart, all go here.
    sparse: HashMap<i64, u32>,
    by_text: HashMap<Arc<str>, u32>,
    text_bytes: usize,
    /// A short text is wholly in its 16-byte view, so the last id seen for each is kept by that.
    recent_views: Vec<(u128, u32)>,
}

impl GroupIds {
    pub fn supports(data_type: &DataType) -> bool {
        use DataType::{Date32, Int8, Int16, Int32, Int64, Timestamp, Utf8View};
        matches!(data_type, Int8 | Int16 | Int32 | Int64 | Date32 | Timestamp(..) | Utf8View)
    }

    pub fn len(&self) -> usize {
        self.integers.len() + self.texts.len()
    }

    /// How many groups took a hash table.
    pub fn hashed(&self) -> usize {
        self.sparse.len() + self.by_text.len()
    }

    pub fn memory_bytes(&self) -> usize {
        4 * self.dense.capacity()
            + 8 * self.integers.capacity()
            + 64 * self.hashed()
            + self.text_bytes
    }

    /// Replaces `ids` with the id of each of `keys`.
    pub fn assign(&mut self, keys: &ArrayRef, ids: &mut Vec<usize>) -> Result<()> {
        ids.clear();
        if let Some(nulls) = keys.nulls().filter(|nulls| nulls.null_count() > 0) {
            let mut valid_ids = Vec::new();
            self.assign(
                &arrow::compute::filter(keys, &nulls.inner().clone().into())?,
                &mut valid_ids,
            )?;
            let (null_id, mut valid_ids) =
                (self.null_group(keys.data_type()), valid_ids.into_iter());
            ids.extend(nulls.iter().map(|is_valid| {
                if is_valid { valid_ids.next().unwrap_or(null_id) } else { null_id }
            }));
            return Ok(());
        }
        match keys.as_string_view_opt() {
            Some(texts) => self.assign_texts(texts, ids),
            None => self.assign_integers(
                cast(keys, &DataType::Int64)?.as_primitive::<Int64Type>().values(),
                ids,
            ),
        }

        Ok(())
    }

    fn null_group(&mut self, data_type: &DataType) -> usize {
        let next_id = self.len();
        *self.null_id.get_or_insert_with(|| {
            if data_type.is_string() {
                self.texts.push("".into())
            } else {
                self.integers.push(0)
            }
            next_id
        })
    }

    fn assign_integers(&mut self, keys: &[i64], ids: &mut Vec<usize>) {
        ids.resize(keys.len(), 0);
        let mut done = 0;
        while done < keys.len() && self.sparse.is_empty() {
            let (dense, base) = (self.dense.as_mut_slice(), self.dense_base);
            for (key, id) in keys[done..].iter().zip(&mut ids[done..]) {
                let Some(slot) = dense.get_mut(key.wrapping_sub(base) as usize) else { break };
                if *slot == UNSEEN {
                    *slot = self.integers.len() as u32;
                    self.integers.push(*key);
                }
                *id = *slot as usize;
                done += 1;
            }
            if done < keys.len() && !self.widen_to(keys[done]) {
                break;
            }
        }
        for (key, id) in keys[done..].iter().zip(&mut ids[done..]) {
            *id = *self.sparse.entry(*key).or_insert_with(|| {
                self.integers.push(*key);
                self.integers.len() as u32 - 1
            }) as usize;
        }
    }

    /// Makes the dense array reach `key`, at least doubling it, or else moves it to the hash table.
    fn widen_to(&mut self, key: i64) -> bool {
        let (old, old_base) = (std::mem::take(&mut self.dense), self.dense_base);
        let is_below = key.wrapping_sub(old_base) < 0;
        let distance = if old.is_empty() { 0 } else { key.wrapping_sub(old_base).unsigned_abs() };
        let needed = distance.saturating_add(if is_below { old.len() as u64 } else { 1 });
        if needed > DENSE_SPAN_MAX {
            let seen = old.iter().zip(0..).filter(|(id, _)| **id != UNSEEN);
            self.sparse.extend(seen.map(|(id, offset)| (old_base.wrapping_add(offset), *id)));
            return false;
        }
        let len = (needed as usize).max(2 * old.len());
        let shift = if is_below && !old.is_empty() { len - old.len() } else { 0 };
        self.dense_base = if old.is_empty() { key } else { old_base.wrapping_sub(shift as i64) };
        self.dense = vec![UNSEEN; len];
        self.dense[shift..shift + old.len()].copy_from_slice(&old);
        true
    }

    fn assign_texts(&mut self, keys: &StringViewArray, ids: &mut Vec<usize>) {
        let mut recent_views = std::mem::take(&mut self.recent_views);
        recent_views.resize(RECENT_VIEWS, (u128::MAX, UNSEEN));
        ids.extend(keys.views().iter().enumerate().map(|(row, &view)| {
            let hash = (view as u64 ^ ((view >> 64) as u64).wrapping_mul(0x2545_f491_4f6c_dd1d))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let recent = &mut recent_views[(hash >> (u64::BITS - RECENT_VIEWS.ilog2())) as usize];
            if recent.0 == view {
                return recent.1 as usize;
            }
            let id = self.id_of_text(keys.value(row));
            if view as u32 <= INLINE_BYTES {
                *recent = (view, id);
            }
            id as usize
        }));
        self.recent_views = recent_views;
    }

    #[inline(never)]
    fn id_of_text(&mut self, text: &str) -> u32 {
        if let Some(id) = self.by_text.get(text) {
            return *id;
        }
        let (id, text) = (self.texts.len() as u32, Arc::<str>::from(text));
        self.text_bytes += text.len();
        self.texts.push(text.clone());
        self.by_text.insert(text, id);
        id
    }

    /// The value of each group, by id.
    pub fn into_keys(self, data_type: &DataType) -> Result<ArrayRef> {
        let is_valid = |id| Some(id) != self.null_id;
        if data_type.is_string() {
            return Ok(Arc::new(
                self.texts
                    .iter()
                    .enumerate()
                    .map(|(id, text)| is_valid(id).then_some(&**text))
                    .collect::<StringViewArray>(),
            ));
        }
        let nulls = self.null_id.map(|_| (0..self.len()).map(is_valid).collect::<NullBuffer>());
        Ok(cast(&Int64Array::new(self.integers.into(), nulls), data_type)?)
    }
}
