//! `barrow verify`.

use std::path::Path;

use anyhow::ensure;
use barrow_sql::{Config, Database};

use crate::explain_error;

pub fn verify(data: &Path) -> anyhow::Result<()> {
    let verified = Database::verify(data, &Config::default()).map_err(explain_error)?;
    let mut problems: Vec<_> = verified.problems.iter().map(ToString::to_string).collect();
    problems.extend(barrow_replica::verify_hints(data));
    verified.torn.iter().for_each(|torn| println!("{torn}"));
    ensure!(problems.is_empty(), problems.join("\n"));
    let (data, tables, files, bytes) =
        (data.display(), verified.tables, verified.files, verified.bytes);
    println!(
        "{data} is sound (tables: {tables}, segment and history files: {files}, bytes: {bytes})"
    );
    Ok(())
}
