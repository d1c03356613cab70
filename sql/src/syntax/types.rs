//! The names of types.

use barrow_engine::{ColumnType, ScalarType};
use sqlparser::ast;
use sqlparser::tokenizer::Token;

use super::{Name, Parser, TableRef, TypeSpec};
use crate::error::{Error, Result, code};

const NUMERIC_DIGITS_MAX: u64 = 28;

/// Types that Barrow lacks, with what to use instead.
const MISSING_TYPES: [(&str, &str); 4] = [
    (
        "serial bigserial smallserial",
        "Use uuid DEFAULT gen_random_uuid(), or timeuuid DEFAULT now(). In SQLAlchemy, pass autoincrement=False.",
    ),
    ("json jsonb xml", "Use text, a map or a user type."),
    ("char character bpchar", "Use text or varchar(n), which are not padded."),
    ("vector", "Use frozen<list<real>>."),
];

/// Types take their CQL and their PostgreSQL names.
pub(crate) fn scalar_type_named(name: &str) -> Option<ScalarType> {
    Some(match name {
        "boolean" | "bool" => ScalarType::Boolean,
        "tinyint" => ScalarType::TinyInt,
        "smallint" | "int2" => ScalarType::SmallInt,
        "int" | "integer" | "int4" => ScalarType::Int,
        "bigint" | "int8" => ScalarType::BigInt,
        "real" | "float4" => ScalarType::Real,
        "double" | "double precision" | "float" | "float8" => ScalarType::Double,
        "text" | "varchar" | "character varying" => ScalarType::Text,
        "blob" | "bytea" => ScalarType::Blob,
        "timestamp"
        | "timestamptz"
        | "timestamp with time zone"
        | "timestamp without time zone" => ScalarType::Timestamp,
        "date" => ScalarType::Date,
        "time" | "time without time zone" => ScalarType::Time,
        "uuid" => ScalarType::Uuid,
        "decimal" | "numeric" => ScalarType::Decimal,
        "ascii" => ScalarType::Ascii,
        "varint" => ScalarType::Varint,
        "timeuuid" => ScalarType::TimeUuid,
        "counter" => ScalarType::Counter,
        "inet" => ScalarType::Inet,
        "duration" | "interval" => ScalarType::Duration,
        _ => return None,
    })
}

/// The type in a cast, if it is one of Barrow's or an array of one.
pub(crate) fn type_of_cast(data_type: &ast::DataType) -> Option<ColumnType> {
    let name = data_type.to_string().to_ascii_lowercase();
    let name = name.strip_prefix("pg_catalog.").unwrap_or(&name);
    match name.strip_suffix("[]") {
        Some(element) => scalar_type_named(element).map(ColumnType::list_of),
        None => scalar_type_named(name).map(ColumnType::Scalar),
    }
}

/// The name of a type without its schema, its size, or the brackets of an array.
pub(crate) fn base_type_name(data_type: &ast::DataType) -> String {
    let name = data_type.to_string().to_ascii_lowercase();
    name.trim_start_matches("pg_catalog.").split(['(', '[']).next().unwrap_or_default().into()
}

