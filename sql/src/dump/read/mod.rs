//! Reading a dump, one row at a time.

mod keys;
mod object;
mod rows;

use std::io::{BufRead, BufReader, Read};

use barrow_engine::{Cause, Deletion, Life, LoadedDump, ServerTime, Table, TableWrite, Timestamp};
use struson::reader::{JsonReader, ValueType};

use self::keys::Partition;
use self::object::{Object, malformed};
use super::Loaded;
use super::spelling::parse_instant;
use crate::error::{Error, Report, Result, code};
use crate::value::json;
use crate::write::checked_timestamp;

pub(super) struct Loader<'a, 'w> {
    table: &'a Table,
    write: &'a mut TableWrite<'w>,
    loaded: Loaded,
    oldest_tombstone: ServerTime,
    /// Cells that may or may not have had the TTL of their row.
    unsure_cells: u64,
}

impl<'a, 'w> Loader<'a, 'w> {
    pub fn new(table: &'a Table, write: &'a mut TableWrite<'w>) -> Self {
        Self {
            table,
            write,
            loaded: Loaded::default(),
            oldest_tombstone: ServerTime::NEVER,
            unsure_cells: 0,
        }
    }

    pub fn finish(mut self) -> (Loaded, LoadedDump) {
        if self.unsure_cells > 0 {
            let message = format!(
                "{} cells were loaded without a TTL, though they may have had the same as their row",
                self.unsure_cells
            );
            let hint = "sstabledump writes both cases alike. If the table's default_time_to_live is that TTL, they get it.";
            self.loaded
                .warnings
                .push(Report { hint: Some(hint.into()), ..Report::new(code::WARNING, message) });
        }
        (
            self.loaded,
            LoadedDump {
                loaded_at: self.write.base.written_at,
                oldest_tombstone: self.oldest_tombstone,
            },
        )
    }

    pub fn read_file(&mut self, name: &str, input: impl Read) -> Result<()> {
        let mut input = BufReader::new(input);
        let start = input.fill_buf().map_err(|error| Error::new(code::IO, error.to_string()))?;
        let (is_empty, mark) = (start.is_empty(), "\u{feff}");
        let mark_bytes = if start.starts_with(mark.as_bytes()) { mark.len() } else { 0 };
        input.consume(mark_bytes);
        let (mut reader, mut start) = (json::reader(input), None);
        if is_empty {
            let hint =
                "That is the dump of an empty table in lines, but also what a failed one leaves.";
            let warning = Report::new(code::WARNING, format!("{name} is empty"));
            self.loaded.warnings.push(Report { hint: Some(hint.into()), ..warning });
            return Ok(());
        }
        let mut read_all = || {
            let mut has_more = true;
            while has_more {
                if reader.peek()? == ValueType::Array {
                    reader.begin_array()?;
                    while reader.has_next()? {
                        self.read_entry(&mut reader, &mut start)?;
                    }
                    reader.end_array()?;
                } else {
                    self.read_entry(&mut reader, &mut start)?;
                }
                has_more = reader.has_next()?;
            }
            Ok(())
        };
        read_all().map_err(|error: Error| match start.or(reader.current_position(false).line_pos) {
            Some(at) => {
                error.within(format_args!("line {}, column {}", at.line + 1, at.column + 1))
            }
            None => error,
        })
    }

    /// While it makes sense of a whole object, `start` has where that began.
    fn read_entry(
        &mut self,
        reader: &mut impl JsonReader,
        start: &mut Option<struson::reader::LinePosition>,
    ) -> Result<()> {
        let mut with_object = |reader: &mut _, take: &mut dyn FnMut(Object) -> Result<()>| {
            let at = JsonReader::peek(reader)
                .map(|_| JsonReader::current_position(reader, false).line_pos)?;
            let value = json::read(reader)?;
            *start = at;
            take(Object::of(&value)?).map(|()| *start = None)
        };
        let (mut partition, mut is_known) = (None, false);
        reader.begin_object()?;
        while reader.has_next()? {
            match reader.next_name()? {
                "partition" => with_object(reader, &mut |object| {
                    self.partition(object).map(|found| (partition, is_known) = (found, true))
                })?,
                "partition_range" => {
                    with_object(reader, &mut |object| self.partition_range(object))?
                }
                "rows" => {
                    reader.begin_array()?;
                    while reader.has_next()? {
                        let partition = partition.as_mut().ok_or_else(|| {
                            malformed("rows come before the key of their partition")
                        })?;
                        with_object(reader, &mut |object| self.item(partition, object))?;
                    }
                    reader.end_array()?;
                }
                _ => reader.skip_value()?,
            }
        }
        match partition {
            _ if !is_known => Err(malformed("\"partition\" is missing")),
            Some(Partition { open_range: Some(_), .. }) => {
                Err(malformed("a range tombstone has no end"))
            }
            _ => Ok(reader.end_object()?),
        }
    }

    fn timestamp(&self, object: Object, name: &str) -> Result<Timestamp> {
        checked_timestamp(parse_instant(object.text(name)?, 1)?, self.write.base.written_at)
    }

    /// `usual` is the cause where the dump gives none.
    fn deletion(
        &mut self,
        info: Object,
        timestamp: Option<Timestamp>,
        usual: Cause,
    ) -> Result<Deletion> {
        let timestamp = timestamp.map_or_else(|| self.timestamp(info, "marked_deleted"), Ok)?;
        let cause = Cause::ALL
            .into_iter()
            .find(|cause| info.text("cause").is_ok_and(|named| named == cause.name()));
        let at = info.server_time("local_delete_time")?;
        self.oldest_tombstone = self.oldest_tombstone.min(at);
        Ok(Deletion { timestamp, at, cause: cause.unwrap_or(usual) })
    }

    fn own_deletion(&mut self, object: Object) -> Result<Option<Deletion>> {
        object
            .object("deletion_info")?
            .map(|info| self.deletion(info, None, Cause::Delete))
            .transpose()
    }

    fn expiry(&mut self, object: Object) -> Result<Option<Life>> {
        let Some(ttl) = object.get("ttl") else { return Ok(None) };
        let ttl_seconds = ttl
            .to_string()
            .parse()
            .ok()
            .filter(|seconds| *seconds > 0)
            .ok_or_else(|| malformed("\"ttl\" is not a number of seconds"))?;
        let expires_at = object.server_time("expires_at")?;
        self.oldest_tombstone = self.oldest_tombstone.min(expires_at);
        Ok(Some(Life::Expiring { ttl_seconds, expires_at }))
    }
}
