//! Arrays for some outputs, from rows of cells.

use arrow::array::ArrayRef;
use smallvec::SmallVec;

use super::Output;
use crate::array_builder::ArrayBuilder;
use crate::cell::{self, Cell, Life};
use crate::error::Result;
use crate::key_part;
use crate::scalar::Datum;
use crate::schema::{Column, Role};
use crate::snapshot::Snapshot;
use crate::time::Timestamp;
use crate::types::ColumnType;

pub(super) struct RowBuilder<'a> {
    snapshot: &'a Snapshot,
    pub builders: SmallVec<[(Output, ArrayBuilder); 2]>,
}

impl<'a> RowBuilder<'a> {
    pub fn new(snapshot: &'a Snapshot, outputs: impl Iterator<Item = Output>) -> Self {
        let schema = snapshot.schema();
        let builders =
            outputs.map(|output| (output, ArrayBuilder::new(&output.column_type(schema))));
        Self { snapshot, builders: builders.collect() }
    }

    pub fn push(&mut self, key: &[u8], row: &[Cell], static_row: &[Cell]) -> Result<()> {
        let (snapshot, schema) = (self.snapshot, self.snapshot.schema());
        for (output, builder) in &mut self.builders {
            let column = &schema.columns[output.column()];
            let cells = cell::cells_of(
                if column.role == Role::Static { static_row } else { row },
                column.id,
            );
            match (*output, column.role, snapshot.table.view.as_ref().zip(snapshot.base.as_ref())) {
                (Output::Value(_), Role::Key(position), _) => {
                    builder.push_key_part(schema, key, position)?
                }
                (Output::Value(_), ..) => builder
                    .push_cells(column, cells.iter().filter(|cell| cell.is_live(snapshot.now)))?,
                (_, _, None) => push_property(*output, column, cells, snapshot, builder)?,
                (_, _, Some((view, base))) => {
                    base.with_row(&view.base_key(schema, base.schema(), key)?, |row| {
                        let cells = cell::cells_of(row, view.sources[output.column()]);
                        push_property(*output, column, cells, snapshot, builder)
                    })??
                }
            }
        }
        Ok(())
    }

    pub fn finish(self) -> impl Iterator<Item = Result<ArrayRef>> {
        self.builders.into_iter().map(|(_, builder)| builder.finish())
    }
}

/// Appends the write time or the TTL of one column's cells.
fn push_property(
    output: Output,
    column: &Column,
    cells: &[Cell],
    snapshot: &Snapshot,
    builder: &mut ArrayBuilder,
) -> Result<()> {
    let now = snapshot.now;
    let property = |cell: &Cell| match (output, cell.life) {
        (Output::Ttl(_), Life::Expiring { expires_at, .. }) => Some(now.seconds_until(expires_at)),
        (Output::Ttl(_), _) => None,
        _ => Some(cell.timestamp.settled(Timestamp(now.0)).0),
    };
    let live = cells.iter().filter(|cell| cell.is_live(now));
    let list_type = output.column_type(snapshot.schema());
    let Some(item_type) = list_type.item_type(0).filter(|_| live.clone().next().is_some()) else {
        return Ok(builder.push(live.filter_map(property).max().map(Datum::Word))?);
    };
    let items: Vec<_> = match &column.column_type {
        ColumnType::User(user_type) => {
            let of_field = |position| {
                live.clone().find(|cell| key_part::field_position(cell.path) == position)
            };
            (0..user_type.fields.len()).map(|position| property(of_field(position)?)).collect()
        }
        _ => live.map(property).collect(),
    };
    let mut frozen = Vec::new();
    list_type.begin_frozen(items.len(), &mut frozen);
    items.iter().for_each(|item| item_type.put_item(item.map(Datum::Word), &mut frozen));
    Ok(builder.push(Some(Datum::Bytes(&frozen)))?)
}
