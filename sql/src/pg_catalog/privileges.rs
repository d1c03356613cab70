//! `has_table_privilege` and its kin.

use barrow_engine::Access;
use postgres_types::Type;

use super::datum::Datum;
use super::functions::Entry;
use super::objects::{Objects, unknown};
use crate::error::{Error, Result, code};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("has_database_privilege(any any text?) bool", has_privilege),
    ("has_schema_privilege(any any text?) bool", |objects, arguments| {
        has_privilege_on(objects, arguments, Type::REGNAMESPACE)
    }),
    ("has_table_privilege has_any_column_privilege(any any text?) bool", |objects, arguments| {
        has_privilege_on(objects, arguments, Type::REGCLASS)
    }),
    ("has_column_privilege(any any any text?) bool", |objects, arguments| {
        let mut without_column = arguments.to_vec();
        without_column.remove(if arguments[3].is_null() { 1 } else { 2 });
        has_privilege_on(objects, &without_column, Type::REGCLASS)
    }),
    // A role is a member of no other, and an admin may act as any.
    ("pg_has_role(any any text?) bool", |objects, arguments| {
        let (member, role, _) = with_role(objects, arguments)?;
        let is_admin = objects.access_of(&member) == Some(Access::Admin);
        Ok((is_admin || role_name(objects, role).is_ok_and(|role| role == member)).into())
    }),
];

/// Of a role given by name or by oid.
fn role_name(objects: &Objects, role: &Datum) -> Result<String> {
    let roles = &objects.listing().roles;
    let oid = roles.by_name.get(role.text()).copied().unwrap_or(role.oid());
    let name = roles.by_oid.get(&oid).map(|name| name.to_string());
    name.ok_or_else(|| unknown(&role.to_value().to_string(), &Type::REGROLE))
}

/// `[role,] object, privilege`, where the role is the session's if it is left out.
fn with_role<'a>(
    objects: &Objects,
    arguments: &'a [Datum],
) -> Result<(String, &'a Datum, &'a str)> {
    Ok(match arguments[2].is_null() {
        true => (objects.client.user.clone(), &arguments[0], arguments[1].text()),
        false => (role_name(objects, &arguments[0])?, &arguments[1], arguments[2].text()),
    })
}

/// A name that finds nothing is an error, and such an oid gives NULL.
fn has_privilege_on(objects: &Objects, arguments: &[Datum], reference: Type) -> Result<Datum> {
    let listing = objects.listing();
    let exists = match (with_role(objects, arguments)?.1, &reference) {
        (Datum::Text(name), &Type::REGCLASS) => objects.oid_of(name, &reference).map(|_| true)?,
        (Datum::Text(name), _) if !listing.namespaces.by_name.contains_key(name) => {
            return Err(unknown(name, &reference));
        }
        (Datum::Text(_), _) => true,
        (oid, &Type::REGCLASS) => listing.classes.contains_key(&oid.oid()),
        (oid, _) => listing.namespaces.by_oid.contains_key(&oid.oid()),
    };
    if exists { has_privilege(objects, arguments) } else { Ok(Datum::Null) }
}

/// A role's access is the same for every object.
fn has_privilege(objects: &Objects, arguments: &[Datum]) -> Result<Datum> {
    let (role, _, privileges) = with_role(objects, arguments)?;
    let mut has_any = false;
    for privilege in privileges.to_ascii_lowercase().split(',').map(str::trim) {
        let needed = match privilege {
            "select" | "usage" | "connect" => Access::ReadOnly,
            "insert" | "update" | "delete" | "truncate" | "create" => Access::ReadWrite,
            "references" | "trigger" | "temp" | "temporary" => Access::Admin,
            _ if privilege.ends_with(" with grant option") => Access::Admin,
            _ => {
                let message = format!("unrecognized privilege type: \"{privilege}\"");
                return Err(Error::new(code::INVALID_PARAMETER, message));
            }
        };
        has_any |= objects.access_of(&role) >= Some(needed);
    }
    Ok(has_any.into())
}
