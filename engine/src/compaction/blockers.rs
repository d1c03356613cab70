//! Why tombstones are still there, found by asking [`Purge`] about each other source in turn.

use super::deadline;
use super::purge::{Horizon, Purge};
use crate::cell::Cell;
use crate::directory::{FileId, FileKind};
use crate::error::Result;
use crate::holders::Holder;
use crate::key::KeyRange;
use crate::reconcile::reconcile;
use crate::segment::{BlockInfo, Summary};
use crate::snapshot::Snapshot;
use crate::sources::{Purpose, Sources, Walk};
use crate::span::{Covers, Span};
use crate::time::ServerTime;

/// One reason that a memtable or segment still holds tombstones, or deleted data.
#[derive(Clone, Debug, PartialEq)]
pub struct PurgeBlocker {
    /// The name of a segment or history file, or `None` for what is in memory.
    pub segment: Option<String>,
    pub reason: Reason,
    /// What is in the way, unless that is time.
    pub blocker: Option<String>,
    /// When the reason will end, if that can be known.
    pub expected_at: Option<ServerTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Grace,
    Overlap,
    Reader,
    Replica,
}

impl Reason {
    pub fn name(self) -> &'static str {
        ["grace", "overlap", "reader", "replica"][self as usize]
    }
}

/// Where something older than a tombstone lies.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Obstacle {
    Memtable,
    Segment(FileId),
    Transaction,
}

/// Each memtable and segment alone; the latter with its id.
fn each_of(sources: &Sources) -> impl Iterator<Item = (Option<FileId>, Sources)> {
    let none = sources.filtered(|_| false);
    let memtables = sources.memtables.iter().map(|view| (None, vec![view.clone()], Vec::new()));
    let segments = sources.segments.iter();
    let segments = segments.map(|segment| (Some(segment.entry.id), vec![], vec![segment.clone()]));
    memtables.chain(segments).map(move |(id, memtables, segments)| {
        let mut alone = none.clone();
        (alone.memtables, alone.segments) = (memtables.into(), segments.into());
        (id, alone)
    })
}

/// What keeps anything in `source` that is past grace from being purged. It reads `source` only
/// while something `outside` could still turn out to.
pub(super) fn obstacles(
    horizon: Horizon,
    source: &Sources,
    outside: &Sources,
    pending: Vec<Span>,
) -> Result<Vec<Obstacle>> {
    let mut suspects: Vec<_> = each_of(outside)
        .map(|(id, other)| (id.map_or(Obstacle::Memtable, Obstacle::Segment), other, Vec::new()))
        .chain([(Obstacle::Transaction, outside.filtered(|_| false), pending)])
        .map(|(obstacle, other, pending)| (obstacle, Purge::new(horizon, source, &other, pending)))
        .filter(|(_, purge)| purge.may_be_blocked())
        .collect();
    let mut found = Vec::new();
    let mut walk = Walk::new(KeyRange::all(), false, Purpose::Rewrite);
    while !suspects.is_empty()
        && let Some(mut window) = walk.next_window(source)?
    {
        window.blocks.retain(|slice| {
            let BlockInfo { range, summary, .. } = slice.block.info();
            horizon.has_passed_some(summary)
                && suspects.iter().any(|(_, purge)| purge.may_be_blocked_in(range))
        });
        let mut ask = |blocks: &dyn Fn(&Purge) -> Result<bool>| {
            for index in (0..suspects.len()).rev() {
                if blocks(&suspects[index].1)? {
                    found.push(suspects.remove(index).0);
                }
            }
            Result::<()>::Ok(())
        };
        for span in window.clipped_spans().filter(|span| span.deletion.at <= horizon.deleted) {
            ask(&|purge| Ok(!purge.allows_span(&span)?))?;
        }
        let covers = Covers::new(&window.spans, &window.range);
        window.for_each_row(|key, cells| {
            reconcile(cells, covers.at(key), &source.schema);
            cells.retain(|cell| horizon.has_passed(cell.life));
            ask(&|purge| Ok(purge.take_from_row(key, &mut cells.clone())?.len() < cells.len()))
        })?;
    }
    Ok(found)
}

/// Those `candidates` that can be removed from `all` together, with nothing written in their place.
pub(super) fn droppable(
    horizon: Horizon,
    all: &Sources,
    candidates: &Sources,
    pending: &[Span],
) -> Result<Vec<FileId>> {
    let spent = candidates.segments.iter().filter(|it| horizon.has_passed_all(&it.summary));
    let mut ids: Vec<_> = spent.map(|segment| segment.entry.id).collect();
    loop {
        // One that stays may in turn hold up others.
        let (spent, outside) = all.split(|segment| ids.contains(&segment.entry.id));
        for (id, source) in each_of(&spent) {
            if !obstacles(horizon, &source, &outside, pending.to_vec())?.is_empty() {
                ids.retain(|other| Some(*other) != id);
            }
        }
        if ids.len() == spent.segments.len() {
            return Ok(ids);
        }
    }
}

