//! A data directory held still, for a reader beside the process that writes to it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{io, iter};

use super::{FixedFs, Fs, ReadFile};
use crate::directory::FileKind;
use crate::error::{At, Error, Result};
use crate::manifest;

/// Each takes less time than a switch of the manifest, unless there are thousands of files.
const ATTEMPTS: usize = 1000;
const LOG_END_BYTES: u64 = 64 << 10;

/// A log without what is appended to it from now on.
struct HeldLog {
    file: Box<dyn ReadFile>,
    size: u64,
    /// A copy of the last bytes that were not all zeros. Records are written in order, so the file
    /// before them is final.
    end: Vec<u8>,
    end_offset: u64,
}

fn if_present<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).at(path),
    }
}

/// Opens every file, so that it stays readable when it is removed.
///
/// Files are removed only after the manifest is switched. So if that has not happened meanwhile,
/// these are all that it lists, and logs that go on from it.
pub(crate) fn pinned(fs: &dyn Fs, root: &Path) -> Result<FixedFs> {
    let path = root.join(manifest::NAME);
    let read_manifest = || if_present(fs.open(&path).and_then(|file| file.read_all()), &path);
    for _ in 0..ATTEMPTS {
        let manifest = read_manifest()?;
        let mut files = open_all(fs, root)?;
        if read_manifest()? == manifest {
            files.extend(manifest.map(|bytes| (manifest::NAME.into(), Arc::new(bytes) as _)));
            return Ok(FixedFs(files));
        }
    }
    Err(Error::Locked(root.to_owned()))
}

fn open_all(fs: &dyn Fs, root: &Path) -> Result<BTreeMap<String, Arc<dyn ReadFile>>> {
    let mut files = BTreeMap::new();
    for name in fs.list(root).at(root)? {
        let path = root.join(&name);
        let file = match FileKind::parse_name(&name) {
            None | Some((FileKind::Run, _)) => continue,
            // It may grow, with commits that come after another manifest.
            Some((FileKind::Log, _)) => fs.open(&path).and_then(HeldLog::hold),
            Some(_) => fs.open(&path).map(Arc::from),
        };
        files.extend(if_present(file, &path)?.map(|file| (name, file)));
    }
    Ok(files)
}

impl HeldLog {
    fn hold(file: Box<dyn ReadFile>) -> io::Result<Arc<dyn ReadFile>> {
        let size = file.size()?;
        let (mut end, mut end_offset) = (Vec::new(), size);
        while end_offset > 0 && end.iter().all(|byte| *byte == 0) {
            let len = end_offset.min(LOG_END_BYTES);
            end_offset -= len;
            end = file.read_at(end_offset, len as usize)?;
        }
        Ok(Arc::new(Self { file, size, end, end_offset }))
    }
}

impl ReadFile for HeldLog {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size)
    }

    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = self.file.read_at(offset, len)?;
        let changing = bytes.iter_mut().skip(self.end_offset.saturating_sub(offset) as usize);
        let held = self.end.iter().skip(offset.saturating_sub(self.end_offset) as usize);
        changing.zip(held.chain(iter::repeat(&0))).for_each(|(byte, held)| *byte = *held);
        Ok(bytes)
    }
}

impl ReadFile for Vec<u8> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let bytes = self.get(offset as usize..offset as usize + len);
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
