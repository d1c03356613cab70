//! `BACKUP TO` a prefix in S3.
//!
//! It uploads the files whose contents the present backup lacks, switches the index, and then
//! removes what that no longer lists. Of two backups at once only one can switch the index, and
//! the winner spares later generations, so nothing that an index lists is ever removed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::sync::Arc;

use barrow_engine::fs::ReadFile;
use barrow_engine::{BackupTarget, Copied, Error, Image, Result};
use futures::{StreamExt, TryStreamExt};
use object_store::multipart::MultipartStore;
use object_store::path::Path as ObjectPath;
use object_store::{MultipartId, ObjectStore, ObjectStoreExt, PutMode};
use sha2::{Digest, Sha256};

use super::Prefix;
use super::bucket::Bucket;
use super::index::{self, Index, StoredFile};

const PART_BYTES: u64 = 8 << 20;
/// S3's limit. The parts of a file over 78 GiB grow to meet it.
const PARTS_MAX: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
/// So many parts need this long at a megabit a second.
const PART_TIMEOUT: &str = "5min";
const DIGEST_BYTES: usize = 1 << 20;

type GoOn<'a> = &'a dyn Fn() -> Result<()>;

pub(crate) struct Upload {
    bucket: Bucket,
    /// The objects that it has begun to write.
    written: Vec<ObjectPath>,
    unfinished: Option<(ObjectPath, MultipartId)>,
    /// From then on, the objects may be listed by an index whatever answer came back.
    has_sent_index: bool,
}

impl Upload {
    pub fn new(prefix: &Prefix) -> crate::Result<Self> {
        let bucket = Bucket::new(prefix, PART_TIMEOUT)?;
        Ok(Self { bucket, written: Vec::new(), unfinished: None, has_sent_index: false })
    }

    /// The size of each object directly under the prefix.
    fn list(&self, go_on: GoOn) -> Result<HashMap<String, u64>> {
        let prefix = self.bucket.prefix.path.clone();
        let list = |store: Arc<_>| async move {
            ObjectStore::list_with_delimiter(&store, Some(&prefix)).await
        };
        let objects = self.bucket.run(list, go_on)?.objects.into_iter();
        Ok(objects.filter_map(|it| Some((it.location.filename()?.to_owned(), it.size))).collect())
    }

    fn remove(&self, objects: Vec<ObjectPath>, go_on: GoOn) -> Result<()> {
        let objects = futures::stream::iter(objects).map(Ok).boxed();
        self.bucket.run(|store| store.delete_stream(objects).try_collect::<Vec<_>>(), go_on)?;
        Ok(())
    }

    fn put(
        &mut self,
        name: &str,
        file: &dyn ReadFile,
        stored: &StoredFile,
        go_on: GoOn,
    ) -> Result<()> {
        let (path, size) = (self.bucket.path(&stored.object), stored.size_bytes);
        let part_bytes = PART_BYTES.max(size.div_ceil(PARTS_MAX));
        let part = |offset: u64| read(name, file, offset, part_bytes.min(size - offset) as usize);
        self.written.push(path.clone());
        if size <= part_bytes {
            let bytes = part(0)?.into();
            let put = self.bucket.run(|store| async move { store.put(&path, bytes).await }, go_on);
            return put.map(drop);
        }
        let own = path.clone();
        let id =
            self.bucket.run(|store| async move { store.create_multipart(&own).await }, go_on)?;
        self.unfinished = Some((path.clone(), id.clone()));
        let (offsets, mut parts) = (Vec::from_iter((0..size).step_by(part_bytes as usize)), vec![]);
        for offsets in offsets.chunks(PARTS_AT_ONCE) {
            let contents: Vec<_> = offsets.iter().copied().map(part).collect::<Result<_>>()?;
            let (path, id, numbers) = (path.clone(), id.clone(), parts.len()..);
            parts.extend(self.bucket.run(
                |store| async move {
                    let puts = numbers
                        .zip(contents)
                        .map(|(number, bytes)| store.put_part(&path, &id, number, bytes.into()));
                    futures::future::try_join_all(Vec::from_iter(puts)).await
                },
                go_on,
            )?);
        }
        self.bucket
            .run(|store| async move { store.complete_multipart(&path, &id, parts).await }, go_on)?;
        self.unfinished = None;
        Ok(())
    }

