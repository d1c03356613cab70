//! Keeps a query that warns a hundred thousand times a second from filling the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const LINES_PER_SECOND_MAX: u64 = 20;

/// When the current second began, and how many lines were offered in it.
static SECOND: Mutex<Option<(Instant, u64)>> = Mutex::new(None);

pub(crate) fn warn(message: &str) {
    let mut second = SECOND.lock();
    if let Some((_, offered)) =
        second.take_if(|(start, _)| start.elapsed() >= Duration::from_secs(1))
        && offered > LINES_PER_SECOND_MAX
    {
        tracing::warn!(
            "{} more tombstone warnings were not logged",
            offered - LINES_PER_SECOND_MAX
        );
    }
    let (_, offered) = second.get_or_insert_with(|| (Instant::now(), 0));
    *offered += 1;
    if *offered <= LINES_PER_SECOND_MAX {
        tracing::warn!("{message}");
    }
}
