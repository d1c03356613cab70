//! The open transaction, if any: its writes, its settings and its savepoints.
//!
//! Definitions and maintenance take effect at once, in a transaction too, unless they would
//! destroy data. It keeps a list of them, so that a rollback can say what it leaves in place.

use std::sync::Arc;

use barrow_engine::{self as engine, Access, ServerTime, Table, Transaction};

use super::Session;
use super::drops::Postponed;
use super::run::Run;
use crate::client::denied;
use crate::command;
use crate::error::{Error, Report, Result, code};
use crate::guard::surviving_panics;
use crate::limits::{self, SAVEPOINTS_MAX};
use crate::meter::Meter;
use crate::response::Response;
use crate::settings::{READ_ONLY, SettingChange, Settings};
use crate::syntax::{Alteration, Body, Command, Name, Step};

/// A commit of more statements moves off the thread that serves other connections.
const QUICK_WRITES_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionState {
    None,
    /// Around the statements of one message or pipeline, without a `BEGIN`.
    Implicit,
    Open,
    /// Only a rollback is taken.
    Failed,
}

pub(super) struct OpenTransaction {
    pub writes: Transaction,
    pub began_at: ServerTime,
    /// Statements that wrote, whether or not they were rolled back since.
    pub write_count: usize,
    pub has_queried: bool,
    /// One list for each `TRUNCATE`.
    pub truncated: Vec<Vec<Arc<Table>>>,
    pub postponed: Vec<Postponed>,
    state: TransactionState,
    start: Mark,
    /// Present once `SET LOCAL` has made them differ from the session's.
    settings_after: Option<Settings>,
    savepoints: Vec<(String, Mark)>,
    lasting: Vec<&'static str>,
}

/// What a rollback goes back to.
struct Mark {
    writes: engine::Savepoint,
    settings: Settings,
    settings_after: Option<Settings>,
    lasting: usize,
    postponed: usize,
    portals: u64,
}

fn outside(what: &str) -> String {
    format!("{what} can only be used in transaction blocks")
}

/// Says which of these commands a rollback leaves in place.
fn not_undone(lasting: &[&str]) -> Option<String> {
    let mut commands = lasting.to_vec();
    commands.sort_unstable();
    commands.dedup();
    (!commands.is_empty())
        .then(|| format!("took effect at once, and cannot be rolled back: {}", commands.join(", ")))
}

fn rollback_warning(lasting: &[&str]) -> Option<Report> {
    not_undone(lasting).map(|text| Report::new(code::WARNING, format!("these {text}")))
}

impl Session {
    /// Whether `BEGIN` has opened a transaction, and whether that has failed.
    pub fn transaction_state(&self) -> TransactionState {
        self.transaction.as_ref().map_or(TransactionState::None, |open| open.state)
    }

    pub(crate) fn pending_writes(&self) -> Option<&Transaction> {
        self.transaction.as_ref().map(|open| &open.writes)
    }

    #[inline]
    pub(super) fn has_pending_writes(&self) -> bool {
        self.transaction.as_ref().is_some_and(|open| open.write_count > 0)
    }

    #[inline]
    pub(super) fn check_not_failed(&self, body: &Body) -> Result<()> {
        match body {
            _ if self.transaction_state() != TransactionState::Failed => Ok(()),
            Body::Empty => Ok(()),
            Body::Control(control) if control.ends_failure() => Ok(()),
            _ => Err(failed()),
        }
    }

    fn mark(&self) -> Mark {
        let open = self.transaction.as_ref();
        Mark {
            writes: open.map(|open| open.writes.savepoint()).unwrap_or_default(),
            settings: self.settings.clone(),
            settings_after: open.and_then(|open| open.settings_after.clone()),
            lasting: open.map_or(0, |open| open.lasting.len()),
            postponed: self.postponed().len(),
            portals: self.portals.opened(),
        }
    }

    /// Unless a transaction is open, what runs until [`Self::end_implicit`] commits as one.
    #[doc(hidden)]
    pub fn begin_implicit(&mut self) {
        if self.transaction.is_none() {
            self.transaction = Some(OpenTransaction {
                writes: self.shared.engine.begin(),
                began_at: self.shared.engine.now(),
                write_count: 0,
                has_queried: false,
                truncated: Vec::new(),
                postponed: Vec::new(),
                state: TransactionState::Implicit,
                start: self.mark(),
                settings_after: None,
                savepoints: Vec::new(),
                lasting: Vec::new(),
            });
            self.settings.read_only = Some(self.settings.default_read_only);
        }
    }

    /// Ends all but a transaction from `BEGIN`, and the portals with it.
    #[inline]
    #[doc(hidden)]
    pub fn end_implicit(&mut self) -> Result<()> {
        match self.transaction_state() {
            TransactionState::None => self.portals.end_transaction(),
            TransactionState::Implicit => self.commit()?,
            TransactionState::Open | TransactionState::Failed => {}
        }
        Ok(())
    }

