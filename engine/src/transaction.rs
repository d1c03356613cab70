//! Writes that stay private until they commit together.
//!
//! Until then their default timestamps are *provisional*: above any real one, so that the
//! transaction's reads show its own writes, and in statement order. The commit gives them real ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;

use crate::allowance::Reservation;
use crate::cell::Cells;
use crate::changes::{self, Changes, NewSegment};
use crate::claims::TransactionId;
use crate::engine::Core;
use crate::error::{Error, Result};
use crate::key::KeyRange;
use crate::memtable::Memtable;
use crate::mutation::{self, Mutation};
use crate::row::{self, Base};
use crate::schema::TableId;
use crate::snapshot::Snapshot;
use crate::sources::{Sources, Stored};
use crate::table::Table;
use crate::time::Timestamp;
use crate::write::{Commit, TableWrite, Write};

/// What a mutation takes in all, with its copy for reading and its claim, beyond twice its bytes.
const OVERHEAD_BYTES_PER_MUTATION: usize = 300;

/// Dropping it keeps nothing.
pub struct Transaction {
    core: Arc<Core>,
    pub id: TransactionId,
    /// For a purge to tell whether its backdated writes may still commit.
    pub(crate) alive: Arc<()>,
    statements: AtomicI64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tables: Vec<Staged>,
    has_claims: bool,
    /// Those claimed without being written.
    locked_keys: usize,
    memory: Reservation,
}

/// The changes to one table.
struct Staged {
    table: Arc<Table>,
    size: Size,
    mutations: Vec<u8>,
    segments: Vec<NewSegment>,
    /// Made by the first read, with how many bytes of the mutations it has.
    index: Option<(Arc<Memtable>, usize)>,
}

#[derive(Clone, Copy, Default)]
struct Size {
    bytes: usize,
    mutations: usize,
    segments: usize,
}

/// How far a transaction had come.
#[derive(Default)]
pub struct Savepoint(Vec<(TableId, Size)>);

fn memory_bytes(bytes: usize, mutations: usize) -> usize {
    2 * bytes + mutations * OVERHEAD_BYTES_PER_MUTATION
}

impl State {
    fn memory_bytes(&self) -> usize {
        let staged =
            self.tables.iter().map(|staged| memory_bytes(staged.size.bytes, staged.size.mutations));
        staged.sum::<usize>() + memory_bytes(0, self.locked_keys)
    }

    /// Holds memory for what it has, and `more_bytes`.
    fn reserve(&mut self, core: &Core, more_bytes: usize) -> Result<()> {
        let bytes = self.memory_bytes() + more_bytes;
        let has_room = self.memory.resize(&core.budget.transactions, bytes);
        has_room.then_some(()).ok_or(Error::TransactionTooLarge)
    }
}

impl Staged {
    /// Takes up the table's definition, which may have been altered meanwhile.
    fn follow(&mut self, core: &Core, table: &Arc<Table>) -> Result<()> {
        if !Arc::ptr_eq(&self.table, table) {
            for NewSegment { segment, .. } in &mut self.segments {
                *segment = segment.reopen(core, &table.schema, segment.entry.time_offset)?;
            }
            (self.table, self.index) = (table.clone(), None);
        }
        Ok(())
    }

    fn for_each(&self, from: usize, mut visit: impl FnMut(Stored) -> Result<()>) -> Result<()> {
        for mutation in mutation::decode(&self.mutations[from..]) {
            match mutation?.1 {
                Mutation::Span(span) => visit(Stored::Span(span))?,
                Mutation::Row { key, row } => {
                    let mut cells = Cells::new();
                    row::decode(row, &mut cells)?;
                    cells.retain(|cell| self.table.schema.has_column(cell.column));
                    visit(Stored::Row { key, cells: &mut cells })?;
                }
            }
        }
        Ok(())
    }

    fn sources(&mut self) -> Result<Sources> {
        let (memtable, indexed) = self.index.take().unwrap_or_else(|| (Memtable::new(), 0));
        // Each read is a commit of its own to this memtable, so earlier ones see no later writes.
        let (seq, mut bytes) = (memtable.last_seq().next(), Vec::new());
        self.for_each(indexed, |stored| {
            memtable.begin_commit(seq, stored.max_timestamp());
            let mutation = match stored {
                Stored::Span(span) => Mutation::Span(span),
                Stored::Row { key, cells } => {
                    bytes.clear();
                    row::encode(cells, &mut bytes);
                    Mutation::Row { key, row: &bytes }
                }
            };
            Ok(memtable.apply(seq, mutation, &self.table.schema)?)
        })?;
        let sources = Sources::uncommitted(&self.table, &memtable, &self.segments);
        self.index = Some((memtable, self.mutations.len()));
        Ok(sources)
    }

