//! Telling code from strings and comments, without making tokens.

use std::borrow::Cow;

/// Stands for `..`, whose dots `sqlparser` would give to the numbers beside them.
pub(super) const RANGE_MARK: char = '\u{1}';

/// What a character is a part of.
#[derive(PartialEq)]
pub(super) enum Within {
    Code,
    /// Ends at this text. A doubled quote simply ends one string and starts another.
    Quotes(String),
    EscapeString,
    Comment {
        depth: usize,
    },
}

fn is_word_char(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

impl Within {
    /// Takes the next piece off the front of `rest`, and returns its length in bytes.
    pub fn advance(&mut self, before: &str, rest: &str) -> usize {
        let first = rest.chars().next().map_or(0, char::len_utf8);
        let (next, len) = match self {
            Self::Quotes(end) => match rest.find(end.as_str()) {
                Some(at) => (Self::Code, at + end.len()),
                None => return rest.len(),
            },
            Self::EscapeString if rest.starts_with("''") => return 2,
            Self::EscapeString if rest.starts_with('\\') => {
                return 1 + rest[1..].chars().next().map_or(0, char::len_utf8);
            }
            Self::EscapeString if rest.starts_with('\'') => (Self::Code, 1),
            Self::Comment { depth: 1 } if rest.starts_with("*/") => (Self::Code, 2),
            Self::Comment { depth } if rest.starts_with("*/") => {
                (Self::Comment { depth: *depth - 1 }, 2)
            }
            Self::Comment { depth } if rest.starts_with("/*") => {
                (Self::Comment { depth: *depth + 1 }, 2)
            }
            Self::EscapeString | Self::Comment { .. } => return first,
            Self::Code if is_line_comment(rest) => {
                return rest.find(['\r', '\n']).unwrap_or(rest.len());
            }
            Self::Code if rest.starts_with("..") => return 2,
            Self::Code if rest.starts_with("/*") => (Self::Comment { depth: 1 }, 2),
            Self::Code if rest.starts_with(['\'', '"']) => (Self::Quotes(rest[..1].into()), 1),
            Self::Code if before.ends_with(is_word_char) => return first,
            Self::Code if rest.starts_with("e'") || rest.starts_with("E'") => {
                (Self::EscapeString, 2)
            }
            Self::Code => {
                let after_tag = |rest: &str| {
                    rest.find(|c| c == '$' || !is_word_char(c))
                        .filter(|at| rest[*at..].starts_with('$'))
                };
                let tag = rest.strip_prefix('$').and_then(|rest| Some(&rest[..after_tag(rest)?]));
                match tag.filter(|tag| !tag.starts_with(|c: char| c.is_ascii_digit())) {
                    Some(tag) => (Self::Quotes(format!("${tag}$")), tag.len() + 2),
                    None => return first,
                }
            }
        };
        *self = next;
        len
    }
}

pub(super) fn is_line_comment(text: &str) -> bool {
    text.starts_with("--") || text.starts_with("//")
}

/// Each piece of a text, and whether it starts in code.
fn pieces(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let (mut within, mut offset) = (Within::Code, 0);
    std::iter::from_fn(move || {
        let ((before, rest), is_code) = (text.split_at(offset), within == Within::Code);
        let len = (!rest.is_empty()).then(|| within.advance(before, rest))?;
        offset += len;
        Some((&rest[..len], is_code))
    })
}

/// The text with a space for each comment and string.
pub(super) fn code_of(text: &str) -> String {
    pieces(text)
        .map(|(piece, is_code)| if is_code && !is_line_comment(piece) { piece } else { " " })
        .collect()
}

/// Respells CQL's `//`, `..` and `0X` for `sqlparser`. Every character keeps its position.
pub(super) fn respell(text: &str) -> Cow<'_, str> {
    if !["//", "..", "0X"].iter().any(|spelling| text.contains(spelling)) {
        return text.into();
    }
    let mut respelled = String::with_capacity(text.len());
    for (piece, is_code) in pieces(text) {
        match piece.strip_prefix("//") {
            Some(comment) if is_code => respelled.extend(["--", comment]),
            _ if is_code && piece == ".." => respelled.extend([RANGE_MARK, ' ']),
            _ if is_code
                && piece == "X"
                && respelled
                    .strip_suffix('0')
                    .is_some_and(|before| !before.ends_with(is_word_char)) =>
            {
                respelled.push('x')
            }
            _ => respelled.push_str(piece),
        }
    }
    respelled.into()
}
