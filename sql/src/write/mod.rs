//! Statements to mutations.

mod change;
mod insert;
mod layout;
mod modify;
mod row;
mod using;

use barrow_engine::{Column, Commit, Load, Timestamp, Write};

pub(crate) use insert::Insert;
pub(crate) use layout::{Layout, RowSource};
pub(crate) use modify::{Clauses, Modify, Reach};
pub(crate) use row::{RowWriter, element_path};
pub(crate) use using::TTL_SECONDS_MAX;

use crate::error::{Error, Report, Result};

/// What a write did or, if it did not commit, would have done.
pub(crate) struct Written {
    pub commit: Commit,
    pub rows: u64,
    pub notices: Vec<Report>,
}

impl Written {
    #[inline]
    fn finish(write: Write, rows: u64, commits: bool) -> Result<Self> {
        let commit = if commits {
            write.commit()?
        } else {
            Commit { tombstones: write.tombstones(), ..Commit::default() }
        };
        Ok(Self { commit, rows, notices: Vec::new() })
    }
}

pub(crate) fn finish_load(
    load: Load,
    timestamp: Option<Timestamp>,
    rows: u64,
    commits: bool,
) -> Result<Written> {
    let (commit, repeats) = match commits {
        true => load.commit(timestamp)?,
        false => (Commit { tombstones: load.preview()?, ..Commit::default() }, 0),
    };
    let rows_repeat = if repeats == 1 { "row repeats" } else { "rows repeat" };
    let notice = || {
        Report::notice(format!(
            "{repeats} {rows_repeat} the key of an earlier row; the last row of each key was kept"
        ))
    };
    Ok(Written { commit, rows, notices: (repeats > 0).then(notice).into_iter().collect() })
}

pub(crate) fn in_column(error: Error, column: &Column) -> Error {
    error.within(format_args!("column \"{}\"", column.name))
}
