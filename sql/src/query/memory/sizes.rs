//! How large a function's result will be, told from its arguments before it runs.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Int64Type, IntervalMonthDayNanoType, TimeUnit};

pub(super) const CONCATENATION: &str = "||";
const NANOS_PER_DAY: f64 = 86_400e9;

/// The arguments for one row. A column of one value serves every row.
#[derive(Clone, Copy)]
pub(super) struct Row<'a>(pub &'a [ArrayRef], pub usize);

/// Says how many bytes, roughly, the result for one row takes.
pub(super) type Estimate = fn(Row) -> f64;

/// Nothing for a function whose result is never much larger than one of its arguments.
pub(super) fn estimate_for(function: &str) -> Option<Estimate> {
    Some(match function {
        CONCATENATION | "concat" | "overlay" | "array_concat" | "array_append"
        | "array_prepend" | "array_union" | "flatten" => |row| row.all_bytes(),
        "concat_ws" => |row| row.all_bytes() + row.bytes(0) * row.0.len() as f64,
        "encode" => |row| 2.0 * row.bytes(0),
        "repeat" => |row| row.bytes(0) * row.number(1),
        "array_repeat" => |row| row.bytes(0).max(4.0) * row.number(1),
        "lpad" | "rpad" => |row| row.number(1) * if row.text(2).is_ascii() { 1.0 } else { 4.0 },
        "replace" => |row| {
            let (growth, text) = (row.bytes(2) - row.bytes(1), row.text(0));
            let matches = if growth > 0.0 { text.matches(row.text(1)).count() } else { 0 };
            row.bytes(0) + growth * matches as f64
        },
        "regexp_replace" => |row| {
            let matches = if row.text(3).contains('g') { row.bytes(0) + 1.0 } else { 1.0 };
            let groups = row.text(2).matches(['\\', '$']).count() as f64;
            row.bytes(0) * (1.0 + groups) + matches * row.bytes(2)
        },
        "array_to_string" => |row| row.bytes(0) + row.length(0) * (row.bytes(1) + row.bytes(2)),
        "array_replace_n" | "array_replace_all" => {
            |row| row.bytes(0) + row.length(0) * row.bytes(2)
        }
        "array_resize" => |row| row.bytes(0) + row.number(1) * row.bytes(2).max(8.0),
        "range" | "generate_series" => |row| {
            let step = if row.0.len() > 2 { row.number(2) } else { 1.0 };
            let span = if row.0.len() > 1 { row.number(1) - row.number(0) } else { row.number(0) };
            if step == 0.0 { 0.0 } else { 8.0 * span / step }
        },
        _ => return None,
    })
}

/// What the values take when written out, however much of it they share now.
pub(super) fn bytes_of(array: &dyn Array) -> usize {
    match array.data_type() {
        DataType::Utf8View => array.as_string_view().lengths().map(|len| 16 + len as usize).sum(),
        DataType::BinaryView => array.as_binary_view().lengths().map(|len| 16 + len as usize).sum(),
        DataType::List(_) => {
            let (lists, offsets) = (array.as_list::<i32>(), array.as_list::<i32>().offsets());
            let (start, end) = (offsets[0] as usize, offsets[lists.len()] as usize);
            4 * lists.len() + bytes_of(&lists.values().slice(start, end - start))
        }
        _ => array.to_data().get_slice_memory_size().unwrap_or(0),
    }
}

impl<'a> Row<'a> {
    /// The column and the place in it, unless the argument is missing or null.
    fn argument(self, index: usize) -> Option<(&'a ArrayRef, usize)> {
        let column = self.0.get(index)?;
        let row = self.1.min(column.len() - 1);
        column.is_valid(row).then_some((column, row))
    }

    fn text(self, index: usize) -> &'a str {
        let Some((column, row)) = self.argument(index) else { return "" };
        match column.data_type() {
            DataType::Utf8View => column.as_string_view().value(row),
            DataType::Utf8 => column.as_string::<i32>().value(row),
            DataType::LargeUtf8 => column.as_string::<i64>().value(row),
            _ => "",
        }
    }

    /// Dates, times and intervals count in nanoseconds.
    fn number(self, index: usize) -> f64 {
        let Some((column, row)) = self.argument(index) else { return 0.0 };
        if let Some(numbers) = column.as_primitive_opt::<Int64Type>() {
            numbers.value(row) as f64
        } else if let Some(dates) = column.as_primitive_opt::<Date32Type>() {
            f64::from(dates.value(row)) * NANOS_PER_DAY
        } else if let DataType::Timestamp(unit, _) = column.data_type() {
            let nanos_per_tick = match unit {
                TimeUnit::Second => 1e9,
                TimeUnit::Millisecond => 1e6,
                TimeUnit::Microsecond => 1e3,
                TimeUnit::Nanosecond => 1.0,
            };
            let ticks = cast(&column.slice(row, 1), &DataType::Int64);
            ticks.map_or(0.0, |ticks| Row(&[ticks], 0).number(0)) * nanos_per_tick
        } else if let Some(intervals) = column.as_primitive_opt::<IntervalMonthDayNanoType>() {
            let interval = intervals.value(row);
            let days = f64::from(interval.months) * 30.0 + f64::from(interval.days);
            days * NANOS_PER_DAY + interval.nanoseconds as f64
        } else {
            0.0
        }
    }

    fn length(self, index: usize) -> f64 {
        let Some((column, row)) = self.argument(index) else { return 0.0 };
        column.as_list_opt::<i32>().map_or(0, |lists| lists.value_length(row)).into()
    }

    fn bytes(self, index: usize) -> f64 {
        let Some((column, row)) = self.argument(index) else { return 0.0 };
        (match column.data_type() {
            text if text.is_string() => self.text(index).len(),
            other => other.primitive_width().unwrap_or_else(|| bytes_of(&column.slice(row, 1))),
        }) as f64
    }

    fn all_bytes(self) -> f64 {
        (0..self.0.len()).map(|index| self.bytes(index)).sum()
    }
}