/// A summary whose times are those of what is dead in `source` by `now`.
fn ends_in(source: &Sources, now: ServerTime) -> Result<Summary> {
    let mut dead = Summary::EMPTY;
    let mut walk = Walk::new(KeyRange::all(), false, Purpose::Rewrite);
    while let Some(mut window) = walk.next_window(source)? {
        window.spans.iter().for_each(|span| dead.add_cell(&Cell::over_row(span.deletion)));
        // A block is read only if some of it has expired and its summary does not tell how much.
        window.blocks.retain(|slice| {
            let mut summary = slice.block.info().summary;
            if summary.first_expiry > now {
                (summary.first_expiry, summary.last_expiry) = (ServerTime::NEVER, ServerTime::MIN);
            }
            let is_known = summary.last_expiry <= now;
            dead = if is_known { dead.merge(&summary) } else { dead };
            !is_known
        });
        let covers = Covers::new(&window.spans, &window.range);
        window.for_each_row(|key, cells| {
            reconcile(cells, covers.at(key), &source.schema);
            cells.iter().filter(|cell| !cell.is_live(now)).for_each(|cell| dead.add_cell(cell));
            Ok(())
        })?;
    }
    Ok(dead)
}

impl Snapshot {
    /// What is past grace and has no blocker goes with the next compaction, and is not listed.
    /// `away` names the replicas that no repair can reach.
    pub fn purge_blockers(&self, away: &[String]) -> Result<Vec<PurgeBlocker>> {
        let options = self.table.retention();
        let (grace, horizon) =
            (Horizon::of_grace(&options, self.now), Horizon::at(&options, self.now));
        let mut blockers = Vec::new();
        for (number, (segment, source)) in each_of(&self.sources).enumerate() {
            let mut add = |reason, blocker, expected_at| {
                let segment = segment.map(FileId::segment_name);
                blockers.push(PurgeBlocker { segment, reason, blocker, expected_at });
            };
            let dead = ends_in(&source, self.now)?;
            if !grace.has_passed_all(&dead) {
                add(Reason::Grace, None, Some(options.grace_ends_at(dead.last_end())));
            }
            if dead.last_end() > options.repaired_through {
                away.iter().for_each(|address| add(Reason::Replica, Some(address.clone()), None));
                if away.is_empty()
                    && grace.has_passed_some(&dead)
                    && grace.deleted > horizon.deleted
                {
                    add(Reason::Replica, Some("the next repair".into()), None);
                }
            }
            if !horizon.has_passed_some(&dead) {
                continue;
            }
            let (_, mut outside) = self.sources.split(|other| Some(other.entry.id) == segment);
            if segment.is_none() {
                outside.memtables.remove(number);
            }
            let summary = source.segments.first().map_or(&dead, |segment| &segment.summary);
            let due_at = Some(deadline::summary_due_at(&options, summary).max(self.now));
            for obstacle in obstacles(horizon, &source, &outside, self.table.pending_writes())? {
                match obstacle {
                    Obstacle::Memtable => add(Reason::Overlap, Some("memtable".into()), due_at),
                    Obstacle::Segment(id) => add(Reason::Overlap, Some(id.segment_name()), due_at),
                    Obstacle::Transaction => {
                        add(Reason::Reader, Some(Holder::Transaction.to_string()), None)
                    }
                }
            }
        }
        // History is listed only where it outlasts the tombstones, as when a value replaced a NULL.
        let in_grace = blockers.iter().filter(|blocker| blocker.reason == Reason::Grace);
        let explained = in_grace.filter_map(|blocker| blocker.expected_at).fold(self.now, Ord::max);
        for file in self.files.history.entries() {
            let ends_at = options.grace_ends_at(file.last_hidden_at);
            blockers.extend((options.undelete && ends_at > explained).then(|| PurgeBlocker {
                segment: Some(FileKind::History.file_name(file.id)),
                reason: Reason::Grace,
                blocker: None,
                expected_at: Some(ends_at),
            }));
        }
        let blocker = Some(Holder::Transaction.to_string());
        if self.table.has_transaction_behind() && blockers.iter().all(|it| it.blocker != blocker) {
            blockers.push(PurgeBlocker {
                segment: None,
                reason: Reason::Reader,
                blocker,
                expected_at: None,
            });
        }
        blockers.extend(self.table.has_process_behind().then(|| PurgeBlocker {
            segment: None,
            reason: Reason::Reader,
            blocker: Some(Holder::Process.to_string()),
            expected_at: None,
        }));
        for (reader, files) in self.table.readers_behind() {
            let is_gone = |id: &FileId| self.files.segments.iter().all(|kept| kept.entry.id != *id);
            let ids = files.segments.iter().map(|segment| segment.entry.id);
            let gone: Vec<_> = ids.filter(is_gone).map(Some).collect();
            for &segment in if gone.is_empty() { &[None][..] } else { &gone } {
                let (reason, blocker) = (Reason::Reader, Some(reader.to_string()));
                let segment = segment.map(FileId::segment_name);
                blockers.push(PurgeBlocker { segment, reason, blocker, expected_at: None });
            }
        }
        Ok(blockers)
    }
}
