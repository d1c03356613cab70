//! `UPDATE` and `DELETE`: which rows they reach.

use std::collections::HashSet;

use arrow::array::ArrayRef;
use barrow_engine::{Key, Level, Schema, Table};
use sqlparser::ast::Expr;

use super::condition::Condition;
use super::invalid;
use super::run::Context;
use super::slice::Slice;
use super::update::Update;
use crate::error::{Result, code};
use crate::key_filter::{Collector, KeyFilter};
use crate::planner::{Computed, Planner, Subject};
use crate::query::{Query, sql_tree};
use crate::replicas::Read;
use crate::syntax;
use crate::term::Inputs;
use crate::value::Value;

pub(super) struct Modify {
    update: Update,
    reach: Reach,
}

enum Reach {
    /// The filter names whole keys, whether or not they exist.
    Keys(KeyFilter),
    /// The filter names stretches of keys, and each gets one tombstone.
    Spans(KeyFilter, Level),
    Slice(Slice),
    /// The rows that a query with the same predicate selects: their keys, and then the computed terms.
    Selected {
        query: Query,
        may_repeat: bool,
    },
}

/// What a query must select for [`key_at`].
pub(crate) fn key_columns(Subject { table, alias }: Subject) -> impl Iterator<Item = Expr> {
    let names = table.schema.key.iter().map(|part| &table.schema.columns[part.column].name);
    names.map(move |name| Expr::CompoundIdentifier([alias, name].map(sql_tree::quoted).into()))
}

pub(crate) fn key_at(columns: &[ArrayRef], row: usize, schema: &Schema) -> Key {
    let mut key = Key::new();
    // The row of a partition that has only statics has no clustering values.
    for (part, column) in
        schema.key.iter().zip(columns).take_while(|(_, column)| column.is_valid(row))
    {
        Value::from_array(column, row).encode_key(part, &mut key);
    }
    key
}

impl Modify {
    pub fn bind(
        modify: &syntax::Modify,
        subject: Subject,
        condition: Option<&Condition>,
        planner: &mut Planner,
    ) -> Result<(Self, Option<Computed>)> {
        let untouched = planner.binder.clone();
        let by_key =
            Self::bind_by_key(modify, subject, condition, planner).and_then(|bound| match bound {
                Some(bound) => Ok(Some((bound, planner.take_computed()?))),
                None => Ok(None),
            });
        match by_key {
            Ok(Some(bound)) => return Ok(bound),
            // Only the planner knows whether a name in a subquery is a column of the row.
            Err(error) if error.code != code::UNKNOWN_COLUMN || condition.is_some() => {
                return Err(error);
            }
            _ if condition.is_some() => {
                let hint = "Give each key column one value with =. Statics alone need only the partition key.";
                return Err(invalid("a write with IF must name one row").with_hint(hint));
            }
            _ => planner.binder = untouched.clone(),
        }
        if let Some(bound) = Self::bind_slice(modify, subject, planner)? {
            return Ok((bound, None));
        }
        planner.binder = untouched;
        let update = Update::bind(&modify.changes, modify.is_delete, false, subject, planner)?;
        let items = key_columns(subject).chain(std::mem::take(&mut planner.binder.computed));
        let query = planner.select(
            sql_tree::items(items),
            Some(subject),
            &modify.from,
            modify.selection.as_ref(),
        )?;
        Ok((
            Self { update, reach: Reach::Selected { query, may_repeat: !modify.from.is_empty() } },
            None,
        ))
    }

    fn bind_by_key(
        modify: &syntax::Modify,
        subject: Subject,
        condition: Option<&Condition>,
        planner: &mut Planner,
    ) -> Result<Option<Self>> {
        let schema = &*subject.table.schema;
        let collector = Collector::new(schema, subject.alias, &mut planner.binder, true)
            .taking_arrays(modify.is_delete);
        let Some((filter, guard)) = modify
            .from
            .is_empty()
            .then(|| KeyFilter::bind(modify.selection.as_ref(), collector))
            .transpose()?
            .flatten()
        else {
            return Ok(None);
        };
        let (is_whole, is_partition) = (
            filter.fixed_parts == schema.key.len(),
            (filter.fixed_parts, filter.has_bounds) == (schema.partition_parts, false),
        );
        let deletes_rows = modify.is_delete && modify.changes.is_empty();
        if !is_whole && (!guard.is_empty() || !is_partition && !deletes_rows) {
            return Ok(None);
        }
        let Some(update) =
            Update::bind_for_keys(&modify.changes, modify.is_delete, guard, subject, planner)?
        else {
            return Ok(None);
        };
        let is_static_row = is_partition
            && update.changes_only_statics(schema)
            && condition.map_or(!update.needs_row(schema), |condition| {
                condition.reads_only_statics(schema)
            });
        let reach = match filter.fixed_parts {
            _ if condition.is_some() && !(filter.is_one_prefix && (is_whole || is_static_row)) => {
                return Ok(None);
            }
            _ if is_whole || is_static_row => Reach::Keys(filter),
            _ if !deletes_rows => return Ok(None),
            _ if is_partition => Reach::Spans(filter, Level::Partition),
            0 if filter.has_bounds && filter.relations.is_empty() => {
                Reach::Spans(filter, Level::Partitions)
            }
            parts if parts >= schema.partition_parts => Reach::Spans(filter, Level::Rows),
            _ => return Ok(None),
        };
        Ok(Some(Self { update, reach }))
    }

