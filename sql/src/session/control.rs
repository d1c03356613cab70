//! Statements about the session itself.

use super::{Session, TransactionState};
use crate::error::{Error, Result, code};
use crate::response::Response;
use crate::scope::{SYSTEM_KEYSPACE, Scope};
use crate::settings::SettingChange;
use crate::syntax::{Control, Name};

impl Session {
    pub(super) fn control(&mut self, control: &Control) -> Result<Response> {
        let mut warning = None;
        let tag = match control {
            Control::End { commits, chains } => return self.end(*commits, *chains),
            Control::Begin(tag, modes) => {
                warning = self.begin(modes)?;
                tag
            }
            Control::Savepoint(name) => self.savepoint(name).map(|()| "SAVEPOINT")?,
            Control::Release(name) => self.release(name).map(|()| "RELEASE")?,
            Control::RollBackTo(name) => {
                warning = self.roll_back_to(name)?;
                "ROLLBACK"
            }
            Control::Set(tag, at, changes) => {
                warning = self.set_command(changes).map_err(|error| error.at(*at))?;
                tag
            }
            Control::ResetAll => {
                self.reset_settings();
                "RESET"
            }
            Control::Use(name) => self.use_keyspace(name).map(|()| "USE")?,
            Control::Prepare(name, types, statement) => {
                self.prepare_command(name, types, statement).map(|()| "PREPARE")?
            }
            Control::Deallocate(Some(name)) => {
                self.named_statement(&name.text)?;
                self.close_statement(&name.text);
                "DEALLOCATE"
            }
            Control::Deallocate(None) => {
                self.deallocate_all();
                "DEALLOCATE ALL"
            }
            Control::Close(Some(name)) => {
                self.portal(&name.text)?;
                self.close_portal(&name.text);
                "CLOSE CURSOR"
            }
            Control::Close(None) => {
                self.portals.close_named();
                "CLOSE CURSOR ALL"
            }
            Control::DiscardAll => self.discard_all().map(|()| "DISCARD ALL")?,
            Control::Nothing(tag) => tag,
        };
        Ok(Response::done(tag, None, warning.into_iter().collect()))
    }

    fn use_keyspace(&mut self, name: &Name) -> Result<()> {
        if name.text != SYSTEM_KEYSPACE {
            Scope::of(&self.shared.engine, &self.settings, &self.client)?.check_keyspace(name)?;
        }
        let value = Some(format!("\"{}\"", name.text));
        self.change_settings(&[SettingChange {
            name: "search_path".into(),
            value,
            is_local: false,
        }])
        .map(drop)
    }

    fn discard_all(&mut self) -> Result<()> {
        if self.transaction_state() == TransactionState::Open || self.has_pending_writes() {
            return Err(Error::new(
                code::IN_TRANSACTION,
                "DISCARD ALL cannot run inside a transaction block",
            ));
        }
        self.portals.close_named();
        self.deallocate_all();
        self.reset_settings();
        Ok(())
    }
}
