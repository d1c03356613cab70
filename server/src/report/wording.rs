//! Numbers, times, names and keys as the page spells them.

use barrow_sql::Value;
use indicatif::{HumanBytes, HumanCount};
use maud::{Markup, html};

use super::facts::Table;

const KEY_CHARS_MAX: usize = 60;

pub(super) fn count(count: u64) -> String {
    HumanCount(count).to_string()
}

/// `1 table`, `2 tables`.
pub(super) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub(super) fn bytes(bytes: u64) -> String {
    HumanBytes(bytes).to_string().replace(' ', "\u{a0}")
}

pub(super) fn percent(part: u64, whole: u64) -> f64 {
    (100.0 * part as f64 / whole.max(1) as f64).min(100.0)
}

/// In the largest unit of which it is at least two.
pub(super) fn seconds(seconds: u64) -> String {
    let mut units = [(86_400, "day"), (3600, "hour"), (60, "minute")].into_iter();
    let (length, unit) = units.find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "second"));
    counted((seconds + length / 2) / length, unit)
}

/// `in 3 days`, or `now` if it is not later.
pub(super) fn from_now(time: i64, now: i64) -> String {
    match time.saturating_sub(now) {
        ..=0 => "now".into(),
        micros => format!("in {}", seconds(micros.unsigned_abs().div_ceil(1_000_000))),
    }
}

/// To the minute.
pub(super) fn time(micros: i64) -> String {
    let text = Value::Timestamp(micros).to_string();
    format!("{} UTC", text.rsplit_once(':').map_or(&*text, |(minute, _)| minute))
}

/// A user's text, which can neither hide part of itself nor turn the text around it.
pub(super) fn literal(text: &str) -> Markup {
    let spell = |character: char| {
        let sets_direction = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || sets_direction {
            character.escape_default().to_string()
        } else {
            character.into()
        }
    };
    let shown = text.chars().take(KEY_CHARS_MAX).map(spell);
    let is_cut = text.chars().nth(KEY_CHARS_MAX).is_some();
    html! { bdi { (shown.collect::<String>()) @if is_cut { "…" } } }
}

/// As a statement has to spell it.
pub(super) fn sql_name(table: &Table) -> String {
    [&table.keyspace, &table.name].map(|name| barrow_sql::spelled(name)).join(".")
}
