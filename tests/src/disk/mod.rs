//! What the disk can do to a database: lose power, fail, fill up and rot; and that the
//! files of the first release still open.
//!
//! These try a sample of their cases. With `BARROW_SEEDS` they try all, and print how many.

mod damage;
mod failed_calls;
mod format_1;
mod full_disk;
mod power_loss;
mod story;
mod unsynced;

/// Whether to try the case with this number, in a test that usually tries one in `usual`.
fn is_sampled(case: usize, usual: usize) -> bool {
    case.is_multiple_of(usual) || std::env::var_os("BARROW_SEEDS").is_some()
}
