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
use std::path::PathBuf;

use barrow_engine as engine;
use object_store::{ObjectStoreExt, UpdateVersion};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::bucket::Bucket;

pub(super) const NAME: &str = "BACKUP.json";
const FORMAT_VERSION: u32 = 1;

/// What lies around the index in its object.
#[derive(Serialize, Deserialize)]
struct Envelope {
    format_version: u32,
    /// Of the text of `index`.
    sha256: String,
    index: Index,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Index {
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
        Ok(Some((Self::decode(&bytes, format!("{}/{NAME}", bucket.prefix).into())?, version)))
    }

    pub fn encode(&self) -> Vec<u8> {
        let text = serde_json::to_vec(self).expect("an index is plain data");
        let (sha256, index) = (hex::encode(Sha256::digest(text)), self.clone());
        serde_json::to_vec(&Envelope { format_version: FORMAT_VERSION, sha256, index })
            .expect("an index is plain data")
    }

    fn decode(bytes: &[u8], path: PathBuf) -> engine::Result<Self> {
        #[derive(Deserialize)]
        struct AnyFormat {
            format_version: u32,
        }
        if let Ok(AnyFormat { format_version: version }) = serde_json::from_slice(bytes)
            && version != FORMAT_VERSION
        {
            return Err(engine::Error::UnknownFormat { path, version });
        }
        (serde_json::from_slice::<Envelope>(bytes).ok())
            .map(|envelope| envelope.index)
            .filter(|index| index.encode() == bytes)
            .ok_or_else(|| engine::Error::Corrupt { path, problem: "it is no intact index".into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"format_version":1,"sha256":"6269ab0ef90a91770085bf2e615646dfb8e97f554196b249b1769736c7bb73d9","index":{"lineage":9,"generation":2,"files":{"MANIFEST":{"object":"2-0000000000000001-MANIFEST","size_bytes":70,"sha256":"ab"}}}}"#;

    #[test]
    fn the_layout_of_format_1_is_read_and_written() {
        let index = Index::decode(STORED.as_bytes(), NAME.into()).unwrap();
        assert_eq!((index.generation, index.files["MANIFEST"].size_bytes), (2, 70));
        assert_eq!(index.encode(), STORED.as_bytes());
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_refused() {
        for bit in 0..STORED.len() * 8 {
            let mut flipped = Vec::from(STORED);
            flipped[bit / 8] ^= 1 << (bit % 8);
            for damaged in [&flipped, &STORED.as_bytes()[..bit / 8]] {
                let error = Index::decode(damaged, NAME.into()).err().expect("it is damaged");
                assert!(error.to_string().contains(NAME), "{error}");
            }
        }
    }
}