    /// Hands everything to the commit. `first` is the real timestamp of the first statement.
    fn move_to(&mut self, changes: &mut Changes, first: Timestamp) -> Result<()> {
        let core = changes.core;
        let segments = std::mem::take(&mut self.segments);
        let mut kept = Vec::new();
        let mut put = |stored: Stored| match stored {
            Stored::Span(mut span) => {
                span.deletion.timestamp = span.deletion.timestamp.settled(first);
                changes.put_span(&span)
            }
            Stored::Row { key, cells } => {
                cells.iter_mut().for_each(|cell| cell.timestamp = cell.timestamp.settled(first));
                changes.put(key, cells)
            }
        };
        self.for_each(0, &mut put)?;
        for NewSegment { file, segment } in segments {
            let (summary, offset) = (&segment.summary, segment.entry.time_offset);
            let least = summary.min_timestamp;
            if least.is_provisional() != summary.max_timestamp.is_provisional() {
                Sources::of_segments(&self.table, [segment].into()).for_each_stored(&mut put)?;
                continue;
            }
            let timestamp = offset.timestamp.offset(least.settled(first).0.wrapping_sub(least.0));
            let segment = segment.reopen(core, &self.table.schema, Base { timestamp, ..offset })?;
            kept.push(NewSegment { file, segment });
        }
        changes.segments.append(&mut kept);
        Ok(())
    }
}

impl Transaction {
    pub(crate) fn new(core: Arc<Core>) -> Self {
        let id = TransactionId(core.transactions.fetch_add(1, Ordering::Relaxed));
        Self { core, id, alive: Arc::default(), statements: 0.into(), state: Mutex::default() }
    }

    pub(crate) fn next_timestamp(&self) -> Timestamp {
        Timestamp::provisional(self.statements.fetch_add(1, Ordering::Relaxed))
    }

    pub fn has_writes(&self) -> bool {
        !self.state.lock().tables.is_empty()
    }

    /// Takes over a statement's changes, all or none.
    pub(crate) fn stage(&self, tables: &mut [TableWrite]) -> Result<()> {
        let (claims, mut state) = (&self.core.claims, self.state.lock());
        let mut more_bytes = 0;
        for TableWrite { changes, before, .. } in tables.iter() {
            more_bytes +=
                memory_bytes(changes.body().len(), changes.mutations.min(changes.body().len()));
            if before.is_some() {
                let touched = changes::touched(changes.body(), &changes.segments);
                claims.check(changes.table.id, touched, Some(self.id))?;
            }
        }
        state.reserve(&self.core, more_bytes)?;
        for TableWrite { changes, before, .. } in tables {
            if changes.is_empty() {
                continue;
            } else if before.is_some() {
                let touched = changes::touched(changes.body(), &changes.segments);
                claims.claim(changes.table.id, touched, self.id);
                state.has_claims = true;
            }
            let known = state.tables.iter().position(|staged| staged.table.id == changes.table.id);
            let index = known.unwrap_or(state.tables.len());
            state.tables.extend(known.is_none().then(|| Staged {
                table: changes.table.clone(),
                size: Size::default(),
                mutations: Vec::new(),
                segments: Vec::new(),
                index: None,
            }));
            let staged = &mut state.tables[index];
            staged.follow(&self.core, changes.table)?;
            staged.mutations.extend_from_slice(changes.body());
            staged.segments.append(&mut changes.segments);
            staged.size = Size {
                bytes: staged.mutations.len(),
                mutations: staged.size.mutations + changes.mutations.min(changes.body().len()),
                segments: staged.segments.len(),
            };
        }
        Ok(())
    }

    /// Fails unless it has the memory to claim so many more keys, and to keep `bytes` meanwhile.
    pub fn check_room(&self, keys: usize, bytes: usize) -> Result<()> {
        self.state.lock().reserve(&self.core, memory_bytes(0, keys) + bytes)
    }

