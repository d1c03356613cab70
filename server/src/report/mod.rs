//! `barrow report`.

use std::path::Path;

pub fn report(_data: &Path) -> anyhow::Result<()> {
    anyhow::bail!("report is not supported")
}
