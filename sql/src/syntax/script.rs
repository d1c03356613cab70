//! Cuts a script into statements as it is read, so that one of any size can run.

use std::io::{self, BufRead, Read};

use super::lexical::{Within, is_line_comment};
use crate::error::Position;
use crate::limits::{MESSAGE_BYTES_MAX, STATEMENT_BYTES_MAX};

pub struct Script<R> {
    input: R,
    /// The current line, of which the part from `offset` on is not yet used.
    line: String,
    offset: usize,
    /// Of the character at `offset`.
    position: Position,
}

pub struct ScriptStatement {
    pub text: String,
    start: Position,
}

impl ScriptStatement {
    /// Where in the script a position in this statement's text is; by default, its first word.
    pub fn locate(&self, position: Option<Position>) -> Position {
        match position {
            None => self.start,
            Some(Position { line: 1, column }) => {
                Position { column: self.start.column + column - 1, ..self.start }
            }
            Some(Position { line, column }) => {
                Position { line: self.start.line + line - 1, column }
            }
        }
    }
}

impl<R: BufRead> Script<R> {
    pub fn new(input: R) -> Self {
        Self { input, line: String::new(), offset: 0, position: Position { line: 0, column: 1 } }
    }

    /// The number of the line last read.
    pub fn line(&self) -> usize {
        self.position.line
    }

    fn next_line(&mut self) -> io::Result<bool> {
        self.line.clear();
        self.position = Position { line: self.position.line + 1, column: 1 };
        let mut input = self.input.by_ref().take(MESSAGE_BYTES_MAX as u64 + 1);
        if input.read_line(&mut self.line)? > MESSAGE_BYTES_MAX {
            return Err(io::Error::other("a line may be at most 256 MiB long"));
        }
        self.offset = if self.position.line == 1 && self.line.starts_with('\u{feff}') {
            '\u{feff}'.len_utf8()
        } else {
            0
        };
        Ok(!self.line.is_empty())
    }

    pub fn next_statement(&mut self) -> io::Result<Option<ScriptStatement>> {
        let mut statement: Option<ScriptStatement> = None;
        let (mut within, mut comment_start) = (Within::Code, self.position);
        while self.offset < self.line.len() || self.next_line()? {
            let (before, rest) = self.line.split_at(self.offset);
            // pg_dump fences its scripts with these, against commands of psql that none can run here.
            if statement.is_none()
                && within == Within::Code
                && ["\\restrict ", "\\unrestrict "].iter().any(|fence| rest.starts_with(fence))
            {
                self.offset = self.line.len();
                continue;
            }
            let was_code = within == Within::Code;
            let piece = &rest[..within.advance(before, rest)];
            if was_code && statement.is_none() {
                comment_start = self.position;
                if !piece.trim().is_empty()
                    && !is_line_comment(piece)
                    && !matches!(piece, "/*" | ";")
                {
                    statement = Some(ScriptStatement { text: String::new(), start: self.position });
                }
            }
            self.offset += piece.len();
            self.position.column += piece.chars().count();
            if let Some(ScriptStatement { text, .. }) = &mut statement {
                text.push_str(piece);
                // The parser refuses one that is too long.
                if was_code && piece == ";" || text.len() > STATEMENT_BYTES_MAX {
                    return Ok(statement);
                }
            }
        }
        // A comment that never ends may have swallowed statements, so the parser must see it.
        Ok(statement.or_else(|| {
            (within != Within::Code)
                .then(|| ScriptStatement { text: "/*".into(), start: comment_start })
        }))
    }

    /// The next line of the data that follows a `COPY ... FROM STDIN`, up to a line of `\.`.
    pub fn next_copy_line(&mut self) -> io::Result<Option<&str>> {
        let has_line = self.next_line()?;
        self.offset = self.line.len();
        Ok(Some(self.line.as_str()).filter(|line| has_line && line.trim_end() != "\\."))
    }

    pub fn has_ended(&self) -> bool {
        self.line.is_empty()
    }

    /// What is left of the current line.
    pub fn rest_of_line(&self) -> &str {
        &self.line[self.offset..]
    }
}
