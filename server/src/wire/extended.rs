//! The extended protocol: prepared statements and portals.

use std::sync::Arc;

use barrow_sql::postgres::{self, Type};
use barrow_sql::{Formats, Prepared, Value};
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete,
    PortalSuspended, TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::connection::{Connection, sized_by};
use super::{Result, protocol_violation};

fn text_of(name: &Option<String>) -> &str {
    name.as_deref().unwrap_or_default()
}

impl Connection {
    pub(super) fn parse(&mut self, Parse { name, type_oids, .. }: Parse, sql: &str) -> Result<()> {
        let declared = |oid| Type::from_oid(oid).filter(|declared| *declared != Type::UNKNOWN);
        let declared: Vec<_> = type_oids.into_iter().map(declared).collect();
        sized_by(sql, || self.session.prepare_named(text_of(&name), sql, &declared))?;
        self.transport.send(ParseComplete::new())
    }

    /// After an error, this and [`Self::execute`] leave the statement's text in `sql`.
    pub(super) fn bind(&mut self, bind: Bind, sql: &mut String) -> Result<()> {
        let prepared = self.session.named_statement(text_of(&bind.statement_name))?.clone();
        let (given, needed) = (bind.parameters.len(), prepared.wire_types().len());
        if given != needed {
            let problem = format!(
                "bind message supplies {given} parameters, but the statement takes {needed}"
            );
            return Err(protocol_violation(problem).into());
        }
        let parameter_formats = Formats::new(bind.parameter_format_codes, needed)?;
        let mut parameters = Vec::with_capacity(needed);
        for (index, bytes) in bind.parameters.iter().enumerate() {
            let value = match bytes {
                None => Ok(Value::Null),
                Some(bytes) if parameter_formats.is_binary(index) => {
                    postgres::decode(bytes, &prepared.wire_types()[index])
                }
                Some(bytes) => postgres::text(bytes)
                    .and_then(|text| Value::parse(text, &prepared.parameter_types()[index])),
            };
            parameters.push(
                value.map_err(|error| error.within(format_args!("parameter ${}", index + 1)))?,
            );
        }
        let columns = prepared
            .schema()
            .map_or(bind.result_column_format_codes.len(), |schema| schema.fields().len());
        let formats = Formats::new(bind.result_column_format_codes, columns)?;
        self.session
            .bind(bind.portal_name.unwrap_or_default(), &prepared, parameters, formats)
            .inspect_err(|_| prepared.text().clone_into(sql))?;
        self.transport.send(BindComplete::new())
    }

    pub(super) fn describe(&mut self, Describe { target_type, name, .. }: &Describe) -> Result<()> {
        let (schema, prepared, formats) = if *target_type == TARGET_TYPE_BYTE_STATEMENT {
            let prepared = self.session.named_statement(text_of(name))?;
            prepared.schema().map_or(Ok(()), |_| self.session.check_statement(prepared))?;
            self.transport.send(ParameterDescription::new(
                prepared.wire_types().iter().map(Type::oid).collect(),
            ))?;
            (prepared.schema(), Some(prepared.clone()), Formats::default())
        } else {
            let portal = self.session.portal(text_of(name))?;
            (portal.schema(), portal.prepared.clone(), portal.formats.clone())
        };
        let origins = prepared.as_ref().map_or(&[][..], |prepared| prepared.origins());
        match schema.cloned() {
            Some(schema) => self.send_row_description(&schema, origins, &formats),
            None => self.transport.send(NoData::new()),
        }
    }

    pub(super) async fn execute(
        &mut self,
        Execute { name, max_rows, .. }: Execute,
        sql: &mut String,
    ) -> Result<()> {
        let portal = self.session.portal(text_of(&name))?;
        let (prepared, formats) = (portal.prepared.clone(), portal.formats.clone());
        // All up to a Sync is one transaction, which a statement that stands alone needs none for.
        if self.transport.next_type() != Some(b'S') {
            self.session.begin_implicit();
        }
        let rows_max = u64::try_from(max_rows).ok().filter(|rows| *rows > 0).unwrap_or(u64::MAX);
        let executed = self.run_portal(text_of(&name), prepared.as_ref(), &formats, rows_max).await;
        executed
            .inspect_err(|_| prepared.iter().for_each(|prepared| prepared.text().clone_into(sql)))
    }

    async fn run_portal(
        &mut self,
        name: &str,
        prepared: Option<&Arc<Prepared>>,
        formats: &Formats,
        rows_max: u64,
    ) -> Result<()> {
        let tag = match prepared {
            Some(prepared) if prepared.is_empty() => {
                return self.transport.send(EmptyQueryResponse::new());
            }
            Some(prepared) if prepared.copies_from_client() => {
                Some(Box::pin(self.copy_in(prepared)).await?)
            }
            _ => {
                let cursor = self.session.resume(name)?;
                self.send_results(
                    &cursor,
                    prepared.and_then(|prepared| prepared.copy_out()),
                    formats,
                    rows_max,
                )
                .await?
            }
        };
        match tag {
            Some(tag) => self.transport.send(CommandComplete::new(tag)),
            None => self.transport.send(PortalSuspended::new()),
        }
    }

    pub(super) fn close(&mut self, Close { target_type, name, .. }: &Close) -> Result<()> {
        match *target_type {
            TARGET_TYPE_BYTE_STATEMENT => self.session.close_statement(text_of(name)),
            _ => self.session.close_portal(text_of(name)),
        }
        self.transport.send(CloseComplete::new())
    }
}
