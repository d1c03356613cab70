//! Who, apart from a table's own files, holds its data: open readers, open transactions and other
//! processes.

use std::fmt;
use std::sync::{Arc, Weak};

use crate::cell::{Cause, Deletion};
use crate::changes::{self, Changes};
use crate::directory::Directory;
use crate::snapshot::Snapshot;
use crate::span::{self, Level, Span};
use crate::table::{Files, Table};
use crate::time::ServerTime;
use crate::transaction::Transaction;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// By the number given to [`Snapshot::name_reader`].
    Session(i32),
    /// One with backdated writes.
    Transaction,
    /// One that opened the directory to read it.
    Process,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Session(number) => write!(f, "session {number}"),
            Self::Transaction => f.write_str("an open transaction"),
            Self::Process => f.write_str("another process"),
        }
    }
}

/// Passes from a table to the one that takes its place.
#[derive(Clone, Default)]
pub(crate) struct Holders {
    /// Earlier sets of files that someone may still read, and whether a purge came since.
    replaced: Vec<(Weak<Files>, bool)>,
    /// By transaction, the keys of its backdated writes with their least timestamps.
    pending: Vec<(Weak<()>, Vec<Span>)>,
    /// Those of them that were open at the last purge.
    transactions_behind: Vec<Weak<()>>,
    /// The directory, if a process was reading it at a purge and it has not been found free since.
    /// Readers share one lock, so one that overlaps the first is taken for it.
    read_behind: Option<Arc<Directory>>,
}

impl Holders {
    pub fn note_replaced(&mut self, files: &Arc<Files>, by_purge: bool) {
        self.replaced.retain(|(files, _)| files.strong_count() > 0);
        self.replaced.push((Arc::downgrade(files), false));
        self.replaced.iter_mut().for_each(|(_, is_behind)| *is_behind |= by_purge);
        if by_purge {
            self.transactions_behind = self.pending.iter().map(|(open, _)| open.clone()).collect();
        }
    }
}

/// A reader's name on a set of files.
pub struct Pin {
    files: Arc<Files>,
    reader: i32,
}

impl Pin {
    fn new(files: &Arc<Files>, reader: i32) -> Self {
        files.readers.lock().push(reader);
        Self { files: files.clone(), reader }
    }
}

impl Clone for Pin {
    fn clone(&self) -> Self {
        Self::new(&self.files, self.reader)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut readers = self.files.readers.lock();
        if let Some(index) = readers.iter().rposition(|reader| *reader == self.reader) {
            readers.swap_remove(index);
        }
    }
}

impl Snapshot {
    /// Lets a purge tell that this session can still read what it removed.
    pub fn name_reader(&mut self, session: i32) {
        self.pin = Some(Pin::new(&self.files, session));
        self.base.iter_mut().for_each(|base| base.name_reader(session));
    }

    /// Keeps the name there for as long as rows that were read from it wait to be fetched.
    pub fn pin(&self) -> Option<Pin> {
        self.pin.clone()
    }
}

/// In doubt, it is.
fn is_read(directory: &Arc<Directory>) -> bool {
    directory.fs.is_shared(&directory.root).unwrap_or(true)
}

impl Table {
    /// Those that began before a purge, each with the files that it reads.
    pub(crate) fn readers_behind(&self) -> Vec<(Holder, Arc<Files>)> {
        let holders = self.holders.lock();
        let behind = holders.replaced.iter().filter(|(_, is_behind)| *is_behind);
        let mut found = Vec::new();
        for files in behind.filter_map(|(files, _)| files.upgrade()) {
            let mut readers = files.readers.lock().clone();
            readers.sort_unstable();
            readers.dedup();
            found
                .extend(readers.into_iter().map(|reader| (Holder::Session(reader), files.clone())));
        }
        found
    }

    /// Whether one that had backdated writes before a purge is still open.
    pub(crate) fn has_transaction_behind(&self) -> bool {
        self.holders.lock().transactions_behind.iter().any(|open| open.strong_count() > 0)
    }

    /// For after each change of its files.
    pub(crate) fn note_processes(&self, directory: &Arc<Directory>, by_purge: bool) {
        let behind = &mut self.holders.lock().read_behind;
        *behind = behind.take().or_else(|| by_purge.then(|| directory.clone())).filter(is_read);
    }

    /// Whether another process may still read what a purge removed.
    pub(crate) fn has_process_behind(&self) -> bool {
        let behind = &mut self.holders.lock().read_behind;
        *behind = behind.take().filter(is_read);
        behind.is_some()
    }

    /// Sorted, disjoint pieces, each with the least timestamp that may yet be committed there.
    pub(crate) fn pending_writes(&self) -> Vec<Span> {
        let mut holders = self.holders.lock();
        holders.pending.retain(|(transaction, _)| transaction.strong_count() > 0);
        let spans = holders.pending.iter().flat_map(|(_, spans)| spans).cloned().collect();
        drop(holders);
        span::flatten_to_oldest(spans)
    }
}

impl Changes<'_> {
    /// Keeps the tombstones that would hide these changes until `transaction` ends. Default
    /// timestamps are given at the commit, so only chosen ones need this.
    pub fn note_pending(&self, transaction: &Transaction) {
        let timestamp = self.oldest();
        if timestamp.is_provisional() {
            return;
        }
        let deletion = Deletion { timestamp, at: ServerTime::MIN, cause: Cause::Overwrite };
        let touched = changes::touched(self.body(), &self.segments);
        let spans = touched.map(|range| Span { level: Level::Rows, range, deletion });
        let (own, pending) =
            (Arc::downgrade(&transaction.alive), &mut self.table.holders.lock().pending);
        pending.retain(|(transaction, _)| transaction.strong_count() > 0);
        match pending.iter_mut().find(|(transaction, _)| transaction.ptr_eq(&own)) {
            Some((_, known)) => known.extend(spans),
            None => pending.push((own, spans.collect())),
        }
    }
}
