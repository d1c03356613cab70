//! `USING TTL` and `USING TIMESTAMP`.

use barrow_engine::{ColumnType, ScalarType, ServerTime, Table, Timestamp};
use sqlparser::ast::Expr;

use crate::binder::Binder;
use crate::error::{Error, Result, code};
use crate::syntax;
use crate::term::{Inputs, Term};
use crate::value::Value;

/// Twenty years, as in Cassandra.
pub(crate) const TTL_SECONDS_MAX: u32 = 630_720_000;
const FUTURE_SECONDS_MAX: u32 = 3 * 86_400;
const TTL_TYPE: ColumnType = ColumnType::Scalar(ScalarType::Int);
const TIMESTAMP_TYPE: ColumnType = ColumnType::Scalar(ScalarType::BigInt);

pub(super) struct Using {
    ttl: Option<Term>,
    timestamp: Option<Term>,
}

impl Using {
    pub fn bind(using: &syntax::Using, binder: &mut Binder) -> Result<Self> {
        let mut bind = |expr: &Option<Box<Expr>>, target| {
            expr.as_ref().map(|expr| binder.bind(expr, target)).transpose()
        };
        Ok(Self {
            ttl: bind(&using.ttl, &TTL_TYPE)?,
            timestamp: bind(&using.timestamp, &TIMESTAMP_TYPE)?,
        })
    }

    /// Zero for none.
    #[inline]
    pub fn ttl_seconds(&self, table: &Table, inputs: &Inputs) -> Result<u32> {
        match self
            .ttl
            .as_ref()
            .map(|ttl| ttl.evaluate_as(&TTL_TYPE, inputs))
            .transpose()?
            .as_deref()
        {
            None | Some(Value::Unset) => Ok(table.options().default_time_to_live),
            Some(Value::Int(seconds)) => u32::try_from(*seconds)
                .ok()
                .filter(|seconds| *seconds <= TTL_SECONDS_MAX)
                .ok_or_else(|| {
                    Error::new(
                        code::OUT_OF_RANGE,
                        format!("a TTL is from 0 to {TTL_SECONDS_MAX} seconds, not {seconds}"),
                    )
                }),
            Some(_) => Ok(0),
        }
    }

    #[inline]
    pub fn timestamp(&self, inputs: &Inputs) -> Result<Option<Timestamp>> {
        match self
            .timestamp
            .as_ref()
            .map(|timestamp| timestamp.evaluate_as(&TIMESTAMP_TYPE, inputs))
            .transpose()?
            .as_deref()
        {
            None | Some(Value::Unset) => Ok(None),
            Some(Value::Int(micros)) => checked_timestamp(*micros, inputs.now).map(Some),
            Some(_) => Err(Error::new(code::NULL_NOT_ALLOWED, "USING TIMESTAMP cannot be NULL")),
        }
    }
}

#[inline]
pub(crate) fn checked_timestamp(micros: i64, now: ServerTime) -> Result<Timestamp> {
    if micros > now.plus_seconds(FUTURE_SECONDS_MAX).0 {
        // No later write could replace this one.
        let error = Error::new(
            code::OUT_OF_RANGE,
            format!("timestamp {micros} is more than three days ahead"),
        );
        Err(error.with_hint(format!(
            "Timestamps are microseconds since 1970, now {}; these may be nanoseconds.",
            now.0
        )))
    } else if micros <= i64::MIN + 1 {
        // The tombstone of a collection needs the timestamp below.
        Err(Error::new(code::OUT_OF_RANGE, format!("timestamp {micros} is reserved")))
    } else {
        Ok(Timestamp(micros))
    }
}
