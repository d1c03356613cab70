//! Arrow batches into a load: by columns if the table allows, and else row by row as any `COPY`.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchReader};
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use barrow_engine::{Column, ColumnLoad};

use super::target::Target;
use super::{header, stored};
use crate::error::{Error, Result, code};
use crate::scope;
use crate::value::Value;
use crate::write::{self, RowSource};

/// How pyarrow names a pandas index that has no name of its own.
const UNNAMED_INDEX: &str = "__index_level_";

struct Row<'a>(&'a [ArrayRef], usize);

impl RowSource for Row<'_> {
    fn with_value<T>(
        &mut self,
        position: usize,
        column: &Column,
        take: impl FnOnce(&Value) -> T,
    ) -> Result<T> {
        let value = Value::exactly(&self.0[position], self.1, &column.column_type);
        value.map(|value| take(&value)).map_err(|error| write::in_column(error, column))
    }
}

fn unreadable(error: ArrowError) -> Error {
    match Error::from(error) {
        own if own.code != code::INTERNAL => own,
        other => Error::new(code::DATA_EXCEPTION, format!("could not read the batches: {other}")),
    }
}

impl Target {
    /// Takes up the columns that the fields name, and returns the positions of those fields. Only
    /// with a list of columns may there be others.
    pub fn match_fields(&mut self, fields: &Schema) -> Result<Vec<usize>> {
        let (table, wanted) = (&self.plan.table, &self.plan.columns);
        let (mut positions, mut columns) = (Vec::new(), Vec::new());
        for (position, name) in fields.fields().iter().map(|field| field.name()).enumerate() {
            match header::column_named(name, &table.schema, wanted) {
                Some(column) if columns.contains(&column) => {
                    let name = &table.schema.columns[column].name;
                    let problem = format!("column \"{name}\" is given twice");
                    return Err(Error::new(code::DUPLICATE_COLUMN, problem));
                }
                Some(column) => {
                    positions.push(position);
                    columns.push(column);
                }
                None if self.plan.columns_were_listed || name.starts_with(UNNAMED_INDEX) => {}
                None => return Err(scope::unknown_column(table, name)),
            }
        }
        let missing = wanted.iter().find(|column| !columns.contains(column));
        if let Some(missing) = missing.filter(|_| self.plan.columns_were_listed) {
            let problem =
                format!("the data has no column \"{}\"", table.schema.columns[*missing].name);
            return Err(Error::new(code::UNKNOWN_COLUMN, problem));
        }
        self.take_columns(columns).map(|()| positions)
    }

    pub fn put_batches(&mut self, batches: impl RecordBatchReader) -> Result<()> {
        let schema = batches.schema();
        let positions = self.match_fields(&schema)?;
        let picked = batches.map(|batch| {
            let batch = batch.map_err(unreadable)?;
            let [own, promised] = [batch.schema_ref(), &schema]
                .map(|schema| schema.fields().iter().map(|field| field.name()));
            match own.eq(promised) {
                true => Ok(batch.project(&positions)?),
                false => Err(Error::new(
                    code::DATA_EXCEPTION,
                    "a batch has other columns than its reader",
                )),
            }
        });
        self.put_matched(picked)
    }

    /// The batches have just the fields that [`Self::match_fields`] returned.
    pub fn put_matched(
        &mut self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
    ) -> Result<()> {
        let mut by_columns = self.columns.take();
        for batch in batches {
            let batch = self.meter.check_running().and(batch)?;
            for start in (0..batch.num_rows()).step_by(ColumnLoad::ROWS_MAX) {
                self.meter.check_running()?;
                let rows = batch.slice(start, ColumnLoad::ROWS_MAX.min(batch.num_rows() - start));
                match by_columns.as_mut().map(|columns| columns.put_arrays(&self.stored(&rows)?)) {
                    None => self.put_rows(&rows)?,
                    Some(Ok(())) => self.rows += rows.num_rows() as u64,
                    // If a row is at fault, this finds the first and says what any `COPY` would.
                    Some(Err(error)) => return self.put_rows(&rows).and(Err(error)),
                }
            }
        }
        self.columns = by_columns;
        Ok(())
    }

    fn put_rows(&mut self, rows: &RecordBatch) -> Result<()> {
        (0..rows.num_rows()).try_for_each(|row| {
            let put = self.put(&mut Row(rows.columns(), row));
            put.map_err(|error| error.within(format_args!("row {}", self.rows)))
        })
    }

    fn stored(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let as_stored = |(position, index): (usize, &usize)| {
            let column = &self.plan.table.schema.columns[*index];
            let array = match rows.columns().get(position) {
                Some(array) => stored::of_array(array, &column.column_type)?,
                None => stored::of_values(&column.column_type, rows.num_rows(), |_| {
                    Ok(self.layout.default_of(*index, self.now)?.into())
                })?,
            };
            stored::check_constraints(&array, column, self.skip_nulls).map(|()| array)
        };
        self.layout.columns.iter().enumerate().map(as_stored).collect()
    }
}