    pub fn check_unclaimed(&self, held: &TableWrite, ranges: &[KeyRange]) -> Result<()> {
        self.core.claims.check(held.changes.table.id, ranges.iter().cloned(), Some(self.id))
    }

    /// Claims keys as a write that read them would, all or none.
    pub fn claim(&self, held: &TableWrite, ranges: &[KeyRange]) -> Result<()> {
        self.check_unclaimed(held, ranges)?;
        self.core.claims.claim(held.changes.table.id, ranges.iter().cloned(), self.id);
        let mut state = self.state.lock();
        (state.has_claims, state.locked_keys) = (true, state.locked_keys + ranges.len());
        Ok(())
    }

    /// Makes a snapshot show the writes so far.
    pub fn add_to(&self, snapshot: &mut Snapshot) -> Result<()> {
        let mut state = self.state.lock();
        let table = snapshot.table.base.as_ref().unwrap_or(&snapshot.table);
        let Some(staged) = state.tables.iter_mut().find(|staged| staged.table.id == table.id)
        else {
            return Ok(());
        };
        staged.follow(&self.core, table)?;
        let mut own = staged.sources()?;
        if let Some(base) = &mut snapshot.base {
            let mut derived = Changes::new(&self.core, &snapshot.table, Vec::new());
            let time = Base { timestamp: Timestamp::provisional(0), written_at: snapshot.now };
            crate::view::derive(base, &own, &mut [&mut derived], time)?;
            base.sources.add(std::mem::replace(&mut own, derived.sources()?));
        }
        snapshot.sources.add(own);
        Ok(())
    }

    pub fn savepoint(&self) -> Savepoint {
        let state = self.state.lock();
        Savepoint(state.tables.iter().map(|staged| (staged.table.id, staged.size)).collect())
    }

    /// Claims stay until the transaction ends.
    pub fn roll_back_to(&self, savepoint: &Savepoint) {
        self.state.lock().tables.retain_mut(|staged| {
            let Some((_, size)) = savepoint.0.iter().find(|(id, _)| *id == staged.table.id) else {
                return false;
            };
            staged.size = *size;
            staged.mutations.truncate(size.bytes);
            staged.segments.truncate(size.segments);
            staged.index.take_if(|(_, indexed)| *indexed > size.bytes);
            true
        });
    }

    /// Gives up the writes to a table, as whoever drops it means to.
    pub fn forget(&self, table: &Table) {
        self.state.lock().tables.retain(|staged| staged.table.id != table.id);
    }

    /// Waits for transactions that have claimed the same rows, for as long as `go_on` allows.
    pub fn commit(self, go_on: &dyn Fn() -> Result<()>) -> Result<Commit> {
        let core = &self.core;
        let mut staged = std::mem::take(&mut self.state.lock().tables);
        if staged.is_empty() {
            return Ok(Commit::default());
        }
        core.retrying_claimed(Some(self.id), go_on, || {
            loop {
                let catalog = core.catalog.load_full();
                for staged in
                    staged.iter_mut().filter(|staged| staged.table.check_current().is_err())
                {
                    let current = catalog.tables.values().find(|table| table.id == staged.table.id);
                    let gone = || Error::Vanished(staged.table.name.to_string());
                    staged.follow(core, current.ok_or_else(gone)?)?;
                }
                match self.try_commit(&mut staged, go_on) {
                    Err(Error::NotFound(_)) => {}
                    result => return result,
                }
            }
        })
    }

    fn try_commit(&self, staged: &mut [Staged], go_on: &dyn Fn() -> Result<()>) -> Result<Commit> {
        let tables: Vec<_> = staged.iter().map(|staged| staged.table.clone()).collect();
        let statements = self.statements.load(Ordering::Relaxed) as u64;
        let mut write = Write::begin(&self.core, &tables, None, statements, go_on)?;
        for Staged { table, mutations, segments, .. } in staged.iter() {
            self.core.claims.check(
                table.id,
                changes::touched(mutations, segments),
                Some(self.id),
            )?;
        }
        for staged in staged {
            let held = write.of(&staged.table);
            staged.move_to(&mut held.changes, held.base.timestamp)?;
        }
        write.apply()
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.core.set.note_ended(self.id);
        if self.state.get_mut().has_claims {
            self.core.claims.release(self.id);
        }
    }
}
