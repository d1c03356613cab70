//! Where the rows of a `COPY` go, whatever their format.

use barrow_engine::{Base, Cell, Column, ColumnLoad, Load, Role, ServerTime};

use super::CopyFrom;
use crate::error::{Report, Result};
use crate::execution::Execution;
use crate::value::Value;
use crate::write::{Layout, RowSource, RowWriter};

pub(super) struct Target {
    pub plan: CopyFrom,
    pub notices: Vec<Report>,
    pub layout: Layout,
    pub load: Load,
    /// Takes the place of `load` for batches, if the table allows.
    pub column_load: Option<ColumnLoad>,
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
        Ok(Self {
            plan: plan.clone(),
            notices: Vec::new(),
            layout: Layout::new(table.clone(), &plan.columns, plan.defaults.clone())?,
            load: engine.load(table),
            column_load: None,
            statics: Statics::new(plan),
            row: RowWriter::new(
                Base::default(),
                table.options().default_time_to_live,
                engine.next_timestamp(),
            ),
            skip_nulls: execution.settings.skip_nulls,
            now: execution.inputs(engine.now()).now,
            rows: 0,
        })
    }

    /// For a file whose header has its columns in another order.
    pub fn take_columns(&mut self, columns: Vec<usize>) -> Result<()> {
        self.layout = Layout::new(self.plan.table.clone(), &columns, self.plan.defaults.clone())?;
        self.plan.columns = columns;
        self.statics = Statics::new(&self.plan);
        Ok(())
    }

    #[inline]
    pub fn put(&mut self, source: &mut impl RowSource) -> Result<()> {
        self.rows += 1;
        let Self { plan, layout, statics, load, row, now, skip_nulls, .. } = self;
        let put = |key: &[u8], cells: &[Cell]| load.put(key, cells);
        match layout.key(source, *now) {
            Ok(key) => layout.write_row(&key, source, row, (*now, *skip_nulls), put),
            Err(error) => {
                let Statics { layout, positions } =
                    statics.as_ref().filter(|statics| statics.fits(source, plan)).ok_or(error)?;
                let source = &mut Picked(source, positions);
                layout.write_row(&layout.key(source, *now)?, source, row, (*now, *skip_nulls), put)
            }
        }
    }
}
