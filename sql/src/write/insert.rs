//! `INSERT`, of values, JSON or a query's rows.

use arrow::array::{AsArray, RecordBatch};
use barrow_engine::{Base, Column, Key, ScalarType, SeqNo, SortedLoad, Timestamp};
use sqlparser::ast::Spanned;

use super::conflict::OnConflict;
use super::run::Context;
use super::{Layout, RowSource, RowWriter, Statement, defaults, in_column, invalid};
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::planner::{Computed, Planner, Subject};
use crate::query::Query;
use crate::scope;
use crate::syntax::{self, InsertSource};
use crate::term::{Inputs, Term};
use crate::value::{Value, json, json_name};

const QUICK_ROWS_MAX: u64 = 256;

pub(super) struct Insert {
    pub layout: Layout,
    source: Source,
    on_conflict: Option<OnConflict>,
}

enum Source {
    Values(Vec<Vec<Term>>),
    /// With the value of the columns that it omits.
    Json(Term, Value),
    Query(Query),
}

pub(super) enum Row<'a> {
    Terms(&'a [Term], &'a Inputs<'a>),
    /// One for each position of the layout.
    Values(&'a [Value]),
    Batch(&'a RecordBatch, usize),
}

impl RowSource for Row<'_> {
    #[inline]
    fn with_value<T>(
        &mut self,
        position: usize,
        column: &Column,
        take: impl FnOnce(&Value) -> T,
    ) -> Result<T> {
        let selected;
        let value = match self {
            Self::Terms(terms, inputs) => terms[position].evaluate_as(&column.column_type, inputs),
            Self::Values(values) => values[position].coerce(&column.column_type),
            Self::Batch(batch, row) => {
                selected = Value::from_array(batch.column(position), *row);
                selected.coerce(&column.column_type)
            }
        };
        Ok(take(&*value.map_err(|error| in_column(error, column))?))
    }

    #[inline]
    fn text(&self, position: usize) -> Option<&str> {
        let Self::Batch(batch, row) = self else { return None };
        let column = batch.column(position);
        Some(column.as_string_view_opt().filter(|_| column.is_valid(*row))?.value(*row))
    }

    #[inline]
    fn has_defaults(&self) -> bool {
        matches!(self, Self::Values(_))
    }
}

fn wrong_count(values: usize, columns: usize) -> Error {
    Error::new(code::SYNTAX, format!("INSERT has {values} values for {columns} columns"))
}

impl Insert {
    pub fn bind(
        insert: &syntax::Insert,
        subject: Subject,
        has_condition: bool,
        planner: &mut Planner,
    ) -> Result<(Self, Option<Computed>)> {
        let (table, mut columns) = (subject.table, scope::columns(subject.table, &insert.columns)?);
        let mut keep_first = |count: usize| {
            columns.truncate(if insert.columns.is_empty() { count } else { usize::MAX })
        };
        let source = match &insert.source {
            InsertSource::Json { text, leaves_omitted } => Source::Json(
                planner.binder.bind(text, &ScalarType::Text.into())?,
                if *leaves_omitted { Value::Unset } else { Value::Null },
            ),
            InsertSource::Query(query) => {
                let query = planner.query(query.clone())?;
                let count = query.schema.fields().len();
                keep_first(count);
                Source::Query(
                    Some(query)
                        .filter(|_| count == columns.len())
                        .ok_or_else(|| wrong_count(count, columns.len()))?,
                )
            }
            InsertSource::Values(rows) => {
                keep_first(rows[0].len());
                let mut bind_row = |row: &Vec<sqlparser::ast::Expr>| {
                    if row.len() != columns.len() {
                        let at =
                            row.get(columns.len()).or(row.last()).map(|value| value.span().start);
                        return Err(at
                            .into_iter()
                            .fold(wrong_count(row.len(), columns.len()), Error::at));
                    }
                    let columns = columns.iter().map(|index| &table.schema.columns[*index]);
                    let mut bind = |(expr, column): (_, &Column)| {
                        planner
                            .binder
                            .bind(&*defaults::expand(expr, column)?, &column.column_type)
                            .map_err(|error| in_column(error, column))
                    };
                    row.iter().zip(columns).map(&mut bind).collect()
                };
                Source::Values(rows.iter().map(&mut bind_row).collect::<Result<_>>()?)
            }
        };
        if has_condition && !source.is_one_row() {
            return Err(
                invalid("IF NOT EXISTS takes one row").with_hint("Use ON CONFLICT DO NOTHING.")
            );
        }
        let on_conflict = insert
            .on_conflict
            .as_ref()
            .map(|clause| OnConflict::bind(clause, subject, planner))
            .transpose()?;
        let layout = Layout::new(table.clone(), &columns, Layout::defaults(table, planner)?)?;
        Ok((Self { layout, source, on_conflict }, planner.take_computed()?))
    }

    #[inline]
    pub fn for_each_row(
        &self,
        execution: &Execution,
        inputs: &Inputs,
        seq: SeqNo,
        mut visit: impl FnMut(&mut Row) -> Result<()>,
    ) -> Result<()> {
        match &self.source {
            Source::Values(rows) => {
                rows.iter().try_for_each(|terms| visit(&mut Row::Terms(terms, inputs)))
            }
            Source::Json(text, omitted) => visit(&mut Row::Values(&self.json_row(
                &*text.evaluate(inputs)?,
                omitted,
                inputs,
            )?)),
            Source::Query(query) => {
                let mut batches = execution.start(query, seq)?;
                while let Some(batch) = batches.next_batch()? {
                    execution.engine().blocking(|| {
                        (0..batch.num_rows())
                            .try_for_each(|row| visit(&mut Row::Batch(&batch, row)))
                    })?;
                }
                Ok(())
            }
        }
    }

    fn json_row(&self, text: &Value, omitted: &Value, inputs: &Inputs) -> Result<Vec<Value>> {
        let (table, Value::Map(members)) = (&self.layout.table, json::parse(&text.to_string())?)
        else {
            return Err(Error::new(code::INVALID_TEXT, "INSERT JSON takes an object"));
        };
        let mut values = vec![None; table.schema.columns.len()];
        for (name, value) in members {
            let name = name.to_string();
            let index =
                table.schema.position(&json_name(&name)).or_else(|| table.schema.position(&name));
            values[index.ok_or_else(|| scope::unknown_column(table, &name))?] = Some(value);
        }
        let complete = |(index, value): (usize, Option<Value>)| match value {
            Some(value) => Ok(value),
            None => {
                Ok(self.layout.default_of(index, inputs.now)?.unwrap_or_else(|| omitted.clone()))
            }
        };
        values.into_iter().enumerate().map(complete).collect()
    }

    #[inline]
    pub fn is_one_row(&self) -> bool {
        self.source.is_one_row()
    }

    /// The key of its one row.
    pub fn only_key(&self, execution: &Execution, inputs: &Inputs) -> Result<Key> {
        let mut key = Key::new();
        self.for_each_row(execution, inputs, SeqNo::default(), |row| {
            self.layout.key(row, inputs.now).map(|found| key = found.0)
        })?;
        Ok(key)
    }

    pub fn query(&self) -> Option<&Query> {
        if let Source::Query(query) = &self.source { Some(query) } else { None }
    }

    fn reads(&self, statement: &Statement) -> bool {
        statement.computed.as_ref().is_some_and(|computed| computed.reads(&statement.table))
            || self.query().is_some_and(|query| query.reads(&statement.table))
    }

    /// Sorts many rows before the table is held, unless they depend on it.
    #[inline]
    pub fn gather_early(
        &self,
        statement: &Statement,
        execution: &Execution,
    ) -> Result<Option<(SortedLoad, u64)>> {
        if self.source.is_one_row() || self.on_conflict.is_some() || self.reads(statement) {
            return Ok(None);
        }
        let (engine, seq) = (execution.engine(), execution.own_seq);
        let inputs = execution.inputs(engine.now());
        let computed = statement
            .computed
            .as_ref()
            .map(|computed| computed.evaluate(execution, &inputs, || Ok(seq)))
            .transpose()?;
        let inputs = Inputs { computed: computed.as_deref().unwrap_or_default(), ..inputs };
        self.gather(statement, execution, &inputs, (seq, engine.next_timestamp()), |_| Ok(()))
            .map(Some)
    }

    fn gather(
        &self,
        statement: &Statement,
        execution: &Execution,
        inputs: &Inputs,
        (seq, list_epoch): (SeqNo, Timestamp),
        mut note_key: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<(SortedLoad, u64)> {
        let (engine, table) = (execution.engine(), &statement.table);
        let (mut load, mut rows) = (engine.load(table), 0);
        let mut writer = RowWriter::new(
            Base::default(),
            statement.using.ttl_seconds(table, inputs)?,
            list_epoch,
        );
        self.for_each_row(execution, inputs, seq, |row| {
            let key = self.layout.key(row, inputs.now)?;
            note_key(&key.0)?;
            rows += 1;
            self.layout.write_row(
                &key,
                row,
                &mut writer,
                (inputs.now, execution.settings.skip_nulls),
                |key, cells| load.put(key, cells),
            )
        })?;
        Ok((
            if rows <= QUICK_ROWS_MAX { load.sort() } else { engine.blocking(|| load.sort()) }?,
            rows,
        ))
    }

    #[inline]
    pub fn apply(
        &self,
        context: &mut Context,
        gathered: Option<(SortedLoad, u64)>,
        inputs: &Inputs,
    ) -> Result<u64> {
        let Context { execution, statement, .. } = *context;
        let has_read = gathered.is_none() && self.reads(statement);
        let seq = if has_read { context.write.snapshot()?.seq } else { execution.own_seq };
        if let Some(on_conflict) = &self.on_conflict {
            return on_conflict.apply(self, context, inputs, seq);
        } else if self.source.is_one_row() {
            return self
                .for_each_row(execution, inputs, seq, |row| self.put(row, context, false, inputs))
                .map(|()| 1);
        }
        let mut timestamp = context.timestamp(&[], false, inputs)?;
        let (load, rows) = match gathered {
            Some(gathered) => gathered,
            None => {
                self.gather(statement, execution, inputs, (seq, context.list_epoch), |key| {
                    context.note_key(key);
                    context
                        .timestamp(key, has_read, inputs)
                        .map(|least| timestamp = timestamp.max(least))
                })?
            }
        };
        context.shared.repeats += context.write.put_load(load, timestamp)?;
        Ok(rows)
    }

    #[inline]
    pub fn put(
        &self,
        row: &mut Row,
        context: &mut Context,
        has_read: bool,
        inputs: &Inputs,
    ) -> Result<()> {
        let key = self.layout.key(row, inputs.now)?;
        let (mut writer, skip_nulls) =
            (context.row_writer(&key.0, has_read, inputs)?, context.execution.settings.skip_nulls);
        context.note_key(&key.0);
        self.layout.write_row(&key, row, &mut writer, (inputs.now, skip_nulls), |key, cells| {
            context.write.put(key, cells)
        })
    }
}

impl Source {
    #[inline]
    fn is_one_row(&self) -> bool {
        matches!(self, Self::Values(rows) if rows.len() == 1) || matches!(self, Self::Json(..))
    }
}
