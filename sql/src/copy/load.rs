//! `COPY ... FROM`: a stream of bytes, cut anywhere, to one atomic load.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use barrow_engine::{Engine, Transaction};
use encoding_rs::{Decoder, DecoderResult};

use super::binary::BinaryReader;
use super::format::Kind;
use super::target::Target;
use super::text::TextReader;
use super::{CopyFrom, file_error, parquet, spool_error};
use crate::error::{Error, Report, Result, code};
use crate::execution::Execution;
use crate::meter::Meter;
use crate::statistics::Call;
use crate::write::{self, Written};

const RECORD_BYTES_MAX: usize = 256 << 20;
const READ_BYTES: usize = 256 << 10;

/// A `COPY` that is receiving its data. Nothing is kept unless [`crate::Session::finish_copy`]
/// succeeds.
pub struct CopyIn {
    reader: Reader,
    target: Target,
    /// For text that is not UTF-8.
    decoder: Option<Decoder>,
    /// Input that does not yet make a whole record.
    pending: Vec<u8>,
    file: Option<File>,
    failure: Option<Error>,
    pub(crate) meter: Arc<Meter>,
    pub(crate) call: Option<Call>,
}

enum Reader {
    Text(TextReader),
    Binary(BinaryReader),
    /// A file is read from its end, so a stream is first kept in one.
    Parquet(File),
    /// All rows have come already, as batches.
    Batches,
}

impl CopyIn {
    pub(crate) fn new(plan: &CopyFrom, execution: &Execution) -> Result<Self> {
        let open = |name: &str| {
            File::open(execution.client.resolve(name)?)
                .map_err(|error| file_error("open", name, &error))
        };
        let mut file = plan.file.as_deref().map(open).transpose()?;
        Ok(Self {
            reader: match plan.format.kind {
                Kind::Binary => Reader::Binary(BinaryReader::new(plan)),
                Kind::Text | Kind::Csv => Reader::Text(TextReader::new(&plan.format)),
                Kind::Parquet => Reader::Parquet(
                    file.take_if(|file| file.metadata().is_ok_and(|it| it.is_file()))
                        .map_or_else(tempfile::tempfile, Ok)
                        .map_err(|error| spool_error(&error))?,
                ),
            },
            target: Target::new(plan, execution)?,
            decoder: plan.format.encoding.map(|encoding| encoding.new_decoder()),
            pending: Vec::new(),
            file,
            failure: None,
            meter: execution.meter.clone(),
            call: None,
        })
    }

    #[doc(hidden)]
    pub fn column_count(&self) -> usize {
        self.target.plan.columns.len()
    }

    #[doc(hidden)]
    pub fn is_binary(&self) -> bool {
        self.target.plan.format.is_binary()
    }

    /// For errors to count lines as a script does, in which the data starts at `line`.
    #[doc(hidden)]
    pub fn start_at_line(&mut self, line: usize) {
        if let Reader::Text(reader) = &mut self.reader {
            reader.start_at_line(line);
        }
    }

    /// The file that the statement names, for [`Self::read_from`], unless it reads that by itself.
    #[doc(hidden)]
    pub fn take_file(&mut self) -> Option<File> {
        self.file.take()
    }

    /// Takes all that `input` has.
    pub fn read_from(&mut self, input: impl Read) -> Result<()> {
        let mut input = BufReader::with_capacity(READ_BYTES, input);
        loop {
            let piece = input.fill_buf().map_err(|error| {
                let name = self.target.plan.file.as_deref().unwrap_or("the input");
                self.failure.insert(file_error("read", name, &error)).clone()
            })?;
            let used @ 1.. = piece.len() else { return Ok(()) };
            self.write(piece)?;
            input.consume(used);
        }
    }

