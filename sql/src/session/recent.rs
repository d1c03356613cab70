//! Keeps the plans of what [`Session::execute`] ran lately, so that a loop plans once.

use std::sync::Arc;

use barrow_engine::ColumnType;

use super::Session;
use crate::error::Result;
use crate::prepared::Prepared;
use crate::syntax::Body;

const STATEMENTS_MAX: usize = 64;
const TEXT_BYTES_MAX: usize = 4 << 10;

type Declared = Vec<Option<ColumnType>>;

#[derive(Default)]
pub(super) struct Recent {
    catalog_version: u64,
    by_text: foldhash::HashMap<Box<str>, (Declared, Arc<Prepared>)>,
}

impl Session {
    pub(super) fn recently_prepared(
        &mut self,
        sql: &str,
        declared: Declared,
    ) -> Result<Arc<Prepared>> {
        // A plan keeps its tables' files open, even after a `DROP`.
        let version = self.shared.engine.catalog_version();
        if std::mem::replace(&mut self.recent.catalog_version, version) != version {
            self.recent.by_text.clear();
        }
        if let Some((known, prepared)) = self.recent.by_text.get(sql)
            && *known == declared
            && prepared.bound.lock().is_current(self)
        {
            return Ok(prepared.clone());
        }
        let statement = self.parse_one(sql)?;
        let prepared = Arc::new(self.prepare_statement(statement, &declared)?);
        if matches!(prepared.statement.body, Body::Command(_)) {
            self.recent.by_text.clear();
        }
        if sql.len() <= TEXT_BYTES_MAX
            && matches!(
                prepared.statement.body,
                Body::Query { .. } | Body::Write(_) | Body::Batch(_)
            )
        {
            if self.recent.by_text.len() == STATEMENTS_MAX {
                self.recent.by_text.clear();
            }
            self.recent.by_text.insert(sql.into(), (declared, prepared.clone()));
        }
        Ok(prepared)
    }
}
