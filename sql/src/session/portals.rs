//! Portals, which the protocol shares with `DECLARE`, `FETCH`, `MOVE` and `CLOSE`.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use barrow_engine::Access;

use super::{Cursor, Formats, Session, TransactionState};
use crate::client::denied;
use crate::error::{Error, Result, code};
use crate::limits::{self, PORTALS_MAX};
use crate::prepared::Prepared;
use crate::response::{Response, Source};
use crate::syntax::{self, Body, Declaration, Fetch, Motion};
use crate::value::Value;

#[derive(Default)]
pub(super) struct Portals {
    /// In the order of their numbers. There are seldom more than one.
    open: Vec<Portal>,
    opened: u64,
}

pub struct Portal {
    /// Absent if it comes from `DECLARE`.
    pub prepared: Option<Arc<Prepared>>,
    pub formats: Formats,
    name: String,
    number: u64,
    outlives_transaction: bool,
    /// What the role could do when it began to read.
    access: Access,
    progress: Progress,
}

enum Progress {
    Bound(Vec<Value>),
    Started(Cursor, Option<SchemaRef>),
    Spent,
}

impl Portal {
    pub fn schema(&self) -> Option<&SchemaRef> {
        match (&self.prepared, &self.progress) {
            (Some(prepared), _) => prepared.schema(),
            (None, Progress::Started(_, schema)) => schema.as_ref(),
            (None, _) => None,
        }
    }
}

impl Portals {
    pub fn opened(&self) -> u64 {
        self.opened
    }

    pub fn close_since(&mut self, opened: u64) {
        self.open.retain(|portal| portal.number < opened);
    }

    #[inline]
    pub fn end_transaction(&mut self) {
        self.open.retain(|portal| portal.outlives_transaction);
    }

    pub fn close_named(&mut self) {
        self.open.retain(|portal| portal.name.is_empty());
    }

    #[inline]
    fn position(&self, name: &str) -> Result<usize> {
        let unknown =
            || Error::new(code::UNKNOWN_PORTAL, format!("cursor \"{name}\" does not exist"));
        self.open.iter().rposition(|portal| portal.name == name).ok_or_else(unknown)
    }

    #[inline]
    fn check_room(&self, name: &str) -> Result<()> {
        if self.open.iter().any(|portal| portal.name == name) {
            Err(Error::new(code::DUPLICATE_PORTAL, format!("cursor \"{name}\" already exists")))
        } else if name.is_empty() {
            Ok(())
        } else {
            limits::check_count("a session", self.open.len() + 1, PORTALS_MAX, "cursors open")
        }
    }

    #[inline]
    fn add(&mut self, name: String, access: Access, progress: Progress) -> &mut Portal {
        let (number, formats) = (self.opened, Formats::default());
        self.opened += 1;
        self.open.push_mut(Portal {
            prepared: None,
            formats,
            name,
            number,
            outlives_transaction: false,
            access,
            progress,
        })
    }
}

#[doc(hidden)]
impl Session {
    /// The empty name is that of the unnamed portal, which each new one replaces.
    #[inline]
    pub fn bind(
        &mut self,
        name: String,
        prepared: &Arc<Prepared>,
        parameters: Vec<Value>,
        formats: Formats,
    ) -> Result<()> {
        if name.is_empty() {
            self.close_portal(&name);
        }
        let access = self
            .current_plan(prepared)
            .and_then(|bound| self.portals.check_room(&name).map(|()| bound.access))
            .map_err(|error| self.fail_in(&prepared.statement, error))?;
        let portal = self.portals.add(name, access, Progress::Bound(parameters));
        (portal.prepared, portal.formats) = (Some(prepared.clone()), formats);
        // A named one may wait long for its first Execute, and reads the database as it is now.
        let body = &prepared.statement.body;
        if !portal.name.is_empty() && matches!(body, Body::Query { .. }) && !body.writes() {
            let name = portal.name.clone();
            self.resume(&name)?;
        }
        Ok(())
    }

    #[inline]
    pub fn portal(&self, name: &str) -> Result<&Portal> {
        Ok(&self.portals.open[self.portals.position(name)?])
    }

    #[inline]
    pub fn close_portal(&mut self, name: &str) {
        self.portals.open.retain(|portal| portal.name != name);
    }

