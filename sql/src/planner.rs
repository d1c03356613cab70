//! Hands DataFusion the parts of a statement that need it.

use std::sync::Arc;

use barrow_engine::{SeqNo, Table};
use sqlparser::ast::{self, Expr, SelectItem, TableWithJoins};

use crate::binder::{Binder, EXCLUDED};
use crate::database::Shared;
use crate::error::Result;
use crate::execution::Execution;
use crate::query::{Formula, Query, sql_tree};
use crate::response::row_values;
use crate::scope::Scope;
use crate::term::Inputs;
use crate::value::Value;

pub(crate) struct Planner<'a> {
    pub shared: &'a Shared,
    pub scope: &'a Scope,
    pub binder: Binder,
}

/// The table whose row a write's expressions can name.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub table: &'a Arc<Table>,
    pub alias: &'a str,
}

/// Gives the values of a statement's computed terms.
pub(crate) enum Computed {
    Formula(Formula),
    Query(Query),
}

impl Planner<'_> {
    pub fn query(&mut self, query: Box<ast::Query>) -> Result<Query> {
        let Self { shared, scope, binder } = self;
        shared.engine.blocking(|| Query::plan(query, shared.analytics()?, scope, binder))
    }

    /// The rows of `subject`, with the `other` tables, that `selection` takes.
    pub fn select(
        &mut self,
        items: Vec<SelectItem>,
        subject: Option<Subject>,
        others: &[TableWithJoins],
        selection: Option<&Expr>,
    ) -> Result<Query> {
        let own = subject.map(|Subject { table, alias }| sql_tree::table(table, alias));
        let from = own.into_iter().chain(others.iter().cloned()).collect();
        self.query(sql_tree::select(items, from, selection.cloned()))?.row_by_row()
    }

    /// Returns nothing if an item needs more than the row, as a subquery does.
    pub fn formula(
        &mut self,
        items: Vec<SelectItem>,
        subject: Option<Subject>,
    ) -> Result<Option<Formula>> {
        let excluded = subject
            .filter(|_| self.binder.excluded.is_some())
            .map(|subject| sql_tree::table(subject.table, EXCLUDED));
        let query = self.select(items, subject, excluded.as_slice(), None)?;
        self.compile(&query, subject)
    }

    pub fn compile(&self, query: &Query, subject: Option<Subject>) -> Result<Option<Formula>> {
        query.compile(subject.map(|subject| &*subject.table.schema), self.shared.analytics()?)
    }

    /// Takes the binder's computed terms, which name no row.
    pub fn take_computed(&mut self) -> Result<Option<Computed>> {
        let expressions = std::mem::take(&mut self.binder.computed);
        if expressions.is_empty() {
            return Ok(None);
        }
        let query = self.select(sql_tree::items(expressions), None, &[], None)?;
        Ok(Some(self.compile(&query, None)?.map_or(Computed::Query(query), Computed::Formula)))
    }
}

impl Computed {
    /// Only a query asks for `seq`, the commit that its snapshot must include.
    pub fn evaluate(
        &self,
        execution: &Execution,
        inputs: &Inputs,
        seq: impl FnOnce() -> Result<SeqNo>,
    ) -> Result<Vec<Value>> {
        let query = match self {
            Self::Formula(formula) => return formula.values(Vec::new(), inputs),
            Self::Query(query) => query,
        };
        let (mut running, mut row) = (execution.start(query, seq()?)?, Vec::new());
        while let Some(batch) = running.next_batch()? {
            if batch.num_rows() > 0 {
                row = row_values(&batch, 0);
            }
        }
        Ok(row)
    }

    pub fn reads(&self, table: &Arc<Table>) -> bool {
        matches!(self, Self::Query(query) if query.reads(table))
    }
}
