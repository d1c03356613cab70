//! The views of what is live and what is dead. Each reads the tables that it is asked about.

use std::sync::Arc;

use barrow_engine::replication::ReplicaState;
use barrow_engine::{
    Cause, Census, FileId, Kind, PartitionStats, ScalarType, Slot, Snapshot, Stats, Table,
    TableStats,
};
use futures::{Stream, stream};

use super::Rows;
use super::columns::{Kept, View};
use super::tombstones::{CAUSES, cause_name};
use crate::error::Result;
use crate::key_text;
use crate::settings::{FAILURE_THRESHOLD, WARN_THRESHOLD};

async fn totals(mut census: Census) -> Result<TableStats> {
    while census.step()?.is_some() {
        // A canceled query ends here.
        tokio::task::yield_now().await;
    }
    Ok(census.finish())
}

impl<R: Kept> View<Arc<Table>, R> {
    fn stats(mut self, of: impl Fn(&R) -> &Stats + Copy + Kept) -> Self {
        self = self
            .count("live_rows", move |_, row| of(row).live_rows)
            .count("tombstones", move |_, row| of(row).tombstones.total())
            .count("purgeable_tombstones", move |_, row| of(row).purgeable)
            .count("bytes", move |_, row| of(row).bytes())
            .count("reclaimable_bytes", move |_, row| of(row).reclaimable_bytes());
        for kind in Kind::ALL {
            self =
                self.count(&format!("{kind}_tombstones"), move |_, row| of(row).tombstones[kind]);
        }
        for name in CAUSES {
            self = self.count(&format!("caused_by_{name}"), move |table, row| {
                let causes = Cause::ALL.map(Some).into_iter().chain([None]);
                let named = causes.filter(|cause| cause_name(table, *cause) == name);
                named.map(|cause| of(row).caused_by(cause)).sum()
            });
        }
        self
    }
}

pub(super) fn table_stats() -> Box<dyn Rows> {
    fn rows(snapshot: Snapshot) -> impl Stream<Item = Result<Vec<TableStats>>> {
        stream::once(async move { Ok(vec![totals(snapshot.census()).await?]) })
    }
    View::of_each_table(|snapshot, _| rows(snapshot))
        .stats(|row| &row.stats)
        .count("dead_rows", |_, row| row.stats.dead_rows)
        .count("partitions", |_, row| row.partitions)
        .count("segments", |_, row| row.segments.len() as u64)
        .count("unflushed_bytes", |_, row| row.unflushed_bytes)
        .count("history_bytes", |_, row| row.history_bytes)
        .time("purge_due_at", |_, row| row.schedule.due_at())
        .count("gc_grace_seconds", |table, _| table.retention().gc_grace_seconds.into())
        .count("purge_deadline_seconds", |table, _| table.retention().purge_deadline_seconds.into())
        .flag("undelete", |table, _| table.retention().undelete)
        .text(WARN_THRESHOLD, |table, _| {
            Some(table.options().tombstone_warn_threshold?.to_string().into())
        })
        .text(FAILURE_THRESHOLD, |table, _| {
            Some(table.options().tombstone_failure_threshold?.to_string().into())
        })
        .finish()
}

pub(super) fn partition_stats() -> Box<dyn Rows> {
    fn rows(snapshot: Snapshot) -> impl Stream<Item = Result<Vec<PartitionStats>>> {
        let mut census = snapshot.census();
        stream::iter(std::iter::from_fn(move || census.step().map_err(Into::into).transpose()))
    }
    View::of_each_table(|snapshot, _| rows(snapshot))
        .array("partition_key", ScalarType::Text, |table, rows| {
            let parts = (0..table.schema.partition_parts)
                .map(|position| PartitionStats::key_part(rows, &table.schema, position));
            Ok(key_text::column(&parts.collect::<Result<Vec<_>, _>>()?))
        })
        .stats(|row| &row.stats)
        .count("dead_rows", |_, row| row.stats.dead_rows)
        .count("read_cost", |_, row| row.stats.entries)
        .finish()
}

pub(super) fn segments() -> Box<dyn Rows> {
    fn rows(snapshot: Snapshot) -> impl Stream<Item = Result<Vec<(FileId, Stats)>>> {
        stream::once(async move {
            let mut segments = totals(snapshot.census()).await?.segments;
            for (id, stats) in &mut segments {
                if let Some(census) = snapshot.census_of(*id) {
                    *stats = stats.with_tombstones_of(&totals(census).await?.stats);
                }
            }
            segments.sort_by_key(|(id, _)| *id);
            Ok(segments)
        })
    }
    View::of_each_table(|snapshot, _| rows(snapshot))
        .text("segment", |_, (id, _)| Some(id.segment_name().into()))
        .stats(|(_, stats)| stats)
        .finish()
}

pub(super) fn purge_schedule() -> Box<dyn Rows> {
    fn rows(snapshot: Snapshot) -> impl Stream<Item = Result<Vec<Slot>>> {
        stream::once(async move { Ok(totals(snapshot.census()).await?.schedule.slots().collect()) })
    }
    View::of_each_table(|snapshot, _| rows(snapshot))
        .time("purgeable_at", |_, slot| Some(slot.purgeable_at))
        .count("tombstones", |_, slot| slot.tombstones)
        .count("reclaimable_bytes", |_, slot| slot.bytes())
        .finish()
}

pub(super) fn purge_blockers() -> Box<dyn Rows> {
    View::of_each_table(|snapshot, replicas| {
        let away = replicas.iter().filter(|replica| replica.state == ReplicaState::Down);
        let away: Vec<_> = away.map(|replica| replica.address.clone()).collect();
        stream::once(async move { Ok(snapshot.purge_blockers(&away)?) })
    })
    .text("segment", |_, row| row.segment.as_deref().map(Into::into))
    .text("reason", |_, row| Some(row.reason.name().into()))
    .text("blocker", |_, row| row.blocker.as_deref().map(Into::into))
    .time("expected_at", |_, row| row.expected_at)
    .finish()
}
