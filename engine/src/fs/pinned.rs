//! A data directory held still, for a reader beside the process that writes to it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{io, iter};

use super::{FixedFs, Fs, ReadFile};
use crate::directory::{FileId, FileKind, list};
use crate::error::{At, Error, Result};
use crate::log::START_BYTES;
use crate::manifest;

/// Each takes less time than a switch of the manifest, unless there are thousands of files.
const ATTEMPTS: usize = 1000;
const LOG_END_BYTES: u64 = 64 << 10;

/// A log without what is appended to it from now on.
struct HeldLog {
    file: Box<dyn ReadFile>,
    /// A copy of the bytes that are rewritten in place. It is taken first, so all that it says holds
    /// of the rest.
    start: Vec<u8>,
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
/// these are all that it lists, and logs that go on from it. If no log was begun either, none of
/// them names one that is missing.
pub(crate) fn pinned(fs: &dyn Fs, root: &Path) -> Result<FixedFs> {
    let path = root.join(manifest::NAME);
    let read_manifest = || if_present(fs.open(&path).and_then(|file| file.read_all()), &path);
    for _ in 0..ATTEMPTS {
        let manifest = read_manifest()?;
        let names = list(fs, root)?;
        let mut files = open_all(fs, root, &names)?;
        let is_known = |file: &(FileKind, FileId)| file.0 != FileKind::Log || names.contains(file);
        if list(fs, root)?.iter().all(is_known) && read_manifest()? == manifest {
            files.extend(manifest.map(|bytes| (manifest::NAME.into(), Arc::new(bytes) as _)));
            return Ok(FixedFs(files));
        }
    }
    Err(Error::Locked(root.to_owned()))
}

fn open_all(
    fs: &dyn Fs,
    root: &Path,
    names: &[(FileKind, FileId)],
) -> Result<BTreeMap<String, Arc<dyn ReadFile>>> {
    let mut files = BTreeMap::new();
    for (kind, id) in names {
        let name = kind.file_name(*id);
        let path = root.join(&name);
        let file = match kind {
            FileKind::Run => continue,
            // It may grow, with commits that come after another manifest.
            FileKind::Log => fs.open(&path).and_then(HeldLog::hold),
            _ => fs.open(&path).map(Arc::from),
        };
        files.extend(if_present(file, &path)?.map(|file| (name, file)));
    }
    Ok(files)
}

impl HeldLog {
    fn hold(file: Box<dyn ReadFile>) -> io::Result<Arc<dyn ReadFile>> {
        let start = file.read_at(0, START_BYTES.min(file.size()? as usize))?;
        let size = file.size()?;
        let (mut end, mut end_offset) = (Vec::new(), size);
        while end_offset > 0 && end.iter().all(|byte| *byte == 0) {
            let len = end_offset.min(LOG_END_BYTES);
            end_offset -= len;
            end = file.read_at(end_offset, len as usize)?;
        }
        Ok(Arc::new(Self { file, start, size, end, end_offset }))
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
        let held = self.start.iter().skip(offset as usize);
        bytes.iter_mut().zip(held).for_each(|(byte, held)| *byte = *held);
        Ok(bytes)
    }
}
