//! Rows to a file, in the types that other tools take most naturally.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, Int32Array, Int64Array, RecordBatch, StringArray,
    StructArray,
};
use arrow::datatypes::{DataType, Field, IntervalMonthDayNanoType, Schema, SchemaRef};
use barrow_engine::INET_ARROW_BYTES;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, LogicalType, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::Type;

use super::checksum::{CREATED_BY, Summed};
use super::decimals::{Narrowed, Spool};
use super::leaves;
use crate::database::Shared;
use crate::error::{Error, Result, code};
use crate::response::{Response, Step};
use crate::value::{DURATION_FIELDS, Value, canonical_type, cast_to_canonical};

/// A row group is held until it is whole, and takes several times its size on its way out.
const ROW_GROUP_BYTES_MAX: usize = 64 << 20;
/// Each piece is one message to a client.
const PIECE_BYTES: usize = 64 << 10;

/// Gives the file in pieces, each as one row.
pub(crate) struct ParquetStream {
    rows: Response,
    stage: Stage,
    shared: Arc<Shared>,
}

enum Stage {
    /// Only rows with decimals begin here.
    Spooling(Spool),
    /// The rows come from the spool, if there was one.
    Writing(Box<ArrowWriter<Summed>>, Option<Narrowed>),
    Finished,
}

fn failed(error: ParquetError) -> Error {
    Error::new(code::DATA_EXCEPTION, format!("could not write Parquet: {error}"))
}

fn exported(array: ArrayRef) -> Result<ArrayRef> {
    let array = cast_to_canonical(&array, &canonical_type(array.data_type()))?;
    Ok(match array.data_type() {
        DataType::FixedSizeBinary(INET_ARROW_BYTES) => {
            let text =
                |row| array.is_valid(row).then(|| Value::from_array(&array, row).to_string());
            Arc::new((0..array.len()).map(text).collect::<StringArray>())
        }
        DataType::Interval(_) => {
            let spans = array.as_primitive::<IntervalMonthDayNanoType>().values();
            let parts: [ArrayRef; 3] = [
                Arc::new(Int32Array::from_iter_values(spans.iter().map(|span| span.months))),
                Arc::new(Int32Array::from_iter_values(spans.iter().map(|span| span.days))),
                Arc::new(Int64Array::from_iter_values(spans.iter().map(|span| span.nanoseconds))),
            ];
            let fields = DURATION_FIELDS.iter().zip(&parts);
            let fields =
                fields.map(|(name, part)| Field::new(*name, part.data_type().clone(), true));
            Arc::new(StructArray::try_new(fields.collect(), parts.into(), array.nulls().cloned())?)
        }
        _ => array,
    })
}

/// Among results, only a UUID is sixteen bytes that are not a decimal.
fn as_uuid(leaf: &Type) -> Option<Result<Type, ParquetError>> {
    let info = leaf.get_basic_info();
    (matches!(leaf, Type::PrimitiveType { type_length: 16, .. })
        && info.logical_type_ref().is_none())
    .then(|| {
        Type::primitive_type_builder(info.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY)
            .with_repetition(info.repetition())
            .with_length(16)
            .with_logical_type(Some(LogicalType::Uuid))
            .build()
    })
}

impl ParquetStream {
    pub fn schema() -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("parquet", DataType::BinaryView, false)]))
    }

    pub fn new(rows: Response, shared: Arc<Shared>) -> Result<Self> {
        let schema = rows.schema().expect("a query returns rows").clone();
        let mut names = foldhash::HashSet::default();
        if let Some(field) = schema.fields().iter().find(|field| !names.insert(field.name())) {
            let problem =
                format!("a Parquet file cannot have two columns named \"{}\"", field.name());
            return Err(
                Error::new(code::DUPLICATE_COLUMN, problem).with_hint("Rename one with AS.")
            );
        }
        let schema = leaves::map_batch(RecordBatch::new_empty(schema.clone()), exported)?.schema();
        let stage = match Spool::if_needed(&schema)? {
            Some(spool) => Stage::Spooling(spool),
            None => Stage::Writing(start(schema, &shared)?, None),
        };
        Ok(Self { rows, stage, shared })
    }

    pub fn row_count(&self) -> Option<u64> {
        self.rows.row_count()
    }

    pub fn step(&mut self) -> Result<Step> {
        let Self { rows, stage, shared } = self;
        let step = match stage {
            Stage::Finished => return Ok(Step::End),
            Stage::Writing(_, Some(spooled)) => shared.engine.blocking(|| spooled.step())?,
            _ => rows.step()?,
        };
        let bytes = match step {
            Step::Progress => Vec::new(),
            Step::Rows(batch) => shared.engine.blocking(|| stage.write(batch))?,
            Step::End => shared.engine.blocking(|| stage.end(shared))?,
        };
        if bytes.is_empty() {
            return Ok(Step::Progress);
        }
        let pieces = BinaryViewArray::from_iter_values(bytes.chunks(PIECE_BYTES));
        Ok(Step::Rows(RecordBatch::try_new(Self::schema(), vec![Arc::new(pieces)])?))
    }
}

/// Both return what more there is of the file.
impl Stage {
    fn write(&mut self, batch: RecordBatch) -> Result<Vec<u8>> {
        let batch = match self {
            Self::Writing(_, Some(_)) => batch,
            _ => leaves::map_batch(batch, exported)?,
        };
        match self {
            Self::Spooling(spool) => spool.write(batch).map(|()| Vec::new()),
            Self::Writing(writer, _) => {
                writer.write(&batch).map_err(failed)?;
                Ok(std::mem::take(&mut writer.inner_mut().bytes))
            }
            Self::Finished => Ok(Vec::new()),
        }
    }

    fn end(&mut self, shared: &Shared) -> Result<Vec<u8>> {
        match std::mem::replace(self, Self::Finished) {
            Self::Spooling(spool) => {
                let spooled = spool.narrowed()?;
                *self = Self::Writing(start(spooled.schema()?, shared)?, Some(spooled));
                Ok(Vec::new())
            }
            Self::Writing(mut writer, _) => finish(&mut writer).map_err(failed),
            Self::Finished => Ok(Vec::new()),
        }
    }
}

fn start(schema: SchemaRef, shared: &Shared) -> Result<Box<ArrowWriter<Summed>>> {
    let group_bytes = ROW_GROUP_BYTES_MAX.min(shared.config.engine.query_memory_bytes() / 16);
    let properties = WriterProperties::builder()
        .set_created_by(CREATED_BY.into())
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_bytes(Some(group_bytes));
    // Lists and maps get the inner names that the format prescribes.
    let stored = ArrowSchemaConverter::new().with_coerce_types(true).convert(&schema);
    let stored = stored.and_then(|stored| leaves::map_schema(&stored, as_uuid)).map_err(failed)?;
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_parquet_schema(stored)
        // With it, pyarrow would give string views, which much of pyarrow cannot take.
        .with_skip_arrow_metadata(true);
    Ok(ArrowWriter::try_new_with_options(Summed::default(), schema, options)
        .map_err(failed)?
        .into())
}

fn finish(writer: &mut ArrowWriter<Summed>) -> Result<Vec<u8>, ParquetError> {
    writer.flush()?;
    writer.sync()?;
    writer.append_key_value_metadata(writer.inner().entry());
    writer.finish()?;
    Ok(std::mem::take(&mut writer.inner_mut().bytes))
}
