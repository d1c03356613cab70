//! The options of `COPY`.

use encoding_rs::Encoding;

use crate::error::{Error, Result, code};
use crate::settings;
use crate::syntax::{Copy, Property};

#[derive(Clone, Debug)]
pub(crate) struct Format {
    pub kind: Kind,
    /// Absent for UTF-8.
    pub encoding: Option<&'static Encoding>,
    pub has_header: bool,
    /// Whether a header that does not name the columns is an error.
    pub header_must_match: bool,
    pub delimiter: u8,
    /// If not, a header may show that the file uses another.
    pub delimiter_was_given: bool,
    /// Whether a space follows each delimiter, as the header shows.
    pub has_spaces: bool,
    pub null: Vec<u8>,
    pub quote: u8,
    pub escape: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Text,
    Csv,
    Binary,
    Parquet,
}

impl Format {
    pub fn new(Copy { file, options, .. }: &Copy) -> Result<Self> {
        let value_of = |name: &str| {
            options
                .iter()
                .rfind(|option| option.name.text == name)
                .and_then(|option| option.value.as_deref())
        };
        let is_parquet = |name: &String| name.to_ascii_lowercase().ends_with(".parquet");
        let mut format =
            Self::of_kind(match value_of("format").map(str::to_ascii_lowercase).as_deref() {
                None if file.as_ref().is_some_and(is_parquet) => Kind::Parquet,
                Some("parquet") => Kind::Parquet,
                None | Some("text") => Kind::Text,
                Some("csv") => Kind::Csv,
                Some("binary") => Kind::Binary,
                Some(other) => {
                    return Err(Error::unsupported(
                        format_args!("COPY format \"{other}\""),
                        "Use text, csv, binary or parquet.",
                    ));
                }
            });
        for Property { name, value } in options {
            format
                .set(&name.text, value.as_deref().unwrap_or_default())
                .map_err(|error| error.at(name.at))?;
        }
        if value_of("escape").is_none() {
            format.escape = format.quote;
        }
        let is_ambiguous = |byte: &u8| {
            [format.delimiter, b'\r', b'\n'].contains(byte)
                || format.is_csv() && *byte == format.quote
        };
        if format.null.iter().any(is_ambiguous)
            || format.delimiter == if format.is_csv() { format.quote } else { b'\\' }
        {
            return Err(Error::new(
                code::INVALID_PARAMETER,
                "the DELIMITER, the NULL marker and the quoting of a COPY must differ",
            ));
        }
        Ok(format)
    }

    pub fn of_kind(kind: Kind) -> Self {
        let (delimiter, null) = if kind == Kind::Csv { (b',', "") } else { (b'\t', "\\N") };
        Self {
            kind,
            encoding: None,
            has_header: false,
            header_must_match: false,
            delimiter,
            delimiter_was_given: false,
            has_spaces: false,
            null: null.into(),
            quote: b'"',
            escape: b'"',
        }
    }

    #[inline]
    pub fn is_csv(&self) -> bool {
        self.kind == Kind::Csv
    }

    #[inline]
    pub fn is_binary(&self) -> bool {
        matches!(self.kind, Kind::Binary | Kind::Parquet)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let character = || match value.as_bytes() {
            [byte] if !byte.is_ascii_alphanumeric() && !matches!(byte, b'\r' | b'\n') => Ok(*byte),
            _ => Err(settings::invalid_value(
                name,
                value,
                "one punctuation character; write a tab as E'\\t'",
            )),
        };
        match (name, value.to_ascii_lowercase().as_str()) {
            // Freezing is about PostgreSQL's own storage, and changes no result.
            ("format" | "freeze", _) | ("encoding", "utf8" | "utf-8") => {}
            _ if self.is_binary() => {
                let kind = if self.kind == Kind::Binary { "binary" } else { "Parquet" };
                let problem = format!("a {kind} COPY takes no {name} option");
                return Err(Error::new(code::SYNTAX, problem));
            }
            ("encoding", label) => {
                // PostgreSQL calls windows-1252 WIN1252.
                let encoding = Encoding::for_label(label.replace("win1", "windows-1").as_bytes());
                self.encoding = Some(encoding.ok_or_else(|| {
                    settings::invalid_value(name, value, "a name such as 'WIN1252' or 'UTF-16'")
                })?);
            }
            ("header", "match") => (self.has_header, self.header_must_match) = (true, true),
            ("header", _) => self.has_header = settings::switch(name, value)?,
            ("delimiter", _) => (self.delimiter, self.delimiter_was_given) = (character()?, true),
            ("null", _) => self.null = value.into(),
            ("quote", _) if self.is_csv() => self.quote = character()?,
            ("escape", _) if self.is_csv() => self.escape = character()?,
            _ => {
                let instead = "The options are FORMAT, HEADER, DELIMITER, NULL, ENCODING and, for csv, QUOTE and ESCAPE.";
                return Err(Error::unsupported(
                    format_args!("COPY option {name} {value}"),
                    instead,
                ));
            }
        }
        Ok(())
    }
}
