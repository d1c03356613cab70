//! `barrow verify`.

use std::path::Path;

pub fn verify(_data: &Path) -> anyhow::Result<()> {
    anyhow::bail!("verify is not supported")
}
