//! A `decimal` takes 256 bits in Arrow, which Polars cannot read and DuckDB reads as a double. So
//! on its way out a column gets 128 bits, if those hold all its values exactly.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, DecimalType, i256};

const DIGITS_MAX: i8 = Decimal128Type::MAX_PRECISION as i8;
/// Preferred to the least that would do, so that most exports of one column have one type.
const USUAL_SCALE: i8 = 18;

/// How many the values seen so far need, before the point and after it.
#[derive(Clone, Copy, Default)]
pub struct Digits {
    whole: i8,
    places: i8,
}

/// Nothing if it is more than 256 bits hold.
fn power_of_ten(exponent: i8) -> Option<i256> {
    i256::from_i128(10).checked_pow(exponent.try_into().ok()?)
}

impl Digits {
    /// Any array but one of 256-bit decimals needs none.
    pub fn with(mut self, array: &dyn Array) -> Self {
        let &DataType::Decimal256(_, scale @ 0..) = array.data_type() else { return self };
        let bounds = |it: Self| (power_of_ten(scale + it.whole), power_of_ten(scale - it.places));
        let (mut limit, mut unit) = bounds(self);
        for value in array.as_primitive::<Decimal256Type>().iter().flatten() {
            while limit.is_some_and(|limit| value.wrapping_abs() >= limit) {
                self.whole += 1;
                (limit, unit) = bounds(self);
            }
            while unit.is_some_and(|unit| value.wrapping_rem(unit) != i256::ZERO) {
                self.places += 1;
                (limit, unit) = bounds(self);
            }
        }
        self
    }

    /// `own` is the type of the arrays.
    pub fn narrowest(self, own: &DataType) -> DataType {
        match *own {
            DataType::Decimal256(_, scale @ 0..) if self.whole + self.places <= DIGITS_MAX => {
                let scale = scale.min(USUAL_SCALE).clamp(self.places, DIGITS_MAX - self.whole);
                DataType::Decimal128(DIGITS_MAX as u8, scale)
            }
            _ => own.clone(),
        }
    }
}

/// To a type that [`Digits::narrowest`] gave. Nothing if that would change a value.
pub fn narrow_decimals(array: &ArrayRef, target: &DataType) -> Option<ArrayRef> {
    let (&DataType::Decimal256(_, own_scale), &DataType::Decimal128(digits, scale)) =
        (array.data_type(), target)
    else {
        return Some(array.clone());
    };
    let unit = power_of_ten(own_scale - scale)?;
    let narrow = |wide: i256| {
        let narrow = wide.wrapping_div(unit);
        (narrow.to_i128())
            .filter(|&it| Decimal128Type::is_valid_decimal_precision(it, digits))
            .filter(|_| narrow.wrapping_mul(unit) == wide)
            .ok_or(())
    };
    let narrowed = array.as_primitive::<Decimal256Type>().try_unary::<_, Decimal128Type, _>(narrow);
    Some(Arc::new(narrowed.ok()?.with_data_type(target.clone())))
}
