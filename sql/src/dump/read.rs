//! Reading a dump, one row at a time.

use std::io::{BufRead, BufReader, Read};

use barrow_engine::{
    Base, Cause, Cell, Column, ColumnId, ColumnType, Datum, Deletion, Key, KeyRange, Level, Life,
    LoadedDump, Role, ServerTime, Span, Table, TableWrite, Timestamp,
};
use struson::reader::{JsonReader, ReaderError, ValueType};

use super::Loaded;
use super::spelling::{parse_instant, parse_key};
use crate::error::{Error, Report, Result, code};
use crate::scope;
use crate::value::{Value, field_position, json, json_name};
use crate::write::{RowWriter, checked_timestamp, in_column};

const MICROS_PER_SECOND: i64 = 1_000_000;

pub(super) struct Loader<'a, 'w> {
    table: &'a Table,
    write: &'a mut TableWrite<'w>,
    loaded: Loaded,
    oldest_tombstone: ServerTime,
    /// Cells that may or may not have had the TTL of their row.
    unsure_cells: u64,
}

fn malformed(problem: impl Into<String>) -> Error {
    Error::new(code::BAD_COPY_FORMAT, problem)
}

impl From<ReaderError> for Error {
    fn from(error: ReaderError) -> Self {
        malformed(match &error {
            ReaderError::SyntaxError(syntax) => format!("it is not JSON ({})", syntax.kind),
            ReaderError::UnexpectedValueType { expected, actual, .. } => {
                format!("expected {expected}, found {actual}")
            }
            ReaderError::IoError { error, .. } => error.to_string(),
            _ => "it nests too deeply, or is not shaped like a dump".into(),
        })
    }
}

/// The members of a JSON object.
#[derive(Clone, Copy)]
struct Object<'a>(&'a [(Value, Value)]);

impl<'a> Object<'a> {
    fn of(value: &'a Value) -> Result<Self> {
        if let Value::Map(members) = value {
            Ok(Self(members))
        } else {
            Err(malformed("expected an object"))
        }
    }

    fn get(self, name: &str) -> Option<&'a Value> {
        self.0
            .iter()
            .find(|(known, _)| matches!(known, Value::Text(known) if known == name))
            .map(|(_, value)| value)
    }

    fn object(self, name: &str) -> Result<Option<Self>> {
        self.get(name).map(Self::of).transpose()
    }

    fn text(self, name: &str) -> Result<&'a str> {
        if let Some(Value::Text(text)) = self.get(name) {
            Ok(text)
        } else {
            Err(malformed(format!("\"{name}\" is missing")))
        }
    }

    fn list(self, name: &str) -> Result<&'a [Value]> {
        match self.get(name) {
            Some(Value::List(values)) => Ok(values),
            Some(_) => Err(malformed(format!("\"{name}\" is not an array"))),
            None => Ok(&[]),
        }
    }

    fn server_time(self, name: &str) -> Result<ServerTime> {
        let time = parse_instant(self.text(name)?, MICROS_PER_SECOND)?;
        (0..i64::MAX / 2)
            .contains(&time)
            .then_some(ServerTime(time))
            .ok_or_else(|| malformed(format!("\"{name}\" is out of range")))
    }
}

/// The partition whose rows are being read.
struct Partition {
    key: Key,
    open_range: Option<(Key, Deletion)>,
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

    /// Appends values to a key that has `first` parts already.
    fn extend(&self, key: &mut Key, first: usize, values: &[Value]) -> Result<()> {
        let schema = &self.table.schema;
        for (position, value) in (first..).zip(values) {
            let part = schema
                .key
                .get(position)
                .ok_or_else(|| malformed("the key has more values than the table's"))?;
            let value = if position < schema.partition_parts {
                parse_key(value, &part.column_type)
            } else {
                typed(value, &part.column_type)
            };
            value
                .and_then(not_null)
                .map_err(|error| in_column(error, &schema.columns[part.column]))?
                .encode_key(part, key);
        }
        Ok(())
    }

    fn partition(&mut self, object: Object) -> Result<Option<Partition>> {
        let (values, schema, mut key) = (object.list("key")?, &self.table.schema, Key::new());
        if values.is_empty() && object.get("deletion_info").is_none() {
            return Ok(None);
        } else if values.len() != schema.partition_parts {
            return Err(malformed(format!(
                "the partition key has {} values, and the table's {}",
                values.len(),
                schema.partition_parts
            )));
        }
        self.extend(&mut key, 0, values)?;
        match self.own_deletion(object)? {
            Some(deletion) if schema.has_clustering() => self.write.put_span(&Span {
                level: Level::Partition,
                range: KeyRange::with_prefix(&key),
                deletion,
            })?,
            Some(deletion) => {
                self.write.put(&key, &[Cell::tombstone(ColumnId::ROW, &[], deletion)])?
            }
            None => {}
        }
        self.loaded.partitions += 1;
        Ok(Some(Partition { key, open_range: None }))
    }

