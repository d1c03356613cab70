//! `INSERT ... ON CONFLICT`.

use std::collections::HashSet;

use barrow_engine::SeqNo;

use super::insert::{Insert, Row};
use super::invalid;
use super::run::Context;
use super::update::Update;
use crate::error::{Error, Result, code};
use crate::planner::{Planner, Subject};
use crate::term::Inputs;
use crate::value::Value;
use crate::{scope, syntax};

pub(super) enum OnConflict {
    Nothing,
    Update(Box<Update>),
}

impl OnConflict {
    pub fn bind(
        clause: &syntax::OnConflict,
        subject: Subject,
        planner: &mut Planner,
    ) -> Result<Self> {
        let schema = &subject.table.schema;
        if let Some(first) = clause.columns.first() {
            let named = scope::columns(subject.table, &clause.columns)?;
            if named.len() != schema.key.len()
                || !named.iter().all(|index| schema.columns[*index].is_key())
            {
                return Err(invalid("only the primary key is unique")
                    .with_hint("List all its columns in ON CONFLICT, or none.")
                    .at(first.at));
            }
        }
        if clause.changes.is_empty() {
            return Ok(Self::Nothing);
        }
        planner.binder.excluded = Some(schema.clone());
        // Writing a key column its own value is common, and changes nothing.
        let keeps_key = |(target, value): &&syntax::Change| {
            let column = value
                .as_ref()
                .and_then(|value| syntax::column_named(value, schema, crate::binder::EXCLUDED));
            column.is_some_and(|index| {
                schema.columns[index].is_key() && schema.columns[index].name == target.column.text
            })
        };
        let changes: Vec<_> =
            clause.changes.iter().filter(|change| !keeps_key(change)).cloned().collect();
        let update = Update::bind_for_keys(
            &changes,
            false,
            syntax::conjuncts(clause.selection.as_ref()),
            subject,
            planner,
        );
        planner.binder.excluded = None;
        update?.map(|update| Self::Update(update.into())).ok_or_else(|| {
            Error::unsupported(
                "a subquery in ON CONFLICT",
                "Compute the value in the rows to insert, and take it from excluded.",
            )
        })
    }

    /// Returns how many rows were inserted or changed.
    pub fn apply(
        &self,
        insert: &Insert,
        context: &mut Context,
        inputs: &Inputs,
        seq: SeqNo,
    ) -> Result<u64> {
        let (execution, mut rows, mut seen) = (context.execution, 0, HashSet::new());
        insert.for_each_row(execution, inputs, seq, |row| {
            let values = insert.layout.values(row, inputs.now)?;
            let (key, _) = insert.layout.key(&mut Row::Values(&values), inputs.now)?;
            let is_repeat = !insert.is_one_row() && !seen.insert(key.clone());
            let exists = is_repeat || context.write.snapshot()?.is_live(&key)?;
            rows += match self {
                _ if !exists => {
                    insert.put(&mut Row::Values(&values), context, true, inputs).map(|()| 1)?
                }
                Self::Nothing => 0,
                Self::Update(_) if is_repeat => {
                    let error = Error::new(
                        code::TOO_MANY_ROWS,
                        "ON CONFLICT DO UPDATE cannot change a row twice",
                    );
                    return Err(error.with_hint("Two of the rows to insert have the same key."));
                }
                Self::Update(update) => {
                    let mut excluded = vec![Value::Null; insert.layout.table.schema.columns.len()];
                    insert
                        .layout
                        .columns
                        .iter()
                        .zip(values)
                        .for_each(|(index, value)| excluded[*index] = value);
                    update.apply(context, &key, &Inputs { excluded: &excluded, ..*inputs }, true)?
                }
            };
            Ok(())
        })?;
        Ok(rows)
    }
}
