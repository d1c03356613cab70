//! Who a session serves, and what they may do.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering};

use barrow_engine::{Access, Catalog};

use crate::error::{Error, Result, code};
use crate::storage::Location;

static LAST_PROCESS_ID: AtomicI32 = AtomicI32::new(0);

#[derive(Clone, Debug)]
pub struct Client {
    pub user: String,
    pub database: String,
    /// Tells sessions apart, as PostgreSQL's backend process ids do.
    pub process_id: i32,
    pub origin: Origin,
    /// Whoever sets the first password may finish setting up, though others now need one.
    pub has_set_password: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// The process that opened the database, which may do anything.
    Embedded,
    Network {
        /// The id of the role `user`, which it proved to be. Absent if no role had a password yet.
        role: Option<u64>,
        /// The directory, without symbolic links, or the URL under which it may name files.
        files: Option<PathBuf>,
    },
}

impl Default for Client {
    fn default() -> Self {
        Self {
            user: "barrow".into(),
            database: "barrow".into(),
            process_id: LAST_PROCESS_ID.fetch_add(1, Ordering::Relaxed).wrapping_add(1) & i32::MAX,
            origin: Origin::Embedded,
            has_set_password: false,
        }
    }
}

pub(crate) fn denied(message: impl Into<String>) -> Error {
    Error::new(code::NO_PRIVILEGE, message)
}

impl Client {
    pub(crate) fn access(&self, catalog: &Catalog) -> Result<Access> {
        let id = match self.origin {
            Origin::Network { role: Some(id), .. } => id,
            Origin::Network { .. } if !self.has_set_password && catalog.has_passwords() => {
                return Err(denied("a password has been set since this connection was made")
                    .with_hint("Connect again, with a role and its password."));
            }
            _ => return Ok(Access::Admin),
        };
        let dropped = || denied(format!("role \"{}\" has been dropped", self.user));
        catalog
            .roles
            .get(&self.user)
            .filter(|account| account.id == id)
            .map(|account| account.access)
            .ok_or_else(dropped)
    }

    /// The path of a file that the client names, which need not exist yet.
    pub(crate) fn resolve(&self, name: &str) -> Result<PathBuf> {
        match self.locate(name)? {
            Location::Directory(path) if is_in_database(&path) => {
                Err(denied(format!("\"{name}\" is in the directory of a database or a backup")))
            }
            Location::Directory(path) => Ok(path),
            Location::S3(_) => Err(Error::unsupported(
                "COPY with a file in S3",
                "Name a local file, or use psql's \\copy.",
            )),
        }
    }

    /// The place that the client names, by a path or a URL.
    pub(crate) fn locate(&self, name: &str) -> Result<Location> {
        let named = Location::parse(name)?;
        let root = match &self.origin {
            Origin::Embedded => return Ok(named),
            Origin::Network { files: Some(root), .. } => Location::parse(root)?,
            Origin::Network { files: None, .. } => {
                return Err(denied("this server lets no client name its files").with_hint(
                    "Use psql's \\copy for a file of your own, or start the server with --files DIR.",
                ));
            }
        };
        let allowed = match (root, named) {
            (Location::Directory(root), Location::Directory(path)) => real_path(&root.join(path))
                .filter(|real| real.starts_with(root))
                .map(Location::Directory),
            (Location::S3(root), Location::Directory(path)) if path.is_relative() => {
                Some(Location::S3(root.join(&path)?))
            }
            (Location::S3(root), Location::S3(prefix)) => {
                root.holds(&prefix).then_some(Location::S3(prefix))
            }
            _ => None,
        };
        // One answer for all that is outside, so that it does not tell which files exist there.
        allowed.ok_or_else(|| {
            denied(format!("\"{name}\" is not under the server's --files directory"))
        })
    }
}

/// Its files hold password verifiers and deleted values, and are not for `COPY` to replace. A
/// backup that is being written has its lock, and no manifest yet.
fn is_in_database(path: &Path) -> bool {
    let mut magic = [0; 6];
    let manifest = File::open(path.with_file_name("MANIFEST"));
    manifest.and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"BARROW"
        || path.with_file_name("LOCK").is_file()
}

/// With the symbolic links of its existing part followed. A broken link has none.
fn real_path(path: &Path) -> Option<PathBuf> {
    match path.symlink_metadata() {
        Ok(_) => path.canonicalize().ok(),
        Err(_) => Some(real_path(path.parent()?)?.join(path.file_name()?)),
    }
}
