//! The options of `COPY`, and its records and fields as PostgreSQL has them.

use std::ops::Range;

use encoding_rs::Encoding;

use crate::error::{Error, Result, code};
use crate::settings;
use crate::syntax::{Copy, Property};

/// Of the bytes from 8 on.
const ESCAPE_LETTERS: &[u8] = b"btnvfr";

#[derive(Clone, Debug)]
pub(crate) struct Format {
    pub kind: Kind,
    /// Absent for UTF-8.
    pub encoding: Option<&'static Encoding>,
    pub has_header: bool,
    /// Whether a header that does not name the columns is an error.
    pub header_must_match: bool,
    pub delimiter: u8,
    /// If not, a header may show that the file uses another.
    pub delimiter_was_given: bool,
    /// Whether a space follows each delimiter, as the header shows.
    pub has_spaces: bool,
    null: Vec<u8>,
    quote: u8,
    escape: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Text,
    Csv,
    Binary,
    Parquet,
}

/// How far the input has been searched for the end of a record.
#[derive(Default)]
pub(super) struct Search {
    pub offset: usize,
    in_quotes: bool,
    pub saw_quotes: bool,
}

/// The fields of one record.
#[derive(Default)]
pub(super) struct Fields {
    spans: Vec<Field>,
    /// The text of the fields that had quotes or escapes.
    unescaped: Vec<u8>,
}

enum Field {
    Null,
    InRecord(Range<usize>),
    Unescaped(Range<usize>),
}

impl Fields {
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Nothing for a null.
    #[inline(always)]
    pub fn get<'a>(&'a self, index: usize, record: &'a str) -> Result<Option<&'a str>> {
        Ok(match &self.spans[index] {
            Field::Null => None,
            Field::InRecord(range) => Some(&record[range.clone()]),
            Field::Unescaped(range) => Some(utf8(&self.unescaped[range.clone()])?),
        })
    }
}

#[inline]
pub(super) fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| {
        Error::new(code::INVALID_ENCODING, "the text is not UTF-8")
            .with_hint("Save the file as UTF-8, or name its encoding, as in ENCODING 'WIN1252'.")
    })
}

impl Format {
    pub fn new(Copy { file, options, .. }: &Copy) -> Result<Self> {
        let value_of = |name: &str| {
            options
                .iter()
                .rfind(|option| option.name.text == name)
                .and_then(|option| option.value.as_deref())
        };
        let is_parquet = |name: &String| name.to_ascii_lowercase().ends_with(".parquet");
        let mut format =
            Self::of_kind(match value_of("format").map(str::to_ascii_lowercase).as_deref() {
                None if file.as_ref().is_some_and(is_parquet) => Kind::Parquet,
                Some("parquet") => Kind::Parquet,
                None | Some("text") => Kind::Text,
                Some("csv") => Kind::Csv,
                Some("binary") => Kind::Binary,
                Some(other) => {
                    return Err(Error::unsupported(
                        format_args!("COPY format \"{other}\""),
                        "Use text, csv, binary or parquet.",
                    ));
                }
            });
        for Property { name, value } in options {
            format
                .set(&name.text, value.as_deref().unwrap_or_default())
                .map_err(|error| error.at(name.at))?;
        }
        if value_of("escape").is_none() {
            format.escape = format.quote;
        }
        let is_ambiguous = |byte: &u8| {
            [format.delimiter, b'\r', b'\n'].contains(byte)
                || format.is_csv() && *byte == format.quote
        };
        if format.null.iter().any(is_ambiguous)
            || format.delimiter == if format.is_csv() { format.quote } else { b'\\' }
        {
            return Err(Error::new(
                code::INVALID_PARAMETER,
                "the DELIMITER, the NULL marker and the quoting of a COPY must differ",
            ));
        }
        Ok(format)
    }

    pub fn of_kind(kind: Kind) -> Self {
        let (delimiter, null) = if kind == Kind::Csv { (b',', "") } else { (b'\t', "\\N") };
        Self {
            kind,
            encoding: None,
            has_header: false,
            header_must_match: false,
            delimiter,
            delimiter_was_given: false,
            has_spaces: false,
            null: null.into(),
            quote: b'"',
            escape: b'"',
        }
    }

