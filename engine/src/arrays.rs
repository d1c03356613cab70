//! Stored values to Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryViewArray, BooleanArray, Decimal128Array, Decimal256Array,
    FixedSizeBinaryArray, ListArray, MapArray, NullBufferBuilder, PrimitiveArray, StringViewArray,
    StructArray, make_view,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{self as arrow_types, ArrowPrimitiveType, DataType, i256};

use crate::byte_list::ByteList;
use crate::cell::Cell;
use crate::codec::Decoded;
use crate::error::{Malformed, Result};
use crate::schema::{KeyPart, Schema};
use crate::types::{self, ColumnType, DECIMAL_SCALE, Datum, ScalarType};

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
    #[inline]
    pub fn get(&self, row: usize) -> Option<Datum<'_>> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        Some(match &self.data {
            Data::I8(words) => Datum::Word(words[row].into()),
            Data::I16(words) => Datum::Word(words[row].into()),
            Data::I32(words) => Datum::Word(words[row].into()),
            Data::I64(words) => Datum::Word(words[row]),
            Data::Bytes(views, _) => Datum::Bytes(views.value(row)),
        })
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
            Some(datum) => types::scaled_decimal(datum.bytes(), scale),
            None => Ok(i256::ZERO),
        };
        (0..views.len()).map(scaled).collect()
    }

    pub fn to_array(&self, scalar_type: ScalarType) -> Result<ArrayRef> {
        let nulls = self.nulls.clone();
        Ok(match (scalar_type, &self.data) {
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
                Arc::new(array.with_timezone(types::TIME_ZONE))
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

    pub fn len(&self) -> usize {
        self.present.len()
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

    fn finish(mut self, scalar_type: ScalarType) -> Result<ArrayRef> {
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

/// Builds the Arrow array of one column.
pub(crate) struct ArrayBuilder {
    column_type: ColumnType,
    values: ValueBuffer,
    collection: Option<Box<Elements>>,
    scratch: Vec<u8>,
}

struct Elements {
    counts: Vec<usize>,
    map_keys: ValueBuffer,
}

impl ArrayBuilder {
    pub fn new(column_type: ColumnType) -> Self {
        let collection = column_type.is_collection().then(|| {
            let key_type =
                if let ColumnType::Map(key, _) = column_type { key.word_bytes() } else { None };
            Box::new(Elements { counts: Vec::new(), map_keys: ValueBuffer::new(key_type) })
        });
        let values = ValueBuffer::new(column_type.cell_type().word_bytes());
        Self { column_type, values, collection, scratch: Vec::new() }
    }

    #[inline]
    pub fn push_value(&mut self, value: Option<Datum>) {
        self.values.push(value);
    }

    /// Appends part number `position` of `key`, or a null if the key is shorter.
    #[inline]
    pub fn push_key_part(&mut self, schema: &Schema, key: &[u8], position: usize) -> Decoded<()> {
        let mut rest = schema.skip_parts(key, position);
        self.values.push(schema.key[position].decode(&mut rest, &mut self.scratch)?);
        Ok(())
    }

    /// Appends the value made of one column's live cells.
    #[inline]
    pub fn push_cells<'a>(&mut self, mut cells: impl Iterator<Item = &'a Cell<'a>>) -> Decoded<()> {
        let Some(elements) = &mut self.collection else {
            self.values.push(cells.next().map(|cell| cell.value));
            return Ok(());
        };
        let before = self.values.len();
        for &Cell { mut path, value, .. } in cells {
            let mut from_path = |scalar_type, into: &mut ValueBuffer| {
                let element =
                    KeyPart::for_path(scalar_type).decode(&mut path, &mut self.scratch)?;
                element.map(|element| into.push(Some(element))).ok_or(Malformed)
            };
            match self.column_type {
                ColumnType::Set(element) => from_path(element, &mut self.values)?,
                ColumnType::Map(key, _) => {
                    from_path(key, &mut elements.map_keys)?;
                    self.values.push(Some(value));
                }
                _ => self.values.push(Some(value)),
            }
        }
        elements.counts.push(self.values.len() - before);
        Ok(())
    }

    pub fn finish(self) -> Result<ArrayRef> {
        let values = self.values.finish(self.column_type.cell_type())?;
        let Some(elements) = self.collection else { return Ok(values) };
        // As in Cassandra, a collection without elements is null.
        let nulls = Some(elements.counts.iter().map(|count| *count > 0).collect());
        let offsets = OffsetBuffer::from_lengths(elements.counts);
        let field = self.column_type.element_field();
        Ok(match (self.column_type, field.data_type()) {
            (ColumnType::Map(key, _), DataType::Struct(fields)) => {
                let columns = vec![elements.map_keys.finish(key)?, values];
                let entries = StructArray::try_new(fields.clone(), columns, None)?;
                Arc::new(MapArray::try_new(field, offsets, entries, nulls, false)?)
            }
            _ => Arc::new(ListArray::try_new(field, offsets, values, nulls)?),
        })
    }
}

impl Schema {
    /// One array for each key column, holding that part of each key, or null where it has none.
    pub fn decode_keys<'k>(
        &self,
        keys: impl Iterator<Item = &'k [u8]> + Clone,
    ) -> Result<Vec<ArrayRef>> {
        (0..self.key.len()).map(|position| self.decode_key_part(keys.clone(), position)).collect()
    }

    pub(crate) fn decode_key_part<'k>(
        &self,
        keys: impl Iterator<Item = &'k [u8]>,
        position: usize,
    ) -> Result<ArrayRef> {
        let mut builder = ArrayBuilder::new(ColumnType::Scalar(self.key[position].scalar_type));
        for key in keys {
            builder.push_key_part(self, key, position)?;
        }
        builder.finish()
    }
}
