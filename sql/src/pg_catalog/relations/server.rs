//! The database, its roles and its settings.

use std::sync::Arc;

use barrow_engine::Access;

use super::{Computed, Definition};
use crate::pg_catalog::datum::row;
use crate::pg_catalog::objects::Objects;
use crate::settings::Config;

pub(super) const RELATIONS: &[Definition] = &[
    // Every name connects to the one database, which then goes by that name.
    Definition {
        oid: 1262,
        name: "pg_database",
        columns: "oid:oid=5 datname:name datdba:oid=10 encoding:int4=6 datlocprovider:char=c
            datistemplate:bool=f datallowconn:bool=t datconnlimit:int4=-1 datfrozenxid:oid=0
            datminmxid:oid=0 dattablespace:oid=1663 datcollate:text=C datctype:text=C
            daticulocale:text? datcollversion:text? datacl:_text?",
        rows: |objects| vec![row![&objects.client.database]],
    },
    Definition {
        oid: 1213,
        name: "pg_tablespace",
        columns: "oid:oid=1663 spcname:name=pg_default spcowner:oid=10 spcacl:_text?
            spcoptions:_text?",
        rows: |_| vec![Vec::new()],
    },
    Definition {
        oid: 12_000,
        name: "pg_roles",
        columns:
            "rolname:name rolsuper:bool rolinherit:bool=t rolcreaterole:bool rolcreatedb:bool=f
            rolcanlogin:bool=t rolreplication:bool=f rolconnlimit:int4=-1 rolpassword:text=********
            rolvaliduntil:timestamptz? rolbypassrls:bool=f rolconfig:_text? oid:oid",
        rows: |objects| {
            roles(objects)
                .map(|(oid, name, is_admin)| row![name, is_admin, is_admin, oid])
                .collect()
        },
    },
    Definition {
        oid: 12_014,
        name: "pg_user",
        columns: "usename:name usesysid:oid usecreatedb:bool=f usesuper:bool userepl:bool=f
            usebypassrls:bool=f passwd:text=******** valuntil:timestamptz? useconfig:_text?",
        rows: |objects| {
            roles(objects).map(|(oid, name, is_admin)| row![name, oid, is_admin]).collect()
        },
    },
    Definition {
        oid: 12_104,
        name: "pg_settings",
        columns:
            "name:text setting:text unit:text? category:text? short_desc:text? extra_desc:text?
            context:text vartype:text source:text min_val:text? max_val:text? enumvals:_text?
            boot_val:text reset_val:text sourcefile:text? sourceline:int4? pending_restart:bool=f",
        rows: settings,
    },
];

/// Each with whether it is an admin.
fn roles(objects: &Objects) -> impl Iterator<Item = (u32, &Arc<str>, bool)> {
    let roles = objects.listing().roles.by_oid.iter();
    roles.map(|(oid, name)| (*oid, name, objects.access_of(name) == Some(Access::Admin)))
}

fn settings(objects: &Objects) -> Computed {
    let (config, built_in) = (&objects.config, Config::default());
    let setting = |name: &str| {
        let key = name.to_ascii_lowercase();
        let value = objects.setting(name).ok()?;
        let [boot, reset] =
            [&built_in, config].map(|config| config.show(&config.session_settings(), &key).ok());
        let source = match Some(&value) {
            own if own != reset.as_ref() => "session",
            own if own != boot.as_ref() => "configuration file",
            _ => "default",
        };
        let is_settable = config.session_settings().set(&key, &value).is_ok();
        let kind = match value.as_str() {
            "on" | "off" => "bool",
            number if number.parse::<i64>().is_ok() => "integer",
            _ => "string",
        };
        let context = if is_settable { "user" } else { "postmaster" };
        Some(row![name, value, context, kind, source, boot, reset])
    };
    Config::setting_names().filter_map(setting).collect()
}
