use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{Fs, ReadFile};

/// One directory of open files, by name, that can only be read.
pub struct FixedFs(pub BTreeMap<String, Arc<dyn ReadFile>>);

impl Fs for FixedFs {
    fn share(&self, _: &Path) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn list(&self, _: &Path) -> io::Result<Vec<String>> {
        Ok(self.0.keys().cloned().collect())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        let file = path.file_name().and_then(|name| self.0.get(name.to_str()?));
        Ok(Box::new(file.ok_or(io::ErrorKind::NotFound)?.clone()))
    }
}
