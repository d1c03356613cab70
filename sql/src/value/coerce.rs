//! Giving a value the type of the column that it is written to or compared with.

use std::borrow::Cow;

use barrow_engine::{ColumnType, ScalarType};
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use super::{MICROS_PER_DAY, Value, parse, timeuuid};
use crate::error::{Error, Result, code};
use crate::restriction::Comparison;

/// The years 1 to 9999, as days since 1970.
const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

pub(super) fn integer_limits(scalar_type: ScalarType) -> Option<(i64, i64)> {
    Some(match scalar_type {
        ScalarType::TinyInt => (i8::MIN.into(), i8::MAX.into()),
        ScalarType::SmallInt => (i16::MIN.into(), i16::MAX.into()),
        ScalarType::Int => (i32::MIN.into(), i32::MAX.into()),
        ScalarType::BigInt | ScalarType::Counter => (i64::MIN, i64::MAX),
        _ => return None,
    })
}

pub(super) fn out_of_range(value: impl std::fmt::Display, scalar_type: ScalarType) -> Error {
    Error::new(code::OUT_OF_RANGE, format!("{value} is out of range for type {scalar_type}"))
}

impl Value {
    /// The value as `target` holds it. Text is parsed; digits are never dropped, except by floats.
    #[inline]
    pub(crate) fn coerce(&self, target: &ColumnType) -> Result<Cow<'_, Self>> {
        match *target {
            ColumnType::Scalar(scalar_type) if self.fits(scalar_type) => Ok(Cow::Borrowed(self)),
            ColumnType::Scalar(scalar_type) => self.convert_scalar(scalar_type).map(Cow::Owned),
            _ => self.convert_nested(target, false).map(Cow::Owned),
        }
    }

    #[inline]
    pub(crate) fn fits(&self, target: ScalarType) -> bool {
        match (self, target) {
            (Self::Int(value), _) => {
                integer_limits(target).is_some_and(|(min, max)| (min..=max).contains(value))
            }
            (Self::Timestamp(micros), ScalarType::Timestamp) => {
                DAYS.contains(&micros.div_euclid(MICROS_PER_DAY))
            }
            (Self::Date(days), ScalarType::Date) => DAYS.contains(&(*days).into()),
            (Self::Time(nanos), ScalarType::Time) => (0..MICROS_PER_DAY * 1000).contains(nanos),
            (Self::Text(text), ScalarType::Ascii) => text.is_ascii(),
            (Self::Uuid(uuid), ScalarType::TimeUuid) => uuid.get_version_num() == 1,
            (Self::Null | Self::Unset, _)
            | (Self::Inet(_), ScalarType::Inet)
            | (Self::Interval { .. }, ScalarType::Duration)
            | (Self::Boolean(_), ScalarType::Boolean)
            | (Self::Real(_), ScalarType::Real)
            | (Self::Double(_), ScalarType::Double)
            | (Self::Decimal(_), ScalarType::Decimal)
            | (Self::Text(_), ScalarType::Text)
            | (Self::Blob(_), ScalarType::Blob)
            | (Self::Uuid(_), ScalarType::Uuid) => true,
            _ => false,
        }
    }

    pub(super) fn convert_scalar(&self, target: ScalarType) -> Result<Self> {
        let converted = match (self, target) {
            // CQL also takes their integer forms in quotes. Eight digits are a date, as in PostgreSQL.
            (Self::Text(text), ScalarType::Timestamp | ScalarType::Date | ScalarType::Time)
                if let Ok(number) = text.parse()
                    && (text.len() != 8 || target == ScalarType::Time) =>
            {
                return Self::Int(number).convert_scalar(target);
            }
            (Self::Text(text), _) => return parse::parse_scalar(text, target),
            (Self::Int(millis), ScalarType::Timestamp) => {
                millis.checked_mul(1000).map(Self::Timestamp)
            }
            (Self::Int(days), ScalarType::Date) => {
                i32::try_from(days.saturating_add(i32::MIN.into())).ok().map(Self::Date)
            }
            // So `now()` gives a timeuuid wherever one is wanted.
            (Self::Timestamp(micros), ScalarType::TimeUuid) => {
                timeuuid::unique_at(*micros).map(Self::Uuid)
            }
            (Self::Decimal(decimal), ScalarType::Varint) if decimal.is_integer() => {
                return Ok(Self::Decimal(decimal.trunc()));
            }
            (Self::Decimal(_), ScalarType::Varint) => return Err(self.mismatch(&target.into())),
            (Self::Int(nanos), ScalarType::Time) => Some(Self::Time(*nanos)),
            (Self::Date(days), ScalarType::Timestamp) => {
                i64::from(*days).checked_mul(MICROS_PER_DAY).map(Self::Timestamp)
            }
            (Self::Timestamp(micros), ScalarType::Date) if micros % MICROS_PER_DAY == 0 => {
                Some(Self::Date((micros / MICROS_PER_DAY) as i32))
            }
            (Self::Timestamp(_), ScalarType::Timestamp)
            | (Self::Date(_), ScalarType::Date)
            | (Self::Time(_), ScalarType::Time) => None,
            (Self::Int(value), ScalarType::Double) => Some(Self::Double(*value as f64)),
            (Self::Real(value), ScalarType::Double) => Some(Self::Double((*value).into())),
            (Self::Decimal(decimal), ScalarType::Numeric { precision, scale }) => {
                return fit_numeric(*decimal, precision, scale).map(Self::Decimal).ok_or_else(
                    || {
                        let message = format!("{decimal} has more digits than {target} holds");
                        Error::new(code::OUT_OF_RANGE, message)
                            .with_hint("Barrow never rounds; use round().")
                    },
                );
            }
            (
                _,
                ScalarType::Real
                | ScalarType::Double
                | ScalarType::Decimal
                | ScalarType::Numeric { .. }
                | ScalarType::Varint,
            ) if self.is_number() => {
                return parse::parse_scalar(&self.to_string(), target);
            }
            _ if self.is_number() && integer_limits(target).is_some() => match self.floor() {
                (floor, true) => i64::try_from(floor).ok().map(Self::Int),
                (floor, false) if i64::try_from(floor).is_ok() => {
                    return Err(self.mismatch(&target.into()));
                }
                _ => None,
            },
            _ => return Err(self.mismatch(&target.into())),
        };
        converted.filter(|value| value.fits(target)).ok_or_else(|| out_of_range(self, target))
    }

    pub(super) fn mismatch(&self, target: &ColumnType) -> Error {
        let quote = if matches!(self, Self::Text(_)) { "'" } else { "" };
        Error::new(
            code::TYPE_MISMATCH,
            format!("{quote}{self}{quote} is not a value of type {target}"),
        )
    }

    pub(crate) fn is_number(&self) -> bool {
        matches!(self, Self::Int(_) | Self::Real(_) | Self::Double(_) | Self::Decimal(_))
    }

    /// The greatest integer at or below a number, and whether that is the number itself.
    fn floor(&self) -> (i128, bool) {
        // PostgreSQL sorts NaN above every number.
        let of_float = |value: f64| {
            if value.is_nan() {
                (i128::MAX, false)
            } else {
                (value.floor() as i128, value.fract() == 0.0)
            }
        };
        match self {
            Self::Int(value) => ((*value).into(), true),
            Self::Real(value) => of_float((*value).into()),
            Self::Double(value) => of_float(*value),
            Self::Decimal(value) => {
                (value.floor().to_i128().unwrap_or_default(), value.is_integer())
            }
            _ => (0, false),
        }
    }

    /// Restates `column <comparison> self` with a value of the column's type, so that `c < 1.5`
    /// on integers becomes `c <= 1`.
    #[inline]
    pub(crate) fn compared_with(
        &self,
        column_type: &ColumnType,
        comparison: Comparison,
    ) -> Result<(Comparison, Cow<'_, Self>)> {
        let Some(column) = column_type.scalar().map(ScalarType::representation) else {
            return Ok((comparison, Cow::Owned(self.convert_nested(column_type, true)?)));
        };
        use Comparison::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual};
        if self.fits(column) {
            return Ok((comparison, Cow::Borrowed(self)));
        }
        let (min, max, (floor, is_exact)) = match (self, column, integer_limits(column)) {
            (_, _, Some((min, max))) if self.is_number() => (min, max, self.floor()),
            (Self::Timestamp(micros), ScalarType::Date, _) => (
                *DAYS.start(),
                *DAYS.end(),
                (micros.div_euclid(MICROS_PER_DAY).into(), micros % MICROS_PER_DAY == 0),
            ),
            (_, ScalarType::Numeric { .. }, _) => {
                return Ok((comparison, self.coerce(&ScalarType::Decimal.into())?));
            }
            _ => return Ok((comparison, self.coerce(&column.into())?)),
        };
        let (never, always) = ((Greater, max), (LessOrEqual, max));
        let (comparison, value) = match (
            comparison,
            i64::try_from(floor).ok().filter(|floor| (min..=max).contains(floor)),
        ) {
            (_, Some(floor)) if is_exact => (comparison, floor),
            (Equal, _) => never,
            (Less | LessOrEqual, Some(floor)) => (LessOrEqual, floor),
            (Greater | GreaterOrEqual, Some(floor)) => (Greater, floor),
            (Less | LessOrEqual, None) => {
                if floor > 0 {
                    always
                } else {
                    never
                }
            }
            (Greater | GreaterOrEqual, None) => {
                if floor > 0 {
                    never
                } else {
                    always
                }
            }
        };
        Ok((
            comparison,
            Cow::Owned(if column == ScalarType::Date {
                Self::Date(value as i32)
            } else {
                Self::Int(value)
            }),
        ))
    }
}

fn fit_numeric(decimal: Decimal, precision: u8, scale: u8) -> Option<Decimal> {
    let mut scaled = decimal;
    scaled.rescale(scale.into());
    let fits = scaled == decimal
        && scaled.scale() == u32::from(scale)
        && scaled.mantissa().abs() < 10i128.pow(precision.into());
    fits.then_some(scaled)
}
