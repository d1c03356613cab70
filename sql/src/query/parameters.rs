//! The types of parameters, from where they stand. Typed drivers send nothing else.

use arrow::datatypes::DataType;
use barrow_engine::{ColumnType, ScalarType};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{self as logical, ExprSchemable, LogicalPlan};
use sqlparser::ast::{self, Expr};

use super::functions;
use crate::binder::{Binder, parameter_index};
use crate::error::Result;
use crate::syntax;
use crate::value::column_type_of;

pub(super) fn index_of(expr: &Expr) -> Option<usize> {
    let Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) = expr else {
        return None;
    };
    parameter_index(name).ok()
}

/// Does nothing unless `expr` is a parameter.
pub(super) fn note(expr: &Expr, column_type: ColumnType, binder: &mut Binder) {
    index_of(expr).into_iter().for_each(|index| binder.note_parameter(index, Some(&column_type)));
}

/// Notes what the syntax alone tells of the operands of `expr`.
pub(super) fn note_operands(expr: &Expr, binder: &mut Binder) {
    let (counts, count_type) = match expr {
        Expr::Cast { expr, data_type, .. } => {
            let without_size = || {
                let base = syntax::scalar_type_named(&syntax::base_type_name(data_type))?;
                let is_array = matches!(data_type, ast::DataType::Array(_));
                Some(if is_array { ColumnType::list_of(base) } else { base.into() })
            };
            let known = syntax::type_of_cast(data_type).or_else(without_size);
            return known.into_iter().for_each(|known| note(expr, known, binder));
        }
        Expr::Substring { substring_from, substring_for, .. } => (
            substring_from.iter().chain(substring_for).map(AsRef::as_ref).collect(),
            ScalarType::Int,
        ),
        _ => match syntax::simple_call(expr) {
            Some((name, arguments)) if name == "generate_series" => (arguments, ScalarType::BigInt),
            Some((name, arguments)) => {
                let position = match name.as_str() {
                    "round" | "trunc" | "left" | "right" | "repeat" | "lpad" | "rpad" => 1,
                    "split_part" => 2,
                    _ => return,
                };
                (Vec::from_iter(arguments.get(position).copied()), ScalarType::Int)
            }
            None => return,
        },
    };
    counts.into_iter().for_each(|count| note(count, count_type.into(), binder));
}

/// The operands of `expr` that must have one type.
fn alike(expr: &logical::Expr) -> Vec<&logical::Expr> {
    match expr {
        logical::Expr::Case(case) => case
            .when_then_expr
            .iter()
            .map(|(_, then)| then)
            .chain(&case.else_expr)
            .map(AsRef::as_ref)
            .collect(),
        logical::Expr::ScalarFunction(call)
            if matches!(
                call.name(),
                "coalesce" | "nullif" | "least" | "greatest" | "array_has_any" | "array_has_all"
            ) =>
        {
            call.args.iter().collect()
        }
        _ => Vec::new(),
    }
}

/// Notes what the types of the expressions beside them tell.
pub(super) fn infer(plan: &LogicalPlan, binder: &mut Binder) -> Result<()> {
    let mut types = plan.get_parameter_types().unwrap_or_default();
    plan.apply_with_subqueries(|plan| {
        let schema = merge_schema(&plan.inputs());
        let type_of =
            |expr: &logical::Expr| expr.get_type(&schema).ok().filter(|known| !known.is_null());
        plan.apply_expressions(|expr| {
            expr.apply(|expr| {
                if let logical::Expr::ScalarFunction(call) = expr
                    && let (functions::ANY_OF, [value, logical::Expr::Placeholder(array)]) =
                        (call.name(), call.args.as_slice())
                {
                    let list = type_of(value).map(|element| DataType::new_list(element, true));
                    types.insert(array.id.clone(), list);
                }
                let operands = alike(expr);
                for operand in &operands {
                    if let logical::Expr::Placeholder(parameter) = operand
                        && let unknown @ None = types.entry(parameter.id.clone()).or_default()
                    {
                        *unknown = operands.iter().copied().find_map(type_of);
                    }
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    for (name, data_type) in types {
        let known = data_type.as_ref().and_then(column_type_of);
        binder.note_parameter(parameter_index(&name)?, known.as_ref());
    }
    Ok(())
}
