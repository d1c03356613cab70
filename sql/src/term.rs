//! Expressions whose value does not depend on a row.

use std::borrow::Cow;
use std::ops::ControlFlow;

use barrow_engine::{ColumnType, ScalarType, ServerTime};
use sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Spanned, UnaryOperator,
};

use crate::error::{Error, Result, code};
use crate::syntax::{self, MAP_LITERAL, SET_LITERAL};
use crate::value::{Value, parse_scalar};

const PARAMETERS_MAX: usize = u16::MAX as usize;

#[derive(Debug)]
pub(crate) enum Term {
    Constant(Value),
    Parameter(usize),
    List(Vec<Term>),
    Map(Vec<(Term, Term)>),
    Cast(Box<Term>, ScalarType),
    Now,
    RandomUuid,
    /// Anything else: a column of the query that DataFusion runs for the statement.
    Computed(usize),
}

/// What terms draw on in one execution.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub parameters: &'a [Value],
    pub computed: &'a [Value],
    pub now: ServerTime,
}

impl Term {
    #[inline]
    pub fn evaluate<'a>(&'a self, inputs: &Inputs<'a>) -> Result<Cow<'a, Value>> {
        let owned = |term: &'a Self| term.evaluate(inputs).map(Cow::into_owned);
        Ok(Cow::Owned(match self {
            Self::Constant(value) => return Ok(Cow::Borrowed(value)),
            Self::Parameter(index) => return Ok(Cow::Borrowed(&inputs.parameters[*index])),
            Self::Computed(index) => return Ok(Cow::Borrowed(&inputs.computed[*index])),
            Self::List(terms) => Value::List(terms.iter().map(owned).collect::<Result<_>>()?),
            Self::Map(entries) => Value::Map(
                entries
                    .iter()
                    .map(|(key, value)| Ok((owned(key)?, owned(value)?)))
                    .collect::<Result<_>>()?,
            ),
            Self::Cast(term, target) => {
                term.evaluate(inputs)?.coerce(ColumnType::Scalar(*target))?.into_owned()
            }
            Self::Now => Value::Timestamp(inputs.now.0),
            Self::RandomUuid => Value::Uuid(uuid::Uuid::new_v4()),
        }))
    }

    /// The value, as `target` holds it.
    #[inline]
    pub fn evaluate_as<'a>(
        &'a self,
        target: ColumnType,
        inputs: &Inputs<'a>,
    ) -> Result<Cow<'a, Value>> {
        match self.evaluate(inputs)? {
            Cow::Borrowed(value) => value.coerce(target),
            Cow::Owned(value) => Ok(Cow::Owned(value.coerce(target)?.into_owned())),
        }
    }
}

/// Turns expressions into terms, and learns the types of the parameters from where they stand.
#[derive(Clone, Default)]
pub(crate) struct Binder {
    pub parameter_types: Vec<Option<ColumnType>>,
    /// What the [`Term::Computed`] terms stand for.
    pub computed: Vec<Expr>,
}

pub(crate) fn parameter_index(name: &str) -> Result<usize> {
    let number = name.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok());
    let number = number.filter(|number| (1..=PARAMETERS_MAX).contains(number));
    let error = || Error::new(code::UNKNOWN_PARAMETER, format!("there is no parameter {name}"));
    Ok(number.ok_or_else(|| error().with_hint("Parameters are $1, $2 and so on."))? - 1)
}

/// The name and the plain arguments of a call.
pub(crate) fn simple_call(expr: &Expr) -> Option<(String, Vec<&Expr>)> {
    let Expr::Function(ast::Function {
        name,
        args,
        filter: None,
        over: None,
        null_treatment: None,
        within_group,
        ..
    }) = expr
    else {
        return None;
    };
    let [name] = name.0.as_slice() else { return None };
    let arguments = match args {
        FunctionArguments::None => &[][..],
        FunctionArguments::List(list)
            if list.duplicate_treatment.is_none() && list.clauses.is_empty() =>
        {
            &list.args
        }
        _ => return None,
    };
    let arguments = arguments.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    within_group
        .is_empty()
        .then_some((syntax::normalize(name.as_ident()?), arguments.collect::<Option<_>>()?))
}

