//! User types, and finding the types that a statement names.

use std::sync::Arc;

use barrow_engine::{
    self as engine, Catalog, Column, ColumnType, Object, ScalarType, Table, UserType,
};

use super::{Defining, check_name, in_use, invalid};
use crate::error::{Error, Result, code};
use crate::syntax::{Alteration, ColumnSpec, Name, TableRef, TypeSpec};

fn uses(column_type: &ColumnType, user_type: &UserType) -> bool {
    column_type.has(&|part| matches!(part, ColumnType::User(used) if used.name == user_type.name))
}

fn tables_using<'a>(
    catalog: &'a Catalog,
    user_type: &'a UserType,
) -> impl Iterator<Item = &'a Arc<Table>> {
    let is_of_it = |column: &Column| uses(&column.column_type, user_type);
    catalog.tables.values().filter(move |table| table.schema.columns.iter().any(is_of_it))
}

/// The same with `altered` in place of the user type of that name.
fn updated(column_type: &ColumnType, altered: &Arc<UserType>) -> ColumnType {
    let part = |part: &ColumnType| updated(part, altered);
    match column_type {
        ColumnType::Scalar(_) => column_type.clone(),
        ColumnType::Set(element) => ColumnType::Set(part(element).into()),
        ColumnType::List(element) => ColumnType::List(part(element).into()),
        ColumnType::Map(key, value) => ColumnType::Map(part(key).into(), part(value).into()),
        ColumnType::Tuple(fields) => ColumnType::Tuple(fields.iter().map(part).collect()),
        ColumnType::User(own) if own.name == altered.name => ColumnType::User(altered.clone()),
        ColumnType::User(own) => {
            let fields =
                own.fields.iter().map(|(name, field)| (name.clone(), part(field))).collect();
            ColumnType::User(Arc::new(UserType { name: own.name.clone(), fields }))
        }
    }
}

fn check(column_type: &ColumnType) -> Result<()> {
    column_type.check_limits()?;
    let is_unordered = |part: &ColumnType| matches!(part, ColumnType::Set(key) | ColumnType::Map(key, _) if key.has_scalar(ScalarType::Duration));
    match column_type.has(&is_unordered) {
        true => Err(Error::new(
            code::INVALID_DEFINITION,
            "durations have no order, and so cannot be in a set or in the key of a map",
        )),
        false => Ok(()),
    }
}

