//! Writes in a replica set: which it refuses, and what the others must read first.

use std::ops::ControlFlow;

use barrow_engine::Table;
use sqlparser::ast::{Expr, Visit, visit_relations};

use super::{Action, Statement, Writes};
use crate::error::{Error, Result};
use crate::planner::{Computed, Subject};
use crate::replicas::{Read, not_replicable};
use crate::syntax;

/// Why a write has to read and write atomically.
#[derive(Clone, Copy)]
pub(super) enum Atomicity {
    Condition,
    Conflict,
    OwnValue,
}

fn names_table(within: &impl Visit, table: &Table) -> bool {
    let found = visit_relations(within, |name| {
        let last = name.0.last().and_then(|part| part.as_ident()).map(syntax::normalize);
        if last.as_ref() == Some(&table.name.table) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    found.is_break()
}

/// Whether an `UPDATE` decides, by a column's value, whether or how to change that column.
fn reads_what_it_sets(modify: &syntax::Modify, Subject { table, alias }: Subject) -> bool {
    let schema = &*table.schema;
    let is_set = |name: &str| modify.changes.iter().any(|(target, _)| target.column.text == name);
    let mut read: Vec<&Expr> = modify.selection.iter().collect();
    for (target, value) in &modify.changes {
        // `c = c + ...` adds to a collection without reading it.
        let is_itself = |expr| {
            let column =
                syntax::column_named(expr, schema, alias).map(|index| &schema.columns[index]);
            column.is_some_and(|column| column.is_multi_cell && column.name == target.column.text)
        };
        read.extend(value.as_ref().map(|value| match value {
            Expr::BinaryOp { left, right, .. } if is_itself(left) => right,
            Expr::BinaryOp { left, right, .. } if is_itself(right) => left,
            other => other,
        }));
    }
    let is_own = |expr: &Expr| {
        syntax::column_named(expr, schema, alias)
            .is_some_and(|index| is_set(&schema.columns[index].name))
    };
    // Where the table is named again, a column of that name is taken to be its column.
    let is_named = |expr: &Expr| match expr {
        Expr::Identifier(name) => is_set(&syntax::normalize(name)),
        Expr::CompoundIdentifier(parts) => {
            parts.iter().any(|name| is_set(&syntax::normalize(name)))
        }
        _ => false,
    };
    let is_joined = names_table(&modify.from, table);
    read.into_iter().any(|expr| {
        syntax::has_own_expression(expr, is_own)
            || (is_joined || names_table(expr, table)) && syntax::has_expression(expr, is_named)
    })
}

impl Atomicity {
    pub fn of(write: &syntax::Write, subject: Subject) -> Option<Self> {
        match &write.action {
            _ if write.condition.is_some() => Some(Self::Condition),
            syntax::Action::Insert(insert) => insert.on_conflict.as_ref().map(|_| Self::Conflict),
            syntax::Action::Modify(modify) => {
                (!modify.is_delete && reads_what_it_sets(modify, subject)).then_some(Self::OwnValue)
            }
        }
    }

    fn refusal(self) -> Error {
        match self {
            Self::Condition => not_replicable(
                "a write with IF",
                "Two nodes could both find the condition true. Leave it out, and the later write wins.",
            ),
            Self::Conflict => not_replicable(
                "ON CONFLICT",
                "Two nodes could both find the row absent. A plain INSERT is an upsert.",
            ),
            Self::OwnValue => not_replicable(
                "an UPDATE that reads a column that it sets",
                "Two nodes could each overwrite the other's update. Read the rows, and write the new values by key.",
            ),
        }
    }
}

impl Statement {
    fn add_reads<'p>(&'p self, returns_rows: bool, reads: &mut Vec<Read<'p>>) {
        reads.extend(self.computed.iter().filter_map(Computed::read));
        let (query, own) = match &self.action {
            Action::Insert(insert) => {
                (insert.query(), returns_rows.then_some(Read::Table(&self.table)))
            }
            Action::Modify(modify) => (None, modify.read(&self.table, returns_rows)),
        };
        // Keys that are computed are not known yet.
        let own = own.map(|read| match read {
            Read::Keys(table, _) if self.computed.is_some() => Read::Table(table),
            read => read,
        });
        reads.extend(query.map(Read::Query).into_iter().chain(own));
    }
}

impl Writes {
    pub fn reads_in_set(&self) -> Result<Vec<Read<'_>>> {
        let mut reads = Vec::new();
        for statement in &self.statements {
            statement.atomicity.map_or(Ok(()), |atomicity| Err(atomicity.refusal()))?;
            statement.add_reads(self.returning.is_some(), &mut reads);
        }
        Ok(reads)
    }
}
