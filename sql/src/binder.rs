//! Turns expressions into terms, and learns the types of the parameters from where they stand.

use std::borrow::Cow;
use std::sync::Arc;

use barrow_engine::{ColumnType, ScalarType, Schema};
use sqlparser::ast::{self, Expr, Spanned, UnaryOperator};

use crate::builtin::Builtin;
use crate::error::{Error, Result, code};
use crate::limits::PARAMETERS_MAX;
use crate::syntax::{
    self, MAP_LITERAL, RECORD_LITERAL, SET_LITERAL, column_named, is_bare, simple_call,
};
use crate::term::Term;
use crate::value::{Value, field_position, parse_scalar};

pub(crate) const EXCLUDED: &str = "excluded";

#[derive(Clone, Default)]
pub(crate) struct Binder {
    pub parameter_types: Vec<Option<ColumnType>>,
    /// What the [`Term::Computed`] terms stand for.
    pub computed: Vec<Expr>,
    /// Within `ON CONFLICT`, the columns of `excluded`.
    pub excluded: Option<Arc<Schema>>,
}

pub(crate) fn parameter_index(name: &str) -> Result<usize> {
    let number = name.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok());
    let number = number.filter(|number| (1..=PARAMETERS_MAX).contains(number));
    let error = || Error::new(code::UNKNOWN_PARAMETER, format!("there is no parameter {name}"));
    Ok(number.ok_or_else(|| error().with_hint("Parameters are $1, $2 and so on."))? - 1)
}

impl Binder {
    pub fn note_parameter(&mut self, index: usize, column_type: Option<&ColumnType>) {
        self.parameter_types.resize(self.parameter_types.len().max(index + 1), None);
        if self.parameter_types[index].is_none() {
            self.parameter_types[index] = column_type.cloned();
        }
    }

    /// A value to be written as `target`. A constant that does not fit is an error now.
    pub fn bind(&mut self, expr: &Expr, target: &ColumnType) -> Result<Term> {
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
    pub fn try_bind(&mut self, expr: &Expr, expected: &ColumnType) -> Result<Option<Term>> {
        let constant = |value| Ok(Some(Term::Constant(value)));
        match (expr, expected) {
            // `(1)` is a tuple with one value, where only a tuple can stand.
            (Expr::Nested(inner), ColumnType::Tuple(fields))
                if is_literal_of(inner, &fields[0]) =>
            {
                self.items([&**inner], expected, Term::Tuple)
            }
            (Expr::Nested(inner), _) => self.try_bind(inner, expected),
            (Expr::Value(literal), _) => self.literal(&literal.value, expected),
            (
                Expr::UnaryOp { op: sign @ (UnaryOperator::Minus | UnaryOperator::Plus), expr },
                _,
            ) => match &**expr {
                Expr::Value(ast::ValueWithSpan {
                    value: ast::Value::Number(digits, _), ..
                }) => constant(number(&format!("{sign}{digits}"), expected)?),
                _ if is_bare(expr, "infinity") => {
                    constant(number(&format!("{sign}inf"), expected)?)
                }
                _ if is_bare(expr, "nan") => constant(f64::NAN.into()),
                _ => Ok(match self.try_bind(expr, expected)? {
                    Some(Term::Constant(value)) if *sign == UnaryOperator::Minus => {
                        value.negated().map(Term::Constant)
                    }
                    _ => None,
                }),
            },
            _ if is_bare(expr, "unset") => constant(Value::Unset),
            _ if is_bare(expr, "nan") => constant(f64::NAN.into()),
            _ if is_bare(expr, "infinity") => constant(f64::INFINITY.into()),
            (Expr::CompoundIdentifier(_), _) => Ok(self
                .excluded
                .as_ref()
                .and_then(|schema| column_named(expr, schema, EXCLUDED))
                .map(Term::Excluded)),
            (Expr::Array(array), _) => self.items(&array.elem, expected, Term::List),
            (Expr::Tuple(fields), _) => self.items(fields, expected, Term::Tuple),
            (Expr::TypedString(typed), _) => {
                self.cast(&Expr::Value(typed.value.clone()), &typed.data_type)
            }
            (
                Expr::Cast {
                    kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
                    expr,
                    data_type,
                    format: None,
                    ..
                },
                _,
            ) => match data_type {
                ast::DataType::JSON | ast::DataType::JSONB if expected.scalar().is_none() => {
                    self.try_bind(expr, expected)
                }
                _ => self.cast(expr, data_type),
            },
            _ => match simple_call(expr) {
                Some((name, arguments)) => self.call(&name, &arguments, expected),
                None => Ok(None),
            },
        }
    }

    fn literal(&mut self, literal: &ast::Value, expected: &ColumnType) -> Result<Option<Term>> {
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
        let Some(target) = syntax::type_of_cast(data_type) else { return Ok(None) };
        Ok(match self.try_bind(expr, &target)? {
            Some(Term::Constant(Value::Text(text))) => {
                Some(Term::Constant(Value::parse(&text, &target)?))
            }
            Some(null @ Term::Constant(Value::Null)) => Some(null),
            Some(parameter @ Term::Parameter(index)) if self.is_assignable(index, &target) => {
                Some(Term::Cast(parameter.into(), target))
            }
            _ => None,
        })
    }

    /// Whether casting a parameter neither rounds nor makes text of it.
    fn is_assignable(&self, index: usize, target: &ColumnType) -> bool {
        let arrow = |column_type: &ColumnType| column_type.arrow();
        let source = self.parameter_types[index].as_ref().map_or_else(|| arrow(target), arrow);
        source == arrow(target)
            || source.is_string()
            || source.is_integer() && arrow(target).is_numeric()
            || source.is_nested()
    }

    fn call(
        &mut self,
        name: &str,
        arguments: &[&Expr],
        expected: &ColumnType,
    ) -> Result<Option<Term>> {
        let is_uuid = expected.scalar().map(ScalarType::representation) == Some(ScalarType::Uuid);
        let new_timeuuid = || Ok(Some(Term::Call(Builtin::NewTimeUuid, Term::Now.into())));
        match (name, arguments, expected) {
            ("now", [], _) if is_uuid => new_timeuuid(),
            ("currenttimeuuid" | "current_timeuuid", [], _) => new_timeuuid(),
            (
                "now" | "current_timestamp" | "currenttimestamp",
                [],
                ColumnType::Scalar(ScalarType::Timestamp),
            ) => Ok(Some(Term::Now)),
            ("uuid" | "gen_random_uuid", [], _) if is_uuid => Ok(Some(Term::RandomUuid)),
            (SET_LITERAL, ..) => self.items(arguments.iter().copied(), expected, Term::List),
            ("row", ..) => self.items(arguments.iter().copied(), expected, Term::Tuple),
            (MAP_LITERAL | RECORD_LITERAL, ..)
                if arguments.len().is_multiple_of(2) && expected.scalar().is_none() =>
            {
                self.entries(arguments, expected, name == RECORD_LITERAL)
            }
            (_, [argument], _) if let Some(function) = Builtin::named(name) => {
                let Some(argument_type) = function.argument_type() else { return Ok(None) };
                let argument = self.try_bind(argument, &argument_type.into())?;
                argument.map(|argument| Term::Call(function, argument.into()).folded()).transpose()
            }
            _ => Ok(None),
        }
    }

    fn items<'e>(
        &mut self,
        items: impl IntoIterator<Item = &'e Expr>,
        expected: &ColumnType,
        make: fn(Vec<Term>) -> Term,
    ) -> Result<Option<Term>> {
        let bind =
            |(index, item)| self.try_bind(item, expected.item_type(index).unwrap_or(expected));
        let terms = items.into_iter().enumerate().map(bind).collect::<Result<Option<_>>>()?;
        terms.map(|terms| make(terms).folded()).transpose()
    }

