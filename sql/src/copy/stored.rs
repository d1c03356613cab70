//! Arrow arrays as a [`ColumnLoad`] takes them. [`Value::exactly`] says what each value becomes;
//! the common types get there a whole array at a time, mostly without a copy.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::{CastOptions, cast_with_options, max, min, take};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Float32Type, Float64Type, Int64Type, TimeUnit,
};
use barrow_engine::{Column, ColumnLoad, ColumnType, Datum, ScalarType};

use crate::error::{Error, Result, code};
use crate::value::Value;
use crate::write;

pub(super) fn of_array(array: &ArrayRef, target: &ColumnType) -> Result<ArrayRef> {
    match target.scalar().and_then(|target| at_once(array, target)) {
        Some(stored) => Ok(stored),
        None => of_values(target, array.len(), |row| Value::exactly(array, row, target)),
    }
}

/// The values have the type already.
pub(super) fn of_values(
    target: &ColumnType,
    rows: usize,
    value_at: impl Fn(usize) -> Result<Value>,
) -> Result<ArrayRef> {
    let mut builder = ColumnLoad::builder(target);
    for row in 0..rows {
        let push = |datum: Datum| builder.push(Some(datum).filter(|datum| *datum != Datum::Empty));
        value_at(row)?.with_datum(target, push)?;
    }
    Ok(builder.finish()?)
}

/// Takes an array as stored.
pub(super) fn check_constraints(
    array: &dyn Array,
    column: &Column,
    skip_nulls: bool,
) -> Result<()> {
    let refuses_nulls = column.is_key() || column.not_null && !skip_nulls;
    let has_long_text =
        column.chars_max.zip(array.as_binary_view_opt()).is_some_and(|(max, texts)| {
            let chars = |text| str::from_utf8(text).map_or(0, |text| text.chars().count());
            texts
                .iter()
                .flatten()
                .any(|text| text.len() > max as usize && chars(text) > max as usize)
        });
    if has_long_text || refuses_nulls && array.null_count() > 0 {
        let error = Error::new(code::DATA_EXCEPTION, "a value is NULL or too long");
        return Err(write::in_column(error, column));
    }
    Ok(())
}

fn cast(array: &dyn Array, target: &DataType) -> Option<ArrayRef> {
    cast_with_options(array, target, &CastOptions { safe: false, ..CastOptions::default() }).ok()
}

/// Nothing if there is no quick way, or if some value may not fit.
fn at_once(array: &ArrayRef, target: ScalarType) -> Option<ArrayRef> {
    use DataType::{Binary, BinaryView, LargeBinary, LargeUtf8, Utf8, Utf8View};
    let is_integer = |target: ScalarType| target.arrow().is_integer();
    match (array.data_type(), target) {
        (DataType::Dictionary(..), _) => {
            // A cast to views would lose the nulls among the dictionary's values.
            let dictionary = array.as_any_dictionary();
            at_once(&take(dictionary.values(), dictionary.keys(), None).ok()?, target)
        }
        (DataType::Boolean, ScalarType::Boolean) => cast(array, &DataType::Int8),
        (source, _) if source.is_integer() && is_integer(target) => cast(array, &target.arrow()),
        (DataType::Float32, ScalarType::Real) => Some(with_one_nan::<Float32Type>(array, f32::NAN)),
        (DataType::Float32 | DataType::Float64, ScalarType::Double) => {
            Some(with_one_nan::<Float64Type>(&cast(array, &DataType::Float64)?, f64::NAN))
        }
        (DataType::Timestamp(unit, _), ScalarType::Timestamp) => {
            let micros = micros(cast(array, &DataType::Int64)?.as_primitive(), *unit)?;
            within_range(micros, Value::Timestamp, target)
        }
        (DataType::Date32, ScalarType::Date) => {
            let days = cast(array, &DataType::Int64)?.as_primitive().clone();
            within_range(days, |days| Value::Date(days as i32), target).map(|_| array.clone())
        }
        (Binary | LargeBinary | BinaryView, ScalarType::Blob)
        | (DataType::FixedSizeBinary(16), ScalarType::Uuid) => cast(array, &BinaryView),
        (Utf8 | LargeUtf8 | Utf8View, ScalarType::Text | ScalarType::Ascii) => {
            let texts = cast(array, &Utf8View)?;
            let is_ascii = match array.data_type() {
                Utf8 => array.as_string::<i32>().is_ascii(),
                LargeUtf8 => array.as_string::<i64>().is_ascii(),
                _ => texts.as_string_view().is_ascii(),
            };
            // Nothing has checked an array that came from another language.
            let texts = texts.as_string_view().clone().to_binary_view();
            let is_utf8 = || texts.iter().flatten().all(|text| str::from_utf8(text).is_ok());
            (is_ascii || target == ScalarType::Text && is_utf8()).then(|| Arc::new(texts) as _)
        }
        _ => None,
    }
}

/// As [`Value::with_datum`] stores them.
fn with_one_nan<T: ArrowPrimitiveType>(array: &ArrayRef, nan: T::Native) -> ArrayRef {
    let (floats, is_nan) =
        (array.as_primitive::<T>(), |it: T::Native| it.partial_cmp(&it).is_none());
    match floats.values().iter().fold(false, |any, float| any | is_nan(*float)) {
        true => Arc::new(floats.unary::<_, T>(|float| if is_nan(float) { nan } else { float })),
        false => array.clone(),
    }
}

fn micros(counts: &Int64Array, unit: TimeUnit) -> Option<Int64Array> {
    let convert = |convert: &dyn Fn(i64) -> Option<i64>| {
        counts.try_unary::<_, Int64Type, _>(|count| convert(count).ok_or(())).ok()
    };
    match unit {
        TimeUnit::Second => convert(&|seconds| seconds.checked_mul(1_000_000)),
        TimeUnit::Millisecond => convert(&|millis| millis.checked_mul(1000)),
        TimeUnit::Microsecond => Some(counts.clone()),
        TimeUnit::Nanosecond => convert(&|nanos| (nanos % 1000 == 0).then_some(nanos / 1000)),
    }
}

fn within_range(
    words: Int64Array,
    value: fn(i64) -> Value,
    target: ScalarType,
) -> Option<ArrayRef> {
    let mut extremes = [min(&words), max(&words)].into_iter().flatten();
    extremes.all(|word| value(word).fits(target)).then(|| Arc::new(words) as _)
}
