//! `COPY`, to and from a client or a file. An append of Arrow batches is one too.

mod batches;
mod binary;
mod columns;
mod format;
mod header;
mod load;
mod out;
mod parquet;
mod records;
mod rows;
mod stored;
mod target;
mod text;

use std::io;
use std::sync::Arc;

use barrow_engine::Table;

use self::format::Format;
pub use self::load::CopyIn;
pub use self::out::CopyOut;
pub(crate) use self::out::CopyTo;
pub(crate) use self::parquet::ParquetStream;
pub use self::rows::RowEncoder;
use crate::error::{Error, Result, code};
use crate::planner::Planner;
use crate::scope;
use crate::syntax::{self, CopyRows};
use crate::write::{Defaults, Layout};

#[derive(Clone)]
pub(crate) struct CopyFrom {
    table: Arc<Table>,
    columns: Vec<usize>,
    columns_were_listed: bool,
    defaults: Defaults,
    format: Format,
    file: Option<String>,
}

impl CopyFrom {
    pub fn bind(copy: &syntax::Copy, planner: &Planner) -> Result<Self> {
        let CopyRows::Table(name, columns) = &copy.rows else {
            unreachable!("only a table is loaded")
        };
        let table = planner.scope.writable_table(name)?;
        Ok(Self {
            defaults: Layout::defaults(&table, planner)?,
            columns: scope::columns(&table, columns)?,
            columns_were_listed: !columns.is_empty(),
            table,
            format: Format::new(copy)?,
            file: copy.file.clone(),
        })
    }
}

fn file_error(verb: &str, name: &str, error: &io::Error) -> Error {
    let code = match error.kind() {
        io::ErrorKind::NotFound => code::NO_FILE,
        io::ErrorKind::StorageFull => code::DISK_FULL,
        _ => code::IO,
    };
    Error::new(code, format!("could not {verb} \"{name}\": {error}"))
}

fn spool_error(error: &io::Error) -> Error {
    file_error("write", "a temporary file", error).with_hint("It is made in $TMPDIR, or else /tmp.")
}