    fn bind_slice(
        modify: &syntax::Modify,
        subject: Subject,
        planner: &mut Planner,
    ) -> Result<Option<Self>> {
        let collector =
            Collector::new(&subject.table.schema, subject.alias, &mut planner.binder, false)
                .taking_arrays(true);
        let filter = KeyFilter::bind(modify.selection.as_ref(), collector)?;
        let update = Update::bind(&modify.changes, modify.is_delete, false, subject, planner)?;
        Ok(match filter {
            Some((filter, others))
                if modify.from.is_empty() && planner.binder.computed.is_empty() =>
            {
                let slice = Slice::bind(filter, others, subject, planner)?;
                slice.map(|slice| Self { update, reach: Reach::Slice(slice) })
            }
            _ => None,
        })
    }

    pub fn is_delete(&self) -> bool {
        self.update.is_delete
    }

    pub fn describe(&self, table: &Table) -> String {
        let reach = match self.reach {
            Reach::Keys(_) => "by key",
            Reach::Spans(..) => "by key range",
            Reach::Slice(_) | Reach::Selected { .. } => "row by row, after a scan",
        };
        format!(
            "{} {} {reach}",
            if self.is_delete() { "Delete from" } else { "Update" },
            table.name
        )
    }

    /// What it reads, other than to count the rows that it hides.
    pub fn read<'p>(&'p self, table: &'p Table, returns_rows: bool) -> Option<Read<'p>> {
        match &self.reach {
            Reach::Keys(filter) | Reach::Spans(filter, _) => (returns_rows
                || self.update.reads_row(&table.schema))
            .then_some(Read::Keys(table, filter)),
            Reach::Slice(slice) => Some(Read::Keys(table, &slice.filter)),
            Reach::Selected { query, .. } => Some(Read::Query(query)),
        }
    }

    /// The key of its one row, unless no row can have it.
    pub fn only_key(&self, table: &Table, inputs: &Inputs) -> Result<Option<Key>> {
        if let Reach::Keys(filter) = &self.reach {
            filter.only_prefix(&table.schema, inputs)
        } else {
            Ok(None)
        }
    }

    #[inline]
    pub fn apply(&self, context: &mut Context, inputs: &Inputs) -> Result<u64> {
        let (schema, mut rows) = (&*context.statement.table.schema, 0);
        match &self.reach {
            Reach::Keys(filter) => {
                for (number, range) in filter.ranges(schema, inputs)?.iter().enumerate() {
                    // As in Cassandra, a static list gets its new elements once for each row.
                    if number > 0 && self.update.changes_static_list(schema) {
                        context.list_epoch = context.execution.engine().next_timestamp();
                    }
                    rows += self.update.apply(context, &range.start, inputs, false)?;
                }
            }
            Reach::Spans(filter, level) => {
                let timestamp = context.timestamp(&[], false, inputs)?.offset(context.span_offset);
                for range in filter.ranges(schema, inputs)? {
                    if let Some(keys) = &mut context.shared.keys {
                        context.write.snapshot()?.for_each_row(range.clone(), |key, _| {
                            keys.push(key.into());
                            Ok(())
                        })?;
                    }
                    let span = context.write.span(*level, range, timestamp);
                    rows += if context.counts_rows {
                        context.write.delete_span(&span)?
                    } else {
                        context.write.put_span(&span).map(|()| 0)?
                    };
                }
            }
            Reach::Slice(slice) => slice.for_each_row(context, inputs, |context, keys, row| {
                rows += self.update.apply(context, &key_at(keys, row, schema), inputs, true)?;
                Ok(())
            })?,
            Reach::Selected { query, may_repeat } => {
                rows = self.apply_to_selected(context, query, *may_repeat, inputs)?
            }
        }
        Ok(rows)
    }

    /// The write holds the table meanwhile, so no update is lost between reading and writing.
    fn apply_to_selected(
        &self,
        context: &mut Context,
        query: &Query,
        may_repeat: bool,
        inputs: &Inputs,
    ) -> Result<u64> {
        let (execution, schema) = (context.execution, &*context.statement.table.schema);
        let mut batches = execution.start(query, context.write.snapshot()?.seq)?;
        let (mut rows, mut seen, mut computed) = (0, HashSet::new(), Vec::new());
        while let Some(batch) = batches.next_batch()? {
            let (keys, others) = batch.columns().split_at(schema.key.len());
            execution.engine().blocking(|| {
                for index in 0..batch.num_rows() {
                    let key = key_at(keys, index, schema);
                    // As in PostgreSQL, a row that joins several others is changed by one of them.
                    if !may_repeat || seen.insert(key.clone()) {
                        computed.clear();
                        computed
                            .extend(others.iter().map(|column| Value::from_array(column, index)));
                        rows += self.update.apply(
                            context,
                            &key,
                            &Inputs { computed: &computed, ..*inputs },
                            true,
                        )?;
                    }
                }
                Result::<()>::Ok(())
            })?;
        }
        Ok(rows)
    }
}