    #[inline]
    pub fn is_csv(&self) -> bool {
        self.kind == Kind::Csv
    }

    #[inline]
    pub fn is_binary(&self) -> bool {
        matches!(self.kind, Kind::Binary | Kind::Parquet)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let character = || match value.as_bytes() {
            [byte] if !byte.is_ascii_alphanumeric() && !matches!(byte, b'\r' | b'\n') => Ok(*byte),
            _ => Err(settings::invalid_value(
                name,
                value,
                "one punctuation character; write a tab as E'\\t'",
            )),
        };
        match (name, value.to_ascii_lowercase().as_str()) {
            // Freezing is about PostgreSQL's own storage, and changes no result.
            ("format" | "freeze", _) | ("encoding", "utf8" | "utf-8") => {}
            _ if self.is_binary() => {
                let kind = if self.kind == Kind::Binary { "binary" } else { "Parquet" };
                let problem = format!("a {kind} COPY takes no {name} option");
                return Err(Error::new(code::SYNTAX, problem));
            }
            ("encoding", label) => {
                // PostgreSQL calls windows-1252 WIN1252.
                let encoding = Encoding::for_label(label.replace("win1", "windows-1").as_bytes());
                self.encoding = Some(encoding.ok_or_else(|| {
                    settings::invalid_value(name, value, "a name such as 'WIN1252' or 'UTF-16'")
                })?);
            }
            ("header", "match") => (self.has_header, self.header_must_match) = (true, true),
            ("header", _) => self.has_header = settings::switch(name, value)?,
            ("delimiter", _) => (self.delimiter, self.delimiter_was_given) = (character()?, true),
            ("null", _) => self.null = value.into(),
            ("quote", _) if self.is_csv() => self.quote = character()?,
            ("escape", _) if self.is_csv() => self.escape = character()?,
            _ => {
                let instead = "The options are FORMAT, HEADER, DELIMITER, NULL, ENCODING and, for csv, QUOTE and ESCAPE.";
                return Err(Error::unsupported(
                    format_args!("COPY option {name} {value}"),
                    instead,
                ));
            }
        }
        Ok(())
    }

    /// Finds the end of the next record's line break, if that has come yet.
    #[inline]
    pub(super) fn find_record_end(&self, bytes: &[u8], search: &mut Search) -> Option<usize> {
        let Search { offset, in_quotes, saw_quotes } = search;
        let quote = if self.is_csv() { self.quote } else { b'\n' };
        loop {
            let rest = &bytes[*offset..];
            let found = if *in_quotes {
                memchr::memchr2(quote, self.escape, rest)
            } else {
                memchr::memchr3(b'\n', b'\r', quote, rest)
            };
            let Some(at) = found.map(|at| *offset + at) else {
                *offset = bytes.len();
                return None;
            };
            *offset = at;
            match (bytes[at], bytes.get(at + 1)) {
                // What follows decides what these two mean.
                (b'\r', None) => return None,
                (byte, None) if *in_quotes && byte != quote => return None,
                (b'\r', Some(b'\n')) => return Some(at + 2),
                (b'\r' | b'\n', _) => return Some(at + 1),
                (byte, _) if byte == quote => (*in_quotes, *saw_quotes) = (!*in_quotes, true),
                _ => *offset += 1,
            }
            *offset += 1;
        }
    }

    /// `record` has no line break at its end.
    #[inline]
    pub(super) fn split(&self, record: &[u8], fields: &mut Fields) -> Result<()> {
        fields.spans.clear();
        fields.unescaped.clear();
        let special = if self.is_csv() { self.quote } else { b'\\' };
        let mut start = 0;
        while start <= record.len() {
            let plain =
                record[start..].iter().position(|byte| *byte == self.delimiter || *byte == special);
            let mut end = plain.map_or(record.len(), |len| start + len);
            let mut field = Field::InRecord(start..end);
            if record.get(end) == Some(&special) {
                let from = fields.unescaped.len();
                end = match self.is_csv() {
                    true => self.unquote(record, start, &mut fields.unescaped)?,
                    false => self.unescape(record, start, &mut fields.unescaped),
                };
                field = Field::Unescaped(from..fields.unescaped.len());
            }
            // The marker is matched as written, so quoting a value keeps it from being null.
            fields.spans.push(
                if end - start == self.null.len() && record[start..end] == self.null {
                    Field::Null
                } else {
                    field
                },
            );
            start = end + 1 + usize::from(self.has_spaces && record.get(end + 1) == Some(&b' '));
        }
        Ok(())
    }

