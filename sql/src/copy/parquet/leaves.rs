//! Changing the leaves of nested arrays and schemas. Both visit them in the order of a file's columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StructArray, make_array};
use arrow::datatypes::{DataType, FieldRef};
use parquet::errors::ParquetError;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::error::Result;

pub(super) fn map_batch(
    batch: RecordBatch,
    mut change: impl FnMut(ArrayRef) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let whole = map_array(Arc::new(StructArray::from(batch)), &mut change)?;
    Ok(StructArray::from(whole.to_data()).into())
}

fn map_array(
    array: ArrayRef,
    change: &mut dyn FnMut(ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    if !array.data_type().is_nested() || matches!(array.data_type(), DataType::Dictionary(..)) {
        return change(array);
    }
    let data = array.to_data();
    let children = data.child_data().iter();
    let children =
        children.map(|child| Ok(map_array(make_array(child.clone()), change)?.to_data()));
    let children = children.collect::<Result<Vec<_>>>()?;
    if children.iter().zip(data.child_data()).all(|(new, old)| new.data_type() == old.data_type()) {
        return Ok(array);
    }
    let retyped = |(index, field): (usize, &FieldRef)| {
        Arc::new(field.as_ref().clone().with_data_type(children[index].data_type().clone()))
    };
    let data_type = match data.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().enumerate().map(retyped).collect())
        }
        DataType::List(item) => DataType::List(retyped((0, item))),
        DataType::LargeList(item) => DataType::LargeList(retyped((0, item))),
        DataType::FixedSizeList(item, len) => DataType::FixedSizeList(retyped((0, item)), *len),
        DataType::Map(entries, is_sorted) => DataType::Map(retyped((0, entries)), *is_sorted),
        _ => return Ok(array),
    };
    Ok(make_array(data.into_builder().data_type(data_type).child_data(children).build()?))
}

/// `change` returns nothing for a leaf that stays as it is.
pub(super) fn map_schema(
    schema: &SchemaDescriptor,
    change: impl Fn(&Type) -> Option<Result<Type, ParquetError>>,
) -> Result<SchemaDescriptor, ParquetError> {
    map_type(&schema.root_schema_ptr(), &change).map(SchemaDescriptor::new)
}

fn map_type(
    node: &TypePtr,
    change: &impl Fn(&Type) -> Option<Result<Type, ParquetError>>,
) -> Result<TypePtr, ParquetError> {
    let Type::GroupType { basic_info, fields } = &**node else {
        return change(node).map_or_else(|| Ok(node.clone()), |changed| changed.map(Arc::new));
    };
    let fields = fields.iter().map(|field| map_type(field, change)).collect::<Result<_, _>>()?;
    Ok(Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields }))
}
