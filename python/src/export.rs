//! Results in the Arrow types that pyarrow, pandas, Polars, DuckDB and DataFusion all read.
//!
//! Polars and DuckDB have no 256-bit decimals, and Polars has no intervals. So such a column gets
//! a narrower type if that holds every value seen so far exactly. Nothing is ever rounded.

use std::sync::Arc;

use barrow_sql::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StringArray,
    StructArray,
};
use barrow_sql::arrow::buffer::OffsetBuffer;
use barrow_sql::arrow::compute::cast;
use barrow_sql::arrow::datatypes::{
    DataType, DurationNanosecondType, Field, FieldRef, IntervalMonthDayNano,
    IntervalMonthDayNanoType, Schema, SchemaRef, TimeUnit,
};
use barrow_sql::{Digits, Error, Result, Value, code, narrow_decimals};

const NANOS_PER_DAY: i64 = 86_400_000_000_000;
const UUID: DataType = DataType::FixedSizeBinary(16);

#[derive(Clone, Copy, PartialEq)]
pub enum Strings {
    /// As they are stored, with no copy.
    Views,
    /// pyarrow cannot filter, sort or join a table that has views.
    Plain,
    /// Within another value, where pandas reads neither views nor UUIDs.
    Nested,
}

pub fn schema(own: &Schema, seen: &[RecordBatch], strings: Strings) -> SchemaRef {
    let fields = own.fields().iter().enumerate().map(|(index, own)| {
        field(
            own,
            &seen.iter().map(|batch| batch.column(index).clone()).collect::<Vec<_>>(),
            strings,
        )
    });
    Schema::new(fields.collect::<Vec<_>>()).into()
}

fn field(own: &Field, seen: &[ArrayRef], strings: Strings) -> FieldRef {
    let inner = |own: &Field, part: &dyn Fn(&ArrayRef) -> ArrayRef| {
        field(own, &seen.iter().map(part).collect::<Vec<_>>(), Strings::Nested)
    };
    let fits = |target: &DataType| seen.iter().all(|array| convert(array, target).is_ok());
    let is_large = || {
        let bytes = |array: &ArrayRef| match array.as_string_view_opt() {
            Some(text) => text.lengths().map(u64::from).sum::<u64>(),
            None => array.as_binary_view().lengths().map(u64::from).sum(),
        };
        strings == Strings::Nested || seen.iter().any(|array| bytes(array) > i32::MAX as u64)
    };
    let kept = own.data_type().clone();
    let data_type = match own.data_type() {
        DataType::Utf8View | DataType::BinaryView if strings == Strings::Views => kept,
        DataType::Utf8View if is_large() => DataType::LargeUtf8,
        DataType::BinaryView if is_large() => DataType::LargeBinary,
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        &UUID if strings != Strings::Nested => {
            let extension = [("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned())];
            return Field::new(own.name(), UUID, true).with_metadata(extension.into()).into();
        }
        DataType::FixedSizeBinary(_) => DataType::Utf8,
        DataType::Interval(_) => {
            Some(DataType::Duration(TimeUnit::Nanosecond)).filter(fits).unwrap_or(kept)
        }
        DataType::Decimal256(..) => {
            seen.iter().fold(Digits::default(), |digits, array| digits.with(array)).narrowest(&kept)
        }
        DataType::List(item) => DataType::List(inner(item, &|array| items(array).1)),
        DataType::Map(entry, sorted) => {
            DataType::Map(inner(entry, &|array| items(array).1), *sorted)
        }
        DataType::Struct(fields) => DataType::Struct(
            (fields.iter().enumerate())
                .map(|(index, own)| inner(own, &|array| array.as_struct().column(index).clone()))
                .collect(),
        ),
        _ => kept,
    };
    Field::new(own.name(), data_type, own.is_nullable()).into()
}

/// Those of a list or map array alone, which may be a slice of a longer one.
fn items(array: &ArrayRef) -> (OffsetBuffer<i32>, ArrayRef) {
    let (offsets, all): (_, &dyn Array) = match array.as_map_opt() {
        Some(map) => (map.offsets(), map.entries()),
        None => (array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
    };
    let (start, end) = (offsets[0] as usize, offsets[array.len()] as usize);
    (OffsetBuffer::from_lengths(offsets.lengths()), all.slice(start, end - start))
}

/// The same as [`batch`] for each, on every core.
pub fn batches(own: &[RecordBatch], schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    const BATCHES_PER_THREAD_MIN: usize = 8;
    let convert = |share: &[RecordBatch]| -> Result<Vec<_>> {
        share.iter().map(|own| batch(own, schema)).collect()
    };
    if own.len() <= BATCHES_PER_THREAD_MIN {
        return convert(own);
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let shares = own.chunks(own.len().div_ceil(cores).max(BATCHES_PER_THREAD_MIN));
    std::thread::scope(|scope| {
        let threads: Vec<_> = shares.map(|share| scope.spawn(move || convert(share))).collect();
        let shares = (threads.into_iter())
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Ok(shares.collect::<Result<Vec<_>>>()?.concat())
    })
}

pub fn batch(own: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = own.columns().iter().zip(schema.fields()).map(|(array, field)| {
        convert(array, field.data_type())
            .map_err(|error| error.within(format_args!("column \"{}\"", field.name())))
    });
    let options = RecordBatchOptions::new().with_row_count(Some(own.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns.collect::<Result<_>>()?,
        &options,
    )?)
}

fn convert(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    let misfit = || {
        let problem = format!("a value does not fit {target}, which held all the earlier ones");
        Error::new(code::OUT_OF_RANGE, problem)
            .with_hint("Cast the column in the query, or call to_arrow() first.")
    };
    Ok(match (array.data_type(), target) {
        (own, _) if own == target => array.clone(),
        (DataType::FixedSizeBinary(_), _) => {
            let text = |row| array.is_valid(row).then(|| Value::from_array(array, row).to_string());
            Arc::new((0..array.len()).map(text).collect::<StringArray>())
        }
        (DataType::Interval(_), _) => {
            let nanos = |IntervalMonthDayNano { months, days, nanoseconds }| {
                let whole = i64::from(days).checked_mul(NANOS_PER_DAY).filter(|_| months == 0);
                whole.and_then(|whole| whole.checked_add(nanoseconds)).ok_or_else(misfit)
            };
            let intervals = array.as_primitive::<IntervalMonthDayNanoType>();
            Arc::new(intervals.try_unary::<_, DurationNanosecondType, _>(nanos)?)
        }
        (DataType::Decimal256(..), _) => narrow_decimals(array, target).ok_or_else(misfit)?,
        (_, DataType::List(item)) => {
            let (offsets, items) = items(array);
            let items = convert(&items, item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?)
        }
        (_, DataType::Map(entry, sorted)) => {
            let (offsets, entries) = items(array);
            let entries = convert(&entries, entry.data_type())?.as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *sorted)?)
        }
        (_, DataType::Struct(fields)) => {
            let columns = array.as_struct().columns().iter().zip(fields);
            let columns = columns.map(|(column, field)| convert(column, field.data_type()));
            Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, nulls)?)
        }
        _ => cast(array, target)?,
    })
}
