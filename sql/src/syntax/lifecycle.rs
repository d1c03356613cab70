//! `UNDELETE`, `PURGE` and `BACKUP`.

use super::Parser;
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct Lifecycle;

impl Lifecycle {
    pub fn is_explainable(&self) -> bool {
        false
    }
}

impl Parser<'_> {
    /// What follows the word `first`, if that begins one of these.
    pub(super) fn lifecycle(&mut self, _first: &str) -> Result<Option<Lifecycle>> {
        Ok(None)
    }
}
