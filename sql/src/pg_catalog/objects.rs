//! The database as one statement of one session sees it, with an oid for everything in it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use barrow_engine::{Access, Catalog, DEFAULT_KEYSPACE};
use parking_lot::Mutex;
use postgres_types::Type;
use sha2::{Digest, Sha256};

use super::classes::{Class, ClassKind, key_oid, table_oid};
use super::relations::RELATIONS;
use super::{INFORMATION_SCHEMA, PG_CATALOG, functions, types};
use crate::client::Client;
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::meter::Meter;
use crate::postgres::NO_MODIFIER;
use crate::query::system_view_schemas;
use crate::scope::SYSTEM_KEYSPACE;
use crate::settings::{Config, SettingChange, Settings};
use crate::syntax::{self, TableRef, quoted};

pub(super) const PG_CATALOG_OID: u32 = 11;
/// Barrow's objects have no owners, and tools expect one. The first admin stands in.
pub(super) const OWNER_OID: u32 = 10;
const FIXED_NAMESPACES: [(u32, &str); 4] = [
    (PG_CATALOG_OID, PG_CATALOG),
    (2200, DEFAULT_KEYSPACE),
    (13_000, INFORMATION_SCHEMA),
    (14_000, SYSTEM_KEYSPACE),
];
const FIRST_SYSTEM_VIEW_OID: u32 = 14_001;
/// Oids made from names lie above those of tables, and below 2^31, which Java's are limited to.
const FIRST_NAMED_OID: u32 = 1 << 30;

pub(super) struct Objects {
    pub catalog: Arc<Catalog>,
    pub client: Client,
    pub config: Config,
    pub meter: Arc<Meter>,
    /// With the changes that this statement has made to them.
    pub settings: Mutex<(Settings, Vec<SettingChange>)>,
    /// Most statements that call a session function never need it.
    listing: OnceLock<Listing>,
}

pub(super) struct Listing {
    pub namespaces: Names,
    pub roles: Names,
    /// A user type's oid is that of its class.
    pub classes: BTreeMap<u32, Class>,
    class_oids: HashMap<(u32, Arc<str>, Space), u32>,
    /// Where names are looked for. A user's table hides one of the catalog's.
    path: Vec<u32>,
}

/// A table and a type may have the same name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Space {
    Relations,
    Types,
}

#[derive(Default)]
pub(super) struct Names {
    pub by_oid: BTreeMap<u32, Arc<str>>,
    pub by_name: HashMap<Arc<str>, u32>,
}

/// Comes from the name alone, bar collisions, so that it outlives restarts and other objects.
fn oid_from_name<T>(name: &str, taken: &BTreeMap<u32, T>) -> u32 {
    let hash = u32::from_le_bytes(*Sha256::digest(name).first_chunk().expect("it has 32 bytes"));
    (0..)
        .map(|attempt| FIRST_NAMED_OID + hash.wrapping_add(attempt) % FIRST_NAMED_OID)
        .find(|oid| !taken.contains_key(oid))
        .expect("there are fewer objects than oids")
}

impl Names {
    fn add(&mut self, name: &str, oid: Option<u32>) {
        if !self.by_name.contains_key(name) {
            let oid = oid.unwrap_or_else(|| oid_from_name(name, &self.by_oid));
            self.by_oid.insert(oid, name.into());
            self.by_name.insert(name.into(), oid);
        }
    }
}

impl Class {
    fn space(&self) -> Space {
        if matches!(self.kind, ClassKind::UserType(_)) { Space::Types } else { Space::Relations }
    }
}

