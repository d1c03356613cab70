//! Purging on time, with no write or command to prompt it.
//!
//! ```text
//! deleted       grace over       half the deadline    three quarters    the deadline
//!    |-------------|---------------------|------------------|----------------|
//!                  |                     its file is        unless all of the file is
//!                  |                     rewritten          past grace by here
//!                  a file that is wholly past grace is dropped unread
//! ```

use std::ops::Range;
use std::sync::Arc;

use super::blockers::{self, Obstacle};
use super::purge::Horizon;
use super::{Goal, Job};
use crate::directory::FileId;
use crate::engine::Core;
use crate::error::Result;
use crate::schema::TableOptions;
use crate::segment::{Segment, Summary};
use crate::table::{Files, Table};
use crate::time::ServerTime;

/// What the background remembers of a table, so as not to repeat work that led nowhere.
#[derive(Default)]
pub(crate) struct Attempts {
    /// Segments that are wholly past grace, but hide something.
    undroppable: Vec<FileId>,
    retry_at: ServerTime,
    /// The time after a failure.
    pub(super) rest: Range<ServerTime>,
}

/// Whether a file whose contents end from `first` to `last` can wait until all are past grace.
fn can_go_whole(options: &TableOptions, first: ServerTime, last: ServerTime) -> bool {
    let seconds = options.purge_deadline_seconds;
    last <= first.plus_seconds(seconds / 2 + seconds / 4)
}

/// When such a file must be dealt with. Waiting lets one compaction purge much, and leaves it time
/// to finish.
pub(crate) fn due_at(options: &TableOptions, first: ServerTime, last: ServerTime) -> ServerTime {
    if first > options.repaired_through {
        return ServerTime::NEVER;
    }
    let half_way = options.grace_ends_at(first).plus_seconds(options.purge_deadline_seconds / 2);
    if can_go_whole(options, first, last) {
        half_way.max(options.grace_ends_at(last))
    } else {
        half_way
    }
}

pub(super) fn summary_due_at(options: &TableOptions, summary: &Summary) -> ServerTime {
    let last = if expires_whole(options, summary) { summary.last_end() } else { ServerTime::NEVER };
    due_at(options, summary.first_end(), last)
}

/// Whether it is likely to be dropped in time with no rewrite. Deletes mostly hide something.
pub(super) fn expires_whole(options: &TableOptions, summary: &Summary) -> bool {
    summary.deletes == 0
        && summary.last_end() != ServerTime::NEVER
        && can_go_whole(options, summary.first_end(), summary.last_end())
}

/// Whether a superseded tombstone is due. What it hid could be in any older segment.
fn needs_full_merge(files: &Files, options: &TableOptions, now: ServerTime) -> bool {
    files.supersedes_since().is_some_and(|since| due_at(options, since, ServerTime::NEVER) <= now)
}

fn is_due(files: &Files, options: &TableOptions, now: ServerTime) -> bool {
    needs_full_merge(files, options, now)
        || files.segments.iter().any(|segment| summary_due_at(options, &segment.summary) <= now)
}

impl Core {
    /// Drops the segments that are wholly past grace, and hide nothing in the others.
    pub(super) fn drop_spent(&self, table: &Arc<Table>, attempts: &mut Attempts) -> Result<()> {
        let horizon = Horizon::at(&table.retention(), self.options.clock.now());
        let spent = || -> Vec<FileId> {
            let files = table.files();
            let spent = files.segments.iter().filter(|it| horizon.has_passed_all(&it.summary));
            spent.map(|segment| segment.entry.id).collect()
        };
        let ids = spent();
        if ids.iter().any(|id| !attempts.undroppable.contains(id)) {
            self.compact(table, &Job::new(Goal::Drop, Some(&ids)))?;
            attempts.undroppable = spent();
            attempts.undroppable.retain(|id| ids.contains(id));
        }
        Ok(())
    }

    /// Returns whether anything was due.
    pub(super) fn meet_deadline(
        &self,
        table: &Arc<Table>,
        attempts: &mut Attempts,
    ) -> Result<bool> {
        let (options, now) = (table.retention(), self.options.clock.now());
        let pause_seconds = (options.purge_deadline_seconds / 8).max(1);
        // The pause is cut short if the clock steps back or the deadline is lowered.
        let is_pausing =
            now < attempts.retry_at && attempts.retry_at <= now.plus_seconds(pause_seconds);
        if is_pausing || !is_due(&table.files(), &options, now) {
            return Ok(false);
        }
        self.flush(table)?;
        let ids = match needs_full_merge(&table.files(), &options, now) {
            true => None,
            false => Some(self.past_grace_and_obstacles(table)?),
        };
        self.compact(table, &Job::new(Goal::Merge, ids.as_deref()))?;
        if is_due(&table.files(), &options, now) {
            attempts.retry_at = now.plus_seconds(pause_seconds);
        }
        Ok(true)
    }

    /// Taking what is not due yet too spares a large obstacle being rewritten again soon.
    fn past_grace_and_obstacles(&self, table: &Arc<Table>) -> Result<Vec<FileId>> {
        let snapshot = self.snapshot_at(table, self.log.appended(), self.options.clock.now());
        let options = table.retention();
        let horizon = Horizon::at(&options, snapshot.now);
        let is_taken = |Segment { summary, .. }: &Segment| {
            horizon.has_passed_some(summary)
                && (!expires_whole(&options, summary) || horizon.has_passed_all(summary))
        };
        let (taken, mut outside) = snapshot.sources.split(is_taken);
        outside.memtables.clear();
        let mut ids: Vec<_> = taken.segments.iter().map(|segment| segment.entry.id).collect();
        for obstacle in blockers::obstacles(horizon, &taken, &outside, Vec::new())? {
            if let Obstacle::Segment(id) = obstacle {
                ids.push(id);
            }
        }
        Ok(ids)
    }
}
