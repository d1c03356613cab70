//! Flushes and compactions: the same rewrite, of a memtable or of segments.

mod blockers;
pub(crate) mod deadline;
mod erase;
mod flush;
mod policy;
mod purge;
mod rewrite;

use std::sync::Arc;

pub use blockers::{PurgeBlocker, Reason};
pub use erase::Erased;
pub(crate) use purge::LateWrites;
pub use rewrite::Outcome;

use self::deadline::Attempts;
use self::purge::{Horizon, Purge};
use self::rewrite::{Rewrite, Rewritten};
use crate::directory::FileId;
use crate::engine::{Core, Engine};
use crate::error::Result;
use crate::history::Archive;
use crate::segment::Segment;
use crate::snapshot::Snapshot;
use crate::sources::Sources;
use crate::switch::FileChange;
use crate::table::Table;
use crate::time::ServerTime;

/// After this many races with backdated writes, a compaction leaves purging to a later one.
const PURGE_ATTEMPTS: usize = 3;
/// One that fails, on damage or for want of space, is not tried again for this many times as long
/// as it took. It would otherwise keep a core busy and the disk full.
const REST_FACTOR: i64 = 10;

struct Job<'a> {
    goal: Goal,
    /// `None` for all.
    segments: Option<&'a [FileId]>,
    go_on: &'a (dyn Fn() -> Result<()> + Sync),
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    /// Merges the segments into one, and purges what may go.
    Merge,
    /// Removes those of which everything may go, and writes nothing.
    Drop,
    /// Merges with no grace, and removes all history.
    Erase,
}

impl<'a> Job<'a> {
    fn new(goal: Goal, segments: Option<&'a [FileId]>) -> Self {
        Self { goal, segments, go_on: &|| Ok(()) }
    }
}

/// Runs `work` at the priority of the background threads.
pub(crate) fn yielding<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            crate::yield_to_requests();
            work()
        });
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Engine {
    /// Flushes, merges all segments into one, and purges what may go.
    pub fn compact(&self, table: &Arc<Table>) -> Result<Outcome> {
        let _one_at_a_time = table.compacting.lock();
        yielding(|| {
            self.core.flush(table)?;
            let outcome = self.core.compact(table, &Job::new(Goal::Merge, None))?;
            self.core.trim_history(table, true).map(|()| outcome)
        })
    }

    /// Merges just these segments, and purges what may go.
    pub fn compact_segments(&self, table: &Arc<Table>, segments: &[FileId]) -> Result<Outcome> {
        let _one_at_a_time = table.compacting.lock();
        self.core.compact(table, &Job::new(Goal::Merge, Some(segments)))
    }
}

impl Core {
    pub(crate) fn compact_if_due(&self, table: &Arc<Table>) -> Result<()> {
        let Some(mut attempts) = table.compacting.try_lock() else { return Ok(()) };
        let began_at = self.options.clock.now();
        if attempts.rest.contains(&began_at) && !self.is_behind(table) {
            return Ok(());
        }
        self.compact_now(table, &mut attempts).inspect_err(|_| {
            let now = self.options.clock.now();
            attempts.rest = now..ServerTime(now.0 + REST_FACTOR * (now.0 - began_at.0));
        })
    }

    fn compact_now(&self, table: &Arc<Table>, attempts: &mut Attempts) -> Result<()> {
        self.drop_spent(table, attempts)?;
        if !self.meet_deadline(table, attempts)?
            && let Some(segments) =
                policy::by_shape(&table.files(), &table.retention(), self.options.tier_segments)
        {
            self.compact(table, &Job::new(Goal::Merge, Some(&segments)))?;
        }
        self.trim_history(table, false)
    }

