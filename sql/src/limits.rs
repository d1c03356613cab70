//! How much one statement, session or client may ask for. `docs/limits.md` states these, and those
//! of keys, tables and types, which the engine keeps.

use crate::error::{Error, Result, code};

pub const STATEMENT_BYTES_MAX: usize = 64 << 20;
/// Also of a line of a script.
pub const MESSAGE_BYTES_MAX: usize = 256 << 20;
pub(crate) const PARAMETERS_MAX: usize = u16::MAX as usize;
pub(crate) const RESULT_COLUMNS_MAX: usize = 1664;
/// In one value that comes as text or as an array.
pub(crate) const ELEMENTS_MAX: usize = 1 << 22;

pub(crate) const NESTING_MAX: usize = 64;
/// Each operator in a chain deepens the syntax tree, and so the stack that walks it.
pub(crate) const CHAINED_OPERATORS_MAX: usize = 1000;
pub(crate) const FROM_ITEMS_MAX: usize = 256;
/// Of one expression or `WITH` query, or of the rows that grouping sets aggregate.
pub(crate) const COPIES_MAX: usize = 4096;

pub(crate) const SAVEPOINTS_MAX: usize = 10_000;
pub(crate) const NAMED_STATEMENTS_MAX: usize = 10_000;
/// Each may pin a snapshot and a few batches of rows.
pub(crate) const PORTALS_MAX: usize = 1000;
pub(crate) const DEFAULT_MAX_CONNECTIONS: usize = 2000;

/// Enough for a collection of 100,000 elements as a literal, however low `memory_limit` is.
pub(crate) const STATEMENT_MEMORY_BYTES_MIN: usize = 128 << 20;

/// Fails if `count` of `what` is more than `holder` may have.
#[inline]
pub(crate) fn check_count(holder: &str, count: usize, max: usize, what: &str) -> Result<()> {
    if count <= max {
        return Ok(());
    }
    Err(Error::new(code::LIMIT_EXCEEDED, format!("{holder} may have at most {max} {what}")))
}

pub(crate) fn check_result_columns(count: usize) -> Result<()> {
    check_count("a result", count, RESULT_COLUMNS_MAX, "columns")
}

pub(crate) fn check_element_count(count: usize) -> Result<()> {
    check_count("a value", count, ELEMENTS_MAX, "elements")
}

/// For JSON or an array as text, whose elements take many times their length once parsed.
pub(crate) fn check_elements_in(text: &str) -> Result<()> {
    if text.len() <= ELEMENTS_MAX {
        return Ok(());
    }
    let (mut bytes, mut is_quoted, mut count) = (text.bytes(), false, 1);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_quoted = !is_quoted,
            b',' => count += usize::from(!is_quoted),
            _ => {}
        }
    }
    check_element_count(count)
}

/// For a statement or a message that [`crate::Database::statement_memory`] has no room for.
pub fn statement_too_large() -> Error {
    Error::new(code::OUT_OF_MEMORY, "the statement needs more memory than it may use").with_hint(
        "Split it, or use COPY or an array as a parameter. Long statements share a quarter of memory_limit.",
    )
}
