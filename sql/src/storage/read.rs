//! A backup in S3, as files that the engine can read.
//!
//! The engine asks for a few kilobytes at a time, and a request takes tens of milliseconds. So
//! objects are fetched in pages, and ahead of a reader that goes through them in order.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, OnceLock};

use barrow_engine::fs::{FixedFs, ReadFile};
use bytes::Bytes;
use object_store::ObjectStoreExt;
use object_store::path::Path as ObjectPath;
use parking_lot::Mutex;

use super::Prefix;
use super::bucket::{Bucket, without_secrets};
use super::index::Index;
use crate::error::{Error, Result, code};

const PAGE_BYTES: u64 = 1 << 20;
const PAGE_TIMEOUT: &str = "30s";
const PAGES_AHEAD: u64 = 4;
/// They are searched one by one, and the engine caches what it decodes from them.
const PAGES_MAX: usize = 512;

type Page = OnceLock<io::Result<Bytes>>;
/// The numbers of the object and of the page.
type PageKey = (usize, u64);

struct Pages {
    bucket: Bucket,
    /// The latest used comes first.
    recent: Mutex<VecDeque<(PageKey, Arc<Page>)>>,
    capacity: usize,
    run_blocking: fn(&mut dyn FnMut()),
}

struct Object {
    pages: Arc<Pages>,
    number: usize,
    path: ObjectPath,
    size_bytes: u64,
}

pub(super) fn mount(
    prefix: &Prefix,
    cache_bytes: usize,
    run_blocking: fn(&mut dyn FnMut()),
) -> Result<FixedFs> {
    let bucket = Bucket::new(prefix, PAGE_TIMEOUT)?;
    let (index, _) = Index::fetch(&bucket, &|| Ok(()))?
        .ok_or_else(|| Error::new(code::NO_FILE, format!("there is no backup at {prefix}")))?;
    let capacity = (cache_bytes / PAGE_BYTES as usize).clamp(2, PAGES_MAX);
    let pages = Arc::new(Pages { bucket, recent: Mutex::default(), capacity, run_blocking });
    let files = index.files.into_iter().enumerate().map(|(number, (name, stored))| {
        let (path, size_bytes) = (pages.bucket.path(&stored.object), stored.size_bytes);
        (name, Arc::new(Object { pages: pages.clone(), number, path, size_bytes }) as _)
    });
    Ok(FixedFs(files.collect()))
}

/// Fails the page if its request is dropped, so that no reader waits for ever.
struct Fetching(Arc<Page>);

impl Drop for Fetching {
    fn drop(&mut self) {
        self.0.get_or_init(|| Err(io::Error::other("the request was lost")));
    }
}

impl Object {
    fn fetch(&self, number: u64) -> Arc<Page> {
        let (page, bucket) = (Arc::<Page>::default(), &self.pages.bucket);
        let range = number * PAGE_BYTES..self.size_bytes.min((number + 1) * PAGE_BYTES);
        let (fetching, store, path) =
            (Fetching(page.clone()), bucket.store.clone(), self.path.clone());
        bucket.threads.handle.spawn(async move {
            let fetched = match store.get_range(&path, range.clone()).await {
                Ok(bytes) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
                Ok(_) => Err(io::Error::other("its object is cut short")),
                Err(object_store::Error::NotFound { .. }) => Err(io::Error::other(
                    "its object is gone; if a newer backup has replaced this one, open that",
                )),
                Err(error) => Err(without_secrets(&error)),
            };
            fetching.0.get_or_init(|| fetched);
        });
        page
    }

    fn request(&self, number: u64) -> Arc<Page> {
        let (mut recent, capacity) = (self.pages.recent.lock(), self.pages.capacity);
        let is_in_order = recent.iter().any(|(key, _)| (key.0, key.1 + 1) == (self.number, number));
        let ahead = if is_in_order { PAGES_AHEAD.min(capacity as u64 / 8) } else { 0 };
        let end = (number + 1 + ahead).min(self.size_bytes.div_ceil(PAGE_BYTES));
        for number in (number..end).rev() {
            let key = (self.number, number);
            let known = recent.iter().position(|(other, _)| *other == key);
            let page = (known.and_then(|index| recent.remove(index)).map(|(_, page)| page))
                .filter(|page| !page.get().is_some_and(io::Result::is_err));
            recent.push_front((key, page.unwrap_or_else(|| self.fetch(number))));
        }
        recent.truncate(capacity);
        recent[0].1.clone()
    }
}

impl ReadFile for Object {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size_bytes)
    }

    fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        if offset.saturating_add(len as u64) > self.size_bytes {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let position = offset + bytes.len() as u64;
            let page = self.request(position / PAGE_BYTES);
            if page.get().is_none() {
                (self.pages.run_blocking)(&mut || _ = page.wait());
            }
            let page = page.wait().as_ref().map_err(|error| io::Error::other(error.to_string()))?;
            let rest = &page[(position % PAGE_BYTES) as usize..];
            bytes.extend_from_slice(&rest[..rest.len().min(len - bytes.len())]);
        }
        Ok(bytes)
    }
}
