//! The cells of one row.

use barrow_engine::{
    Base, Cause, Cell, Column, ColumnId, ColumnType, Datum, Key, Life, Role, ServerTime, Timestamp,
};

use super::Loader;
use super::object::{MICROS_PER_SECOND, Object, malformed, not_null, typed};
use crate::dump::spelling::parse_key;
use crate::error::Result;
use crate::scope;
use crate::value::{Value, field_position, json_name};
use crate::write::{RowWriter, in_column};

impl Loader<'_, '_> {
    pub(super) fn row(&mut self, key: &[u8], object: Object, is_static: bool) -> Result<()> {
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
