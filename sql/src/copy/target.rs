//! Where the rows of a `COPY` go, whatever their format.

use std::sync::Arc;

use barrow_engine::{Base, Cell, Column, Load, Role, ServerTime, SortedLoad};

use super::CopyFrom;
use super::columns::Columns;
use crate::error::{Report, Result};
use crate::execution::Execution;
use crate::meter::Meter;
use crate::value::Value;
use crate::write::{Layout, RowSource, RowWriter};

pub(super) struct Target {
    pub plan: CopyFrom,
    pub notices: Vec<Report>,
    pub layout: Layout,
    load: Load,
    /// Takes the place of `load`, if the table allows.
    pub columns: Option<Columns>,
    pub meter: Arc<Meter>,
    statics: Option<Statics>,
    row: RowWriter,
    pub skip_nulls: bool,
    pub now: ServerTime,
    pub rows: u64,
}

/// For the row that stands for a partition with nothing but statics.
struct Statics {
    layout: Layout,
    /// Those of the partition key and the statics.
    positions: Vec<usize>,
}

/// Some of a row's values.
struct Picked<'a, S>(&'a mut S, &'a [usize]);

impl<S: RowSource> RowSource for Picked<'_, S> {
    fn with_value<T>(
        &mut self,
        position: usize,
        column: &Column,
        take: impl FnOnce(&Value) -> T,
    ) -> Result<T> {
        self.0.with_value(self.1[position], column, take)
    }
}

impl Statics {
    fn new(CopyFrom { table, columns, defaults, .. }: &CopyFrom) -> Option<Self> {
        let role = |position: &usize| table.schema.columns[columns[*position]].role;
        let is_of_partition = |position: &usize| match role(position) {
            Role::Key(part) => part < table.schema.partition_parts,
            role => role == Role::Static,
        };
        let positions: Vec<_> = (0..columns.len()).filter(is_of_partition).collect();
        let given: Vec<_> = positions.iter().map(|position| columns[*position]).collect();
        let layout = Layout::new(table.clone(), &given, defaults.clone()).ok()?;
        positions
            .iter()
            .any(|position| role(position) == Role::Static)
            .then_some(Self { layout, positions })
    }

    fn fits(
        &self,
        source: &mut impl RowSource,
        CopyFrom { table, columns, .. }: &CopyFrom,
    ) -> bool {
        let mut others = (0..columns.len()).filter(|position| !self.positions.contains(position));
        others.all(|position| {
            source.with_value(position, &table.schema.columns[columns[position]], Value::is_null)
                == Ok(true)
        })
    }
}

impl Target {
    pub fn new(plan: &CopyFrom, execution: &Execution) -> Result<Self> {
        let (engine, table) = (execution.engine(), &plan.table);
        let mut target = Self {
            plan: plan.clone(),
            notices: Vec::new(),
            layout: Layout::new(table.clone(), &plan.columns, plan.defaults.clone())?,
            load: engine.load(table),
            columns: None,
            meter: execution.meter.clone(),
            statics: Statics::new(plan),
            row: RowWriter::new(
                Base::default(),
                table.options().default_time_to_live,
                engine.next_timestamp(),
            ),
            skip_nulls: execution.settings.skip_nulls,
            now: execution.inputs(engine.now()).now,
            rows: 0,
        };
        target.columns = target.by_columns();
        Ok(target)
    }

    fn by_columns(&self) -> Option<Columns> {
        let ttl_seconds = self.plan.table.options().default_time_to_live;
        let load = self.load.by_columns(&self.layout.columns, ttl_seconds, !self.skip_nulls)?;
        Some(Columns::new(load, self.meter.clone()))
    }

    /// For a file whose header has its columns in another order.
    pub fn take_columns(&mut self, columns: Vec<usize>) -> Result<()> {
        self.layout = Layout::new(self.plan.table.clone(), &columns, self.plan.defaults.clone())?;
        self.plan.columns = columns;
        (self.statics, self.columns) = (Statics::new(&self.plan), self.by_columns());
        Ok(())
    }

    #[inline]
    pub fn put(&mut self, source: &mut impl RowSource) -> Result<()> {
        self.rows += 1;
        let Self { plan, layout, statics, load, columns, row, now, skip_nulls, .. } = self;
        let mut put = |key: &[u8], cells: &[Cell]| load.put(key, cells);
        match layout.key(source, *now) {
            Ok((key, _)) if let Some(columns) = columns => {
                // With no cells this only checks the key's size, while its line is still known.
                put(&key, &[])?;
                columns.put(layout, source, (*now, *skip_nulls))
            }
            Ok(key) => layout.write_row(&key, source, row, (*now, *skip_nulls), put),
            Err(error) => {
                let Statics { layout, positions } =
                    statics.as_ref().filter(|statics| statics.fits(source, plan)).ok_or(error)?;
                let source = &mut Picked(source, positions);
                layout.write_row(&layout.key(source, *now)?, source, row, (*now, *skip_nulls), put)
            }
        }
    }

    /// Also gives back the plan and the notices.
    pub fn sort(self) -> Result<(SortedLoad, CopyFrom, Vec<Report>)> {
        let load = match self.columns {
            Some(columns) => columns.sort()?,
            None => self.load.sort()?,
        };
        Ok((load, self.plan, self.notices))
    }
}