    /// Takes the next bytes of the input. After an error, the whole `COPY` has failed.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.failure.is_none() {
            // psql does not tell the server the name of its file.
            let is_mistaken = !self.is_binary()
                && self.target.rows == 0
                && self.pending.is_empty()
                && parquet::begins(bytes);
            self.failure = match is_mistaken {
                true => Some(
                    Error::new(code::BAD_COPY_FORMAT, "the data is a Parquet file")
                        .with_hint("Add (FORMAT parquet)."),
                ),
                false => crate::guard::surviving_panics(|| self.take(bytes, false)).err(),
            };
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// In place of bytes.
    pub(crate) fn read_batches(&mut self, batches: impl RecordBatchReader) {
        self.reader = Reader::Batches;
        self.failure = self.target.put_batches(batches).err();
    }

    fn take(&mut self, bytes: &[u8], is_last: bool) -> Result<()> {
        let Self { reader, target, decoder, pending, meter, .. } = self;
        meter.check_running()?;
        let mut add_pending = || match decoder {
            Some(decoder) => decode(decoder, bytes, is_last, pending),
            None => {
                pending.extend_from_slice(bytes);
                true
            }
        };
        let (is_valid, used) = match reader {
            Reader::Text(reader) => {
                let is_valid = add_pending();
                (is_valid, reader.read(pending, is_last && is_valid, target))
            }
            Reader::Binary(reader) => (add_pending(), reader.read(pending, is_last, target)),
            Reader::Parquet(file) if is_last => {
                return parquet::load(file, target).map_err(|error| error.within("COPY"));
            }
            Reader::Parquet(spool) => {
                return spool.write_all(bytes).map_err(|error| spool_error(&error));
            }
            Reader::Batches => return Ok(()),
        };
        pending.drain(..used?);
        let error = if !is_valid {
            Error::new(code::INVALID_ENCODING, "the text is not in the given ENCODING")
        } else if pending.len() > RECORD_BYTES_MAX {
            Error::new(code::LIMIT_EXCEEDED, "the record is longer than 256 MiB")
                .with_hint("A quote may not have been closed.")
        } else {
            return Ok(());
        };
        Err(match reader {
            Reader::Text(reader) => reader.locate(error),
            Reader::Binary(reader) => reader.locate(error),
            Reader::Parquet(_) | Reader::Batches => error,
        })
    }

    pub(crate) fn finish(mut self, engine: &Engine, transaction: &Transaction) -> Result<Written> {
        self.failure.take().map_or_else(|| self.take(&[], true), Err)?;
        let Target { rows, skip_nulls, .. } = self.target;
        let (load, plan, mut notices) = self.target.sort()?;
        let go_on = || Ok(self.meter.check_running()?);
        self.meter.check_running()?;
        // The table may have been altered while the data came.
        let catalog = engine.catalog();
        let table = catalog.tables.values().find(|table| table.id == plan.table.id);
        let gone = || barrow_engine::Error::Vanished(plan.table.name.to_string());
        let table = table.ok_or_else(gone)?;
        let mut write = engine.write([table], Some(transaction), &go_on)?;
        let held = write.of(table);
        notices.extend(write::repeats_notice(held.put_load(load, held.base.timestamp)?));
        let commit = write.commit()?;
        if commit.tombstones.incidental > 0 {
            let has_collections =
                plan.columns.iter().any(|index| plan.table.schema.columns[*index].is_multi_cell);
            let cause = if has_collections { "NULLs and whole collections" } else { "NULLs" };
            let hint = (!skip_nulls).then(|| {
                "To leave a column alone where it is NULL, SET null_writes = 'skip' first.".into()
            });
            let message = format!("{cause} made {} tombstones", commit.tombstones.incidental);
            notices.push(Report { hint, ..Report::notice(message) });
        }
        Ok(Written { commit, rows, notices, ..Written::default() })
    }
}

/// Appends UTF-8, up to any bytes that are not valid. Returns whether all were.
fn decode(decoder: &mut Decoder, bytes: &[u8], is_last: bool, out: &mut Vec<u8>) -> bool {
    let mut text =
        String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
    let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut text, is_last);
    out.extend_from_slice(text.as_bytes());
    result == DecoderResult::InputEmpty
}
