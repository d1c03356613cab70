//! Arrow arrays of any type, built value by value.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, NullBufferBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;

use crate::arrays::ValueBuffer;
use crate::cell::Cell;
use crate::codec::Decoded;
use crate::error::{Malformed, Result};
use crate::key_part;
use crate::scalar::{Datum, ScalarType};
use crate::schema::{Column, Schema};
use crate::types::ColumnType;

pub struct ArrayBuilder {
    contents: Contents,
    scratch: Vec<u8>,
}

enum Contents {
    Scalar(ScalarType, ValueBuffer),
    Nested(Box<Nested>),
}

struct Nested {
    column_type: ColumnType,
    /// One for each of the type's parts.
    children: Vec<ArrayBuilder>,
    /// The number of items in each value.
    items: Vec<usize>,
    present: NullBufferBuilder,
}

impl ArrayBuilder {
    pub fn new(column_type: &ColumnType) -> Self {
        let contents = match column_type.scalar() {
            Some(scalar) => Contents::Scalar(scalar, ValueBuffer::new(scalar.word_bytes())),
            None => Contents::Nested(Box::new(Nested {
                column_type: column_type.clone(),
                children: column_type.parts().map(Self::new).collect(),
                items: Vec::new(),
                present: NullBufferBuilder::new(0),
            })),
        };
        Self { contents, scratch: Vec::new() }
    }

    /// Appends a scalar, a frozen value or a null.
    #[inline]
    pub fn push(&mut self, value: Option<Datum>) -> Decoded<()> {
        self.contents.push(value)
    }

    /// Appends part number `position` of `key`, or a null if the key is shorter.
    #[inline]
    pub(crate) fn push_key_part(
        &mut self,
        schema: &Schema,
        key: &[u8],
        position: usize,
    ) -> Decoded<()> {
        let mut rest = schema.skip_parts(key, position);
        self.contents.push(schema.key[position].decode(&mut rest, &mut self.scratch)?)
    }

    /// Appends the value made of one column's live cells.
    #[inline]
    pub(crate) fn push_cells<'a>(
        &mut self,
        column: &Column,
        mut cells: impl Iterator<Item = &'a Cell<'a>>,
    ) -> Decoded<()> {
        match &mut self.contents {
            Contents::Nested(nested) if column.is_multi_cell => {
                nested.push_elements(cells, &mut self.scratch)
            }
            contents => contents.push(cells.next().map(|cell| cell.value)),
        }
    }

    pub fn finish(self) -> Result<ArrayRef> {
        match self.contents {
            Contents::Scalar(scalar_type, values) => values.finish(scalar_type),
            Contents::Nested(nested) => nested.finish(),
        }
    }
}

impl Contents {
    #[inline]
    fn push(&mut self, value: Option<Datum>) -> Decoded<()> {
        match self {
            Self::Scalar(_, values) => values.push(value),
            Self::Nested(nested) => nested.push_frozen(value)?,
        }
        Ok(())
    }
}

impl Nested {
    fn push_frozen(&mut self, value: Option<Datum>) -> Decoded<()> {
        let (mut items, parts) = (0, self.children.len());
        for item in self.column_type.items(value.map_or(&[], Datum::bytes)) {
            self.children[items % parts].push(item?.1)?;
            items += 1;
        }
        self.items.push(items);
        self.present.append(value.is_some());
        Ok(())
    }

    fn push_elements<'a>(
        &mut self,
        cells: impl Iterator<Item = &'a Cell<'a>>,
        scratch: &mut Vec<u8>,
    ) -> Decoded<()> {
        let mut cells = cells.peekable();
        // As in Cassandra, a value without elements is null.
        self.present.append(cells.peek().is_some());
        let mut elements = 0;
        match (&self.column_type, self.children.as_mut_slice()) {
            (ColumnType::User(_), fields) => {
                for (position, field) in fields.iter_mut().enumerate() {
                    let cell =
                        cells.next_if(|cell| key_part::field_position(cell.path) == position);
                    field.push(cell.map(|cell| cell.value))?;
                }
            }
            (ColumnType::List(_), [values]) => cells
                .inspect(|_| elements += 1)
                .try_for_each(|cell| values.push(Some(cell.value)))?,
            (ColumnType::Set(key) | ColumnType::Map(key, _), [keys, values @ ..]) => {
                for cell in cells.inspect(|_| elements += 1) {
                    keys.push(Some(key.decode_key(cell.path, scratch)?))?;
                    values.iter_mut().try_for_each(|values| values.push(Some(cell.value)))?;
                }
            }
            _ => return Err(Malformed),
        }
        self.items.push(elements * self.children.len());
        Ok(())
    }

    fn finish(mut self) -> Result<ArrayRef> {
        let (nulls, parts) = (self.present.finish(), self.children.len());
        let mut children =
            self.children.into_iter().map(ArrayBuilder::finish).collect::<Result<Vec<_>>>()?;
        let offsets = || OffsetBuffer::from_lengths(self.items.iter().map(|items| items / parts));
        Ok(match self.column_type.arrow() {
            DataType::List(field) => {
                Arc::new(ListArray::try_new(field, offsets(), children.remove(0), nulls)?)
            }
            DataType::Map(ref field, _) if let DataType::Struct(fields) = field.data_type() => {
                let entries = StructArray::try_new(fields.clone(), children, None)?;
                Arc::new(MapArray::try_new(field.clone(), offsets(), entries, nulls, false)?)
            }
            DataType::Struct(fields) => Arc::new(StructArray::try_new(fields, children, nulls)?),
            _ => return Err(Malformed.into()),
        })
    }
}

impl Schema {
    pub(crate) fn decode_key_part<'k>(
        &self,
        keys: impl Iterator<Item = &'k [u8]>,
        position: usize,
    ) -> Result<ArrayRef> {
        let mut builder = ArrayBuilder::new(&self.key[position].column_type);
        if let Some(decode) = self.word_decoder(position)
            && let Contents::Scalar(_, values) = &mut builder.contents
        {
            keys.for_each(|key| values.push(decode(key).map(Datum::Word)));
            return builder.finish();
        }
        for key in keys {
            builder.push_key_part(self, key, position)?;
        }
        builder.finish()
    }
}
