//! Stored values to and from Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, Decimal128Array, Decimal256Array,
    FixedSizeBinaryArray, IntervalMonthDayNanoArray, NullBufferBuilder, PrimitiveArray,
    StringViewArray, make_view,
};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{self as arrow_types, ArrowPrimitiveType, i256};

use crate::byte_list::ByteList;

use crate::codec::Decoded;
use crate::error::{Malformed, Result};

use crate::scalar::{self, DECIMAL_SCALE, Datum, ScalarType};

/// The values of one column, each at its natural width. Most types share these buffers with
/// their Arrow array.
pub(crate) struct Values {
    pub data: Data,
    pub nulls: Option<NullBuffer>,
}

pub(crate) enum Data {
    I8(ScalarBuffer<i8>),
    I16(ScalarBuffer<i16>),
    I32(ScalarBuffer<i32>),
    I64(ScalarBuffer<i64>),
    /// With whether all of it is known to be UTF-8.
    Bytes(BinaryViewArray, bool),
}

impl Data {
    pub fn from_words(words: Vec<i64>, width_bytes: usize) -> Self {
        match width_bytes {
            1 => Self::I8(words.iter().map(|word| *word as i8).collect()),
            2 => Self::I16(words.iter().map(|word| *word as i16).collect()),
            4 => Self::I32(words.iter().map(|word| *word as i32).collect()),
            _ => Self::I64(words.into()),
        }
    }

    /// Cuts `bytes` into items of these `lengths`. Row `i` holds item `i`, or item `codes[i]`.
    pub fn from_bytes(
        bytes: Buffer,
        lengths: impl Iterator<Item = usize>,
        codes: Option<&[i64]>,
    ) -> Decoded<Self> {
        const INLINE_BYTES: usize = 12;
        let mut views = Vec::with_capacity(lengths.size_hint().0);
        let (mut offset, mut all_inline) = (0, true);
        let (text, mut is_utf8) = (str::from_utf8(&bytes).unwrap_or_default(), true);
        for len in lengths {
            let item = bytes.get(offset..).and_then(|rest| rest.get(..len)).ok_or(Malformed)?;
            views.push(make_view(item, 0, u32::try_from(offset).map_err(|_| Malformed)?));
            offset += len;
            all_inline &= len <= INLINE_BYTES;
            is_utf8 &= text.is_char_boundary(offset);
        }
        if let Some(codes) = codes {
            if codes.iter().any(|code| *code as usize >= views.len()) {
                return Err(Malformed);
            }
            views = codes.iter().map(|code| views[*code as usize]).collect();
        }
        // Arrow's kernels are faster on arrays that have no buffers.
        let buffers = if all_inline { vec![] } else { vec![bytes] };
        // SAFETY: each view was made above from a slice of the one buffer, or is inline.
        Ok(Self::Bytes(
            unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, None) },
            is_utf8,
        ))
    }
}

impl Values {
    /// Shares the buffers of an array of words, or of binary views.
    pub fn of_array(array: &dyn Array) -> Option<Self> {
        let (nulls, stored) = (array.nulls().cloned(), array.to_data());
        let (words, offset, len) = (|| stored.buffers()[0].clone(), stored.offset(), stored.len());
        let data = match array.data_type().primitive_width() {
            Some(1) => Data::I8(ScalarBuffer::new(words(), offset, len)),
            Some(2) => Data::I16(ScalarBuffer::new(words(), offset, len)),
            Some(4) => Data::I32(ScalarBuffer::new(words(), offset, len)),
            Some(8) => Data::I64(ScalarBuffer::new(words(), offset, len)),
            _ => Data::Bytes(array.as_binary_view_opt()?.clone(), false),
        };
        Some(Self { data, nulls })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Option<Datum<'_>> {
        (!self.is_null(row)).then(|| self.slot(row))
    }

