//! `barrow report`: the system views as one page.

mod advice;
mod facts;
mod page;
mod timeline;
mod wording;

use std::io::Write;
use std::path::Path;

use anyhow::Context;
use barrow_sql::Database;

use crate::explain_error;

pub fn report(data: &Path) -> anyhow::Result<()> {
    let database = Database::open_read_only(data).map_err(explain_error)?;
    let tables = facts::gather(&mut database.session()).map_err(explain_error)?;
    let page = page::render(data, database.engine().now().0, &tables).into_string();
    writeln!(std::io::stdout(), "{page}").context("could not write the report")
}