    fn entries(
        &mut self,
        arguments: &[&Expr],
        expected: &ColumnType,
        are_fields: bool,
    ) -> Result<Option<Term>> {
        let mut entries = Vec::new();
        for entry in arguments.chunks(2) {
            let key_type = if let ColumnType::Map(key, _) = expected {
                &**key
            } else {
                &ColumnType::Scalar(ScalarType::Text)
            };
            let key = self.try_bind(entry[0], key_type)?;
            let value_type = match (expected, &key) {
                (ColumnType::User(user_type), Some(Term::Constant(Value::Text(name)))) => {
                    &user_type.fields[field_position(user_type, name)?].1
                }
                (ColumnType::Map(_, value), _) if !are_fields => value,
                _ => {
                    let error = Error::new(
                        code::TYPE_MISMATCH,
                        format!("this is not a value of type {expected}"),
                    );
                    return Err(error.with_hint(
                        "Write a map as {'key': value}, and a user type as {field: value}.",
                    ));
                }
            };
            entries.push(key.zip(self.try_bind(entry[1], value_type)?));
        }
        entries
            .into_iter()
            .collect::<Option<_>>()
            .map(|entries| Term::Map(entries).folded())
            .transpose()
    }
}

/// Whether an expression in brackets is the first field of a tuple, and not the tuple itself.
fn is_literal_of(expr: &Expr, field: &ColumnType) -> bool {
    match expr {
        Expr::Tuple(_) | Expr::Nested(_) => false,
        Expr::Value(literal) => {
            !matches!(literal.value, ast::Value::Placeholder(_)) || field.scalar().is_none()
        }
        _ => !syntax::mentions_columns(expr) && !matches!(expr, Expr::Subquery(_)),
    }
}

/// A numeric literal, read straight into a type that could lose digits on the way.
fn number(text: &str, expected: &ColumnType) -> Result<Value> {
    match (text.parse(), expected.scalar().map(ScalarType::representation)) {
        (Ok(integer), _) => Ok(Value::Int(integer)),
        (_, Some(float @ (ScalarType::Real | ScalarType::Double))) => parse_scalar(text, float),
        (_, Some(ScalarType::Decimal | ScalarType::Numeric { .. })) => {
            parse_scalar(text, ScalarType::Decimal)
        }
        _ => parse_scalar(text, ScalarType::Decimal)
            .or_else(|_| parse_scalar(text, ScalarType::Double)),
    }
}
