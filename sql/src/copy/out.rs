//! `COPY ... TO`.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use sqlparser::ast::{Expr, SelectItem};
use tempfile::NamedTempFile;

use super::binary::{SIGNATURE, TRAILER};
use super::format::{Format, Kind};
use super::{RowEncoder, file_error};
use crate::client::Client;
use crate::database::Shared;
use crate::error::{Error, Result, code};
use crate::planner::Planner;
use crate::prepared::Plan;
use crate::query::sql_tree;
use crate::response::Response;
use crate::scope;
use crate::session::Session;
use crate::syntax::{self, Body, CopyRows};
use crate::value::TextColumn;

pub(crate) struct CopyTo {
    pub rows: Box<Plan>,
    out: CopyOut,
    file: Option<String>,
}

/// Turns the response of a `COPY ... TO STDOUT` into the bytes that it asks for.
#[derive(Clone)]
pub struct CopyOut {
    format: Format,
    schema: SchemaRef,
}

impl CopyTo {
    pub fn bind(copy: &syntax::Copy, session: &Session, planner: &mut Planner) -> Result<Self> {
        let rows = match &copy.rows {
            CopyRows::Query(query) => Plan::bind(query, session, planner)?,
            CopyRows::Table(name, columns) => {
                let table = planner.scope.table(name)?;
                let column = |index: usize| {
                    Expr::Identifier(sql_tree::quoted(&table.schema.columns[index].name))
                };
                let items = scope::columns(&table, columns)?
                    .into_iter()
                    .map(column)
                    .map(SelectItem::UnnamedExpr)
                    .collect();
                let query =
                    sql_tree::select(items, vec![sql_tree::table(&table, &table.name.table)], None);
                Plan::bind(&Body::Query { query, as_json: false }, session, planner)?
            }
        };
        let (format, schema) = (Format::new(copy)?, rows.schema().expect("a query returns rows"));
        if format.encoding.is_some() {
            return Err(Error::unsupported(
                "COPY TO in another encoding",
                "Convert its UTF-8 with iconv.",
            ));
        }
        Ok(Self { rows: rows.into(), out: CopyOut { format, schema }, file: copy.file.clone() })
    }

    pub fn to_client(&self) -> Option<CopyOut> {
        self.file.is_none().then(|| self.out.clone())
    }

    /// Hands the rows on, or writes them to the file, which changes only once they are all there.
    pub fn deliver(
        &self,
        mut rows: Response,
        shared: &Arc<Shared>,
        client: &Client,
    ) -> Result<Response> {
        if self.out.format.kind == Kind::Parquet {
            rows = rows.into_parquet(shared)?;
        }
        let Some(name) = &self.file else { return Ok(rows) };
        let (path, failed) = (client.resolve(name)?, |error| file_error("write", name, &error));
        // A link stays a link, to the new contents.
        let path = path.canonicalize().unwrap_or(path);
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            let error =
                Error::new(code::WRONG_OBJECT, format!("\"{name}\" is not an ordinary file"));
            return Err(error.with_hint("Name a file, or use TO STDOUT."));
        }
        let mut draft =
            NamedTempFile::new_in(path.parent().unwrap_or(Path::new("."))).map_err(failed)?;
        self.out.write_all(&mut rows, |bytes| draft.write_all(bytes).map_err(failed))?;
        draft.as_file().sync_all().map_err(failed)?;
        draft.persist(path).map_err(|error| failed(error.error))?;
        Ok(Response::done("COPY", rows.row_count(), rows.notices().to_vec()))
    }
}

impl CopyOut {
    /// With a header.
    #[doc(hidden)]
    pub fn csv(schema: SchemaRef) -> Self {
        let mut format = Format::of_kind(Kind::Csv);
        format.has_header = true;
        Self { format, schema }
    }

    #[doc(hidden)]
    pub fn column_count(&self) -> usize {
        self.schema.fields().len()
    }

    #[doc(hidden)]
    pub fn is_binary(&self) -> bool {
        self.format.is_binary()
    }

    #[doc(hidden)]
    pub fn header(&self) -> Vec<u8> {
        let mut header = Vec::new();
        if self.format.kind == Kind::Binary {
            // No flags and no extension follow.
            header.extend(SIGNATURE.iter().chain(&[0; 8]));
        } else if self.format.has_header {
            self.format.write_record(self.column_count(), &mut header, |index, out| {
                out.extend_from_slice(self.schema.field(index).name().as_bytes());
                true
            });
        }
        header
    }

    #[doc(hidden)]
    pub fn trailer(&self) -> Vec<u8> {
        if self.format.kind == Kind::Binary { TRAILER.to_be_bytes().into() } else { Vec::new() }
    }

    /// A function that appends the row with a given number.
    #[doc(hidden)]
    pub fn rows<'a>(&'a self, batch: &'a RecordBatch) -> impl Fn(usize, &mut Vec<u8>) + 'a {
        let is = |kind| self.format.kind == kind;
        let binary = is(Kind::Binary).then(|| RowEncoder::new(batch, |_| true));
        // The rows of its response are pieces of the file already.
        let parquet = is(Kind::Parquet).then(|| batch.column(0).as_binary_view());
        let texts: Vec<_> = batch.columns().iter().map(|column| TextColumn::new(column)).collect();
        move |row, out| match &binary {
            Some(encoder) => encoder.write(row, out),
            None if let Some(pieces) = parquet => out.extend_from_slice(pieces.value(row)),
            None => self.format.write_record(texts.len(), out, |index, out| {
                (!texts[index].is_null(row)).then(|| texts[index].write(row, out)).is_some()
            }),
        }
    }

    /// Hands `write` the header, each batch of rows, and the trailer.
    pub fn write_all<E: From<Error>>(
        &self,
        rows: &mut Response,
        mut write: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut bytes = self.header();
        for batch in rows {
            let batch = batch?;
            let write_row = self.rows(&batch);
            (0..batch.num_rows()).for_each(|row| write_row(row, &mut bytes));
            write(&bytes)?;
            bytes.clear();
        }
        write(&[bytes, self.trailer()].concat())
    }
}
