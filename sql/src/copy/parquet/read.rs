//! A file to batches.

use std::fmt::Display;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, IntervalMonthDayNanoArray, TimestampMicrosecondArray,
    TimestampNanosecondArray,
};
use arrow::datatypes::IntervalMonthDayNano;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::file::metadata::{ParquetMetaDataReader, ParquetStatisticsPolicy};
use parquet::schema::types::{SchemaDescriptor, Type};

use super::{MAGIC, checksum, leaves};
use crate::copy::target::Target;
use crate::error::{Error, Result, code};
use crate::value::MICROS_PER_DAY;

const BATCH_ROWS_MAX: i64 = 16 << 10;
const BATCH_BYTES: i64 = 2 << 20;
const FOOTER_BYTES_MAX: u32 = 256 << 20;
/// The library recurses over a schema, however deeply it nests.
const SCHEMA_NODES_MAX: u64 = 20_000;
const SCHEMA_DEPTH_MAX: usize = 64;
/// The Julian day of 1970-01-01.
const EPOCH_DAY: i128 = 2_440_588;

pub(super) fn damaged(cause: impl Display) -> Error {
    Error::new(code::BAD_COPY_FORMAT, format!("the Parquet file is damaged: {cause}"))
}

/// The library panics on some damage.
fn guarded<T, E: Display>(read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(read));
    outcome.map_err(|_| damaged("it cannot be decoded"))?.map_err(damaged)
}

/// Two types of twelve bytes, which are read as they are. The library would drop the months of the
/// one, and wrap the other around outside the years 1677 to 2262.
#[derive(Clone, Copy)]
enum Raw {
    Interval,
    Int96,
}

impl Raw {
    fn of(leaf: &Type) -> Option<Self> {
        match (leaf.get_physical_type(), leaf.get_basic_info().converted_type()) {
            (PhysicalType::INT96, _) => Some(Self::Int96),
            (_, ConvertedType::INTERVAL) => Some(Self::Interval),
            _ => None,
        }
    }

    fn decode(self, array: &ArrayRef) -> Option<ArrayRef> {
        let word = |bytes: &[u8], index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        let words = array.as_fixed_size_binary_opt()?.iter();
        let words = words.map(|bytes| bytes.map(|bytes| [0, 1, 2].map(|index| word(bytes, index))));
        let interval = |[months, days, millis]: [u32; 3]| {
            IntervalMonthDayNano::new(months as i32, days as i32, i64::from(millis) * 1_000_000)
        };
        let nanos = |[low, high, day]: [u32; 3]| {
            let within_day = i64::from(high as i32) << 32 | i64::from(low);
            (i128::from(day as i32) - EPOCH_DAY) * i128::from(MICROS_PER_DAY) * 1000
                + i128::from(within_day)
        };
        if let Self::Interval = self {
            return Some(Arc::new(
                words.map(|words| words.map(interval)).collect::<IntervalMonthDayNanoArray>(),
            ));
        }
        let instants: Vec<_> = words.map(|words| words.map(nanos)).collect();
        let in_units_of = |unit: i128| {
            let count =
                move |nanos: i128| (nanos / unit).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
            instants.iter().map(move |nanos| nanos.map(count))
        };
        // What is finer than microseconds is kept, for the load to refuse.
        Some(match instants.iter().flatten().all(|nanos| nanos % 1000 == 0) {
            true => Arc::new(in_units_of(1000).collect::<TimestampMicrosecondArray>()),
            false => Arc::new(in_units_of(1).collect::<TimestampNanosecondArray>()),
        })
    }
}

/// A footer begins with its version and then the list of its schema's nodes, in Thrift's compact form.
fn schema_nodes(footer: &[u8]) -> Option<u64> {
    let [0x15, _, 0x19, list, len @ ..] = footer else { return None };
    let digits = len.iter().take(9).position(|byte| *byte < 0x80).map(|last| &len[..=last]);
    let long = || Some(digits?.iter().rfold(0, |len, byte| len << 7 | u64::from(byte & 0x7f)));
    if *list < 0xf0 { Some(u64::from(list >> 4)) } else { long() }
}

