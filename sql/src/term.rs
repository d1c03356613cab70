//! Expressions whose value does not depend on a stored row.

use std::borrow::Cow;

use barrow_engine::{ColumnType, ServerTime};

use crate::builtin::Builtin;
use crate::error::Result;
use crate::value::Value;

#[derive(Debug)]
pub(crate) enum Term {
    Constant(Value),
    Parameter(usize),
    List(Vec<Term>),
    Tuple(Vec<Term>),
    Map(Vec<(Term, Term)>),
    Cast(Box<Term>, ColumnType),
    Call(Builtin, Box<Term>),
    Now,
    RandomUuid,
    /// A column of the row that `ON CONFLICT` turned away.
    Excluded(usize),
    /// Anything else: one of the values that DataFusion computes for the statement.
    Computed(usize),
}

/// What terms draw on in one execution.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub parameters: &'a [Value],
    pub computed: &'a [Value],
    pub excluded: &'a [Value],
    pub now: ServerTime,
}

impl<'a> Inputs<'a> {
    #[inline]
    pub fn new(parameters: &'a [Value], now: ServerTime) -> Self {
        Self { parameters, computed: &[], excluded: &[], now }
    }
}

impl Term {
    #[inline]
    pub fn evaluate<'a>(&'a self, inputs: &Inputs<'a>) -> Result<Cow<'a, Value>> {
        Ok(Cow::Borrowed(match self {
            Self::Constant(value) => value,
            Self::Parameter(index) => &inputs.parameters[*index],
            Self::Computed(index) => &inputs.computed[*index],
            Self::Excluded(index) => &inputs.excluded[*index],
            _ => return self.compute(inputs).map(Cow::Owned),
        }))
    }

    fn compute(&self, inputs: &Inputs) -> Result<Value> {
        let owned = |term: &Self| term.evaluate(inputs).map(Cow::into_owned);
        let all = |terms: &[Self]| terms.iter().map(owned).collect::<Result<_>>();
        Ok(match self {
            Self::List(terms) => Value::List(all(terms)?),
            Self::Tuple(terms) => Value::Tuple(all(terms)?),
            Self::Map(entries) => {
                let entry = |(key, value): &(Self, Self)| Ok((owned(key)?, owned(value)?));
                Value::Map(entries.iter().map(entry).collect::<Result<_>>()?)
            }
            Self::Cast(term, target) => term.evaluate_as(target, inputs)?.into_owned(),
            Self::Call(function, argument) => function.call(&*argument.evaluate(inputs)?)?,
            Self::Now => Value::Timestamp(inputs.now.0),
            Self::RandomUuid => Value::Uuid(uuid::Uuid::new_v4()),
            other => owned(other)?,
        })
    }

    /// The value, as `target` holds it.
    #[inline]
    pub fn evaluate_as<'a>(
        &'a self,
        target: &ColumnType,
        inputs: &Inputs<'a>,
    ) -> Result<Cow<'a, Value>> {
        match self.evaluate(inputs)? {
            Cow::Borrowed(value) => value.coerce(target),
            Cow::Owned(value) => Ok(Cow::Owned(value.coerce(target)?.into_owned())),
        }
    }

    /// The same as a constant, if it always has one value.
    pub fn folded(self) -> Result<Self> {
        let is_constant = |term: &Self| matches!(term, Self::Constant(_));
        let folds = match &self {
            Self::List(terms) | Self::Tuple(terms) => terms.iter().all(is_constant),
            Self::Map(entries) => {
                entries.iter().all(|(key, value)| is_constant(key) && is_constant(value))
            }
            Self::Call(function, argument) => {
                *function != Builtin::NewTimeUuid && is_constant(argument)
            }
            _ => false,
        };
        Ok(if folds {
            Self::Constant(self.compute(&Inputs::new(&[], ServerTime(0)))?)
        } else {
            self
        })
    }
}
