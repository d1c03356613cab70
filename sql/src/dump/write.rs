//! Writing a dump.

use std::io::Write;

use barrow_engine::{
    Cell, ColumnId, ColumnType, Datum, Deletion, Key, Level, Life, Malformed, Schema, ServerTime,
    Snapshot, Span, Stored,
};

use super::spelling::{self, instant_text};
use crate::error::{Error, Result, code};
use crate::syntax::spelled;
use crate::value::Value;
use crate::value::json::{self, Style};

const BUFFER_BYTES: usize = 64 << 10;

pub(super) fn dump(snapshot: &Snapshot, as_lines: bool, mut out: impl Write) -> Result<()> {
    let mut writer = Writer {
        schema: snapshot.schema(),
        is_view: snapshot.table.view.is_some(),
        now: snapshot.now,
        as_lines,
        text: if as_lines { Vec::new() } else { b"[".into() },
        entries: 0,
        partition: None,
        rows: 0,
        open_range: None,
        open_partitions: None,
    };
    let failed =
        |error: std::io::Error| Error::new(code::IO, format!("could not write the dump: {error}"));
    snapshot.for_each_stored(|stored| {
        match stored {
            Stored::Span(span) => writer.span(span)?,
            Stored::Row { key, cells } => writer.row(key, cells)?,
        }
        if writer.text.len() >= BUFFER_BYTES {
            out.write_all(&writer.text).map_err(failed)?;
            writer.text.clear();
        }
        Ok(())
    })?;
    writer.end_partition()?;
    writer.end_partitions()?;
    writer.push(if as_lines { "" } else { "\n]\n" });
    out.write_all(&writer.text).and_then(|()| out.flush()).map_err(failed)
}

struct Writer<'a> {
    schema: &'a Schema,
    is_view: bool,
    now: ServerTime,
    as_lines: bool,
    text: Vec<u8>,
    entries: u64,
    /// The one whose rows are being written, and how many have been.
    partition: Option<Key>,
    rows: u64,
    /// A span is held while its next part may still come: of rows, with its start written, and of partitions.
    open_range: Option<Span>,
    open_partitions: Option<Span>,
}