impl Listing {
    fn new(objects: &Objects) -> Self {
        let (catalog, mut namespaces, mut roles) =
            (&objects.catalog, Names::default(), Names::default());
        for (oid, name) in FIXED_NAMESPACES {
            if objects.has_namespace(name) {
                namespaces.add(name, Some(oid));
            }
        }
        catalog.keyspaces.iter().for_each(|name| namespaces.add(name, None));

        let admin = catalog.roles.iter().find(|(_, account)| account.access == Access::Admin);
        roles.add(admin.map_or(&objects.client.user, |(name, _)| name), Some(OWNER_OID));
        catalog.roles.keys().chain([&objects.client.user]).for_each(|name| roles.add(name, None));

        let path = objects.search_path().into_iter().map(|name| namespaces.by_name[&*name]);
        let path = path.chain([PG_CATALOG_OID]).collect();
        let mut listing =
            Self { namespaces, roles, classes: BTreeMap::new(), class_oids: HashMap::new(), path };
        for relation in RELATIONS.iter() {
            listing.add(
                relation.oid,
                relation.namespace,
                relation.name,
                ClassKind::Catalog(relation),
            );
        }
        for (oid, (name, schema)) in (FIRST_SYSTEM_VIEW_OID..).zip(system_view_schemas()) {
            listing.add(oid, SYSTEM_KEYSPACE, name, ClassKind::SystemView(schema));
        }
        for (name, table) in &catalog.tables {
            listing.add(
                table_oid(table),
                &name.keyspace,
                &name.table,
                ClassKind::Table(table.clone()),
            );
        }
        for (name, table) in &catalog.tables {
            let namespace = listing.namespaces.by_name[name.keyspace.as_str()];
            let mut key = format!("{}_pkey", name.table);
            while listing.class_oids.contains_key(&(
                namespace,
                key.as_str().into(),
                Space::Relations,
            )) {
                key.push('1');
            }
            listing.add(key_oid(table), &name.keyspace, &key, ClassKind::Key(table.clone()));
        }
        for (name, own) in &catalog.types {
            let oid = oid_from_name(&name.to_string(), &listing.classes);
            listing.add(oid, &name.keyspace, &name.table, ClassKind::UserType(own.clone()));
        }
        listing
    }

    fn add(&mut self, oid: u32, namespace: &str, name: &str, kind: ClassKind) {
        let namespace = self.namespaces.by_name[namespace];
        let namespace_name = self.namespaces.by_oid[&namespace].clone();
        let class = Class { oid, namespace, namespace_name, name: name.into(), kind };
        self.class_oids.insert((namespace, class.name.clone(), class.space()), oid);
        self.classes.insert(oid, class);
    }

    fn find_within(&self, path: &[u32], name: &Arc<str>, space: Space) -> Option<u32> {
        let within = |namespace: &u32| self.class_oids.get(&(*namespace, name.clone(), space));
        path.iter().find_map(within).copied()
    }

    fn find(&self, TableRef { keyspace, table }: &TableRef, space: Space) -> Option<u32> {
        let path = match keyspace {
            Some(keyspace) => std::slice::from_ref(self.namespaces.by_name.get(&*keyspace.text)?),
            None => &self.path,
        };
        self.find_within(path, &table.text.as_str().into(), space)
    }

    /// Whether its name alone finds it.
    pub fn is_visible(&self, class: &Class) -> bool {
        self.find_within(&self.path, &class.name, class.space()) == Some(class.oid)
    }

    fn shortest_name(&self, class: &Class) -> String {
        match self.is_visible(class) {
            true => quoted(&class.name),
            false => format!("{}.{}", quoted(&class.namespace_name), quoted(&class.name)),
        }
    }
}

impl Objects {
    pub fn new(execution: &Execution) -> Self {
        Self {
            catalog: execution.catalog(),
            client: execution.client.clone(),
            config: execution.shared.config.clone(),
            meter: execution.meter.clone(),
            settings: Mutex::new((execution.settings.clone(), Vec::new())),
            listing: OnceLock::new(),
        }
    }

    pub fn listing(&self) -> &Listing {
        self.listing.get_or_init(|| Listing::new(self))
    }

    pub fn classes(&self) -> impl Iterator<Item = &Class> {
        self.listing().classes.values()
    }

    pub fn class(&self, oid: u32) -> Option<&Class> {
        self.listing().classes.get(&oid)
    }

    pub fn user_type(&self, oid: u32) -> Option<&Class> {
        self.class(oid).filter(|class| class.space() == Space::Types)
    }

