//! The extended protocol: prepared statements and portals.

use std::collections::HashMap;
use std::sync::Arc;

use barrow_sql::postgres::{self, Type};
use barrow_sql::{Error, Prepared, Value, code};
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete,
    TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::EmptyQueryResponse;

use super::connection::{Connection, sized_by};
use super::results::{Cursor, Formats};
use super::{Result, protocol_violation};

#[derive(Default)]
pub(super) struct Extended {
    statements: HashMap<Option<String>, Arc<Statement>, foldhash::fast::RandomState>,
    /// There are seldom more than one.
    portals: Vec<(Option<String>, Portal)>,
}

struct Statement {
    sql: String,
    /// `None` for a text with no statement in it.
    prepared: Option<Prepared>,
    parameter_types: Vec<Type>,
}

struct Portal {
    statement: Arc<Statement>,
    parameters: Vec<Value>,
    formats: Formats,
    /// Present once it has been executed.
    cursor: Option<Cursor>,
}

impl Statement {
    fn schema(&self) -> Option<&barrow_sql::arrow::datatypes::SchemaRef> {
        self.prepared.as_ref()?.schema()
    }
}

impl Extended {
    /// Portals last as long as their transaction, which ends at each `Sync`.
    pub fn close_portals(&mut self) {
        self.portals.clear();
    }

    fn statement(&self, name: &Option<String>) -> Result<&Arc<Statement>> {
        let unknown = || {
            Error::new(
                code::UNKNOWN_STATEMENT,
                format!("prepared statement \"{}\" does not exist", name.as_deref().unwrap_or("")),
            )
        };
        Ok(self.statements.get(name).ok_or_else(unknown)?)
    }

    fn take_portal(&mut self, name: &Option<String>) -> Option<Portal> {
        let index = self.portals.iter().position(|(known, _)| known == name)?;
        Some(self.portals.swap_remove(index).1)
    }
}

fn unknown_portal(name: &Option<String>) -> Error {
    Error::new(
        code::UNKNOWN_PORTAL,
        format!("portal \"{}\" does not exist", name.as_deref().unwrap_or("")),
    )
}

impl Connection {
    pub(super) fn parse(&mut self, Parse { name, type_oids, .. }: Parse, sql: &str) -> Result<()> {
        match &name {
            None => drop(self.extended.statements.remove(&name)),
            Some(text) if self.extended.statements.contains_key(&name) => {
                return Err(Error::new(
                    code::DUPLICATE_STATEMENT,
                    format!("prepared statement \"{text}\" already exists"),
                )
                .into());
            }
            Some(_) => {}
        }
        let mut statements = sized_by(sql, || self.session.parse(sql))?;
        if statements.len() > 1 {
            return Err(Error::new(
                code::SYNTAX,
                "cannot insert multiple commands into a prepared statement",
            )
            .into());
        }
        let declared: Vec<_> = type_oids
            .iter()
            .map(|oid| Type::from_oid(*oid).filter(|declared| *declared != Type::UNKNOWN))
            .collect();
        let column_types: Vec<_> =
            declared.iter().map(|declared| postgres::column_type(declared.as_ref()?)).collect();
        let prepare =
            |statement| sized_by(sql, || self.session.prepare_statement(statement, &column_types));
        let prepared = statements.pop().map(prepare).transpose()?;
        let inferred = prepared.iter().flat_map(Prepared::parameter_types).map(postgres::of_column);
        let parameter_types = inferred
            .enumerate()
            .map(|(index, inferred)| declared.get(index).cloned().flatten().unwrap_or(inferred))
            .collect();
        self.extended
            .statements
            .insert(name, Arc::new(Statement { sql: sql.into(), prepared, parameter_types }));
        self.transport.send(ParseComplete::new())
    }

