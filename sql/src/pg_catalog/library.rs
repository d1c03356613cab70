//! General functions on text and arrays: those that queries about the catalog are written with.

use super::datum::Datum;
use super::functions::Entry;
use super::objects::Objects;
use crate::error::{Error, Result, code};
use crate::syntax::quoted;

const TEXT_BYTES_MAX: usize = 16 << 20;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("lower(text) text", |_, arguments| Ok(arguments[0].text().to_lowercase().into())),
    ("upper(text) text", |_, arguments| Ok(arguments[0].text().to_uppercase().into())),
    ("length char_length(text) int4", |_, arguments| {
        Ok(arguments[0].text().chars().count().into())
    }),
    ("quote_ident(text) text", |_, arguments| joined([quoted(arguments[0].text()).as_str()], "")),
    ("quote_literal(text) text", |_, arguments| {
        joined([literal(arguments[0].text()).as_str()], "")
    }),
    ("starts_with(text text) bool", |_, arguments| {
        Ok(arguments[0].text().starts_with(arguments[1].text()).into())
    }),
    ("strpos(text text) int4", |_, arguments| {
        let text = arguments[0].text();
        Ok(text.find(arguments[1].text()).map_or(0, |at| text[..at].chars().count() + 1).into())
    }),
    ("substr substring(text int4 int4?) text", substring),
    ("replace(text text text) text", |_, arguments| {
        joined(fields(&arguments[0], &arguments[1]), arguments[2].text())
    }),
    ("split_part(text text int4) text", |_, arguments| {
        let (fields, number) = (fields(&arguments[0], &arguments[1]), arguments[2].int());
        let field = match number.unsigned_abs().checked_sub(1) {
            Some(index) if number > 0 => fields.get(index as usize),
            Some(index) => fields.iter().nth_back(index as usize),
            None => {
                return Err(Error::new(code::INVALID_PARAMETER, "field position must not be zero"));
            }
        };
        Ok(field.copied().unwrap_or_default().into())
    }),
    ("btrim(text text?) text", |_, arguments| {
        Ok(arguments[0].text().trim_matches(is_among(&arguments[1])).into())
    }),
    ("ltrim(text text?) text", |_, arguments| {
        Ok(arguments[0].text().trim_start_matches(is_among(&arguments[1])).into())
    }),
    ("rtrim(text text?) text", |_, arguments| {
        Ok(arguments[0].text().trim_end_matches(is_among(&arguments[1])).into())
    }),
    ("cardinality(anyarray) int4", |_, arguments| Ok(arguments[0].items().len().into())),
    ("array_length(anyarray int4) int4", |_, arguments| {
        Ok(dimension(arguments).map(|range| range.end - range.start).into())
    }),
    ("array_lower(anyarray int4) int4", |_, arguments| {
        Ok(dimension(arguments).and_then(Iterator::min).into())
    }),
    ("array_upper(anyarray int4) int4", |_, arguments| {
        Ok(dimension(arguments).and_then(Iterator::max).into())
    }),
    ("array_position(anyarray anyelement?) int4", |_, arguments| {
        let mut items = arguments[0].subscripts().zip(arguments[0].items());
        Ok(items.find(|(_, item)| **item == arguments[1]).map(|(subscript, _)| subscript).into())
    }),
    ("array_remove(anyarray anyelement?) anyarray", |_, arguments| {
        Ok(Datum::array(arguments[0].items().iter().filter(|item| **item != arguments[1])))
    }),
    ("array_to_string(_text text text?) text", |_, arguments| {
        let items = arguments[0]
            .items()
            .iter()
            .map(|item| if item.is_null() { &arguments[2] } else { item });
        joined(items.filter(|item| !item.is_null()).map(Datum::text), arguments[1].text())
    }),
];

/// Every function that can lengthen text ends here, so none can exhaust memory.
pub(super) fn joined<'a>(
    parts: impl IntoIterator<Item = &'a str>,
    separator: &str,
) -> Result<Datum> {
    let mut text = String::new();
    for (index, part) in parts.into_iter().enumerate() {
        text.extend([if index == 0 { "" } else { separator }, part]);
        if text.len() > TEXT_BYTES_MAX {
            let message = "text in a catalog query may be at most 16 MiB long";
            return Err(Error::new(code::LIMIT_EXCEEDED, message));
        }
    }
    Ok(text.into())
}

fn literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// `format`, with `%s`, `%I`, `%L` and `%%`.
pub(super) fn format(template: &str, arguments: &[Datum]) -> Result<Datum> {
    let (mut rest, mut arguments, mut parts) = (template, arguments.iter(), Vec::new());
    let invalid = |message| Error::new(code::INVALID_PARAMETER, message);
    while let Some((before, after)) = rest.split_once('%') {
        let mut next = || arguments.next().ok_or_else(|| invalid("too few arguments for format()"));
        let value = match after.bytes().next() {
            Some(b'%') => "%".into(),
            Some(b's') => next()?.clone(),
            Some(b'I') => match next()? {
                Datum::Null => return Err(invalid("NULL cannot be formatted as an identifier")),
                name => quoted(name.text()).into(),
            },
            Some(b'L') => match next()? {
                Datum::Null => "NULL".into(),
                value => literal(value.text()).into(),
            },
            _ => return Err(Error::unsupported("this format specifier", "Use %s, %I, %L or %%.")),
        };
        parts.extend([before.into(), value]);
        rest = &after[1..];
    }
    joined(parts.iter().map(Datum::text).chain([rest]), "")
}

fn fields<'a>(text: &'a Datum, delimiter: &Datum) -> Vec<&'a str> {
    match delimiter.text() {
        "" => vec![text.text()],
        delimiter => text.text().split(delimiter).collect(),
    }
}

/// Spaces, unless characters are given.
fn is_among(characters: &Datum) -> impl Fn(char) -> bool {
    let characters = if characters.is_null() { " " } else { characters.text() };
    move |character| characters.contains(character)
}

/// The subscripts of an array along a dimension, if it has any there.
pub(super) fn dimension(arguments: &[Datum]) -> Option<std::ops::Range<i64>> {
    Some(arguments[0].subscripts()).filter(|range| !range.is_empty() && arguments[1].int() == 1)
}

fn substring(_: &Objects, arguments: &[Datum]) -> Result<Datum> {
    let start = arguments[1].int();
    let end = match arguments[2] {
        Datum::Int(..0) => {
            return Err(Error::new(code::DATA_EXCEPTION, "negative substring length not allowed"));
        }
        Datum::Int(length) => start.saturating_add(length),
        _ => i64::MAX,
    };
    let within = (1..end).zip(arguments[0].text().chars()).filter(|(at, _)| *at >= start);
    Ok(within.map(|(_, character)| character).collect::<String>().into())
}
