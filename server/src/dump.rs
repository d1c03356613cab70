//! `barrow dump` and `barrow load`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use barrow_sql::{Database, Error, Location, code};

use crate::explain_error;

pub fn dump(data: &Path, table: &str, as_lines: bool) -> anyhow::Result<()> {
    let database = Database::open_read_only(data).map_err(explain_error)?;
    database.dump(table, as_lines, QuietOnClose(io::stdout().lock())).map_err(explain_error)
}

/// Stops with nothing to say when the reader has gone, as `head` does.
struct QuietOnClose<W>(W);

impl<W: io::Write> io::Write for QuietOnClose<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect_err(|error| {
            if error.kind() == io::ErrorKind::BrokenPipe {
                std::process::exit(1);
            }
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn load(data: &Path, table: &str, files: &[PathBuf]) -> anyhow::Result<()> {
    crate::logging::to_stderr(&["barrow_engine"], Default::default());
    ensure!(
        !matches!(Location::parse(data).map_err(explain_error)?, Location::Directory(path) if !path.is_dir()),
        "there is no database in {}; create the table with barrow run first",
        data.display()
    );
    let database = Database::open(data).map_err(explain_error)?;
    let open = |path: &PathBuf| -> barrow_sql::Result<(String, Box<dyn Read>)> {
        if path.as_os_str() == "-" {
            return Ok(("stdin".into(), Box::new(io::stdin())));
        }
        let file = File::open(path).map_err(|error| {
            Error::new(code::IO, format!("could not open {}: {error}", path.display()))
        })?;
        Ok((path.display().to_string(), Box::new(file)))
    };
    let loaded = database.load(table, files.iter().map(open)).map_err(explain_error)?;
    for warning in &loaded.warnings {
        eprintln!(
            "WARNING:  {}\nHINT:  {}",
            warning.message,
            warning.hint.as_deref().unwrap_or_default()
        );
    }
    println!(
        "Loaded {} partitions and {} rows, with {} tombstones.",
        loaded.partitions, loaded.rows, loaded.tombstones
    );
    Ok(())
}