    /// The caller holds [`Table::compacting`].
    fn compact(&self, table: &Arc<Table>, job: &Job) -> Result<Outcome> {
        let mut attempts = 0;
        loop {
            let attempt =
                self.reserve.lend(|| self.try_compact(table, job, attempts < PURGE_ATTEMPTS));
            table.writer.lock().late_writes = None;
            if let Some(outcome) = attempt? {
                return Ok(outcome);
            }
            attempts += 1;
        }
    }

    /// Returns nothing, having changed nothing, if a late write needs something that it purged.
    fn try_compact(
        &self,
        table: &Arc<Table>,
        job: &Job,
        may_purge: bool,
    ) -> Result<Option<Outcome>> {
        let mut writer = table.writer.lock();
        table.check_current()?;
        let snapshot = self.snapshot_at(table, self.log.appended(), self.options.clock.now());
        let is_input =
            |segment: &Segment| job.segments.is_none_or(|ids| ids.contains(&segment.entry.id));
        let (mut inputs, mut outside) = snapshot.sources.split(is_input);
        let pending = table.pending_writes();
        writer.late_writes = Some(LateWrites::new(inputs.max_timestamp()));
        drop(writer);

        let horizon = match job.goal {
            Goal::Erase => Horizon::without_grace(&table.retention(), snapshot.now),
            _ => Horizon::at(&table.retention(), snapshot.now),
        };
        if job.goal == Goal::Drop {
            let ids = blockers::droppable(horizon, &snapshot.sources, &inputs, &pending)?;
            (inputs, outside) =
                snapshot.sources.split(|it| may_purge && ids.contains(&it.entry.id));
        }
        if inputs.segments.is_empty() && job.goal != Goal::Erase {
            return Ok(Some(Outcome::default()));
        }
        // The purge may rely on a tombstone in the memtable, which a crash must then not take.
        self.log.sync_through(snapshot.seq)?;
        let purge = Purge::new(horizon, &inputs, &outside, pending);
        let Rewritten { change, outcome, max_purged } = if job.goal == Goal::Drop {
            Rewritten { max_purged: Some(inputs.max_timestamp()), ..Rewritten::default() }
        } else {
            let archive =
                Archive::new(self, &snapshot, (&inputs, &outside), job.goal == Goal::Merge)?;
            Rewrite::new(self, &snapshot, &inputs, may_purge.then_some(&purge), archive)?
                .run(|| self.maintenance.check_running().and_then(|()| (job.go_on)()))?
        };

        // Held through the switch: a backdated write lands before the check or after the purge.
        let writer = max_purged.map(|_| table.writer.lock());
        if let (Some(late), Some(max_purged)) =
            (writer.as_ref().and_then(|writer| writer.late_writes.as_ref()), max_purged)
            && purge.missed(late, &inputs, max_purged)?
        {
            return Ok(None);
        }
        let purged_through = max_purged.map(|_| horizon.deleted);
        let change = completed(change, job.goal, &snapshot, &inputs, purged_through);
        self.change_files(vec![(table, change)]).map(|()| Some(outcome))
    }
}

/// Adds to a compaction's new files what they replace.
fn completed(
    mut change: FileChange,
    goal: Goal,
    snapshot: &Snapshot,
    inputs: &Sources,
    purged_through: Option<ServerTime>,
) -> FileChange {
    change.removed = inputs.segments.iter().map(|segment| segment.entry.id).collect();
    // An older snapshot would not see the writes that this purge relied on.
    change.visible_from = snapshot.seq;
    change.purges = purged_through.is_some() || goal == Goal::Erase;
    if goal == Goal::Erase {
        change.removed.extend(snapshot.files.history.entries().map(|entry| entry.id));
        // No delete is left in part, so none needs to be barred from being undone.
        change.forgotten_through = ServerTime::MIN;
    } else if let Some(horizon) = purged_through {
        let deletions = inputs.segments.iter().map(|segment| segment.summary.last_deletion);
        let through = deletions.map(|last| last.min(horizon));
        change.forgotten_through = through.fold(change.forgotten_through, Ord::max);
    }
    change
}