    /// A bound within `partition`, or else among partitions, and its deletion.
    fn bound(
        &mut self,
        object: Object,
        partition: Option<&Key>,
        is_start: bool,
    ) -> Result<(Key, Deletion)> {
        let mut values = object.list(if partition.is_some() { "clustering" } else { "key" })?;
        let padding = values
            .iter()
            .rev()
            .take_while(|value| partition.is_some() && **value == "*".into())
            .count();
        let size = object.text("clustering_size").ok().and_then(|size| size.parse().ok());
        values = &values[..size.unwrap_or((values.len() - padding).max(1)).min(values.len())];
        let mut key = partition.cloned().unwrap_or_default();
        self.extend(&mut key, partition.map_or(0, |_| self.table.schema.partition_parts), values)?;
        let range = if values.is_empty() && partition.is_some() {
            KeyRange::below(&key)
        } else {
            KeyRange::with_prefix(&key)
        };
        let is_inclusive = match object.text("type")? {
            "inclusive" => true,
            "exclusive" => false,
            other => return Err(malformed(format!("a bound cannot be \"{other}\""))),
        };
        let deletion =
            self.own_deletion(object)?.ok_or_else(|| malformed("\"deletion_info\" is missing"))?;
        Ok((if is_inclusive == is_start { range.start } else { range.end }, deletion))
    }

    fn partition_range(&mut self, object: Object) -> Result<()> {
        let side =
            |name| object.object(name)?.ok_or_else(|| malformed(format!("\"{name}\" is missing")));
        let ((start, deletion), (end, _)) =
            (self.bound(side("start")?, None, true)?, self.bound(side("end")?, None, false)?);
        Ok(self.write.put_span(&Span {
            level: Level::Partitions,
            range: KeyRange { start, end },
            deletion,
        })?)
    }

    fn item(&mut self, partition: &mut Partition, object: Object) -> Result<()> {
        let (schema, mut key) = (&self.table.schema, partition.key.clone());
        match object.text("type")? {
            "row" => {
                let (values, parts) =
                    (object.list("clustering")?, schema.key.len() - schema.partition_parts);
                if values.len() != parts {
                    return Err(malformed(format!(
                        "the row has {} clustering values, and the table {parts}",
                        values.len()
                    )));
                }
                self.extend(&mut key, schema.partition_parts, values)?;
                self.loaded.rows += 1;
                self.row(&key, object, false)
            }
            "static_block" => self.row(&key, object, true),
            "range_tombstone_bound" | "range_tombstone_boundary" if schema.has_clustering() => {
                if let Some(end) = object.object("end")? {
                    let (start, deletion) = partition
                        .open_range
                        .take()
                        .ok_or_else(|| malformed("a range tombstone has no start"))?;
                    let range = KeyRange { start, end: self.bound(end, Some(&key), false)?.0 };
                    if range.start > range.end {
                        return Err(malformed("a range tombstone ends before it starts")
                            .with_hint("Check the table's CLUSTERING ORDER."));
                    }
                    self.write.put_span(&Span { level: Level::Rows, range, deletion })?;
                }
                match object.object("start")? {
                    Some(_) if partition.open_range.is_some() => {
                        Err(malformed("a range tombstone has no end"))
                    }
                    Some(start) => self
                        .bound(start, Some(&key), true)
                        .map(|open| partition.open_range = Some(open)),
                    None => Ok(()),
                }
            }
            other => Err(malformed(format!("this table has no rows of type \"{other}\""))),
        }
    }

    fn row(&mut self, key: &[u8], object: Object, is_static: bool) -> Result<()> {
        let mut row = RowWriter::new(Base::default(), 0, Timestamp(0));
        let mut marker = None;
        if let Some(deletion) = self.own_deletion(object)?.filter(|_| !is_static) {
            row.push_cell(Cell::tombstone(ColumnId::ROW, &[], deletion), false);
        }
        if let Some(info) = object.object("liveness_info")?.filter(|_| !is_static) {
            let (timestamp, life) =
                (self.timestamp(info, "tstamp")?, self.expiry(info)?.unwrap_or(Life::Permanent));
            row.push_cell(
                *marker.insert(Cell {
                    column: ColumnId::MARKER,
                    path: &[],
                    timestamp,
                    life,
                    value: Datum::Empty,
                }),
                false,
            );
        }
        let cells = object.list("cells")?;
        for (index, cell) in cells.iter().enumerate() {
            let (cell, schema) = (Object::of(cell)?, &self.table.schema);
            let name = cell.text("name")?;
            let position = schema.position(name).or_else(|| schema.position(&json_name(name)));
            let column =
                &schema.columns[position.ok_or_else(|| scope::unknown_column(self.table, name))?];
            let read = match column.role == if is_static { Role::Static } else { Role::Regular } {
                true => self.cell(column, cell, (marker.as_ref(), cells.get(index + 1)), &mut row),
                false => {
                    Err(malformed("it is static, or a key, in only one of the dump and the table"))
                }
            };
            read.map_err(|error| in_column(error, column))?;
        }
        Ok(self.write.put(key, &row.cells(is_static))?)
    }

