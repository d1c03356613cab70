//! Where a database lies: in a directory, or as a backup in S3.

mod bucket;
mod index;
mod read;
mod upload;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use barrow_engine::{self as engine, Copied, Engine, Options, Verified};
use object_store::path::Path as ObjectPath;
use url::Url;

pub(crate) use self::upload::Upload;
use crate::database::Database;
use crate::error::{Error, Result, code};
use crate::settings::Config;

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Directory(PathBuf),
    S3(Prefix),
}

/// `s3://bucket/path`
#[derive(Clone, Debug, PartialEq)]
pub struct Prefix {
    bucket: String,
    path: ObjectPath,
}

/// A scheme and then `://`, as RFC 3986 has it.
fn split_url(text: &str) -> Option<(&str, &str)> {
    text.split_once("://").filter(|(scheme, _)| {
        scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.chars().all(|next| next.is_ascii_alphanumeric() || "+-.".contains(next))
    })
}

impl Location {
    /// Takes a path, or a `file://` or `s3://` URL. No error repeats a URL, which may hold a key.
    pub fn parse(name: impl AsRef<Path>) -> Result<Self> {
        let name = name.as_ref();
        let Some((scheme, rest)) = name.to_str().and_then(split_url) else {
            return Ok(Self::Directory(name.into()));
        };
        match &*scheme.to_ascii_lowercase() {
            "s3" => Prefix::parse(rest).map(Self::S3),
            "file" => (Url::parse(&format!("file://{rest}")).ok())
                .and_then(|url| url.to_file_path().ok())
                .map(Self::Directory)
                .ok_or_else(|| invalid("a file URL has the form file:///directory")),
            _ => Err(Error::unsupported(
                format_args!("a URL that starts with {scheme}://"),
                "Name a directory, or s3://bucket/prefix.",
            )),
        }
    }

    /// The path and the options with which the engine reads what lies here.
    fn mount(&self, options: &Options) -> Result<(PathBuf, Options)> {
        let mut options = options.clone();
        let prefix = match self {
            Self::Directory(path) => return Ok((path.clone(), options)),
            Self::S3(prefix) => prefix,
        };
        if !options.read_only {
            let message = format!("{prefix} can be opened only to be read");
            return Err(Error::new(code::READ_ONLY, message).with_hint(
                "Open it read-only (--read-only), or copy it to a directory with barrow restore.",
            ));
        }
        let cache_bytes = options.memory_limit_bytes / 16;
        options.memory_limit_bytes -= cache_bytes;
        options.fs = Arc::new(read::mount(prefix, cache_bytes, options.run_blocking)?);
        Ok((prefix.to_string().into(), options))
    }
}

fn invalid(message: &str) -> Error {
    Error::new(code::INVALID_PARAMETER, message)
}

impl Prefix {
    fn parse(text: &str) -> Result<Self> {
        let (bucket, path) = text.split_once('/').unwrap_or((text, ""));
        let is_name = bucket.starts_with(|first: char| first.is_ascii_alphanumeric())
            && bucket.chars().all(|next| next.is_ascii_alphanumeric() || "-._".contains(next));
        match ObjectPath::parse(path) {
            Ok(path) if is_name && !text.contains(['?', '#']) => {
                Ok(Self { bucket: bucket.into(), path })
            }
            _ => Err(invalid("an S3 URL has the form s3://bucket/prefix").with_hint(
                "It takes no options, and no . or .. or empty part. Credentials come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
            )),
        }
    }

    pub(crate) fn join(&self, relative: &Path) -> Result<Self> {
        let path = Path::new(self.path.as_ref()).join(relative);
        Self::parse(&format!("{}/{}", self.bucket, path.display()))
    }

    /// Compares whole parts, so `s3://b/one` does not hold `s3://b/one-more`.
    pub(crate) fn holds(&self, other: &Self) -> bool {
        self.bucket == other.bucket && other.path.prefix_matches(&self.path)
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "s3://{}", self.bucket)?;
        self.path.parts().try_for_each(|part| write!(f, "/{}", part.as_ref()))
    }
}

pub(crate) fn open(location: &Path, config: &Config) -> Result<Engine> {
    let (path, options) = Location::parse(location)?.mount(&config.engine)?;
    Ok(Engine::open(&path, options)?)
}

fn mount_to_read(location: &Path, config: &Config) -> Result<(PathBuf, Options)> {
    Location::parse(location)?.mount(&Options { read_only: true, ..config.engine.clone() })
}

impl Database {
    /// Checks every checksum and invariant in a backup, or in a directory that may be in use.
    pub fn verify(location: impl AsRef<Path>, config: &Config) -> Result<Verified> {
        let (path, options) = mount_to_read(location.as_ref(), config)?;
        Ok(engine::verify(&path, &options)?)
    }

    /// Copies a backup to a directory that is new or empty, and checks the copy.
    pub fn restore(
        backup: impl AsRef<Path>,
        directory: impl AsRef<Path>,
        config: &Config,
    ) -> Result<Copied> {
        let Location::Directory(directory) = Location::parse(directory)? else {
            return Err(invalid("a backup can be restored only to a directory"));
        };
        let (source, options) = mount_to_read(backup.as_ref(), config)?;
        Ok(engine::restore(&source, &options, &directory, &config.engine.fs)?)
    }
}