    /// Fails the transaction. The session does so itself for the errors of its methods, but cannot
    /// know of those from a [`Response`] or a [`crate::CopyIn`].
    pub fn fail(&mut self, error: Error) -> Error {
        match &mut self.transaction {
            None => error,
            Some(OpenTransaction { state: TransactionState::Implicit, .. }) => {
                with_lasting(error, &self.roll_back())
            }
            Some(open) => {
                open.state = TransactionState::Failed;
                // Whoever waits for its rows need not wait for the rollback too.
                if open.savepoints.is_empty() {
                    open.writes = self.shared.engine.begin();
                }
                error
            }
        }
    }

    /// Returns what it could not undo.
    fn roll_back(&mut self) -> Vec<&'static str> {
        let Some(open) = self.transaction.take() else { return Vec::new() };
        self.settings = open.start.settings;
        self.portals.close_since(open.start.portals);
        self.portals.end_transaction();
        open.lasting
    }

    fn commit(&mut self) -> Result<()> {
        let committed = surviving_panics(|| match self.postponed() {
            [] => self.commit_writes(),
            _ => self.commit_and_drop(),
        });
        committed.map_err(|error| with_lasting(error, &self.roll_back()))?;
        if let Some(settings) = self.transaction.take().and_then(|open| open.settings_after) {
            self.settings = settings;
        }
        self.settings.read_only = None;
        self.portals.end_transaction();
        Ok(())
    }

    /// Leaves the transaction open, and empty.
    pub(super) fn commit_writes(&mut self) -> Result<()> {
        if self.has_pending_writes() {
            self.admit_commit()?;
        }
        let (engine, interrupt) = (&self.shared.engine, &self.interrupt);
        let Some(open) = self.transaction.as_mut().filter(|open| open.write_count > 0) else {
            return Ok(());
        };
        if self.client.access(&engine.catalog())? < Access::ReadWrite {
            return Err(denied("permission denied: the role may no longer write"));
        }
        let writes = std::mem::replace(&mut open.writes, engine.begin());
        let (count, truncated) =
            (std::mem::take(&mut open.write_count), std::mem::take(&mut open.truncated));
        if count == truncated.len() && super::truncate::at_once(engine, &truncated.concat())? {
            return Ok(());
        }
        interrupt.start_timer(self.settings.statement_timeout);
        let commit = || writes.commit(&|| Ok(interrupt.check()?));
        let mut commit =
            if count <= QUICK_WRITES_MAX { commit() } else { engine.blocking(commit) }?;
        self.confirm(&mut commit)
    }

    /// For a command that works on what is stored, and so would overlook pending writes.
    pub(super) fn commit_before(&mut self, command: &str) -> Result<()> {
        if !self.transaction.as_ref().is_some_and(|open| open.writes.has_writes()) {
            return Ok(());
        } else if self.transaction_state() != TransactionState::Implicit {
            let problem = format!("{command} cannot run in a transaction that has written");
            return Err(Error::new(code::IN_TRANSACTION, problem).with_hint("Commit first."));
        }
        self.commit_writes()?;
        self.note_lasting("the writes before them");
        Ok(())
    }

    pub(super) fn note_lasting(&mut self, command: &'static str) {
        self.transaction.iter_mut().for_each(|open| open.lasting.push(command));
    }

    pub(super) fn command_in_transaction(
        &mut self,
        command: &Command,
        meter: &Arc<Meter>,
        run: Run,
    ) -> Result<Response> {
        let fills = |(alteration, _): &(Alteration, bool)| matches!(alteration, Alteration::Add(column) if column.default.is_some());
        match command {
            Command::Describe(_) | Command::Show(_) => {
                return command::run(command, &self.execution(meter, run));
            }
            Command::Flush(_) => self.commit_before("FLUSH")?,
            Command::Compact(_) => self.commit_before("COMPACT")?,
            Command::Repair(_) => self.commit_before("REPAIR")?,
            Command::Define(definition) if let Some(done) = self.postpone(definition)? => {
                return Ok(done);
            }
            Command::Define(definition) => match &definition.step {
                Step::Truncate(names) => return self.truncate(names, run),
                Step::AlterTable { alterations, .. } if alterations.iter().any(fills) => {
                    self.commit_before("adding a column with a default")?
                }
                _ => {}
            },
            Command::Role(_) | Command::RemoveReplica(_) => {}
        }
        let response = command::run(command, &self.execution(meter, run))?;
        self.note_lasting(response.command());
        Ok(response)
    }

    /// Returns whether a change was meant for a transaction, and there is none.
    pub(super) fn change_settings(&mut self, changes: &[SettingChange]) -> Result<bool> {
        let (config, mut is_lost) = (&self.shared.config, false);
        for change in changes {
            let mut changed = self.settings.clone();
            changed.apply(change, config)?;
            if self.settings.is_read_only()
                && !changed.is_read_only()
                && self.transaction.as_ref().is_some_and(|open| open.has_queried)
            {
                return Err(Error::new(
                    code::IN_TRANSACTION,
                    "transaction read-write mode must be set before any query",
                ));
            }
            match (&mut self.transaction, change.is_local || change.name == READ_ONLY) {
                (None, true) => is_lost = true,
                (None, false) => self.settings = changed,
                (Some(open), true) => {
                    let before = std::mem::replace(&mut self.settings, changed);
                    open.settings_after.get_or_insert(before);
                }
                (Some(open), false) => {
                    open.settings_after
                        .iter_mut()
                        .try_for_each(|after| after.apply(change, config))?;
                    self.settings = changed;
                }
            }
        }
        Ok(is_lost)
    }

    pub(super) fn set_command(&mut self, changes: &[SettingChange]) -> Result<Option<Report>> {
        let is_lost = self.change_settings(changes)?;
        Ok(is_lost.then(|| {
            Report::warning(code::NO_TRANSACTION, outside("SET LOCAL or SET TRANSACTION"))
        }))
    }

    pub(super) fn reset_settings(&mut self) {
        let after = self.transaction.as_mut().and_then(|open| open.settings_after.as_mut());
        for settings in after.into_iter().chain([&mut self.settings]) {
            *settings = settings.initial(&self.shared.config);
        }
    }

    pub(super) fn begin(&mut self, modes: &[SettingChange]) -> Result<Option<Report>> {
        let was_open = self.transaction_state() == TransactionState::Open;
        self.begin_implicit();
        self.change_settings(modes)?;
        self.transaction.iter_mut().for_each(|open| open.state = TransactionState::Open);
        Ok(was_open.then(|| {
            Report::warning(code::IN_TRANSACTION, "there is already a transaction in progress")
        }))
    }

    pub(super) fn end(&mut self, commits: bool, chains: bool) -> Result<Response> {
        let (state, was_read_only) = (self.transaction_state(), self.settings.is_read_only());
        let mut notices = Vec::new();
        if chains {
            self.explicit("AND CHAIN")?;
        } else if matches!(state, TransactionState::None | TransactionState::Implicit) {
            notices
                .push(Report::warning(code::NO_TRANSACTION, "there is no transaction in progress"));
        }
        let commits = commits && state != TransactionState::Failed;
        if commits {
            self.commit()?;
        } else {
            notices.extend(rollback_warning(&self.roll_back()));
        }
        if chains {
            self.begin(&[SettingChange {
                name: READ_ONLY.into(),
                value: Some(was_read_only.to_string()),
                is_local: true,
            }])?;
        }
        Ok(Response::done(if commits { "COMMIT" } else { "ROLLBACK" }, None, notices))
    }

    fn explicit(&mut self, what: &str) -> Result<&mut OpenTransaction> {
        let open =
            self.transaction.as_mut().filter(|open| open.state != TransactionState::Implicit);
        open.ok_or_else(|| Error::new(code::NO_TRANSACTION, outside(what)))
    }

    pub(super) fn savepoint(&mut self, name: &Name) -> Result<()> {
        let mark = self.mark();
        let savepoints = &mut self.explicit("SAVEPOINT")?.savepoints;
        limits::check_count("a transaction", savepoints.len() + 1, SAVEPOINTS_MAX, "savepoints")
            .map_err(|error| error.with_hint("RELEASE those that are done with."))?;
        savepoints.push((name.text.clone(), mark));
        Ok(())
    }

    pub(super) fn release(&mut self, name: &Name) -> Result<()> {
        let open = self.explicit("RELEASE SAVEPOINT")?;
        open.savepoint_named(name).map(|index| open.savepoints.truncate(index))
    }

    pub(super) fn roll_back_to(&mut self, name: &Name) -> Result<Option<Report>> {
        let open = self.explicit("ROLLBACK TO SAVEPOINT")?;
        let index = open.savepoint_named(name)?;
        open.savepoints.truncate(index + 1);
        let (_, mark) = &open.savepoints[index];
        open.writes.roll_back_to(&mark.writes);
        open.truncated.clear();
        open.postponed.truncate(mark.postponed);
        (open.state, open.settings_after) = (TransactionState::Open, mark.settings_after.clone());
        let (warning, portals) = (rollback_warning(&open.lasting[mark.lasting..]), mark.portals);
        self.settings = mark.settings.clone();
        self.portals.close_since(portals);
        Ok(warning)
    }
}

impl OpenTransaction {
    fn savepoint_named(&self, name: &Name) -> Result<usize> {
        let unknown = || {
            Error::new(
                code::UNKNOWN_SAVEPOINT,
                format!("savepoint \"{}\" does not exist", name.text),
            )
        };
        self.savepoints.iter().rposition(|(known, _)| *known == name.text).ok_or_else(unknown)
    }
}

pub(crate) fn failed() -> Error {
    Error::new(
        code::FAILED_TRANSACTION,
        "current transaction is aborted, commands ignored until end of transaction block",
    )
}

fn with_lasting(error: Error, lasting: &[&str]) -> Error {
    let Some(text) = not_undone(lasting) else { return error };
    let earlier = error.detail.as_ref().map(|detail| format!("{detail} ")).unwrap_or_default();
    error.with_detail(format!("{earlier}These {text}."))
}
