//! The one object that says which others make up the backup under a prefix.
//!
//! ```text
//! BACKUP.json                                the index
//! 7-9f3c52d1a0b4e867-000000000012.segment    generation - attempt - file name
//! ```
//!
//! No object but the index is ever written twice, so a reader gets the bytes that it expects or
//! none. The index is replaced only if it is still the one that the backup started from.

use std::collections::BTreeMap;
use std::io;

use barrow_engine as engine;
use object_store::{ObjectStoreExt, UpdateVersion};
use serde::{Deserialize, Serialize};

use super::bucket::Bucket;

pub(super) const NAME: &str = "BACKUP.json";
pub(super) const FORMAT_VERSION: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Index {
    pub format_version: u32,
    pub lineage: Option<u64>,
    /// One more than that of the index that it replaced.
    pub generation: u64,
    /// By their names in a data directory.
    pub files: BTreeMap<String, StoredFile>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredFile {
    pub object: String,
    pub size_bytes: u64,
    pub sha256: String,
}

pub(super) fn object_name(generation: u64, attempt: u64, file: &str) -> String {
    format!("{generation}-{attempt:016x}-{file}")
}

/// Nothing, for an object that no backup wrote.
pub(super) fn generation_of(object: &str) -> Option<u64> {
    let [generation, attempt, file] = object.split('-').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (generation, attempt) = (generation.parse().ok()?, u64::from_str_radix(attempt, 16).ok()?);
    let is_ours = ["MANIFEST", ".log", ".segment", ".history"].iter().any(|it| file.ends_with(it));
    (is_ours && object_name(generation, attempt, file) == object).then_some(generation)
}

impl Index {
    pub fn fetch(
        bucket: &Bucket,
        go_on: &dyn Fn() -> engine::Result<()>,
    ) -> engine::Result<Option<(Self, UpdateVersion)>> {
        let path = bucket.path(NAME);
        let fetched = bucket.run(
            |store| async move {
                let found = store.get(&path).await?;
                let (e_tag, version) = (found.meta.e_tag.clone(), found.meta.version.clone());
                Ok((found.bytes().await?, UpdateVersion { e_tag, version }))
            },
            go_on,
        );
        let (bytes, version) = match fetched {
            Err(engine::Error::Io { source, .. }) if source.kind() == io::ErrorKind::NotFound => {
                return Ok(None);
            }
            fetched => fetched?,
        };
        #[derive(Deserialize)]
        struct AnyFormat {
            format_version: u32,
        }
        let path = || format!("{}/{NAME}", bucket.prefix).into();
        let damaged = |_| engine::Error::Corrupt { path: path(), problem: "it is no index".into() };
        match serde_json::from_slice::<AnyFormat>(&bytes).map_err(damaged)?.format_version {
            FORMAT_VERSION => Ok(Some((serde_json::from_slice(&bytes).map_err(damaged)?, version))),
            version => Err(engine::Error::UnknownFormat { path: path(), version }),
        }
    }
}
