//! CQL's functions of one value. Writes, the direct path and DataFusion all call these.

use std::borrow::Cow;

use barrow_engine::{ColumnType, ScalarType};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, code};
use crate::syntax;
use crate::value::{MICROS_PER_DAY, Value, json, timeuuid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Builtin {
    ToTimestamp,
    /// PostgreSQL's `to_timestamp`, for which a number is seconds and not milliseconds.
    FromSeconds,
    ToDate,
    ToUnixTimestamp,
    MinTimeUuid,
    MaxTimeUuid,
    NewTimeUuid,
    ToJson,
    /// It takes its type from where it stands, and is text until then.
    FromJson,
    AsBlob(ScalarType),
    BlobAs(ScalarType),
    Count,
    Least,
    Greatest,
    Sum,
    Average,
}

impl Builtin {
    /// Each has a name with underscores and one without.
    pub fn named(name: &str) -> Option<Self> {
        let scalar_type = |name| match name {
            "float" => Some(ScalarType::Real),
            name => syntax::scalar_type_named(name),
        };
        Some(match name.replace('_', "").as_str() {
            _ if name == "to_timestamp" => Self::FromSeconds,
            "totimestamp" | "dateof" => Self::ToTimestamp,
            "todate" => Self::ToDate,
            "tounixtimestamp" | "unixtimestampof" => Self::ToUnixTimestamp,
            "mintimeuuid" => Self::MinTimeUuid,
            "maxtimeuuid" => Self::MaxTimeUuid,
            "newtimeuuid" => Self::NewTimeUuid,
            "tojson" => Self::ToJson,
            "fromjson" => Self::FromJson,
            "collectioncount" => Self::Count,
            "collectionmin" => Self::Least,
            "collectionmax" => Self::Greatest,
            "collectionsum" => Self::Sum,
            "collectionavg" => Self::Average,
            name => match name.strip_prefix("blobas") {
                Some(target) => Self::BlobAs(scalar_type(target)?),
                None => Self::AsBlob(scalar_type(name.strip_suffix("asblob")?)?),
            },
        })
    }

    /// What a parameter or a literal is taken for, if it takes one type above all.
    pub fn argument_type(self) -> Option<ScalarType> {
        Some(match self {
            Self::ToTimestamp
            | Self::ToDate
            | Self::ToUnixTimestamp
            | Self::MinTimeUuid
            | Self::MaxTimeUuid
            | Self::NewTimeUuid => ScalarType::Timestamp,
            Self::FromSeconds => ScalarType::Double,
            Self::FromJson => ScalarType::Text,
            Self::AsBlob(source) => source,
            Self::BlobAs(_) => ScalarType::Blob,
            _ => return None,
        })
    }

    pub fn result_type(self, argument: &ColumnType) -> ColumnType {
        let element = argument.item_type(0).unwrap_or(argument);
        let is_float = matches!(element.scalar(), Some(ScalarType::Real | ScalarType::Double));
        ColumnType::Scalar(match self {
            Self::ToTimestamp | Self::FromSeconds => ScalarType::Timestamp,
            Self::ToDate => ScalarType::Date,
            Self::ToUnixTimestamp => ScalarType::BigInt,
            Self::MinTimeUuid | Self::MaxTimeUuid | Self::NewTimeUuid => ScalarType::TimeUuid,
            Self::ToJson | Self::FromJson => ScalarType::Text,
            Self::AsBlob(_) => ScalarType::Blob,
            Self::BlobAs(target) => target,
            Self::Count => ScalarType::Int,
            Self::Least | Self::Greatest => return element.clone(),
            Self::Sum | Self::Average if is_float => ScalarType::Double,
            Self::Sum | Self::Average => ScalarType::Decimal,
        })
    }

    pub fn call(self, argument: &Value) -> Result<Value> {
        let beyond =
            || Error::new(code::OUT_OF_RANGE, format!("no timeuuid has the time {argument}"));
        Ok(match (self, argument) {
            (Self::ToJson, _) => argument.to_json(json::Style::Cql).into(),
            (_, Value::Null | Value::Unset) => Value::Null,
            (Self::FromSeconds, Value::Text(text)) if let Ok(seconds) = text.parse::<f64>() => {
                self.call(&seconds.into())?
            }
            (Self::FromSeconds, _) if argument.is_number() => {
                let Value::Double(seconds) = *argument.coerce(&ScalarType::Double.into())? else {
                    return Ok(Value::Null);
                };
                let micros =
                    if seconds.is_nan() { i64::MAX } else { (seconds * 1e6).round() as i64 };
                Value::Timestamp(micros_of(&Value::Timestamp(micros))?)
            }
            (Self::ToTimestamp | Self::FromSeconds, _) => Value::Timestamp(micros_of(argument)?),
            // As in Cassandra, and unlike a cast, this rounds towards 1970.
            (Self::ToDate, _) => Value::Date((micros_of(argument)? / MICROS_PER_DAY) as i32),
            (Self::ToUnixTimestamp, _) => Value::Int(micros_of(argument)?.div_euclid(1000)),
            (Self::MinTimeUuid, _) => {
                timeuuid::ranked(micros_of(argument)?, 0).ok_or_else(beyond)?.into()
            }
            (Self::MaxTimeUuid, _) => {
                timeuuid::last_at(micros_of(argument)?).ok_or_else(beyond)?.into()
            }
            (Self::NewTimeUuid, _) => {
                timeuuid::unique_at(micros_of(argument)?).ok_or_else(beyond)?.into()
            }
            (Self::FromJson, _) => json::parse(&argument.to_string())?,
            (Self::AsBlob(source), _) => {
                Value::Blob(argument.coerce(&source.into())?.to_blob(&source.into()))
            }
            (Self::BlobAs(target), _) => {
                let bytes =
                    argument.coerce(&ScalarType::Blob.into())?.to_blob(&ScalarType::Blob.into());
                Value::from_blob(&bytes, &target.into()).ok_or_else(|| {
                    Error::new(
                        code::INVALID_BINARY,
                        format!("these {} bytes are not a value of type {target}", bytes.len()),
                    )
                })?
            }
            (Self::Count, Value::Map(entries)) => Value::Int(entries.len() as i64),
            (_, Value::List(elements)) => self.summarize(elements)?,
            _ => {
                return Err(Error::new(
                    code::TYPE_MISMATCH,
                    format!("{argument} is not a list or a set"),
                ));
            }
        })
    }

    fn summarize(self, elements: &[Value]) -> Result<Value> {
        let (known, of) =
            (elements.iter().filter(|element| !element.is_null()), Value::common_type(elements));
        let order = |element: &&Value| element.sort_key(&of);
        let count = if self == Self::Average { known.clone().count().max(1) } else { 1 };
        let sum_type = Self::Sum.result_type(&ColumnType::list_of(of.clone()));
        Ok(match self {
            Self::Count => Value::Int(elements.len() as i64),
            Self::Least => known.min_by_key(order).cloned().into(),
            Self::Greatest => known.max_by_key(order).cloned().into(),
            _ => {
                let (mut float, mut exact) = (0.0, rust_decimal::Decimal::ZERO);
                for element in known {
                    match element.coerce(&sum_type).map(Cow::into_owned)? {
                        Value::Decimal(more) => {
                            exact = exact.checked_add(more).ok_or_else(|| {
                                Error::new(code::OUT_OF_RANGE, "the sum is out of range")
                            })?
                        }
                        Value::Double(more) => float += more,
                        _ => {}
                    }
                }
                match sum_type.scalar() {
                    Some(ScalarType::Double) => Value::Double(float / count as f64),
                    _ => Value::Decimal(exact / rust_decimal::Decimal::from(count)),
                }
            }
        })
    }
}

/// As in Cassandra, the time of a timeuuid is cut to milliseconds.
fn micros_of(value: &Value) -> Result<i64> {
    let uuid = match value {
        Value::Text(text) => uuid::Uuid::try_parse(text).ok(),
        Value::Uuid(uuid) => Some(*uuid),
        _ => None,
    };
    if let Some(uuid) = uuid {
        let no_time = || Error::new(code::TYPE_MISMATCH, format!("{uuid} is not a timeuuid"));
        return Ok(timeuuid::micros_of(uuid).ok_or_else(no_time)?.div_euclid(1000) * 1000);
    }
    Ok(value
        .coerce(&ScalarType::Timestamp.into())?
        .with_datum(&ScalarType::Timestamp.into(), |datum| datum.word()))
}
