//! A statement's text with all that may be data taken out.
//!
//! ```text
//! INSERT INTO t (k, v) VALUES (1, {'a', 'b'}), (2, NULL)    INSERT INTO t (k, v) VALUES (?, {...}), ...
//! DELETE FROM t WHERE k IN (1, 2, $1) AND c > -5            DELETE FROM t WHERE k IN (...) AND c > ?
//! ALTER ROLE ann PASSWORD 'secret'                          ALTER ROLE ...
//! ```
//!
//! Only words and signs are ever copied, so a kind of literal that is new to this file is left out.

use std::iter::Peekable;

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Word};

use crate::syntax::{MAP_LITERAL, RECORD_LITERAL, SET_LITERAL};

const TEXT_BYTES_MAX: usize = 2048;
const NESTED_TYPES: [&str; 5] = ["frozen", "list", "map", "set", "tuple"];
const VALUE: &str = "?";
const MORE: &str = "...";

#[derive(Clone, Debug, Default)]
pub(crate) struct Shape(String);

impl Shape {
    /// The tokens are those of one statement, without white space or comments.
    pub fn of<'a>(tokens: impl Iterator<Item = &'a Token>) -> Self {
        let mut tokens = tokens.peekable();
        let mut writer = Writer {
            verb: tokens.peek().copied().and_then(keyword),
            tokens,
            text: String::with_capacity(128),
            previous: &Token::EOF,
            is_after_table: false,
            open_types: 0,
        };
        writer.statements();
        let mut text = writer.text;
        if text.len() > TEXT_BYTES_MAX {
            text.truncate(text.floor_char_boundary(TEXT_BYTES_MAX - MORE.len()));
            text.push_str(MORE);
        }
        Self(text)
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

fn keyword(token: &Token) -> Option<Keyword> {
    match token {
        Token::Word(Word { keyword, quote_style: None, .. }) => Some(*keyword),
        _ => None,
    }
}

fn is_one_of(word: &Word, spellings: &[&str]) -> bool {
    word.quote_style.is_none()
        && spellings.iter().any(|known| word.value.eq_ignore_ascii_case(known))
}

/// Whether what follows this token starts an operand.
fn precedes_operand(token: &Token) -> bool {
    use Keyword::*;
    match token {
        Token::Word(word) => matches!(
            word.keyword,
            SELECT
                | FROM
                | JOIN
                | ON
                | USING
                | WHERE
                | HAVING
                | BY
                | AS
                | SET
                | IF
                | AND
                | OR
                | NOT
                | IN
                | BETWEEN
                | CASE
                | WHEN
                | THEN
                | ELSE
                | VALUES
                | EXISTS
                | OVER
                | FILTER
                | WITH
                | CONFLICT
                | UNION
                | ALL
                | LIMIT
                | OFFSET
                | DEFAULT
                | TO
                | RETURNING
        ),
        Token::RParen
        | Token::RBracket
        | Token::Placeholder(_)
        | Token::Number(..)
        | Token::SingleQuotedString(_) => false,
        _ => true,
    }
}

struct Writer<'a, I: Iterator<Item = &'a Token>> {
    tokens: Peekable<I>,
    text: String,
    previous: &'a Token,
    /// Whether the name being written is a table's, and so no function's.
    is_after_table: bool,
    /// How many `<` of types are open.
    open_types: usize,
    verb: Option<Keyword>,
}

impl<'a, I: Iterator<Item = &'a Token>> Writer<'a, I> {
    fn has_room(&self) -> bool {
        self.text.len() <= TEXT_BYTES_MAX
    }

    fn space(&mut self) {
        let is_joined = self.text.is_empty()
            || self.text.ends_with(['(', '[', '{'])
            || self.open_types > 0 && self.text.ends_with('<')
            || matches!(self.previous, Token::Period | Token::DoubleColon);
        if !is_joined {
            self.text.push(' ');
        }
    }

    fn put(&mut self, piece: &str) {
        self.space();
        self.text.push_str(piece);
    }

    /// A batch may repeat one statement many times.
    fn statements(&mut self) {
        let mut last = 0..0;
        while self.has_room() && self.tokens.peek().is_some() {
            let start = self.text.len();
            while self.has_room()
                && self.tokens.peek().is_some()
                && !self.text[start..].ends_with(';')
            {
                self.item();
            }
            if !self.text[last.clone()].ends_with(&self.text[start..]) {
                last = start..self.text.len();
            } else {
                self.text.truncate(last.end);
                self.put(MORE);
            }
        }
    }

    /// Writes one token, or a pair of brackets with all between them.
    fn item(&mut self) {
        let Some(token) = self.tokens.next() else { return };
        match token {
            Token::Word(word)
                if is_one_of(word, &[SET_LITERAL, MAP_LITERAL, RECORD_LITERAL])
                    && self.tokens.next_if_eq(&&Token::LParen).is_some() =>
            {
                self.space();
                return self.bracketed(['{', '}'], true);
            }
            Token::Word(word) => self.word(word),
            Token::LParen => return self.parentheses(),
            Token::LBracket if precedes_operand(self.previous) => {
                self.space();
                return self.bracketed(['[', ']'], true);
            }
            Token::LBracket => {
                return self.bracketed(['[', ']'], keyword(self.previous) == Some(Keyword::ARRAY));
            }
            Token::Minus | Token::Plus
                if precedes_operand(self.previous)
                    && matches!(self.tokens.peek(), Some(Token::Number(..))) =>
            {
                return;
            }
            Token::Lt if matches!(self.previous, Token::Word(word) if is_one_of(word, &NESTED_TYPES)) =>
            {
                self.open_types += 1;
                self.text.push('<');
            }
            Token::Gt | Token::ShiftRight if self.open_types > 0 => {
                let closing = token.to_string();
                self.open_types = self.open_types.saturating_sub(closing.len());
                self.text.push_str(&closing);
            }
            Token::Comma => self.text.push(','),
            Token::SemiColon => self.text.push(';'),
            Token::Period => self.text.push('.'),
            Token::DoubleColon => self.text.push_str("::"),
            Token::Eq => self.put("="),
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => {
                self.put(VALUE)
            }
            other => {
                let spelled = other.to_string();
                let is_sign = spelled.bytes().all(|byte| b"+-*/<>=~!@#%^&|?:".contains(&byte));
                self.put(if is_sign { &spelled } else { VALUE });
            }
        }
        self.previous = token;
    }

    fn word(&mut self, word: &Word) {
        use Keyword::{ALTER, COPY, CREATE, EXISTS, INTO, IS, NOT, NULL, SET, TABLE, TO};
        let (before, has_options) =
            (keyword(self.previous), matches!(self.verb, Some(CREATE | ALTER | COPY)));
        let is_constant = match word.keyword {
            NULL => !has_options && !matches!(before, Some(IS | NOT)),
            _ => is_one_of(word, &["true", "false", "nan", "infinity"]),
        };
        // Settings and options take bare words for values.
        let is_option = match self.verb {
            Some(SET) => matches!(self.previous, Token::Eq | Token::Comma) || before == Some(TO),
            _ => has_options && *self.previous == Token::Eq,
        };
        if *self.previous != Token::Period {
            self.is_after_table = matches!(before, Some(INTO | TABLE | COPY | EXISTS));
        }
        match word.quote_style {
            _ if is_constant || is_option => self.put(VALUE),
            None => self.put(&word.value),
            Some(_) => self.put(&format!("\"{}\"", word.value.replace('"', "\"\""))),
        }
        // Nothing after this is kept, however a password may be spelled.
        if matches!(before, Some(CREATE | ALTER)) && is_one_of(word, &["role", "user", "group"]) {
            self.tokens.by_ref().for_each(drop);
            self.put(MORE);
        }
    }

    fn parentheses(&mut self) {
        use Keyword::{IN, KEY, SELECT, VALUES, WITH};
        let before = keyword(self.previous);
        if precedes_operand(self.previous) || self.is_after_table || before == Some(KEY) {
            self.space();
        }
        let is_query = matches!(self.tokens.peek().copied().and_then(keyword), Some(SELECT | WITH));
        self.bracketed(['(', ')'], before == Some(IN) && !is_query);
        if before == Some(VALUES) && self.tokens.peek() == Some(&&Token::Comma) {
            while self.tokens.next_if_eq(&&Token::Comma).is_some() {
                self.skip_item();
            }
            self.text.push(',');
            self.put(MORE);
        }
    }

    /// Follows an opening bracket. Lists are folded, so that their lengths make no new shapes.
    fn bracketed(&mut self, [opening, closing]: [char; 2], is_list: bool) {
        self.text.push(opening);
        self.previous = &Token::LParen;
        while self.has_room()
            && !matches!(self.tokens.peek(), None | Some(Token::RParen | Token::RBracket))
        {
            if is_list { self.skip_item() } else { self.item() }
        }
        if is_list {
            self.text.push_str(MORE);
        }
        self.tokens.next();
        self.text.push(closing);
        self.previous = &Token::RParen;
    }

    fn skip_item(&mut self) {
        let mut depth = 0usize;
        for token in &mut self.tokens {
            match token {
                Token::LParen | Token::LBracket => depth += 1,
                Token::RParen | Token::RBracket => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth == 0 {
                return;
            }
        }
    }
}