    fn cell(
        &mut self,
        column: &Column,
        object: Object,
        (marker, next): (Option<&Cell>, Option<&Value>),
        row: &mut RowWriter,
    ) -> Result<()> {
        let (whole, is_static, deletion_info) =
            (&column.column_type, column.role == Role::Static, object.object("deletion_info")?);
        let timestamp_of = |object: Object| match (object.get("tstamp"), marker) {
            (None, Some(marker)) => Ok(marker.timestamp),
            _ => self.timestamp(object, "tstamp"),
        };
        let path = match (object.list("path")?, whole) {
            ([], _) if !column.is_multi_cell => Key::new(),
            ([], _) if let Some(info) = deletion_info => {
                // A write of the whole value puts its tombstone one microsecond before itself.
                let above = self.timestamp(info, "marked_deleted")?.offset(1);
                let next = next.and_then(|next| timestamp_of(Object::of(next).ok()?).ok());
                let is_overwrite =
                    next == Some(above) || marker.is_some_and(|marker| marker.timestamp == above);
                let deletion = self.deletion(
                    info,
                    None,
                    if is_overwrite { Cause::Overwrite } else { Cause::Delete },
                )?;
                row.push_cell(Cell::tombstone(column.id, &[], deletion), is_static);
                return Ok(());
            }
            ([Value::Text(name)], ColumnType::User(user_type)) if column.is_multi_cell => {
                Value::Int(field_position(user_type, name)? as i64).sort_key(whole.path_type())
            }
            ([element], _) if column.is_multi_cell => {
                not_null(parse_key(element, whole.path_type())?)?.sort_key(whole.path_type())
            }
            _ => return Err(malformed("it is frozen in only one of the dump and the table")),
        };
        let timestamp = timestamp_of(object)?;
        if let Some(info) = deletion_info {
            let is_from_insert =
                path.is_empty() && marker.is_some_and(|marker| marker.timestamp == timestamp);
            let deletion = self.deletion(
                info,
                Some(timestamp),
                if is_from_insert { Cause::Null } else { Cause::Delete },
            )?;
            row.push_cell(Cell::tombstone(column.id, &path, deletion), is_static);
            return Ok(());
        } else if column.is_counter() && object.get("is_total").is_none() {
            return Err(malformed("sstabledump does not write the values of counters")
                .with_hint("Export them with cqlsh's COPY TO, and load that with COPY."));
        }
        let life =
            self.expiry(object)?.unwrap_or_else(|| self.implied_life(object, timestamp, marker));
        let cell = Cell { column: column.id, path: &path, timestamp, life, value: Datum::Empty };
        if column.is_multi_cell && matches!(whole, ColumnType::Set(_)) {
            row.push_cell(cell, is_static);
            return Ok(());
        }
        let (value, value_type) = (
            object.get("value").ok_or_else(|| malformed("\"value\" is missing"))?,
            whole.cell_type(&path),
        );
        not_null(typed(value, value_type)?)?
            .with_datum(value_type, |value| row.push_cell(Cell { value, ..cell }, is_static));
        Ok(())
    }

    /// `sstabledump` leaves out a cell's TTL both if it has none and if it is that of the row.
    fn implied_life(
        &mut self,
        object: Object,
        timestamp: Timestamp,
        marker: Option<&Cell>,
    ) -> Life {
        let Some(&Cell {
            life: life @ Life::Expiring { ttl_seconds, expires_at },
            timestamp: written,
            ..
        }) = marker
        else {
            return Life::Permanent;
        };
        if object.get("permanent").is_some() {
            Life::Permanent
        } else if timestamp == written {
            life
        } else if ttl_seconds == self.table.options().default_time_to_live {
            let later = timestamp
                .0
                .saturating_sub(written.0)
                .clamp(0, i64::from(u32::MAX) * MICROS_PER_SECOND);
            Life::Expiring { ttl_seconds, expires_at: ServerTime(expires_at.0 + later) }
        } else {
            self.unsure_cells += 1;
            Life::Permanent
        }
    }
}

fn typed(json: &Value, column_type: &ColumnType) -> Result<Value> {
    Ok(json.coerce(column_type)?.into_owned())
}

fn not_null(value: Value) -> Result<Value> {
    let hint = "sstabledump writes NaN and the infinities as null. Put \"NaN\", \"Infinity\" or \"-Infinity\" there.";
    if value.is_null() {
        Err(malformed("a stored value cannot be null").with_hint(hint))
    } else {
        Ok(value)
    }
}
