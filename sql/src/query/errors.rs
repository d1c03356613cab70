//! DataFusion's and Arrow's errors, with SQLSTATE codes.

use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};
use sqlparser::tokenizer::Location;

use crate::error::{Error, code};

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        translate_error(&error)
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let start =
            error.diagnostic().and_then(|diagnostic| diagnostic.span).map(|span| span.start);
        translate_error(&error)
            .at(start.map_or(Location::empty(), |start| Location::new(start.line, start.column)))
    }
}

/// Goes by the innermost cause that it knows, since each layer wraps the one below.
pub(crate) fn translate_error(error: &(dyn std::error::Error + 'static)) -> Error {
    let causes: Vec<_> = std::iter::successors(Some(error), |error| error.source()).collect();
    let known = causes.into_iter().rev().find_map(|cause| {
        (cause.downcast_ref::<Error>().cloned())
            .or_else(|| cause.downcast_ref().map(of_arrow))
            .or_else(|| cause.downcast_ref().map(of_datafusion))
    });
    known.unwrap_or_else(|| Error::new(code::INTERNAL, error.to_string()))
}

fn of_arrow(error: &ArrowError) -> Error {
    match error {
        ArrowError::DivideByZero => Error::new(code::DIVISION_BY_ZERO, "division by zero"),
        ArrowError::ArithmeticOverflow(what) => {
            Error::new(code::OUT_OF_RANGE, "number out of range").with_detail(what)
        }
        ArrowError::CastError(message) if message.starts_with("Can't cast value") => {
            Error::new(code::OUT_OF_RANGE, message)
        }
        ArrowError::CastError(message) | ArrowError::ParseError(message) => {
            Error::new(code::INVALID_TEXT, message)
        }
        ArrowError::InvalidArgumentError(message) | ArrowError::ComputeError(message) => {
            Error::new(code::DATA_EXCEPTION, message)
        }
        other => Error::new(code::INTERNAL, other.to_string()),
    }
}

fn of_datafusion(error: &DataFusionError) -> Error {
    let message = error.message();
    let first_line = message.lines().next().unwrap_or_default();
    let mentions = |words: &[&str]| words.iter().any(|word| message.contains(word));
    let code = match error {
        DataFusionError::SchemaError(schema_error, _) => match &**schema_error {
            SchemaError::FieldNotFound { field, .. } => {
                return Error::new(
                    code::UNKNOWN_COLUMN,
                    format!("column \"{}\" does not exist", field.flat_name()),
                );
            }
            SchemaError::AmbiguousReference { .. } => code::AMBIGUOUS_COLUMN,
            _ => code::DUPLICATE_COLUMN,
        },
        DataFusionError::NotImplemented(_) => {
            // What follows the name of the thing is often a dump of DataFusion's own structures.
            let what = first_line.split(['{', '(']).next().unwrap_or_default();
            return Error::new(code::NOT_SUPPORTED, what.trim_end()).with_hint(
                "Try another way to write it; a join can stand in for most subqueries.",
            );
        }
        DataFusionError::ResourcesExhausted(_) => {
            return Error::new(code::OUT_OF_MEMORY, "the query needs more memory than it may use")
                .with_detail(first_line)
                .with_hint("Queries share a quarter of memory_limit.");
        }
        DataFusionError::SQL(..) => code::SYNTAX,
        DataFusionError::Plan(_)
            if mentions(&["Invalid function", "No function matches", "table function"]) =>
        {
            code::UNKNOWN_FUNCTION
        }
        DataFusionError::Plan(_)
            if let Some((_, rest)) = message.split_once("wildcard, column ")
                && let Some((column, _)) = rest.split_once(" must appear in the GROUP BY") =>
        {
            let message = format!("column {column} must be in GROUP BY or within an aggregate");
            return Error::new(code::GROUPING, message)
                .with_hint("Group by it too, or take any one of its values with first_value().");
        }
        DataFusionError::Plan(_) if mentions(&["GROUP BY"]) => code::GROUPING,
        DataFusionError::Plan(_) if mentions(&["coerc", "infer common", "non-boolean"]) => {
            code::TYPE_MISMATCH
        }
        DataFusionError::Plan(_) => code::INVALID_STATEMENT,
        DataFusionError::Execution(_) if mentions(&["more than one row"]) => code::TOO_MANY_ROWS,
        DataFusionError::Execution(_) => code::DATA_EXCEPTION,
        DataFusionError::IoError(_) => code::IO,
        _ => code::INTERNAL,
    };
    let rest = message[first_line.len()..].trim();
    let error = Error::new(code, first_line);
    if rest.is_empty() { error } else { error.with_detail(rest) }
}
