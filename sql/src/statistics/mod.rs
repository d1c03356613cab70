//! What each shape of statement has cost since the database was opened.

use sqlparser::tokenizer::Token;

use crate::error::Error;
use crate::meter::Meter;

/// A statement without its literals.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shape;

#[derive(Default)]
pub(crate) struct Statistics;

pub(crate) struct Entry;

/// One run of a statement.
pub(crate) struct Call;

impl Shape {
    /// The tokens are those of one statement, without white space or comments.
    pub fn of<'a>(_tokens: impl Iterator<Item = &'a Token> + Clone) -> Self {
        Self
    }
}

impl Statistics {
    pub fn entry(&self, _: &Shape) -> Entry {
        Entry
    }
}

impl Entry {
    #[inline]
    pub fn begin(&self) -> Call {
        Call
    }
}

impl Call {
    /// For a statement that gave no response.
    pub fn fail(self, _: &Error, _: Option<&Meter>) {}
}
