//! `barrow verify`.

use std::path::Path;

use anyhow::bail;
use barrow_sql::{Config, Database};

use crate::explain_error;

pub fn verify(data: &Path) -> anyhow::Result<()> {
    let verified = Database::verify(data, &Config::default()).map_err(explain_error)?;
    if !verified.problems.is_empty() {
        bail!(verified.problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
    }
    println!(
        "{} is sound: checked the manifest, the logs, and {} bytes in {} files of {} tables",
        data.display(),
        verified.bytes,
        verified.files,
        verified.tables
    );
    Ok(())
}
