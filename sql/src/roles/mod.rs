//! Roles: who may connect, and what they may do.

mod scram;

use barrow_engine::{Access, Account, Catalog, Engine};

pub use self::scram::Login;
pub(crate) use self::scram::verifier_of;
use crate::client::{Client, Origin, denied};
use crate::error::{Error, Report, Result, code};
use crate::response::Response;
use crate::syntax::{RoleChange, RoleVerb};

const NAME_BYTES_MAX: usize = 255;

pub(crate) fn change(change: &RoleChange, engine: &Engine, client: &Client) -> Result<Response> {
    let RoleChange { verb, name, is_tolerant, access, verifier } = change;
    let tag = match verb {
        RoleVerb::Create => "CREATE ROLE",
        RoleVerb::Alter => "ALTER ROLE",
        RoleVerb::Drop => "DROP ROLE",
    };
    let definer = engine.define();
    let before = engine.catalog();
    let is_own_password = *verb == RoleVerb::Alter && name.text == client.user && access.is_none();
    if client.access(&before)? != Access::Admin && !is_own_password {
        return Err(denied(format!("permission denied: {tag} needs an admin")));
    } else if !(1..=NAME_BYTES_MAX).contains(&name.text.len()) || name.text.contains('\0') {
        let problem = format!("the name of a role is from 1 to {NAME_BYTES_MAX} bytes long");
        return Err(Error::new(code::LIMIT_EXCEEDED, problem).at(name.at));
    }
    if before.roles.contains_key(&name.text) == (*verb == RoleVerb::Create) {
        let (code, problem) = match verb {
            RoleVerb::Create => (code::DUPLICATE_OBJECT, "already exists"),
            _ => (code::UNKNOWN_OBJECT, "does not exist"),
        };
        let problem = format!("role \"{}\" {problem}", name.text);
        return match is_tolerant {
            true => {
                Ok(Response::done(tag, None, vec![Report::notice(format!("{problem}, skipping"))]))
            }
            false => Err(Error::new(code, problem).at(name.at)),
        };
    }
    definer.change(|catalog| {
        let new = Account { id: rand::random(), access: Access::ReadOnly, verifier: None };
        let earlier = catalog.roles.remove(&name.text).unwrap_or(new);
        if *verb != RoleVerb::Drop {
            let (access, verifier) =
                (access.unwrap_or(earlier.access), verifier.clone().unwrap_or(earlier.verifier));
            catalog.roles.insert(name.text.clone(), Account { id: earlier.id, access, verifier });
        }
        Ok(check_way_in(&before, catalog, client)?)
    })?;
    let locks = !before.has_passwords() && engine.catalog().has_passwords();
    let notice = locks.then(|| Report::notice("from now on every network client needs a password"));
    Ok(Response::done(tag, None, notice.into_iter().collect()))
}

/// No change may lock every admin out, and no network client may open the door to all.
fn check_way_in(before: &Catalog, after: &Catalog, client: &Client) -> Result<()> {
    let is_way_in =
        |account: &Account| account.access == Access::Admin && account.verifier.is_some();
    let stays_locked =
        after.has_passwords() || before.has_passwords() && client.origin != Origin::Embedded;
    if !stays_locked || after.roles.values().any(is_way_in) {
        return Ok(());
    }
    let problem = match before.has_passwords() {
        true => "some admin must keep a password",
        false => "the first password must be an admin's",
    };
    Err(Error::new(code::WRONG_STATE, problem)
        .with_hint("Run CREATE ROLE name ADMIN PASSWORD '...' first."))
}
