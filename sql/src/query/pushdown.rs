//! DataFusion's filters, split into key ranges and a predicate that the scan applies itself.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use arrow::error::ArrowError;
use barrow_engine::{Batch, Filter, Output, Role, ScalarType, Schema};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, ColumnarValue, Expr, Operator};
use datafusion::physical_expr::PhysicalExpr;

use super::literals::comparison_of;
use super::{comparison, ordering};
use crate::direct::output_field;
use crate::restriction::{Comparison, Restrictions};
use crate::value::Value;

/// `column <comparison> value` or, with several values, `column IN (values)`.
pub(super) struct Condition<'a> {
    pub column: &'a str,
    pub comparison: Comparison,
    pub values: Vec<Value>,
    /// Whether the column and the values are as their sort keys.
    is_encoded: bool,
}

impl<'a> Condition<'a> {
    /// Also reads the forms that DataFusion simplifies these into.
    pub fn of(expr: &'a Expr) -> Option<Self> {
        let column = |expr: &'a Expr| match expr {
            // A date that is compared with an instant.
            Expr::Cast(cast) if *cast.field.data_type() == ScalarType::Timestamp.arrow() => {
                cast.expr.try_as_col().map(|column| column.name.as_str())
            }
            expr => {
                ordering::without_sort_key(expr).try_as_col().map(|column| column.name.as_str())
            }
        };
        let value = |expr: &Expr| Value::from_scalar(expr.as_literal()?).ok();
        let compared = |operand: &'a Expr, comparison, values| {
            let is_encoded = !std::ptr::eq(ordering::without_sort_key(operand), operand);
            Some(Self { column: column(operand)?, comparison, values, is_encoded })
        };
        let equal = |operand, values| compared(operand, Comparison::Equal, values);
        match expr {
            Expr::Column(_) => equal(expr, vec![true.into()]),
            Expr::Not(inner) => equal(inner, vec![false.into()]),
            Expr::InList(list) if !list.negated => {
                equal(&list.expr, list.list.iter().map(value).collect::<Option<_>>()?)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                let (mut left, right) = (Self::of(left)?, Self::of(right)?);
                left.values.extend(right.values);
                let are_equalities =
                    (left.comparison, right.comparison) == (Comparison::Equal, Comparison::Equal);
                (are_equalities && left.column == right.column).then_some(left)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let comparison = comparison_of(*op)?;
                match value(right) {
                    Some(value) => compared(left, comparison, vec![value]),
                    None => compared(right, comparison.flipped(), vec![value(left)?]),
                }
            }
            _ => None,
        }
    }
}

/// Adds a condition on a key column, and returns that column's position.
fn restrict(restrictions: &mut Restrictions, expr: &Expr, schema: &Schema) -> Option<usize> {
    let Condition { column, comparison, mut values, is_encoded } = Condition::of(expr)?;
    let Role::Key(position) = schema.columns[schema.position(column)?].role else { return None };
    for value in values.iter_mut().filter(|_| is_encoded) {
        if let Value::Blob(key) = value {
            *value = Value::from_sort_key(key, &schema.key[position].column_type).ok()?;
        }
    }
    restrictions.add(schema, position, comparison, &values).ok().map(|()| position)
}

/// The restrictions among `filters`, and each conjunct with the key position that it restricts.
pub(super) fn restrictions<'a>(
    schema: &Schema,
    filters: &'a [Expr],
) -> (Restrictions, Vec<(&'a Expr, Option<usize>)>) {
    let mut restrictions = Restrictions::new(schema);
    let conjuncts = filters
        .iter()
        .flat_map(split_conjunction)
        .map(|expr| (expr, restrict(&mut restrictions, expr, schema)))
        .collect();
    (restrictions, conjuncts)
}

/// Narrows some alternatives by the `OR`s of key conditions in `expr`, which a comparison of rows
/// makes. They still allow every row that it takes. Returns whether it has any such condition.
pub(super) fn narrow(alternatives: &mut Vec<Restrictions>, expr: &Expr, schema: &Schema) -> bool {
    const ALTERNATIVES_MAX: usize = 4096;
    match expr {
        _ if alternatives.iter_mut().all(|one| restrict(one, expr, schema).is_some()) => true,
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            narrow(alternatives, left, schema) | narrow(alternatives, right, schema)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            let (mut first, mut second) = (alternatives.clone(), alternatives.clone());
            let narrows = narrow(&mut first, left, schema)
                && narrow(&mut second, right, schema)
                && first.len() + second.len() <= ALTERNATIVES_MAX;
            if narrows {
                *alternatives = [first, second].concat();
            }
            narrows
        }
        _ => false,
    }
}

#[derive(Clone)]
pub(super) struct Predicate {
    pub inputs: Vec<Output>,
    pub schema: SchemaRef,
    /// Each with whether it can fail or is slow, and so sees only the rows that the others took.
    pub conjuncts: Vec<(Arc<dyn PhysicalExpr>, bool)>,
}

impl Predicate {
    /// `outputs` is all that the table's provider offers.
    pub fn new(
        conjuncts: Vec<&Expr>,
        outputs: &[Output],
        table: &Schema,
        state: &dyn Session,
    ) -> Result<Option<Self>> {
        if conjuncts.is_empty() {
            return Ok(None);
        }
        let read: Vec<_> = conjuncts.iter().flat_map(|expr| expr.column_refs()).collect();
        let named = outputs.iter().map(|output| (*output, output_field(*output, table)));
        let is_read = |name: &str| read.iter().any(|column| column.name == name);
        let (inputs, fields): (_, Vec<_>) =
            named.filter(|(_, field)| is_read(field.name())).unzip();
        let schema = Arc::new(ArrowSchema::new(fields));
        let names = DFSchema::try_from(schema.clone())?;
        let plan = |expr: &Expr| {
            Ok((state.create_physical_expr(expr.clone(), &names)?, Condition::of(expr).is_none()))
        };
        let mut conjuncts = conjuncts.into_iter().map(plan).collect::<Result<Vec<_>>>()?;
        conjuncts.sort_by_key(|(_, is_guarded)| *is_guarded);
        Ok(Some(Self { inputs, schema, conjuncts }))
    }

    pub fn conjuncts(&self) -> impl Iterator<Item = &Arc<dyn PhysicalExpr>> {
        self.conjuncts.iter().map(|(expr, _)| expr)
    }
}

impl Filter for Predicate {
    fn inputs(&self) -> &[Output] {
        &self.inputs
    }

    fn select(&self, Batch { columns, rows }: Batch) -> Result<BooleanArray, ArrowError> {
        let batch = RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        let mut selected: Option<BooleanArray> = None;
        for (expr, is_guarded) in &self.conjuncts {
            let result = match selected.as_ref().filter(|_| *is_guarded) {
                Some(selected) => expr.evaluate_selection(&batch, selected)?,
                None if let Some(holds) = comparison::select(expr, &batch) => {
                    ColumnarValue::Array(Arc::new(holds))
                }
                None => expr.evaluate(&batch)?,
            };
            let result = result
                .into_array(rows)?
                .as_boolean_opt()
                .cloned()
                .unwrap_or_else(|| BooleanArray::new_null(rows));
            let result =
                if result.nulls().is_some() { prep_null_mask_filter(&result) } else { result };
            selected = Some(selected.map_or_else(
                || result.clone(),
                |selected| (selected.values() & result.values()).into(),
            ));
        }
        Ok(selected.expect("a predicate has a conjunct"))
    }
}
