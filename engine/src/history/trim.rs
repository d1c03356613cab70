//! Letting history go when its grace is over, and keeping its files few.

use std::sync::Arc;

use super::reader::HistoryReader;
use super::writer::HistoryWriter;
use super::{HistoryFile, NewHistory, Series};
use crate::compaction::deadline;
use crate::engine::Core;
use crate::error::Result;
use crate::key::KeyRange;
use crate::switch::FileChange;
use crate::table::Table;
use crate::time::ServerTime;

const FILES_MAX: usize = 24;
const FILES_MERGED: usize = 6;

impl Core {
    /// Drops the files that are wholly past grace, and rewrites those that are partly past it: at
    /// once if `exactly`, and else for the deadline. The caller holds [`Table::compacting`].
    pub(crate) fn trim_history(&self, table: &Arc<Table>, exactly: bool) -> Result<()> {
        let (files, options, now) = (table.files(), table.retention(), self.options.clock.now());
        let mut horizon = super::horizon(&options, now);
        if let Some(since) = files.supersedes_since().filter(|_| options.undelete) {
            horizon = horizon.min(ServerTime(since.0 - 1));
        }
        let (spent, mut others): (Vec<_>, Vec<_>) =
            files.history.files.iter().partition(|file| file.entry.last_hidden_at <= horizon);
        let is_due = |file: &mut &Arc<HistoryFile>| {
            let (first, last) = (file.entry.first_hidden_at, file.entry.last_hidden_at);
            first <= horizon && (exactly || deadline::due_at(&options, first, last) <= now)
        };
        let mut merged: Vec<_> = others.extract_if(.., is_due).collect();
        let forgets = !spent.is_empty() || !merged.is_empty();
        if merged.is_empty() && others.len() > FILES_MAX {
            // Neighbours in time make a file that can still go whole.
            others.sort_by_key(|file| file.entry.last_hidden_at);
            let bytes = |files: &&[&Arc<HistoryFile>]| -> u64 {
                files.iter().map(|file| file.entry.size_bytes).sum()
            };
            merged.extend(others.windows(FILES_MERGED).min_by_key(bytes).into_iter().flatten());
            horizon = if forgets { horizon } else { ServerTime::MIN };
        } else if !forgets {
            return Ok(());
        }
        let removed = spent.iter().chain(&merged).map(|file| file.entry);
        let last =
            removed.clone().map(|entry| entry.last_hidden_at).fold(ServerTime::MIN, Ord::max);
        let change = FileChange {
            history: self.merge_history(&merged, horizon)?,
            removed: removed.map(|entry| entry.id).collect(),
            forgotten_through: super::forgotten_through(last, horizon, now),
            ..FileChange::default()
        };
        self.change_files(vec![(table, change)])
    }

    fn merge_history(
        &self,
        files: &[&Arc<HistoryFile>],
        horizon: ServerTime,
    ) -> Result<Option<NewHistory>> {
        let mut reader = HistoryReader::new(files.iter().copied(), &Series::ALL)?;
        let (mut writer, end) = (HistoryWriter::new(&self.directory), KeyRange::all().end);
        while let Some(key) = reader.key_before(&end) {
            self.maintenance.check_running()?;
            reader.for_each_at(&key, |series, record| {
                if record.stamp.at > horizon { writer.push(series, record) } else { Ok(()) }
            })?;
        }
        reader.for_each_span(|span| {
            if span.deletion.at > horizon { writer.push_span(span) } else { Ok(()) }
        })?;
        writer.finish()
    }
}