    pub fn owner(&self) -> &Arc<str> {
        &self.listing().roles.by_oid[&OWNER_OID]
    }

    /// A client that is let in without a role is an admin.
    pub fn access_of(&self, role: &str) -> Option<Access> {
        match role == self.client.user {
            true => self.client.access(&self.catalog).ok(),
            false => self.catalog.roles.get(role).map(|account| account.access),
        }
    }

    fn has_namespace(&self, name: &str) -> bool {
        self.catalog.keyspaces.contains(name)
            || [PG_CATALOG, INFORMATION_SCHEMA, SYSTEM_KEYSPACE].contains(&name)
    }

    /// Without the keyspaces that do not exist.
    pub fn search_path(&self) -> Vec<String> {
        let (settings, _) = &*self.settings.lock();
        settings.search_path.iter().filter(|name| self.has_namespace(name)).cloned().collect()
    }

    pub fn setting(&self, name: &str) -> Result<String> {
        self.config.show(&self.settings.lock().0, &name.to_ascii_lowercase())
    }

    pub fn format_type(&self, oid: u32, modifier: i32) -> Option<String> {
        types::format(oid, modifier)
            .or_else(|| self.user_type(oid).map(|class| self.listing().shortest_name(class)))
    }

    /// How a value of a type such as `regclass` is written.
    pub fn name_of(&self, oid: u32, reference: &Type) -> String {
        let in_names = |names: &Names| names.by_oid.get(&oid).map(|name| quoted(name));
        let name = match *reference {
            _ if oid == 0 => Some("-".into()),
            Type::REGCLASS => self.class(oid).map(|class| self.listing().shortest_name(class)),
            Type::REGTYPE => self.format_type(oid, NO_MODIFIER),
            Type::REGNAMESPACE => in_names(&self.listing().namespaces),
            Type::REGROLE => in_names(&self.listing().roles),
            _ => functions::procedure(oid).map(|procedure| procedure.name.clone()),
        };
        name.unwrap_or_else(|| oid.to_string())
    }

    /// The object that SQL text names, of the kind that a type such as `regclass` refers to.
    pub fn find(&self, text: &str, reference: &Type) -> Option<u32> {
        if let (&Type::REGTYPE, Some(builtin)) = (reference, types::spelled(text)) {
            return Some(builtin.oid());
        }
        let name = syntax::parse_table(text).ok()?;
        let keyspace = name.keyspace.as_ref().map(|keyspace| keyspace.text.as_str());
        let (listing, own) = (self.listing(), name.table.text.as_str());
        match (reference, keyspace) {
            (&Type::REGCLASS, _) => {
                listing.find(&name, Space::Relations).or_else(|| listing.find(&name, Space::Types))
            }
            (&Type::REGTYPE, _) => listing.find(&name, Space::Types),
            (&Type::REGNAMESPACE, None) => listing.namespaces.by_name.get(own).copied(),
            (&Type::REGROLE, None) => listing.roles.by_name.get(own).copied(),
            (&Type::REGPROC, None | Some(PG_CATALOG)) => functions::procedure_oid(own),
            _ => None,
        }
    }

    /// Reads a value of a type such as `regclass`: a name or a number.
    pub fn oid_of(&self, text: &str, reference: &Type) -> Result<u32> {
        let number = if text == "-" { Some(0) } else { text.parse().ok() };
        number.or_else(|| self.find(text, reference)).ok_or_else(|| unknown(text, reference))
    }
}

pub(super) fn unknown(name: &str, reference: &Type) -> Error {
    let (code, kind) = match *reference {
        Type::REGCLASS => (code::UNKNOWN_TABLE, "relation"),
        Type::REGTYPE => (code::UNKNOWN_OBJECT, "type"),
        Type::REGNAMESPACE => (code::UNKNOWN_SCHEMA, "schema"),
        Type::REGROLE => (code::UNKNOWN_OBJECT, "role"),
        _ => (code::UNKNOWN_FUNCTION, "function"),
    };
    Error::new(code, format!("{kind} \"{name}\" does not exist"))
}
