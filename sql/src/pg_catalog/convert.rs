//! Which types convert to which, and how.

use postgres_types::Type;
use rust_decimal::RoundingStrategy;
use rust_decimal::prelude::ToPrimitive;

use super::datum::Datum;
use super::objects::Objects;
use super::types::{self, Family, element_of, family, is_reference, is_vector};
use crate::error::{Error, Result, code};
use crate::postgres;
use crate::value::Value;

/// Numeric types, each of which gives way to those after it.
static NUMERIC_RANKS: [Type; 7] =
    [Type::INT2, Type::INT4, Type::INT8, Type::OID, Type::NUMERIC, Type::FLOAT4, Type::FLOAT8];

/// The type in which values of two types meet.
pub(super) fn common_type(left: &Type, right: &Type) -> Option<Type> {
    let rank = |of: &Type| NUMERIC_RANKS.iter().position(|known| known == of);
    Some(match (family(left), family(right)) {
        _ if left == right => left.clone(),
        (_, Family::Unknown) => left.clone(),
        (Family::Unknown, _) => right.clone(),
        (Family::Text, Family::Text) => Type::TEXT,
        (Family::Array, Family::Array) => {
            types::array_of(&common_type(element_of(left)?, element_of(right)?)?)?
        }
        (Family::Integer, Family::Integer) if is_reference(left) || is_reference(right) => {
            Type::OID
        }
        _ => NUMERIC_RANKS[rank(left)?.max(rank(right)?)].clone(),
    })
}

/// Whether an argument converts without a cast.
pub(super) fn is_implicit(from: &Type, to: &Type) -> bool {
    match (family(from), family(to)) {
        (Family::Array, Family::Array) => {
            element_of(from).zip(element_of(to)).is_some_and(|(from, to)| is_implicit(from, to))
        }
        (Family::Record | Family::Other, _) => from == to,
        (Family::Unknown, _) | (Family::Integer, Family::Number) => true,
        (Family::Text, _) if is_reference(to) => true,
        (from, to) => from == to,
    }
}

pub(super) fn is_castable(from: &Type, to: &Type) -> bool {
    match (family(from), family(to)) {
        (Family::Array, Family::Array) => {
            element_of(from).zip(element_of(to)).is_some_and(|(from, to)| is_castable(from, to))
        }
        (_, Family::Text) | (Family::Text, _) => true,
        (Family::Number | Family::Bool, Family::Integer) | (Family::Integer, Family::Bool) => true,
        _ => is_implicit(from, to),
    }
}

pub(super) fn in_range(value: Option<i64>, of: &Type) -> Result<Datum> {
    let fits = |value: &i64| match *of {
        Type::INT2 => i16::try_from(*value).is_ok(),
        Type::INT4 => i32::try_from(*value).is_ok(),
        Type::INT8 => true,
        _ => u32::try_from(*value).is_ok(),
    };
    let error = || Error::new(code::OUT_OF_RANGE, format!("{} out of range", types::name_of(of)));
    value.filter(fits).map(Datum::Int).ok_or_else(error)
}

/// Reads the text of a value that names no object.
pub(super) fn parse(text: &str, of: &Type) -> Result<Datum> {
    match Value::parse(text, &postgres::holding(of))? {
        Value::Int(value) => in_range(Some(value), of),
        value => Datum::from_value(&value),
    }
}

impl Objects {
    /// As a result shows it.
    pub fn text_of(&self, datum: &Datum, of: &Type) -> String {
        let each = |element| datum.items().iter().map(move |item| self.text_of(item, element));
        match (datum, element_of(of)) {
            (Datum::Int(_), _) if is_reference(of) => self.name_of(datum.oid(), of),
            (_, Some(element)) if is_vector(of) => each(element).collect::<Vec<_>>().join(" "),
            (_, Some(element)) if is_reference(element) => {
                Value::List(each(element).map(Value::Text).collect()).to_string()
            }
            (Datum::Array(fields, _), None) => {
                let texts: Vec<_> =
                    fields.iter().map(|field| field.to_value().to_string()).collect();
                format!("({})", texts.join(","))
            }
            _ => datum.to_value().to_string(),
        }
    }

    pub fn convert(&self, datum: Datum, from: &Type, to: &Type) -> Result<Datum> {
        Ok(match (&datum, family(to)) {
            (Datum::Null, _) => datum,
            (Datum::Text(text), _) if *to == Type::CHAR => {
                text[..text.ceil_char_boundary(1)].into()
            }
            (Datum::Text(_), Family::Text) => datum,
            (Datum::Bool(value), Family::Text) => value.to_string().into(),
            (_, Family::Text) => self.convert(self.text_of(&datum, from).into(), from, to)?,
            (Datum::Text(text), _) if is_reference(to) => self.oid_of(text, to)?.into(),
            (Datum::Text(text), _) if is_vector(to) => {
                self.convert(Datum::vector(text.split_whitespace()), &Type::TEXT_ARRAY, to)?
            }
            (Datum::Text(text), Family::Array) => {
                let texts = Value::parse_elements(text, &postgres::holding(&Type::TEXT_ARRAY))?;
                self.convert(Datum::from_value(&texts)?, &Type::TEXT_ARRAY, to)?
            }
            (Datum::Text(text), _) => parse(text, to)?,
            (Datum::Array(items, first), _) if let Some(to) = element_of(to) => {
                let from = element_of(from).unwrap_or(from);
                let items = items.iter().map(|item| self.convert(item.clone(), from, to));
                Datum::Array(items.collect::<Result<_>>()?, *first)
            }
            (Datum::Int(value), Family::Integer) => in_range(Some(*value), to)?,
            (Datum::Int(value), Family::Number) => Datum::Number((*value).into()),
            (Datum::Int(value), Family::Bool) => Datum::Bool(*value != 0),
            (Datum::Bool(value), Family::Integer) => Datum::Int((*value).into()),
            (Datum::Number(value), Family::Integer) => {
                let ties = match *from {
                    Type::NUMERIC => RoundingStrategy::MidpointAwayFromZero,
                    _ => RoundingStrategy::MidpointNearestEven,
                };
                in_range(value.round_dp_with_strategy(0, ties).to_i64(), to)?
            }
            _ => datum,
        })
    }

    /// As the column of a result holds it.
    pub fn for_result(&self, datum: &Datum, of: &Type) -> Result<Datum> {
        match if is_vector(of) { Type::TEXT } else { types::sent_as(of) } {
            same if same == *of => Ok(datum.clone()),
            other => self.convert(datum.clone(), of, &other),
        }
    }
}