    /// No cancel stops this, so that the statement can tell whether it happened.
    fn switch(&mut self, index: &Index, mode: PutMode) -> Result<()> {
        let path = self.bucket.path(index::NAME);
        let json = index.encode();
        self.has_sent_index = true;
        let Err(error) = self.bucket.run(
            |store| async move { store.put_opts(&path, json.into(), mode.into()).await },
            &|| Ok(()),
        ) else {
            return Ok(());
        };
        // A request that succeeded unheard fails when it is repeated.
        match Index::fetch(&self.bucket, &|| Ok(())) {
            Ok(Some((found, _))) if found == *index => Ok(()),
            Ok(Some((found, _))) if found.generation >= index.generation => {
                self.has_sent_index = found.generation > index.generation;
                let problem = "another backup to it finished while this one ran";
                Err(self.bucket.failure(io::Error::other(problem)))
            }
            _ => Err(error),
        }
    }

    /// Removes what earlier backups, finished or not, have left.
    fn sweep(&self, index: &Index) -> Result<()> {
        let listed: HashSet<_> = index.files.values().map(|file| &file.object).collect();
        let is_stale = |object: &String| {
            index::generation_of(object).is_some_and(|generation| generation <= index.generation)
                && !listed.contains(object)
        };
        let stale = self.list(&|| Ok(()))?.into_keys().filter(is_stale);
        self.remove(stale.map(|object| self.bucket.path(&object)).collect(), &|| Ok(()))
    }
}

fn read(name: &str, file: &dyn ReadFile, offset: u64, len: usize) -> Result<Vec<u8>> {
    file.read_at(offset, len).map_err(|source| Error::Io { path: name.into(), source })
}

/// Its size and its SHA-256.
fn digest(name: &str, file: &dyn ReadFile, go_on: GoOn) -> Result<(u64, String)> {
    let size = file.size().map_err(|source| Error::Io { path: name.into(), source })?;
    let mut hasher = Sha256::new();
    for offset in (0..size).step_by(DIGEST_BYTES) {
        go_on()?;
        hasher.update(read(name, file, offset, DIGEST_BYTES.min((size - offset) as usize))?);
    }
    Ok((size, hex::encode(hasher.finalize())))
}

impl BackupTarget for Upload {
    fn location(&self) -> String {
        self.bucket.prefix.to_string()
    }

    fn replaces(&self) -> bool {
        true
    }

    fn store(&mut self, image: &Image, go_on: GoOn) -> Result<Copied> {
        let (earlier, version) = Index::fetch(&self.bucket, go_on)?.unzip();
        if earlier.as_ref().is_some_and(|earlier| earlier.lineage != image.lineage()) {
            let problem = format!("{} holds the backup of another database", self.bucket.prefix);
            return Err(Error::Invalid(problem));
        }
        let (generation, attempt) =
            (earlier.as_ref().map_or(1, |earlier| earlier.generation + 1), rand::random());
        // Copies that have diverged use the same names for other contents, so only these count.
        let present = self.list(go_on)?;
        let reusable: HashMap<_, _> = (earlier.iter().flat_map(|earlier| earlier.files.values()))
            .filter(|stored| present.get(&stored.object) == Some(&stored.size_bytes))
            .map(|stored| (&stored.sha256, &stored.object))
            .collect();

        let (mut files, mut new) = (BTreeMap::new(), BTreeMap::new());
        for (name, file) in image.files()? {
            let (size_bytes, sha256) = digest(&name, &*file, go_on)?;
            let object = reusable.get(&sha256).map(ToString::to_string).unwrap_or_else(|| {
                new.insert(name.clone(), file);
                index::object_name(generation, attempt, &name)
            });
            files.insert(name, StoredFile { object, size_bytes, sha256 });
        }
        image.check(|name| new.contains_key(name), go_on)?;
        for (name, file) in &new {
            self.put(name, file, &files[name], go_on)?;
        }
        let bytes = new.keys().map(|name| files[name].size_bytes).sum();

        let index = Index { lineage: image.lineage(), generation, files };
        self.switch(&index, version.map_or(PutMode::Create, PutMode::Update))?;
        if let Err(error) = self.sweep(&index) {
            tracing::warn!("objects of an earlier backup remain until the next: {error}");
        }
        Ok(Copied { files: new.len(), bytes })
    }

    fn take_back(&mut self) -> Result<()> {
        if self.has_sent_index {
            return Err(self.bucket.failure(io::Error::other("the backup may be in place")));
        }
        if let Some((path, id)) = self.unfinished.take() {
            let abort = |store: Arc<_>| async move {
                MultipartStore::abort_multipart(&*store, &path, &id).await
            };
            let _ = self.bucket.run(abort, &|| Ok(()));
        }
        let written = std::mem::take(&mut self.written);
        self.remove(written, &|| Ok(()))
    }
}
