//! The databases that this process has open. Connections that write to one directory share it.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

use barrow_sql::{Config, Database, Error, Result, code};

static WRITTEN: Mutex<Vec<Written>> = Mutex::new(Vec::new());
static LEASES: AtomicUsize = AtomicUsize::new(0);
static LEASING_PROCESS: AtomicU32 = AtomicU32::new(0);

struct Written {
    path: PathBuf,
    database: Database,
    memory_limit_bytes: usize,
    leases: usize,
}

/// Keeps a database open. Drop it after the sessions and responses that came from it.
pub struct Lease {
    /// Its place in [`WRITTEN`].
    path: Option<PathBuf>,
}

pub fn forked() -> Error {
    Error::new(code::WRONG_STATE, "this process was forked while a database was open").with_hint(
        "Close every connection before forking, or use multiprocessing's spawn or forkserver method.",
    )
}

/// The program may change its working directory while the database is open.
fn fixed(path: &Path) -> Result<PathBuf> {
    if path.to_string_lossy().contains("://") {
        return Ok(path.to_owned());
    }
    let invalid = |error| Error::new(code::INVALID_PARAMETER, format!("invalid path: {error}"));
    std::path::absolute(path).map_err(invalid)
}

impl Lease {
    /// Without a path, the database is a temporary one.
    pub fn open(
        path: Option<&Path>,
        read_only: bool,
        memory_limit: Option<&str>,
    ) -> Result<(Self, Database)> {
        // A fork leaves the database's threads behind, but not their places in the queues that all
        // of `parking_lot`'s locks share. So even a database that the child opens could crash.
        if LEASES.load(SeqCst) > 0 && LEASING_PROCESS.load(SeqCst) != std::process::id() {
            return Err(forked());
        }
        LEASING_PROCESS.store(std::process::id(), SeqCst);
        LEASES.fetch_add(1, SeqCst);
        let mut lease = Self { path: None };

        let mut config = Config::default();
        config.engine.read_only = read_only;
        memory_limit.iter().try_for_each(|limit| config.set("memory_limit", limit))?;
        let database = match path.map(fixed).transpose()? {
            None if read_only => {
                return Err(Error::new(code::INVALID_PARAMETER, "read_only needs a path"));
            }
            None => Database::temporary(config)?,
            Some(path) if read_only => Database::open_with(path, config)?,
            Some(path) => lease.share(&path, config, memory_limit.is_some())?,
        };
        Ok((lease, database))
    }

    fn share(&mut self, path: &Path, config: Config, has_own_limit: bool) -> Result<Database> {
        let real = || path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut all = WRITTEN.lock().expect("nothing panics under it");
        let memory_limit_bytes = config.engine.memory_limit_bytes;
        let index = match all.iter().position(|written| written.path == real()) {
            Some(index) => index,
            None => {
                let database = Database::open_with(path, config)?;
                all.push(Written { path: real(), database, memory_limit_bytes, leases: 0 });
                all.len() - 1
            }
        };
        let written = &mut all[index];
        if has_own_limit && written.memory_limit_bytes != memory_limit_bytes {
            let problem = "this process has the database open with another memory_limit";
            return Err(Error::new(code::IN_USE, problem).with_hint("Leave memory_limit out."));
        }
        written.leases += 1;
        self.path = Some(written.path.clone());
        Ok(written.database.clone())
    }
}

impl Drop for Lease {
    /// The database closes under the lock, so that another thread's open does not find it in use.
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            WRITTEN.lock().expect("nothing panics under it").retain_mut(|written| {
                written.leases -= usize::from(written.path == *path);
                written.leases > 0
            });
        }
        LEASES.fetch_sub(1, SeqCst);
    }
}