/// Whether any of these expressions gives another value each time.
pub(crate) fn has_random_values(within: &impl ast::Visit) -> bool {
    let is_random = |expr: &Expr| {
        simple_call(expr)
            .is_some_and(|(name, _)| matches!(name.as_str(), "random" | "uuid" | "gen_random_uuid"))
    };
    ast::visit_expressions(within, |expr| {
        if is_random(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .is_break()
}

impl Binder {
    pub fn note_parameter(&mut self, index: usize, column_type: Option<ColumnType>) {
        self.parameter_types.resize(self.parameter_types.len().max(index + 1), None);
        self.parameter_types[index] = self.parameter_types[index].or(column_type);
    }

    /// A value to be written as `target`. A constant that does not fit is an error now.
    pub fn bind(&mut self, expr: &Expr, target: ColumnType) -> Result<Term> {
        let bound = self.try_bind(expr, target).and_then(|term| match term {
            Some(Term::Constant(value)) => Ok(Term::Constant(match value.coerce(target)? {
                Cow::Owned(coerced) => coerced,
                Cow::Borrowed(_) => value,
            })),
            Some(term) => Ok(term),
            None => Ok(self.compute(expr)),
        });
        bound.map_err(|error| error.at(expr.span().start))
    }

    pub fn compute(&mut self, expr: &Expr) -> Term {
        self.computed.push(expr.clone());
        Term::Computed(self.computed.len() - 1)
    }

    /// Returns nothing for an expression that takes DataFusion to compute.
    pub fn try_bind(&mut self, expr: &Expr, expected: ColumnType) -> Result<Option<Term>> {
        let constant = |value| Ok(Some(Term::Constant(value)));
        match expr {
            Expr::Nested(inner) => self.try_bind(inner, expected),
            Expr::Value(literal) => self.literal(&literal.value, expected),
            Expr::UnaryOp { op: sign @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                match &**expr {
                    Expr::Value(ast::ValueWithSpan {
                        value: ast::Value::Number(digits, _),
                        ..
                    }) => constant(number(&format!("{sign}{digits}"), expected)?),
                    Expr::Identifier(word) if is_bare(word, "infinity") => {
                        constant(number(&format!("{sign}inf"), expected)?)
                    }
                    _ => Ok(None),
                }
            }
            Expr::Identifier(word) if is_bare(word, "unset") => constant(Value::Unset),
            Expr::Identifier(word) if is_bare(word, "nan") => constant(Value::Double(f64::NAN)),
            Expr::Identifier(word) if is_bare(word, "infinity") => {
                constant(Value::Double(f64::INFINITY))
            }
            Expr::Array(array) => self.elements(array.elem.iter(), expected),
            Expr::TypedString(typed) => {
                self.cast(&Expr::Value(typed.value.clone()), &typed.data_type)
            }
            Expr::Cast {
                kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
                expr,
                data_type,
                format: None,
                ..
            } => self.cast(expr, data_type),
            _ => match simple_call(expr) {
                Some((name, arguments)) => self.call(&name, &arguments, expected),
                None => Ok(None),
            },
        }
    }

    fn literal(&mut self, literal: &ast::Value, expected: ColumnType) -> Result<Option<Term>> {
        Ok(Some(Term::Constant(match literal {
            ast::Value::Null => Value::Null,
            ast::Value::Boolean(value) => Value::Boolean(*value),
            ast::Value::Number(digits, _) => number(digits, expected)?,
            ast::Value::HexStringLiteral(digits) => {
                parse_scalar(&format!("0x{digits}"), ScalarType::Blob)?
            }
            ast::Value::Placeholder(name) => {
                let index = parameter_index(name)?;
                self.note_parameter(index, Some(expected));
                return Ok(Some(Term::Parameter(index)));
            }
            string => match string.clone().into_string() {
                Some(text) => Value::Text(text),
                None => return Ok(None),
            },
        })))
    }

    /// Only of strings and parameters, where a cast is the same as an assignment.
    fn cast(&mut self, expr: &Expr, data_type: &ast::DataType) -> Result<Option<Term>> {
        let Some(target) = syntax::scalar_type_named(&data_type.to_string().to_ascii_lowercase())
        else {
            return Ok(None);
        };
        Ok(match self.try_bind(expr, ColumnType::Scalar(target))? {
            Some(Term::Constant(Value::Text(text))) => {
                Some(Term::Constant(parse_scalar(&text, target)?))
            }
            Some(parameter @ Term::Parameter(_)) => Some(Term::Cast(parameter.into(), target)),
            _ => None,
        })
    }

    fn call(
        &mut self,
        name: &str,
        arguments: &[&Expr],
        expected: ColumnType,
    ) -> Result<Option<Term>> {
        match (name, arguments, expected) {
            ("now" | "current_timestamp", [], ColumnType::Scalar(ScalarType::Timestamp)) => {
                Ok(Some(Term::Now))
            }
            ("uuid" | "gen_random_uuid", [], ColumnType::Scalar(ScalarType::Uuid)) => {
                Ok(Some(Term::RandomUuid))
            }
            (SET_LITERAL, ..) => self.elements(arguments.iter().copied(), expected),
            (MAP_LITERAL, _, ColumnType::Map(key_type, value_type))
                if arguments.len().is_multiple_of(2) =>
            {
                let mut entries = Vec::new();
                for entry in arguments.chunks(2) {
                    let key = self.try_bind(entry[0], ColumnType::Scalar(key_type))?;
                    entries.push(key.zip(self.try_bind(entry[1], ColumnType::Scalar(value_type))?));
                }
                Ok(entries.into_iter().collect::<Option<_>>().map(Term::Map))
            }
            _ => Ok(None),
        }
    }

    fn elements<'e>(
        &mut self,
        elements: impl Iterator<Item = &'e Expr>,
        expected: ColumnType,
    ) -> Result<Option<Term>> {
        let element_type = ColumnType::Scalar(expected.cell_type());
        let terms = elements
            .map(|element| self.try_bind(element, element_type))
            .collect::<Result<Option<_>>>()?;
        Ok(terms.map(Term::List))
    }
}

fn is_bare(ident: &ast::Ident, word: &str) -> bool {
    ident.quote_style.is_none() && ident.value.eq_ignore_ascii_case(word)
}

/// A numeric literal, read straight into a type that could lose digits on the way.
fn number(text: &str, expected: ColumnType) -> Result<Value> {
    match (text.parse(), expected.cell_type()) {
        (Ok(integer), _) => Ok(Value::Int(integer)),
        (_, float @ (ScalarType::Real | ScalarType::Double)) => parse_scalar(text, float),
        (_, ScalarType::Decimal | ScalarType::Numeric { .. }) => {
            parse_scalar(text, ScalarType::Decimal)
        }
        _ => parse_scalar(text, ScalarType::Decimal)
            .or_else(|_| parse_scalar(text, ScalarType::Double)),
    }
}
