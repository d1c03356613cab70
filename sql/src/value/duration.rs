//! Durations as CQL, ISO 8601 and PostgreSQL write them.

use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use arrow::datatypes::IntervalMonthDayNano;

const MONTHS: usize = 0;
const DAYS: usize = 1;
const NANOS: usize = 2;
const SECOND: i64 = 1_000_000_000;

/// A unit's name, which of the three parts it adds to, and how much.
type Unit = (&'static str, usize, i64);

/// From the longest to the shortest.
const CQL_UNITS: [Unit; 11] = [
    ("y", MONTHS, 12),
    ("mo", MONTHS, 1),
    ("w", DAYS, 7),
    ("d", DAYS, 1),
    ("h", NANOS, 3600 * SECOND),
    ("m", NANOS, 60 * SECOND),
    ("s", NANOS, SECOND),
    ("ms", NANOS, 1_000_000),
    ("us", NANOS, 1000),
    ("µs", NANOS, 1000),
    ("ns", NANOS, 1),
];
const ISO_DATE_UNITS: [Unit; 4] = [CQL_UNITS[0], ("m", MONTHS, 1), CQL_UNITS[2], CQL_UNITS[3]];

/// Adds numbers that are each followed by one of `units`, in their order.
fn add_units(mut text: &str, units: &[Unit], parts: &mut [i64; 3]) -> Option<()> {
    let mut units = units.iter();
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(char::is_alphabetic)?);
        let name;
        (name, text) = rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
        let (_, part, size) = units.find(|(unit, ..)| unit.eq_ignore_ascii_case(name))?;
        let amount = number.parse::<rust_decimal::Decimal>().ok()?.checked_mul((*size).into())?;
        parts[*part] = parts[*part]
            .checked_add(Some(amount).filter(|amount| amount.is_integer())?.try_into().ok()?)?;
    }
    Some(())
}

/// `1h30m`, `P1DT2H` or `P0001-02-03T04:05:06`, with any sign before it.
pub(crate) fn parse_cql(text: &str) -> Option<IntervalMonthDayNano> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let mut parts = [0; 3];
    match text.strip_prefix('P').map(|iso| iso.split_once('T').unwrap_or((iso, ""))) {
        None => add_units(Some(text).filter(|text| !text.is_empty())?, &CQL_UNITS, &mut parts)?,
        Some(("", "")) => return None,
        Some((date, time)) if time.contains(':') => {
            let numbers =
                date.split('-').chain(time.split(':')).zip(["y", "mo", "d", "h", "m", "s"]);
            let units: String = numbers.flat_map(|(number, unit)| [number, unit]).collect();
            add_units(&units, &CQL_UNITS, &mut parts)?
        }
        Some((date, time)) => {
            add_units(date, &ISO_DATE_UNITS, &mut parts)?;
            add_units(time, &CQL_UNITS[4..7], &mut parts)?
        }
    }
    let [months, days, nanos] = parts.map(|part| part.saturating_mul(sign));
    Some(IntervalMonthDayNano::new(months.try_into().ok()?, days.try_into().ok()?, nanos))
}

/// Also `1 day 02:03:04` and the like.
pub(super) fn parse(text: &str) -> Option<IntervalMonthDayNano> {
    parse_cql(text).or_else(|| {
        let (words, clock) = text.rsplit_once(' ').unwrap_or(("", text));
        if !clock.contains(':') {
            return parse_interval_month_day_nano(text).ok();
        }
        let numbers = clock.trim_start_matches('+').split(':').zip(["h", "m", "s", "?"]);
        let time =
            parse_cql(&numbers.flat_map(|(number, unit)| [number, unit]).collect::<String>())?;
        if words.is_empty() {
            Some(time)
        } else {
            parse_interval_month_day_nano(words).ok()?.checked_add(time)
        }
    })
}

/// Nothing if the parts differ in sign, which CQL cannot write.
pub(super) fn cql_text(months: i32, days: i32, nanos: i64) -> Option<String> {
    let parts = [months.into(), days.into(), nanos];
    let is_negative = parts.iter().any(|part| *part < 0);
    if is_negative && parts.iter().any(|part| *part > 0) {
        return None;
    }
    let (mut parts, mut text) = (parts.map(i64::unsigned_abs), String::new());
    for (name, part, size) in CQL_UNITS.into_iter().filter(|(name, ..)| *name != "w") {
        let count = parts[part] / size as u64;
        parts[part] %= size as u64;
        if count > 0 {
            text += &format!("{count}{name}");
        }
    }
    Some(if is_negative { format!("-{text}") } else { text })
}
