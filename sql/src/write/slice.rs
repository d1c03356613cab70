//! The rows of named partitions that meet plain comparisons. Planning a query for them would take
//! far longer than reading them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use barrow_engine::{Batch, Output, Projection, Scan, Schema};
use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

use super::run::Context;
use super::update::bind_guard;
use crate::error::Result;
use crate::key_filter::KeyFilter;
use crate::meter::MeteredScan;
use crate::planner::{Planner, Subject};
use crate::query::Formula;
use crate::syntax;
use crate::term::Inputs;

/// Any further ones are read as blocking work.
const QUICK_WINDOWS_MAX: usize = 4;

pub(super) struct Slice {
    pub filter: KeyFilter,
    guard: Option<Formula>,
    /// The key, and then what the guard reads.
    projection: Arc<Projection>,
}

/// Nothing in one can fail for some rows only, so it does not matter which is tested first.
fn is_plain_comparison(expr: &Expr, schema: &Schema, alias: &str) -> bool {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let is_plain = |expr: &Expr| {
        matches!(expr, Expr::Value(_)) || syntax::column_named(expr, schema, alias).is_some()
    };
    match expr {
        Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right } => {
            is_plain(left) && is_plain(right)
        }
        Expr::InList { expr, list, .. } => is_plain(expr) && list.iter().all(is_plain),
        Expr::IsNull(expr)
        | Expr::IsNotNull(expr)
        | Expr::UnaryOp { expr, op: UnaryOperator::Not } => is_plain(expr),
        _ => is_plain(expr),
    }
}

impl Slice {
    /// Returns nothing if finding the rows takes a query.
    pub fn bind(
        filter: KeyFilter,
        conditions: Vec<&Expr>,
        subject: Subject,
        planner: &mut Planner,
    ) -> Result<Option<Self>> {
        let schema = &*subject.table.schema;
        if filter.fixed_parts < schema.partition_parts
            || !conditions.iter().all(|expr| is_plain_comparison(expr, schema, subject.alias))
        {
            return Ok(None);
        }
        let Some(guard) = bind_guard(conditions, subject, planner)? else { return Ok(None) };
        let keys = schema.key.iter().map(|part| Output::Value(part.column));
        let outputs = keys.chain(guard.iter().flat_map(|guard| guard.outputs.clone())).collect();
        Ok(Some(Self { filter, guard, projection: Projection::new(schema, outputs, None) }))
    }

    /// Calls `visit` with columns of keys, and the position of a row in them.
    pub fn for_each_row(
        &self,
        context: &mut Context,
        inputs: &Inputs,
        mut visit: impl FnMut(&mut Context, &[ArrayRef], usize) -> Result<()>,
    ) -> Result<()> {
        let (execution, schema) = (context.execution, &*context.statement.table.schema);
        let ranges = self.filter.ranges(schema, inputs)?;
        let scan = Scan::new(context.write.snapshot()?.clone(), self.projection.clone(), ranges);
        let mut scan =
            MeteredScan::new(scan, execution.meter.clone(), execution.meter.number_scans(1), true);
        let mut read = |windows: usize| {
            for _ in 0..windows {
                execution.meter.check_running()?;
                let Some(Batch { columns: mut keys, rows }) = scan.next_batch()? else {
                    return Ok(true);
                };
                if rows == 0 {
                    continue;
                }
                let columns = keys.split_off(schema.key.len());
                match &self.guard {
                    None => (0..rows).try_for_each(|row| visit(context, &keys, row))?,
                    Some(guard) => {
                        let holds = guard.evaluate(Batch { columns, rows }, inputs)?;
                        let mut selected = holds[0].as_boolean().values().set_indices();
                        selected.try_for_each(|row| visit(context, &keys, row))?;
                    }
                }
            }
            Result::<bool>::Ok(false)
        };
        if !read(QUICK_WINDOWS_MAX)? {
            execution.engine().blocking(|| read(usize::MAX))?;
        }
        Ok(())
    }
}
