//! `barrow restore`.

use std::path::Path;

use barrow_sql::{Config, Database};

use crate::explain_error;

pub fn restore(backup: &Path, data: &Path) -> anyhow::Result<()> {
    let copied = Database::restore(backup, data, &Config::default()).map_err(explain_error)?;
    println!("Restored {} files and {} bytes to {}.", copied.files, copied.bytes, data.display());
    Ok(())
}