    pub(super) fn bind(&mut self, bind: Bind) -> Result<()> {
        let statement = self.extended.statement(&bind.statement_name)?.clone();
        let (given, needed) = (bind.parameters.len(), statement.parameter_types.len());
        if given != needed {
            return Err(protocol_violation(format!(
                "bind message supplies {given} parameters, but the statement takes {needed}"
            ))
            .into());
        }
        let parameter_formats = Formats::new(bind.parameter_format_codes, needed)?;
        let column_types = statement.prepared.as_ref().map_or(&[][..], Prepared::parameter_types);
        let mut parameters = Vec::with_capacity(needed);
        for (index, bytes) in bind.parameters.iter().enumerate() {
            let value = match bytes {
                None => Ok(Value::Null),
                Some(bytes) if parameter_formats.is_binary(index) => {
                    postgres::decode(bytes, &statement.parameter_types[index])
                }
                Some(bytes) => {
                    postgres::text(bytes).and_then(|text| Value::parse(text, &column_types[index]))
                }
            };
            parameters.push(
                value.map_err(|error| error.within(format_args!("parameter ${}", index + 1)))?,
            );
        }
        let columns = statement
            .schema()
            .map_or(bind.result_column_format_codes.len(), |schema| schema.fields().len());
        let formats = Formats::new(bind.result_column_format_codes, columns)?;
        if let (Some(_), Some(name)) =
            (self.extended.take_portal(&bind.portal_name), &bind.portal_name)
        {
            return Err(Error::new(
                code::DUPLICATE_PORTAL,
                format!("portal \"{name}\" already exists"),
            )
            .into());
        }
        self.extended
            .portals
            .push((bind.portal_name, Portal { statement, parameters, formats, cursor: None }));
        self.transport.send(BindComplete::new())
    }

    pub(super) fn describe(&mut self, Describe { target_type, name, .. }: &Describe) -> Result<()> {
        let (statement, formats) = if *target_type == TARGET_TYPE_BYTE_STATEMENT {
            let statement = self.extended.statement(name)?.clone();
            self.transport.send(ParameterDescription::new(
                statement.parameter_types.iter().map(Type::oid).collect(),
            ))?;
            (statement, Formats::default())
        } else {
            let (_, portal) = self
                .extended
                .portals
                .iter()
                .find(|(known, _)| known == name)
                .ok_or_else(|| unknown_portal(name))?;
            (portal.statement.clone(), portal.formats.clone())
        };
        match statement.schema() {
            Some(schema) => self.send_row_description(schema, &formats),
            None => self.transport.send(NoData::new()),
        }
    }

    /// After an error, leaves the statement's text in `sql`.
    pub(super) async fn execute(
        &mut self,
        Execute { name, max_rows, .. }: Execute,
        sql: &mut String,
    ) -> Result<()> {
        let mut portal = self.extended.take_portal(&name).ok_or_else(|| unknown_portal(&name))?;
        let max_rows =
            usize::try_from(max_rows).ok().filter(|rows| *rows > 0).unwrap_or(usize::MAX);
        let executed = self.run_portal(&mut portal, max_rows).await;
        match executed {
            Ok(()) => self.extended.portals.push((name, portal)),
            Err(_) => sql.clone_from(&portal.statement.sql),
        }
        executed
    }

    async fn run_portal(&mut self, portal: &mut Portal, max_rows: usize) -> Result<()> {
        let Some(prepared) = &portal.statement.prepared else {
            return self.transport.send(EmptyQueryResponse::new());
        };
        let cursor = match &mut portal.cursor {
            Some(cursor) => cursor,
            None => {
                portal.cursor.insert(Cursor::new(self.run(prepared, &portal.parameters).await?))
            }
        };
        self.send_results(cursor, &portal.formats, max_rows).await
    }

    pub(super) fn close(&mut self, Close { target_type, name, .. }: &Close) -> Result<()> {
        match *target_type {
            TARGET_TYPE_BYTE_STATEMENT => {
                if let Some(closed) = self.extended.statements.remove(name) {
                    self.extended
                        .portals
                        .retain(|(_, portal)| !Arc::ptr_eq(&portal.statement, &closed));
                }
            }
            _ => drop(self.extended.take_portal(name)),
        }
        self.transport.send(CloseComplete::new())
    }
}
