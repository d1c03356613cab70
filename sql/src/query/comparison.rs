//! A column of words compared with a constant, which is most of what scans filter by. DataFusion's
//! kernels do the same, but one value at a time.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::ArrowNativeType;
use barrow_engine::vectorized;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};

use super::literals::comparison_of;
use crate::restriction::Comparison;

const INLINE_BYTES_MAX: usize = 12;

/// The rows of which `expr` is true, if it is such a comparison.
pub(super) fn select(expr: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Option<BooleanArray> {
    let binary = expr.downcast_ref::<BinaryExpr>()?;
    let comparison = comparison_of(*binary.op())?;
    let column = batch.column(binary.left().downcast_ref::<Column>()?.index());
    let constant = binary.right().downcast_ref::<Literal>()?.value();
    (constant.data_type() == *column.data_type()).then_some(())?;
    let holds = match constant {
        ScalarValue::Int32(Some(word)) | ScalarValue::Date32(Some(word)) => {
            compare(&words(column), comparison, *word)
        }
        ScalarValue::Int64(Some(word)) | ScalarValue::TimestampMicrosecond(Some(word), _) => {
            compare(&words(column), comparison, *word)
        }
        ScalarValue::Float64(Some(word)) if !word.is_nan() => {
            compare(&words(column), comparison, *word)
        }
        // A short text is wholly in its view, with its length.
        ScalarValue::Utf8View(Some(text))
            if comparison == Comparison::Equal && text.len() <= INLINE_BYTES_MAX =>
        {
            let wanted = arrow::array::make_view(text.as_bytes(), 0, 0);
            bits(column.as_string_view().views(), |view| view == wanted)
        }
        _ => return None,
    };
    Some(column.nulls().map_or_else(|| holds.clone(), |nulls| nulls.inner() & &holds).into())
}

fn words<T: ArrowNativeType>(column: &dyn Array) -> ScalarBuffer<T> {
    let data = column.to_data();

    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

fn compare<T: Copy + PartialOrd>(
    values: &[T],
    comparison: Comparison,
    constant: T,
) -> BooleanBuffer {
    match comparison {
        Comparison::Equal => bits(values, |value| value == constant),
        Comparison::Less => bits(values, |value| value < constant),
        Comparison::LessOrEqual => bits(values, |value| value <= constant),
        // So that a NaN is above every number.
        Comparison::Greater => !&bits(values, |value| value <= constant),
        Comparison::GreaterOrEqual => !&bits(values, |value| value < constant),
    }
}

fn bits<T: Copy>(values: &[T], holds: impl Fn(T) -> bool) -> BooleanBuffer {
    let (groups, rest) = values.as_chunks::<64>();
    let mut words = vec![0u64; groups.len() + 1];
    vectorized(
        #[inline(always)]
        || {
            for (word, group) in words.iter_mut().zip(groups) {
                *word = (0..64).fold(0, |word, bit| word | u64::from(holds(group[bit])) << bit);
            }
        },
    );
    words[groups.len()] = rest.iter().rfold(0, |word, value| word << 1 | u64::from(holds(*value)));
    BooleanBuffer::new(words.into(), 0, values.len())
}
