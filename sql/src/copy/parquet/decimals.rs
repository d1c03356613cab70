//! A file's types come before its rows, and the type of a `decimal` follows from all its values.
//! So rows that have one wait in a temporary file until the last has come.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use super::leaves;
use crate::copy::spool_error;
use crate::error::{Error, Result};
use crate::response::Step;
use crate::value::{Digits, narrow_decimals};

pub(super) struct Spool {
    writer: Box<StreamWriter<BufWriter<File>>>,
    /// For each leaf.
    digits: Vec<Digits>,
}

pub(super) struct Narrowed {
    reader: Box<StreamReader<BufReader<File>>>,
    digits: Vec<Digits>,
}

fn failed(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, error) => spool_error(&error),
        other => other.into(),
    }
}

impl Spool {
    pub fn if_needed(schema: &SchemaRef) -> Result<Option<Self>> {
        let (mut digits, mut is_needed) = (Vec::new(), false);
        leaves::map_batch(RecordBatch::new_empty(schema.clone()), |leaf| {
            is_needed |= matches!(leaf.data_type(), DataType::Decimal256(..));
            digits.push(Digits::default());
            Ok(leaf)
        })?;
        if !is_needed {
            return Ok(None);
        }
        let file = tempfile::tempfile().map_err(|error| spool_error(&error))?;
        let writer = StreamWriter::try_new_buffered(file, schema).map_err(failed)?.into();
        Ok(Some(Self { writer, digits }))
    }

    pub fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let mut digits = self.digits.iter_mut();
        let batch = leaves::map_batch(batch, |leaf| {
            digits.next().into_iter().for_each(|digits| *digits = digits.with(&leaf));
            Ok(leaf)
        })?;
        self.writer.write(&batch).map_err(failed)
    }

    pub fn narrowed(self) -> Result<Narrowed> {
        let rewound = || {
            let buffered = self.writer.into_inner()?;
            let mut file = buffered.into_inner().map_err(|error| error.into_error())?;
            file.rewind()?;
            StreamReader::try_new_buffered(file, None)
        };
        Ok(Narrowed { reader: rewound().map_err(failed)?.into(), digits: self.digits })
    }
}

impl Narrowed {
    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(self.narrow(RecordBatch::new_empty(self.reader.schema()))?.schema())
    }

    pub fn step(&mut self) -> Result<Step> {
        let batch = self.reader.next().transpose().map_err(failed)?;
        batch.map_or(Ok(Step::End), |batch| self.narrow(batch).map(Step::Rows))
    }

    fn narrow(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let mut digits = self.digits.iter();
        leaves::map_batch(batch, |leaf| {
            let target = digits.next().expect("it has the same leaves").narrowest(leaf.data_type());
            Ok(narrow_decimals(&leaf, &target).expect("the type follows from these values"))
        })
    }
}
