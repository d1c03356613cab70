//! Undoing deletes, purging them on time or at once, and backups.

mod backup;
mod deadline;
pub mod decode;
mod purge;
mod undelete;

use crate::harness::{DATA, Harness};

impl Harness {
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
