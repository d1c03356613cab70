//! Undoing deletes, purging them on time or at once, and backups.

mod backup;
mod deadline;
pub mod decode;
mod purge;
mod undelete;

use std::path::Path;

use barrow_engine::fs::Fs;
use barrow_sql::{Config, Database};

use crate::harness::{DATA, Harness, Setup};

impl Setup {
    /// For opening or checking any directory on the simulated disk.
    pub fn config_on_disk(&self) -> Config {
        let mut config = self.config.clone();
        config.engine.fs = std::sync::Arc::new(self.fs.clone());
        config.engine.clock = self.clock.clone();
        config
    }

    /// What `barrow verify` finds wrong.
    pub fn problems_in(&self, directory: &str) -> Vec<String> {
        match Database::verify(directory, &self.config_on_disk()) {
            Ok(verified) => verified.problems.iter().map(ToString::to_string).collect(),
            Err(error) => vec![error.message.clone()],
        }
    }

    pub fn file_names(&self, directory: &str) -> Vec<String> {
        self.fs.list(Path::new(directory)).unwrap()
    }
}

impl Harness {
    /// Lets time pass as it does for a server, which looks for work each second.
    pub fn idle(&self, seconds: u64) {
        for _ in 0..seconds {
            self.advance(1);
            self.database.engine().maintain().unwrap();
        }
    }

    /// Runs each statement a second after the one before.
    #[track_caller]
    pub fn run_in_turn(&mut self, statements: &str) {
        for sql in statements.split(';') {
            self.advance(1);
            self.run(sql);
        }
    }

    /// The number in the command tag.
    #[track_caller]
    fn count(&mut self, sql: &str) -> u64 {
        let response = self.session.execute(sql, &[]);
        response.unwrap_or_else(|error| panic!("{sql}: {error:?}")).row_count().unwrap()
    }

    /// The kinds of file that hold `marker`, once decoded.
    pub fn holders_of(&self, marker: &str) -> Vec<String> {
        decode::holders_of(&self.setup, DATA, marker)
    }
}