impl Writer<'_> {
    fn push(&mut self, text: &str) {
        self.text.extend_from_slice(text.as_bytes());
    }

    fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        self.push("[");
        for (index, item) in items.into_iter().enumerate() {
            self.push(if index > 0 { ", " } else { "" });
            write(self, item)?;
        }
        self.push("]");
        Ok(())
    }

    fn begin_entry(&mut self) {
        self.push(match (self.as_lines, self.entries) {
            (true, _) => "",
            (_, 0) => "\n  ",
            _ => ",\n  ",
        });
        self.push(r#"{"table kind": "REGULAR", "partition": {"key": "#);
        self.entries += 1;
    }

    fn end_entry(&mut self) {
        self.push(if self.as_lines { "}\n" } else { "}" });
    }

    fn key_strings(&mut self, key: &[u8]) -> Result<()> {
        let parts = &self.schema.key[..self.schema.partition_parts];
        self.list(Value::all_in_key(key, parts)?.iter().zip(parts), |writer, (value, part)| {
            spelling::write_key(value, &part.column_type, &mut writer.text);
            Ok(())
        })
    }

    /// Makes the partition of `key` the one that is being written.
    fn enter(&mut self, key: &[u8], deletion: Option<Deletion>) -> Result<()> {
        let partition = self.schema.partition_of(key);
        if self.partition.as_deref() != Some(partition) {
            self.end_partition()?;
            self.begin_entry();
            self.key_strings(partition)?;
            self.push(r#", "position": 0"#);
            deletion.into_iter().for_each(|deletion| self.deletion(deletion, true));
            self.push(r#"}, "rows": ["#);
            (self.partition, self.rows) = (Some(partition.into()), 0);
        }
        Ok(())
    }

    fn end_partition(&mut self) -> Result<()> {
        if self.partition.take().is_some() {
            self.end_range()?;
            self.push(if self.rows > 0 && !self.as_lines { "\n  ]" } else { "]" });
            self.end_entry();
        }
        Ok(())
    }

    fn begin_row(&mut self, kind: &str) {
        self.push(if self.rows > 0 { "," } else { "" });
        self.push(if self.as_lines { "" } else { "\n    " });
        self.push(&format!(r#"{{"type": "{kind}""#));
        self.rows += 1;
    }

    fn deletion(&mut self, Deletion { timestamp, at, cause }: Deletion, has_timestamp: bool) {
        self.push(r#", "deletion_info": {"#);
        if has_timestamp {
            self.push(&format!(r#""marked_deleted": "{}", "#, instant_text(timestamp.0)));
        }
        let cause = if self.is_view { "view" } else { cause.name() };
        self.push(&format!(
            r#""local_delete_time": "{}", "cause": "{cause}"}}"#,
            instant_text(at.0)
        ));
    }

    fn clustering(&mut self, key: &[u8]) -> Result<()> {
        let Schema { key: parts, partition_parts, .. } = self.schema;
        let values = Value::all_in_key(key, parts)?;
        if values.len() > *partition_parts {
            self.push(r#", "clustering": "#);
            self.list(*partition_parts..parts.len(), |writer, position| {
                values
                    .get(position)
                    .unwrap_or(&"*".into())
                    .write_json_as(Style::Dump, &mut writer.text);
                Ok(())
            })?;
        }
        // In Cassandra's shape, a text that is itself a star cannot be told from one that pads.
        if values.len() > *partition_parts && values.last() == Some(&"*".into()) {
            self.push(&format!(r#", "clustering_size": {}"#, values.len() - partition_parts));
        }
        Ok(())
    }

    fn bound(&mut self, span: &Span, is_start: bool) -> Result<()> {
        let bound = if is_start { &span.range.start } else { &span.range.end };
        let kind =
            if self.schema.bound_shape(bound).1 == is_start { "exclusive" } else { "inclusive" };
        self.push(&format!(r#""{}": {{"type": "{kind}""#, if is_start { "start" } else { "end" }));
        if span.level == Level::Partitions {
            self.push(r#", "key": "#);
            self.key_strings(bound)?;
        } else {
            self.clustering(bound)?;
        }
        self.deletion(span.deletion, true);
        self.push("}");
        Ok(())
    }

    fn marker(&mut self, start: Option<&Span>, end: Option<&Span>) -> Result<()> {
        self.begin_row(if start.and(end).is_some() {
            "range_tombstone_boundary"
        } else {
            "range_tombstone_bound"
        });
        for (span, is_start) in [(start, true), (end, false)] {
            span.into_iter().try_for_each(|span| {
                self.push(", ");
                self.bound(span, is_start)
            })?;
        }
        self.push("}");
        Ok(())
    }

    fn end_range(&mut self) -> Result<()> {
        self.open_range.take().map_or(Ok(()), |open| self.marker(None, Some(&open)))
    }

    /// A range of partitions is an entry of its own, with no key, after the partitions in it.
    fn end_partitions(&mut self) -> Result<()> {
        let Some(span) = self.open_partitions.take() else { return Ok(()) };
        self.begin_entry();
        self.push(r#"[], "position": 0}, "rows": [], "partition_range": {"#);
        self.bound(&span, true)?;
        self.push(", ");
        self.bound(&span, false)?;
        self.push("}");
        self.end_entry();
        Ok(())
    }

    fn span(&mut self, span: Span) -> Result<()> {
        let open = if span.level == Level::Rows {
            &mut self.open_range
        } else {
            &mut self.open_partitions
        };
        match span.level {
            Level::Partition => self.enter(&span.range.start, Some(span.deletion))?,
            // Only alike parts, since the start is written with the time of the first.
            _ if open
                .as_mut()
                .is_some_and(|open| open.deletion == span.deletion && open.fuse(&span)) => {}
            Level::Partitions => {
                self.end_partition().and_then(|()| self.end_partitions())?;
                self.open_partitions = Some(span);
            }
            Level::Rows => {
                self.enter(&span.range.start, None)?;
                let touching = self.open_range.take_if(|open| open.range.end == span.range.start);
                self.end_range().and_then(|()| self.marker(Some(&span), touching.as_ref()))?;
                self.open_range = Some(span);
            }
        }
        Ok(())
    }

    fn expiry(&mut self, life: Life) {
        if let Life::Expiring { ttl_seconds, expires_at } = life {
            let (time, expired) = (instant_text(expires_at.0), expires_at <= self.now);
            self.push(&format!(
                r#", "ttl": {ttl_seconds}, "expires_at": "{time}", "expired": {expired}"#
            ));
        }
    }

    fn row(&mut self, key: &[u8], cells: &[Cell]) -> Result<()> {
        let own = |column| barrow_engine::cells_of(cells, column).first();
        let (marker, mut deletion) =
            (own(ColumnId::MARKER), own(ColumnId::ROW).and_then(Cell::deletion));
        let is_whole_partition = !self.schema.has_clustering();
        self.enter(key, deletion.take_if(|_| is_whole_partition))?;
        if cells.iter().all(|cell| cell.column == ColumnId::ROW) && deletion.is_none() {
            return Ok(());
        } else if self.open_range.as_ref().is_some_and(|open| *open.range.end <= *key) {
            self.end_range()?;
        }
        self.begin_row(if self.schema.is_static_key(key) { "static_block" } else { "row" });
        self.push(r#", "position": 0"#);
        self.clustering(key)?;
        if let Some(marker) = marker {
            self.push(&format!(
                r#", "liveness_info": {{"tstamp": "{}""#,
                instant_text(marker.timestamp.0)
            ));
            self.expiry(marker.life);
            self.push("}");
        }
        deletion.into_iter().for_each(|deletion| self.deletion(deletion, true));
        self.push(r#", "cells": "#);
        // Cassandra's order: single cells first, and each kind by name.
        let mut declared: Vec<_> = cells
            .iter()
            .filter_map(|cell| Some((self.schema.column(cell.column)?, cell)))
            .collect();
        declared.sort_by_key(|(column, _)| (column.is_multi_cell, &column.name));
        self.list(declared, |writer, (column, cell)| writer.cell(column, cell, marker))?;
        self.push("}");
        Ok(())
    }

    fn cell(
        &mut self,
        column: &barrow_engine::Column,
        cell: &Cell,
        marker: Option<&Cell>,
    ) -> Result<()> {
        self.push(r#"{"name": "#);
        json::write_string(&spelled(&column.name), &mut self.text);
        let whole = &column.column_type;
        if !cell.path.is_empty() {
            self.push(r#", "path": ["#);
            match (Value::from_sort_key(cell.path, whole.path_type())?, whole) {
                (Value::Int(position), ColumnType::User(user_type)) => {
                    let (name, _) = user_type.fields.get(position as usize).ok_or(Malformed)?;
                    json::write_string(name, &mut self.text)
                }
                (element, _) => spelling::write_key(&element, whole.path_type(), &mut self.text),
            }
            self.push("]");
        }
        let is_whole_deletion = column.is_multi_cell && cell.path.is_empty();
        match (cell.deletion(), cell.value) {
            (Some(deletion), _) => self.deletion(deletion, is_whole_deletion),
            (None, Datum::Empty) => self.push(r#", "value": """#),
            (None, value) => {
                self.push(r#", "value": "#);
                Value::from_datum(value, whole.cell_type(cell.path))?
                    .write_json_as(Style::Dump, &mut self.text);
                self.push(if column.is_counter() { r#", "is_total": true"# } else { "" });
            }
        }
        let has_own_timestamp = marker.is_none_or(|marker| marker.timestamp != cell.timestamp);
        if has_own_timestamp && !is_whole_deletion {
            self.push(&format!(r#", "tstamp": "{}""#, instant_text(cell.timestamp.0)));
        }
        let marker_life = marker.map_or(Life::Permanent, |marker| marker.life);
        match cell.life {
            Life::Permanent if marker_life != Life::Permanent => {
                self.push(r#", "permanent": true"#)
            }
            life if has_own_timestamp || life != marker_life => self.expiry(life),
            _ => {}
        }
        self.push("}");
        Ok(())
    }
}
