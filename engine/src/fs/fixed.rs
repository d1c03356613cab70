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

impl ReadFile for Vec<u8> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let bytes = self.get(offset as usize..).and_then(|rest| rest.get(..len));
        Ok(bytes.ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
    }
}

impl ReadFile for Arc<dyn ReadFile> {
    fn size(&self) -> io::Result<u64> {
        (**self).size()
    }

    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        (**self).read_at(offset, len)
    }
}