impl Parser<'_> {
    pub(super) fn column_type(&mut self) -> Result<TypeSpec> {
        let mut spec = self.nested_type(&mut 0, 0)?;
        if self.inner.consume_tokens(&[Token::LBracket, Token::RBracket]) || self.eat("array") {
            spec = TypeSpec::List(spec.into());
        }
        if *self.peek() == Token::LBracket {
            let instead = "Use T[], or list<frozen<list<T>>>.";
            return Err(Error::unsupported("this form of array", instead).at(self.location()));
        }
        Ok(spec)
    }

    /// `closed` counts the closing brackets that were read with an earlier one, as in `>>`.
    fn nested_type(&mut self, closed: &mut usize, depth: usize) -> Result<TypeSpec> {
        if self.inner.peek_nth_token_ref(1).token != Token::Lt {
            return self.named_type();
        } else if depth > crate::limits::NESTING_MAX {
            return Err(
                Error::new(code::TOO_COMPLEX, "the type nests too deeply").at(self.location())
            );
        }
        let Name { text, at } = self.name()?;
        refuse_missing(&text).map_err(|error| error.at(at))?;
        self.expect_token(&Token::Lt)?;
        let mut parts = vec![self.nested_type(closed, depth + 1)?];
        while *closed == 0 && self.eat_token(&Token::Comma) {
            parts.push(self.nested_type(closed, depth + 1)?);
        }
        if *closed == 0 {
            let brackets = self.peek().to_string();
            if brackets.bytes().any(|byte| byte != b'>') || brackets.len() > depth + 1 {
                return self.expected(">");
            }
            *closed = brackets.len();
            self.inner.advance_token();
        }
        *closed -= 1;
        let part = |index: usize| Box::new(parts[index].clone());
        Ok(match (text.as_str(), parts.len()) {
            ("frozen", 1) => TypeSpec::Frozen(part(0)),
            ("set", 1) => TypeSpec::Set(part(0)),
            ("list", 1) => TypeSpec::List(part(0)),
            ("map", 2) => TypeSpec::Map(part(0), part(1)),
            ("tuple", _) => TypeSpec::Tuple(parts),
            _ => {
                let message =
                    "syntax error: expected set<T>, list<T>, map<K, V>, tuple<T, ...> or frozen<T>";
                return Err(Error::new(code::SYNTAX, message).at(at));
            }
        })
    }

    fn named_type(&mut self) -> Result<TypeSpec> {
        if let Token::SingleQuotedString(_) = self.peek() {
            return Err(Error::unsupported("a custom type", "Use its CQL name, or blob.")
                .at(self.location()));
        }
        let name = self.table()?;
        let TableRef { keyspace: None, table: Name { mut text, at } } = name.clone() else {
            return Ok(TypeSpec::User(name));
        };
        text += self.eat_suffix(&[&["precision"], &["varying"]]).as_str();
        let sizes = match self.peek() {
            Token::LParen => self.list(|parser| Ok(parser.inner.parse_literal_uint()?))?,
            _ => Vec::new(),
        };
        text +=
            self.eat_suffix(&[&["with", "time", "zone"], &["without", "time", "zone"]]).as_str();
        let Some(scalar_type) = scalar_type_named(&text) else {
            return refuse_missing(&text)
                .map(|()| TypeSpec::User(name))
                .map_err(|error| error.at(at));
        };
        Ok(TypeSpec::Scalar(match (scalar_type, sizes.as_slice()) {
            (_, []) | (ScalarType::Timestamp, [6]) | (ScalarType::Double, [25..=53]) => scalar_type,
            (ScalarType::Double, [1..=24]) => ScalarType::Real,
            (ScalarType::Text, [chars @ 1..0x1000_0000]) => {
                return Ok(TypeSpec::BoundedText(*chars as u32));
            }
            (ScalarType::Decimal, [precision @ 1..=NUMERIC_DIGITS_MAX]) => {
                ScalarType::Numeric { precision: *precision as u8, scale: 0 }
            }
            (ScalarType::Decimal, [precision @ 1..=NUMERIC_DIGITS_MAX, scale])
                if scale <= precision =>
            {
                ScalarType::Numeric { precision: *precision as u8, scale: *scale as u8 }
            }
            (ScalarType::Decimal, _) => {
                let message = format!(
                    "a numeric has 1 to {NUMERIC_DIGITS_MAX} digits, and a scale of at most that many"
                );
                return Err(Error::new(code::INVALID_PARAMETER, message).at(at));
            }
            _ => {
                return Err(Error::unsupported(
                    format_args!("this size on type {text}"),
                    format!("Use plain {scalar_type}."),
                )
                .at(at));
            }
        }))
    }

    /// The words that were eaten, each after a space.
    fn eat_suffix(&mut self, suffixes: &[&[&str]]) -> String {
        let suffix = suffixes.iter().find(|suffix| self.eat_all(suffix));
        suffix.iter().flat_map(|words| words.iter()).flat_map(|word| [" ", word]).collect()
    }
}

fn refuse_missing(name: &str) -> Result<()> {
    match MISSING_TYPES.iter().find(|(names, _)| names.split(' ').any(|missing| missing == name)) {
        Some((_, instead)) => Err(Error::unsupported(format_args!("type \"{name}\""), *instead)),
        None => Ok(()),
    }
}
