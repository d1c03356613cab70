//! Records and fields of text and CSV, as PostgreSQL has them.

use std::ops::Range;

use super::format::Format;
use crate::error::{Error, Result, code};

/// Of the bytes from 8 on.
const ESCAPE_LETTERS: &[u8] = b"btnvfr";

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

    /// `positions` ascend.
    #[inline]
    pub fn remove(&mut self, positions: &[usize]) {
        if !positions.is_empty() {
            let mut all = 0..;
            self.spans
                .retain(|_| all.next().is_some_and(|at| positions.binary_search(&at).is_err()));
        }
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