    /// What lies at a row, which means nothing if the row is null.
    #[inline(always)]
    pub fn slot(&self, row: usize) -> Datum<'_> {
        match &self.data {
            Data::I8(words) => Datum::Word(words[row].into()),
            Data::I16(words) => Datum::Word(words[row].into()),
            Data::I32(words) => Datum::Word(words[row].into()),
            Data::I64(words) => Datum::Word(words[row]),
            Data::Bytes(views, _) => Datum::Bytes(views.value(row)),
        }
    }

    /// Of its own rows, even where it shares its buffers with others.
    pub fn used_bytes(&self) -> usize {
        match &self.data {
            Data::Bytes(views, _) => {
                size_of_val(&**views.views()) + views.total_buffer_bytes_used()
            }
            _ => self.words().len(),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        match &self.data {
            Data::Bytes(views, _) => views.get_buffer_memory_size(),
            _ => self.words().capacity(),
        }
    }

    fn words(&self) -> Buffer {
        match &self.data {
            Data::I8(words) => words.inner().clone(),
            Data::I16(words) => words.inner().clone(),
            Data::I32(words) => words.inner().clone(),
            Data::I64(words) => words.inner().clone(),
            Data::Bytes(..) => Buffer::default(),
        }
    }

    fn primitive<T: ArrowPrimitiveType>(&self) -> PrimitiveArray<T> {
        PrimitiveArray::new(self.words().into(), self.nulls.clone())
    }

    fn decimals(&self, views: &BinaryViewArray, scale: u8) -> Decoded<Vec<i256>> {
        let scaled = |row| match self.get(row) {
            Some(datum) => scalar::scaled_decimal(datum.bytes(), scale),
            None => Ok(i256::ZERO),
        };
        (0..views.len()).map(scaled).collect()
    }

    pub fn to_array(&self, scalar_type: ScalarType) -> Result<ArrayRef> {
        let nulls = self.nulls.clone();
        Ok(match (scalar_type.representation(), &self.data) {
            (ScalarType::Boolean, Data::I8(words)) => {
                Arc::new(BooleanArray::new(words.iter().map(|word| *word != 0).collect(), nulls))
            }
            (ScalarType::TinyInt, _) => Arc::new(self.primitive::<arrow_types::Int8Type>()),
            (ScalarType::SmallInt, _) => Arc::new(self.primitive::<arrow_types::Int16Type>()),
            (ScalarType::Int, _) => Arc::new(self.primitive::<arrow_types::Int32Type>()),
            (ScalarType::BigInt, _) => Arc::new(self.primitive::<arrow_types::Int64Type>()),
            (ScalarType::Real, _) => Arc::new(self.primitive::<arrow_types::Float32Type>()),
            (ScalarType::Double, _) => Arc::new(self.primitive::<arrow_types::Float64Type>()),
            (ScalarType::Date, _) => Arc::new(self.primitive::<arrow_types::Date32Type>()),
            (ScalarType::Time, _) => {
                Arc::new(self.primitive::<arrow_types::Time64NanosecondType>())
            }
            (ScalarType::Timestamp, _) => {
                let array = self.primitive::<arrow_types::TimestampMicrosecondType>();
                Arc::new(array.with_timezone(scalar::TIME_ZONE))
            }
            (ScalarType::Blob, Data::Bytes(views, _)) => {
                let (views, buffers, _) = views.clone().into_parts();
                // SAFETY: the parts come from a valid array, and gain only nulls of equal length.
                Arc::new(unsafe { BinaryViewArray::new_unchecked(views, buffers, nulls) })
            }
            (ScalarType::Text, Data::Bytes(views, true)) => {
                let (views, buffers, _) = views.clone().into_parts();
                // SAFETY: likewise, and `from_bytes` found every item to be whole characters.
                Arc::new(unsafe { StringViewArray::new_unchecked(views, buffers, nulls) })
            }
            (ScalarType::Uuid, Data::Bytes(views, _)) => {
                let uuids = (0..views.len()).map(|row| self.get(row).map(Datum::bytes));
                Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, 16)?)
            }
            (ScalarType::Inet, Data::Bytes(views, _)) => {
                let padded = |row| {
                    let (address, mut padded) =
                        (self.get(row)?.bytes(), [0; scalar::INET_ARROW_BYTES as usize]);
                    padded.get_mut(..address.len())?.copy_from_slice(address);
                    padded[16] = address.len() as u8;
                    Some(padded)
                };
                Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(
                    (0..views.len()).map(padded),
                    scalar::INET_ARROW_BYTES,
                )?)
            }
            (ScalarType::Duration, Data::Bytes(views, _)) => {
                let decode = |row| {
                    self.get(row).map(|datum| scalar::decode_duration(datum.bytes())).transpose()
                };
                Arc::new(
                    (0..views.len()).map(decode).collect::<Decoded<IntervalMonthDayNanoArray>>()?,
                )
            }
            (ScalarType::Decimal, Data::Bytes(views, _)) => {
                let array =
                    Decimal256Array::new(self.decimals(views, DECIMAL_SCALE)?.into(), nulls);
                Arc::new(array.with_data_type(scalar_type.arrow()))
            }
            (ScalarType::Numeric { scale, .. }, Data::Bytes(views, _)) => {
                let mantissas = self.decimals(views, scale)?.into_iter().map(i256::as_i128);
                let array = Decimal128Array::new(mantissas.collect(), nulls);
                Arc::new(array.with_data_type(scalar_type.arrow()))
            }
            _ => return Err(Malformed.into()),
        })
    }
}

/// Collects the values of one column, row by row.
pub(crate) struct ValueBuffer {
    /// `None` for values that are bytes.
    pub word_bytes: Option<usize>,
    pub words: Vec<i64>,
    pub items: ByteList,
    pub present: NullBufferBuilder,
}

impl ValueBuffer {
    pub fn new(word_bytes: Option<usize>) -> Self {
        Self {
            word_bytes,
            words: Vec::new(),
            items: ByteList::default(),
            present: NullBufferBuilder::new(0),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, value: Option<Datum>) {
        self.present.append(value.is_some());
        match self.word_bytes {
            // Repeating the last word keeps a null from widening the range that is encoded.
            Some(_) => {
                let word =
                    value.map_or_else(|| self.words.last().copied().unwrap_or(0), Datum::word);
                self.words.push(word);
            }
            None => self.items.push(value.map_or(&[], Datum::bytes)),
        }
    }

    pub fn finish(mut self, scalar_type: ScalarType) -> Result<ArrayRef> {
        let data = match self.word_bytes {
            Some(width) => Data::from_words(self.words, width),
            None => {
                let (bytes, lengths) = self.items.into_bytes_and_lengths();
                Data::from_bytes(Buffer::from_vec(bytes), lengths, None)?
            }
        };
        Values { data, nulls: self.present.finish() }.to_array(scalar_type)
    }
}