    /// Runs a portal's statement the first time, and returns what is left of its result.
    #[inline]
    pub fn resume(&mut self, name: &str) -> Result<Cursor> {
        let (index, has_failed) =
            (self.portals.position(name)?, self.transaction_state() == TransactionState::Failed);
        let Portal { prepared, progress, number, access, .. } = &mut self.portals.open[index];
        let (prepared, parameters, number) = match (prepared, progress) {
            (_, Progress::Started(..)) if has_failed => return Err(super::transaction::failed()),
            (_, Progress::Started(..))
                if self.client.access(&self.shared.engine.catalog())? < *access =>
            {
                return Err(denied(
                    "permission denied: the role may do less than when it began to read",
                ));
            }
            (_, Progress::Started(cursor, _)) => {
                let cursor = cursor.clone();
                self.start_timer();
                return Ok(cursor);
            }
            (Some(prepared), progress @ Progress::Bound(_)) => {
                match std::mem::replace(progress, Progress::Spent) {
                    Progress::Bound(parameters) => (prepared.clone(), parameters, *number),
                    _ => unreachable!("it was just matched"),
                }
            }
            _ => {
                return Err(Error::new(
                    code::WRONG_STATE,
                    format!("portal \"{name}\" cannot be run"),
                ));
            }
        };
        let response = self.run(&prepared, &parameters)?;
        let cursor = self.cursor_of(response);
        // Running it may have closed it.
        if let Some(portal) = self.portals.open.iter_mut().rfind(|portal| portal.number == number)
            && prepared.schema().is_some()
        {
            portal.progress = Progress::Started(cursor.clone(), None);
        }
        Ok(cursor)
    }

    /// Those of a statement's result where the client gives none: text, but for a binary cursor.
    pub fn usual_formats(&self, prepared: &Prepared) -> Formats {
        match &prepared.statement.body {
            Body::Fetch(fetch)
                if let Ok(portal) = self.portal(&fetch.cursor.text)
                    && portal.prepared.is_none() =>
            {
                portal.formats.clone()
            }
            _ => Formats::default(),
        }
    }

    /// For reading the response of the statement that ran last a few rows at a time.
    #[inline]
    pub fn cursor_of(&self, response: Response) -> Cursor {
        Cursor::new(response, self.last_meter.clone())
    }

    pub(super) fn check_declarable(
        &self,
        Declaration { name, holds, .. }: &Declaration,
    ) -> Result<()> {
        if !holds && self.transaction.is_none() {
            let error = Error::new(
                code::NO_TRANSACTION,
                "DECLARE CURSOR can only be used in transaction blocks",
            );
            return Err(error.with_hint("Run BEGIN first, or declare it WITH HOLD."));
        }
        self.portals.check_room(&name.text)
    }

    pub(super) fn declare(
        &mut self,
        cursor: &Declaration,
        access: Access,
        rows: Response,
    ) -> Response {
        let schema = rows.schema().cloned();
        let progress = Progress::Started(self.cursor_of(rows), schema);
        let portal = self.portals.add(cursor.name.text.clone(), access, progress);
        (portal.outlives_transaction, portal.formats) =
            (cursor.holds, Formats::all(cursor.is_binary));
        Response::done("DECLARE CURSOR", None, Vec::new())
    }

    pub(super) fn fetch(
        &mut self,
        Fetch { cursor: name, returns_rows, motion }: &Fetch,
    ) -> Result<Response> {
        let no_rows =
            || Error::new(code::WRONG_STATE, format!("portal \"{}\" returns no rows", name.text));
        let schema = self.portal(&name.text)?.schema().cloned().ok_or_else(no_rows)?;
        let cursor = self.resume(&name.text)?;
        let (skipped, taken) = match *motion {
            Motion::Forward(rows @ 1..) => (0, rows),
            Motion::Relative(rows @ 1..) => (rows - 1, 1),
            Motion::Absolute(row) if row > cursor.position() => (row - cursor.position() - 1, 1),
            Motion::Forward(0) | Motion::Relative(0) | Motion::Absolute(0)
                if cursor.position() == 0 =>
            {
                (0, 0)
            }
            _ => return Err(syntax::only_forward()),
        };
        let skip = |rows| self.shared.engine.blocking(|| cursor.skip(rows));
        if skipped > 0 {
            skip(skipped)?;
        }
        Ok(match returns_rows {
            true => Response::select(schema, Source::Fetched(Box::new(cursor.take(taken))), None)
                .tagged("FETCH"),
            false => Response::done("MOVE", Some(skip(taken)?), cursor.take_notices()),
        })
    }
}
