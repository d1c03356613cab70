//! The `DEFAULT` of a column.

use barrow_engine::{Column, ServerTime};
use sqlparser::ast::Expr;

use crate::binder::Binder;
use crate::error::{Error, Result, code};
use crate::planner::{Computed, Planner};
use crate::query::Formula;
use crate::syntax;
use crate::term::{Inputs, Term};
use crate::value::Value;

pub(crate) struct DefaultValue {
    term: Term,
    formula: Option<Formula>,
}

/// The expression itself, unless it is the word `DEFAULT`.
pub(super) fn expand<'e>(expr: &'e Expr, column: &Column) -> Result<std::borrow::Cow<'e, Expr>> {
    Ok(match syntax::is_bare(expr, "default") {
        true => std::borrow::Cow::Owned(syntax::parse_expression(
            column.default.as_deref().unwrap_or("NULL"),
        )?),
        false => std::borrow::Cow::Borrowed(expr),
    })
}

impl DefaultValue {
    pub fn bind(column: &Column, planner: &Planner) -> Result<Option<Self>> {
        let Some(text) = &column.default else { return Ok(None) };
        let mut planner = Planner { binder: Binder::default(), ..*planner };
        let mut bind = || {
            let term =
                planner.binder.bind(&syntax::parse_expression(text)?, &column.column_type)?;
            match planner.take_computed()? {
                None if planner.binder.parameter_types.is_empty() => {
                    Ok(Self { term, formula: None })
                }
                Some(Computed::Formula(formula)) if planner.binder.parameter_types.is_empty() => {
                    Ok(Self { term, formula: Some(formula) })
                }
                _ => Err(Error::new(
                    code::INVALID_DEFINITION,
                    "a DEFAULT has no subquery or parameter",
                )),
            }
        };
        // A position would be one in the default's own text.
        bind().map(Some).map_err(|error| super::in_column(error.without_position(), column))
    }

    pub fn evaluate(&self, column: &Column, now: ServerTime) -> Result<Value> {
        let inputs = Inputs::new(&[], now);
        let computed =
            self.formula.as_ref().map(|formula| formula.values(Vec::new(), &inputs)).transpose()?;
        let inputs = Inputs { computed: computed.as_deref().unwrap_or_default(), ..inputs };
        self.term
            .evaluate_as(&column.column_type, &inputs)
            .map(|value| value.into_owned())
            .map_err(|error| super::in_column(error, column))
    }
}
