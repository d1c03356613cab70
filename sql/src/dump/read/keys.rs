//! The keys of partitions and rows, and the tombstones over ranges of them.

use barrow_engine::{Cell, ColumnId, Deletion, Key, KeyRange, Level, Span};

use super::Loader;
use super::object::{Object, malformed, not_null, typed};
use crate::dump::spelling::parse_key;
use crate::error::Result;
use crate::value::Value;
use crate::write::in_column;

/// The partition whose rows are being read.
pub(super) struct Partition {
    key: Key,
    pub open_range: Option<(Key, Deletion)>,
}

impl Loader<'_, '_> {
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

    pub(super) fn partition(&mut self, object: Object) -> Result<Option<Partition>> {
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

    pub(super) fn partition_range(&mut self, object: Object) -> Result<()> {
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

    pub(super) fn item(&mut self, partition: &mut Partition, object: Object) -> Result<()> {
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
}
