//! The JSON of a dump, taken apart.

use barrow_engine::{ColumnType, ServerTime};
use struson::reader::ReaderError;

use crate::dump::spelling::parse_instant;
use crate::error::{Error, Result, code};
use crate::value::Value;

pub(super) const MICROS_PER_SECOND: i64 = 1_000_000;

pub(super) fn malformed(problem: impl Into<String>) -> Error {
    Error::new(code::BAD_COPY_FORMAT, problem)
}

impl From<ReaderError> for Error {
    fn from(error: ReaderError) -> Self {
        malformed(match &error {
            ReaderError::SyntaxError(syntax) => format!("it is not JSON ({})", syntax.kind),
            ReaderError::UnexpectedValueType { expected, actual, .. } => {
                format!("expected {expected}, found {actual}")
            }
            ReaderError::IoError { error, .. } => error.to_string(),
            _ => "it nests too deeply, or is not shaped like a dump".into(),
        })
    }
}

/// The members of a JSON object.
#[derive(Clone, Copy)]
pub(super) struct Object<'a>(&'a [(Value, Value)]);

impl<'a> Object<'a> {
    pub fn of(value: &'a Value) -> Result<Self> {
        if let Value::Map(members) = value {
            Ok(Self(members))
        } else {
            Err(malformed("expected an object"))
        }
    }

    pub fn get(self, name: &str) -> Option<&'a Value> {
        self.0
            .iter()
            .find(|(known, _)| matches!(known, Value::Text(known) if known == name))
            .map(|(_, value)| value)
    }

    pub fn object(self, name: &str) -> Result<Option<Self>> {
        self.get(name).map(Self::of).transpose()
    }

    pub fn text(self, name: &str) -> Result<&'a str> {
        if let Some(Value::Text(text)) = self.get(name) {
            Ok(text)
        } else {
            Err(malformed(format!("\"{name}\" is missing")))
        }
    }

    pub fn list(self, name: &str) -> Result<&'a [Value]> {
        match self.get(name) {
            Some(Value::List(values)) => Ok(values),
            Some(_) => Err(malformed(format!("\"{name}\" is not an array"))),
            None => Ok(&[]),
        }
    }

    pub fn server_time(self, name: &str) -> Result<ServerTime> {
        let time = parse_instant(self.text(name)?, MICROS_PER_SECOND)?;
        (0..i64::MAX / 2)
            .contains(&time)
            .then_some(ServerTime(time))
            .ok_or_else(|| malformed(format!("\"{name}\" is out of range")))
    }
}

pub(super) fn typed(json: &Value, column_type: &ColumnType) -> Result<Value> {
    Ok(json.coerce(column_type)?.into_owned())
}

pub(super) fn not_null(value: Value) -> Result<Value> {
    let hint = "sstabledump writes NaN and the infinities as null. Put \"NaN\", \"Infinity\" or \"-Infinity\" there.";
    if value.is_null() {
        Err(malformed("a stored value cannot be null").with_hint(hint))
    } else {
        Ok(value)
    }
}