    /// `write_field` appends a field's plain text, or returns false for a null.
    #[inline]
    pub(super) fn write_record(
        &self,
        fields: usize,
        out: &mut Vec<u8>,
        mut write_field: impl FnMut(usize, &mut Vec<u8>) -> bool,
    ) {
        let special = if self.is_csv() { self.quote } else { b'\\' };
        for index in 0..fields {
            if index > 0 {
                out.push(self.delimiter);
            }
            let start = out.len();
            if !write_field(index, out) {
                out.extend_from_slice(&self.null);
            } else if let field = &out[start..]
                && (field.iter().any(|byte| {
                    matches!(byte, 8..=13) || *byte == self.delimiter || *byte == special
                }) || *field == self.null
                    || field == b"\\."
                    || index == 0 && field.iter().all(|byte| *byte == b' '))
            {
                let field = out.split_off(start);
                if self.is_csv() { self.quote(&field, out) } else { self.escape(&field, out) }
            }
        }
        out.push(b'\n');
    }

    fn quote(&self, field: &[u8], out: &mut Vec<u8>) {
        out.push(self.quote);
        for &byte in field {
            out.extend((byte == self.quote || byte == self.escape).then_some(self.escape));
            out.push(byte);
        }
        out.push(self.quote);
    }

    fn escape(&self, field: &[u8], out: &mut Vec<u8>) {
        for (index, &byte) in field.iter().enumerate() {
            match byte {
                8..=13 => out.extend([b'\\', ESCAPE_LETTERS[usize::from(byte - 8)]]),
                _ if byte == b'\\' || byte == self.delimiter => out.extend([b'\\', byte]),
                // So that it is not read back as a null, or its row as an empty one.
                _ if index == 0 && (field == self.null || field.trim_ascii().is_empty()) => {
                    out.extend(format!("\\{byte:03o}").bytes())
                }
                _ => out.push(byte),
            }
        }
    }

    /// Returns where the field ends.
    fn unquote(&self, record: &[u8], mut at: usize, out: &mut Vec<u8>) -> Result<usize> {
        let mut in_quotes = false;
        while let Some(&byte) = record.get(at).filter(|byte| in_quotes || **byte != self.delimiter)
        {
            match record.get(at + 1) {
                Some(&next)
                    if in_quotes
                        && byte == self.escape
                        && (next == self.quote || next == self.escape) =>
                {
                    out.push(next);
                    at += 1;
                }
                _ if byte == self.quote => in_quotes = !in_quotes,
                _ => out.push(byte),
            }
            at += 1;
        }
        if in_quotes {
            Err(Error::new(code::BAD_COPY_FORMAT, "a quoted field is never closed"))
        } else {
            Ok(at)
        }
    }

    fn unescape(&self, record: &[u8], mut at: usize, out: &mut Vec<u8>) -> usize {
        while let Some(&byte) = record.get(at).filter(|byte| **byte != self.delimiter) {
            let number = |from: usize, radix: u32, max_digits: usize| {
                let digits = record[from..]
                    .iter()
                    .take(max_digits)
                    .map_while(|digit| char::from(*digit).to_digit(radix));
                let (value, len) =
                    digits.fold((0, 0), |(value, len), digit| (value * radix + digit, len + 1));
                (value as u8, from + len - at)
            };
            let (value, len) = match record.get(at + 1).filter(|_| byte == b'\\') {
                None => (byte, 1),
                Some(b'0'..=b'7') => number(at + 1, 8, 3),
                Some(b'x') if record.get(at + 2).is_some_and(u8::is_ascii_hexdigit) => {
                    number(at + 2, 16, 2)
                }
                Some(letter) => (
                    ESCAPE_LETTERS
                        .iter()
                        .position(|known| known == letter)
                        .map_or(*letter, |index| 8 + index as u8),
                    2,
                ),
            };
            out.push(value);
            at += len;
        }
        at
    }
}