impl Defining<'_> {
    /// User types are looked for in `keyspace`.
    pub(super) fn resolve(
        &self,
        spec: &TypeSpec,
        keyspace: &str,
        is_within: bool,
    ) -> Result<ColumnType> {
        let part = |spec: &TypeSpec| self.resolve(spec, keyspace, true);
        let resolved = match spec {
            TypeSpec::Scalar(ScalarType::Counter) if is_within => {
                return Err(Error::new(
                    code::INVALID_DEFINITION,
                    "a counter cannot be part of another type",
                ));
            }
            TypeSpec::BoundedText(_) => {
                return Err(Error::unsupported("varchar(n) within another type", "Use text."));
            }
            TypeSpec::Scalar(scalar_type) => (*scalar_type).into(),
            TypeSpec::Frozen(inner) => part(inner)?,
            TypeSpec::Set(element) => ColumnType::Set(part(element)?.into()),
            TypeSpec::List(element) => ColumnType::List(part(element)?.into()),
            TypeSpec::Map(key, value) => ColumnType::Map(part(key)?.into(), part(value)?.into()),
            TypeSpec::Tuple(fields) => {
                ColumnType::Tuple(fields.iter().map(part).collect::<Result<_>>()?)
            }
            TypeSpec::User(name) => match self.scope().user_type(name, Some(keyspace))? {
                user_type if user_type.name.keyspace == keyspace => ColumnType::User(user_type),
                _ => {
                    return Err(invalid(&name.table, "is in another keyspace")
                        .with_hint("Create the type in the keyspace that uses it."));
                }
            },
        };
        check(&resolved).map(|()| resolved)
    }

    fn add_field(&self, user_type: &mut UserType, field: &ColumnSpec) -> Result<()> {
        let ColumnSpec { name, column_type, is_static: false, not_null: false, default: None } =
            field
        else {
            return Err(invalid(&field.name, "is a field, which has only a name and a type"));
        };
        check_field_name(user_type, name)?;
        let field_type = self
            .resolve(column_type, &user_type.name.keyspace, true)
            .map_err(|error| error.at(name.at))?;
        if uses(&field_type, user_type) {
            return Err(invalid(name, "would make the type a part of itself"));
        }
        user_type.fields.push((name.text.clone(), field_type));
        Ok(())
    }

    pub(super) fn create_type(&mut self, name: &TableRef, fields: &[ColumnSpec]) -> Result<()> {
        let mut user_type = UserType { name: self.new_name(name)?, fields: Vec::new() };
        if self.scope().catalog.types.contains_key(&user_type.name)
            || crate::syntax::scalar_type_named(&name.table.text).is_some()
        {
            return Err(Error::from(engine::Error::AlreadyExists(Object::Type(
                name.table.text.clone(),
            )))
            .at(name.table.at));
        }
        fields.iter().try_for_each(|field| self.add_field(&mut user_type, field))?;
        let user_type = Arc::new(user_type);
        check(&ColumnType::User(user_type.clone()))?;
        Ok(self.definer.change(|catalog| {
            catalog.types.insert(user_type.name.clone(), user_type);
            Ok(())
        })?)
    }

    pub(super) fn alter_type(
        &mut self,
        user_type: &UserType,
        name: &Name,
        alterations: &[(Alteration, bool)],
    ) -> Result<()> {
        let mut altered = user_type.clone();
        for (alteration, is_tolerant) in alterations {
            let (done, code) = match alteration {
                Alteration::Add(field) => {
                    (self.add_field(&mut altered, field), code::DUPLICATE_COLUMN)
                }
                Alteration::Rename(from, to) => {
                    (rename_field(&mut altered, from, to), code::UNKNOWN_COLUMN)
                }
                _ => {
                    return Err(Error::unsupported(
                        "this change to a type",
                        "A field can be added or renamed.",
                    )
                    .at(name.at));
                }
            };
            self.tolerate(done, *is_tolerant, code)?;
        }
        let (altered, catalog) = (Arc::new(altered), &self.scope().catalog);
        let update = |column_type: &ColumnType| {
            let new = updated(column_type, &altered);
            check(&new).map(|()| new)
        };
        let mut tables = Vec::new();
        for table in tables_using(catalog, user_type) {
            let mut definition = table.definition();
            for column in &mut definition.schema.columns {
                column.column_type = update(&column.column_type)?;
            }
            for part in &mut definition.schema.key {
                part.column_type = update(&part.column_type)?;
                if part.column_type.has_scalar(ScalarType::Duration) {
                    return Err(in_use(
                        name,
                        format_args!("the key of {}, and durations have no order", table.name),
                    ));
                }
            }
            tables.push((table.clone(), definition));
        }
        let mut types = catalog.types.clone();
        for known in types.values_mut() {
            if let ColumnType::User(new) = update(&ColumnType::User(known.clone()))? {
                *known = new;
            }
        }
        Ok(self.definer.alter_tables(&tables, None, |catalog| {
            catalog.types = types;
            Ok(())
        })?)
    }

    pub(super) fn drop_type(&mut self, user_type: &UserType, name: &Name) -> Result<()> {
        let catalog = &self.scope().catalog;
        let tables = tables_using(catalog, user_type);
        let types = catalog
            .types
            .values()
            .filter(|other| other.fields.iter().any(|(_, field)| uses(field, user_type)));
        if let Some(user) =
            tables.map(|table| &table.name).chain(types.map(|other| &other.name)).next()
        {
            return Err(in_use(name, user));
        }
        Ok(self.definer.change(|catalog| {
            catalog.types.remove(&user_type.name);
            Ok(())
        })?)
    }
}

fn check_field_name(user_type: &UserType, name: &Name) -> Result<()> {
    if user_type.fields.iter().any(|(known, _)| *known == name.text) {
        Err(Error::new(code::DUPLICATE_COLUMN, format!("field \"{}\" already exists", name.text))
            .at(name.at))
    } else if name.text == "1" {
        Err(invalid(name, "is how the first field of a tuple is known"))
    } else {
        check_name(name)
    }
}

fn rename_field(user_type: &mut UserType, from: &Name, to: &Name) -> Result<()> {
    let position =
        crate::value::field_position(user_type, &from.text).map_err(|error| error.at(from.at))?;
    check_field_name(user_type, to).map(|()| user_type.fields[position].0.clone_from(&to.text))
}