fn read_schema(file: &File) -> Result<Arc<SchemaDescriptor>> {
    let read = |end: u64, len: u32| {
        let (start, mut bytes) = (end.checked_sub(len.into())?, vec![0; len as usize]);
        file.read_exact_at(&mut bytes, start).ok().map(|()| bytes)
    };
    let size = file.metadata().map_err(damaged)?.len();
    let tail = read(size, 8).filter(|tail| tail.ends_with(MAGIC)).ok_or_else(|| {
        Error::new(code::BAD_COPY_FORMAT, "the data does not end as a Parquet file does")
            .with_hint("It may have been cut short, be encrypted, or be in another format.")
    })?;
    let len =
        Some(u32::from_le_bytes(tail.as_chunks().0[0])).filter(|len| *len <= FOOTER_BYTES_MAX);
    let footer = len.and_then(|len| read(size - 8, len)).unwrap_or_default();
    let too_large = || {
        Error::new(
            code::LIMIT_EXCEEDED,
            "the Parquet file has too many or too deeply nested columns",
        )
    };
    if schema_nodes(&footer).ok_or_else(|| damaged("its footer cannot be read"))? > SCHEMA_NODES_MAX
    {
        return Err(too_large());
    }
    let schema = guarded(|| ParquetMetaDataReader::decode_schema(&footer))?;
    let is_shallow =
        schema.columns().iter().all(|leaf| leaf.path().parts().len() <= SCHEMA_DEPTH_MAX);
    is_shallow.then_some(schema).ok_or_else(too_large)
}

pub(in crate::copy) fn load(file: &File, target: &mut Target) -> Result<()> {
    let schema = read_schema(file)?;
    let as_bytes = |leaf: &Type| {
        let bytes = Type::primitive_type_builder(leaf.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY);
        Raw::of(leaf).map(|_| {
            bytes.with_repetition(leaf.get_basic_info().repetition()).with_length(12).build()
        })
    };
    let builder = guarded(|| {
        let options = ArrowReaderOptions::new()
            .with_parquet_schema(leaves::map_schema(&schema, as_bytes)?.into())
            .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
        ParquetRecordBatchReaderBuilder::try_new_with_options(file.try_clone()?, options)
    })?;
    let metadata = builder.metadata().clone();
    checksum::check(file, metadata.file_metadata(), &target.meter)?;

    let positions = target.match_fields(builder.schema())?;
    let mask = ProjectionMask::roots(&schema, positions);
    let wanted =
        schema.columns().iter().enumerate().filter(|(index, _)| mask.leaf_included(*index));
    let raws: Vec<_> = wanted.map(|(_, leaf)| Raw::of(leaf.self_type())).collect();
    let row_bytes =
        metadata.row_groups().iter().map(|group| group.total_byte_size() / group.num_rows().max(1));
    let batch_rows = (BATCH_BYTES / row_bytes.fold(1, i64::max)).clamp(1, BATCH_ROWS_MAX);
    let mut reader =
        guarded(|| builder.with_projection(mask).with_batch_size(batch_rows as usize).build())?;

    let batches = std::iter::from_fn(|| guarded(|| reader.next().transpose()).transpose());
    let decoded = batches.map(|batch| {
        let mut raws = raws.iter();
        leaves::map_batch(batch?, |array| {
            Ok(raws.next().and_then(|raw| raw.as_ref()?.decode(&array)).unwrap_or(array))
        })
    });
    target.put_matched(decoded)?;
    let of_groups: i128 =
        metadata.row_groups().iter().map(|group| i128::from(group.num_rows())).sum();
    match [of_groups, metadata.file_metadata().num_rows().into()] == [i128::from(target.rows); 2] {
        true => Ok(()),
        false => Err(damaged("it does not have as many rows as its footer says")),
    }
}
